import assert from "node:assert/strict";
import { broker, eventually, marked, scenario } from "./harness.js";
import { escaped } from "./support/broker.js";
import { logIn } from "./support/browser.js";

const PHONE = { width: 390, height: 740 };
const focus = (tab) => tab.page.evaluate(() => document.activeElement?.textContent);

/** Makes the page update now, as it does when its tab comes back into view, and waits for that. */
const poll = (tab) =>
  tab.page.evaluate(async () => {
    const refreshed = new Promise((resolve) => document.addEventListener("refreshed", () => resolve(undefined)));
    document.dispatchEvent(new Event("visibilitychange"));
    await refreshed;
  });

scenario("Back undoes paging, sorting and searching, a step at a time", async (tab) => {
  const { page } = tab;
  const state = async () => [(await tab.names())[0], await page.getByRole("searchbox").inputValue()];
  await tab.define({ queues: Array.from({ length: 60 }, (_, n) => ({ name: `q${n + 10}`, durable: true })) });
  await tab.open("/queues");
  await page.getByRole("link", { name: "Next" }).click();
  await eventually(state, ["q60", ""]);
  await page.getByRole("link", { name: "Name" }).click();
  await eventually(state, ["q10", ""]);
  await page.getByRole("link", { name: "Name" }).click();
  await eventually(state, ["q69", ""]);
  await page.getByRole("searchbox").pressSequentially("q3");
  await eventually(state, ["q39", "q3"]);
  await page.keyboard.type("4");
  await eventually(state, ["q34", "q34"]);
  for (const first of ["q69", "q10", "q60"]) {
    await page.goBack();
    await eventually(state, [first, ""]);
  }
  await page.goForward();
  await eventually(state, ["q10", ""]);
});

scenario("after Back, the switch, the page and its dialogs name the queue's own virtual host", async (tab) => {
  const [{ page }, named] = [tab, `in the virtual host ${tab.vhost}`];
  await tab.fill("orders", [["one"]]);
  await tab.open("/queue", { name: "orders" });
  await page.locator("#scope select").selectOption("/");
  await page.waitForURL("**/queues?*");
  await page.goBack();
  await tab.sees(named, page.locator("#heading"));
  assert.equal(await page.locator("#scope select").inputValue(), tab.vhost);
  await tab.button("Purge").click();
  await tab.sees(`orders ${named}`, page.locator("dialog[open]"));
});

scenario("a choice and the focus outlast live updates", async (tab) => {
  const { page } = tab;
  await tab.define({ exchanges: [{ name: "shop", type: "topic" }] });
  await tab.open("/topology");
  const choice = page.getByRole("combobox", { name: "Exchange" });
  await choice.focus();
  await page.keyboard.type("shop");
  await tab.define({ exchanges: [{ name: "billing", type: "topic" }] });
  await poll(tab);
  assert.equal(await choice.inputValue(), "shop");

  await tab.api("PUT", "vhost-limits", ["max-queues"], { value: 5 });
  await tab.open("/limits");
  await tab.button("Remove").press("Enter");
  await poll(tab);
  await page.keyboard.press("Escape");
  await eventually(() => focus(tab), "Remove");
  await tab.confirm("Remove", "max-queues");
  await eventually(() => focus(tab), "Limit a virtual host");
});

scenario("on a phone, a dialog closes while its save hangs, and the outage bar covers nothing", async (tab) => {
  const { page } = tab;
  await page.setViewportSize(PHONE);
  await tab.open("/users");
  const sent = new Promise((resolve) => page.route("**/users/create", resolve));
  await tab.submit("Add a user", { Name: "late" });
  const request = await sent;
  await tab.button("Cancel").click();
  await tab.sees("may still take effect");
  await request.abort();
  await tab.sees("Check whether this was done");
  await tab.button("Dismiss").click();

  await tab.button("Add a user").click();
  await page.context().clearCookies();
  await poll(tab);
  await page.getByRole("link", { name: "Log in again" }).click({ trial: true });
  await tab.button("Cancel").click();
  await tab.button("Log out").click({ trial: true });
  await page.getByRole("link", { name: "Queues" }).click({ trial: true });
  await page.getByRole("link", { name: "Log in again" }).click();
  await logIn(page, "guest");
  await tab.button("Add a user").waitFor();
});

scenario("a download that had to wait for a login leaves its page showing", async (tab) => {
  await tab.page.context().clearCookies();
  await tab.open("/definitions/export");
  await Promise.all([tab.page.waitForEvent("download"), logIn(tab.page, "guest")]);
  await tab.region("Export definitions").waitFor();
});

scenario("a hex dump fits its box, and the pages of clients fit a phone", async (tab) => {
  const { page } = tab;
  const name = "a-long-name-".repeat(10);
  const channel = await tab.fill(name, [["\0".repeat(64)]], { messageTtl: 61_500 });
  await channel.assertQueue("consumed");
  await channel.consume("consumed", () => {});
  const overflow = (selector) => page.locator(selector).evaluate((box) => box.scrollWidth - box.clientWidth);
  await tab.open("/queue", { name });
  await tab.sees("1 min 1.5 s");
  assert.equal(await overflow(".dump"), 0);
  await page.setViewportSize(PHONE);
  assert.deepEqual([await overflow(".dump"), await overflow("html")], [0, 0]);
  for (const path of ["/connections", "/channels", "/consumers"]) {
    await tab.open(path);
    assert.equal(await overflow("html"), 0, path);
  }
});

scenario("clients are shown and found by their names, with what they published and hold", async (tab) => {
  const [{ page }, name] = [tab, marked("billing")];
  const [channel] = await Promise.all([broker.channel(tab.vhost, name), tab.fill("other", [])]);
  await channel.assertQueue("invoices");
  await channel.prefetch(2);
  for (const body of "abc") channel.sendToQueue("invoices", Buffer.from(body));
  await channel.waitForConfirms();
  await channel.consume("invoices", () => {});
  const cells = (label) => page.locator(`td[data-label="${label}"]`).allTextContents();
  for (const path of ["/connections", "/channels", "/consumers"]) {
    await tab.open(path, { search: "BILLING" });
    await page.getByRole("link", { name }).waitFor();
    await eventually(() => cells("Unacked"), ["2"]);
    if (path !== "/consumers") assert.deepEqual(await cells("Published"), ["3"]);
  }
  await channel.close();
  await page.goto(escaped`/connections?search=${name}`);
  assert.deepEqual(await cells("Published"), ["3"]);
});
