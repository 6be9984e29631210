//! The HTTP server and its background workers. It reaches the database only through the engine.
//!
//! `routes` and `dashboard` answer requests, and `workers` do what falls due. All three build on `app`, and no worker
//! imports a route.

mod app;
mod bodies;
mod dashboard;
mod http;
pub mod messenger;
mod problem;
mod routes;
pub mod settings;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use steadycat_engine::{Engine, expiry_warning};
use steadycat_readback::ReadBack;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::{App, Applier, Credentials};
use crate::http::listener;
use crate::problem::{Problem, ProblemKind};
use crate::settings::{Settings, SettingsError};
use crate::workers::Workers;

const SHUTDOWN_LIMIT: Duration = Duration::from_secs(13);

pub const WEBHOOKS_ONLY: &str = "Running on webhooks only: what a lost webhook or a silent login leaves wrong stays wrong. \
    Set STEADYCAT_REVENUECAT_API_KEY and STEADYCAT_REVENUECAT_PROJECT_ID to turn on read-back.";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("cannot open the {location}: {cause}")]
    Database { location: String, cause: steadycat_engine::Error },
    #[error(transparent)]
    RevenueCat(#[from] steadycat_revenuecat::api::ApiError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: std::io::Error },
}

/// A running server.
pub struct Server {
    address: SocketAddr,
    app: Arc<App>,
    stopping: CancellationToken,
    tasks: TaskTracker,
    applier: Applier,
}

/// Opens the database that the settings name, creating or migrating it. It blocks.
pub fn open_engine(settings: &Settings, clock: steadycat_engine::Clock) -> Result<Engine, StartError> {
    Engine::open(settings.database.clone(), settings.engine.clone(), clock)
        .map_err(|cause| StartError::Database { location: settings.database.to_string(), cause })
}

fn router(app: Arc<App>) -> Router {
    routes::router(&app)
        .merge(dashboard::router())
        .fallback(dashboard::unknown_address)
        .method_not_allowed_fallback(async || Problem::from(ProblemKind::MethodNotAllowed))
        .with_state(app)
}

impl Server {
    pub async fn start(settings: Settings, clock: steadycat_engine::Clock) -> Result<Self, StartError> {
        let credentials = Credentials::new(&settings)?;
        let cannot_listen = |cause| StartError::Listen { address: settings.listen.clone(), cause };
        // The port comes first, so that a second server started by mistake changes nothing before it fails.
        let listener = TcpListener::bind(&settings.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let opening = settings.clone();
        let engine = Arc::new(app::off_thread(move || open_engine(&opening, clock)).await?);
        let read_back = settings.read_back.clone().map(|it| ReadBack::new(engine.clone(), it)).transpose()?;
        // Nothing is dated before the clock is known to be right.
        if let Some(read_back) = &read_back {
            read_back.check_clock().await;
        }
        let opening = settings.clone();
        let open = move || {
            engine
                .claim_project()
                .and_then(|()| engine.upkeep().adopt_settings())
                .and_then(|()| engine.upkeep().recover_from_restore())
                .map_err(|cause| StartError::Database { location: opening.database.to_string(), cause })?;
            for product in engine.queries().sold_once().unwrap_or_default() {
                tracing::warn!("{}", expiry_warning(product));
            }
            let applier = Applier::spawn(engine.clone());
            App::new(engine, &opening, credentials, read_back, applier.waker()).map(|app| (app, applier))
        };
        let (app, applier) = app::off_thread(open).await?;

        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        Workers { app: &app, tasks: &tasks, stopping: &stopping }.spawn(settings.feed_retention);
        tasks.spawn(listener::serve(listener, router(app.clone()), stopping.clone()));
        Ok(Self { address, app, stopping, tasks, applier })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A path that signs in to the dashboard, once.
    pub async fn sign_in_path(&self) -> steadycat_engine::Result<String> {
        let app = self.app.clone();
        app::off_thread(move || dashboard::sign_in_path(&app)).await
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.app.engine
    }

    /// Stops accepting, finishes the requests under way, and applies what they stored. What a database that does not
    /// answer keeps from ending in time is left to the next start.
    pub async fn shutdown(self) {
        self.stopping.cancel();
        self.tasks.close();
        let finish = async {
            self.tasks.wait().await;
            app::off_thread(move || {
                self.applier.stop();
                // If these fail, nothing that was acknowledged is lost.
                let engine = &self.app.engine;
                let _ = (self.app.save_counts(), engine.upkeep().recover_from_restore(), engine.checkpoint());
            })
            .await;
        };
        if tokio::time::timeout(SHUTDOWN_LIMIT, finish).await.is_err() {
            tracing::warn!("stopping with work unfinished");
        }
    }
}
