//! What the link at the foot of a message stands for.

use itertools::Itertools;
use steadycat_channels::UnsubscribeKey;
use steadycat_engine::{Dispatch, Engine, Suppressible, SuppressionKey};
use url::Url;

const CASE_PREFIX: &str = "case_";

pub(crate) struct Unsubscription {
    pub keys: Vec<SuppressionKey>,
    pub case_id: Option<String>,
}

/// The key of unsubscribe links lives in the database, so that links outlive a change of any other secret.
pub(crate) fn unsubscribe_key(engine: &Engine) -> steadycat_engine::Result<UnsubscribeKey> {
    let key =
        engine.update_value("unsubscribe_key", |key: &mut Option<[u8; 32]>| *key.get_or_insert_with(rand::random))?;
    Ok(UnsubscribeKey::new(&key))
}

impl Unsubscription {
    pub fn of(Dispatch { recipient, customer, case_id, .. }: &Dispatch) -> Self {
        let keys = recipient.suppression_key().into_iter().chain([Suppressible::Customer(customer).key()]);
        Self { keys: keys.collect(), case_id: Some(case_id.clone()) }
    }

    /// `None` unless the token is ours.
    pub fn from_token(token: &str, key: &UnsubscribeKey) -> Option<Self> {
        let payload = String::from_utf8(key.verify(token)?).ok()?;
        let (mut cases, keys): (Vec<_>, _) =
            payload.split(' ').map(String::from).partition(|it| it.starts_with(CASE_PREFIX));
        Some(Self { keys: keys.into_iter().map(SuppressionKey).collect(), case_id: cases.pop() })
    }

    pub fn url(&self, base: &Url, key: &UnsubscribeKey) -> Option<Url> {
        let token = key.sign(self.keys.iter().map(|key| &key.0).chain(&self.case_id).join(" ").as_bytes());
        unsubscribe_page(base, &token)
    }
}

pub(super) fn unsubscribe_page(base: &Url, token: &str) -> Option<Url> {
    format!("{}/unsubscribe/{token}", base.as_str().trim_end_matches('/')).parse().ok()
}
