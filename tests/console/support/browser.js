// The Chromium on PATH, and logging in with it.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

/** A name for this machine that the browser does not trust as it does localhost. */
export const HOST_NAME = "broker.test";

const DISABLED = [
  // Each window would load these pages and processes, which cost more than most tests.
  ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess", "RenderDocument"],
  // This list replaces Playwright's, so it repeats what matters of that.
  ["HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding", "DestroyProfileOnBrowserClose", "MediaRouter"],
  ["OptimizationHints", "NetworkTimeServiceQuerying", "PreconnectToSearch", "LensOverlay", "AimEnabled"],
].join();

/** @returns {Promise<import("playwright-core").Browser>} */
export function launch() {
  const executablePath = (process.env.PATH ?? "")
    .split(delimiter)
    .map((directory) => join(directory, "chromium"))
    .find(existsSync);
  if (!executablePath) throw new Error("chromium is not on PATH");
  const args = ["--disable-gpu", "--disable-gpu-rasterization", "--disable-quic", `--disable-features=${DISABLED}`];
  args.push(`--host-resolver-rules=MAP ${HOST_NAME} 127.0.0.1`);
  return chromium.launch({ executablePath, args });
}

/**
 * Fills in the login form that `page` shows.
 * @param {import("playwright-core").Page} page
 * @param {string} user
 * @param {string} [password]
 * @returns {Promise<void>}
 */
export async function logIn(page, user, password = user) {
  await page.getByLabel("User name").fill(user);
  await page.getByLabel("Password").fill(password);
  await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Log in" }).click()]);
}
