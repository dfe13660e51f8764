// A dialog says what its action would destroy, and the answer says what it did.

import assert from "node:assert/strict";
import { broker, eventually, marked, scenario } from "./harness.js";

const [ORDERS, DEAD, SMALL, SHOP, CAP] = ["orders", "dead", "small", "shop", "cap"].map(marked);
const numbered = (count) => Array.from({ length: count }, (_, n) => [`${n}`, { headers: { n } }]);
const toDead = { deadLetterExchange: "", deadLetterRoutingKey: DEAD };
const holding = { "x-delayed-exchange": true, "x-transaction-check-queue": "c", "x-transaction-timeout": 3_600_000 };

const dialog = (tab) => tab.page.locator("dialog[open]");
const send = (tab) => dialog(tab).locator("footer .primary").click();
const ready = async (tab, queue) => (await tab.api("GET", "queues", [queue])).messages_ready;

/** Declares a queue, and rejects as many messages in it. */
async function kill(tab, queue, count, options = toDead) {
  const channel = await tab.fill(queue, numbered(count), options);
  for (const _ of numbered(count)) channel.reject((await channel.get(queue)) || undefined, false);
  await channel.checkQueue(queue);
  return channel;
}

async function upload(tab, file, vhost) {
  const buffer = Buffer.from(JSON.stringify(file));
  await tab.page.getByLabel("File", { exact: true }).setInputFiles({ name: "d.json", mimeType: "text/plain", buffer });
  await tab.page.getByLabel("Import into").selectOption(vhost);
  await tab.button("Import").click();
}

scenario("deleting counts kept and scheduled messages, and names permissions and limits", async (tab) => {
  const keeping = {
    "x-queue-type": "quorum",
    "x-overflow": "reject-publish",
    "x-dead-letter-strategy": "at-least-once",
  };
  const channel = await kill(tab, ORDERS, 3, { ...toDead, arguments: keeping });
  await tab.define({ exchanges: [{ name: SHOP, type: "fanout", arguments: holding }] });
  await tab.api("PUT", "vhost-limits", ["max-queues"], { value: 7 });
  for (const _ of numbered(200)) channel.publish(SHOP, "", Buffer.from("x"), { headers: { "x-delay": 3_600_000 } });
  await channel.waitForConfirms();
  await tab.open("/queue", { name: ORDERS });
  await tab.button("Delete").click();
  for (const text of [tab.vhost, "3 kept dead letters"]) await tab.sees(text, dialog(tab));
  await tab.open("/vhost", { name: tab.vhost });
  await tab.button("Delete").click();
  const said = ["203 messages would be lost", "200 scheduled messages", "of 'guest'", "max-queues = 7"];
  for (const text of said) await tab.sees(text, dialog(tab));
});

scenario("the count in an open dialog follows the queue", async (tab) => {
  await tab.fill(ORDERS, numbered(40));
  await tab.open("/queue", { name: ORDERS });
  await tab.button("Purge").click();
  await tab.sees("40 messages would be lost", dialog(tab));
  await tab.fill(ORDERS, numbered(20));
  await tab.sees("60 messages would be lost", dialog(tab));
  await send(tab);
  await tab.sees("Purged 60 messages.");
});

scenario("a policy shows what it would drop before it is saved, and is not saved over a change", async (tab) => {
  await tab.fill(ORDERS, numbered(100));
  const policy = (definition) => ({ pattern: "", "apply-to": "queues", definition });
  await tab.api("PUT", "policies", [CAP], policy({ "max-age": "1h" }));
  await tab.open("/policy", { name: CAP });
  await tab.sees("a classic queue does not take the key 'max-age'", tab.region("In effect on"));

  await tab.api("PUT", "policies", [CAP], policy({ "max-length": 500 }));
  await tab.button("Edit").click();
  await dialog(tab).getByLabel("Max length", { exact: true }).fill("10");
  await tab.sees("90 messages would be lost", dialog(tab));
  await tab.api("PUT", "policies", [CAP], policy({ "max-length": 400, "dead-letter-exchange": "daed" }));
  await send(tab);
  await tab.sees("was changed after you opened the form", dialog(tab));
  assert.equal(await ready(tab, ORDERS), 100);

  await tab.page.keyboard.press("Escape");
  await tab.button("Edit").click();
  await dialog(tab).getByLabel("Max length", { exact: true }).fill("10");
  await tab.sees("past a max length of 10: the dead-letter exchange 'daed' does not exist", dialog(tab));
  await send(tab);
  await tab.sees(`Lost: 90 messages of queue '${ORDERS}'`);
});

scenario("an import is refused or previewed, and says what it added and skipped", async (tab) => {
  await tab.fill(ORDERS, numbered(100));
  await tab.open("/definitions");
  const policies = [{ name: CAP, pattern: "^orders", definition: { "max-length": 10 } }];
  const file = { policies, queues: [{ name: DEAD }, { name: ORDERS, durable: false }] };
  for (const [refused, vhost, reason] of [
    [{ error: "not_authorized" }, tab.vhost, "not a file of definitions"],
    [{ users: [{ name: "ann", tags: "" }] }, tab.vhost, "cannot take the file's users"],
    [file, "", "choose the virtual host"],
  ]) {
    await upload(tab, refused, vhost);
    await tab.sees(reason, dialog(tab));
    await tab.page.keyboard.press("Escape");
  }
  await upload(tab, file, tab.vhost);
  await tab.sees("90 messages would be lost", dialog(tab));
  await send(tab);
  await tab.sees("Added 1 policy, 1 queue. Skipped 1 queue.");
  await tab.sees("it differs from what exists");
  await tab.page.getByLabel("Export", { exact: true }).selectOption(tab.vhost);
  const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.button("Download").click()]);
  assert.match(download.suggestedFilename(), /^definitions-vhost-host\d/);
});

scenario("a move stops at a limit, and a redrive takes the typed selector and says what it left", async (tab) => {
  await tab.define({ queues: [{ name: DEAD }, { name: SMALL, arguments: { "x-max-length": 2 } }] });
  await (await kill(tab, "gone", 10)).deleteQueue("gone");
  await kill(tab, ORDERS, 10);
  await tab.fill(DEAD, numbered(3));
  await tab.open("/queue", { name: DEAD });
  await tab.region("Messages").getByRole("searchbox").fill("n < 4");
  await tab.button("Redrive").click();
  await tab.sees("4 messages would be moved", dialog(tab));
  await send(tab);
  await tab.sees("Redrove 4 messages.");
  await tab.sees("Left 4 messages that died in queue 'gone', which no longer exists.");
  await tab.sees("Left 3 messages that never died.");

  await tab.open("/queue", { name: DEAD });
  await tab.submit("Move", { "To queue": SMALL });
  await tab.sees(`Moved 2 messages to ${SMALL}.`);
  await tab.sees(`It stopped at the length limit of the queue ${SMALL}.`);
  assert.equal(await ready(tab, DEAD), 17);
});

scenario("dead letters are grouped by reason, and a group is redriven alone", async (tab) => {
  await tab.define({ queues: [{ name: DEAD }] });
  await kill(tab, ORDERS, 3);
  await tab.fill(SMALL, numbered(3), { ...toDead, maxLength: 1 });
  await eventually(() => ready(tab, DEAD), 5);
  await tab.open("/queue", { name: DEAD });
  const groups = tab.region("Dead letters by reason");
  assert.deepEqual(await groups.locator("tbody .badge").allTextContents(), ["rejected", "queue full"]);
  await tab.submit("Redrive group", {}, groups.getByRole("row", { name: "rejected" }));
  await tab.sees("Redrove 3 messages.");
  assert.deepEqual(await groups.locator("tbody .badge").allTextContents(), ["queue full"]);
});

scenario("dead letters behind other messages are found, and an expiry is no all-clear", async (tab) => {
  await tab.fill(DEAD, [[Buffer.alloc(5 << 20).toString()]]);
  await kill(tab, ORDERS, 1);
  await eventually(() => ready(tab, DEAD), 2);
  await tab.open("/queue", { name: DEAD });
  const groups = tab.region("Dead letters by reason");
  await groups.getByRole("link", { name: "Count all" }).click();
  await tab.sees("rejected", groups);
  await tab.api("PUT", "policies", [CAP], { pattern: "", "apply-to": "queues", definition: { expires: 7_200_000 } });
  await tab.open("/policy", { name: CAP });
  await tab.button("Edit").click();
  await dialog(tab)
    .getByLabel(/^Queue expiry/)
    .first()
    .fill("1h");
  await tab.sees("2 messages would be at risk", dialog(tab));
});

scenario("one row cancels one scheduled message, and a commit that reaches no queue is a warning", async (tab) => {
  await tab.define({ exchanges: [{ name: SHOP, type: "fanout", arguments: holding }] });
  const channel = await broker.channel(tab.vhost);
  for (const [body, messageId] of [["first", "same"], ["second", "same"], ["third"]]) {
    channel.publish(SHOP, "", Buffer.from(body), { messageId, headers: { "x-delay": 3_600_000 } });
  }
  channel.publish(SHOP, "", Buffer.from("x"), { headers: { "x-transaction": "prepare", "x-transaction-id": "t" } });
  await channel.waitForConfirms();
  await tab.open("/exchange", { name: SHOP });
  await tab.sees("4 messages that it holds would be lost");
  for (const body of ["second", "third"]) {
    const row = tab.region("Scheduled messages").locator(".message", { hasText: body });
    await tab.confirm("Cancel delivery", "1 message would be lost", row);
    await row.waitFor({ state: "detached" });
  }
  const left = await tab.api("GET", "exchanges", [SHOP, "scheduled"]);
  assert.deepEqual([left.length, left[0].payload], [1, "first"]);
  await tab.confirm("Commit", "no binding routes to a queue");
  await tab.sees("it reached no queue and is lost");
  await tab.open("/");
  await tab.sees("unroutable", tab.region("Needs attention").locator("li, tr"));
});

scenario("what points at an exchange is on its page and in its dialog", async (tab) => {
  const front = { name: "front", type: "direct", arguments: { "alternate-exchange": SHOP } };
  const queues = [{ name: ORDERS, arguments: { "x-dead-letter-exchange": SHOP } }];
  await tab.define({ exchanges: [{ name: SHOP, type: "fanout" }, front], queues });
  await tab.open("/exchange", { name: SHOP });
  assert.deepEqual(await tab.region("What points at it").locator("tbody a").allTextContents(), [ORDERS, "front"]);
  await tab.button("Delete").click();
  await tab.sees(`Queue '${ORDERS}' names it as dead-letter exchange`, dialog(tab));
  await tab.sees("Exchange 'front' names it as alternate exchange", dialog(tab));
});

scenario("closing a connection names what the requeue drops, before and after", async (tab) => {
  const channel = await tab.fill(ORDERS, [], { maxLength: 1 });
  for (const _ of numbered(3)) {
    channel.sendToQueue(ORDERS, Buffer.from("x"));
    await channel.waitForConfirms();
    await channel.get(ORDERS);
  }
  const [{ name }] = await tab.api("GET", "vhosts", ["connections"]);
  await tab.open("/connection", { name });
  await tab.button("Close").click();
  await tab.sees("2 messages would be lost", dialog(tab));
  await send(tab);
  await tab.sees(`Lost: 2 messages of queue '${ORDERS}', past a max length of 1`);
});
