// A broker of the debug build on free ports, with ways to set it up and to look into it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import amqp from "amqplib";

export const ROOT = resolve(import.meta.dirname, "../../..");

/** @type {(name: string) => string} */
export const program = (name) => resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "debug", name);

/**
 * A template tag that escapes each value for a path or a query.
 * @type {(parts: TemplateStringsArray, ...values: string[]) => string}
 */
export const escaped = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export class Broker {
  directory = mkdtempSync(join(tmpdir(), "leveret-console-"));
  ports = { AMQP: 0, HTTP: 0 };
  /** @type {import("node:child_process").ChildProcess | undefined} */
  process;

  /** @param {Record<string, string>} [settings] Environment variables. */
  constructor(settings = {}) {
    this.settings = settings;
  }

  get url() {
    return `http://127.0.0.1:${this.ports.HTTP}`;
  }

  /**
   * Starts it, on the ports that it had before if this is a restart.
   * @returns {Promise<this>}
   */
  async start() {
    const ports = ["--amqp-port", `${this.ports.AMQP}`, "--http-port", `${this.ports.HTTP}`];
    const flags = ["--data-dir", this.directory, "--bind", "127.0.0.1", ...ports];
    const child = spawn(program("leveret"), flags, {
      env: { ...process.env, ...this.settings },
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.process = child;
    const [log, waiting] = [/** @type {string[]} */ ([]), new Set(["AMQP", "HTTP"])];
    return new Promise((started, failed) => {
      child.on("error", failed).on("exit", () => failed(new Error(`the broker stopped:\n${log.join("\n")}`)));
      createInterface(child.stderr).on("line", (line) => {
        log.push(line);
        if (line.includes("panicked")) console.error(line);
        const [, protocol, port] = line.match(/listening for (AMQP|HTTP) on [\d.]+:(\d+)/) ?? [];
        if (waiting.delete(protocol)) Object.assign(this.ports, { [protocol]: Number(port) });
        if (waiting.size === 0) started(this);
      });
    });
  }

  /** @returns {Promise<void>} */
  async stop() {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
  }

  /** @returns {Promise<void>} */
  async discard() {
    await this.stop();
    rmSync(this.directory, { recursive: true, force: true });
  }

  /**
   * Calls the management API as guest. Something that does not exist gives `undefined`.
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   * @returns {Promise<any>}
   */
  async api(method, path, body) {
    const headers = { authorization: `Basic ${btoa("guest:guest")}` };
    const response = await fetch(`${this.url}/api/${path}`, { method, headers, body: body && JSON.stringify(body) });
    const text = await response.text();
    if (method === "GET" && response.status === 404) return undefined;
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  /**
   * @param {string} vhost
   * @returns {string}
   */
  amqpUrl(vhost) {
    return escaped`amqp://guest:guest@127.0.0.1:${`${this.ports.AMQP}`}/${vhost}`;
  }

  /**
   * A channel with confirms, on a connection that lasts until it is closed or the broker stops.
   * @param {string} vhost
   * @param {string} [name] What the connection calls itself.
   * @param {string} [user] One whose password is their name.
   * @returns {Promise<import("amqplib").ConfirmChannel>}
   */
  async channel(vhost, name = "tests", user = "guest") {
    // Not in the address, where amqplib would read them as Latin-1.
    const credentials = amqp.credentials.plain(user, user);
    const clientProperties = { connection_name: name };
    const connection = await amqp.connect(this.amqpUrl(vhost), { credentials, clientProperties });
    connection.on("error", () => {});
    return connection.createConfirmChannel();
  }
}
