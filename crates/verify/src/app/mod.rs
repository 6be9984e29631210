//! The app under test: its process, its webhook, and the hooks and observers that reach into it.

mod caller;
mod observe;
mod process;
mod services;
mod startup;
pub mod value;
mod webhook;

use std::fs::File;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustix::process::Signal;
use url::Url;

use self::caller::{Caller, parse_url};
pub use self::observe::{ObserveError, Sighting};
use self::process::Strays;
pub use self::process::{Finished, Process, Shell, tail};
use self::services::Services;
pub use self::startup::{NotUp, Port, await_ready};
use self::webhook::Webhook;
use crate::Error;
use crate::backing::Backing;
use crate::config::{Call, Config};
use crate::error::with_causes;
use crate::placeholders::{PORT, REVENUECAT_URL, USER, port_of};
use crate::provider::{Provider, WORKERD_IS_ROUTED};
use crate::sql::Purpose;

pub const POLL_EVERY: Duration = Duration::from_millis(20);
pub const BUILD_LIMIT: Duration = Duration::from_secs(30 * 60);
/// How long an app may take to shut down before it is killed.
const STOP_LIMIT: Duration = Duration::from_secs(5);
const EXCERPT_CHARACTERS: usize = 100;

pub struct App<'a> {
    pub config: &'a Config,
    pub webhook: Webhook,
    url: Url,
    caller: Caller,
    /// Without the proxy.
    build_shell: Shell,
    process: Option<Process>,
    log: File,
    strays: Strays,
    /// They outlive a restart of the app, but not the run.
    _strays_of_build: Strays,
    services: Services,
    _port: Port,
}

/// Why a run could not go on.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the build {}:\n{}", .0.ending(), .0.log)]
    Build(Finished),
    #[error("something already listens at {0}, and would be tested in place of the app")]
    PortTaken(String),
    #[error("the app did not start at {url}: {cause}")]
    DidNotStart { url: String, cause: NotUp },
    #[error("{name} did not start: {cause}\n{log}")]
    Service { name: String, cause: NotUp, log: String },
    #[error("{what} failed: {cause}")]
    SetUp { what: String, cause: String },
    #[error(
        "the app runs in workerd, which ignores proxies, so its calls would reach RevenueCat's real API. Start it with \
         `wrangler dev`, whose calls are routed to the sandbox, or give it {{revenuecat_url}} as the API's address"
    )]
    BypassesProxy,
    #[error("the app went down in the middle of it; its last output may show which event did that")]
    Died,
    #[error("hooks.{name} failed: {cause}")]
    Hook { name: &'static str, cause: String },
    #[error("cannot run a command: {0}")]
    Spawn(#[from] std::io::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Gracefully,
    Abruptly,
}

impl<'a> App<'a> {
    /// Starts nothing yet.
    pub fn new(config: &'a Config, backing: &Backing, provider: &Provider, allow_remote: bool) -> Result<Self, Error> {
        let (free_port, services) = (Port::reserve()?, Services::reserve_ports(config)?);
        let port = config.app.port.unwrap_or(free_port.number);
        let values = backing.values.clone().with(PORT, port).with(REVENUECAT_URL, provider.origin());
        let values =
            services.ports.iter().fold(values, |values, (name, port)| values.with(&port_of(name), port.number));
        let mut build_shell = backing.shell.clone();
        build_shell.env.push(("PORT".into(), port.to_string()));
        build_shell.env.extend(config.app.env.iter().map(|(name, value)| (name.clone(), values.fill(value))));
        let mut shell = build_shell.clone();
        shell.env.extend(provider.environment(&config.app.env));
        let (strays, strays_of_build) = (shell.track_strays(), build_shell.track_strays());
        let url = parse_url(&config.app.webhook, &values)?;
        Ok(Self {
            config,
            webhook: Webhook::new(url.clone(), &config.app, allow_remote)?,
            url,
            caller: Caller::new(config, shell, values, backing.database.clone(), allow_remote)?,
            build_shell,
            process: None,
            log: tempfile::tempfile().map_err(Error::doing("make a temporary file"))?,
            strays,
            _strays_of_build: strays_of_build,
            services,
            _port: free_port,
        })
    }

    pub async fn build(&self) -> Result<(), Halt> {
        let Some(command) = &self.config.app.build else { return Ok(()) };
        let finished = self.build_shell.run_logged(&self.caller.values.fill_command(command), BUILD_LIMIT).await?;
        if finished.succeeded() { Ok(()) } else { Err(Halt::Build(finished)) }
    }

    pub async fn start(&mut self) -> Result<(), Halt> {
        let config = self.config;
        if let Some(command) = &config.app.start {
            if self.is_listening().await {
                return Err(Halt::PortTaken(self.url.origin().ascii_serialization()));
            }
            self.process = Some(self.caller.shell.spawn(&self.caller.values.fill_command(command), &self.log)?);
        }
        let is_ready = || async {
            match &config.app.ready {
                Some(url) => self.caller.answers(url).await,
                None => takes_connections(&self.url).await,
            }
        };
        let outcome = await_ready(self.process.as_mut(), config.app.start_timeout, is_ready).await;
        let url = self.caller.values.fill(config.app.ready.as_ref().unwrap_or(&config.app.webhook));
        outcome.map_err(|cause| Halt::DidNotStart { url, cause })?;
        if self.bypasses_proxy() { Err(Halt::BypassesProxy) } else { Ok(()) }
    }

    pub async fn restart(&mut self, how: Stop) -> Result<(), Halt> {
        if let Some(mut process) = self.process.take() {
            let asked = Instant::now();
            process.signal(if how == Stop::Gracefully { Signal::TERM } else { Signal::KILL });
            self.run_stop_command().await;
            while how == Stop::Gracefully
                && (process.exit_status().is_none() || self.is_listening().await)
                && asked.elapsed() < STOP_LIMIT
            {
                tokio::time::sleep(POLL_EVERY).await;
            }
            drop(process);
            self.strays.kill();
            while self.is_listening().await && asked.elapsed() < 2 * STOP_LIMIT {
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
        self.hook("restart", &self.config.hooks.restart, None).await?;
        self.start().await
    }

    pub async fn hook(&self, name: &'static str, call: &Option<Call>, user: Option<&str>) -> Result<(), Halt> {
        let Some(call) = call else { return Ok(()) };
        let values = user.into_iter().fold(self.caller.values.clone(), |values, user| values.with(USER, user));
        let outcome = self.caller.call(call, &values, Purpose::Write).await;
        outcome.map(drop).map_err(|error| Halt::Hook { name, cause: with_causes(&error) })
    }

    pub async fn is_listening(&self) -> bool {
        takes_connections(&self.url).await
    }

    /// The end of what the app printed. It is stopped first, since it shares the file's position.
    pub async fn into_log(mut self) -> String {
        if let Some(_killed_on_drop) = self.process.take() {
            self.run_stop_command().await;
        }
        tail(&self.log)
    }

    fn bypasses_proxy(&self) -> bool {
        let settings = &self.config.app;
        let mut texts = settings.env.values().chain(&settings.start).chain(&settings.build);
        // The command is all that there is to go by on a system without `/proc`.
        let runs_workerd = settings.start.as_ref().is_some_and(|command| command.contains("workerd serve"))
            || self.services.strays().chain([&self.strays]).any(|strays| strays.include("workerd", WORKERD_IS_ROUTED));
        runs_workerd && !texts.any(|text| text.contains(REVENUECAT_URL))
    }

    /// The app's process group is killed next, whatever came of it.
    async fn run_stop_command(&self) {
        if let Some((command, limit)) = self.stop_command() {
            let _ = self.build_shell.run_logged(&command, limit).await;
        }
    }

    fn stop_command(&self) -> Option<(String, Duration)> {
        let settings = &self.config.app;
        Some((self.caller.values.fill_command(settings.stop.as_ref()?), settings.start_timeout.into()))
    }
}

impl Drop for App<'_> {
    fn drop(&mut self) {
        if let Some((command, limit)) = self.stop_command().filter(|_| self.process.is_some()) {
            let _ = self.build_shell.run_blocking(&command, limit);
        }
    }
}

async fn takes_connections(url: &Url) -> bool {
    let addresses = url.socket_addrs(|| None).unwrap_or_default();
    tokio::net::TcpStream::connect(addresses.as_slice()).await.is_ok()
}

/// The start of an answer, on one line.
fn excerpt(text: &str) -> String {
    let line = text.split_whitespace().join(" ");
    match line.char_indices().nth(EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
