//! Keeps the database current, sound and free of what it must not hold.

mod adopt;
mod alerts;
mod audit;
mod campaigns;
mod erasure;
mod grants;
mod indexer;
mod keys;
mod rebuild;
mod restore;
mod review_window;
mod tables;
mod upgrade;

pub use self::alerts::{Alert, AlertKind, AlertNotice, Alerts, Volume};
pub use self::audit::AuditEntry;
pub use self::campaigns::{CampaignEdit, CampaignVersion, EditRefusal};
pub use self::grants::{AccessRequest, Earlier, Grantor};
pub use self::keys::{KEY_PREFIX, NamedKey, Role, key_hash};
pub use self::rebuild::{Difference, Excess, Rebuilt, Repair};
pub use self::tables::{Comparison, FaultTotal, Finding};
