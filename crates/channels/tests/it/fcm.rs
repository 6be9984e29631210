use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use steadycat_channels::{Fcm, FcmSettings, FcmToken, Push, SendResult};
use steadycat_standins::{Fault, FcmStandIn};

use crate::expect::Kind::*;
use crate::expect::{NOW, PUSH, assert_outcome, assert_refused, sendable};

fn device() -> FcmToken {
    "device:APA91b-1".parse().unwrap()
}

async fn started() -> (FcmStandIn, Fcm) {
    let google = FcmStandIn::start().await;
    google.clock.set(NOW);
    let fcm = Fcm::new(&settings(&google)).unwrap();
    (google, fcm)
}

fn settings(google: &FcmStandIn) -> FcmSettings {
    toml::from_str(&google.settings()).unwrap()
}

fn account(google: &FcmStandIn) -> Value {
    serde_json::from_slice(&fs::read(google.service_account_file()).unwrap()).unwrap()
}

#[tokio::test]
async fn sends_the_documented_request() {
    let (google, fcm) = started().await;
    let url = "https://acme.example/pay".parse().unwrap();
    let push = Push { url: Some(&url), collapse_id: Some("case-7"), ..PUSH };
    assert_eq!(sendable(fcm.send(&device(), &push, NOW)).await, SendResult::Accepted);
    let expected = json!({
        "token": "device:APA91b-1",
        "notification": { "title": PUSH.title, "body": PUSH.body },
        "data": { "url": url },
        "android": { "ttl": "86400s", "notification": { "tag": "case-7" } },
        "apns": { "headers": { "apns-expiration": "1800086400", "apns-collapse-id": "case-7" } },
    });
    assert_eq!(google.received.all()[0].payload, expected);
}

#[tokio::test]
async fn the_access_token_is_shared_renewed_early_and_dropped_when_refused() {
    let (google, fcm) = started().await;
    let send = async |now| fcm.send(&device(), &PUSH, now).await;
    assert_eq!(tokio::join!(send(NOW), send(NOW)), (SendResult::Accepted, SendResult::Accepted));
    for (minute, tokens) in [(50, 1), (56, 2)] {
        google.clock.set(NOW + minute * 60);
        assert_eq!((send(NOW + minute * 60).await, google.access_tokens.all().len()), (SendResult::Accepted, tokens));
    }
    google.faults.push(Fault::status(401));
    assert_outcome(&send(NOW + 3400).await, Temporary, "401");
    assert_eq!((send(NOW + 3400).await, google.access_tokens.all().len()), (SendResult::Accepted, 3));
}

#[tokio::test]
async fn trouble_with_credentials_is_temporary() {
    let (google, fcm) = started().await;
    google.token_faults.push(Fault::HangUp);
    assert_outcome(&fcm.send(&device(), &PUSH, NOW).await, Temporary, "token service");
    assert!(fcm.check(NOW - 7200).await.unwrap_err().contains("invalid_grant"));

    let (genuine, stranger) = (account(&google), account(&FcmStandIn::start().await));
    for (field, value, cause) in [
        ("private_key", stranger["private_key"].clone(), "invalid_grant"),
        ("project_id", json!("another-app"), "PERMISSION_DENIED"),
    ] {
        let mut wrong = genuine.clone();
        wrong[field] = value;
        fs::write(google.service_account_file(), format!("\u{feff}{wrong}")).unwrap();
        assert_outcome(&Fcm::new(&settings(&google)).unwrap().send(&device(), &PUSH, NOW).await, Temporary, cause);
    }
    assert!(google.received.all().is_empty());
}

#[tokio::test]
async fn each_refusal_has_its_outcome() {
    let (google, fcm) = started().await;
    let bad_token = "The registration token is not a valid FCM registration token";
    for (fault, kind) in [
        (
            Fault::with_body(400, json!({ "error": { "status": "INVALID_ARGUMENT", "message": bad_token } })),
            Unreachable,
        ),
        (FcmStandIn::error(400, "INVALID_ARGUMENT"), Rejected),
        (FcmStandIn::error(403, "SENDER_ID_MISMATCH"), Temporary),
        (FcmStandIn::error(401, "THIRD_PARTY_AUTH_ERROR"), Temporary),
        (FcmStandIn::error(500, "INTERNAL"), Temporary),
        (Fault::status(404), Temporary),
        (Fault::with_body(502, "<html>"), Unknown),
        (Fault::HangUp, Unknown),
    ] {
        google.faults.push(fault);
        assert_outcome(&fcm.send(&device(), &PUSH, NOW).await, kind, "FCM");
    }
    google.faults.push(FcmStandIn::error(429, "QUOTA_EXCEEDED"));
    let cause = "FCM answered 429 QUOTA_EXCEEDED".into();
    assert_eq!(
        fcm.send(&device(), &PUSH, NOW).await,
        SendResult::Temporary { cause, retry_after: Some(Duration::from_secs(60)) }
    );

    assert_outcome(&fcm.send(&device(), &Push { body: &"x".repeat(4096), ..PUSH }, NOW).await, Rejected, "400");
    assert_outcome(&fcm.send(&"short".parse().unwrap(), &PUSH, NOW).await, Unreachable, "INVALID_ARGUMENT");
    google.devices.uninstall(device().as_str());
    assert_outcome(&fcm.send(&device(), &PUSH, NOW).await, Unreachable, "UNREGISTERED");
}

#[tokio::test]
async fn a_bad_key_file_is_refused_at_once() {
    let google = FcmStandIn::start().await;
    let mut keyless = account(&google);
    keyless["private_key"] = json!("hunter2");
    for (contents, error) in [(keyless, "no RSA key"), (json!("hunter2"), "must be JSON with")] {
        fs::write(google.service_account_file(), contents.to_string()).unwrap();
        assert_refused(Fcm::new(&settings(&google)), error);
    }
}
