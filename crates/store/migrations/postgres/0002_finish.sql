-- Until now these two have shown format 1's copy of each answer. Replacing them keeps their grants, and what users
-- have built on them.
CREATE OR REPLACE VIEW steadycat.current_entitlements AS
SELECT a.alias AS app_user_id, environment, entitlement, active, expires_at, reason, version, customer
FROM steadycat.aliases a JOIN steadycat.customer_entitlements USING (customer);

CREATE OR REPLACE VIEW steadycat.current_balances AS
SELECT a.alias AS app_user_id, environment, currency, balance, version, customer
FROM steadycat.aliases a JOIN steadycat.customer_balances USING (customer);

DROP TABLE steadycat.old_facts, steadycat.old_bodies, steadycat.old_outcomes, steadycat.old_mentions,
    steadycat.old_customers, steadycat.old_purchases, steadycat.old_balances, steadycat.old_lots, steadycat.old_ledger,
    steadycat.old_transactions, steadycat.old_read_schedule, steadycat.old_published;
DROP INDEX steadycat.old_aliases_by_customer;
