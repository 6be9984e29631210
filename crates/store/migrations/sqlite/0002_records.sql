-- Format 1's tables are set aside, and the engine then moves their rows a page at a time. A server of format 1 that
-- is still running finds none of them, and so can neither store an event nor change state.
ALTER TABLE cursors RENAME TO positions;
ALTER TABLE facts RENAME TO old_facts;
ALTER TABLE bodies RENAME TO old_bodies;
ALTER TABLE outcomes RENAME TO old_outcomes;
ALTER TABLE mentions RENAME TO old_mentions;
ALTER TABLE customers RENAME TO old_customers;
ALTER TABLE purchases RENAME TO old_purchases;
ALTER TABLE balances RENAME TO old_balances;
ALTER TABLE payments RENAME TO old_lots;
ALTER TABLE ledger RENAME TO old_ledger;
ALTER TABLE transactions RENAME TO old_transactions;
ALTER TABLE read_schedule RENAME TO old_read_schedule;
CREATE INDEX old_aliases_by_customer ON aliases (customer);

-- Rows are numbered without gaps, in commit order. Every BLOB of JSON in this file is compressed.
CREATE TABLE log (
    seq         INTEGER PRIMARY KEY,
    event_id    TEXT    NOT NULL,
    type        TEXT    NOT NULL,
    source      TEXT    NOT NULL,
    environment TEXT,
    received_at INTEGER NOT NULL,
    bytes       INTEGER NOT NULL, -- of the fact and its body, uncompressed
    fact        BLOB    NOT NULL
) STRICT;

CREATE TABLE bodies (
    seq  INTEGER PRIMARY KEY,
    body BLOB NOT NULL
) STRICT;

-- The bodies that have an id which their fact does not, by its hash, so that an erasure finds them.
CREATE TABLE ids_in_bodies (
    hash INTEGER NOT NULL,
    seq  INTEGER NOT NULL,
    PRIMARY KEY (hash, seq)
) STRICT, WITHOUT ROWID;

-- The latest read of RevenueCat that said the same as the one at `seq`.
CREATE TABLE confirmations (
    seq      INTEGER PRIMARY KEY,
    asked_at INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    through  INTEGER
) STRICT;

-- Finds an applied fact by a hash of its id.
CREATE TABLE event_keys (
    key BLOB PRIMARY KEY,
    seq INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE outcomes (
    seq        INTEGER PRIMARY KEY,
    outcome    TEXT    NOT NULL,
    reason     TEXT,
    detail     TEXT,
    attempts   INTEGER NOT NULL,
    applied_at INTEGER NOT NULL,
    result     BLOB
) STRICT;
CREATE INDEX failed_facts ON outcomes (seq) WHERE outcome = 'failed';

CREATE TABLE mentions (
    customer INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    PRIMARY KEY (customer, seq)
) STRICT, WITHOUT ROWID;

-- One record for each customer. The three columns of plain JSON are what checks and views read.
CREATE TABLE customers (
    id                 INTEGER PRIMARY KEY,
    production_version INTEGER NOT NULL,
    sandbox_version    INTEGER NOT NULL,
    answer             TEXT    NOT NULL,
    balances           TEXT    NOT NULL,
    subscriptions      TEXT    NOT NULL,
    state              BLOB    NOT NULL,
    wallet             BLOB
) STRICT;

-- A customer's one-time purchases of one day. The id is the customer's, with the day in 16 more bits.
CREATE TABLE archive (
    id     INTEGER PRIMARY KEY,
    state  BLOB NOT NULL,
    wallet BLOB
) STRICT;

-- The records and days that name a store's transaction, by a hash of its id. A record is day 0.
CREATE TABLE links (
    hash INTEGER NOT NULL,
    part INTEGER NOT NULL,
    PRIMARY KEY (hash, part)
) STRICT, WITHOUT ROWID;

CREATE TABLE ledger (
    id          INTEGER PRIMARY KEY,
    customer    INTEGER NOT NULL,
    environment TEXT    NOT NULL,
    currency    TEXT    NOT NULL,
    amount      INTEGER NOT NULL,
    cause       TEXT    NOT NULL,
    reference   TEXT,
    detail      TEXT,
    at          INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL
) STRICT;
CREATE INDEX ledger_by_customer ON ledger (customer, environment);

-- Spends and grants. The key is made from an alias and the idempotency key.
CREATE TABLE transactions (
    key         TEXT    NOT NULL UNIQUE,
    customer    INTEGER NOT NULL,
    environment TEXT    NOT NULL,
    last_at     INTEGER NOT NULL,
    state       TEXT    NOT NULL
) STRICT;
CREATE INDEX transactions_by_customer ON transactions (customer, last_at);

-- All work that falls due. The subject is usually a customer, and a null due_at is a dead letter.
CREATE TABLE jobs (
    subject  INTEGER NOT NULL,
    queue    TEXT    NOT NULL,
    priority INTEGER NOT NULL,
    due_at   INTEGER,
    detail   TEXT,
    PRIMARY KEY (subject, queue)
) STRICT, WITHOUT ROWID;
CREATE INDEX jobs_by_due_time ON jobs (queue, priority, due_at);

-- The settings that decide state. Each version holds until the next.
CREATE TABLE settings (
    version    INTEGER PRIMARY KEY,
    holds_from INTEGER NOT NULL,
    value      TEXT    NOT NULL
) STRICT;

-- Payments that one would expect to grant credits, and that have none. The key is that of their lot.
CREATE TABLE withheld (
    key         TEXT PRIMARY KEY,
    alias       TEXT    NOT NULL,
    environment TEXT    NOT NULL,
    product     TEXT    NOT NULL,
    reason      TEXT    NOT NULL,
    source      TEXT    NOT NULL, -- the event or the read that told of it
    charged_at  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The customer's version after the change. Format 1 did not keep it.
ALTER TABLE changes ADD COLUMN version INTEGER;

-- An erasure, as the feed tells of it. Its number is one that no customer has. It is pruned with the feed.
CREATE TABLE tombstones (
    id      INTEGER PRIMARY KEY,
    version INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    aliases TEXT    NOT NULL
) STRICT;

-- How many of the events that once had this outcome have been reprocessed, and so left `count`.
ALTER TABLE tallies ADD COLUMN reprocessed INTEGER NOT NULL DEFAULT 0;

INSERT INTO positions SELECT 'last_ledger_id', max(id) FROM old_ledger HAVING count(*) > 0;
INSERT INTO positions (name, position)
SELECT name, position FROM (SELECT position FROM positions WHERE name = 'applied')
CROSS JOIN (SELECT 'format_1_applied' AS name UNION ALL SELECT 'derive_again');

INSERT INTO jobs SELECT seq, 'retry', 0, due_at, NULL FROM retries;
INSERT INTO jobs SELECT customer, 'clock', 0, min(due_at), NULL FROM timers GROUP BY customer;
INSERT INTO jobs SELECT customer, 'review', 0, 0, NULL
FROM (SELECT customer FROM reviews UNION SELECT customer FROM aliases JOIN cases USING (alias));
INSERT INTO jobs
SELECT customer * 2 + (environment = 'sandbox'), 'endpoint:' || endpoint, 0, due_at,
       json_object('claim', claim, 'attempts', attempts, 'cause', cause)
FROM outbox;

DROP TABLE retries;
DROP TABLE timers;
DROP TABLE reviews;
DROP TABLE outbox;
DROP TABLE renewals;

CREATE VIEW customer_entitlements AS
SELECT c.id AS customer, json_extract(c.answer, '$.id') AS app_user_id,
       json_extract(e.value, '$[0]') AS environment, json_extract(e.value, '$[1]') AS entitlement,
       json_extract(e.value, '$[2]')
           AND coalesce(json_extract(e.value, '$[3]') > (julianday('now') - 2440587.5) * 86400000, 1) AS active,
       datetime(json_extract(e.value, '$[3]') / 1000, 'unixepoch') AS expires_at,
       json_extract(e.value, '$[4]') AS reason,
       iif(json_extract(e.value, '$[0]') = 'sandbox', c.sandbox_version, c.production_version) AS version
FROM customers c, json_each(c.answer, '$.access') e;

CREATE VIEW customer_balances AS
SELECT c.id AS customer, json_extract(c.answer, '$.id') AS app_user_id,
       json_extract(b.value, '$[0]') AS environment, json_extract(b.value, '$[1]') AS currency,
       json_extract(b.value, '$[2]') AS balance,
       iif(json_extract(b.value, '$[0]') = 'sandbox', c.sandbox_version, c.production_version) AS version
FROM customers c, json_each(c.balances) b;

CREATE VIEW current_entitlements AS
SELECT a.alias AS app_user_id, environment, entitlement, active, expires_at, reason, version, customer
FROM aliases a JOIN customer_entitlements USING (customer);

CREATE VIEW current_balances AS
SELECT a.alias AS app_user_id, environment, currency, balance, version, customer
FROM aliases a JOIN customer_balances USING (customer);

CREATE VIEW customer_subscriptions AS
SELECT c.id AS customer, json_extract(c.answer, '$.id') AS app_user_id,
       json_extract(s.value, '$[0]') AS environment, json_extract(s.value, '$[1]') AS store,
       json_extract(s.value, '$[2]') AS product_id,
       json_extract(s.value, '$[3]')
           AND coalesce(json_extract(s.value, '$[4]') > (julianday('now') - 2440587.5) * 86400000, 1) AS active,
       datetime(json_extract(s.value, '$[4]') / 1000, 'unixepoch') AS expires_at,
       json_extract(s.value, '$[5]') AS reason,
       datetime(json_extract(s.value, '$[6]') / 1000, 'unixepoch') AS period_ends_at,
       json_extract(s.value, '$[7]') AS will_renew, json_extract(s.value, '$[8]') AS billing_issue
FROM customers c, json_each(c.subscriptions) s;

CREATE VIEW customer_cases AS
SELECT a.customer, a.alias AS app_user_id, c.key AS id, c.environment, c.kind,
       iif(c.standing IN ('at_risk', 'lapsed'), 'open', c.standing) AS status,
       iif(c.standing IN ('at_risk', 'lapsed'), c.standing, NULL) AS stage,
       c.arm, datetime(c.opened_at / 1000, 'unixepoch') AS opened_at, c.cents AS usd_cents
FROM cases c JOIN aliases a USING (alias);

-- For operators' searches by the start of an id, and of any address that a customer has had.
CREATE INDEX aliases_by_start ON aliases (substr(lower(alias), 1, 64));
CREATE TABLE emails (
    email TEXT NOT NULL,
    alias TEXT NOT NULL
) STRICT;
CREATE INDEX emails_by_address ON emails (email);
CREATE UNIQUE INDEX emails_by_alias ON emails (alias, email);
INSERT INTO emails SELECT email, alias FROM contacts WHERE email IS NOT NULL;
DROP INDEX contacts_by_email;
ALTER TABLE contacts DROP COLUMN email;

-- What each message said, and which have yet to go. A subject may hold a name, so an erasure clears it.
ALTER TABLE messages ADD COLUMN template TEXT;
ALTER TABLE messages ADD COLUMN subject TEXT;
CREATE INDEX messages_held ON messages (at) WHERE status IN ('waiting', 'retrying');

-- Whose suppression it is, if a customer's.
ALTER TABLE suppressions ADD COLUMN alias TEXT;
CREATE INDEX suppressions_by_alias ON suppressions (alias) WHERE alias IS NOT NULL;
CREATE INDEX suppressions_by_time ON suppressions (at, key);

-- Cases are also counted by the week in which they opened. Weeks start on the first Monday of 1970.
INSERT INTO series
SELECT 'cases.' || environment, (opened_at - 345600000) / 604800000, kind || '/' || standing, count(*)
FROM cases WHERE opened_at >= 950400000 GROUP BY 1, 2, 3;
INSERT INTO series
SELECT 'cents.' || environment, (opened_at - 345600000) / 604800000, kind || '/' || standing, sum(cents)
FROM cases WHERE opened_at >= 950400000 GROUP BY 1, 2, 3;
INSERT INTO series
SELECT 'cases.' || environment, (opened_at - 345600000) / 604800000, kind || '/contacted', count(*)
FROM cases
WHERE opened_at >= 950400000 AND key IN (SELECT case_key FROM messages WHERE status IN ('sent', 'dismissed')) GROUP BY 1, 2, 3;
