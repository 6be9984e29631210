import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { changesOf, Client, NotEnoughError, type Page, UnavailableError, verifyWebhook } from "../src/index.ts";
import { eventually, type Fault, Rig, SECRET } from "./rig.ts";

async function credits(client: Client, user: string) {
  const { balance, held } = (await client.wallet(user)).currencies.credits ?? assert.fail("no such currency");
  return { balance, held };
}

function problem(status: number, code: string, headers?: Record<string, string>): Fault {
  return { status, headers, body: JSON.stringify({ type: `urn:steadycat:problem:${code}`, status, detail: code }) };
}

/** Each user's last balance in some pages, or null if they were erased. */
function balances(pages: Page[]) {
  const changes = pages.flatMap((page) => page.changes);
  return Object.fromEntries(changes.map(({ user, customer }) => [user, customer && customer.balances.credits]));
}

test("a purchase gives access once it is synced, in its own environment", async () => {
  await using rig = await Rig.start();
  const client = rig.client();
  await rig.act({ user: "alice", action: "purchase", product: "pro_monthly" });
  assert.equal(await client.check("alice", "pro"), false);
  assert.equal((await client.sync("alice")).entitlements.pro?.active, true);
  assert.equal(await client.check("alice", "pro"), true);
  assert.equal((await client.access("alice", "pro")).reason, "subscribed");
  assert.equal(await rig.client({ environment: "sandbox" }).check("alice", "pro"), false);
});

test("odd ids name their own customers, and impossible ones are refused unsent", async () => {
  await using rig = await Rig.start();
  const client = rig.client();
  const users = ["a/b", "a%2Fb", "../x", "...", "%2e%2e", " a b ", "a+b?c#d\\e", "猫 🐈", "$RCAnonymousID:1"];
  for (const user of users) {
    await rig.credit(user);
    await client.spend(user, { credits: 1 });
    assert.equal(await client.check(user, user), false, user);
  }
  assert.deepEqual(
    balances(await Array.fromAsync(client.follow())),
    Object.fromEntries(users.map((user) => [user, 49])),
  );
  rig.requests = [];
  for (const id of ["", ".", "..", "\ud800", undefined as unknown as string]) {
    await assert.rejects(client.check(id, "pro"), /cannot be an id/);
    await assert.rejects(client.check("alice", id), /cannot be an id/);
  }
  assert.deepEqual(rig.requests, []);
});

test("a spend is made once for each key, and can be reversed", async () => {
  await using rig = await Rig.start();
  const client = rig.client();
  await rig.subscribe("alice");
  const spent = await client.spend("alice", { credits: 30 }, { key: "job 1", reason: "render" });
  assert.deepEqual(spent.balances, { credits: 20 });
  assert.deepEqual(await client.spend("alice", { credits: 30 }, { key: "job 1", reason: "render" }), spent);
  await assert.rejects(client.spend("alice", { credits: 1 }, { key: "job 1" }), { status: 409, code: "key-reused" });
  await assert.rejects(client.spend("alice", { credits: 30 }), NotEnoughError);
  assert.deepEqual((await client.reverse("alice", spent.id)).balances, { credits: 50 });
});

test("bad amounts, keys and options are refused unsent", async () => {
  await using rig = await Rig.start();
  for (const amount of [-5, 0, 1.5, NaN]) {
    await assert.rejects(rig.client().spend("alice", { credits: amount }), /whole number above 0/);
  }
  for (const key of ["", "é", "a\nb", "job ", "k".repeat(256)]) {
    await assert.rejects(rig.client().spend("alice", { credits: 1 }, { key }), /key must be/);
  }
  assert.throws(() => rig.client({ apiKey: undefined }), /apiKey must be/);
  assert.throws(() => rig.client({ url: "localhost:8080" }), /url must be/);
  assert.throws(() => rig.client({ retries: -1 }), /retries must be/);
  assert.deepEqual(rig.requests, []);
});

test("a spend whose answers are lost is repeated under one key, and charged once", async () => {
  await using rig = await Rig.start();
  await rig.subscribe("alice");
  rig.faults = ["drop", "hang", { status: 502, body: "<h1>Bad Gateway</h1>" }];
  const spent = await rig.client({ timeoutMs: 2000 }).spend("alice", { credits: 5 });
  assert.equal(rig.requests.length, 4);
  assert.equal(new Set(rig.requests.map(({ headers }) => headers["idempotency-key"])).size, 1);
  assert.deepEqual(spent.balances, { credits: 45 });
  assert.deepEqual(await credits(rig.client(), "alice"), { balance: 45, held: 0 });
});

test("a spend that runs out of attempts tells the key that finishes it", async () => {
  await using rig = await Rig.start();
  await rig.subscribe("alice");
  rig.faults = ["drop", "drop"];
  const client = rig.client({ retries: 1 });
  const error = await client.spend("alice", { credits: 5 }).catch((error: unknown) => error);
  assert.ok(error instanceof UnavailableError);
  assert.deepEqual((await client.spend("alice", { credits: 5 }, { key: error.key })).balances, { credits: 45 });
});

test("an outage, a stranger's answer or a wrong key is an error, never a denial", async () => {
  await using rig = await Rig.start();
  const client = rig.client({ retries: 0 });
  const faults: Fault[] = [
    "drop",
    problem(503, "database-unavailable"),
    { status: 200, body: "<h1>Welcome</h1>" },
    { status: 200, body: "{}" },
    { status: 200, body: "null" },
    { status: 404, body: '{"active": false}' },
    { status: 302, headers: { location: "/v1/customers/other/entitlements/pro" } },
  ];
  for (const fault of faults) {
    rig.faults = [fault];
    await assert.rejects(client.check("alice", "pro"), UnavailableError, JSON.stringify(fault));
  }
  await assert.rejects(rig.client({ apiKey: "wrong" }).check("alice", "pro"), { status: 401, code: "wrong-key" });
  assert.equal(rig.requests.length, faults.length + 1);
  await rig.failRevenueCat();
  await assert.rejects(client.sync("alice"), { name: "UnavailableError", message: /revenuecat-unavailable/ });
});

test("a short Retry-After is waited for, and a long one or a lasting fault ends the call", async () => {
  await using rig = await Rig.start();
  rig.faults = [problem(503, "queue-full", { "retry-after": "1" })];
  const started = performance.now();
  assert.equal(await rig.client().check("alice", "pro"), false);
  assert.ok(performance.now() - started > 950);
  for (const fault of [problem(503, "queue-full", { "retry-after": "60" }), problem(500, "damaged-state")]) {
    rig.faults = [fault];
    await assert.rejects(rig.client().check("alice", "pro"), UnavailableError);
  }
});

test("a hold charges what was used, even if answers are lost", async () => {
  await using rig = await Rig.start();
  const client = rig.client();
  await rig.subscribe("alice");
  {
    rig.faults = ["drop"];
    await using hold = await client.hold("alice", { credits: 20 });
    assert.deepEqual(await credits(client, "alice"), { balance: 30, held: 20 });
    await assert.rejects(client.hold("alice", { credits: 31 }), NotEnoughError);
    rig.faults = ["drop"];
    await hold.settle({ credits: 12 });
  }
  assert.deepEqual(await credits(client, "alice"), { balance: 38, held: 0 });
});

test("a block that fails, or whose settlement is refused, gives its hold back", async () => {
  await using rig = await Rig.start();
  const client = rig.client();
  await rig.subscribe("alice");
  await assert.rejects(async () => {
    await using hold = await client.hold("alice", { credits: 20 });
    throw new Error(`the work failed with ${String(hold.transaction.balances.credits)} left`);
  }, /the work failed with 30 left/);
  await assert.rejects(
    async () => {
      await using hold = await client.hold("alice", { credits: 20 });
      await hold.settle({ credits: 21 });
    },
    { code: "more-than-held" },
  );
  await assert.rejects(async () => {
    await using hold = await client.hold("alice", { credits: 20 });
    await hold.settle({ credits: 12n as unknown as number });
  }, TypeError);
  assert.deepEqual(await credits(client, "alice"), { balance: 50, held: 0 });
});

test("an outage neither releases work that was done nor hides the block's own error", async () => {
  await using rig = await Rig.start();
  const client = rig.client({ retries: 0 });
  await rig.subscribe("alice");
  const unsettled = await client.hold("alice", { credits: 20 });
  await assert.rejects(async () => {
    await using hold = unsettled;
    rig.faults = [{ status: 503 }];
    await hold.settle({ credits: 12 });
  }, UnavailableError);
  assert.deepEqual((await unsettled.settle({ credits: 12 })).balances, { credits: 38 });

  const lapsing = await client.hold("alice", { credits: 20 }, { ttl: "1s" });
  await assert.rejects(async () => {
    await using hold = lapsing;
    rig.faults = [{ status: 503 }];
    throw new RangeError(hold.transaction.id);
  }, RangeError);
  await setTimeout(1100);
  await assert.rejects(lapsing.settle({ credits: 1 }), { code: "hold-lapsed" });
  assert.deepEqual(await credits(client, "alice"), { balance: 38, held: 0 });
});

test("the feed gives each alias, rising versions and erasures, for one environment", async () => {
  await using rig = await Rig.start();
  const client = rig.client();
  await rig.subscribe("$RCAnonymousID:1");
  await rig.act({ user: "$RCAnonymousID:1", action: "login", to: "alice" });
  await client.sync("alice");
  await rig.subscribe("bob");
  await rig.subscribe("tester", "sandbox");
  const first = await Array.fromAsync(client.follow());
  assert.deepEqual(balances(first), { "$RCAnonymousID:1": 50, alice: 50, bob: 50 });
  assert.deepEqual(balances(await Array.fromAsync(rig.client({ environment: "sandbox" }).follow())), { tester: 50 });

  await client.spend("alice", { credits: 5 });
  await rig.erase("bob");
  rig.faults = ["drop"];
  const second = await Array.fromAsync(client.follow(first.at(-1)?.cursor));
  assert.deepEqual(balances(second), { "$RCAnonymousID:1": 45, alice: 45, bob: null });
  const versions = new Map(first.flatMap((page) => page.changes).map(({ user, version }) => [user, version]));
  for (const { user, version } of second.flatMap((page) => page.changes)) {
    assert.ok(version > (versions.get(user) ?? Infinity), user);
  }
  assert.ok([...first, ...second].every((page) => !page.reset));
  assert.deepEqual(await Array.fromAsync(client.follow(second.at(-1)?.cursor)), []);
  await assert.rejects(client.follow("not a cursor").next(), { code: "invalid-parameter" });
});

test("after a restore the feed starts again, and says so once", async () => {
  await using rig = await Rig.start();
  const client = rig.client();
  const users = Array.from({ length: 120 }, (_, index) => `user-${index}`);
  await Promise.all(users.map((user) => rig.credit(user)));
  const restore = rig.backUp();
  await rig.subscribe("bob");
  const before = await Array.fromAsync(client.follow());
  await restore();
  const after = await Array.fromAsync(client.follow(before.at(-1)?.cursor));
  assert.ok(after.length > 1);
  assert.equal(after[0]?.reset, true);
  assert.equal(after.filter((page) => page.reset).length, 1);
  assert.deepEqual(balances(after), Object.fromEntries(users.map((user) => [user, 50])));
});

test("the server's webhook verifies, and no altered one does", async () => {
  await using rig = await Rig.start();
  await rig.subscribe("猫");
  const { body, headers } = await eventually(() => rig.webhooks[0]);
  const event = verifyWebhook(SECRET, body, headers);
  assert.ok(event.type === "customer.changed");
  assert.deepEqual(changesOf(event.data), [{ user: "猫", version: event.data.version, customer: event.data }]);
  const fetchHeaders = new Headers(headers as Record<string, string>);
  assert.deepEqual(verifyWebhook(SECRET, new TextEncoder().encode(body), fetchHeaders), event);

  const refused = { name: "WebhookVerificationError" };
  assert.throws(() => verifyWebhook(SECRET, body.replace("猫", "犬"), headers), refused);
  assert.throws(() => verifyWebhook(`whsec_${btoa("another secret")}`, body, headers), refused);
  assert.throws(() => verifyWebhook(SECRET, body, { ...headers, "webhook-timestamp": "1" }), refused);
  assert.throws(() => verifyWebhook(SECRET, body, {}), refused);
});
