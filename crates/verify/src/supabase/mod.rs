//! Supabase without Docker: an Edge Function under Deno, and a data API from Supabase Lite or the user's own stack.

mod imports;
mod tools;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::json;
use steadycat_core::counted;
use steadycat_sandbox::{EndpointError, client_for, file};
use url::Url;

use self::imports::ImportMap;
use crate::Error;
use crate::app::{BUILD_LIMIT, Halt, Port, Process, Shell, await_ready, tail};
use crate::backing::{Backing, Provided, START_LIMIT};
use crate::config::{Config, ConfigProblem, OwnStack};
use crate::error::with_causes;
use crate::placeholders::{DATABASE_URL, SUPABASE_KEY, SUPABASE_URL, quote};
use crate::sql::{Database, Lite};

pub const MIGRATIONS: &str = "supabase/migrations/*.sql";
/// The paths in the command differ for each run, so it comes in a variable. Deno needs no preload to use the proxy.
pub const START: &str = r#"unset NODE_OPTIONS; eval "$VERIFIER_FUNCTION""#;
const IMPORT_MAP: &str = "import_map.json";
const SEED: &str = "supabase/seed.sql";
const SECRET_KEY: &str = "sb_secret_steadycat";
const PUBLISHABLE_KEY: &str = "sb_publishable_steadycat";

pub struct Platform {
    /// In the tree, with the keys.
    shell: Shell,
    url: String,
    client: reqwest::Client,
    /// `None` for the user's own stack.
    lite_port: Option<Port>,
    lite: Option<Process>,
    function: Option<PathBuf>,
    scratch: PathBuf,
}

pub fn entry_of(function: &str) -> PathBuf {
    Path::new("supabase/functions").join(function).join("index.ts")
}

impl Platform {
    /// Also tells `backing` what the app needs in order to find it.
    pub fn new(config: &Config, backing: &mut Backing, allow_remote: bool) -> Result<Self, Error> {
        let (tree, own) = (backing.shell.folder.clone(), config.supabase.as_ref().and_then(|it| it.stack.as_ref()));
        let port = Port::reserve()?;
        let url = own.map_or(format!("http://127.0.0.1:{}", port.number), |own| own.url.clone());
        let parsed: Url = url.parse().map_err(|_| EndpointError::NotHttp(url.clone()))?;
        let client = client_for(&parsed, None, allow_remote)?;
        let key = own.map_or(SECRET_KEY, |own| &own.secret_key);
        let database = match own {
            Some(OwnStack { database, .. }) => {
                backing.provide(DATABASE_URL, &["SUPABASE_DB_URL"], database);
                Database::at(database, &tree, allow_remote).map_err(|problem| config.error(problem))?
            }
            None => Database::Lite(Lite { client: client.clone(), origin: url.clone() }),
        };
        backing.database = Some(database.into());
        backing.provide(SUPABASE_URL, &["SUPABASE_URL", "NEXT_PUBLIC_SUPABASE_URL"], &url);
        backing.provide(SUPABASE_KEY, &["SUPABASE_SERVICE_ROLE_KEY", "SUPABASE_SECRET_KEY"], key);
        let variables = [
            ("SUPABASE_ANON_KEY", PUBLISHABLE_KEY.into()),
            ("SUPABASE_SECRET_KEYS", json!({ "default": key }).to_string()),
            ("SUPABASE_PUBLISHABLE_KEYS", json!({ "default": PUBLISHABLE_KEY }).to_string()),
            ("DENO_NO_PACKAGE_JSON", "1".into()),
            ("DENO_NO_UPDATE_CHECK", "1".into()),
            ("DO_NOT_TRACK", "1".into()),
            ("NO_COLOR", "1".into()),
        ];
        backing.shell.env.extend(variables.map(|(name, value)| (name.into(), value)));

        let function = config.function().map(entry_of);
        if let Some(missing) = function.clone().filter(|entry| !tree.join(entry).is_file()) {
            return Err(config.error(ConfigProblem::NoFunction(missing)));
        }
        let platform = Self {
            shell: backing.shell.clone(),
            url,
            client,
            lite_port: own.is_none().then_some(port),
            lite: None,
            function: function.map(|entry| tree.join(entry)),
            scratch: backing.scratch.path().into(),
        };
        backing.shell.env.extend(platform.start_command().map(|command| ("VERIFIER_FUNCTION".into(), command)));
        Ok(platform)
    }

    pub async fn start(&mut self, migrations: &[PathBuf]) -> Result<Provided, Halt> {
        tools::install().await?;
        let mut provided = Provided::default();
        match &self.lite_port {
            Some(port) => self.lite = Some(self.start_lite(port, migrations, &mut provided).await?),
            None => provided.used.push(format!("Your own Supabase stack, at {}.", self.url)),
        }
        if let Some(entry) = &self.function {
            self.fetch_imports(entry, &mut provided).await?;
        }
        Ok(provided)
    }

    async fn start_lite(&self, port: &Port, migrations: &[PathBuf], provided: &mut Provided) -> Result<Process, Halt> {
        let set_up =
            |error: &dyn std::error::Error| Halt::SetUp { what: "Supabase Lite".into(), cause: with_causes(error) };
        let seed = Some(self.shell.folder.join(SEED)).filter(|seed| seed.exists());
        let read = |path: &PathBuf| {
            let text = file::read_text(path).map_err(|error| set_up(&error))?;
            Ok((path.file_name().unwrap_or_default().display().to_string(), text))
        };
        let scripts: Vec<_> = migrations.iter().chain(&seed).map(read).collect::<Result<_, Halt>>()?;
        let scripts_file = self.scratch.join("migrations.json");
        std::fs::write(&scripts_file, json!(scripts).to_string())?;
        let stack = tools::folder().join("stack.mjs");
        let command = format!("PORT={} exec node {} {}", port.number, word(&stack), word(&scripts_file));
        let log = tempfile::tempfile()?;
        let mut process = self.shell.spawn(&command, &log)?;
        let outcome = await_ready(Some(&mut process), START_LIMIT, || port.is_open()).await;
        outcome.map_err(|cause| Halt::Service { name: "Supabase Lite".into(), cause, log: tail(&log) })?;

        let skipped = async { self.client.get(format!("{}/steadycat/skipped", self.url)).send().await?.json().await };
        let skipped: Vec<String> = skipped.await.map_err(|error: reqwest::Error| set_up(&error))?;
        let (version, migrations) = (tools::version("@supabase/lite"), counted(migrations.len(), "migration"));
        provided.used.push(format!("Supabase Lite (@supabase/lite {version}) on PGlite, with {migrations}."));
        provided.gaps.push(
            "Races inside the database, scheduled jobs and calls from SQL: Supabase Lite runs one request at a time, \
             and neither pg_cron nor pg_net."
                .into(),
        );
        if let Some(first) = skipped.first() {
            let statements = counted(skipped.len(), "statement");
            provided.used.push(format!("It could not run {statements} of the migrations. The first is in {first}."));
            provided.gaps.push(format!("What depends on the {statements} that Supabase Lite could not run."));
        }
        Ok(process)
    }

    /// With the network open, which it is not once the function runs.
    async fn fetch_imports(&self, entry: &Path, provided: &mut Provided) -> Result<(), Halt> {
        let ImportMap { imports, redirected } = ImportMap::of(entry, &tools::folder());
        std::fs::write(self.scratch.join(IMPORT_MAP), json!({ "imports": imports }).to_string())?;
        let finished = self.shell.run_logged(&format!("{} {}", self.deno("cache"), word(entry)), BUILD_LIMIT).await?;
        if !finished.succeeded() {
            return Err(Halt::SetUp { what: "fetching the function's imports".into(), cause: finished.log });
        }
        provided.used.push(format!("The function, unchanged, under Deno {}.", tools::version("deno")));
        if !redirected.is_empty() {
            provided.used.push(format!("From npm or a stand-in: {}.", redirected.iter().unique().join(", ")));
        }
        provided
            .gaps
            .push("Supabase's gateway, which refuses RevenueCat unless the function has `verify_jwt = false`.".into());
        Ok(())
    }

    fn start_command(&self) -> Option<String> {
        let entry = Url::from_file_path(self.function.as_ref()?).ok()?;
        let runner = word(&tools::folder().join("function.mjs"));
        Some(format!("exec {} {runner} {}", self.deno("run --allow-all --cached-only"), quote(entry.as_str())))
    }

    fn deno(&self, subcommand: &str) -> String {
        let (deno, map) = (word(&tools::folder().join("node_modules/.bin/deno")), word(&self.scratch.join(IMPORT_MAP)));
        format!("{deno} {subcommand} --no-config --no-lock --no-check --node-modules-dir=none --import-map {map}")
    }
}

fn word(path: &Path) -> String {
    quote(&path.to_string_lossy())
}
