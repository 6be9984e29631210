use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use reqwest::Url;
use steadycat_sandbox::{
    ApiConfig, Catalogue, Clock, Courier, DeliveryPlan, Endpoint, Interval, Lifecycles, Population, RateLimits,
    Readings, Sandbox, Sender, World, WorldConfig, relay,
};

use super::{DEFAULT_PORT, ReadingsArg, SeedArg, WebhookCredentials, listen};
use crate::terminal;

const HISTORY: Interval = Interval::days(90);

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The loopback port of the API and the control routes; 0 is any free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    #[command(flatten)]
    seed: SeedArg,
    /// A TOML file of [[product]] tables, in place of the built-in ones
    #[arg(long, value_name = "FILE")]
    catalogue: Option<PathBuf>,
    /// Start with this many random customers and 90 days of their history
    #[arg(long, value_name = "COUNT")]
    customers: Option<usize>,
    /// Start with the clock stopped this long ago, so that a history can end at the present
    #[arg(long, value_name = "TIME")]
    frozen_ago: Option<Interval>,
    #[command(flatten)]
    readings: ReadingsArg,
    /// Send a webhook for currency changes made through the API
    #[arg(long)]
    echo_api_currency: bool,
    /// Follow the CANCELLATION of a refund with an EXPIRATION
    #[arg(long)]
    expiration_after_refund: bool,
    /// Do not enforce RevenueCat's rate limits
    #[arg(long)]
    no_rate_limits: bool,
    /// Where to deliver events
    #[arg(long, value_name = "URL", help_heading = "Delivery")]
    webhook: Option<Url>,
    #[command(flatten, next_help_heading = "Delivery")]
    credentials: WebhookCredentials,
    #[command(flatten)]
    plan: DeliveryPlan,
}

pub async fn run(args: ServeArgs) -> Result<()> {
    let config = ApiConfig { rate_limits: (!args.no_rate_limits).then(RateLimits::default), ..ApiConfig::default() };
    let sandbox = Sandbox::new(world(&args)?, config.clone());
    let WebhookCredentials { webhook_secret: signing_secret, webhook_authorization: authorization, allow_remote } =
        args.credentials;
    let endpoint = args.webhook.map(|url| Endpoint { url, signing_secret, authorization, allow_remote });
    let sender = endpoint.as_ref().map(Sender::new).transpose()?;
    let server = listen(&sandbox, args.port).await?;

    let port = server.url("").port().filter(|&port| port != DEFAULT_PORT);
    let mut banner = format!(
        "A local RevenueCat is at {origin} (seed {seed}, v1 key {v1_key}). To read from it:\n  \
         STEADYCAT_REVENUECAT_URL={origin}\n  \
         STEADYCAT_REVENUECAT_PROJECT_ID={project}\n  \
         STEADYCAT_REVENUECAT_API_KEY={v2_key}\n\
         Try: steadycat sandbox act alice purchase pro_monthly{port_flag}\n",
        port_flag = port.map(|port| format!(" --port {port}")).unwrap_or_default(),
        origin = server.origin(),
        seed = sandbox.world().config().seed,
        project = config.project_id,
        v1_key = config.v1_key,
        v2_key = config.v2_key,
    );
    if !args.readings.choices.is_empty() {
        banner += &format!("Readings: {}\n", sandbox.world().config().readings.switched_on().join(","));
    }
    terminal::print(&banner)?;
    let deliver = async {
        let Some(sender) = sender else { return std::future::pending().await };
        // A reader that has gone away is no reason to stop delivering.
        relay(&sandbox, Courier::new(sender), &args.plan, |attempt| _ = writeln!(std::io::stdout(), "{attempt}")).await
    };
    tokio::select! {
        never = deliver => match never {},
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

fn world(args: &ServeArgs) -> Result<World> {
    let seed = args.seed.or_fresh();
    let mut readings = Readings::default().choose(&args.readings.choices, seed);
    readings.echo_api_currency |= args.echo_api_currency;
    readings.expiration_after_refund |= args.expiration_after_refund;
    let config = WorldConfig {
        seed,
        catalogue: args.catalogue.as_deref().map(Catalogue::load).transpose()?.unwrap_or_default(),
        readings,
    };
    let present = Clock::frozen_ago(args.frozen_ago.unwrap_or_default()).now();
    let mut world = World::with_config(config, Clock::Frozen(present - HISTORY));
    Lifecycles::new(&world, Population::of(args.customers.unwrap_or(0))).run(&mut world, HISTORY);
    if args.frozen_ago.is_none() {
        world.advance_to(jiff::Timestamp::now());
        world.run_clock();
    }
    Ok(world)
}
