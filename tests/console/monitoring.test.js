import assert from "node:assert/strict";
import { broker, eventually, MARKUP, marked, scenario } from "./harness.js";

const [STUCK, GROWING, HEALTHY, SHOP] = ["stuck", "growing", "healthy", "shop"].map(marked);

scenario("the overview lists what needs attention, and charts what came before it was opened", async (tab) => {
  const given = { "x-transaction-check-queue": "none", "x-transaction-timeout": 1, "x-transaction-check-limit": 0 };
  await tab.define({ exchanges: [{ name: SHOP, type: "direct", arguments: given }], queues: [{ name: GROWING }] });
  const [stuck, healthy] = await Promise.all([tab.fill(STUCK, [["1"], ["2"], ["3"]]), tab.fill(HEALTHY, [])]);
  await healthy.consume(HEALTHY, (message) => healthy.ack(message));
  // One is stuck on a channel of its own, and the other on a busy one.
  for (const channel of [stuck, healthy]) {
    await channel.prefetch(1);
    await channel.consume(STUCK, () => {});
  }
  healthy.publish(SHOP, "", Buffer.from(""), { headers: { "x-transaction": "prepare", "x-transaction-id": MARKUP } });
  healthy.publish(SHOP, MARKUP, Buffer.from("lost"));
  const load = setInterval(() => [GROWING, HEALTHY].map((queue) => healthy.sendToQueue(queue, Buffer.from("x"))), 50);
  try {
    await tab.open("/");
    const list = tab.region("Needs attention");
    const entry = (name) => list.getByRole("listitem").filter({ hasText: name });
    await tab.sees("1 half message went unanswered", entry("parked"));
    await tab.sees(
      `1 dropped and 0 returned in the last 10 minutes. The latest went to ${SHOP} with the key ${MARKUP}`,
      list,
    );
    await tab.sees("no consumer", entry(GROWING));
    await tab.sees(
      /has held 1 message for \d+ s without acknowledging any, and is at its prefetch limit/,
      entry(STUCK),
    );
    await tab.sees("It is growing by", entry(GROWING));
    assert.equal(await entry(HEALTHY).count(), 0);

    await tab.open("/", { span: "1m" });
    for (const name of ["Queued messages", "Message rates"]) {
      const { series } = JSON.parse(await tab.region(name).locator("[data-chart]").getAttribute("data-chart"));
      assert.ok(series[0].values.filter((value) => value > 0).length >= 2, name);
    }
    await tab.region("Message rates").locator("[data-chart]").hover();
    await tab.sees(/Published: [\d.]+\/s/, tab.page.locator("#tip"));
    await list.getByRole("link", { name: "See why" }).click();
    await tab.sees("It would reach no queue.");
  } finally {
    clearInterval(load);
  }
});

scenario("an alarm shows on every page, and on its node", async (tab) => {
  await tab.open("/");
  await broker.api("PUT", "node/disk-free-limit", { absolute: "900PB" });
  await tab.sees("disk alarm", tab.region("Nodes"));
  await tab.region("Nodes").locator("tbody a").click();
  await tab.sees(`127.0.0.1:${broker.ports.AMQP}`);
  await tab.sees("Publishers are blocked: the broker is low on disk.");
  await broker.api("PUT", "node/disk-free-limit", { absolute: 0 });
  await eventually(() => tab.page.getByText("Publishers are blocked").count(), 0);
});

scenario("a consumer leads to its channel and its connection, which is closed with a reason", async (tab) => {
  const { page } = tab;
  await tab.define({ queues: [{ name: STUCK }] });
  const channel = await broker.channel(tab.vhost, marked("worker"));
  const closed = new Promise((resolve) => /** @type {any} */ (channel.connection).once("close", resolve));
  await channel.consume(STUCK, () => {}, { consumerTag: marked("tag") });
  await new Promise((resolve) => channel.sendToQueue(STUCK, Buffer.from("held"), {}, resolve));
  await tab.open("/connections");
  await tab.sees(marked("worker"));
  await tab.open("/channels");
  await tab.sees("1 channel");
  await tab.open("/queue", { name: STUCK });
  await tab.sees(marked("tag"), tab.region("Consumers"));
  await tab.open("/consumers");
  await page.getByRole("link", { name: marked("tag") }).click();
  await tab
    .region("Details")
    .getByRole("link", { name: /\(1\)$/ })
    .click();
  await tab.region("Details").getByRole("link", { name: /:\d+$/ }).click();
  await page.waitForURL(/connection\?/);
  await tab.sees(marked("worker"), tab.region("Client properties"));
  await tab.button("Close").click();
  await tab.sees("1 unacknowledged message", page.getByRole("dialog"));
  await page.getByLabel("Reason").fill("deploying");
  await tab.button("Close connection").click();
  assert.match(`${await closed}`, /320.*deploying/);
});

scenario("the theme follows the system until it is switched, and then stays", async (tab) => {
  const brightness = () =>
    tab.page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
  await tab.page.emulateMedia({ colorScheme: "dark" });
  await tab.open("/");
  assert.ok((await brightness()) < 50);
  await tab.button("Switch theme").click();
  await tab.open("/queues");
  assert.ok((await brightness()) > 200);
});

scenario("no page is wider than a phone, even with the longest names", async (tab) => {
  const name = marked("w".repeat(200));
  await tab.fill(name, [[name.repeat(20), { headers: { [name]: name } }]]);
  await tab.define({
    exchanges: [{ name, type: "topic" }],
    policies: [{ name, pattern: "w", definition: { expires: 1e9 } }],
  });
  await tab.addUser(name, [name]);
  await tab.page.setViewportSize({ width: 360, height: 700 });
  const paths = "/ /queues /queue /exchanges /exchange /topology /connections /policies /policy /users /user /vhosts";
  for (const path of paths.split(" ")) {
    assert.equal((await tab.open(path, { name })).status(), 200, path);
    assert.equal(await tab.page.evaluate(() => document.documentElement.scrollWidth), 360, path);
    const isCut = (table) => table.scrollWidth > table.parentElement.clientWidth;
    for (const table of await tab.page.locator("table.list").all()) assert.ok(!(await table.evaluate(isCut)), path);
  }
});
