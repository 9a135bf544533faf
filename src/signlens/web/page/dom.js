// DOM helpers. Elements are built and never parsed from strings, so that users' text cannot become markup.

export const $ = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const createButton = (content, onclick, properties = {}) =>
  createElement("button", { type: "button", onclick, ...properties }, content);

export const createParagraph = (...children) => createElement("p", {}, ...children);

/** Wraps users' text in a bidirectional isolate, so that it cannot reorder the text around it. */
export const isolateText = (text) => createElement("bdi", {}, text);

/** Returns `nodes` with `separator` between them. */
export const joinNodes = (nodes, separator) => nodes.flatMap((node, index) => (index ? [separator, node] : [node]));

/** `options` are [value, text] pairs. `value` is selected if it is among them. */
export function setOptions(select, options, value = select.value) {
  select.replaceChildren(...options.map(([key, text]) => new Option(text, key)));
  if (options.some(([key]) => key === value)) select.value = value;
}

/** Skips an unchanged text, which a screen reader would announce again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setStatus(element, text, isError = false) {
  setText(element, text);
  element.classList.toggle("error", isError);
}

/** Shows an error that concerns the whole page. An empty `text` hides it. */
export const showNotice = (text) => setText($("notice"), text);

/** Sets the attribute by which the style sheet gives longer text a smaller font. */
export function setTextLength(element, length) {
  element.dataset.length = length > 80 ? "long" : length > 24 ? "medium" : "short";
}

export function downloadFile(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction, digits = 0) => `${Number((100 * fraction).toFixed(digits))}%`;
export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
