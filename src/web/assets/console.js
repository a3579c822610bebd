// The console's only script: it sends forms to the API, follows logs, and keeps live regions up to date.
// Text from a log or an error is only ever set as text.

/** @typedef {Record<string, unknown>} Fields */
/** @typedef {(form: HTMLFormElement, route: string, fields: Fields) => Promise<Fields>} Flow */

const MOST_LOG_LINES = 2000;
const FOLDED_LINES = 12;

/** @param {string} route @param {RequestInit} request @returns {Promise<Fields>} */
async function call(route, request) {
  const response = await fetch(route, request).catch(() => {
    throw new Error("the daemon does not answer; what you typed is still here");
  });
  const answer = await response.json().catch(() => ({ error: `the server answers ${response.status}` }));
  if (!response.ok) throw new Error([answer.error, answer.hint].filter(Boolean).join("; "));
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
  const fields = JSON.parse(form.dataset.fields ?? "{}");
  for (const { name, value, type, checked, dataset } of controls(form)) {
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

/** @param {HTMLFormElement} form @param {string} route */
async function submit(form, route) {
  const verdict = form.querySelector("output");
  if (!verdict || form.ariaBusy) return;
  setBusy(form, true);
  verdict.className = verdict.textContent = "";
  try {
    const answer = await flows[form.dataset.flow ?? "plain"](form, route, fieldsOf(form));
    const next = form.dataset.then?.replace("{id}", String(answer.id));
    form.reset();
    if (answer.committed === false) {
      verdict.textContent = "Trunk cannot be moved just now. The daemon keeps this, and its log says why.";
    } else if (next === "") location.reload();
    else if (next) location.assign(next);
    else {
      verdict.textContent = form.dataset.done ?? "";
      await refresh();
    }
  } catch (error) {
    verdict.className = "error";
    verdict.textContent = (error instanceof Error ? error.message : String(error)).replaceAll("`", "");
  }
  setBusy(form, false);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form instanceof HTMLFormElement && form.dataset.post) {
    event.preventDefault();
    submit(form, form.dataset.post);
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

/** @param {Element} region @param {Element} fresh */
function replace(region, fresh) {
  // What somebody has typed is never thrown away.
  const typed = [...controls(region)].filter(
    ({ type, value, defaultValue }) => /^text/.test(type) && value !== defaultValue,
  );
  if (typed.length > 0 || sent.get(region.id) === fresh.outerHTML) return;
  sent.set(region.id, fresh.outerHTML);
  for (const { id } of region.querySelectorAll("details[id][open]"))
    fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  const focusable = "a, button, summary, input, textarea, select, [tabindex]";
  const focused = region.contains(document.activeElement) ? document.activeElement?.outerHTML : undefined;
  region.replaceWith(fresh);
  /** @type {HTMLElement[]} */ ([...fresh.querySelectorAll(focusable)])
    .find((twin) => twin.outerHTML === focused)
    ?.focus();
  if (fresh.hasAttribute("data-follow")) fresh.lastElementChild?.scrollIntoView({ block: "start" });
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
    for (const region of document.querySelectorAll(".live")) {
      const fresh = page.getElementById(region.id);
      if (fresh) replace(region, fresh);
    }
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

document.addEventListener("visibilitychange", dress);
dress();
