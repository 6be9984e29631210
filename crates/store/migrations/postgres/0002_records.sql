-- The same as for SQLite, whose file explains each table. In the largest, numbers come first, which saves padding.
ALTER TABLE steadycat.cursors RENAME TO positions;
ALTER TABLE steadycat.facts RENAME TO old_facts;
ALTER TABLE steadycat.bodies RENAME TO old_bodies;
ALTER TABLE steadycat.outcomes RENAME TO old_outcomes;
ALTER TABLE steadycat.mentions RENAME TO old_mentions;
ALTER TABLE steadycat.customers RENAME TO old_customers;
ALTER TABLE steadycat.purchases RENAME TO old_purchases;
ALTER TABLE steadycat.balances RENAME TO old_balances;
ALTER TABLE steadycat.payments RENAME TO old_lots;
ALTER TABLE steadycat.ledger RENAME TO old_ledger;
ALTER TABLE steadycat.transactions RENAME TO old_transactions;
ALTER TABLE steadycat.read_schedule RENAME TO old_read_schedule;
CREATE INDEX old_aliases_by_customer ON steadycat.aliases (customer);
ALTER TABLE steadycat.published RENAME TO old_published;

CREATE TABLE steadycat.log (
    seq         BIGINT PRIMARY KEY,
    received_at BIGINT NOT NULL,
    bytes       BIGINT NOT NULL,
    event_id    TEXT   NOT NULL,
    type        TEXT   NOT NULL,
    source      TEXT   NOT NULL,
    environment TEXT,
    fact        BYTEA  NOT NULL
);

CREATE TABLE steadycat.bodies (
    seq  BIGINT PRIMARY KEY,
    body BYTEA NOT NULL
);

CREATE TABLE steadycat.ids_in_bodies (
    hash BIGINT NOT NULL,
    seq  BIGINT NOT NULL,
    PRIMARY KEY (hash, seq)
);

CREATE TABLE steadycat.confirmations (
    seq      BIGINT PRIMARY KEY,
    asked_at BIGINT NOT NULL,
    at       BIGINT NOT NULL,
    through  BIGINT
) WITH (fillfactor = 70);

CREATE TABLE steadycat.event_keys (
    key BYTEA PRIMARY KEY,
    seq BIGINT NOT NULL
);

CREATE TABLE steadycat.outcomes (
    seq        BIGINT PRIMARY KEY,
    attempts   BIGINT NOT NULL,
    applied_at BIGINT NOT NULL,
    outcome    TEXT   NOT NULL,
    reason     TEXT,
    detail     TEXT,
    result     BYTEA
);
CREATE INDEX failed_facts ON steadycat.outcomes (seq) WHERE outcome = 'failed';

CREATE TABLE steadycat.mentions (
    customer BIGINT NOT NULL,
    seq      BIGINT NOT NULL,
    PRIMARY KEY (customer, seq)
);

CREATE TABLE steadycat.customers (
    id                 BIGINT PRIMARY KEY,
    production_version BIGINT NOT NULL,
    sandbox_version    BIGINT NOT NULL,
    answer             TEXT   NOT NULL,
    balances           TEXT   NOT NULL,
    subscriptions      TEXT   NOT NULL,
    state              BYTEA  NOT NULL,
    wallet             BYTEA
) WITH (fillfactor = 80, toast_tuple_target = 4080);

CREATE TABLE steadycat.archive (
    id     BIGINT PRIMARY KEY,
    state  BYTEA NOT NULL,
    wallet BYTEA
);

CREATE TABLE steadycat.links (
    hash BIGINT NOT NULL,
    part BIGINT NOT NULL,
    PRIMARY KEY (hash, part)
);

CREATE TABLE steadycat.ledger (
    id          BIGINT NOT NULL,
    customer    BIGINT NOT NULL,
    environment TEXT COLLATE "C" NOT NULL,
    currency    TEXT   NOT NULL,
    amount      BIGINT NOT NULL,
    cause       TEXT   NOT NULL,
    reference   TEXT,
    detail      TEXT,
    at          BIGINT NOT NULL,
    recorded_at BIGINT NOT NULL,
    PRIMARY KEY (customer, environment, id)
);

CREATE TABLE steadycat.transactions (
    key         TEXT COLLATE "C" PRIMARY KEY,
    customer    BIGINT NOT NULL,
    environment TEXT   NOT NULL,
    last_at     BIGINT NOT NULL,
    state       TEXT   NOT NULL
);
CREATE INDEX transactions_by_customer ON steadycat.transactions (customer, last_at);

CREATE TABLE steadycat.jobs (
    subject  BIGINT NOT NULL,
    queue    TEXT COLLATE "C" NOT NULL,
    priority BIGINT NOT NULL,
    due_at   BIGINT,
    detail   TEXT,
    PRIMARY KEY (subject, queue)
) WITH (fillfactor = 80);
CREATE INDEX jobs_by_due_time ON steadycat.jobs (queue, priority, due_at);

CREATE TABLE steadycat.settings (
    version    BIGINT PRIMARY KEY,
    holds_from BIGINT NOT NULL,
    value      TEXT   NOT NULL
);

CREATE TABLE steadycat.withheld (
    key         TEXT COLLATE "C" PRIMARY KEY,
    alias       TEXT COLLATE "C" NOT NULL,
    environment TEXT   NOT NULL,
    product     TEXT   NOT NULL,
    reason      TEXT   NOT NULL,
    source      TEXT   NOT NULL,
    charged_at  BIGINT NOT NULL
);

ALTER TABLE steadycat.changes ADD COLUMN version BIGINT;

CREATE TABLE steadycat.tombstones (
    id      BIGINT PRIMARY KEY,
    version BIGINT NOT NULL,
    at      BIGINT NOT NULL,
    aliases TEXT   NOT NULL
);

ALTER TABLE steadycat.tallies ADD COLUMN reprocessed BIGINT NOT NULL DEFAULT 0;

INSERT INTO steadycat.positions SELECT 'last_ledger_id', max(id) FROM steadycat.old_ledger HAVING count(*) > 0;
INSERT INTO steadycat.positions (name, position)
SELECT name, position FROM (SELECT position FROM steadycat.positions WHERE name = 'applied') AS applied
CROSS JOIN (SELECT 'format_1_applied' AS name UNION ALL SELECT 'derive_again') AS names;

INSERT INTO steadycat.jobs SELECT seq, 'retry', 0, due_at, NULL FROM steadycat.retries;
INSERT INTO steadycat.jobs SELECT customer, 'clock', 0, min(due_at), NULL FROM steadycat.timers GROUP BY customer;
INSERT INTO steadycat.jobs SELECT customer, 'review', 0, 0, NULL
FROM (SELECT customer FROM steadycat.reviews
      UNION SELECT customer FROM steadycat.aliases JOIN steadycat.cases USING (alias)) AS troubled;
INSERT INTO steadycat.jobs
SELECT customer * 2 + (environment = 'sandbox')::INT, 'endpoint:' || endpoint, 0, due_at,
       json_build_object('claim', claim, 'attempts', attempts, 'cause', cause)::TEXT
FROM steadycat.outbox;

DROP TABLE steadycat.retries, steadycat.timers, steadycat.reviews, steadycat.outbox, steadycat.renewals;

CREATE VIEW steadycat.customer_entitlements AS
SELECT c.id AS customer, c.answer::json ->> 'id' AS app_user_id, e ->> 0 AS environment, e ->> 1 AS entitlement,
       (e ->> 2)::BOOLEAN AND coalesce(to_timestamp((e ->> 3)::BIGINT / 1000.0) > now(), true) AS active,
       to_timestamp((e ->> 3)::BIGINT / 1000.0) AS expires_at, e ->> 4 AS reason,
       CASE e ->> 0 WHEN 'sandbox' THEN c.sandbox_version ELSE c.production_version END AS version
FROM steadycat.customers c CROSS JOIN LATERAL json_array_elements(c.answer::json -> 'access') AS e;

CREATE VIEW steadycat.customer_balances AS
SELECT c.id AS customer, c.answer::json ->> 'id' AS app_user_id, b ->> 0 AS environment, b ->> 1 AS currency,
       (b ->> 2)::BIGINT AS balance,
       CASE b ->> 0 WHEN 'sandbox' THEN c.sandbox_version ELSE c.production_version END AS version
FROM steadycat.customers c CROSS JOIN LATERAL json_array_elements(c.balances::json) AS b;

CREATE VIEW steadycat.customer_subscriptions AS
SELECT c.id AS customer, c.answer::json ->> 'id' AS app_user_id, s ->> 0 AS environment, s ->> 1 AS store,
       s ->> 2 AS product_id,
       (s ->> 3)::BOOLEAN AND coalesce(to_timestamp((s ->> 4)::BIGINT / 1000.0) > now(), true) AS active,
       to_timestamp((s ->> 4)::BIGINT / 1000.0) AS expires_at, s ->> 5 AS reason,
       to_timestamp((s ->> 6)::BIGINT / 1000.0) AS period_ends_at,
       (s ->> 7)::BOOLEAN AS will_renew, (s ->> 8)::BOOLEAN AS billing_issue
FROM steadycat.customers c CROSS JOIN LATERAL json_array_elements(c.subscriptions::json) AS s;

CREATE VIEW steadycat.customer_cases AS
SELECT a.customer, a.alias AS app_user_id, c.key AS id, c.environment, c.kind,
       CASE WHEN c.standing IN ('at_risk', 'lapsed') THEN 'open' ELSE c.standing END AS status,
       CASE WHEN c.standing IN ('at_risk', 'lapsed') THEN c.standing END AS stage,
       c.arm, to_timestamp(c.opened_at / 1000.0) AS opened_at, c.cents AS usd_cents
FROM steadycat.cases c JOIN steadycat.aliases a USING (alias);

-- For operators' searches by the start of an id, and of any address that a customer has had.
CREATE INDEX aliases_by_start ON steadycat.aliases ((substr(lower(alias), 1, 64)) COLLATE "C");
CREATE TABLE steadycat.emails (
    email TEXT COLLATE "C" NOT NULL,
    alias TEXT NOT NULL
);
CREATE INDEX emails_by_address ON steadycat.emails (email);
CREATE UNIQUE INDEX emails_by_alias ON steadycat.emails (alias, email);
INSERT INTO steadycat.emails SELECT email, alias FROM steadycat.contacts WHERE email IS NOT NULL;
DROP INDEX steadycat.contacts_by_email;
ALTER TABLE steadycat.contacts DROP COLUMN email;

-- What each message said, and which have yet to go. A subject may hold a name, so an erasure clears it.
ALTER TABLE steadycat.messages ADD COLUMN template TEXT;
ALTER TABLE steadycat.messages ADD COLUMN subject TEXT;
CREATE INDEX messages_held ON steadycat.messages (at) WHERE status IN ('waiting', 'retrying');

-- Whose suppression it is, if a customer's.
ALTER TABLE steadycat.suppressions ADD COLUMN alias TEXT;
CREATE INDEX suppressions_by_alias ON steadycat.suppressions (alias) WHERE alias IS NOT NULL;
CREATE INDEX suppressions_by_time ON steadycat.suppressions (at, key);

-- Cases are also counted by the week in which they opened. Weeks start on the first Monday of 1970.
INSERT INTO steadycat.series
SELECT 'cases.' || environment, (opened_at - 345600000) / 604800000, kind || '/' || standing, count(*)
FROM steadycat.cases WHERE opened_at >= 950400000 GROUP BY 1, 2, 3;
INSERT INTO steadycat.series
SELECT 'cents.' || environment, (opened_at - 345600000) / 604800000, kind || '/' || standing, sum(cents)
FROM steadycat.cases WHERE opened_at >= 950400000 GROUP BY 1, 2, 3;
INSERT INTO steadycat.series
SELECT 'cases.' || environment, (opened_at - 345600000) / 604800000, kind || '/contacted', count(*)
FROM steadycat.cases
WHERE opened_at >= 950400000 AND key IN (SELECT case_key FROM steadycat.messages WHERE status IN ('sent', 'dismissed')) GROUP BY 1, 2, 3;
