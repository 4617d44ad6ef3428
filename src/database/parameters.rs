//! The values and the types of a statement's parameters.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use postgres_types::Type;

use crate::error::Result;
use crate::ingest::parameter_type;
use crate::plan::{Planner, parameter_types};
use crate::sql::Query;

/// The values of `$1`, `$2` and so on. One is `None` only while its type is being inferred.
pub(super) type Parameters = [Option<ScalarValue>];

/// The types of `$1`, `$2` and so on. One is `None` until it is known.
pub(super) type Types = [Option<Type>];

/// A value for each parameter whose type is known. It is not NULL, which a clause such as `LIMIT` would refuse.
pub(super) fn samples(types: &Types) -> Vec<Option<ScalarValue>> {
    let sample = |data_type: &DataType| match data_type {
        DataType::Utf8 => ScalarValue::Utf8(None),
        _ => ScalarValue::new_one(data_type).or_else(|_| ScalarValue::try_from(data_type)).unwrap_or(ScalarValue::Null),
    };
    types.iter().map(|known| known.as_ref().map(|pg_type| sample(&parameter_type(pg_type, "1000.000")))).collect()
}

/// Fills gaps in `types` from how `query` uses its parameters.
pub(super) async fn infer(planner: &Planner, query: &Query, types: &mut Types) -> Result<()> {
    if types.iter().any(Option::is_none) {
        // What cannot be planned without their types may still work with text. If not, that is reported then.
        if let Ok(planned) = planner.plan(query, &samples(types)).await {
            parameter_types(&planned.plan, types)?;
        }
    }
    Ok(())
}
