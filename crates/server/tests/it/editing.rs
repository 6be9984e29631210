//! Campaigns that are edited while the server runs.

use reqwest::Method;
use serde_json::{Value, json};
use steadycat_standins::SmtpStandIn;
use steadycat_testkit::{TestDatabase, on_both_databases};

use crate::shop::{ONE_EMAIL, Shop, campaign, mail_settings};

on_both_databases!(async edits_reach_every_replica_outlive_a_restart_and_repeat_no_step);

const BILLING: &str = "/v1/campaigns/billing_issue";

async fn put(shop: &Shop<'_>, body: Value) -> (u16, Value) {
    let (status, answer) = shop.call(Method::PUT, BILLING, Some(body)).await;
    (status, serde_json::from_str(&answer).unwrap())
}

fn email(after: &str, subject: &str) -> Value {
    json!({"after": after, "channel": "email", "subject": subject})
}

async fn edits_reach_every_replica_outlive_a_restart_and_repeat_no_step(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    let settings = mail_settings(&smtp.url(), "min_gap = '0s'\nquiet_hours = 'off'");
    let subjects = || Vec::from_iter(smtp.received.all().into_iter().map(|mail| mail.subject));
    shop.start(&settings).await;
    shop.start(&settings).await;
    let steps = [email("1h", "One from {{ app_name }}"), email("2d", "Two")];
    let (_, saved) = put(&shop, json!({"based_on": 0, "holdout": 0, "steps": steps})).await;
    shop.servers.remove(0).shutdown().await;
    shop.deliver(&shop.fail_billing(&["A"], 16)).await;
    shop.wait("1h").await;
    assert_eq!(subjects(), ["One from Acme"]);

    // The second step becomes the first, and still goes.
    let only_second = json!({"based_on": saved["version"], "holdout": 0, "steps": [saved["steps"][1]]});
    assert_eq!(put(&shop, only_second.clone()).await.0, 200);
    assert_eq!(put(&shop, only_second).await.0, 409);
    shop.stop().await;
    shop.start(&settings).await;
    shop.wait("2d").await;
    assert_eq!(subjects(), ["One from Acme", "Two"]);

    // The first comes back with a later delay, and does not go again.
    let mut steps = saved["steps"].clone();
    steps[0]["after"] = "3d".into();
    put(&shop, json!({"holdout": 0, "steps": steps})).await;
    shop.wait("2d").await;
    assert_eq!(subjects().len(), 2);

    let versions = shop.get(&format!("{BILLING}/versions")).await["items"].take();
    let summary = |it: &Value| (it["author"].as_str().map(String::from), it["steps"].as_array().unwrap().len());
    let by_admin = |steps| (Some("admin key".to_owned()), steps);
    assert_eq!(
        Vec::from_iter(versions.as_array().unwrap().iter().map(summary)),
        [by_admin(2), by_admin(1), by_admin(2), (None, 0)]
    );
    assert_eq!(shop.get("/v1/audit").await["items"][0]["action"], "PUT /v1/campaigns/{name}");
    shop.stop().await;
}

#[tokio::test]
async fn a_campaign_in_the_file_is_read_only_and_takes_the_place_of_an_edited_one() {
    let database = TestDatabase::sqlite();
    let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
    let edit = json!({"steps": [email("5h", "Edited")]});
    shop.start(&mail_settings(&smtp.url(), "")).await;
    assert_eq!(put(&shop, edit.clone()).await.0, 200);
    shop.stop().await;

    shop.start(&campaign(&smtp.url(), "", ONE_EMAIL)).await;
    let billing = shop.get("/v1/campaigns").await["items"][0].take();
    assert_eq!([&billing["in_file"], &billing["steps"][0]["after"]], [&json!(true), &json!("1h")]);
    assert_eq!(put(&shop, edit).await.1["type"], "urn:steadycat:problem:campaign-in-file");
    shop.stop().await;

    shop.start(&mail_settings(&smtp.url(), "")).await;
    assert_eq!(shop.get("/v1/campaigns").await["items"][0]["steps"], json!([]));
    shop.stop().await;
}

#[tokio::test]
async fn a_faulty_edit_is_refused_with_its_cause_and_a_draft_can_be_tested() {
    let database = TestDatabase::sqlite();
    let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
    shop.start(&mail_settings(&smtp.url(), "")).await;
    for (field, value, cause) in [
        ("after", "soon", "not a duration"),
        ("after", "9000d", "a year at most"),
        ("channel", "push", "push is not set up"),
        ("template", "nothing", "no template `nothing`"),
        ("subject", "Hi {{ customer_name }}", "can be absent"),
        ("text", "{% if not has_access %}{{ nmae }}{% endif %} Hi", "nmae"),
        ("text", "{%- for x in range(9999) %}x{% endfor %}", "no tags but"),
        ("text", "a{% if store_id == 'stripe' %}{{ 'x' * 30000 }}{% endif %}", "too long"),
        ("text", "Hi{% if store_id == 'play_store' %} {{ product }}{% endif %}", "can be absent"),
        ("text", "{{ range(9)|length }}", "no variable `range`"),
        ("button", &"x".repeat(4001), "longer than 4,000"),
    ] {
        let mut step = email("1h", "Fine");
        step[field] = value.into();
        let (status, answer) = put(&shop, json!({"steps": [step]})).await;
        assert!(status == 400 && answer["detail"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(put(&shop, json!({"holdout": 10, "steps": []})).await.0, 400);

    shop.post(&format!("{BILLING}/test"), json!({"step": email("1h", "<Draft>"), "to": "me@example.com"})).await;
    let [mail] = &smtp.received.all()[..] else { panic!() };
    assert!(mail.subject == "<Draft>" && mail.html.as_ref().unwrap().contains("&lt;Draft&gt;"));
    assert!(mail.text.contains("https://pay.example/unsubscribe/sample"));
    shop.post("/v1/suppressions", json!({"email": "me@example.com"})).await;
    let again = json!({"step": email("1h", "Again"), "to": "me@example.com"});
    assert_eq!(shop.call(Method::POST, &format!("{BILLING}/test"), Some(again)).await.0, 422);
    assert_eq!(shop.get("/v1/campaigns").await["items"][0]["version"], 0);
    shop.stop().await;
}

#[tokio::test]
async fn a_step_waits_for_a_server_that_has_its_channel_and_no_longer_once_it_is_removed() {
    let database = TestDatabase::sqlite();
    let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
    shop.start(&mail_settings(&smtp.url(), "")).await;
    put(&shop, json!({"holdout": 0, "steps": [email("1h", "One"), email("2d", "Two")]})).await;
    shop.stop().await;

    shop.start("").await;
    shop.deliver(&shop.fail_billing(&["A"], 7)).await;
    shop.wait("1h").await;
    assert_eq!(shop.steps("A").await, ["step.2.1 waiting awaiting_settings"]);
    let next = async || shop.get("/v1/customers/A/cases").await["items"][0]["next"]["channel"].clone();
    assert_eq!(next().await, "email");
    shop.post("/v1/suppressions", json!({"email": "a@example.com"})).await;
    assert_eq!(next().await, json!(null));

    put(&shop, json!({"steps": []})).await;
    shop.settle().await;
    assert_eq!(shop.steps("A").await, ["step.2.1 skipped step_removed"]);
    shop.stop().await;
}
