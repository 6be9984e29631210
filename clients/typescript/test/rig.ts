/** The real server from $STEADYCAT_BINARY, its sandbox in RevenueCat's place, and a proxy that can misbehave. */
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { Client, type Options } from "../src/index.ts";

export const SECRET = `whsec_${btoa("a secret that is only for these tests")}`;
const API_KEY = "api-key-for-client-tests";
const ADMIN_KEY = "admin-key-for-client-tests";
const BINARY = resolve(process.env.STEADYCAT_BINARY ?? assert.fail("set STEADYCAT_BINARY to a steadycat binary"));

/** `drop` and `hang` let the server act, and lose its answer. An object is answered in the server's place. */
export type Fault = "drop" | "hang" | { status: number; body?: string; headers?: Record<string, string> };

export class Rig implements AsyncDisposable {
  /** What the proxy does to the next requests, one each. */
  faults: Fault[] = [];
  requests: { url: string; headers: IncomingHttpHeaders }[] = [];
  webhooks: { body: string; headers: IncomingHttpHeaders }[] = [];
  readonly #folder = mkdtempSync(join(tmpdir(), "steadycat-client-"));
  readonly #cleanup = new AsyncDisposableStack();
  #urls = { sandbox: "", server: "", proxy: "", receiver: "" };

  static async start(): Promise<Rig> {
    const rig = new Rig();
    rig.#cleanup.defer(() => {
      rmSync(rig.#folder, { recursive: true });
    });
    try {
      rig.#urls.sandbox = await rig.#run("sandbox", "--port=0", "--no-rate-limits");
      rig.#urls.proxy = await rig.#listen((request, response) => rig.#relay(request, response));
      rig.#urls.receiver = await rig.#listen(async (request, response) => {
        rig.webhooks.push({ body: await text(request), headers: request.headers });
        response.end();
      });
      await rig.#serve("first.db");
    } catch (error) {
      await rig.#cleanup.disposeAsync();
      throw error;
    }
    return rig;
  }

  client(options: Partial<Options> = {}): Client {
    return new Client({ url: this.#urls.proxy, apiKey: API_KEY, ...options });
  }

  /** Acts in the sandbox, of which the server hears nothing until it syncs. */
  async act(action: object): Promise<void> {
    await send("POST", `${this.#urls.sandbox}/sandbox/actions`, action);
  }

  async failRevenueCat(): Promise<void> {
    await send("POST", `${this.#urls.sandbox}/sandbox/faults`, { fault: "server_error", status: 503 });
  }

  /** Gives the user `pro` and 50 credits. */
  async subscribe(user: string, environment = "production"): Promise<void> {
    await this.act({ user, action: "purchase", product: "pro_monthly", environment });
    await send("POST", `${this.#urls.server}/v1/customers/${encodeURIComponent(user)}/sync`);
  }

  /** Grants 50 credits, for ids that the sandbox refuses as RevenueCat does. */
  async credit(user: string): Promise<void> {
    const url = `${this.#urls.server}/v1/customers/${encodeURIComponent(user)}/wallet/transactions`;
    await send("POST", url, { adjustments: { credits: 50 } });
  }

  async erase(user: string): Promise<void> {
    await send("DELETE", `${this.#urls.server}/v1/customers/${encodeURIComponent(user)}`);
  }

  /** Takes a backup, and returns what puts a server on that backup behind the proxy. */
  backUp(): () => Promise<void> {
    execFileSync(BINARY, ["backup", "backup.db"], { cwd: this.#folder, env: {} });
    return () => this.#serve("backup.db");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#cleanup.disposeAsync();
  }

  async #serve(database: string): Promise<void> {
    const settings = `
      listen = "127.0.0.1:0"
      database_url = "sqlite://${database}"
      webhook_authorization = "unused by these tests"
      api_key = "${API_KEY}"
      admin_key = "${ADMIN_KEY}"
      revenuecat = { url = "${this.#urls.sandbox}", project_id = "proj_sandbox", api_key = "sk_sandbox_v2" }
      currencies.credits.products.pro_monthly = 50
      feed.endpoints.app = { url = "${this.#urls.receiver}", secret = "${SECRET}" }`;
    writeFileSync(join(this.#folder, "steadycat.toml"), settings);
    this.#urls.server = await this.#run("serve");
  }

  #run(...args: string[]): Promise<string> {
    const child = spawn(BINARY, args, { cwd: this.#folder, env: {}, stdio: ["ignore", "pipe", "pipe"] });
    const closed = once(child, "close");
    this.#cleanup.defer(async () => {
      child.kill("SIGKILL");
      await closed;
    });
    return new Promise((resolve, reject) => {
      let output = "";
      for (const stream of [child.stdout, child.stderr]) {
        stream.on("data", (chunk) => {
          output += String(chunk);
          const address = /(?:"address":"|is at http:\/\/)(127\.0\.0\.1:\d+)\D/.exec(output)?.[1];
          if (address) resolve(`http://${address}`);
        });
      }
      closed.then(() => {
        reject(new Error(output));
      }, reject);
    });
  }

  async #listen(handle: (request: IncomingMessage, response: ServerResponse) => Promise<void>): Promise<string> {
    const server = createServer((request, response) => {
      handle(request, response).catch(() => response.destroy());
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    this.#cleanup.defer(() => {
      server.close().closeAllConnections();
    });
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  }

  async #relay(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method, url = "", headers } = request;
    const [body, fault] = [await text(request), this.faults.shift()];
    this.requests.push({ url, headers });
    if (typeof fault === "object") {
      response.writeHead(fault.status, fault.headers).end(fault.body);
      return;
    }
    const passed = ["authorization", "idempotency-key"].filter((name) => name in headers);
    const answer = await fetch(this.#urls.server + url, {
      method,
      body: body || null,
      headers: Object.fromEntries(passed.map((name) => [name, String(headers[name])])),
    });
    const answered = await answer.text();
    if (fault === "drop") response.destroy();
    else if (fault !== "hang") response.writeHead(answer.status).end(answered);
  }
}

async function send(method: string, url: string, body?: object): Promise<void> {
  const headers = {
    authorization: `Bearer ${ADMIN_KEY}`,
    "content-type": "application/json",
    "idempotency-key": "set-up",
  };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  assert.ok(response.ok, await response.text());
}

export async function eventually<T>(find: () => T | undefined): Promise<T> {
  const deadline = Date.now() + 30_000;
  while (Date.now() < deadline) {
    const found = find();
    if (found !== undefined) return found;
    await setTimeout(20);
  }
  assert.fail("gave up waiting");
}
