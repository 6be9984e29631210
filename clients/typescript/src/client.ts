import { RefusedError } from "./errors.ts";
import { changesOf, type Page } from "./feed.ts";
import { type Amounts, Hold } from "./hold.ts";
import { type Connection, segment, Transport } from "./transport.ts";
import type { Access, Changes, Customer, NewHold, NewTransaction, Transaction, Wallet } from "./types.ts";

export interface Options extends Connection {
  /** Whose purchases count. The default is production. */
  environment?: "production" | "sandbox";
}

/** A steadycat server, as your backend sees it. `user` is always any of a customer's app user ids. */
export class Client {
  readonly #transport: Transport;
  readonly #environment: string;

  constructor({ environment = "production", ...connection }: Options) {
    if (!["production", "sandbox"].includes(environment)) throw new TypeError("environment is production or sandbox");
    this.#transport = new Transport(connection);
    this.#environment = environment;
  }

  /** Whether the user has the entitlement now. An outage throws, and never gives `false`. */
  async check(user: string, entitlement: string): Promise<boolean> {
    return (await this.access(user, entitlement)).active;
  }

  /** The same as `check`, with the reason and the time when access ends. */
  async access(user: string, entitlement: string): Promise<Access> {
    const path = `${customerPath(user)}/entitlements/${segment(entitlement)}`;
    return this.#transport.call<Access>({ method: "GET", path, query: this.#query, expect: "active" });
  }

  /** Has the server read RevenueCat now. Call it after a login, a restore or a purchase in the app. */
  async sync(user: string): Promise<Customer> {
    const path = `${customerPath(user)}/sync`;
    return this.#transport.call<Customer>({ method: "POST", path, query: this.#query, expect: "entitlements" });
  }

  /** The user's balances, with what expires and what comes next. */
  async wallet(user: string): Promise<Wallet> {
    const path = `${customerPath(user)}/wallet`;
    return this.#transport.call<Wallet>({ method: "GET", path, query: this.#query, expect: "balances" });
  }

  /**
   * Takes all of the amounts, or throws a `NotEnoughError` and takes none.
   * With your job's id as the `key`, a job that runs twice pays once.
   */
  async spend(user: string, amounts: Amounts, options: { key?: string; reason?: string } = {}): Promise<Transaction> {
    const { key = crypto.randomUUID(), reason } = options;
    const body: NewTransaction = { adjustments: debits(amounts), reason };
    const path = `${customerPath(user)}/wallet/transactions`;
    return this.#transport.call<Transaction>({
      method: "POST",
      path,
      query: this.#query,
      body,
      key,
      expect: "balances",
    });
  }

  /** Gives back a spend or a settled hold, by its id. It is safe to repeat. */
  async reverse(user: string, transaction: string): Promise<Transaction> {
    const path = `${customerPath(user)}/wallet/transactions/${segment(transaction)}/reverse`;
    return this.#transport.call<Transaction>({ method: "POST", path, expect: "balances" });
  }

  /**
   * Sets aside the most that some work can cost, or throws a `NotEnoughError`. `ttl` is from `1s` to `7d`.
   *
   * ```ts
   * await using hold = await client.hold(user, { credits: 20 });
   * await hold.settle({ credits: await work() });
   * ```
   */
  async hold(user: string, amounts: Amounts, options: { ttl?: string; reason?: string } = {}): Promise<Hold> {
    const body: NewHold = { amounts, ttl: options.ttl, reason: options.reason };
    const path = `${customerPath(user)}/wallet/holds`;
    // Always a new key: under an old one the server repeats its first answer, even if that hold has ended since.
    const request = { method: "POST", path, query: this.#query, body, key: crypto.randomUUID() } as const;
    const held = await this.#transport.call<Transaction>({ ...request, expect: "balances" });
    return new Hold(this.#transport, `${path}/${segment(held.id)}`, held);
  }

  /** Yields what has changed since `cursor`, or everything without one, and ends when it has caught up. */
  async *follow(cursor?: string | null): AsyncGenerator<Page, void> {
    let after = cursor ?? "";
    let reset = false;
    for (;;) {
      let page;
      try {
        const request = { method: "GET", path: "/v1/changes", query: { after } } as const;
        page = await this.#transport.call<Changes>({ ...request, expect: "next" });
      } catch (error) {
        if (!(error instanceof RefusedError && error.code === "cursor-pruned" && after)) throw error;
        [after, reset] = ["", true];
        continue;
      }
      if (page.next === after) return;
      const changes = page.items.filter((item) => item.environment === this.#environment).flatMap(changesOf);
      yield { reset, changes, cursor: page.next };
      [after, reset] = [page.next, false];
    }
  }

  get #query() {
    return { environment: this.#environment };
  }
}

function customerPath(user: string): string {
  return `/v1/customers/${segment(user)}`;
}

/** The route takes signed amounts, so a negative cost would be a grant. */
function debits(amounts: Amounts): Amounts {
  return Object.fromEntries(
    Object.entries(amounts).map(([currency, amount]) => {
      if (Number.isInteger(amount) && amount > 0) return [currency, -amount];
      throw new TypeError(`the amount of ${currency} must be a whole number above 0, not ${amount}`);
    }),
  );
}
