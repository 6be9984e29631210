//! Backups, the move to PostgreSQL, and databases that earlier releases wrote.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use steadycat_standins::SmtpStandIn;
use steadycat_testkit::{API_KEY, TestDatabase, Webhook, on_both_databases};

use crate::served::{Served, answer, eventually, outcome, purchase, steadycat};
use crate::wallets::{CREDITS, serve_with};

on_both_databases!(async what_a_release_stored_opens_whole, replicas_upgrade_together_after_one_was_killed);

pub fn settings(smtp: &SmtpStandIn) -> String {
    let campaign = "[campaigns.cancelled]\nholdout = 0\nsteps = [{ after = '0s', channel = 'email' }]";
    let contact = "[contact]\nfrom = 'a@acme.example'\nquiet_hours = 'off'\nmin_gap = '0s'";
    format!("public_url = 'https://pay.example'\n{CREDITS}[email]\nurl = '{}'\n{contact}\n{campaign}", smtp.url())
}

pub fn cancelled(user: &str) -> [Webhook; 2] {
    let bought = purchase(user);
    [bought.clone(), bought.with("id", format!("cancelled-by-{user}")).with("type", "CANCELLATION")]
}

/// A purchase, a spend, a message and a suppression. Returns what the server then says of them.
async fn live_a_little(served: &Served, smtp: &SmtpStandIn) -> Vec<Value> {
    served.deliver(&cancelled("A")).await;
    smtp.received.wait_for(1).await;
    let post = |path: &str, body: Value| {
        answer(served.client.post(served.url(path)).bearer_auth(API_KEY).header("idempotency-key", "k").json(&body))
    };
    assert_eq!(post("/v1/customers/A/wallet/transactions", json!({"adjustments": {"credits": -5}})).await.0, 200);
    assert_eq!(post("/v1/suppressions", json!({"customer": "B"})).await.0, 204);
    eventually("the record", async || {
        Some(answers(served).await).filter(|all| all[2]["items"][0]["messages"][0]["status"] == "sent")
    })
    .await
}

async fn answers(served: &Served) -> Vec<Value> {
    let paths = [
        "/v1/customers/A",
        "/v1/customers/A/wallet/ledger",
        "/v1/customers/A/cases",
        "/v1/changes",
        "/v1/events/bought-by-A",
    ];
    futures_util::future::join_all(paths.map(async |path| answer(served.admin(path)).await.1)).await
}

async fn a_copy_carries_on(copy: &TestDatabase) {
    let (original, smtp) = (TestDatabase::sqlite(), SmtpStandIn::start().await);
    let served = serve_with(&original, &settings(&smtp));
    let mut before = live_a_little(&served, &smtp).await;
    let backup = || outcome(steadycat(&original).args(["backup", &copy.url]));
    let (code, output) = backup();
    assert_eq!((code, backup().0), (0, 1), "{output}");

    let served = serve_with(copy, &settings(&smtp));
    let mut after = answers(&served).await;
    // A file is a backup, whose start is a restore. A move to PostgreSQL is none.
    if copy.is_sqlite() {
        for (answer, field) in [(0, "/version"), (3, "/items/0/version"), (3, "/next")] {
            let [old, new] = [&mut before[answer], &mut after[answer]].map(|it| it.pointer_mut(field).unwrap().take());
            assert_ne!(old, new);
        }
    }
    assert_eq!(after, before);
    remembers(copy, &served, &smtp).await;
}

/// A was written to and B is suppressed, so only C gets an email.
async fn remembers(database: &TestDatabase, served: &Served, smtp: &SmtpStandIn) {
    let sent = smtp.received.all().len();
    served.deliver(&[cancelled("A"), cancelled("B"), cancelled("C")].concat()).await;
    smtp.received.wait_for(sent + 1).await;
    let reason = async || {
        answer(served.get("/v1/customers/B/cases")).await.1["items"][0]["messages"][0]["reason"]
            .as_str()
            .map(String::from)
    };
    assert_eq!(eventually("the review", reason).await, "suppressed: manual");
    assert_eq!(
        (smtp.received.all().len(), outcome(steadycat(database).args(["rebuild", "--dry-run"])).0),
        (sent + 1, 0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_running_server_carries_on() {
    a_copy_carries_on(&TestDatabase::sqlite()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_move_to_postgres_carries_on() {
    a_copy_carries_on(&TestDatabase::postgres()).await;
}

/// The fixtures hold what `live_a_little` left. They are never rewritten: a new format adds a pair.
fn load_format_1(database: &TestDatabase) {
    match database.url.strip_prefix("sqlite://") {
        Some(path) => std::fs::write(path, include_bytes!("../fixtures/format-1.db")).unwrap(),
        None => drop(database.sql(include_str!("../fixtures/format-1.sql"))),
    }
}

async fn replicas_upgrade_together_after_one_was_killed(database: &TestDatabase) {
    const FACTS: usize = 9000;
    load_format_1(database);
    // Enough for several pages. Each is a copy of the first event, under an id of its own.
    let key = if database.is_sqlite() { "randomblob(16)" } else { "decode(md5(n::TEXT), 'hex')" };
    database.sql(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT max(seq) + 1 FROM facts UNION ALL SELECT n + 1 FROM numbers WHERE n < {FACTS})
         INSERT INTO facts SELECT n, {key}, 'copy' || n, type, source, environment, received_at, fact FROM numbers, facts WHERE seq = 1"
    ));
    std::fs::write(database.folder.path().join("steadycat.toml"), CREDITS).unwrap();
    let explain =
        || steadycat(database).args(["explain", "A"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();

    let mut killed = explain();
    let mut lines = BufReader::new(killed.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("upgrading the database: moving its rows")));
    killed.kill().unwrap();
    killed.wait().unwrap();
    let moved: usize = database.sql("SELECT count(*) FROM log").parse().unwrap();
    assert!((1..FACTS).contains(&moved), "{moved}");

    for replica in [explain(), explain(), explain()] {
        let output = replica.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(database.sql("SELECT count(*), max(seq) FROM log"), format!("{FACTS}|{FACTS}"));
    assert_eq!(database.sql("SELECT balance FROM customer_balances WHERE app_user_id = 'A'"), "45");
    assert_eq!(outcome(steadycat(database).args(["rebuild", "--dry-run"])).0, 0);
}

#[test]
fn an_upgrade_waits_for_as_long_as_another_process_keeps_the_lock() {
    let database = TestDatabase::sqlite();
    load_format_1(&database);
    assert_eq!(outcome(steadycat(&database).args(["explain", "A"])).0, 0);
    database.sql("UPDATE positions SET position = 1 WHERE name = 'derive_again'");

    let lock = database.lock_file();
    let mut explain = steadycat(&database);
    let mut waiting = explain.args(["explain", "A"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(waiting.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("waiting for another process")));
    drop(lock);
    assert!(waiting.wait().unwrap().success());
}

async fn what_a_release_stored_opens_whole(database: &TestDatabase) {
    load_format_1(database);
    let smtp = SmtpStandIn::start().await;
    let served = serve_with(database, &settings(&smtp));
    let [customer, ledger, cases, changes, event] = <[Value; 5]>::try_from(answers(&served).await).unwrap();
    assert_eq!(
        (&customer["balances"]["credits"], &customer["subscriptions"][0]["product_id"]),
        (&json!(45), &json!("monthly"))
    );
    assert_eq!(ledger["items"].as_array().unwrap().len(), 2);
    assert_eq!(cases["items"][0]["messages"][0]["status"], "sent");
    assert_eq!(changes["items"][0]["id"], "A");
    assert!(event["status"] == "processed" && event.to_string().contains("Test Customer"), "{event}");
    remembers(database, &served, &smtp).await;
}

/// Release 0.1.0 wrote this. `switcher` paid for 500 credits, got 2,000 more for a free change of plan, and spent 100.
/// `payer` paid for 500, and for a chest that no setting named.
#[tokio::test]
async fn credits_that_a_release_granted_wrongly_stay_until_they_are_taken_back() {
    let database = TestDatabase::sqlite();
    let path = database.url.strip_prefix("sqlite://").unwrap();
    std::fs::write(path, include_bytes!("../fixtures/format-1-free-change.db")).unwrap();
    let served = serve_with(&database, "[currencies.credits]\nproducts = { small = 500, large = 2000 }");
    let balance = async |user| answer(served.get(&format!("/v1/customers/{user}/wallet"))).await.1["balances"].take();

    for (flags, is_listed, left) in [
        (&["--dry-run"][..], true, 2400),
        (&[], true, 2400),
        (&["--take-back"], true, 400),
        (&["--dry-run"], false, 400),
    ] {
        let (code, report) = outcome(steadycat(&database).arg("rebuild").args(flags));
        assert_eq!((code, report.contains("switcher"), report.contains("payer")), (0, is_listed, false), "{report}");
        assert_eq!([balance("switcher").await, balance("payer").await], [left, 500].map(|it| json!({"credits": it})));
    }
    assert_eq!(answer(served.admin("/v1/uncredited")).await.1["items"][0]["product_id"], "chest");
}
