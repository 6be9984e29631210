use mail_parser::{MessageParser, PartKind};

/// An email as its recipient would read it, decoded by a parser that is not the sender's.
#[derive(Clone, Debug)]
pub struct Mail {
    /// From the envelope, as is `recipients`.
    pub sender: String,
    pub recipients: Vec<String>,
    pub subject: String,
    pub text: String,
    pub html: Option<String>,
    pub raw: String,
}

impl Mail {
    pub(crate) fn parse(sender: String, recipients: Vec<String>, raw: String) -> Self {
        let message = MessageParser::default().parse(&raw).unwrap();
        let subject = message.subject().unwrap_or_default().into();
        let text = message.body_text(0).unwrap_or_default().replace("\r\n", "\n");
        let has_html = message.parts().any(|part| matches!(part.kind(), PartKind::Html));
        let html = message.body_html(0).filter(|_| has_html).map(|html| html.replace("\r\n", "\n"));
        drop(message);
        Self { sender, recipients, subject, text, html, raw }
    }

    /// As it was sent, not decoded.
    pub fn header(&self, name: &str) -> Option<String> {
        let message = MessageParser::default().parse_headers(&self.raw)?;
        Some(String::from_utf8_lossy(message.headers().get(name)?.raw_value()).trim().into())
    }
}
