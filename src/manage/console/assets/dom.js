// Small helpers that the other scripts share.

/** How long after the last key a field counts as typed. */
export const TYPING_PAUSE = 250;

/**
 * The element that every page has under `id`.
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * @param {string} tag
 * @param {string} text
 * @param {string} [className]
 * @returns {HTMLElement}
 */
export function create(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/**
 * Handles an event for whatever matches `selector`, now or after a live update.
 * @template {keyof DocumentEventMap} Type
 * @template {Element} Target
 * @param {Type} type
 * @param {string} selector
 * @param {new () => Target} kind
 * @param {(target: Target, event: DocumentEventMap[Type]) => unknown} handle
 * @returns {void}
 */
export function on(type, selector, kind, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target instanceof Element && event.target.closest(selector);
    if (target instanceof kind) handle(target, event);
  });
}

/**
 * If `change` removes the element that has the focus, the focus goes to a control near to where that was.
 * @param {() => void} change
 * @returns {void}
 */
export function keepingFocus(change) {
  const path = [];
  for (let element = document.activeElement; element; element = element.parentElement) path.push(element);
  change();
  if (path[0]?.isConnected !== false) return;
  const controls = (/** @type {Element} */ element) => [...element.querySelectorAll("a[href], button, input, summary")];
  const next = path
    .flatMap((element) => (element.isConnected ? controls(element) : []))
    .find((each) => each.checkVisibility());
  if (next instanceof HTMLElement) next.focus({ preventScroll: true });
}
