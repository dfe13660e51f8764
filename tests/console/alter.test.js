import assert from "node:assert/strict";
import { eventually, marked, scenario } from "./harness.js";

const ORDERS = marked("orders");
const numbered = (count) => Array.from({ length: count }, (_, n) => [marked(`m${n}`)]);

scenario("a queue is paused and resumed, and the list says so", async (tab) => {
  const channel = await tab.fill(ORDERS, numbered(1));
  await tab.open("/queue", { name: ORDERS });
  await tab.confirm("Pause", "delivers nothing until it is resumed");
  await tab.sees(`Paused the queue ${ORDERS}.`);
  assert.equal(await channel.get(ORDERS), false);
  await tab.open("/queues");
  await tab.sees("paused");
  await tab.page.getByRole("link", { name: "Oldest" }).waitFor();
  await tab.open("/queue", { name: ORDERS });
  await tab.confirm("Resume", "The queue delivers again.");
  await tab.sees(`Resumed the queue ${ORDERS}.`);
  assert.ok(await channel.get(ORDERS, { noAck: true }));
  await tab.sees("over 1 message since the broker started", tab.region("Wait for the first delivery"));
});

scenario("altering opens on the current arguments, and drops messages only when told to", async (tab) => {
  await tab.fill(ORDERS, numbered(5), { arguments: { "x-delivery-rate": 7 } });
  await tab.open("/queue", { name: ORDERS });
  await tab.submit("Alter", { Type: ["quorum"], "Max length": "2" });
  const dialog = tab.page.getByRole("dialog");
  await tab.sees("3 messages would be lost.", dialog);
  await tab.sees("This would drop 3 messages, so nothing was changed.", dialog);
  await dialog.getByLabel("Drop messages").check();
  await tab.button("Alter queue", dialog).click();
  await tab.sees("The new limits drop 3 messages.");
  const wanted = { "x-delivery-rate": 7, "x-max-length": 2, "x-queue-type": "quorum" };
  assert.deepEqual((await tab.api("GET", "queues", [ORDERS])).arguments, wanted);

  await tab.button("Alter").click();
  await tab.sees("the queue has these arguments already", dialog);
  await tab.api("PATCH", "queues", [ORDERS], { arguments: {} });
  await tab.button("Alter queue", dialog).click();
  await tab.sees("was changed after you opened the form", dialog);
});

scenario("the page shows who holds which message, and for how long", async (tab) => {
  const channel = await tab.fill(ORDERS, numbered(2));
  const got = await channel.get(ORDERS);
  await channel.consume(ORDERS, () => {}, { consumerTag: marked("worker") });
  await tab.open("/queue", { name: ORDERS });
  const rows = tab.region("Unacknowledged messages").getByRole("listitem");
  await eventually(() => rows.count(), 2);
  assert.match(await rows.first().textContent(), /^Held for \d+ m?s.*m0.*A get of guest on /s);
  await tab.sees(`Consumer ${marked("worker")} of guest`, rows.last());
  assert.ok(got);
  channel.ack(got);
  await eventually(() => rows.count(), 1);
});
