// Replaces a page's live regions with newer ones, without disturbing the person who is using them.

import { controlsIn, formsIn, showNotice } from "./dom.js";
import { keepDrafts } from "./drafts.js";

/** For this long a button that has just appeared or moved ignores presses, which were meant for what was there. */
const BUTTON_DELAY_MS = 800;

/**
 * The forms that await the server's reply. Their regions are not replaced until it has come.
 * @type {Set<HTMLFormElement>}
 */
export const formsBeingSent = new Set();

/**
 * Each live region's HTML as the server last sent it, by id.
 * @type {Map<string, string>}
 */
const serverHtml = new Map();
for (const region of document.querySelectorAll(".live")) {
  serverHtml.set(region.id, region.outerHTML);
}

export function hasLiveRegions() {
  return serverHtml.size > 0;
}

/**
 * @param {Document} newPage
 * @param {Response} response The one that `newPage` came in.
 */
export function updateRegions(newPage, response) {
  const isGone = response.status === 404;
  const buttonsBefore = describeButtons();
  for (const region of document.querySelectorAll(".live")) {
    const newRegion = newPage.getElementById(region.id);
    if (newRegion) {
      replaceRegion(region, newRegion);
    } else if (isGone) {
      const emptyRegion = /** @type {Element} */ (region.cloneNode());
      replaceRegion(region, emptyRegion);
      showNotice("gone", true);
    }
  }
  if (response.ok) showNotice("gone", false);
  delayChangedButtons(buttonsBefore);
}

/**
 * @param {Element} oldRegion
 * @param {Element} newRegion
 */
function replaceRegion(oldRegion, newRegion) {
  const isUnchanged = serverHtml.get(oldRegion.id) === newRegion.outerHTML;
  const isSending = [...formsBeingSent].some((form) => oldRegion.contains(form));
  if (isUnchanged || isSending) return;
  serverHtml.set(oldRegion.id, newRegion.outerHTML);

  for (const details of oldRegion.querySelectorAll("details[id][open]")) {
    newRegion.querySelector(`#${details.id}`)?.setAttribute("open", "");
  }
  const focused = oldRegion.contains(document.activeElement) ? document.activeElement : null;
  oldRegion.replaceWith(newRegion);
  keepDrafts(oldRegion, newRegion);
  if (focused) restoreFocus(newRegion, focused);
  if (newRegion.hasAttribute("data-follow")) {
    newRegion.lastElementChild?.scrollIntoView({ block: "start" });
  }
}

/**
 * @param {Element} newRegion
 * @param {Element} focused The element that had the focus in the old region.
 */
function restoreFocus(newRegion, focused) {
  if (focused instanceof HTMLInputElement || focused instanceof HTMLTextAreaElement) {
    restoreCursor(newRegion, focused);
    return;
  }
  /** @type {NodeListOf<HTMLElement>} */
  const focusable = newRegion.querySelectorAll("a, button, summary, select, [tabindex]");
  const successor = [...focusable].find((element) => element.outerHTML === focused.outerHTML);
  successor?.focus();
}

/**
 * @param {Element} newRegion
 * @param {HTMLInputElement | HTMLTextAreaElement} focused
 */
function restoreCursor(newRegion, focused) {
  const newForm = formsIn(newRegion).find((form) => form.dataset.post === focused.form?.dataset.post);
  if (!newForm) return;
  const successor = controlsIn(newForm).find((control) => control.name === focused.name);
  if (!successor) return;
  successor.focus({ preventScroll: true });
  if (focused.selectionStart !== null) {
    successor.setSelectionRange(focused.selectionStart, focused.selectionEnd);
  }
}

/**
 * Maps each button in a live region to text that says what it does and where it is.
 * @returns {Map<Element, string>}
 */
function describeButtons() {
  const descriptions = new Map();
  for (const button of document.querySelectorAll(".live form[data-post] button")) {
    const { post, fields } = button.closest("form")?.dataset ?? {};
    const { x, y } = button.getBoundingClientRect();
    descriptions.set(button, [post, fields, button.textContent, Math.round(x), Math.round(y)].join(" "));
  }
  return descriptions;
}

/** @param {Map<Element, string>} before The buttons before the regions were replaced. */
function delayChangedButtons(before) {
  const pressableBefore = new Set();
  for (const [button, description] of before) {
    if (!button.ariaDisabled) pressableBefore.add(description);
  }
  for (const [button, description] of describeButtons()) {
    const isUntouched = before.get(button) === description;
    if (isUntouched || pressableBefore.has(description)) continue;
    button.ariaDisabled = "true";
    setTimeout(() => {
      button.ariaDisabled = null;
    }, BUTTON_DELAY_MS);
  }
}
