//! Small values that all processes share.

use serde::Serialize;
use serde::de::DeserializeOwned;
use steadycat_store::{Db, Lock};

use super::json;
use crate::{Engine, Error, Result};

/// The default only if there is none.
pub(crate) fn read<T: DeserializeOwned + Default>(db: &mut Db, name: &str) -> Result<T> {
    decode(name, db.note(name)?.as_deref())
}

fn decode<T: DeserializeOwned + Default>(name: &str, stored: Option<&str>) -> Result<T> {
    stored.map_or(Ok(T::default()), json::decode).map_err(|_| Error::DamagedNote { name: name.into() })
}

impl Engine {
    pub fn note<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        decode(name, self.store.read(|db| db.note(name))?.as_deref())
    }

    pub fn update_note<T: Serialize + DeserializeOwned + Default, R>(
        &self,
        name: &str,
        update: impl FnOnce(&mut T) -> R,
    ) -> Result<R> {
        self.store.write(Lock::Notes, |db| {
            let stored = db.note(name)?;
            let mut note = decode(name, stored.as_deref())?;
            let answer = update(&mut note);
            match json::encode(&note) {
                unchanged if Some(&unchanged) == stored.as_ref() => {}
                changed => db.set_note(name, &changed)?,
            }
            Ok(answer)
        })
    }
}
