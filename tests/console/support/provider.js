// An OpenID provider on loopback, with a page on which a user signs in. It insists on PKCE.

import { createHash, generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** @type {(value: object) => string} */
const encoded = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

export class Provider {
  keys = generateKeyPairSync("ec", { namedCurve: "P-256" });
  /** @type {Map<string, URLSearchParams>} The request that each unused code answers. */
  codes = new Map();
  /** @type {Set<string>} */
  refreshTokens = new Set();
  /** @type {string[]} Every token that it has given out. */
  issued = [];
  claims = { sub: "alice", scope: "shop.tag:administrator shop.configure:*/* shop.read:*/* shop.write:*/*" };
  lifetime = 3600;
  url = "";
  server = createServer((request, response) => this.answer(request, response));

  /** @returns {Promise<this>} */
  async start() {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (this.server.address()).port}`;
    return this;
  }

  /** @returns {void} */
  stop() {
    this.server.close().closeAllConnections();
  }

  /** @returns {{ access_token: string, refresh_token: string }} */
  tokens() {
    const claims = { ...this.claims, iss: this.url, aud: "shop", exp: Date.now() / 1000 + this.lifetime };
    const signed = `${encoded({ alg: "ES256" })}.${encoded(claims)}`;
    const signature = sign("sha256", Buffer.from(signed), { key: this.keys.privateKey, dsaEncoding: "ieee-p1363" });
    const tokens = { access_token: `${signed}.${signature.toString("base64url")}`, refresh_token: randomUUID() };
    this.refreshTokens.add(tokens.refresh_token);
    this.issued.push(...Object.values(tokens));
    return tokens;
  }

  /**
   * Whether a request for tokens is in order. A code or a refresh token works once.
   * @param {URLSearchParams} form
   * @returns {boolean}
   */
  redeems(form) {
    if (form.get("grant_type") === "refresh_token") return this.refreshTokens.delete(`${form.get("refresh_token")}`);
    const asked = this.codes.get(`${form.get("code")}`);
    this.codes.delete(`${form.get("code")}`);
    const challenge = createHash("sha256")
      .update(`${form.get("code_verifier")}`)
      .digest("base64url");
    const isSame = ["client_id", "redirect_uri"].every((name) => asked?.get(name) === form.get(name));
    return isSame && asked?.get("code_challenge_method") === "S256" && asked.get("code_challenge") === challenge;
  }

  /**
   * @param {import("node:http").IncomingMessage} request
   * @param {import("node:http").ServerResponse} response
   * @returns {Promise<unknown>}
   */
  async answer(request, response) {
    const { pathname, searchParams } = new URL(`${request.url}`, this.url);
    /** @type {(value: object, status?: number) => unknown} */
    const json = (value, status = 200) => response.writeHead(status).end(JSON.stringify(value));
    if (pathname === "/authorize") {
      const [code, state] = [randomUUID(), `${searchParams.get("state")}`];
      this.codes.set(code, searchParams);
      /** @type {(name: string, query: Record<string, string>) => string} */
      const link = (name, query) =>
        `<a href="${searchParams.get("redirect_uri")}?${new URLSearchParams({ ...query, state })}">${name}</a>`;
      const page = `${link("Agree", { code })} ${link("Decline", { error: "access_denied" })}`;
      return response.writeHead(200, { "content-type": "text/html" }).end(page);
    }
    if (pathname === "/keys") return json({ keys: [this.keys.publicKey.export({ format: "jwk" })] });
    if (pathname === "/token") {
      return this.redeems(new URLSearchParams(await text(request)))
        ? json(this.tokens())
        : json({ error: "invalid_grant" }, 400);
    }
    return json({
      issuer: this.url,
      jwks_uri: `${this.url}/keys`,
      authorization_endpoint: `${this.url}/authorize`,
      token_endpoint: `${this.url}/token`,
    });
  }
}
