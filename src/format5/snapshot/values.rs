//! Casts the rows and keys of an old snapshot, from when expressions had DataFusion's types and not PostgreSQL's.
//!
//! Each function returns `None` where it cannot be sure, and the state is then rebuilt from the query's input.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bigdecimal::BigDecimal;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use itertools::Itertools;

use crate::error::Result;
use crate::kernels::keys::KeyCodec;
use crate::operator::{Compiler, Expression, Upgrade, batch_of, retype};
use crate::plan::LookupColumn;
use crate::types::{self, Type, order, rows};

/// A pattern's subquery of tables is now a column of its input. The rows in a snapshot lack that, and get the value that
/// the subquery had for them: that from the query's creation.
#[derive(Clone)]
pub(super) struct FrozenColumn {
    name: String,
    operands: SchemaRef,
    value: Expression,
}

impl FrozenColumn {
    pub fn new(column: &LookupColumn, state: &SessionState) -> Result<Self> {
        let operands =
            column.value.column_refs().into_iter().map(|name| column.input.qualified_field_from_column(name));
        let operands = operands.map_ok(|(table, field)| (table.cloned(), field.clone())).try_collect()?;
        let operands = Arc::new(DFSchema::new_with_metadata(operands, Default::default())?);
        let value = Compiler::new(state, &operands).compile(&column.value)?;
        Ok(Self { name: column.name.clone(), operands: operands.inner().clone(), value })
    }

    fn of(&self, old: &RecordBatch) -> Option<ArrayRef> {
        let operand = |field: &Arc<Field>| retype::column(old.column_by_name(field.name())?, field.data_type());
        let operands = self.operands.fields().iter().map(operand).collect::<Option<Vec<_>>>()?;
        self.value.evaluate(&batch_of(&self.operands, operands, old.num_rows()).ok()?).ok()
    }
}

/// Casts the values of one operator.
pub(super) struct Casts {
    pub frozen: Vec<FrozenColumn>,
    /// A matcher's rows have an ordinal and a time, and then the input columns that it read, which are found by name.
    pub is_matcher: bool,
}

impl Upgrade for Casts {
    /// Keys must stay apart, and must be those that later rows will have. A quotient that was cut short is not.
    fn keys(&self, old: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
        let columns = old.columns().iter().zip(schema.fields()).map(|(saved, field)| as_key(saved, field));
        let new = with_types_of(schema, columns.collect::<Option<_>>()?, old.num_rows())?;
        for (before, after) in old.columns().iter().zip(new.columns()) {
            if matches!(after.data_type(), DataType::Decimal256(..)) && before.data_type() != after.data_type() {
                let value = rows::read::<BigDecimal>(after).ok()?;
                (0..after.len()).filter_map(value).all(|value| value.is_integer()).then_some(())?;
            }
        }
        let distinct = |keys: &RecordBatch| {
            let codec = KeyCodec::new(keys.columns().iter().map(|it| it.data_type().clone())).ok()?;
            let encoded = codec.encode(keys.columns()).ok()?;
            Some((0..keys.num_rows()).map(|row| encoded.get(row)).unique().count())
        };
        (distinct(old)? == distinct(&new)?).then_some(new)
    }

    fn rows(&self, old: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
        let frozen = |name: &str| self.frozen.iter().find(|column| column.name == name)?.of(old);
        let mut columns = old.columns().to_vec();
        columns.truncate(if self.is_matcher { 2 } else { usize::MAX });
        for (index, field) in schema.fields().iter().enumerate() {
            let saved = old.column_by_name(field.name()).filter(|_| self.is_matcher).cloned();
            if let Some(values) = saved.or_else(|| frozen(field.name())) {
                columns.insert(index.min(columns.len()), values);
            }
        }
        with_types_of(schema, columns, old.num_rows())
    }
}

fn with_types_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Option<RecordBatch> {
    let fields = columns.iter().map(|values| Field::new("", values.data_type().clone(), true)).collect_vec();
    retype::rows(&batch_of(&Arc::new(Schema::new(fields)), columns, rows).ok()?, schema)
}

/// An old snapshot has the value itself where its sort key now stands in. The only such text is `JSONB`.
fn as_key(saved: &ArrayRef, field: &Field) -> Option<ArrayRef> {
    let values = types::in_engine_type(saved).ok()?;
    let own = match values.data_type().is_string() {
        true => Type::Jsonb.field(),
        false => Field::new("", values.data_type().clone(), true),
    };
    match order::key_type(&own).as_ref() == Some(field.data_type()) {
        true => order::sort_keys(&values, &own).ok(),
        false => Some(saved.clone()),
    }
}
