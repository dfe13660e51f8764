// What every page runs.

import { explainCharts } from "./charts.js";
import { handleDialogs } from "./dialogs.js";
import { on } from "./dom.js";
import { handleForms } from "./forms.js";
import { keepCurrent, swap } from "./live.js";
import { handleNotices } from "./notices.js";
import { carryToTrace } from "./trace.js";

const YEAR_SECONDS = 365 * 24 * 60 * 60;

/**
 * The choice goes in a cookie, so that the next page arrives in its colours.
 * @returns {void}
 */
function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  // biome-ignore lint/suspicious/noDocumentCookie: browsers offer the cookie store only over HTTPS.
  document.cookie = `leveret_theme=${dataset.theme}; Path=/; Max-Age=${YEAR_SECONDS}; SameSite=Lax`;
}

handleDialogs();
handleForms();
handleNotices();
carryToTrace();
explainCharts();
on("click", "#theme", HTMLElement, switchTheme);
on("click", "a[data-swap]", HTMLAnchorElement, async (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.ariaDisabled) return;
  const list = link.closest(".pager")?.closest(".card");
  await swap(new URL(link.href));
  if (list && list.getBoundingClientRect().top < 0) list.scrollIntoView();
});
document.addEventListener("keydown", (event) => {
  const field = document.querySelector("input.selector") ?? document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.closest("input, textarea, select, dialog");
  if (event.key !== "/" || isTyping || !(field instanceof HTMLElement)) return;
  event.preventDefault();
  field.focus();
});

// A download that had to wait for a login.
const [, file] = location.hash.match(/^#download=([a-z]+)$/) ?? [];
if (file && document.querySelector("#app")) {
  history.replaceState(null, "", location.pathname + location.search);
  addEventListener("load", () => location.assign(`${location.pathname}/${file}${location.search}`));
}

// On a phone the sections are a strip that scrolls sideways.
const section = document.querySelector("nav [aria-current=page]");
if (section instanceof HTMLElement) section.parentElement?.scrollTo(section.offsetLeft - innerWidth / 3, 0);
if (document.querySelector("#app, #waiting")) keepCurrent();
