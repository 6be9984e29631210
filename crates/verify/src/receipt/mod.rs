//! What was run, what it showed, and what it did not show.

mod causes;
mod gaps;
mod junit;
mod pages;
mod results;
mod text;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::causes::Cause;
pub use self::pages::render;
pub use self::results::{Run, ScenarioResult, Side, Status, TrialResult};
pub use self::text::{indent, printable, wrap};
use crate::Error;
use crate::placeholders::quote;
use crate::probe::Probe;
use crate::prove::{OwnProbe, PinnedFile};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Passed,
    Proven,
    Failed,
    Unproven,
}

/// `Display` is the form for a terminal.
#[derive(Debug, Clone, Serialize)]
pub struct Receipt {
    pub verdict: Verdict,
    pub(crate) summary: String,
    /// Of the last run's failures, worst first.
    pub(crate) causes: Vec<Cause>,
    pub(crate) not_verified: Vec<String>,
    steadycat_version: &'static str,
    created_at: Timestamp,
    seed: Option<u64>,
    config: Option<ConfigFile>,
    pub(crate) pinned_files: Vec<PinnedFile>,
    own_probe: Option<OwnProbe>,
    /// One for `verify`. For `prove`, the old code's and then the patched code's.
    pub(crate) runs: Vec<Run>,
    #[serde(skip)]
    pub(crate) saved_in: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize)]
struct ConfigFile {
    path: String,
    sha256: String,
}

impl Verdict {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Passed | Self::Proven => 0,
            Self::Failed => 1,
            Self::Unproven => 3,
        }
    }
}

impl Receipt {
    pub(crate) fn new(
        verdict: Verdict,
        summary: String,
        probe: Option<&Probe>,
        runs: Vec<Run>,
        own_probe: Option<OwnProbe>,
    ) -> Self {
        let origin = probe.map(|probe| &probe.config.origin);
        Self {
            verdict,
            summary,
            causes: runs.last().map(Run::causes).unwrap_or_default(),
            not_verified: gaps::not_verified(probe.map(|probe| &probe.config).zip(runs.last()), own_probe.as_ref()),
            steadycat_version: env!("CARGO_PKG_VERSION"),
            created_at: Timestamp::now(),
            seed: probe.map(|probe| probe.seed),
            config: origin
                .map(|origin| ConfigFile { path: origin.path.display().to_string(), sha256: origin.sha256.clone() }),
            pinned_files: Vec::new(),
            own_probe,
            runs,
            saved_in: None,
        }
    }

    /// Without a folder, it is written only if there is a failure to replay, and then among the temporary files.
    pub(crate) fn save(mut self, folder: Option<&Path>, invocation: &[String]) -> Result<Self, Error> {
        let folder = match folder {
            Some(folder) => folder.to_owned(),
            None if self.runs.iter().all(|run| run.counterexamples().next().is_none()) => return Ok(self),
            None => {
                tempfile::TempDir::with_prefix("steadycat-").map_err(Error::doing("make a temporary folder"))?.keep()
            }
        };
        let results = self.runs.iter_mut().flat_map(|run| &mut run.scenarios);
        for failure in results.filter_map(|result| result.counterexample.as_mut()) {
            let name = failure.scenario.replace(|c: char| !c.is_alphanumeric(), "-");
            let path = folder.join("fixtures").join(format!("{name}-{}.json", &failure.fixture_sha256[..8]));
            write(&path, &failure.fixture.text())?;
            let words = invocation.iter().cloned().chain(["--replay".into(), path.display().to_string()]);
            failure.replay = Some(words.map(|word| quote(&word)).join(" "));
        }
        write(&folder.join("receipt.json"), &serde_json::to_string_pretty(&self).expect("a receipt is plain data"))?;
        write(&folder.join("receipt.md"), &pages::markdown(&self))?;
        write(&folder.join("receipt.html"), &pages::html(&self))?;
        write(&folder.join("junit.xml"), &junit::xml(&self))?;
        Ok(Self { saved_in: Some(folder), ..self })
    }
}

pub fn write(path: &Path, text: &str) -> Result<(), Error> {
    path.parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| std::fs::write(path, text))
        .map_err(Error::on("write", path))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
