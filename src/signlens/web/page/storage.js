// JSON values in Web Storage. The page works without it where a browser blocks it or it is full.

class JsonStorage {
  #name;

  constructor(name) {
    this.#name = name;
  }

  /** Returns null if `key` is absent or unreadable. */
  load(key) {
    try {
      return JSON.parse(window[this.#name].getItem(`signlens-${key}`));
    } catch {
      return null;
    }
  }

  save(key, value) {
    try {
      window[this.#name].setItem(`signlens-${key}`, JSON.stringify(value));
    } catch (error) {
      console.warn(`${this.#name}: ${error.message}`);
    }
  }
}

/** Preferences and drill statistics. */
export const deviceStorage = new JsonStorage("localStorage");
/** Captions and conversations: they survive a reload, and end with the tab. */
export const tabStorage = new JsonStorage("sessionStorage");
