//! Templates. The words are written once, as plain text, and two layouts turn them into an email's text and HTML.

mod brand;
mod context;
mod error;
mod files;
mod links;
mod locale;
mod translations;
mod wording;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::{
    AutoEscape, Environment, ErrorKind, HtmlEscape, Output, State, Template, UndefinedBehavior, Value, context,
};

pub use brand::{Brand, Color};
pub use context::TemplateContext;
pub use error::TemplateError;
use files::{BODY, BUTTON, FOOTER, HTML_LAYOUT, MESSAGE, SHARED, SUBJECT, TEXT_LAYOUT, TITLE, UNSUBSCRIBE};
pub use translations::Untranslated;

use crate::text::one_line;

#[derive(Clone)]
pub struct Templates {
    environment: Environment<'static>,
    names: BTreeSet<String>,
    /// The files that the user has written. The others are built in, and in English.
    own_files: BTreeSet<String>,
    /// That of the user's files outside a locale's folder.
    language: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderedEmail {
    pub subject: String,
    pub text: String,
    pub html: String,
    /// Whether its message or a layout has a link. One that is only in the small print does not count.
    pub has_link: bool,
}

/// The short form, for push and in-app messages. It is plain text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderedNotice {
    pub title: String,
    pub body: String,
    pub button: String,
}

impl RenderedNotice {
    pub fn has_link(&self) -> bool {
        self.body.contains("://")
    }
}

impl Templates {
    /// The built-in templates, with the files in `folder` laid over them. `language` is that of the user's own words.
    pub fn load(folder: Option<&Path>, language: Option<&str>) -> Result<Self, TemplateError> {
        let tag = language.unwrap_or(locale::ENGLISH);
        let language = locale::normalize(tag).ok_or_else(|| TemplateError::NotALocale { tag: tag.into() })?;
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_formatter(print);
        // Off by default in release builds, where errors would then not name the undefined variable.
        environment.set_debug(true);
        let mut names = BTreeSet::new();
        let own = folder.map(files::read_folder).transpose()?.unwrap_or_default();
        let own_files = own.iter().map(|(file, _)| file.clone()).collect();
        for (file, source) in files::built_in().chain(own) {
            names.insert(files::owner(&file).0.to_owned());
            environment.add_template_owned(file, source)?;
        }
        names.remove(SHARED);
        let templates = Self { environment, names, own_files, language };
        // The project's tests check the built-in ones, so that no command has to wait for that.
        let is_changed = |name: &&str| templates.files_of(name).any(|file| templates.own_files.contains(file));
        templates.names().filter(is_changed).try_for_each(|name| templates.check(name))?;
        Ok(templates)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// A user's template may have an email, a notice, or both.
    pub fn has_email(&self, name: &str) -> bool {
        self.find(name, None, SUBJECT).is_ok()
    }

    pub fn has_notice(&self, name: &str) -> bool {
        self.find(name, None, TITLE).is_ok()
    }

    pub fn email(&self, name: &str, context: &TemplateContext) -> Result<RenderedEmail, TemplateError> {
        let locale = context.language_tag();
        let find = |part| self.find(name, locale.as_deref(), part);
        let variables = self.variables_for(context);
        let one = |part| find(part).and_then(|file| line(&file, &variables(&file)));
        let (subject, message, footer) = (one(SUBJECT)?, find(MESSAGE)?, find(FOOTER)?);
        let language = files::owner(message.name()).1.map(String::from);
        let words = required(&message, &variables(&message))?;
        let footer = one_line(&footer.render(variables(&footer))?);
        let variables = context! {
            subject => subject.clone(),
            paragraphs => paragraphs(&words),
            button => one(BUTTON)?,
            footer => footer.clone(),
            unsubscribe => one(UNSUBSCRIBE)?,
            language,
            ..variables(&message)
        };
        let (text, html) = (required(&find(TEXT_LAYOUT)?, &variables)?, required(&find(HTML_LAYOUT)?, &variables)?);
        let has_link =
            links::in_text(&words).next().is_some() || links::beyond_small_print(&text, &html, &footer, context);
        Ok(RenderedEmail { subject, text, html, has_link })
    }

    pub fn notice(&self, name: &str, context: &TemplateContext) -> Result<RenderedNotice, TemplateError> {
        let (locale, variables) = (context.language_tag(), self.variables_for(context));
        let render = |part| self.find(name, locale.as_deref(), part).and_then(|file| line(&file, &variables(&file)));
        Ok(RenderedNotice { title: render(TITLE)?, body: render(BODY)?, button: render(BUTTON)? })
    }

    /// Renders a template in each locale that has a file for it, with and without each optional fact.
    fn check(&self, name: &str) -> Result<(), TemplateError> {
        let has = |part| self.files_of(name).any(|file| file.ends_with(part));
        let has_notice = has(TITLE) || has(BODY);
        let has_email = has(SUBJECT) || has(MESSAGE) || !has_notice;
        let locales: BTreeSet<_> = self.files_of(name).map(|file| files::owner(file).1).collect();
        for sample in locales.into_iter().flat_map(TemplateContext::samples) {
            if has_email {
                self.email(name, &sample)?;
            }
            if has_notice {
                self.notice(name, &sample)?;
            }
        }
        Ok(())
    }

    /// A file's variables depend only on its language, which the parts of a message mostly share.
    fn variables_for(&self, context: &TemplateContext) -> impl Fn(&Template<'_, '_>) -> Value {
        let built = RefCell::new(BTreeMap::<String, Value>::new());
        move |file| {
            let language = self.language_of(file.name()).to_owned();
            built.borrow_mut().entry(language).or_insert_with_key(|language| context.variables(language)).clone()
        }
    }

    fn language_of<'a>(&'a self, file: &'a str) -> &'a str {
        let default = if self.own_files.contains(file) { self.language.as_str() } else { locale::ENGLISH };
        files::owner(file).1.unwrap_or(default)
    }

    fn files_of(&self, name: &str) -> impl Iterator<Item = &str> {
        let all = self.environment.templates().map(|(file, _)| file);
        all.filter(move |file| [name, SHARED].contains(&files::owner(file).0))
    }

    fn find(&self, name: &str, locale: Option<&str>, part: &'static str) -> Result<Template<'_, '_>, TemplateError> {
        if !self.names.contains(name) {
            return Err(TemplateError::Unknown { name: name.into() });
        }
        locale::fallbacks(locale)
            .flat_map(|locale| [name, SHARED].map(|template| files::name(template, locale, part)))
            .find_map(|file| self.environment.get_template(&file).ok())
            .ok_or_else(|| TemplateError::MissingPart { name: name.into(), part })
    }
}

fn required(file: &Template<'_, '_>, variables: &Value) -> Result<String, TemplateError> {
    match file.render(variables.clone())?.trim() {
        "" => Err(TemplateError::Empty { file: file.name().into() }),
        text => Ok(text.into()),
    }
}

fn line(file: &Template<'_, '_>, variables: &Value) -> Result<String, TemplateError> {
    required(file, variables).map(|text| one_line(&text))
}

/// As in Markdown, a blank line ends a paragraph and other line breaks are spaces.
fn paragraphs(message: &str) -> Vec<String> {
    let lines: Vec<_> = message.lines().map(str::trim).collect();
    lines.split(|line| line.is_empty()).filter(|lines| !lines.is_empty()).map(|lines| lines.join(" ")).collect()
}

fn print(output: &mut Output, state: &mut State, value: &Value) -> Result<(), minijinja::Error> {
    match value.as_str() {
        // Nobody should be greeted as "None".
        None if value.is_none() => Err(minijinja::Error::new(
            ErrorKind::UndefinedError,
            "this value can be absent, so guard it with `if` or `or`",
        )),
        // A slash needs no escape, and links read better to people and filters without one.
        Some(text) if matches!(state.auto_escape(), AutoEscape::Html) && !value.is_safe() => {
            Ok(output.write_str(&HtmlEscape(text).to_string().replace("&#x2f;", "/"))?)
        }
        _ => minijinja::escape_formatter(output, state, value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_templates_render_with_any_facts_absent() {
        let templates = Templates::load(None, None).unwrap();
        templates.names().for_each(|name| templates.check(name).unwrap());
    }
}
