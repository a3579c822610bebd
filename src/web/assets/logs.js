// Fills a log from its stream of server-sent events.

import { createElement } from "./dom.js";

const MAX_LOG_ENTRIES = 2000;
/** An entry's lines beyond this many can be folded away. */
const UNFOLDED_LINES = 12;
/** A log keeps scrolling while its reader is this near the end. */
const NEAR_END_PIXELS = 40;

/**
 * Returns the stream, for the caller to close once the log is not shown.
 * @param {HTMLElement} log
 */
export function followLog(log) {
  const stream = new EventSource(log.dataset.stream ?? "");
  /**
   * Entries are added once a frame, so that a fast log is not laid out for each of them.
   * @type {HTMLElement[]}
   */
  let pending = [];

  // This comes again whenever the browser reconnects.
  stream.addEventListener("start", (event) => {
    pending = [];
    log.replaceChildren();
    log.classList.toggle("cut", JSON.parse(event.data).skipped_bytes > 0);
  });
  stream.addEventListener("message", (event) => {
    pending.push(renderEntry(JSON.parse(event.data)));
    if (pending.length > 1) return;
    requestAnimationFrame(() => {
      appendEntries(log, pending);
      pending = [];
    });
  });
  stream.addEventListener("end", () => {
    stream.close();
    log.classList.add("ended");
  });
  return stream;
}

/**
 * @param {HTMLElement} log
 * @param {HTMLElement[]} entries
 */
function appendEntries(log, entries) {
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PIXELS;
  if (log.childElementCount + entries.length > MAX_LOG_ENTRIES) {
    log.classList.add("cut");
  }
  log.append(...entries.slice(-MAX_LOG_ENTRIES));
  while (log.childElementCount > MAX_LOG_ENTRIES) {
    log.firstElementChild?.remove();
  }
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

/** @param {{at: string, kind: string, text: string}} entry */
function renderEntry(entry) {
  const lines = entry.text.split("\n");
  const body = createElement("div", lines.slice(0, UNFOLDED_LINES).join("\n"));
  const furtherLines = lines.slice(UNFOLDED_LINES);
  if (furtherLines.length > 0) {
    const fold = document.createElement("details");
    fold.append(createElement("summary", `${furtherLines.length} more lines`), furtherLines.join("\n"));
    fold.open = entry.kind !== "output";
    body.append(fold);
  }
  const timeOfDay = new Date(entry.at).toTimeString().slice(0, "HH:MM:SS".length);
  const row = createElement("div", "", entry.kind);
  row.append(createElement("span", timeOfDay), body);
  return row;
}
