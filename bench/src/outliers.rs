//! Customers who are thousands of times the usual size, through HTTP and with everything on.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadycat_sandbox::{Action, Clock, Interval, World};
use steadycat_testkit::{ADMIN_KEY, API_KEY, DAY_MS, Webhook, now_ms, peak_megabytes};

use crate::deferred::Deferred;
use crate::http::{self, Connection};
use crate::measure::{median, millis_since, print_header};
use crate::workload::{SANDBOX_WALLETS, all_on, unlimited};
use crate::{Bench, Database};

const PACKS: usize = 1000;
const PACKS_MEASURED: usize = 100;

pub async fn run(bench: &Bench) {
    let mut columns = Vec::new();
    for kind in Database::BOTH {
        columns.push([holders(bench, kind).await, player(bench, kind).await].concat());
    }
    print_header(&["Figure", "SQLite", "PostgreSQL"]);
    for ((name, sqlite), (_, postgres)) in columns[0].iter().zip(&columns[1]) {
        println!("| {name} | {sqlite:.2} | {postgres:.2} |");
    }
}

async fn holders(bench: &Bench, kind: Database) -> Vec<(&'static str, f64)> {
    let (database, sink, start) = (bench.fresh(kind), http::sink().await, now_ms() - DAY_MS);
    let server = bench.serve(&database, &all_on(SANDBOX_WALLETS, &sink, &sink));
    let deferred = Deferred::of(&database).await;
    let seconds_for = async |events: Vec<Webhook>| {
        let (requests, started) = (events.iter().map(|event| http::webhook(&event.body())).collect(), Instant::now());
        http::flood(server.address, Arc::new(requests), "accepted").await;
        assert_eq!(http::settled(server.address).await["events"]["failed"], 0);
        let seconds = started.elapsed().as_secs_f64();
        deferred.done().await;
        seconds
    };
    let bought = |kind, user: &str, number: i64| {
        let id = format!("{user}-{number}");
        Webhook::new(kind, &id, user, start + number).with("original_transaction_id", id)
    };
    let passes =
        (0..5000).map(|number| bought("NON_RENEWING_PURCHASE", "collector", number).with("product_id", "pass"));
    let handed_on = (0..1000).flat_map(|number| {
        let transfer =
            Webhook::transfer(&format!("moved{number}"), "guest", &format!("user{number}"), start + 2 * number + 1);
        [bought("INITIAL_PURCHASE", "guest", 2 * number), transfer]
    });
    let swapped = (1..=5000).map(|number| {
        let (from, to) = if number % 2 == 1 { ("one", "other") } else { ("other", "one") };
        Webhook::transfer(&format!("swapped{number}"), from, to, start + number)
    });
    let figures = vec![
        ("5,000 passes of one customer, s", seconds_for(passes.collect()).await),
        ("A check of that customer, ms", check_millis(server.address, "collector", true).await),
        ("1,000 purchases and transfers on one shared id, s", seconds_for(handed_on.collect()).await),
        (
            "5,000 transfers back and forth, s",
            seconds_for(swapped.chain([bought("INITIAL_PURCHASE", "one", 0)]).collect()).await,
        ),
    ];
    for (user, is_active) in [("guest", false), ("user0", true), ("user999", true), ("one", true), ("other", false)] {
        check_millis(server.address, user, is_active).await;
    }
    figures
}

async fn check_millis(address: SocketAddr, user: &str, is_active: bool) -> f64 {
    let (mut connection, mut times) = (Connection::open(address).await, Vec::new());
    let request = http::get(&format!("/v1/customers/{user}/entitlements/pro"), API_KEY);
    for _ in 0..101 {
        let started = Instant::now();
        assert!(connection.send(&request).await.contains(&format!(r#""active":{is_active}"#)), "{user}");
        times.push(millis_since(started));
    }
    median(times)
}

async fn player(bench: &Bench, kind: Database) -> Vec<(&'static str, f64)> {
    let (sandbox, sink) = (unlimited(World::new(4, Clock::frozen_ago(Interval::days(100)))), http::sink().await);
    let (api, database) = (sandbox.start().await.unwrap(), bench.fresh(kind));
    let settings = format!("{}sweep = false\n", all_on(SANDBOX_WALLETS, &sink, &api.origin()));
    let server = bench.serve(&database, &settings);
    let (deferred, mut connection) = (Deferred::of(&database).await, Connection::open(server.address).await);
    let sync = http::post("/v1/customers/player/sync", &format!("authorization: Bearer {API_KEY}\r\n"), "");
    // The app may ask for a sync after each purchase, which lists them all.
    let mut buy = async |count, syncs| {
        for _ in 0..count {
            sandbox.world().advance("2h".parse::<Interval>().unwrap());
            let events = sandbox.world().apply("player", &Action::purchase("coins_100")).unwrap().to_vec();
            connection.send(&http::webhook(str::from_utf8(&events[0].body()).unwrap())).await;
            if syncs {
                connection.send(&sync).await;
            }
        }
        tokio::time::sleep(Duration::from_secs(4)).await;
        deferred.done().await;
        (database.bytes() as f64, sandbox.total_calls() as f64)
    };
    let (bytes_before, _) = buy(PACKS - PACKS_MEASURED, false).await;
    let (bytes_after, calls_before) = buy(PACKS_MEASURED, true).await;
    let (_, calls_after) = buy(1, false).await;

    let explanation = http::get("/v1/customers/player/explanation", ADMIN_KEY);
    http::flood(server.address, Arc::new(vec![explanation; 4]), "coins_100").await;
    let balance = connection.send(&http::get("/v1/customers/player/wallet", API_KEY)).await;
    assert!(balance.contains(&format!(r#""credits":{}"#, (PACKS + 1) * 100)), "{balance}");
    vec![
        ("A player's thousandth pack, with a sync, kB", (bytes_after - bytes_before) / 1000.0 / PACKS_MEASURED as f64),
        ("Calls that the next pack's webhook causes", calls_after - calls_before),
        ("Peak MB, after four explanations of that player at once", peak_megabytes(server.pid()).unwrap()),
    ]
}
