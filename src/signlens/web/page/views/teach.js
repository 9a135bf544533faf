// The Teach view: records examples, edits vocabularies, and trains them.

import { fetchJson, sendRequest } from "../api.js";
import { camera } from "../camera.js";
import { confirmDeletion, showDialog } from "../dialog.js";
import { $, createButton, createElement, createParagraph, formatCount, formatPercent, isolateText } from "../dom.js";
import { setOptions, setStatus, setText, sleep } from "../dom.js";
import { formatModelQuery, models } from "../models.js";
import { recordExamples } from "../recorder.js";
import { deviceStorage } from "../storage.js";

const DEFAULT_VOCABULARY_NAME = "My signs";
const RECOMMENDED_COUNTS = { still: 5, moving: 3 };
const MAX_NAME_LENGTH = 60;
const PROGRESS_INTERVAL_SECONDS = 0.3;
const STATUS_IDS = ["vocabulary-status", "review-status", "train-status"];

let vocabularies = [];
let recordingController = null;
let renderedExamplesKey = "";

const getVocabulary = () => vocabularies.find(({ id }) => id === $("vocabulary").value);
const getPath = (vocabulary) => `vocabularies/${encodeURIComponent(vocabulary.id)}`;
const isClip = (example) => /\.(webm|mp4)$/.test(example.file_name);
const formatQuery = (parameters) => new URLSearchParams(parameters).toString();
const normalizeName = (name) => name.normalize("NFC").replace(/[\s\p{Cc}]+/gu, " ").trim();
const listSigners = () => [...new Set(vocabularies.flatMap(({ examples }) => examples.map(({ signer }) => signer)))].filter(Boolean);

// Loading and rendering

/** Reloads the vocabularies, and selects the one with `vocabularyId`. */
async function refreshVocabularies(vocabularyId = $("vocabulary").value || deviceStorage.load("vocabulary")) {
  vocabularies = await fetchJson("GET", "vocabularies");
  const options = vocabularies.map(({ id, name }) => [id, name]);
  setOptions($("vocabulary"), options.length ? options : [["", DEFAULT_VOCABULARY_NAME]], vocabularyId);
  renderVocabulary();
}

function renderVocabulary() {
  const vocabulary = getVocabulary();
  deviceStorage.save("vocabulary", vocabulary?.id ?? null);
  $("rename-vocabulary").disabled = !vocabulary;
  $("delete-vocabulary").disabled = !vocabulary;
  $("merge-vocabulary").disabled = vocabularies.length < 2;
  setText($("directory"), vocabulary ? `The examples are kept in ${vocabulary.folder}` : "");
  $("signers").replaceChildren(...listSigners().map((signer) => new Option(signer)));
  const bases = models.all.filter((model) => model.can_be_base).map(({ id, name }) => [id, name]);
  setOptions($("base"), [["", "nothing"], ...bases], vocabulary ? (vocabulary.base ?? "") : $("base").value);
  renderExamples(vocabulary);
  $("model-state").replaceChildren(...describeModel(vocabulary));
}

function renderExamples(vocabulary) {
  const examples = vocabulary?.examples ?? [];
  // Rebuilding unchanged tiles would download every example again.
  const key = JSON.stringify([vocabulary?.id, vocabulary?.error, examples]);
  if (key === renderedExamplesKey) return;
  renderedExamplesKey = key;
  const byLabel = Map.groupBy(examples, ({ label }) => label);
  const bySigner = Map.groupBy(examples.filter(({ signer }) => signer), ({ signer }) => signer);
  $("labels").replaceChildren(...[...byLabel.keys()].map((label) => new Option(label)));
  const groups = [...byLabel].reverse().flatMap(([label, group]) => createSignGroup(label, group));
  const placeholder = vocabulary?.error
    ? createElement("p", { className: "status error" }, `The list of examples cannot be read. Repair it, or delete the vocabulary. ${vocabulary.error}`)
    : createElement("p", { className: "muted" }, "No examples yet.");
  $("examples").replaceChildren(...(groups.length ? groups : [placeholder]));
  const people = [...bySigner].map(([signer, group]) =>
    createGroupHeader(signer, formatCount(group.length, "example"), "person", () => renamePerson(signer), () => deletePerson(signer)),
  );
  $("people").replaceChildren(...(people.length ? [createElement("h3", { className: "muted" }, "People"), ...people] : []));
}

function createGroupHeader(name, summary, kind, onRename, onDelete) {
  return createElement(
    "div",
    { className: "row group-header" },
    createElement("p", {}, createElement("b", {}, isolateText(name)), createElement("span", { className: "muted" }, ` ${summary}`)),
    createButton("Rename", wrapHandler("review-status", onRename), { ariaLabel: `Rename the ${kind} ${name}` }),
    createButton("Delete", wrapHandler("review-status", onDelete), { className: "danger", ariaLabel: `Delete the ${kind} ${name}` }),
  );
}

function createSignGroup(label, examples) {
  const missingCount = RECOMMENDED_COUNTS[examples.some(isClip) ? "moving" : "still"] - examples.length;
  const summary = formatCount(examples.length, "example") + (missingCount > 0 ? `; record ${missingCount} more` : "");
  return [
    createGroupHeader(label, summary, "sign", () => renameSign(label), () => deleteSign(label, examples.length)),
    createElement("div", { className: "row" }, ...examples.map(createExampleTile)),
  ];
}

function createExampleTile(example, index) {
  const path = `${getPath(getVocabulary())}/examples/${encodeURIComponent(example.file_name)}`;
  const name = `example ${index + 1} of ${example.label}, by ${example.signer}`;
  const properties = isClip(example) ? { muted: true, loop: true, playsInline: true } : { alt: name, loading: "lazy" };
  const media = createElement(isClip(example) ? "video" : "img", { src: `/api/${path}`, title: name, ...properties });
  const deleteButton = createButton("×", wrapHandler("review-status", () => deleteExample(example, path)), { ariaLabel: `Delete ${name}` });
  const tile = createElement("div", { className: "example" }, media, deleteButton);
  for (const type of ["pointerenter", "focusin", "click"]) tile.addEventListener(type, () => media.play?.().catch(() => {}));
  for (const type of ["pointerleave", "focusout"]) tile.addEventListener(type, () => media.pause?.());
  return tile;
}

function describeModel(vocabulary) {
  const model = models.find(vocabulary?.id);
  if (!model) return vocabulary?.examples.length ? [createParagraph("Not trained yet.")] : [];
  const signCount = formatCount(model.signs.length, "sign");
  const state = vocabulary.is_outdated
    ? createElement("mark", {}, `Out of date: train again to use your changes. Until then it knows ${signCount}.`)
    : createElement("b", {}, `Ready: it knows ${signCount}.`);
  const scores = model.scores.map(({ measure, value, data }) => createParagraph(`${formatPercent(value)} ${measure}: ${data}.`));
  const formatLabel = (label) => (label ? isolateText(label) : "no sign");
  const confusions = model.confusions.map(({ truth, answer, count }) =>
    createElement("li", {}, formatLabel(truth), " was read as ", formatLabel(answer), ` ${formatCount(count, "time")}`),
  );
  const useButton = createButton("Use it live", () => {
    models.select(formatModelQuery([model]));
    location.hash = "live";
  });
  const downloadLink = createElement("a", { className: "button", href: `/api/models/${encodeURIComponent(model.id)}/file` }, "Download the model");
  return [
    createParagraph(state),
    ...(scores.length ? scores : [createParagraph("There are too few examples to hold any out, so there is no score.")]),
    confusions.length ? createElement("ul", {}, ...confusions) : createParagraph(scores.length ? "No signs were confused." : ""),
    createElement("div", { className: "row" }, useButton, downloadLink),
  ];
}

// Requests

/** Returns an event handler that runs `action`, reloads the server's state, and shows any error in `statusId`. */
function wrapHandler(statusId, action) {
  return async (event) => {
    event?.preventDefault();
    for (const id of STATUS_IDS) setStatus($(id), "");
    const showError = (error) => setStatus($(statusId), error.message, true);
    // A failed action can still have changed something.
    await action().catch(showError);
    await models.refresh().then(() => refreshVocabularies()).catch(showError);
  };
}

/** Sends a request that may train a model, and shows the server's progress until it responds. */
async function sendWithProgress(method, path, body) {
  let isPending = true;
  const showProgress = (stage, fraction) => {
    $("training").hidden = false;
    setText($("training-stage"), `Training: ${stage}…`);
    if (fraction === null) $("training-progress").removeAttribute("value");
    else $("training-progress").value = fraction;
  };
  const pollProgress = async () => {
    while (isPending) {
      const progress = await fetchJson("GET", "training").catch(() => null);
      if (progress && isPending) showProgress(progress.stage, progress.fraction);
      await sleep(PROGRESS_INTERVAL_SECONDS);
    }
  };
  $("train").disabled = true;
  pollProgress();
  try {
    return await sendRequest(method, path, body);
  } finally {
    isPending = false;
    $("training").hidden = true;
    $("train").disabled = false;
  }
}

/** Resolves to the name that the user entered, or to null. `onSubmit(name)` may throw to ask again. */
async function askForName({ title, message, action, value = "", listId = null, onSubmit = () => {} }) {
  const field = createElement("input", { value, maxLength: MAX_NAME_LENGTH, dir: "auto", autocomplete: "off" });
  if (listId) field.setAttribute("list", listId);
  const validateName = (name) => {
    if (!normalizeName(name)) throw new Error("Type a name.");
    return onSubmit(normalizeName(name));
  };
  return (await showDialog({ title, message, action, field, onSubmit: validateName })) ? normalizeName(field.value) : null;
}

async function createVocabulary(name) {
  const base = getVocabulary() ? null : $("base").value || null; // chosen before there was a vocabulary
  const vocabulary = await fetchJson("POST", "vocabularies", { name });
  if (base) await sendRequest("PATCH", getPath(vocabulary), { base });
  await refreshVocabularies(vocabulary.id);
}

function renameVocabulary() {
  const vocabulary = getVocabulary();
  const onSubmit = (name) => sendRequest("PATCH", getPath(vocabulary), { name });
  return askForName({ title: "Rename the vocabulary", action: "Rename", value: vocabulary.name, onSubmit });
}

function mergeVocabulary() {
  const source = getVocabulary();
  const field = createElement("select");
  setOptions(field, vocabularies.filter(({ id }) => id !== source.id).map(({ id, name }) => [id, name]));
  const onSubmit = async (target) => {
    await sendRequest("POST", `${getPath(source)}/merge`, { target });
    await refreshVocabularies(target);
  };
  const message = `Its examples move there. ${source.name} and its model are then deleted.`;
  return showDialog({ title: `Merge ${source.name} into`, message, action: "Merge", field, onSubmit });
}

async function deleteVocabulary() {
  const vocabulary = getVocabulary();
  if (!(await confirmDeletion(`Delete ${vocabulary.name}?`, "Its examples and its model are deleted. This cannot be undone."))) return;
  await sendRequest("DELETE", getPath(vocabulary));
}

async function renameSign(label) {
  const vocabulary = getVocabulary();
  const message = "To merge it with another sign, give it that sign's name.";
  const name = await askForName({ title: `Rename the sign ${label}`, message, action: "Rename", value: label, listId: "labels" });
  if (!name || name === label) return;
  const isMerge = vocabulary.examples.some((example) => example.label === name);
  if (isMerge && !(await confirmDeletion(`Merge ${label} into ${name}?`, "Their examples cannot be told apart afterwards.", "Merge"))) return;
  setStatus($("review-status"), "Renaming…");
  await sendWithProgress("PATCH", `${getPath(vocabulary)}/signs?${formatQuery({ label })}`, { name });
  setStatus($("review-status"), `${label} is now ${name}.`);
}

async function deleteSign(label, exampleCount) {
  const vocabulary = getVocabulary();
  const isTrained = vocabulary.trained_examples.some((example) => example.label === label);
  const message = `This deletes ${formatCount(exampleCount, "example")}. ${isTrained ? "The model is trained again without the sign." : ""}`;
  if (!(await confirmDeletion(`Delete the sign ${label}?`, message))) return;
  setStatus($("review-status"), "Deleting…");
  await sendWithProgress("DELETE", `${getPath(vocabulary)}/signs?${formatQuery({ label })}`);
  setStatus($("review-status"), `${label} is deleted.`);
}

async function deleteExample(example, path) {
  const { examples, trained_examples } = getVocabulary();
  const isLastTrained = (key) =>
    examples.filter((other) => other[key] === example[key]).length === 1 && trained_examples.some((other) => other[key] === example[key]);
  const subject = isLastTrained("signer") ? `by ${example.signer}` : isLastTrained("label") ? `of ${example.label}` : null;
  const message = examples.length > 1 ? "The model learnt from it, so it is deleted and trained again." : "The model is deleted with it.";
  if (subject && !(await confirmDeletion(`Delete the last example ${subject}?`, message))) return;
  await sendWithProgress("DELETE", path);
  $("record").focus({ preventScroll: true });
}

/** The people routes respond with a list of the vocabularies where the change failed. */
async function changePerson(method, signer, body, successMessage) {
  setStatus($("review-status"), "Working on it…");
  const failures = await (await sendWithProgress(method, `people?${formatQuery({ signer })}`, body)).json();
  if (failures.length) throw new Error(failures.join(" "));
  setStatus($("review-status"), successMessage);
}

async function renamePerson(signer) {
  const message = "This applies to every vocabulary. To merge two people, give one the other's name.";
  const name = await askForName({ title: `Rename ${signer}`, message, action: "Rename", value: signer, listId: "signers" });
  if (!name || name === signer) return;
  const isMerge = listSigners().includes(name);
  if (isMerge && !(await confirmDeletion(`Merge ${signer} into ${name}?`, "Their examples cannot be told apart afterwards.", "Merge"))) return;
  await changePerson("PATCH", signer, { name }, `${signer} is now ${name}.`);
}

async function deletePerson(signer) {
  const message = "This applies to every vocabulary. Each model that learnt from them is trained again.";
  if (!(await confirmDeletion(`Delete everything that ${signer} recorded?`, message))) return;
  await changePerson("DELETE", signer, undefined, `${signer} is deleted.`);
}

/** Returns the form's {label, signer, count}. Throws, and focuses the field, if one is invalid. */
function readRecordingForm() {
  const rejectField = (id, message) => {
    $(id).focus();
    throw new Error(message);
  };
  const label = normalizeName($("label").value) || rejectField("label", "Type the name of the sign.");
  const typedSigner = normalizeName($("signer").value) || rejectField("signer", "Type the name of the person who is signing.");
  if (!$("count").validity.valid) rejectField("count", "Record from 1 to 20 examples at a time.");
  // "ana" is the "Ana" who is already there.
  const signers = listSigners();
  const signer = signers.includes(typedSigner) ? typedSigner : signers.find((name) => name.toLowerCase() === typedSigner.toLowerCase());
  return { label, signer: signer ?? typedSigner, count: $("count").valueAsNumber };
}

async function recordAndUpload(signal) {
  const { label, signer, count } = readRecordingForm();
  if (!(await camera.start())) throw new Error("Recording needs the camera.");
  if (!getVocabulary()) await createVocabulary(DEFAULT_VOCABULARY_NAME);
  const path = `${getPath(getVocabulary())}/examples?${formatQuery({ label, signer })}`;
  let savedCount = 0;
  let lastError = "";
  const showCount = () => setStatus($("record-status"), `Saved ${savedCount} of ${count}. ${lastError}`, Boolean(lastError));
  setStatus($("record-status"), "Get ready.");
  for await (const blob of recordExamples(count, $("kind").value === "moving", signal)) {
    try {
      await sendRequest("POST", path, blob);
      savedCount++;
    } catch (error) {
      lastError = error.message;
    }
    showCount();
  }
  showCount();
}

const startRecording = wrapHandler("record-status", async () => {
  recordingController = new AbortController();
  setText($("record"), "Stop");
  try {
    await recordAndUpload(recordingController.signal);
  } finally {
    recordingController = null;
    setText($("record"), "Record");
  }
});

async function trainVocabulary() {
  const vocabulary = getVocabulary();
  if (!vocabulary) throw new Error("Record some examples first.");
  $("model-state").replaceChildren();
  await sendWithProgress("POST", `${getPath(vocabulary)}/model`, { base: $("base").value || null });
  await models.refresh();
  models.select(formatModelQuery([vocabulary]));
  $("train").focus();
}

async function saveBase() {
  if (getVocabulary()) await sendRequest("PATCH", getPath(getVocabulary()), { base: $("base").value || null });
}

$("record-form").onsubmit = (event) => {
  event.preventDefault();
  if (recordingController) recordingController.abort();
  else startRecording();
};
$("kind").onchange = () => ($("count").value = RECOMMENDED_COUNTS[$("kind").value]);
$("train").onclick = wrapHandler("train-status", trainVocabulary);
$("base").onchange = wrapHandler("train-status", saveBase);
$("vocabulary").onchange = wrapHandler("vocabulary-status", async () => renderVocabulary());
$("new-vocabulary").onclick = wrapHandler("vocabulary-status", () => askForName({ title: "Name the new vocabulary", action: "Create", onSubmit: createVocabulary }));
$("rename-vocabulary").onclick = wrapHandler("vocabulary-status", renameVocabulary);
$("merge-vocabulary").onclick = wrapHandler("vocabulary-status", mergeVocabulary);
$("delete-vocabulary").onclick = wrapHandler("vocabulary-status", deleteVocabulary);

export const teachView = {
  needsCamera: true,
  hidesRecognition: true,
  activeModels: [], // the server's default models track the hands
  onEnter: wrapHandler("vocabulary-status", async () => {}),
  onLeave: () => recordingController?.abort(),
};
