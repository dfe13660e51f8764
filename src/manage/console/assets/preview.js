// Shows what a dialog's form would do, and keeps it from being sent until that has been shown.

import { create, TYPING_PAUSE } from "./dom.js";
import { morph } from "./morph.js";
import { fieldsOf, fileOf, post, reasonOf } from "./requests.js";

/** A larger file is sent when the fields change, but not again at each poll. */
const MAX_POLLED_FILE = 1024 * 1024;
const TIMEOUT = 60_000;
/** The statuses that judge the fields. After any other failure, nothing is known of what the form would do. */
const VERDICTS = new Set([200, 400, 403, 404, 409, 412, 413]);

export class Preview {
  #form;
  #output;
  /** @type {string | null} The fields that the preview on show is for. */
  #shown = null;
  /** @type {string | null} The fields of the request that is planned or under way. */
  #asked = null;
  #request = new AbortController();
  #timer = 0;
  #listening = new AbortController();

  /**
   * @param {HTMLFormElement} form
   * @param {HTMLElement} output
   */
  constructor(form, output) {
    this.#form = form;
    this.#output = output;
    const { signal } = this.#listening;
    for (const type of ["input", "change"]) form.addEventListener(type, () => this.#fieldsChanged(), { signal });
    this.#load();
  }

  /** @returns {boolean} */
  get isCurrent() {
    return this.#shown === this.#fields();
  }

  /** @returns {boolean} Whether the form has to wait for it. */
  get isAwaited() {
    return !this.isCurrent && !this.#output.hasAttribute("data-optional");
  }

  /** @returns {void} */
  poll() {
    const isCostly = (fileOf(this.#form)?.size ?? 0) > MAX_POLLED_FILE;
    if (this.#asked === null && !this.#form.ariaBusy && !(isCostly && this.isCurrent)) this.#load();
  }

  /** @returns {void} */
  stop() {
    this.#listening.abort();
    this.#cancel();
  }

  /** @returns {void} */
  #cancel() {
    clearTimeout(this.#timer);
    this.#request.abort();
    this.#asked = null;
  }

  /** @returns {string} */
  #fields() {
    const [fields, file] = [fieldsOf(this.#form), fileOf(this.#form)];
    // The preview itself can set this one.
    fields.delete("version");
    return JSON.stringify([`${fields}`, file?.name, file?.size, file?.lastModified]);
  }

  /** @returns {void} */
  #fieldsChanged() {
    if (this.#fields() === (this.#asked ?? this.#shown)) return;
    this.#cancel();
    this.#asked = this.#fields();
    this.#timer = window.setTimeout(() => this.#load(), TYPING_PAUSE);
    this.#mark();
  }

  /** @returns {void} */
  #mark() {
    const isStale = this.isCurrent ? null : "true";
    this.#output.ariaBusy = isStale;
    Object.assign(this.#form.querySelector("footer .primary") ?? {}, { ariaDisabled: this.isAwaited ? "true" : null });
  }

  /** @returns {Promise<void>} */
  async #load() {
    this.#request = new AbortController();
    const [own, fields, fresh] = [this.#request.signal, this.#fields(), this.#output.cloneNode()];
    if (!(fresh instanceof Element)) return;
    this.#asked = fields;
    this.#mark();
    let isKnown = false;
    try {
      const signal = AbortSignal.any([own, AbortSignal.timeout(TIMEOUT)]);
      const response = await post(this.#form, this.#output.dataset.preview ?? "", signal);
      // A form that is not filled in yet is no mistake, and the browser does not send it.
      const isUnfinished = VERDICTS.has(response.status) && this.#form.matches(":invalid");
      if (response.ok) fresh.innerHTML = await response.text();
      else if (!isUnfinished) fresh.append(create("p", await reasonOf(response), "refusal"));
      isKnown = VERDICTS.has(response.status);
    } catch {
      fresh.append(create("p", "The broker cannot be reached, so what this would do is not known.", "refusal"));
    }
    if (own.aborted) return;
    morph(this.#output, fresh, false, false);
    this.#shown = isKnown ? fields : null;
    this.#asked = null;
    this.#mark();
  }
}
