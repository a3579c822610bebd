// Sends a form's files one at a time, and shows how far each has come.

import { messageOf } from "./api.js";

/**
 * Reports all that failed, by name, once the others have been sent.
 * @param {HTMLFormElement} form
 * @param {string} route
 */
export async function upload(form, route) {
  const status = form.querySelector("output");
  const failures = [];
  for (const file of form.querySelector("input")?.files ?? []) {
    try {
      // The size is checked here too, because a browser that is refused in mid-upload hides the reason.
      if (file.size > Number(form.dataset.limit)) throw new Error("it is over the limit");
      await put(route + encodeURIComponent(file.name), file, (percent) => {
        status?.replaceChildren(`Sending ${file.name}: ${percent}%`);
      });
    } catch (error) {
      failures.push(`${file.name} was not stored: ${messageOf(error)}`);
    }
  }
  if (failures.length > 0) throw new Error(failures.join(". "));
  return {};
}

/**
 * `fetch` reports no progress.
 * @param {string} address
 * @param {File} file
 * @param {(percent: number) => void} showProgress
 * @returns {Promise<void>}
 */
function put(address, file, showProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("PUT", address);
    request.responseType = "json";
    request.upload.addEventListener("progress", (event) => {
      showProgress(Math.floor((100 * event.loaded) / Math.max(event.total, 1)));
    });
    request.addEventListener("error", () => reject(new Error("the daemon does not answer")));
    request.addEventListener("load", () => {
      const { error = `the server answers ${request.status}`, hint } = request.response ?? {};
      if (request.status === 200) resolve();
      else reject(new Error(hint ? `${error}; ${hint}` : error));
    });
    request.send(file);
  });
}
