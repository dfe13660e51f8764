import assert from "node:assert/strict";
import { broker, eventually, marked, scenario } from "./harness.js";
import { Broker, escaped } from "./support/broker.js";

const [IN, OUT, NAME] = ["in", "out", "link"].map(marked);
const CLOSED = "amqp://far:hunter2@127.0.0.1:1";

scenario("a shovel is added, shows what it has moved, and is restarted and deleted", async (tab) => {
  await tab.fill(IN, [[marked("one")], [marked("two")]]);
  await tab.open("/shovels");
  await tab.sees("No shovels");
  const here = escaped`amqp:///${tab.vhost}`;
  const ends = { "Source broker": here, "Source queue": IN, "Destination broker": here, "Destination queue": OUT };
  await tab.submit("Add a shovel", { Name: NAME, ...ends });
  const row = tab.page.getByRole("row").filter({ hasText: NAME });
  await tab.sees("running", row);
  await row.getByRole("cell", { name: "2", exact: true }).waitFor();
  assert.deepEqual(await tab.bodies(OUT), [marked("one"), marked("two")]);

  await tab.confirm("Restart", "connects anew");
  await tab.sees(`Restarted the shovel ${NAME}.`);
  await tab.confirm("Delete", "Its queues stay.");
  await tab.sees("No shovels");
});

scenario("a link that is down says why, and no page shows its password", async (tab) => {
  const value = { "src-uri": CLOSED, "src-queue": IN, "dest-uri": CLOSED };
  await broker.api("PUT", escaped`parameters/shovel/${tab.vhost}/${NAME}`, { value });
  await tab.open("/shovels");
  await tab.sees("terminated");
  await tab.sees("unknown");
  await tab.open("/");
  await tab.sees("link down", tab.region("Needs attention"));
  await tab.page.getByRole("link", { name: `Shovel ${NAME}` }).click();
  await tab.button("Restart").waitFor();
  await tab.sees("refused");
  assert.doesNotMatch(await tab.page.content(), /hunter2/);

  await tab.fill(IN, []);
  await tab.api("PUT", "policies", ["p"], { pattern: "^in", definition: { "federation-upstream": NAME } });
  await tab.open("/federation");
  await tab.submit("Add an upstream", { Name: NAME, Broker: CLOSED, "Most hops": "3" });
  await tab.sees("refused", tab.region("Links"));
  await tab.sees("max-hops", tab.region("Upstreams"));
  assert.doesNotMatch(await tab.page.content(), /hunter2/);
  await tab.confirm("Delete", "Its links stop.", tab.region("Upstreams"));
  await tab.sees("No links");
});

scenario(
  "a migration shows what is left and who is still there, and no zeros once the old broker is gone",
  async (tab) => {
    await tab.open("/migration");
    await tab.sees("No migration is under way");
    const old = new Broker();
    try {
      await old.start();
      await old.api("PUT", escaped`vhosts/${tab.vhost}`, {});
      const channel = await old.channel(tab.vhost, marked("billing"));
      await channel.assertQueue(IN);
      for (const body of ["a", "b", "c"]) channel.sendToQueue(IN, Buffer.from(body));
      await channel.waitForConfirms();
      await broker.api("POST", "migration/start", { url: old.url.replace("//", "//guest:guest@") });
      await tab.sees(marked("billing"), tab.region("Clients of the old broker"));
      const cells = tab.region("Queues of the old broker").getByRole("cell");
      await eventually(async () => (await cells.allTextContents()).slice(-4), ["linked", "3", "0", "0"]);
    } finally {
      await old.discard();
    }
    await tab.sees("refused", tab.region("Progress"));
    assert.equal(await tab.page.getByText("Messages left there").count(), 0);
  },
);
