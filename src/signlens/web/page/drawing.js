// Sign drawings: loads them on demand, fits them to a canvas, and animates the visible ones.

import { fetchJson } from "./api.js";
import { createElement } from "./dom.js";
import { drawArrow, drawFace, drawHand } from "./hand-renderer.js";
import { INDEX, MIDDLE, computeDistance, computePalmLength, interpolatePoints } from "./landmarks.js";

const DRAWING_FPS = 7.5;
const REPLAY_FPS = 15;
const MAX_REPLAY_FRAMES = 90;
const PAUSE_SECONDS = 0.6; // on the last frame, before an animation repeats
const RENDER_INTERVAL_MILLISECONDS = 30;
const CANVAS_SIZE = 480;
const ARROW_WIDTH_FRACTION = 0.013;
// In palm lengths.
const MIN_VIEW_SIZE = 1.9;
const VIEW_MARGIN = 0.5;
const MIN_ARROW_EXTENT = 0.5;
const MAX_LEADING_HAND_DROP = 2;
const MAX_OTHER_HAND_DROP = 3.5;
const MIN_PATH_STEP = 0.2;

const figuresByCanvas = new WeakMap();
const visibleFigures = new Set();
let isAnimationEnabled = !matchMedia("(prefers-reduced-motion: reduce)").matches;
let isLoopRunning = false;
let lastRenderTime = 0;

/** Resolves to the drawings of the signs with `labels` in the model `modelId`, in the same order. */
export function fetchDrawings(modelId, labels) {
  const query = new URLSearchParams(labels.map((label) => ["label", label]));
  return fetchJson("GET", `models/${encodeURIComponent(modelId)}/drawings?${query}`);
}

/** Converts the `frames` of /api/lookup, in pixels, to a drawing in palm lengths. */
export function createReplayDrawing(frames) {
  const palmLengths = frames.map(({ hands }) => computePalmLength(hands[0])).sort((a, b) => a - b);
  const scale = palmLengths[palmLengths.length >> 1];
  // Omit a hand while it is raised, lowered or at rest.
  const getTop = ({ hands }) => Math.min(...hands.map((hand) => hand[MIDDLE[0]][1]));
  const medianTop = frames.map(getTop).sort((a, b) => a - b)[frames.length >> 1];
  const isWithinDrop = (y, maxDrop) => y < medianTop + maxDrop * scale;
  const shownFrames = frames
    .filter((frame) => isWithinDrop(getTop(frame), MAX_LEADING_HAND_DROP))
    .map((frame) => ({ ...frame, hands: frame.hands.filter((hand) => isWithinDrop(hand[MIDDLE[0]][1], MAX_OTHER_HAND_DROP)) }))
    .slice(0, MAX_REPLAY_FRAMES);
  const duration = shownFrames.at(-1).seconds - shownFrames[0].seconds;
  return {
    frames: shownFrames.map(({ hands }) => hands.map((hand) => hand.map((point) => point.map((value) => value / scale)))),
    fps: duration ? (shownFrames.length - 1) / duration : REPLAY_FPS,
    key_frame: shownFrames.length >> 1,
    path_landmark: INDEX.at(-1),
    face: null,
  };
}

/** Returns a canvas that shows `drawing`, or an empty string if it has no frames. */
export function createFigure(drawing, description) {
  if (!drawing.frames.length) return "";
  const figure = new Figure(drawing, description);
  figuresByCanvas.set(figure.canvas, figure);
  visibilityObserver.observe(figure.canvas);
  return figure.canvas;
}

const findNearestHand = (hands, reference) =>
  hands.reduce((best, hand) => {
    const getDistance = (candidate) => computeDistance(candidate[MIDDLE[0]], reference[MIDDLE[0]]);
    return getDistance(hand) < getDistance(best) ? hand : best;
  });

/** Returns the path of `landmark` for each hand that moves. Hands are matched between frames by position. */
function tracePaths(frames, keyFrame, landmark) {
  const usableFrames = frames.filter((hands) => hands.length >= frames[keyFrame].length);
  const paths = usableFrames[0].slice(0, frames[keyFrame].length).map((hand) => {
    const path = [hand[landmark].slice(0, 2)];
    for (const hands of usableFrames) {
      hand = findNearestHand(hands, hand);
      if (computeDistance(path.at(-1), hand[landmark]) > MIN_PATH_STEP) path.push(hand[landmark].slice(0, 2));
    }
    return path;
  });
  return paths.filter((path) => path.some((point) => computeDistance(point, path[0]) > MIN_ARROW_EXTENT));
}

/** Returns the square that contains `points` and `face`, as {center, size}. */
function fitViewport(points, face) {
  const facePoints = face ? [[face[0] - face[2] / 2, face[1] - 0.7 * face[2]], [face[0] + face[2] / 2, face[1] + face[2]]] : [];
  const ranges = [0, 1].map((axis) => {
    const values = [...points, ...facePoints].map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  return {
    center: ranges.map(([min, max]) => (min + max) / 2),
    size: Math.max(MIN_VIEW_SIZE, ...ranges.map(([min, max]) => max - min + VIEW_MARGIN)),
  };
}

/** One drawing on one canvas. It is mirrored like the camera preview, so that a right hand can copy it. */
class Figure {
  canvas;
  #drawing;
  #paths;
  #animatedViewport;
  #stillViewport;
  #renderedState = "";

  constructor(drawing, description) {
    this.#drawing = drawing;
    this.#paths = tracePaths(drawing.frames, drawing.key_frame, drawing.path_landmark);
    this.#animatedViewport = fitViewport(drawing.frames.flat(2), drawing.face);
    this.#stillViewport = fitViewport([...drawing.frames[drawing.key_frame], ...this.#paths].flat(), drawing.face);
    const ariaLabel = description + (this.#paths.length ? ", with an arrow along its movement" : "");
    this.canvas = createElement("canvas", { className: "drawing", width: CANVAS_SIZE, height: CANVAS_SIZE, role: "img", ariaLabel });
  }

  get isAnimated() {
    return isAnimationEnabled && this.#drawing.frames.length > 1;
  }

  render(seconds) {
    const { frames, face, key_frame, fingers_over_thumb, fps = DRAWING_FPS } = this.#drawing;
    const lastIndex = frames.length - 1;
    const position = this.isAnimated ? Math.min(lastIndex, (seconds * fps) % (lastIndex + PAUSE_SECONDS * fps)) : key_frame;
    const state = `${this.isAnimated} ${position}`;
    if (state === this.#renderedState) return;
    this.#renderedState = state;
    const { center, size } = this.isAnimated ? this.#animatedViewport : this.#stillViewport;
    const context = this.canvas.getContext("2d");
    const scale = CANVAS_SIZE / size;
    context.reset();
    context.setTransform(-scale, 0, 0, scale, CANVAS_SIZE / 2 + scale * center[0], CANVAS_SIZE / 2 - scale * center[1]);
    if (face) drawFace(context, face);
    // The first hand is the dominant one, and is drawn on top.
    for (const hand of this.#interpolateHands(position).reverse()) drawHand(context, hand, fingers_over_thumb);
    for (const path of this.#paths) drawArrow(context, path, ARROW_WIDTH_FRACTION * size);
  }

  #interpolateHands(position) {
    const hands = this.#drawing.frames[Math.floor(position)];
    const nextHands = this.#drawing.frames[Math.ceil(position)];
    if (nextHands.length < hands.length) return [...hands];
    return hands.map((hand) => {
      const nextHand = findNearestHand(nextHands, hand);
      return hand.map((point, index) => interpolatePoints(point, nextHand[index], position % 1));
    });
  }
}

function renderVisibleFigures(now) {
  if (now - lastRenderTime >= RENDER_INTERVAL_MILLISECONDS) {
    lastRenderTime = now;
    for (const figure of visibleFigures) figure.render(now / 1000);
  }
  isLoopRunning = [...visibleFigures].some((figure) => figure.isAnimated);
  if (isLoopRunning) requestAnimationFrame(renderVisibleFigures);
}

function requestRender() {
  lastRenderTime = -Infinity;
  if (!isLoopRunning) renderVisibleFigures(performance.now());
}

const visibilityObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) visibleFigures.add(figuresByCanvas.get(target));
      else visibleFigures.delete(figuresByCanvas.get(target));
    }
    requestRender();
  },
  { rootMargin: "100px" },
);

const animationToggles = document.querySelectorAll(".animation-toggle");
for (const toggle of animationToggles) {
  toggle.checked = isAnimationEnabled;
  toggle.onchange = () => {
    isAnimationEnabled = toggle.checked;
    for (const otherToggle of animationToggles) otherToggle.checked = isAnimationEnabled;
    requestRender();
  };
}
