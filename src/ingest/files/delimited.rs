//! Surveys and reads delimited files, a piece on each thread.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use encoding_rs::Encoding;
use itertools::Itertools;
use rayon::prelude::*;

use super::cells::{Column, Converter, Rounds};
use super::footer::Totals;
use super::guess::Guess;
use super::header::MAX_TITLE_ROWS;
use super::layout::Layout;
use super::limits::CancelCheck;
use super::notes::as_option;
use super::options::FileOptions;
use super::split::{Cell, Piece, Pieces, at_line, is_blank};
use super::tally::{Example, Kind, Origin};
use super::{columns, decode};
use crate::error::{Code, Error, Result, abbreviate};
use crate::render::counted;

/// A hint calls a row that does not fit a footer only within so many lines of the end.
const MAX_FOOTER_LINES: usize = 30;
/// A glob of many files gives only so many notices about them.
const MAX_FILE_NOTES: usize = 8;

/// What the first pass has found out about files that are one table.
pub(super) struct Survey {
    /// The files that have anything in them.
    pub files: Vec<(PathBuf, Layout)>,
    pub columns: Vec<Column>,
    pub notes: Vec<String>,
}

/// The rows of one piece.
struct Rows<'a> {
    /// The cells of all rows, one row after another.
    cells: Vec<Cell<'a>>,
    lines: Vec<u64>,
    has_repeated_header: bool,
}

/// One file, and all that it takes to split it into rows.
struct Splitter {
    path: PathBuf,
    layout: Layout,
    options: FileOptions,
    /// The values of the partition columns, which end each row.
    partition_values: Vec<String>,
}

/// What the name of a folder has for a value that is NULL, as in Hive.
pub(crate) const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

impl Splitter {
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

    fn pieces(&self) -> Result<Pieces<decode::Text>> {
        let (layout, text) = (&self.layout, decode::open(&self.path, self.options.encoding)?);
        Pieces::new(text, layout.dialect.clone(), layout.skipped_lines, layout.end_line)
    }

    fn rows<'a>(&'a self, piece: &'a Piece) -> Result<Rows<'a>> {
        let (layout, mut records) = (&self.layout, piece.records(&self.layout.dialect)?);
        let (mut cells, mut lines, mut has_repeated_header) =
            (Vec::with_capacity(piece.cell_count(self.width())), Vec::new(), false);
        let header = layout.header.as_deref().filter(|_| layout.may_repeat_header).unwrap_or_default();
        while let Some(line) = records.next(&mut cells)? {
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
                let fits = match row.get(layout.width..) {
                    Some(extra) => is_blank(extra),
                    None => {
                        self.options.allows_short_rows || layout.ends_with_delimiter() && row.len() + 1 == layout.width
                    }
                };
                if !fits {
                    return Err(self.ragged(row, line, piece));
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

    /// The error for a row of another width, with the option that would leave the row out.
    fn ragged(&self, row: &[Cell<'_>], line: u64, piece: &Piece) -> Error {
        let (width, first) = (self.layout.width, &row[0]);
        let is_comment = |mark: &&str| !first.is_quoted && first.text.starts_with(mark);
        let hint = if self.options.is_declared {
            "Check the table's columns and delimiter.".into()
        } else if let Some(mark) = ["#", "//", "--", "%", ";", "```"].into_iter().find(is_comment) {
            comment_hint(mark)
        } else if row.len() > width
            && line <= MAX_TITLE_ROWS as u64
            && row.iter().all(|cell| !Guess::of([cell], &self.options).is_typed())
        {
            format!("If the table starts on this line, give read_csv skip => {}.", line - 1)
        } else if let Some(count @ ..=MAX_FOOTER_LINES) = piece.last_lines_from(line)
            && (row.len() < width || row.iter().all(|cell| !Guess::of([cell], &self.options).is_time()))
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

    /// Shows a piece's rows to `guesses`, and returns what they say about the file.
    fn show_piece(&self, piece: &Piece, guesses: &mut [Guess]) -> Result<Findings> {
        let Rows { cells, lines, has_repeated_header } = self.rows(piece)?;
        let (file, rows) = (self.path.file_name().unwrap_or_default().to_string_lossy(), cells.chunks(self.width()));
        for (row, &line) in rows.clone().zip(&lines) {
            let origin = Origin { file: &file, line };
            guesses.iter_mut().zip(row).for_each(|(guess, cell)| guess.see(cell, origin, &self.options));
        }
        let last_line = lines.last().filter(|_| piece.is_last && self.options.footer != Some(0));
        let totals = last_line.and_then(|&line| Totals::of(&rows.collect_vec(), line, &self.options));
        Ok(Findings { totals, has_repeated_header, encoding: None })
    }

    fn show_rows(&self, guesses: &mut [Guess], check_cancelled: CancelCheck<'_>) -> Result<Findings> {
        let (mut pieces, mut findings) = (self.pieces()?, Findings::default());
        let show_fork = |piece: &Piece, guesses: &[Guess]| {
            let mut forks = guesses.iter().map(Guess::fork).collect_vec();
            self.show_piece(piece, &mut forks).map(|findings| (forks, findings))
        };
        let merge = |guesses: &mut [Guess], forks: Vec<Guess>| {
            guesses.iter_mut().zip(forks).for_each(|(guess, fork)| guess.merge(fork));
        };
        while let round @ [_, ..] = &pieces.round()?[..] {
            check_cancelled()?;
            let results = Vec::from_par_iter(round.par_iter().map(|piece| show_fork(piece, guesses)));
            for (piece, result) in round.iter().zip(results) {
                let ((forks, own), before) = (result?, guesses.to_vec());
                merge(guesses, forks);
                // A fork knows nothing of the pieces beside it. So where a column has just become text, the piece is
                // shown again, to find the value at fault whatever the number of threads.
                if before.iter().zip(&*guesses).any(|(before, now)| before.is_typed() && !now.is_typed()) {
                    guesses.clone_from_slice(&before);
                    merge(guesses, show_fork(piece, &before)?.0);
                }
                findings =
                    Findings { has_repeated_header: findings.has_repeated_header || own.has_repeated_header, ..own };
            }
        }
        Ok(Findings { encoding: pieces.source.legacy_encoding(), ..findings })
    }

    /// Shows all rows but one of totals to `guesses`, and returns the notices about the file.
    fn survey(&mut self, guesses: &mut [Guess], check_cancelled: CancelCheck<'_>) -> Result<Vec<String>> {
        let before = guesses.to_vec();
        let (findings, mut notes) = (self.show_rows(guesses, check_cancelled)?, Vec::new());
        if let Some(Totals { line, label, is_certain }) = findings.totals {
            if !is_certain {
                let count = self.options.footer.unwrap_or(0) + 1;
                let error = Code::BadData.error(format!("\"{label}\" may be a row, or the total of the rows above it"));
                let hint = format!("Give read_csv footer => {count} to leave it out, or footer => 0 to read it.");
                return Err(at_line(line)(error.with_hint(hint)));
            }
            notes.push(format!("\"{label}\" on line {line} is taken for totals; footer => 0 would read it"));
            self.layout.end_line = Some(line);
            guesses.clone_from_slice(&before);
            self.show_rows(guesses, check_cancelled)?;
        }
        self.check_for_comments(guesses)?;
        notes.extend(findings.has_repeated_header.then(|| "lines that repeat its header are left out".into()));
        let guessed = findings.encoding.filter(|_| self.options.encoding.is_none());
        notes.extend(guessed.map(|it| format!("it is taken for {}; encoding would say otherwise", it.name())));
        Ok(notes)
    }

    /// A comment can happen to have as many cells as a row, and would then turn the columns into text.
    fn check_for_comments(&self, guesses: &[Guess]) -> Result<()> {
        let is_comment = |text: &str| {
            let disabled =
                |rest: &str| Guess::of([&Cell { text: rest.into(), is_quoted: false }], &self.options).is_time();
            text.strip_prefix('#').is_some_and(|rest| rest.starts_with(' ') || disabled(rest))
        };
        let first = guesses.first().filter(|first| first.tally.is_mostly(&[Kind::Number, Kind::Time]));
        let strays = first.filter(|first| first.given.is_none()).map_or(&[][..], |first| &first.tally.strays);
        let Some(Example { line, text, .. }) = strays.iter().find(|stray| is_comment(&stray.text)) else {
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

/// A different name for each column, and a notice for each that was repeated.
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

/// The splitters of the files that have anything in them.
fn splitters(paths: &[PathBuf], options: &FileOptions, check_cancelled: CancelCheck<'_>) -> Result<Vec<Splitter>> {
    let (mut files, mut options) = (Vec::<Splitter>::new(), options.clone());
    for path in paths {
        let in_file = |error: Error| error.within(path.display());
        let Some(mut layout) = Layout::of(path, &options, check_cancelled).map_err(in_file)? else { continue };
        if options.is_declared {
            (layout.header, layout.width) = (None, options.types.len());
        } else if files
            .first()
            .is_some_and(|first| (&first.layout.header, first.layout.width) != (&layout.header, layout.width))
        {
            return Err(in_file(Code::BadData.error("its columns differ from those of the files before it")));
        }
        options.header.get_or_insert(layout.header.is_some());
        files.push(Splitter::new(path, layout, &options).map_err(in_file)?);
    }
    Ok(files)
}

pub(super) fn survey(paths: &[PathBuf], options: &FileOptions, check_cancelled: CancelCheck<'_>) -> Result<Survey> {
    let in_first = |error: Error| error.within(paths[0].display());
    let mut files = splitters(paths, options, check_cancelled)?;
    let first = files.first().map(|first| first.layout.clone());
    let (header, width) = first.as_ref().map_or((None, options.names.len()), |it| (it.header.as_deref(), it.width));
    let (names, of_names) = names(header, width, options).map_err(in_first)?;
    let own = (0..).zip(&names).map(|(column, name)| Guess::new(name, options.types.get(column), options));
    let of_folders = options.partition_columns.iter().map(|field| Guess::new(field.name(), Some(field), options));
    let mut guesses = own.chain(of_folders).collect_vec();
    let mut notes = files.iter().flat_map(|file| file.layout.notes.clone()).chain(of_names).collect_vec();
    let columns = if options.is_declared {
        columns::declared(&guesses)
    } else {
        for file in &mut files {
            notes
                .extend(file.survey(&mut guesses, check_cancelled).map_err(|error| error.within(file.path.display()))?);
        }
        let has_no_name = first.is_some_and(|first| first.ends_with_delimiter()) && options.names.is_empty();
        guesses.pop_if(|last| has_no_name && !last.has_values);
        // Numbers can have a decimal comma if any file has another delimiter.
        let delimiter = files.iter().map(|file| file.layout.dialect.delimiter).find(|&it| it != b',').unwrap_or(b',');
        columns::settle(&mut guesses, delimiter, options).map_err(in_first)?
    };
    let files = files.into_iter().map(|file| (file.path, file.layout)).collect();
    Ok(Survey { files, columns, notes: notes.into_iter().unique().take(MAX_FILE_NOTES).collect() })
}

pub(super) fn read(converter: Arc<Converter>, path: &Path, layout: Layout, wanted: Vec<usize>) -> Result<Rounds> {
    let splitter = Splitter::new(path, layout, &converter.options)?;
    let mut pieces = splitter.pieces()?;
    let batch = move |piece: &Piece| -> Result<RecordBatch> {
        let Rows { cells, lines, .. } = splitter.rows(piece)?;
        let values = wanted.iter().map(|&index| {
            let (column, own) = (&converter.columns[index], cells.iter().skip(index).step_by(splitter.width()));
            let place = |row: usize| format!("line {}, column {}", lines[row], column.field.name());
            column.convert(own, &converter.options).map_err(|(row, error)| error.within(place(row)))
        });
        converter.batch(&wanted, values.try_collect()?, lines.len())
    };
    let rounds =
        std::iter::from_fn(move || Some(pieces.round()).filter(|round| !round.as_ref().is_ok_and(Vec::is_empty)));
    Ok(Box::new(rounds.map(move |round| Vec::from_par_iter(round?.par_iter().map(&batch)).into_iter().collect())))
}
