// Publishes COUNT messages of 1 KiB with amqplib, and then consumes and acks each: with_amqplib.mjs URL COUNT.

import { once } from "node:events";
import { connect } from "amqplib";

/**
 * @param {string} url
 * @param {number} count
 */
async function main(url, count) {
  const connection = await connect(url);
  const channel = await connection.createChannel();
  const { queue } = await channel.assertQueue("", { exclusive: true });
  const body = Buffer.alloc(1024);
  for (let sent = 0; sent < count; sent++) {
    if (!channel.sendToQueue(queue, body)) await once(channel, "drain");
  }
  await channel.prefetch(100);
  await channel.consume(queue, (delivery) => {
    if (delivery === null) throw new Error("the broker has cancelled the consumer");
    channel.ack(delivery);
    if (delivery.fields.deliveryTag === count) connection.close();
  });
}

await main(process.argv[2], Number(process.argv[3]));
