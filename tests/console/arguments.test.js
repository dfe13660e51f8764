import assert from "node:assert/strict";
import { broker, marked, scenario } from "./harness.js";
import { escaped } from "./support/broker.js";

const [ORDERS, MISSING] = ["orders", "missing"].map(marked);

/** Opens a dialog with all its sections. */
async function openAll(tab, opener) {
  await tab.button(opener).click();
  const dialog = tab.page.getByRole("dialog");
  await dialog.waitFor();
  await dialog.locator("details").evaluateAll((all) => all.map((each) => each.setAttribute("open", "")));
  return { dialog, field: (label) => dialog.getByLabel(label, { exact: true }) };
}

scenario("a queue's form echoes its arguments, and words what is wrong with them plainly", async (tab) => {
  await broker.api("PUT", escaped`vhosts/${tab.vhost}`, { default_queue_type: "quorum" });
  await tab.open("/queues");
  const { dialog, field } = await openAll(tab, "Add a queue");
  assert.deepEqual([await field("Max priority").isVisible(), await field("Max age").isVisible()], [false, false]);
  await field("Name").fill(` ${ORDERS} `);
  for (const [typed, said] of [
    ["30M", "Message TTL: '30M' could mean minutes or months."],
    ["-5", "Message TTL (x-message-ttl): it cannot be negative"],
    ["30m", "1800000 (30 min)"],
  ]) {
    await field("Message TTL").fill(typed);
    await tab.sees(said, dialog);
  }
  await field("Dead-letter exchange").fill(MISSING);
  await field("Dead-letter strategy").selectOption("at-least-once");
  await field("When full").selectOption("reject-publish-dlx");
  const warning = `The dead-letter exchange ${MISSING} does not exist.`;
  await tab.sees(warning, dialog);
  await tab.sees("a quorum queue does not implement reject-publish-dlx", dialog);
  await tab.button("Add queue", dialog).click();
  await tab.sees(warning, tab.page.locator("#toasts"));
  await tab.sees(warning, tab.page.locator("main"));
  const row = tab.region("Effective arguments").getByRole("row", { name: "x-dead-letter-strategy" });
  await tab.sees("ignored", row);
  await tab.sees("it needs When full (x-overflow) to be reject-publish", row);
  assert.ok(await tab.api("GET", "queues", [ORDERS]));
});

scenario("the forms of exchanges, bindings and policies warn of what would do nothing", async (tab) => {
  await tab.define({ queues: [{ name: ORDERS }] });
  await tab.open("/exchanges");
  await tab.submit("Add an exchange", { Name: "shop", Type: ["fanout"], "Check queue": MISSING });
  await tab.sees(`The check queue ${MISSING} does not exist.`, tab.page.locator("main"));
  await tab.submit("Add a binding", { Queue: ORDERS, "Routing key": "k", Selector: "x-tenant IS NULL" });
  await tab.sees("x-tenant is read as a subtraction", tab.region("Bindings"));
  await tab.sees("The routing key is ignored", tab.region("Bindings"));

  await tab.open("/policies");
  const { dialog, field } = await openAll(tab, "Add a policy");
  const offered = () =>
    Promise.all(["Max length", "Max age", "Alternate exchange"].map((label) => field(label).isVisible()));
  await field("Applies to").selectOption("exchanges");
  assert.deepEqual(await offered(), [false, false, true]);
  await field("Applies to").selectOption("queues");
  assert.deepEqual(await offered(), [true, true, false]);
  await field("Operator policy").check();
  assert.deepEqual(await offered(), [true, false, false]);
  await field("Operator policy").uncheck();
  await field("Name").fill("limits");
  await field("Pattern").fill("none");
  await field("Max age").fill("soon");
  await tab.sees("Max age (max-age): it must be a whole number and one of the units", dialog);
  await field("Max age").fill("30M");
  await tab.sees("30M (900 d)", dialog);

  const definition = { "dead-letter-exchange": MISSING, "dead-letter-strategy": "at-least-once" };
  await tab.define({ policies: [{ name: "dying", pattern: "none", definition }] });
  await tab.open("/policy", { name: "dying" });
  await tab.sees(`The dead-letter exchange ${MISSING} does not exist.`);
  await tab.sees("With this policy alone, Dead-letter strategy (x-dead-letter-strategy) is ignored");
});

scenario("a message is found by its id, and by the names that the page shows", async (tab) => {
  await tab.fill(ORDERS, [
    ["first", { messageId: "order-16" }],
    ["second", { messageId: "order-17", appId: "shop" }],
  ]);
  for (const [filter, said] of [
    ["order-17", "1 matching message"],
    ["app_id = 'shop' AND routing_key LIKE 'orders%'", "1 matching message"],
    ["order-1", "No ready message has order-1 as its message_id"],
    ["x-tenant IS NULL", 'Such a name needs double quotes, as in "x-tenant"'],
  ]) {
    await tab.open("/queue", { name: ORDERS, filter });
    await tab.sees(said, tab.region("Messages"));
  }
});
