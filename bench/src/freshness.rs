//! The time from sending an event until a check answers with it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadycat_testkit::{API_KEY, Webhook, now_ms};

use crate::http::{self, Connection};
use crate::measure::{median, millis_since, percentile, print_header};
use crate::workload::{Workload, all_on, wallet_settings};
use crate::{Bench, Database};

const EVENTS: u64 = 200;

pub async fn run(bench: &Bench) {
    println!("From sending an event until a check shows it: {EVENTS} events 0 to 49 ms apart, then some in a flood.\n");
    print_header(&["Database", "Idle, median ms", "Slowest", "In a flood with all on, median ms", "Slowest"]);
    let (workload, sink) = (Workload::new(bench.cli.customers), http::sink().await);
    for kind in Database::BOTH {
        let (database, mut idle, mut flooded) = (bench.fresh(kind), Vec::new(), Vec::new());
        let server = bench.serve(&database, &all_on(&wallet_settings(), &sink, &sink));
        for number in 0..EVENTS {
            tokio::time::sleep(Duration::from_millis(number % 50)).await;
            idle.push(millis_until_shown(server.address, &format!("idle{number}"), Duration::ZERO).await);
        }
        let events = Arc::new(workload.bodies.iter().map(|body| http::webhook(body)).collect());
        let flood = tokio::spawn(http::flood(server.address, events, "{"));
        while !flood.is_finished() {
            let user = format!("flooded{}", flooded.len());
            flooded.push(millis_until_shown(server.address, &user, Duration::from_millis(10)).await);
        }
        flood.await.unwrap();
        let [idle, flooded] =
            [idle, flooded].map(|all| format!("{:.1} | {:.1}", median(all.clone()), percentile(all, 1.0)));
        println!("| {} | {idle} | {flooded} |", kind.name());
    }
}

async fn millis_until_shown(address: SocketAddr, user: &str, pause: Duration) -> f64 {
    let mut connection = Connection::open(address).await;
    let event = http::webhook(&Webhook::new("INITIAL_PURCHASE", user, user, now_ms()).body());
    let check = http::get(&format!("/v1/customers/{user}/entitlements/pro"), API_KEY);
    let started = Instant::now();
    connection.send(&event).await;
    while !connection.send(&check).await.contains(r#""active":true"#) {
        assert!(started.elapsed() < Duration::from_secs(5), "the event never showed");
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
    }
    millis_since(started)
}
