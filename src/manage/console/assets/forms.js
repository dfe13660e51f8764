// Sends forms without leaving the page.

import { awaitsPreview, closeSent } from "./dialogs.js";
import { on, TYPING_PAUSE } from "./dom.js";
import { catchUp, swap } from "./live.js";
import { announce, announceOnNextPage, toast } from "./notices.js";
import { fieldsOf, post, reasonOf } from "./requests.js";

/**
 * @param {HTMLFormElement} form
 * @returns {Promise<import("./notices.js").Done>}
 */
async function send(form) {
  const response = await post(form, form.getAttribute("action") ?? "").catch(() => {
    throw new Error("The broker cannot be reached. Check whether this was done before you try again.");
  });
  if (!response.ok) throw new Error(await reasonOf(response));
  return response.json();
}

/**
 * @param {HTMLFormElement} form
 * @returns {Promise<void>}
 */
async function act(form) {
  if (form.ariaBusy) return;
  // Enter in a field leads to the button, so that a second Enter sends the form once its preview is there.
  if (awaitsPreview()) return /** @type {HTMLElement} */ (form.querySelector("footer .primary")).focus();
  const [dialog, failure] = [form.closest("dialog"), form.querySelector(":scope > .failure")];
  /** @type {HTMLElement | undefined} */
  let unanswered;
  const warn = () => {
    unanswered = toast("warning", ["The request was sent already, and may still take effect. There is no answer yet."]);
  };
  dialog?.addEventListener("close", warn);
  form.ariaBusy = "true";
  failure?.replaceChildren();
  try {
    const done = await send(form).finally(() => {
      dialog?.removeEventListener("close", warn);
      unanswered?.remove();
      form.ariaBusy = null;
    });
    closeSent(form);
    // A late answer must not take the user away from another dialog.
    if (done.location && !document.querySelector("dialog[open]")) {
      announceOnNextPage(done);
      return location.assign(done.location);
    }
    await catchUp(false);
    announce(done);
  } catch (error) {
    const reason = error instanceof Error ? error.message : String(error);
    if (!(failure && dialog?.open)) toast("bad", [reason]);
    else if (form.querySelector(".refusal")?.textContent !== reason) failure.replaceChildren(reason);
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {string} [typedIn] The field that is being typed in.
 * @returns {void}
 */
function search(form, typedIn) {
  const url = new URL(`${form.action}?${fieldsOf(form)}`);
  const isSamePage = url.pathname === location.pathname;
  if (isSamePage) swap(url, typedIn);
  else location.assign(url);
}

/**
 * The name of a field that takes text.
 * @param {unknown} field
 * @returns {string | undefined}
 */
function textName(field) {
  const isText = field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement;
  return isText && field.matches(":read-write") ? field.name : undefined;
}

/** @returns {void} */
export function handleForms() {
  let typing = 0;
  on("input", "form[data-auto]", HTMLFormElement, (form, event) => {
    clearTimeout(typing);
    typing = window.setTimeout(search, TYPING_PAUSE, form, textName(event.target));
  });
  on("input", "dialog form", HTMLFormElement, (form) => form.querySelector(":scope > .failure")?.replaceChildren());
  on("submit", "form:not([data-plain])", HTMLFormElement, (form, event) => {
    event.preventDefault();
    clearTimeout(typing);
    if (form.method === "post") act(form);
    else search(form, form.matches("[data-auto]") ? textName(document.activeElement) : undefined);
  });
  addEventListener("popstate", () => clearTimeout(typing));
}
