//! Email over SMTP.

mod address;
mod feedback;
mod message;
mod server;
mod session;
mod verdict;

use std::path::PathBuf;

use lettre::message::Mailbox;
use secrecy::SecretString;
use serde::Deserialize;

pub use address::{EmailAddress, InvalidEmailAddress};
pub use feedback::{Feedback, FeedbackError, FeedbackSource, Harm};
pub use message::Email;
use server::Server;

use crate::SendResult;
use crate::setup::{SetupError, invalid};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmailSettings {
    /// Required, but it may come from the environment instead of the file.
    pub url: Option<SecretString>,
    /// PEM certificates to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// These two authenticate the provider's reports of bounces and complaints.
    pub resend_secret: Option<SecretString>,
    pub postmark_password: Option<SecretString>,
}

/// Each message has a connection of its own: on a pooled one that had died, more sends would end as unknown.
#[derive(Clone)]
pub struct Mailer {
    server: Server,
    from: Mailbox,
    reply_to: Option<Mailbox>,
}

impl Mailer {
    /// `from` is an address, or a name and an address: `Acme <billing@acme.example>`.
    pub fn new(settings: &EmailSettings, from: &str) -> Result<Self, SetupError> {
        let from = sender(from).ok_or(invalid("from", "must be one sender, such as `Acme <billing@acme.example>`"))?;
        Ok(Self { server: Server::new(settings)?, from, reply_to: None })
    }

    pub fn with_reply_to(self, address: &str) -> Result<Self, SetupError> {
        let reply_to = sender(address).ok_or(invalid("reply_to", "must be one address, such as help@acme.example"))?;
        Ok(Self { reply_to: Some(reply_to), ..self })
    }

    /// The name in `from`, if it has one.
    pub fn sender_name(&self) -> Option<&str> {
        self.from.name.as_deref()
    }

    pub async fn send(&self, email: &Email<'_>, now_seconds: i64) -> SendResult {
        let message = match email.format(&self.from, self.reply_to.as_ref(), now_seconds) {
            Ok(message) => message,
            Err(error) => return SendResult::Rejected { cause: format!("cannot write the email: {error}") },
        };
        match session::deliver(&self.server, &self.from.email, &email.to.0, &message).await {
            SendResult::Unreachable { cause } if email.to.is_apples_relay() => {
                SendResult::temporary(format!("{cause}: check that `from` is registered with Apple's private relay"))
            }
            outcome => outcome,
        }
    }

    /// Connects, logs in and names the sender, but sends nothing. The error is safe to log.
    pub async fn check(&self) -> Result<(), String> {
        let outcome = session::rehearse(&self.server, &self.from.email).await;
        outcome.cause().map_or(Ok(()), |cause| Err(cause.into()))
    }
}

fn sender(from: &str) -> Option<Mailbox> {
    let Mailbox { name, email } = from.trim().parse().ok()?;
    let EmailAddress(email) = email.to_string().parse().ok()?;
    Some(Mailbox::new(name, email))
}
