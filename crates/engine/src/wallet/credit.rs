//! Brings wallets to what their payments grant.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use steadycat_core::{
    Award, Awarding, Cause, Environment, EventId, Lot, Report, Time, UserId, awards, lot_keys, payments,
};
use steadycat_store::CustomerId;

use super::books::{Account, Books};
use super::opening::opening_key;
use super::reports::{Circle, Reports};
use super::withheld::WithheldChanges;
use crate::Result;
use crate::settings::Settings;

/// How the rules are applied this time.
#[derive(Default)]
pub(crate) struct Crediting {
    /// See [`Awarding`] for both.
    pub late: BTreeSet<EventId>,
    pub overrule_inherited: bool,
}

/// The balances that crediting one circle changed.
pub(crate) type Changed = BTreeSet<(Environment, String)>;

impl Books<'_, '_> {
    /// Credits all the payments of these customers.
    pub fn credit_customers(&mut self, customers: &[CustomerId], settings: &Settings, how: &Crediting) -> Result<()> {
        let mut reports = Reports::default();
        let rows = reports.rows_of(self.state, customers)?;
        let circles = reports.circles(self.state, rows)?;
        self.credit(&reports, circles.iter().map(|circle| (circle, None)), settings, how).map(drop)
    }

    /// Each circle comes with the fact that has it looked at, for the ledger.
    pub(super) fn credit<'c>(
        &mut self,
        reports: &Reports,
        circles: impl Iterator<Item = (&'c Circle, Option<&'c EventId>)>,
        settings: &Settings,
        how: &Crediting,
    ) -> Result<Vec<Changed>> {
        let (mut parts, mut customers, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
        let mut changed = Vec::new();
        for (circle, cause) in circles {
            for environment in Environment::ALL {
                let own = reports.in_circle(circle).filter(|it| it.purchase.environment == environment).collect_vec();
                let (keys, mut openings) = (lot_keys(own.iter().copied()), Vec::new());
                for user in own.iter().flat_map(|report| report.users()).unique() {
                    let id = self.state.customer_of(user)?;
                    customers.push(id);
                    openings.extend(self.aliases(id)?.iter().map(|alias| (user, opening_key(alias, environment))));
                }
                wanted.extend(keys.iter().chain(openings.iter().map(|(_, key)| key)).cloned());
                let part = Part { circle: changed.len(), environment, reports: own, keys, openings, cause };
                parts.extend(Some(part).filter(|part| !part.reports.is_empty()));
            }
            changed.push(Changed::new());
        }
        self.load(customers, wanted)?;
        let mut withheld = WithheldChanges::load(self.state.db(), parts.iter().flat_map(|part| &part.keys))?;
        for part in &parts {
            let currencies = self.credit_part(part, &mut withheld, settings, how)?;
            changed[part.circle].extend(currencies.into_iter().map(|currency| (part.environment, currency)));
        }
        self.withheld.push(withheld);
        Ok(changed)
    }

    /// Returns the currencies whose balance it changed.
    fn credit_part(
        &mut self,
        part: &Part<'_>,
        withheld: &mut WithheldChanges,
        settings: &Settings,
        how: &Crediting,
    ) -> Result<BTreeSet<String>> {
        let payments = payments(part.reports.iter().copied(), part.environment);
        let lots = part.keys.iter().filter_map(|key| Some((key.as_str(), &self.lot(key)?.value))).collect();
        let awarding = Awarding {
            settings: &settings.currencies,
            no_credits: &settings.config.no_credits,
            lots: &lots,
            opened_at: &self.opening_times(part, settings),
            credit_late: &how.late,
            overrule_inherited: how.overrule_inherited,
        };
        let awards = awards(&payments, &awarding);
        withheld.note(payments.iter().zip(&awards));

        // A lot that no payment has was that of a read which turned out to describe another payment.
        let awarded: BTreeSet<&str> = awards.iter().map(|award| award.key.as_str()).collect();
        let surplus = lots.iter().filter(|(key, lot)| !awarded.contains(*key) && !awarding.leaves_alone(lot));
        let emptied =
            |(key, _): (&&str, _)| Award { key: (*key).into(), owner: None, lot: Lot::default(), withheld: None };
        let successors = awards.iter().filter(|award| award.lot.predecessors().next().is_some());
        let successors = successors.map(|award| award.key.clone()).collect_vec();
        let mut revisions = surplus.map(emptied).map(|award| (award, part.cause)).collect_vec();
        for (award, payment) in awards.into_iter().zip(&payments) {
            let is_new = lots.get(award.key.as_str()).is_none_or(|lot| lot.is_empty());
            revisions.push((award, if is_new { Some(&payment.proof.source) } else { part.cause }));
        }

        let entries_before = self.entries().len();
        self.revise_lots(revisions, part.environment, part.cause)?;
        successors.iter().try_for_each(|key| self.follow_earlier_holder(key, part.cause.map(|id| id.0.as_str())))?;
        let sums = self.entries()[entries_before..].iter().map(|it| ((&it.alias, &it.currency), it.amount));
        let sums = sums.into_grouping_map().sum();
        Ok(sums.into_iter().filter(|&(_, sum)| sum != 0).map(|((_, currency), _)| currency.clone()).collect())
    }

    fn opening_times<'p>(&self, part: &Part<'p>, settings: &'p Settings) -> BTreeMap<(&'p UserId, &'p str), Time> {
        let mut times = BTreeMap::new();
        for (user, opening) in part.openings.iter().filter_map(|(user, key)| Some((*user, self.lot(key)?))) {
            for code in settings.currencies.codes() {
                if let Some((_, at)) = opening.value.granted(code) {
                    times.entry((user, code)).and_modify(|known: &mut Time| *known = at.min(*known)).or_insert(at);
                }
            }
        }
        times
    }

    /// Gives each lot its new terms, derives again what spends drew on them, and posts the differences.
    fn revise_lots(
        &mut self,
        revisions: Vec<(Award, Option<&EventId>)>,
        environment: Environment,
        cause: Option<&EventId>,
    ) -> Result<()> {
        let (mut revised, mut redraw_since) = (Vec::new(), BTreeMap::<CustomerId, Time>::new());
        for (Award { key, owner, lot, .. }, source) in revisions {
            let detail = source.map(|id| id.0.as_str());
            let stored = self.lot(&key).map(|kept| (kept.account.user.clone(), kept.value.grants_the_same(&lot)));
            let (holder, is_same) = match stored {
                Some(stored) => stored,
                None if lot.is_blank() => continue,
                None => (owner.clone().expect("only a stored lot has no owner"), false),
            };
            let owner = owner.unwrap_or_else(|| holder.clone());
            let (holder_id, owner_id) = (self.state.customer_of(&holder)?, self.state.customer_of(&owner)?);
            if holder_id == owner_id
                && (is_same || (lot.is_blank() && self.lot(&key).is_some_and(|it| it.value.is_blank())))
            {
                continue;
            }
            let spans = [
                (holder_id, self.lot(&key).and_then(|it| it.value.allowance_span())),
                (owner_id, lot.allowance_span()),
            ];
            for (id, (since, _)) in spans.into_iter().filter_map(|(id, span)| Some((id, span?))) {
                redraw_since.entry(id).and_modify(|known| *known = since.min(*known)).or_insert(since);
            }
            let user = if holder_id == owner_id { holder } else { owner };
            self.revise(&key, Account { user, environment }, lot, detail)?;
            revised.push((key, detail));
        }
        let keys = revised.iter().map(|(key, _)| key.clone()).collect_vec();
        let mut redrawn = Vec::new();
        for (id, since) in redraw_since {
            redrawn.extend(self.redraw(id, environment, since, &keys)?);
        }
        let redrawn = redrawn.into_iter().map(|key| (key, cause.map(|id| id.0.as_str())));
        revised.into_iter().chain(redrawn).try_for_each(|(key, detail)| self.settle(&key, Cause::Purchase, detail))
    }
}

/// The reports of one circle in one environment.
struct Part<'a> {
    circle: usize,
    environment: Environment,
    reports: Vec<&'a Report>,
    /// Those under which its lots may be.
    keys: Vec<String>,
    /// For each user, the keys under which their opening balances may be.
    openings: Vec<(&'a UserId, String)>,
    cause: Option<&'a EventId>,
}
