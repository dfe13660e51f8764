// Gives each test file a broker and a browser, and each test a virtual host and a tab of its own.
//
// Every name and body in these tests holds MARKUP. A test fails if the page ever turns it into an element,
// breaks its content security policy, throws, or asks another host for anything.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Broker, escaped } from "./support/broker.js";
import { launch, logIn } from "./support/browser.js";

export const MARKUP = `<x-y a="1">'&amp;</script>/?#%+é`;
export const marked = (word) => `${word}${MARKUP}`;
export const WAIT_TIMEOUT = Number(process.env.WAIT_TIMEOUT ?? 40_000);

export const broker = new Broker();
export let browser;
before(async () => {
  [browser] = await Promise.all([launch(), broker.start()]);
});
after(() => Promise.all([browser?.close(), broker.discard()]));

/** Waits until `read` gives `wanted`. */
export async function eventually(read, wanted) {
  for (const deadline = Date.now() + WAIT_TIMEOUT; ; await sleep(50)) {
    try {
      return assert.deepEqual(await read(), wanted);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

class Tab {
  constructor(page, vhost) {
    /** @type {import("playwright-core").Page} */
    this.page = page;
    this.vhost = vhost;
  }

  /** Opens a page of the test's virtual host. */
  open(path, query = {}) {
    return this.page.goto(`${path}?${new URLSearchParams({ vhost: this.vhost, ...query })}`);
  }

  /** Calls the API for something in the test's virtual host. */
  api(method, kind, names = [], body = undefined) {
    return broker.api(method, [kind, ...[this.vhost, ...names].map(encodeURIComponent)].join("/"), body);
  }

  define(definitions) {
    return this.api("POST", "definitions", [], definitions);
  }

  /** Declares a queue, publishes each `[body, options]` to it, and gives the channel. */
  async fill(queue, messages, options = {}) {
    const channel = await broker.channel(this.vhost);
    await channel.assertQueue(queue, options);
    for (const [body, properties] of messages) channel.sendToQueue(queue, Buffer.from(body), properties);
    await channel.waitForConfirms();
    return channel;
  }

  async bodies(queue) {
    return (await this.api("GET", "queues", [queue, "messages"])).map((message) => message.payload);
  }

  async addUser(name, tags, permissions) {
    await broker.api("PUT", escaped`users/${name}`, { password: name, tags });
    if (permissions) await this.api("PUT", "permissions", [name], permissions);
  }

  async become(user) {
    await this.page.context().clearCookies();
    await this.page.goto("/");
    await logIn(this.page, user);
  }

  region(name) {
    return this.page.getByRole("region", { name, exact: true });
  }

  button(name, within = this.page.locator("body")) {
    return within.getByRole("button", { name, exact: true });
  }

  /** Waits for text to show. */
  sees(text, within = this.page.locator("body")) {
    return within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  /** The first cell of each row. */
  names() {
    return this.page.locator("tbody td:first-child").allTextContents();
  }

  /** Opens a dialog, fills in its fields by their labels, and sends it. */
  async submit(opener, fields, within = undefined) {
    await this.button(opener, within).click();
    const dialog = this.page.getByRole("dialog");
    await dialog.waitFor();
    for (const [label, value] of Object.entries(fields)) {
      const field = dialog.getByLabel(label, { exact: true });
      const section = dialog.locator("details:not([open])", { has: this.page.getByLabel(label, { exact: true }) });
      if (await section.count()) await section.locator("summary").click();
      if (typeof value === "boolean") await field.setChecked(value);
      else if (Array.isArray(value)) await field.selectOption(value);
      else await field.fill(value);
    }
    await dialog.locator("footer .primary").click();
  }

  /** Presses a button that asks first, checks what it says, and agrees. */
  async confirm(verb, consequence, within = undefined) {
    await this.button(verb, within).click();
    await this.sees(consequence, this.page.getByRole("alertdialog"));
    await this.button(verb, this.page.getByRole("alertdialog")).click();
  }
}

let count = 0;

/**
 * A test that begins logged in as guest.
 * @param {string} name
 * @param {(tab: Tab) => Promise<unknown>} run
 */
export function scenario(name, run) {
  test(name, async () => {
    const [vhost, faults] = [marked(`host${++count}`), []];
    await broker.api("PUT", escaped`vhosts/${vhost}`, {});
    const context = await browser.newContext({ baseURL: broker.url });
    context.setDefaultTimeout(WAIT_TIMEOUT);
    await context.addInitScript(() => {
      const check = () => document.querySelector("x-y") && console.error("Fault: markup became an element");
      new MutationObserver(check).observe(document, { subtree: true, childList: true });
      document.addEventListener("securitypolicyviolation", (event) => console.error(`Fault: ${event.blockedURI}`));
    });
    context.on("weberror", (error) => faults.push(error.error().message));
    context.on("console", (message) => message.text().startsWith("Fault: ") && faults.push(message.text()));
    context.on("request", (request) => request.url().startsWith(broker.url) || faults.push(request.url()));
    try {
      await context.request.post("/login", { form: { username: "guest", password: "guest" }, maxRedirects: 0 });
      await run(new Tab(await context.newPage(), vhost));
      assert.deepEqual(faults, []);
    } finally {
      await context.close();
    }
  });
}
