import { Webhook } from "standardwebhooks";
import type { Customer } from "./types.ts";

/** The state of one user id. Store it if its `version` is higher than the one that you have. */
export interface Change {
  user: string;
  version: number;
  /** Null if the user has been erased. */
  customer: Customer | null;
}

/** A step of the feed. Apply it and store its cursor in one transaction. */
export interface Page {
  /** The feed has started again from the beginning, so discard your copy before you apply `changes`. */
  reset: boolean;
  changes: Change[];
  cursor: string;
}

export type WebhookEvent =
  | { type: "customer.changed"; timestamp: string; data: Customer }
  | {
      type: "recovery.message" | "recovery.case_closed" | "alert.fired" | "alert.resolved";
      timestamp: string;
      data: Record<string, unknown>;
    };

/** One change for each of a customer's ids, since your app may know them by any. */
export function changesOf(customer: Customer): Change[] {
  const { aliases, version, erased } = customer;
  return aliases.map((user) => ({ user, version, customer: erased ? null : customer }));
}

/**
 * Returns the event that steadycat sent, or throws a `WebhookVerificationError` if its signature is wrong or old.
 * `body` must be exactly what arrived, not JSON that was parsed and written again.
 */
export function verifyWebhook(
  secret: string,
  body: string | Uint8Array,
  headers: Headers | Record<string, string | string[] | undefined>,
): WebhookEvent {
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  const plain = Object.fromEntries(entries.map(([name, value]) => [name, String(value ?? "")]));
  return new Webhook(secret).verify(body, plain) as WebhookEvent;
}
