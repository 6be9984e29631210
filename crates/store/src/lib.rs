//! Schema, migrations and queries, for SQLite and PostgreSQL. This crate stores the rules' values without reading them.
//!
//! Calls block, so async code makes them from a thread of its own. Both databases have one writer at a time for each
//! [`Lock`], which is why replicas need no other coordinator. Speed comes from writing in batches.

pub mod app_database;
mod audit;
mod checkpoint;
mod compressed;
mod copy;
mod customers;
mod driver;
mod erasures;
mod error;
mod event_counts;
mod feed;
mod format_1;
mod jobs;
mod key_values;
mod location;
mod log;
mod migrate;
mod outcomes;
mod pool;
mod recovery;
mod restore;
mod search;
mod series;
mod settings;
mod suppressions;
mod tls;
mod wallets;
mod withheld;

pub use audit::AuditRow;
pub use compressed::{Compressed, Dictionary};
pub use customers::{ArchiveRow, CustomerId, CustomerRow, PartId};
pub use driver::Db;
pub use erasures::ErasureRow;
pub use error::{Error, Result};
pub use event_counts::EventCount;
pub use feed::{ChangeRow, TombstoneRow};
pub use format_1::{OldCustomer, OldFact, OldLot, OldOutcome, OldRead};
pub use jobs::JobRow;
pub use location::{Location, LocationError};
pub use log::{ConfirmationRow, EventKey, FactRow, Page, Redelivery, Seq};
pub use outcomes::{EventFilter, OutcomeRow};
pub use pool::{Database, Lock};
pub use recovery::{CaseRow, CohortRow, ContactRow, MessageRow};
pub use restore::ORIGIN;
pub use search::{AddressedMessageRow, FailureRow};
pub use series::Point;
pub use settings::SettingsRow;
pub use suppressions::SuppressionRow;
pub use wallets::{LedgerRow, TransactionRow};
pub use withheld::{WithheldCount, WithheldRow};
