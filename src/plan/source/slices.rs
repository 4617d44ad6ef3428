//! Cuts a source into *slices*, and assigns those to the workers that read them.
//!
//! All rows of a slice sort before those of the next. So each can be put in order by itself, and a row's number in its
//! slice tells its place among all. A source whose order is not known beforehand is one slice.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::parquet::{FileReader, ParquetTable, TableFile, integer_bounds};
use super::provider::Provider;
use super::stream::StreamTable;
use crate::error::{Code, Error, Result};
use crate::expr::portable;
use crate::ingest::{FileOptions, Surveys};
use crate::kernels::cancellation;
use crate::operator::TimeRole;
use crate::store::{Key, KeyRange, PortableStream};

/// The usual size of a slice. Readers overlap only as far as their slices fit in the buffers between the workers.
const SLICE_ROWS: u64 = 400_000;
const SLICES_PER_READER: u64 = 4;

/// The order that a source is wanted in.
#[derive(Clone, Copy)]
pub(in crate::plan) enum Slicing {
    /// Any order will do.
    Unordered,
    /// By a column of the scan, rising. If it `has_more_keys`, rows that tie in it must share a slice.
    By { column: usize, has_more_keys: bool },
    /// An order that the source is not known to have, so it is one slice.
    Otherwise,
}

/// The slices that one worker reads, in a form that can be sent to it.
#[derive(Serialize, Deserialize)]
pub(in crate::plan) struct Share {
    /// For each slice, a number that is above the numbers of all rows before it.
    first_numbers: Vec<i64>,
    source: Source,
}

/// Some files, and which of their row groups.
type RowGroups = (Vec<TableFile>, Range<usize>);

/// The slices of a [`Share`], with all that a worker needs to open them.
#[derive(Serialize, Deserialize)]
enum Source {
    Parquet {
        #[serde(with = "portable")]
        schema: SchemaRef,
        wanted: Option<usize>,
        slices: Vec<RowGroups>,
    },
    Stream {
        portable: Box<PortableStream>,
        columns: Vec<usize>,
        slices: Vec<KeyRange>,
    },
    Text {
        #[serde(with = "portable")]
        schema: SchemaRef,
        files: Vec<(PathBuf, u64)>,
        options: Box<FileOptions>,
    },
}

/// Whether a worker can read the source of `scan`.
pub(in crate::plan) fn is_portable(scan: &LogicalPlan) -> bool {
    use Provider::{Parquet, Stream, Text};
    matches!(Provider::of(scan), Some(Parquet(_) | Text(_) | Stream(StreamTable { has_only_late_rows: false, .. })))
}

/// Divides a scan into at least one share, and at most one for each worker. This blocks.
pub(in crate::plan) fn shares_of(scan: &LogicalPlan, slicing: Slicing, workers: usize) -> Result<Vec<Share>> {
    match Provider::of(scan) {
        None | Some(Provider::Ready(_)) => Err(Error::internal("a source is not portable")),
        Some(Provider::Stream(table)) => {
            let is_in_order = |column| table.time_role(Some(scan.schema().field(column).name())) == TimeRole::Event;
            let is_usable = !matches!(slicing, Slicing::By { column, .. } if !is_in_order(column));
            of_stream(&table, if is_usable { slicing } else { Slicing::Otherwise }, workers)
        }
        Some(Provider::Parquet(table)) => of_parquet(&table, slicing, workers),
        Some(Provider::Text(text)) => {
            let (paths, options) = text.origin();
            let files = paths.into_iter().map(|path| path.metadata().map(|file| (path, file.len()))).try_collect()?;
            let source = Source::Text { schema: text.schema.clone(), files, options: Box::new(options) };
            Ok(vec![Share { first_numbers: vec![0], source }])
        }
    }
}

/// Joins pieces of these sizes into slices, and returns where each ends. One may end only where `can_end` says.
fn ends_of(rows: &[u64], can_end: impl Fn(usize) -> bool, workers: usize) -> Vec<usize> {
    let (enough, mut held) = ((rows.iter().sum::<u64>() / SLICES_PER_READER / workers as u64).min(SLICE_ROWS), 0);
    let ends = (1..rows.len()).filter(|&end| {
        held += rows[end - 1];
        let is_end = held >= enough && can_end(end);
        held = if is_end { 0 } else { held };
        is_end
    });
    ends.chain([rows.len()]).collect()
}

/// Assigns the slices to the workers in turn. Each slice comes with an upper bound on its rows. Returns the first numbers
/// and the slices of each worker.
fn round_robin<T>(slices: Vec<(T, u64)>, workers: usize) -> impl Iterator<Item = (Vec<i64>, Vec<T>)> {
    let mut assigned = Vec::from_iter((0..workers.min(slices.len())).map(|_| (Vec::new(), Vec::new())));
    let mut number = 0;
    for (index, (slice, rows)) in slices.into_iter().enumerate() {
        assigned[index % workers].extend([(number, slice)]);
        number += rows as i64;
    }
    assigned.into_iter()
}

fn of_stream(table: &StreamTable, slicing: Slicing, workers: usize) -> Result<Vec<Share>> {
    let extents = table.stream.extents().into_iter().sorted_by_key(|&(_, last, _)| last).collect_vec();
    let cut_after = |piece: usize| match (slicing, extents[piece].1) {
        (Slicing::By { has_more_keys: true, .. }, last) => Key::after(last.time),
        (_, last) => last,
    };
    let rows = extents.iter().map(|&(.., rows)| rows).collect_vec();
    let mut ends = ends_of(&rows, |_| !matches!(slicing, Slicing::Otherwise), workers);
    ends.pop();
    let cuts = [Key::MIN].into_iter().chain(ends.into_iter().map(|end| cut_after(end - 1))).chain([Key::MAX]).dedup();
    let mut slices = cuts.tuple_windows().map(|(after, through)| (KeyRange { after, through }, 0)).collect_vec();
    for (first, last, rows) in extents {
        let start = slices.partition_point(|(stretch, _)| stretch.through < first);
        slices[start..].iter_mut().take_while(|(stretch, _)| stretch.after < last).for_each(|(_, most)| *most += rows);
    }
    let shares = round_robin(slices, workers).map(|(first_numbers, slices)| {
        let (portable, columns) = (Box::new(table.stream.to_portable(&slices)?), table.columns.clone());
        Ok(Share { first_numbers, source: Source::Stream { portable, columns, slices } })
    });
    shares.collect()
}

fn of_parquet(table: &ParquetTable, slicing: Slicing, workers: usize) -> Result<Vec<Share>> {
    let (files, mut places, mut rows, mut bounds) = (&table.files, Vec::new(), Vec::new(), Vec::new());
    for (index, file) in files.iter().enumerate() {
        let reader = FileReader::open(file, &table.schema)?;
        places.extend((0..file.groups).map(|group| (index, group)));
        rows.extend(reader.file.group_rows()?);
        let known = table.wanted_number().and_then(|column| integer_bounds(&reader, column));
        bounds.extend(known.unwrap_or_else(|| vec![(i64::MIN, i64::MAX); file.groups]));
    }
    // Each group's least becomes that of all from there on, and its greatest that of all up to there.
    for at in 1..bounds.len() {
        let back = bounds.len() - at;
        bounds[at].1 = bounds[at].1.max(bounds[at - 1].1);
        bounds[back - 1].0 = bounds[back - 1].0.min(bounds[back].0);
    }
    let can_end = |end: usize| match slicing {
        Slicing::Unordered => true,
        Slicing::By { has_more_keys: true, .. } => bounds[end - 1].1 < bounds[end].0,
        Slicing::By { has_more_keys: false, .. } => bounds[end - 1].1 <= bounds[end].0,
        Slicing::Otherwise => false,
    };
    let slices = [0].into_iter().chain(ends_of(&rows, can_end, workers)).tuple_windows().map(|(start, end)| {
        let ([(first, group), .., (last, _)] | [(first @ last, group)]) = places[start..end] else {
            return Default::default();
        };
        ((files[first..=last].to_vec(), group..group + end - start), rows[start..end].iter().sum())
    });
    let source = |slices| Source::Parquet { schema: table.schema.clone(), wanted: table.wanted, slices };
    let shares = round_robin(slices.collect(), workers);
    Ok(shares.map(|(first_numbers, slices)| Share { first_numbers, source: source(slices) }).collect())
}

fn check_same(is_same: bool, file: impl std::fmt::Display) -> Result<()> {
    let differs = || Code::UndefinedFile.error(format!("{file}: it is not the file that the query was planned on"));
    if is_same { Ok(()) } else { Err(differs()) }
}

impl Share {
    /// Opens each slice as a table, and returns it with the number of its first row. This blocks.
    pub fn open(self, surveys: &Surveys) -> Result<Vec<(i64, impl TableProvider + use<>)>> {
        let mut tables = Vec::new();
        match self.source {
            Source::Parquet { schema, wanted, slices } => {
                for TableFile { location: file, size, .. } in slices.iter().flat_map(|(files, _)| files).dedup() {
                    let found = file.open().map_err(|error| error.within(file))?;
                    check_same(found.size == *size, file).and_then(|()| cancellation::check())?;
                }
                for (files, groups) in slices {
                    let (schema, files) = (schema.clone(), files.into());
                    tables.push(Provider::Parquet(ParquetTable { schema, files, groups, keeps_order: true, wanted }));
                }
            }
            Source::Stream { portable, columns, slices } => {
                let stream = Arc::new(portable.open()?);
                for stretch in slices {
                    tables.push(Provider::Stream(StreamTable::of_columns(stream.clone(), columns.clone(), stretch)?));
                }
            }
            Source::Text { schema, files, options } => {
                for (path, size) in &files {
                    let found = path.metadata().map_err(|error| Error::from(error).within(path.display()))?;
                    check_same(found.len() == *size, path.display())?;
                }
                if let Some((first, _)) = files.first() {
                    let paths = files.iter().map(|(path, _)| path.clone()).collect();
                    let text = surveys.open(paths, *options)?;
                    check_same(text.schema == schema, first.display())?;
                    tables.push(Provider::Text(text));
                }
            }
        }
        Ok(self.first_numbers.into_iter().zip(tables).collect())
    }
}
