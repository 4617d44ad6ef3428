//! Prints rows as a table, as CSV or as JSON.

use std::fmt::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::json::writer::{JsonArray, WriterBuilder};
use itertools::Itertools;
use tokio::io::AsyncWriteExt;

use crate::database::{Rows, copy_out};
use crate::error::Result;
use crate::render::{CopyEncoder, counted};
use crate::sql::CopyOptions;
use crate::types::ColumnText;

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

/// Unlike `print!`, it does not panic when standard output is closed.
pub(super) async fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    stdout.write_all(text.as_ref()).await?;
    Ok(stdout.flush().await?)
}

pub(super) async fn print_rows(rows: Rows, format: Format) -> Result<()> {
    match format {
        Format::Table => print_table(rows).await,
        Format::Json => print_json(rows).await,
        Format::Csv => {
            let encoder = CopyEncoder::new(rows.schema.clone(), CopyOptions::csv_with_header())?;
            copy_out(rows, encoder, tokio::io::stdout()).await.map(drop)
        }
    }
}

async fn print_json(mut rows: Rows) -> Result<()> {
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    while let Some(batch) = rows.next(usize::MAX).await? {
        writer.write(&batch)?;
        print(std::mem::take(writer.get_mut())).await?;
    }
    writer.finish()?;
    print([writer.into_inner(), b"\n".into()].concat()).await
}

async fn print_table(mut rows: Rows) -> Result<()> {
    let (mut part, mut count, mut printed) = (Vec::new(), 0, 0);
    while let Some(batch) = rows.next(TABLE_ROWS).await? {
        count += batch.num_rows();
        part.push(batch);
        if count - printed >= TABLE_ROWS || rows.is_subscription() {
            print(table(&rows.schema, &std::mem::take(&mut part))?).await?;
            printed = count;
        }
    }
    let rest = if count > printed || count == 0 { table(&rows.schema, &part)? } else { String::new() };
    print(format!("{rest}({})\n\n", counted(count, "row"))).await
}

pub(super) fn table(schema: &Schema, batches: &[RecordBatch]) -> Result<String> {
    let mut rows = vec![schema.fields().iter().map(|field| field.name().clone()).collect_vec()];
    for batch in batches {
        let columns: Vec<_> = batch.columns().iter().map(ColumnText::new).try_collect()?;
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
            let mut parts = cells.iter().zip(&widths).zip(schema.fields()).map(|((lines, &width), field)| match lines
                .get(line)
                .unwrap_or(&"")
            {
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
