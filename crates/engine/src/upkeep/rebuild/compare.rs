//! Compares live state with freshly derived state, a page at a time. Internal ids may differ between the two, so
//! customers are matched by their aliases.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::{EitherOrBoth, Itertools};
use steadycat_core::{Customer, Purchase, Report, Time, UserId};
use steadycat_store::{CustomerId, Db};

use super::repair::{self, Mend};
use super::{CUSTOMERS_AT_ONCE, Difference, Rebuilt, Repair};
use crate::records::{Answer, Record, WorkingSet};
use crate::settings::Settings;
use crate::storage::json;
use crate::{Error, Result};

const ROWS_AT_ONCE: usize = 4000;

pub(super) struct Comparison<'a> {
    live: &'a mut Db,
    derived: &'a mut Db,
    settings: Arc<Settings>,
    now: Time,
    repairs: bool,
    report: Rebuilt,
    /// The live customers that stand for a derived one.
    matched: HashSet<CustomerId>,
    /// For each other live customer, the one to whom an id of theirs belongs.
    heirs: HashMap<CustomerId, CustomerId>,
}

/// What the log decides of a customer. Whether a purchase is in the archive depends on the order of arrival.
struct Contents<'a> {
    customer: &'a Customer,
    purchases: Vec<&'a Purchase>,
    reports: BTreeMap<u16, &'a [Report]>,
}

impl<'a> Contents<'a> {
    fn of(record: &'a Record, with_reports: bool) -> Self {
        let purchases = record.parts().flat_map(|(_, part)| &part.state().purchases);
        let reports = record.parts().map(|(day, part)| (day, part.state().reports.as_slice()));
        Self {
            customer: record.customer(),
            purchases: purchases.sorted_by_key(|purchase| &purchase.key).collect(),
            reports: reports.filter(|(_, reports)| with_reports && !reports.is_empty()).collect(),
        }
    }
}

impl<'a> Comparison<'a> {
    pub fn new(live: &'a mut Db, derived: &'a mut Db, settings: Arc<Settings>, now: Time, repair: Repair) -> Self {
        let (report, matched, heirs) = Default::default();
        Self { live, derived, settings, now, repairs: repair != Repair::No, report, matched, heirs }
    }

    pub fn run(mut self) -> Result<Rebuilt> {
        let mut after = CustomerId(0);
        while let ids @ [.., last] = self.derived.customer_ids_after(after, CUSTOMERS_AT_ONCE)?.as_slice() {
            self.customers(ids)?;
            after = *last;
        }
        self.surplus_aliases()?;
        self.surplus_customers()?;
        Ok(self.report)
    }

    fn customers(&mut self, ids: &[CustomerId]) -> Result<()> {
        let mut derived = WorkingSet::new(self.derived, self.settings.clone(), self.now);
        derived.load_whole(ids)?;
        let mut aliases = Vec::new();
        for &id in ids {
            aliases.push(derived.customer(id)?.identity.aliases().iter().cloned().collect_vec());
        }
        let mut live = WorkingSet::new(self.live, self.settings.clone(), self.now);
        live.load_users(aliases.iter().flatten())?;
        let named: Vec<Vec<_>> =
            aliases.iter().map(|all| all.iter().map(|it| live.find(it)).try_collect()).try_collect()?;
        let sound = live.load_whole(&named.iter().flatten().flatten().copied().unique().collect_vec())?;
        let unlinked = live.restore_links(&sound)?;

        let mut mends = Vec::new();
        for (&id, named) in ids.iter().zip(named) {
            let right = derived.record(id)?;
            let stored_id = named.iter().flatten().copied().filter(|id| !self.matched.contains(id)).min();
            self.matched.extend(stored_id);
            self.report.customers += 1;
            self.report.purchases += right.parts().map(|(_, part)| part.state().purchases.len()).sum::<usize>();

            let stored = match stored_id.map(|id| live.record(id)) {
                None | Some(Err(Error::DamagedState)) => None,
                Some(record) => Some(record?),
            };
            let is_findable =
                named.iter().all(|&id| id == stored_id) && stored_id.is_some_and(|id| !unlinked.contains(&id));
            if let Some(difference) = difference(stored, right, is_findable, &self.settings, self.now) {
                self.report.differ(difference);
                let is_news = stored.is_none_or(|stored| !looks_the_same(stored, right, &self.settings, self.now));
                mends.push(Mend {
                    derived: id,
                    live: stored_id,
                    is_news,
                    named: named.into_iter().flatten().collect(),
                });
            }
        }
        if self.repairs {
            let repaired = repair::replace_states(self.live, self.derived, &mends, &self.settings, self.now)?;
            for (mend, id) in mends.iter().zip(repaired) {
                self.matched.insert(id);
                self.heirs.extend(mend.named.iter().map(|&other| (other, id)));
            }
        }
        Ok(())
    }

    fn surplus_aliases(&mut self) -> Result<()> {
        let mut after = String::new();
        while let page @ [.., (last, _)] = self.live.aliases_after(&after, ROWS_AT_ONCE)?.as_slice() {
            let known: HashMap<_, _> =
                self.derived.customer_ids(page.iter().map(|(alias, _)| alias.as_str()))?.into_iter().collect();
            for (alias, id) in page.iter().filter(|(alias, _)| !known.contains_key(alias)) {
                let stored = Some(format!("names customer #{}", id.0));
                self.report.differ(Difference { subject: format!("alias {alias}"), stored, derived: None });
                if self.repairs {
                    self.live.delete_aliases([alias.as_str()])?;
                }
            }
            after.clone_from(last);
        }
        Ok(())
    }

    fn surplus_customers(&mut self) -> Result<()> {
        let mut after = CustomerId(0);
        while let page @ [.., last] = self.live.customer_ids_after(after, ROWS_AT_ONCE)?.as_slice() {
            for &id in page.iter().filter(|id| !self.matched.contains(id)) {
                let stored = Some("a record that no fact gives".into());
                self.report.differ(Difference { subject: format!("customer #{}", id.0), stored, derived: None });
                if self.repairs {
                    repair::remove(self.live, id, self.heirs.get(&id).copied(), &self.settings, self.now)?;
                }
            }
            after = *last;
        }
        Ok(())
    }
}

fn difference(
    stored: Option<&Record>,
    right: &Record,
    is_findable: bool,
    settings: &Settings,
    now: Time,
) -> Option<Difference> {
    let name = right.customer().identity.preferred().map_or("", UserId::as_str);
    let differ =
        |subject: &str, stored, derived| Some(Difference { subject: format!("{subject} {name}"), stored, derived });
    let Some(stored) = stored else { return differ("customer", None, Some(json::encode(right.customer()))) };
    let [ours, theirs] = [stored, right].map(|record| Contents::of(record, settings.keeps_reports()));
    if ours.customer != theirs.customer {
        return differ("customer", Some(json::encode(ours.customer)), Some(json::encode(theirs.customer)));
    }
    let purchases = ours.purchases.iter().merge_join_by(&theirs.purchases, |a, b| a.key.cmp(&b.key));
    if let Some((stored, derived)) = purchases.map(EitherOrBoth::left_and_right).find(|(a, b)| a != b) {
        let subject = format!("purchase {} of", stored.or(derived)?.key);
        return differ(&subject, stored.map(json::encode), derived.map(json::encode));
    }
    if ours.reports != theirs.reports {
        return differ("payments of", Some(json::encode(&ours.reports)), Some(json::encode(&theirs.reports)));
    }
    if !is_findable || stored.hides_archived_access() {
        return differ("indexes of", Some("incomplete".into()), Some("complete".into()));
    }
    // One that no longer holds is the clock's to renew.
    let answer = Answer::new(right.customer(), &right.both_holdings(&settings.config.policy, now), settings, now);
    match stored.stored_answer() {
        Ok(stored) if !stored.holds(settings, now) || stored.says_the_same(&answer) => None,
        stored => differ("answer for", stored.ok().as_ref().map(json::encode), Some(json::encode(&answer))),
    }
}

/// Whether a reader of the feed would see no change.
fn looks_the_same(stored: &Record, right: &Record, settings: &Settings, now: Time) -> bool {
    let [before, after] = [stored, right].map(|record| record.both_holdings(&settings.config.policy, now));
    stored.customer().identity.aliases() == right.customer().identity.aliases()
        && before.iter().zip(&after).all(|(before, after)| before.looks_like(after))
}
