// The Live view: captions from the camera.

import { saveSubtitles } from "../api.js";
import { $, createElement, downloadFile, formatCount, isolateText, joinNodes, setStatus } from "../dom.js";
import { TranscriptEditor } from "../editor.js";
import { ALPHABET_MODEL_ID, models } from "../models.js";
import { speakText, unlockSpeech } from "../speech.js";
import { Transcript } from "../transcript.js";

const MAX_LISTED_SIGNS = 10;
const transcript = new Transcript("captions");
new TranscriptEditor($("live-captions"), transcript);

function summarizeModel(model) {
  if (model.id === ALPHABET_MODEL_ID) {
    const title = models.selected.length > 1 ? "It also reads ASL fingerspelling." : "This model reads ASL fingerspelling only.";
    return [createElement("b", {}, title), " Spell H-E-L-L-O, then lower your hand. "];
  }
  const title = createElement("b", {}, isolateText(model.name), ` knows only ${formatCount(model.signs.length, "sign")}: `);
  const listedSigns = joinNodes(model.signs.slice(0, MAX_LISTED_SIGNS).map((sign) => isolateText(sign.text)), ", ");
  return [title, ...listedSigns, model.signs.length > MAX_LISTED_SIGNS ? " and more. " : ". "];
}

function speakAndReport(text) {
  speakText(text, (status, isError) => setStatus($("live-status"), `${status}: ${text}`, isError));
}

/** Runs `action` on a click of the button `id` if there is text, and then shows `successMessage`, if any. */
function bindTextAction(id, action, successMessage) {
  $(id).onclick = async () => {
    try {
      if (!transcript.text) throw new Error("There is no text yet.");
      await action();
      if (successMessage) setStatus($("live-status"), successMessage);
    } catch (error) {
      setStatus($("live-status"), error.message, true);
    }
  };
}

bindTextAction("speak-all", () => speakAndReport(transcript.spokenText));
bindTextAction("copy", () => navigator.clipboard.writeText(transcript.text), "Copied.");
bindTextAction("save-text", () => downloadFile("signlens.txt", `${transcript.text}\n`), "Saved.");
bindTextAction("save-subtitles", () => saveSubtitles("signlens", transcript.words), "Saved.");
$("speak-words").onchange = ({ target }) => target.checked && unlockSpeech();
transcript.addEventListener("word", ({ detail: word }) => $("speak-words").checked && speakAndReport(word.spoken));
models.addEventListener("change", () => $("model-summary").replaceChildren(...models.selected.flatMap(summarizeModel)));

export const liveView = {
  needsCamera: true,
  onUpdate: (update) => transcript.applyUpdate(update),
  onStreamEnd: () => transcript.endWord(),
};
