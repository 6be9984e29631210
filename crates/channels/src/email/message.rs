use std::time::{Duration, UNIX_EPOCH};

use lettre::Message;
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart, SinglePart};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::EmailAddress;
use crate::text::one_line;

const ESCAPED_IN_ID: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Copy)]
pub struct Email<'a> {
    /// Becomes the Message-ID `<id@the sender's domain>`. Give every attempt at one message the same.
    pub id: &'a str,
    pub to: &'a EmailAddress,
    pub subject: &'a str,
    pub text: &'a str,
    pub html: Option<&'a str>,
    /// Must unsubscribe on a POST, with no further step (RFC 8058).
    pub unsubscribe_url: Option<&'a Url>,
}

impl<'a> Email<'a> {
    pub fn plain(id: &'a str, to: &'a EmailAddress, subject: &'a str, text: &'a str) -> Self {
        Self { id, to, subject, text, html: None, unsubscribe_url: None }
    }

    pub(super) fn format(
        &self,
        from: &Mailbox,
        reply_to: Option<&Mailbox>,
        now_seconds: i64,
    ) -> Result<Vec<u8>, lettre::error::Error> {
        let id = format!("<{}@{}>", utf8_percent_encode(self.id, ESCAPED_IN_ID), from.email.domain());
        let mut headers = Message::builder()
            .from(from.clone())
            .to(self.to.0.clone().into())
            // A mail client would decode `=?…?=` (RFC 2047) into text that nobody has checked.
            .subject(one_line(self.subject).replace("=?", "= ?"))
            .date(UNIX_EPOCH + Duration::from_secs(now_seconds.try_into().unwrap_or(0)))
            .raw_header(verbatim("Message-ID", id))
            .raw_header(verbatim("Auto-Submitted", "auto-generated".into()));
        if let Some(reply_to) = reply_to {
            headers = headers.reply_to(reply_to.clone());
        }
        if let Some(url) = self.unsubscribe_url {
            headers = headers
                .raw_header(verbatim("List-Unsubscribe", format!("<{url}>")))
                .raw_header(verbatim("List-Unsubscribe-Post", "List-Unsubscribe=One-Click".into()));
        }
        let text = self.text.to_owned();
        let message = match self.html {
            Some(html) => headers.multipart(MultiPart::alternative_plain_html(text, html.to_owned())),
            None => headers.singlepart(SinglePart::plain(text)),
        };
        Ok(message?.formatted())
    }
}

/// For one line of ASCII that would stop working if it were folded or encoded.
fn verbatim(name: &'static str, value: String) -> HeaderValue {
    HeaderValue::dangerous_new_pre_encoded(HeaderName::new_from_ascii_str(name), value.clone(), value)
}
