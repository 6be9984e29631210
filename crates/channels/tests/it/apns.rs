use serde_json::json;
use steadycat_channels::{Apns, ApnsSettings, ApnsToken, Push, SendResult};
use steadycat_standins::{ApnsStandIn, Fault};

use crate::expect::Kind::*;
use crate::expect::{NOW, PUSH, assert_outcome, assert_refused, sendable};

fn device() -> ApnsToken {
    "0f".repeat(32).parse().unwrap()
}

async fn started() -> (ApnsStandIn, ApnsSettings, Apns) {
    let apple = ApnsStandIn::start().await;
    apple.clock.set(NOW);
    let settings = toml::from_str(&apple.settings()).unwrap();
    let apns = Apns::new(&settings).unwrap();
    (apple, settings, apns)
}

#[tokio::test]
async fn sends_the_documented_request() {
    let (apple, _, apns) = started().await;
    let url = "https://acme.example/pay".parse().unwrap();
    for id in ["case-7", &"é".repeat(40)] {
        let push = Push { url: Some(&url), collapse_id: Some(id), ..PUSH };
        assert_eq!(sendable(apns.send(&device(), &push, NOW)).await, SendResult::Accepted);
    }
    let received = apple.received.all();
    assert_eq!(
        received[0].payload,
        json!({ "aps": { "alert": { "title": PUSH.title, "body": PUSH.body } }, "url": url })
    );
    assert_eq!((&*received[0].token, received[0].collapse_id.as_deref()), (device().as_str(), Some("case-7")));
    assert!(received[1].collapse_id.is_some());
}

#[tokio::test]
async fn the_provider_token_changes_neither_too_often_nor_too_late() {
    let (apple, _, apns) = started().await;
    for minute in (0..=120).step_by(5) {
        apple.clock.set(NOW + minute * 60);
        assert_eq!(apns.send(&device(), &PUSH, NOW + minute * 60).await, SendResult::Accepted);
    }
    let minutes: Vec<_> =
        apple.provider_tokens.all().iter().map(|token| (token.issued_at_seconds - NOW) / 60).collect();
    assert_eq!(minutes, [0, 40, 80, 120]);
}

#[tokio::test]
async fn wrong_settings_never_suppress_a_device() {
    let (apple, settings, apns) = started().await;
    let stranger = ApnsStandIn::start().await;
    for (wrong, cause) in [
        (ApnsSettings { topic: "example.other".into(), ..settings.clone() }, "check `topic`"),
        (ApnsSettings { key_id: "OTHER12345".into(), ..settings.clone() }, "InvalidProviderToken"),
        (ApnsSettings { team_id: "OTHER12345".into(), ..settings.clone() }, "InvalidProviderToken"),
        (ApnsSettings { key_file: stranger.key_file().into(), ..settings.clone() }, "InvalidProviderToken"),
    ] {
        assert_outcome(&Apns::new(&wrong).unwrap().send(&device(), &PUSH, NOW).await, Temporary, cause);
    }
    assert_outcome(&apns.send(&device(), &PUSH, NOW - 7200).await, Temporary, "ExpiredProviderToken");
    assert!(apple.received.all().is_empty());
}

#[tokio::test]
async fn each_refusal_has_its_outcome() {
    let (apple, _, apns) = started().await;
    for (fault, kind, cause) in [
        (ApnsStandIn::error(410, "ExpiredToken"), Unreachable, "410 ExpiredToken"),
        (ApnsStandIn::error(400, "BadDeviceToken"), Temporary, "check `environment`"),
        (ApnsStandIn::error(429, "TooManyRequests"), Temporary, "429"),
        (ApnsStandIn::error(503, "Shutdown"), Temporary, "Shutdown"),
        (ApnsStandIn::error(400, device().as_str()), Temporary, "400"),
        (Fault::status(410), Temporary, "410"),
        (Fault::status(504), Unknown, "504"),
        (Fault::HangUp, Unknown, "no answer"),
    ] {
        apple.faults.push(fault);
        let outcome = apns.send(&device(), &PUSH, NOW).await;
        assert_outcome(&outcome, kind, cause);
        assert!(!format!("{outcome:?}").contains(device().as_str()));
    }
    assert_eq!(apple.received.all().len(), 1, "the unanswered request was repeated");
    assert_outcome(&apns.send(&device(), &Push { body: &"x".repeat(4096), ..PUSH }, NOW).await, Rejected, "TooLarge");
    apple.devices.uninstall(device().as_str());
    assert_outcome(&apns.send(&device(), &PUSH, NOW).await, Unreachable, "Unregistered");
}

#[tokio::test]
async fn bad_settings_are_refused_at_once() {
    let (apple, settings, _) = started().await;
    assert_refused(Apns::new(&ApnsSettings { key_id: "hunter2".into(), ..settings.clone() }), "`key_id`");
    assert_refused(Apns::new(&ApnsSettings { key_file: "hunter2".into(), ..settings.clone() }), "cannot read");
    assert_refused(Apns::new(&ApnsSettings { url: "http://push.example".parse().ok(), ..settings.clone() }), "https");
    std::fs::write(apple.key_file(), "hunter2").unwrap();
    assert_refused(Apns::new(&settings), "P-256");
}
