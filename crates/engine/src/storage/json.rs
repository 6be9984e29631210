//! Facts and state are stored as JSON, which later releases can extend. Most of it is compressed.

use serde::Serialize;
use serde::de::DeserializeOwned;
use steadycat_store::{Compressed, Dictionary};

use crate::{Error, Result};

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only string keys")
}

pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|_| Error::DamagedState)
}

pub(crate) fn compress(value: &impl Serialize) -> Compressed {
    Compressed::new(Dictionary::Record, encode(value).as_bytes())
}

pub(crate) fn decompress<T: DeserializeOwned>(stored: &Compressed) -> Result<T> {
    let bytes = stored.decompress().map_err(|_| Error::DamagedState)?;
    decode(str::from_utf8(&bytes).map_err(|_| Error::DamagedState)?)
}

/// For a column that holds one of our own names, such as an environment.
pub(crate) fn parse<T: std::str::FromStr>(name: &str) -> Result<T> {
    name.parse().map_err(|_| Error::DamagedState)
}
