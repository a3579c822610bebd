// Small helpers for finding and making elements.

/**
 * The named inputs, text areas and selects. All have the properties of an input that the script uses.
 * @param {ParentNode} parent
 * @returns {HTMLInputElement[]}
 */
export function controlsIn(parent) {
  /** @type {NodeListOf<HTMLInputElement>} */
  const controls = parent.querySelectorAll("input[name], textarea[name], select[name]");
  return [...controls];
}

/**
 * The forms that the script sends.
 * @param {ParentNode} parent
 * @returns {HTMLFormElement[]}
 */
export function formsIn(parent) {
  /** @type {NodeListOf<HTMLFormElement>} */
  const forms = parent.querySelectorAll("form[data-post]");
  return [...forms];
}

/**
 * @param {string} tag
 * @param {string} text
 * @param {string} className
 */
export function createElement(tag, text = "", className = "") {
  const element = document.createElement(tag);
  element.textContent = text;
  element.className = className;
  return element;
}

/**
 * Shows or hides one of the notices that every page has.
 * @param {string} id
 * @param {boolean} isShown
 */
export function showNotice(id, isShown) {
  document.getElementById(id)?.toggleAttribute("hidden", !isShown);
}
