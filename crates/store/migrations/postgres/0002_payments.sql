-- The same as for SQLite, whose file explains each table.
ALTER TABLE steadycat.cursors RENAME TO positions;
ALTER TABLE steadycat.payments RENAME TO lots;

CREATE TABLE steadycat.settings (
    version    BIGINT PRIMARY KEY,
    holds_from BIGINT NOT NULL,
    value      TEXT   NOT NULL
);

CREATE TABLE steadycat.reports (
    id    BIGINT PRIMARY KEY,
    state TEXT NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE steadycat.report_links (
    hash    BIGINT NOT NULL,
    reports BIGINT NOT NULL,
    PRIMARY KEY (hash, reports)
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

INSERT INTO steadycat.positions (name, position)
SELECT name, position FROM (SELECT position FROM steadycat.positions WHERE name = 'applied') AS applied
CROSS JOIN (SELECT 'format_1_applied' AS name UNION ALL SELECT 'derive_again') AS names;

INSERT INTO steadycat.reviews (customer, due_at)
SELECT DISTINCT customer, 0 FROM steadycat.aliases JOIN steadycat.cases USING (alias)
ON CONFLICT (customer) DO UPDATE SET due_at = 0;
