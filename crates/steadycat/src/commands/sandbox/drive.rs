use std::io::{IsTerminal, stdout};

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use steadycat_core::Time;
use steadycat_engine::moment;
use steadycat_sandbox::{Action, ClockChange, Control, Environment, FaultRule};

use super::DEFAULT_PORT;
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Act as a customer of a running sandbox, and print the events that follow: as a table, or as JSON if piped
    #[command(subcommand_value_name = "ACTION", subcommand_help_heading = "Actions")]
    Act {
        user: String,
        #[command(subcommand)]
        action: Action,
        #[command(flatten)]
        sandbox: Running,
    },
    /// Show or move a running sandbox's clock
    Clock {
        #[command(flatten)]
        change: ClockChange,
        #[command(flatten)]
        sandbox: Running,
    },
    /// Print what is true of a customer
    Truth {
        user: String,
        #[arg(long, default_value_t)]
        environment: Environment,
        #[command(flatten)]
        sandbox: Running,
    },
    /// Print every webhook body so far, one a line
    Events(Running),
    /// Make the API misbehave
    Fault {
        #[command(flatten)]
        rule: FaultRule,
        #[command(flatten)]
        sandbox: Running,
    },
    /// Make the API behave again
    ClearFaults(Running),
    /// Print how often each API route has been called
    Calls(Running),
}

#[derive(clap::Args)]
pub struct Running {
    /// The port of the running sandbox
    #[arg(long, global = true, default_value_t = DEFAULT_PORT)]
    port: u16,
}

impl Running {
    fn control(&self) -> Result<Control> {
        Ok(Control::new(self.port)?)
    }
}

pub async fn run(command: Command) -> Result<()> {
    let answer = match command {
        Command::Act { user, action, sandbox } => {
            let events = sandbox.control()?.act(&user, action).await?;
            let text = if stdout().is_terminal() { summary(&events.items) } else { json_lines(&events.items) };
            return Ok(terminal::print(&text)?);
        }
        Command::Events(sandbox) => return print_all_events(&sandbox.control()?).await,
        Command::Clock { change, sandbox } => serde_json::to_value(sandbox.control()?.change_clock(&change).await?)?,
        Command::Truth { user, environment, sandbox } => sandbox.control()?.truth(&user, environment).await?,
        Command::Fault { rule, sandbox } => serde_json::to_value(sandbox.control()?.add_fault(&rule).await?)?,
        Command::ClearFaults(sandbox) => serde_json::to_value(sandbox.control()?.clear_faults().await?)?,
        Command::Calls(sandbox) => sandbox.control()?.calls().await?,
    };
    Ok(terminal::print(&format!("{answer:#}\n"))?)
}

async fn print_all_events(control: &Control) -> Result<()> {
    let mut page = control.events(0).await?;
    while !page.items.is_empty() {
        terminal::print(&json_lines(&page.items))?;
        page = control.events(page.next).await?;
    }
    Ok(())
}

fn json_lines(bodies: &[Value]) -> String {
    bodies.iter().map(|body| format!("{body}\n")).collect()
}

fn summary(bodies: &[Value]) -> String {
    if bodies.is_empty() {
        return "Done. This causes no webhook.\n".into();
    }
    let rows = bodies.iter().map(|body| {
        let event = &body["event"];
        let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
        let time = |field: &str| event[field].as_i64().map(Time::from_millis).map(moment).unwrap_or_default();
        let ids = |field: &str| event[field].as_array().into_iter().flatten().filter_map(Value::as_str).join(", ");
        let reason = event["cancel_reason"].as_str().or(event["expiration_reason"].as_str());
        let customer = match event["type"] == "TRANSFER" {
            true => format!("{} to {}", ids("transferred_from"), ids("transferred_to")),
            false => text("app_user_id"),
        };
        [
            time("event_timestamp_ms"),
            text("type") + &reason.map(|reason| format!(" ({reason})")).unwrap_or_default(),
            customer,
            text("product_id"),
            time("expiration_at_ms"),
        ]
    });
    terminal::table(["generated", "type", "customer", "product", "expires"], rows)
        + "\nPipe this command, as into `jq`, for the whole bodies.\n"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_terminal_gets_one_row_for_each_event() {
        let text = summary(&[
            json!({ "event": {
                "type": "CANCELLATION", "cancel_reason": "BILLING_ERROR", "app_user_id": "alice",
                "product_id": "pro_monthly", "event_timestamp_ms": 1_500, "expiration_at_ms": 86_400_000,
            } }),
            json!({ "event": {
                "type": "TRANSFER", "transferred_from": ["alice"], "transferred_to": ["bob"], "event_timestamp_ms": 2_000,
            } }),
        ]);
        let rows = text.lines().skip(1).take(2).map(|line| line.split_whitespace().join(" ")).collect_vec();
        let expected = [
            "1970-01-01T00:00:01Z CANCELLATION (BILLING_ERROR) alice pro_monthly 1970-01-02T00:00:00Z",
            "1970-01-01T00:00:02Z TRANSFER alice to bob",
        ];
        assert_eq!(rows, expected);
        assert!(summary(&[]).contains("no webhook"));
    }
}
