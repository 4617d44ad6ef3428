//! Surveys and reads files of JSON objects.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use arrow::json::reader::Decoder;
use itertools::Itertools;
use serde_json::Value;
use serde_json::value::RawValue;

use super::cells::{Column, Conversion, Converter, Rounds};
use super::columns::Conventions;
use super::layout::Survey;
use super::limits::{MAX_ROW_BYTES, check_width};
use super::notes;
use super::objects::{Object, ObjectReader};
use super::options::FileOptions;
use super::profile::ColumnProfile;
use super::shape::JsonShape;
use super::split::{Cell, at_line};
use super::tally::Origin;
use crate::error::{Code, Result};
use crate::kernels::cancellation;
use crate::types::json_text;
use crate::types::json_type::Json;

const BATCH_ROWS: usize = 8_192;

/// The profile of the values under one key of the objects, which becomes a column.
#[derive(Default)]
struct Key {
    /// The position of the column, in the order in which the keys first appear.
    place: usize,
    shape: JsonShape,
    /// The profile of its strings and numbers.
    profile: ColumnProfile,
    has_number: bool,
}

impl Key {
    fn observe(&mut self, value: &RawValue, origin: Origin<'_>, options: &FileOptions) -> Result<()> {
        self.shape.observe(value, 1)?;
        let json = value.get();
        let text = match json.as_bytes() {
            [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => json[1..json.len() - 1].into(),
            [b'"', ..] => {
                let text = serde_json::from_str::<String>(json);
                text.map_err(|error| Code::BadData.error(format!("a string is not valid JSON: {error}")))?.into()
            }
            [b'n' | b'[' | b'{', ..] => return Ok(()),
            _ => json.into(),
        };
        self.has_number |= json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        self.profile.observe(&Cell { text, is_quoted: true }, origin, options);
        Ok(())
    }

    fn column(&self, conventions: &Conventions<'_>) -> Column {
        // A string is read as a number only if the key also has real numbers. An ambiguous time stays text, since JSON
        // files take no option that could resolve it.
        let guessed = conventions.column(&self.profile);
        let is_better = matches!(guessed.conversion, Ok(Conversion::Time(_)))
            || self.has_number && matches!(guessed.conversion, Ok(Conversion::Number(_)));
        let field = match self.shape.data_type() {
            _ if self.shape == JsonShape::Text && is_better => return guessed,
            Some(data_type) => Field::new(&self.profile.name, data_type, true),
            None => Json::Plain.field(&self.profile.name),
        };
        Column { field, conversion: Ok(Conversion::Plain), missing: 0, note: None }
    }
}

/// Infers the columns of JSON files. This is the first pass.
pub(super) fn survey(paths: &[PathBuf], options: &FileOptions) -> Result<Survey> {
    // JSON files take no option that could resolve `"1,234"`, so numbers cannot have separators here.
    let (mut keys, options) = (HashMap::<String, Key>::new(), &options.clone().with_plain_numbers());
    let mut profile_rows = |path: &Path| -> Result<()> {
        let (mut objects, file) = (ObjectReader::open(path)?, path.file_name().unwrap_or_default().to_string_lossy());
        for row in 0_usize.. {
            if row.is_multiple_of(BATCH_ROWS) {
                cancellation::check()?;
            }
            let Some(object) = objects.next()? else { break };
            for (name, value) in object.members()? {
                let place = keys.len();
                let new =
                    |name: &str| Key { place, profile: ColumnProfile::new(name, None, options), ..Key::default() };
                let key = keys.entry(name).or_insert_with_key(|name| new(name));
                key.observe(value, Origin { file: &file, line: object.line }, options).map_err(at_line(object.line))?;
                check_width(keys.len())?;
            }
        }
        Ok(())
    };
    paths.iter().try_for_each(|path| profile_rows(path).map_err(|error| error.within(path.display())))?;
    let keys = keys.values().sorted_by_key(|key| key.place).collect_vec();
    let conventions = Conventions { options, delimiter: b',', point: Some('.'), dates: Vec::new() };
    let mut columns = keys.iter().map(|key| key.column(&conventions)).collect_vec();
    notes::annotate(&mut columns, &keys.iter().map(|key| &key.profile).collect_vec(), options);
    Ok(Survey { files: paths.iter().map(|path| (path.clone(), None)).collect(), columns, notes: Vec::new() })
}

/// Reads the columns with the indexes `wanted` from one file. This is the second pass.
pub(super) fn read(converter: Arc<Converter>, path: &Path, wanted: Vec<usize>) -> Result<Rounds> {
    let is_plain = |column: &Column| matches!(column.conversion, Ok(Conversion::Plain));
    let fields = wanted.iter().map(|&index| match &converter.columns[index] {
        column if is_plain(column) => column.field.clone(),
        column => column.field.clone().with_data_type(DataType::Utf8),
    });
    // Arrow's decoder would not count the rows of a batch with no columns, so it is given a dummy column.
    let fields = fields.chain(wanted.is_empty().then(|| Field::new("\0", DataType::Null, true)));
    let builder = ReaderBuilder::new(Arc::new(Schema::new(fields.collect_vec())));
    let mut decoder = builder.with_coerce_primitive(true).with_batch_size(BATCH_ROWS).build_decoder()?;
    let mixed = wanted.iter().map(|&index| &converter.columns[index].field).filter(|field| Json::of(field).is_some());
    let (mixed, mut objects) = (mixed.map(|field| field.name().clone()).collect_vec(), ObjectReader::open(path)?);
    let batches = std::iter::from_fn(move || next_batch(&mut objects, &mixed, &mut decoder).transpose());
    let convert = move |rows: RecordBatch| {
        let values = wanted.iter().zip(rows.columns()).map(|(&index, values)| match &converter.columns[index] {
            column if is_plain(column) => Ok(values.clone()),
            column => {
                let texts = values.as_string::<i32>().iter();
                let cells = texts.map(|text| Cell { text: text.unwrap_or_default().into(), is_quoted: true });
                let converted = column.convert(cells.collect_vec().iter(), &converter.options);
                converted.map_err(|(_, error)| error.within(format!("column {}", column.field.name())))
            }
        });
        Ok(vec![converter.batch(&wanted, values.try_collect()?, rows.num_rows())?])
    };
    Ok(Box::new(batches.map(move |rows| convert(rows?))))
}

fn next_batch(objects: &mut ObjectReader, mixed: &[String], decoder: &mut Decoder) -> Result<Option<RecordBatch>> {
    let mut bytes = 0;
    while decoder.len() < BATCH_ROWS
        && bytes < MAX_ROW_BYTES
        && let Some(object) = objects.next()?
    {
        bytes += match mixed {
            [] => decoder.decode(object.text.as_bytes())?,
            _ => decoder.decode(with_values_quoted(&object, mixed)?.as_bytes())?,
        };
    }
    Ok(decoder.flush()?)
}

/// Rewrites an object with the values under `keys` as strings. Arrow's decoder cannot return the JSON text of a nested
/// value in any other way.
fn with_values_quoted(object: &Object<'_>, keys: &[String]) -> Result<String> {
    let compact = |json| String::from_iter(json_text::tokens(json));
    let members = object.members()?.into_iter().map(|(key, value)| match value.get() {
        json if json != "null" && keys.contains(&key) => format!("{}:{}", Value::from(key), Value::from(compact(json))),
        json => format!("{}:{json}", Value::from(key)),
    });
    Ok(format!("{{{}}}", members.format(",")))
}
