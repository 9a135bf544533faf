// The Files view: reads one photo or video.

import { saveSubtitles, sendRequest } from "../api.js";
import { $, createElement, downloadFile, formatPercent, isolateText, joinNodes, setStatus, setTextLength } from "../dom.js";
import { models } from "../models.js";
import { positionElement, renderTimeline } from "./timeline.js";

const DECODE_TIMEOUT_MILLISECONDS = 5000;

let currentFile = null;
let controller = null;
let mediaUrl = "";
let isResultStale = false;

/** Resolves to a <video> or an <img> of `blob`, or to null if the browser cannot decode it. */
function loadMedia(blob, tag, timeoutMilliseconds = null) {
  const url = URL.createObjectURL(blob);
  const properties = tag === "video" ? { controls: true, muted: true, playsInline: true } : { alt: "The photo that was read" };
  const media = createElement(tag, { src: url, ...properties });
  return new Promise((resolve) => {
    media.onload = () => resolve(media);
    // With an unsupported video codec, a browser can still load the audio track.
    media.onloadedmetadata = () => resolve(media.videoWidth ? media : null);
    media.onerror = () => resolve(null);
    if (timeoutMilliseconds) setTimeout(() => resolve(null), timeoutMilliseconds);
  }).then((result) => {
    if (!result) URL.revokeObjectURL(url);
    return result;
  });
}

/** The server transcodes the formats that it reads and the browser does not. */
async function loadPlayableMedia(file, isVideo, signal) {
  const media = await loadMedia(file, isVideo ? "video" : "img", DECODE_TIMEOUT_MILLISECONDS);
  if (media) return media;
  $("file-media").textContent = "Converting it for this browser…";
  const preview = await (await sendRequest("POST", "preview", file, signal)).blob();
  return loadMedia(preview, preview.type.startsWith("video/") ? "video" : "img");
}

function createBox({ box: [x1, y1, x2, y2] }, { naturalWidth: width, naturalHeight: height }) {
  const fractions = { left: x1 / width, top: y1 / height, width: (x2 - x1) / width, height: (y2 - y1) / height };
  return positionElement(createElement("div", { className: "box" }), fractions);
}

async function renderMedia(file, signs, isVideo, signal) {
  const media = await loadPlayableMedia(file, isVideo, signal).catch(() => null);
  if (signal.aborted) return;
  URL.revokeObjectURL(mediaUrl);
  mediaUrl = media?.src;
  const boxes = media && !isVideo ? signs.map((sign) => createBox(sign, media)) : [];
  $("file-media").replaceChildren(media ?? "This browser cannot show the file.", ...boxes);
  $("timeline").hidden = !isVideo || !signs.length;
  if (!$("timeline").hidden) renderTimeline($("timeline"), signs, media ?? createElement("video"));
}

function renderReading(file, reading, signal) {
  const isVideo = reading.signs.length ? reading.signs[0].start !== null : file.type.startsWith("video/");
  const stem = file.name.replace(/\.\w+$/, "");
  $("file-text").textContent = reading.text || "No sign was recognised";
  setTextLength($("file-text"), reading.text.length);
  const hypotheses = isVideo ? reading.candidates : reading.signs.slice(0, 1).flatMap((sign) => [sign, ...sign.alternatives]);
  const items = hypotheses.map(({ label, score }) => createElement("span", {}, isolateText(label), ` ${formatPercent(score)}`));
  $("file-candidates").replaceChildren(...(items.length ? [isVideo ? "If it is one sign: " : "Likeliest: ", ...joinNodes(items, ", ")] : []));
  $("file-save-subtitles").hidden = !isVideo || !reading.signs.length;
  $("file-save-text").onclick = () => downloadFile(`${stem}.txt`, `${reading.text}\n`);
  $("file-save-json").onclick = () => downloadFile(`${stem}.json`, JSON.stringify({ ...reading, source: file.name }));
  $("file-save-subtitles").onclick = () => saveSubtitles(stem, reading.words).catch((error) => setStatus($("file-status"), error.message, true));
  $("file-result").hidden = false;
  renderMedia(file, reading.signs, isVideo, signal);
}

async function readFile(file) {
  currentFile = file;
  isResultStale = false;
  controller?.abort();
  controller = new AbortController();
  const { signal } = controller;
  const modelName = models.selectedName;
  $("file-result").hidden = true;
  $("timeline").hidden = true;
  $("file-media").replaceChildren();
  setStatus($("file-status"), `Reading ${file.name}…`);
  try {
    const response = await sendRequest("POST", `read?${models.query}`, file, signal);
    renderReading(file, await response.json(), signal);
    const isTruncated = response.headers.has("Signlens-Cut-Off");
    const warning = isTruncated ? " It is damaged or cut off, and this is what came before." : "";
    setStatus($("file-status"), `${file.name}, read by ${modelName}.${warning}`, isTruncated);
  } catch (error) {
    if (!signal.aborted) setStatus($("file-status"), `${file.name}: ${error.message}`, true);
  }
}

function rereadIfStale() {
  if (currentFile && isResultStale && !$("files-view").hidden) readFile(currentFile);
}

$("file").onchange = ({ target }) => {
  if (target.files.length) readFile(target.files[0]);
  target.value = "";
};
models.addEventListener("change", () => {
  isResultStale = true;
  rereadIfStale();
});

export const filesView = {
  needsCamera: false,
  onEnter: rereadIfStale,
  onLeave: () => $("file-media").querySelector("video")?.pause(),
  onFile(file) {
    location.hash = "files";
    readFile(file);
  },
};
