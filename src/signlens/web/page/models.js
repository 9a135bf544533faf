// The server's models, and the user's selection among them.

import { fetchJson } from "./api.js";
import { $, setOptions } from "./dom.js";
import { deviceStorage } from "./storage.js";

export const ALPHABET_MODEL_ID = "asl-alphabet";
export const WORDS_MODEL_ID = "asl-words";

/** Returns the URL query that selects `group`, a list of objects with an `id`. */
export const formatModelQuery = (group) => new URLSearchParams(group.map(({ id }) => ["model", id])).toString();

/** Fires "change" when the list or the selection changes. */
class ModelList extends EventTarget {
  all = [];
  bones = [];

  constructor() {
    super();
    $("model").onchange = () => this.select($("model").value);
  }

  get query() {
    return $("model").value;
  }

  get selected() {
    return new URLSearchParams(this.query).getAll("model").map((id) => this.find(id));
  }

  get selectedName() {
    return $("model").selectedOptions[0].text;
  }

  find(id) {
    return this.all.find((model) => model.id === id);
  }

  async refresh() {
    ({ models: this.all, bones: this.bones } = await fetchJson("GET", "models"));
    const defaults = this.all.filter((model) => model.is_usual);
    const groups = [defaults, ...this.all.map((model) => [model])];
    const options = new Map(groups.map((group) => [formatModelQuery(group), group.map(({ name }) => name).join(" + ")]));
    if (this.find(WORDS_MODEL_ID)) {
      options.set(formatModelQuery([{ id: WORDS_MODEL_ID }, { id: ALPHABET_MODEL_ID }]), "ASL words and spelling");
    }
    // The saved selection applies until the server is started with other default models.
    const saved = deviceStorage.load("model");
    setOptions($("model"), [...options], saved?.usual === formatModelQuery(defaults) ? saved.query : this.query);
    this.dispatchEvent(new Event("change"));
  }

  select(query) {
    $("model").value = query;
    deviceStorage.save("model", { query, usual: $("model").options[0].value });
    this.dispatchEvent(new Event("change"));
  }
}

export const models = new ModelList();
