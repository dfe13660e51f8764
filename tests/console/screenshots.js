// Photographs the console of a busy broker.
//
//   node screenshots.js             writes docs/console.png
//   node screenshots.js DIRECTORY   writes every page there: light, dark, and at a phone's width

import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Broker, escaped, ROOT } from "./support/broker.js";
import { launch, logIn } from "./support/browser.js";
import { openShop } from "./support/shop.js";

/** Long enough to fill the one-minute charts. */
const WARM_UP = 70_000;

/** @type {Record<string, import("playwright-core").BrowserContextOptions>} */
const LOOKS = {
  light: { viewport: { width: 1360, height: 920 } },
  dark: { viewport: { width: 1360, height: 920 }, colorScheme: "dark" },
  phone: { viewport: { width: 390, height: 844 }, hasTouch: true },
};

/**
 * Each page's address, and the button to press there, if any.
 * @param {Broker} broker
 * @returns {Promise<Record<string, string[]>>}
 */
async function pagesOf(broker) {
  const [[consumer], [node]] = await Promise.all([broker.api("GET", "consumers"), broker.api("GET", "nodes")]);
  const { name: channel, connection_name: connection } = consumer.channel_details;
  const lists = "queues exchanges connections channels consumers policies limits users vhosts definitions".split(" ");
  return {
    ...Object.fromEntries(lists.map((list) => [list, [`/${list}`]])),
    overview: ["/?span=1m"],
    audit: ["/audit"],
    node: [escaped`/node?name=${node.name}`],
    queue: ["/queue?vhost=%2F&name=shipping"],
    "dead-letters": ["/queue?vhost=%2F&name=dead-letters&filter=region='aq'"],
    binary: ["/queue?vhost=%2F&name=dead-letters"],
    exchange: ["/exchange?vhost=%2F&name=checkout"],
    topology: ["/topology?vhost=%2F&exchange=orders&key=order.paid"],
    connection: [escaped`/connection?name=${connection}`],
    channel: [escaped`/channel?name=${channel}`],
    consumer: [escaped`/consumer?vhost=%2F&name=${consumer.consumer_tag}&channel=${channel}`],
    policy: ["/policy?vhost=%2F&name=caps"],
    user: ["/user?name=support"],
    vhost: ["/vhost?name=%2F"],
    welcome: ["/?vhost=staging"],
    missing: ["/queue?vhost=%2F&name=gone"],
    "add-queue": ["/queues", "Add a queue"],
    "edit-policy": ["/policy?vhost=%2F&name=caps", "Edit"],
    publish: ["/exchange?vhost=%2F&name=orders", "Publish a message"],
    redrive: ["/queue?vhost=%2F&name=dead-letters", "Redrive"],
    purge: ["/queue?vhost=%2F&name=shipping", "Purge"],
  };
}

const directory = process.argv[2];
const [broker, browser] = await Promise.all([new Broker({ LEVERET_NODE_NAME: "leveret@shop-1" }).start(), launch()]);
const closeShop = await openShop(broker);
try {
  await sleep(WARM_UP);
  for (const look of directory ? Object.keys(LOOKS) : ["light"]) {
    const page = await browser.newPage({ baseURL: broker.url, ...LOOKS[look] });
    await page.goto("/?span=1m");
    if (directory) await page.screenshot({ path: join(directory, `${look}-login.png`) });
    await logIn(page, "guest");
    if (!directory) await page.screenshot({ path: join(ROOT, "docs/console.png") });
    for (const [name, [path, button]] of Object.entries(directory ? await pagesOf(broker) : {})) {
      await page.goto(path);
      if (button) await page.getByRole("button", { name: button, exact: true }).click();
      await page.screenshot({ path: join(directory, `${look}-${name}.png`), fullPage: !button });
    }
    await page.close();
  }
} finally {
  closeShop();
  await Promise.all([browser.close(), broker.discard()]);
}
