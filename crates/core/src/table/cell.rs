//! Flags, times and numbers, as apps store them and programs print them. `None` is text that is no such thing.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::Time;

/// Null, however a program prints it, is empty.
pub fn text(cell: &str) -> &str {
    let text = cell.trim();
    if matches!(text, "null" | "NULL" | "None" | "nil" | "undefined" | "\\N") { "" } else { text }
}

/// Null is false.
pub fn flag(cell: &str) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text(cell)));
    let is_true = is_any(&["true", "t", "1", "yes"]);
    (is_true || is_any(&["false", "f", "0", "no", ""])).then_some(is_true)
}

/// A time without a zone is UTC.
pub fn time(cell: &str) -> Option<Timestamp> {
    let text = text(cell);
    let naive = |time: DateTime| TimeZone::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX);
    (text.parse().ok().filter(|number: &f64| !number.is_nan()).map(since_1970))
        .or_else(|| text.parse().ok())
        .or_else(|| text.trim_end_matches(" UTC").parse().ok().map(naive))
        .or_else(|| Some(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()))
        .or_else(|| text.starts_with("9999-").then_some(Timestamp::MAX))
}

/// The same, but not what a spreadsheet has made of a time: a count of days, which gives a time before 2001, or a
/// rounded number such as `1.79941E+12`, which may be an hour off.
pub fn recent_time(cell: &str) -> Option<Time> {
    const DIGITS_OF_SECONDS: usize = 10;
    let is_rounded = |(mantissa, _): (&str, _)| mantissa.bytes().filter(u8::is_ascii_digit).count() < DIGITS_OF_SECONDS;
    let time = time(cell)?;
    let is_number = text(cell).parse::<f64>().is_ok();
    if is_number && (time.as_second() < 1_000_000_000 || cell.split_once(['e', 'E']).is_some_and(is_rounded)) {
        return None;
    }
    Some(Time::from_millis(time.as_millisecond()))
}

/// Null is zero.
pub fn number(cell: &str) -> Option<i64> {
    let number: f64 = if text(cell).is_empty() { 0.0 } else { text(cell).parse().ok()? };
    (number.fract() == 0.0).then_some(number as i64)
}

/// The unit is the one that gives a date from 1985 on; as seconds, the limit is beyond the year 9999.
fn since_1970(mut number: f64) -> Timestamp {
    const LIMIT: f64 = 5e11;
    for _finer_unit in ["milliseconds", "microseconds", "nanoseconds"] {
        if number > LIMIT {
            number /= 1000.0;
        }
    }
    Timestamp::from_second(number.max(0.0) as i64).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
#[test]
fn a_time_that_a_spreadsheet_has_spoilt_is_refused() {
    for exact in ["1799412345000", "1799412345", "1.799412345e+12", "2027-01-08 12:45:45"] {
        assert_eq!(recent_time(exact), Some(Time::from_millis(1_799_412_345_000)), "{exact}");
    }
    for spoilt in ["1.79941E+12", "1.8e9", "46395.53", " 46395 "] {
        assert_eq!(recent_time(spoilt), None, "{spoilt}");
    }
}
