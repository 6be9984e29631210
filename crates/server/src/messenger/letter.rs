//! A message, written out.

use steadycat_channels::{RenderedEmail, RenderedNotice, TemplateContext, TemplateError, Templates};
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
        self.write_step(&draft.template(), &draft.step, TemplateContext { unsubscribe_url, ..context })
    }

    /// For a preview or a test.
    pub fn write_example(&self, step: &Step, example: &Example) -> Result<Letter, TemplateError> {
        self.write_step(&step.template(example.kind, example.stage), step, self.sample(example))
    }

    /// A template as it stands, with no step's words in it.
    pub fn write_template(&self, name: &str, channel: Channel, example: &Example) -> Result<Letter, TemplateError> {
        Letter::render(&self.templates, name, channel, self.sample(example))
    }

    /// Its unsubscribe link leads to the page for links that are not valid.
    pub fn sample(&self, example: &Example) -> TemplateContext {
        let unsubscribe_url = self.public_url.as_ref().and_then(|base| unsubscribe_page(base, "sample"));
        TemplateContext { unsubscribe_url, ..self.voice.sample(example) }
    }

    fn write_step(&self, name: &str, step: &Step, context: TemplateContext) -> Result<Letter, TemplateError> {
        let templates = self.templates.reworded(name, &step.wording)?;
        Letter::render(&templates, name, step.channel, context)
    }
}

impl Letter {
    fn render(
        templates: &Templates,
        name: &str,
        channel: Channel,
        context: TemplateContext,
    ) -> Result<Self, TemplateError> {
        let words = match channel {
            Channel::Email => Words::Email(templates.email(name, &context)?),
            _ => Words::Notice(templates.notice(name, &context)?),
        };
        Ok(Self { words, action_url: context.action_url, unsubscribe_url: context.unsubscribe_url })
    }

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
