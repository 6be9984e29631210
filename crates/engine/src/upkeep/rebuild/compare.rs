//! Compares live state with freshly derived state, a page at a time. Internal ids may differ between the two, so
//! customers are matched by their aliases.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::{EitherOrBoth, Itertools};
use steadycat_core::{Customer, Purchase, Report, Time, UserId};
use steadycat_store::{Compressed, CustomerId, Db};

use super::repair::{self, Mend};
use super::{CUSTOMERS_AT_ONCE, Difference, Rebuilt, Repair};
use crate::records::{Record, WorkingSet};
use crate::settings::Settings;
use crate::storage::json;
use crate::{Error, Result};

const ROWS_AT_ONCE: usize = 4000;

/// For each derived customer, the live one who has the same ids.
type Twins = HashMap<CustomerId, CustomerId>;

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
        let (twins, mut after) = (self.compare_aliases()?, CustomerId(0));
        while let ids @ [.., last] = self.derived.customer_ids_after(after, CUSTOMERS_AT_ONCE)?.as_slice() {
            let differing = self.pass_over_identical(ids, &twins)?;
            self.customers(&differing)?;
            self.report.customers += ids.len();
            after = *last;
        }
        self.surplus_customers()?;
        Ok(self.report)
    }

    /// Nearly every record is the same byte for byte, and need not be decoded. Returns the others.
    fn pass_over_identical(&mut self, ids: &[CustomerId], twins: &Twins) -> Result<Vec<CustomerId>> {
        let derived = stored_states(self.derived, ids)?;
        let live =
            stored_states(self.live, &ids.iter().filter_map(|id| twins.get(id).copied()).unique().collect_vec())?;
        let is_identical = |id: &CustomerId| twins.get(id).is_some_and(|twin| live.get(twin) == derived.get(id));
        let (identical, differing): (Vec<_>, Vec<_>) = ids.iter().copied().partition(is_identical);
        self.matched.extend(identical.iter().map(|id| twins[id]));
        Ok(differing)
    }

    fn customers(&mut self, ids: &[CustomerId]) -> Result<()> {
        let mut derived = WorkingSet::new(self.derived, self.settings.clone(), self.now);
        derived.load_whole(ids)?;
        let mut aliases = Vec::new();
        for &id in ids {
            aliases.push(derived.aliases(id)?);
        }
        let mut live = WorkingSet::new(self.live, self.settings.clone(), self.now);
        live.load_users(aliases.iter().flatten())?;
        let named: Vec<Vec<_>> =
            aliases.iter().map(|all| all.iter().map(|it| live.find(it)).try_collect()).try_collect()?;
        live.load_whole(&named.iter().flatten().flatten().copied().unique().collect_vec())?;

        let mut mends = Vec::new();
        for (&id, named) in ids.iter().zip(named) {
            let right = derived.record(id)?;
            let stored_id = named.iter().flatten().copied().filter(|id| !self.matched.contains(id)).min();
            self.matched.extend(stored_id);

            let stored = match stored_id.map(|id| live.record(id)) {
                None | Some(Err(Error::DamagedState)) => None,
                Some(record) => Some(record?),
            };
            let is_findable = named.iter().all(|&id| id == stored_id);
            if let Some(difference) = difference(stored, right, is_findable, &self.settings) {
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

    /// Reports the ids that no fact gives. There are no twins unless all the others lead to whom they should.
    fn compare_aliases(&mut self) -> Result<Twins> {
        let (mut twins, mut agreeing, mut after) = (Twins::default(), 0, String::new());
        while let page @ [.., (last, _)] = self.live.aliases_after(&after, ROWS_AT_ONCE)?.as_slice() {
            let known: HashMap<_, _> =
                self.derived.customer_ids(page.iter().map(|(alias, _)| alias.as_str()))?.into_iter().collect();
            for (alias, id) in page {
                if let Some(&derived) = known.get(alias) {
                    agreeing += i64::from(twins.entry(derived).or_insert(*id) == id);
                    continue;
                }
                let stored = Some(format!("names customer #{}", id.0));
                self.report.differ(Difference { subject: format!("alias {alias}"), stored, derived: None });
                if self.repairs {
                    self.live.delete_aliases([alias.as_str()])?;
                }
            }
            after.clone_from(last);
        }
        Ok(if agreeing == self.derived.count_aliases()? { twins } else { Twins::default() })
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

/// Each customer's record and archive, by day.
fn stored_states(db: &mut Db, ids: &[CustomerId]) -> Result<HashMap<CustomerId, BTreeMap<u16, Compressed>>> {
    let heads = db.customers(ids.iter().copied())?.into_iter().map(|row| (row.id, [(0, row.state)].into()));
    let mut states: HashMap<_, BTreeMap<_, _>> = heads.collect();
    for row in db.archives(ids.iter().copied())? {
        states.entry(row.id.customer()).or_default().insert(row.id.day(), row.state);
    }
    Ok(states)
}

fn difference(stored: Option<&Record>, right: &Record, is_findable: bool, settings: &Settings) -> Option<Difference> {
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
    None
}

/// Whether a reader of the feed would see no change.
fn looks_the_same(stored: &Record, right: &Record, settings: &Settings, now: Time) -> bool {
    let [before, after] = [stored, right].map(|record| record.both_holdings(&settings.config.policy, now));
    stored.customer().identity.aliases() == right.customer().identity.aliases()
        && before.iter().zip(&after).all(|(before, after)| before.looks_like(after))
}
