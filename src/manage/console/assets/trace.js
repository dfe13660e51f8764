// Lets "Trace a route" start from the message that was last typed into the form that publishes.

import { on } from "./dom.js";
import { fieldsOf } from "./requests.js";

/** @returns {void} */
export function carryToTrace() {
  let typed = new URLSearchParams();
  on("input", "dialog form[action*='/exchange/publish?']", HTMLFormElement, (form) => {
    typed = fieldsOf(form);
  });
  /** @type {(link: HTMLAnchorElement) => void} */
  const carry = (link) => {
    const url = new URL(link.href);
    for (const [name, value] of typed) {
      if (value && !["payload", "base64"].includes(name))
        url.searchParams.set(name === "routing_key" ? "key" : name, value);
    }
    link.href = url.href;
  };
  on("click", "a[data-trace]", HTMLAnchorElement, carry);
  on("pointerdown", "a[data-trace]", HTMLAnchorElement, carry);
}
