//! Compares live state with freshly derived state, a page at a time. Internal ids differ between the two, so
//! customers are matched by their aliases.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use steadycat_core::{Customer, Environment, Report, Time, UserId};
use steadycat_store::{CustomerId, CustomerRow, Db, PurchaseRow, ReportsId};

use super::{Difference, Rebuilt, Repair};
use crate::counter::Counters;
use crate::feed::{Outgoing, Weight};
use crate::wallet::link_hashes;
use crate::{Result, json};

const PAGE: usize = 2000;

pub(super) fn run(live: &mut Db, derived: &mut Db, repair: Repair, with_reports: bool, now: Time) -> Result<Rebuilt> {
    let (report, live_ids, matched, counters, outgoing) = Default::default();
    let mut comparison =
        Comparison { live, derived, repair: repair == Repair::Yes, report, live_ids, matched, counters, outgoing, now };
    comparison.customers()?;
    comparison.purchases()?;
    comparison.surplus_purchases()?;
    comparison.surplus_aliases()?;
    comparison.surplus_customers()?;
    if with_reports {
        comparison.reports()?;
    }
    comparison.balances()?;
    comparison.outgoing.save(comparison.live, now)?;
    comparison.counters.save(comparison.live)?;
    Ok(comparison.report)
}

struct Comparison<'a> {
    live: &'a mut Db,
    derived: &'a mut Db,
    repair: bool,
    report: Rebuilt,
    /// The live id of each derived customer that has one, and those live ids as a set.
    live_ids: HashMap<CustomerId, CustomerId>,
    matched: HashSet<CustomerId>,
    counters: Counters,
    outgoing: Outgoing,
    now: Time,
}

/// Walks a table in key order.
struct Pages<Row, Key> {
    after: Key,
    fetch: fn(&mut Db, &Key) -> steadycat_store::Result<Vec<Row>>,
    key: fn(&Row) -> Key,
}

impl<Row, Key> Pages<Row, Key> {
    fn next(&mut self, db: &mut Db) -> Result<Option<Vec<Row>>> {
        let page = (self.fetch)(db, &self.after)?;
        let Some(last) = page.last() else { return Ok(None) };
        self.after = (self.key)(last);
        Ok(Some(page))
    }
}

fn customer_pages() -> Pages<CustomerRow, CustomerId> {
    Pages { after: CustomerId(0), fetch: |db, after| db.customers_after(*after, PAGE), key: |row| row.id }
}

fn purchase_pages() -> Pages<PurchaseRow, String> {
    Pages { after: String::new(), fetch: |db, after| db.purchases_after(after, PAGE), key: |row| row.key.clone() }
}

fn alias_pages() -> Pages<(String, CustomerId), String> {
    Pages { after: String::new(), fetch: |db, after| db.aliases_after(after, PAGE), key: |row| row.0.clone() }
}

fn report_pages() -> Pages<(ReportsId, String), ReportsId> {
    Pages { after: ReportsId(i64::MIN), fetch: |db, after| db.reports_after(*after, PAGE), key: |row| row.0 }
}

impl Comparison<'_> {
    fn customers(&mut self) -> Result<()> {
        let mut pages = customer_pages();
        while let Some(page) = pages.next(self.derived)? {
            self.report.customers += page.len();
            let customers: Vec<Customer> = page.iter().map(|row| json::state(&row.state)).try_collect()?;
            let aliases = customers.iter().flat_map(|customer| customer.identity.aliases()).map(UserId::as_str);
            let ids: HashMap<_, _> = self.live.customer_ids(aliases)?.into_iter().collect();
            let rows: HashMap<_, _> =
                self.live.customers(ids.values().copied().unique())?.into_iter().map(|row| (row.id, row)).collect();
            for (row, customer) in page.iter().zip(&customers) {
                let aliases = customer.identity.aliases().iter();
                let named = aliases.map(|alias| ids.get(alias.as_str()).and_then(|id| rows.get(id))).collect_vec();
                self.customer(row, customer, &named)?;
            }
        }
        Ok(())
    }

    /// `named` holds the live row that each of the customer's aliases leads to.
    fn customer(&mut self, derived: &CustomerRow, customer: &Customer, named: &[Option<&CustomerRow>]) -> Result<()> {
        let stored =
            named.iter().flatten().filter(|row| !self.matched.contains(&row.id)).min_by_key(|row| row.id).copied();
        let mut id = stored.map(|row| row.id);
        if stored.is_none_or(|stored| stored.state != derived.state || named.iter().any(|row| *row != Some(stored))) {
            let name = customer.identity.preferred().map_or("", UserId::as_str);
            self.differ(format!("customer {name}"), stored.map(|row| row.state.clone()), Some(derived.state.clone()));
            if self.repair {
                let id = *id.insert(id.map_or_else(|| self.counters.next_customer_id(self.live), Ok)?);
                self.publish(vec![CustomerRow { id, ..derived.clone() }])?;
                self.live.save_aliases(customer.identity.aliases().iter().map(|alias| (alias.as_str(), id)))?;
            }
        }
        self.live_ids.extend(id.map(|id| (derived.id, id)));
        self.matched.extend(id);
        Ok(())
    }

    fn purchases(&mut self) -> Result<()> {
        let mut pages = purchase_pages();
        while let Some(page) = pages.next(self.derived)? {
            self.report.purchases += page.len();
            let stored = self.live.purchases(page.iter().map(|row| row.key.as_str()))?;
            let stored: HashMap<_, _> = stored.iter().map(|row| (&row.key, row)).collect();
            for row in page {
                let stored = stored.get(&row.key).copied();
                let customer = self.live_ids.get(&row.customer).copied().unwrap_or_default();
                let derived = PurchaseRow { customer, version: stored.map_or(0, |stored| stored.version), ..row };
                if stored != Some(&derived) {
                    self.replace_purchase(&derived.key, stored, Some(&derived))?;
                }
            }
        }
        Ok(())
    }

    fn surplus_purchases(&mut self) -> Result<()> {
        let mut pages = purchase_pages();
        while let Some(page) = pages.next(self.live)? {
            let derived = self.derived.purchases(page.iter().map(|row| row.key.as_str()))?;
            let derived: HashSet<_> = derived.iter().map(|row| &row.key).collect();
            for row in page.iter().filter(|row| !derived.contains(&row.key)) {
                self.replace_purchase(&row.key, Some(row), None)?;
            }
        }
        Ok(())
    }

    fn replace_purchase(
        &mut self,
        key: &str,
        stored: Option<&PurchaseRow>,
        derived: Option<&PurchaseRow>,
    ) -> Result<()> {
        let describe = |row: &PurchaseRow| format!("held by customer #{}: {}", row.customer.0, row.state);
        self.differ(format!("purchase {key}"), stored.map(describe), derived.map(describe));
        if !self.repair {
            return Ok(());
        }
        match derived {
            Some(row) => self.live.save_purchases(std::slice::from_ref(row))?,
            None => self.live.delete_purchases([key])?,
        }
        let owners = self.live.customers(stored.into_iter().chain(derived).map(|row| row.customer).unique())?;
        self.publish(owners)
    }

    fn reports(&mut self) -> Result<()> {
        let mut pages = report_pages();
        while let Some(page) = pages.next(self.derived)? {
            let stored: HashMap<_, _> = self.live.reports(page.iter().map(|&(id, _)| id))?.into_iter().collect();
            let mut links = HashSet::new();
            for (id, state) in page {
                links.extend(link_hashes(&json::state::<Vec<Report>>(&state)?).map(|hash| (hash, id)));
                if stored.get(&id) != Some(&state) {
                    self.differ(format!("payments #{}", id.0), stored.get(&id).cloned(), Some(state.clone()));
                    if self.repair {
                        self.live.save_reports(&[(id, state)])?;
                    }
                }
            }
            let stored: HashSet<_> =
                self.live.report_links(links.iter().map(|link| link.0).unique())?.into_iter().collect();
            for &(hash, id) in links.difference(&stored) {
                self.differ(format!("link to payments #{}", id.0), None, Some(hash.to_string()));
                if self.repair {
                    self.live.add_report_links([(hash, id)])?;
                }
            }
        }
        let mut pages = report_pages();
        while let Some(page) = pages.next(self.live)? {
            let derived: HashMap<_, _> = self.derived.reports(page.iter().map(|&(id, _)| id))?.into_iter().collect();
            for (id, state) in page.into_iter().filter(|(id, _)| !derived.contains_key(id)) {
                self.differ(format!("payments #{}", id.0), Some(state), None);
                if self.repair {
                    self.live.delete_reports([id])?;
                }
            }
        }
        Ok(())
    }

    /// The ledger is a record of facts, so it is never derived again. Its sums are.
    fn balances(&mut self) -> Result<()> {
        let (mut pages, mut unbalanced) = (alias_pages(), Vec::new());
        while let Some(page) = pages.next(self.derived)? {
            unbalanced.extend(self.live.unbalanced(page.iter().map(|(alias, _)| alias.as_str()))?);
        }
        for (mut row, stored) in unbalanced {
            let subject = format!("balance of {} for {} in {}", row.currency, row.alias, row.environment);
            self.differ(subject, Some(stored.to_string()), Some(row.balance.to_string()));
            if self.repair {
                if row.state.is_empty() {
                    row.state = "{}".into();
                }
                let owner = self.live.customer_ids([row.alias.as_str()])?.into_iter().map(|(_, id)| id);
                let owner = self.live.customers(owner)?;
                self.live.save_balances(&[row])?;
                self.publish(owner)?;
            }
        }
        Ok(())
    }

    /// Saves repaired customers with a new version, and tells the feed.
    fn publish(&mut self, mut customers: Vec<CustomerRow>) -> Result<()> {
        for row in &mut customers {
            row.production_version = self.counters.version(self.live)?;
            row.sandbox_version = row.production_version;
            Environment::ALL
                .into_iter()
                .for_each(|environment| self.outgoing.publish(row.id, environment, Weight::Major));
            self.outgoing.wake_at(row.id, self.now);
            self.outgoing.review(row.id);
        }
        Ok(self.live.save_customers(&customers)?)
    }

    fn surplus_aliases(&mut self) -> Result<()> {
        let mut pages = alias_pages();
        while let Some(page) = pages.next(self.live)? {
            let derived: HashMap<_, _> =
                self.derived.customer_ids(page.iter().map(|(alias, _)| alias.as_str()))?.into_iter().collect();
            for (alias, id) in page.iter().filter(|(alias, _)| !derived.contains_key(alias)) {
                self.differ(format!("alias {alias}"), Some(format!("names customer #{}", id.0)), None);
                if self.repair {
                    self.live.delete_aliases([alias.as_str()])?;
                }
            }
        }
        Ok(())
    }

    fn surplus_customers(&mut self) -> Result<()> {
        let mut pages = customer_pages();
        while let Some(page) = pages.next(self.live)? {
            for row in page {
                if !self.matched.contains(&row.id) {
                    self.differ(format!("customer #{}", row.id.0), Some(row.state), None);
                    if self.repair {
                        self.live.delete_customers([row.id])?;
                    }
                }
            }
        }
        Ok(())
    }

    fn differ(&mut self, subject: String, stored: Option<String>, derived: Option<String>) {
        self.report.differ(Difference { subject, stored, derived });
    }
}
