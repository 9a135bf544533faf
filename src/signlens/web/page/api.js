// HTTP requests to the server.

import { downloadFile } from "./dom.js";

const MAX_UPLOAD_BYTES = 200 * 2 ** 20;

/** Resolves to the response, or rejects with a message for the user. A `body` that is not a Blob is sent as JSON. */
export async function sendRequest(method, path, body, signal) {
  // Browsers report a network error instead of the server's 413 while they are still sending.
  if (body instanceof Blob && body.size > MAX_UPLOAD_BYTES) throw new Error("The file is over the limit of 200 MB.");
  const isJson = body !== undefined && !(body instanceof Blob);
  const content = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  const response = await fetch(`/api/${path}`, { method, signal, ...content }).catch(() => {
    throw new Error("signlens is not answering. Is it still running?");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `signlens failed with status ${response.status}.` }));
  throw new Error(detail);
}

export const fetchJson = async (...parameters) => (await sendRequest(...parameters)).json();

export async function saveSubtitles(name, words) {
  const timedWords = words.map(({ text, start, end }) => ({ text, start, end }));
  downloadFile(`${name}.srt`, await (await sendRequest("POST", "subtitles", timedWords)).blob());
}
