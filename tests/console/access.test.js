import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { broker, browser, eventually, marked, scenario, WAIT_TIMEOUT } from "./harness.js";
import { escaped } from "./support/broker.js";
import { HOST_NAME, logIn } from "./support/browser.js";

const FROM_SCRIPT = { "X-Leveret": "action" };
const ALL = { configure: ".*", write: ".*", read: ".*" };

scenario("a new broker shows how to connect", async (tab) => {
  await tab.page.goto("/");
  await tab.sees(`amqp://guest:PASSWORD@127.0.0.1:${broker.ports.AMQP}/%2F`, tab.region("Connect your first client"));
});

scenario("a login leads to the page that was asked for, and a logout ends the session", async (tab) => {
  const [{ page }, user, queue] = [tab, marked("ann"), marked("orders")];
  await Promise.all([tab.addUser(user, ["management"], ALL), tab.addUser("app", [], ALL), tab.fill(queue, [])]);
  await page.context().clearCookies();
  await tab.open("/queue", { name: queue });
  await logIn(page, user, "wrong");
  await tab.sees("The user name or the password is wrong.");
  await logIn(page, "app");
  await tab.sees("This user has no management tag");
  await logIn(page, user);
  assert.equal(await page.locator("h1").textContent(), queue);

  const [cookie] = await page.context().cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite], [true, "Lax"]);
  await tab.button("Log out").click();
  await tab.button("Log in").waitFor();
  await page.context().addCookies([cookie]);
  await tab.open("/queues");
  await tab.button("Log in").waitFor();
});

scenario("only the console's own pages can act, and a login leads nowhere else", async (tab) => {
  const { request } = tab.page;
  await tab.fill("kept", [["precious"]]);
  const purge = escaped`/queue/purge?vhost=${tab.vhost}&name=kept`;
  for (const headers of [{}, { ...FROM_SCRIPT, "Sec-Fetch-Site": "same-site" }]) {
    assert.equal((await request.post(purge, { headers })).status(), 403);
  }
  assert.equal((await request.get(purge)).status(), 405);
  assert.deepEqual(await tab.bodies("kept"), ["precious"]);

  const form = { username: "guest", password: "guest" };
  assert.equal((await request.post("/login", { form, headers: { Origin: "http://other.invalid" } })).status(), 403);
  for (const next of ["//other.invalid", "/\\other.invalid", "http://other.invalid", "/\t/other.invalid"]) {
    assert.equal((await request.post("/login", { form: { ...form, next }, maxRedirects: 0 })).headers().location, "/");
  }
  const policy = (await request.get("/")).headers()["content-security-policy"];
  assert.match(policy, /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'$/);
  assert.doesNotMatch(policy, /unsafe/);
});

// Over plain HTTP, a browser says which site a request comes from only to localhost.
for (const host of ["127.0.0.1", HOST_NAME]) {
  scenario(`at ${host}, a page of another origin cannot act, log in or frame the console`, async (tab) => {
    await tab.fill("kept", [["precious"]]);
    const site = `http://${host}:${broker.ports.HTTP}`;
    const [queue, purge] = ["/queue", "/queue/purge"].map(
      (path) => site + path + escaped`?vhost=${tab.vhost}&name=kept`,
    );
    const html = `<iframe src="${queue}"></iframe>
      <form method="post" action="${purge}"><input name="username" value="guest"><input name="password" value="guest">
      <button>Purge</button><button formaction="${site}/login">Log in</button></form>`;
    // Another port of the same host is the hardest case, since the browser sends it the session's cookie.
    const neighbour = createServer((_, response) => response.setHeader("content-type", "text/html").end(html));
    await once(neighbour.listen(0, "127.0.0.1"), "listening");
    const page = await browser.newPage();
    page.setDefaultTimeout(WAIT_TIMEOUT);
    const send = async (url) => {
      const request = { method: "POST", headers: { "X-Leveret": "action" } };
      return fetch(url, { ...request, credentials: "include" }).then(
        () => "sent",
        () => "refused",
      );
    };
    try {
      await page.goto(queue);
      await logIn(page, "guest");
      for (const name of ["Purge", "Log in"]) {
        await page.goto(`http://${host}:${/** @type {any} */ (neighbour.address()).port}`);
        assert.equal(await page.frames()[1].locator("#app").count(), 0);
        assert.equal(await page.evaluate(send, purge), "refused");
        await page.getByRole("button", { name }).click();
        await page.getByText("Only the console's own pages may do this.").waitFor();
      }
      assert.deepEqual(await tab.bodies("kept"), ["precious"]);
      await page.goto(queue);
      assert.equal(await page.evaluate(send, purge), "sent");
      assert.deepEqual(await tab.bodies("kept"), []);
    } finally {
      await page.close();
      neighbour.close();
    }
  });
}

scenario("a user with few rights sees and does only what they allow", async (tab) => {
  const [{ page }, user, open, closed] = [tab, marked("support"), marked("open"), marked("closed")];
  await tab.addUser(user, ["management"], { configure: "", write: "", read: "^open" });
  await Promise.all([tab.fill(open, [["readable"]]), tab.fill(closed, [["secret"]])]);
  await broker.api("PUT", "queues/%2F/elsewhere", { durable: true });
  await tab.become(user);
  const sections = await page.getByRole("navigation", { name: "Sections" }).innerText();
  assert.doesNotMatch(sections, /Users|Virtual hosts|Definitions/);
  assert.equal(await tab.region("Nodes").count(), 0);

  const offered = () => page.locator("main").getByRole("button").allTextContents();
  await page.goto("/queues");
  assert.deepEqual([await tab.names(), await offered()], [[closed, open], []]);
  await tab.open("/queue", { name: open });
  await tab.sees("readable");
  assert.deepEqual(await offered(), ["Purge", "Filter"]);
  await tab.api("PUT", "permissions", [user], { configure: "", write: "^another", read: "^open" });
  await page.reload();
  await tab.submit("Move", { "To queue": closed });
  await tab.sees("You have no write permission for the queue", page.getByRole("dialog"));
  await tab.open("/queue", { name: closed });
  assert.deepEqual([await offered(), (await page.content()).includes("secret")], [[], false]);
  await tab.open("/connections");
  await tab.sees("You see only your own.");

  const [{ name: connection }] = await broker.api("GET", "connections");
  const pages = ["/users", "/user?name=guest", "/vhosts", "/definitions", "/definitions/export", "/queues?vhost=%2F"];
  for (const path of [...pages, "/topology?vhost=%2F", "/?vhost=%2F", escaped`/connection?name=${connection}`]) {
    assert.equal((await page.request.get(path)).status(), 403, path);
  }
  const actions = [
    "/queue/purge",
    "/queue/delete",
    "/queue/redrive",
    "/queues/create",
    "/users/create",
    "/vhost/delete",
  ];
  for (const path of [...actions, "/limits/set", "/definitions/import"]) {
    const form = { vhost: tab.vhost, name: "new", limit: "max-queues", value: "1" };
    const url = path + escaped`?vhost=${tab.vhost}&name=${closed}`;
    assert.equal((await page.request.post(url, { form, headers: FROM_SCRIPT })).status(), 403, path);
  }
  assert.deepEqual([await tab.bodies(open), await tab.bodies(closed)], [["readable"], ["secret"]]);
});

scenario("a session follows its user's tags, and ends with their password", async (tab) => {
  await tab.addUser("bob", ["administrator"], ALL);
  await tab.become("bob");
  const users = tab.page.getByRole("link", { name: "Users" });
  await users.waitFor();
  await broker.api("PATCH", "users/bob", { tags: ["management"] });
  await eventually(() => users.count(), 0);
  await broker.api("PATCH", "users/bob", { password: "new" });
  await tab.sees("Your session has ended.");
});

scenario("someone who only monitors sees other people's connections, and can change nothing", async (tab) => {
  const { page } = tab;
  await Promise.all([tab.addUser("watcher", ["monitoring"]), broker.channel(tab.vhost, marked("watched"))]);
  await tab.become("watcher");
  await tab.region("Nodes").waitFor();
  await page.goto("/connections");
  await page.getByRole("row", { name: "watched" }).getByRole("link").click();
  await tab.sees(marked("watched"), tab.region("Client properties"));
  assert.equal(await page.locator("main").getByRole("button").count(), 0);
  const close = page.url().replace("/connection?", "/connection/close?");
  assert.equal((await page.request.post(close, { headers: FROM_SCRIPT })).status(), 403);
  assert.equal((await tab.open("/queues")).status(), 403);
});

scenario("a stopped broker says so, and its sessions do not come back with it", async (tab) => {
  await tab.open("/queues");
  await broker.api("POST", "node/stop_app", {});
  await tab.sees("The broker is stopped on this node.");
  await tab.page.reload();
  await tab.sees("The broker is not running");
  await broker.api("POST", "node/start_app", {});
  await logIn(tab.page, "guest");
  await tab.sees("No queues yet");
});

scenario("a broker that cannot be reached is plainly said to be, and what was typed stays", async (tab) => {
  await tab.open("/queues");
  await tab.button("Add a queue").click();
  await tab.page.getByLabel("Name", { exact: true }).fill("half typed");
  await broker.stop();
  await tab.sees("The broker cannot be reached.");
  await tab.button("Add queue").click();
  await tab.sees("The broker cannot be reached.", tab.page.getByRole("dialog"));
  await broker.start();
  await tab.sees("Log in again");
  assert.equal(await tab.page.getByLabel("Name", { exact: true }).inputValue(), "half typed");
});
