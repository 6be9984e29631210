//! The stored reports of payments. They are filed in rows, by id and bucket, and judged in circles: all the rows that
//! a customer or a store's id connects. Most circles are one row.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use steadycat_core::{EventId, Fact, Heard, Renaming, Report, Time, UserId};
use steadycat_store::{CustomerId, Db, FactRow, ReportsId, Seq};

use crate::apply::applied_through;
use crate::hashes::{short_hash, user_hash};
use crate::settings::Settings;
use crate::working_set::{WorkingSet, is_new};
use crate::{Result, Source, json};

const BUCKET_MASK: i64 = u16::MAX as i64;

#[derive(Default)]
pub(crate) struct Reports {
    rows: HashMap<ReportsId, Row>,
    /// By the hash of a store's id.
    links: HashMap<i64, Vec<ReportsId>>,
    unsaved_links: BTreeSet<(i64, ReportsId)>,
}

#[derive(Default)]
struct Row {
    reports: Vec<Report>,
    unsaved: bool,
}

/// Rows whose reports must be judged together.
pub(crate) type Circle = BTreeSet<ReportsId>;

pub(crate) fn reports_in(row: &FactRow, id: &EventId, fact: &Fact, settings: &Settings) -> Vec<Report> {
    let (received_at, imported) = (Time::from_millis(row.received_at), Source::of(row) == Source::Import);
    let inherited = (Seq(1)..=settings.inherited_through).contains(&row.seq);
    let reports = Report::all_in(&Heard { id, fact, received_at, imported });
    reports.into_iter().update(|report| report.inherited = inherited).collect()
}

/// Two ids with one hash would share rows. That only widens their circles, since each report names its own user.
fn row_id(user: &UserId, bucket: u16) -> ReportsId {
    ReportsId(user_hash(user) & !BUCKET_MASK | i64::from(bucket))
}

pub(crate) fn rows_for(report: &Report) -> impl Iterator<Item = ReportsId> {
    report.users().flat_map(|user| report.buckets().map(|bucket| row_id(user, bucket)))
}

pub(crate) fn link_hashes(reports: &[Report]) -> impl Iterator<Item = i64> {
    reports.iter().flat_map(Report::store_ids).unique().map(short_hash)
}

impl Reports {
    pub fn load(&mut self, db: &mut Db, ids: impl IntoIterator<Item = ReportsId>) -> Result<()> {
        let wanted = ids.into_iter().filter(|id| is_new(&mut self.rows, id)).sorted();
        for (id, state) in db.reports(wanted)? {
            self.rows.insert(id, Row { reports: json::state(&state)?, unsaved: false });
        }
        Ok(())
    }

    /// Files them, and adds nothing for a report that is known.
    pub fn file<'a>(&mut self, db: &mut Db, reports: impl Iterator<Item = &'a Report> + Clone) -> Result<()> {
        self.load(db, reports.clone().flat_map(rows_for))?;
        for (report, id) in reports.flat_map(|report| rows_for(report).map(move |id| (report, id))) {
            let row = self.rows.entry(id).or_default();
            let count = row.reports.len();
            row.unsaved |= report.clone().add_to(&mut row.reports);
            if row.reports.len() > count {
                self.unsaved_links.extend(report.store_ids().map(|store_id| (short_hash(store_id), id)));
            }
        }
        Ok(())
    }

    /// Every row of these customers.
    pub fn rows_of(&self, state: &mut WorkingSet<'_>, customers: &[CustomerId]) -> Result<Vec<ReportsId>> {
        let mut firsts = BTreeSet::new();
        for &id in customers {
            firsts.extend(state.account(id)?.customer.identity.aliases().iter().map(|alias| row_id(alias, 0)));
        }
        let unsaved =
            self.rows.iter().filter(|(id, row)| row.unsaved && firsts.contains(&ReportsId(id.0 & !BUCKET_MASK)));
        let mut ids = unsaved.map(|(&id, _)| id).collect_vec();
        ids.extend(state.db().report_ids_from(firsts)?);
        Ok(ids)
    }

    /// The circles that these rows are in, each once.
    pub fn circles(&mut self, state: &mut WorkingSet<'_>, seeds: Vec<ReportsId>) -> Result<Vec<Circle>> {
        let neighbours = self.explore(state, seeds.clone())?;
        let (mut circles, mut placed) = (Vec::new(), HashSet::default());
        for seed in seeds {
            let (mut circle, mut frontier) = (Circle::new(), vec![seed]);
            while let Some(id) = frontier.pop() {
                if let Some(next) = neighbours.get(&id).filter(|_| placed.insert(id)) {
                    circle.insert(id);
                    frontier.extend(next);
                }
            }
            circles.extend(Some(circle).filter(|circle| !circle.is_empty()));
        }
        Ok(circles)
    }

    pub fn in_circle<'a>(&'a self, circle: &'a Circle) -> impl Iterator<Item = &'a Report> + Clone {
        circle.iter().flat_map(|id| &self.rows[id].reports)
    }

    /// Loads outwards from `frontier`, a wave at a time. Returns each row that has reports, with the rows next to it.
    fn explore(
        &mut self,
        state: &mut WorkingSet<'_>,
        mut frontier: Vec<ReportsId>,
    ) -> Result<HashMap<ReportsId, Vec<ReportsId>>> {
        let (mut neighbours, mut reached) = (HashMap::default(), HashSet::default());
        while !frontier.is_empty() {
            frontier.retain(|&id| reached.insert(id));
            self.load(state.db(), frontier.iter().copied())?;
            frontier.retain(|id| !self.rows[id].reports.is_empty());
            let hashes = frontier.iter().map(|id| link_hashes(&self.rows[id].reports).collect_vec()).collect_vec();
            self.load_links(state.db(), hashes.iter().flatten().copied())?;
            state.load_users(frontier.iter().flat_map(|id| &self.rows[id].reports).flat_map(Report::users))?;

            for (id, hashes) in std::mem::take(&mut frontier).into_iter().zip(hashes) {
                let mut next = hashes.iter().flat_map(|hash| &self.links[hash]).copied().collect_vec();
                for user in self.rows[&id].reports.iter().flat_map(Report::users).unique() {
                    let Some(customer) = state.find(user)? else { continue };
                    let aliases = state.account(customer)?.customer.identity.aliases();
                    next.extend(aliases.iter().map(|alias| row_id(alias, (id.0 & BUCKET_MASK) as u16)));
                }
                let next = next.into_iter().filter(|&other| other != id).unique().collect_vec();
                frontier.extend(&next);
                neighbours.insert(id, next);
            }
        }
        Ok(neighbours)
    }

    fn load_links(&mut self, db: &mut Db, hashes: impl Iterator<Item = i64>) -> Result<()> {
        let wanted = hashes.filter(|hash| is_new(&mut self.links, hash)).sorted().collect_vec();
        let stored = db.report_links(wanted.iter().copied())?;
        stored.iter().for_each(|link| _ = self.unsaved_links.remove(link));
        let with_hash =
            |&hash: &i64| self.unsaved_links.range((hash, ReportsId(i64::MIN))..=(hash, ReportsId(i64::MAX)));
        for &(hash, id) in stored.iter().chain(wanted.iter().flat_map(with_hash)) {
            self.links.entry(hash).or_default().push(id);
        }
        Ok(())
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        let rows: BTreeMap<_, _> = self.rows.into_iter().filter(|(_, row)| row.unsaved).collect();
        let (emptied, filled): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(_, row)| row.reports.is_empty());
        db.delete_reports(emptied.into_iter().map(|(id, _)| id))?;
        db.save_reports(&filled.into_iter().map(|(id, row)| (id, json::encode(&row.reports))).collect_vec())?;
        Ok(db.add_report_links(self.unsaved_links)?)
    }
}

/// Files again, under their new ids, the reports that name these users.
pub(crate) fn rename_reports(db: &mut Db, renaming: &Renaming) -> Result<()> {
    let mut stored = Reports::default();
    let own = db.report_ids_from(renaming.0.keys().map(|user| row_id(user, 0)).unique())?;
    stored.load(db, own.iter().copied())?;
    // A report of a purchase that changed hands is in the other party's row too.
    let ids = own.iter().flat_map(|id| &stored.rows[id].reports).flat_map(rows_for).unique().collect_vec();
    stored.load(db, ids.iter().copied())?;
    let mut reports = Vec::new();
    for id in ids {
        let row = std::mem::replace(stored.rows.entry(id).or_default(), Row { reports: Vec::new(), unsaved: true });
        link_hashes(&row.reports).try_for_each(|hash| db.delete_report_link(hash, id))?;
        reports.extend(row.reports.into_iter().update(|report| report.rename(renaming)));
    }
    stored.file(db, reports.iter())?;
    stored.save(db)
}

/// Files the reports in facts that are applied already.
#[derive(Default)]
pub(crate) struct Backfill {
    through: Seq,
}

impl Backfill {
    /// Returns whether more are left.
    pub fn file_page(&mut self, db: &mut Db, settings: &Settings) -> Result<bool> {
        const PAGE: i64 = 4000;
        let applied = applied_through(db)?;
        let rows = db.facts_after(self.through, PAGE.min(applied.0 - self.through.0) as usize)?;
        file_facts(db, &rows, settings)?;
        self.through = rows.last().map_or(applied, |last| last.seq);
        Ok(self.through < applied)
    }
}

/// A damaged fact is left to `rebuild`.
pub(crate) fn file_facts(db: &mut Db, rows: &[FactRow], settings: &Settings) -> Result<()> {
    let of_row =
        |row: &FactRow| Some(reports_in(row, &EventId(row.event_id.clone()), &json::fact(row).ok()?, settings));
    let (reports, mut stored) = (rows.iter().filter_map(of_row).flatten().collect_vec(), Reports::default());
    stored.file(db, reports.iter())?;
    stored.save(db)
}
