//! What an agent changed, as a diff that `git apply` takes.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use diffy::{DiffOptions, PatchFormatter};

use crate::tree::source_files;

#[derive(Default)]
pub struct Patch {
    pub diff: String,
    pub files: Vec<PathBuf>,
}

impl Patch {
    /// Of text files that git would track.
    pub fn between(old: &Path, new: &Path) -> Self {
        let mut patch = Self::default();
        for file in source_files(old).chain(source_files(new)).collect::<BTreeSet<_>>() {
            let read = |root: &Path| match std::fs::read_to_string(root.join(&file)) {
                Ok(text) => (!text.contains('\0')).then_some(Some(text)),
                Err(error) => (error.kind() == ErrorKind::NotFound).then_some(None),
            };
            let Some((before, after)) = read(old).zip(read(new)) else { continue };
            let name = |side, text: &Option<String>| {
                text.as_ref().map_or("/dev/null".into(), |_| format!("{side}/{}", file.display()))
            };
            let changes = DiffOptions::new()
                .set_original_filename(name("a", &before))
                .set_modified_filename(name("b", &after))
                .create_patch(before.as_deref().unwrap_or_default(), after.as_deref().unwrap_or_default());
            if !changes.hunks().is_empty() {
                patch.diff += &PatchFormatter::new().suppress_blank_empty(false).fmt_patch(&changes).to_string();
                patch.files.push(file);
            }
        }
        patch
    }
}
