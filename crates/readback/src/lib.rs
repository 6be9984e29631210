//! Reads RevenueCat's API within our share of its rate limits, and hands what it says to the engine as facts.

mod calls;
mod clock;
mod diagnose;
mod glance;
mod grant;
mod observe;
mod pass;
mod read;
mod temporary;
mod transact;
mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use calls::Pace;
pub use diagnose::Check;
pub use glance::Look;
pub use grant::Granted;
use parking_lot::Mutex;
pub use pass::{Pass, PassReport, Progress};
use steadycat_core::{Lists, Time, Trigger, Urgency, UserId};
use steadycat_engine::{Engine, ReadTask};
use steadycat_revenuecat::api::{ApiError, Client, Listing, Project};
use steadycat_revenuecat::objects::Attribute;

#[derive(Clone)]
pub struct Settings {
    pub project: Project,
    /// The part of each of RevenueCat's rate limits that we may use, above 0 and up to 1.
    pub share: f64,
    /// Whether the server reads customers that no fresh event has named.
    pub sweep: bool,
}

pub struct ReadBack {
    engine: Arc<Engine>,
    client: Client,
    share: f64,
    sweep: bool,
    products: tokio::sync::Mutex<read::Products>,
    health: Mutex<Health>,
    /// An answer has told RevenueCat's time.
    has_seen_date: AtomicBool,
}

/// How this process's calls have been going.
#[derive(Debug, Clone, Default)]
pub struct Health {
    pub last_success_at: Option<Time>,
    /// Cleared by the next success.
    pub last_error: Option<ApiError>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Engine(#[from] steadycat_engine::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl ReadBack {
    pub fn new(engine: Arc<Engine>, Settings { project, share, sweep }: Settings) -> Result<Self, ApiError> {
        let (products, health, has_seen_date) = Default::default();
        Ok(Self { engine, client: Client::new(project)?, share, sweep, products, health, has_seen_date })
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Reads all that RevenueCat has of a customer, ahead of any other read, and returns once it is in the state.
    /// Returns whether RevenueCat knows them. If not, they are left as they are.
    pub async fn sync(&self, user: UserId) -> Result<bool> {
        match self
            .read(&ReadTask { user, trigger: Trigger::Sync, lists: Lists::ALL, glance: None }, Urgency::Caller)
            .await
        {
            Ok(fact) => self.on_engine(move |engine| engine.record_readings(&[fact])).await.map(|_| true),
            Err(Error::Api(ApiError::Missing)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Reads a customer's purchases and attributes. Any failure is one, a 404 too: a message must then wait.
    pub async fn before_contact(&self, user: UserId) -> Result<()> {
        let task = ReadTask { user: user.clone(), trigger: Trigger::Contact, lists: Lists::PURCHASES, glance: None };
        let attributes = self.list::<Attribute>(Listing::Attributes { customer: user.as_str() }, Urgency::Event).await;
        let attributes = read::if_offered(attributes.map(Some))?.into_iter().flat_map(|listed| listed.items);
        let attributes: Vec<_> =
            attributes.map(|it| (it.name, Time::from_millis(it.updated_at), it.value.unwrap_or_default())).collect();
        let (fact, pages) = self.read_with_pages(&task, Urgency::Event).await?;
        self.on_engine(move |engine| {
            engine.recovery().refresh_contact(&user, &attributes, pages).and_then(|()| engine.record_readings(&[fact]))
        })
        .await
        .map(drop)
    }

    async fn on_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> steadycat_engine::Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        Ok(tokio::task::spawn_blocking(move || work(&engine))
            .await
            .unwrap_or(Err(steadycat_engine::Error::Panicked))?)
    }
}
