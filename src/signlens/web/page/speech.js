// Text to speech, with local voices only: a remote voice sends the text to its vendor.
//
// A deaf signer cannot hear whether speech worked, so every status comes from the engine's own events.

import { $, setOptions } from "./dom.js";

const START_TIMEOUT_MILLISECONDS = 4000;
const END_TIMEOUT_MILLISECONDS = 10_000;
const END_TIMEOUT_MILLISECONDS_PER_CHARACTER = 200;
const INTERRUPTED = "it was interrupted";
const FAILURE_CAUSES = {
  "not-allowed": "the browser speaks only after a tap",
  "audio-busy": "the speaker is in use",
  "audio-hardware": "no speaker was found",
  canceled: INTERRUPTED,
  interrupted: INTERRUPTED,
};

let queueTail = null;
let cancellationCount = 0;

const listLocalVoices = () => (window.speechSynthesis?.getVoices() ?? []).filter((voice) => voice.localService);

function renderVoices() {
  const voices = listLocalVoices();
  const matchingVoices = voices.filter((voice) => voice.lang.startsWith(navigator.language.slice(0, 2)));
  const defaultVoice = matchingVoices.find((voice) => voice.default) ?? matchingVoices[0];
  const options = voices.map((voice) => [voice.voiceURI, voice.name]);
  setOptions($("voice"), options.length ? options : [["", "None on this device"]], $("voice").value || defaultVoice?.voiceURI);
  $("voice").disabled = !voices.length;
}

/** Resolves when the engine has started and finished `text`. Rejects with the cause otherwise. */
function playUtterance(text, onStart) {
  let timer = 0;
  return new Promise((resolve, reject) => {
    renderVoices(); // Safari loads voices without firing "voiceschanged"
    const voice = listLocalVoices().find(({ voiceURI }) => voiceURI === $("voice").value);
    if (!voice) throw new Error("this browser has no offline voice");
    const utterance = Object.assign(new SpeechSynthesisUtterance(text), { voice, lang: voice.lang });
    const setDeadline = (milliseconds, cause) => {
      clearTimeout(timer);
      timer = setTimeout(() => {
        reject(new Error(cause));
        utterance.onstart = null;
        speechSynthesis.cancel(); // or it could still be spoken later, after it was reported as not spoken
      }, milliseconds);
    };
    utterance.onstart = () => {
      utterance.onend = resolve;
      setDeadline(END_TIMEOUT_MILLISECONDS + END_TIMEOUT_MILLISECONDS_PER_CHARACTER * text.length, "the voice did not finish");
      onStart();
    };
    utterance.onend = () => reject(new Error("the voice did not start"));
    utterance.onerror = ({ error }) => reject(new Error(FAILURE_CAUSES[error] ?? `the voice failed (${error})`));
    // iOS drops an utterance without any event until a tap has started one.
    setDeadline(START_TIMEOUT_MILLISECONDS, "the voice did not start");
    speechSynthesis.speak(utterance);
  }).finally(() => clearTimeout(timer));
}

/** Queues `text`, and calls `onStatus(status, isError)` at each change of its state. */
export function speakText(text, onStatus) {
  const initialCancellationCount = cancellationCount;
  const play = async () => {
    try {
      if (cancellationCount !== initialCancellationCount) throw new Error(INTERRUPTED);
      await playUtterance(text, () => onStatus("Speaking", false));
      onStatus("Spoken", false);
    } catch (error) {
      onStatus(`Not spoken, as ${error.message}`, true);
    }
  };
  onStatus("Waiting for the voice", false);
  // With an empty queue it must start synchronously, while iOS still counts the user's tap.
  const tail = (queueTail ? queueTail.then(play) : play()).finally(() => {
    if (queueTail === tail) queueTail = null;
  });
  queueTail = tail;
}

/** Call it from a tap, so that iOS allows later speech that no tap starts. */
export function unlockSpeech() {
  if (listLocalVoices().length) speakText("", () => {});
}

export function cancelSpeech() {
  cancellationCount++;
  window.speechSynthesis?.cancel();
}

window.speechSynthesis?.addEventListener?.("voiceschanged", renderVoices);
renderVoices();
