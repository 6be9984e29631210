//! A message, written out.

use steadycat_channels::{RenderedEmail, RenderedNotice, TemplateContext, TemplateError};
use steadycat_core::{CaseKind, Channel, Step};
use steadycat_engine::Draft;
use url::Url;

use super::steps::needs_link;
use super::unsubscribe::unsubscribe_page;
use super::{Example, Messenger};

pub struct Letter {
    pub words: Words,
    pub action_url: Option<Url>,
    pub unsubscribe_url: Option<Url>,
}

pub enum Words {
    Email(RenderedEmail),
    /// For any other channel.
    Notice(RenderedNotice),
}

impl Messenger {
    pub(crate) fn write(&self, draft: &Draft, unsubscribe_url: Option<Url>) -> Result<Letter, TemplateError> {
        let context = self.voice.context(&draft.case, &draft.customer, &draft.contact);
        self.render(&draft.template(), &draft.step, TemplateContext { unsubscribe_url, ..context })
    }

    /// For a preview or a test.
    pub fn write_example(&self, step: &Step, example: &Example) -> Result<Letter, TemplateError> {
        self.render(&step.template(example.kind, example.stage), step, self.sample(example))
    }

    /// Its unsubscribe link leads to the page for links that are not valid.
    pub fn sample(&self, example: &Example) -> TemplateContext {
        let unsubscribe_url = self.public_url.as_ref().and_then(|base| unsubscribe_page(base, "sample"));
        TemplateContext { unsubscribe_url, ..self.voice.sample(example) }
    }

    fn render(&self, name: &str, step: &Step, context: TemplateContext) -> Result<Letter, TemplateError> {
        let templates = self.templates.reworded(name, &step.wording)?;
        let words = match step.channel {
            Channel::Email => Words::Email(templates.email(name, &context)?),
            _ => Words::Notice(templates.notice(name, &context)?),
        };
        Ok(Letter { words, action_url: context.action_url, unsubscribe_url: context.unsubscribe_url })
    }
}

impl Letter {
    pub fn subject(&self) -> &str {
        match &self.words {
            Words::Email(email) => &email.subject,
            Words::Notice(notice) => &notice.title,
        }
    }

    pub fn text(&self) -> &str {
        match &self.words {
            Words::Email(email) => &email.text,
            Words::Notice(notice) => &notice.body,
        }
    }

    /// Whether it asks for a payment and leads nowhere. A link in the user's own words will do.
    pub fn lacks_link(&self, kind: CaseKind, channel: Channel) -> bool {
        let has_own = match &self.words {
            Words::Email(email) => email.has_link,
            Words::Notice(notice) => notice.has_link(),
        };
        needs_link(kind, channel) && self.action_url.is_none() && !has_own
    }
}
