// Check access, spend credits and follow the feed. Set STEADYCAT_URL and STEADYCAT_API_KEY.
//
//   node client.mjs check USER ENTITLEMENT
//   node client.mjs spend USER AMOUNT JOB_ID
//   node client.mjs follow
import { existsSync, readFileSync, writeFileSync } from "node:fs";

/**
 * @typedef {{ id: string, aliases: string[], environment: string, version: number, erased?: boolean,
 *   entitlements: Record<string, { active: boolean }>, balances: Record<string, number> }} Customer
 */

/** @param {string} path @param {{ method?: string, body?: string, headers?: Record<string, string> }} [options] */
async function call(path, options = {}) {
  const headers = { authorization: `Bearer ${process.env.STEADYCAT_API_KEY}`, ...options.headers };
  const response = await fetch(process.env.STEADYCAT_URL + path, { ...options, headers });
  /** @type {any} */
  const body = await response.json();
  if (!response.ok) throw new Error(body.detail, { cause: body.type });
  return body;
}

/** @param {string} user @param {string} entitlement @returns {Promise<boolean>} */
async function hasAccess(user, entitlement) {
  const path = `/v1/customers/${encodeURIComponent(user)}/entitlements/${encodeURIComponent(entitlement)}`;
  return (await call(path)).active;
}

/**
 * Returns the credits left, or null if there were too few. With the job's id as the key, a retry is free.
 * @param {string} user @param {number} amount @param {string} jobId @returns {Promise<number | null>}
 */
async function spend(user, amount, jobId) {
  const body = JSON.stringify({ adjustments: { credits: -amount } });
  const request = { method: "POST", body, headers: { "idempotency-key": jobId } };
  try {
    return (await call(`/v1/customers/${encodeURIComponent(user)}/wallet/transactions`, request)).balances.credits;
  } catch (error) {
    if (error instanceof Error && error.cause === "urn:steadycat:problem:not-enough") return null;
    throw error;
  }
}

/**
 * Returns null if the cursor has been pruned, or the server's database restored.
 * @param {string} cursor @returns {Promise<{ items: Customer[], next: string } | null>}
 */
async function nextPage(cursor) {
  try {
    return await call(`/v1/changes?after=${cursor}`);
  } catch (error) {
    if (error instanceof Error && error.cause === "urn:steadycat:problem:cursor-pruned") return null;
    throw error;
  }
}

/** Brings a copy in copy.json, which stands in for your database, up to date. Run it in a loop. */
async function follow() {
  /** @type {{ cursor: string, users: [string, Customer][] }} */
  const saved = existsSync("copy.json") ? JSON.parse(readFileSync("copy.json", "utf8")) : { cursor: "", users: [] };
  const users = new Map(saved.users);
  for (let cursor = saved.cursor; ; ) {
    const page = await nextPage(cursor);
    if (page === null) {
      users.clear();
      cursor = "";
      continue;
    }
    if (page.next === cursor) return;
    for (const customer of page.items.filter((item) => item.environment === "production")) {
      if (customer.erased) {
        for (const alias of customer.aliases) users.delete(alias);
        continue;
      }
      for (const alias of customer.aliases) {
        if (customer.version > (users.get(alias)?.version ?? 0)) users.set(alias, customer);
      }
      const active = Object.keys(customer.entitlements).filter((name) => customer.entitlements[name].active);
      console.log(`${customer.id}: ${active.join(" ")}, ${customer.balances.credits ?? 0} credits`);
    }
    cursor = page.next;
    writeFileSync("copy.json", JSON.stringify({ cursor, users: [...users] }));
  }
}

const [command, user, what, jobId] = process.argv.slice(2);
if (command === "check") {
  console.log((await hasAccess(user, what)) ? "access" : "no access");
} else if (command === "spend") {
  const left = await spend(user, Number(what), jobId);
  console.log(left === null ? "not enough" : `${left} left`);
} else if (command === "follow") {
  await follow();
} else {
  throw new Error("the commands are check, spend and follow");
}
