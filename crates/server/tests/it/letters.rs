//! What messages say, and what a case says of them.

use reqwest::Method;
use serde_json::json;
use steadycat_sandbox::{Action, Decline, Environment, Order, Store};
use steadycat_standins::{SmtpFault, SmtpStandIn};
use steadycat_testkit::{TestDatabase, on_both_databases};

use crate::shop::{ONE_EMAIL, Shop, campaign};

on_both_databases!(async a_case_tells_what_was_sent_what_is_held_and_what_comes_next);

fn from(store: Store) -> Order {
    Order { store, ..Order::of("pro_monthly") }
}

#[tokio::test]
async fn a_payment_message_has_the_link_of_the_settings_or_of_revenuecat_or_is_skipped() {
    let link = "links = { stripe = 'https://acme.example/pay/{app_user_id}?to={email}' }";
    let cases = [
        (Store::Stripe, link, Some("https://acme.example/pay/a%26b?to=a%26b%40example%2Ecom")),
        (Store::RcBilling, link, Some("https://billing.example/portal")),
        (Store::Stripe, "", None),
        (Store::Stripe, "postal_address = 'Acme, 1 Example Street, https://acme.example'", None),
    ];
    for (store, contact, expected) in cases {
        let database = TestDatabase::sqlite();
        let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
        shop.start(&(campaign(&smtp.url(), contact, ONE_EMAIL) + &shop.key())).await;
        shop.deliver(&shop.fail_billing_of(&from(store), &["a&b"], 7)).await;
        shop.wait("1h").await;
        let texts = Vec::from_iter(smtp.received.all().into_iter().map(|mail| mail.text));
        match expected {
            Some(url) => assert!(texts.len() == 1 && texts[0].contains(url), "{texts:?}"),
            None => {
                assert_eq!((texts, shop.steps("a&b").await), (vec![], vec!["opened.email.1 skipped no_link".into()]))
            }
        }
        shop.stop().await;
    }
}

#[tokio::test]
async fn a_link_in_the_users_own_template_will_do_and_the_brand_is_in_the_settings() {
    let database = TestDatabase::sqlite();
    let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
    let folder = database.folder.path().join("words/billing_issue.at_risk");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("message.txt"), "Pay at https://acme.example/pay").unwrap();
    let contact = "templates = 'words'\nreply_to = 'Help <help@acme.example>'\nlogo_url = 'https://acme.example/l.png'\ncolor = '#FFD400'";
    shop.start(&campaign(&smtp.url(), contact, ONE_EMAIL)).await;
    shop.deliver(&shop.fail_billing_of(&from(Store::Stripe), &["A"], 7)).await;
    shop.wait("1h").await;
    let [mail] = &smtp.received.all()[..] else { panic!() };
    assert_eq!(mail.header("reply-to").unwrap().trim(), "Help <help@acme.example>");

    let preview = async |store: &str| {
        shop.call(Method::GET, &format!("/v1/templates/cancelled.lapsed/email?store={store}"), None).await.1
    };
    let html = preview("play_store").await;
    for expected in
        [r#"src="https://acme.example/l.png""#, r##"bgcolor="#ffd400""##, "color:#000000", "https://play.google.com/"]
    {
        assert!(html.contains(expected), "{expected}");
    }
    assert!(!preview("stripe").await.contains("bgcolor"));

    let listed = shop.call(Method::GET, "/v1/templates?store=stripe", None).await.1;
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    let having = |flag: &str| {
        let templates = listed["items"].as_array().unwrap().iter().filter(|template| template[flag] == true);
        Vec::from_iter(templates.map(|template| template["name"].as_str().unwrap()))
    };
    assert_eq!(having("email_lacks_link"), ["billing_issue.lapsed"]);
    assert_eq!(having("notice_lacks_link"), ["billing_issue.at_risk", "billing_issue.lapsed"]);
    shop.stop().await;
}

async fn a_case_tells_what_was_sent_what_is_held_and_what_comes_next(database: &TestDatabase) {
    let (mut shop, smtp) = (Shop::new(database).await, SmtpStandIn::start().await);
    smtp.faults.push(SmtpFault::RefuseRecipient("451 4.3.0 try later"));
    let steps = format!(
        "{ONE_EMAIL}, {{ stage = 'at_risk', after = '9d', channel = 'email' }}, {{ stage = 'lapsed', after = '3d', channel = 'in_app' }}"
    );
    shop.start(&campaign(&smtp.url(), "", &steps)).await;
    shop.deliver(&shop.fail_billing(&["A"], 7)).await;
    shop.wait("1h").await;

    let case = shop.get("/v1/customers/A/cases").await["items"][0].take();
    assert_eq!(case["messages"][0]["subject"], "Your Acme payment did not go through");
    assert_eq!(
        case["next"],
        json!({"channel": "in_app", "template": "billing_issue.lapsed", "due_at": "2026-02-10T12:00:00.001Z"})
    );
    let held = shop.get("/v1/recovery/funnel").await["held"].take();
    assert_eq!(
        json!([held[0]["count"], held[0]["first"]["status"], held[0]["first"]["customer"]]),
        json!([1, "retrying", "A"])
    );
    let events = shop.get("/v1/customers/A/explanation").await["events"].to_string();
    assert!(events.contains("billing_issue case: already open"), "{events}");

    shop.wait("1m").await;
    assert_eq!(shop.get("/v1/recovery/funnel").await["held"], json!([]));
    shop.call(Method::DELETE, "/v1/customers/A", None).await;
    assert_eq!(database.sql("SELECT count(*) - count(subject) FROM messages"), "1");
    shop.stop().await;
}

#[tokio::test]
async fn a_failed_first_payment_puts_at_risk_what_others_pay() {
    let database = TestDatabase::sqlite();
    let mut shop = Shop::new(&database).await;
    shop.start("").await;
    shop.deliver(&shop.act("trial", Action::Purchase(Order { trial: true, ..Order::of("pro_annual") }))).await;
    shop.act("trial", Action::DeclineCard(Decline::default()));
    shop.wait("8d").await;
    let test_purchase = Order { environment: Environment::Sandbox, ..Order::of("pro_annual") };
    let mut test_purchase = shop.act("tester", Action::Purchase(test_purchase))[0].json();
    test_purchase["event"]["price"] = 499.into();
    shop.post("/webhooks/revenuecat", test_purchase).await;
    shop.deliver(&shop.act("payer", Action::purchase("pro_annual"))).await;
    shop.index().await;

    let case = shop.get("/v1/cases").await["items"][0].take();
    assert_eq!(
        json!([case["kind"], case["at_risk_usd"], case["at_risk_is_estimate"]]),
        json!(["billing_issue", 79.99, true])
    );
    assert_eq!(shop.get("/v1/recovery/funnel").await["kinds"][0]["at_risk_usd"], 79.99);
    shop.stop().await;
}

#[tokio::test]
async fn drift_shows_a_balance_before_and_after() {
    let database = TestDatabase::sqlite();
    let mut shop = Shop::new(&database).await;
    shop.start(&format!("[currencies.credits.products]\ncoins_100 = 100\n{}", shop.key())).await;
    shop.wait("1h").await;
    shop.deliver(&shop.act("A", Action::purchase("coins_100"))).await;
    shop.wait("1d").await;
    shop.act("A", Action::purchase("coins_100"));
    shop.wait("1d").await;
    shop.post("/v1/customers/A/sync", json!(null)).await;

    let reads = shop.get("/v1/drift").await["items"].take();
    let drift = reads.as_array().unwrap().iter().flat_map(|read| read["drift"].as_array().unwrap());
    let credits = drift.filter(|it| it["subject"] == "credits").map(|it| json!([it["before"], it["after"]]));
    assert_eq!(Vec::from_iter(credits), [json!(["100", "200"])]);
    shop.stop().await;
}
