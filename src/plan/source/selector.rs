//! Which of the files below a folder a glob stands for.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use itertools::Itertools;

use crate::error::{Code, Result};

/// A glob for the paths below some folder.
///
/// Its wildcards skip names that start with `.` or `_`, such as Spark's `_temporary` and `_SUCCESS`, which writers keep
/// beside their data. A glob that spells out that first character does match them.
pub(super) struct Selector {
    whole: Pattern,
    /// A pattern for each component of the path.
    parts: Vec<Pattern>,
}

impl Selector {
    pub fn new(glob: &str) -> Result<Self> {
        let parse = |glob| Pattern::new(glob).map_err(|error| Code::Syntax.error(error.to_string()));
        Ok(Self { whole: parse(glob)?, parts: glob.split('/').map(parse).try_collect()? })
    }

    pub fn selects(&self, file: &Path) -> bool {
        let (name, last) = (file.file_name().unwrap_or_default().to_string_lossy(), self.parts.last());
        // `*.csv` still matches `_notes.csv`, since the files that writers add have no such extension.
        let has_ending = last.is_some_and(|last| !last.as_str().ends_with('*'));
        self.whole.matches_path_with(file, MatchOptions { require_literal_separator: true, ..MatchOptions::new() })
            && file.parent().is_none_or(|folder| self.enters(folder))
            && (!self.hides(&name) || (has_ending && name.starts_with('_')))
    }

    /// Whether a file below `folder` may be selected.
    pub fn enters(&self, folder: &Path) -> bool {
        let names = folder.iter().map(|name| name.to_string_lossy()).collect_vec();
        let fixed = self.parts.iter().take_while(|part| part.as_str() != "**").collect_vec();
        // A partition column may start with an underscore.
        let is_hidden = |name: &str| self.hides(name) && !(name.starts_with('_') && name.contains('='));
        (names.len() < self.parts.len() || fixed.len() < self.parts.len())
            && fixed.iter().zip(&names).all(|(part, name)| part.matches(name))
            && !names.iter().any(|name| is_hidden(name))
    }

    fn hides(&self, name: &str) -> bool {
        let is_spelled = |part: &Pattern| part.as_str().starts_with(['.', '_']) && part.matches(name);
        name.starts_with(['.', '_']) && !self.parts.iter().any(is_spelled)
    }
}
