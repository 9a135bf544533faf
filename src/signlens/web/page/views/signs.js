// The Signs view: a searchable, paged list of drawings, and each model's card.

import { REVIEW_NOTICE, describeSign } from "../descriptions.js";
import { $, createButton, createElement, createParagraph, formatCount, formatPercent, isolateText } from "../dom.js";
import { createFigure, fetchDrawings } from "../drawing.js";
import { ALPHABET_MODEL_ID, models } from "../models.js";
import { applyPracticeUpdate, closePractice, getPracticeModel, startDrill, startTrial } from "./practice.js";

const PAGE_SIZE = 36;
const SEARCH_DELAY_MILLISECONDS = 120;

/** The {model, sign} pairs that the list shows, a page at a time. */
let matches = [];
let searchTimer = 0;
const searchTerms = new WeakMap();

const normalizeText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

/** Returns -1 for no match. From 0 up: the sign's own text, a synonym, a prefix, a substring. */
function rankMatch(sign, query) {
  if (!searchTerms.has(sign)) searchTerms.set(sign, [sign.text, sign.label, ...sign.synonyms].map(normalizeText));
  const predicates = [
    (term, index) => index === 0 && term === query,
    (term) => term === query,
    (term) => term.startsWith(query),
    (term) => term.includes(query),
  ];
  return predicates.findIndex((predicate) => searchTerms.get(sign).some(predicate));
}

/** An empty `query` lists the selected models' signs. Any other searches every model, the selected ones first. */
function findSigns(query) {
  const searchedModels = query ? new Set([...models.selected, ...models.all]) : models.selected;
  return [...searchedModels]
    .flatMap((model) => model.signs.map((sign) => ({ model, sign, rank: query ? rankMatch(sign, query) : 0 })))
    .filter(({ rank }) => rank >= 0)
    .sort((a, b) => a.rank - b.rank);
}

function createTile({ model, sign }) {
  const details = [
    describeSign(model, sign.label),
    sign.synonyms.length ? `Also: ${sign.synonyms.join(", ")}` : "",
    models.selected.includes(model) ? "" : `In ${model.name}`,
  ];
  return createElement(
    "li",
    { className: "card" },
    createElement("div", { className: "figure" }),
    createElement("h3", {}, isolateText(sign.text)),
    createElement("div", { className: "muted" }, ...details.map((text) => createElement("p", { dir: "auto" }, text))),
    createButton("Try it", () => startTrial(model, sign), { ariaLabel: `Try it: ${sign.text}` }),
  );
}

async function renderDrawings(model, entries) {
  const drawings = await fetchDrawings(model.id, entries.map(({ sign }) => sign.label)).catch(() => []);
  for (const [index, drawing] of drawings.entries()) {
    const { tile, sign } = entries[index];
    tile.firstChild.replaceChildren(createFigure(drawing, `The sign for ${sign.text}`));
    tile.firstChild.hidden = !drawing.frames.length;
  }
}

function appendPage() {
  const shownCount = $("sign-list").children.length;
  const entries = matches.slice(shownCount, shownCount + PAGE_SIZE).map((match) => ({ ...match, tile: createTile(match) }));
  $("sign-list").append(...entries.map(({ tile }) => tile));
  $("show-more").hidden = shownCount + entries.length === matches.length;
  for (const [model, group] of Map.groupBy(entries, (entry) => entry.model)) renderDrawings(model, group);
}

function renderModelCards() {
  const paragraphs = [...new Set(matches.map(({ model }) => model))].flatMap((model) => [
    createElement("h2", {}, isolateText(model.name)),
    ...[
      model.description,
      model.terms,
      ...model.scores.map(({ measure, value, data }) => `${formatPercent(value, 1)} ${measure}: ${data}.`),
      model.credits.length ? `Data: ${model.credits.join("; ")}` : "",
    ].map((text) => createParagraph(isolateText(text))),
  ]);
  $("model-card").replaceChildren(...paragraphs.filter((paragraph) => paragraph.textContent));
}

function renderList() {
  matches = findSigns(normalizeText($("search").value));
  $("sign-list").replaceChildren();
  appendPage();
  renderModelCards();
  if (matches.length) {
    const notice = matches.some(({ model, sign }) => describeSign(model, sign.label)) ? REVIEW_NOTICE : "";
    const legend = "drawn as your right hand looks in a mirror, with an orange thumb. Either hand works.";
    $("sign-count").replaceChildren(`${formatCount(matches.length, "sign")}, ${legend} ${notice}`);
  } else {
    $("sign-count").replaceChildren("No installed model has this sign. ", createElement("a", { href: "#teach" }, "Teach it"), ".");
  }
}

$("search").oninput = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(renderList, SEARCH_DELAY_MILLISECONDS);
};
$("show-more").onclick = () => {
  const firstNewIndex = $("sign-list").children.length;
  appendPage();
  $("sign-list").children[firstNewIndex].querySelector("button").focus();
};
$("drill-start").onclick = () => startDrill(models.selected.find((model) => model.spelled) ?? models.find(ALPHABET_MODEL_ID));
models.addEventListener("change", () => {
  closePractice();
  if (!$("signs-view").hidden) renderList();
});

export const signsView = {
  get needsCamera() {
    return Boolean(getPracticeModel());
  },
  get activeModels() {
    return getPracticeModel() ? [getPracticeModel()] : models.selected;
  },
  onEnter: renderList,
  onUpdate: applyPracticeUpdate,
};
