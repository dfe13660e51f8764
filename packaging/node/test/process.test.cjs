const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } = require("node:fs");
const { connect } = require("node:net");
const { tmpdir } = require("node:os");
const { join, resolve } = require("node:path");
const { afterEach, beforeEach, test } = require("node:test");
const { pathToFileURL } = require("node:url");
const amqp = require("amqplib");
const { TestBroker } = require("leveret");

const DEFINITIONS = { queues: [{ vhost: "/", name: "billing", durable: true, auto_delete: false, arguments: {} }] };
const COMMAND = resolve("node_modules/.bin/leveret");

let directory = "";

beforeEach(() => {
  directory = mkdtempSync(join(tmpdir(), "leveret-test-"));
});

afterEach(() => {
  delete process.env.LEVERET_BINARY;
  rmSync(directory, { recursive: true });
});

/** @param {TestBroker} broker */
async function assertHasDefinitions(broker) {
  const connection = await amqp.connect(broker.amqpUrl, { noDelay: true });
  await (await connection.createChannel()).checkQueue("billing");
  await connection.close();
}

/** @param {string} command runs before the broker, in the same process. */
function wrapBinary(command) {
  process.env.LEVERET_BINARY = join(directory, "wrapper");
  writeFileSync(process.env.LEVERET_BINARY, `#!/bin/sh\n${command}\nexec "${COMMAND}" "$@"\n`, { mode: 0o755 });
}

/** @param {string} script */
function runScript(script) {
  const source = `import { TestBroker } from "leveret"; ${script}`;
  const env = { ...process.env, TMPDIR: directory, LEVERET_HANDSHAKE_TIMEOUT: "10m" };
  return spawn(process.execPath, ["--input-type=module", "--eval", source], {
    env,
    stdio: ["pipe", "pipe", "inherit"],
  });
}

/** @param {number} port */
async function watchConnection(port) {
  const socket = connect(port, "127.0.0.1");
  await once(socket, "connect");
  return { closed: new Promise((resolve) => socket.on("error", resolve).on("close", resolve).resume()) };
}

test("import and require give the same class", async () => {
  assert.equal((await import("leveret")).TestBroker, TestBroker);
});

test("another protocol gets a port", async () => {
  const broker = await TestBroker.start({ settings: { stomp_port: 0 } });
  const client = connect(broker.portOf("stomp_port"), "127.0.0.1");
  client.write("CONNECT\n\n\0");
  assert.match(String(await once(client, "data")), /^CONNECTED\n/);
  client.destroy();
  assert.throws(() => broker.portOf("mqtt_port"), /no mqtt_port/);
  await broker.stop();
});

test("definitions can be an object, a path or a URL, and outlast a reset", async () => {
  const path = join(directory, "definitions.json");
  writeFileSync(path, JSON.stringify(DEFINITIONS));
  for (const definitions of [DEFINITIONS, path, pathToFileURL(path)]) {
    const broker = await TestBroker.start({ definitions });
    await assertHasDefinitions(broker);
    await broker.reset();
    await assertHasDefinitions(broker);
    await broker.stop();
  }
});

test("settings reach the broker, and controls log in as its default user", async () => {
  const settings = {
    default_user: "ann",
    default_pass: "p:/ß%41",
    auth_mechanisms: ["PLAIN", "AMQPLAIN"],
    heartbeat: 5,
  };
  const broker = await TestBroker.start({ settings });
  assert.match(broker.amqpUrl, /^amqp:\/\/ann:/);
  await broker.idle();
  await broker.stop();
});

test("a bad setting shows what the broker said", async () => {
  await assert.rejects(TestBroker.start({ settings: { heartbeat: "often" } }), /did not start\n.*heartbeat must be/);
  await assert.rejects(TestBroker.start({ settings: { hartbeat: 5 } }), /did you mean heartbeat/);
});

test("disposing closes connections and refuses controls", async () => {
  const broker = await TestBroker.start({ settings: { handshake_timeout: "10m" } });
  assert.equal(broker.httpUrl, `http://127.0.0.1:${broker.httpPort}`);
  const { closed } = await watchConnection(broker.amqpPort);
  await broker[Symbol.asyncDispose]();
  await closed;
  await broker.stop();
  await assert.rejects(broker.idle(), /has been stopped/);
});

test("it works with fake timers", async (t) => {
  t.mock.timers.enable();
  const broker = await TestBroker.start();
  await broker.advance(1000);
  assert.ok((await broker.now()) > 0);
  await broker.stop();
});

test("a missing binary is named", async () => {
  process.env.LEVERET_BINARY = join(directory, "missing");
  await assert.rejects(TestBroker.start(), /cannot run .*missing/);
});

test("another platform is refused by name", async () => {
  const run = runScript(`
    Object.defineProperty(process, "platform", { value: "aix" });
    await TestBroker.start().catch((error) => console.log(error.message));`);
  assert.match(String(await once(run.stdout, "data")), /this leveret package is for .*, not aix/);
});

test("a long log does not stall the broker", async () => {
  wrapBinary("head -c 1000000 /dev/zero >&2");
  const broker = await TestBroker.start({ settings: { log_level: "warn" } });
  await broker.stop();
  assert.ok(broker.log().length >= 1_000_000);
  assert.ok(!broker.log().includes("LEVERET_BINARY"));
});

test("a stuck broker can be stopped", async () => {
  wrapBinary("echo $$ >&2");
  const broker = await TestBroker.start();
  process.kill(Number(broker.log()), "SIGSTOP");
  await broker.stop();
});

test("a forgotten broker neither keeps Node.js alive nor outlives it", async () => {
  const run = runScript(`
    const broker = await TestBroker.start();
    await broker.idle();
    console.log(String(broker.amqpPort));
    process.stdin.resume();`);
  const { closed } = await watchConnection(Number(await once(run.stdout, "data")));
  run.stdin.end();
  assert.deepEqual(await once(run, "exit"), [0, null]);
  await closed;
});

test("a killed test run leaves nothing, even if its children live on", async () => {
  const run = runScript(`
    import { spawn } from "node:child_process";
    const broker = await TestBroker.start({ definitions: ${JSON.stringify(DEFINITIONS)} });
    spawn("cat", { stdio: [1, "ignore", "ignore"] });
    console.log(String(broker.amqpPort));
    process.stdin.resume();`);
  const { closed } = await watchConnection(Number(await once(run.stdout, "data")));
  run.kill("SIGKILL");
  await closed;
  // The child waits for the end of this socket.
  run.stdout.destroy();
  assert.deepEqual(readdirSync(directory), []);
});

test("the command is the broker of this version", () => {
  const { version } = JSON.parse(readFileSync(require.resolve("leveret/package.json"), "utf8"));
  assert.equal(execFileSync(COMMAND, ["--version"], { encoding: "utf8" }), `leveret ${version}\n`);
});
