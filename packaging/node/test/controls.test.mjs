import assert from "node:assert/strict";
import { once } from "node:events";
import { afterEach, beforeEach, test } from "node:test";
import amqp from "amqplib";
import { TestBroker, TestError } from "leveret";

/** @type {TestBroker} */
let broker;
/** @type {import("amqplib").ChannelModel} */
let connection;
/** @type {import("amqplib").ConfirmChannel} */
let channel;

async function connect() {
  connection = await amqp.connect(broker.amqpUrl, { noDelay: true });
  // Each test ends with its connections dropped.
  connection.on("error", () => {});
  channel = await connection.createConfirmChannel();
  await channel.assertQueue("orders");
}

/**
 * @param {string | Buffer} body
 * @param {import("amqplib").Options.Publish} [options]
 */
function publish(body, options, exchange = "", routingKey = "orders") {
  channel.publish(exchange, routingKey, Buffer.from(body), options);
  return channel.waitForConfirms();
}

async function take() {
  const message = await channel.get("orders", { noAck: true });
  return message ? message.content.toString() : undefined;
}

/** @returns {Promise<import("amqplib").ConsumeMessage>} */
function nextDelivery() {
  return new Promise((resolve) => channel.consume("orders", (message) => message && resolve(message)));
}

beforeEach(async () => {
  broker = await TestBroker.start();
  await connect();
});

afterEach(() => broker.stop());

test("a frozen clock moves only by what is skipped", async () => {
  await broker.freeze();
  const start = await broker.now();
  await Promise.all([broker.advance(3_600_000), broker.advance(0.9, { consumerWait: 1000 })]);
  assert.equal((await broker.now()) - start, 3_600_001);
});

test("an unfrozen clock expires messages by itself", async () => {
  await channel.assertQueue("waiting", { messageTtl: 1, deadLetterExchange: "", deadLetterRoutingKey: "orders" });
  await broker.freeze();
  await publish("17", {}, "", "waiting");
  assert.equal(await take(), undefined);
  await broker.unfreeze();
  assert.equal((await nextDelivery()).content.toString(), "17");
});

test("a nack acts only on what it names", async () => {
  for (const other of [{ queue: "other" }, { exchange: "other" }, { vhost: "other" }]) await broker.nack(other);
  await broker.nack({ queue: "orders", exchange: "", vhost: "/", count: 1 });
  await assert.rejects(publish("17"), /nacked/);
  await publish("18");
});

test("a cleared fault does nothing", async () => {
  await broker.nack();
  await broker.clearFaults();
  await publish("17");
});

test("a message whose confirm is lost is stored", async () => {
  await broker.loseConfirm({ count: 1 });
  await assert.rejects(publish("17"), /closed/);
  await connect();
  assert.equal(await take(), "17");
});

test("a message whose ack is lost comes again", async () => {
  await broker.redeliver({ queue: "orders", count: 1 });
  await publish("17");
  await channel.get("orders");
  channel.ackAll();
  await broker.idle();
  assert.equal(await take(), "17");
});

test("a cut drops the connections that match", async () => {
  assert.equal(await broker.cut({ queue: "other" }), 0);
  const dropped = once(connection, "error");
  assert.equal(await broker.cut({ vhost: "/" }), 1);
  await dropped;
});

test("a publisher is blocked until the alarm is cleared", async () => {
  await broker.block();
  const confirmed = publish("17");
  await once(connection, "blocked");
  await Promise.all([once(connection, "unblocked"), broker.unblock(), confirmed]);
});

test("a crash keeps only persistent messages", async () => {
  await publish("lost");
  await publish("kept", { persistent: true });
  await broker.crash();
  await connect();
  assert.deepEqual([await take(), await take()], ["kept", undefined]);
});

test("a reset forgets what was published", async () => {
  await publish("17");
  await broker.reset();
  assert.deepEqual(await broker.published(), []);
});

test("idle names the queue that is in the way", async () => {
  await publish("17");
  const message = await nextDelivery();
  await assert.rejects(broker.idle({ timeout: 0 }), /queue 'orders' in vhost '\/' has 1 unacknowledged/);
  channel.ack(message);
  await broker.idle();
});

test("a publish is recorded in full", async () => {
  await broker.freeze();
  const time = await broker.now();
  for (const body of [Buffer.alloc(0), Buffer.from("größe"), Buffer.from([255, 0])]) {
    await publish(body, { messageId: "17", headers: { tenant: "ann" } });
    assert.deepEqual((await broker.published()).at(-1), {
      vhost: "/",
      exchange: "",
      routingKey: "orders",
      properties: { message_id: "17", headers: { tenant: "ann" } },
      body,
      bodySize: body.length,
      queues: ["orders"],
      outcome: "routed",
      time,
    });
  }
});

test("each filter narrows the publishes", async () => {
  await publish("17");
  await publish("18", {}, "amq.topic", "paid");
  /** @param {import("leveret").PublishFilter} filter */
  const bodies = async (filter) => (await broker.published(filter)).map((message) => message.body.toString());
  assert.deepEqual(await bodies({ exchange: "" }), ["17"]);
  assert.deepEqual(await bodies({ routingKey: "paid" }), ["18"]);
  assert.deepEqual(await bodies({ queue: "orders" }), ["17"]);
  assert.deepEqual(await bodies({ vhost: "other" }), []);
});

test("a refused control gives the reason", async () => {
  await assert.rejects(broker.advance(1e13), TestError);
  await assert.rejects(broker.advance(1, { consumerWait: 600_001 }), /consumer_wait_ms must be at most/);
  await assert.rejects(broker.idle({ timeout: 600_001 }), /timeout_ms must be at most/);
  await assert.rejects(broker.advance(Number.NaN), RangeError);
  // @ts-expect-error: a misspelt option must not widen the fault.
  await assert.rejects(broker.nack({ queues: "orders" }), /queues/);
});
