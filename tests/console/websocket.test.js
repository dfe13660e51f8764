// Runs docs/examples/websocket.html, which uses MQTT.js and stomp.js.

import { once } from "node:events";
import { createReadStream } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Broker, ROOT } from "./support/broker.js";
import { HOST_NAME, launch } from "./support/browser.js";

const FILES = new Map([
  ["/websocket.html", join(ROOT, "docs/examples")],
  ["/node_modules/mqtt/dist/mqtt.min.js", import.meta.dirname],
  ["/node_modules/@stomp/stompjs/bundles/stomp.umd.min.js", import.meta.dirname],
]);

const broker = new Broker({ LEVERET_WEB_MQTT_PORT: "0", LEVERET_WEB_STOMP_PORT: "0" });
const site = createServer((request, response) => {
  const [path] = request.url.split("?");
  if (FILES.has(path)) createReadStream(join(FILES.get(path), path)).pipe(response);
  else response.writeHead(404).end();
});
let browser;
before(async () => {
  [browser] = await Promise.all([launch(), broker.start(), once(site.listen(0, "127.0.0.1"), "listening")]);
});
after(() => Promise.all([browser?.close(), broker.discard(), site.close()]));

async function openExample(host) {
  const { listeners } = await broker.api("GET", "overview");
  const portOf = (name) => listeners.find(({ protocol }) => protocol === `http/web-${name}`).port;
  const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());
  const page = await browser.newPage();
  await page.goto(`http://${host}:${port}/websocket.html?mqtt=${portOf("mqtt")}&stomp=${portOf("stomp")}`);
  return page;
}

test("a page passes messages between MQTT and STOMP", async () => {
  const page = await openExample("127.0.0.1");
  await page.getByText("STOMP got 17 °C from /topic/sensors.hall").waitFor();
  await page.getByText("MQTT got on from heating/hall").waitFor();
});

test("a page of another site is not let in as guest", async () => {
  const page = await openExample(HOST_NAME);
  await page.getByText("STOMP error: Access refused for user 'guest'").waitFor();
});
