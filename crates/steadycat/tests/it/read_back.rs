//! Read-back through the binary. The sandbox's API runs on other threads, so waiting for a command cannot stall it.

use futures_util::future::join_all;
use steadycat_sandbox::{Action, Clock, Fault, Interval, Permission, Target, World};
use steadycat_testkit::{API_KEY, TestDatabase};

use crate::served::{LocalRevenueCat, Served, answer, eventually, outcome, purchase, refusal, steadycat};

async fn revenuecat() -> LocalRevenueCat {
    LocalRevenueCat::start(World::new(1, Clock::frozen_ago(Interval::days(2)))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mark_outlives_a_crash_and_acknowledging_never_waits_for_revenuecat() {
    let (database, revenuecat) = (TestDatabase::sqlite(), revenuecat().await);
    let bought = revenuecat.act("A", Action::purchase("pro_monthly"));
    revenuecat.act("A", Action::Refund(Target::LATEST));
    revenuecat.sandbox.world().advance(Interval::days(1));

    revenuecat.sandbox.add_fault(Fault::Slow { delay: Interval::days(1) }.always());
    let served = Served::run(revenuecat.steadycat(&database).arg("serve"));
    served.deliver(&bought).await;
    assert!(served.is_pro("A").await);
    drop(served);

    revenuecat.sandbox.clear_faults();
    let served = Served::run(revenuecat.steadycat(&database).arg("serve"));
    eventually("the read", async || (!served.is_pro("A").await).then_some(())).await;
    assert_eq!(answer(served.admin("/v1/drift")).await.1["items"][0]["drift"][0]["kind"], "excess_access");
    let (_, explanation) = outcome(revenuecat.steadycat(&database).args(["explain", "A"]));
    let read = format!(
        "after event {}, RevenueCat said: pro_monthly no access (expired); then active here: nothing",
        bought[0].0["id"].as_str().unwrap()
    );
    assert!(explanation.contains(&read), "{explanation}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_queue_of_reads_is_counted_whole() {
    let (database, revenuecat) = (TestDatabase::sqlite(), revenuecat().await);
    revenuecat.sandbox.add_fault(Fault::Slow { delay: Interval::days(1) }.always());
    let served = Served::run(revenuecat.steadycat(&database).arg("serve"));
    for hundred in 0..25 {
        let send = |number| answer(served.signed(purchase(&format!("user-{hundred}-{number}")).body()));
        assert!(join_all((0..100).map(send)).await.iter().all(|(status, _)| *status == 200));
    }
    // A request counts up to 2,000. The few reads that are under way are not due.
    let due = async || answer(served.admin("/v1/status")).await.1["read_back"]["due_for_events"].as_i64();
    eventually("the whole count", async || due().await.filter(|due| (2300..=2500).contains(due))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sync_answers_with_the_customer_or_with_why_not() {
    let (database, revenuecat) = (TestDatabase::sqlite(), revenuecat().await);
    revenuecat.act("A", Action::purchase("lifetime"));
    let sync = |served: &Served, user| {
        served.client.post(served.url(&format!("/v1/customers/{user}/sync"))).bearer_auth(API_KEY)
    };

    let served = Served::start(&database);
    assert_eq!(refusal(sync(&served, "A")).await, "409 webhooks-only");
    assert_eq!(answer(served.admin("/v1/status")).await.1["mode"], "webhooks only");
    served.process.signal("TERM");
    assert!(served.process.wait().1.contains("webhooks only"));

    let served = Served::run(revenuecat.steadycat(&database).arg("serve"));
    assert_eq!(answer(sync(&served, "A")).await.1["entitlements"]["pro"]["reason"], "lifetime");
    assert_eq!(refusal(sync(&served, "nobody")).await, "404 unknown-customer");
    revenuecat.sandbox.add_fault(Fault::UNAVAILABLE.always());
    assert_eq!(refusal(sync(&served, "A")).await, "503 revenuecat-unavailable");
    assert!(
        answer(served.admin("/v1/status")).await.1["read_back"]["last_error"].is_string() && served.is_pro("A").await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_says_how_to_fix_each_fault() {
    let (database, revenuecat) = (TestDatabase::sqlite(), revenuecat().await);
    let (code, output) = outcome(steadycat(&database).arg("doctor"));
    assert!(code == 0 && output.contains("webhooks only"), "{output}");
    assert_eq!(outcome(revenuecat.steadycat(&database).arg("doctor")).0, 0);

    let faults = [
        ("STEADYCAT_REVENUECAT_API_KEY", "sk_sandbox_v1", "API version V2"),
        ("STEADYCAT_REVENUECAT_PROJECT_ID", "proj_other", "no project `proj_other`"),
        ("STEADYCAT_ADMIN_KEY", "", "steadycat init"),
        ("STEADYCAT_DATABASE_URL", "sqlite://no/such/folder.db", "no/such writable"),
    ];
    for (variable, value, remedy) in faults {
        let (code, output) = outcome(revenuecat.steadycat(&database).arg("doctor").env(variable, value));
        assert!(code == 1 && output.contains(remedy) && !output.contains("sk_"), "{output}");
    }
    revenuecat.sandbox.api_config().permissions.remove(&Permission::ReadSubscriptions);
    let (code, output) = outcome(revenuecat.steadycat(&database).arg("doctor"));
    assert!(code == 1 && output.contains("FAIL  Permission customer_information:subscriptions:read"), "{output}");
}

#[tokio::test]
async fn a_file_import_names_each_bad_line_and_loads_the_rest() {
    let database = TestDatabase::sqlite();
    let [a, b, c] = ["A", "B", "C"].map(|user| purchase(user).body());
    let long = " ".repeat(2 << 20) + &purchase("D").body();
    let text = format!("\u{feff}{a}\r\n\r\n{{\"event\":\r\n{b}\n{long}\n{a}\n{{\"event\":{{}}}}\n{c}");
    std::fs::write(database.folder.path().join("saved.jsonl"), text).unwrap();

    let (code, output) = outcome(steadycat(&database).args(["import", "saved.jsonl"]));
    let expected = [
        "Imported 3 events, and passed over 1 already known and 3 bad lines",
        "line 3: the body is not JSON",
        "line 5: the line is longer",
        "line 7: `event.id`",
    ];
    assert!(code == 1 && expected.iter().all(|part| output.contains(part)), "{output}");
    assert!(
        outcome(steadycat(&database).args(["import", "saved.jsonl"]))
            .1
            .contains("Imported 0 events, and passed over 4 already known")
    );

    let served = Served::start(&database);
    assert!(served.is_pro("A").await && served.is_pro("B").await && served.is_pro("C").await);
    assert_eq!(served.settled().await["duplicates"], 0);
}
