import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { browser, WAIT_TIMEOUT } from "./harness.js";
import { Broker } from "./support/broker.js";
import { HOST_NAME, logIn } from "./support/browser.js";
import { tour } from "./support/tour.js";

/** Starts a broker with `settings`, and a page that takes any certificate. */
async function start(context, settings) {
  const broker = new Broker(settings);
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  context.after(() => Promise.all([page.close(), broker.discard()]));
  page.setDefaultTimeout(WAIT_TIMEOUT);
  return { page, broker: await broker.start() };
}

test("the console works over HTTPS, with a cookie that is sent over nothing else", async (context) => {
  const directory = mkdtempSync(join(tmpdir(), "leveret-certificate-"));
  context.after(() => rmSync(directory, { recursive: true }));
  const [certificate, key] = ["certificate.pem", "key.pem"].map((name) => join(directory, name));
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${HOST_NAME}`.split(" ");
  execFileSync("openssl", [...request, "-out", certificate, "-keyout", key], { stdio: "ignore" });
  const { page, broker } = await start(context, {
    LEVERET_TLS_CERTIFICATE: certificate,
    LEVERET_TLS_KEY: key,
    LEVERET_AMQPS_PORT: "0",
    LEVERET_HTTPS_PORT: "0",
  });
  const { listeners } = await broker.api("GET", "overview");
  const site = `https://${HOST_NAME}:${listeners.find(({ protocol }) => protocol === "https").port}`;
  await page.goto(site);
  await logIn(page, "guest");
  const [cookie] = await page.context().cookies();
  assert.equal(cookie.secure, true);
  await tour(page, site, broker);
  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByRole("button", { name: "Log in" }).waitFor();
});

test("a session expires while its page is open, and a new login leads back there", async (context) => {
  const { page, broker } = await start(context, { LEVERET_CONSOLE_SESSION_TIMEOUT: "3s" });
  const address = `${broker.url}/queues?search=orders`;
  await page.goto(address);
  await logIn(page, "guest");
  await page.getByRole("link", { name: "Log in again" }).click();
  await logIn(page, "guest");
  assert.deepEqual([page.url(), await page.locator("h1").textContent()], [address, "Queues"]);
});
