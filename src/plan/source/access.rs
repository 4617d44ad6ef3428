//! Which files a statement may touch.

use std::path::{Component, Path, PathBuf};

use datafusion::sql::parser::Statement as Tree;
use glob::Pattern;

use crate::error::{Code, Error, Result};

#[derive(Clone, Debug)]
pub(crate) enum FileAccess {
    /// The user runs the process, so its files are theirs.
    Anywhere,
    /// Below `root`. None of these paths has a link in it.
    Under {
        root: PathBuf,
        /// The data folder, in case it is below `root`.
        read_only: PathBuf,
        /// Likewise, the server's certificate and key.
        tls_files: Vec<PathBuf>,
    },
    Nowhere,
}

impl FileAccess {
    /// They must all exist.
    pub fn under(root: &Path, read_only: &Path, tls_files: &[PathBuf]) -> Result<Self> {
        let real = |path: &Path| path.canonicalize().map_err(|error| Error::from(error).within(path.display()));
        let tls_files = tls_files.iter().map(|path| real(path)).collect::<Result<_>>()?;
        Ok(Self::Under { root: real(root)?, read_only: real(read_only)?, tls_files })
    }

    /// The absolute path for `name`, which need not exist.
    pub fn resolve(&self, name: &str) -> Result<PathBuf> {
        // The rest of an address may have a password in it.
        if let Some((scheme, _)) = name.split_once("://") {
            let message = format!("'{scheme}://…' is not a local path, and only local files can be used");
            return Err(Code::Unsupported.error(message));
        }
        match self {
            Self::Anywhere => Ok(std::path::absolute(name)?),
            Self::Under { root, .. } => self.check(root.join(name), name),
            Self::Nowhere => Err(Code::Forbidden
                .error(format!("this server does not let clients use files, such as '{name}'"))
                .with_hint("Start it with --import-dir DIR, or send the file with psql's \\copy.")),
        }
    }

    pub fn resolve_for_writing(&self, name: &str) -> Result<PathBuf> {
        let path = self.resolve(name)?;
        match (self, real_part(&path)) {
            (Self::Under { read_only, .. }, Some(real)) if real.starts_with(read_only) => {
                Err(Code::Forbidden.error(format!("'{name}' is in the server's data folder")))
            }
            _ => Ok(path),
        }
    }

    fn check(&self, path: PathBuf, name: &str) -> Result<PathBuf> {
        let Self::Under { root, tls_files, .. } = self else { return Ok(path) };
        match real_part(&path) {
            Some(real) if tls_files.contains(&real) => {
                Err(Code::Forbidden.error(format!("'{name}' has the server's certificate or key")))
            }
            Some(real) if real.starts_with(root) => Ok(path),
            _ => Err(Code::Forbidden.error(format!("'{name}' is outside the server's --import-dir"))),
        }
    }

    /// Checks all that DataFusion might list for `name`. It takes hidden files too, and its `*` can cross folders.
    fn check_tree(&self, name: &str) -> Result<()> {
        let (path, Self::Under { .. }) = (self.resolve(name)?, self) else { return Ok(()) };
        let is_fixed = |part: &&Path| part.exists() && !part.to_string_lossy().contains(['*', '?', '[']);
        let (base, pattern) = (path.ancestors().find(is_fixed).unwrap_or(&path), Pattern::new(&path.to_string_lossy()));
        let is_wanted = |found: &PathBuf| base == path || pattern.as_ref().map_or(true, |it| it.matches_path(found));
        let all = glob::glob(&escaped(base).join("**/*").to_string_lossy()).map_err(Error::internal)?;
        all.flatten().filter(is_wanted).try_for_each(|found| self.check(found, name).map(drop))
    }

    /// The files that a name, a glob or a folder stands for, in order. There is at least one.
    pub(super) fn list(&self, name: &str) -> Result<Vec<PathBuf>> {
        let path = self.resolve(name)?;
        let pattern = match self {
            _ if path.is_file() => return Ok(vec![path.canonicalize()?]),
            _ if path.is_dir() => escaped(&path).join("**/[!._]*"),
            Self::Under { root, .. } => escaped(root).join(name),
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
        match tree {
            Tree::Explain(explain) => self.confine(&mut explain.statement),
            Tree::CreateExternalTable(table) => table.locations.iter_mut().try_for_each(|name| {
                self.list(name)?;
                self.check_tree(name)?;
                *name = self.resolve(name)?.to_string_lossy().into();
                Ok(())
            }),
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
                copy.target = self.resolve_for_writing(&copy.target)?.to_string_lossy().into();
                Ok(())
            }
            Tree::Statement(_) | Tree::Reset(_) => Ok(()),
        }
    }
}

/// What exists of `path`, with its links resolved. `None` if the rest does not only go down.
fn real_part(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok())?;
    let goes_down = path.strip_prefix(existing).ok()?.components().all(|part| matches!(part, Component::Normal(_)));
    existing.canonicalize().ok().filter(|_| goes_down)
}

fn escaped(path: &Path) -> PathBuf {
    Pattern::escape(&path.to_string_lossy()).into()
}
