//! Surveys and reads files of JSON objects.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use arrow::json::reader::Decoder;
use itertools::Itertools;
use serde_json::Value;
use serde_json::value::RawValue;

use super::cells::{Column, Conversion, Rounds};
use super::columns::Conventions;
use super::digits::Digits;
use super::layout::TextFiles;
use super::limits::{MAX_COLUMNS, MAX_ROW_BYTES, check_width};
use super::objects::{Object, ObjectReader};
use super::options::FileOptions;
use super::profile::ColumnProfile;
use super::split::{Cell, at_line};
use super::tally::Origin;
use super::{notes, numbers};
use crate::error::{Code, Result};
use crate::kernels::cancellation;
use crate::types::json_text;
use crate::types::json_type::Json;

const BATCH_ROWS: usize = 8_192;
const MAX_DEPTH: usize = 127;

/// What the JSON values under one key have in common, at every level of nesting. Each value can only widen it.
#[derive(Clone, Default, PartialEq)]
enum JsonShape {
    /// There have been only nulls.
    #[default]
    Unknown,
    Boolean,
    Number {
        digits: Digits,
        has_fractions: bool,
    },
    /// Strings, or scalars of several kinds.
    Text,
    Array(Box<JsonShape>),
    Object(Vec<(String, JsonShape)>),
    /// The values differ so much that only the type `JSON` holds them all.
    Mixed,
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Code::BadData.error(format!("it is not valid JSON: {error}")))
}

impl JsonShape {
    /// Widens the shape to hold `value`, which is nested `depth` deep.
    fn observe(&mut self, value: &RawValue, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Code::LimitExceeded.error(format!("a row of a file can be nested at most {MAX_DEPTH} deep")));
        }
        let json = value.get();
        let first = json.bytes().next().unwrap_or(b'n');
        if *self == Self::Unknown {
            *self = match first {
                b'n' => Self::Unknown,
                b'[' => Self::Array(Box::default()),
                b'{' => Self::Object(Vec::new()),
                b't' | b'f' => Self::Boolean,
                b'"' => Self::Text,
                _ => Self::Number { digits: Digits::default(), has_fractions: false },
            };
        }
        match (&mut *self, first) {
            (Self::Mixed, _) | (_, b'n') | (Self::Boolean, b't' | b'f') => {}
            (Self::Array(element), b'[') => {
                parse::<Vec<&RawValue>>(json)?.into_iter().try_for_each(|value| element.observe(value, depth + 1))?;
            }
            (Self::Object(fields), b'{') => {
                let members: BTreeMap<String, &RawValue> = parse(json)?;
                if fields.len() + members.len() > MAX_COLUMNS {
                    *self = Self::Mixed;
                    return Ok(());
                }
                for (name, value) in members {
                    let index = fields.iter().position(|(known, _)| *known == name).unwrap_or(fields.len());
                    fields.extend((index == fields.len()).then_some((name, Self::Unknown)));
                    fields[index].1.observe(value, depth + 1)?;
                }
            }
            (Self::Array(_) | Self::Object(_), _) | (_, b'[' | b'{') => *self = Self::Mixed,
            (Self::Number { digits, has_fractions }, b'-' | b'0'..=b'9') => {
                digits.observe(json);
                *has_fractions |= !numbers::is_whole(json);
            }
            _ => *self = Self::Text,
        }
        Ok(())
    }

    /// Returns the Arrow type for the shape, or `None` if some part of it is mixed.
    fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Unknown => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Number { digits, has_fractions } => digits.data_type(*has_fractions),
            Self::Text => DataType::Utf8,
            Self::Array(element) => DataType::new_list(element.data_type()?, true),
            Self::Object(fields) => {
                let fields = fields.iter().map(|(name, shape)| Some(Field::new(name, shape.data_type()?, true)));
                DataType::Struct(fields.collect::<Option<_>>()?)
            }
            Self::Mixed => return None,
        })
    }
}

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
pub(super) fn survey(paths: &[PathBuf], given: &FileOptions) -> Result<TextFiles> {
    // JSON files take no option that could resolve `"1,234"`, so numbers cannot have separators here.
    let (mut keys, options) = (HashMap::<String, Key>::new(), &given.clone().with_plain_numbers());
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
    Ok(TextFiles::new(paths.iter().map(|path| (path.clone(), None)).collect(), columns, Vec::new(), given))
}

/// Reads the columns with the indexes `wanted` from one file. This is the second pass.
pub(super) fn read(table: Arc<TextFiles>, path: &Path, wanted: Vec<usize>) -> Result<Rounds> {
    let is_plain = |column: &Column| matches!(column.conversion, Ok(Conversion::Plain));
    let fields = wanted.iter().map(|&index| match &table.columns[index] {
        column if is_plain(column) => column.field.clone(),
        column => column.field.clone().with_data_type(DataType::Utf8),
    });
    // Arrow's decoder would not count the rows of a batch with no columns, so it is given a dummy column.
    let fields = fields.chain(wanted.is_empty().then(|| Field::new("\0", DataType::Null, true)));
    let builder = ReaderBuilder::new(Arc::new(Schema::new(fields.collect_vec())));
    let mut decoder = builder.with_coerce_primitive(true).with_batch_size(BATCH_ROWS).build_decoder()?;
    let mixed = wanted.iter().map(|&index| &table.columns[index].field).filter(|field| Json::of(field).is_some());
    let (mixed, mut objects) = (mixed.map(|field| field.name().clone()).collect_vec(), ObjectReader::open(path)?);
    let batches = std::iter::from_fn(move || next_batch(&mut objects, &mixed, &mut decoder).transpose());
    let convert = move |rows: RecordBatch| {
        let values = wanted.iter().zip(rows.columns()).map(|(&index, values)| match &table.columns[index] {
            column if is_plain(column) => Ok(values.clone()),
            column => {
                let texts = values.as_string::<i32>().iter();
                let cells = texts.map(|text| Cell { text: text.unwrap_or_default().into(), is_quoted: true });
                let converted = column.convert(cells.collect_vec().iter(), &table.options);
                converted.map_err(|(_, error)| error.within(format!("column {}", column.field.name())))
            }
        });
        Ok(vec![table.batch(&wanted, values.try_collect()?, rows.num_rows())?])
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
