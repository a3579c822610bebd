// The console's script: it sends forms to the API, follows logs, and keeps pages up to date.
// Text from a log or an error is only ever set as text, never as HTML.
//
// The server's pages tell it what to do with these attributes and classes.
//
// On a form:
//   data-post         The route that its fields are sent to, as JSON.
//   data-fields       More fields, as a JSON object.
//   data-flow         Names the function in forms.js that sends it, if one POST is not enough.
//   data-then         The address to go to afterwards. `{name}` is that field of the reply. Empty reloads the page.
//   data-done         What to say afterwards, if it goes nowhere.
//   data-with-choice  It also sends the controls inside every element that has `data-choice`.
//   data-pinned       It keeps the `data-fields` that it had when typing began, so that the server can refuse
//                     words that were meant for something else.
//   data-comments     It also sends the comments on the page's diff, which are kept under this task's id.
//   data-needs-no-comments  It is not sent while there are such comments.
//
// Elsewhere:
//   aria-keyshortcuts The key that presses it.
//   class="live"      A region that is replaced whenever the server's version of it changes. It needs an id.
//   data-follow       On a live region: scroll to its last child at first, and when it changes.
//   data-from         The address that live regions are loaded from, in place of the page's own.
//   data-address      Becomes the page's address in the browser's history.
//   data-stream       On a log: the route of its server-sent events.
//   data-kind="list"  On an input: its value is split at commas. With "words", at spaces too.
//   data-shows-password  On a checkbox: it makes its form's password readable.

import { activateComments, commentOnSelection } from "./comments.js";
import { activateDiffs } from "./diff.js";
import { submitForm } from "./forms.js";
import { activatePage } from "./live.js";
import { activateSavedDrafts } from "./saved-drafts.js";

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || !form.dataset.post) return;
  event.preventDefault();
  if (event.submitter?.ariaDisabled) return;
  submitForm(form, form.dataset.post);
});

document.addEventListener("keydown", (event) => {
  const isSendKey = event.key === "Enter" && (event.ctrlKey || event.metaKey);
  if (isSendKey && event.target instanceof HTMLTextAreaElement) {
    event.target.form?.requestSubmit();
  }
});

document.addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.matches("textarea, select, input:not([type=checkbox])");
  // A key that is held down must not take work that has not been read.
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (control instanceof HTMLElement) {
    event.preventDefault();
    control.click();
    control.closest("details")?.querySelector("textarea")?.focus();
  } else if (event.key === "c") {
    event.preventDefault();
    commentOnSelection();
  }
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement && "showsPassword" in target.dataset)) return;
  target.form?.querySelector("[name=password]")?.setAttribute("type", target.checked ? "text" : "password");
});

const address = document.querySelector("[data-address]")?.getAttribute("data-address");
if (address) {
  history.replaceState(null, "", address + location.hash);
}

document.addEventListener("visibilitychange", activatePage);
activatePage();
activateDiffs();
activateComments();
activateSavedDrafts();
document.querySelector("[data-follow] > * + :last-child")?.scrollIntoView({ block: "start" });
