// Brings diffs to life as they come into view: colours, the side-by-side layout, more context and "viewed" marks.

import { messageOf } from "./api.js";
import { colourLines, fetchLines } from "./colours.js";
import { createElement } from "./dom.js";
import { placeSideBySide } from "./side-by-side.js";

const MORE_LINES = 40;
const MAX_VIEWED_KEPT = 2000;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting && target instanceof HTMLElement) prepareChunk(target);
    }
  },
  { rootMargin: "400px" },
);

export function activateDiffs() {
  const viewed = new Set(viewedChanges());
  for (const file of document.querySelectorAll("details.file")) {
    if (file instanceof HTMLDetailsElement && viewed.has(file.dataset.change ?? "")) showViewed(file, true);
  }
  showSideBySide(localStorage.getItem("side by side") !== "false");
  for (const chunk of document.querySelectorAll(".file .lines")) {
    observer.observe(chunk);
  }
  document.addEventListener("change", onChange);
  document.addEventListener("click", (event) => {
    if (event.target instanceof HTMLButtonElement && event.target.matches(".more-lines")) showMore(event.target);
  });
}

/** @param {HTMLElement} chunk */
function prepareChunk(chunk) {
  observer.unobserve(chunk);
  const file = fileOf(chunk);
  placeSideBySide(chunk);
  colourLines(file, /** @type {HTMLElement[]} */ ([...chunk.querySelectorAll("[data-n]")]));
}

/** @param {Element} element */
function fileOf(element) {
  return /** @type {HTMLDetailsElement} */ (element.closest(".file"));
}

/** @param {Event} event */
function onChange({ target: box }) {
  if (!(box instanceof HTMLInputElement)) return;
  if ("sideBySide" in box.dataset) {
    localStorage.setItem("side by side", `${box.checked}`);
    showSideBySide(box.checked);
  } else if ("viewed" in box.dataset) {
    const file = fileOf(box);
    const viewed = viewedChanges().filter((change) => change !== file.dataset.change);
    if (box.checked) viewed.push(file.dataset.change ?? "");
    localStorage.setItem("viewed", JSON.stringify(viewed.slice(-MAX_VIEWED_KEPT)));
    showViewed(file, box.checked);
    file.scrollIntoView({ block: "nearest" });
  }
}

/**
 * Each names one exact change to one file, so a mark is gone once the file changes again.
 * @returns {string[]}
 */
function viewedChanges() {
  return JSON.parse(localStorage.getItem("viewed") ?? "[]");
}

/**
 * @param {HTMLDetailsElement} file
 * @param {boolean} isViewed
 */
function showViewed(file, isViewed) {
  file.open = !isViewed;
  /** @type {HTMLInputElement} */ (file.querySelector("[data-viewed]")).checked = isViewed;
  document.querySelector(`.tree a[href="#${file.id}"]`)?.classList.toggle("viewed", isViewed);
}

/** @param {boolean} isOn */
function showSideBySide(isOn) {
  document.body.classList.toggle("side-by-side", isOn);
  for (const box of document.querySelectorAll("[data-side-by-side]")) {
    /** @type {HTMLInputElement} */ (box).checked = isOn;
  }
}

/**
 * A button with a last line opens its gap from the bottom, and the one at a file's end from the top.
 * @param {HTMLButtonElement} button
 */
async function showMore(button) {
  const file = fileOf(button);
  const row = /** @type {HTMLElement} */ (button.parentElement);
  const gapStart = Number(button.dataset.first);
  const isAbove = "last" in button.dataset;
  const last = isAbove ? Number(button.dataset.last) : gapStart + MORE_LINES - 1;
  const first = Math.max(gapStart, last - MORE_LINES + 1);
  button.disabled = true;
  try {
    const { lines, total } = await fetchLines(file, file.dataset.new ?? "", first, last);
    const added = lines.map((line, index) => contextLine(line.text, first + index, Number(button.dataset.shift)));
    if (isAbove) {
      row.after(...added);
      button.dataset.last = `${first - 1}`;
    } else {
      row.before(...added);
      button.dataset.first = `${last + 1}`;
    }
    const chunk = /** @type {HTMLElement} */ (row.parentElement);
    if (isAbove ? first === gapStart : last >= total) row.remove();
    placeSideBySide(chunk);
    colourLines(file, /** @type {HTMLElement[]} */ ([...chunk.querySelectorAll("[data-n]")]));
  } catch (error) {
    button.textContent = messageOf(error);
  }
  button.disabled = false;
}

/**
 * @param {string} text
 * @param {number} number In the new file.
 * @param {number} shift What to add for its number in the old file.
 */
function contextLine(text, number, shift) {
  const line = createElement("div", ` ${text}`);
  line.dataset.n = `${number}`;
  line.dataset.o = `${number + shift}`;
  return line;
}
