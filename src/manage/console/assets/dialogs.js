// Opens dialogs. The page holds each as a template, which live updates keep current. What opens is a copy, so no
// update changes a field or the address that it is sent to, and closing it discards whatever was typed.

import { byId, on } from "./dom.js";
import { catchUp } from "./live.js";
import { morph } from "./morph.js";
import { Preview } from "./preview.js";
import { fieldsOf } from "./requests.js";

/** @type {{ dialog: HTMLDialogElement, opener: HTMLElement, template: HTMLTemplateElement, preview?: Preview } | null} */
let current = null;
/** @type {WeakMap<HTMLTemplateElement, HTMLDialogElement>} Dialogs that were sent, and open again as they were. */
const repeated = new WeakMap();

/**
 * The type of queue, exchange or policy that a form is for, as `data-types` names it.
 * @param {HTMLFormElement} form
 * @returns {string | null}
 */
function chosenType(form) {
  const fields = fieldsOf(form);
  const isOperator = fields.has("operator") || new URL(form.action).searchParams.has("operator");
  if (fields.has("apply_to")) return `${isOperator ? "operator-" : ""}${fields.get("apply_to")}`;
  const defaults = new Map(JSON.parse(form.querySelector("[data-defaults]")?.getAttribute("data-defaults") ?? "[]"));
  return fields.get("type") || defaults.get(fields.get("vhost"));
}

/**
 * Offers only the fields that suit the type that is chosen.
 * @param {HTMLFormElement} form
 * @returns {void}
 */
function matchType(form) {
  const type = chosenType(form);
  for (const fieldset of form.querySelectorAll("fieldset")) {
    fieldset.disabled = !!type && fieldset.dataset.types?.split(" ").includes(type) === false;
  }
}

/**
 * Copies in the fields of its card that the form asks for.
 * @param {HTMLFormElement} form
 * @param {Element} card
 * @returns {boolean} Whether they are filled in as they must be.
 */
function takeFields(form, card) {
  for (const name of form.dataset.takes?.split(" ") ?? []) {
    const source = card.querySelector(`[name="${name}"]:not([type=hidden])`);
    if (!(source instanceof HTMLInputElement || source instanceof HTMLSelectElement)) continue;
    if (!source.reportValidity()) return false;
    const files = source instanceof HTMLInputElement && source.files;
    const added = Object.assign(document.createElement("input"), {
      name,
      type: files ? "file" : "hidden",
      hidden: true,
    });
    Object.assign(
      form.elements.namedItem(name) ?? form.appendChild(added),
      files ? { files } : { value: source.value },
    );
  }
  return true;
}

/**
 * @param {HTMLElement} opener
 * @returns {Promise<void>}
 */
async function open(opener) {
  const template = opener.nextElementSibling;
  if (!(template instanceof HTMLTemplateElement)) return;
  const isEdit = template.content.querySelector("[name=version]") !== null;
  if (isEdit) await catchUp();
  if (current?.dialog.open) return;
  finish();
  const dialog = repeated.get(template) ?? document.importNode(template.content, true).querySelector("dialog");
  const form = dialog?.querySelector("form");
  repeated.delete(template);
  if (!(dialog && form && takeFields(form, opener.closest(".card") ?? byId("main")))) return;
  matchType(form);
  form.onchange = () => matchType(form);
  dialog.onclose = () => current?.dialog === dialog && !dialog.open && finish();
  // Everything outside a modal dialog is inert, and the outage bar can hold a link.
  form.prepend(byId("outage"));
  document.body.appendChild(dialog).showModal();
  const output = form.querySelector("[data-preview]");
  current = { dialog, opener, template };
  if (output instanceof HTMLElement) current.preview = new Preview(form, output);
  if (!isEdit && form.querySelector(".question")) catchUp();
}

/**
 * Removes the dialog that has closed.
 * @returns {void}
 */
function finish() {
  if (!current) return;
  const { dialog, opener, preview } = current;
  current = null;
  preview?.stop();
  document.body.prepend(byId("outage"));
  dialog.remove();
  if (document.activeElement !== document.body) return;
  (opener.isConnected ? opener : byId("main")).focus({ preventScroll: true });
}

/** @returns {void} */
function followBroker() {
  if (!current) return;
  const [shown, fresh] = [current.dialog, current.template.content].map((each) => each.querySelector(".question"));
  if (shown && fresh) morph(shown, document.importNode(fresh, true), false, false);
  current.preview?.poll();
}

/**
 * Whether the open dialog has yet to show the preview of its fields.
 * @returns {boolean}
 */
export function awaitsPreview() {
  return current?.preview?.isAwaited === true;
}

/**
 * Closes the dialog of a form that has done its work, if it is still open.
 * @param {HTMLFormElement} form
 * @returns {void}
 */
export function closeSent(form) {
  if (!current?.dialog.contains(form)) return;
  if (current.template.closest("[data-repeated]")) repeated.set(current.template, current.dialog);
  current.dialog.close();
  finish();
}

/** @returns {void} */
export function handleDialogs() {
  on("click", "[data-open]", HTMLElement, open);
  on("click", "[data-close]", HTMLElement, (button) => button.closest("dialog")?.close());
  document.addEventListener("refreshed", followBroker);
  for (const type of ["popstate", "pagehide"]) addEventListener(type, () => current?.dialog.close());
}
