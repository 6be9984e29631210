//! `steadycat verify`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use steadycat_core::counted;

use crate::config::Config;
use crate::probe::{Besides, Probe};
use crate::receipt::{Run, ScenarioResult, Side, Status};
use crate::tree::{Provenance, script_of};
use crate::{Error, Options, Receipt, Verdict, run};

#[derive(Clone, Default, clap::Args)]
pub struct VerifyOptions {
    #[command(flatten)]
    pub common: Options,
    /// The tree under test [default: the config's folder, or the current one if only that holds the start script]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
}

pub async fn verify(options: &VerifyOptions) -> Result<Receipt, Error> {
    let probe = Probe::new(Config::load(options.common.config_path())?, &options.common, Besides::TheirControls)?;
    let folder = options.folder(&probe.config)?;
    verify_in(&folder, Provenance::of_folder(&folder).await, &probe, options).await
}

pub(crate) async fn verify_in(
    folder: &Path,
    tree: Provenance,
    probe: &Probe,
    options: &VerifyOptions,
) -> Result<Receipt, Error> {
    let run = run::run(probe, Side::Tested, folder, tree, &options.common).await?;
    let (verdict, summary) = judge(&run, probe);
    Receipt::new(verdict, summary, Some(probe), vec![run], None)
        .save(options.common.receipt.as_deref(), &options.invocation())
}

impl VerifyOptions {
    pub(crate) fn invocation(&self) -> Vec<String> {
        let mut words = self.common.invocation(&["verify"]);
        words.extend(self.dir.iter().flat_map(|dir| ["--dir".into(), dir.display().to_string()]));
        words
    }

    pub(crate) fn folder(&self, config: &Config) -> Result<PathBuf, Error> {
        let script = config.app.start.as_deref().and_then(script_of);
        let is_here_only = script.is_some_and(|script| script.exists() && !config.origin.folder.join(script).exists());
        let folder = self.dir.as_deref().unwrap_or(if is_here_only { Path::new(".") } else { &config.origin.folder });
        folder.canonicalize().map_err(Error::on("open", folder))
    }
}

fn judge(run: &Run, probe: &Probe) -> (Verdict, String) {
    let with = |status| run.scenarios.iter().filter(|result| result.status == status).collect_vec();
    let (failed, passed) = (with(Status::Failed), with(Status::Passed));
    let is_in_doubt = |result: &&ScenarioResult| {
        result.status.is_setback() || (result.status == Status::NotRun && probe.named.contains(&result.name))
    };
    if let [worst, others @ ..] = &run.causes()[..] {
        let others = (!others.is_empty()).then(|| format!(" That is the worst of {} causes.", others.len() + 1));
        let gate = failed.iter().find(|result| result.is_gate).map(|control| {
            format!(" The control {} failed, so the scenarios that rest on it were not run.", control.name)
        });
        (Verdict::Failed, [Some(format!("{worst}.")), others, gate].into_iter().flatten().collect())
    } else if let Some(halt) = &run.halted {
        (Verdict::Unproven, format!("The run was cut short, because {halt}"))
    } else if let Some(result) = run.scenarios.iter().find(is_in_doubt) {
        (Verdict::Unproven, result.doubt())
    } else if probe.named.is_empty() && passed.iter().all(|result| result.control) {
        (Verdict::Unproven, "Only the controls ran.".into())
    } else {
        let trials: usize = passed.iter().map(|result| result.trials.len()).sum();
        let (scenarios, trials) = (counted(passed.len(), "scenario"), counted(trials, "trial"));
        (Verdict::Passed, format!("{scenarios} passed, in {trials}. {}", run.left_out()))
    }
}
