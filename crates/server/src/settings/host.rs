//! Where the database is and where to listen, by the settings or else by what the host provides.

use std::path::Path;

use steadycat_engine::Location;

use super::{SettingsError, invalid, parse};

const DEFAULT_SQLITE_FILE: &str = "steadycat.db";

/// The variables that hosts such as Fly, Railway and Render set.
pub(super) struct Host {
    pub database_url: Option<String>,
    pub port: Option<String>,
}

impl Host {
    /// `folder` is that of the settings file.
    pub fn database(
        &self,
        variable: Option<String>,
        in_file: Option<String>,
        folder: Option<&Path>,
    ) -> Result<Location, SettingsError> {
        match (variable, in_file, &self.database_url) {
            (Some(url), ..) => parse("STEADYCAT_DATABASE_URL", &url),
            (None, Some(url), _) => location_in_file("database_url", &url, folder.unwrap_or(Path::new(""))),
            // Whoever has been using the default file goes on with it.
            (None, None, Some(url)) if !Path::new(DEFAULT_SQLITE_FILE).exists() => url.parse().map_err(|cause| {
                invalid("DATABASE_URL", format!("{cause}; to use another database, set STEADYCAT_DATABASE_URL"))
            }),
            (None, None, _) => Ok(Location::Sqlite(DEFAULT_SQLITE_FILE.into())),
        }
    }

    pub fn listen(&self, set: Option<String>) -> Result<String, SettingsError> {
        match (set, &self.port) {
            (Some(address), _) => Ok(address),
            // The host's proxy comes from outside the container.
            (None, Some(port)) => Ok(format!("0.0.0.0:{}", parse::<u16>("PORT", port)?)),
            (None, None) => Ok("127.0.0.1:8080".into()),
        }
    }
}

/// A path in the file is relative to the file, so that every command finds the same database.
pub(super) fn location_in_file(setting: &str, url: &str, folder: &Path) -> Result<Location, SettingsError> {
    Ok(match parse(setting, url)? {
        Location::Sqlite(path) => Location::Sqlite(folder.join(path)),
        server => server,
    })
}
