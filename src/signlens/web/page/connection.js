// Streams the camera's frames to the server. One frame is in flight at a time, so no queue can build.

import { camera } from "./camera.js";
import { showNotice } from "./dom.js";
import { models } from "./models.js";

const JPEG_QUALITY = 0.85;
const RETRY_DELAY_MILLISECONDS = 1000;
const CLOSE_UNKNOWN_MODEL = 1008;
const CLOSE_SERVER_BUSY = 1013;
const CONNECTION_LOST = "The connection to signlens is lost. Your text is safe, and the page keeps trying.";

/** Fires "update" with the server's response to each frame, and "end" when a stream ends. */
class StreamConnection extends EventTarget {
  #socket = null;
  #modelQuery = null;
  #isFrameInFlight = false;
  #captureTime = 0;
  #firstFrameTime = null;
  #retryTimer = 0;
  #frameCallbackId = 0;

  constructor() {
    super();
    camera.addEventListener("change", () => this.#reconnect());
    document.addEventListener("visibilitychange", () => this.#reconnect());
  }

  /** Starts a new stream with the models in `query`, or stops streaming if it is null. */
  setModelQuery(query) {
    this.#modelQuery = query;
    this.#reconnect();
  }

  #reconnect() {
    this.#disconnect();
    if (this.#modelQuery === null || !camera.isOn || document.hidden) {
      showNotice(""); // nothing is retried, so a connection error no longer applies
      return;
    }
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}/api/stream?${this.#modelQuery}`);
    this.#socket = socket;
    let lastError = "";
    socket.onopen = () => this.#sendFrames(socket);
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      this.#isFrameInFlight = false;
      lastError = message.error;
      if (lastError) return;
      showNotice("");
      this.dispatchEvent(new CustomEvent("update", { detail: { ...message, captureTime: this.#captureTime } }));
    };
    socket.onclose = ({ code }) => {
      this.#disconnect();
      showNotice(code === CLOSE_SERVER_BUSY ? lastError : CONNECTION_LOST);
      this.#retryTimer = setTimeout(() => {
        // A successful refresh changes the model query, which reconnects.
        if (code === CLOSE_UNKNOWN_MODEL) models.refresh().catch(() => this.#reconnect());
        else this.#reconnect();
      }, RETRY_DELAY_MILLISECONDS);
    };
  }

  #disconnect() {
    clearTimeout(this.#retryTimer);
    camera.video.cancelVideoFrameCallback(this.#frameCallbackId);
    if (!this.#socket) return;
    Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = null;
    this.#isFrameInFlight = false;
    this.dispatchEvent(new Event("end"));
  }

  #sendFrames(socket) {
    this.#frameCallbackId = camera.video.requestVideoFrameCallback(async (now, { captureTime = now }) => {
      this.#sendFrames(socket);
      if (this.#isFrameInFlight) return;
      this.#isFrameInFlight = true;
      this.#captureTime = captureTime;
      const jpeg = await camera.captureJpeg(JPEG_QUALITY).catch(() => null); // the camera may have just stopped
      if (socket !== this.#socket) return;
      if (!jpeg) {
        this.#isFrameInFlight = false;
        return;
      }
      this.#firstFrameTime ??= now;
      socket.send(JSON.stringify({ seconds: (now - this.#firstFrameTime) / 1000 }));
      socket.send(jpeg);
    });
  }
}

export const connection = new StreamConnection();
