// Displays a transcript in large type, and edits it by touch and keyboard.

import { fetchJson } from "./api.js";
import { createButton, createElement, isolateText, setText, setTextLength } from "./dom.js";
import { isSpace, listHypotheses } from "./transcript.js";

const MAX_SUGGESTION_LETTERS = 40;
const KEYBOARD_HELP = "Captions. Arrow keys pick a sign. Type to replace it, or press Enter to insert before it. Backspace deletes.";

export class TranscriptEditor {
  #transcript;
  /** Null to follow the end of the text. Otherwise a token range: one token, or an empty range for a caret. */
  #selection = null;
  #suggestionKey = "";
  #captions = createElement("div", { className: "captions", tabIndex: 0, role: "textbox", ariaMultiLine: "true", ariaLabel: KEYBOARD_HELP });
  #candidateRow = createElement("div", { className: "choices candidates" });
  #alternativeRow = createElement("div", { className: "alternatives" });
  #suggestionRow = createElement("div", { className: "suggestions" });
  #input = createElement("input", { className: "grow", ariaLabel: "Text to type", dir: "auto", autocomplete: "off", spellcheck: false });
  #submitButton = createElement("button", { className: "primary" });
  #insertButton = createButton("Insert before", () => this.#submitText(true));
  #typingForm = createElement("form", { className: "row", hidden: true }, this.#input, this.#submitButton, this.#insertButton);
  #buttons = {
    undo: createButton("Undo", () => this.#applyAtEnd(() => this.#transcript.undo())),
    redo: createButton("Redo", () => this.#applyAtEnd(() => this.#transcript.redo())),
    delete: createButton("Delete", () => this.#deleteSelection(-1)),
    type: createButton("Type", () => this.#setTyping(this.#typingForm.hidden), { ariaExpanded: "false" }),
    space: createButton("Space", () => this.#toggleWordBreak()),
    clear: createButton("Clear", () => this.#applyAtEnd(() => this.#transcript.clear())),
  };

  constructor(container, transcript) {
    this.#transcript = transcript;
    container.className = "editor";
    container.append(
      this.#captions,
      this.#candidateRow,
      createElement("div", { className: "choices corrections" }, this.#alternativeRow, this.#suggestionRow),
      this.#typingForm,
      createElement("div", { className: "toolbar" }, ...Object.values(this.#buttons)),
    );
    this.#captions.onclick = ({ target }) => {
      const index = Number(target.dataset.index ?? -1);
      this.#selectToken(index === this.#selectedIndex ? -1 : index);
    };
    this.#captions.onpaste = ({ clipboardData }) => this.#typeText(clipboardData.getData("text/plain"));
    container.onkeydown = (event) => this.#handleKey(event);
    this.#typingForm.onsubmit = (event) => {
      event.preventDefault();
      this.#submitText(false);
    };
    transcript.addEventListener("change", () => this.#render());
    this.#render();
  }

  /** The index of the selected token, or null if there is a caret or no selection. */
  get #selectedIndex() {
    return this.#selection && this.#selection.end > this.#selection.start ? this.#selection.start : null;
  }

  /** The index of the token that the alternatives and suggestions are for, or -1. */
  get #targetIndex() {
    const tokens = this.#transcript.tokens;
    if (!this.#selection) return tokens.findLastIndex((token) => !isSpace(token));
    return this.#selectedIndex ?? Math.min(Math.max(0, this.#selection.start - 1), tokens.length - 1);
  }

  /** An `index` out of range clears the selection. */
  #selectToken(index) {
    this.#setSelection(this.#transcript.tokens[index] ? { start: index, end: index + 1 } : null);
  }

  #setCaret(index) {
    this.#setSelection(index < this.#transcript.tokens.length ? { start: index, end: index } : null);
  }

  #setSelection(selection) {
    // A selected sign must not change under the user.
    if (selection?.end > this.#transcript.finalCount) this.#transcript.commitPending();
    this.#selection = selection;
    this.#render();
  }

  #applyAtEnd(edit) {
    this.#selection = null;
    edit();
  }

  #moveSelection(step) {
    if (!this.#selection) {
      if (step < 0) this.#selectToken(this.#targetIndex);
    } else {
      this.#selectToken(step < 0 ? Math.max(0, this.#selection.start - 1) : this.#selection.end);
    }
  }

  #typeText(text) {
    const length = this.#transcript.tokens.length;
    const { start, end } = this.#selection ?? { start: length, end: length };
    this.#setCaret(this.#transcript.replaceRange(start, end, text));
  }

  /** A space splits the word before a selected sign, instead of replacing the sign. */
  #typeSpace() {
    if (!this.#selection) return this.#transcript.endWord();
    this.#setCaret(this.#selection.start);
    this.#typeText(" ");
  }

  /** At a caret, `direction` is -1 for the token before it and 1 for the token after it. */
  #deleteSelection(direction) {
    if (!this.#selection) return this.#transcript.deleteLast();
    const index = this.#selectedIndex ?? this.#selection.start + Math.min(0, direction);
    if (index >= 0) this.#setCaret(this.#transcript.replaceRange(index, index + 1, ""));
  }

  /** The index of the space that Join would delete, or null if the selection is inside a word. */
  #findAdjacentSpace() {
    if (!this.#selection) return null;
    const { start } = this.#selection;
    return [start, start - 1].find((index) => isSpace(this.#transcript.tokens[index])) ?? null;
  }

  #toggleWordBreak() {
    const spaceIndex = this.#findAdjacentSpace();
    if (!this.#selection) this.#transcript.endWord();
    else if (spaceIndex !== null) this.#selectToken(this.#transcript.replaceRange(spaceIndex, spaceIndex + 1, ""));
    else this.#selectToken(this.#transcript.replaceRange(this.#selection.start, this.#selection.start, " "));
  }

  #setTyping(isTyping) {
    this.#typingForm.hidden = !isTyping;
    this.#buttons.type.ariaExpanded = String(isTyping);
    this.#input.value = "";
    (isTyping ? this.#input : this.#captions).focus();
  }

  #submitText(insertsBefore) {
    if (insertsBefore) this.#setCaret(this.#selection.start);
    if (this.#input.value) this.#typeText(this.#input.value);
    this.#setTyping(false);
  }

  #handleKey(event) {
    const action = event.target === this.#input ? this.#getInputKeyAction(event) : this.#getKeyAction(event);
    if (!action) return;
    event.preventDefault();
    action();
  }

  #getInputKeyAction({ key }) {
    return key === "Escape" ? () => this.#setTyping(false) : null;
  }

  #getKeyAction({ key, target, ctrlKey, metaKey, shiftKey, altKey }) {
    // Windows reports AltGr as Ctrl+Alt, and it types characters.
    if (metaKey || (ctrlKey && !altKey)) {
      const command = { z: shiftKey ? "redo" : "undo", y: "redo" }[key.toLowerCase()];
      return command && (() => this.#applyAtEnd(() => this.#transcript[command]()));
    }
    if (target !== this.#captions) return null;
    const forward = this.#captions.dir === "rtl" ? -1 : 1;
    const actions = {
      ArrowLeft: () => this.#moveSelection(-forward),
      ArrowRight: () => this.#moveSelection(forward),
      Home: () => this.#selectToken(0),
      End: () => this.#selectToken(-1),
      Escape: () => this.#selectToken(-1),
      Enter: () => this.#selection && this.#setCaret(this.#selection.start),
      Backspace: () => this.#deleteSelection(-1),
      Delete: () => this.#deleteSelection(1),
      " ": () => this.#typeSpace(),
    };
    return actions[key] ?? ([...key].length === 1 ? () => this.#typeText(key) : null);
  }

  #render() {
    const tokens = this.#transcript.tokens;
    if (this.#selection?.start >= tokens.length) this.#selection = null;
    this.#renderCaptions(tokens);
    this.#renderButtons(tokens);
    const index = this.#targetIndex;
    const alternatives = index < 0 ? [] : listHypotheses(tokens[index]).slice(1);
    this.#renderChoices(this.#alternativeRow, "Or", alternatives, (alternative) => this.#transcript.chooseAlternative(index, alternative));
    this.#renderChoices(this.#candidateRow, "Did you sign", this.#transcript.candidates, (sign) =>
      this.#applyAtEnd(() => this.#transcript.acceptCandidate(sign)),
    );
    this.#renderSuggestions();
  }

  #renderCaptions(tokens) {
    const targetIndex = this.#targetIndex;
    const spans = tokens.map((token, index) => {
      const span = createElement("span", {}, token.text);
      span.dataset.index = index;
      span.classList.toggle("pending", index >= this.#transcript.finalCount);
      span.classList.toggle("selected", index === this.#selectedIndex);
      span.classList.toggle("caret", this.#selectedIndex === null && index === this.#selection?.start);
      span.classList.toggle("latest", !this.#selection && index === targetIndex);
      return span;
    });
    const nodes = [...spans];
    for (const { startIndex, endIndex } of this.#transcript.words.reverse()) {
      nodes.splice(startIndex, endIndex - startIndex, createElement("bdi", {}, ...spans.slice(startIndex, endIndex)));
    }
    this.#captions.replaceChildren(...nodes);
    setTextLength(this.#captions, this.#transcript.text.length);
    // dir="auto" ignores the content of <bdi>.
    this.#captions.dir = this.#captions.querySelector("bdi")?.matches(":dir(rtl)") ? "rtl" : "ltr";
    if (this.#selection) this.#revealSpan(spans[this.#selection.start]);
    else this.#captions.scrollTop = this.#captions.scrollHeight;
  }

  /** Scrolls the captions only; scrollIntoView would move the page while the user signs. */
  #revealSpan({ offsetTop, offsetHeight }) {
    const { scrollTop, clientHeight } = this.#captions;
    this.#captions.scrollTop = Math.min(offsetTop, Math.max(scrollTop, offsetTop + offsetHeight - clientHeight));
  }

  #renderButtons(tokens) {
    const buttons = this.#buttons;
    const focusedElement = document.activeElement;
    buttons.undo.disabled = !this.#transcript.canUndo;
    buttons.redo.disabled = !this.#transcript.canRedo;
    buttons.delete.disabled = !tokens.length;
    buttons.clear.disabled = !tokens.length && !this.#transcript.candidates.length;
    buttons.space.disabled = !tokens.length || this.#selection?.start === 0;
    setText(buttons.space, !this.#selection ? "Space" : this.#findAdjacentSpace() === null ? "Split" : "Join");
    setText(this.#submitButton, this.#selectedIndex === null ? "Add" : "Replace");
    this.#insertButton.hidden = this.#selectedIndex === null;
    if (Object.values(buttons).includes(focusedElement) && focusedElement.disabled) this.#captions.focus();
  }

  /** `choices` have a `text`. Unchanged buttons are kept, or an update between touch and release would lose the tap. */
  #renderChoices(row, title, choices, onChoose) {
    const key = JSON.stringify(choices.map(({ text }) => text));
    if (row.dataset.key !== key) {
      row.dataset.key = key;
      if (row.contains(document.activeElement)) this.#captions.focus();
      const buttons = choices.map(({ text }) => createButton(isolateText(text)));
      row.replaceChildren(...(choices.length ? [createElement("span", { className: "muted" }, title), ...buttons] : []));
    }
    row.querySelectorAll("button").forEach((button, index) => (button.onclick = () => onChoose(choices[index])));
  }

  #findTargetWord() {
    const index = this.#targetIndex;
    return this.#transcript.words.find(({ startIndex, endIndex }) => startIndex <= index && index < endIndex);
  }

  async #renderSuggestions() {
    const word = this.#findTargetWord();
    const isSpelled = word?.tokens.length <= MAX_SUGGESTION_LETTERS && word.tokens.every((token) => token.is_letter);
    const key = isSpelled ? word.text : "";
    if (key === this.#suggestionKey) return;
    this.#suggestionKey = key;
    const getScores = (token) => Object.fromEntries(listHypotheses(token).map(({ text, score }) => [text, score]));
    const suggestions = key ? await fetchJson("POST", "suggestions", { letters: word.tokens.map(getScores) }).catch(() => []) : [];
    if (key !== this.#suggestionKey) return;
    const choices = suggestions.filter((text) => text !== key).map((text) => ({ text }));
    this.#renderChoices(this.#suggestionRow, "Word", choices, ({ text }) => {
      const targetWord = this.#findTargetWord();
      if (targetWord) this.#applyAtEnd(() => this.#transcript.replaceWord(targetWord, text));
    });
  }
}
