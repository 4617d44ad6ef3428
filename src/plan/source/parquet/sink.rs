//! Makes `COPY … TO` write files from which the same values can be read back.
//!
//! DataFusion's sinks put a NULL of a partition column in the folder of zero or of the empty text, and cannot write an
//! interval to Parquet.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Schema, SchemaRef, TimeUnit};
use async_trait::async_trait;
use datafusion::common;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::StreamExt;
use itertools::Itertools;
use object_store::ObjectStore;
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use tokio::sync::mpsc::unbounded_channel;

use super::convert::convert;
use super::hive;
use super::types::{INTERVAL, replace_leaves, scanned_type, type_name, with_type};
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;
use crate::plan::exec::{Plan, into_output};
use crate::store::interval_parts;
use crate::types::ColumnText;
use crate::types::numeric::QUOTIENT;

/// The one column that DataFusion's sink partitions by. It holds the whole path of each row's folder. Its name has a
/// NUL, so it cannot clash with a user's column.
const FOLDER: &str = "\0folder";

/// Wraps each file sink of a plan in an [`ExactSink`], if it needs one.
pub(in crate::plan) fn exact_copy(plan: Plan) -> common::Result<Transformed<Plan>> {
    plan.transform_down(|plan| {
        let Some(copy) = plan.downcast_ref::<DataSinkExec>() else { return Ok(Transformed::no(plan)) };
        let Some(sink) = ExactSink::in_place_of(copy.sink())? else { return Ok(Transformed::no(plan)) };
        let exact = DataSinkExec::new(copy.input().clone(), Arc::new(sink), copy.sort_order().clone());
        Ok(Transformed::yes(Arc::new(exact) as _))
    })
}

/// The conversion from the rows of a query to the rows that DataFusion's sink is given.
#[derive(Clone, Debug)]
struct Layout {
    input: SchemaRef,
    /// The columns of the input that go into the files.
    stored: Vec<usize>,
    /// The columns of the input that name the folders.
    keys: Vec<usize>,
    /// The stored columns, followed by [`FOLDER`] if there are keys.
    output: SchemaRef,
    /// Whether NaN and infinity are errors. JSON has neither, and Arrow would write NULL for them.
    needs_finite_floats: bool,
}

impl Layout {
    fn new(config: &FileSinkConfig, stored_type: fn(&DataType) -> DataType) -> Result<Self> {
        let input = config.output_schema.clone();
        let keys: Vec<_> = config.table_partition_cols.iter().map(|(name, _)| input.index_of(name)).try_collect()?;
        let is_unfit = |field: &&Field| !hive::can_partition(&scanned_type(field.data_type()));
        if let Some(field) = keys.iter().map(|&key| input.field(key)).find(is_unfit) {
            let (name, data_type) = (field.name(), type_name(field.data_type()));
            return Err(Code::Unsupported.error(format!("column \"{name}\" of type {data_type} cannot name folders")));
        }
        let stored = (0..input.fields().len()).filter(|at| config.keep_partition_by_columns || !keys.contains(at));
        let stored = stored.collect_vec();
        if stored.is_empty() && !keys.is_empty() {
            return Err(Code::Invalid.error("PARTITIONED BY must leave a column for the files"));
        }
        let fields = stored.iter().map(|&column| input.field(column));
        let fields = fields.map(|field| with_type(field, stored_type(field.data_type())));
        let folder = (!keys.is_empty()).then(|| Arc::new(Field::new(FOLDER, DataType::Utf8, false)));
        let output = Arc::new(Schema::new_with_metadata(fields.chain(folder).collect_vec(), input.metadata().clone()));
        Ok(Self { input, stored, keys, output, needs_finite_floats: false })
    }

    fn config(&self, original: &FileSinkConfig) -> FileSinkConfig {
        FileSinkConfig {
            output_schema: self.output.clone(),
            table_partition_cols: Vec::from_iter(self.keys.first().map(|_| (FOLDER.into(), DataType::Utf8))),
            keep_partition_by_columns: false,
            ..original.clone()
        }
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let stored = self.stored.iter().map(|&column| batch.column(column)).zip(self.output.fields());
        let stored = stored.map(|(values, field)| match field.data_type() {
            _ if self.needs_finite_floats && !is_finite(values)? => Err(Code::OutOfRange
                .error(format!("column \"{}\" has a NaN or an infinity, which JSON cannot hold", field.name()))
                .with_hint("Cast it to TEXT.")),
            same if same == values.data_type() => Ok(values.clone()),
            DataType::Utf8 => ColumnText::new(values)?.to_column(),
            other => convert(values, other),
        });
        let mut columns: Vec<ArrayRef> = stored.try_collect()?;
        if !self.keys.is_empty() {
            let keys = self.keys.iter().map(|&key| (self.input.field(key).name().as_str(), batch.column(key)));
            columns.push(Arc::new(hive::folders_of(&keys.collect_vec(), batch.num_rows())?));
        }
        batch_of(&self.output, columns, batch.num_rows())
    }

    /// DataFusion names a file `…/FOLDER=path/name`, with the path escaped. This returns `…/path/name`.
    fn unfold(&self, path: Path) -> Result<Path> {
        let parts = path.as_ref().rsplitn(3, '/').collect_vec();
        let ([name, folder, base @ ..], false) = (&parts[..], self.keys.is_empty()) else { return Ok(path) };
        let folder = percent_decode_str(folder.split_once('=').map_or(folder, |(_, path)| path)).decode_utf8_lossy();
        Path::parse(format!("{}/{folder}{name}", base.concat())).map_err(Error::internal)
    }
}

/// The type that Parquet stores in the place of one that it lacks, or that few tools read.
fn parquet_type(leaf: &DataType) -> Option<DataType> {
    match leaf {
        DataType::Timestamp(TimeUnit::Second, zone) => Some(DataType::Timestamp(TimeUnit::Millisecond, zone.clone())),
        // A quotient has 256 bits, which few tools read. Only 15 of its digits are certain, and a double keeps those.
        &QUOTIENT => Some(DataType::Float64),
        other => (*other == INTERVAL).then(|| DataType::Struct(interval_parts())),
    }
}

/// Returns text for the types that Arrow would not write as PostgreSQL does, and any other type as it is.
fn text_type(column: &DataType) -> DataType {
    if column.is_binary() || *column == INTERVAL { DataType::Utf8 } else { column.clone() }
}

fn csv_type(column: &DataType) -> DataType {
    if column.is_nested() || matches!(column, DataType::Decimal256(..)) { DataType::Utf8 } else { text_type(column) }
}

fn is_finite(values: &ArrayRef) -> Result<bool> {
    if !values.data_type().is_floating() {
        return Ok(true);
    }
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite))
}

/// One of DataFusion's file sinks, whose rows and file names pass through a [`Layout`].
#[derive(Debug)]
struct ExactSink {
    layout: Layout,
    inner: Box<dyn FileSink>,
}

impl ExactSink {
    /// Returns the sink to use in place of `sink`, or `None` if `sink` already writes its rows exactly.
    fn in_place_of(sink: &dyn DataSink) -> Result<Option<Self>> {
        let (layout, inner): (_, Box<dyn FileSink>) = if let Some(sink) = sink.downcast_ref::<ParquetSink>() {
            let layout = Layout::new(sink.config(), |column| replace_leaves(column, parquet_type))?;
            let mut options = sink.parquet_options().clone();
            if !layout.keys.is_empty() {
                let keys = layout.keys.iter().map(|&key| layout.input.field(key)).collect_vec();
                options.key_value_metadata.insert(hive::TYPES_KEY.into(), Some(hive::record_types(&keys)?));
            }
            (layout.clone(), Box::new(ParquetSink::new(layout.config(sink.config()), options)))
        } else if let Some(sink) = sink.downcast_ref::<CsvSink>() {
            let layout = Layout::new(sink.config(), csv_type)?;
            (layout.clone(), Box::new(CsvSink::new(layout.config(sink.config()), sink.writer_options().clone())))
        } else if let Some(sink) = sink.downcast_ref::<JsonSink>() {
            let layout = Layout { needs_finite_floats: true, ..Layout::new(sink.config(), text_type)? };
            (layout.clone(), Box::new(JsonSink::new(layout.config(sink.config()), sink.writer_options().clone())))
        } else {
            return Ok(None);
        };
        Ok((layout.input != layout.output || layout.needs_finite_floats).then_some(Self { layout, inner }))
    }
}

impl DisplayAs for ExactSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

#[async_trait]
impl DataSink for ExactSink {
    fn schema(&self) -> &SchemaRef {
        &self.layout.input
    }

    async fn write_all(&self, rows: SendableRecordBatchStream, context: &Arc<TaskContext>) -> common::Result<u64> {
        let layout = self.layout.clone();
        let rows = rows.map(move |batch| layout.apply(&batch?)).boxed();
        FileSink::write_all(self, into_output(self.layout.output.clone(), rows), context).await
    }
}

#[async_trait]
impl FileSink for ExactSink {
    fn config(&self) -> &FileSinkConfig {
        self.inner.config()
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        splitting: SpawnedTask<common::Result<()>>,
        mut files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> common::Result<u64> {
        let (layout, (sender, renamed)) = (self.layout.clone(), unbounded_channel());
        let renaming = SpawnedTask::spawn(async move {
            while let Some((path, batches)) = files.recv().await {
                // If the writer has stopped listening, it has failed, and it reports that error itself.
                _ = sender.send((layout.unfold(path)?, batches));
            }
            splitting.join_unwind().await.map_err(Error::from)?
        });
        self.inner.spawn_writer_tasks_and_join(context, renaming, renamed, store).await
    }
}
