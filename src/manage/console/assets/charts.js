// Shows a chart's values under the pointer.

import { byId, create } from "./dom.js";

/** @typedef {{ end: number, step: number, unit: string, series: { label: string, values: number[] }[] }} Chart */

const DISTANCE = 14;

/**
 * @param {PointerEvent} event
 * @returns {void}
 */
function point(event) {
  const tip = byId("tip");
  const svg = event.target instanceof Element && event.target.closest("[data-chart]");
  tip.hidden = !svg;
  if (!svg) return;
  /** @type {Chart} */
  const { end, step, unit, series } = JSON.parse(svg.getAttribute("data-chart") ?? "");
  const { left, width } = svg.getBoundingClientRect();
  const last = (series[0]?.values.length ?? 1) - 1;
  const index = Math.max(0, Math.min(last, Math.round(((event.clientX - left) / width) * last)));
  const lines = series.map(({ label, values }, line) => {
    return create("p", `${label}: ${values[index]?.toLocaleString("en")}${unit}`, `series-${line}`);
  });
  tip.replaceChildren(create("strong", new Date(end - (last - index) * step).toLocaleTimeString()), ...lines);
  const fitsRight = event.clientX + DISTANCE + tip.offsetWidth < left + width;
  tip.style.left = `${event.clientX + (fitsRight ? DISTANCE : -DISTANCE - tip.offsetWidth)}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight / 2}px`;
}

/** @returns {void} */
export function explainCharts() {
  document.addEventListener("pointermove", point);
  document.addEventListener("pointerdown", point);
  document.addEventListener("scroll", () => {
    byId("tip").hidden = true;
  });
}
