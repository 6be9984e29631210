mod proposal;
mod webhook;

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use reqwest::Url;
use secrecy::ExposeSecret;
use steadycat_channels::new_webhook_secret;
use steadycat_server::settings::{DEFAULT_FILE, Settings, TEMPLATE};
use tokio::runtime::Runtime;

use self::proposal::Proposal;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "With STEADYCAT_REVENUECAT_API_KEY and STEADYCAT_REVENUECAT_PROJECT_ID set, the file proposes \
your project's own entitlements and products.

Examples:
  steadycat init
  steadycat init --register-webhook https://steadycat.example.com")]
pub struct Args {
    /// The file to write. It is never overwritten
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FILE)]
    config: PathBuf,
    /// Also add a webhook in RevenueCat for the server at this address. If the file exists, only do that
    #[arg(long, value_name = "URL", value_parser = webhook::address)]
    register_webhook: Option<Url>,
}

pub fn run(Args { config, register_webhook }: Args) -> Result<ExitCode> {
    let runtime = Runtime::new()?;
    if register_webhook.is_none() || !config.exists() {
        let project = Settings::read_back_by_variables()?;
        let proposal = project.map(|project| runtime.block_on(Proposal::read(&project))).transpose()?;
        let text = with_fresh_secrets(TEMPLATE);
        write_new(&config, &proposal.as_ref().map_or(text.clone(), |proposal| proposal.put_into(&text)))?;
        let found = proposal.map(|proposal| proposal.summary()).unwrap_or_default();
        let steps = next_steps(&config, register_webhook.is_some());
        terminal::print(&format!(
            "Wrote {} with fresh secrets. Keep it out of version control.\n{found}\n{steps}",
            config.display()
        ))?;
    }
    if let Some(url) = register_webhook {
        terminal::print(&runtime.block_on(webhook::register(&Settings::load(Some(&config))?, &url))?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn with_fresh_secrets(template: &str) -> String {
    let fill = |line: &str| {
        line.replace("{secret}", &fresh_secret()).replace("{webhook_secret}", new_webhook_secret().expose_secret())
    };
    template.lines().map(|line| fill(line) + "\n").collect()
}

fn write_new(config: &Path, text: &str) -> Result<()> {
    let (path, mut options) = (config.display(), OpenOptions::new());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(config).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{path} exists already, and its secrets may be in use; move it away to start afresh")
        }
        written => written.with_context(|| format!("cannot write {path}")),
    }
}

fn next_steps(config: &Path, registers_webhook: bool) -> String {
    let flag = if config == DEFAULT_FILE { String::new() } else { format!(" --config {}", config.display()) };
    let webhook = if registers_webhook {
        "In RevenueCat, send the webhook a test event."
    } else {
        "In RevenueCat, add a webhook for https://YOUR-HOST/webhooks/revenuecat, with the file's
     webhook_authorization as its Authorization header, and send a test event."
    };
    format!(
        "Next:
  1. Run `steadycat serve{flag}` behind an HTTPS address.
  2. {webhook}
  3. From your backend, call GET /v1/customers/ID/entitlements/KEY with the file's api_key.
     Or fill in [feed.tables] to keep your own table, and run `steadycat compare{flag}`.
  4. Run `steadycat doctor{flag}`. It says what is missing, such as the RevenueCat key that mends lost webhooks.
"
    )
}

pub fn fresh_secret() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}
