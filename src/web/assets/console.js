// The console's only script: it sends forms to the API, follows logs, and keeps live regions up to date.
// Text from a log or an error is only ever set as text.

/** @typedef {Record<string, unknown>} Fields */
/** @typedef {(form: HTMLFormElement, route: string, fields: Fields) => Promise<Fields>} Flow */

const MOST_LOG_LINES = 2000;
const FOLDED_LINES = 12;
/** For this long a button that has just appeared or moved takes no press, which was meant for what was there. */
const SETTLE_MS = 800;

/** The server has answered, and said no. */
class Refusal extends Error {}

/** @param {string} route @param {RequestInit} request @returns {Promise<Fields>} */
async function call(route, request) {
  const response = await fetch(route, request).catch(() => {
    throw new Error("the daemon does not answer; what you typed is still here");
  });
  const answer = await response.json().catch(() => ({ error: `the server answers ${response.status}` }));
  if (!response.ok) throw new Refusal([answer.error, answer.hint].filter(Boolean).join("; "));
  return answer;
}

/** @param {string} route @param {Fields} fields */
const post = (route, fields) =>
  call(route, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(fields) });

/** @param {ArrayBuffer} bytes */
const encode = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

/** @param {unknown} text */
const decode = (text) =>
  Uint8Array.from(atob(String(text).replaceAll("-", "+").replaceAll("_", "/")), (byte) => byte.charCodeAt(0));

/** @param {(credentials: CredentialsContainer) => Promise<Credential | null>} ask */
async function passkey(ask) {
  if (!navigator.credentials) throw new Error("a browser offers passkeys only over HTTPS, or at localhost");
  const credential = await ask(navigator.credentials).catch((error) => {
    throw error.name === "NotAllowedError" ? new Error("no passkey was used, so nothing was signed") : error;
  });
  return /** @type {PublicKeyCredential} */ (credential);
}

/** @param {unknown} challenge */
async function sign(challenge) {
  const credential = await passkey((credentials) =>
    credentials.get({ publicKey: { challenge: decode(challenge), userVerification: "required" } }),
  );
  const response = /** @type {AuthenticatorAssertionResponse} */ (credential.response);
  return {
    authenticator_data: encode(response.authenticatorData),
    client_data: encode(response.clientDataJSON),
    signature: encode(response.signature),
  };
}

/** @type {Record<string, Flow>} */
const flows = {
  plain: (_, route, fields) => post(route, fields),

  async approve(_, route, fields) {
    const { at, challenge } = await post(`${route}/challenge`, fields);
    return post(route, { ...fields, at, assertion: await sign(challenge) });
  },

  async "sign-in"(_, route) {
    const { challenge } = await post("/session/challenge", {});
    return post(route, { challenge, assertion: await sign(challenge) });
  },

  async "add-passkey"(form, route) {
    const name = form.dataset.user ?? "";
    // A new id each time, or the device would replace a passkey that is enrolled.
    const id = crypto.getRandomValues(new Uint8Array(16));
    const credential = await passkey((credentials) =>
      credentials.create({
        publicKey: {
          challenge: id,
          rp: { name: "agentlab" },
          user: { id, name, displayName: name },
          pubKeyCredParams: [{ type: "public-key", alg: -7 }],
          authenticatorSelection: { residentKey: "required", userVerification: "required" },
        },
      }),
    );
    const key = /** @type {AuthenticatorAttestationResponse} */ (credential.response).getPublicKey();
    return post(route, { id: credential.id, public_key: key && encode(key) });
  },

  async upload(form, route) {
    const refusals = [];
    for (const file of form.querySelector("input")?.files ?? []) {
      // A browser that is refused in mid-upload hides the reason.
      if (file.size > Number(form.dataset.limit)) refusals.push(`${file.name} is over the limit`);
      else
        await call(route + encodeURIComponent(file.name), { method: "PUT", body: file }).catch(({ message }) =>
          refusals.push(message),
        );
    }
    if (refusals.length > 0) throw new Error(refusals.join(". "));
    return {};
  },
};

/** @param {ParentNode} within @returns {NodeListOf<HTMLInputElement>} */
const controls = (within) => within.querySelectorAll("input[name], textarea[name], select[name]");

/** @param {HTMLFormElement} form */
function fieldsOf(form) {
  /** @type {Fields} */
  const fields = JSON.parse(form.dataset.typedFor ?? form.dataset.fields ?? "{}");
  const choices = "withChoice" in form.dataset ? document.querySelectorAll("[data-choice]") : [];
  for (const { name, value, type, checked, dataset } of [form, ...choices].flatMap((part) => [...controls(part)])) {
    if (type === "checkbox") fields[name] = checked;
    else if (dataset.kind === "list") fields[name] = value.split(/[,\s]+/).filter(Boolean);
    else if (value) fields[name] = value;
  }
  return fields;
}

/** @param {HTMLFormElement} form @param {boolean} isBusy */
function setBusy(form, isBusy) {
  form.ariaBusy = isBusy ? "true" : null;
  for (const control of controls(form)) control.readOnly = isBusy;
}

/** The forms that await the server's answer. Their regions are not replaced until it has come. */
const sending = new Set();

/** @param {HTMLFormElement} form @param {string} route */
async function submit(form, route) {
  const verdict = form.querySelector("output");
  if (!verdict || form.ariaBusy) return;
  setBusy(form, true);
  sending.add(form);
  verdict.className = verdict.textContent = "";
  try {
    const answer = await flows[form.dataset.flow ?? "plain"](form, route, fieldsOf(form));
    const next = form.dataset.then?.replace("{id}", String(answer.id));
    form.reset();
    delete form.dataset.typedFor;
    if (answer.committed === false) {
      const cause = answer.cause ?? "It waits for the remote.";
      verdict.textContent = `This is not committed yet. The daemon keeps it, so do not send it again. ${cause}`;
    } else if (next === "") location.reload();
    else if (next) location.assign(next);
    else verdict.textContent = form.dataset.done ?? "";
  } catch (error) {
    verdict.className = "error";
    verdict.textContent = (error instanceof Error ? error.message : String(error)).replaceAll("`", "");
    if (error instanceof Refusal) {
      // The refusal has said what is there now, so the next press is for that.
      form.dataset.refused = form.dataset.typedFor ?? form.dataset.fields ?? "";
      delete form.dataset.typedFor;
    }
  }
  sending.delete(form);
  if (sent.size > 0) await refresh();
  setBusy(form, false);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form instanceof HTMLFormElement && form.dataset.post) {
    event.preventDefault();
    if (!event.submitter?.ariaDisabled) submit(form, form.dataset.post);
  }
});

document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey) && target instanceof HTMLTextAreaElement) target.form?.requestSubmit();
});

/** @type {Map<Element, EventSource>} */
const streams = new Map();

/** @param {string} tag @param {string} text @param {string} className */
const element = (tag, text, className = "") =>
  Object.assign(document.createElement(tag), { textContent: text, className });

/** @param {{at: string, kind: string, text: string}} entry */
function logLine({ at, kind, text }) {
  const line = element("div", "", kind);
  const lines = text.split("\n");
  const body = element("div", lines.slice(0, FOLDED_LINES).join("\n"));
  if (lines.length > FOLDED_LINES) {
    const rest = body.appendChild(document.createElement("details"));
    rest.append(element("summary", `${lines.length - FOLDED_LINES} more lines`), lines.slice(FOLDED_LINES).join("\n"));
    rest.open = kind !== "output";
  }
  line.append(element("span", new Date(at).toTimeString().slice(0, 8)), body);
  return line;
}

/** @param {HTMLElement} log */
function follow(log) {
  const stream = new EventSource(log.dataset.stream ?? "");
  streams.set(log, stream);
  /** @type {HTMLElement[]} */
  let waiting = [];
  const flush = () => {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    log.append(...waiting.slice(-MOST_LOG_LINES));
    if (waiting.length > MOST_LOG_LINES || log.childElementCount > MOST_LOG_LINES) log.classList.add("cut");
    while (log.childElementCount > MOST_LOG_LINES) log.firstElementChild?.remove();
    waiting = [];
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  };
  stream.addEventListener("start", ({ data }) => {
    waiting = [];
    log.replaceChildren();
    log.classList.toggle("cut", JSON.parse(data).skipped_bytes > 0);
  });
  stream.addEventListener("message", ({ data }) => {
    if (waiting.push(logLine(JSON.parse(data))) === 1) requestAnimationFrame(flush);
  });
  stream.addEventListener("end", () => {
    stream.close();
    log.classList.add("ended");
  });
}

/** Each live region as the server last sent it. */
const sent = new Map([...document.querySelectorAll(".live")].map((region) => [region.id, region.outerHTML]));
let isRefreshing = false;
let isBehind = false;

/** @param {ParentNode} within @returns {NodeListOf<HTMLFormElement>} */
const forms = (within) => within.querySelectorAll("form[data-post]");

/** @param {HTMLFormElement} form */
const typedIn = (form) =>
  [...controls(form)].filter(({ type, value, defaultValue }) => /^text/.test(type) && value !== defaultValue);

/**
 * Forms that left the page with something typed in them, by route, each with the notice that shows that text.
 * @type {Map<string | undefined, {form: HTMLFormElement, notice: HTMLElement}>}
 */
const unsent = new Map();

/** Moves all that a person has entered in a form to its successor. @param {HTMLFormElement} old @param {HTMLFormElement} fresh */
function carryOver(old, fresh) {
  const typed = typedIn(old);
  for (const control of controls(old)) {
    const twin = [...controls(fresh)].find(({ name }) => name === control.name);
    if (!twin) continue;
    if (control.type === "checkbox" && control.checked !== control.defaultChecked) twin.checked = control.checked;
    if (typed.includes(control) || control instanceof HTMLSelectElement) twin.value = control.value;
  }
  const verdict = old.querySelector("output");
  if (verdict) fresh.querySelector("output")?.replaceWith(verdict);
  if (typed.length === 0) return;
  fresh.closest("details")?.setAttribute("open", "");
  const typedFor = old.dataset.typedFor ?? old.dataset.fields;
  if ("pinned" in fresh.dataset && typedFor !== fresh.dataset.fields && typedFor !== old.dataset.refused) {
    fresh.dataset.typedFor = typedFor;
    if (verdict) verdict.textContent = "You began to type this before what is above had appeared.";
  }
}

/** Shows what was typed in a form that has left the page, and why it was refused. @param {HTMLFormElement} form */
function keepUnsent(form) {
  const typed = typedIn(form);
  const refusal = form.querySelector("output.error")?.textContent;
  if (typed.length === 0 && !refusal) return;
  const notice = element("div", "", "notice");
  notice.role = "alert";
  const dismiss = element("button", "Dismiss");
  dismiss.addEventListener("click", () => {
    notice.remove();
    if (unsent.get(form.dataset.post)?.form === form) unsent.delete(form.dataset.post);
  });
  notice.append(element("p", refusal || "The page has moved on, and this was not sent."), dismiss);
  for (const { value } of typed) {
    notice.append(Object.assign(document.createElement("textarea"), { value, readOnly: true, ariaLabel: "Not sent" }));
  }
  document.getElementById("unsent")?.append(notice);
  delete form.dataset.refused;
  if (typed.length > 0) unsent.set(form.dataset.post, { form, notice });
}

/** @param {Element} region @param {Element} fresh */
function keepDrafts(region, fresh) {
  const successors = [...forms(fresh)];
  for (const form of successors) {
    const earlier = unsent.get(form.dataset.post);
    if (!earlier) continue;
    carryOver(earlier.form, form);
    earlier.notice.remove();
    unsent.delete(form.dataset.post);
  }
  for (const old of forms(region)) {
    const index = successors.findIndex((form) => form.dataset.post === old.dataset.post);
    if (index < 0) keepUnsent(old);
    else carryOver(old, successors.splice(index, 1)[0]);
  }
}

/** @param {Element} fresh @param {Element} focused */
function restoreFocus(fresh, focused) {
  if (focused instanceof HTMLInputElement || focused instanceof HTMLTextAreaElement) {
    const form = [...forms(fresh)].find(({ dataset }) => dataset.post === focused.form?.dataset.post);
    const twin = form && [...controls(form)].find(({ name }) => name === focused.name);
    twin?.focus({ preventScroll: true });
    if (focused.selectionStart !== null) twin?.setSelectionRange(focused.selectionStart, focused.selectionEnd);
    return;
  }
  /** @type {HTMLElement[]} */ ([...fresh.querySelectorAll("a, button, summary, select, [tabindex]")])
    .find((twin) => twin.outerHTML === focused.outerHTML)
    ?.focus();
}

/** @param {Element} region @param {Element} fresh */
function replace(region, fresh) {
  if (sent.get(region.id) === fresh.outerHTML || [...sending].some((form) => region.contains(form))) return;
  sent.set(region.id, fresh.outerHTML);
  for (const { id } of region.querySelectorAll("details[id][open]"))
    fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  region.replaceWith(fresh);
  keepDrafts(region, fresh);
  if (focused) restoreFocus(fresh, focused);
  if (fresh.hasAttribute("data-follow")) fresh.lastElementChild?.scrollIntoView({ block: "start" });
}

/** The buttons of the live regions, each with words that say what it does and where it is. */
function placedButtons() {
  return [...document.querySelectorAll(".live form[data-post] button")].map((button) => {
    const { post, fields } = button.closest("form")?.dataset ?? {};
    const { x, y } = button.getBoundingClientRect();
    return { button, place: [post, fields, button.textContent, Math.round(x), Math.round(y)].join(" ") };
  });
}

/** @param {ReturnType<typeof placedButtons>} before */
function settleButtons(before) {
  const settled = new Set(before.filter(({ button }) => !button.ariaDisabled).map(({ place }) => place));
  const unchanged = new Map(before.map(({ button, place }) => [button, place]));
  for (const { button, place } of placedButtons()) {
    if (settled.has(place) || unchanged.get(button) === place) continue;
    button.ariaDisabled = "true";
    setTimeout(() => {
      button.ariaDisabled = null;
    }, SETTLE_MS);
  }
}

async function refresh() {
  isBehind = isRefreshing;
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    const response = await fetch(document.querySelector("[data-from]")?.getAttribute("data-from") ?? location.href);
    document.getElementById("signed-out")?.toggleAttribute("hidden", response.status !== 401);
    if (response.status === 401) document.getElementById("offline")?.setAttribute("hidden", "");
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const isGone = response.status === 404;
    const buttons = placedButtons();
    for (const region of document.querySelectorAll(".live")) {
      const fresh = page.getElementById(region.id);
      if (fresh) replace(region, fresh);
      else if (isGone) {
        replace(region, /** @type {Element} */ (region.cloneNode()));
        document.getElementById("gone")?.removeAttribute("hidden");
      }
    }
    if (response.ok) document.getElementById("gone")?.setAttribute("hidden", "");
    settleButtons(buttons);
  } catch {
    // The stream of changes says that the daemon is gone, and asks again when it is back.
  }
  dress();
  setTimeout(() => {
    isRefreshing = false;
    if (isBehind) refresh();
  }, 150);
}

function listen() {
  const changes = new EventSource("/api/v1/events");
  streams.set(document.body, changes);
  /** @param {boolean} isGone */
  const note = (isGone) => document.getElementById("offline")?.toggleAttribute("hidden", !isGone);
  changes.addEventListener("change", () => {
    note(false);
    refresh();
  });
  changes.addEventListener("error", () => {
    note(true);
    // A browser gives up for good on an error from a proxy.
    if (changes.readyState === EventSource.CLOSED) setTimeout(refresh, 3000);
  });
}

/** Opens the streams that the page needs now, and closes the rest: a browser has only six for all of its tabs. */
function dress() {
  for (const [owner, stream] of streams) {
    if (document.hidden || !owner.isConnected || stream.readyState === EventSource.CLOSED) {
      stream.close();
      streams.delete(owner);
    }
  }
  if (document.hidden) return;
  if (sent.size > 0 && !streams.has(document.body) && document.getElementById("signed-out")?.hidden) listen();
  for (const log of document.querySelectorAll(".log:not(.ended)")) {
    if (log instanceof HTMLElement && !streams.has(log)) follow(log);
  }
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

const address = document.querySelector("[data-address]")?.getAttribute("data-address");
if (address) history.replaceState(null, "", address + location.hash);

document.addEventListener("visibilitychange", dress);
dress();
