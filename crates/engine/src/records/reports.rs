//! Reports of payments. Each is filed with every customer that it names: in their record if it is of a subscription,
//! and otherwise in its day of their archive. They are judged in circles, which are the parts that share a store's
//! id, or that are tied as [`Heirs`]. Most circles are one part.

use std::collections::BTreeSet;

use foldhash::HashSet;
use itertools::Itertools;
use steadycat_core::{Heard, Report};
use steadycat_store::{CustomerId, PartId, Seq};

use super::WorkingSet;
use super::heirs::Heirs;
use crate::storage::hashes::short_hash;
use crate::storage::log::LoggedFact;
use crate::{Error, Result, Source};

/// Parts whose reports must be judged together.
pub(crate) type Circle = BTreeSet<PartId>;

impl WorkingSet<'_> {
    /// Files the reports in these facts. Returns, for each fact, the parts that it told of.
    pub fn file_reports<'a>(&mut self, facts: impl IntoIterator<Item = &'a LoggedFact>) -> Result<Vec<Vec<PartId>>> {
        let told = facts.into_iter().map(|logged| self.reports_in(logged)).collect_vec();
        self.load_users(told.iter().flatten().flat_map(Report::users))?;
        let (mut parts_by_fact, mut filings) = (Vec::new(), Vec::new());
        for reports in &told {
            let first = filings.len();
            for (report, user) in reports.iter().flat_map(|report| report.users().map(move |user| (report, user))) {
                // A fact that could not be applied may name someone unknown.
                let Some(customer) = self.find(user)? else { continue };
                filings.extend(report.days().map(|day| (PartId::new(customer, day), report)));
            }
            parts_by_fact.push(filings[first..].iter().map(|&(part, _)| part).unique().collect());
        }
        self.load_parts(filings.iter().map(|&(part, _)| part))?;

        let mut new_ids = Vec::new();
        for (id, report) in filings {
            let state = self.part(id)?.state_mut();
            new_ids
                .extend(report.store_ids().filter(|it| !state.has_report_with(it)).map(|it| (id, it, short_hash(it))));
            report.clone().add_to(&mut state.reports);
        }
        self.load_links(new_ids.iter().map(|&(.., hash)| hash))?;
        for (id, store_id, hash) in new_ids {
            for other in self.linked(hash).filter(|&other| other != id).collect_vec() {
                if self.part(other)?.state().has_report_with(store_id) {
                    [id, other]
                        .into_iter()
                        .try_for_each(|it| self.part(it).map(|it| it.state_mut().shares_ids = true))?;
                }
            }
            self.links.entry(hash).or_default().push(id);
        }
        Ok(parts_by_fact)
    }

    /// Every part of these customers that has reports.
    pub fn parts_with_reports(&mut self, customers: &[CustomerId]) -> Result<Vec<PartId>> {
        self.load_archives(customers.iter().copied())?;
        let mut parts = Vec::new();
        for &id in customers {
            let days = self.record(id)?.parts().filter(|(_, part)| !part.state().reports.is_empty());
            parts.extend(days.map(|(day, _)| PartId::new(id, day)));
        }
        Ok(parts)
    }

    /// The circles that these parts are in, each once.
    pub fn circles(&mut self, seeds: impl IntoIterator<Item = PartId>) -> Result<Vec<Circle>> {
        let (mut circles, mut placed, mut heirs) = (Vec::new(), HashSet::default(), Heirs::default());
        for seed in seeds {
            let (mut circle, mut frontier) = (Circle::new(), vec![seed]);
            while let Some(id) = frontier.pop() {
                if !self.part(id)?.state().reports.is_empty() && placed.insert(id) {
                    circle.insert(id);
                    frontier.extend(self.neighbours(id)?);
                    frontier.extend(heirs.tied_to(self, id)?);
                }
            }
            circles.extend(Some(circle).filter(|circle| !circle.is_empty()));
        }
        Ok(circles)
    }

    /// The circle must have come from [`WorkingSet::circles`].
    pub fn reports_in_circle<'a>(&'a self, circle: &'a Circle) -> impl Iterator<Item = &'a Report> + Clone {
        circle.iter().filter_map(|&id| self.loaded_part(id)).flat_map(|part| &part.state().reports)
    }

    fn neighbours(&mut self, id: PartId) -> Result<Vec<PartId>> {
        let state = self.part(id)?.state();
        let hashes = if state.shares_ids { state.report_hashes().collect_vec() } else { return Ok(Vec::new()) };
        self.load_links(hashes.iter().copied())?;
        let mut neighbours = Vec::new();
        for other in hashes.iter().flat_map(|&hash| self.linked(hash)).filter(|&other| other != id).unique() {
            // A part is also linked for the purchases that it holds.
            let state = self.loaded_part(other).ok_or(Error::DamagedState)?.state();
            if state.report_hashes().any(|hash| hashes.contains(&hash)) {
                neighbours.push(other);
            }
        }
        Ok(neighbours)
    }

    fn reports_in(&self, logged: &LoggedFact) -> Vec<Report> {
        let inherited = (Seq(1)..=self.settings.inherited_through).contains(&logged.seq);
        let reports = Report::all_in(&Heard { imported: logged.source == Source::Import, ..logged.heard() });
        reports.into_iter().update(|report| report.inherited = inherited).collect()
    }
}
