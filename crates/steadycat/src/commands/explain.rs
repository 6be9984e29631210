use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use itertools::Itertools;
use steadycat_core::{Access, Environment, EventId, UserId};
use steadycat_engine::{CaseRecord, CustomerView, EventRecord, Explanation, Flag, moment, recovery_note};

use super::ConfigArg;
use crate::terminal::{self, plain, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  steadycat explain user_42
  steadycat explain '$RCAnonymousID:87c6049c58069238dce29853916d624c'")]
pub struct Args {
    /// Any app user id or alias of the customer
    id: String,
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let engine = args.config.existing_engine()?;
    let explanation = UserId::new(&args.id).map(|user| engine.queries().explain(&user)).transpose()?.flatten();
    let explanation =
        explanation.with_context(|| format!("no event names the customer `{}`; ids are case-sensitive", args.id))?;
    terminal::print(&render(&explanation))?;
    Ok(ExitCode::SUCCESS)
}

pub fn render(explanation: &Explanation) -> String {
    let Explanation { production, sandbox, timeline, ledger, cases } = explanation;
    let identity = &production.customer.identity;
    let mut text = format!("Customer {}\n", plain(identity.preferred().map_or("", UserId::as_str)));
    if identity.aliases().len() > 1 {
        let others = identity.aliases().iter().filter(|alias| Some(*alias) != identity.preferred());
        text += &format!("Also known as {}\n", plain(&others.format(", ").to_string()));
    }
    let types: HashMap<&EventId, &str> =
        timeline.iter().map(|record| (&record.id, record.type_name.as_str())).collect();
    text += &entitlements(production, &types);
    if !sandbox.holdings.entitlements.is_empty() {
        text += &entitlements(sandbox, &types);
    }
    for view in [production, sandbox].into_iter().filter(|view| view.balances.values().any(|&balance| balance != 0)) {
        let balances = view.balances.iter().map(|(currency, balance)| format!("{balance} {currency}")).join(", ");
        text += &format!("\nBalances in {}: {}\n", view.environment, plain(&balances));
    }
    if !ledger.is_empty() {
        let rows = ledger.iter().rev().map(|entry| {
            let [reference, detail] = [&entry.reference, &entry.detail].map(|text| text.clone().unwrap_or_default());
            [
                moment(entry.at),
                format!("{:+} {}", entry.amount, entry.currency),
                entry.cause.to_string(),
                reference,
                detail,
            ]
        });
        text += &format!(
            "\nLatest ledger entries in production\n{}",
            table(["effective", "amount", "cause", "of", "detail"], rows)
        );
    }
    text.extend(cases.iter().map(case));
    text += "\nTimeline, in event order. The state is the purchase's once that event had arrived.\n";
    text += &events(timeline, cases);
    for record in timeline {
        for &flag in &record.flags {
            text += &format!("\nNote: event {} {}.", plain(&record.id.0), warning(flag));
        }
    }
    text.trim_end().to_owned() + "\n"
}

fn entitlements(view: &CustomerView, types: &HashMap<&EventId, &str>) -> String {
    let heading = format!("\nEntitlements in {}, version {}", view.environment, view.version);
    if view.holdings.entitlements.is_empty() {
        return heading + ": none\n";
    }
    let rows = view.holdings.entitlements.iter().map(|(name, decision)| {
        let event_type = types.get(&decision.decided_by).unwrap_or(&"event");
        let decided_by = format!("{event_type} {}", decision.decided_by);
        [
            name.clone(),
            access(decision.access),
            decision.access.reason.to_string(),
            decided_by,
            decision.purchase.to_string(),
        ]
    });
    heading + "\n" + &table(["entitlement", "access", "reason", "decided by", "purchase"], rows)
}

fn case(CaseRecord { id, case, arm, messages, next }: &CaseRecord) -> String {
    let moves = case.transitions.iter().map(|it| {
        [
            moment(it.at),
            it.reason.to_string(),
            it.event.as_ref().map_or("the clock".into(), |event| format!("event {event}")),
        ]
    });
    let messages = messages.iter().map(|it| {
        let subject = it.subject.as_ref().map(|subject| format!("\"{subject}\""));
        [moment(it.at), format!("{} {}", it.step, it.status), it.reason.iter().chain(&subject).join(", ")]
    });
    let next = next.iter().map(|it| [moment(it.due_at), format!("{} is due", it.channel), it.template.clone()]);
    let (environment, status) = (case.purchase.environment, case.status());
    format!(
        "\nCase {id} in {environment}: {}, {status}, {}, {arm}\n{}",
        case.kind,
        case.stage,
        table(["when", "what", "why"], moves.chain(messages).chain(next).sorted())
    )
}

fn events(timeline: &[EventRecord], cases: &[CaseRecord]) -> String {
    let arrivals = timeline.iter().map(|record| record.seq).sorted().collect_vec();
    let rows = (1..).zip(timeline).map(|(order, record): (usize, _)| {
        let mut arrived = (arrivals.partition_point(|&seq| seq < record.seq) + 1).to_string();
        if record.duplicates > 0 {
            arrived += &format!(" (x{})", record.duplicates + 1);
        }
        let sandbox = if record.fact.environment() == Some(Environment::Sandbox) { " (sandbox)" } else { "" };
        let outcome = &record.outcome;
        [
            order.to_string(),
            arrived,
            record.fact.at.map_or_else(|| "unknown".into(), moment),
            format!("{}{sandbox}", record.type_name),
            record.id.to_string(),
            [Some(outcome.name()), outcome.reason()].into_iter().flatten().join(": "),
            record.narration(),
            recovery_note(cases, record),
        ]
    });
    table(["#", "arrived", "generated", "type", "event", "outcome", "resulting state", "recovery"], rows)
}

fn access(access: Access) -> String {
    match (access.active, access.expires_at) {
        (true, Some(end)) => format!("active until {}", moment(end)),
        (true, None) => "active, with no end".into(),
        (false, Some(end)) => format!("inactive since {}", moment(end)),
        (false, None) => "inactive".into(),
    }
}

fn warning(flag: Flag) -> &'static str {
    match flag {
        Flag::Uncredited => "it granted no credits, since no setting names its product",
        Flag::ConflictingDuplicate => "came again with another body, which had no effect",
        Flag::UnbelievableTime => "has a time that is missing or too far ahead, so it overrides no later event",
        Flag::AmbiguousTransfer => "names no store or environment and more than one would fit, so it moved nothing",
    }
}
