//! Erasure among random lifecycles, with their transfers, merges and read-backs.

use steadycat_sandbox::{Clock, Interval, Lifecycles, Population, World};
use steadycat_testkit::{ADMIN_KEY, TestDatabase, Webhook, on_both_databases};

use crate::served::{LocalRevenueCat, Served, answer, eventually, outcome, steadycat};
use crate::wallets::serve_with;

on_both_databases!(async erasing_half_the_customers_changes_no_access_and_no_sweep_undoes_it);

async fn erasing_half_the_customers_changes_no_access_and_no_sweep_undoes_it(database: &TestDatabase) {
    let mut world = World::new(7, Clock::frozen_ago(Interval::days(150)));
    Lifecycles::new(&world, Population::of(40)).run(&mut world, Interval::days(149));
    let events: Vec<_> = world.events().iter().map(|event| Webhook(event.json()["event"].take())).collect();
    let users: Vec<_> = world.user_ids().map(String::from).collect();
    let (revenuecat, served) = (LocalRevenueCat::start(world).await, Served::start(database));
    let run = async |mut command: std::process::Command, name: &'static str| {
        let (code, output) = tokio::task::spawn_blocking(move || outcome(command.arg(name))).await.unwrap();
        assert_eq!(code, 0, "{output}");
        output
    };
    let access = async || futures_util::future::join_all(users.iter().map(|user| served.is_pro(user))).await;
    served.deliver(&events).await;
    run(revenuecat.steadycat(database), "reconcile").await;
    let before = access().await;
    assert!(before.contains(&true) && before.contains(&false));

    let mut erased = Vec::new();
    for user in users.iter().step_by(2) {
        let path = format!("/v1/customers/{user}");
        let Some(aliases) = answer(served.get(&path)).await.1["aliases"].as_array().cloned() else { continue };
        assert_eq!(answer(served.client.delete(served.url(&path)).bearer_auth(ADMIN_KEY)).await.0, 204);
        erased.extend(aliases.iter().map(ToString::to_string));
    }
    served.deliver(&events).await;
    run(revenuecat.steadycat(database), "reconcile").await;
    assert_eq!(access().await, before);
    let (code, report) = outcome(steadycat(database).args(["rebuild", "--dry-run"]));
    assert_eq!(code, 0, "{report}");

    // The feed has their ids for as long as its retention.
    drop(served);
    let _served = serve_with(database, "[feed]\nretention = '1s'");
    eventually("pruning", async || (database.sql("SELECT count(*) FROM tombstones") == "0").then_some(())).await;
    // Ids are compared with their quotes, since one can be the start of another. A whole cell gets some too.
    let left = database.dump().replace('|', "\"");
    assert!(erased.len() > 20);
    assert_eq!(erased.iter().find(|&id| left.contains(id)), None);
}
