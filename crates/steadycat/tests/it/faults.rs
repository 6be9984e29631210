//! Never a 200 for something that is not stored.

use std::cell::RefCell;

use futures_util::future::join_all;
use steadycat_testkit::{Cluster, TestDatabase, on_both_databases};

use crate::served::{Served, answer, eventually, limit_file_size, outcome, purchase, refusal, steadycat};

on_both_databases!(async every_acknowledged_event_survives_sigkill, sigterm_drains_and_the_log_is_clean);

/// Delivers from 16 connections, sends `signal` once `count` events are acknowledged, and returns their users.
async fn load_until_signal(served: &Served, name: &str, count: usize, signal: &str) -> Vec<String> {
    let acknowledged = RefCell::new(Vec::new());
    let sender = async |sender: usize| {
        for number in 0..10_000 {
            let user = format!("{name}-{sender}-{number}@example.com");
            let Ok(response) =
                served.signed(purchase(&user).with("id", format!("{name}-{sender}-{number}")).body()).send().await
            else {
                return;
            };
            assert_eq!(response.status(), 200);
            acknowledged.borrow_mut().push(user);
            if acknowledged.borrow().len() == count {
                served.process.signal(signal);
            }
        }
    };
    join_all((0..16).map(sender)).await;
    acknowledged.into_inner()
}

async fn every_acknowledged_event_survives_sigkill(database: &TestDatabase) {
    let mut acknowledged = Vec::new();
    for (round, count) in [40, 170, 400].into_iter().enumerate() {
        let served = Served::start(database);
        acknowledged.extend(load_until_signal(&served, &format!("round{round}"), count, "KILL").await);
        assert_eq!(served.process.wait().0.code(), None);
    }
    let served = Served::start(database);
    let counts = served.settled().await;
    assert!(acknowledged.len() >= 610 && counts["accepted"] == counts["processed"], "{counts}");
    for user in &acknowledged {
        assert!(served.is_pro(user).await, "{user} was acknowledged and lost");
    }
    assert_eq!(outcome(steadycat(database).args(["rebuild", "--dry-run"])).0, 0);
}

async fn sigterm_drains_and_the_log_is_clean(database: &TestDatabase) {
    let served = Served::run(steadycat(database).arg("serve").env("STEADYCAT_LOG", "steadycat=trace"));
    let odd = purchase("odd@example.com").with("id", "odd").with("purchased_at_ms", "odd@example.com");
    served.deliver(&[odd.clone(), odd.with("price", 1)]).await;
    assert_eq!(refusal(served.unsigned("odd@example.com")).await, "401 missing-signature");
    let acknowledged = load_until_signal(&served, "user", 100, "TERM").await;

    let (status, log) = served.process.wait();
    assert_eq!(status.code(), Some(0));
    // Exactly what was acknowledged is stored, and all of it is applied.
    assert_eq!(database.sql("SELECT count(*) FROM log"), (acknowledged.len() + 1).to_string());
    assert_eq!(database.sql("SELECT count(*) FROM customer_subscriptions"), acknowledged.len().to_string());
    assert!(log.contains(r#""event_id":"odd""#) && log.contains("missing-signature"), "{log}");
    assert!(!log.contains("example.com") && !log.contains("test-"), "{log}");
}

#[tokio::test]
async fn a_full_disk_gives_503_and_loses_nothing() {
    let database = TestDatabase::sqlite();
    let served = Served::run(&mut limit_file_size(steadycat(&database).arg("serve"), 2000));
    let mut stored = 0;
    let refused = loop {
        match refusal(served.signed(purchase(&format!("user{stored}")).body())).await {
            accepted if accepted == "200 " && stored < 5000 => stored += 1,
            refused => break refused,
        }
    };
    assert_eq!(refused, "503 database-unavailable");
    drop(served);

    let served = Served::start(&database);
    assert!(stored > 0 && served.settled().await["processed"] == stored);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_is_down_gives_503_until_it_is_back() {
    let cluster = Cluster::start("");
    let database = TestDatabase::in_cluster(&cluster);
    let served = Served::start(&database);
    served.deliver(&[purchase("before")]).await;

    cluster.crash();
    for request in [
        served.signed(purchase("during").body()),
        served.get("/v1/customers/before/entitlements/pro"),
        served.get("/readyz"),
    ] {
        assert_eq!(refusal(request).await, "503 database-unavailable");
    }
    assert_eq!(answer(served.get("/healthz")).await.0, 200);

    cluster.resume();
    eventually("readiness", async || (answer(served.get("/readyz")).await.0 == 200).then_some(())).await;
    served.deliver(&[purchase("during")]).await;
    assert!(served.is_pro("before").await && served.is_pro("during").await);
}
