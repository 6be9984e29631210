// Generated from the server's OpenAPI document by clients/generate. Do not edit.

export type Access = {
  active: boolean;
  expires_at: Timestamp | null;
  /**
   * Why access is or is not given.
   */
  reason: string;
};

export type BalancePart = {
  amount: number;
  expires_at: Timestamp | null;
  /**
   * `sandbox`, `allowance`, `free`, `grant`, `lasting` or `debt`.
   */
  kind: string;
  /**
   * How much of it would be carried into the next allowance.
   */
  rolls_over: number;
};

export type Changes = {
  items: Array<Customer>;
  /**
   * Pass it as `after` for the next page.
   */
  next: string;
};

export type Customer = {
  /**
   * Every id of this customer, `id` included.
   */
  aliases: Array<string>;
  balances: {
    [key: string]: number;
  };
  entitlements: {
    [key: string]: Access;
  };
  environment: string;
  /**
   * Only in the feed, when these ids have been erased. Delete what you keep of them.
   */
  erased?: boolean;
  /**
   * It can change in a merge. Every alias keeps working.
   */
  id: string;
  /**
   * Every purchase that gives or gave access, oldest period first.
   */
  subscriptions: Array<Subscription>;
  /**
   * Only grows, within one environment.
   */
  version: number;
};

export type NewHold = {
  /**
   * The most that the work can cost, by currency.
   */
  amounts: {
    [key: string]: number;
  };
  /**
   * Kept in the ledger.
   */
  reason?: string | null;
  /**
   * From `1s` to `7d`.
   */
  ttl?: string | null;
};

export type NewTransaction = {
  /**
   * Whole amounts by currency: negative to spend, positive to grant.
   */
  adjustments: {
    [key: string]: number;
  };
  /**
   * For a grant: when what is unused of it expires.
   */
  expires_at?: string | null;
  /**
   * Kept in the ledger.
   */
  reason?: string | null;
};

export type Problem = {
  detail: string;
  status: number;
  title: string;
  /**
   * Stable, and different for each cause.
   */
  type: string;
};

export type Refill = {
  amount: number;
  at: Timestamp;
  /**
   * `allowance` if it is paid for, `renewal` if the store has yet to charge, or `free`.
   */
  kind: string;
};

export type Settlement = {
  /**
   * What was used, by currency. One that is left out counts as zero.
   */
  amounts: {
    [key: string]: number;
  };
};

export type Statement = {
  /**
   * The sum of the parts.
   */
  balance: number;
  /**
   * In open holds, and so not in the balance.
   */
  held: number;
  next: Refill | null;
  /**
   * In the order that spends take them.
   */
  parts: Array<BalancePart>;
};

export type Subscription = Access & {
  billing_issue: boolean;
  entitlements: Array<string>;
  family_shared: boolean;
  /**
   * The product that an announced change leads to.
   */
  next_product_id?: string | null;
  /**
   * Null if only RevenueCat's API has told of the purchase.
   */
  original_transaction_id?: string | null;
  period_ends_at?: Timestamp | null;
  period_starts_at: Timestamp;
  product_id?: string | null;
  store: string;
  will_renew: boolean;
};

/**
 * RFC 3339, in UTC.
 */
export type Timestamp = string;

export type Transaction = {
  /**
   * Right after it.
   */
  balances: {
    [key: string]: number;
  };
  expires_at?: Timestamp | null;
  id: string;
  reversed: boolean;
};

export type Wallet = {
  /**
   * What may be spent now.
   */
  balances: {
    [key: string]: number;
  };
  currencies: {
    [key: string]: Statement;
  };
};
