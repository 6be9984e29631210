//! Settings: a TOML file, overridden by the environment.

mod currencies;
pub(crate) mod duration;
mod file;
mod host;
mod operations;
pub(crate) mod recovery;
mod secrets;
mod tables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use steadycat_channels::WebhookEndpoint;
use steadycat_core::{Policy, UserId};
use steadycat_engine::{Config, LocalConfig, Location};
use steadycat_revenuecat::api::{DEFAULT_ORIGIN, Project};
use steadycat_tables::Table;
use url::Url;

pub(crate) use self::duration::Written;
use self::file::File;
use self::host::Host;
pub use self::operations::Operations;
use crate::messenger::Messenger;

pub const DEFAULT_FILE: &str = "steadycat.toml";
/// The commented file that `steadycat init` fills in.
pub const TEMPLATE: &str = include_str!("template.toml");

/// It holds a whole settings file, for hosts that have no files.
const FILE_VARIABLE: &str = "STEADYCAT_SETTINGS";
const DEFAULT_SHARE: f64 = 0.5;
const DEFAULT_FEED_RETENTION: Duration = Duration::from_hours(30 * 24);
const DEFAULT_REREAD: Duration = Duration::from_hours(3 * 24);

#[derive(Clone)]
pub struct Settings {
    pub listen: String,
    pub database: Location,
    /// For another database of the same project.
    pub schema: Option<String>,
    pub webhook_secret: Vec<SecretString>,
    pub webhook_authorization: Vec<SecretString>,
    pub api_key: Vec<SecretString>,
    pub admin_key: Vec<SecretString>,
    pub engine: Config,
    pub read_back: Option<steadycat_readback::Settings>,
    pub messenger: Arc<Messenger>,
    pub operations: Operations,
    pub feed_retention: Duration,
    pub endpoints: BTreeMap<String, WebhookEndpoint>,
    pub tables: Vec<Table>,
}

/// Messages never quote a line of the file, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{}, line {line}: {cause}", path.display())]
    Syntax { path: PathBuf, line: usize, cause: String },
    #[error("{setting}: {cause}")]
    Invalid { setting: String, cause: String },
    #[error(
        "the server needs {}.\nRun `steadycat init` to write {DEFAULT_FILE} with fresh ones, or set those variables.",
        .0.join(", and ")
    )]
    MissingCredentials(Vec<&'static str>),
}

impl Settings {
    /// Reads `path`, or else the text in a variable, or else the default file if there is one. Then it reads the
    /// process's environment.
    pub fn load(path: Option<&Path>) -> Result<Self, SettingsError> {
        let variable = |name: &str| std::env::var(name).ok();
        if let Some(text) = variable(FILE_VARIABLE).filter(|text| path.is_none() && !text.trim().is_empty()) {
            return Self::resolve(File::parse(&text, Path::new(FILE_VARIABLE))?, Some(Path::new("")), variable);
        }
        let path = path.or_else(|| Some(Path::new(DEFAULT_FILE)).filter(|default| default.exists()));
        let file = path.map(File::read).transpose()?.unwrap_or_default();
        Self::resolve(file, path.and_then(Path::parent), variable)
    }

    /// For `init`, which has no file yet. `None` if no variable has a RevenueCat key.
    pub fn read_back_by_variables() -> Result<Option<steadycat_readback::Settings>, SettingsError> {
        let variable = |name: &str| std::env::var(name).ok().filter(|_| name.starts_with("STEADYCAT_REVENUECAT_"));
        Ok(Self::resolve(File::default(), None, variable)?.read_back)
    }

    /// Whatever the environment holds.
    pub fn from_file_alone(path: &Path) -> Result<Self, SettingsError> {
        Self::resolve(File::read(path)?, path.parent(), |_| None)
    }

    pub fn require_credentials(&self) -> Result<(), SettingsError> {
        let webhook = self.webhook_secret.first().or(self.webhook_authorization.first());
        let needs = [
            (webhook, "a webhook credential (STEADYCAT_WEBHOOK_SECRET or STEADYCAT_WEBHOOK_AUTHORIZATION)"),
            (self.api_key.first(), "an API key (STEADYCAT_API_KEY)"),
            (self.admin_key.first(), "an admin key (STEADYCAT_ADMIN_KEY)"),
        ];
        let missing: Vec<_> = needs.into_iter().filter(|(value, _)| value.is_none()).map(|(_, name)| name).collect();
        if missing.is_empty() { Ok(()) } else { Err(SettingsError::MissingCredentials(missing)) }
    }

    pub fn require_read_back(&self) -> Result<&steadycat_readback::Settings, SettingsError> {
        let cause = "this needs a v2 secret key, and STEADYCAT_REVENUECAT_PROJECT_ID";
        self.read_back.as_ref().ok_or_else(|| invalid("revenuecat.api_key (STEADYCAT_REVENUECAT_API_KEY)", cause))
    }

    fn resolve(
        file: File,
        folder: Option<&Path>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, SettingsError> {
        // A blank value is no value: an empty secret must never let an empty header in.
        let filled =
            |value: Option<String>| value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let host = Host { database_url: filled(variable("DATABASE_URL")), port: filled(variable("PORT")) };
        let variable = |name: &str| filled(variable(&format!("STEADYCAT_{name}")));
        let value = |name, in_file| variable(name).or(filled(in_file));
        let secret = |name, in_file| value(name, in_file).map(SecretString::from);

        let mut database = host.database(variable("DATABASE_URL"), filled(file.database_url), folder)?;
        if let Some(count) = value("MAX_CONNECTIONS", file.max_connections.map(|count| count.to_string())) {
            let setting = "max_connections (STEADYCAT_MAX_CONNECTIONS)";
            database =
                database.with_max_connections(parse(setting, &count)?).map_err(|cause| invalid(setting, cause))?;
        }
        let schema = value("SCHEMA", file.schema);
        let database = match &schema {
            Some(schema) => database.in_schema(schema).map_err(|cause| invalid("schema (STEADYCAT_SCHEMA)", cause))?,
            None => database,
        };
        let defaults = Policy::default();
        if let Some(pattern) = file.access.sandbox_testers.iter().find(|id| id.starts_with('*') || id.ends_with('*')) {
            let cause = format!("`{pattern}` would match nobody, since patterns are not supported; list each id");
            return Err(invalid("access.sandbox_testers", cause));
        }
        let testers = file.access.sandbox_testers.into_iter().map(UserId::new).collect::<Option<_>>();
        let policy = Policy {
            leeway: file.access.renewal_leeway.map_or(defaults.leeway, |leeway| leeway.0),
            sandbox_testers: testers.ok_or_else(|| invalid("access.sandbox_testers", "an id is empty or too long"))?,
            environments: file.access.environments.unwrap_or(defaults.environments),
            review: None,
        };

        let revenuecat = file.revenuecat;
        let share =
            Some(revenuecat.rate_limit_share.unwrap_or(DEFAULT_SHARE)).filter(|&share| share > 0.0 && share <= 1.0);
        let share = share.ok_or_else(|| invalid("revenuecat.rate_limit_share", "it must be above 0 and at most 1"))?;
        let reread_every =
            Some(revenuecat.reread_every.map_or(DEFAULT_REREAD, |every| every.0)).filter(|every| !every.is_zero());
        let reread_every = reread_every.ok_or_else(|| invalid("revenuecat.reread_every", "it must be above zero"))?;
        let read_back = secret("REVENUECAT_API_KEY", revenuecat.api_key).map(|key| {
            let id = value("REVENUECAT_PROJECT_ID", revenuecat.project_id).ok_or_else(|| {
                invalid("revenuecat.project_id (STEADYCAT_REVENUECAT_PROJECT_ID)", "a key needs its project's id")
            })?;
            let origin = value("REVENUECAT_URL", revenuecat.url).unwrap_or_else(|| DEFAULT_ORIGIN.into());
            let origin = private_url("revenuecat.url (STEADYCAT_REVENUECAT_URL)", &origin)?;
            Ok(steadycat_readback::Settings {
                project: Project { origin, id, key },
                share,
                sweep: revenuecat.sweep.unwrap_or(true),
            })
        });
        let read_back = read_back.transpose()?;
        let recovery = recovery::Tables {
            contact: file.contact,
            campaigns: file.campaigns,
            email: file.email,
            fcm: file.fcm,
            apns: file.apns,
            smtp_url: secret("SMTP_URL", None),
            resend_secret: secret("RESEND_SECRET", None),
            postmark_password: secret("POSTMARK_PASSWORD", None),
            public_url: value("PUBLIC_URL", file.public_url)
                .map(|url| parse("public_url (STEADYCAT_PUBLIC_URL)", &url))
                .transpose()?,
            folder: folder.unwrap_or(Path::new("")),
        };
        let (recovery, messenger) = recovery.resolve()?;
        let endpoint = |(name, table): (String, _)| {
            WebhookEndpoint::new(&table)
                .map_err(|cause| invalid(&format!("feed.endpoints.{name}"), cause))
                .map(|endpoint| (name, endpoint))
        };

        let config = Config {
            policy,
            reread_every: read_back.as_ref().map(|_| reread_every),
            currencies: currencies::resolve(file.currencies)?,
            no_credits: file.wallets.no_credits,
            recovery,
            local: LocalConfig {
                without_file: folder.is_none(),
                project: read_back.as_ref().map(|read_back| read_back.project.id.clone()),
                retired: file.wallets.retired,
            },
        };
        let surroundings = tables::Surroundings {
            database: &database,
            config: &config,
            folder: folder.unwrap_or(Path::new("")),
            variable: &variable,
        };
        let tables = file.feed.tables.into_iter().map(|(name, table)| table.resolve(name, &surroundings));
        let tables = tables.collect::<Result<_, _>>()?;

        Ok(Self {
            listen: host.listen(value("LISTEN", file.listen))?,
            database,
            schema,
            webhook_secret: file.webhook_secret.resolve(variable("WEBHOOK_SECRET")),
            webhook_authorization: file.webhook_authorization.resolve(variable("WEBHOOK_AUTHORIZATION")),
            api_key: file.api_key.resolve(variable("API_KEY")),
            admin_key: file.admin_key.resolve(variable("ADMIN_KEY")),
            engine: config,
            read_back,
            operations: Operations::resolve(
                file.alerts,
                file.retention,
                file.dashboard,
                variable("SLACK_URL"),
                &messenger,
            )?,
            messenger: Arc::new(messenger),
            feed_retention: file.feed.retention.map_or(DEFAULT_FEED_RETENTION, |retention| retention.0),
            endpoints: file.feed.endpoints.into_iter().map(endpoint).collect::<Result<_, _>>()?,
            tables,
        })
    }
}

fn parse<T: std::str::FromStr<Err: ToString>>(setting: &str, value: &str) -> Result<T, SettingsError> {
    value.parse().map_err(|cause| invalid(setting, cause))
}

/// A URL that a secret may be sent to.
fn private_url(setting: &str, value: &str) -> Result<Url, SettingsError> {
    let url: Url = parse(setting, value)?;
    let loopback = match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    };
    if url.scheme() == "https" || (url.scheme() == "http" && loopback) {
        Ok(url)
    } else {
        Err(invalid(setting, "it must be https, or http on loopback"))
    }
}

fn invalid(setting: &str, cause: impl ToString) -> SettingsError {
    SettingsError::Invalid { setting: setting.into(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn resolve(text: &str, variables: &[(&str, &str)]) -> Result<Settings, SettingsError> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Settings::resolve(File::parse(text, Path::new("a.toml"))?, Some(Path::new("/etc/app")), variable)
    }

    #[test]
    fn the_environment_overrides_the_file_and_blank_is_unset() {
        let text = "api_key = 'file'\nadmin_key = 'file'\nwebhook_secret = ' '\ndatabase_url = 'sqlite://data.db'";
        let settings = resolve(text, &[("STEADYCAT_API_KEY", "variable\n"), ("STEADYCAT_ADMIN_KEY", "")]).unwrap();
        assert_eq!(settings.api_key[0].expose_secret(), "variable");
        assert_eq!(settings.admin_key[0].expose_secret(), "file");
        assert_eq!(settings.database.to_string(), "SQLite file /etc/app/data.db");
        let error = settings.require_credentials().unwrap_err().to_string();
        assert!(error.contains("STEADYCAT_WEBHOOK_SECRET") && error.contains("steadycat init"), "{error}");
    }

    #[test]
    fn a_credential_may_be_a_list() {
        let variables = [("STEADYCAT_ADMIN_KEY", r#"["old", "new"]"#), ("STEADYCAT_WEBHOOK_SECRET", "[a,b")];
        let settings = resolve("api_key = ['old', ' ', 'new']", &variables).unwrap();
        let lists = [&settings.api_key, &settings.admin_key, &settings.webhook_secret];
        let lists = lists.map(|list| list.iter().map(ExposeSecret::expose_secret).collect::<Vec<_>>());
        assert_eq!(lists, [vec!["old", "new"], vec!["old", "new"], vec!["[a,b"]]);
    }

    #[test]
    fn the_hosts_variables_count_only_where_nothing_is_set() {
        let host = [("DATABASE_URL", "postgres://u@db.example/app"), ("PORT", "3000")];
        let place = |text| resolve(text, &host).map(|it| format!("{} at {}", it.database, it.listen)).unwrap();
        assert_eq!(place(""), "PostgreSQL database app on db.example at 0.0.0.0:3000");
        assert_eq!(place("database_url = 'sqlite://a.db'\nlisten = '[::1]:1'"), "SQLite file /etc/app/a.db at [::1]:1");
    }

    #[test]
    fn durations_are_written_as_people_write_them() {
        for (text, minutes) in [("90m", 90), ("1h 30m", 90), ("2 days", 2880), ("1w", 10_080), ("0s", 0)] {
            let settings = resolve(&format!("[access]\nrenewal_leeway = '{text}'"), &[]).unwrap();
            assert_eq!(settings.engine.policy.leeway, Duration::from_mins(minutes), "{text}");
        }
    }

    #[test]
    fn errors_name_the_line_and_the_key_but_quote_no_secret() {
        let cases = [
            ("\nwebhook_secert = 'hunter2'", "a.toml, line 2: unknown field `webhook_secert`"),
            ("[access]\nleeway = '1h'", "line 2: unknown field `leeway`"),
            ("[access]\nrenewal_leeway = '-1h'", "line 2: `-1h` is not a duration"),
            ("[access]\nsandbox_testers = ['*']", "access.sandbox_testers: `*` would match nobody"),
            ("schema = 'a; DROP TABLE b'", "schema (STEADYCAT_SCHEMA): a schema's name has"),
            ("api_key = hunter2", "line 1"),
            ("api_key = ['hunter2', 5]", "line 1: it must be a string, or a list"),
            ("max_connections = 3", "at least 4"),
            ("[contact]\nquiet_hours = 'at night'", "contact.quiet_hours"),
            ("[campaigns.churn]\nsteps = []", "unknown variant `churn`"),
            ("[campaigns.cancelled]\nsteps = [{ after = '1h', channel = 'push', template = 'x' }]", "no template `x`"),
            ("[currencies.credits]\nproducts = { a = 0 }", "currencies.credits.products.a: the amount must be"),
            ("[currencies.credits]\nproducts = { a = { amount = 5, expire = true } }", "unknown field `expire`"),
            ("[feed.endpoints.app]\nurl = 'https://app.example'\nsecret = 'hunter2'", "feed.endpoints.app: `secret`"),
            (
                "[feed.tables.t]\nentitlement = 'pro'\nwrite = 'UPDATE t SET a = 1'",
                "feed.tables.t.write: each statement",
            ),
            ("[feed.tables.t]\nentitlement = 'pro'\nwrite = 'SET {balance} {user}'", "feed.tables.t.currency"),
            ("[feed.tables.t]\nentitlement = 'pro'\nread = 'SELECT 1; DELETE FROM t'", "it must be one query"),
            ("[feed.tables.t]\nentitlement = 'pro'\nurl = 'mysql://u:hunter2@h/x'", "feed.tables.t.url"),
            ("[revenuecat]\napi_key = 'hunter2'", "revenuecat.project_id"),
            ("[revenuecat]\napi_key = 'hunter2'\nproject_id = 'p'\nurl = 'http://rc.example'", "it must be https"),
            ("[revenuecat]\nrate_limit_share = 50", "at most 1"),
            ("database_url = 'mysql://u:hunter2@h/x'", "database_url: a database URL starts with"),
        ];
        for (text, expected) in cases {
            let error = resolve(text, &[]).err().expect(text).to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_template_has_campaigns_to_switch_on_and_none_writes_within_half_an_hour() {
        let campaigns = TEMPLATE[TEMPLATE.find("# [campaigns.").unwrap()..].replace("# ", "");
        let campaigns = resolve(&campaigns, &[]).unwrap().engine.recovery.campaigns;
        assert_eq!(campaigns.len(), 4);
        assert!(campaigns.values().flat_map(|it| it.steps()).all(|(_, step)| step.after >= Duration::from_mins(30)));
        assert!(resolve(TEMPLATE, &[]).unwrap().engine.recovery.campaigns.is_empty());
    }

    #[test]
    fn the_template_shows_the_defaults() {
        assert_eq!(resolve(TEMPLATE, &[]).unwrap().engine.policy, Policy::default());
    }
}
