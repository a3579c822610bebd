// Requests to the daemon's API.

/** @typedef {Record<string, unknown>} Fields */

/** The server has answered with an error. Any other error means that it was not reached. */
export class ApiError extends Error {}

/**
 * @param {string} route
 * @param {RequestInit} options
 * @returns {Promise<Fields>}
 */
export async function request(route, options) {
  let response;
  try {
    response = await fetch(route, options);
  } catch {
    throw new Error("the daemon does not answer; what you typed is still here");
  }
  // A proxy's error is not JSON.
  const reply = await response.json().catch(() => ({ error: `the server answers ${response.status}` }));
  if (!response.ok) {
    throw new ApiError(reply.hint ? `${reply.error}; ${reply.hint}` : reply.error);
  }
  return reply;
}

/**
 * @param {string} route
 * @param {Fields} fields
 */
export function post(route, fields) {
  return request(route, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(fields),
  });
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
