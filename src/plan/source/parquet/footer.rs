//! Works out from a file's footer how its columns are to be decoded, and which types they have in SQL.

use std::slice;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use arrow::ipc;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use super::types::{INTERVAL, key_and_value, map_of, replace_leaves, scanned_type, with_type};
use crate::error::{Code, Error, Result};
use crate::store::interval_parts;

/// The size of an INT96 timestamp, and of a Parquet interval.
const RAW_BYTES: i32 = 12;

/// Prepares a footer for reading. Returns the metadata for the reader, which has the types that the columns are decoded
/// to, and the same columns with the engine's types.
pub(super) fn prepare(metadata: ParquetMetaData) -> Result<(ArrowReaderMetadata, Fields)> {
    let file = metadata.file_metadata();
    let arrow_schema = value_of(file, ARROW_SCHEMA_META_KEY);
    arrow_schema.map(check_integer_widths).transpose()?;
    let written = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    if let Some(name) = written.fields().iter().map(|field| field.name()).duplicates().next() {
        return Err(Code::DuplicateColumn.error(format!("it has more than one column \"{name}\"")));
    }
    let writer = match arrow_schema {
        Some(_) => Writer::Arrow,
        None if value_of(file, "org.apache.spark.sql.parquet.row.metadata").is_some() => Writer::Spark,
        None => Writer::Other,
    };
    let mut walk = SchemaWalk { leaves: file.schema_descr().columns().iter(), writer };
    let columns = written.fields().iter().map(|field| walk.column(field));
    let (decoded, fields): (Vec<_>, Vec<_>) = columns.collect::<Result<_>>()?;
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(decoded)));
    Ok((ArrowReaderMetadata::try_new(Arc::new(with_raw_leaves(metadata, writer)?), options)?, fields.into()))
}

/// The value of a key in the file's own metadata.
pub(super) fn value_of<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    file.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref()
}

/// Refuses the 128-bit integers of polars, since Arrow panics when it reads a schema that has one.
fn check_integer_widths(encoded: &str) -> Result<()> {
    fn is_too_wide(field: ipc::Field<'_>) -> bool {
        field.type_as_int().is_some_and(|integer| integer.bitWidth() > 64)
            || field.children().is_some_and(|children| children.iter().any(is_too_wide))
    }
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    // A continuation marker and a length may precede the message.
    let message = bytes.strip_prefix(&[0xff; 4]).and_then(|rest| rest.get(4..)).unwrap_or(&bytes);
    let fields = ipc::root_as_message(message).ok().and_then(|message| message.header_as_schema()?.fields());
    match fields.into_iter().flatten().find(|field| is_too_wide(*field)) {
        Some(field) => Err(Code::Unsupported
            .error(format!("column \"{}\" has 128-bit integers", field.name().unwrap_or_default()))
            .with_hint("Write it as a decimal.")),
        None => Ok(()),
    }
}

/// The program that wrote a file, as far as that changes how its values are read.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// A writer that stored an Arrow schema, which has the unit of each INT96 timestamp and interval.
    Arrow,
    /// Spark, whose INT96 timestamps have microseconds.
    Spark,
    Other,
}

impl Writer {
    /// Whether a leaf is decoded as plain bytes. The `parquet` crate would wrap an INT96 timestamp that is out of
    /// range, and drop the months of an interval that has days too.
    fn is_raw(self, leaf: &Type) -> bool {
        leaf.get_physical_type() == PhysicalType::INT96
            || (self != Self::Arrow && leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL)
    }
}

/// A walk through a file's Arrow schema and its Parquet leaf columns side by side. Each has facts that the other lacks.
struct SchemaWalk<'a> {
    leaves: slice::Iter<'a, ColumnDescPtr>,
    writer: Writer,
}

impl SchemaWalk<'_> {
    /// Returns the column as it is decoded, and as SQL sees it.
    fn column(&mut self, written: &Field) -> Result<(FieldRef, Field)> {
        let (decoded, seen) = self.field(written)?;
        // Top-level text is decoded to views, which spares a copy. Nested text is not, because the functions on nested
        // values expect plain strings.
        let (decoded, seen) = match seen {
            DataType::Utf8View if decoded.data_type().is_string() => (with_type(&decoded, DataType::Utf8View), seen),
            DataType::Utf8View => (decoded, seen),
            _ => (decoded, replace_leaves(&seen, |leaf| leaf.is_string().then_some(DataType::Utf8))),
        };
        let is_nullable = written.is_nullable() || seen.is_null();
        Ok((decoded, Field::new(written.name(), seen, is_nullable)))
    }

    fn field(&mut self, written: &Field) -> Result<(FieldRef, DataType)> {
        use DataType::*;
        let (decoded, seen) = match written.data_type() {
            List(element)
            | LargeList(element)
            | FixedSizeList(element, _)
            | ListView(element)
            | LargeListView(element) => {
                let (decoded, seen) = self.field(element)?;
                (List(decoded), DataType::new_list(seen, true))
            }
            Struct(fields) => {
                let (decoded, seen): (Vec<_>, Vec<_>) =
                    fields.iter().map(|field| self.field(field)).collect::<Result<_>>()?;
                let seen = fields.iter().zip(seen).map(|(field, seen)| Field::new(field.name(), seen, true));
                (Struct(decoded.into()), if *fields == interval_parts() { INTERVAL } else { Struct(seen.collect()) })
            }
            Map(entries, is_sorted) => {
                let (decoded, seen) = self.field(entries)?;
                let seen = with_type(entries, seen);
                let [key, value] = key_and_value(&seen).ok_or_else(|| Error::internal("a map without pairs"))?;
                (Map(decoded, *is_sorted), map_of(key.clone(), value.clone()))
            }
            // A dictionary is decoded to its values, since its key type is only wide enough for this one file.
            Dictionary(_, values) => self.leaf(values)?,
            leaf => self.leaf(leaf)?,
        };
        Ok((with_type(written, decoded), seen))
    }

    fn leaf(&mut self, written: &DataType) -> Result<(DataType, DataType)> {
        use DataType::*;
        let leaf = self.leaves.next().ok_or_else(|| Error::internal("a schema has too few leaves"))?;
        let decoded = match written {
            _ if self.writer.is_raw(leaf.self_type()) => FixedSizeBinary(RAW_BYTES),
            _ if written.is_string() || leaf.converted_type() == ConvertedType::ENUM => Utf8,
            LargeBinary | BinaryView => Binary,
            Timestamp(..) => scanned_type(written),
            other => other.clone(),
        };
        let seen = match written {
            Timestamp(..) if self.writer == Writer::Spark && leaf.physical_type() == PhysicalType::INT96 => {
                Timestamp(TimeUnit::Microsecond, None)
            }
            _ if decoded == Utf8 || leaf.logical_type_ref() == Some(&LogicalType::Uuid) => Utf8View,
            other => scanned_type(other),
        };
        Ok((decoded, seen))
    }
}

/// Declares the raw leaves to be byte strings of a fixed length, whose pages are laid out in the same way.
fn with_raw_leaves(metadata: ParquetMetaData, writer: Writer) -> Result<ParquetMetaData> {
    fn rewrite(node: &TypePtr, writer: Writer) -> Result<TypePtr> {
        Ok(match &**node {
            Type::GroupType { basic_info, fields } => {
                let fields = fields.iter().map(|field| rewrite(field, writer)).try_collect()?;
                Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields })
            }
            leaf if writer.is_raw(leaf) => {
                let bytes = Type::primitive_type_builder(leaf.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY);
                Arc::new(bytes.with_length(RAW_BYTES).with_repetition(leaf.get_basic_info().repetition()).build()?)
            }
            _ => node.clone(),
        })
    }
    let file = metadata.file_metadata();
    if !file.schema_descr().columns().iter().any(|leaf| writer.is_raw(leaf.self_type())) {
        return Ok(metadata);
    }
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        Arc::new(SchemaDescriptor::new(rewrite(&file.schema_descr().root_schema_ptr(), writer)?)),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, metadata.into_builder().take_row_groups()))
}
