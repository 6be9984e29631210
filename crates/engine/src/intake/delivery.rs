use steadycat_core::{EventId, Fact, Time};
use steadycat_revenuecat::webhook::{BodyError, Event};
use steadycat_store::{Compressed, Dictionary, EventKey, FactRow, Seq};

use super::decode;
use crate::Source;
use crate::storage::hashes::event_key;
use crate::storage::json;

/// An event that is ready to be stored. Making one needs no database, so any thread can share that work.
#[derive(Clone)]
pub struct Delivery {
    pub(super) key: EventKey,
    pub(super) source: Source,
    /// It has no place in the log yet.
    pub(crate) row: FactRow,
    pub(super) body: Option<Compressed>,
}

impl Delivery {
    pub fn parse(body: impl AsRef<[u8]>, source: Source, received_at: Time) -> Result<Self, BodyError> {
        let body = body.as_ref();
        let text = String::from_utf8_lossy(body);
        let event = Event::parse(&text)?;
        let (id, type_name) = (decode::storable(&event.id), decode::storable(&event.type_name));
        let mut delivery = Self::new(id, type_name, source, &decode::fact(&event, received_at), received_at);
        delivery.body = Some(Compressed::new(Dictionary::Webhook, body));
        Ok(delivery)
    }

    pub fn id(&self) -> EventId {
        EventId(self.row.event_id.clone())
    }

    pub(crate) fn internal(type_name: &str, fact: &Fact, received_at: Time) -> Self {
        Self::new(fresh_id(&type_name.to_lowercase()), type_name.into(), Source::Internal, fact, received_at)
    }

    fn new(event_id: String, type_name: String, source: Source, fact: &Fact, received_at: Time) -> Self {
        let key = event_key(&event_id);
        let row = FactRow {
            seq: Seq(0),
            event_id,
            type_name,
            source: <&str>::from(source).into(),
            environment: fact.environment().map(|environment| environment.to_string()),
            received_at: received_at.millis(),
            fact: json::compress(fact),
        };
        Self { key, source, row, body: None }
    }
}

/// Unique, and sorted by when it was made, which breaks ties that a coarser clock leaves.
fn fresh_id(prefix: &str) -> String {
    let micros = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    format!("{prefix}_{micros:014x}{:012x}", rand::random::<u64>() >> 16)
}
