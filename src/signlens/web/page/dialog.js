// Modal questions.

import { createButton, createElement, createParagraph, setStatus } from "./dom.js";

/**
 * Resolves to whether the user accepted. `field` is an optional input or select, labelled by `title`.
 * If `onSubmit(value)` throws, the dialog shows the message and stays open.
 */
export function showDialog({ title, message = "", action, isDestructive = false, field = null, onSubmit = () => {} }) {
  const status = createElement("p", { className: "status", role: "alert" });
  const submitButton = createElement("button", { className: isDestructive ? "danger" : "primary" }, action);
  const cancelButton = createButton("Cancel", () => dialog.close(), { className: "end" });
  const form = createElement(
    "form",
    { className: "stack" },
    createElement("h2", { dir: "auto" }, title),
    createParagraph(message),
    ...(field ? [Object.assign(field, { ariaLabel: title })] : []),
    status,
    createElement("div", { className: "row" }, cancelButton, submitButton),
  );
  const dialog = createElement("dialog", { className: "card", ariaLabel: title }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      await onSubmit(field?.value);
      dialog.close("accepted");
    } catch (error) {
      setStatus(status, error.message, true);
      submitButton.disabled = false;
      field?.focus();
    }
  };
  document.body.append(dialog);
  dialog.showModal();
  field?.select?.();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "accepted");
    };
  });
}

export const confirmDeletion = (title, message, action = "Delete") => showDialog({ title, message, action, isDestructive: true });
