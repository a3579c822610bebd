// Keeps what a person has entered in a form when its region is replaced.
//
// A form's successor is the new form that posts to the same route. Two attributes are the script's own:
//   data-typed-for  The `data-fields` that a pinned form had when typing began, if they have changed since.
//   data-refused    The fields that the server last refused.

import { controlsIn, createElement, formsIn } from "./dom.js";

/**
 * Forms that left the page with text in them, by route, each with the notice that shows the text.
 * @type {Map<string | undefined, {form: HTMLFormElement, notice: HTMLElement}>}
 */
const unsentDrafts = new Map();

/**
 * Returns the JSON of the fields that a form sends besides its controls.
 * @param {HTMLFormElement} form
 */
export function fixedFieldsOf(form) {
  return form.dataset.typedFor ?? form.dataset.fields;
}

/** @param {HTMLFormElement} form */
export function unpinAfterSuccess(form) {
  delete form.dataset.typedFor;
}

/**
 * The refusal has said what is there now, so the next press is meant for that.
 * @param {HTMLFormElement} form
 */
export function unpinAfterRefusal(form) {
  form.dataset.refused = fixedFieldsOf(form) ?? "";
  delete form.dataset.typedFor;
}

/**
 * @param {Element} oldRegion
 * @param {Element} newRegion
 */
export function keepDrafts(oldRegion, newRegion) {
  const unmatched = formsIn(newRegion);
  for (const form of unmatched) {
    restoreUnsentDraft(form);
  }
  for (const oldForm of formsIn(oldRegion)) {
    const index = unmatched.findIndex((form) => form.dataset.post === oldForm.dataset.post);
    if (index === -1) {
      showUnsentDraft(oldForm);
    } else {
      const [successor] = unmatched.splice(index, 1);
      moveDraft(oldForm, successor);
    }
  }
}

/**
 * The text inputs and text areas in which something has been typed.
 * @param {HTMLFormElement} form
 */
function typedControls(form) {
  return controlsIn(form).filter((control) => {
    const takesText = control.type === "text" || control.type === "textarea";
    return takesText && control.value !== control.defaultValue;
  });
}

/**
 * @param {HTMLFormElement} oldForm
 * @param {HTMLFormElement} newForm
 */
function moveDraft(oldForm, newForm) {
  copyControls(oldForm, newForm);
  const status = oldForm.querySelector("output");
  if (status) newForm.querySelector("output")?.replaceWith(status);
  if (typedControls(oldForm).length === 0) return;

  newForm.closest("details")?.setAttribute("open", "");
  const typedFor = fixedFieldsOf(oldForm);
  const hasMovedOn = typedFor !== newForm.dataset.fields;
  const wasRefused = typedFor === oldForm.dataset.refused;
  if ("pinned" in newForm.dataset && hasMovedOn && !wasRefused) {
    newForm.dataset.typedFor = typedFor;
    if (status) status.textContent = "You began to type this before what is above had appeared.";
  }
}

/**
 * @param {HTMLFormElement} oldForm
 * @param {HTMLFormElement} newForm
 */
function copyControls(oldForm, newForm) {
  const typed = typedControls(oldForm);
  for (const oldControl of controlsIn(oldForm)) {
    const newControl = controlsIn(newForm).find((control) => control.name === oldControl.name);
    if (!newControl) continue;
    if (oldControl.type === "checkbox" && oldControl.checked !== oldControl.defaultChecked) {
      newControl.checked = oldControl.checked;
    }
    if (typed.includes(oldControl) || oldControl instanceof HTMLSelectElement) {
      newControl.value = oldControl.value;
    }
  }
}

/**
 * Shows what was typed in a form that has left the page, and why it was refused.
 * @param {HTMLFormElement} form
 */
function showUnsentDraft(form) {
  const typed = typedControls(form);
  const error = form.querySelector("output.error")?.textContent;
  if (typed.length === 0 && !error) return;

  const route = form.dataset.post;
  const notice = createElement("div", "", "notice");
  notice.role = "alert";
  const dismiss = createElement("button", "Dismiss");
  dismiss.addEventListener("click", () => {
    notice.remove();
    if (unsentDrafts.get(route)?.form === form) unsentDrafts.delete(route);
  });
  notice.append(createElement("p", error || "The page has moved on, and this was not sent."), dismiss);
  for (const control of typed) {
    notice.append(readOnlyCopy(control.value));
  }
  document.getElementById("unsent")?.append(notice);

  delete form.dataset.refused;
  if (typed.length > 0) unsentDrafts.set(route, { form, notice });
}

/** @param {string} text */
function readOnlyCopy(text) {
  const copy = document.createElement("textarea");
  copy.value = text;
  copy.readOnly = true;
  copy.ariaLabel = "Not sent";
  return copy;
}

/**
 * Puts an unsent draft back, now that there is a form for its route again.
 * @param {HTMLFormElement} form
 */
function restoreUnsentDraft(form) {
  const draft = unsentDrafts.get(form.dataset.post);
  if (!draft) return;
  moveDraft(draft.form, form);
  draft.notice.remove();
  unsentDrafts.delete(form.dataset.post);
}
