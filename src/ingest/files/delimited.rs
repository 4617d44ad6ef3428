//! Surveys and reads delimited files, a piece on each thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;
use rayon::prelude::*;

use super::guess::{self, Guess};
use super::layout::Layout;
use super::split::{Cell, Piece, Pieces, at_line, is_blank};
use super::{FileOptions, Patience, Rounds, TextFiles, decode};
use crate::error::{Code, Error, Result};
use crate::render::counted;

fn pieces(path: &Path, layout: &Layout, options: &FileOptions) -> Result<Pieces<decode::Text>> {
    Pieces::after(layout.skipped_lines, decode::open(path, options.encoding)?, layout.delimiter)
}

/// The cells of a piece, row after row, and the line of each row.
fn cells_of<'a>(piece: &'a Piece, layout: &Layout) -> Result<(Vec<Cell<'a>>, Vec<u64>)> {
    let (mut records, mut cells, mut lines) = (piece.records(layout.delimiter)?, Vec::new(), Vec::new());
    while let Some(line) = records.next(&mut cells)? {
        let end = (lines.len() + 1) * layout.width;
        if layout.width > 1 && is_blank(&cells[end - layout.width..]) {
            cells.truncate(end - layout.width);
            continue;
        }
        // Some programs end each line with a delimiter, or only the header.
        let fits = match cells.get(end..) {
            Some(extra) => is_blank(extra),
            None => layout.ends_with_delimiter() && cells.len() + 1 == end,
        };
        if !fits {
            let (own, width) = (cells.len() + layout.width - end, layout.width);
            let error = Code::BadData.error(format!("it has {}, and the first row has {width}", counted(own, "value")));
            return Err(at_line(line)(error.with_hint("Check read_csv's delimiter, and skip the lines of a title.")));
        }
        cells.resize(end, Cell::default());
        lines.push(line);
    }
    Ok((cells, lines))
}

fn names(layout: &Layout, options: &FileOptions) -> Result<Vec<String>> {
    let width = layout.width;
    for (option, count) in [("names", options.names.len()), ("types", options.types.len())] {
        if count != 0 && count != width {
            let error = Code::InvalidParameter.error(format!("it has {width} columns, and {option} has {count}"));
            return Err(error.with_hint("Check delimiter and skip, too."));
        }
    }
    let given = Some(&options.names).filter(|names| !names.is_empty()).or(layout.header.as_ref());
    let name = |column: usize| match given.map_or("", |names| &names[column]) {
        "" => format!("column_{}", column + 1),
        name => name.into(),
    };
    let names = (0..width).map(name).collect_vec();
    match names.iter().duplicates().next() {
        Some(name) => Err(Code::DuplicateColumn
            .error(format!("two columns are named \"{name}\""))
            .with_hint("Give read_csv other names => […].")),
        None => Ok(names),
    }
}

/// Those of the files that have anything in them.
fn layouts(paths: &[PathBuf], options: &FileOptions) -> Result<Vec<(PathBuf, Layout)>> {
    let (mut files, mut options) = (Vec::<(PathBuf, Layout)>::new(), options.clone());
    for path in paths {
        let Some(layout) = Layout::of(path, &options).map_err(|error| error.within(path.display()))? else { continue };
        if files.first().is_some_and(|(_, first)| (&first.header, first.width) != (&layout.header, layout.width)) {
            return Err(Code::BadData
                .error("its columns differ from those of the files before it")
                .within(path.display()));
        }
        options.header = Some(layout.header.is_some());
        files.push((path.clone(), layout));
    }
    Ok(files)
}

/// Returns whether the file was taken for Windows-1252.
fn show_rows(
    path: &Path,
    layout: &Layout,
    options: &FileOptions,
    guesses: &mut [Guess],
    patience: Patience<'_>,
) -> Result<bool> {
    let mut pieces = pieces(path, layout, options)?;
    while let round @ [_, ..] = &pieces.round()?[..] {
        patience()?;
        let of_piece = |piece| {
            let mut guesses = guesses.to_vec();
            for row in cells_of(piece, layout)?.0.chunks(layout.width) {
                guesses.iter_mut().zip(row).for_each(|(guess, cell)| guess.see(cell, options));
            }
            Ok::<_, Error>(guesses)
        };
        for own in Vec::from_par_iter(round.par_iter().map(of_piece)) {
            guesses.iter_mut().zip(own?).for_each(|(guess, own)| guess.merge(own));
        }
    }
    Ok(pieces.source.is_taken_for_windows_1252())
}

/// What has been taken for what in the first lines.
fn notes_on(files: &[(PathBuf, Layout)], options: &FileOptions) -> Vec<String> {
    const MOST_TITLES: usize = 5;
    let titles = files.iter().filter_map(|(_, layout)| layout.title.as_ref()).unique().take(MOST_TITLES);
    let titles = titles.map(|title| format!("\"{title}\" is taken for a title; skip => 0 would read it"));
    let of_header = files.first().filter(|_| options.header.is_none()).and_then(|(_, first)| match &first.header {
        None if options.names.is_empty() => {
            Some("its first line is taken for a row; header => true would make it the names")
        }
        Some(_) if first.has_value_in_header => {
            Some("its first line is taken for the names; header => false would make it a row")
        }
        _ => None,
    });
    titles.chain(of_header.map(String::from)).collect()
}

pub(super) fn survey(paths: Vec<PathBuf>, options: FileOptions, patience: Patience<'_>) -> Result<TextFiles> {
    let (files, in_first) = (layouts(&paths, &options)?, |error: Error| error.within(paths[0].display()));
    let nothing = Layout { width: options.names.len(), ..Layout::default() };
    let first = files.first().map_or(&nothing, |(_, layout)| layout);
    let names = names(first, &options).map_err(in_first)?;
    let mut guesses =
        (0..).zip(&names).map(|(column, name)| Guess::new(name, options.types.get(column), &options)).collect_vec();
    let (mut notes, mut is_western) = (notes_on(&files, &options), false);
    for (path, layout) in &files {
        is_western |=
            show_rows(path, layout, &options, &mut guesses, patience).map_err(|error| error.within(path.display()))?;
    }
    notes.extend(is_western.then(|| "it is taken for Windows-1252; encoding would say otherwise".into()));
    guesses.pop_if(|last| first.ends_with_delimiter() && !last.has_values() && options.names.is_empty());
    // Numbers can have a decimal comma if any file has another delimiter.
    let delimiter = files.iter().map(|(_, layout)| layout.delimiter).find(|&it| it != b',').unwrap_or(b',');
    let columns = guess::settle(&mut guesses, delimiter, &options).map_err(in_first)?;
    let files = files.into_iter().map(|(path, layout)| (path, Some(layout))).collect();
    TextFiles::new(files, columns, notes, options).map_err(in_first)
}

pub(super) fn read(files: Arc<TextFiles>, path: &Path, layout: Layout, wanted: Vec<usize>) -> Result<Rounds> {
    let mut pieces = pieces(path, &layout, &files.options)?;
    let batch = move |piece: &Piece| -> Result<RecordBatch> {
        let (cells, lines) = cells_of(piece, &layout)?;
        let values = wanted.iter().map(|&index| {
            let (column, own) = (&files.columns[index], cells.iter().skip(index).step_by(layout.width));
            let place = |row: usize| format!("line {}, column {}", lines[row], column.field.name());
            column.convert(own, &files.options).map_err(|(row, error)| error.within(place(row)))
        });
        files.batch(&wanted, values.try_collect()?, lines.len())
    };
    let rounds =
        std::iter::from_fn(move || Some(pieces.round()).filter(|round| !round.as_ref().is_ok_and(Vec::is_empty)));
    Ok(Box::new(rounds.map(move |round| Vec::from_par_iter(round?.par_iter().map(&batch)).into_iter().collect())))
}
