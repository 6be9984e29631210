use std::path::PathBuf;

use anyhow::Result;
use reqwest::Url;
use steadycat_sandbox::{
    ApiConfig, App, AppConfig, Clock, Interval, Sandbox, Scenario, Server, Workflow, World, fresh_user_id,
};

use super::{DEFAULT_PORT, ReadingsArg, SeedArg, WebhookCredentials, listen};
use crate::terminal;

#[derive(clap::Args)]
pub struct RunArgs {
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Use the user ids as written, without the seed after them
    #[arg(long)]
    keep_ids: bool,
    #[command(flatten)]
    seed: SeedArg,
    #[command(flatten)]
    readings: ReadingsArg,
    #[command(flatten, next_help_heading = "The app under test")]
    app: AppArgs,
}

#[derive(clap::Args)]
pub struct WorkflowArgs {
    name: Option<Workflow>,
    #[command(flatten)]
    seed: SeedArg,
    #[command(flatten, next_help_heading = "The app under test")]
    app: AppArgs,
}

#[derive(clap::Args)]
struct AppArgs {
    /// Its base URL. Each route below is a path under it, or a whole URL
    #[arg(long, value_name = "URL")]
    app: Option<Url>,
    /// Where it takes webhooks
    #[arg(long, requires = "app", value_name = "ROUTE", default_value = AppConfig::WEBHOOK)]
    webhook: String,
    /// Where a GET shows its stored entitlement as JSON
    #[arg(long, requires = "app", value_name = "ROUTE", default_value = AppConfig::READ)]
    read: String,
    /// The JSON pointer to true or false in that answer
    #[arg(long, requires = "app", default_value = AppConfig::POINTER)]
    pointer: String,
    /// Where a POST makes it ask RevenueCat about a customer
    #[arg(long, requires = "app", value_name = "ROUTE", default_value = AppConfig::SYNC)]
    sync: String,
    /// It has no sync route
    #[arg(long, conflicts_with = "sync")]
    no_sync: bool,
    /// The bearer key for the read and sync routes
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    #[command(flatten)]
    credentials: WebhookCredentials,
    /// How long it may take to arrive at the right state
    #[arg(long, value_name = "TIME", default_value_t = AppConfig::PATIENCE)]
    patience: Interval,
    /// The loopback port on which it looks for RevenueCat's API
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
}

pub async fn run_scenarios(args: RunArgs) -> Result<bool> {
    let mut scenarios: Vec<_> = args.files.iter().map(|path| Scenario::load(path)).collect::<Result<_, _>>()?;
    scenarios.iter_mut().for_each(|scenario| scenario.readings.extend_from_slice(&args.readings.choices));
    let (sandbox, _server, app) = args.app.set_up().await?;
    let (first_seed, mut all_passed) = (args.seed.or_fresh(), true);
    for (scenario, number) in scenarios.iter().zip(0..) {
        let seed = first_seed.wrapping_add(number);
        let user_id = |name: &str| if args.keep_ids { name.into() } else { fresh_user_id(name, seed) };
        let report = scenario.play(seed, user_id)?.run(&sandbox, app.as_ref()).await;
        terminal::print(&format!("{report}\n"))?;
        all_passed &= report.passed();
    }
    Ok(all_passed)
}

pub async fn run_workflow(args: WorkflowArgs) -> Result<bool> {
    let Some(workflow) = args.name else {
        for workflow in Workflow::ALL {
            terminal::print(&format!("{}\n  {}\n", workflow.name(), workflow.description()))?;
        }
        return Ok(true);
    };
    let (sandbox, server, app) = args.app.set_up().await?;
    let report = workflow.run(&sandbox, &server, app.as_ref(), args.seed.or_fresh()).await?;
    terminal::print(&format!("{report}\n"))?;
    Ok(report.passed())
}

impl AppArgs {
    async fn set_up(self) -> Result<(Sandbox, Server, Option<App>)> {
        let config = self.app.map(|base| AppConfig {
            base,
            webhook: self.webhook,
            signing_secret: self.credentials.webhook_secret,
            webhook_authorization: self.credentials.webhook_authorization,
            read: self.read,
            pointer: self.pointer,
            sync: (!self.no_sync).then_some(self.sync),
            api_key: self.api_key,
            allow_remote: self.credentials.allow_remote,
            patience: self.patience,
        });
        let app = config.map(App::new).transpose()?;
        let sandbox = Sandbox::new(World::new(0, Clock::REAL_TIME), ApiConfig::default());
        // With no app, nobody needs to know the port.
        let server = listen(&sandbox, if app.is_some() { self.port } else { 0 }).await?;
        Ok((sandbox, server, app))
    }
}
