use std::iter;

use icu_datetime::FixedCalendarDateTimeFormatter;
use icu_datetime::fieldsets::YMD;
use icu_datetime::input::Date;
use icu_locale_core::Locale;

/// The language of the built-in templates.
pub(super) const ENGLISH: &str = "en";
const MAX_BYTES: usize = 35;

/// A language tag in the form that folders are matched by: `pt_BR` becomes `pt-br`.
pub(super) fn normalize(tag: &str) -> Option<String> {
    // POSIX and Apple append `.UTF-8` and `@calendar=…`.
    let tag = tag.trim().split(['.', '@']).next()?.replace('_', "-").to_ascii_lowercase();
    let language = tag.split('-').next()?;
    let is_tag = (2..=3).contains(&language.len())
        && tag.len() <= MAX_BYTES
        && tag.split('-').all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    is_tag.then_some(tag)
}

/// `pt-br`, then `pt`, then the default.
pub(super) fn fallbacks(tag: Option<&str>) -> impl Iterator<Item = Option<&str>> {
    iter::successors(tag, |tag| Some(tag.rsplit_once('-')?.0)).map(Some).chain([None])
}

pub(super) fn is_same_language(tag: &str, other: &str) -> bool {
    tag.split('-').next() == other.split('-').next()
}

/// With the month in words, as Unicode's CLDR has it for the tag.
pub(super) fn long_date(day: jiff::civil::Date, tag: &str) -> String {
    let written = || {
        let formatter =
            FixedCalendarDateTimeFormatter::try_new(tag.parse::<Locale>().ok()?.into(), YMD::long()).ok()?;
        let date = Date::try_new_gregorian(day.year().into(), day.month() as u8, day.day() as u8).ok()?;
        Some(formatter.format(&date).to_string())
    };
    written().unwrap_or_else(|| day.to_string())
}
