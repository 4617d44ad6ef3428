//! Converts the results of the two queries to points and spans.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Schema};
use itertools::Itertools;

use crate::error::{Code, Result};
use crate::render::type_name;
use crate::types::time::{self, END};
use crate::types::{ColumnText, Zone, assign};

/// An x and a y. If x is a time, it is in nanoseconds.
pub(super) type Point = (f64, f64);

/// The lines to draw, from the rows of the main query.
pub(super) struct Lines {
    pub x_name: String,
    /// Whether x is a time. Otherwise it is a plain number.
    pub is_over_time: bool,
    /// Each line's name and its points, in order of x. At least one line has points.
    pub series: Vec<(String, Vec<Point>)>,
}

/// A range of x to shade, from one row of the query `--spans`.
pub(super) struct Span {
    pub start: f64,
    /// The end, which is infinite if the span has not ended.
    pub end: f64,
    pub label: Option<String>,
}

impl Lines {
    pub fn read(schema: &Schema, batches: Vec<RecordBatch>) -> Result<Self> {
        let usage = "Select a time, and then a number for each line: SELECT ts, price FROM ….";
        let Some((x, values @ [_, ..])) = schema.fields().split_first() else {
            return Err(Code::InvalidParameter.error("the query needs two columns at least").with_hint(usage));
        };
        let is_number = |of: &DataType| of.is_numeric() || matches!(of, DataType::Boolean | DataType::Null);
        if let Some(field) = values.iter().find(|field| !is_number(field.data_type())) {
            let message =
                format!("{} is {}, and only numbers can be drawn", field.name(), type_name(field.data_type()));
            return Err(Code::TypeMismatch.error(message).with_hint(usage));
        }
        let series = values.iter().map(|field| (field.name().clone(), Vec::new())).collect();
        let mut lines = Self { x_name: x.name().clone(), is_over_time: !x.data_type().is_numeric(), series };
        for batch in batches {
            let xs = lines.places(batch.column(0), x)?;
            for ((_, points), column) in lines.series.iter_mut().zip(&batch.columns()[1..]) {
                let ys = doubles(column)?;
                let pairs = xs.iter().zip(&ys).filter_map(|(x, y)| x.zip(y));
                points.extend(pairs.filter(|(x, y)| x.is_finite() && y.is_finite()));
            }
        }
        lines.series.iter_mut().for_each(|(_, points)| points.sort_by(|a, b| a.0.total_cmp(&b.0)));
        match lines.series.iter().all(|(_, points)| points.is_empty()) {
            true => Err(Code::BadData.error("the query has no values to draw")),
            false => Ok(lines),
        }
    }

    /// Reads the spans from the rows of their query. A row with no start is an empty match, and is left out.
    pub fn spans(&self, schema: &Schema, batches: &[RecordBatch]) -> Result<Vec<Span>> {
        if !(2..=3).contains(&schema.fields().len()) {
            let message = "the query needs a start, an end and perhaps a label, and no more";
            return Err(Code::InvalidParameter.error(message));
        }
        let mut spans = Vec::new();
        for batch in batches {
            let [starts, ends] = [0, 1].map(|column| self.places(batch.column(column), schema.field(column)));
            let labels = batch.columns().get(2).map(ColumnText::new).transpose()?;
            for (row, (start, end)) in starts?.iter().zip(&ends?).enumerate() {
                let (end, label) = (end.unwrap_or(f64::INFINITY), labels.as_ref().map_or(Ok(None), |it| it.get(row))?);
                spans.extend(start.map(|start| Span { start: start.min(end), end: start.max(end), label }));
            }
        }
        spans.sort_by(|a, b| a.start.total_cmp(&b.start));
        Ok(spans)
    }

    /// Converts a column to positions on the x axis.
    fn places(&self, column: &ArrayRef, field: &Field) -> Result<Float64Array> {
        let of = field.data_type();
        if self.is_over_time && (of.is_string() || of.is_null() || time::tick(of).is_some()) {
            let to = field.clone().with_data_type(time::timestamp_type(of));
            let times = assign(column, &to, &Zone::default()).map_err(|error| error.within(field.name()))?;
            return Ok(time::times(&times)?.iter().map(|&time| (time != END).then_some(time as f64)).collect());
        }
        if !self.is_over_time && (of.is_numeric() || of.is_null()) {
            return doubles(column);
        }
        let wanted = if self.is_over_time { "a timestamp or a date" } else { "a number, as the x axis has" };
        Err(Code::TypeMismatch.error(format!("{} is {}, not {wanted}", field.name(), type_name(of))))
    }

    /// Returns the range of one coordinate over all points.
    pub fn extent(&self, coordinate: fn(&Point) -> f64) -> Range<f64> {
        let values = self.series.iter().flat_map(|(_, points)| points).map(coordinate);
        let (least, most) = values.minmax().into_option().unwrap_or_default();
        least..most
    }
}

fn doubles(column: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

/// Keeps the first, lowest, highest and last point in each column of pixels. They draw the same line as all points
/// would (M4, by Jugel and others), so no spike is lost.
pub(super) fn downsample(points: &[Point], pixel_of: impl Fn(f64) -> i32) -> Vec<Point> {
    let extremes = points.chunk_by(|a, b| pixel_of(a.0) == pixel_of(b.0)).flat_map(|column| {
        let (lowest, highest) =
            column.iter().position_minmax_by(|a, b| a.1.total_cmp(&b.1)).into_option().unwrap_or((0, 0));
        [0, lowest, highest, column.len() - 1].into_iter().sorted().dedup().map(|at| column[at])
    });
    extremes.collect()
}
