// A small shop's worth of exchanges, queues and traffic, with some things going wrong, for screenshots.

import { spawn } from "node:child_process";
import { program } from "./broker.js";

/** Each queue's bindings to the exchange `orders`, and its arguments. */
const QUEUES = {
  billing: [["order.placed"], { "x-queue-type": "quorum", "x-dead-letter-exchange": "dead" }],
  shipping: [["order.paid"], { "x-dead-letter-exchange": "dead", "x-message-ttl": 3_600_000 }],
  emails: [["order.*", "refund.*"], { "x-max-length": 100_000 }],
  "dead-letters": [[], {}],
  unrouted: [[], {}],
  "payment-checks": [[], { "x-max-length": 0 }],
};

const EXCHANGES = {
  orders: ["topic", { "alternate-exchange": "strays" }],
  dead: ["fanout", {}],
  strays: ["fanout", {}],
  checkout: ["fanout", { "x-delayed-exchange": true, "x-transaction-check-queue": "payment-checks" }],
};

/** @type {(id: number) => Buffer} */
const order = (id) => {
  const items = [{ sku: "TEA-204", quantity: 1 + (id % 3) }];
  return Buffer.from(JSON.stringify({ id, customer: `c-${(id * 37) % 900}`, total: 12.5 + (id % 90), items }));
};

/**
 * @param {import("./broker.js").Broker} broker
 * @returns {Promise<void>}
 */
async function declare(broker) {
  const queues = Object.entries(QUEUES);
  const links = [
    ...queues.flatMap(([queue, [keys]]) => Object.values(keys).map((key) => ["orders", "queue", queue, key])),
    ["dead", "queue", "dead-letters", ""],
    ["strays", "queue", "unrouted", ""],
    ["checkout", "exchange", "orders", ""],
  ];
  await broker.api("POST", "definitions/%2F", {
    queues: queues.map(([name, [, given]]) => ({ name, durable: true, arguments: given })),
    exchanges: Object.entries(EXCHANGES).map(([name, [type, given]]) => ({
      name,
      type,
      durable: true,
      arguments: given,
    })),
    bindings: links.map(([source, destination_type, destination, routing_key]) => {
      return { source, destination_type, destination, routing_key };
    }),
    policies: [
      { name: "caps", pattern: "^(emails|shipping)", definition: { "max-length": 50_000 } },
      { name: "hasty", pattern: "^checkout", definition: { "transaction-timeout": 1, "transaction-check-limit": 1 } },
    ],
  });
  await broker.api("PUT", "cluster-name", { name: "shop" });
  await broker.api("PUT", "vhosts/staging", { description: "Tomorrow's release" });
  await broker.api("PUT", "vhost-limits/staging/max-queues", { value: 500 });
  await broker.api("PUT", "users/support", { password: "support", tags: ["management"] });
  await broker.api("PUT", "permissions/%2F/support", { configure: "", write: "", read: "^dead" });
}

/**
 * @param {import("./broker.js").Broker} broker
 * @returns {Promise<() => void>} What stops the traffic.
 */
export async function openShop(broker) {
  await declare(broker);
  const [store, billing, shipping] = await Promise.all(
    ["storefront", "billing-worker", "shipping-worker"].map((name) => broker.channel("/", name)),
  );
  await Promise.all([billing.prefetch(200), shipping.prefetch(10)]);
  await billing.consume("billing", (message) => {
    if (message?.properties.headers?.region === "aq") billing.reject(message, false);
    else if (message) billing.ack(message);
  });
  await billing.consume("emails", () => {}, { noAck: true });
  await shipping.consume("shipping", () => {});

  for (const id of [1, 2]) {
    store.publish("checkout", "order.reminder", order(id), {
      messageId: `cart-${id}`,
      headers: { "x-delay": id * 1e7 },
    });
    const headers = { "x-transaction": "prepare", "x-transaction-id": `payment-${id}` };
    store.publish("checkout", "order.paid", order(id), { headers });
  }
  store.publish("", "dead-letters", Buffer.from("\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\0\0\0\x01\0\x08\x06", "latin1"));
  let id = 1000;
  const orders = setInterval(() => {
    for (let left = 25 + 15 * Math.sin(Date.now() / 6000); left > 0; left--) {
      const key = ++id % 9 ? "order.placed" : "order.paid";
      const headers = { region: id % 200 ? "eu" : "aq" };
      store.publish("orders", key, order(id), { contentType: "application/json", messageId: `order-${id}`, headers });
    }
  }, 50);
  const flags = ["--url", broker.amqpUrl("/"), "--name", "clicks", "--rate", "1000", "--time", "1h", "--ack", "each"];
  const clicks = spawn(program("leveret-perf"), flags, { stdio: "ignore" });
  return () => {
    clearInterval(orders);
    clicks.kill("SIGKILL");
  };
}
