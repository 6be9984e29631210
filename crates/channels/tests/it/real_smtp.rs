use steadycat_channels::{EmailSettings, Mailer, SendResult};
use steadycat_standins::{RealSmtp, SmtpSecurity};

use crate::email::{FROM, mailer, send_plain};
use crate::expect::Kind::Temporary;
use crate::expect::assert_outcome;

fn trusting(server: &RealSmtp, url: &str) -> Mailer {
    Mailer::new(
        &EmailSettings { url: Some(url.into()), ca_file: Some(server.ca_file().into()), ..Default::default() },
        FROM,
    )
    .unwrap()
}

#[tokio::test]
#[ignore = "needs Python with aiosmtpd"]
async fn delivers_in_plain_text_and_with_each_kind_of_tls_and_a_login() {
    for security in [SmtpSecurity::Plain, SmtpSecurity::StartTls, SmtpSecurity::Tls] {
        let server = RealSmtp::start(security).await;
        let mailer = match security {
            SmtpSecurity::Plain => mailer(&server.url()).unwrap(),
            _ => trusting(&server, &server.url()),
        };
        assert_eq!(send_plain(&mailer).await, SendResult::Accepted, "{security:?}");
        let mail = &server.received.wait_for(1).await[0];
        assert_eq!((&*mail.recipients[0], mail.text.trim()), ("alex@customer.example", "Olá\n.\n.dot"));
    }
}

#[tokio::test]
#[ignore = "needs Python with aiosmtpd"]
async fn our_own_mistakes_are_temporary() {
    let server = RealSmtp::start(SmtpSecurity::StartTls).await;
    let url = server.url();
    let without_login = format!("smtp://{}", url.rsplit_once('@').unwrap().1);
    for (mailer, cause) in [
        (trusting(&server, &url.replace("word", "hunter2")), "the login with 535"),
        (trusting(&server, &without_login), "the sender with 530"),
        (mailer(&without_login.replace("required", "none")).unwrap(), "the sender with 530"),
        (mailer(&url).unwrap(), "certificate"),
    ] {
        assert_outcome(&send_plain(&mailer).await, Temporary, cause);
    }
}
