// Comments on the lines of a diff. The browser keeps them until the form with `data-comments` has sent them.

import { createElement } from "./dom.js";
import { placeSideBySide } from "./side-by-side.js";

/** @typedef {{path: string, blob: string, line: number, quote: string, text: string}} LineComment */

/** @type {LineComment[]} */
let comments = [];

function commentForm() {
  return /** @type {HTMLFormElement | null} */ (document.querySelector("form[data-comments]"));
}

function storageKey() {
  return `comments on ${commentForm()?.dataset.comments}`;
}

export function activateComments() {
  if (!commentForm()) return;
  comments = JSON.parse(localStorage.getItem(storageKey()) ?? "[]");
  for (const comment of comments) {
    const line = lineOf(comment);
    if (line) showEditor(line, comment);
  }
  listComments();
  document.body.classList.add("takes-comments");
  document.addEventListener("click", (event) => {
    const line = event.target;
    if (!(line instanceof HTMLElement) || !line.matches(".file [data-n]")) return;
    const numberWidth = Number.parseFloat(getComputedStyle(line).paddingLeft);
    if (event.clientX - line.getBoundingClientRect().left < numberWidth) commentOn(line);
  });
}

/** For the keyboard: comments on the line in which text is selected, as a search of the page leaves it. */
export function commentOnSelection() {
  const line = getSelection()?.anchorNode?.parentElement?.closest(".file [data-n]");
  if (commentForm() && line instanceof HTMLElement) commentOn(line);
}

/** The comments as the server takes them. It finds each line's text by itself. */
export function unsentComments() {
  return writtenComments().map(({ path, blob, line, text }) => ({ path, blob, line, text }));
}

export function forgetComments() {
  comments = [];
  save();
}

function writtenComments() {
  return comments.filter((comment) => comment.text.trim() !== "");
}

/** @param {HTMLElement} clicked */
function commentOn(clicked) {
  const line = /** @type {HTMLElement} */ (clicked.matches(".twin") ? clicked.nextElementSibling : clicked);
  const existing = line.nextElementSibling?.querySelector("textarea");
  if (existing) {
    existing.focus();
    return;
  }
  const file = /** @type {HTMLElement} */ (line.closest(".file"));
  const blob = line.matches(".old") ? file.dataset.old : file.dataset.new;
  if (!blob) return;
  const quote = line.textContent?.slice(1) ?? "";
  const comment = { path: file.dataset.path ?? "", blob, line: Number(line.dataset.n), quote, text: "" };
  comments.push(comment);
  showEditor(line, comment).focus();
}

/**
 * Returns null if the page does not show that version of the line.
 * @param {LineComment} comment
 */
function lineOf({ path, blob, line }) {
  const file = `.file[data-path="${CSS.escape(path)}"]`;
  const inNew = `${file}[data-new="${blob}"] [data-n="${line}"]:not(.old, .twin)`;
  const inOld = `${file}[data-old="${blob}"] .old[data-n="${line}"]`;
  return /** @type {HTMLElement | null} */ (document.querySelector(`${inNew}, ${inOld}`));
}

/**
 * @param {HTMLElement} line
 * @param {LineComment} comment
 */
function showEditor(line, comment) {
  const editor = document.createElement("textarea");
  editor.ariaLabel = `Comment on line ${comment.line}`;
  editor.placeholder = "What should change here?";
  editor.value = comment.text;
  editor.addEventListener("input", () => {
    comment.text = editor.value;
    save();
  });
  const row = createElement("div", "", "comment");
  row.append(editor);
  line.after(row);
  placeSideBySide(/** @type {HTMLElement} */ (line.parentElement));
  return editor;
}

function save() {
  if (writtenComments().length > 0) {
    localStorage.setItem(storageKey(), JSON.stringify(writtenComments()));
  } else {
    localStorage.removeItem(storageKey());
  }
  listComments();
}

/** Shows in the form all that it will send, with the comments whose lines are no longer on the page. */
export function listComments() {
  const items = writtenComments().map((comment) => {
    const remove = createElement("button", "Remove");
    remove.setAttribute("type", "button");
    remove.addEventListener("click", () => {
      const row = lineOf(comment)?.nextElementSibling;
      if (row?.matches(".comment")) row.remove();
      comments = comments.filter((other) => other !== comment);
      save();
    });
    const item = createElement("div");
    item.append(
      createElement("p", `${comment.path}:${comment.line}`, "muted"),
      createElement("pre", comment.quote),
      createElement("p", comment.text, "prose"),
      remove,
    );
    return item;
  });
  commentForm()
    ?.querySelector(".drafted")
    ?.replaceChildren(...items);
}
