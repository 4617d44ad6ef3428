//! Casts between temporal types.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, IntervalUnit};

use super::column::Ticks;
use super::interval::{self, Interval};
use super::moment::Moment;
use super::zone::Zone;
use crate::error::Result;
use crate::types::rows;
use crate::types::rows::arrow_cast;
use crate::types::time::{self, DAY};

/// Casts between two temporal types, or units of one. The values may have any of Arrow's forms, such as a duration.
pub(in crate::types) fn cast(values: &ArrayRef, to: &DataType, zone: &Zone) -> Result<ArrayRef> {
    use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
    let has_zone = |data_type: &DataType| matches!(data_type, Timestamp(_, Some(_)));
    match (values.data_type(), to) {
        (from, _) if from == to => Ok(values.clone()),
        (Duration(unit), _) => {
            let size = i128::from(time::nanoseconds_in(*unit));
            let in_days = |count: i64| interval::in_days(i128::from(count) * size);
            cast(&rows::map(&arrow_cast(values, &DataType::Int64)?, &INTERVAL, in_days)?, to, zone)
        }
        (Date64, _) => cast(&arrow_cast(values, &Date32)?, to, zone),
        (Time32(_) | Time64(_), Time64(_)) | (DataType::Interval(_), &INTERVAL) => arrow_cast(values, to),
        (Time64(_), _) => rows::map(values, to, |time: Moment| interval::new(0, 0, time.0)),
        (&INTERVAL, _) => rows::map(values, to, |span: Interval| Ok(Moment(span.nanoseconds.rem_euclid(DAY).into()))),
        (from, _) => {
            let keeps_clock = has_zone(from) == has_zone(to) || zone.is_utc();
            match Ticks::of(values).filter(|_| keeps_clock) {
                Some(ticks) if let Some(exact) = ticks.map(to, Some) => Ok(exact),
                _ => rows::map(values, to, |moment: Moment| {
                    let moment = match has_zone(to) {
                        _ if keeps_clock => moment,
                        true => zone.instant(moment),
                        false => zone.local(moment),
                    };
                    Ok(if matches!(to, Time64(_)) { Moment(moment.split().1.into()) } else { moment })
                }),
            }
        }
    }
}

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
