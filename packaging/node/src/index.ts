/// <reference lib="esnext.disposable" preserve="true" />
/// <reference types="node" preserve="true" />

import { Agent, request } from "node:http";
import { fileURLToPath } from "node:url";
import { TestError } from "./error.js";
import { type Addresses, BrokerProcess } from "./process.js";
import { type PublishedMessage, type PublishRecord, parseMessage } from "./published.js";

export type { MessageProperties, PublishedMessage, PublishOutcome } from "./published.js";
export { TestError };

export interface StartOptions {
  /** Named as in the configuration file, such as `max_message_size`. */
  settings?: Record<string, string | number | boolean | readonly string[] | undefined>;
  /** The path or URL of a file or a folder, or the content of such a file. */
  definitions?: string | URL | object;
}

/** Narrows a fault. */
export interface FaultOptions {
  queue?: string;
  /** The default exchange is `""`. */
  exchange?: string;
  vhost?: string;
  count?: number;
}

export interface PublishFilter {
  exchange?: string;
  routingKey?: string;
  queue?: string;
  vhost?: string;
}

/**
 * The real broker, on free loopback ports and with nothing left behind. Times are in milliseconds.
 *
 * It runs until {@link stop} or the end of this process. Its URLs and ports stay the same through crashes and resets.
 */
export class TestBroker {
  /** A URL for AMQP clients, with the user, the password and the virtual host. */
  readonly amqpUrl: string;
  /** The root URL of the HTTP API, such as `http://127.0.0.1:40123`. */
  readonly httpUrl: string;
  readonly amqpPort: number;
  readonly httpPort: number;
  readonly #addresses: Addresses;
  readonly #process: BrokerProcess;
  /** Unlike the global agent, it uses no proxy and keeps no connection open. */
  readonly #agent = new Agent();
  #isStopped = false;

  private constructor(process: BrokerProcess, addresses: Addresses) {
    this.#process = process;
    this.#addresses = addresses;
    this.amqpUrl = addresses.amqp_url;
    this.httpUrl = addresses.http_url;
    this.amqpPort = addresses.amqp_port;
    this.httpPort = addresses.http_port;
  }

  /** Resolves once clients can connect. */
  static async start({ settings = {}, definitions }: StartOptions = {}): Promise<TestBroker> {
    const given = Object.entries(settings).filter(([, value]) => value !== undefined);
    const flags = given.map(([name, value]) => `--set=${name}=${value}`);
    const source = definitions instanceof URL ? fileURLToPath(definitions.href) : definitions;
    if (typeof source === "string") flags.push(`--load-definitions=${source}`);
    const process = new BrokerProcess(flags, typeof source === "string" ? undefined : source);
    return new TestBroker(process, await process.started());
  }

  /** The port that another protocol has got. Its setting has to be given, with the value 0. */
  portOf(setting: "mqtt_port" | "stomp_port" | "web_mqtt_port" | "web_stomp_port"): number {
    const port = this.#addresses[setting];
    if (port === undefined) throw new TestError(`the broker has no ${setting}; add that setting, with the value 0`);
    return port;
  }

  /**
   * Skips `span`, and resolves when everything that falls due in it has happened, in order.
   *
   * At each step, consumers get up to `consumerWait` of real time (50 ms by default) to settle what they hold. With
   * several seconds, one call runs a whole ladder of retries, however slow the consumer or the machine is.
   */
  async advance(span: number, { consumerWait }: { consumerWait?: number } = {}): Promise<void> {
    await this.#control("clock", {
      advance_ms: millis("span", span),
      consumer_wait_ms: consumerWait === undefined ? undefined : millis("consumerWait", consumerWait),
    });
  }

  /** Stops the clock, so that only {@link advance} moves it. */
  async freeze(): Promise<void> {
    await this.#control("clock", { frozen: true });
  }

  /** Lets the clock run with real time again. */
  async unfreeze(): Promise<void> {
    await this.#control("clock", { frozen: false });
  }

  /** The broker's `Date.now()`, which is ahead of the real one by all that has been skipped. */
  async now(): Promise<number> {
    return (await this.#control<{ now_ms: number }>("clock")).now_ms;
  }

  /** Nacks the next `count` publishes that match, or all of them. They reach no queue. */
  async nack(options?: FaultOptions): Promise<void> {
    await this.#control("faults", { ...options, kind: "nack" });
  }

  /** Stores the next `count` publishes that match, or all of them, and cuts the connection before each confirm. */
  async loseConfirm(options?: FaultOptions): Promise<void> {
    await this.#control("faults", { ...options, kind: "lose-confirm" });
  }

  /** Loses the next `count` acks that match, so their messages come again. With no count, each comes twice. */
  async redeliver(options?: FaultOptions): Promise<void> {
    await this.#control("faults", { ...options, kind: "redeliver" });
  }

  /** Drops the open connections that match, or the oldest `count` of them. Resolves to how many it dropped. */
  async cut(options?: FaultOptions): Promise<number> {
    return (await this.#control<{ connections_cut: number }>("faults", { ...options, kind: "cut" })).connections_cut;
  }

  /** Raises the memory alarm, which blocks publishers. */
  async block(): Promise<void> {
    await this.#control("faults", { kind: "block" });
  }

  /** Clears the memory alarm. */
  async unblock(): Promise<void> {
    await this.#control("faults", { kind: "unblock" });
  }

  /** Disarms every fault, and clears the alarm. */
  async clearFaults(): Promise<void> {
    await this.#control("faults", { kind: "clear" });
  }

  /** Drops every connection, and starts again with only what a real crash keeps. */
  async crash(): Promise<void> {
    await this.#control("crash");
  }

  /** Drops every connection, and goes back to the state at the start. */
  async reset(): Promise<void> {
    await this.#control("reset");
  }

  /**
   * Resolves when no message is ready for a consumer or unacknowledged. After `timeout` (5 seconds by default) it
   * rejects, and says what is in the way.
   */
  async idle({ timeout }: { timeout?: number } = {}): Promise<void> {
    await this.#control("idle", { timeout_ms: timeout === undefined ? undefined : millis("timeout", timeout) });
  }

  /** The latest messages that clients have published, oldest first. */
  async published({ routingKey, ...names }: PublishFilter = {}): Promise<PublishedMessage[]> {
    const filter = { routing_key: routingKey, ...names };
    return (await this.#control<{ publishes: PublishRecord[] }>("publishes", filter)).publishes.map(parseMessage);
  }

  /** What the broker has written to stderr. The setting `log_level` decides how much that is. */
  log(): string {
    return this.#process.log();
  }

  /** Ends the broker, and resolves once its ports are closed. A second call does nothing. */
  stop(): Promise<void> {
    this.#isStopped = true;
    return this.#process.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  async #control<Answer>(route: string, fields: object = {}): Promise<Answer> {
    // Another broker may have the port by now.
    if (this.#isStopped) throw new TestError("the broker has been stopped");
    const { status, body } = await this.#post(route, JSON.stringify(fields)).catch((cause: Error) => {
      throw this.#process.error(`the broker did not answer: ${cause.message}`, { cause });
    });
    if (status !== 200) throw new TestError(reasonIn(body) ?? `the broker answered ${status}: ${body}`);
    return JSON.parse(body);
  }

  #post(route: string, json: string): Promise<{ status?: number; body: string }> {
    const { username, password } = new URL(this.amqpUrl);
    const auth = decodeURIComponent(`${username}:${password}`);
    const options = { method: "POST", auth, agent: this.#agent, headers: { "content-type": "application/json" } };
    return new Promise((resolve, reject) => {
      const outgoing = request(`${this.httpUrl}/api/test/${route}`, options, (response) => {
        let body = "";
        response.setEncoding("utf8").on("data", (text: string) => {
          body += text;
        });
        response.on("end", () => resolve({ status: response.statusCode, body })).on("error", reject);
      });
      outgoing.on("error", reject).end(json);
    });
  }
}

function reasonIn(body: string): string | undefined {
  try {
    return JSON.parse(body).reason;
  } catch {
    return undefined;
  }
}

/** JSON would turn NaN into null, which the broker takes for a field that is left out. */
function millis(name: string, value: number): number {
  if (!Number.isFinite(value) || value < 0)
    throw new RangeError(`${name} must be 0 or more milliseconds, not ${value}`);
  return Math.round(value);
}
