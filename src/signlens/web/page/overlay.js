// Draws the skeleton, the current sign and a hint over the camera preview.

import { $, setText } from "./dom.js";
import { FINGERS } from "./landmarks.js";
import { models } from "./models.js";

const HINTS = {
  no_hand: "No hand in view. Raise your hand beside your face.",
  too_dark: "It is too dark. Face a lamp or a window.",
  too_far: "Your hand is too far away. Move closer.",
  at_edge: "Your hand is at the edge. Move it towards the middle.",
  not_a_sign: "That is not a sign that this model knows.",
};
const HINT_DELAY_SECONDS = 1.2; // longer than a transition between two signs
const REFERENCE_WIDTH = 640; // line widths are in pixels of a frame this wide

const canvas = $("overlay");
const context = canvas.getContext("2d");
let lastHint = { hint: null, startTime: 0 };

function strokePath(path, width, strokeStyle) {
  Object.assign(context, { lineWidth: (width * canvas.width) / REFERENCE_WIDTH, strokeStyle, lineCap: "round", lineJoin: "round" });
  context.stroke(new Path2D(path));
}

function drawSkeletons({ size: [width, height], hands, current }) {
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.clearRect(0, 0, width, height);
  const bones = hands.flatMap((hand) => models.bones.map(([from, to]) => `M${hand[from]}L${hand[to]}`)).join("");
  const fingertips = hands.flatMap((hand) => FINGERS.map((finger) => `M${hand[finger.at(-1)]}h.1`)).join("");
  strokePath(bones, 7, "#0007");
  strokePath(bones, 4, "#fff");
  strokePath(fingertips, 12, "#2fe0b0");
  if (current && !hands.length) {
    const [x1, y1, x2, y2] = current.box;
    strokePath(`M${x1} ${y1}H${x2}V${y2}H${x1}Z`, 4, "#2fe0b0");
  }
}

/** Unless `showsRecognition`, it omits the current sign and the hint that a sign is unknown. */
export function drawOverlay(update, showsRecognition) {
  drawSkeletons(update);
  setText($("current-sign"), (showsRecognition && update.current?.text) || "");
  const hint = showsRecognition || update.hint !== "not_a_sign" ? update.hint : null;
  if (hint !== lastHint.hint) lastHint = { hint, startTime: update.seconds };
  setText($("hint"), (update.seconds - lastHint.startTime > HINT_DELAY_SECONDS && HINTS[hint]) || "");
  // Read by the benchmark and by the browser's performance tools.
  performance.measure("capture to overlay", { start: Math.max(0, update.captureTime) });
  performance.clearMeasures();
}

export function clearOverlay() {
  context.clearRect(0, 0, canvas.width, canvas.height);
  setText($("current-sign"), "");
  setText($("hint"), "");
}
