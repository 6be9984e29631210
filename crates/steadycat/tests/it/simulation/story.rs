//! All that happened to one customer, to find out why an answer is wrong.

use std::fmt::Write;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;
use steadycat_core::{Environment, FactKind, Time, UserId};
use steadycat_engine::Engine;
use steadycat_sandbox::{EventKind, StoreTransaction, World};

use super::plans::CURRENCIES;
use super::timeline::Record;

pub fn wants_stories() -> bool {
    super::setting("SIMULATION_STORIES", 0) > 0
}

/// With the stories of those on the other side of their transfers.
pub fn story(world: &World, record: &Record, engine: &Engine, user: &str, environment: Environment) -> String {
    let aliases = |user| world.truth(user, super::compare::as_the_sandbox_says(environment)).aliases;
    let (own, transfers) = (aliases(user), world.events().iter().filter(|event| event.kind() == EventKind::Transfer));
    let theirs = transfers.filter(|transfer| transfer.user_ids().any(|id| own.iter().any(|alias| alias == id)));
    let involved =
        [user].into_iter().chain(theirs.flat_map(|transfer| transfer.user_ids())).unique_by(|id| aliases(id));
    involved
        .map(|id| format!("story of {:?}\n{}", aliases(id), story_of(world, record, engine, id, environment)))
        .join("")
}

fn story_of(world: &World, record: &Record, engine: &Engine, user: &str, environment: Environment) -> String {
    let truth = world.truth(user, super::compare::as_the_sandbox_says(environment));
    let changes = record.oracles[CURRENCIES[0]].plans.iter().map(|&(from, _)| short(from));
    let mut text = format!("{:?}\nsettings from {:?}\n", world.config().readings, changes.collect::<Vec<_>>());
    for transaction in &truth.transactions {
        let StoreTransaction { id, store, product, price_cents, .. } = transaction;
        let times = [Some(transaction.charged_at), Some(transaction.starts_at), transaction.ends_at];
        let [charged, start, end] = times.map(|time| time.map_or("never".into(), short));
        let refund = transaction.refunded_at.map_or(String::new(), |at| format!(", refunded {}", short(at)));
        _ = writeln!(text, "charge {charged} {store:?} {id} {product} {price_cents}c, {start} to {end}{refund}");
    }
    let is_theirs = |id: &str| truth.aliases.iter().any(|alias| alias == id);
    for event in world.events().iter().filter(|event| event.user_ids().any(is_theirs)) {
        let fate = if record.lost.iter().any(|lost| lost.id() == event.id()) { "LOST " } else { "event" };
        let body = &event.json()["event"];
        let fields = ["type", "store", "transaction_id", "product_id", "price", "purchased_at_ms", "expiration_at_ms"];
        _ = writeln!(text, "{fate} {} {}", short(event.timestamp()), fields.map(|name| field(&body[name])).join(" "));
    }
    for record in engine.queries().explain(&UserId::new(user).unwrap()).unwrap().into_iter().flat_map(|it| it.timeline)
    {
        let FactKind::Read(reading) = &record.fact.kind else { continue };
        for it in reading.observed.iter().filter(|observed| observed.environment == environment) {
            let times = [Some(record.fact.time()), Some(it.terms.start), it.terms.end];
            let [at, start, end] = times.map(|time| field(&time.map(Time::millis).into()));
            let [id, product] = [&it.terms.transaction, &it.terms.product].map(|text| text.as_deref().unwrap_or("?"));
            let (revenue, ending, listed) = (it.revenue_usd_micros, it.ending, it.transactions.len());
            _ = writeln!(
                text,
                "read  {at} {} {id} {product} {start} {end} {revenue:?} {ending:?} {listed} listed",
                it.id
            );
        }
    }
    let mut ledger = engine.queries().ledger(&UserId::new(user).unwrap(), environment, None, 1000).unwrap();
    ledger.retain(|entry| CURRENCIES.contains(&entry.currency.as_str()));
    for entry in ledger.into_iter().rev() {
        let [recorded, at] = [entry.recorded_at, entry.at].map(|time| field(&time.millis().into()));
        let of = entry.reference.unwrap_or_default();
        _ = writeln!(text, "entry {recorded} {:+} {} {} as of {at}, {of}", entry.amount, entry.currency, entry.cause);
    }
    text
}

fn field(value: &Value) -> String {
    match value.as_i64().filter(|&number| number > 1_000_000) {
        Some(millis) => short(Timestamp::from_millisecond(millis).unwrap()),
        None => value.as_str().map_or(value.to_string(), String::from),
    }
}

fn short(time: Timestamp) -> String {
    time.strftime("%m-%dT%T").to_string()
}
