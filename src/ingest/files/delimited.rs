//! Surveys and reads delimited files, with one chunk of rows on each thread.
//!
//! This is the only reader of CSV files. It serves `FROM 'x.csv'`, `read_csv` and `CREATE EXTERNAL TABLE`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use encoding_rs::Encoding;
use itertools::Itertools;
use rayon::prelude::*;

use super::cells::Rounds;
use super::footer::Totals;
use super::header::MAX_TITLE_ROWS;
use super::layout::{Layout, TextFiles};
use super::notes::as_option;
use super::options::FileOptions;
use super::profile::{ColumnProfile, has_time, has_value};
use super::split::{Cell, Chunk, Chunks, at_line, is_blank};
use super::tally::{Example, Kind, Origin};
use super::{columns, decode};
use crate::error::{Code, Error, Result, abbreviate};
use crate::kernels::cancellation;
use crate::render::counted;

/// A hint suggests the option `footer` only for a bad row that is within this many lines of the end.
const MAX_FOOTER_LINES: usize = 30;
/// The most notices that are sent about the files of one glob.
const MAX_FILE_NOTES: usize = 8;

/// The rows of one chunk, all of the same width.
struct Rows<'a> {
    /// The cells of all rows, one row after another.
    cells: Vec<Cell<'a>>,
    lines: Vec<u64>,
    has_repeated_header: bool,
}

/// One file, with the layout and the options by which it is split into rows.
struct DelimitedFile {
    path: PathBuf,
    layout: Layout,
    options: FileOptions,
    /// The values of the partition columns, which end each row.
    partition_values: Vec<String>,
}

/// The value that stands for NULL in the name of a partition's folder, as in Hive.
pub(crate) const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

impl DelimitedFile {
    fn new(path: &Path, layout: Layout, options: &FileOptions) -> Result<Self> {
        let value_of = |name: &str| {
            let mut folders = path.iter().rev().skip(1).filter_map(|folder| folder.to_str()?.split_once('='));
            let missing = || Code::BadData.error(format!("it is in no folder named {name}=…"));
            let value = folders.find(|&(key, _)| key == name).ok_or_else(missing)?.1;
            let value = if value == NULL_PARTITION { "" } else { value };
            Ok::<_, Error>(percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        let partition_values = options.partition_columns.iter().map(|field| value_of(field.name())).try_collect()?;
        Ok(Self { path: path.into(), layout, options: options.clone(), partition_values })
    }

    /// How many cells each row has, with those of the partition columns.
    fn width(&self) -> usize {
        self.layout.width + self.partition_values.len()
    }

    fn chunks(&self) -> Result<Chunks<decode::Utf8Reader>> {
        let (layout, text) = (&self.layout, decode::open(&self.path, self.options.encoding)?);
        Chunks::new(text, layout.dialect.clone(), layout.skipped_lines, layout.end_line)
    }

    /// Splits a chunk into rows. Blank rows and repeated headers are left out, and a row of another width is an error.
    fn rows<'a>(&'a self, chunk: &'a Chunk) -> Result<Rows<'a>> {
        let (layout, mut parser) = (&self.layout, chunk.parser(&self.layout.dialect)?);
        let (mut cells, mut lines, mut has_repeated_header) =
            (Vec::with_capacity(chunk.cell_count(self.width())), Vec::new(), false);
        let header = layout.header.as_deref().filter(|_| layout.may_repeat_header).unwrap_or_default();
        while let Some(line) = parser.next(&mut cells)? {
            let start = lines.len() * self.width();
            let row = &cells[start..];
            let is_header = header.first().is_some_and(|name| *name == row[0].text)
                && header.iter().eq(row.iter().map(|cell| &cell.text));
            if is_header || layout.width > 1 && is_blank(row) {
                has_repeated_header |= is_header;
                cells.truncate(start);
                continue;
            }
            if row.len() != layout.width {
                // Some programs end each line with a delimiter, or only the header.
                let lacks_last = layout.ends_with_delimiter() && row.len() + 1 == layout.width;
                if !row.get(layout.width..).map_or(lacks_last || self.options.allows_short_rows, is_blank) {
                    return Err(self.ragged(row, line, chunk));
                }
                cells.resize(start + layout.width, Cell::default());
            }
            for value in &self.partition_values {
                cells.push(Cell { text: value.into(), is_quoted: true });
            }
            lines.push(line);
        }
        Ok(Rows { cells, lines, has_repeated_header })
    }

    /// Returns the error for a row of another width. Its hint names the option that is most likely to help.
    fn ragged(&self, row: &[Cell<'_>], line: u64, chunk: &Chunk) -> Error {
        let (width, first) = (self.layout.width, &row[0]);
        let is_comment = |mark: &&str| !first.is_quoted && first.text.starts_with(mark);
        let hint = if self.options.is_declared {
            "Check the table's columns and delimiter.".into()
        } else if let Some(mark) = ["#", "//", "--", "%", ";", "```"].into_iter().find(is_comment) {
            comment_hint(mark)
        } else if row.len() > width && line <= MAX_TITLE_ROWS as u64 && !has_value(row, &self.options) {
            format!("If the table starts on this line, give read_csv skip => {}.", line - 1)
        } else if let Some(count @ ..=MAX_FOOTER_LINES) = chunk.last_lines_from(line)
            && (row.len() < width || !has_time(row, &self.options))
        {
            let count = count as u64 + self.options.footer.unwrap_or(0);
            format!("If the table ends before this line, give read_csv footer => {count}.")
        } else if row.len() > width {
            "A value that has the delimiter in it needs quotes. If the delimiter is another, give read_csv that.".into()
        } else {
            "Check read_csv's delimiter, and skip the lines of a title.".into()
        };
        let error =
            Code::BadData.error(format!("it has {}, and the first row has {width}", counted(row.len(), "value")));
        at_line(line)(error.with_hint(hint))
    }

    /// Returns forks of the profiles that have seen the rows of a chunk, and what those rows show about the file.
    fn profile_chunk(&self, chunk: &Chunk, profiles: &[ColumnProfile]) -> Result<(Vec<ColumnProfile>, Findings)> {
        let mut forks = profiles.iter().map(ColumnProfile::fork).collect_vec();
        let Rows { cells, lines, has_repeated_header } = self.rows(chunk)?;
        let (file, rows) = (self.path.file_name().unwrap_or_default().to_string_lossy(), cells.chunks(self.width()));
        for (row, &line) in rows.clone().zip(&lines) {
            let origin = Origin { file: &file, line };
            forks.iter_mut().zip(row).for_each(|(fork, cell)| fork.observe(cell, origin, &self.options));
        }
        let last_line = lines.last().filter(|_| chunk.is_last && self.options.footer != Some(0));
        let totals = last_line.and_then(|&line| Totals::of(&rows.collect_vec(), line, &self.options));
        Ok((forks, Findings { totals, has_repeated_header, encoding: None }))
    }

    /// Adds all rows of the file to the profiles. Chunks are profiled in parallel, and merged in order.
    fn profile_rows(&self, profiles: &mut [ColumnProfile]) -> Result<Findings> {
        let (mut chunks, mut findings) = (self.chunks()?, Findings::default());
        let merge = |profiles: &mut [ColumnProfile], forks: Vec<ColumnProfile>| {
            profiles.iter_mut().zip(forks).for_each(|(profile, fork)| profile.merge(fork));
        };
        while let round @ [_, ..] = &chunks.round()?[..] {
            cancellation::check()?;
            let results = Vec::from_par_iter(round.par_iter().map(|chunk| self.profile_chunk(chunk, profiles)));
            for (chunk, result) in round.iter().zip(results) {
                let ((forks, own), before) = (result?, profiles.to_vec());
                merge(profiles, forks);
                // A fork has not seen the other chunks of its round. So if a column has just become text, the chunk is
                // profiled again from the merged state. The value that is reported then does not depend on the number
                // of threads.
                if before.iter().zip(&*profiles).any(|(before, now)| before.is_typed() && !now.is_typed()) {
                    profiles.clone_from_slice(&before);
                    merge(profiles, self.profile_chunk(chunk, &before)?.0);
                }
                findings.has_repeated_header |= own.has_repeated_header;
                findings.totals = own.totals;
            }
        }
        Ok(Findings { encoding: chunks.source.legacy_encoding(), ..findings })
    }

    /// Adds the file's rows to the profiles, except a last row of totals, and returns the notices about the file.
    fn survey(&mut self, profiles: &mut [ColumnProfile]) -> Result<Vec<String>> {
        let before = profiles.to_vec();
        let (findings, mut notes) = (self.profile_rows(profiles)?, Vec::new());
        if let Some(Totals { line, label, is_certain }) = findings.totals {
            if !is_certain {
                let count = self.options.footer.unwrap_or(0) + 1;
                let error = Code::BadData.error(format!("\"{label}\" may be a row, or the total of the rows above it"));
                let hint = format!("Give read_csv footer => {count} to leave it out, or footer => 0 to read it.");
                return Err(at_line(line)(error.with_hint(hint)));
            }
            notes.push(format!("\"{label}\" on line {line} is taken for totals; footer => 0 would read it"));
            self.layout.end_line = Some(line);
            profiles.clone_from_slice(&before);
            self.profile_rows(profiles)?;
        }
        self.check_for_comments(profiles)?;
        notes.extend(findings.has_repeated_header.then(|| "lines that repeat its header are left out".into()));
        let guessed = findings.encoding.filter(|_| self.options.encoding.is_none());
        notes.extend(guessed.map(|it| format!("it is taken for {}; encoding would say otherwise", it.name())));
        Ok(notes)
    }

    /// Fails if a row looks like a comment. A comment can happen to have as many cells as a row, and would then
    /// silently turn the columns into text.
    fn check_for_comments(&self, profiles: &[ColumnProfile]) -> Result<()> {
        let is_comment = |text: &str| {
            let disabled = |rest: &str| has_time(&[Cell { text: rest.into(), is_quoted: false }], &self.options);
            text.strip_prefix('#').is_some_and(|rest| rest.starts_with(' ') || disabled(rest))
        };
        let first = profiles.first().filter(|first| first.tally.is_mostly(&[Kind::Number, Kind::Time]));
        let outliers = first.filter(|first| first.given.is_none()).map_or(&[][..], |first| &first.tally.outliers);
        let Some(Example { line, text, .. }) = outliers.iter().find(|outlier| is_comment(&outlier.text)) else {
            return Ok(());
        };
        let error = Code::BadData.error(format!("\"{text}\" looks like a comment"));
        Err(at_line(*line)(error.with_hint(comment_hint("#") + " If it is a value, give it types.")))
    }
}

/// What a file's rows say about the file as a whole.
#[derive(Default)]
struct Findings {
    totals: Option<Totals>,
    has_repeated_header: bool,
    encoding: Option<&'static Encoding>,
}

fn comment_hint(mark: &str) -> String {
    format!("To leave out the lines that start with {mark}, give read_csv {}.", as_option("comment", &[mark.into()]))
}

/// Returns a unique name for each column, and a notice for each name that had to be changed.
fn names(header: Option<&[String]>, width: usize, options: &FileOptions) -> Result<(Vec<String>, Vec<String>)> {
    for (option, count) in [("names", options.names.len()), ("types", options.types.len())] {
        if count != 0 && count != width {
            let error = Code::InvalidParameter.error(format!("it has {width} columns, and {option} has {count}"));
            return Err(error.with_hint("Check delimiter and skip, too."));
        }
    }
    if let Some(name) = options.names.iter().filter(|name| !name.is_empty()).duplicates().next() {
        return Err(Code::DuplicateColumn.error(format!("names has \"{name}\" twice")));
    }
    let given = Some(&options.names[..]).filter(|names| !names.is_empty()).or(header);
    let name = |column: usize| match given.map_or("", |names| &names[column]) {
        "" => format!("column_{}", column + 1),
        name => name.into(),
    };
    let mut names = (0..width).map(name).collect_vec();
    let (mut taken, mut counts, mut notes) = (HashSet::<_>::from_iter(names.clone()), HashMap::new(), Vec::new());
    for name in &mut names {
        let count: &mut usize = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            while !taken.insert(format!("{name}_{count}")) {
                *count += 1;
            }
            notes.push(format!("a further column named \"{0}\" is called \"{0}_{count}\"", abbreviate(name)));
            *name = format!("{name}_{count}");
        }
    }
    Ok((names, notes))
}

/// Finds the layout of each file, and checks that all have the same columns. Empty files are left out.
fn open_files(paths: &[PathBuf], options: &FileOptions) -> Result<Vec<DelimitedFile>> {
    let (mut files, mut options) = (Vec::<DelimitedFile>::new(), options.clone());
    for path in paths {
        let in_file = |error: Error| error.within(path.display());
        let Some(mut layout) = Layout::of(path, &options).map_err(in_file)? else { continue };
        let differs = |other: &Layout| (&other.header, other.width) != (&layout.header, layout.width);
        if options.is_declared {
            (layout.header, layout.width) = (None, options.types.len());
        } else if files.first().is_some_and(|first| differs(&first.layout)) {
            return Err(in_file(Code::BadData.error("its columns differ from those of the files before it")));
        }
        options.header.get_or_insert(layout.header.is_some());
        files.push(DelimitedFile::new(path, layout, &options).map_err(in_file)?);
    }
    Ok(files)
}

pub(super) fn survey(paths: &[PathBuf], options: &FileOptions) -> Result<TextFiles> {
    let in_first = |error: Error| error.within(paths[0].display());
    let mut files = open_files(paths, options)?;
    let first = files.first().map(|first| first.layout.clone());
    let (header, width) = first.as_ref().map_or((None, options.names.len()), |it| (it.header.as_deref(), it.width));
    let (names, of_names) = names(header, width, options).map_err(in_first)?;
    let own = (0..).zip(&names).map(|(column, name)| ColumnProfile::new(name, options.types.get(column), options));
    let of_folders =
        options.partition_columns.iter().map(|field| ColumnProfile::new(field.name(), Some(field), options));
    let mut profiles = own.chain(of_folders).collect_vec();
    let mut notes = files.iter().flat_map(|file| file.layout.notes.clone()).chain(of_names).collect_vec();
    let columns = if options.is_declared {
        columns::declared(&profiles)
    } else {
        for file in &mut files {
            let surveyed = file.survey(&mut profiles);
            notes.extend(surveyed.map_err(|error| error.within(file.path.display()))?);
        }
        let has_no_name = first.is_some_and(|first| first.ends_with_delimiter()) && options.names.is_empty();
        profiles.pop_if(|last| has_no_name && !last.has_values);
        // Numbers can have a decimal comma if any file has another delimiter.
        let delimiter = files.iter().map(|file| file.layout.dialect.delimiter).find(|&it| it != b',').unwrap_or(b',');
        columns::infer(&mut profiles, delimiter, options).map_err(in_first)?
    };
    let files = files.into_iter().map(|file| (file.path, Some(file.layout))).collect();
    Ok(TextFiles::new(files, columns, notes.into_iter().unique().take(MAX_FILE_NOTES).collect(), options))
}

/// Reads the columns with the indexes `wanted` from one file. This is the second pass.
pub(super) fn read(table: Arc<TextFiles>, path: &Path, layout: Layout, wanted: Vec<usize>) -> Result<Rounds> {
    let file = DelimitedFile::new(path, layout, &table.options)?;
    let mut chunks = file.chunks()?;
    let batch = move |chunk: &Chunk| -> Result<RecordBatch> {
        let Rows { cells, lines, .. } = file.rows(chunk)?;
        let values = wanted.iter().map(|&index| {
            let (column, own) = (&table.columns[index], cells.iter().skip(index).step_by(file.width()));
            let place = |row: usize| format!("line {}, column {}", lines[row], column.field.name());
            column.convert(own, &table.options).map_err(|(row, error)| error.within(place(row)))
        });
        table.batch(&wanted, values.try_collect()?, lines.len())
    };
    let rounds =
        std::iter::from_fn(move || Some(chunks.round()).filter(|round| !round.as_ref().is_ok_and(Vec::is_empty)));
    Ok(Box::new(rounds.map(move |round| Vec::from_par_iter(round?.par_iter().map(&batch)).into_iter().collect())))
}
