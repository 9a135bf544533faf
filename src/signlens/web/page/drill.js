// The spelling drill's state: the current word, and error statistics by letter, kept on the device.

import { deviceStorage } from "./storage.js";

const MIN_WORD_LENGTH = 3;
const MAX_WORD_LENGTH = 6;
const HISTORY_LENGTH = 8; // attempts per letter, so that old errors expire
const MAX_WEAK_LETTERS = 5;
const UNSEEN_ERROR_RATE = 0.3; // brings up the letters that were never attempted
const BASE_WEIGHT = 0.05;

function sampleWeighted(items, getWeight) {
  let remaining = Math.random() * items.reduce((sum, item) => sum + getWeight(item), 0);
  return items.find((item) => (remaining -= getWeight(item)) < 0) ?? items.at(-1);
}

export class Drill {
  /** The signs of the current word. */
  signs = [];
  /** For each of `signs` that was attempted, whether the first attempt was correct. */
  results = [];
  position = 0;
  #letters;
  #words;
  #storageKey;
  #history;

  /** Of `words`, it uses those that `model` can spell. */
  constructor(model, words) {
    this.#letters = new Map(model.signs.filter((sign) => sign.is_letter).map((sign) => [sign.text.toUpperCase(), sign]));
    this.#words = words
      .map((word) => [...word])
      .filter((word) => word.length >= MIN_WORD_LENGTH && word.length <= MAX_WORD_LENGTH)
      .filter((word) => word.every((letter) => this.#letters.has(letter)));
    this.#storageKey = `drill-${model.id}`;
    this.#history = deviceStorage.load(this.#storageKey) ?? {};
    this.chooseWord();
  }

  /** Undefined once the word is complete. */
  get expectedSign() {
    return this.signs[this.position];
  }

  /** The letters with recent errors as {letter, errorCount, attemptCount}, weakest first. */
  get weakLetters() {
    return Object.entries(this.#history)
      .map(([letter, results]) => ({ letter, errorCount: results.filter((isCorrect) => !isCorrect).length, attemptCount: results.length }))
      .filter(({ errorCount }) => errorCount)
      .sort((a, b) => b.errorCount / b.attemptCount - a.errorCount / a.attemptCount)
      .slice(0, MAX_WEAK_LETTERS);
  }

  /** Samples a letter by its error rate, then a word that has it. Without such a word, it uses random letters. */
  chooseWord() {
    const sampleLetter = () => sampleWeighted([...this.#letters.keys()], (letter) => BASE_WEIGHT + this.#getErrorRate(letter));
    const letter = sampleLetter();
    const previousWord = this.signs.map((sign) => sign.text.toUpperCase()).join("");
    const words = this.#words.filter((word) => word.includes(letter) && word.join("") !== previousWord);
    const word = sampleWeighted(words, () => 1) ?? [letter, sampleLetter(), sampleLetter()];
    this.signs = word.map((character) => this.#letters.get(character));
    this.results = [];
    this.position = 0;
  }

  /** Only the first attempt at a position counts. A correct one advances to the next. */
  recordAttempt(isCorrect) {
    if (this.results.length === this.position) {
      const letter = this.expectedSign.text.toUpperCase();
      this.results.push(isCorrect);
      this.#history[letter] = [...(this.#history[letter] ?? []), isCorrect].slice(-HISTORY_LENGTH);
      deviceStorage.save(this.#storageKey, this.#history);
    }
    if (isCorrect) this.position++;
  }

  /** Counts as an error. */
  skipLetter() {
    this.recordAttempt(false);
    this.position++;
  }

  resetHistory() {
    this.#history = {};
    deviceStorage.save(this.#storageKey, this.#history);
  }

  #getErrorRate(letter) {
    const results = this.#history[letter];
    return results ? results.filter((isCorrect) => !isCorrect).length / results.length : UNSEEN_ERROR_RATE;
  }
}
