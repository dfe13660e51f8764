import assert from "node:assert/strict";
import { broker, eventually, MARKUP, marked, scenario } from "./harness.js";

const [ORDERS, DEAD, OTHER] = ["orders", "dead", "other"].map(marked);
const numbered = (count) => Array.from({ length: count }, (_, n) => [marked(`m${n}`), { headers: { n } }]);

scenario("a queue is added with the arguments that its form explains", async (tab) => {
  await tab.open("/queues");
  await tab.sees("No queues yet");
  await tab.submit("Add a queue", { Name: ORDERS, Type: ["quorum"], "Message TTL": "soon" });
  await tab.sees("Message TTL: 'soon' is not a number of ms, or a time such as 30s");
  await tab.sees("How long a message may wait");
  assert.equal(await tab.page.getByLabel("Max priority").isVisible(), false);
  await tab.page.keyboard.press("Escape");
  await tab.submit("Add a queue", {
    Name: ORDERS,
    Type: ["quorum"],
    "Message TTL": "1m 30s",
    "Max size": "2MB",
    "Dead-letter exchange": "amq.default",
    "Message groups": true,
    "Other arguments": `note = ${MARKUP}`,
  });
  await tab.sees(`Created the queue ${ORDERS}.`);
  assert.equal(await tab.page.locator("h1").textContent(), ORDERS);
  assert.deepEqual((await tab.api("GET", "queues", [ORDERS])).arguments, {
    "x-queue-type": "quorum",
    "x-message-ttl": 90_000,
    "x-max-length-bytes": 2_000_000,
    "x-dead-letter-exchange": "",
    "x-message-groups": true,
    note: MARKUP,
  });
  await tab.submit("Publish a message", { Body: marked("first") });
  await tab.sees(marked("first"), tab.region("Messages"));
  await tab.submit("Publish a message", { Body: "AP9B", Base64: true });
  await tab.sees("00 ff 41", tab.region("Messages"));
});

scenario("a queue with an awkward name has an address too", async (tab) => {
  const names = [" a  b ", "..", "a\\b"];
  await tab.define({ queues: names.map((name) => ({ name })) });
  for (const [index, name] of names.entries()) {
    await tab.open("/queues");
    await tab.page.locator("tbody a").nth(index).click();
    await eventually(() => tab.page.locator("h1").textContent(), name);
  }
});

scenario("messages are browsed, filtered and read without being taken", async (tab) => {
  const json = `{"id":12345678901234567890,"note":${JSON.stringify(MARKUP)},"none":[]}`;
  const properties = { messageId: MARKUP, headers: { [MARKUP]: MARKUP } };
  const channel = await tab.fill(ORDERS, [[json, properties], [[0, 255, 65]], ...numbered(23)]);
  await tab.open("/queue", { name: ORDERS });
  const [messages, laidOut] = [tab.region("Messages"), ["{", `  "id": 12345678901234567890,`]];
  laidOut.push(`  "note": ${JSON.stringify(MARKUP)},`, `  "none": []`, "}");
  assert.equal(await messages.locator("pre").first().textContent(), laidOut.join("\n"));
  await messages.getByText("#2", { exact: true }).click();
  await tab.sees(/0000 +00 ff 41 +\.\.A/);
  await messages.getByRole("link", { name: "Last" }).click();
  await tab.sees("21–25 of 25");
  await tab.sees(marked("m22"));

  await tab.page.getByLabel("Selector").first().fill("n BETWEEN 3 AND");
  await tab.button("Filter").click();
  await tab.sees(/column \d+/, messages);
  await tab.page.getByLabel("Selector").first().fill("n BETWEEN 3 AND 4");
  await tab.button("Filter").click();
  await tab.sees("2 matching messages");
  assert.deepEqual(await messages.locator(".preview").allTextContents(), [marked("m3"), marked("m4")]);
  const first = (await channel.get(ORDERS)) || undefined;
  assert.deepEqual([`${first.content}`, first.fields.redelivered, first.fields.messageCount], [json, false, 24]);
});

scenario("dead letters say why they died, and those that match are redriven or moved", async (tab) => {
  await tab.define({ queues: [{ name: DEAD }, { name: OTHER }] });
  const channel = await tab.fill(ORDERS, numbered(5), { deadLetterExchange: "", deadLetterRoutingKey: DEAD });
  for (const _ of numbered(5)) channel.reject((await channel.get(ORDERS)) || undefined, false);
  await eventually(async () => (await tab.bodies(DEAD)).length, 5);
  await tab.open("/queue", { name: DEAD, filter: "n >= 3" });
  await tab.sees(`A consumer rejected it in ${ORDERS}`);
  await tab.button("Redrive").click();
  await tab.sees("2 messages would be moved", tab.page.getByRole("dialog"));
  await tab.button("Redrive messages").click();
  await tab.sees("Redrove 2 messages.");
  await tab.sees("No message matches");
  assert.deepEqual(await tab.bodies(ORDERS), ["m3", "m4"].map(marked));

  await tab.open("/queue", { name: DEAD, filter: "n > 0" });
  await tab.submit("Move", { "To queue": OTHER, "At most": "1" });
  await tab.sees(`Moved 1 message to ${OTHER}.`);
  assert.deepEqual([await tab.bodies(OTHER), await tab.bodies(DEAD)], [[marked("m1")], ["m0", "m2"].map(marked)]);
});

scenario("purging and deleting say what they will destroy, and ask first", async (tab) => {
  await tab.fill(ORDERS, numbered(3));
  await tab.open("/queue", { name: ORDERS });
  await tab.button("Delete").click();
  await tab.sees("3 messages would be lost");
  await tab.page.keyboard.press("Enter");
  await tab.confirm("Purge", "3 ready messages");
  await tab.sees("Purged 3 messages.");
  assert.deepEqual(await tab.bodies(ORDERS), []);
  await tab.confirm("Delete", "No message would be lost");
  await tab.sees(`Deleted the queue ${ORDERS}.`);
  assert.equal(await tab.api("GET", "queues", [ORDERS]), undefined);
  await tab.open("/queue", { name: ORDERS });
  await tab.sees("This does not exist");
});

scenario("each argument says where it came from, and whether it holds", async (tab) => {
  const definition = { "max-length": 5, "dead-letter-exchange": "loses", "message-ttl": 9000 };
  await tab.fill(ORDERS, [], { maxLength: 10, deadLetterExchange: "wins" });
  await tab.api("PUT", "policies", [marked("own")], { pattern: ".*", definition });
  await tab.api("PUT", "operator-policies", [marked("cap")], { pattern: ".*", definition: { "message-ttl": 700 } });
  await tab.open("/queue", { name: ORDERS });
  const rows = await tab.region("Effective arguments").locator("tbody tr").allInnerTexts();
  assert.deepEqual(
    rows.map((row) => row.replaceAll(MARKUP, "").replace(/\s+/g, " ")),
    [
      "x-dead-letter-exchange wins does not exist declaration",
      "x-dead-letter-exchange loses policy own not in effect",
      "x-max-length 5 policy own",
      "x-max-length 10 declaration not in effect",
      "x-message-ttl 700 (700 ms) operator policy cap",
      "x-message-ttl 9000 (9 s) policy own not in effect",
    ],
  );
});

scenario("a live update neither clears a form nor moves the focus", async (tab) => {
  const { page } = tab;
  const channel = await tab.fill("a", numbered(2));
  await Promise.all([tab.fill("b", numbered(1)), tab.fill("c", [])]);
  await tab.open("/queues", { sort: "-ready" });
  await page.getByRole("link", { name: "c", exact: true }).focus();
  await tab.fill("c", numbered(1234));
  await eventually(() => tab.names(), ["c", "a", "b"]);
  await tab.sees("1,234");
  await channel.deleteQueue("c");
  await tab.sees("2 queues");
  assert.equal(await page.locator(":focus").textContent(), "c");

  await tab.open("/queue", { name: "a" });
  await page.getByLabel("Selector").first().fill("n = ");
  await tab.button("Publish a message").click();
  await page.keyboard.type("half ");
  await tab.fill("a", numbered(775));
  await tab.sees("777", page.locator("#totals"));
  await page.keyboard.type("typed");
  assert.equal(await page.getByLabel("Body", { exact: true }).inputValue(), "half typed");
  assert.equal(await page.getByLabel("Selector").first().inputValue(), "n = ");
});

scenario("a queue is added, given a message and purged with the keyboard alone", async (tab) => {
  const { page } = tab;
  const focus = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  const press = async (name) => {
    for (let tabs = 0; (await focus()) !== name; tabs++) {
      assert.ok(tabs < 40, `Tab does not reach ${name}`);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  };
  await tab.open("/queues");
  await press("Skip to content");
  await page.keyboard.press("Tab");
  assert.equal(await focus(), "Add a queue");
  await page.keyboard.press("Enter");
  await page.keyboard.press("Escape");
  assert.equal(await focus(), "Add a queue");
  await page.keyboard.press("Enter");
  await page.keyboard.type(`${ORDERS}\n`);
  await tab.sees(`Created the queue ${ORDERS}.`);
  await press("Publish a message");
  await page.keyboard.type("typed");
  await press("Publish");
  await tab.sees("Published.");
  assert.deepEqual([await tab.bodies(ORDERS), await focus()], [["typed"], "Publish a message"]);
  await press("Purge");
  assert.equal(await focus(), "Go back");
  await tab.sees("1 ready message", page.getByRole("alertdialog"));
  await press("Purge");
  await tab.sees("Purged 1 message.");
});

scenario("10,000 queues are searched, sorted and paged, a page at a time", async (tab) => {
  const [{ page }, name] = [tab, (n) => `q${`${n}`.padStart(4, "0")}`];
  await tab.define({ queues: Array.from({ length: 10_000 }, (_, n) => ({ name: name(n), durable: true })) });
  await tab.fill(name(7777), numbered(1));
  await broker.api("PUT", "queues/%2F/elsewhere", { durable: true });
  const response = await tab.open("/queues");
  assert.ok((await response.body()).length < 100_000);
  await tab.sees("1–50 of 10,000");
  await page.getByRole("link", { name: "Last" }).click();
  await eventually(async () => (await tab.names()).at(-1), name(9999));
  await page.getByRole("link", { name: "Ready" }).click();
  await eventually(async () => (await tab.names())[0], name(7777));
  await page.keyboard.press("/");
  await page.keyboard.type("Q123");
  await tab.sees("10 of 10,000 queues");
  await page.reload();
  await tab.sees("10 of 10,000 queues");
  await page.locator("#scope select").selectOption("/");
  await tab.sees("0 of 1 queue");
  await page.getByRole("searchbox").clear();
  await eventually(() => tab.names(), ["elsewhere"]);
  await tab.open("/topology");
  await tab.sees("more queues and exchanges are not drawn");
  await page.getByLabel("Routing key").fill(name(7777));
  await eventually(() => page.locator(".node title").allTextContents(), ["exchange (default)", `queue ${name(7777)}`]);
});
