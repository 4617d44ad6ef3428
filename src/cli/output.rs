//! Prints rows as a table, as CSV or as JSON, and shows a spinner while they are awaited.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, RecordBatch, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, JsonArray, NullableEncoder, WriterBuilder};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::{Itertools, izip};
use tokio::io::AsyncWriteExt;

use crate::database::{Rows, copy_out};
use crate::error::Result;
use crate::operator::batch_of;
use crate::render::{CopyEncoder, counted};
use crate::sql::CopyOptions;
use crate::types::temporal::Moment;
use crate::types::time::SECOND;
use crate::types::{ColumnText, Zone};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// Aligned, as psql prints them
    #[default]
    Table,
    /// With a header line
    Csv,
    /// An array of objects
    Json,
}

/// A table is printed in parts of this many rows, each with column widths of its own.
const TABLE_ROWS: usize = 100_000;

/// Writes to standard output. Unlike `print!`, it does not panic when that is closed.
pub(super) async fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    stdout.write_all(text.as_ref()).await?;
    Ok(stdout.flush().await?)
}

const SPINNER_DELAY: Duration = Duration::from_millis(500);

/// Awaits `work`. If that takes long, a spinner with the text `what` is shown on a terminal until it ends.
pub(super) async fn with_spinner<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(SPINNER_DELAY, &mut work).await {
        return result;
    }
    let style =
        ProgressStyle::with_template("{spinner} {msg}, {elapsed} so far").unwrap_or(ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(what).with_elapsed(SPINNER_DELAY);
    let spinner = spinner.with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    work.await
}

pub(super) async fn print_rows(rows: Rows, format: Format) -> Result<()> {
    match format {
        Format::Table => print_table(rows).await,
        Format::Json => print_json(rows).await,
        Format::Csv => {
            let encoder = CopyEncoder::new(rows.schema.clone(), CopyOptions::csv_with_header(), rows.zone.clone())?;
            copy_out(rows, encoder, tokio::io::stdout()).await.map(drop)
        }
    }
}

async fn print_json(mut rows: Rows) -> Result<()> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Decimals));
    let mut writer = builder.build::<_, JsonArray>(Vec::new());
    while let Some(batch) = rows.next(usize::MAX).await? {
        writer.write(&labelled(&batch, &rows.zone)?)?;
        print(std::mem::take(writer.get_mut())).await?;
    }
    writer.finish()?;
    print([writer.into_inner(), b"\n".into()].concat()).await
}

/// Makes Arrow's JSON writer show a `NUMERIC` as SQL does. Arrow would pad an average to 38 places.
#[derive(Debug)]
struct Decimals;

/// Writes the values of one `NUMERIC` column for [`Decimals`].
struct DecimalEncoder(ColumnText);

impl EncoderFactory for Decimals {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        values: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let texts = values.data_type().is_decimal().then(|| ColumnText::new(&make_array(values.to_data())));
        let texts = texts.transpose().map_err(|error| ArrowError::ExternalError(error.into()))?;
        Ok(texts.map(|texts| NullableEncoder::new(Box::new(DecimalEncoder(texts)), values.nulls().cloned())))
    }
}

impl Encoder for DecimalEncoder {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend(self.0.get(row).ok().flatten().unwrap_or_default().bytes());
    }
}

/// Labels the `TIMESTAMPTZ` columns with `zone`, because Arrow's JSON writer shows each in the zone of its type.
fn labelled(rows: &RecordBatch, zone: &Zone) -> Result<RecordBatch> {
    fn relabelled(data_type: &DataType, label: &str) -> DataType {
        match data_type {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(label.into())),
            DataType::List(element) if element.data_type().is_temporal() => {
                DataType::new_list(relabelled(element.data_type(), label), true)
            }
            other => other.clone(),
        }
    }
    let label = match chrono::FixedOffset::east_opt((zone.offset_at(Moment(0)) / SECOND) as i32) {
        _ if !zone.is_fixed() => zone.name().into(),
        Some(offset) if !zone.is_utc() && offset.local_minus_utc() % 60 == 0 => offset.to_string(),
        _ => return Ok(rows.clone()),
    };
    let fields = rows.schema_ref().fields().iter();
    let fields = fields.map(|field| Field::clone(field).with_data_type(relabelled(field.data_type(), &label)));
    batch_of(&Arc::new(Schema::new(fields.collect_vec())), rows.columns().iter().cloned(), rows.num_rows())
}

async fn print_table(mut rows: Rows) -> Result<()> {
    let (mut part, mut count, mut printed) = (Vec::new(), 0, 0);
    while let Some(batch) = rows.next(TABLE_ROWS).await? {
        count += batch.num_rows();
        part.push(batch);
        if count - printed >= TABLE_ROWS || rows.is_subscription() {
            print(table(&rows.schema, &std::mem::take(&mut part), &rows.zone)?).await?;
            printed = count;
        }
    }
    let rest = if count > printed || count == 0 { table(&rows.schema, &part, &rows.zone)? } else { String::new() };
    print(format!("{rest}({})\n\n", counted(count, "row"))).await
}

pub(super) fn table(schema: &Schema, batches: &[RecordBatch], zone: &Zone) -> Result<String> {
    let mut rows = vec![schema.fields().iter().map(|field| field.name().clone()).collect_vec()];
    for batch in batches {
        let columns: Vec<_> = batch.columns().iter().map(|column| ColumnText::with(column, 9, zone)).try_collect()?;
        for row in 0..batch.num_rows() {
            rows.push(columns.iter().map(|column| column.get(row).map(Option::unwrap_or_default)).try_collect()?);
        }
    }
    let width = |column: usize| rows.iter().flat_map(|row| row[column].lines()).map(|line| line.chars().count()).max();
    let widths = (0..schema.fields().len()).map(|column| width(column).unwrap_or(0)).collect_vec();
    let mut text = String::new();
    for (number, row) in rows.iter().enumerate() {
        let cells = row.iter().map(|cell| cell.lines().collect_vec()).collect_vec();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0).max(1) {
            let texts = cells.iter().map(|lines| lines.get(line).unwrap_or(&""));
            let mut parts = izip!(texts, &widths, schema.fields()).map(|(text, &width, field)| match text {
                name if number == 0 => format!(" {name:^width$} "),
                value if field.data_type().is_numeric() => format!(" {value:>width$} "),
                value => format!(" {value:<width$} "),
            });
            _ = writeln!(text, "{}", parts.join("|").trim_end());
        }
        if number == 0 {
            _ = writeln!(text, "{}", widths.iter().map(|width| "-".repeat(width + 2)).join("+"));
        }
    }
    Ok(text)
}
