//! `steadycat prove`: the identical probe on the old and on the patched code.

mod judge;
mod own_probe;
mod regressions;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

pub use self::own_probe::OwnProbe;
use crate::config::{Config, FILE_NAME, Via};
use crate::probe::{Besides, Probe};
use crate::receipt::{Run, Side, sha256};
use crate::run::run;
use crate::tree::{Tree, is_inside, script_of};
use crate::{Error, Options, Receipt};

#[derive(Clone, Default, clap::Args)]
pub struct ProveOptions {
    /// The old code: a folder or a git reference
    #[arg(long, value_name = "DIR|GIT_REF")]
    pub before: String,
    /// The patched code: a folder or a git reference
    #[arg(long, value_name = "DIR|GIT_REF")]
    pub after: String,
    /// With --probe, also watch the scenarios for regressions. Without it, they always are
    #[arg(long)]
    pub whole_suite: bool,
    /// Your own check, which must exit 1 on the old code and 0 on the patched. With --config, scenarios run too
    #[arg(long, value_name = "CMD")]
    pub probe: Option<String>,
    /// Another file that the check consists of, to be the same on both sides; may be repeated
    #[arg(long = "probe-file", value_name = "FILE")]
    pub probe_files: Vec<PathBuf>,
    #[command(flatten)]
    pub common: Options,
}

/// A file of the probe, which both trees were given in one version.
#[derive(Debug, Clone, Serialize)]
pub struct PinnedFile {
    pub path: PathBuf,
    pub sha256: String,
    pub taken_from: Side,
}

pub async fn prove(options: &ProveOptions) -> Result<Receipt, Error> {
    options.common.progress.say("copying both trees");
    let old = Tree::open(&options.before, &options.after).await?;
    let patched = Tree::open(&options.after, &options.before).await?;
    let invocation = options.common.invocation(&["prove", "--before", &options.before, "--after", &options.after]);
    prove_trees(&old, &patched, options, &invocation).await
}

/// `invocation` is how a fixture would be replayed.
pub(crate) async fn prove_trees(
    old: &Tree,
    patched: &Tree,
    options: &ProveOptions,
    invocation: &[String],
) -> Result<Receipt, Error> {
    let common = &options.common;
    let names_scenarios = !common.scenarios.is_empty() || common.replay.is_some();
    let uses_scenarios = options.probe.is_none() || common.config.is_some() || names_scenarios || options.whole_suite;
    let mut probe = uses_scenarios
        .then(|| Probe::new(one_config(old, patched, common)?, common, Besides::Everything))
        .transpose()?;
    let pinned = pin_files(old, patched, probe.as_ref().map(|probe| &probe.config), options)?;
    // Before anything runs, and so writes in the trees.
    let has_patch = old.differs_from(patched);

    let own_probe = match &options.probe {
        Some(command) => Some(OwnProbe::run(command, old, patched).await?),
        None => None,
    };
    let runs = match &mut probe {
        Some(probe) => run_both(probe, old, patched, common).await?,
        None => Vec::new(),
    };
    let (verdict, summary) =
        judge::judge(has_patch, own_probe.as_ref(), probe.as_ref().map(|probe| (probe, &runs[0], &runs[1])));
    let mut receipt = Receipt::new(verdict, summary, probe.as_ref(), runs, own_probe);
    receipt.pinned_files = pinned;
    receipt.save(common.receipt.as_deref(), invocation)
}

async fn run_both(probe: &mut Probe, old: &Tree, patched: &Tree, options: &Options) -> Result<Vec<Run>, Error> {
    let before = run(probe, Side::Old, old.path(), old.provenance.clone(), options).await?;
    // The shrunk plans are among neither side's usual ones, and are what the patch must answer for above all.
    let failures = before.counterexamples().map(|failure| (failure.scenario.clone(), failure.fixture.plan.clone()));
    probe.old_failures = Some(failures.collect());
    let after = run(probe, Side::Patched, patched.path(), patched.provenance.clone(), options).await?;
    Ok(vec![before, after])
}

/// The old tree's config comes first, since that is the one which the patch cannot have changed.
fn one_config(old: &Tree, patched: &Tree, options: &Options) -> Result<Config, Error> {
    let usual =
        [(old.path(), &*old.provenance.source), (Path::new("."), "."), (patched.path(), &patched.provenance.source)];
    let found = usual.into_iter().find(|(folder, _)| options.config.is_none() && folder.join(FILE_NAME).exists());
    let mut config = Config::load(&found.map_or(options.config_path().into(), |(folder, _)| folder.join(FILE_NAME)))?;
    if let Some((_, source)) = found {
        config.origin.path = Path::new(source).join(FILE_NAME);
    }
    if config.app.start.is_some() { Ok(config) } else { Err(Error::NeedsStart) }
}

/// The scripts that judge the app are the old tree's on both sides; a new one is the patched tree's on both.
fn pin_files(
    old: &Tree,
    patched: &Tree,
    config: Option<&Config>,
    options: &ProveOptions,
) -> Result<Vec<PinnedFile>, Error> {
    let observers = config.iter().flat_map(|config| config.observe.all()).filter_map(|(_, call)| match &call.via {
        Via::Command(command) => Some(command),
        _ => None,
    });
    // An observer that is a mode of the app's own program is the code under test.
    let app = config.and_then(|config| script_of(config.app.start.as_deref()?));
    let scripts = observers
        .chain(&options.probe)
        .filter_map(|command| script_of(command))
        .filter(|script| Some(script) != app.as_ref());
    let mut pinned = Vec::new();
    for path in scripts.chain(options.probe_files.clone()).unique() {
        let sides = [(Side::Old, old, patched), (Side::Patched, patched, old)];
        match sides.into_iter().find(|(_, tree, _)| is_inside(&path) && tree.path().join(&path).is_file()) {
            Some((taken_from, from, to)) => {
                let original = from.path().join(&path);
                let bytes = to
                    .put(&path, &original)
                    .and_then(|()| std::fs::read(&original))
                    .map_err(Error::on("copy", &path))?;
                pinned.push(PinnedFile { path, sha256: sha256(bytes), taken_from });
            }
            None if options.probe_files.contains(&path) => {
                return Err(Error::UnknownProbeFile(path.display().to_string()));
            }
            None => {}
        }
    }
    Ok(pinned)
}
