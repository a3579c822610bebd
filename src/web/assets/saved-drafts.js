// Keeps what has been typed in a form over a reload, until the form is sent or the tab is closed.

import { controlsIn, formsIn } from "./dom.js";
import { fixedFieldsOf } from "./drafts.js";

export function activateSavedDrafts() {
  for (const form of formsIn(document)) {
    for (const control of textControls(form)) {
      const draft = sessionStorage.getItem(keyOf(form, control));
      if (draft === null || draft === control.defaultValue) continue;
      control.value = draft;
      control.closest("details")?.setAttribute("open", "");
    }
  }
  document.addEventListener("input", (event) => {
    const form = event.target instanceof Element ? event.target.closest("form") : null;
    if (!form?.dataset.post) return;
    for (const control of textControls(form)) {
      sessionStorage.setItem(keyOf(form, control), control.value);
    }
  });
}

/** @param {HTMLFormElement} form */
export function forgetSavedDraft(form) {
  if (form.dataset.post === "/session/end") sessionStorage.clear();
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(prefixOf(form))) sessionStorage.removeItem(key);
  }
}

/** @param {HTMLFormElement} form */
function textControls(form) {
  // A password that is being shown has the type of text.
  const controls = controlsIn(form).filter((control) => control.name !== "password");
  return controls.filter((control) => control.type === "text" || control.type === "textarea");
}

/** @param {HTMLFormElement} form */
function prefixOf(form) {
  return `draft ${form.dataset.post} `;
}

/**
 * What was typed in a pinned form never comes back in one that is about something else.
 * @param {HTMLFormElement} form
 * @param {HTMLInputElement} control
 */
function keyOf(form, control) {
  const subject = "pinned" in form.dataset ? fixedFieldsOf(form) : "";
  return `${prefixOf(form)}${control.name} ${subject}`;
}
