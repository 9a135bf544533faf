// Routes the URL's fragment to a view, and forwards the stream's events to it.
//
// A view has `needsCamera`, and may have: `activeModels` (default: the selected ones), `hidesRecognition`,
// `onEnter`, `onLeave`, `onUpdate(update)`, `onStreamEnd` and `onFile(file)`. It dispatches "viewchange" on
// the window when one of its properties changes.

import { camera } from "./camera.js";
import { connection } from "./connection.js";
import { $, createElement, isolateText, showNotice, sleep } from "./dom.js";
import { formatModelQuery, models } from "./models.js";
import { clearOverlay, drawOverlay } from "./overlay.js";
import { conversationView } from "./views/conversation.js";
import { filesView } from "./views/files.js";
import { liveView } from "./views/live.js";
import { lookupView } from "./views/lookup.js";
import { signsView } from "./views/signs.js";
import { teachView } from "./views/teach.js";

const VIEWS = new Map([
  ["live", liveView],
  ["conversation", conversationView],
  ["lookup", lookupView],
  ["signs", signsView],
  ["teach", teachView],
  ["files", filesView],
]);
let activeView = null;
let shouldResumeCamera = false;

function renderModelNotice(activeModels) {
  const paragraphs = activeModels
    .filter(({ description, terms }) => description || terms)
    .map(({ name, description, terms }) =>
      createElement("p", {}, createElement("b", {}, isolateText(name), ": "), isolateText(description), " ", createElement("mark", {}, terms)),
    );
  $("model-notice").replaceChildren(...paragraphs);
}

/** The camera is never on while its preview is hidden. */
function applyViewState() {
  if (!activeView) return;
  const { needsCamera, activeModels = models.selected } = activeView;
  const wasHidden = $("camera").hidden;
  $("camera").hidden = !needsCamera;
  if (!needsCamera && !wasHidden) {
    shouldResumeCamera = camera.isOn;
    if (camera.isOn) camera.stop();
  } else if (needsCamera && wasHidden && shouldResumeCamera) {
    camera.start();
  }
  renderModelNotice(activeModels);
  connection.setModelQuery(needsCamera ? formatModelQuery(activeModels) : null);
}

function showView() {
  const name = VIEWS.has(location.hash.slice(1)) ? location.hash.slice(1) : "live";
  connection.setModelQuery(null);
  activeView?.onLeave?.();
  activeView = VIEWS.get(name);
  for (const otherName of VIEWS.keys()) $(`${otherName}-view`).hidden = otherName !== name;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  scrollTo(0, 0);
  applyViewState();
  activeView.onEnter?.();
}

connection.addEventListener("update", ({ detail: update }) => {
  drawOverlay(update, !activeView.hidesRecognition);
  activeView.onUpdate?.(update);
});
connection.addEventListener("end", () => {
  clearOverlay();
  activeView.onStreamEnd?.();
});
camera.addEventListener("change", () => {
  // The view can change while the camera is starting.
  if (camera.isOn && $("camera").hidden) camera.stop();
});
models.addEventListener("change", applyViewState);
window.addEventListener("viewchange", applyViewState);

// On the whole window, because a file dropped anywhere else would replace the page.
window.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
window.ondragleave = () => document.body.classList.remove("dragging");
window.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const [file] = event.dataTransfer.files;
  if (file) (activeView?.onFile ? activeView : filesView).onFile(file);
};

// The tab bar wraps with large text, so the space that it covers on a phone must be measured.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--nav-height", `${target.offsetHeight}px`);
}).observe(document.querySelector("nav"));

while (!models.all.length) {
  try {
    await models.refresh();
    showNotice("");
  } catch (error) {
    showNotice(error.message);
    await sleep(1);
  }
}
window.addEventListener("hashchange", showView);
showView();
