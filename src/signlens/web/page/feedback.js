// Compares a learner's hand with a sign's typical hand, and names what differs.

import { FINGERS, FINGER_NAMES, INDEX, LITTLE, MIDDLE, THUMB, WRIST } from "./landmarks.js";
import { computeAngle, computeDistance, computePalmLength, subtractPoints } from "./landmarks.js";

const MAX_CORRECTIONS = 2;
// A difference is reported when it exceeds its tolerance. Lengths are in palm lengths.
const EXTENSION_TOLERANCE = 0.35;
const THUMB_TOLERANCE = 0.3;
const SPREAD_TOLERANCE = 0.22;
const DIRECTION_TOLERANCE_DEGREES = 45;
const MIN_STRAIGHT_EXTENSION = 1.4;

/** Returns features that are the same for a left and a right hand. */
function measureHand(hand) {
  const measureSpan = (from, to) => computeDistance(hand[from], hand[to]) / computePalmLength(hand);
  const [dx, dy] = subtractPoints(hand[MIDDLE[0]], hand[WRIST]);
  return {
    extensions: FINGERS.map((finger) => measureSpan(WRIST, finger.at(-1))),
    thumbOffset: measureSpan(THUMB.at(-1), LITTLE[0]),
    spread: measureSpan(INDEX.at(-1), MIDDLE.at(-1)),
    tiltDegrees: computeAngle([0, -1], [dx, dy]),
  };
}

/**
 * Returns up to MAX_CORRECTIONS instructions that bring `hand` closer to `expectedHand`, the largest
 * difference first. If nothing exceeds its tolerance, it names the finger that differs most.
 */
export function listCorrections(hand, expectedHand) {
  const actual = measureHand(hand.map((point) => point.slice(0, expectedHand[WRIST].length)));
  const expected = measureHand(expectedHand);
  const differences = [];
  const addDifference = (excess, finger, ifAbove, ifBelow) =>
    differences.push({ size: Math.abs(excess), finger, instruction: excess > 0 ? ifAbove : ifBelow });

  const thumbExcess = (actual.thumbOffset - expected.thumbOffset) / THUMB_TOLERANCE;
  addDifference(thumbExcess, 0, "Move your thumb in, across your palm.", "Move your thumb out, towards its own side.");
  for (let finger = 1; finger < FINGERS.length; finger++) {
    const excess = (actual.extensions[finger] - expected.extensions[finger]) / EXTENSION_TOLERANCE;
    addDifference(excess, finger, `Bend your ${FINGER_NAMES[finger]} more.`, `Straighten your ${FINGER_NAMES[finger]} more.`);
  }
  if ([actual, expected].every(({ extensions }) => Math.min(extensions[1], extensions[2]) > MIN_STRAIGHT_EXTENSION)) {
    const excess = (actual.spread - expected.spread) / SPREAD_TOLERANCE;
    addDifference(excess, 2, "Bring your index and middle fingers together.", "Spread your index and middle fingers.");
  }
  const tiltExcess = (actual.tiltDegrees - expected.tiltDegrees) / DIRECTION_TOLERANCE_DEGREES;
  addDifference(tiltExcess, null, "Hold your hand more upright.", "Tip your hand further over, as in the drawing.");

  differences.sort((a, b) => b.size - a.size);
  const instructions = differences.filter(({ size }) => size > 1).map(({ instruction }) => instruction);
  if (instructions.length) return instructions.slice(0, MAX_CORRECTIONS);
  const { finger } = differences.find((difference) => difference.finger !== null);
  return [`It is close. Your ${FINGER_NAMES[finger]} differs most from the drawing.`];
}
