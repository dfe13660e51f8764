import assert from "node:assert/strict";
import { eventually, marked, scenario } from "./harness.js";

const [SHOP, OPEN, FULL] = ["shop", "open", "full"].map(marked);
const binding = (source, destination, routing_key = "", given = {}) => {
  return { source, destination, destination_type: "queue", routing_key, arguments: given };
};
const refusing = { "x-max-length": 0, "x-overflow": "reject-publish" };

scenario("a publish says where its message went, and its key is carried to the trace", async (tab) => {
  const given = { "alternate-exchange": "amq.fanout", "x-message-deduplication": true, "x-cache-size": 9 };
  await tab.define({
    exchanges: [{ name: SHOP, type: "direct", arguments: given }],
    queues: [{ name: OPEN }, { name: FULL, arguments: refusing }],
    bindings: [
      binding(SHOP, OPEN, "both"),
      binding(SHOP, FULL, "both"),
      binding(SHOP, FULL, "full"),
      binding("amq.fanout", OPEN),
    ],
  });
  await tab.open("/exchange", { name: SHOP });
  await tab.submit("Publish a message", { "Routing key": "both", Headers: "x-delay = 5000" });
  await tab.sees(`Published. It reached 1 queue: ${OPEN}.`);
  await tab.sees(`It was refused by 1 full queue: ${FULL}.`);
  await tab.sees("Its x-delay was ignored: the exchange does not schedule messages.");
  await tab.button("Dismiss").click();
  await tab.submit("Publish a message", { "Routing key": "stray", Headers: "x-deduplication-header = 7" });
  await tab.sees("so it went to the alternate exchange amq.fanout");
  await tab.submit("Publish a message", {});
  await tab.sees(`The exchange ${SHOP} dropped it as a duplicate.`);
  await tab.submit("Publish a message", { "Routing key": "full", Headers: 'n = "5"', Expiration: "90s" });
  const dialog = tab.page.getByRole("dialog");
  await tab.sees("No queue has it, so it is safe to send again.", dialog);
  await tab.sees("5 (text)", dialog);
  await tab.sees("90000 (1 min 30 s)", dialog);
  await tab.button("Cancel", dialog).click();
  await tab.page.getByRole("link", { name: "Trace a route" }).click();
  await tab.sees(`It would be refused by 1 full queue: ${FULL}.`);
  assert.equal(await tab.page.getByLabel("Routing key").inputValue(), "full");
});

scenario("a trace takes properties, and shows the binding that matches and every header that fails", async (tab) => {
  const { page } = tab;
  const others = Array.from({ length: 12 }, (_, n) => binding(SHOP, FULL, "", { n }));
  await tab.define({
    exchanges: [
      { name: SHOP, type: "headers" },
      { name: "inner", type: "fanout", internal: true },
    ],
    queues: [{ name: OPEN }, { name: FULL }],
    bindings: [
      binding(SHOP, OPEN, "", { a: 1, b: 2 }),
      binding(SHOP, OPEN, "", { c: 3, "x-filter-jms-selector": "JMSPriority > 5" }),
      binding("inner", OPEN),
      ...others,
    ],
  });
  await tab.open("/topology", { exchange: SHOP, headers: 'a = "1"\nc = 3', steps_search: "open" });
  await tab.sees("the header 'a' is '1' (text), not 1 (a whole number); the header 'b' is missing");
  await tab.sees("the filter rejects the message: JMSPriority is 4");
  await tab.sees("JMSPriority > 5", tab.region("Steps"));
  await tab.open("/topology", { exchange: SHOP, headers: "c = 3", steps_page: "2" });
  await tab.region("Trace a message").getByText("Properties").click();
  await page.getByLabel("Priority", { exact: true }).fill("9");
  await tab.sees(`It would reach 1 queue: ${OPEN}.`);
  await tab.sees("1–10 of 14");
  assert.match((await page.locator(".edge.lit text").textContent()) ?? "", /^c=3/);
  await page.getByLabel("Exchange", { exact: true }).selectOption("inner");
  await tab.sees("A publish would be refused, because inner is internal.");
});

scenario("the topology around a name has its direct neighbours, and counts a hub's other links", async (tab) => {
  const { page } = tab;
  const services = Array.from({ length: 45 }, (_, n) => `company.production.europe.s${n}x.incoming-events.queue`);
  await tab.define({
    exchanges: ["bus", "dlx"].map((name) => ({ name, type: "topic" })),
    queues: services.map((name) => ({ name, arguments: { "x-dead-letter-exchange": "dlx" } })),
    bindings: services.map((name, n) => binding("bus", name, `key.${n}`)),
  });
  await tab.open("/topology", { near: "s44x" });
  const drawn = async () => (await page.locator(".node title").allTextContents()).sort();
  await eventually(drawn, ["exchange bus", "exchange dlx", `queue ${services[44]}`]);
  await tab.sees("44 more bindings");
  await tab.sees("44 more senders");

  await tab.open("/topology");
  const names = await page.locator(".node.queue text:not(.detail)").allTextContents();
  assert.equal(new Set(names).size, services.length);
  const key = await page.locator(".edge text", { hasText: /^key\.0$/ }).boundingBox();
  const queue = await page.locator(".node", { hasText: "s0x" }).boundingBox();
  assert.ok(key && queue && Math.abs(key.y - queue.y) < queue.height && queue.x - key.x - key.width < 60);
});
