// Records from the camera after a countdown.

import { camera } from "./camera.js";
import { connection } from "./connection.js";
import { $, sleep } from "./dom.js";

const JPEG_QUALITY = 0.92;
const PHOTO_INTERVAL_SECONDS = 0.7;
const FLASH_SECONDS = 0.2;
const EXAMPLE_SECONDS = 2.5;
const MAX_SIGN_SECONDS = 4;
const MIN_SIGN_SECONDS = 0.5;
const NO_HAND_TIMEOUT_SECONDS = 0.6;

async function countDown(seconds, signal) {
  $("preview").scrollIntoView({ block: "nearest" });
  for (let remaining = seconds; remaining && !signal.aborted && camera.isOn; remaining--) {
    $("countdown").textContent = remaining;
    await sleep(1);
  }
  $("countdown").textContent = "";
}

/** Shows the recording indicator during `capture`. Resolves to its Blob, or to null if it was interrupted. */
async function captureWithIndicator(prompt, signal, capture) {
  const isInterrupted = () => signal.aborted || !camera.isOn;
  if (isInterrupted()) return null;
  $("preview").classList.add("recording");
  $("countdown").textContent = prompt;
  try {
    const [blob] = await Promise.all([capture(), sleep(FLASH_SECONDS)]);
    return isInterrupted() ? null : blob;
  } finally {
    $("preview").classList.remove("recording");
    $("countdown").textContent = "";
  }
}

const capturePhoto = async () => new Blob([await camera.captureJpeg(JPEG_QUALITY)], { type: "image/jpeg" });

/** Resolves when hands have been in view and left it, after MAX_SIGN_SECONDS, or on `signal`. */
async function waitForSignEnd(signal) {
  const listeners = new AbortController();
  let firstHandTime = null;
  let lastHandTime = null;
  await new Promise((resolve) => {
    const checkHands = ({ detail: { hands, seconds } }) => {
      if (hands.length) {
        firstHandTime ??= seconds;
        lastHandTime = seconds;
      } else if (lastHandTime - firstHandTime >= MIN_SIGN_SECONDS && seconds - lastHandTime >= NO_HAND_TIMEOUT_SECONDS) {
        resolve();
      }
    };
    connection.addEventListener("update", checkHands, { signal: listeners.signal });
    signal.addEventListener("abort", resolve, { signal: listeners.signal });
    sleep(MAX_SIGN_SECONDS).then(resolve);
  });
  listeners.abort();
}

/** Resolves to a clip of one sign, or to null if `signal` aborts or the camera stops. */
export async function recordSign(signal) {
  await countDown(2, signal);
  return captureWithIndicator("Sign now", signal, () => camera.recordClip(waitForSignEnd(signal)));
}

/** Yields `count` photos or clips, or fewer if `signal` aborts or the camera stops. */
export async function* recordExamples(count, isMoving, signal) {
  for (let index = 0; index < count; index++) {
    if (index === 0) await countDown(3, signal);
    else if (isMoving) await countDown(2, signal);
    else await sleep(PHOTO_INTERVAL_SECONDS);
    const blob = isMoving
      ? await captureWithIndicator("Sign now", signal, () => camera.recordClip(sleep(EXAMPLE_SECONDS)))
      : await captureWithIndicator("", signal, capturePhoto);
    if (!blob) return;
    yield blob;
  }
}
