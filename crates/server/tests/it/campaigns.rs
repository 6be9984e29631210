//! Never a wrong message, and never a repeated one.

use serde_json::json;
use steadycat_engine::Repair;
use steadycat_sandbox::{Action, Environment, Fault, Order, Target};
use steadycat_standins::{Mail, RealSmtp, SmtpSecurity, SmtpStandIn};
use steadycat_testkit::{TestDatabase, on_both_databases};

use crate::shop::{ONE_EMAIL, Shop, campaign};

on_both_databases!(async
    one_message_through_replicas_redelivery_rebuild_and_restart,
    a_fresh_read_comes_before_each_contact,
    quiet_hours_and_the_gap_hold_a_message_back,
    after_downtime_only_the_latest_step_goes_and_none_too_old,
    no_backlog_is_mailed,
    an_erasure_and_a_return_repeat_no_message,
    editing_a_campaign_repeats_no_step,
    a_shorter_delay_reaches_open_cases,
    a_pause_and_a_dry_run_send_nothing,
    the_report_counts_assigned_arms_of_finished_cohorts,
);

fn recipients(mails: Vec<Mail>) -> Vec<String> {
    let mut all: Vec<_> =
        mails.into_iter().flat_map(|mail| mail.recipients).map(|to| to.replace("@example.com", "")).collect();
    all.sort();
    all
}

async fn the_key_test(database: &TestDatabase, smtp_url: &str, mails: impl Fn() -> Vec<Mail>) {
    let mut shop = Shop::new(database).await;
    let settings = campaign(smtp_url, "", ONE_EMAIL) + &shop.key();
    shop.start(&settings).await;
    shop.start(&settings).await;
    let mut events = shop.fail_billing(&["eligible", "paid"], 0);
    events.reverse();
    shop.deliver(&events).await;
    shop.wait("7m").await;
    events.extend(shop.act("paid", Action::Recover(Target::LATEST)));
    shop.deliver(&events).await;
    assert!(mails().is_empty());
    shop.wait("1h").await;
    assert_eq!(recipients(mails()), ["eligible"]);

    shop.wait("1d").await;
    shop.deliver(&events).await;
    for event in &events {
        // Under another id it is a new event, about the same problem.
        let mut again = event.json();
        again["event"]["id"] = format!("again-{}", event.id()).into();
        shop.post("/webhooks/revenuecat", again).await;
        shop.post(&format!("/v1/events/{}/reprocess", event.id()), json!(null)).await;
    }
    shop.settle().await;
    database.lose_purchases();
    let engine = shop.servers[0].engine().clone();
    tokio::task::spawn_blocking(move || engine.upkeep().rebuild(Repair::Yes, |_, _| {})).await.unwrap().unwrap();
    shop.stop().await;
    shop.start(&settings.replace("'1h'", "'30h'")).await;
    shop.wait("1d").await;
    assert_eq!(
        (recipients(mails()), shop.steps("eligible").await),
        (vec!["eligible".into()], vec!["opened.email.1 sent".into()])
    );
    shop.stop().await;
}

async fn one_message_through_replicas_redelivery_rebuild_and_restart(database: &TestDatabase) {
    let smtp = SmtpStandIn::start().await;
    the_key_test(database, &smtp.url(), || smtp.received.all()).await;
}

#[tokio::test]
#[ignore = "needs aiosmtpd"]
async fn one_message_reaches_a_real_mail_server() {
    let smtp = RealSmtp::start(SmtpSecurity::Plain).await;
    the_key_test(&TestDatabase::sqlite(), &smtp.url(), || smtp.received.all()).await;
}

async fn an_erasure_and_a_return_repeat_no_message(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    shop.start(&campaign(&smtp.url(), "min_gap = '0s'", ONE_EMAIL)).await;
    shop.deliver(&shop.fail_billing(&["A"], 1)).await;
    shop.wait("1h").await;
    assert_eq!(shop.call(reqwest::Method::DELETE, "/v1/customers/A", None).await.0, 204);
    shop.wait("1h").await;
    shop.deliver(&shop.act("A", Action::purchase("coins_100"))).await;
    shop.wait("23h").await;
    assert_eq!((shop.steps("A").await, smtp.received.all().len()), (vec!["opened.email.1 sent".into()], 1));
    shop.stop().await;
}

async fn a_fresh_read_comes_before_each_contact(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    shop.start(&(campaign(&smtp.url(), "", ONE_EMAIL) + &shop.key())).await;
    shop.deliver(&shop.fail_billing(&["paid", "moved"], 7)).await;
    shop.wait("30m").await;
    shop.act("paid", Action::Recover(Target::LATEST));
    shop.set_attribute("moved", "$email", "new@example.com");

    shop.sandbox.add_fault(Fault::UNAVAILABLE.always());
    shop.wait("31m").await;
    assert_eq!(
        (shop.steps("moved").await, smtp.received.all().len()),
        (vec!["opened.email.1 waiting awaiting_read".into()], 0)
    );
    shop.sandbox.clear_faults();
    shop.wait("10m").await;
    assert_eq!(recipients(smtp.received.all()), ["new"]);
    assert_eq!(shop.get("/v1/customers/paid/cases").await["items"][0]["status"], "recovered");
    shop.stop().await;
}

async fn quiet_hours_and_the_gap_hold_a_message_back(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    shop.start(&campaign(&smtp.url(), "", &format!("{ONE_EMAIL}, {{ after = '12h', channel = 'email' }}"))).await;
    shop.post("/v1/customers/tokyo/contact", json!({"time_zone": "Asia/Tokyo"})).await;
    shop.deliver(&shop.fail_billing(&["london", "tokyo"], 7)).await;

    shop.wait("1h").await;
    assert_eq!(recipients(smtp.received.all()), ["london"]);
    assert_eq!(shop.steps("tokyo").await, ["opened.email.1 waiting quiet_hours"]);
    shop.wait("10h").await;
    assert_eq!(recipients(smtp.received.all()), ["london", "tokyo"]);
    shop.wait("9h").await;
    assert_eq!(shop.steps("london").await, ["opened.email.1 sent", "opened.email.2 waiting min_gap"]);
    shop.wait("1h").await;
    assert_eq!(recipients(smtp.received.all()), ["london", "london", "tokyo"]);
    shop.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn quiet_hours_are_by_default_those_of_the_country_of_purchase() {
    let database = TestDatabase::sqlite();
    let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
    shop.start(&campaign(&smtp.url(), "", ONE_EMAIL).replace("time_zone = 'UTC'", "")).await;
    shop.deliver(&shop.fail_billing(&["american"], 7)).await;
    shop.wait("1h").await;
    assert_eq!(shop.steps("american").await, ["opened.email.1 waiting quiet_hours"]);
    shop.wait("2h").await;
    assert_eq!(recipients(smtp.received.all()), ["american"]);
    shop.stop().await;
}

async fn after_downtime_only_the_latest_step_goes_and_none_too_old(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    let steps = "{ after = '1h', channel = 'email' }, { after = '2d', channel = 'email' }, { after = '5d', channel = 'email' }, \
                 { stage = 'lapsed', after = '1d', channel = 'email' }";
    let settings = campaign(&smtp.url(), "", steps);
    shop.start(&settings).await;
    shop.post("/v1/customers/willing/contact", json!({"marketing_consent": true})).await;
    shop.deliver(&shop.fail_billing(&["A", "willing"], 16)).await;
    for downtime in ["3d", "7d", "8d"] {
        shop.stop().await;
        shop.sandbox.world().advance(downtime.parse().unwrap());
        shop.start(&settings).await;
        shop.settle().await;
    }
    let expected = [
        "lapsed.email.1 skipped no_consent",
        "opened.email.1 skipped superseded",
        "opened.email.2 sent",
        "opened.email.3 skipped too_old",
    ];
    assert_eq!(shop.steps("A").await, expected);
    assert_eq!(recipients(smtp.received.all()), ["A", "willing", "willing"]);
    shop.stop().await;
}

async fn editing_a_campaign_repeats_no_step(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    let settings = |delays: &[&str]| {
        let steps: Vec<_> = delays.iter().map(|after| format!("{{ after = '{after}', channel = 'email' }}")).collect();
        campaign(&smtp.url(), "", &steps.join(", "))
    };
    shop.start(&settings(&["1h", "4d"])).await;
    shop.deliver(&shop.fail_billing(&["A"], 16)).await;
    shop.wait("2h").await;
    for (delays, length, mails) in
        [(&["5d", "4d"][..], "1d", 1), (&["30m", "1h", "4d"], "1d", 1), (&["30m", "1h", "4d"], "2d", 2)]
    {
        shop.stop().await;
        shop.start(&settings(delays)).await;
        shop.wait(length).await;
        assert_eq!(smtp.received.all().len(), mails, "{delays:?}");
    }
    shop.stop().await;
}

async fn a_shorter_delay_reaches_open_cases(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    let settings = |after: &str| campaign(&smtp.url(), "", &format!("{{ after = '{after}', channel = 'email' }}"));
    shop.start(&settings("10d")).await;
    shop.deliver(&shop.fail_billing(&["A"], 16)).await;
    shop.wait("5d").await;
    shop.stop().await;
    assert_eq!(smtp.received.all().len(), 0);

    shop.start(&settings("1h")).await;
    shop.wait("1m").await;
    assert_eq!(recipients(smtp.received.all()), ["A"]);
    shop.stop().await;
}

async fn no_backlog_is_mailed(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    shop.start("").await;
    let events = shop.fail_billing(&["before", "imported", "live"], 7);
    let of =
        |user: &str| events.iter().filter(|event| event.user_ids().any(|id| id == user)).cloned().collect::<Vec<_>>();
    shop.deliver(&of("before")).await;
    shop.stop().await;
    shop.sandbox.world().advance("1m".parse().unwrap());

    let cancelled = "[campaigns.cancelled]\nholdout = 0\nsteps = [{ after = '1h', channel = 'email' }]\n";
    shop.start(&(campaign(&smtp.url(), "sandbox_email = 'qa@example.com'", ONE_EMAIL) + cancelled)).await;
    let (engine, lines) = (
        shop.servers[0].engine().clone(),
        of("imported").iter().map(|event| event.json().to_string() + "\n").collect::<String>(),
    );
    tokio::task::spawn_blocking(move || engine.import(lines.as_bytes(), |_, fault| panic!("{fault}")))
        .await
        .unwrap()
        .unwrap();
    shop.set_attribute("tester", "$email", "real@example.com");
    shop.act("tester", Action::Purchase(Order { environment: Environment::Sandbox, ..Order::of("pro_monthly") }));
    shop.deliver(&[of("imported"), of("live"), shop.act("tester", Action::Cancel(Target::LATEST))].concat()).await;
    shop.wait("2h").await;

    assert_eq!(recipients(smtp.received.all()), ["live", "qa"]);
    assert_eq!(shop.get("/v1/customers/imported/cases").await["items"][0]["arm"], "unassigned");
    shop.stop().await;
}

async fn a_pause_and_a_dry_run_send_nothing(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    shop.start(&campaign(&smtp.url(), "dry_run = true", ONE_EMAIL)).await;
    shop.deliver(&shop.fail_billing(&["rehearsed"], 7)).await;
    shop.wait("1h").await;
    shop.stop().await;

    shop.start(&campaign(&smtp.url(), "", ONE_EMAIL)).await;
    shop.post("/v1/recovery/pause", json!(null)).await;
    shop.deliver(&shop.fail_billing(&["paused"], 7)).await;
    shop.wait("1h").await;
    assert_eq!(
        [shop.steps("rehearsed").await, shop.steps("paused").await].concat(),
        ["opened.email.1 dry_run", "opened.email.1 waiting paused"]
    );
    assert!(smtp.received.all().is_empty());
    shop.post("/v1/recovery/resume", json!(null)).await;
    shop.settle().await;
    assert_eq!(recipients(smtp.received.all()), ["paused"]);
    shop.stop().await;
}

async fn the_report_counts_assigned_arms_of_finished_cohorts(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    shop.start(&campaign(&smtp.url(), "lost_after = '10d'", ONE_EMAIL).replace("holdout = 0", "holdout = 0.5")).await;
    let users: Vec<String> = (0..40).map(|number| format!("user{number}")).collect();
    shop.deliver(&shop.fail_billing(&users.iter().map(String::as_str).collect::<Vec<_>>(), 7)).await;
    shop.wait("1h").await;

    // Everyone who was written to pays, and nobody else.
    let mailed = recipients(smtp.received.all());
    assert!((10..30).contains(&mailed.len()));
    shop.deliver(&mailed.iter().flat_map(|user| shop.act(user, Action::Recover(Target::LATEST))).collect::<Vec<_>>())
        .await;
    let report = shop.get("/v1/recovery").await["experiments"][0].take();
    assert_eq!(
        [&report["treated"]["cases"], &report["rate_lift"], &report["cohorts"][0]["finished"]],
        [&json!(0), &json!(null), &json!(false)]
    );

    shop.wait("17d").await;
    let report = shop.get("/v1/recovery").await["experiments"][0].take();
    let revenue = (999 * mailed.len()) as f64 / 100.0;
    assert_eq!(
        report["treated"],
        json!({"cases": mailed.len(), "recovered": mailed.len(), "rate": 1.0, "revenue_usd": revenue})
    );
    assert_eq!((&report["holdout"]["cases"], &report["rate_lift"]["value"]), (&json!(40 - mailed.len()), &json!(1.0)));
    shop.stop().await;
}

#[tokio::test]
async fn trouble_that_a_read_finds_after_a_restore_may_have_been_mailed() {
    let (database, smtp) = (TestDatabase::sqlite(), SmtpStandIn::start().await);
    let mut shop = Shop::new(&database).await;
    let settings = campaign(&smtp.url(), "", ONE_EMAIL) + &shop.key();
    shop.start(&settings).await;
    let events = shop.fail_billing(&["A"], 7);
    shop.deliver(&events[..1]).await;
    shop.stop().await;

    database.sql("UPDATE notes SET value = 'another file' WHERE name = 'origin'");
    shop.start(&settings).await;
    shop.wait("10m").await;
    shop.post("/v1/customers/A/sync", json!(null)).await;
    shop.wait("2h").await;
    assert_eq!(shop.steps("A").await, ["opened.email.1 skipped maybe_sent_before_restore"]);
    shop.stop().await;
}
