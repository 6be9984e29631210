use steadycat_channels::{Email, EmailAddress, EmailSettings, Mailer, SendResult, SetupError};
use steadycat_standins::SmtpFault::*;
use steadycat_standins::{RefusingPort, SmtpStandIn};
use url::Url;

use crate::expect::Kind::*;
use crate::expect::{NOW, assert_outcome, assert_refused, sendable};

pub const FROM: &str = "Acme <billing@acme.example>";

pub fn mailer(url: &str) -> Result<Mailer, SetupError> {
    Mailer::new(&EmailSettings { url: Some(url.into()), ..Default::default() }, FROM)
}

fn customer() -> EmailAddress {
    "alex@customer.example".parse().unwrap()
}

pub async fn send_plain(mailer: &Mailer) -> SendResult {
    sendable(mailer.send(&Email::plain("alert-1", &customer(), "Hello", "Olá\n.\n.dot"), NOW)).await
}

async fn connected() -> (SmtpStandIn, Mailer) {
    let server = SmtpStandIn::start().await;
    let mailer = mailer(&server.url()).unwrap();
    (server, mailer)
}

#[tokio::test]
async fn a_full_email_has_both_bodies_a_stable_id_and_one_click_unsubscribe() {
    let (server, mailer) = connected().await;
    let url = Url::parse(&format!("https://acme.example/unsubscribe/{}", "x".repeat(150))).unwrap();
    let to = customer();
    let email =
        Email {
            html: Some("<p>Olá</p>"), unsubscribe_url: Some(&url), ..Email::plain("case-7/1", &to, "Olá", "Olá")
        };
    assert_eq!(mailer.send(&email, NOW).await, SendResult::Accepted);

    let mail = &server.received.all()[0];
    assert_eq!((&*mail.sender, &*mail.recipients[0]), ("billing@acme.example", "alex@customer.example"));
    assert_eq!((&*mail.subject, mail.text.trim(), mail.html.as_deref()), ("Olá", "Olá", Some("<p>Olá</p>")));
    assert!(mail.raw.is_ascii());
    for (name, value) in [
        ("From", FROM),
        ("Date", "Fri, 15 Jan 2027 08:00:00 +0000"),
        ("Message-ID", "<case-7%2F1@acme.example>"),
        ("List-Unsubscribe", &format!("<{url}>")),
        ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click"),
    ] {
        assert_eq!(mail.header(name).as_deref(), Some(value));
    }
}

#[tokio::test]
async fn an_alert_is_only_text() {
    let (server, mailer) = connected().await;
    assert_eq!(send_plain(&mailer).await, SendResult::Accepted);
    let mail = &server.received.all()[0];
    assert_eq!((mail.text.trim(), &mail.html, mail.header("List-Unsubscribe")), ("Olá\n.\n.dot", &None, None));
}

#[tokio::test]
async fn text_cannot_add_a_header_or_a_recipient() {
    let (server, mailer) = connected().await;
    let text = "x\r\nBcc: other@else.example =?utf-8?q?=0A?=\r\n.\r\nRCPT TO:<other@else.example>";
    assert_eq!(mailer.send(&Email::plain(text, &customer(), text, text), NOW).await, SendResult::Accepted);
    let mail = &server.received.all()[0];
    assert_eq!(mail.subject, "x Bcc: other@else.example = ?utf-8?q?=0A?= . RCPT TO:<other@else.example>");
    assert_eq!((mail.header("Bcc"), mail.recipients.len()), (None, 1));
    assert_eq!(mail.text.trim(), text.replace('\r', ""));
}

#[tokio::test]
async fn only_clear_evidence_blames_the_recipient() {
    let (server, mailer) = connected().await;
    for (fault, kind, cause) in [
        (RefuseRecipient("550 5.1.1 <alex@customer.example>: User unknown"), Unreachable, "550 5.1.1"),
        (RefuseRecipient("550 5.1.1 <sender@relay.example>: User unknown"), Unreachable, "550 5.1.1"),
        (RefuseRecipient("550-5.1.1 That account\r\n550 5.1.1 does not exist"), Unreachable, "550 5.1.1"),
        (RefuseRecipient("550 5.1.1 User unknown in relay recipient table"), Unreachable, "550 5.1.1"),
        (RefuseRecipient("550 5.1.1 Sender address rejected: User unknown in relay recipient table"), Temporary, "550"),
        (RefuseRecipient("556 5.1.10 Null MX"), Unreachable, "5.1.10"),
        (RefuseRecipient("550 No such user here"), Unreachable, "550"),
        (RefuseRecipient("450 4.1.1 User unknown"), Temporary, "450"),
        (RefuseRecipient("552 5.2.2 Mailbox full"), Rejected, "5.2.2"),
        (RefuseRecipient("554 5.7.1 <alex@customer.example>: Relay access denied"), Temporary, "5.7.1"),
        (RefuseRecipient("550 relay not permitted"), Temporary, "550"),
        (RefuseRecipient("550 5.1.1 Sender address rejected: User unknown"), Temporary, "550"),
        (RefuseRecipient("550 Administrative prohibition"), Temporary, "550"),
        (RefuseSender("550 5.1.1 User unknown"), Temporary, "the sender"),
        (RefuseSender("530 5.7.0 Authentication required"), Temporary, "the sender"),
        (RefuseMessage("451 4.3.0 Try later"), Temporary, "451"),
        (RefuseMessage("554 Message rejected: Email address is not verified"), Temporary, "554"),
        (RefuseMessage("554 Access denied: User `arn:aws:iam::1:user/content' is not authorized"), Temporary, "554"),
        (RefuseMessage("554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException"), Temporary, "554"),
        (RefuseMessage("554 Message rejected: Sending paused for this account"), Temporary, "554"),
        (RefuseMessage("550 5.7.1 Domain is not allowed to send"), Temporary, "550"),
        (RefuseMessage("554 5.2.252 SendAsDenied"), Temporary, "554"),
        (RefuseMessage("554 5.7.1 Looks like spam"), Rejected, "the message"),
        (RefuseMessage("552 5.3.4 Too big"), Rejected, "5.3.4"),
        (RefuseRecipient("alex@customer.example is no reply"), Temporary, "did not speak SMTP"),
        (HangUpAtRecipient, Temporary, "the recipient"),
    ] {
        server.faults.push(fault);
        let outcome = send_plain(&mailer).await;
        assert_outcome(&outcome, kind, cause);
        assert!(!format!("{outcome:?}").contains('@'), "{outcome:?}");
    }
    assert!(server.received.all().is_empty());
}

#[tokio::test]
async fn apples_relay_refusing_our_sender_suppresses_nobody() {
    let (server, mailer) = connected().await;
    for hidden in ["x1@PrivateRelay.AppleID.com", "x1@private.icloud.com"].map(|address| address.parse().unwrap()) {
        server.faults.push(RefuseRecipient("550 5.1.1 bad mailbox name"));
        assert_outcome(&mailer.send(&Email::plain("1", &hidden, "Hi", "Hi"), NOW).await, Temporary, "private relay");
    }
}

#[tokio::test]
async fn silence_after_the_handover_is_unknown() {
    let (server, mailer) = connected().await;
    server.faults.push(HangUpAfterData);
    assert_outcome(&send_plain(&mailer).await, Unknown, "hung up");

    server.faults.push(StallAfterData);
    let started = tokio::time::Instant::now();
    let skip_the_wait = async {
        server.received.wait_for(2).await;
        tokio::time::pause();
    };
    assert_outcome(&tokio::join!(send_plain(&mailer), skip_the_wait).0, Unknown, "timed out");
    assert!(started.elapsed().as_secs() < 30);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_greets_is_temporary() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mailer = mailer(&format!("smtp://{}", silent.local_addr().unwrap())).unwrap();
    assert_outcome(&send_plain(&mailer).await, Temporary, "timed out");
}

#[tokio::test]
async fn a_check_finds_a_dead_server_and_sends_nothing_to_a_live_one() {
    let port = RefusingPort::reserve();
    let dead = mailer(&format!("smtp://{}", port.address())).unwrap();
    assert!(dead.check().await.unwrap_err().contains("the connection"));

    let (server, live) = connected().await;
    assert_eq!(sendable(live.check()).await, Ok(()));
    assert!(server.received.all().is_empty());
}

#[tokio::test]
async fn required_tls_never_falls_back_to_plain_text() {
    let server = SmtpStandIn::start().await;
    let mailer = mailer(&format!("{}?tls=required", server.url())).unwrap();
    assert_outcome(&send_plain(&mailer).await, Temporary, "STARTTLS");
    assert!(server.received.all().is_empty());
}

#[test]
fn bad_settings_are_named_but_not_repeated() {
    assert_refused(mailer("https://user:hunter2@mail.example"), "smtp:// or smtps://");
    assert_refused(mailer("smtp://user:12/hunter2@mail.example"), "percent-encoded");
    assert_refused(mailer("smtp://hunter2@mail.example"), "both a user and a password");
    assert_refused(mailer("smtp://user:hunter2@mail.example?tls=maybe"), "?tls=required");
    assert_refused(Mailer::new(&EmailSettings::default(), FROM), "`url` is missing");

    let empty = tempfile::NamedTempFile::new().unwrap();
    let settings = EmailSettings {
        url: Some("smtps://mail.example".into()),
        ca_file: Some(empty.path().into()),
        ..Default::default()
    };
    assert_refused(Mailer::new(&settings, FROM), "no PEM certificate");
    assert_refused(Mailer::new(&settings, "a@acme.example, b@acme.example"), "`from`");
}
