// Tells the user what an action did.

import { byId, create, on } from "./dom.js";

/** @typedef {{ notice: string, warnings: string[], location: string | null }} Done */

const TOAST_TIME = 6000;
/** A long notice stays for this many milliseconds for each of its characters. */
const READING_TIME = 70;
/** Where a reply waits while the next page loads. */
const CARRIED = "leveret-notice";

/**
 * Good news goes away by itself. Anything else stays until it is dismissed.
 * @param {"good" | "warning" | "bad"} tone
 * @param {string[]} paragraphs
 * @returns {HTMLElement}
 */
export function toast(tone, paragraphs) {
  const [element, text] = [create("div", "", `toast ${tone}`), create("div", "")];
  text.append(...paragraphs.map((paragraph) => create("p", paragraph)));
  element.append(text);
  if (tone === "good")
    setTimeout(() => element.remove(), Math.max(TOAST_TIME, READING_TIME * paragraphs.join().length));
  else element.append(create("button", "Dismiss"));
  const same = [...byId("toasts").children].find((each) => each.isEqualNode(element));
  same?.remove();
  return byId("toasts").appendChild(element);
}

/**
 * @param {Done} done
 * @returns {void}
 */
export function announce({ notice, warnings }) {
  toast(warnings.length ? "warning" : "good", [notice, ...warnings].filter(Boolean));
}

/**
 * @param {Done} done
 * @returns {void}
 */
export function announceOnNextPage(done) {
  sessionStorage.setItem(CARRIED, JSON.stringify(done));
}

/** @returns {void} */
export function handleNotices() {
  on("click", ".toast button", HTMLElement, (button) => {
    button.closest(".toast")?.remove();
    document.getElementById("main")?.focus({ preventScroll: true });
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !document.querySelector("dialog[open]")) byId("toasts").lastChild?.remove();
  });
  const carried = sessionStorage.getItem(CARRIED);
  sessionStorage.removeItem(CARRIED);
  if (carried) announce(JSON.parse(carried));
}
