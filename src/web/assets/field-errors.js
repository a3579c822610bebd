// Shows a refusal beside the field that it is about.

import { controlsIn, createElement } from "./dom.js";

/**
 * The server quotes a value that it refuses. Returns whether a control has that value.
 * @param {HTMLFormElement} form
 * @param {string} message
 */
export function showBesideField(form, message) {
  const refused = /`([^`]+)`/.exec(message)?.[1];
  const control = controlsIn(form).find((control) => {
    const values = [control.value, ...control.value.split(/[,\s]+/)];
    return control.type === "text" && values.some((value) => value.trim() === refused);
  });
  if (!control) return false;
  const error = createElement("span", message.replaceAll("`", ""), "field-error");
  error.role = "alert";
  control.after(error);
  control.ariaInvalid = "true";
  control.closest("details")?.setAttribute("open", "");
  control.focus();
  return true;
}

/** @param {HTMLFormElement} form */
export function clearFieldErrors(form) {
  for (const error of form.querySelectorAll(".field-error")) {
    error.remove();
  }
  for (const control of controlsIn(form)) {
    control.ariaInvalid = null;
  }
}
