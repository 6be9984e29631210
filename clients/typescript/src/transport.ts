import { codeOf, NotEnoughError, PROBLEM_PREFIX, RefusedError, UnavailableError } from "./errors.ts";
import type { Problem } from "./types.ts";

export interface Connection {
  /** Where the server is, such as `http://127.0.0.1:8080`. It may end in a path. */
  url: string;
  apiKey: string;
  /** How long one attempt may take. The default is 10,000. */
  timeoutMs?: number;
  /** How many attempts may follow the first. The default is 3. */
  retries?: number;
}

interface Call<Answer> {
  method: "GET" | "POST";
  path: string;
  query?: Record<string, string>;
  body?: object;
  key?: string;
  /** A field that the answer must have, so that some other server's 200 is not taken for one. */
  expect: keyof Answer & string;
}

interface Failure {
  reason: string;
  cause?: unknown;
  /** The least time until another attempt is worth making. */
  waitMs: number;
}

const FIRST_WAIT_MS = 250;
const LONGEST_WAIT_MS = 10_000;
/** These last until an operator acts. */
const LASTING = ["damaged-state", "revenuecat-refused"];
/** What a header carries unchanged: printable ASCII, with no space at either end. */
const HEADER_VALUE = /^[!-~]([ -~]*[!-~])?$/;

/** Makes calls and repeats them. Every route that it is given must be safe to repeat. */
export class Transport {
  readonly #url: string;
  readonly #apiKey: string;
  readonly #timeoutMs: number;
  readonly #retries: number;

  constructor({ url, apiKey, timeoutMs = 10_000, retries = 3 }: Connection) {
    if (!/^https?:\/\/[^/?#@][^?#@]*$/.test(url) || !URL.canParse(url)) {
      throw new TypeError("url must be an http:// or https:// address with no query or password");
    }
    if (!isHeaderValue(apiKey)) throw new TypeError("apiKey must be printable ASCII, with no space at either end");
    if (!Number.isInteger(timeoutMs) || timeoutMs <= 0) throw new TypeError("timeoutMs must be a whole number above 0");
    if (!Number.isInteger(retries) || retries < 0) throw new TypeError("retries must be a whole number, 0 or more");
    this.#url = url.replace(/\/+$/, "");
    this.#apiKey = apiKey;
    this.#timeoutMs = timeoutMs;
    this.#retries = retries;
  }

  async call<Answer>(call: Call<Answer>): Promise<Answer> {
    if (call.key !== undefined && !(isHeaderValue(call.key) && call.key.length <= 255)) {
      throw new TypeError("key must be 1 to 255 printable ASCII characters, with no space at either end");
    }
    for (let retry = 0; ; retry++) {
      const outcome = await this.#attempt(call);
      if ("answer" in outcome) return outcome.answer;
      if (retry === this.#retries || outcome.waitMs > LONGEST_WAIT_MS) {
        throw new UnavailableError(outcome.reason, { key: call.key, cause: outcome.cause });
      }
      const backoffMs = Math.min(FIRST_WAIT_MS * 2 ** retry, LONGEST_WAIT_MS) * (0.5 + Math.random() / 2);
      await new Promise((resolve) => setTimeout(resolve, Math.max(backoffMs, outcome.waitMs)));
    }
  }

  async #attempt<Answer>(call: Call<Answer>): Promise<{ answer: Answer } | Failure> {
    const query = call.query ? `?${new URLSearchParams(call.query).toString()}` : "";
    const request = new Request(this.#url + call.path + query, {
      method: call.method,
      headers: {
        authorization: `Bearer ${this.#apiKey}`,
        ...(call.body && { "content-type": "application/json" }),
        ...(call.key && { "idempotency-key": call.key }),
      },
      body: call.body && JSON.stringify(call.body),
      redirect: "manual",
      // Frameworks that wrap fetch would otherwise be free to serve an old answer.
      cache: "no-store",
    });
    let response, body;
    try {
      response = await fetch(request, { signal: AbortSignal.timeout(this.#timeoutMs) });
      body = parseObject(await response.text());
    } catch (cause) {
      return { reason: String(cause), cause, waitMs: 0 };
    }

    const { status } = response;
    if (status === 200 && body[call.expect] != null) return { answer: body as Answer };
    const passing = status >= 500 || status === 408 || status === 429;
    const waitMs = passing ? Number(response.headers.get("retry-after")) * 1000 || 0 : Infinity;
    if (!String(body.type).startsWith(PROBLEM_PREFIX)) {
      return { reason: `an answer with status ${status} is not steadycat's`, waitMs };
    }
    const problem = body as Problem;
    const code = codeOf(problem);
    if (!passing) throw code === "not-enough" ? new NotEnoughError(problem) : new RefusedError(problem);
    return { reason: `${problem.detail} (${code})`, waitMs: LASTING.includes(code) ? Infinity : waitMs };
  }
}

function isHeaderValue(value: unknown): boolean {
  return typeof value === "string" && HEADER_VALUE.test(value);
}

function parseObject(text: string): Record<string, unknown> {
  try {
    return { ...(JSON.parse(text) as object) };
  } catch {
    return {};
  }
}

/** Encodes one part of a path. URL parsers drop `.` and `..` however they are encoded, which would name another route. */
export function segment(id: string): string {
  if (typeof id !== "string" || ["", ".", ".."].includes(id) || !id.isWellFormed()) {
    throw new TypeError(`${JSON.stringify(id)} cannot be an id: it must be Unicode text other than "", "." and ".."`);
  }
  return encodeURIComponent(id);
}
