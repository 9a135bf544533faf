// How each ASL letter and digit is formed. No deaf signer has reviewed this text.

export const REVIEW_NOTICE = "The descriptions have not been reviewed by a deaf signer.";

const DESCRIPTIONS = {
  "asl-alphabet": {
    A: "A fist, with the thumb upright against its side.",
    B: "Four fingers straight up and together, the thumb across the palm.",
    C: "Fingers together and curved, with the thumb, as if holding a cup.",
    D: "Index finger up. The other fingertips meet the thumb in a circle.",
    E: "Fingertips curl down to the thumb, which lies across the palm below them.",
    F: "Index finger and thumb touch in a circle. The other three are up and apart.",
    G: "Index finger and thumb point sideways, parallel. The rest are closed.",
    H: "Index and middle fingers point sideways, together.",
    I: "Little finger up from a fist, held still.",
    J: "Little finger up, then draw a J: down, and hook as the wrist turns in.",
    K: "Index finger up, middle finger forward, the thumb touching between them.",
    L: "Index finger up and thumb out, at a right angle.",
    M: "Three fingers fold over the thumb. Its tip is between the ring and little fingers.",
    N: "Two fingers fold over the thumb. Its tip is between the middle and ring fingers.",
    O: "All fingertips curve to meet the thumb in a circle.",
    P: "The hand of K, tipped so that the middle finger points down.",
    Q: "The hand of G, with the index finger and thumb pointing down.",
    R: "Index and middle fingers up and crossed.",
    S: "A fist, with the thumb across the front of the fingers.",
    T: "One finger folds over the thumb. Its tip is between the index and middle fingers.",
    U: "Index and middle fingers up and together.",
    V: "Index and middle fingers up and apart.",
    W: "Index, middle and ring fingers up and apart. The thumb holds the little finger.",
    X: "Index finger bent into a hook above a fist.",
    Y: "Thumb and little finger out, the other three closed.",
    Z: "Point the index finger, and draw a Z in the air as you would write it.",
  },
  "asl-digits": {
    0: "All fingertips curve to meet the thumb in a circle.",
    1: "Index finger up.",
    2: "Index and middle fingers up and apart.",
    3: "Thumb, index and middle fingers out.",
    4: "Four fingers up and apart, the thumb across the palm.",
    5: "All four fingers and the thumb out and apart.",
    6: "The thumb touches the little finger. The rest are up.",
    7: "The thumb touches the ring finger. The rest are up.",
    8: "The thumb touches the middle finger. The rest are up.",
    9: "The thumb touches the index finger. The rest are up.",
  },
};

/** Returns an empty string unless `model` is, or was trained from, one of the bundled ASL models. */
export function describeSign(model, label) {
  const descriptions = DESCRIPTIONS[model.base ?? model.id] ?? {};
  return Object.hasOwn(descriptions, label) ? descriptions[label] : "";
}
