import assert from "node:assert/strict";
import { broker, eventually, marked, scenario } from "./harness.js";
import { escaped } from "./support/broker.js";

const NARROW = { configure: "", write: "^orders$", read: "" };
const user = (name) => broker.api("GET", escaped`users/${name}`);
const heading = (tab) => tab.page.locator("#heading");
const dialog = (tab) => tab.page.locator("dialog[open]");

scenario("Edit opens on current values, Cancel discards, and Save refuses after a change elsewhere", async (tab) => {
  const [ann, field] = [marked("ann"), (label) => dialog(tab).getByLabel(label, { exact: true })];
  await tab.addUser(ann, ["administrator"]);
  await tab.open("/user", { name: ann });
  await broker.api("PATCH", escaped`users/${ann}`, { tags: ["management"] });
  for (const leave of [() => tab.button("Cancel").click(), () => tab.page.keyboard.press("Escape")]) {
    await tab.button("Edit", heading(tab)).click();
    assert.deepEqual([await field("administrator").isChecked(), await field("Password").inputValue()], [false, ""]);
    await field("administrator").check();
    await field("Password").fill("cancelled");
    await leave();
  }
  await tab.submit("Edit", { Password: "new", "Password again": "new" }, heading(tab));
  await tab.sees("The password was set.");
  assert.deepEqual((await user(ann)).tags, ["management"]);

  await tab.button("Edit", heading(tab)).click();
  await field("monitoring").check();
  await broker.api("PATCH", escaped`users/${ann}`, { tags: [] });
  await tab.button("Save").click();
  await tab.sees("This user was changed after you opened the form", dialog(tab));
  assert.deepEqual((await user(ann)).tags, []);
});

scenario("a virtual host, a permission and a limit are not saved over a change either", async (tab) => {
  await tab.api("PUT", "vhost-limits", ["max-queues"], { value: 5 });
  const refuses = async (within, change, reason) => {
    await tab.button("Edit", within).click();
    await dialog(tab).waitFor();
    await change();
    await tab.button("Save").click();
    await tab.sees(reason, dialog(tab));
    await tab.button("Cancel").click();
  };
  await tab.open("/vhost", { name: tab.vhost });
  await refuses(heading(tab), () => tab.api("PUT", "vhosts", [], { description: "new" }), "virtual host was changed");
  await refuses(tab.region("Permissions"), () => tab.api("PUT", "permissions", ["guest"], NARROW), "was changed");
  await tab.open("/limits");
  const limits = tab.region("Virtual host limits");
  await tab.button("Edit", limits).click();
  await tab.sees(`max-queues in the virtual host ${tab.vhost}`, dialog(tab));
  assert.equal(await dialog(tab).getByRole("combobox").count(), 0);
  await tab.button("Cancel").click();
  await refuses(limits, () => tab.api("DELETE", "vhost-limits", ["max-queues"]), "This limit was deleted");
});

scenario("setting permissions preselects nobody, and shows what it replaces before it can be saved", async (tab) => {
  const { page } = tab;
  const grant = async () => (await tab.api("GET", "permissions", ["app"])).write;
  await tab.addUser("app", [], NARROW);
  await tab.open("/vhost", { name: tab.vhost });
  await tab.button("Set permissions").click();
  const chooser = dialog(tab).getByLabel("User");
  assert.equal(await chooser.inputValue(), "");

  let release = () => {};
  const released = new Promise((resolve) => {
    release = () => resolve(undefined);
  });
  await page.route("**/preview?*", (route) => released.then(() => route.continue()).catch(() => {}));
  await chooser.selectOption("app");
  await dialog(tab).getByLabel("Write").press("Enter");
  await page.keyboard.press("Enter");
  assert.deepEqual([await tab.button("Save").isEnabled(), await grant()], [false, NARROW.write]);
  release();
  await tab.sees("This replaces the permissions that app has", dialog(tab));
  await tab.api("PUT", "permissions", ["app"], { ...NARROW, write: "^meanwhile$" });
  await tab.sees("^meanwhile$", dialog(tab));
  await tab.button("Save").click();
  await eventually(grant, ".*");
});

scenario("names are trimmed, and header lines are kept as they were meant or refused", async (tab) => {
  await tab.open("/users");
  await tab.submit("Add a user", { Name: " spaced " });
  await tab.sees("Created the user spaced.");
  await tab.open("/queues");
  await tab.submit("Add a queue", { Name: " events " });
  await tab.sees("Created the queue events.");
  await tab.submit("Publish a message", { Headers: "id = 12345678901234567890" });
  await tab.sees("Put it in quotes", dialog(tab));
  await tab.button("Cancel").click();
  await tab.submit("Publish a message", { Headers: 'ce:type = created\nid = "12345678901234567890"' });
  const headers = async () => (await tab.api("GET", "queues", ["events", "messages"]))[0]?.properties.headers;
  await eventually(headers, { "ce:type": "created", id: "12345678901234567890" });
});

scenario("the console cannot lock out the last administrator", async (tab) => {
  const { page } = tab;
  const refusal = "This would leave no administrator who can log in.";
  await broker.api("PUT", "users/certified", { password_hash: "", tags: ["administrator"] });
  await tab.open("/user", { name: "guest" });
  await tab.submit("Edit", { administrator: false, management: true }, heading(tab));
  await tab.sees(refusal, dialog(tab));
  await tab.button("Cancel").click();
  await tab.button("Delete").click();
  await tab.sees(refusal, dialog(tab));
  const deleted = await page.request.post("/user/delete?name=guest", { headers: { "X-Leveret": "action" } });
  assert.equal(deleted.status(), 400);
  const data = JSON.stringify({ users: [{ name: "guest", password: "guest", tags: [] }] });
  const imported = await page.request.post("/definitions/import", { data, headers: { "X-Leveret": "action" } });
  assert.match(await imported.text(), /no administrator who can log in/);
  assert.deepEqual((await user("guest")).tags, ["administrator"]);
});

scenario("a session outlasts a new hash of the same password", async (tab) => {
  await tab.addUser("bob", ["management"]);
  await tab.become("bob");
  const status = async () => (await tab.page.request.get("/queues", { headers: { "X-Leveret": "poll" } })).status();
  const { ok: password_hash } = await broker.api("GET", "auth/hash_password/bob");
  await broker.api("POST", "definitions", { users: [{ name: "bob", password_hash, tags: ["management"] }] });
  assert.equal(await status(), 200);
  await broker.api("PATCH", "users/bob", { password: "another" });
  assert.equal(await status(), 401);
  await broker.api("PATCH", "users/bob", { password: "bob" });
  assert.equal(await status(), 401);
});
