//! Google's OAuth for service accounts: a signed JWT buys an access token that lasts about an hour.

use std::path::Path;
use std::time::Duration;

use jsonwebtoken::errors::Error as SigningError;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::Client;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use url::Url;

use super::{describe, is_identifier};
use crate::setup::{SetupError, invalid, read_setting};
use crate::{SendResult, http};

const SETTING: &str = "service_account_file";
const PEER: &str = "Google's token service";
const SCOPE: &str = "https://www.googleapis.com/auth/firebase.messaging";
const ASSERTION_LIFE_SECONDS: i64 = 3600;
const RENEWAL_MARGIN_SECONDS: i64 = 300;
/// With the 20 seconds of the request that follows, a send stays within 30.
const TIMEOUT: Duration = Duration::from_secs(9);

pub(super) struct ServiceAccount {
    pub project_id: String,
    email: String,
    key_id: Option<String>,
    key: EncodingKey,
    client: Client,
    token_url: Url,
    /// Held during an exchange, so that concurrent sends share one.
    token: Mutex<Option<AccessToken>>,
}

#[derive(Deserialize)]
struct KeyFile {
    project_id: String,
    client_email: String,
    private_key: SecretString,
    private_key_id: Option<String>,
    token_uri: Url,
}

#[derive(Deserialize)]
struct Grant {
    access_token: SecretString,
    expires_in: u32,
}

struct AccessToken {
    secret: SecretString,
    renew_at_seconds: i64,
}

impl ServiceAccount {
    pub fn load(path: &Path, token_url: Option<&Url>) -> Result<Self, SetupError> {
        let text = SecretString::from(read_setting(SETTING, path)?);
        // The parser's own message can quote the file.
        let file =
            serde_json::from_str::<KeyFile>(text.expose_secret()).ok().filter(|file| is_identifier(&file.project_id));
        let file =
            file.ok_or(invalid(SETTING, "must be JSON with project_id, client_email, private_key and token_uri"))?;
        let token_url = token_url.cloned().unwrap_or(file.token_uri);
        http::require_private("token_url", &token_url)?;
        let bad_key = |_| invalid(SETTING, "has no RSA key in private_key");
        let account = Self {
            project_id: file.project_id,
            email: file.client_email,
            key_id: file.private_key_id,
            key: EncodingKey::from_rsa_pem(file.private_key.expose_secret().as_bytes()).map_err(bad_key)?,
            client: http::client(&token_url, Client::builder())?,
            token_url,
            token: Mutex::default(),
        };
        account.assertion(0).map_err(bad_key)?;
        Ok(account)
    }

    /// Every failure is temporary: no message has left yet.
    pub async fn access_token(&self, now_seconds: i64) -> Result<SecretString, SendResult> {
        let cached_or_new = async {
            let mut cached = self.token.lock().await;
            let token = match cached.take().filter(|token| now_seconds < token.renew_at_seconds) {
                Some(token) => token,
                None => self.exchange(now_seconds).await?,
            };
            Ok(cached.insert(token).secret.clone())
        };
        let timed_out = |_| Err(SendResult::temporary(format!("{PEER} timed out")));
        tokio::time::timeout(TIMEOUT, cached_or_new).await.unwrap_or_else(timed_out)
    }

    pub fn forget(&self, refused: &SecretString) {
        // If the lock is held and the token stays, the next refusal forgets it.
        if let Ok(mut cached) = self.token.try_lock() {
            cached.take_if(|token| token.secret.expose_secret() == refused.expose_secret());
        }
    }

    async fn exchange(&self, now_seconds: i64) -> Result<AccessToken, SendResult> {
        let assertion =
            self.assertion(now_seconds).map_err(|_| SendResult::temporary("cannot sign for the service account"))?;
        let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
        let answer = http::exchange(PEER, self.client.post(self.token_url.clone()).form(&form), now_seconds)
            .await
            .map_err(|outcome| SendResult::temporary(outcome.cause().unwrap_or_default()))?;
        let Ok(Grant { access_token, expires_in }) = serde_json::from_slice(&answer.body) else {
            return Err(answer.temporary(describe(PEER, &answer, answer.json()["error"].as_str().unwrap_or_default())));
        };
        Ok(AccessToken {
            secret: access_token,
            renew_at_seconds: now_seconds + i64::from(expires_in) - RENEWAL_MARGIN_SECONDS,
        })
    }

    fn assertion(&self, now_seconds: i64) -> Result<String, SigningError> {
        let mut header = Header::new(Algorithm::RS256);
        header.kid.clone_from(&self.key_id);
        let claims = json!({
            "iss": self.email,
            "scope": SCOPE,
            "aud": self.token_url,
            "iat": now_seconds,
            "exp": now_seconds + ASSERTION_LIFE_SECONDS,
        });
        jsonwebtoken::encode(&header, &claims, &self.key)
    }
}
