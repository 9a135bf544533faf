// Paints a solid hand, a face and a movement arrow on a canvas context, in units of about one palm length.

import { FINGERS, INDEX, LITTLE, MIDDLE, RING, THUMB, WRIST } from "./landmarks.js";
import { computeAngle, computeDistance, computePalmLength, interpolatePoints, subtractPoints } from "./landmarks.js";

// Fixed colors that have contrast on both the light and the dark background.
const COLORS = {
  outline: "#3d2a1c",
  palm: "#d9a679",
  finger: "#eac29a",
  foldedFinger: "#f8dcbd",
  thumb: "#f2863d",
  nail: "#fff6ee",
  shadow: "#3d2a1c40",
  body: "#8496912e",
  face: "#849691",
  arrow: "#0a9f7c",
  arrowOutline: "#fff",
};
// Widths in palm lengths, from the thumb to the little finger.
const FINGER_WIDTHS = [0.25, 0.215, 0.215, 0.205, 0.185];
const OUTLINE_WIDTH = 0.028;
const FOLD_DEGREES = 75;

function strokePolyline(context, points, width, color) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  if (points.length === 1) context.lineTo(points[0][0] + 1e-3, points[0][1]);
  Object.assign(context, { lineWidth: width, strokeStyle: color, lineCap: "round", lineJoin: "round" });
  context.stroke();
}

/** Splits a finger's `points` where it folds back in the image plane, since one part then covers the other. */
function splitAtFold(points) {
  const baseDirection = subtractPoints(points[1], points[0]);
  for (let joint = 1; joint < points.length - 1; joint++) {
    if (computeAngle(baseDirection, subtractPoints(points.at(-1), points[joint])) > FOLD_DEGREES) {
      return [points.slice(0, joint + 1), points.slice(joint)];
    }
  }
  return [points];
}

/**
 * Returns the palm and the sections of each finger, farthest first, as {finger, points, isBase, isTip, isFolded}.
 * `finger` is null for the palm. Without z, the palm is taken to face the camera, with the thumb in front.
 * `fingersOverThumb` overrides z, which is unreliable for a covered thumb.
 */
export function listPartsByDepth(hand, fingersOverThumb = 0) {
  const getMeanDepth = (points) => points.reduce((sum, point) => sum + point[2], 0) / points.length;
  const hasDepth = hand[WRIST].length > 2;
  const palmPoints = [WRIST, INDEX[0], MIDDLE[0], RING[0], LITTLE[0]].map((index) => hand[index]);
  const parts = [{ finger: null, points: palmPoints, depth: hasDepth ? getMeanDepth(palmPoints) : 0 }];
  for (const [finger, indices] of FINGERS.entries()) {
    const joints = indices.map((index) => hand[index]);
    // The thumb's first bone is part of the palm.
    const sections = indices === THUMB ? [joints.slice(1)] : splitAtFold(joints);
    const pointsAtWrist = computeAngle(subtractPoints(joints[3], joints[0]), subtractPoints(hand[WRIST], joints[0])) < FOLD_DEGREES;
    for (const [index, points] of sections.entries()) {
      const isTip = index === sections.length - 1;
      const isFolded = indices !== THUMB && isTip && (index > 0 || pointsAtWrist);
      const assumedDepth = indices === THUMB ? -3 : isFolded ? -2 : -1;
      parts.push({ finger, points, isBase: index === 0, isTip, isFolded, depth: hasDepth ? getMeanDepth(points.slice(1)) : assumedDepth });
    }
  }
  const getLayer = ({ finger, isTip }) => (!fingersOverThumb || !isTip || finger > fingersOverThumb ? 0 : finger === 0 ? 1 : 2);
  return parts.sort((a, b) => getLayer(a) - getLayer(b) || b.depth - a.depth);
}

function drawPalm(context, hand, scale) {
  const wrist = hand[WRIST];
  const across = subtractPoints(hand[LITTLE[0]], hand[INDEX[0]]);
  const offsetAcross = (point, fraction) => [point[0] + fraction * across[0], point[1] + fraction * across[1]];
  const outline = [
    offsetAcross(wrist, -0.2),
    hand[THUMB[0]],
    hand[THUMB[1]],
    interpolatePoints(hand[INDEX[0]], wrist, 0.25),
    ...[INDEX, MIDDLE, RING, LITTLE].map(([base]) => hand[base]),
    offsetAcross(interpolatePoints(hand[LITTLE[0]], wrist, 0.65), 0.24),
    offsetAcross(wrist, 0.2),
  ];
  const forearm = [wrist, interpolatePoints(wrist, hand[MIDDLE[0]], -0.18)];
  for (const [margin, color] of [[2 * OUTLINE_WIDTH, COLORS.outline], [0, COLORS.palm]]) {
    strokePolyline(context, forearm, (0.56 + margin) * scale, color);
    strokePolyline(context, [...outline, outline[0]], (0.25 + margin) * scale, color);
    context.fillStyle = color;
    context.fill();
  }
}

function drawFingerSection(context, { finger, points, isBase, isTip, isFolded }, scale, isInFrontOfPalm) {
  const width = FINGER_WIDTHS[finger] * scale;
  const color = finger === 0 ? COLORS.thumb : isFolded ? COLORS.foldedFinger : COLORS.finger;
  if (isFolded || finger === 0) strokePolyline(context, points.slice(isBase ? 1 : 0), width + 0.12 * scale, COLORS.shadow);
  strokePolyline(context, points, width + 2 * OUTLINE_WIDTH * scale, COLORS.outline);
  strokePolyline(context, points, width, color);
  // A nail faces the camera on a finger folded over the palm. On the thumb it marks the tip.
  if (isTip && (finger === 0 || (isFolded && isInFrontOfPalm))) {
    const [joint, tip] = points.slice(-2);
    const fraction = Math.min(1, (0.05 * scale) / (computeDistance(tip.slice(0, 2), joint) || 1));
    strokePolyline(context, [tip, interpolatePoints(tip, joint, fraction)], 0.55 * width, COLORS.nail);
  }
}

/**
 * Returns `hand` with its thumb routed under `fingerCount` fingers, and its tip in the gap after them.
 * The hand network cannot see a covered thumb, so its estimate of those landmarks is poor.
 */
function tuckThumb(hand, fingerCount) {
  const [lastOver, firstUnder] = [fingerCount, Math.min(fingerCount + 1, 4)].map((finger) => hand[FINGERS[finger][1]]);
  const tip = interpolatePoints(interpolatePoints(lastOver, firstUnder, 0.5), hand[WRIST], -0.04);
  const joint = interpolatePoints(interpolatePoints(hand[THUMB[1]], tip, 0.65), hand[WRIST], 0.12);
  return hand.toSpliced(THUMB[2], 2, joint, tip);
}

export function drawHand(context, landmarks, fingersOverThumb = 0) {
  const hand = fingersOverThumb ? tuckThumb(landmarks, fingersOverThumb) : landmarks;
  const scale = computePalmLength(hand);
  let isPalmDrawn = false;
  for (const part of listPartsByDepth(hand, fingersOverThumb)) {
    if (part.finger === null) {
      drawPalm(context, hand, scale);
      isPalmDrawn = true;
    } else {
      drawFingerSection(context, part, scale, isPalmDrawn);
    }
  }
  if (fingersOverThumb) {
    const tip = hand[THUMB.at(-1)];
    drawFingerSection(context, { finger: 0, points: [interpolatePoints(tip, hand[WRIST], 0.06), tip], isTip: true }, scale, true);
  }
}

/** Draws a head and shoulders. `x` and `y` are the face's center. */
export function drawFace(context, [x, y, width]) {
  context.save();
  context.translate(x, y);
  context.scale(width, width);
  Object.assign(context, { fillStyle: COLORS.body, strokeStyle: COLORS.face, lineWidth: 0.03, lineCap: "round" });
  const shoulders = new Path2D("M-1.35 3.5V1.6Q-1.3 1 -.7 .92Q-.25 .85 -.23 .5Q0 .66 .23 .5Q.25 .85 .7 .92Q1.3 1 1.35 1.6V3.5");
  const head = new Path2D();
  head.ellipse(0, -0.08, 0.5, 0.66, 0, 0, 2 * Math.PI);
  context.fill(shoulders);
  context.fill(head);
  context.stroke(head);
  context.stroke(new Path2D("M-.26-.16h.11M.15-.16h.11M0-.06v.15M-.15 .28Q0 .36 .15 .28"));
  context.restore();
}

/** Draws a smoothed path through `points`, with a dot at its start and an arrowhead at its end. */
export function drawArrow(context, points, width) {
  const path = new Path2D();
  const end = points.at(-1);
  path.moveTo(...points[0]);
  for (let index = 1; index < points.length - 1; index++) {
    const [previous, corner, next] = points.slice(index - 1, index + 2);
    path.lineTo(...interpolatePoints(corner, previous, 0.35));
    path.quadraticCurveTo(...corner, ...interpolatePoints(corner, next, 0.35));
  }
  path.lineTo(...end);
  const [dx, dy] = subtractPoints(end, points.findLast((point) => computeDistance(point, end) > 3 * width) ?? points[0]);
  for (const side of [-1, 1]) {
    const angle = Math.atan2(dy, dx) + Math.PI + 0.55 * side;
    path.moveTo(...end);
    path.lineTo(end[0] + 4 * width * Math.cos(angle), end[1] + 4 * width * Math.sin(angle));
  }
  path.moveTo(points[0][0] + width / 2, points[0][1]);
  path.arc(...points[0], width / 2, 0, 2 * Math.PI);
  for (const [lineWidth, strokeStyle] of [[1.8 * width, COLORS.arrowOutline], [width, COLORS.arrow]]) {
    Object.assign(context, { lineWidth, strokeStyle, lineCap: "round", lineJoin: "round" });
    context.stroke(path);
  }
}
