//! Decides which files a statement may read and write.

use std::io;
use std::path::{Component, Path, PathBuf};

use datafusion::sql::parser::Statement as Tree;
use glob::Pattern;
use walkdir::WalkDir;

use super::lakehouse;
use super::selector::Selector;
use crate::error::{Code, Error, Result};
use crate::store::{UNFINISHED, is_data_folder, is_used_by_store};

/// The files that statements may read and write. Every path in a statement is resolved here before it is used.
#[derive(Clone, Debug)]
pub(crate) enum FileAccess {
    /// Any file. The user runs the process, so it can reach only what they can.
    Anywhere,
    /// Only the files below `root`. All paths here are canonical.
    Under {
        root: PathBuf,
        /// Whether `root` is outside the data folder, or in a part of it that the database does not use.
        is_apart: bool,
        /// The server's certificate and key, in case they are below `root`.
        tls_files: Vec<PathBuf>,
    },
    Nowhere,
}

impl FileAccess {
    /// Allows the files below `root`, except the data folder and the TLS files. All the paths must exist.
    pub fn under(root: &Path, data: &Path, tls_files: &[PathBuf]) -> Result<Self> {
        let real = |path: &Path| path.canonicalize().map_err(|error| Error::from(error).within(path.display()));
        let tls_files = tls_files.iter().map(|path| real(path)).collect::<Result<_>>()?;
        let (root, data) = (real(root)?, real(data)?);
        let is_apart = root.strip_prefix(&data).ok().is_none_or(|inside| !is_used_by_store(inside));
        Ok(Self::Under { root, is_apart, tls_files })
    }

    /// Returns the absolute path for `name`, which need not exist. It fails if the path is not allowed.
    pub fn resolve(&self, name: &str) -> Result<PathBuf> {
        // The message shows only the scheme, because the rest of an address may have a password in it.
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
        // A `..` after a folder that does not exist yet could lead anywhere, so it is refused.
        let real =
            real_part(&path).ok_or_else(|| Code::UndefinedFile.error(format!("there is no folder for '{name}'")))?;
        if path.ends_with(UNFINISHED) {
            return Err(Code::Forbidden.error(format!("the name '{UNFINISHED}' marks a backup that was cut short")));
        }
        self.check_not_in_database(&real, name).map(|()| path)
    }

    fn check_not_in_database(&self, real: &Path, name: &str) -> Result<()> {
        let is_above_root =
            |folder: &Path| matches!(self, Self::Under { root, is_apart: true, .. } if root.starts_with(folder));
        match real.ancestors().take_while(|folder| !is_above_root(folder)).any(is_data_folder) {
            true => Err(Code::Forbidden.error(format!("'{name}' is in a data folder or a backup"))),
            false => Ok(()),
        }
    }

    fn check(&self, path: PathBuf, name: &str) -> Result<PathBuf> {
        let Self::Under { root, tls_files, .. } = self else { return Ok(path) };
        match real_part(&path) {
            Some(real) if tls_files.contains(&real) => {
                Err(Code::Forbidden.error(format!("'{name}' has the server's certificate or key")))
            }
            Some(real) if real.starts_with(root) => self.check_not_in_database(&real, name).map(|()| path),
            _ => Err(Code::Forbidden.error(format!("'{name}' is outside the server's --import-dir"))),
        }
    }

    /// Checks every file that DataFusion might list for `name`. Unlike [`Self::list`], DataFusion includes hidden
    /// files, and its `*` can cross folders.
    fn check_tree(&self, name: &str) -> Result<()> {
        let (path, Self::Under { .. }) = (self.resolve(name)?, self) else { return Ok(()) };
        let is_fixed = |part: &&Path| part.exists() && !part.to_string_lossy().contains(['*', '?', '[']);
        let (base, pattern) = (path.ancestors().find(is_fixed).unwrap_or(&path), Pattern::new(&path.to_string_lossy()));
        let is_wanted = |found: &PathBuf| base == path || pattern.as_ref().map_or(true, |it| it.matches_path(found));
        let below_base = Path::new(&Pattern::escape(&base.to_string_lossy())).join("**/*");
        let all = glob::glob(&below_base.to_string_lossy()).map_err(Error::internal)?;
        all.flatten().filter(is_wanted).try_for_each(|found| self.check(found, name).map(drop))
    }

    /// The folder at which a relative name starts.
    pub(super) fn base(&self) -> Result<PathBuf> {
        Ok(if let Self::Under { root, .. } = self { root.clone() } else { std::env::current_dir()? })
    }

    /// Returns the files that a name, a glob or a folder stands for, in order. It fails if there are none. A symbolic
    /// link keeps its own name, because the name tells the format and the partition.
    pub(super) fn list(&self, name: &str) -> Result<Vec<PathBuf>> {
        let path = self.resolve(name)?;
        if path.is_file() {
            return Ok(vec![path]);
        }
        let folder = path.ancestors().find(|part| part.is_dir()).unwrap_or(&path);
        lakehouse::check_only_appended(folder)?;
        let rest = path.strip_prefix(folder).map_err(Error::internal)?.to_string_lossy();
        let selector = Selector::new(if rest.is_empty() { "**/*" } else { &rest });
        let files = self.walk(folder, &selector.map_err(|error| error.within(format!("'{name}'")))?, name)?;
        if files.is_empty() {
            let error = Code::UndefinedFile.error(format!("there is no file '{name}'"));
            return Err(error.with_hint(format!("It was looked for as {}.", path.display())));
        }
        Ok(files)
    }

    /// Returns the selected files below `folder`. Symbolic links are followed, unless they would form a loop.
    fn walk(&self, folder: &Path, selector: &Selector, name: &str) -> Result<Vec<PathBuf>> {
        let below = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
        let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        let mut files = Vec::new();
        let enters = |path: &Path| selector.enters(&below(path)) && (path == folder || !is_data_folder(path));
        for entry in entries.filter_entry(|entry| !entry.file_type().is_dir() || enters(entry.path())) {
            match &entry {
                Ok(entry) if entry.file_type().is_file() && selector.selects(&below(entry.path())) => {
                    files.push(self.check(entry.path().into(), name)?);
                }
                Err(error)
                    if let (Some(path), Some(cause)) = (error.path(), error.io_error())
                        && (selector.selects(&below(path)) || (path.is_dir() && selector.enters(&below(path)))) =>
                {
                    self.check(path.into(), name)?;
                    return Err(Error::from(io::Error::from(cause.kind())).within(path.display()));
                }
                _ => {}
            }
        }
        Ok(files)
    }

    /// Checks the paths that DataFusion would open by itself, and makes them absolute.
    pub(in crate::plan) fn confine(&self, tree: &mut Tree) -> Result<()> {
        match tree {
            Tree::Explain(explain) => self.confine(&mut explain.statement),
            Tree::CreateExternalTable(table) => {
                table.table_partition_cols.iter_mut().for_each(unquote);
                table.locations.iter_mut().try_for_each(|name| {
                    self.list(name)?;
                    self.check_tree(name)?;
                    *name = self.resolve(name)?.to_string_lossy().into();
                    Ok(())
                })
            }
            Tree::CopyTo(copy) => {
                // The values of partition columns become names of folders, and an existing folder could be a link to
                // elsewhere.
                let is_confined = !matches!(self, Self::Anywhere);
                if is_confined && !copy.partitioned_by.is_empty() && self.resolve(&copy.target)?.exists() {
                    let message = "over the wire, COPY … PARTITIONED BY writes only to a new folder";
                    return Err(Code::Forbidden.error(message));
                }
                copy.partitioned_by.iter_mut().for_each(unquote);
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

/// DataFusion's parser leaves the quotes around the name of a partition column.
fn unquote(name: &mut String) {
    if let Some(inside) = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        *name = inside.replace("\"\"", "\"");
    }
}

/// Returns the part of `path` that exists, with its links resolved. Returns `None` if the rest has a `..` in it.
fn real_part(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok())?;
    let goes_down = path.strip_prefix(existing).ok()?.components().all(|part| matches!(part, Component::Normal(_)));
    existing.canonicalize().ok().filter(|_| goes_down)
}
