//! Schema, migrations and queries, for SQLite and PostgreSQL. This crate stores the rules' values without reading them.
//!
//! Calls block, so async code makes them from a thread of its own. Both databases have one writer at a time for each
//! [`Lock`], which is why replicas need no other coordinator. Speed comes from writing in batches.

mod audit;
mod checkpoint;
mod copy;
mod customers;
mod driver;
mod erasures;
mod error;
mod facts;
mod feed;
mod location;
mod migrate;
mod notes;
mod outcomes;
mod pool;
mod purchases;
mod reads;
mod recovery;
mod reports;
mod search;
mod series;
mod settings;
mod tallies;
mod tls;
mod turns;
mod wallets;

pub use audit::AuditRow;
pub use customers::{CustomerId, CustomerRow, Holder};
pub use driver::Db;
pub use erasures::ErasureRow;
pub use error::{Error, Result};
pub use facts::{EventKey, FactRow, Known, NewFact, Redelivery, Seq};
pub use feed::{ChangeRow, OutboxRow};
pub use location::{Location, LocationError};
pub use outcomes::{EventFilter, OutcomeRow, Unapplied};
pub use pool::{Lock, Store};
pub use purchases::PurchaseRow;
pub use reads::ScheduleRow;
pub use recovery::{CaseRow, CohortRow, ContactRow, MessageRow};
pub use reports::{ReportsId, WithheldCount, WithheldRow};
pub use search::{AddressedMessageRow, FailureRow};
pub use series::Point;
pub use settings::SettingsRow;
pub use tallies::Tally;
pub use wallets::{BalanceRow, LedgerRow, WalletRow};
