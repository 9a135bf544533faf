// The Look up view: ranks a model's signs for one clip.

import { fetchJson } from "../api.js";
import { camera } from "../camera.js";
import { $, createElement, formatPercent, isolateText, setOptions, setStatus, setText } from "../dom.js";
import { createFigure, createReplayDrawing, fetchDrawings } from "../drawing.js";
import { WORDS_MODEL_ID, formatModelQuery, models } from "../models.js";
import { recordSign } from "../recorder.js";

const MIN_CONFIDENT_SCORE = 0.3;

let lastClip = null;
let lookupController = null;
let recordingController = null;

const getModel = () => models.find($("lookup-model").value);

function createCaptionedFigure(drawing, caption, description) {
  return createElement("figure", {}, createFigure(drawing, description), createElement("figcaption", { className: "muted" }, caption));
}

function createResult(sign, score, drawing, replay) {
  return createElement(
    "li",
    { className: "card" },
    createElement(
      "div",
      {},
      createElement("h3", {}, isolateText(sign.text)),
      createElement("p", { className: "muted" }, `${formatPercent(score)} likely`),
      createElement("p", { className: "muted", dir: "auto" }, sign.synonyms.length ? `Also: ${sign.synonyms.join(", ")}` : ""),
    ),
    createCaptionedFigure(drawing, "The sign", `The sign for ${sign.text}`),
    createCaptionedFigure(replay, "Your hands", "A replay of your hands"),
  );
}

async function lookUpClip(clip) {
  lastClip = clip;
  lookupController?.abort();
  lookupController = new AbortController();
  const { signal } = lookupController;
  const model = getModel();
  $("lookup-results").replaceChildren();
  setStatus($("lookup-status"), "Looking it up…");
  try {
    const result = await fetchJson("POST", `lookup?${formatModelQuery([model])}`, clip, signal);
    const findSign = (label) => model.signs.find((sign) => sign.label === label);
    const candidates = result.candidates.filter(({ label }) => findSign(label));
    if (!candidates.length) throw new Error("No moving hand was seen. Use a video with your hands and face in view.");
    const drawings = await fetchDrawings(model.id, candidates.map(({ label }) => label));
    if (signal.aborted) return;
    const replay = createReplayDrawing(result.frames);
    $("lookup-results").replaceChildren(...candidates.map(({ label, score }, index) => createResult(findSign(label), score, drawings[index], replay)));
    const summary = candidates[0].score < MIN_CONFIDENT_SCORE ? "No sign is a close match. These are the nearest" : "These are the likeliest signs";
    setStatus($("lookup-status"), `${summary} in ${model.name}. Compare each with your hands.`);
    $("lookup-results").firstChild.scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (!signal.aborted) setStatus($("lookup-status"), error.message, true);
  }
}

async function toggleRecording() {
  if (recordingController) return recordingController.abort();
  recordingController = new AbortController();
  setText($("lookup-record"), "Cancel");
  try {
    if (!(await camera.start())) throw new Error("This needs the camera. You can choose a clip instead.");
    setStatus($("lookup-status"), "Make one sign, then lower your hands.");
    const clip = await recordSign(recordingController.signal);
    if (clip) lookUpClip(clip);
    else setStatus($("lookup-status"), "Cancelled.");
  } catch (error) {
    setStatus($("lookup-status"), error.message, true);
  } finally {
    recordingController = null;
    setText($("lookup-record"), "Make a sign");
  }
}

$("lookup-record").onclick = toggleRecording;
$("lookup-choose").onclick = () => $("lookup-file").click();
$("lookup-file").onchange = ({ target }) => {
  if (target.files.length) lookUpClip(target.files[0]);
  target.value = "";
};
$("lookup-model").onchange = () => {
  window.dispatchEvent(new Event("viewchange"));
  if (lastClip) lookUpClip(lastClip);
};
models.addEventListener("change", () => {
  const options = models.all.filter((model) => model.has_candidates).map(({ id, name }) => [id, name]);
  setOptions($("lookup-model"), options, $("lookup-model").value || WORDS_MODEL_ID);
  $("lookup-install").hidden = Boolean(models.find(WORDS_MODEL_ID));
});

export const lookupView = {
  needsCamera: true,
  hidesRecognition: true,
  get activeModels() {
    return [getModel()];
  },
  onFile: lookUpClip,
  onLeave: () => recordingController?.abort(),
};
