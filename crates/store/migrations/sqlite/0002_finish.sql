-- Their rows have all been moved.
DROP TABLE old_facts;
DROP TABLE old_bodies;
DROP TABLE old_outcomes;
DROP TABLE old_mentions;
DROP TABLE old_customers;
DROP TABLE old_purchases;
DROP TABLE old_balances;
DROP TABLE old_lots;
DROP TABLE old_ledger;
DROP TABLE old_transactions;
DROP TABLE old_read_schedule;
DROP INDEX old_aliases_by_customer;
