use std::fmt;

use serde::Deserialize;
use url::Url;

/// How the app presents itself in every message.
#[derive(Clone, Debug)]
pub struct Brand {
    pub app_name: String,
    pub postal_address: Option<String>,
    pub logo_url: Option<Url>,
    pub color: Color,
}

impl Brand {
    pub fn named(app_name: &str) -> Self {
        Self { app_name: app_name.into(), postal_address: None, logo_url: None, color: Color::default() }
    }
}

/// Red, green and blue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Color([u8; 3]);

impl Color {
    /// Black or white, whichever is easier to read on it by WCAG's measure of contrast.
    pub(super) fn contrasting(self) -> Self {
        let [red, green, blue] = self.0.map(|part| (f64::from(part) / 255.0).powf(2.2));
        let luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue;
        Self([if luminance > 0.179 { 0 } else { 255 }; 3])
    }
}

impl Default for Color {
    fn default() -> Self {
        Self([0x2b, 0x59, 0xd9])
    }
}

impl TryFrom<String> for Color {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parts = text.trim().strip_prefix('#').and_then(|digits| hex::FromHex::from_hex(digits).ok());
        parts.map(Self).ok_or("a colour is `#` and six hexadecimal digits, such as #2b59d9")
    }
}

impl fmt::Display for Color {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", hex::encode(self.0))
    }
}
