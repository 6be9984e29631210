//! Reads a webhook body. Only `id` and `type` must be sound: every other field is decoded on request, so that one odd
//! value cannot lose the event.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub const MAX_BODY_BYTES: usize = 1024 * 1024;
pub const MAX_DEPTH: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum EventType {
    BillingIssue,
    Cancellation,
    ExperimentEnrollment,
    Expiration,
    InitialPurchase,
    InvoiceIssuance,
    NonRenewingPurchase,
    PaywallCancel,
    PaywallClose,
    PaywallComponentInteracted,
    PaywallExitOffer,
    PaywallImpression,
    PriceIncreaseConsentApproved,
    PriceIncreaseConsentRequired,
    ProductChange,
    PurchaseRedeemed,
    RefundReversed,
    Renewal,
    SubscriberAlias,
    SubscriptionExtended,
    SubscriptionPaused,
    TemporaryEntitlementGrant,
    Test,
    Transfer,
    Uncancellation,
    VirtualCurrencyTransaction,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("the body is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the body is not an object with an `event` object")]
    NoEvent,
    #[error("`event.id` must be a string that is not empty")]
    NoId,
    #[error("`event.type` must be a string that is not empty")]
    NoType,
}

/// Names the field and never quotes its value, which may be personal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` must be {expected}")]
pub struct FieldError {
    pub field: &'static str,
    pub expected: &'static str,
}

pub struct Event<'a> {
    pub id: String,
    pub type_name: String,
    fields: Fields<'a>,
}

impl<'a> Event<'a> {
    pub fn parse(body: &'a str) -> Result<Self, BodyError> {
        if is_too_deep(body) {
            return Err(BodyError::TooDeep);
        }
        let envelope: Envelope = serde_json::from_str(body)
            .map_err(|error| if error.is_data() { BodyError::NoEvent } else { BodyError::NotJson(error) })?;
        let fields = envelope.event;
        let id = fields.name("id").ok_or(BodyError::NoId)?;
        let type_name = fields.name("type").ok_or(BodyError::NoType)?;
        Ok(Self { id, type_name, fields })
    }

    /// `None` for a type that this release does not know.
    pub fn known_type(&self) -> Option<EventType> {
        self.type_name.parse().ok()
    }

    /// Whether the key is there, even if it is null.
    pub fn has(&self, field: &str) -> bool {
        self.fields.get(field).is_some()
    }

    /// Of the field's JSON. Zero if it is absent.
    pub fn bytes_of(&self, field: &str) -> usize {
        self.fields.get(field).map_or(0, |raw| raw.get().len())
    }

    /// `None` if the field is absent or null.
    pub fn get<T: DeserializeOwned>(
        &self,
        field: &'static str,
        expected: &'static str,
    ) -> Result<Option<T>, FieldError> {
        let Some(raw) = self.fields.get(field) else { return Ok(None) };
        serde_json::from_str(raw.get()).map_err(|_| FieldError { field, expected })
    }

    /// A string, or the digits of a whole number: some stores' ids arrive as numbers.
    pub fn text(&self, field: &'static str) -> Result<Option<String>, FieldError> {
        match self.fields.get(field) {
            Some(raw) if raw.get() != "null" => {
                as_text(raw).map(Some).ok_or(FieldError { field, expected: "a string" })
            }
            _ => Ok(None),
        }
    }

    /// The strings in a list, passing over anything else.
    pub fn texts(&self, field: &str) -> Vec<String> {
        let items: Option<Vec<&RawValue>> = self.fields.get(field).and_then(|raw| serde_json::from_str(raw.get()).ok());
        items.into_iter().flatten().filter_map(as_text).collect()
    }

    /// Those of the named subscriber attributes that are there, each with when it was set. A null is empty.
    pub fn attributes<'n>(&self, names: &[&'n str]) -> Vec<(&'n str, Option<i64>, String)> {
        #[derive(Deserialize)]
        struct Attribute {
            value: Option<String>,
            updated_at_ms: Option<f64>,
        }
        let all: Option<Fields> =
            self.fields.get("subscriber_attributes").and_then(|raw| serde_json::from_str(raw.get()).ok());
        let attribute = |&name: &&'n str| {
            let Attribute { value, updated_at_ms } = serde_json::from_str(all.as_ref()?.get(name)?.get()).ok()?;
            Some((name, updated_at_ms.map(|millis| millis as i64), value.unwrap_or_default()))
        };
        names.iter().filter_map(attribute).collect()
    }

    pub fn millis(&self, field: &'static str) -> Result<Option<i64>, FieldError> {
        const EXPECTED: &str = "a time in milliseconds";
        match self.get::<f64>(field, EXPECTED)? {
            Some(millis) if !(0.0..1e15).contains(&millis) => Err(FieldError { field, expected: EXPECTED }),
            millis => Ok(millis.map(|millis| millis as i64)),
        }
    }
}

fn as_text(raw: &RawValue) -> Option<String> {
    let raw = raw.get();
    if raw.bytes().all(|byte| byte.is_ascii_digit()) { Some(raw.to_owned()) } else { serde_json::from_str(raw).ok() }
}

/// serde_json skips a raw value of any depth, so the limit is kept here.
fn is_too_deep(json: &str) -> bool {
    // `[` and `{` differ in one bit. Few bodies have enough of them to need the slower scan.
    if json.bytes().filter(|byte| byte | 0x20 == b'{').count() <= MAX_DEPTH {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.bytes().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// A key as bytes, because JSON allows escapes that are not valid Unicode.
#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow, with = "serde_bytes")] Cow<'a, [u8]>);

/// The members of a JSON object, with their values left undecoded.
struct Fields<'a>(Vec<(Key<'a>, &'a RawValue)>);

impl<'a> Fields<'a> {
    fn get(&self, field: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(key, _)| *key.0 == *field.as_bytes()).map(|(_, value)| *value)
    }

    /// A string that is not empty. One with a broken escape stands for itself, as written.
    fn name(&self, field: &str) -> Option<String> {
        let raw = self.get(field)?;
        as_text(raw)
            .or_else(|| raw.get().starts_with('"').then(|| raw.get().to_owned()))
            .filter(|name| !name.is_empty())
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(40);
                while let Some(member) = map.next_entry()? {
                    members.push(member);
                }
                Ok(Fields(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, bound(deserialize = "Fields<'a>: Deserialize<'de>"))]
    event: Fields<'a>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_id_and_type_must_be_sound() {
        let body = r#"{"extra":1e999,"event":{"id":"a\u0000","type":"NEW","price":1e999,"\ud800":"\ud800",
            "aliases":["x",7,null,{}],"expiration_at_ms":"soon","purchased_at_ms":1.5e12,"store":"a","store":"b"}}"#;
        let event = Event::parse(body).unwrap();
        assert_eq!((event.id.as_str(), event.known_type()), ("a\0", None));
        assert_eq!(event.texts("aliases"), ["x", "7"]);
        assert_eq!(event.millis("purchased_at_ms"), Ok(Some(1_500_000_000_000)));
        assert_eq!(event.text("store"), Ok(Some("b".into())));
        let error = event.millis("expiration_at_ms").unwrap_err();
        assert_eq!(error.to_string(), "`expiration_at_ms` must be a time in milliseconds");
    }

    #[test]
    fn refusals_name_the_cause() {
        let nested = format!(r#"{{"event":{{"id":"a","type":"T","x":{}{}}}}}"#, "[".repeat(200), "]".repeat(200));
        let cases = [
            ("", "not JSON"),
            (r#"{"event":{"id":"a","type":"T"}"#, "not JSON"),
            ("7", "`event` object"),
            (r#"{"event":null}"#, "`event` object"),
            (r#"{"event":{"type":"T"}}"#, "`event.id`"),
            (r#"{"event":{"id":"","type":"T"}}"#, "`event.id`"),
            (r#"{"event":{"id":"a","type":null}}"#, "`event.type`"),
            (&nested, "nested"),
        ];
        for (body, cause) in cases {
            let error = Event::parse(body).err().expect(body).to_string();
            assert!(error.contains(cause), "{body}: {error}");
        }
    }

    #[test]
    fn brackets_inside_strings_are_not_nesting() {
        let body = format!(r#"{{"event":{{"id":"\"{}","type":"T"}}}}"#, "[".repeat(200));
        assert!(Event::parse(&body).is_ok());
    }
}
