//! `read_csv`: delimited files in the forms in which people save them.

mod cells;
mod lines;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use encoding_rs::Encoding;
use itertools::Itertools;
use rayon::prelude::*;

use crate::error::{Code, Error, Result};
use crate::json::Json;
use cells::Guess;
use lines::{Block, Lines};

/// What is `None` or empty is found out from the file, or left as it is.
#[derive(Clone, Debug, Default)]
pub(crate) struct CsvOptions {
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    pub names: Vec<String>,
    /// Their names do not count.
    pub types: Vec<Field>,
    pub timestamp_format: Option<String>,
    pub timezone: Option<Tz>,
    /// In nanoseconds.
    pub epoch_unit: Option<i64>,
    pub encoding: Option<&'static Encoding>,
    pub skip: usize,
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    pub null_values: Vec<String>,
}

/// Files that have the same columns.
#[derive(Debug)]
pub(crate) struct CsvFiles {
    pub schema: SchemaRef,
    paths: Vec<PathBuf>,
    options: CsvOptions,
    /// The first line of each, if that is a header.
    header: Option<Vec<String>>,
}

impl CsvFiles {
    /// Unless the types are given, this reads all rows. A sample would miss the one value that does not fit.
    pub fn open(paths: Vec<PathBuf>, mut options: CsvOptions) -> Result<Self> {
        let in_first = |error: Error| error.within(paths[0].display());
        options.delimiter =
            Some(options.delimiter.map_or_else(|| lines::delimiter_of(&paths[0], &options), Ok).map_err(in_first)?);
        let first = Lines::open(&paths[0], &options).and_then(|mut lines| lines.block()).map_err(in_first)?;
        let header = match &first {
            Some(block) if options.header.unwrap_or_else(|| starts_with_header(block, &options)) => {
                Some(block.first_row())
            }
            _ => None,
        };
        let width = first.map_or(options.names.len(), |block| block.columns.len());
        if width == 0 {
            return Err(in_first(Code::BadData.error("it is empty, so it has no columns")));
        }
        for (option, count) in [("names", options.names.len()), ("types", options.types.len())] {
            if count != 0 && count != width {
                let error = Code::InvalidParameter.error(format!("it has {width} columns, and {option} has {count}"));
                return Err(in_first(error.with_hint("Check delimiter and skip, too.")));
            }
        }
        let mut files = Self { schema: Arc::new(Schema::empty()), paths, options, header };
        let types =
            if files.options.types.is_empty() { files.guess_types(width)? } else { files.options.types.clone() };
        let fields = types.into_iter().zip(files.names(width)?).map(|(field, name)| field.with_name(name));
        files.schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok(files)
    }

    fn names(&self, width: usize) -> Result<Vec<String>> {
        let given = Some(&self.options.names).filter(|names| !names.is_empty()).or(self.header.as_ref());
        let name = |column: usize| match given.map_or("", |names| names[column].trim()) {
            "" => format!("column_{}", column + 1),
            name => name.into(),
        };
        let names = (0..width).map(name).collect_vec();
        match names.iter().duplicates().next() {
            Some(name) => Err(Code::DuplicateColumn
                .error(format!("{}: two columns are named \"{name}\"", self.paths[0].display()))
                .with_hint("Give read_csv other names => […].")),
            None => Ok(names),
        }
    }

    fn guess_types(&self, width: usize) -> Result<Vec<Field>> {
        let mut guesses = vec![Guess::new(&self.options); width];
        for path in &self.paths {
            for block in self.blocks(path, width) {
                let block = block.map_err(|error| error.within(path.display()))?;
                guesses
                    .par_iter_mut()
                    .zip(&block.columns)
                    .for_each(|(guess, cells)| guess.narrow(cells, &self.options));
            }
        }
        let types = guesses.iter().map(Guess::data_type).collect_vec();
        let asked = [
            ("timestamp_format", self.options.timestamp_format.is_some()),
            ("epoch_unit", self.options.epoch_unit.is_some()),
        ];
        if let Some((option, _)) = asked.into_iter().find(|(_, is_given)| *is_given)
            && !types.iter().any(DataType::is_temporal)
            && guesses.iter().any(|guess| guess.has_values)
        {
            return Err(Code::InvalidText
                .error(format!("{}: no column has only times that fit {option}", self.paths[0].display()))
                .with_hint("Say which one has, with types => ['TIMESTAMP', …], to see the value that does not fit."));
        }
        Ok(types.into_iter().map(|data_type| Field::new("", data_type, true)).collect())
    }

    /// The rows of one file, without its header.
    fn blocks(&self, path: &Path, width: usize) -> impl Iterator<Item = Result<Block>> + Send + use<> {
        let (mut lines, mut header) = (Lines::open(path, &self.options), self.header.clone());
        let mut next = move || {
            let Some(block) = lines.as_mut().map_err(|error| error.clone())?.block()? else { return Ok(None) };
            match header.take() {
                Some(header) if header == block.first_row() => Ok(Some(block.without_first_row())),
                None if block.columns.len() == width => Ok(Some(block)),
                _ => Err(Code::BadData.error("its columns differ from those of the files before it")),
            }
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// These columns of all rows, in order.
    pub fn read(self: Arc<Self>, columns: Vec<usize>) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        let schema = Arc::new(self.schema.project(&columns)?);
        Ok(self.paths.clone().into_iter().flat_map(move |path| {
            let (files, columns, schema) = (self.clone(), columns.clone(), schema.clone());
            self.blocks(&path, self.schema.fields().len()).map(move |block| {
                let rows = block.and_then(|block| {
                    let values =
                        columns.par_iter().map(|&column| files.column(&block, column)).collect::<Result<_>>()?;
                    let options = RecordBatchOptions::new().with_row_count(Some(block.lines.len()));
                    Ok(RecordBatch::try_new_with_options(schema.clone(), values, &options)?)
                });
                rows.map_err(|error| error.within(path.display()))
            })
        }))
    }

    fn column(&self, block: &Block, column: usize) -> Result<ArrayRef> {
        let field = self.schema.field(column);
        let values = cells::convert(&block.columns[column], field.data_type(), &self.options);
        let values = values.and_then(|values| Json::of(field).map_or(Ok(values.clone()), |kind| kind.convert(&values)));
        values.map_err(|(row, error)| error.within(format!("line {}, column {}", block.lines[row], field.name())))
    }
}

/// It does if its first row has no value of the type that the rest of a column has. Rows of texts alone have a
/// header, unless names are given.
fn starts_with_header(block: &Block, options: &CsvOptions) -> bool {
    let rest = block.without_first_row();
    let fits = (0..block.columns.len()).filter_map(|column| {
        let mut guess = Guess::new(options);
        guess.narrow(if rest.lines.is_empty() { &block.columns[column] } else { &rest.columns[column] }, options);
        let is_text = |guess: &Guess| guess.data_type() == DataType::Utf8;
        (!is_text(&guess)).then(|| {
            let mut first = Guess::new(options);
            first.narrow(&block.columns[column].slice(0, 1), options);
            !first.has_values || !is_text(&first)
        })
    });
    fits.reduce(|a, b| a && b).map_or(options.names.is_empty(), |all_fit| !all_fit)
}
