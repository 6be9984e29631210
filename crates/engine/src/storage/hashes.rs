//! The narrow keys that indexes use in place of ids. They are stored, so they must never change.

use sha2::{Digest, Sha256};
use steadycat_core::UserId;
use steadycat_store::EventKey;

pub(crate) fn event_key(id: &str) -> EventKey {
    EventKey(*Sha256::digest(id).first_chunk().expect("a digest has 32 bytes"))
}

pub(crate) fn user_hash(user: &UserId) -> i64 {
    short_hash(user.as_str())
}

pub(crate) fn short_hash(text: &str) -> i64 {
    i64::from_le_bytes(*Sha256::digest(text).first_chunk().expect("a digest has 32 bytes"))
}

#[derive(Debug, Clone, Copy)]
pub enum Suppressible<'a> {
    /// Normalised.
    Email(&'a str),
    PushToken(&'a str),
    /// Every channel that interrupts, under all their aliases.
    Customer(&'a UserId),
}

/// A hash, so that the list holds no address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SuppressionKey(pub String);

impl Suppressible<'_> {
    pub fn key(self) -> SuppressionKey {
        let (kind, value) = match self {
            Self::Email(address) => ("email:", address),
            Self::PushToken(token) => ("token:", token),
            Self::Customer(user) => ("customer:", user.as_str()),
        };
        SuppressionKey(hex::encode(&Sha256::new().chain_update(kind).chain_update(value).finalize()[..16]))
    }
}
