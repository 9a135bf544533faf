// The recognized text with the user's edits, as an immutable list of tokens with an undo history.
//
// A token is a space, or has the fields of a sign from the stream: `text`, `spoken`, `is_letter`, `start`,
// `end`, `score` and `alternatives`. A letter is one token, and so is the sign for a whole word.

import { tabStorage } from "./storage.js";

const MAX_UNDO_STEPS = 200;
const COMMIT_TOLERANCE_SECONDS = 0.05;
const SPACE = { text: " ", alternatives: [] };
const graphemeSegmenter = new Intl.Segmenter();

export const isSpace = (token) => token?.text === " ";
const isUpperCaseLetter = (token) => token?.is_letter && token.text !== token.text.toLowerCase();
const endsInsideWord = (tokens) => tokens.length > 0 && !isSpace(tokens.at(-1));

/** Fires "change", and "word" with each word that is completed at the end of the text. */
export class Transcript extends EventTarget {
  /** Signs for a word that was too uncertain to write, best first. */
  candidates = [];
  #finalTokens;
  #pendingSigns = [];
  #undoStack = [];
  #redoStack = [];
  #committedUntil = -1;
  #storageKey;
  #timeOffset;

  constructor(storageKey) {
    super();
    this.#storageKey = storageKey;
    this.#finalTokens = tabStorage.load(storageKey) ?? [];
    // The stream's clock restarts on a reload, and subtitles need increasing times.
    this.#timeOffset = this.words.at(-1)?.end ?? 0;
    if (endsInsideWord(this.#finalTokens)) this.#finalTokens.push(SPACE);
  }

  /** The final tokens, then those that the server may still change. */
  get tokens() {
    return this.#pendingSigns.reduce(appendSign, this.#finalTokens);
  }

  get finalCount() {
    return this.#finalTokens.length;
  }

  get words() {
    return groupWords(this.tokens);
  }

  get text() {
    return this.words.map((word) => word.text).join(" ");
  }

  get spokenText() {
    return this.words.map((word) => word.spoken).join(" ");
  }

  get canUndo() {
    return this.#undoStack.length + this.#pendingSigns.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  /** Applies the server's response to one frame. */
  applyUpdate({ finished, pending, candidates = [] }) {
    const previousTokens = this.#finalTokens;
    const previousPending = this.#pendingSigns;
    const shiftTime = (sign) => ({ ...sign, start: sign.start + this.#timeOffset, end: sign.end + this.#timeOffset });
    const isUncommitted = (sign) => sign.start >= this.#committedUntil;
    for (const event of finished.map(shiftTime)) {
      if (event.word_end || event.action === "space") this.#endWord();
      else if (isUncommitted(event)) this.#applySign(event);
    }
    this.#pendingSigns = pending.map(shiftTime).filter((sign) => isUncommitted(sign) && !sign.action);
    if (candidates.length) {
      const sign = shiftTime(candidates.at(-1));
      this.candidates = listHypotheses(sign).map((hypothesis) => replaceHypothesis(sign, hypothesis));
    }
    const formatLabels = (signs) => signs.map((sign) => sign.label).join();
    const hasPendingChanged = formatLabels(previousPending) !== formatLabels(this.#pendingSigns);
    if (previousTokens !== this.#finalTokens || hasPendingChanged || candidates.length) this.#notifyChange();
  }

  /** Makes the pending signs final. The server's later results for that time span are ignored. */
  commitPending() {
    for (const sign of this.#pendingSigns.splice(0)) {
      this.#applySign(sign);
      this.#committedUntil = Math.max(sign.end - COMMIT_TOLERANCE_SECONDS, sign.start + 0.001);
    }
  }

  /** Replaces the tokens from `start` up to `end` with `text`. Returns the index after the new tokens. */
  replaceRange(start, end, text) {
    const tokens = this.tokens;
    const replacedTokens = tokens.slice(start, end).filter((token) => !isSpace(token));
    const previous = tokens.slice(0, start).findLast((token) => !isSpace(token));
    const next = tokens.slice(end).find((token) => !isSpace(token));
    const startTime = replacedTokens[0]?.start ?? previous?.end ?? next?.start ?? 0;
    const endTime = replacedTokens.at(-1)?.end ?? startTime;
    // Typed text takes the case of the spelled letters around it.
    const context = replacedTokens[0] ?? (isSpace(tokens[start - 1]) ? (next ?? previous) : (previous ?? next));
    const typedText = (isUpperCaseLetter(context) ? text.toUpperCase() : text).replace(/\s/g, " ");
    const newTokens = Array.from(graphemeSegmenter.segment(typedText), ({ segment }) =>
      segment === " " ? SPACE : { text: segment, spoken: segment, is_letter: true, start: startTime, end: endTime, score: 1, alternatives: [] },
    );
    this.#edit(() => this.#setTokens(tokens.toSpliced(start, end - start, ...newTokens)));
    return start + newTokens.length;
  }

  /** Replaces `word`, an element of `words`, with `text`, and ends it if it is the last. */
  replaceWord(word, text) {
    const end = this.replaceRange(word.startIndex, word.endIndex, text);
    if (end === this.#finalTokens.length) this.endWord();
  }

  /** Replaces the token at `index` with one of its alternatives. */
  chooseAlternative(index, alternative) {
    this.#edit(() => {
      const token = { ...replaceHypothesis(this.#finalTokens[index], alternative), score: 1 };
      this.#setTokens(this.#finalTokens.with(index, token));
    });
  }

  /** Inserts one of `candidates` at its time, in place of any signs that were read during it. */
  acceptCandidate(sign) {
    this.#edit(() => {
      const tokens = this.#finalTokens;
      const findFirstAfter = (time) => {
        const index = tokens.findIndex((token) => (token.start + token.end) / 2 > time);
        return index < 0 ? tokens.length : index;
      };
      this.#setTokens([...appendSign(tokens.slice(0, findFirstAfter(sign.start)), sign), ...tokens.slice(findFirstAfter(sign.end))]);
      this.candidates = [];
      this.dispatchEvent(new CustomEvent("word", { detail: sign }));
    });
  }

  /** Deletes the last sign, and any spaces after it. */
  deleteLast() {
    this.#edit(() => this.#deleteLastSign());
  }

  endWord() {
    this.#edit(() => this.#endWord());
  }

  undo() {
    this.#edit(() => this.#restore(this.#undoStack, this.#redoStack));
  }

  redo() {
    this.#edit(() => this.#restore(this.#redoStack, this.#undoStack));
  }

  clear() {
    this.#edit(() => {
      if (this.#finalTokens.length) this.#setTokens([]);
      this.candidates = [];
    });
  }

  /** Clears the text and its undo history. */
  reset() {
    this.#edit(() => {
      this.#finalTokens = [];
      this.#undoStack = [];
      this.#redoStack = [];
      this.candidates = [];
    });
  }

  #edit(applyChange) {
    this.commitPending();
    applyChange();
    this.#notifyChange();
  }

  #applySign(sign) {
    if (sign.action === "delete") return this.#deleteLastSign();
    if (!sign.is_letter) this.#endWord();
    this.#setTokens([...this.#finalTokens, sign]);
    if (!sign.is_letter) this.#endWord();
  }

  #deleteLastSign() {
    const index = this.#finalTokens.findLastIndex((token) => !isSpace(token));
    if (index >= 0) this.#setTokens(this.#finalTokens.slice(0, index));
  }

  /** Not an undo step of its own. */
  #endWord() {
    if (!endsInsideWord(this.#finalTokens)) return;
    this.#finalTokens = [...this.#finalTokens, SPACE];
    this.dispatchEvent(new CustomEvent("word", { detail: groupWords(this.#finalTokens).at(-1) }));
  }

  #setTokens(tokens) {
    this.#undoStack = [...this.#undoStack.slice(1 - MAX_UNDO_STEPS), this.#finalTokens];
    this.#redoStack = [];
    this.#finalTokens = tokens;
  }

  #restore(sourceStack, targetStack) {
    if (!sourceStack.length) return;
    targetStack.push(this.#finalTokens);
    this.#finalTokens = sourceStack.pop();
  }

  #notifyChange() {
    tabStorage.save(this.#storageKey, this.tokens);
    this.dispatchEvent(new Event("change"));
  }
}

/** Returns a sign's own reading, its synonyms, and those of its alternatives that write text. */
export function listHypotheses({ label, text, spoken, is_letter, score, synonyms = [], alternatives }) {
  const ownHypotheses = [{ label, text, spoken }, ...synonyms.map((word) => ({ label: word, text: word, spoken: word }))];
  return [...ownHypotheses.map((names) => ({ ...names, is_letter, score })), ...alternatives.filter(({ action }) => !action)];
}

function replaceHypothesis(sign, hypothesis) {
  const alternatives = listHypotheses(sign).filter(({ label }) => label !== hypothesis.label);
  return { ...sign, ...hypothesis, synonyms: [], alternatives };
}

/** The sign for a whole word gets a space on both sides. */
function appendSign(tokens, sign) {
  if (sign.is_letter) return [...tokens, sign];
  return [...tokens, ...(endsInsideWord(tokens) ? [SPACE] : []), sign, SPACE];
}

/** Splits `tokens` at spaces. A word covers the tokens from `startIndex` up to `endIndex`. */
function groupWords(tokens) {
  const words = [];
  let startIndex = 0;
  for (const [endIndex, token] of [...tokens, SPACE].entries()) {
    if (!isSpace(token)) continue;
    const wordTokens = tokens.slice(startIndex, endIndex);
    if (wordTokens.length) {
      const text = wordTokens.map((wordToken) => wordToken.text).join("");
      // A voice spells out a word in upper case.
      const spoken = wordTokens.length === 1 ? wordTokens[0].spoken : text.toLowerCase();
      words.push({ tokens: wordTokens, text, spoken, startIndex, endIndex, start: wordTokens[0].start, end: wordTokens.at(-1).end });
    }
    startIndex = endIndex + 1;
  }
  return words;
}
