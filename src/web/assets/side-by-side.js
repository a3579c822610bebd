// Gives each line of a diff its row in the side-by-side layout. The style sheet says when that layout is used.

/**
 * An unchanged line gets a twin for the left side, which is hidden in the other layout.
 * @param {HTMLElement} chunk
 */
export function placeSideBySide(chunk) {
  let left = 0;
  let right = 0;
  for (const line of /** @type {HTMLElement[]} */ ([...chunk.children])) {
    if (line.classList.contains("twin")) continue;
    if (line.classList.contains("old")) {
      line.style.gridRow = `${++left}`;
    } else if (line.classList.contains("new")) {
      line.style.gridRow = `${++right}`;
    } else {
      left = Math.max(left, right) + 1;
      right = left;
      line.style.gridRow = `${right}`;
      if (line.dataset.n) twinOf(line).style.gridRow = `${left}`;
    }
  }
  chunk.classList.add("placed");
}

/** @param {HTMLElement} line */
function twinOf(line) {
  const previous = line.previousElementSibling;
  if (previous instanceof HTMLElement && previous.classList.contains("twin")) return previous;
  const twin = /** @type {HTMLElement} */ (line.cloneNode(true));
  twin.className = "twin";
  twin.ariaHidden = "true";
  twin.dataset.o ??= line.dataset.n;
  line.before(twin);
  return twin;
}
