// Sends a form to the API, and shows how that went.

import { ApiError, messageOf, post } from "./api.js";
import { forgetComments, unsentComments } from "./comments.js";
import { controlsIn, createElement } from "./dom.js";
import { fixedFieldsOf, unpinAfterRefusal, unpinAfterSuccess } from "./drafts.js";
import { clearFieldErrors, showBesideField } from "./field-errors.js";
import { refresh } from "./live.js";
import { createPasskey, signChallenge } from "./passkeys.js";
import { formsBeingSent, hasLiveRegions } from "./regions.js";
import { forgetSavedDraft } from "./saved-drafts.js";
import { upload } from "./uploads.js";

/** @typedef {import("./api.js").Fields} Fields */

/**
 * @param {HTMLFormElement} form
 * @param {string} route
 */
export async function submitForm(form, route) {
  const status = form.querySelector("output");
  if (!status || form.ariaBusy) return;
  setBusy(form, true);
  formsBeingSent.add(form);
  status.className = "";
  status.textContent = "";
  clearFieldErrors(form);
  try {
    const reply = await send(form, route);
    form.reset();
    forgetSavedDraft(form);
    if ("comments" in form.dataset) forgetComments();
    unpinAfterSuccess(form);
    // A page that is being left needs no refresh.
    if (showSuccess(form, status, reply) === "leaving") {
      addEventListener("pagehide", () => setBusy(form, false), { once: true });
      formsBeingSent.delete(form);
      return;
    }
  } catch (error) {
    status.className = "error";
    status.textContent = messageOf(error).replaceAll("`", "");
    if (!showBesideField(form, messageOf(error))) status.scrollIntoView({ block: "nearest" });
    if (error instanceof ApiError) unpinAfterRefusal(form);
  }
  formsBeingSent.delete(form);
  if (hasLiveRegions()) await refresh();
  setBusy(form, false);
}

/**
 * @param {HTMLFormElement} form
 * @param {boolean} isBusy
 */
function setBusy(form, isBusy) {
  form.ariaBusy = isBusy ? "true" : null;
  for (const control of controlsIn(form)) {
    control.readOnly = isBusy;
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLOutputElement} status
 * @param {Fields} reply
 */
function showSuccess(form, status, reply) {
  const nextAddress = form.dataset.then?.replace(/\{(\w+)\}/, (_, name) => String(reply[name]));
  if (reply.committed === false) {
    const cause = reply.cause ?? "It waits for the remote.";
    status.textContent = `This is not committed yet. The daemon keeps it, so do not send it again. ${cause}`;
  } else if (reply.address) {
    const link = createElement("a", "Open the app");
    Object.assign(link, { href: reply.address, target: "_blank", rel: "noreferrer" });
    status.append(link);
  } else if (nextAddress === undefined) {
    status.textContent = form.dataset.done ?? "";
  } else if (nextAddress === "") {
    location.reload();
    return "leaving";
  } else {
    location.assign(nextAddress);
    return "leaving";
  }
  return "staying";
}

/**
 * @param {HTMLFormElement} form
 * @param {string} route
 * @returns {Promise<Fields>}
 */
async function send(form, route) {
  if ("needsNoComments" in form.dataset && unsentComments().length > 0) {
    throw new Error("you have comments on it; send it back with them, or remove them there");
  }
  switch (form.dataset.flow) {
    case "approve":
      return approve(route, fieldsOf(form));
    case "sign-in":
      return signIn(route);
    case "add-passkey":
      await post(`${route}/check`, {});
      return post(route, await createPasskey(form.dataset.user ?? ""));
    case "upload":
      return upload(form, route);
    default:
      return post(route, fieldsOf(form));
  }
}

/**
 * A control that is empty is left out, so that the server uses its default.
 * @param {HTMLFormElement} form
 */
function fieldsOf(form) {
  const controls = controlsIn(form);
  if ("withChoice" in form.dataset) {
    for (const choice of document.querySelectorAll("[data-choice]")) {
      controls.push(...controlsIn(choice));
    }
  }
  /** @type {Fields} */
  const fields = JSON.parse(fixedFieldsOf(form) ?? "{}");
  if ("comments" in form.dataset) fields.comments = unsentComments();
  for (const control of controls) {
    if (control.type === "checkbox") {
      fields[control.name] = control.checked;
    } else if (control.dataset.kind) {
      const items = control.value.split(control.dataset.kind === "words" ? /[,\s]+/ : ",");
      fields[control.name] = items.map((item) => item.trim()).filter((item) => item !== "");
    } else if (control.value !== "") {
      fields[control.name] = control.value;
    }
  }
  return fields;
}

/**
 * @param {string} route
 * @param {Fields} fields
 */
async function approve(route, fields) {
  const { at, challenge, credentials } = await post(`${route}/challenge`, fields);
  const assertion = await signChallenge(challenge, /** @type {string[]} */ (credentials));
  return post(route, { ...fields, at, assertion });
}

/** @param {string} route */
async function signIn(route) {
  // A browser has no passkeys for an IP address.
  if (["127.0.0.1", "[::1]"].includes(location.hostname)) {
    location.hostname = "localhost";
    throw new Error("passkeys work at localhost; press this again there");
  }
  const { challenge } = await post("/session/challenge", {});
  const assertion = await signChallenge(challenge);
  return post(route, { challenge, assertion });
}
