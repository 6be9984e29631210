//! Customers with mixed histories over 90 days, unlike those that ingest was tuned on.

use std::time::Instant;

use rand::prelude::*;
use steadycat_core::Time;
use steadycat_engine::{Clock, Delivery, Source};
use steadycat_server::settings::Settings;
use steadycat_testkit::{DAY_MS, TestDatabase, Webhook, now_ms};

use super::Column;
use crate::workload::{PRODUCT, endpoint_settings, uuid, wallet_settings};

const BATCH: usize = 5000;
const SAMPLES: usize = 21;

/// Each event's type, with how many days ago its period began and it was sent.
type Story = &'static [(&'static str, i64, i64)];
const CANCELLED: Story = &[("INITIAL_PURCHASE", 9, 9), ("CANCELLATION", 9, 0)];
const STORIES: [(Story, u32); 4] = [
    (&[("INITIAL_PURCHASE", 12, 12)], 65),
    (CANCELLED, 20),
    (&[("INITIAL_PURCHASE", 61, 61), ("RENEWAL", 31, 31), ("BILLING_ISSUE", 31, 1)], 10),
    (&[("INITIAL_PURCHASE", 88, 88), ("RENEWAL", 58, 58), ("RENEWAL", 28, 28), ("RENEWAL", 0, 0)], 5),
];

pub fn settings(sink: &str) -> String {
    let campaign = "[campaigns.cancelled]\nholdout = 0\nsteps = [{ after = '0s', channel = 'in_app' }]\n";
    format!("{}{}{campaign}", wallet_settings(), endpoint_settings(sink))
}

/// A customer who has cancelled, and so has credits, a case and a message.
pub struct Sample {
    pub user: String,
    pub event: String,
    pub transaction: String,
}

pub struct Population {
    /// In the order in which they were sent.
    bodies: Vec<(i64, String)>,
    pub samples: Vec<Sample>,
}

impl Population {
    pub fn new(customers: usize) -> Self {
        let (mut random, now) = (StdRng::seed_from_u64(2), now_ms());
        let (mut bodies, mut samples) = (Vec::new(), Vec::new());
        for _ in 0..customers {
            let (story, _) = *STORIES.choose_weighted(&mut random, |&(_, weight)| weight).unwrap();
            let (user, today) = (uuid(&mut random), now - random.random_range(0..DAY_MS / 2));
            for &(kind, period, sent) in story {
                let (event, start, at) = (uuid(&mut random), today - period * DAY_MS, today - sent * DAY_MS);
                let webhook =
                    Webhook::new(kind, &event, &user, start).with("event_timestamp_ms", at).with("product_id", PRODUCT);
                bodies.push((at, webhook.body()));
                if kind == "CANCELLATION" {
                    samples.push(Sample { user: user.clone(), event, transaction: format!("{user}-{start}") });
                }
            }
        }
        bodies.sort_unstable();
        samples.shuffle(&mut random);
        samples.truncate(SAMPLES);
        Self { bodies, samples }
    }

    pub fn events(&self) -> usize {
        self.bodies.len()
    }

    /// Does all that the server's workers would, without their rests. Returns what each took for an event.
    pub fn fill(&self, database: &TestDatabase, settings: &str) -> Column {
        let file = database.folder.path().join("filling.toml");
        std::fs::write(&file, format!("database_url = '{}'\n{settings}", database.url)).unwrap();
        let settings = Settings::from_file_alone(&file).unwrap();
        let open = |clock| steadycat_server::open_engine(&settings, clock).unwrap();
        let start = Time::from_millis(self.bodies[0].0);
        open(Clock::new(move || start)).upkeep().adopt_settings().unwrap();
        let engine = open(Clock::system());
        let mut batches = self.bodies.chunks(BATCH);
        let mut apply = || {
            let parse =
                |(at, body): &(i64, String)| Delivery::parse(body, Source::Webhook, Time::from_millis(*at)).unwrap();
            let Some(batch) = batches.next() else { return false };
            engine.receive(&batch.iter().map(parse).collect::<Vec<_>>()).unwrap();
            while engine.apply_batch().unwrap() {}
            true
        };
        let workers: [(&str, &mut dyn FnMut() -> bool); 4] = [
            ("Storing and applying", &mut apply),
            ("The indexer", &mut || engine.upkeep().index_events().unwrap()),
            ("The clock", &mut || engine.jobs().follow_clock().unwrap()),
            ("Reviews", &mut || engine.recovery().review_due(&*settings.messenger).unwrap().customers > 0),
        ];
        let time = |(name, round): (&str, &mut dyn FnMut() -> bool)| {
            let started = Instant::now();
            while round() {}
            (format!("{name}, µs per event"), started.elapsed().as_secs_f64() * 1e6 / self.events() as f64)
        };
        workers.map(time).into()
    }
}
