//! Applies one customer's events singly, so that no batch can hide a cost that grows with their history.

use std::time::Instant;

use steadycat_core::{Environment, UserId};
use steadycat_engine::{Clock, Config, Delivery, Engine, Source};
use steadycat_testkit::{DAY_MS, Webhook, now_ms};

use crate::measure::{median, millis_since, print_header};
use crate::{Bench, Database};

const SAMPLE: i64 = 200;
const LONG_HISTORY: i64 = 10_000;

type Shape = fn(Webhook, i64) -> Webhook;

const SHAPES: [(&str, Shape); 4] = [
    ("renewals", |event, _| event),
    ("cancel and resume in one period", |event, number| {
        event.with("type", if number % 2 == 0 { "CANCELLATION" } else { "UNCANCELLATION" }).with("purchased_at_ms", 0)
    }),
    ("credit packs", |event, number| {
        one_time(event, number).with("entitlement_ids", None::<&str>).with("expiration_at_ms", None::<i64>)
    }),
    ("passes, each granting access", one_time),
];

fn one_time(event: Webhook, number: i64) -> Webhook {
    event.with("type", "NON_RENEWING_PURCHASE").with("original_transaction_id", number.to_string())
}

pub fn run(bench: &Bench) {
    println!("Median ms for one customer's first {SAMPLE} events, and for {SAMPLE} more after {LONG_HISTORY}.\n");
    print_header(&["Database", "History of", "Apply, new", "Apply, long", "Show, new", "Show, long"]);
    for kind in Database::BOTH {
        for (name, shape) in SHAPES {
            let database = bench.fresh(kind);
            let engine = Engine::open(database.url.parse().unwrap(), Config::default(), Clock::system()).unwrap();
            let start = now_ms() - DAY_MS;
            let store = |numbers: std::ops::Range<i64>| {
                let event = |number| shape(Webhook::new("RENEWAL", &format!("e{number}"), "A", start + number), number);
                let parse = |number| Delivery::parse(event(number).body(), Source::Webhook, engine.now()).unwrap();
                engine.receive(&numbers.map(parse).collect::<Vec<_>>()).unwrap();
            };
            let sample = |first: i64| -> (Vec<f64>, Vec<f64>) {
                let time_one = |number| {
                    store(number..number + 1);
                    let started = Instant::now();
                    engine.apply_pending().unwrap();
                    let (applied, started) = (millis_since(started), Instant::now());
                    engine.queries().customer(&UserId::new("A").unwrap(), Environment::Production).unwrap().unwrap();
                    (applied, millis_since(started))
                };
                (first..first + SAMPLE).map(time_one).unzip()
            };
            let new = sample(0);
            store(SAMPLE..LONG_HISTORY);
            engine.apply_pending().unwrap();
            let long = sample(LONG_HISTORY);
            assert_eq!(engine.queries().status().unwrap().processed, LONG_HISTORY + SAMPLE);
            let [a, b, c, d] = [new.0, long.0, new.1, long.1].map(median);
            println!("| {} | {name} | {a:.2} | {b:.2} | {c:.2} | {d:.2} |", kind.name());
        }
    }
}
