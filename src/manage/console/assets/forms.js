// Opens dialogs, asks before anything is destroyed, and sends forms without leaving the page.

import { byId, create, on, reasonOf } from "./dom.js";
import { refresh, swap } from "./live.js";

/** @typedef {{ notice: string, is_warning: boolean, location: string | null }} Done */

const TOAST_TIME = 6000;
const TYPING_PAUSE = 250;
/** Where a notice waits while the next page loads. */
const CARRIED = "leveret-notice";

/**
 * @param {string} text
 * @param {string} tone
 * @returns {void}
 */
function toast(text, tone) {
  const element = byId("toasts").appendChild(create("p", text, tone));
  setTimeout(() => element.remove(), TOAST_TIME);
}

/**
 * @param {Done} done
 * @returns {void}
 */
function announce(done) {
  toast(done.notice, done.is_warning ? "warning" : "good");
}

/**
 * @param {HTMLFormElement} form
 * @returns {URLSearchParams}
 */
function fieldsOf(form) {
  const entries = [...new FormData(form)];
  return new URLSearchParams(entries.flatMap(([name, value]) => (typeof value === "string" ? [[name, value]] : [])));
}

/**
 * Offers only the fields that suit the type that is chosen.
 * @param {HTMLFormElement} form
 * @returns {void}
 */
function matchType(form) {
  const type = fieldsOf(form).get("type");
  for (const fieldset of form.querySelectorAll("fieldset")) {
    fieldset.disabled = !!type && fieldset.dataset.types?.split(" ").includes(type) === false;
  }
}

/**
 * @param {HTMLElement} button
 * @returns {void}
 */
function openDialog(button) {
  const dialog = byId(button.dataset.open ?? "");
  const form = dialog.querySelector("form");
  if (!(dialog instanceof HTMLDialogElement && form)) return;
  for (const [name, value] of Object.entries(JSON.parse(button.dataset.fill ?? "{}"))) {
    Object.assign(form.elements.namedItem(name) ?? {}, { value });
  }
  matchType(form);
  form.querySelector(".failure")?.replaceChildren();
  dialog.showModal();
}

/**
 * @param {string} verb
 * @param {string} consequence
 * @returns {Promise<boolean>}
 */
function confirm(verb, consequence) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  byId("confirm-title").textContent = `${verb}?`;
  byId("confirm-text").textContent = consequence;
  byId("confirm-yes").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/**
 * A file is sent as the body, with the other fields in the address.
 * @param {HTMLFormElement} form
 * @param {string} action
 * @returns {Promise<Done>}
 */
async function post(form, action) {
  const [file, fields] = [new FormData(form).get("file"), fieldsOf(form)];
  const request = { method: "POST", headers: { "X-Leveret": "action" }, body: file ?? fields };
  const response = await fetch(file ? `${action}?${fields}` : action, request).catch(() => {
    throw new Error("The broker cannot be reached. Check whether this was done before you try again.");
  });
  if (!response.ok) throw new Error(await reasonOf(response));
  return response.json();
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {Promise<void>}
 */
async function act(form, button) {
  // Read before asking, so that no live update can change what is being confirmed.
  const [action, consequence, failure] = [form.action, form.dataset.confirm, form.querySelector(".failure")];
  if (form.ariaBusy || (consequence && !(await confirm(button?.textContent ?? "Go on", consequence)))) return;
  form.ariaBusy = "true";
  failure?.replaceChildren();
  try {
    const done = await post(form, action);
    form.closest("dialog")?.close();
    if (done.location) {
      sessionStorage.setItem(CARRIED, JSON.stringify(done));
      return location.assign(done.location);
    }
    if (!form.closest("[data-repeated]")) form.reset();
    await refresh();
    announce(done);
  } catch (error) {
    const reason = error instanceof Error ? error.message : String(error);
    if (failure && form.checkVisibility()) failure.replaceChildren(reason);
    else toast(reason, "bad");
  } finally {
    form.ariaBusy = null;
  }
}

/**
 * @param {HTMLFormElement} form
 * @returns {void}
 */
function search(form) {
  const url = new URL(`${form.action}?${fieldsOf(form)}`);
  const isSamePage = url.pathname === location.pathname;
  if (isSamePage) swap(url);
  else location.assign(url);
}

/** @returns {void} */
export function handleForms() {
  let typing = 0;
  on("click", "[data-open]", HTMLElement, openDialog);
  on("click", "[data-close]", HTMLElement, (button) => button.closest("dialog")?.close());
  on("change", "dialog form", HTMLFormElement, matchType);
  on("input", "form[data-auto]", HTMLFormElement, (form) => {
    clearTimeout(typing);
    typing = window.setTimeout(search, TYPING_PAUSE, form);
  });
  on("submit", "form:not([data-plain], [method=dialog])", HTMLFormElement, (form, event) => {
    event.preventDefault();
    clearTimeout(typing);
    if (form.method === "post") act(form, event.submitter);
    else search(form);
  });

  const carried = sessionStorage.getItem(CARRIED);
  sessionStorage.removeItem(CARRIED);
  if (carried) announce(JSON.parse(carried));
}
