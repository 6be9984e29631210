//! steadycat beside the baseline handler, on the same signed events and the same checks.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadycat_testkit::{SIGNING_SECRET, TestDatabase, peak_megabytes};

use crate::deferred::Deferred;
use crate::measure::{Usage, median, percentile, print_header};
use crate::workload::{CHECKS, Workload, all_on, wallet_settings};
use crate::{Bench, Database, http};

struct Figures {
    events_per_second: f64,
    event_p99_ms: f64,
    cpu_micros: f64,
    written_kilobytes: f64,
    checks_per_second: f64,
    check_p99_ms: f64,
    peak_megabytes: f64,
}

pub async fn run(bench: &Bench) {
    let workload = Workload::new(bench.cli.customers);
    let sink = http::sink().await;
    let wallets = wallet_settings();
    let everything = all_on(&wallets, &sink, &sink);
    let setups = [("", ""), (", wallets", &*wallets), (", all on", &*everything)];
    let ours = Database::BOTH
        .into_iter()
        .flat_map(|kind| setups.map(|(name, settings)| (format!("{}{name}", kind.name()), Some((kind, settings)))));
    let contenders = [("Baseline".to_owned(), None)].into_iter().chain(ours);
    let mut results: Vec<_> =
        contenders.filter(|(name, _)| bench.cli.includes(name)).map(|(name, ours)| (name, ours, Vec::new())).collect();
    // Runs are interleaved, so that a slow minute on the machine is shared.
    for _ in 0..bench.cli.runs {
        for (_, ours, runs) in &mut results {
            let database = bench.fresh(ours.map_or(Database::Postgres, |(kind, _)| kind));
            runs.push(if let Some((_, settings)) = ours {
                let server = bench.serve(&database, settings);
                let deferred = if *settings == everything { Some(Deferred::of(&database).await) } else { None };
                workload.measure(server.address, server.pid(), true, deferred).await
            } else {
                let baseline = Baseline::start(&database);
                workload.measure(baseline.address, baseline.child.id(), false, None).await
            });
        }
    }

    let bytes = workload.bodies.iter().map(String::len).sum::<usize>() / workload.bodies.len();
    println!(
        "{} events of {bytes} bytes, then {CHECKS} checks; medians of {} runs.\n",
        workload.bodies.len(),
        bench.cli.runs
    );
    print_header(&[
        "Server",
        "Events/s",
        "Ratio",
        "p99 ms",
        "CPU µs",
        "Written kB",
        "Checks/s",
        "Ratio",
        "p99 ms",
        "Peak MB",
    ]);
    let rates = |runs: &[Figures]| {
        [median(runs.iter().map(|run| run.events_per_second)), median(runs.iter().map(|run| run.checks_per_second))]
    };
    let [base_events, base_checks] = rates(&results[0].2);
    for (name, _, runs) in &results {
        let [events, checks] = rates(runs);
        println!(
            "| {name} | {events:.0} | {:.1}x | {:.1} | {:.0} | {:.1} | {checks:.0} | {:.1}x | {:.1} | {:.0} |",
            events / base_events,
            median(runs.iter().map(|run| run.event_p99_ms)),
            median(runs.iter().map(|run| run.cpu_micros)),
            median(runs.iter().map(|run| run.written_kilobytes)),
            checks / base_checks,
            median(runs.iter().map(|run| run.check_p99_ms)),
            median(runs.iter().map(|run| run.peak_megabytes)),
        );
    }
}

impl Workload {
    /// An event counts once it is acknowledged and applied, and its `deferred` work is done. The baseline defers nothing.
    async fn measure(&self, address: SocketAddr, pid: u32, applies_later: bool, deferred: Option<Deferred>) -> Figures {
        let events = Arc::new(self.bodies.iter().map(|body| http::webhook(body)).collect::<Vec<_>>());
        let (started, before) = (Instant::now(), Usage::now());
        let event_latencies = http::flood(address, events.clone(), "{").await;
        if applies_later {
            let counts = &http::settled(address).await["events"];
            assert!(counts["accepted"] == events.len() && counts["failed"] == 0, "{counts}");
        }
        if let Some(deferred) = deferred {
            deferred.done().await;
        }
        let (count, after) = (events.len() as f64, Usage::now());
        let events_per_second = count / started.elapsed().as_secs_f64();

        let started = Instant::now();
        let check_latencies = http::flood(address, self.checks.clone(), r#""active":true"#).await;
        Figures {
            events_per_second,
            cpu_micros: (after.cpu_seconds - before.cpu_seconds) * 1e6 / count,
            written_kilobytes: (after.written_bytes - before.written_bytes) / 1000.0 / count,
            checks_per_second: CHECKS as f64 / started.elapsed().as_secs_f64(),
            event_p99_ms: percentile(event_latencies, 0.99),
            check_p99_ms: percentile(check_latencies, 0.99),
            peak_megabytes: peak_megabytes(pid).unwrap(),
        }
    }
}

struct Baseline {
    address: SocketAddr,
    child: Child,
}

impl Baseline {
    fn start(database: &TestDatabase) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/baseline/handler.mjs"));
        node.env("DATABASE_URL", &database.url).env("SECRET", SIGNING_SECRET).env("PORT", address.port().to_string());
        let mut baseline = Self { address, child: node.spawn().expect("Node is installed") };
        while TcpStream::connect(address).is_err() {
            assert!(baseline.child.try_wait().unwrap().is_none(), "the baseline did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        baseline
    }
}

impl Drop for Baseline {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
