import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { broker, eventually, MARKUP, marked, scenario } from "./harness.js";
import { escaped } from "./support/broker.js";

const [ANN, ORDERS, CAPS, STAGING] = ["ann", "orders", "caps", "staging"].map(marked);

scenario("a user is added, given permissions, edited and deleted", async (tab) => {
  const user = (path = "") => broker.api("GET", escaped`users/${ANN}` + path);
  await tab.open("/users");
  await tab.submit("Add a user", { Name: "guest" });
  await tab.sees("There is a user named guest already.");
  await tab.button("Cancel").click();
  await tab.submit("Add a user", {
    Name: ANN,
    Password: ANN,
    "Password again": ANN,
    monitoring: true,
    "Other tags": MARKUP,
  });
  await tab.sees(`Created the user ${ANN}.`);
  await tab.submit("Set permissions", { "Virtual host": [tab.vhost], Configure: "(" });
  await tab.sees("configure: ", tab.page.getByRole("dialog"));
  await tab.button("Cancel").click();
  await tab.submit("Set permissions", { "Virtual host": [tab.vhost], Configure: "", Write: "^<x-y>" });
  await tab.sees("Set the permissions");
  await tab.submit("Edit", { Read: "^r" }, tab.region("Permissions"));
  await eventually(
    () => user("/permissions"),
    [{ user: ANN, vhost: tab.vhost, configure: "", write: "^<x-y>", read: "^r" }],
  );
  await tab.submit("Set topic permissions", { "Virtual host": [tab.vhost], "Topic exchange": MARKUP });
  await tab.confirm("Remove", `any routing key on ${MARKUP}`);
  await tab.sees("No topic permissions");

  await tab.submit("Edit", { monitoring: false, policymaker: true }, tab.page.locator("#heading"));
  await tab.sees(`Saved the user ${ANN}.`);
  assert.deepEqual((await user()).tags, ["policymaker", MARKUP]);
  await broker.channel(tab.vhost, "her password is kept", ANN);
  await tab.confirm("Revoke", `all of ${ANN}'s permissions`);
  await eventually(() => user("/permissions"), []);
  await tab.confirm("Delete", `deletes the user ${ANN}`);
  await eventually(user, undefined);
});

scenario("a virtual host is added, protected and deleted", async (tab) => {
  const vhost = () => broker.api("GET", escaped`vhosts/${STAGING}`);
  await tab.open("/vhosts");
  await tab.submit("Add a virtual host", {
    Name: STAGING,
    Description: MARKUP,
    "Default queue type": ["quorum"],
    Protected: true,
  });
  await tab.sees(`Created the virtual host ${STAGING}.`);
  assert.equal(await tab.button("Delete").count(), 0);
  await broker.api("PUT", escaped`queues/${STAGING}/q`, { durable: true });
  await tab.submit("Edit", { Protected: false }, tab.page.locator("#heading"));
  await tab.sees("Saved the virtual host");
  const { description, default_queue_type } = await vhost();
  assert.deepEqual([description, default_queue_type], [MARKUP, "quorum"]);
  await tab.confirm("Delete", "1 queue");
  await eventually(vhost, undefined);
});

scenario("a policymaker adds a policy, edits it without losing keys, and deletes it", async (tab) => {
  const definition = async () => (await tab.api("GET", "policies", [CAPS]))?.definition;
  await tab.define({ queues: [{ name: ORDERS }] });
  await tab.addUser("maker", ["policymaker"], { configure: "", write: "", read: "" });
  await tab.become("maker");
  await tab.open("/policies");
  const others = "retry-delays = [100, 200]\nmessage-groups = false";
  await tab.submit("Add a policy", {
    Name: CAPS,
    Pattern: "^orders<x-y",
    "Max length": "1,000",
    "Other arguments": others,
  });
  await tab.sees(ORDERS, tab.region("In effect on"));
  await tab.submit("Edit", { "Dead-letter exchange": MARKUP });
  await tab.sees(MARKUP, tab.region("Definition"));
  const kept = { "max-length": 1000, "retry-delays": [100, 200], "message-groups": false };
  assert.deepEqual(await definition(), { ...kept, "dead-letter-exchange": MARKUP });
  await tab.confirm("Delete", `deletes the policy ${CAPS}`);
  await eventually(definition, undefined);
});

scenario("an administrator adds an operator policy, which a policymaker cannot touch", async (tab) => {
  await tab.addUser("lesser", ["policymaker"], { configure: "", write: "", read: "" });
  await tab.open("/policies");
  await tab.submit("Add a policy", { Name: CAPS, "Operator policy": true, Pattern: ".*", "Max length": "9" });
  await tab.sees(`Saved the policy ${CAPS}.`);
  assert.deepEqual((await tab.api("GET", "operator-policies", [CAPS])).definition, { "max-length": 9 });
  await tab.become("lesser");
  await tab.open("/policy", { name: CAPS, operator: "on" });
  await tab.sees("max-length", tab.region("Definition"));
  assert.equal(await tab.page.locator("main").getByRole("button").count(), 0);
});

scenario("limits are set and removed", async (tab) => {
  const limits = async () => (await tab.api("GET", "vhost-limits")).map((each) => each.value);
  await tab.open("/limits");
  await tab.submit("Limit a virtual host", { Limit: ["max-queues"], Value: "7" });
  await eventually(limits, [{ "max-queues": 7 }]);
  await tab.confirm("Remove", `max-queues of 7 from ${tab.vhost}`);
  await eventually(limits, []);
  await tab.submit("Limit a user", { User: ["guest"], Limit: ["max-channels"], Value: "5000" });
  await tab.sees("5,000", tab.region("User limits"));
  assert.deepEqual(await broker.api("GET", "user-limits/guest"), [{ user: "guest", value: { "max-channels": 5000 } }]);
});

scenario("definitions go out and come back in, and a broken file is named as such", async (tab) => {
  const { page } = tab;
  await tab.define({ queues: [{ name: ORDERS, durable: true }] });
  await tab.open("/definitions");
  await page.getByLabel("Export", { exact: true }).selectOption(tab.vhost);
  const [download] = await Promise.all([page.waitForEvent("download"), tab.button("Download").click()]);
  const upload = async (buffer) => {
    await page
      .getByLabel("File", { exact: true })
      .setInputFiles({ name: "d.json", mimeType: "application/json", buffer });
    await page.getByLabel("Import into").selectOption("/");
    await tab.confirm("Import", "replace those of the same name");
  };
  await upload(Buffer.from('{"queues": ['));
  await tab.sees("This is not valid JSON", page.getByRole("alertdialog"));
  await tab.button("Go back").click();
  await upload(await readFile(await download.path()));
  await tab.sees("Imported the definitions.");
  assert.equal((await broker.api("GET", escaped`queues/%2F/${ORDERS}`)).durable, true);
});
