//! Each channel, from a case to a stand-in.

use reqwest::Method;
use serde_json::json;
use steadycat_sandbox::{Action, Target};
use steadycat_standins::{ApnsStandIn, FcmStandIn, SmtpFault, SmtpStandIn, WebhookReceiver};
use steadycat_testkit::TestDatabase;

use crate::shop::{ONE_EMAIL, Shop, campaign};

const TWO_EMAILS: &str = "{ after = '1h', channel = 'email' }, { after = '2d', channel = 'email' }";

#[tokio::test]
async fn what_the_mail_server_says_decides_whether_to_try_again() {
    let cases = [
        (SmtpFault::RefuseRecipient("451 4.3.0 try later"), 1, ["opened.email.1 sent", "opened.email.2 sent"]),
        (
            SmtpFault::RefuseRecipient("550 5.1.1 no such user"),
            0,
            ["opened.email.1 failed", "opened.email.2 skipped suppressed: unreachable"],
        ),
        (SmtpFault::HangUpAfterData, 1, ["opened.email.1 unknown", "opened.email.2 sent"]),
    ];
    for (fault, after_retry, expected) in cases {
        let database = TestDatabase::sqlite();
        let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
        smtp.faults.push(fault);
        shop.start(&campaign(&smtp.url(), "", TWO_EMAILS)).await;
        shop.deliver(&shop.fail_billing(&["A"], 7)).await;
        shop.wait("1h").await;
        shop.wait("1h").await;
        assert_eq!(smtp.received.all().len(), after_retry, "{expected:?}");
        shop.wait("2d").await;
        let steps = shop.steps("A").await;
        assert!(
            steps.len() == 2 && steps.iter().zip(expected).all(|(step, expected)| step.starts_with(expected)),
            "{steps:?}"
        );
        shop.stop().await;
    }
}

#[tokio::test]
async fn a_message_whose_server_died_while_sending_is_unknown_and_not_sent_again() {
    let database = TestDatabase::sqlite();
    let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
    let settings = campaign(&smtp.url(), "", ONE_EMAIL);
    shop.start(&settings).await;
    shop.deliver(&shop.fail_billing(&["A"], 7)).await;
    shop.wait("1h").await;
    shop.stop().await;

    // This is all that a crash between the mail server's answer and its record leaves.
    database.sql("UPDATE messages SET status = 'sending'");
    database.sql("UPDATE jobs SET due_at = 0 WHERE queue = 'review'");
    shop.start(&settings).await;
    shop.wait("1h").await;
    assert_eq!(
        (shop.steps("A").await, smtp.received.all().len()),
        (vec!["opened.email.1 unknown the server stopped while sending".into()], 1)
    );
    shop.stop().await;
}

#[tokio::test]
async fn attributes_stay_text_the_app_has_priority_and_a_link_only_asks() {
    let database = TestDatabase::sqlite();
    let (mut shop, smtp) = (Shop::new(&database).await, SmtpStandIn::start().await);
    shop.start(&campaign(&smtp.url(), "", TWO_EMAILS)).await;
    shop.set_attribute("A", "$displayName", "<b>Bold</b>\r\nBcc: x");
    shop.post("/v1/customers/A/contact", json!({"email": "app@example.com"})).await;
    shop.post("/v1/suppressions", json!({"email": "BOUNCED@example.com", "reason": "bounce"})).await;
    shop.deliver(&shop.fail_billing(&["A", "bounced", "cleared", "two"], 7)).await;
    for (user, address) in [("cleared", ""), ("two", "a@example.com, b@example.com")] {
        shop.sandbox.world().advance("1s".parse().unwrap());
        shop.set_attribute(user, "$email", address);
        let mut event = shop.act(user, Action::purchase("coins_100"))[0].json();
        event["event"]["subscriber_attributes"]["$email"] =
            json!({"value": address, "updated_at_ms": shop.sandbox.now().as_millisecond()});
        shop.post("/webhooks/revenuecat", event).await;
    }
    shop.wait("1h").await;

    let skipped = [shop.steps("bounced").await, shop.steps("cleared").await, shop.steps("two").await].concat();
    assert_eq!(
        skipped,
        ["suppressed: bounce", "no_address", "invalid_address"]
            .map(|reason| format!("opened.email.1 skipped {reason}"))
    );
    let [mail] = &smtp.received.all()[..] else { panic!() };
    let html = mail.html.clone().unwrap();
    assert!(
        mail.recipients == ["app@example.com"]
            && mail.header("bcc").is_none()
            && html.contains("&lt;b&gt;Bold")
            && !html.contains("<b>Bold"),
        "{html}"
    );
    assert!(
        mail.text.contains("https://apps.apple.com/account/billing") && mail.text.contains("February 7, 2026"),
        "{}",
        mail.text
    );

    let link =
        mail.header("list-unsubscribe").unwrap().trim().trim_matches(['<', '>']).replace("https://pay.example", "");
    assert_eq!(shop.call(Method::GET, &link, None).await.0, 200);
    assert_eq!(shop.call(Method::POST, &format!("{link}x"), None).await.0, 404);
    assert_eq!(database.sql("SELECT count(*) FROM suppressions"), "1");
    assert_eq!(shop.call(Method::POST, &link, None).await.0, 200);
    shop.post("/v1/customers/A/contact", json!({"email": "another@example.com"})).await;
    shop.wait("2d").await;
    assert_eq!(shop.steps("A").await[1], "opened.email.2 skipped suppressed: unsubscribed");
    shop.stop().await;
}

#[tokio::test]
async fn push_goes_through_whichever_service_the_customer_has_a_token_for() {
    let database = TestDatabase::sqlite();
    let (mut shop, fcm, apns) = (Shop::new(&database).await, FcmStandIn::start().await, ApnsStandIn::start().await);
    let steps = "[campaigns.billing_issue]\nholdout = 0\nsteps = [{ after = '1h', channel = 'push' }]";
    shop.start(&format!("contact.time_zone = 'UTC'\n[fcm]\n{}\n[apns]\n{}\n{steps}", fcm.settings(), apns.settings()))
        .await;
    let (android, iphone) = ("android-token", "ab".repeat(32));
    shop.set_attribute("android", "$fcmTokens", android);
    shop.set_attribute("iphone", "$apnsTokens", &iphone);
    shop.deliver(&shop.fail_billing(&["android", "iphone", "neither"], 7)).await;
    let due = shop.sandbox.now().as_second() + 3600;
    fcm.clock.set(due);
    apns.clock.set(due);
    shop.wait("1h").await;

    let tokens = [fcm.received.all(), apns.received.all()].concat().into_iter().map(|notification| notification.token);
    assert_eq!(tokens.collect::<Vec<_>>(), [android, &iphone]);
    assert_eq!(shop.steps("neither").await, ["opened.push.1 skipped no_push_token"]);
    shop.stop().await;
}

#[tokio::test]
async fn in_app_messages_and_webhooks_end_with_the_case() {
    const SECRET: &str = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    let database = TestDatabase::sqlite();
    let (mut shop, receiver) = (Shop::new(&database).await, WebhookReceiver::start(SECRET).await);
    let steps = "[campaigns.billing_issue]\nholdout = 0\nsteps = [{ after = '1h', channel = 'in_app' }, { after = '1h', channel = 'webhook' }]";
    shop.start(&format!(
        "[contact]\ntime_zone = 'UTC'\n[contact.webhook]\nurl = '{}'\nsecret = '{SECRET}'\n{steps}",
        receiver.url()
    ))
    .await;
    shop.deliver(&shop.fail_billing(&["A", "B"], 7)).await;
    let shown = async |user: &str| shop.get(&format!("/v1/customers/{user}/messages")).await["items"].take();
    assert_eq!(shown("A").await, json!([]));
    shop.wait("1h").await;

    assert_eq!(shown("A").await[0]["action_url"], "https://apps.apple.com/account/billing");
    shop.post(
        &format!("/v1/customers/B/messages/{}/dismiss", shown("B").await[0]["id"].as_str().unwrap()),
        json!(null),
    )
    .await;
    shop.deliver(&shop.act("A", Action::Recover(Target::LATEST))).await;
    assert_eq!([shown("A").await, shown("B").await], [json!([]), json!([])]);

    shop.wait("1d").await;
    let told = receiver
        .received
        .all()
        .into_iter()
        .map(|webhook| webhook.json())
        .filter(|body| body["data"]["customer"] == "A");
    let told: Vec<_> = told.map(|body| format!("{} {}", body["type"], body["data"]["case"]["status"])).collect();
    assert_eq!(told, [r#""recovery.message" "open""#, r#""recovery.case_closed" "recovered""#]);
    shop.stop().await;
}

#[tokio::test]
async fn a_mute_mail_server_delays_no_other_channel() {
    let (database, mute) = (TestDatabase::sqlite(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (mut shop, url) = (Shop::new(&database).await, format!("smtp://{}", mute.local_addr().unwrap()));
    shop.start(&campaign(&url, "", &format!("{ONE_EMAIL}, {{ after = '1h', channel = 'in_app' }}"))).await;
    let users: Vec<_> = (0..100).map(|number| format!("user{number}")).collect();
    shop.deliver(&shop.fail_billing(&users.iter().map(String::as_str).collect::<Vec<_>>(), 7)).await;
    shop.sandbox.world().advance("1h".parse().unwrap());

    let count = |condition: &str| database.sql(&format!("SELECT count(*) FROM messages WHERE {condition}"));
    while count("channel = 'in_app' AND status = 'sent'") != "100" {
        assert_eq!(count("status = 'retrying'"), "0", "an email timed out first");
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert_ne!(count("reason = 'channel_busy'"), "0");
    drop(mute);
    shop.stop().await;
}
