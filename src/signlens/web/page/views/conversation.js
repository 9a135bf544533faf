// The Conversation view: the signer confirms each message before it is spoken, and replies are typed.

import { confirmDeletion } from "../dialog.js";
import { $, createButton, createElement, isolateText, setStatus, setTextLength } from "../dom.js";
import { TranscriptEditor } from "../editor.js";
import { cancelSpeech, speakText } from "../speech.js";
import { tabStorage } from "../storage.js";
import { Transcript } from "../transcript.js";

const INTERPRETER_REQUEST = "I need an interpreter";
const draft = new Transcript("draft");
new TranscriptEditor($("draft"), draft);

/** Each is {text} for a reply, or {text, spoken, status, isSpoken} for a signer's message. */
let messages = tabStorage.load("messages") ?? [];

const saveMessages = () => tabStorage.save("messages", messages);

function speakMessage(message, statusElement) {
  speakText(message.spoken, (status, isError) => {
    // After a reload, no event can complete a status such as "Speaking".
    message.isSpoken = status === "Spoken";
    message.status = message.isSpoken || isError ? status : "Not spoken to the end";
    setStatus(statusElement, status, isError);
    saveMessages();
  });
}

/** Returns the new bubble. */
function renderMessage(message) {
  const text = createElement("p", {}, isolateText(message.text));
  setTextLength(text, message.text.length);
  const bubble = createElement("div", { className: message.spoken ? "signed" : "typed" }, createElement("small", {}, message.spoken ? "Signer" : "Reply"), text);
  if (message.spoken) {
    const status = createElement("span", { className: "status" });
    setStatus(status, message.status ?? "", !message.isSpoken);
    bubble.append(createElement("div", { className: "row" }, status, createButton("Say again", () => speakMessage(message, status), { className: "end" })));
  }
  $("messages").append(bubble);
  return bubble;
}

/** Shows the start of the latest message, which may be taller than the list. */
function revealLatestMessage() {
  const list = $("messages");
  if (!list.lastChild) return;
  list.scrollTop = list.lastChild.offsetTop;
  uncoverReplyForm();
}

/** The composer sticks to the bottom of the screen, where it can cover the reply form and the messages. */
function uncoverReplyForm() {
  if (!messages.length) return;
  $("reply-form").style.scrollMarginBottom = `${$("composer").offsetHeight}px`;
  $("reply-form").scrollIntoView({ block: "nearest" });
}

function postMessage(message) {
  messages.push(message);
  saveMessages();
  const bubble = renderMessage(message);
  if (message.spoken) speakMessage(message, bubble.querySelector(".status"));
  setStatus($("conversation-status"), "");
  revealLatestMessage();
}

$("confirm").onclick = () => {
  if (!draft.text) return setStatus($("conversation-status"), "Sign something first. Nothing is said until you confirm it.");
  const message = { text: draft.text, spoken: draft.spokenText };
  draft.reset();
  postMessage(message);
};
$("interpreter").onclick = () => postMessage({ text: INTERPRETER_REQUEST, spoken: INTERPRETER_REQUEST });
$("reply-form").onsubmit = (event) => {
  event.preventDefault();
  const text = $("reply").value.trim();
  if (/[^\s\p{Cf}]/u.test(text)) postMessage({ text });
  event.target.reset();
};
$("wipe").onclick = async () => {
  const hasContent = messages.length || draft.text || $("reply").value;
  if (hasContent && !(await confirmDeletion("Wipe the conversation?", "Every message and the draft are deleted. This cannot be undone.", "Wipe"))) return;
  cancelSpeech();
  draft.reset();
  messages = [];
  saveMessages();
  $("messages").replaceChildren();
  $("reply-form").reset();
  setStatus($("conversation-status"), "The conversation is wiped.");
};
draft.addEventListener("change", () => draft.text && setStatus($("conversation-status"), ""));
$("reply").onfocus = uncoverReplyForm;
new ResizeObserver(revealLatestMessage).observe($("composer"));
messages.forEach(renderMessage);

export const conversationView = {
  needsCamera: true,
  onEnter: revealLatestMessage,
  onUpdate: (update) => draft.applyUpdate(update),
  onStreamEnd: () => draft.endWord(),
};
