// Colours the syntax of a diff's lines. It paints over ranges of text, and so never changes what a line says.

import { request } from "./api.js";

/** @typedef {{start: number, end: number, colour: string}} Span */
/** @typedef {{lines: {text: string, spans: Span[]}[], total: number}} FileLines */

/** Lines that are further apart than this are asked for separately. */
const MAX_LINES_AT_ONCE = 400;

/**
 * @param {HTMLElement} file
 * @param {string} blob
 * @param {number} first
 * @param {number} last
 */
export async function fetchLines(file, blob, first, last) {
  const query = new URLSearchParams({ path: file.dataset.path ?? "", blob, first: `${first}`, last: `${last}` });
  if (file.dataset.project) query.set("project", file.dataset.project);
  return /** @type {FileLines} */ (await request(`/diff/lines?${query}`, {}));
}

/**
 * @param {HTMLElement} file
 * @param {HTMLElement[]} lines Of the one file, in order.
 */
export async function colourLines(file, lines) {
  if (!CSS.highlights) return;
  const removed = lines.filter((line) => line.classList.contains("old"));
  const others = lines.filter((line) => !line.classList.contains("old"));
  try {
    await Promise.all([colourFrom(file, file.dataset.old, removed), colourFrom(file, file.dataset.new, others)]);
  } catch {
    // The lines can be read without their colours.
  }
}

/**
 * @param {HTMLElement} file
 * @param {string | undefined} blob
 * @param {HTMLElement[]} lines
 */
async function colourFrom(file, blob, lines) {
  let rest = lines;
  while (blob && rest.length > 0) {
    const first = Number(rest[0].dataset.n);
    const near = rest.filter((line) => Number(line.dataset.n) < first + MAX_LINES_AT_ONCE);
    const reply = await fetchLines(file, blob, first, Number(near.at(-1)?.dataset.n));
    for (const line of near) {
      for (const span of reply.lines[Number(line.dataset.n) - first]?.spans ?? []) {
        paint(line, span);
      }
    }
    rest = rest.slice(near.length);
  }
}

/**
 * @param {HTMLElement} line
 * @param {Span} span
 */
function paint(line, span) {
  // The line's text begins with its mark, and may be in several nodes.
  const start = placeOf(line, span.start + 1);
  const end = placeOf(line, span.end + 1);
  if (!start || !end) return;
  const highlight = CSS.highlights.get(span.colour) ?? new Highlight();
  CSS.highlights.set(span.colour, highlight);
  highlight.add(
    new StaticRange({
      startContainer: start.node,
      startOffset: start.offset,
      endContainer: end.node,
      endOffset: end.offset,
    }),
  );
}

/**
 * @param {HTMLElement} line
 * @param {number} position In the line's whole text.
 */
function placeOf(line, position) {
  const nodes = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
  let offset = position;
  for (let node = nodes.nextNode(); node; node = nodes.nextNode()) {
    const length = node.nodeValue?.length ?? 0;
    if (offset <= length) return { node, offset };
    offset -= length;
  }
  return null;
}
