use std::error::Error;
use std::io;
use std::path::PathBuf;

use super::files::PARTS;

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{}: expected TEMPLATE/[LOCALE/]PART, where PART is one of {}", path.display(), PARTS.join(", "))]
    Misplaced { path: PathBuf },
    #[error("{file}:{line}: {problem}")]
    Faulty { file: String, line: usize, problem: String },
    #[error("there is no template named `{name}`")]
    Unknown { name: String },
    #[error("the template `{name}` has no {part}")]
    MissingPart { name: String, part: &'static str },
    #[error("{file} comes out empty")]
    Empty { file: String },
    #[error("`{tag}` is not a language tag, such as pt-BR")]
    NotALocale { tag: String },
    #[error("there is no variable `{name}`")]
    UnknownVariable { name: String },
    #[error("the wording {0}")]
    Wording(&'static str),
}

impl From<minijinja::Error> for TemplateError {
    fn from(error: minijinja::Error) -> Self {
        // An error inside an included file is wrapped in one that names only the including file.
        let mut error = &error;
        while let Some(inner) = error.source().and_then(|source| source.downcast_ref()) {
            error = inner;
        }
        Self::Faulty {
            file: error.name().unwrap_or_default().into(),
            line: error.line().unwrap_or_default(),
            problem: error.detail().map_or(error.kind().to_string(), |detail| format!("{}: {detail}", error.kind())),
        }
    }
}
