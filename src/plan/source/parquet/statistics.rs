//! Reads the statistics of row groups, as far as they can be trusted, and prunes row groups by them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Cast, Expr, TryCast};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{SortOrder, Type as PhysicalType};

use super::convert::convert;
use super::reader::{FileReader, Origin, repeated};

/// Returns the least and the greatest value of a column in each row group, as integers. Returns `None` if the column
/// has a NULL, or if a row group has no statistics.
pub(in crate::plan::source) fn integer_bounds(reader: &FileReader, column: usize) -> Option<Vec<(i64, i64)>> {
    let integers = |values: ArrayRef| {
        let values = cast(&values, &DataType::Int64).ok().filter(|values| values.null_count() == 0)?;
        Some(values.as_primitive::<Int64Type>().values().to_vec())
    };
    let [least, greatest] = extremes(reader, column)?.map(integers);
    let has_no_nulls = null_counts(reader, column)?.iter().all(|count| count == Some(0));
    has_no_nulls.then_some(least?.into_iter().zip(greatest?).collect())
}

fn converter(reader: &FileReader, index: usize) -> Option<StatisticsConverter<'_>> {
    let metadata = &reader.file.footer;
    let name = metadata.schema().field(index).name();
    let converter = StatisticsConverter::try_new(name, metadata.schema(), metadata.parquet_schema()).ok()?;
    Some(converter.with_missing_null_counts_as_zero(false))
}

/// Returns the least and the greatest value of a column in each row group, in the table's type. An unknown one is NULL.
pub(super) fn extremes(reader: &FileReader, column: usize) -> Option<[ArrayRef; 2]> {
    let (groups, data_type) = (reader.file.metadata().row_groups(), reader.schema.field(column).data_type());
    // Writers leave NaN out of the bounds of floats, and intervals have no order in Parquet.
    if data_type.is_floating() || matches!(data_type, DataType::Interval(_)) {
        return None;
    }
    let converter = match &reader.origins[column] {
        Origin::Stored(index) => converter(reader, *index)?,
        Origin::Constant(value) => return repeated(value, groups.len()).ok().map(|all| [all.clone(), all]),
    };
    let leaf = converter.parquet_column_index()?;
    let is_trusted = groups.iter().map(|group| group.column(leaf)).all(|chunk| match chunk.column_type() {
        PhysicalType::INT96 => false,
        PhysicalType::INT32 | PhysicalType::INT64 if chunk.column_descr().sort_order() == SortOrder::SIGNED => true,
        // Old writers compared all values as signed numbers or signed bytes.
        _ => chunk.statistics().is_none_or(|statistics| !statistics.is_min_max_deprecated()),
    });
    let [least, greatest] =
        is_trusted.then(|| [converter.row_group_mins(groups), converter.row_group_maxes(groups)])?;
    Some([convert(&least.ok()?, data_type).ok()?, convert(&greatest.ok()?, data_type).ok()?])
}

fn null_counts(reader: &FileReader, column: usize) -> Option<UInt64Array> {
    let groups = reader.file.metadata().row_groups();
    match &reader.origins[column] {
        Origin::Stored(index) => converter(reader, *index)?.row_group_null_counts(groups).ok(),
        Origin::Constant(value) if value.is_null(0) => Some(reader.file.group_rows().ok()?.into()),
        Origin::Constant(_) => Some(UInt64Array::from_value(0, groups.len())),
    }
}

/// Returns a test for the row groups in which no row can pass `filters`. The filters are still applied to the rest.
pub(super) fn pruner(filters: &[Expr], schema: &DFSchema, state: &dyn Session) -> Option<Arc<PruningPredicate>> {
    let usable = filters.iter().filter(|filter| !filter.exists(|expr| Ok(breaks_order(expr))).unwrap_or(true));
    let filter = state.create_physical_expr(conjunction(usable.cloned())?, schema).ok()?;
    PruningPredicateBuilder::new().with_file_schema(schema.inner().clone()).build(filter)
}

/// Whether `expr` is a cast that may not keep the order of values, such as one to a time of day. Bounds say nothing
/// about its result.
fn breaks_order(expr: &Expr) -> bool {
    let (Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. })) = expr else { return false };
    !field.data_type().is_numeric() && !matches!(field.data_type(), DataType::Date32 | DataType::Timestamp(..))
}

impl PruningStatistics for FileReader {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        extremes(self, self.schema.index_of(&column.name).ok()?).map(|[least, _]| least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        extremes(self, self.schema.index_of(&column.name).ok()?).map(|[_, greatest]| greatest)
    }

    fn num_containers(&self) -> usize {
        self.file.metadata().num_row_groups()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(null_counts(self, self.schema.index_of(&column.name).ok()?)?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from(self.file.group_rows().ok()?)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
