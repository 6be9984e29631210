//! A database belongs to one RevenueCat project. Reads of another would find its payers missing, and revoke them.

use steadycat_store::Lock;

use crate::{Engine, Error, Result};

const KEY: &str = "project";

impl Engine {
    /// Fails if this process reads another project than the database's.
    pub(crate) fn check_project(&self) -> Result<()> {
        self.database.snapshot(|db| self.compare_project(db.value(KEY)?))
    }

    /// Records this process's project as the database's, unless it has one. Call it before any read.
    pub fn claim_project(&self) -> Result<()> {
        let Some(project) = &self.own.local.project else { return Ok(()) };
        self.database.write(Lock::KeyValues, |db| match db.value(KEY)? {
            None => Ok(db.set_value(KEY, project)?),
            recorded => self.compare_project(recorded),
        })
    }

    /// For a project id that was mistyped.
    pub fn change_project(&self, project: &str) -> Result<()> {
        Ok(self.database.write(Lock::KeyValues, |db| db.set_value(KEY, project))?)
    }

    fn compare_project(&self, recorded: Option<String>) -> Result<()> {
        match recorded.zip(self.own.local.project.clone()) {
            Some((recorded, given)) if recorded != given => Err(Error::OtherProject { recorded, given }),
            _ => Ok(()),
        }
    }
}
