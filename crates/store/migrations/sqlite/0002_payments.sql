-- A server of format 1 that is still running finds neither table. It goes on storing webhooks, and changes no state.
ALTER TABLE cursors RENAME TO positions;
ALTER TABLE payments RENAME TO lots;

-- The settings that decide state. Each version holds until the next.
CREATE TABLE settings (
    version    INTEGER PRIMARY KEY,
    holds_from INTEGER NOT NULL,
    value      TEXT    NOT NULL
) STRICT;

-- What events and reads say about one id's payments. The key is a hash of that id, and a bucket in its last 16 bits.
CREATE TABLE reports (
    id    INTEGER PRIMARY KEY,
    state TEXT NOT NULL
) STRICT;

-- The rows of reports that name a store's transaction, by a hash of its id.
CREATE TABLE report_links (
    hash    INTEGER NOT NULL,
    reports INTEGER NOT NULL,
    PRIMARY KEY (hash, reports)
) STRICT, WITHOUT ROWID;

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

INSERT INTO positions (name, position)
SELECT name, position FROM (SELECT position FROM positions WHERE name = 'applied')
CROSS JOIN (SELECT 'format_1_applied' AS name UNION ALL SELECT 'derive_again');

INSERT INTO reviews (customer, due_at)
SELECT DISTINCT customer, 0 FROM aliases JOIN cases USING (alias) WHERE true
ON CONFLICT (customer) DO UPDATE SET due_at = 0;
