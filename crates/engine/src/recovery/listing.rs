//! Cases, messages and contacts, as an operator looks through them.

use steadycat_core::{Environment, UserId};
use steadycat_store::CaseRow;

use super::{Contact, CustomerCases, Message};
use crate::{Recovery, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct AddressedMessage {
    pub customer: String,
    pub kind: String,
    pub message: Message,
}

impl Recovery<'_> {
    pub fn contact(&self, user: &UserId) -> Result<Contact> {
        self.inspect(|state| {
            CustomerCases::of_user(state, user)?.map_or(Ok(Contact::default()), |it| it.contact(state.db))
        })
    }

    /// Newest first.
    pub fn latest_messages(&self, environment: Environment, limit: usize) -> Result<Vec<AddressedMessage>> {
        let rows =
            self.database.read(|db| db.latest_messages(environment.into(), self.now().millis(), limit))?.into_iter();
        rows.map(|row| Ok(AddressedMessage { customer: row.alias, kind: row.kind, message: Message::of(row.message)? }))
            .collect()
    }

    /// Of both environments, as they were last reviewed, in the order of their ids.
    pub fn cases_after(&self, id: &str, limit: usize) -> Result<Vec<CaseRow>> {
        Ok(self.database.read(|db| db.cases_after(id, limit))?)
    }
}
