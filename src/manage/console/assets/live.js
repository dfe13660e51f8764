// Keeps the page current by fetching it again, and says so when that fails.

import { byId, create, keepingFocus } from "./dom.js";
import { morph } from "./morph.js";
import { reasonOf } from "./requests.js";

const PERIOD = 2000;
const MAX_PAUSE = 10_000;
/** An update that takes this long is said to be late. */
const LATE = 8000;
/** A node of a cluster can hold a request through a whole election. */
const POLL_TIMEOUT = 30_000;
/** The pause is at least this many times as long as the last update took, so a large broker is not kept busy. */
const RESTRAINT = 4;
/** How long a click waits for an update that it would like to show. */
const MAX_WAIT = 1500;

let timer = 0;
/** The path and query that the page is for. */
let address = location.pathname + location.search;
/** An update that the user asked for has not been shown yet, so the next one takes its place. */
let isOwed = false;
/** The fields have yet to follow a step back or forward. */
let isReturning = false;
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
  keepingFocus(() => morph(byId("app"), fresh, isUnasked, isPartial));
  if (isReturning) resetFields();
  isOwed = false;
  isReturning = false;
  report();
}

/**
 * Fetches the page again, and goes on doing so.
 * @param {boolean} [isPoll] By the clock, not because the user did something.
 * @returns {Promise<void>}
 */
export async function refresh(isPoll = false) {
  isOwed ||= !isPoll;
  const isUnasked = !isOwed;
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
    if (!(isPoll && document.hidden)) {
      const signal = isPoll ? AbortSignal.any([own, AbortSignal.timeout(POLL_TIMEOUT)]) : own;
      const headers = { "X-Leveret": isPartial ? "poll" : "page" };
      await show(await fetch(location.href, { headers, signal }), isUnasked, isPartial);
      pause = Math.max(PERIOD, RESTRAINT * (performance.now() - began));
      document.dispatchEvent(new Event("refreshed"));
    }
  } catch {
    if (!own.aborted) report("The broker cannot be reached. What you see is out of date. Trying again…");
  }
  clearTimeout(late);
  if (!own.aborted) timer = window.setTimeout(refresh, Math.min(pause, MAX_PAUSE), true);
}

/**
 * Updates the page now, but does not wait long for a broker that is slow.
 * @param {boolean} [isPoll] Leaves the parts marked `data-still` as they are.
 * @returns {Promise<unknown>}
 */
export function catchUp(isPoll = true) {
  return Promise.race([refresh(isPoll), new Promise((resolve) => setTimeout(resolve, MAX_WAIT))]);
}

/**
 * Whether `url` only goes on with the text that was being typed in a field, or takes some of it back.
 * @param {URL} url
 * @param {string | undefined} field
 * @returns {boolean}
 */
function continuesTyping(url, field) {
  if (field === undefined || history.state?.typedIn !== field) return false;
  const [before, after] = [location.search, url.search].map((query) => new URLSearchParams(query).get(field));
  return !!before && !!after && (after.startsWith(before) || before.startsWith(after));
}

/**
 * Goes to another address of the same page, without loading it anew.
 * @param {URL} url
 * @param {string} [typedIn] The field that is being typed in. One text is one step for Back, not one for each letter.
 * @returns {Promise<void>}
 */
export function swap(url, typedIn) {
  const isSameStep = url.href === location.href || continuesTyping(url, typedIn);
  history[isSameStep ? "replaceState" : "pushState"]({ typedIn }, "", url);
  address = url.pathname + url.search;
  isReturning = false;
  return refresh();
}

/**
 * Makes the fields say what the page shows. A browser would bring back what was last chosen in them.
 * @returns {void}
 */
function resetFields() {
  for (const form of document.querySelectorAll("#app form")) HTMLFormElement.prototype.reset.call(form);
}

/** @returns {void} */
function followHistory() {
  // A link within the page changes only the fragment.
  if (address === location.pathname + location.search) return;
  address = location.pathname + location.search;
  history.replaceState(null, "");
  isReturning = true;
  refresh();
}

/** @returns {void} */
export function keepCurrent() {
  timer = window.setTimeout(refresh, PERIOD, true);
  addEventListener("popstate", followHistory);
  addEventListener("pageshow", (event) => {
    const [load] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
    if (event.persisted || load?.type === "back_forward") resetFields();
    if (event.persisted) refresh();
  });
  document.addEventListener("visibilitychange", () => document.hidden || refresh(true));
}
