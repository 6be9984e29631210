//! Who holds each key: those in the settings, and the named ones in the database.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use parking_lot::{Mutex, RwLock};
use secrecy::{ExposeSecret, SecretString};
use steadycat_engine::{Engine, KEY_PREFIX, NamedKey, Role, key_hash};

use super::App;
use crate::problem::{Problem, ProblemKind};
use crate::settings::Settings;

/// The holder of one key.
pub(crate) struct Caller {
    /// What the audit trail calls them.
    pub name: String,
    pub role: Role,
    pub limit: Option<i64>,
    hash: String,
}

/// Keys are looked up by their hashes, so the time that it takes gives nothing away.
type Callers = HashMap<String, Arc<Caller>>;

pub(crate) struct Keyring {
    in_settings: Callers,
    /// Whoever runs the server, and so can read its settings.
    pub owner: Arc<Caller>,
    named: RwLock<Callers>,
    /// Without it, a slow reading could bring back a key that a later one found revoked.
    reading: Mutex<()>,
}

impl Keyring {
    /// The settings must have an admin key.
    pub fn new(settings: &Settings) -> Self {
        let caller = |name: &str, role, key: &SecretString| {
            Arc::new(Caller { name: name.into(), role, limit: None, hash: key_hash(key.expose_secret().as_bytes()) })
        };
        let backends = settings.api_key.iter().map(|key| caller("API key", Role::Backend, key));
        let admins: Vec<_> = settings.admin_key.iter().map(|key| caller("admin key", Role::Admin, key)).collect();
        Self {
            owner: admins[0].clone(),
            in_settings: backends.chain(admins).map(|caller| (caller.hash.clone(), caller)).collect(),
            named: RwLock::default(),
            reading: Mutex::default(),
        }
    }

    /// It blocks.
    pub fn read_named(&self, engine: &Engine) -> steadycat_engine::Result<()> {
        let _turn = self.reading.lock();
        let entry = |(name, NamedKey { role, limit, hash, .. }): (String, NamedKey)| {
            (hash.clone(), Arc::new(Caller { name, role, limit, hash }))
        };
        let named = engine.upkeep().keys()?.into_iter().map(entry).collect();
        *self.named.write() = named;
        Ok(())
    }

    pub fn all(&self) -> Vec<Arc<Caller>> {
        self.in_settings.values().chain(self.named.read().values()).cloned().collect()
    }

    fn find(&self, hash: &str) -> Option<Arc<Caller>> {
        self.in_settings.get(hash).cloned().or_else(|| self.named.read().get(hash).cloned())
    }
}

impl Caller {
    /// A digest that depends on their key, so that its end ends their sessions.
    pub fn seal(&self, purpose: &str, token: &str) -> String {
        key_hash([purpose, token, &self.hash].join("\0").as_bytes())
    }
}

impl App {
    pub async fn caller(self: &Arc<Self>, headers: &HeaderMap) -> Result<Arc<Caller>, Problem> {
        let value = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let bearer = value.split_at_checked("bearer ".len()).filter(|(it, _)| it.eq_ignore_ascii_case(b"bearer "));
        let (_, key) = bearer.ok_or(ProblemKind::WrongKey)?;
        Ok(self.holder_of(key.trim_ascii()).await?.ok_or(ProblemKind::WrongKey)?)
    }

    pub async fn holder_of(self: &Arc<Self>, key: &[u8]) -> Result<Option<Arc<Caller>>, Problem> {
        let hash = key_hash(key);
        match self.keyring.find(&hash) {
            // It may have been added a moment ago.
            None if key.starts_with(KEY_PREFIX.as_bytes()) => {
                let app = self.clone();
                self.query(move |engine| app.keyring.read_named(engine)).await?;
                Ok(self.keyring.find(&hash))
            }
            found => Ok(found),
        }
    }
}

#[cfg(test)]
mod tests {
    use steadycat_core::Amounts;

    use super::*;

    #[test]
    fn a_limit_holds_in_both_directions_for_any_amount() {
        let caller = Caller { name: "sam".into(), role: Role::Support, limit: Some(50), hash: String::new() };
        let is_allowed = |change| caller.require_within_limit(&Amounts::from([("credits".into(), change)])).is_ok();
        assert_eq!([50, -50, 51, -51, i64::MIN].map(is_allowed), [true, true, false, false, false]);
    }
}
