use std::fmt;
use std::str::FromStr;

use lettre::Address;
use serde::Deserialize;
use url::Host;

const MAX_BYTES: usize = 254;
const APPLE_PRIVATE_RELAYS: [&str; 2] = ["privaterelay.appleid.com", "private.icloud.com"];

/// Exactly one recipient, in ASCII. It has no `Display`, and its `Debug` is blank, to keep it out of logs.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct EmailAddress(pub(super) Address);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a single plain email address, such as name@example.com")]
pub struct InvalidEmailAddress;

impl EmailAddress {
    /// The address to send to. The part before the `@` keeps its case.
    pub fn as_str(&self) -> &str {
        self.0.as_ref()
    }

    /// The key for a suppression list. Dots and `+tags` stay, because only some providers ignore them.
    pub fn normalized(&self) -> String {
        self.as_str().to_ascii_lowercase()
    }

    /// Apple gives a sender that is not registered the same bounce as a dead address, so one proves nothing there.
    pub(super) fn is_apples_relay(&self) -> bool {
        APPLE_PRIVATE_RELAYS.contains(&self.0.domain())
    }
}

impl FromStr for EmailAddress {
    type Err = InvalidEmailAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Old relays read `%` and `!` as a route to another recipient.
        let (user, domain) =
            text.trim().split_once('@').filter(|_| !text.contains(['%', '!'])).ok_or(InvalidEmailAddress)?;
        let Ok(Host::Domain(domain)) = Host::parse(domain) else { return Err(InvalidEmailAddress) };
        let is_plain = user.bytes().all(|b| b.is_ascii_alphanumeric() || b".#$&'*+-/=?^_`{|}~".contains(&b))
            && !user.contains("=?")
            && domain.bytes().all(|b| b.is_ascii_alphanumeric() || b".-".contains(&b))
            && domain.contains('.')
            && user.len() + domain.len() < MAX_BYTES;
        Address::new(user, domain).ok().filter(|_| is_plain).map(Self).ok_or(InvalidEmailAddress)
    }
}

impl TryFrom<String> for EmailAddress {
    type Error = InvalidEmailAddress;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Debug for EmailAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EmailAddress(..)")
    }
}
