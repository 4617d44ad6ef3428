//! Keeps a query going that was created before format 6, when its expressions had other types.
//!
//! Its stored columns keep those types, and new results are cast to them. Its snapshot is converted as it is read. If
//! that cannot be done, the state is rebuilt from the stored input.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{FieldRef, SchemaRef};
use itertools::Itertools;

use crate::error::{Code, Result};
use crate::operator::known;
use crate::store::{Catalog, Reach, Stream, stored_field};
use crate::types::engine_type;
use crate::types::time::{MIN_TIME, Time};

/// Fails if retention has deleted rows that the state of the snapshot was made from.
pub(crate) fn check_input(catalog: &Catalog, results: &Stream, reaches: &[Reach]) -> Result<()> {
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

/// The results that a replacement adds. Format 5 left those up to the old query's watermark to that query.
pub(crate) fn decided_after(rows: &RecordBatch, replaced_at: Time) -> Result<RecordBatch> {
    let is_new: BooleanArray = known(rows).iter().map(|&time| time > replaced_at).collect();
    Ok(filter_record_batch(rows, &is_new)?)
}

/// Whether the columns of a replacement differ from the stored ones of `old` only as those of the old text now do.
/// `today` has the columns of that text, if it can still be planned.
pub(crate) fn keeps_stored_columns(old: &Stream, new: &Stream, today: Option<SchemaRef>) -> bool {
    let (stored, planned) = (old.columns.schema().fields(), new.columns.schema().fields());
    let fits = |(index, (stored, planned)): (usize, (&FieldRef, &FieldRef))| {
        let of_old_text = today.as_ref().and_then(|today| stored_field(today.fields().get(index)?).ok());
        let in_engine_type = stored.as_ref().clone().with_data_type(engine_type(stored.data_type()));
        stored == planned
            || [Some(in_engine_type), of_old_text].iter().flatten().contains(&**planned)
                && stored.name() == planned.name()
    };
    stored.len() == planned.len() && stored.iter().zip(planned).enumerate().all(fits)
}
