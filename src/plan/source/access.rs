//! Which files a statement may touch.

use std::path::{Component, Path, PathBuf};

use datafusion::sql::parser::Statement as Tree;

use crate::error::{Code, Error, Result};

#[derive(Clone, Debug)]
pub(crate) enum FileAccess {
    /// The user runs the process, so its files are theirs.
    Anywhere,
    /// Below this folder, which has no link in its path.
    Under(PathBuf),
    Nowhere,
}

impl FileAccess {
    pub fn under(folder: &Path) -> Result<Self> {
        folder.canonicalize().map(Self::Under).map_err(|error| Error::from(error).within(folder.display()))
    }

    /// The absolute path for `name`, which need not exist.
    pub fn resolve(&self, name: &str) -> Result<PathBuf> {
        if name.contains("://") {
            return Err(
                Code::Unsupported.error(format!("'{name}' is not a local path, and only local files can be used"))
            );
        }
        match self {
            Self::Anywhere => Ok(std::path::absolute(name)?),
            Self::Under(root) => self.check(root.join(name), name),
            Self::Nowhere => Err(Code::Forbidden
                .error(format!("this server does not let clients use files, such as '{name}'"))
                .with_hint("Start it with --import-dir DIR, or send the file with psql's \\copy.")),
        }
    }

    fn check(&self, path: PathBuf, name: &str) -> Result<PathBuf> {
        let Self::Under(root) = self else { return Ok(path) };
        // What exists of the path may have links, so it is resolved. The rest must only go down.
        let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok()).unwrap_or(root);
        let goes_down = path
            .strip_prefix(existing)
            .is_ok_and(|rest| rest.components().all(|part| matches!(part, Component::Normal(_))));
        match existing.canonicalize() {
            Ok(real) if goes_down && real.starts_with(root) => Ok(path),
            _ => Err(Code::Forbidden.error(format!("'{name}' is outside the server's --import-dir"))),
        }
    }

    /// The files that a name, a glob or a folder stands for, in order. There is at least one.
    pub(super) fn list(&self, name: &str) -> Result<Vec<PathBuf>> {
        let path = self.resolve(name)?;
        let escaped = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
        let pattern = match self {
            _ if path.is_file() => return Ok(vec![path.canonicalize()?]),
            _ if path.is_dir() => escaped(&path).join("**/[!._]*"),
            Self::Under(root) => escaped(root).join(name),
            _ => escaped(&std::env::current_dir()?).join(name),
        };
        let found =
            glob::glob(&pattern.to_string_lossy()).map_err(|error| Code::Syntax.error(format!("'{name}': {error}")))?;
        let mut files = Vec::new();
        for path in found {
            let path = self.check(path.map_err(std::io::Error::from)?, name)?;
            files.extend(path.is_file().then(|| path.canonicalize()).transpose()?);
        }
        if files.is_empty() {
            return Err(Code::UndefinedFile
                .error(format!("there is no file '{name}'"))
                .with_hint(format!("It was looked for as {}.", path.display())));
        }
        Ok(files)
    }

    /// Checks the paths that DataFusion would open by itself, and makes them absolute.
    pub(in crate::plan) fn confine(&self, tree: &mut Tree) -> Result<()> {
        let absolute = |name: &mut String| self.resolve(name).map(|path| *name = path.to_string_lossy().into());
        match tree {
            Tree::Explain(explain) => self.confine(&mut explain.statement),
            Tree::CreateExternalTable(table) => {
                table.locations.iter_mut().try_for_each(|name| self.list(name).and_then(|_| absolute(name)))
            }
            Tree::CopyTo(copy) => {
                // Values become the names of folders there, and those may be links.
                if !matches!(self, Self::Anywhere)
                    && !copy.partitioned_by.is_empty()
                    && self.resolve(&copy.target)?.exists()
                {
                    return Err(
                        Code::Forbidden.error("over the wire, COPY … PARTITIONED BY writes only to a new folder")
                    );
                }
                if copy.target.ends_with(".jsonl") || copy.target.ends_with(".ndjson") {
                    copy.stored_as.get_or_insert("JSON".into());
                }
                absolute(&mut copy.target)
            }
            Tree::Statement(_) | Tree::Reset(_) => Ok(()),
        }
    }
}
