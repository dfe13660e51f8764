// One of each kind of request that the console makes, for ways of reaching it other than plain HTTP.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";

/**
 * `page` is logged in at `site`.
 * @param {import("playwright-core").Page} page
 * @param {string} site
 * @param {import("./broker.js").Broker} broker
 * @returns {Promise<void>}
 */
export async function tour(page, site, broker) {
  /** @type {(name: string) => Promise<void>} */
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  await page.goto(`${site}/limits`);
  await page.getByRole("button", { name: "Limit a virtual host" }).click();
  await page.getByRole("dialog").getByLabel("Value").fill("1,000");
  await page.getByText("This sets max-connections of / to 1,000.").waitFor();
  await broker.api("PUT", "vhost-limits/%2F/max-connections", { value: 777 });
  await page.getByText("It replaces the present max-connections, which is 777.").waitFor();
  await page.locator("td", { hasText: "777" }).first().waitFor();
  await press("Save");
  await page.getByText("Set max-connections of / to 1,000.").waitFor();

  await page.goto(`${site}/definitions`);
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  assert.match(await readFile(await download.path(), "utf8"), /"max-connections": 1000/);
}
