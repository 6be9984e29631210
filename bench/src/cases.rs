//! Finding the steps that are due among many open cases.

use std::time::{Duration, Instant};

use steadycat_core::{Campaign, CaseKind, Channel, Environment, Step, Time};
use steadycat_engine::{Clock, Config, Contact, Delivery, Draft, Engine, Reach, Recipient, Source};
use steadycat_testkit::{DAY_MS, Webhook, now_ms};

use crate::measure::{median, millis_since, percentile, print_header};
use crate::{Bench, Database};

const CASES: i64 = 100_000;
const ROUNDS: usize = 200;
const CUSTOMERS_A_ROUND: usize = 128;

struct Everyone;

impl Reach for Everyone {
    fn recipient(&self, _: Channel, _: Environment, _: &Contact) -> Result<Recipient, &'static str> {
        Ok(Recipient::InApp)
    }

    fn subject(&self, draft: &Draft) -> Result<String, &'static str> {
        Ok(draft.template())
    }
}

pub fn run(bench: &Bench) {
    println!(
        "{CASES} open cases. A round finds the customers who are due and claims the steps of {CUSTOMERS_A_ROUND}.\n"
    );
    print_header(&["Database", "Cases opened/s", "Round ms, none due", "Round ms, all due", "p99 ms", "Report ms"]);
    for kind in Database::BOTH {
        let (database, start) = (bench.fresh(kind), now_ms());
        let open = |hours: i64| {
            let mut config = Config::default();
            let step = Step::new(Duration::from_hours(1), Channel::InApp);
            config.recovery.campaigns.insert(CaseKind::Cancelled, Campaign::new(0.0, vec![step]));
            let engine = Engine::open(
                database.url.parse().unwrap(),
                config,
                Clock::new(move || Time::from_millis(start + hours * 3_600_000)),
            );
            engine.inspect(|engine| engine.upkeep().adopt_settings().unwrap()).unwrap()
        };
        let engine = open(0);
        let cancel = |number| {
            Webhook::new("CANCELLATION", &format!("e{number}"), &format!("user{number}"), start - DAY_MS).body()
        };
        let events: Vec<_> =
            (0..CASES).map(|number| Delivery::parse(cancel(number), Source::Webhook, engine.now()).unwrap()).collect();
        events.chunks(5000).for_each(|batch| drop(engine.receive(batch).unwrap()));
        engine.apply_pending().unwrap();
        let started = Instant::now();
        while engine.recovery().review_due(&Everyone).unwrap().customers > 0 {}
        let opened_per_second = CASES as f64 / started.elapsed().as_secs_f64();
        assert_eq!(database.sql("SELECT count(*) FROM cases WHERE standing = 'at_risk'"), CASES.to_string());

        let time = |work: &dyn Fn()| {
            Vec::from_iter((0..ROUNDS).map(|_| Some(Instant::now()).inspect(|_| work()).map(millis_since).unwrap()))
        };
        let idle = time(&|| assert_eq!(engine.recovery().review_due(&Everyone).unwrap().customers, 0));
        let later = open(2);
        let busy = time(&|| assert_eq!(later.recovery().review_due(&Everyone).unwrap().customers, CUSTOMERS_A_ROUND));
        assert_eq!(
            database.sql("SELECT count(*) FROM messages WHERE status = 'sent'"),
            (ROUNDS * CUSTOMERS_A_ROUND).to_string()
        );
        let started = Instant::now();
        assert_eq!(later.recovery().experiments().unwrap().len(), 1);
        let report = millis_since(started);
        println!(
            "| {} | {opened_per_second:.0} | {:.2} | {:.2} | {:.2} | {report:.0} |",
            kind.name(),
            median(idle),
            median(busy.clone()),
            percentile(busy, 0.99)
        );
    }
}
