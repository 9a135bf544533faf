// Hand geometry. A hand is 21 points of x, y and optionally z; y is down, and a smaller z is nearer the camera.

export const WRIST = 0;
/** The landmark indices of the thumb and each finger, from base to tip. */
export const FINGERS = [0, 1, 2, 3, 4].map((finger) => [1, 2, 3, 4].map((joint) => 4 * finger + joint));
export const FINGER_NAMES = ["thumb", "index finger", "middle finger", "ring finger", "little finger"];
export const [THUMB, INDEX, MIDDLE, RING, LITTLE] = FINGERS;

/** These use as many coordinates as their first argument has. */
export const subtractPoints = (a, b) => a.map((value, axis) => value - b[axis]);
export const interpolatePoints = (a, b, fraction) => a.map((value, axis) => value + fraction * (b[axis] - value));
export const computeDistance = (a, b) => Math.hypot(...subtractPoints(a, b));

/** The angle between two vectors in the image plane, in degrees. */
export function computeAngle([x1, y1], [x2, y2]) {
  return (Math.abs(Math.atan2(x1 * y2 - y1 * x2, x1 * x2 + y1 * y2)) * 180) / Math.PI;
}

/** The palm's length. The knuckles' span bounds it from below when the palm is foreshortened. */
export function computePalmLength(hand) {
  return Math.max(computeDistance(hand[WRIST], hand[MIDDLE[0]]), 1.3 * computeDistance(hand[INDEX[0]], hand[LITTLE[0]]));
}
