//! Cases, messages and contacts, as an operator looks through them.

use std::collections::BTreeMap;
use std::ops::Range;

use steadycat_core::{Case, CaseKind, Environment, Time, UserId};
use steadycat_store::{AddressedMessageRow, CaseRow};

use super::report::{week_of, week_start};
use super::{Contact, CustomerCases, Message};
use crate::storage::json;
use crate::{Recovery, Result, Series};

#[derive(Debug, Clone)]
pub struct CaseSearch {
    pub environment: Environment,
    pub kind: Option<CaseKind>,
    /// `open` and `contacted` count as standings too.
    pub standing: Option<&'static str>,
    pub opened: Range<Time>,
}

/// Its counts are labelled as those of [`Series::Cases`].
#[derive(Debug, Clone)]
pub struct CaseWeek {
    pub start: Time,
    pub cases: BTreeMap<String, i64>,
    pub cents: BTreeMap<String, i64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AddressedMessage {
    pub customer: String,
    pub kind: String,
    pub message: Message,
}

impl Recovery<'_> {
    pub fn contact(&self, user: &UserId) -> Result<Contact> {
        self.inspect(|state| match CustomerCases::of_user(state, user)? {
            Some(theirs) => theirs.contact(state.db),
            None => Ok(self.stored_contact(state.db, user)?.contact()),
        })
    }

    /// Newest first.
    pub fn latest_messages(&self, environment: Environment, limit: usize) -> Result<Vec<AddressedMessage>> {
        let rows = self.database.read(|db| db.latest_messages(environment.into(), self.now().millis(), limit))?;
        rows.into_iter().map(AddressedMessage::of).collect()
    }

    /// Those that wait or are being retried, soonest first, among the next `limit` of both environments.
    pub fn held_messages(&self, environment: Environment, limit: usize) -> Result<Vec<AddressedMessage>> {
        let rows = self.database.read(|db| db.held_messages(environment.into(), limit))?;
        rows.into_iter().map(AddressedMessage::of).collect()
    }

    /// As they were last reviewed, newest first. `after` is the id of the last case of the page before.
    pub fn find_cases(&self, search: &CaseSearch, after: Option<&str>, limit: usize) -> Result<Vec<(CaseRow, Case)>> {
        let filters = [search.environment.into(), search.kind.map_or("", Into::into), search.standing.unwrap_or("")];
        let rows = self.database.snapshot(|db| {
            let last = db.cases(after)?.pop();
            let before = last.as_ref().map_or((search.opened.end.millis(), ""), |row| (row.opened_at, &row.key));
            db.cases_opened(filters, search.opened.start.millis(), before, limit)
        })?;
        rows.into_iter().map(|row| json::decode(&row.state).map(|case| (row, case))).collect()
    }

    /// The cases that opened in each of the latest weeks, of which the last is still running.
    pub fn case_weeks(&self, environment: Environment, weeks: u16) -> Result<Vec<CaseWeek>> {
        let this_week = week_of(self.now());
        let numbers = (this_week + 1 - i64::from(weeks)).max(1)..this_week + 1;
        let blank = |number| CaseWeek { start: week_start(number), cases: BTreeMap::new(), cents: BTreeMap::new() };
        let mut all: Vec<_> = numbers.clone().map(blank).collect();
        self.database.snapshot(|db| {
            for point in db.points(&Series::Cases(environment).to_string(), numbers.clone(), 1)? {
                all[point.slot as usize].cases.insert(point.label, point.count);
            }
            for point in db.points(&Series::Cents(environment).to_string(), numbers.clone(), 1)? {
                all[point.slot as usize].cents.insert(point.label, point.count);
            }
            Ok(all)
        })
    }
}

impl AddressedMessage {
    fn of(row: AddressedMessageRow) -> Result<Self> {
        Ok(Self { customer: row.alias, kind: row.kind, message: Message::of(row.message)? })
    }
}
