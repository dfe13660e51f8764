import assert from "node:assert/strict";
import { broker, eventually, MARKUP, marked, scenario } from "./harness.js";

const [SHOP, ORDERS, AUDIT, STRAYS, DEAD] = ["shop", "orders", "audit", "strays", "dead"].map(marked);
const binding = (source, destination, routing_key = "", given = {}) => {
  return { source, destination, destination_type: "queue", routing_key, arguments: given };
};

scenario("an exchange is added, bound, published to, unbound and deleted", async (tab) => {
  await tab.define({ queues: [{ name: ORDERS }, { name: AUDIT }] });
  await tab.open("/exchanges");
  await tab.submit("Add an exchange", { Name: SHOP, Type: ["topic"], "Alternate exchange": STRAYS });
  await tab.sees(`Created the exchange ${SHOP}.`);
  await tab.submit("Add a binding", { Queue: ORDERS, "Routing key": `${MARKUP}.*`, Selector: "n > 1" });
  await tab.sees("n > 1", tab.region("Bindings").locator("table"));
  await tab.submit("Add a binding", { "To a": ["exchange"], Exchange: "amq.fanout", "Routing key": "other" });
  await tab.sees(`Bound amq.fanout to ${SHOP}.`);

  const message = { "Routing key": `${MARKUP}.new`, Body: marked("body"), "Message id": MARKUP, Expiration: "1h" };
  await tab.submit("Publish a message", { ...message, Headers: "n = 1" });
  await tab.sees("it reached no queue");
  await tab.submit("Publish a message", { Headers: `n = 2\nnote = ${MARKUP}` });
  await tab.sees(`Published. It reached 1 queue: ${ORDERS}.`);
  const [{ payload, properties }] = await tab.api("GET", "queues", [ORDERS, "messages"]);
  assert.equal(payload, marked("body"));
  assert.deepEqual(properties, {
    message_id: MARKUP,
    expiration: "3600000",
    delivery_mode: 2,
    headers: { n: 2, note: MARKUP },
  });

  const destinations = async () =>
    (await tab.api("GET", "exchanges", [SHOP, "bindings", "source"])).map((each) => each.destination);
  await tab.confirm("Unbind", `to the queue ${ORDERS}`, tab.page.getByRole("row", { name: "orders" }));
  await eventually(destinations, ["amq.fanout"]);
  await tab.open("/queue", { name: AUDIT });
  await tab.submit("Add a binding", { "From exchange": SHOP, "Routing key": "#" });
  await eventually(destinations, [AUDIT, "amq.fanout"]);
  await tab.region("Bindings").getByRole("link", { name: SHOP }).click();
  await tab.page.waitForURL(/exchange\?/);
  await tab.confirm("Delete", `deletes the exchange ${SHOP}`);
  await tab.sees(`Deleted the exchange ${SHOP}.`);
  assert.equal(await tab.api("GET", "exchanges", [SHOP]), undefined);
});

scenario("scheduled messages are cancelled, and half messages committed or rolled back", async (tab) => {
  const given = { "x-delayed-exchange": true, "x-transaction-check-queue": AUDIT, "x-transaction-timeout": 3_600_000 };
  const exchanges = [{ name: SHOP, type: "fanout", arguments: given }];
  await tab.define({ queues: [{ name: ORDERS }], exchanges, bindings: [binding(SHOP, ORDERS)] });
  const channel = await broker.channel(tab.vhost);
  for (const id of ["one", "two", "three"].map(marked)) {
    channel.publish(SHOP, "", Buffer.from(id), { messageId: id, headers: { "x-delay": 3_600_000 } });
    channel.publish(SHOP, "", Buffer.from(id), { headers: { "x-transaction": "prepare", "x-transaction-id": id } });
  }
  await channel.waitForConfirms();
  await tab.open("/exchange", { name: SHOP });
  const entry = (region, id) => tab.region(region).locator(".message", { hasText: marked(id) });
  await tab.confirm("Cancel delivery", marked("one"), entry("Scheduled messages", "one"));
  await entry("Scheduled messages", "one").waitFor({ state: "detached" });
  await tab.submit("Cancel by id", { "Message id": marked("three") });
  await tab.sees("Cancelled 1 scheduled message.");
  await tab.submit("Resolve by id", { "Transaction id": marked("three"), Decision: ["rollback"] });
  await tab.sees(`Rolled back ${marked("three")}.`);
  await tab.confirm("Roll back", marked("one"), entry("Half messages", "one"));
  await tab.confirm("Commit", marked("two"), entry("Half messages", "two"));
  await tab.sees("None are held", tab.region("Half messages"));
  assert.deepEqual(await tab.bodies(ORDERS), [marked("two")]);
  assert.deepEqual(
    (await tab.api("GET", "exchanges", [SHOP, "scheduled"])).map((each) => each.payload),
    [marked("two")],
  );
});

scenario("the path of a key and headers lights up as they are typed", async (tab) => {
  const { page } = tab;
  await tab.define({
    queues: [{ name: ORDERS, arguments: { "x-dead-letter-exchange": DEAD } }, { name: AUDIT }, { name: STRAYS }],
    exchanges: [{ name: SHOP, type: "topic", arguments: { "alternate-exchange": "amq.fanout" } }],
    bindings: [
      binding(SHOP, ORDERS, `order.${MARKUP}`),
      binding(SHOP, AUDIT, "order.*", { "x-filter-jms-selector": "total > 100" }),
      binding("amq.fanout", STRAYS),
    ],
  });
  await tab.open("/topology");
  assert.deepEqual(
    [await page.locator(".edge.alternate").count(), await page.locator(".edge.dead-letter").count()],
    [1, 1],
  );
  assert.equal(await page.locator(".node.missing title").textContent(), `exchange ${DEAD}`);
  const lit = async () => (await page.locator(".node.lit title").allTextContents()).sort();

  await page.getByLabel("Routing key").fill(`order.${MARKUP}`);
  await eventually(lit, [`exchange ${SHOP}`, `queue ${ORDERS}`]);
  await tab.sees("but the filter rejects the message", tab.region("Steps"));
  await page.getByLabel("Headers").fill("total = 250");
  await eventually(lit, [`exchange ${SHOP}`, `queue ${AUDIT}`, `queue ${ORDERS}`]);
  await page.getByLabel("Routing key").fill("refund");
  await eventually(lit, ["exchange amq.fanout", `exchange ${SHOP}`, `queue ${STRAYS}`]);
  assert.equal(await page.locator(".edge.alternate.lit").count(), 1);
  assert.equal(await page.locator(":focus").getAttribute("name"), "key");
  assert.deepEqual(await tab.bodies(STRAYS), []);

  await page.getByLabel("Only around a name").fill("audit");
  await eventually(() => page.locator(".node.queue:not(.lit) title").allTextContents(), [`queue ${AUDIT}`]);
  await page.locator(".node.queue:not(.lit)").click();
  await eventually(() => page.locator("h1").textContent(), AUDIT);
});
