// Keeps the page current by fetching it again, and says so when that fails.

import { byId, create, reasonOf } from "./dom.js";
import { morph } from "./morph.js";

const PERIOD = 2000;
const MAX_PAUSE = 10_000;
/** An update that takes this long is said to be late. */
const LATE = 8000;
/** A node of a cluster can hold a request through a whole election. */
const POLL_TIMEOUT = 30_000;
/** The pause is at least this many times as long as the last update took, so a large broker is not kept busy. */
const RESTRAINT = 4;

let timer = 0;
let latest = new AbortController();

/**
 * @param {...(string | Node)} notice Nothing, to take the notice away.
 * @returns {void}
 */
function report(...notice) {
  const outage = byId("outage");
  const text = notice.map((part) => (typeof part === "string" ? part : part.textContent)).join("");
  if (outage.textContent !== text) outage.replaceChildren(...notice);
  outage.hidden = notice.length === 0;
}

/**
 * @param {Response} response
 * @param {boolean} isUnasked
 * @param {boolean} isPartial
 * @returns {Promise<void>}
 */
async function show(response, isUnasked, isPartial) {
  if (response.status === 401) {
    if (document.getElementById("waiting")) return location.reload();
    const link = Object.assign(create("a", "Log in again"), { href: location.pathname + location.search });
    return report("Your session has ended. ", link);
  }
  // A page that says what the problem is needs no notice about it.
  const isSaid = document.querySelector("#problem, #waiting") !== null;
  if (!response.ok) return isSaid ? report() : report(await reasonOf(response));
  if (isSaid) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("app");
  if (!fresh) return report("Something other than the broker answered.");
  morph(byId("app"), fresh, isUnasked, isPartial);
  report();
}

/**
 * Fetches the page again, and goes on doing so.
 * @param {boolean} [isUnasked] By the clock, not because the user did something.
 * @returns {Promise<void>}
 */
export async function refresh(isUnasked = false) {
  clearTimeout(timer);
  latest.abort();
  latest = new AbortController();
  const [own, began] = [latest.signal, performance.now()];
  const isPartial = isUnasked && !document.querySelector("[data-awaiting]");
  const late = setTimeout(() => {
    if (byId("outage").hidden) report("The broker is slow to answer. What you see is out of date.");
  }, LATE);
  let pause = PERIOD;
  try {
    if (!(isUnasked && document.hidden)) {
      const signal = isUnasked ? AbortSignal.any([own, AbortSignal.timeout(POLL_TIMEOUT)]) : own;
      const headers = { "X-Leveret": isPartial ? "poll" : "page" };
      await show(await fetch(location.href, { headers, signal }), isUnasked, isPartial);
      pause = Math.max(PERIOD, RESTRAINT * (performance.now() - began));
    }
  } catch {
    if (!own.aborted) report("The broker cannot be reached. What you see is out of date. Trying again…");
  }
  clearTimeout(late);
  if (!own.aborted) timer = window.setTimeout(refresh, Math.min(pause, MAX_PAUSE), true);
}

/**
 * Goes to another address of the same page, without loading it anew.
 * @param {URL} url
 * @returns {Promise<void>}
 */
export function swap(url) {
  history.replaceState(null, "", url);
  return refresh();
}

/** @returns {void} */
export function keepCurrent() {
  timer = window.setTimeout(refresh, PERIOD, true);
}
