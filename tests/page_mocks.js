// Injected into the page by tests/browsing.py. It runs in every browser, unlike their fake-camera flags.

window.mocks = { errors: [], spoken: [], watchedTexts: [], frameCount: 0 };
window.addEventListener("error", ({ message }) => mocks.errors.push(message));
window.addEventListener("unhandledrejection", ({ reason }) => mocks.errors.push(String(reason)));
window.addEventListener("securitypolicyviolation", ({ blockedURI }) => mocks.errors.push(`blocked ${blockedURI}`));

// The page measures each frame that the server has answered.
new PerformanceObserver((entries) => (mocks.frameCount += entries.getEntries().length)).observe({ type: "measure" });

/** Appends each text that the element `selector` takes to `mocks.watchedTexts`. */
mocks.watchText = (selector) => {
  const element = document.querySelector(selector);
  new MutationObserver(() => mocks.watchedTexts.push(element.textContent)).observe(element, { childList: true });
};

// WebKitGTK delivers video frame callbacks only with compositing, which is too slow without a GPU.
if (navigator.vendor.startsWith("Apple")) {
  HTMLVideoElement.prototype.requestVideoFrameCallback = (callback) => setTimeout(() => callback(performance.now(), {}), 66);
  HTMLVideoElement.prototype.cancelVideoFrameCallback = (id) => clearTimeout(id);
}

const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/** The camera loops over `jpegs`, in base64, at `fps`. */
mocks.setCameraFrames = async (jpegs, fps) => {
  const frames = await Promise.all(jpegs.map((jpeg) => createImageBitmap(new Blob([decodeBase64(jpeg)]))));
  const canvas = (mocks.canvas ??= document.createElement("canvas"));
  if (canvas.width !== frames[0].width) Object.assign(canvas, { width: frames[0].width, height: frames[0].height });
  // WebKit captures a canvas only while it is rendered.
  Object.assign(canvas.style, { position: "fixed", top: 0, zIndex: 9, width: "8px", pointerEvents: "none" });
  if (!canvas.isConnected) document.body.append(canvas);
  const startTime = performance.now();
  clearInterval(mocks.cameraTimer);
  mocks.cameraTimer = setInterval(() => {
    canvas.getContext("2d").drawImage(frames[Math.floor(((performance.now() - startTime) * fps) / 1000) % frames.length], 0, 0);
  }, 1000 / fps);
  const mediaDevices = { getUserMedia: async () => canvas.captureStream(fps), enumerateDevices: async () => [] };
  Object.defineProperty(navigator, "mediaDevices", { value: mediaDevices, configurable: true });
};

mocks.denyCamera = () => {
  const getUserMedia = () => Promise.reject(new DOMException("", "NotAllowedError"));
  Object.defineProperty(navigator, "mediaDevices", { value: { getUserMedia }, configurable: true });
};

/** Replaces the server's stream, so that a test can send exact updates through `mocks.socket`. */
mocks.replaceStream = () => {
  window.WebSocket = class {
    constructor(url) {
      mocks.socket = Object.assign(this, { url });
    }
    close() {}
  };
};

/** Installs a speech engine that fires `events` for each utterance. */
mocks.setSpeechEvents = (events) => {
  window.SpeechSynthesisUtterance = class {
    constructor(text) {
      this.text = text;
    }
  };
  const engine = {
    getVoices: () => ["remote", "local"].map((name) => ({ name, voiceURI: name, lang: "en", localService: name === "local" })),
    cancel() {},
    speak(utterance) {
      mocks.spoken.push([utterance.text, utterance.voice.name]);
      for (const type of events) setTimeout(() => utterance[`on${type}`]?.({ error: "not-allowed" }));
    },
  };
  Object.defineProperty(window, "speechSynthesis", { value: engine, configurable: true });
};

mocks.dropFile = (name, content) => {
  const files = [new File([decodeBase64(content)], name)];
  window.dispatchEvent(Object.assign(new Event("drop", { cancelable: true }), { dataTransfer: { files } }));
};
