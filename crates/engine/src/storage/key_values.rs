//! Small values that all processes share.

use serde::Serialize;
use serde::de::DeserializeOwned;
use steadycat_store::{Db, Lock};

use super::json;
use crate::{Engine, Error, Result};

/// The default only if there is none.
pub(crate) fn read<T: DeserializeOwned + Default>(db: &mut Db, name: &str) -> Result<T> {
    decode(name, db.value(name)?.as_deref())
}

fn decode<T: DeserializeOwned + Default>(name: &str, stored: Option<&str>) -> Result<T> {
    stored.map_or(Ok(T::default()), json::decode).map_err(|_| Error::DamagedValue { name: name.into() })
}

impl Engine {
    pub fn value<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        decode(name, self.database.read(|db| db.value(name))?.as_deref())
    }

    pub fn update_value<T: Serialize + DeserializeOwned + Default, R>(
        &self,
        name: &str,
        update: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        self.database.write(Lock::KeyValues, |db| {
            let stored = db.value(name)?;
            let mut value = decode(name, stored.as_deref())?;
            let answer = update(&mut value);
            match json::encode(&value) {
                unchanged if Some(&unchanged) == stored.as_ref() => {}
                changed => db.set_value(name, &changed)?,
            }
            Ok(answer)
        })
    }
}
