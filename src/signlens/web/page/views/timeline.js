// A video's signs on a time axis, with a playhead that the timeline scrolls to follow.

import { createButton, createElement, formatPercent, isolateText } from "../dom.js";

const PIXELS_PER_SECOND = 120;
const END_PADDING_SECONDS = 0.5;

/** Sets the CSS properties in `fractions`, such as {left: 0.5}, as percentages. Returns `element`. */
export function positionElement(element, fractions) {
  for (const [property, fraction] of Object.entries(fractions)) element.style[property] = `${100 * fraction}%`;
  return element;
}

/** Fills `container` with the timeline of `signs`, and keeps it synchronized with `video`. */
export function renderTimeline(container, signs, video) {
  // A MediaRecorder file has no duration.
  const duration = Math.max(signs.at(-1).end + END_PADDING_SECONDS, Number.isFinite(video.duration) ? video.duration : 0);
  const blocks = signs.map((sign) => {
    const title = `${sign.label}, ${sign.start.toFixed(1)} to ${sign.end.toFixed(1)} s, ${formatPercent(sign.score)} sure`;
    const block = createButton(isolateText(sign.label), () => (video.currentTime = (sign.start + sign.end) / 2), { title, ariaLabel: title });
    return positionElement(block, { left: sign.start / duration, width: (sign.end - sign.start) / duration });
  });
  const ticks = Array.from({ length: Math.ceil(duration - END_PADDING_SECONDS) }, (_, second) =>
    positionElement(createElement("span", {}, `${second} s`), { left: second / duration }),
  );
  const playhead = createElement("div", { className: "playhead" });
  const track = createElement("div", { className: "track" }, ...blocks, ...ticks, playhead);
  track.style.width = `${duration * PIXELS_PER_SECOND}px`;
  track.onclick = ({ target, clientX }) => {
    if (!target.closest("button")) video.currentTime = (duration * (clientX - track.getBoundingClientRect().left)) / track.offsetWidth;
  };
  container.replaceChildren(track);

  let animationFrameId = 0;
  function updatePlayhead() {
    const time = video.currentTime;
    positionElement(playhead, { left: Math.min(1, time / duration) });
    blocks.forEach((block, index) => block.classList.toggle("active", signs[index].start <= time && time <= signs[index].end));
    const visibleFraction = (playhead.offsetLeft - container.scrollLeft) / container.clientWidth;
    if (visibleFraction < 0 || visibleFraction > 0.9) container.scrollLeft = playhead.offsetLeft - 0.2 * container.clientWidth;
    cancelAnimationFrame(animationFrameId);
    if (!video.paused && track.isConnected) animationFrameId = requestAnimationFrame(updatePlayhead);
  }
  Object.assign(video, { onplay: updatePlayhead, onseeking: updatePlayhead, ontimeupdate: updatePlayhead });
  updatePlayhead();
}
