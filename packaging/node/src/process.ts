// The process of a test broker. It exits when its stdin closes, so it never outlives Node.js.
//
// Nothing here uses the global timers, which a test runner may have faked.

import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { closeSync, fstatSync, openSync, readFileSync, readSync, unlinkSync, writeSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { TestError } from "./error.js";

const START_TIMEOUT_MS = 60_000;

export interface Addresses {
  amqp_url: string;
  http_url: string;
  amqp_port: number;
  http_port: number;
  mqtt_port?: number;
  stomp_port?: number;
  web_mqtt_port?: number;
  web_stomp_port?: number;
}

export class BrokerProcess {
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown>;
  /** Unlike a pipe, a file cannot fill up and stall the broker. */
  readonly #stderr: number;
  #finalLog: string | undefined;

  constructor(flags: readonly string[], definitions: object | undefined) {
    const { LEVERET_BINARY, ...env } = process.env;
    const binary = LEVERET_BINARY || packagedBinary();
    const inherited = definitions ? [unnamedFile(JSON.stringify(definitions))] : [];
    const args = ["--test", ...flags, ...(definitions ? ["--load-definitions=/dev/fd/3"] : [])];
    this.#stderr = unnamedFile("");
    try {
      this.#child = spawn(binary, args, { env, stdio: ["pipe", "pipe", this.#stderr, ...inherited] });
    } catch (cause) {
      closeSync(this.#stderr);
      throw new TestError(`cannot run ${binary}: ${(cause as Error).message}`, { cause });
    } finally {
      for (const file of inherited) closeSync(file);
    }
    this.#exited = new Promise((resolve) => this.#child.on("exit", resolve).on("error", resolve));
  }

  /** Resolves once clients can connect. From then on, the broker does not keep Node.js alive. */
  async started(): Promise<Addresses> {
    try {
      const addresses = this.#parseAddresses(await this.#firstLine());
      this.#child.stdout?.destroy();
      (this.#child.stdin as Socket).unref();
      this.#child.unref();
      return addresses;
    } catch (error) {
      await this.stop();
      throw error;
    }
  }

  log(): string {
    if (this.#finalLog !== undefined) return this.#finalLog;
    const log = Buffer.alloc(fstatSync(this.#stderr).size);
    return log.toString("utf8", 0, readSync(this.#stderr, log, 0, log.length, 0));
  }

  error(reason: string, options?: ErrorOptions): TestError {
    return new TestError(`${reason}\n${this.log()}`.trimEnd(), options);
  }

  async stop(): Promise<void> {
    this.#child.ref();
    this.#child.stdin?.destroy();
    this.#child.stdout?.destroy();
    // The broker has nothing to save, and this ends even one that is stuck.
    if (this.#child.pid !== undefined) this.#child.kill("SIGKILL");
    await this.#exited;
    if (this.#finalLog === undefined) {
      this.#finalLog = this.log();
      closeSync(this.#stderr);
    }
  }

  #firstLine(): Promise<string> {
    return new Promise((resolve, reject) => {
      this.#child.on("error", (cause) => {
        reject(new TestError(`cannot run ${this.#child.spawnfile}: ${cause.message}`, { cause }));
      });
      this.#child.on("close", () => reject(this.error("the broker did not start")));
      let output = "";
      (this.#child.stdout as Socket | undefined)
        ?.setEncoding("utf8")
        .setTimeout(START_TIMEOUT_MS, () => reject(this.error(`the broker did not start in ${START_TIMEOUT_MS} ms`)))
        .on("data", (text: string) => {
          output += text;
          if (output.includes("\n")) resolve(output.slice(0, output.indexOf("\n")));
        });
    });
  }

  #parseAddresses(line: string): Addresses {
    try {
      return JSON.parse(line);
    } catch {
      throw this.error(`the broker printed "${line}" instead of its addresses`);
    }
  }
}

function packagedBinary(): string {
  const root = join(__dirname, "..");
  const { os, cpu }: { os: string[]; cpu: string[] } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  if (!os.includes(process.platform) || !cpu.includes(process.arch)) {
    throw new TestError(
      `this leveret package is for ${os} on ${cpu}, not ${process.platform} on ${process.arch}: ` +
        "install the one for this platform, or set LEVERET_BINARY to a broker that runs here",
    );
  }
  return join(root, "bin", "leveret");
}

/** Returns the descriptor, at offset 0, of a file that is gone once it is closed. */
function unnamedFile(content: string): number {
  const path = join(tmpdir(), `leveret-${randomUUID()}`);
  const file = openSync(path, "wx+", 0o600);
  unlinkSync(path);
  writeSync(file, content, 0);
  return file;
}
