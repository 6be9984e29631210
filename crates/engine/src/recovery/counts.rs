//! Counts cases and messages as they are written, so that no page or scrape has to go over them.

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Case, CaseKind, EventId, MessageStatus, Time};
use steadycat_store::{CaseRow, Db};

use super::Message;
use super::report::week_of;
use crate::storage::hashes::event_key;
use crate::storage::json;
use crate::storage::series::type_label;
use crate::{Counts, Result, Series};

#[derive(Default)]
pub(super) struct CaseCounts {
    counts: Counts,
    /// Each is counted under the type of the event that opened its case, which has yet to be looked up.
    changes: Vec<(&'static str, CaseKind, Option<EventId>)>,
}

impl CaseCounts {
    pub fn count_case(&mut self, before: Option<&CaseRow>, after: Option<&CaseRow>) -> Result<()> {
        for (row, sign) in [(before, -1), (after, 1)].into_iter().filter_map(|(row, sign)| Some((row?, sign))) {
            let (environment, label) = (json::parse(&row.environment)?, format!("{}/{}", row.kind, row.standing));
            let opened_at = Time::from_millis(row.opened_at);
            self.add(Series::Cases(environment), opened_at, &label, sign);
            self.add(Series::Cents(environment), opened_at, &label, sign * row.cents);
        }
        let (was_open, is_open) = (before.is_some_and(is_open), after.is_some_and(is_open));
        let opens = before.is_none() || (is_open && !was_open);
        let closes = (opens || was_open) && !is_open;
        if let Some(row) = after.or(before).filter(|_| opens || closes) {
            let case = json::decode(&row.state)?;
            let changes = [opens.then_some("opened"), closes.then_some("closed")];
            changes.into_iter().flatten().for_each(|change| self.count_change(change, &case));
        }
        Ok(())
    }

    /// `before` is all of the case's messages, and `after` has at least those that changed.
    pub fn count_messages(&mut self, case: &Case, before: &[Message], after: &[Message], now: Time) {
        let is_news =
            |message: &&Message| !before.iter().any(|old| (&old.step, old.status) == (&message.step, message.status));
        for Message { channel, status, .. } in after.iter().filter(is_news) {
            if !matches!(status, MessageStatus::Waiting | MessageStatus::Sending) {
                self.counts.count(Series::Messages, now, &format!("{channel}/{status}"));
            }
        }
        let is_first = |statuses: &[MessageStatus]| {
            let [had, has] = [before, after].map(|all| all.iter().any(|message| statuses.contains(&message.status)));
            has && !had
        };
        if is_first(&[MessageStatus::Sent, MessageStatus::Dismissed]) {
            self.add(
                Series::Cases(case.purchase.environment),
                case.opened_at(),
                &format!("{}/contacted", case.kind),
                1,
            );
        }
        if is_first(&[MessageStatus::Skipped]) {
            self.count_change("suppressed", case);
        }
    }

    pub fn save(mut self, db: &mut Db) -> Result<()> {
        let keys =
            self.changes.iter().filter_map(|(.., opener)| Some(event_key(&opener.as_ref()?.0))).unique().collect_vec();
        let seqs = db.indexed_events(&keys)?.into_iter().map(|(_, seq)| seq);
        let types: HashMap<_, _> =
            db.facts(seqs)?.into_iter().map(|row| (EventId(row.event_id), row.type_name)).collect();
        for (change, kind, opener) in self.changes {
            let event_type = match opener.and_then(|id| types.get(&id)).map(String::as_str) {
                None => "NONE",
                Some("READ") => "READ",
                Some(name) => type_label(name),
            };
            self.counts.add(Series::CaseChanges, &format!("{change}/{kind}/{event_type}"), 1);
        }
        self.counts.save(db)
    }

    fn add(&mut self, series: Series, opened_at: Time, label: &str, change: i64) {
        self.counts.add(series, label, change);
        // Slot 0 is the total.
        if week_of(opened_at) > 0 {
            self.counts.add_to_slot(series, week_of(opened_at), label, change);
        }
    }

    fn count_change(&mut self, change: &'static str, case: &Case) {
        self.changes.push((change, case.kind, case.transitions[0].event.clone()));
    }
}

pub(super) fn is_open(row: &CaseRow) -> bool {
    is_open_standing(&row.standing)
}

pub(super) fn is_open_standing(standing: &str) -> bool {
    matches!(standing, "at_risk" | "lapsed")
}
