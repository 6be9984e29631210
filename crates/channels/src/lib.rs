//! Email, push and signed webhooks, and the templates they carry. This crate decides how a message travels, never
//! whether it should: it knows nothing of subscriptions, storage or schedules.
//!
//! A send makes one attempt, takes at most 30 seconds and ends in an [`SendResult`]. The time is passed in as Unix
//! seconds. Dropping a send before it ends leaves its outcome unknown.

mod email;
mod http;
mod push;
mod setup;
mod slack;
mod templates;
mod text;
mod unsubscribe;
mod webhook;

pub use email::{
    Email, EmailAddress, EmailSettings, Feedback, FeedbackError, FeedbackSource, Harm, InvalidEmailAddress, Mailer,
};
pub use push::{Apns, ApnsEnvironment, ApnsSettings, ApnsToken, Fcm, FcmSettings, FcmToken, InvalidPushToken, Push};
pub use setup::SetupError;
pub use slack::Slack;
pub use steadycat_core::SendResult;
pub use templates::{
    Brand, Color, RenderedEmail, RenderedNotice, TemplateContext, TemplateError, Templates, Untranslated,
};
pub use unsubscribe::{UnsubscribeKey, UnsubscribePage};
pub use webhook::{WebhookEndpoint, WebhookSettings, new_webhook_secret};
