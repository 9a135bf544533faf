// The practice panel of the Signs view: "Try it" for one sign, and the spelling drill.

import { fetchJson } from "../api.js";
import { camera } from "../camera.js";
import { REVIEW_NOTICE, describeSign } from "../descriptions.js";
import { confirmDeletion } from "../dialog.js";
import { $, createElement, isolateText, setText } from "../dom.js";
import { createFigure, fetchDrawings } from "../drawing.js";
import { Drill } from "../drill.js";
import { listCorrections } from "../feedback.js";

const HAND_HISTORY_SECONDS = 20;
const UNKNOWN_SHAPE_SECONDS = 1.5; // how long an unrecognized hand is held before it gets feedback

/** Null while the panel is closed. Otherwise {model, sign, drawing, drill, returnFocus}; `drill` may be null. */
let session = null;
let handHistory = [];
let unknownShapeStart = null;

export const getPracticeModel = () => session?.model;

function showStatus(state, ...content) {
  $("practice").dataset.state = state;
  $("practice-status").replaceChildren(...content);
}

async function showSign(sign) {
  const currentSession = Object.assign(session, { sign, drawing: null });
  const description = describeSign(session.model, sign.label);
  setText($("practice-description"), description && `${description} ${REVIEW_NOTICE}`);
  const [drawing] = await fetchDrawings(session.model.id, [sign.label]).catch(() => [{ frames: [] }]);
  if (session !== currentSession || session.sign !== sign) return;
  session.drawing = drawing;
  $("practice-drawing").replaceChildren(createFigure(drawing, `The sign for ${sign.text}`));
}

function openPanel(model, drill) {
  session = { model, drill, returnFocus: document.activeElement };
  handHistory = [];
  $("practice").hidden = false;
  $("drill-word").hidden = !drill;
  $("drill-controls").hidden = !drill;
  $("practice-drawing").replaceChildren();
  window.dispatchEvent(new Event("viewchange"));
  $("practice-close").focus({ preventScroll: true });
  scrollTo(0, 0);
  camera.start();
}

export function closePractice() {
  if (!session) return;
  const { returnFocus } = session;
  session = null;
  $("practice").hidden = true;
  window.dispatchEvent(new Event("viewchange"));
  returnFocus.focus();
}

export function startTrial(model, sign) {
  openPanel(model, null);
  $("practice-title").replaceChildren("Sign ", isolateText(sign.text));
  showStatus("waiting", "Make the sign, then lower your hand.");
  showSign(sign);
}

export async function startDrill(model) {
  openPanel(model, new Drill(model, await fetchJson("GET", "words").catch(() => [])));
  setText($("practice-title"), "Spell this");
  showNewWord();
}

function showNewWord() {
  showStatus("waiting", "Spell it letter by letter, then lower your hand.");
  renderDrill();
}

function renderDrill() {
  const { drill } = session;
  const letters = drill.signs.map((sign, index) => {
    const className = index === drill.position ? "expected" : index > drill.position ? "" : drill.results[index] ? "correct" : "missed";
    return createElement("span", { className }, sign.text);
  });
  $("drill-word").replaceChildren(createElement("bdi", {}, ...letters));
  const weakLetters = drill.weakLetters.map(({ letter, errorCount, attemptCount }) => `${letter} (${errorCount} of ${attemptCount} missed)`);
  setText($("drill-weak-letters"), weakLetters.length ? `Weak letters: ${weakLetters.join(", ")}` : "No weak letters so far.");
  if (drill.expectedSign !== session.sign) showSign(drill.expectedSign);
}

function advanceDrill() {
  const { drill } = session;
  if (drill.expectedSign) {
    showStatus("waiting", "Now ", isolateText(drill.expectedSign.text), ".");
  } else {
    const word = drill.signs.map((sign) => sign.text).join("");
    const correctCount = drill.results.filter(Boolean).length;
    showStatus("matched", "✓ ", isolateText(word), `: ${correctCount} of ${drill.signs.length} at the first try. Here is the next word.`);
    drill.chooseWord();
  }
  renderDrill();
}

/** Returns instructions for the hand that was in view at `timestamp`. */
function describeDifference(timestamp) {
  const { drawing } = session;
  const sample = handHistory.find(({ seconds }) => seconds >= timestamp) ?? handHistory.at(-1);
  if (!sample || !drawing?.frames.length) return "";
  const corrections = listCorrections(sample.hand, drawing.frames[drawing.key_frame][0]);
  return [...corrections, ...(drawing.frames.length > 1 ? ["Move along the arrow."] : [])].join(" ");
}

function judgeSign(sign) {
  const isCorrect = [session.sign.label, ...session.sign.synonyms].includes(sign.label);
  session.drill?.recordAttempt(isCorrect);
  if (!isCorrect) {
    showStatus("mismatched", "That was read as ", isolateText(sign.text), ". ", describeDifference((sign.start + sign.end) / 2));
    if (session.drill) renderDrill();
  } else if (session.drill) {
    advanceDrill();
  } else {
    showStatus("matched", "✓ That matches ", isolateText(session.sign.text));
  }
}

/** Only final signs are judged: a pending I can still become a J. */
export function applyPracticeUpdate({ seconds, hands, depths, hint, finished, candidates = [] }) {
  if (!session) return;
  if (hands.length) {
    const index = hands.length > 1 && hands[1][0][1] < hands[0][0][1] ? 1 : 0; // the lower hand may be at rest
    const hand = hands[index].map((point, landmark) => [...point, depths[index][landmark]]);
    handHistory = [...handHistory.filter((sample) => sample.seconds > seconds - HAND_HISTORY_SECONDS), { seconds, hand }];
  }
  for (const sign of finished) {
    if (!sign.word_end && !sign.action) judgeSign(sign);
  }
  for (const sign of candidates) {
    showStatus("mismatched", "That was unclear. It was most like ", isolateText(sign.text), ". ", describeDifference((sign.start + sign.end) / 2));
  }
  unknownShapeStart = hint === "not_a_sign" ? (unknownShapeStart ?? seconds) : null;
  if (unknownShapeStart !== null && seconds - unknownShapeStart > UNKNOWN_SHAPE_SECONDS && session.drawing?.frames.length === 1) {
    unknownShapeStart = seconds;
    showStatus("mismatched", "No sign was recognised. ", describeDifference(seconds));
  }
}

$("practice-close").onclick = closePractice;
$("drill-next").onclick = () => {
  session.drill.chooseWord();
  showNewWord();
};
$("drill-skip").onclick = () => {
  session.drill.skipLetter();
  advanceDrill();
};
$("drill-reset").onclick = async () => {
  const { drill } = session;
  if (!(await confirmDeletion("Reset your progress?", "This device forgets which letters you missed.", "Reset"))) return;
  drill.resetHistory();
  if (session?.drill) renderDrill();
};
