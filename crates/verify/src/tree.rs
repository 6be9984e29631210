//! Source trees: where they came from, and temporary copies that leave the original untouched.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use ignore::WalkBuilder;
use serde::Serialize;
use tempfile::TempDir;
use tokio::process::Command;

use crate::Error;

/// Not in git, but needed to run. A checkout gets a copy of the working folder's.
const INSTALLED: [&str; 3] = ["node_modules", ".venv", "venv"];
/// The only permission that git keeps.
const OWNER_MAY_RUN: u32 = 0o100;
const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "node", "tsx", "deno", "bun", "python", "pytest", "ruby", "php", "perl", "bats"];

#[derive(Debug, Clone, Serialize)]
pub struct Provenance {
    /// The folder or the git reference.
    pub source: String,
    pub commit: Option<String>,
    pub has_uncommitted_changes: bool,
}

/// Deleted on drop.
pub struct Tree {
    folder: TempDir,
    pub provenance: Provenance,
}

impl Provenance {
    pub async fn of_folder(folder: &Path) -> Self {
        let commit = output(git(folder).args(["rev-parse", "HEAD"])).await.ok();
        let changes = output(git(folder).args(["status", "--porcelain", "."])).await.unwrap_or_default();
        Self { source: folder.display().to_string(), commit, has_uncommitted_changes: !changes.is_empty() }
    }
}

impl Tree {
    /// A folder as it is now, or else a commit's version of the folder that it is compared with.
    pub async fn open(source: &str, other_side: &str) -> Result<Self, Error> {
        let folder = Path::new(source);
        if folder.is_dir() { Self::copy_of(folder).await } else { Self::checkout(source, Path::new(other_side)).await }
    }

    pub async fn copy_of(source: &Path) -> Result<Self, Error> {
        let tree = Self::empty(Provenance::of_folder(source).await)?;
        copy(source, tree.path(), |_| true).map_err(Error::on("copy", source))?;
        Ok(tree)
    }

    async fn checkout(reference: &str, other_side: &Path) -> Result<Self, Error> {
        let (here, revision) = (Path::new("."), format!("{reference}^{{commit}}"));
        let commit = output(git(here).args(["rev-parse", "--verify", "--end-of-options", &revision])).await;
        let commit = commit.map_err(|_| Error::UnknownTree(reference.into()))?;
        let is_in_commit = output(git(other_side).args(["cat-file", "-e", &format!("{commit}:./")])).await.is_ok();
        let here = if is_in_commit { other_side } else { here };
        let tree = Self::empty(Provenance {
            source: reference.into(),
            commit: Some(commit.clone()),
            has_uncommitted_changes: false,
        })?;
        let failed = |output| Error::Checkout { reference: reference.into(), output };

        // A folder brings its `.env` and its builds, so a commit must too. They come first, so that the commit's own
        // files replace them and a build finds the sources newer.
        let ignored = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let ignored = output(git(here).args(ignored)).await.map_err(failed)?;
        let ignored: HashSet<_> =
            INSTALLED.into_iter().chain(ignored.split_terminator('\0')).map(PathBuf::from).collect();
        let above: HashSet<_> = ignored.iter().flat_map(|path| path.ancestors().map(PathBuf::from)).collect();
        let is_wanted = move |path: &Path| above.contains(path) || path.ancestors().any(|part| ignored.contains(part));
        copy(here, tree.path(), is_wanted).map_err(Error::on("copy", here))?;

        // With an index of its own, git leaves the repository's alone.
        let scratch = tempfile::tempdir().map_err(Error::doing("make a temporary folder"))?;
        let repository = output(git(here).args(["rev-parse", "--absolute-git-dir"])).await.map_err(failed)?;
        let prefix = output(git(here).args(["rev-parse", "--show-prefix"])).await.map_err(failed)?;
        let mut checkout = git(tree.path());
        checkout
            .env("GIT_DIR", repository)
            .env("GIT_WORK_TREE", tree.path())
            .env("GIT_INDEX_FILE", scratch.path().join("index"));
        checkout.args([
            "read-tree",
            "--reset",
            "-u",
            "--no-sparse-checkout",
            "--no-recurse-submodules",
            &format!("{commit}:{prefix}"),
        ]);
        output(&mut checkout).await.map_err(failed)?;
        Ok(tree)
    }

    fn empty(provenance: Provenance) -> Result<Self, Error> {
        Ok(Self { folder: tempfile::tempdir().map_err(Error::doing("make a temporary folder"))?, provenance })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Whether any file that a person wrote differs.
    pub fn differs_from(&self, other: &Self) -> bool {
        let read = |tree: &Self, file: &Path| {
            let path = tree.path().join(file);
            (std::fs::read(&path).ok(), path.metadata().ok().map(|metadata| metadata.mode() & OWNER_MAY_RUN))
        };
        source_files(self.path()).chain(source_files(other.path())).any(|file| read(self, &file) != read(other, &file))
    }

    /// Replaces whatever is there, and never writes through a link to outside the copy.
    pub fn put(&self, file: &Path, from: &Path) -> io::Result<()> {
        let target = self.path().join(file);
        let is_linked = |folder: &Path| self.path().join(folder).is_symlink();
        if file.ancestors().skip(1).any(is_linked) {
            return Err(io::Error::other("its folder is a symbolic link"));
        }
        std::fs::create_dir_all(target.parent().unwrap_or(self.path()))?;
        if target.is_symlink() || target.exists() {
            std::fs::remove_file(&target)?;
        }
        if from.exists() { std::fs::copy(from, target).map(drop) } else { Ok(()) }
    }
}

/// The script that a command runs, if it is given relative to the tree: `./check`, `python3 -u tests/check.py`.
pub fn script_of(command: &str) -> Option<PathBuf> {
    let words = shlex::split(command)?;
    let mut words =
        words.iter().map(Path::new).skip_while(|word| word.to_string_lossy().contains('=') || *word == "exec");
    let program = words.next()?;
    let name = program.file_name()?.to_string_lossy();
    let script = if INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        words.find(|word| {
            !word.to_string_lossy().starts_with('-') && !["run", "test", "pytest"].map(Path::new).contains(word)
        })?
    } else {
        Some(program).filter(|program| program.components().count() > 1)?
    };
    is_inside(script).then(|| script.strip_prefix(".").unwrap_or(script).into())
}

pub fn is_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// The files that a person wrote, relative to `root`.
pub fn source_files(root: &Path) -> impl Iterator<Item = PathBuf> {
    let is_written = |entry: &ignore::DirEntry| {
        !INSTALLED.iter().chain(&[".git", "__pycache__"]).any(|name| entry.file_name() == *name)
    };
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).parents(false).require_git(false).filter_entry(is_written).sort_by_file_name(Ord::cmp);
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    files.filter_map(move |entry| Some(entry.path().strip_prefix(root).ok()?.into()))
}

/// `keep` is given paths relative to `from`.
fn copy(from: &Path, to: &Path, keep: impl Fn(&Path) -> bool + Send + Sync + 'static) -> io::Result<()> {
    let from = from.canonicalize()?;
    let (root, destination) = (from.clone(), to.to_owned());
    let is_wanted = move |entry: &ignore::DirEntry| {
        entry.file_name() != ".git" && entry.path() != destination && entry.path().strip_prefix(&root).is_ok_and(&keep)
    };
    for entry in WalkBuilder::new(&from).standard_filters(false).filter_entry(is_wanted).build() {
        let entry = entry.map_err(io::Error::other)?;
        let target = to.join(entry.path().strip_prefix(&from).map_err(io::Error::other)?);
        match entry.file_type() {
            Some(kind) if kind.is_dir() => std::fs::create_dir_all(target)?,
            Some(kind) if kind.is_file() => drop(std::fs::copy(entry.path(), target)?),
            Some(kind) if kind.is_symlink() => {
                // A link into the original would let the copy change it.
                let link = std::fs::read_link(entry.path())?;
                std::os::unix::fs::symlink(
                    link.strip_prefix(&from).map_or(link.clone(), |inside| to.join(inside)),
                    target,
                )?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    // Else even `status` would write to the index.
    command.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0").stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// The error is what the command said.
async fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

#[cfg(test)]
#[test]
fn a_command_names_its_script_but_not_its_subject() {
    let cases = [
        ("./check.sh server.js", Some("check.sh")),
        ("CI=1 .venv/bin/python3.11 -u tests/check.py", Some("tests/check.py")),
        ("python -m pytest tests/test_hook.py", Some("tests/test_hook.py")),
        ("grep -q fixed server.js", None),
        ("node ../check.js", None),
    ];
    for (command, script) in cases {
        assert_eq!(script_of(command), script.map(PathBuf::from), "{command}");
    }
}
