import assert from "node:assert/strict";
import { broker, marked, scenario } from "./harness.js";

scenario("whoever holds messages and settles none is listed, whatever the prefetch", async (tab) => {
  const kept = { "x-queue-type": "quorum", "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once" };
  const dying = { ...kept, "x-dead-letter-exchange": "amq.direct", "x-message-ttl": 1 };
  await tab.fill("keeping", [["1"]], { arguments: dying });
  const prefetches = { unlimited: [0], unreached: [5], reached: [2], shared: [2, true], paused: [0] };
  for (const [name, [count, isShared]] of Object.entries(prefetches)) {
    const channel = await tab.fill(name, [["1"], ["2"]]);
    await channel.prefetch(Number(count), !!isShared);
    await channel.consume(name, () => {}, { consumerTag: marked("tag") });
  }
  await (await tab.fill("got", [["1"], ["2"]])).get("got");
  const failing = await tab.fill("failing", [["1"]], { arguments: { "x-retry-delays": "1h" } });
  await failing.consume("failing", (message) => message && failing.reject(message));
  await tab.api("PUT", "queues", ["paused", "pause"]);
  // This one always holds a message, and acknowledges each when the next comes.
  const steady = await tab.fill("steady", [["1"]]);
  const held = [];
  await steady.consume("steady", (message) => held.push(message) > 1 && steady.ack(held.shift()));
  const load = setInterval(() => steady.sendToQueue("steady", Buffer.from("x")), 200);
  try {
    await tab.open("/");
    const entry = (name) =>
      tab.page.locator(".concerns li", { has: tab.page.getByRole("link", { name, exact: true }) });
    await tab.sees("It keeps 1 dead letter that no queue has taken", entry("keeping"));
    await tab.sees(/basic\.get.* has held 1 message for 1\d s/, entry("got"));
    for (const name of ["unlimited", "unreached", "reached", "shared"]) {
      await tab.sees(`The consumer ${marked("tag")} has held 2 messages for`, entry(name));
    }
    await tab.sees(/1 requeue and no acknowledgement in 1\d s\. Waiting to retry: 1\./, entry("failing"));
    assert.deepEqual(await entry("paused").locator(".badge").allTextContents(), ["paused"]);
    assert.equal(await entry("steady").count(), 0);
    await tab.open("/queue", { name: "unlimited" });
    await tab.sees("no ack for", tab.region("Consumers"));
  } finally {
    clearInterval(load);
  }
});

scenario("a consumer whose deliveries keep timing out is listed, though it holds none for long", async (tab) => {
  const channel = await tab.fill("renders", [["1"]], { arguments: { "x-ack-timeout": 200 } });
  await channel.consume("renders", () => {}, { consumerTag: marked("tag") });
  await tab.open("/");
  await tab.sees(`The consumer ${marked("tag")} let a delivery pass the ack timeout`, tab.region("Needs attention"));
  await tab.open("/queue", { name: "renders" });
  await tab.sees("timed out", tab.region("Consumers"));
});

scenario("an all-clear says what was checked, and what is hidden is not called empty", async (tab) => {
  await tab.define({ queues: [{ name: "quiet" }] });
  await tab.open("/");
  await tab.sees(`Checked 1 queue and 7 exchanges in the virtual host ${tab.vhost}.`);
  await tab.addUser("watcher", ["monitoring"]);
  await tab.become("watcher");
  await tab.sees("Nothing was checked, because you have no permissions in the virtual hosts");
  assert.equal(await tab.page.locator(".all-clear").count(), 0);
  for (const things of ["queues", "exchanges", "policies"]) {
    await tab.page.goto(`/${things}`);
    await tab.sees(`No ${things} that you may see`);
  }
  await broker.api("PUT", "permissions/%2F/watcher", { configure: "", write: "", read: "" });
  await tab.page.goto("/");
  await tab.sees("Not checked: the virtual host");
});
