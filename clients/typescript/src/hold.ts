import { RefusedError, UnavailableError } from "./errors.ts";
import type { Transport } from "./transport.ts";
import type { Settlement, Transaction } from "./types.ts";

/** Whole amounts by currency, such as `{ credits: 5 }`. */
export type Amounts = Record<string, number>;

/** Credits that are set aside. With `await using`, leaving the block without settling gives them back. */
export class Hold implements AsyncDisposable {
  /** The hold's id, when it lapses, and the balances without what it holds. */
  readonly transaction: Transaction;
  readonly #transport: Transport;
  readonly #path: string;
  #maybeSettled = false;

  /** Call `Client.hold` to get one. */
  constructor(transport: Transport, path: string, transaction: Transaction) {
    this.transaction = transaction;
    this.#transport = transport;
    this.#path = path;
  }

  /** Charges what the work used, and gives the rest back. It is safe to repeat with the same amounts. */
  async settle(used: Amounts): Promise<Transaction> {
    // A settlement whose answer was lost may still be on its way, and a release must not overtake it.
    const before = this.#maybeSettled;
    this.#maybeSettled = true;
    try {
      return await this.#post("settle", { amounts: used });
    } catch (error) {
      // A TypeError, as for a bigint, comes before anything is sent.
      if (error instanceof RefusedError || error instanceof TypeError) this.#maybeSettled = before;
      throw error;
    }
  }

  /** Gives everything back. It does nothing to a hold that has ended. */
  release(): Promise<Transaction> {
    return this.#post("release");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#maybeSettled) return;
    try {
      await this.release();
    } catch (error) {
      // The hold lapses by itself, and this error would hide the one that ended the block.
      if (!(error instanceof UnavailableError)) throw error;
    }
  }

  #post(action: string, body?: Settlement): Promise<Transaction> {
    return this.#transport.call<Transaction>({
      method: "POST",
      path: `${this.#path}/${action}`,
      body,
      expect: "balances",
    });
  }
}
