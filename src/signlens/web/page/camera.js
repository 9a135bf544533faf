// Opens the camera, and captures frames and clips from it.

import { $, setOptions } from "./dom.js";

const FRAME_WIDTH = 640;
const FRAME_HEIGHT = 480;
const ERROR_MESSAGES = {
  NotAllowedError: "The camera is blocked. Allow it with the icon beside the address, then try again. Files work without it.",
  NotFoundError: "No camera was found. Connect one, or use Files.",
  NotReadableError: "The camera could not start. Another program may be using it.",
};

/** Fires "change" when it starts or stops. */
class Camera extends EventTarget {
  video = $("video");
  #encoder = new Worker("encoder.js", { type: "module" });
  #pendingStart = null;

  constructor() {
    super();
    $("start").onclick = async () => {
      if (await this.start()) $("stop").focus();
    };
    $("stop").onclick = () => {
      this.stop();
      $("start").focus();
    };
    $("device").onchange = () => {
      this.stop();
      this.start();
    };
  }

  get isOn() {
    return Boolean(this.video.srcObject);
  }

  /** Resolves to whether the camera is on. */
  async start() {
    if (!this.isOn) this.#pendingStart ??= this.#open().finally(() => (this.#pendingStart = null));
    await this.#pendingStart;
    return this.isOn;
  }

  stop(message = "The camera is off.") {
    this.video.srcObject?.getTracks().forEach((track) => track.stop());
    this.video.srcObject = null;
    $("camera-message").textContent = message;
    this.#notifyChange();
  }

  /** Resolves to the current frame as JPEG bytes. `quality` is 0..1. */
  async captureJpeg(quality) {
    const frame = await createImageBitmap(this.video);
    const { port1, port2 } = new MessageChannel();
    this.#encoder.postMessage({ frame, quality, maxSize: FRAME_WIDTH }, [frame, port2]);
    const { data } = await new Promise((resolve) => (port1.onmessage = resolve));
    port1.close();
    return data;
  }

  /** Records until the promise `stopCondition` resolves, and resolves to a WebM or MP4 Blob. */
  async recordClip(stopCondition) {
    if (!window.MediaRecorder) throw new Error("This browser cannot record video.");
    const recorder = new MediaRecorder(this.video.srcObject);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
    recorder.start();
    await stopCondition;
    recorder.stop();
    const clip = await recorded;
    return clip.slice(0, clip.size, clip.type.includes("mp4") ? "video/mp4" : "video/webm");
  }

  async #open() {
    if (!navigator.mediaDevices) return this.stop("Browsers allow the camera only on localhost or over https.");
    try {
      const deviceId = $("device").value ? { exact: $("device").value } : undefined;
      const constraints = { deviceId, facingMode: "user", width: FRAME_WIDTH, height: FRAME_HEIGHT, frameRate: 30 };
      this.video.srcObject = await navigator.mediaDevices.getUserMedia({ video: constraints });
      await this.video.play();
    } catch (error) {
      setOptions($("device"), []); // the next attempt uses the default camera
      return this.stop(ERROR_MESSAGES[error.name] ?? `The camera could not start: ${error.message || error.name}`);
    }
    const [track] = this.video.srcObject.getVideoTracks();
    track.onended = () => this.stop("The camera was disconnected.");
    this.#notifyChange();
    const devices = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
    setOptions($("device"), devices.map(({ deviceId, label }) => [deviceId, label]), track.getSettings().deviceId);
    $("device").hidden = devices.length < 2;
  }

  #notifyChange() {
    $("camera-off").hidden = this.isOn;
    $("camera-controls").hidden = !this.isOn;
    this.dispatchEvent(new Event("change"));
  }
}

export const camera = new Camera();
