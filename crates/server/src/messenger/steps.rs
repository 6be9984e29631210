//! Whether the steps of a campaign can be carried out with these channels and templates.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use steadycat_channels::Untranslated;
use steadycat_core::{Campaign, CaseKind, Channel, Stage, Step};

use super::Messenger;

const WEB_STORES: [&str; 3] = ["stripe", "rc_billing", "paddle"];

impl Messenger {
    /// The error is what is wrong with it. A channel that is not set up is no fault here.
    pub fn check_step(&self, step: &Step) -> Result<(), String> {
        self.check_settings_for(step)?;
        self.templates.check_wording(&step.wording).map_err(|error| error.to_string())
    }

    pub(super) fn check_settings_for(&self, step: &Step) -> Result<(), String> {
        let (channel, templates) = (step.channel, &self.templates);
        let is_email = channel == Channel::Email;
        let has_parts = |name: &String| if is_email { templates.has_email(name) } else { templates.has_notice(name) };
        match step.template.as_ref().filter(|name| !has_parts(name)) {
            Some(name) => Err(format!("there is no template `{name}` with the parts that {channel} needs")),
            None if is_email && self.mailer.is_some() && self.public_url.is_none() => {
                Err("email needs public_url (STEADYCAT_PUBLIC_URL), for its unsubscribe link".into())
            }
            None => Ok(()),
        }
    }

    /// One line for each step that will be skipped, because the settings lack something that it needs.
    pub fn idle_steps(&self, campaigns: &BTreeMap<CaseKind, Campaign>) -> Vec<String> {
        let cause = |step: &Step| match self.has(step.channel) {
            true => self.check_settings_for(step).err(),
            false => Some(format!("{} is not set up", step.channel)),
        };
        let line =
            |(kind, step)| Some(format!("A step of campaigns.{kind} will be skipped, because {}.", cause(step)?));
        steps(campaigns).filter_map(line).collect()
    }

    /// What some customers would miss, or get in another language than their own.
    pub fn gaps(&self, campaigns: &BTreeMap<CaseKind, Campaign>) -> Vec<String> {
        let mut notes = Vec::new();
        let asks_for_payment = steps(campaigns).any(|(kind, step)| needs_link(kind, step.channel));
        let unlinked =
            WEB_STORES.into_iter().filter(|store| asks_for_payment && !self.voice.has_link(store)).join(", ");
        if !unlinked.is_empty() {
            notes.push(format!(
                "contact.links has no address for {unlinked}. If you sell there, a message about a failed payment is \
                 skipped unless RevenueCat gives the customer a management_url."
            ));
        }
        let in_use = steps(campaigns).flat_map(|(kind, step)| {
            let stages =
                [Stage::AtRisk, Stage::Lapsed].into_iter().filter(|&it| step.stage.is_none_or(|own| own == it));
            stages.map(move |stage| (step.template(kind, stage), step.channel == Channel::Email))
        });
        let begun = self.templates.translated().into_iter().map(|(name, is_email)| (name.to_owned(), is_email));
        for (name, is_email) in in_use.chain(begun).collect::<BTreeSet<_>>() {
            for Untranslated { locale, parts } in self.templates.untranslated(&name, is_email) {
                notes.push(format!("The template {name} has untranslated parts in `{locale}`: {}.", parts.join(", ")));
            }
        }
        notes
    }
}

/// Nobody can mend a payment without a link. A webhook's receiver writes its own message.
pub(super) fn needs_link(kind: CaseKind, channel: Channel) -> bool {
    kind == CaseKind::BillingIssue && channel != Channel::Webhook
}

fn steps(campaigns: &BTreeMap<CaseKind, Campaign>) -> impl Iterator<Item = (CaseKind, &Step)> {
    campaigns.iter().flat_map(|(&kind, campaign)| campaign.steps().map(move |(_, step)| (kind, step)))
}
