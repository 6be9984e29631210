use std::process::Command;
use std::time::Duration;

use secrecy::ExposeSecret;
use steadycat_channels::{SendResult, SetupError, WebhookEndpoint, WebhookSettings, new_webhook_secret};
use steadycat_standins::{Fault, RefusingPort, WebhookReceiver, python};

use crate::expect::Kind::*;
use crate::expect::{NOW, assert_outcome, assert_refused};

/// The example that the specification's own libraries test with.
const EXAMPLE_SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

fn endpoint(url: &str, secret: &str) -> Result<WebhookEndpoint, SetupError> {
    WebhookEndpoint::new(&WebhookSettings { url: url.into(), secret: secret.into(), allow_http: false })
}

async fn connected() -> (WebhookReceiver, WebhookEndpoint) {
    let receiver = WebhookReceiver::start(EXAMPLE_SECRET).await;
    let endpoint = endpoint(&receiver.url(), EXAMPLE_SECRET).unwrap();
    (receiver, endpoint)
}

#[tokio::test]
async fn signs_the_published_example() {
    let (receiver, endpoint) = connected().await;
    let outcome = endpoint.send("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, br#"{"test": 2432232314}"#).await;
    assert_eq!(outcome, SendResult::Accepted);
    assert_eq!(receiver.received.all()[0].signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
}

#[tokio::test]
#[ignore = "needs Python with standardwebhooks"]
async fn the_official_library_accepts_the_signature_and_only_for_that_body() {
    const VERIFY: &str = "import sys, standardwebhooks
secret, body, *values = sys.argv[1:]
names = ['webhook-id', 'webhook-timestamp', 'webhook-signature']
standardwebhooks.Webhook(secret).verify(body, dict(zip(names, values)))";
    let secret = new_webhook_secret();
    let secret = secret.expose_secret();
    let receiver = WebhookReceiver::start(secret).await;
    let now = jiff::Timestamp::now().as_second();
    let outcome = endpoint(&receiver.url(), secret).unwrap().send("msg_1", now, r#"{"name":"Zoë"}"#.as_bytes()).await;
    assert_eq!(outcome, SendResult::Accepted);

    let sent = &receiver.received.all()[0];
    let verify = |body: &str| {
        let arguments = ["-c", VERIFY, secret, body, &sent.id, &sent.timestamp.to_string(), &sent.signature];
        Command::new(python()).args(arguments).output().unwrap()
    };
    let genuine = verify(&sent.body);
    assert!(genuine.status.success(), "{genuine:?}");
    assert!(String::from_utf8_lossy(&verify("{}").stderr).contains("WebhookVerificationError"));
}

#[tokio::test]
async fn only_2xx_is_success_and_redirects_are_not_followed() {
    let (receiver, endpoint) = connected().await;
    for (status, kind) in [(202, Accepted), (307, Temporary), (404, Temporary), (410, Rejected), (500, Temporary)] {
        receiver.faults.push(Fault::status(status).header("location", &receiver.url()));
        assert_outcome(&endpoint.send("msg_1", NOW, b"{}").await, kind, "");
    }
    assert!(receiver.received.all().is_empty());
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_a_date_and_bounded() {
    let (receiver, endpoint) = connected().await;
    for (header, seconds) in [
        ("120", Some(120)),
        ("Fri, 15 Jan 2027 08:05:00 GMT", Some(300)),
        ("Fri, 15 Jan 2027 07:00:00 GMT", Some(0)),
        ("99999999999", Some(86_400)),
        ("soon", None),
    ] {
        receiver.faults.push(Fault::status(429).header("retry-after", header));
        let cause = "the endpoint answered 429 Too Many Requests".into();
        let expected = SendResult::Temporary { cause, retry_after: seconds.map(Duration::from_secs) };
        assert_eq!(endpoint.send("msg_1", NOW, b"{}").await, expected);
    }
}

#[tokio::test]
async fn a_lost_answer_is_unknown_but_a_refused_connection_is_not() {
    let (receiver, live) = connected().await;
    receiver.faults.push(Fault::HangUp);
    assert_outcome(&live.send("msg_1", NOW, b"{}").await, Unknown, "no answer");

    let port = RefusingPort::reserve();
    let dead = endpoint(&format!("http://{}/hunter2", port.address()), EXAMPLE_SECRET).unwrap();
    let outcome = dead.send("msg_1", NOW, b"{}").await;
    assert_outcome(&outcome, Temporary, "cannot connect");
    assert!(!format!("{outcome:?}").contains("hunter2"));
}

#[tokio::test]
async fn an_endpoint_that_never_answers_times_out() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = endpoint(&format!("http://{}", listener.local_addr().unwrap()), EXAMPLE_SECRET).unwrap();
    let started = tokio::time::Instant::now();
    let skip_the_wait = async {
        let (connection, _) = listener.accept().await.unwrap();
        connection.peek(&mut [0]).await.unwrap();
        tokio::time::pause();
        connection
    };
    assert_outcome(&tokio::join!(endpoint.send("msg_1", NOW, b"{}"), skip_the_wait).0, Unknown, "timed out");
    assert!(started.elapsed().as_secs() < 30);
}

#[tokio::test]
async fn a_wrong_secret_can_be_corrected_and_retried() {
    let (receiver, _) = connected().await;
    let endpoint = endpoint(&receiver.url(), new_webhook_secret().expose_secret()).unwrap();
    assert_outcome(&endpoint.send("msg_1", NOW, b"{}").await, Temporary, "401");
}

#[test]
fn unsafe_settings_are_refused() {
    assert_refused(endpoint("http://app.example/hunter2", EXAMPLE_SECRET), "allow_http");
    assert_refused(endpoint("hunter2", EXAMPLE_SECRET), "`url` is not a URL");
    assert_refused(endpoint("https://app.example", "hunter2"), "`secret`");
    assert_refused(endpoint("https://app.example", "whsec_hunter2A"), "24 to 64 bytes");

    let allowed = format!("url = 'http://app.example/hook'\nsecret = '{EXAMPLE_SECRET}'\nallow_http = true");
    assert_eq!(WebhookEndpoint::new(&toml::from_str(&allowed).unwrap()).unwrap().origin(), "http://app.example");
}
