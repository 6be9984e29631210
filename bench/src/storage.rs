//! What the database grows by, with everything on and the sandbox's varied bodies.

use std::sync::Arc;
use std::time::Duration;

use steadycat_sandbox::{Clock, Interval, Lifecycles, Population, World};
use steadycat_testkit::{TestDatabase, steadycat};

use crate::deferred::Deferred;
use crate::measure::print_header;
use crate::workload::{SANDBOX_WALLETS, all_on, unlimited};
use crate::{Bench, Database, http};

const PEOPLE: usize = 2000;
const SWEEPS: usize = 5;

pub async fn run(bench: &Bench) {
    let mut world = World::new(3, Clock::frozen_ago(Interval::days(150)));
    Lifecycles::new(&world, Population::of(PEOPLE)).run(&mut world, Interval::days(150));
    let bodies: Vec<_> = world.events().iter().map(|event| String::from_utf8(event.body()).unwrap()).collect();
    let (events, body_bytes) = (bodies.len(), bodies.iter().map(String::len).sum::<usize>() / bodies.len());
    let (sandbox, sink) = (unlimited(world), http::sink().await);
    let api = sandbox.start().await.unwrap();
    println!("{events} events of {body_bytes} bytes, for {PEOPLE} people. Bytes by which the database grows.\n");
    print_header(&["Database", "An event", "Each sweep of one customer, from the first"]);

    for kind in Database::BOTH {
        let database = bench.fresh(kind);
        let server =
            bench.serve(&database, &format!("{}sweep = false\n", all_on(SANDBOX_WALLETS, &sink, &api.origin())));
        let (deferred, mut size) = (Deferred::of(&database).await, database.bytes());
        let mut growth = |count: usize| {
            let before = std::mem::replace(&mut size, database.bytes());
            // As autovacuum would, in the days between two sweeps. It lets the space of old rows be used again.
            if kind == Database::Postgres {
                database.vacuum();
            }
            size.saturating_sub(before) / count as u64
        };
        http::flood(server.address, Arc::new(bodies.iter().map(|body| http::webhook(body)).collect()), "{").await;
        // The reads that events ask for count as theirs.
        tokio::time::sleep(Duration::from_secs(4)).await;
        while http::settled(server.address).await["read_back"]["due_for_events"].as_i64().unwrap() > 0 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        deferred.done().await;
        let (for_events, mut sweeps) = (growth(events), Vec::new());
        for _ in 0..SWEEPS {
            // With the clock stopped, a slower read would seem older than the one that it repeats.
            sandbox.world().advance("10s".parse::<Interval>().unwrap());
            reconcile(bench, &database).await;
            deferred.done().await;
            sweeps.push(growth(PEOPLE).to_string());
        }
        println!("| {} | {for_events} | {} |", kind.name(), sweeps.join(", "));
    }
}

async fn reconcile(bench: &Bench, database: &TestDatabase) {
    let mut command = tokio::process::Command::from(steadycat(&bench.steadycat, database));
    assert!(command.arg("reconcile").output().await.unwrap().status.success());
}
