use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use steadycat_channels::EmailAddress;
use steadycat_core::{Channel, Step};
use steadycat_engine::{Clock, Recipient};
use steadycat_server::messenger::{Example, Words, email_recipient};

use super::ConfigArg;
use super::init::fresh_secret;
use crate::terminal;

const NO_LINK: &str =
    "\nThis has no link, so it is sent only if RevenueCat gives the customer a management_url. Set contact.links.\n";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  steadycat template
  steadycat template billing_issue.at_risk --locale pt-BR
  steadycat template billing_issue.at_risk --email you@example.com")]
pub struct Args {
    /// Such as billing_issue.at_risk. Without it, the templates are listed
    name: Option<String>,
    /// Such as pt-BR
    #[arg(long)]
    locale: Option<String>,
    /// Where the customer pays, such as play_store or stripe [default: app_store]
    #[arg(long)]
    store: Option<String>,
    /// Print the email's HTML
    #[arg(long, requires = "name", group = "action")]
    html: bool,
    /// Send it to this address as a test
    #[arg(long, value_name = "ADDRESS", requires = "name", group = "action")]
    email: Option<EmailAddress>,
    /// Push it to this device as a test
    #[arg(long, value_name = "TOKEN", requires = "name", group = "action")]
    fcm: Option<String>,
    /// The same, through APNs
    #[arg(long, value_name = "TOKEN", requires = "name", group = "action")]
    apns: Option<String>,
    #[command(flatten)]
    config: ConfigArg,
}

#[tokio::main]
pub async fn run(args: Args) -> Result<ExitCode> {
    let messenger = args.config.settings()?.messenger;
    let templates = &messenger.templates;
    let Some(name) = &args.name else {
        terminal::print(&(templates.names().join("\n") + "\n"))?;
        return Ok(ExitCode::SUCCESS);
    };
    let example = Example::for_template(name, args.store, args.locale);
    let write = |channel| {
        let step = Step { template: Some(name.clone()), ..Step::new(Duration::ZERO, channel) };
        messenger.write_example(&step, &example)
    };
    let recipient =
        args.email.as_ref().map(email_recipient).or(args.fcm.map(Recipient::Fcm)).or(args.apns.map(Recipient::Apns));
    let text = if let Some(recipient) = recipient {
        let letter = write(if args.email.is_some() { Channel::Email } else { Channel::Push })?;
        let outcome =
            messenger.send_to(&recipient, &format!("test_{}", fresh_secret()), &letter, Clock::system().now()).await;
        if let Some(cause) = outcome.map_err(|cause| anyhow!(cause)).context("nothing was sent")?.cause() {
            bail!("it was not accepted: {cause}");
        }
        "The test message was accepted.\n".into()
    } else if args.html {
        templates.email(name, &messenger.sample(&example))?.html
    } else {
        let has_email = templates.has_email(name);
        let channels =
            [has_email.then_some(Channel::Email), (!has_email || templates.has_notice(name)).then_some(Channel::Push)];
        let show = |channel| {
            let letter = write(channel)?;
            let (subject, text) = (letter.subject(), letter.text().trim_end());
            let warning = if letter.lacks_link(example.kind, channel) { NO_LINK } else { "" };
            anyhow::Ok(match letter.words {
                Words::Email(_) => format!("Email\nSubject: {subject}\n\n{text}\n{warning}"),
                Words::Notice(_) => format!("Push and in-app\n{subject}\n{text}\n{warning}"),
            })
        };
        channels.into_iter().flatten().map(show).collect::<Result<Vec<_>>>()?.join("\n")
    };
    terminal::print(&text)?;
    Ok(ExitCode::SUCCESS)
}
