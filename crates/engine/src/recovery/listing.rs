//! Cases, messages and contacts, as an operator looks through them.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use steadycat_core::{Case, CaseKind, Environment, Time, UserId};
use steadycat_store::{AddressedMessageRow, CaseRow, Db};

use super::counts::is_open_standing;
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
            let Range { start, end } = search.narrowed(db)?;
            let before = last.as_ref().map_or((end.millis(), ""), |row| (row.opened_at, &row.key));
            db.cases_opened(filters, start.millis(), before, limit)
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

impl CaseSearch {
    /// The period, without the weeks at either end whose counts have no match. A rare filter would read all their cases.
    fn narrowed(&self, db: &mut Db) -> steadycat_store::Result<Range<Time>> {
        if self.kind.is_none() && self.standing.is_none() {
            return Ok(self.opened.clone());
        }
        let matches = |label: &str| {
            let (kind, standing) = label.split_once('/').unwrap_or_default();
            let is_wanted = |wanted| wanted == standing || (wanted == "open" && is_open_standing(standing));
            self.kind.is_none_or(|wanted| <&str>::from(wanted) == kind) && self.standing.is_none_or(is_wanted)
        };
        let points = db.points(&Series::Cases(self.environment).to_string(), 1..i64::MAX, 1)?;
        let weeks = points.iter().filter(|point| point.count > 0 && matches(&point.label)).map(|point| point.slot + 1);
        let (first, last) = weeks.minmax().into_option().unwrap_or_default();
        Ok(week_start(first).max(self.opened.start)..week_start(last + 1).min(self.opened.end))
    }
}

impl AddressedMessage {
    fn of(row: AddressedMessageRow) -> Result<Self> {
        Ok(Self { customer: row.alias, kind: row.kind, message: Message::of(row.message)? })
    }
}
