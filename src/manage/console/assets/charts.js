// Shows a chart's values under the pointer, or where the arrow keys have moved to.

import { byId, create, on } from "./dom.js";

/** @typedef {{ end: number, step: number, unit: string, series: { label: string, values: number[] }[] }} Chart */

const DISTANCE = 14;
/** The share of a chart's width that an arrow key moves by. */
const KEY_STEP = 1 / 60;

/** How far along the focused chart the keys have moved. */
let share = 1;

/**
 * @param {Element} svg
 * @param {number} x
 * @param {number} y
 * @returns {void}
 */
function showValues(svg, x, y) {
  const tip = byId("tip");
  tip.hidden = false;
  /** @type {Chart} */
  const { end, step, unit, series } = JSON.parse(svg.getAttribute("data-chart") ?? "");
  const { left, width } = svg.getBoundingClientRect();
  const last = (series[0]?.values.length ?? 1) - 1;
  const index = Math.max(0, Math.min(last, Math.round(((x - left) / width) * last)));
  const lines = series.map(({ label, values }, line) => {
    return create("p", `${label}: ${values[index]?.toLocaleString("en")}${unit}`, `series-${line}`);
  });
  tip.replaceChildren(create("strong", new Date(end - (last - index) * step).toLocaleTimeString()), ...lines);
  const fitsRight = x + DISTANCE + tip.offsetWidth < left + width;
  tip.style.left = `${Math.max(0, x + (fitsRight ? DISTANCE : -DISTANCE - tip.offsetWidth))}px`;
  tip.style.top = `${y - tip.offsetHeight / 2}px`;
}

/** @returns {void} */
function hideValues() {
  byId("tip").hidden = true;
  share = 1;
}

/**
 * @param {PointerEvent} event
 * @returns {void}
 */
function point(event) {
  const svg = event.target instanceof Element && event.target.closest("[data-chart]");
  if (svg) showValues(svg, event.clientX, event.clientY);
  else hideValues();
}

/**
 * @param {HTMLElement} chart
 * @param {KeyboardEvent} event
 * @returns {void}
 */
function move(chart, event) {
  const svg = chart.querySelector("[data-chart]");
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!svg || !direction || event.altKey || event.metaKey) return;
  event.preventDefault();
  share = Math.max(0, Math.min(1, share + direction * KEY_STEP));
  const { left, top, width, height } = svg.getBoundingClientRect();
  showValues(svg, left + share * width, top + height / 2);
}

/** @returns {void} */
export function explainCharts() {
  document.addEventListener("pointermove", point);
  document.addEventListener("pointerdown", point);
  on("keydown", ".chart", HTMLElement, move);
  on("focusout", ".chart", HTMLElement, hideValues);
  document.addEventListener("scroll", hideValues);
}
