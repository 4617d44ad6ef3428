//! Keeps a query going that was created before format 6, when its expressions had other types.
//!
//! Its stored columns keep those types, and new results are cast to them. Its snapshot is converted as it is read. If
//! that cannot be done, the state is rebuilt from the stored input.

use arrow::datatypes::FieldRef;
use itertools::Itertools;

use super::definition::revive;
use crate::error::{Code, Result};
use crate::plan::{ContinuousPlan, Planner};
use crate::store::{Catalog, Reach, Stream, stored_field};
use crate::types::engine_type;
use crate::types::time::MIN_TIME;

/// Fails if retention has deleted rows that the state of the snapshot was made from.
pub(super) fn check_input(catalog: &Catalog, results: &Stream, reaches: &[Reach]) -> Result<()> {
    let watermark = results.snapshot().map_or(MIN_TIME, |snapshot| snapshot.watermark);
    for ((input, stream), reach) in catalog.inputs_of(results).zip(reaches) {
        let first_needed = input.first_time.max(match reach {
            Reach::All => MIN_TIME,
            Reach::Within(reach) => watermark.saturating_sub(*reach),
            Reach::None => watermark,
        });
        if stream.expired_position() >= input.first_position && stream.has_expired_rows_from(first_needed) {
            let message = format!(
                "the state that an earlier release saved cannot be converted, and \"{}\" no longer has the rows to rebuild it from",
                input.stream
            );
            let hint = "CREATE OR REPLACE the query with the same text, FROM START. It keeps its results, and goes on from the rows that are left.";
            return Err(Code::WrongState.error(message).with_hint(hint));
        }
    }
    Ok(())
}

/// Gives the results of a replacement the stored columns of `old`, if they differ only as those of the old text now do.
pub(crate) async fn keep_stored_columns(planner: &Planner, old: &Stream, new: &mut Stream) {
    let (stored, planned) = (old.columns.schema().fields(), new.columns.schema().fields());
    let Some(definition) = old.definition().filter(|_| stored != planned) else { return };
    let today = revive(planner.clone(), definition).await.ok().map(|ContinuousPlan { schema, .. }| schema);
    let fits = |(index, (stored, planned)): (usize, (&FieldRef, &FieldRef))| {
        let of_old_text = today.as_ref().and_then(|today| stored_field(today.fields().get(index)?).ok());
        let in_engine_type = stored.as_ref().clone().with_data_type(engine_type(stored.data_type()));
        stored == planned
            || [Some(in_engine_type), of_old_text].iter().flatten().contains(&**planned)
                && stored.name() == planned.name()
    };
    if stored.len() == planned.len() && stored.iter().zip(planned).enumerate().all(fits) {
        new.columns = old.columns.clone();
    }
}
