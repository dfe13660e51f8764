import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import amqp from "amqplib";
import { TestBroker } from "leveret";

// The application.

const HOUR = 3_600_000;
const LADDER = ["orders.wait.1h", "orders.wait.4h", "orders.wait.12h", "orders.dead"];

async function declareQueues(channel) {
  await channel.assertQueue("orders");
  await channel.assertQueue("orders.dead");
  const backToOrders = { deadLetterExchange: "", deadLetterRoutingKey: "orders" };
  for (const hours of [1, 4, 12]) {
    await channel.assertQueue(`orders.wait.${hours}h`, { messageTtl: hours * HOUR, ...backToOrders });
  }
}

async function placeOrder(url, orderId, attempts = 3) {
  try {
    const connection = await amqp.connect(url, { noDelay: true });
    connection.on("error", () => {}); // The call that is under way fails too.
    const channel = await connection.createConfirmChannel();
    const properties = { messageId: orderId, persistent: true, headers: { failures: 0 } };
    channel.sendToQueue("orders", Buffer.from(`order ${orderId}`), properties);
    await channel.waitForConfirms().finally(() => connection.close());
  } catch (error) {
    if (attempts === 1) throw error;
    await placeOrder(url, orderId, attempts - 1);
  }
}

async function consumeOrders(channel, ship) {
  const shipped = new Set();
  await channel.prefetch(1);
  await channel.consume("orders", async (message) => {
    const { content, properties } = message;
    try {
      if (!shipped.has(properties.messageId)) {
        await ship(content.toString());
        shipped.add(properties.messageId);
      }
    } catch {
      const queue = LADDER[properties.headers.failures];
      properties.headers.failures += 1;
      channel.sendToQueue(queue, content, properties);
      await channel.waitForConfirms();
    }
    channel.ack(message);
  });
}

// Its tests.

let broker, connection, channel;

beforeEach(async () => {
  broker = await TestBroker.start();
  // Without noDelay, a small frame can wait 40 ms to be sent.
  connection = await amqp.connect(broker.amqpUrl, { noDelay: true });
  channel = await connection.createConfirmChannel();
  await declareQueues(channel);
});

afterEach(async () => {
  await connection.close();
  await broker.stop();
});

test("a failing order is retried for 17 hours and then set aside", async () => {
  await broker.freeze();
  const start = await broker.now();
  await placeOrder(broker.amqpUrl, "17");

  await consumeOrders(channel, () => Promise.reject(new Error("the warehouse is down")));
  await broker.advance(24 * HOUR, { consumerWait: 5000 });

  const steps = (await broker.published()).map((message) => [message.queues, message.time - start]);
  assert.deepEqual(steps, [
    [["orders"], 0],
    [["orders.wait.1h"], 0],
    [["orders.wait.4h"], 1 * HOUR],
    [["orders.wait.12h"], 5 * HOUR],
    [["orders.dead"], 17 * HOUR],
  ]);
  assert.equal((await channel.get("orders.dead")).content.toString(), "order 17");
});

test("an order that is delivered twice is shipped once", async () => {
  const shipments = [];
  await broker.redeliver({ queue: "orders" });
  await placeOrder(broker.amqpUrl, "17");

  await consumeOrders(channel, (order) => shipments.push(order));
  await broker.idle();

  assert.deepEqual(shipments, ["order 17"]);
});

test("an order is sent again with the same id when its confirm is lost", async () => {
  await broker.loseConfirm({ queue: "orders", count: 1 });

  await placeOrder(broker.amqpUrl, "17");

  const ids = (await broker.published({ queue: "orders" })).map((message) => message.properties.message_id);
  assert.deepEqual(ids, ["17", "17"]);
});
