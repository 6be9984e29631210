use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::Deserialize;

/// A duration as people write it: `30m`, `6h`, `3d`, `1h 30m`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Written(pub Duration);

impl TryFrom<String> for Written {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let signed = text.trim().parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let duration = signed.ok().and_then(|signed| signed.try_into().ok());
        duration.map(Self).ok_or_else(|| format!("`{text}` is not a duration such as 30m, 6h or 3d"))
    }
}

impl std::fmt::Display for Written {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seconds = self.0.as_secs();
        let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
        let (length, unit) = units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length)).unwrap_or((1, 's'));
        write!(f, "{}{unit}", seconds / length)
    }
}
