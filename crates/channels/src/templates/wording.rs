//! One step's own words, laid over its template.

use std::borrow::Cow;

use steadycat_core::{Store, Wording};

use super::files::{self, BODY, BUTTON, MESSAGE, SUBJECT, TITLE};
use super::{TemplateContext, TemplateError, Templates};

const MAX_CHARS: usize = 4000;
/// Whoever edits wording need not be trusted with the server, so they get no loops or macros.
const ALLOWED_TAGS: [&str; 4] = ["if", "elif", "else", "endif"];
const MAX_RENDERED_BYTES: usize = 20_000;

impl Templates {
    /// Translations stay as they are.
    pub fn reworded(&self, name: &str, wording: &Wording) -> Result<Cow<'_, Self>, TemplateError> {
        let Wording { subject, text, button } = wording;
        let parts = [(SUBJECT, subject), (TITLE, subject), (MESSAGE, text), (BODY, text), (BUTTON, button)];
        let mut templates = Cow::Borrowed(self);
        for (part, source) in parts.into_iter().filter_map(|(part, source)| Some((part, source.as_ref()?))) {
            let (file, templates) = (files::name(name, None, part), templates.to_mut());
            templates.own_files.insert(file.clone());
            templates.environment.add_template_owned(file, source.clone())?;
        }
        Ok(templates)
    }

    /// Renders the words with and without each optional fact.
    pub fn check_wording(&self, wording: &Wording) -> Result<(), TemplateError> {
        for (field, source) in [("subject", &wording.subject), ("text", &wording.text), ("button", &wording.button)] {
            let Some(source) = source else { continue };
            check_source(source)?;
            let words = self.environment.template_from_named_str(field, source)?;
            let known = TemplateContext::sample().variables(&self.language);
            let is_unknown = |name: &String| known.get_attr(name).is_ok_and(|value| value.is_undefined());
            if let Some(name) = words.undeclared_variables(false).into_iter().find(is_unknown) {
                return Err(TemplateError::UnknownVariable { name });
            }
            for sample in samples() {
                if super::required(&words, &sample.variables(&self.language))?.len() > MAX_RENDERED_BYTES {
                    return Err(TemplateError::Wording("comes out too long"));
                }
            }
        }
        Ok(())
    }
}

/// Each combination of facts at one store, and the two extremes at the others.
fn samples() -> Vec<TemplateContext> {
    let mut samples = TemplateContext::samples(None);
    let extremes = [samples[0].clone(), samples[samples.len() - 1].clone()];
    for store in Store::known() {
        samples.extend(extremes.clone().map(|sample| TemplateContext { store: store.as_str().into(), ..sample }));
    }
    samples
}

fn check_source(source: &str) -> Result<(), TemplateError> {
    let is_allowed = |tag: &str| {
        let word = tag.trim_start_matches(['-', '+']).trim_start().split(|c: char| !c.is_alphabetic()).next();
        word.is_some_and(|word| ALLOWED_TAGS.contains(&word))
    };
    if source.chars().count() > MAX_CHARS {
        Err(TemplateError::Wording("is longer than 4,000 characters"))
    } else if !source.split("{%").skip(1).all(is_allowed) {
        Err(TemplateError::Wording("may use no tags but if, elif, else and endif"))
    } else {
        Ok(())
    }
}
