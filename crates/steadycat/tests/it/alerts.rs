//! Alerts, from their cause to their destinations.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use steadycat_core::Time;
use steadycat_engine::Clock;
use steadycat_sandbox::{ApiConfig, Interval, World};
use steadycat_server::Server;
use steadycat_server::settings::Settings;
use steadycat_standins::{SlackStandIn, SmtpStandIn, WebhookReceiver};
use steadycat_testkit::{ADMIN_KEY, DAY_MS, TestDatabase, now_ms};

use crate::operations::{serve, text};
use crate::served::{LocalRevenueCat, Served, answer, eventually, purchase};

#[tokio::test]
async fn a_wrong_secret_alerts_slack_email_and_a_webhook_and_then_resolves() {
    const SECRET: &str = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz";
    let (database, smtp, receiver) =
        (TestDatabase::sqlite(), SmtpStandIn::start().await, WebhookReceiver::start(SECRET).await);
    let slack = SlackStandIn::start().await;
    let settings = format!(
        "email.url = '{}'\ncontact.from = 'a@acme.example'\n[alerts]\nslack_url = '{}'\nemail = ['oncall@acme.example']
        webhook = {{ url = '{}', secret = '{SECRET}' }}",
        smtp.url(),
        slack.url(),
        receiver.url()
    );
    let served = serve(&database, &settings);
    let told = async |times| {
        let counts = || [slack.received.all().len(), smtp.received.all().len(), receiver.received.all().len()];
        eventually("alerts", async || (counts() == [times; 3]).then_some(())).await;
    };
    for _ in 0..3 {
        assert_eq!(answer(served.unsigned(purchase("A").body())).await.0, 401);
    }
    told(1).await;
    assert!(text(served.admin("/")).await.contains("Next step:"));
    served.deliver(&[purchase("A")]).await;
    told(2).await;

    assert!(slack.received.all()[0].contains("Next step: Compare webhook_secret"));
    let types: Vec<_> = receiver.received.all().iter().map(|webhook| webhook.json()["type"].take()).collect();
    assert_eq!(types, ["alert.fired", "alert.resolved"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_revenuecat_rejects_alerts_until_a_restart_with_the_right_one() {
    let world = World::new(1, steadycat_sandbox::Clock::frozen_ago(Interval::days(1)));
    let (database, revenuecat) = (TestDatabase::sqlite(), LocalRevenueCat::start(world).await);
    let bought = ["A", "B"].map(|user| revenuecat.act(user, steadycat_sandbox::Action::purchase("pro_monthly")));
    let served =
        Served::run(revenuecat.steadycat(&database).env("STEADYCAT_REVENUECAT_API_KEY", "sk_wrong").arg("serve"));
    served.deliver(&bought[0]).await;
    served.once_it_has("/metrics", r#"{alert="revenuecat_key_rejected"} 1"#).await;
    drop(served);

    let served = Served::run(revenuecat.steadycat(&database).arg("serve"));
    served.deliver(&bought[1]).await;
    served.once_it_has("/metrics", r#"{alert="revenuecat_key_rejected"} 0"#).await;
    assert!(answer(served.admin("/v1/alerts")).await.1["items"][0]["resolved_at"].is_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_fails_alerts_without_it() {
    let (database, slack) = (TestDatabase::sqlite(), SlackStandIn::start().await);
    let file = database.folder.path().join("steadycat.toml");
    let keys = "listen = '127.0.0.1:0'\nwebhook_secret = 'w'\napi_key = 'k'\nadmin_key = 'a'";
    std::fs::write(&file, format!("{keys}\ndatabase_url = '{}'\nalerts.slack_url = '{}'", database.url, slack.url()))
        .unwrap();
    // A minute passes at every look at the clock.
    let now = Arc::new(AtomicI64::new(now_ms()));
    let clock = Clock::new(move || Time::from_millis(now.fetch_add(60_000, Relaxed)));
    let server = Server::start(Settings::from_file_alone(&file).unwrap(), clock).await.unwrap();

    database.sql("ALTER TABLE series RENAME TO hidden");
    let fired = eventually("the alert", async || slack.received.all().pop()).await;
    database.sql("ALTER TABLE hidden RENAME TO series");
    let resolved = eventually("its end", async || slack.received.all().get(1).cloned()).await;
    assert!(fired.starts_with("*steadycat: The database is unavailable*") && resolved.contains("resolved"), "{fired}");
    server.shutdown().await;
}

#[tokio::test]
async fn no_counter_falls_when_an_event_is_reprocessed() {
    let database = TestDatabase::sqlite();
    let served = Served::run(crate::served::steadycat(&database).arg("serve"));
    database.sql("CREATE TRIGGER broken BEFORE INSERT ON customers BEGIN SELECT raise(ABORT, 'broken'); END");
    served.signed(purchase("A").body()).send().await.unwrap();
    let park = async || {
        database.sql("UPDATE jobs SET due_at = 0");
        (database.sql("SELECT outcome FROM outcomes") == "failed").then_some(())
    };
    eventually("the event to be parked", park).await;
    database.sql("DROP TRIGGER broken");
    served.client.post(served.url("/v1/failed-events/reprocess")).bearer_auth(ADMIN_KEY).send().await.unwrap();

    let counts = served.settled().await;
    assert!(counts["failed"] == 0 && counts["processed"] == 1, "{counts}");
    let metrics = text(served.admin("/metrics")).await;
    for outcome in ["failed", "processed"] {
        assert!(
            metrics.contains(&format!(r#"events_total{{type="INITIAL_PURCHASE",outcome="{outcome}"}} 1"#)),
            "{metrics}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_a_day_ahead_starts_on_revenuecats_time_and_alerts() {
    let revenuecat = LocalRevenueCat::start(World::new(1, steadycat_sandbox::Clock::REAL_TIME)).await;
    let (database, slack) = (TestDatabase::sqlite(), SlackStandIn::start().await);
    let file = database.folder.path().join("steadycat.toml");
    let settings = format!(
        "listen = '127.0.0.1:0'\nwebhook_secret = 'w'\napi_key = 'k'\nadmin_key = 'a'\ndatabase_url = '{}'
        alerts.slack_url = '{}'\n[revenuecat]\nurl = '{}'\napi_key = '{}'\nproject_id = '{}'",
        database.url,
        slack.url(),
        revenuecat.url(),
        ApiConfig::V2_KEY,
        ApiConfig::PROJECT_ID
    );
    std::fs::write(&file, settings).unwrap();
    let clock = Clock::fallible(|| Time::from_millis(now_ms() + DAY_MS));
    let server = Server::start(Settings::from_file_alone(&file).unwrap(), clock).await.unwrap();
    assert!((server.engine().now().millis() - now_ms()).abs() < DAY_MS / 24);
    let alert = eventually("the alert", async || slack.received.all().pop()).await;
    assert!(alert.contains("s ahead of RevenueCat's"), "{alert}");
    server.shutdown().await;
}
