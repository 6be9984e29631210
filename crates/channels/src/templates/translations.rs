//! Finds the messages that would mix two languages.

use std::collections::BTreeSet;

use super::files::{self, BODY, BUTTON, FOOTER, MESSAGE, SUBJECT, TITLE, UNSUBSCRIBE};
use super::{Templates, locale};

const EMAIL_PARTS: [&str; 5] = [SUBJECT, MESSAGE, BUTTON, FOOTER, UNSUBSCRIBE];
const NOTICE_PARTS: [&str; 3] = [TITLE, BODY, BUTTON];

/// The parts of one template that a customer with this locale gets in another language.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Untranslated {
    pub locale: String,
    pub parts: Vec<&'static str>,
}

impl Templates {
    /// For each locale that any template has a file in.
    pub fn untranslated(&self, name: &str, as_email: bool) -> Vec<Untranslated> {
        let translated = self.own_files.iter().filter_map(|file| files::owner(file).1);
        let locales: BTreeSet<_> = translated.chain([self.language.as_str()]).collect();
        let parts: &[_] = if as_email { &EMAIL_PARTS } else { &NOTICE_PARTS };
        let gaps = locales.into_iter().map(|locale| {
            let is_foreign = |&part: &&'static str| {
                let file = self.find(name, Some(locale), part);
                file.is_ok_and(|file| !locale::is_same_language(self.language_of(file.name()), locale))
            };
            Untranslated { locale: locale.into(), parts: parts.iter().copied().filter(is_foreign).collect() }
        });
        gaps.filter(|gap| !gap.parts.is_empty()).collect()
    }

    /// Those that have a file in a locale's folder, each with whether that is for its email.
    pub fn translated(&self) -> BTreeSet<(&str, bool)> {
        let files = self.own_files.iter().map(|file| (file, files::owner(file)));
        let files = files.filter(|(_, (name, locale))| locale.is_some() && self.names.contains(*name));
        files.map(|(file, (name, _))| (name, !file.ends_with(TITLE) && !file.ends_with(BODY))).collect()
    }
}
