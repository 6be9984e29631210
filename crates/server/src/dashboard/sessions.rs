//! Who is signed in. Replicas share it, and it holds no token that would let anyone in.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use steadycat_core::Time;
use steadycat_engine::Result;

use crate::app::App;

pub(super) const LIFETIME: Duration = Duration::from_hours(12);
pub(super) const ATTEMPT_WINDOW: Duration = Duration::from_mins(5);
/// In all: behind a proxy, a client's address is only what it claims.
const WRONG_ATTEMPTS: usize = 10;
const MAX_SESSIONS: usize = 200;
const KEY: &str = "sessions";

/// A ticket is good for one sign-in, and for nothing else.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub(super) enum Pass {
    Session,
    Ticket,
}

pub(super) enum Attempt {
    Right,
    Wrong,
    TooMany,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Sessions {
    /// When each ends and who it is, by the seal of its token.
    open: BTreeMap<String, (Time, String)>,
    wrong_attempts: Vec<Time>,
}

/// These block.
impl App {
    pub(super) fn attempt_sign_in(&self, key: &str) -> Result<Attempt> {
        let now = self.engine.now();
        let recent = |sessions: &Sessions| {
            sessions.wrong_attempts.iter().filter(|&&at| now < at + ATTEMPT_WINDOW).copied().collect()
        };
        self.engine.update_value(KEY, |sessions: &mut Sessions| {
            sessions.wrong_attempts = recent(sessions);
            if sessions.wrong_attempts.len() >= WRONG_ATTEMPTS {
                Attempt::TooMany
            } else if self.credentials.is_admin_key(key) {
                Attempt::Right
            } else {
                sessions.wrong_attempts.push(now);
                Attempt::Wrong
            }
        })
    }

    /// Returns its token, and the actor that the audit trail knows it as.
    pub(super) fn issue(&self, pass: Pass, name: &str) -> Result<(String, String)> {
        let (now, token) = (self.engine.now(), hex::encode(rand::random::<[u8; 32]>()));
        let seal = self.credentials.seal(pass.into(), &token);
        let actor = format!("{name} (session {})", &seal[..6]);
        self.engine.update_value(KEY, |sessions: &mut Sessions| {
            let mut ends: Vec<_> = sessions.open.values().map(|&(end, _)| end).collect();
            ends.sort_unstable();
            let cut_off = ends.iter().rev().nth(MAX_SESSIONS).map_or(now, |&end| end.max(now));
            sessions.open.retain(|_, (end, _)| *end > cut_off);
            sessions.open.insert(seal, (now + LIFETIME, actor.clone()));
        })?;
        Ok((token, actor))
    }

    pub(super) fn actor_of(&self, pass: Pass, token: &str) -> Result<Option<String>> {
        let session = self.engine.value::<Sessions>(KEY)?.open.remove(&self.credentials.seal(pass.into(), token));
        Ok(session.filter(|&(end, _)| self.engine.now() < end).map(|(_, actor)| actor))
    }

    /// Returns whether it was valid.
    pub(super) fn revoke(&self, pass: Pass, token: &str) -> Result<bool> {
        let seal = self.credentials.seal(pass.into(), token);
        let ended = self.engine.update_value(KEY, |sessions: &mut Sessions| sessions.open.remove(&seal))?;
        Ok(ended.is_some_and(|(end, _)| self.engine.now() < end))
    }
}
