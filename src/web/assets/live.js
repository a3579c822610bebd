// Loads the page again whenever the board changes, and keeps open only the streams that it needs.

import { listComments } from "./comments.js";
import { showNotice } from "./dom.js";
import { followLog } from "./logs.js";
import { hasLiveRegions, updateRegions } from "./regions.js";

const MIN_TIME_BETWEEN_REFRESHES_MS = 150;
const RECONNECT_DELAY_MS = 3000;
/** After a touch, the click comes a moment after the finger has left. */
const CLICK_DELAY_MS = 100;
/** A press whose end the page never hears of must not freeze it. */
const MAX_PRESS_MS = 30_000;

/**
 * The open streams, by the element that each is for. The body has the stream of changes.
 * @type {Map<Element, EventSource>}
 */
const streams = new Map();
let isRefreshing = false;
let needsAnotherRefresh = false;

/** A click is lost if its element is replaced between the press and the release. */
let endOfPress = Promise.resolve();
document.addEventListener("pointerdown", () => {
  endOfPress = new Promise((resolve) => {
    setTimeout(resolve, MAX_PRESS_MS);
    document.addEventListener("pointerup", () => setTimeout(resolve, CLICK_DELAY_MS), { once: true });
    document.addEventListener("pointercancel", () => resolve(), { once: true });
  });
});

/** Brings the live regions up to date. Calls that come while it is at work lead to one more refresh. */
export async function refresh() {
  if (isRefreshing) {
    needsAnotherRefresh = true;
    return;
  }
  isRefreshing = true;
  needsAnotherRefresh = false;
  try {
    await loadRegions();
  } catch {
    // The stream of changes shows that the daemon is gone, and refreshes again when it is back.
  }
  activatePage();
  setTimeout(() => {
    isRefreshing = false;
    if (needsAnotherRefresh) refresh();
  }, MIN_TIME_BETWEEN_REFRESHES_MS);
}

async function loadRegions() {
  const address = document.querySelector("[data-from]")?.getAttribute("data-from") ?? location.href;
  const response = await fetch(address);
  const isSignedOut = response.status === 401;
  showNotice("signed-out", isSignedOut);
  if (isSignedOut) showNotice("offline", false);
  const newPage = new DOMParser().parseFromString(await response.text(), "text/html");
  await endOfPress;
  updateRegions(newPage, response);
  listComments();
}

/** Does what is needed whenever the page has new content, or is shown or hidden. */
export function activatePage() {
  closeUnneededStreams();
  if (document.hidden) return;
  openNeededStreams();
  showTimesInLocalZone();
}

/** A browser has only six connections to a server, for all of its tabs together. */
function closeUnneededStreams() {
  for (const [element, stream] of streams) {
    if (document.hidden || !element.isConnected || stream.readyState === EventSource.CLOSED) {
      stream.close();
      streams.delete(element);
    }
  }
}

function openNeededStreams() {
  const isSignedIn = document.getElementById("signed-out")?.hidden;
  if (isSignedIn && hasLiveRegions() && !streams.has(document.body)) {
    streams.set(document.body, followChanges());
  }
  for (const log of document.querySelectorAll(".log:not(.ended)")) {
    if (log instanceof HTMLElement && !streams.has(log)) {
      streams.set(log, followLog(log));
    }
  }
}

function followChanges() {
  const changes = new EventSource("/api/v1/events");
  changes.addEventListener("change", () => {
    showNotice("offline", false);
    refresh();
  });
  changes.addEventListener("error", () => {
    showNotice("offline", true);
    // A browser reconnects by itself, except after an error from a proxy. A refresh opens a new stream.
    if (changes.readyState === EventSource.CLOSED) setTimeout(refresh, RECONNECT_DELAY_MS);
  });
  return changes;
}

function showTimesInLocalZone() {
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}
