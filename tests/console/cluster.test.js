import assert from "node:assert/strict";
import { after } from "node:test";
import { broker, eventually, scenario } from "./harness.js";
import { Broker, escaped } from "./support/broker.js";
import { logIn } from "./support/browser.js";
import { tour } from "./support/tour.js";

// A node's name has no spaces.
const [FIRST, SECOND, THIRD] = ["first", "second", "third"].map((name) => `${name}<x-y>&amp;`);
// Patient enough that a busy machine causes no election.
const SETTINGS = {
  LEVERET_CLUSTER_SECRET: "a secret for the console's tests",
  LEVERET_CLUSTER_PORT: "0",
  LEVERET_CLUSTER_ELECTION_TIMEOUT: "5000",
};
const named = (name) => ({ ...SETTINGS, LEVERET_NODE_NAME: name });

const [second, third] = [new Broker(named(SECOND)), new Broker(named(THIRD))];
after(() => Promise.all([second.discard(), third.discard()]));

scenario("the overview follows a cluster's leader, its lag and the loss of its nodes", async (tab) => {
  const { page } = tab;
  const row = (name) => tab.region("Nodes").getByRole("row", { name });
  await broker.stop();
  broker.settings = named(FIRST);
  await broker.start();
  await tab.become("guest");
  const [{ cluster_address: address }] = await broker.api("GET", "nodes");
  for (const node of await Promise.all([second.start(), third.start()])) {
    await node.api("POST", "node/stop_app", {});
    await node.api("POST", "node/cluster", { command: "join", address });
    await node.api("POST", "node/start_app", {});
  }
  await tab.open("/");
  await tab.sees("leader", row(FIRST));
  for (const name of [SECOND, THIRD]) {
    await tab.sees("follower", row(name));
    await tab.sees("up to date", row(name));
  }
  await row(THIRD).getByRole("link").click();
  await tab.sees(`${third.process.pid}`, tab.region("Process"));
  assert.doesNotMatch(await page.locator("main").innerText(), /Open files|Data directory/);

  await tab.open("/");
  await third.stop();
  await tab.fill("orders", []);
  await tab.sees(`1 node is down: ${THIRD}. The cluster stops if it loses another.`);
  await tab.sees("unknown", row(THIRD));
  assert.doesNotMatch(await row(THIRD).innerText(), /0 B|0 ms/);

  // From here on, the browser's node passes its requests to the new leader.
  await broker.api("POST", "node/cluster", { command: "transfer_leadership", to: SECOND });
  await page.getByRole("link", { name: "Log in again" }).click();
  await logIn(page, "guest");
  await tab.sees("leader", row(SECOND));
  await tab.open("/queue", { name: "orders" });
  await tab.submit("Publish a message", { Body: "through a follower" });
  await tab.sees("through a follower", tab.region("Messages"));
  const unasked = await page.request.post(escaped`/queue/purge?vhost=${tab.vhost}&name=orders`);
  assert.deepEqual([unasked.status(), await tab.bodies("orders")], [403, ["through a follower"]]);
  await tour(page, broker.url, second);

  await second.stop();
  await tab.sees(/no leader/, page.locator("#outage"));
  await page.reload();
  await eventually(() => page.locator("#waiting strong").textContent(), "The broker is not running");
});
