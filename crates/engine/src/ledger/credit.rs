//! Brings wallets to what their payments grant.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use steadycat_core::{
    Award, Awarding, Cause, Drift, Environment, EventId, Lot, Report, Time, UserId, awards, companion_keys, lot_keys,
    payments,
};
use steadycat_store::{CustomerId, PartId};

use super::lots::opening_prefix;
use super::{Account, Ledger};
use crate::records::Circle;
use crate::{Error, Result};

/// How the rules are applied this time.
#[derive(Default)]
pub(crate) struct Crediting {
    /// See [`Awarding`] for both.
    pub late: BTreeSet<EventId>,
    pub overrule_inherited: bool,
}

/// Why one circle is credited.
pub(crate) struct Occasion<'a> {
    pub circle: &'a Circle,
    /// The fact that the ledger names.
    pub cause: Option<&'a EventId>,
    /// Whether only reads have told of it, so that a change in balances is drift.
    pub is_by_reads: bool,
}

/// The payments of one circle in one environment.
struct Scope<'a> {
    index: usize,
    circle: &'a Circle,
    environment: Environment,
    /// Those under which its lots may be.
    keys: Vec<String>,
    cause: Option<&'a EventId>,
    is_by_reads: bool,
}

/// A lot as it should be.
struct Target {
    award: Award,
    /// Of the archive, or zero for a subscription's.
    day: u16,
    /// The fact that the ledger names for it.
    source: Option<EventId>,
}

impl Ledger<'_, '_> {
    /// Credits all the payments of these customers.
    pub fn credit_customers(&mut self, customers: &[CustomerId], how: &Crediting) -> Result<()> {
        let parts = self.state.parts_with_reports(customers)?;
        let circles = self.state.circles(parts)?;
        self.credit(circles.iter().map(|circle| Occasion { circle, cause: None, is_by_reads: false }), how).map(drop)
    }

    /// After a change in what was spent of these lots. What has taken the place of one may be another customer's.
    pub(super) fn credit_successors<'k>(
        &mut self,
        customer: CustomerId,
        mut keys: impl Iterator<Item = &'k str>,
    ) -> Result<()> {
        if !keys.any(|key| self.lot(key).is_some_and(|(_, lot)| lot.was_replaced())) {
            return Ok(());
        }
        let aliases = self.state.aliases(customer)?;
        let payers = self.state.with_senders(aliases)?;
        self.credit_customers(&payers, &Crediting::default())
    }

    /// Returns the drift that each has repaired.
    pub fn credit<'c>(
        &mut self,
        occasions: impl Iterator<Item = Occasion<'c>>,
        how: &Crediting,
    ) -> Result<Vec<Vec<Drift>>> {
        let (mut scopes, mut drift) = (Vec::new(), Vec::new());
        for (index, Occasion { circle, cause, is_by_reads }) in occasions.enumerate() {
            circle.iter().try_for_each(|&part| self.open(part))?;
            for environment in Environment::ALL {
                let keys =
                    lot_keys(self.state.reports_in_circle(circle).filter(|it| it.purchase.environment == environment));
                if !keys.is_empty() {
                    scopes.push(Scope { index, circle, environment, keys, cause, is_by_reads });
                }
            }
            drift.push(Vec::new());
        }
        let archived = scopes.iter().filter(|scope| scope.circle.iter().any(|part| part.day() > 0));
        self.load_archived_lots(archived.flat_map(|scope| &scope.keys))?;
        self.state.writes.withheld.load(self.state.db, scopes.iter().flat_map(|scope| &scope.keys))?;
        for scope in &scopes {
            let entries_before = self.new_entries().len();
            let targets = self.targets(scope, how)?;
            self.revise_lots(targets, scope)?;
            if scope.is_by_reads {
                drift[scope.index].extend(self.drift_since(entries_before, scope.environment)?);
            }
        }
        Ok(drift)
    }

    fn drift_since(&mut self, first_entry: usize, environment: Environment) -> Result<Vec<Drift>> {
        let mut sums = BTreeMap::new();
        for entry in &self.new_entries()[first_entry..] {
            *sums.entry((entry.customer, entry.currency.clone())).or_insert(0) += entry.amount;
        }
        let change = |((customer, currency), sum): ((CustomerId, String), i64)| {
            let mut balances = self.balances(Account { customer, environment })?;
            let after = balances.find(|(code, _)| **code == currency).map_or(0, |(_, balance)| balance.amount);
            Ok(Drift::of_balance(environment, currency, sum, after))
        };
        sums.into_iter().filter(|&(_, sum)| sum != 0).map(change).collect()
    }

    fn targets(&mut self, scope: &Scope<'_>, how: &Crediting) -> Result<Vec<Target>> {
        let users = self.state.reports_in_circle(scope.circle).flat_map(Report::users).unique().cloned().collect_vec();
        let settings = self.state.settings.clone();
        let opened_at = self.opening_times(&users, scope.environment, &settings.currencies.codes())?;
        let follows_transfers = settings.currencies.follows_transfers();
        if follows_transfers {
            let holders = self.state.with_receivers(users.clone(), |_| true)?;
            holders.into_iter().try_for_each(|id| self.open(PartId::new(id, 0)))?;
        }
        let mut withheld = std::mem::take(&mut self.state.writes.withheld);

        let payments = payments(self.state.reports_in_circle(scope.circle), scope.environment);
        let companions = scope.keys.iter().flat_map(|key| companion_keys(key, |key| self.lots.contains_key(key)));
        let companions = companions.collect_vec();
        let lots =
            scope.keys.iter().chain(&companions).filter_map(|key| Some((key.as_str(), self.lot(key)?.1))).collect();
        let awarding = Awarding {
            settings: &settings.currencies,
            no_credits: &settings.config.no_credits,
            lots: &lots,
            opened_at: &opened_at,
            credit_late: &how.late,
            overrule_inherited: how.overrule_inherited,
            customers: &|user| self.state.loaded_customer(user).filter(|_| follows_transfers),
            transfers_count_from: settings.transfers_count_from(),
        };
        let awards = awards(&payments, &awarding);
        let with_payments = || awards.iter().map(|award| (&payments[award.payment], award));
        withheld.note(with_payments());
        let sold_once = with_payments().filter(|(_, award)| award.expires_unduly);
        let sold_once = sold_once.filter_map(|(payment, _)| payment.terms().product.clone()).collect_vec();

        // A lot that no payment has was that of a read which turned out to describe another payment.
        let awarded: BTreeSet<&str> = awards.iter().map(|award| award.key.as_str()).collect();
        let surplus = lots.iter().filter(|(key, lot)| !awarded.contains(*key) && !awarding.leaves_alone(lot));
        let emptied = |(&key, _): (&&str, _)| {
            let award = Award::new(0, key.into(), None, Lot::default());
            Target { award, day: self.lots[key].day(), source: scope.cause.cloned() }
        };
        let mut targets = surplus.map(emptied).collect_vec();
        for award in awards {
            let payment = &payments[award.payment];
            let is_new = lots.get(award.key.as_str()).is_none_or(|lot| lot.is_empty());
            let source =
                if is_new && award.lot.is_of_payment() { Some(&payment.proof.source) } else { scope.cause }.cloned();
            targets.push(Target { award, day: *payment.lead.days().start(), source });
        }
        self.state.writes.withheld = withheld;
        self.state.writes.sold_once.extend(sold_once);
        Ok(targets)
    }

    /// When each user's opening balance of each currency was loaded, under any of their ids.
    fn opening_times<'u>(
        &mut self,
        users: &'u [UserId],
        environment: Environment,
        codes: &BTreeSet<&'u str>,
    ) -> Result<BTreeMap<(&'u UserId, &'u str), Time>> {
        let (mut times, prefixes) =
            (BTreeMap::new(), [false, true].map(|expires| opening_prefix(environment, expires)));
        for user in users {
            let record = self.account(user, environment)?.record();
            let wallet = self.wallet(record)?;
            let lots = prefixes.iter().flat_map(|prefix| {
                wallet.lots.range::<String, _>(prefix..).take_while(move |(key, _)| key.starts_with(prefix))
            });
            for ((_, (_, opening)), &code) in lots.cartesian_product(codes) {
                if let Some((_, at)) = opening.granted(code) {
                    times.entry((user, code)).and_modify(|known: &mut Time| *known = at.min(*known)).or_insert(at);
                }
            }
        }
        Ok(times)
    }

    /// Gives each lot its new terms, derives again what spends drew on them, and posts the differences.
    fn revise_lots(&mut self, targets: Vec<Target>, scope: &Scope<'_>) -> Result<()> {
        let (mut revised, mut sources, mut successors) = (Vec::new(), Vec::new(), Vec::new());
        let mut redraw_since = BTreeMap::<Account, Time>::new();
        for Target { award: Award { key, owner, lot, .. }, day, source } in targets {
            successors.extend(lot.predecessors().next().map(|_| key.clone()));
            let owner = owner.map(|owner| self.account(&owner, scope.environment)).transpose()?;
            let stored = self.lot(&key);
            let owner = owner.or(stored.map(|(holder, _)| holder)).ok_or(Error::DamagedState)?;
            let is_as_it_should_be = stored.map_or(lot.is_blank(), |(holder, stored)| {
                holder == owner && (stored.grants_the_same(&lot) || (stored.is_blank() && lot.is_blank()))
            });
            if is_as_it_should_be {
                continue;
            }
            for (account, lot) in stored.into_iter().chain([(owner, &lot)]) {
                if let Some(since) = lot.affects_spends_from() {
                    redraw_since.entry(account).and_modify(|known| *known = since.min(*known)).or_insert(since);
                }
            }
            self.revise(&key, owner, day, lot, source.as_ref().map(|id| id.0.as_str()))?;
            revised.push(key);
            sources.push(source);
        }
        let (mut redrawn, cause) = (Vec::new(), scope.cause.map(|id| id.0.as_str()));
        for (&account, &since) in &redraw_since {
            redrawn.extend(self.redraw(account, since, &revised)?);
        }
        for (key, source) in revised.iter().zip(&sources) {
            self.settle(key, Cause::Purchase, source.as_ref().map(|id| id.0.as_str()))?;
        }
        redrawn.iter().try_for_each(|key| self.settle(key, Cause::Purchase, cause))?;
        redraw_since.into_keys().try_for_each(|account| self.settle_free(account, cause))?;
        successors.iter().try_for_each(|key| self.follow_earlier_holder(key, cause))
    }
}
