//! What a batch of facts does to the schedule.

use itertools::Itertools;
use steadycat_core::{API_LAG, EventId, Fact, Inert, Lists, News, RECHECK_AFTER, Reading, Time, Trigger, UserId};
use steadycat_store::CustomerId;

use super::STRANGER_FACTOR;
use super::plan::{Plan, Plans, SUBSCRIPTIONS};
use crate::apply::Applied;
use crate::working_set::WorkingSet;
use crate::{Config, Outcome, Result, Resulting, Skip, Source};

const BALANCES: Lists = Lists { balances: true, ..Lists::NONE };
const PURCHASES: Lists = Lists { one_time: true, ..SUBSCRIPTIONS };

/// Marks the customers that events concern, and plans the next read of those just read.
pub(crate) fn follow(state: &mut WorkingSet<'_>, batch: &[Applied<'_>], config: &Config, now: Time) -> Result<()> {
    let Some(reread_every) = config.reread_every else { return Ok(()) };
    let (mut marks, mut reads, mut involved) = (Vec::new(), Vec::new(), Vec::new());
    for applied in batch {
        if let News::Read(reading) = &applied.fact.news {
            let id = state.customer_of(&applied.fact.users[0])?;
            involved.extend(state.account(id)?.customer.identity.aliases().iter().cloned());
            reads.push((id, reading, applied.effect.doubted));
        }
        for (user, lists) in who_to_read(state, applied)? {
            if let Some(user) =
                unread_customer(state, user, applied.fact, lists)?.filter(|_| applied.source != Source::Import)
            {
                involved.push(user.clone());
                marks.push((user, applied.id, lists));
            }
        }
    }
    let mut plans = Plans::load(state.db(), &involved)?;
    for (id, reading, doubted) in reads {
        let recheck = doubted.then(|| (now + RECHECK_AFTER, Trigger::Recheck));
        let risk = recheck.or(next_risk(state, id, config, reading.asked_at)?);
        let factor = if reading.lists.contains(PURCHASES) && reading.found_nothing() { STRANGER_FACTOR } else { 1 };
        plan_after(state, &mut plans, id, reading, risk, now + reread_every * factor)?;
    }
    for (user, event, lists) in marks {
        plans.mark(user, event, lists, now, reread_every);
    }
    plans.save(state.db())
}

/// Has a customer's balances read soon, because of a transaction.
pub(crate) fn mark_balances(
    state: &mut WorkingSet<'_>,
    user: &UserId,
    transaction: &str,
    config: &Config,
    now: Time,
) -> Result<()> {
    let Some(reread_every) = config.reread_every else { return Ok(()) };
    let id = state.customer_of(user)?;
    let user = state.account(id)?.customer.identity.preferred().unwrap_or(user).clone();
    let mut plans = Plans::load(state.db(), [&user])?;
    plans.mark(user, &EventId(transaction.into()), BALANCES, now, reread_every);
    plans.save(state.db())
}

fn who_to_read<'a>(state: &mut WorkingSet<'_>, applied: &'a Applied<'_>) -> Result<Vec<(&'a UserId, Lists)>> {
    let (effect, own) = (&applied.effect, lists_to_read(applied));
    let is_read = matches!(applied.fact.news, News::Read(_));
    let named = if effect.merged && !is_read { own.union(SUBSCRIPTIONS).union(BALANCES) } else { own };
    let mut wanted = effect.parties.iter().map(|user| (user, named)).collect_vec();
    // A transfer's receiver may get anything. Its sources can only lose what we know them to have had.
    if let (Some(Resulting::Transfer { moved }), [_, sources @ ..]) = (&effect.resulting, &mut wanted[..]) {
        for (source, lists) in sources {
            let id = state.customer_of(source)?;
            let had = state.held_by(&[id].into_iter().collect())?;
            lists.one_time &= state.any_one_time(had.iter().chain(moved))?;
        }
    }
    wanted.extend(effect.former_holders.iter().map(|user| (user, PURCHASES)));
    Ok(wanted)
}

fn lists_to_read(applied: &Applied<'_>) -> Lists {
    let effect = &applied.effect;
    match (&applied.fact.news, &effect.resulting) {
        (News::Read(_), _) => Lists::NONE,
        _ if applied.fact.environment().is_some()
            && effect.outcome == Outcome::Skipped(Skip::UnsupportedEnvironment) =>
        {
            Lists::NONE
        }
        (_, Some(Resulting::Purchase { standing, .. })) if standing.is_one_time() => {
            Lists { one_time: true, ..Lists::NONE }
        }
        (News::Purchase(_), _) => SUBSCRIPTIONS,
        (News::Inert(Inert::NoEntitlementNamed), _) => Lists { temporary: true, ..PURCHASES },
        (News::Currency(_), _) => BALANCES,
        // These can come by the thousand, from paywalls, and say nothing of access.
        (News::Inert(Inert::TestEvent | Inert::UnknownType) | News::PriceConsent(_), _) => Lists::NONE,
        (News::Identity, _) if applied.row.type_name != "PURCHASE_REDEEMED" => Lists::NONE,
        _ => PURCHASES,
    }
}

/// The id to read the customer under, unless a read has already outranked the fact.
fn unread_customer(state: &mut WorkingSet<'_>, user: &UserId, fact: &Fact, lists: Lists) -> Result<Option<UserId>> {
    let Some(id) = state.find(user)?.filter(|_| lists != Lists::NONE) else { return Ok(None) };
    let customer = &state.account(id)?.customer;
    let covered = |one_time| customer.reads_of(user, one_time).any(|read| read.at > fact.time() + API_LAG);
    let unread = lists.balances
        || lists.temporary
        || (lists.subscriptions && !covered(false))
        || (lists.one_time && !covered(true));
    Ok(customer.identity.preferred().filter(|_| unread).cloned())
}

fn plan_after(
    state: &mut WorkingSet<'_>,
    plans: &mut Plans,
    id: CustomerId,
    reading: &Reading,
    risk: Option<(Time, Trigger)>,
    next_routine: Time,
) -> Result<()> {
    let identity = &state.account(id)?.customer.identity;
    let earlier = identity.aliases().iter().filter_map(|alias| plans.0.get_mut(alias)?.take()).collect_vec();
    let whole = reading.lists.contains(PURCHASES) && reading.lists.aliases;
    let routine_at =
        earlier.iter().map(|plan| plan.routine_at).min().filter(|_| !whole).unwrap_or(Time::MAX).min(next_routine);
    let complete = whole || earlier.iter().any(|plan| plan.complete);
    let mut plan = Plan { lists: reading.lists, complete, ..Plan::routine(routine_at) }.resting(risk);
    for unsettled in
        earlier.into_iter().filter(|plan| plan.marked_at >= reading.asked_at || !reading.lists.contains(plan.lists))
    {
        if let Trigger::Event(event) = &unsettled.trigger {
            plan.mark(event, unsettled.lists, unsettled.marked_at);
        }
    }
    plans.0.extend(identity.preferred().map(|user| (user.clone(), Some(plan))));
    Ok(())
}

fn next_risk(
    state: &mut WorkingSet<'_>,
    id: CustomerId,
    config: &Config,
    read_at: Time,
) -> Result<Option<(Time, Trigger)>> {
    let [production, sandbox] = state.holdings(id, &config.policy, read_at)?;
    // Sandbox subscriptions renew every few minutes, and are not worth the calls.
    let sandbox = sandbox.next_risk(read_at).filter(|(_, trigger)| *trigger == Trigger::Recheck);
    Ok(production.next_risk(read_at).into_iter().chain(sandbox).min())
}
