import assert from "node:assert/strict";
import { test } from "node:test";
import { browser, eventually, marked, scenario, WAIT_TIMEOUT } from "./harness.js";
import { Broker } from "./support/broker.js";
import { HOST_NAME, logIn } from "./support/browser.js";
import { Provider } from "./support/provider.js";
import { tour } from "./support/tour.js";

/** The console is on another site than its provider, as it is in earnest. */
async function start(context, settings = {}) {
  const provider = await new Provider().start();
  const broker = new Broker({
    LEVERET_AUTH_BACKENDS: "oauth2,internal",
    LEVERET_OAUTH_RESOURCE_SERVER_ID: "shop",
    LEVERET_OAUTH_ISSUER: provider.url,
    LEVERET_CONSOLE_OAUTH_CLIENT_ID: "console",
    ...settings,
  });
  const page = await browser.newPage();
  context.after(() => Promise.all([page.close(), broker.discard(), provider.stop()]));
  page.setDefaultTimeout(WAIT_TIMEOUT);
  await broker.start();
  const site = `http://${HOST_NAME}:${broker.ports.HTTP}${settings.LEVERET_HTTP_PATH_PREFIX ?? ""}`;
  return { page, broker, provider, site };
}

const follow = (page, name) => page.getByRole("link", { name }).click();
const isLoggedIn = (page) => page.getByRole("button", { name: "Log out" }).waitFor();

test("single sign-on leads back to the page, and no token reaches the browser", async (context) => {
  const settings = { LEVERET_CONSOLE_PASSWORD_LOGIN: "false", LEVERET_HTTP_PATH_PREFIX: "/broker" };
  const { page, broker, provider, site } = await start(context, settings);
  await page.goto(`${site}/queues?search=orders`);
  assert.equal(await page.getByLabel("Password").count(), 0);
  await follow(page, "single sign-on");
  await follow(page, "Agree");
  await isLoggedIn(page);
  assert.equal(page.url(), `${site}/queues?search=orders`);
  const held = JSON.stringify([await page.context().storageState(), await page.content()]);
  assert.deepEqual([provider.issued.length, provider.issued.filter((token) => held.includes(token))], [2, []]);

  await tour(page, site, broker);
  const records = await broker.api("GET", "audit");
  assert.ok(records.some(({ user, via, kind }) => user === "alice" && via === "console" && kind === "action"));
  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByRole("link", { name: "single sign-on" }).waitFor();
});

test("a sign-in fails if it is declined, is another browser's, or brings no tag", async (context) => {
  const { page, provider, site } = await start(context);
  await page.goto(site);
  await follow(page, "single sign-on");
  const link = await page.getByRole("link", { name: "Agree" }).getAttribute("href");
  const victim = await browser.newPage();
  context.after(() => victim.close());
  await victim.goto(link);
  await victim.getByText("Signing in has failed").waitFor();
  await follow(page, "Decline");
  await page.getByText("Signing in has failed").waitFor();
  assert.deepEqual(provider.issued, []);

  provider.claims.scope = "shop.read:*/*";
  await follow(page, "single sign-on");
  await follow(page, "Agree");
  await page.getByRole("alert").getByText("management").waitFor();
  await logIn(page, "guest");
  await isLoggedIn(page);
});

test("a session outlives its token while the provider renews it, and no longer", async (context) => {
  const { page, provider, site } = await start(context);
  provider.lifetime = 5;
  await page.goto(`${site}/queues`);
  await follow(page, "single sign-on");
  await follow(page, "Agree");
  await isLoggedIn(page);
  await eventually(() => provider.issued.length > 2, true);
  await page.reload();
  await isLoggedIn(page);
  provider.redeems = () => false;
  await page.getByRole("link", { name: "Log in again" }).waitFor();
});

scenario("the audit page shows logins, refusals and actions to administrators alone", async (tab) => {
  const [{ page }, user] = [tab, marked("support")];
  await tab.addUser(user, ["monitoring"]);
  await page.context().clearCookies();
  await page.goto("/");
  await logIn(page, user, "wrong");
  await logIn(page, user);
  assert.doesNotMatch(await page.getByRole("navigation", { name: "Sections" }).innerText(), /Audit/);
  assert.equal((await page.goto("/audit")).status(), 403);

  await tab.become("guest");
  await follow(page, "Audit");
  for (const words of [
    /by console.*log in.*refused/,
    /by console.*log in.*ok/,
    /GET \/audit.*refused/,
    /PUT \/users/,
  ]) {
    await page.locator("tbody tr", { hasText: user }).filter({ hasText: words }).waitFor();
  }
});
