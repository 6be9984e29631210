//! The SMTP conversation, a command at a time. lettre's transport does not say which command failed, and the same
//! `550` means a bad customer after one and bad settings after another.

use std::time::Duration;

use lettre::Address;
use lettre::transport::smtp::Error;
use lettre::transport::smtp::authentication::DEFAULT_MECHANISMS;
use lettre::transport::smtp::client::AsyncSmtpConnection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::ClientId;
use tokio::time::{Instant, timeout, timeout_at};

use super::server::{Security, Server};
use super::verdict::{self, SmtpPhase};
use crate::SendResult;

const PREPARATION: Duration = Duration::from_secs(12);
/// A budget of its own, so that a slow start cannot turn the handover into an unknown.
const HANDOVER: Duration = Duration::from_secs(17);
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) async fn deliver(server: &Server, from: &Address, to: &Address, message: &[u8]) -> SendResult {
    converse(server, from, async |connection, deadline| {
        attempt(SmtpPhase::Recipient, deadline, connection.command(Rcpt::new(to.clone(), Vec::new()))).await?;
        attempt(SmtpPhase::Data, deadline, connection.command(Data)).await?;
        attempt(SmtpPhase::Message, Instant::now() + HANDOVER, connection.message(message)).await.map(drop)
    })
    .await
}

pub(super) async fn rehearse(server: &Server, from: &Address) -> SendResult {
    converse(server, from, async |_, _| Ok(())).await
}

/// Gets as far as naming the sender, runs `rest`, and says goodbye.
async fn converse(
    server: &Server,
    from: &Address,
    rest: impl AsyncFnOnce(&mut AsyncSmtpConnection, Instant) -> Result<(), SendResult>,
) -> SendResult {
    let deadline = Instant::now() + PREPARATION;
    let mut connection = match open(server, from, deadline).await {
        Ok(connection) => connection,
        Err(outcome) => return outcome,
    };
    let result = rest(&mut connection, deadline).await;
    // The outcome is settled, however the goodbye goes.
    let _ = timeout(FAREWELL, connection.abort()).await;
    result.err().unwrap_or(SendResult::Accepted)
}

async fn open(server: &Server, from: &Address, deadline: Instant) -> Result<AsyncSmtpConnection, SendResult> {
    let hello = ClientId::Domain(from.domain().into());
    let tls_from_the_start = if let Security::Tls(tls) = &server.security { Some(tls.clone()) } else { None };
    let address = (server.host.as_str(), server.port);
    let connecting = AsyncSmtpConnection::connect_tokio1(address, None, &hello, tls_from_the_start, None);
    let mut connection = attempt(SmtpPhase::Connection, deadline, connecting).await?;
    if let Security::StartTls(tls) = &server.security {
        attempt(SmtpPhase::StartTls, deadline, connection.starttls(tls.clone(), &hello)).await?;
    }
    if let Some(login) = &server.login {
        attempt(SmtpPhase::Login, deadline, connection.auth(DEFAULT_MECHANISMS, login)).await?;
    }
    attempt(SmtpPhase::Sender, deadline, connection.command(Mail::new(Some(from.clone()), Vec::new()))).await?;
    Ok(connection)
}

async fn attempt<T>(
    step: SmtpPhase,
    deadline: Instant,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, SendResult> {
    match timeout_at(deadline, work).await {
        Ok(result) => result.map_err(|error| verdict::failed(step, &error)),
        Err(_) => Err(verdict::interrupted(step, "timed out")),
    }
}
