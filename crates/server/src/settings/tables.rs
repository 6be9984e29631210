//! The `[feed.tables]`.

use std::path::Path;

use serde::Deserialize;
use steadycat_core::Environment;
use steadycat_engine::{Config, Location};
use steadycat_tables::{Table, WriteStatement};

use super::host::location_in_file;
use super::{SettingsError, invalid, parse};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenTable {
    url: Option<String>,
    entitlement: String,
    currency: Option<String>,
    #[serde(default)]
    environment: Environment,
    read: Option<String>,
    write: Option<String>,
}

/// What a table takes from the other settings.
pub(super) struct Surroundings<'a> {
    pub database: &'a Location,
    pub config: &'a Config,
    pub folder: &'a Path,
    /// Its argument leaves out `STEADYCAT_`.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

impl WrittenTable {
    pub fn resolve(self, name: String, surroundings: &Surroundings<'_>) -> Result<Table, SettingsError> {
        let setting = |key: &str| format!("feed.tables.{name}.{key}");
        let variable = format!("TABLE_{}_URL", name.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_"));
        let database = match ((surroundings.variable)(&variable), self.url) {
            (Some(url), _) => parse(&format!("STEADYCAT_{variable}"), &url)?,
            (None, Some(url)) => location_in_file(&setting("url"), &url, surroundings.folder)?,
            (None, None) => surroundings.database.clone(),
        };
        let read = self.read.map(|text| parse(&setting("read"), &text)).transpose()?;
        let write: Option<WriteStatement> = self.write.map(|text| parse(&setting("write"), &text)).transpose()?;
        let currency = self.currency.or_else(|| surroundings.config.only_currency());
        if let Some(write) = write.as_ref().filter(|write| write.sets_balance()) {
            if currency.is_none() {
                return Err(invalid(&setting("currency"), "`write` has {balance}, so name the currency"));
            }
            if write.sets_access() && read.is_none() {
                let cause =
                    "`write` sets both access and {balance}, so it needs `read` to tell which rows to leave alone";
                return Err(invalid(&setting("read"), cause));
            }
        }
        Ok(Table {
            name,
            database,
            entitlement: self.entitlement,
            currency,
            environment: self.environment,
            read,
            write,
        })
    }
}
