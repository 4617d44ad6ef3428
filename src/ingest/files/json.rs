//! Surveys and reads files of JSON objects, which stand one after another or in an array.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use arrow::json::reader::Decoder;
use itertools::Itertools;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::cells::{Column, Reading};
use super::guess::Guess;
use super::shape::Shape;
use super::split::Cell;
use super::{FileOptions, MAX_ROW_BYTES, Patience, Rounds, TextFiles, check_width, decode, too_long};
use crate::error::{Code, Error, Result};
use crate::json::Json;

const BATCH_ROWS: usize = 8_192;

/// Blanks out the brackets and commas of an array around the objects.
struct Unwrapped<R> {
    source: R,
    is_in_array: bool,
    /// Within an object.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    row_bytes: usize,
}

fn open(path: &Path) -> Result<BufReader<impl Read + Send + use<>>> {
    let source = decode::open(path, None)?;
    let unwrapped =
        Unwrapped { source, is_in_array: false, depth: 0, is_in_string: false, is_escaped: false, row_bytes: 0 };
    Ok(BufReader::with_capacity(64 << 10, unwrapped))
}

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        for byte in &mut buffer[..length] {
            self.row_bytes = if self.depth == 0 && !self.is_in_string { 0 } else { self.row_bytes + 1 };
            match (*byte, self.depth, self.is_in_array) {
                _ if std::mem::take(&mut self.is_escaped) => {}
                (b'"', ..) => self.is_in_string = !self.is_in_string,
                (next, ..) if self.is_in_string => self.is_escaped = next == b'\\',
                (b'[', 0, false) | (b']', 0, true) => (self.is_in_array, *byte) = (!self.is_in_array, b' '),
                (b',', 0, true) => *byte = b' ',
                (b'{' | b'[', ..) => self.depth += 1,
                (b'}' | b']', ..) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.row_bytes > MAX_ROW_BYTES {
                return Err(io::Error::other(too_long()));
            }
        }
        match length == 0 && !buffer.is_empty() && self.is_in_array {
            true => Err(io::Error::other(Code::BadData.error("it ends in the middle of an array"))),
            false => Ok(length),
        }
    }
}

/// An object, in the order of its keys, which a [`Value`] would lose.
struct Members(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object for each row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// What the strings and numbers under one key can be.
struct Key {
    place: usize,
    shape: Shape,
    guess: Guess,
    has_number: bool,
}

fn see(keys: &mut HashMap<String, Key>, Members(members): &Members, options: &FileOptions) -> Result<()> {
    for (name, value) in members {
        if !keys.contains_key(name) {
            check_width(keys.len() + 1)?;
            keys.insert(
                name.clone(),
                Key {
                    place: keys.len(),
                    shape: Shape::Unknown,
                    guess: Guess::new(name, None, options),
                    has_number: false,
                },
            );
        }
        let Some(key) = keys.get_mut(name) else { continue };
        key.shape.see(value);
        key.has_number |= value.is_number();
        let text = match value {
            Value::String(text) => Cow::from(text),
            Value::Number(_) | Value::Bool(_) => value.to_string().into(),
            _ => continue,
        };
        key.guess.see(&Cell { text, is_quoted: true }, options);
    }
    Ok(())
}

fn objects(path: &Path) -> Result<impl Iterator<Item = Result<Members>> + Send + use<>> {
    let malformed = |error: serde_json::Error| match error.is_io() {
        true => Error::from(io::Error::from(error)),
        false => Code::BadData.error(format!("it is not the JSON that was expected: {error}")),
    };
    Ok(serde_json::Deserializer::from_reader(open(path)?).into_iter().map(move |members| members.map_err(malformed)))
}

pub(super) fn survey(paths: Vec<PathBuf>, options: FileOptions, patience: Patience<'_>) -> Result<TextFiles> {
    // No option could settle what `"1,234"` is, so a number has no marks here.
    let (mut keys, options) = (HashMap::new(), FileOptions { decimal: Some('.'), thousands: Some('\0'), ..options });
    for path in &paths {
        let mut show_rows = || {
            objects(path)?.enumerate().try_for_each(|(row, members)| {
                if row % BATCH_ROWS == 0 {
                    patience()?;
                }
                see(&mut keys, &members?, &options)
            })
        };
        show_rows().map_err(|error| error.within(path.display()))?;
    }
    let columns = keys.iter().sorted_by_key(|(_, key)| key.place).map(|(name, key)| {
        let field = match key.shape.data_type() {
            Some(DataType::Float64) if key.guess.has_long_number() => Field::new(name, DataType::Utf8, true),
            Some(data_type) => Field::new(name, data_type, true),
            None => Json::Plain.field(name),
        };
        // A string is a number only among numbers. No option could settle a time that has two readings, so it stays text.
        let guessed = key.guess.column(Some('.'), b',', &options);
        let is_better = matches!(guessed.reading, Ok(Reading::Time(_)))
            || key.has_number && matches!(guessed.reading, Ok(Reading::Number(_)));
        match key.shape == Shape::Text && is_better {
            true => guessed,
            false => Column { field, reading: Ok(Reading::Plain), missing: 0, note: None },
        }
    });
    let (columns, first) = (columns.collect(), paths[0].clone());
    TextFiles::new(paths.into_iter().map(|path| (path, None)).collect(), columns, Vec::new(), options)
        .map_err(|error| error.within(first.display()))
}

pub(super) fn read(files: Arc<TextFiles>, path: &Path, wanted: Vec<usize>) -> Result<Rounds> {
    let is_plain = |column: &Column| matches!(column.reading, Ok(Reading::Plain));
    let fields = wanted.iter().map(|&index| match &files.columns[index] {
        column if is_plain(column) => column.field.clone(),
        column => column.field.clone().with_data_type(DataType::Utf8),
    });
    // A batch with no columns would not count its rows.
    let fields = fields.chain(wanted.is_empty().then(|| Field::new("\0", DataType::Null, true)));
    let builder = ReaderBuilder::new(Arc::new(Schema::new(fields.collect_vec())));
    let builder = builder.with_coerce_primitive(true).with_batch_size(BATCH_ROWS);
    let mixed = wanted.iter().map(|&index| &files.columns[index].field).filter(|field| Json::of(field).is_some());
    let batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send> =
        match mixed.map(|field| field.name().clone()).collect_vec() {
            mixed if mixed.is_empty() => Box::new(builder.build(open(path)?)?.map(|rows| Ok(rows?))),
            mixed => Box::new(with_values_as_text(objects(path)?, mixed, builder.build_decoder()?)),
        };
    let convert = move |rows: RecordBatch| {
        let values = wanted.iter().zip(rows.columns()).map(|(&index, values)| match &files.columns[index] {
            column if is_plain(column) => Ok(values.clone()),
            column => {
                let cells = values
                    .as_string::<i32>()
                    .iter()
                    .map(|text| Cell { text: text.unwrap_or_default().into(), is_quoted: true });
                let converted = column.convert(cells.collect_vec().iter(), &files.options);
                converted.map_err(|(_, error)| error.within(format!("column {}", column.field.name())))
            }
        });
        Ok(vec![files.batch(&wanted, values.try_collect()?, rows.num_rows())?])
    };
    Ok(Box::new(batches.map(move |rows| convert(rows?))))
}

/// Arrow's reader cannot give an object or an array as its text.
fn with_values_as_text(
    objects: impl Iterator<Item = Result<Members>>,
    keys: Vec<String>,
    mut decoder: Decoder,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let quoted = move |(key, value): (String, Value)| {
        let is_quoted = keys.contains(&key) && !value.is_null();
        (key, if is_quoted { value.to_string().into() } else { value })
    };
    let mut rows = objects.map_ok(move |Members(members)| Value::from_iter(members.into_iter().map(&quoted)));
    let mut next = move || {
        decoder.serialize(&rows.by_ref().take(BATCH_ROWS).collect::<Result<Vec<_>>>()?)?;
        Ok(decoder.flush()?)
    };
    std::iter::from_fn(move || next().transpose())
}
