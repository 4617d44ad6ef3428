//! One version of a stream, as a table.
//!
//! A query reads one version for as long as it runs, and a cursor can be open for hours. The buffers of the current
//! version count as the store's memory. Once a checkpoint has moved their rows to the archive, they count here.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use parking_lot::Mutex;

use super::pruning;
use super::scan::ordered_scan;
use crate::error::Result;
use crate::operator::{PACK_ROWS, TimeRole, slices_of};
use crate::plan::Planner;
use crate::plan::buffer_pool::{BufferPool, Reservation};
use crate::plan::exec::Plan;
use crate::plan::read_ahead::{ReadAhead, Slot, copy_of_first};
use crate::store::{Catalog, Chunk, KeyRange, Scan, Selection, Stream, Target, TimeColumn, bytes_of};

/// A stream as DataFusion sees it. Every scan returns the same rows, in the stream's order.
#[derive(Clone, Debug)]
pub(in crate::plan) struct StreamTable {
    pub name: String,
    pub stream: Arc<Stream>,
    /// How many columns are not hidden. They come first.
    pub width: usize,
    pub has_only_late_rows: bool,
    stretch: KeyRange,
    /// The indexes of its columns in the stored schema.
    pub(super) columns: Vec<usize>,
    pub(super) schema: SchemaRef,
    _version: Option<Arc<OpenVersion>>,
}

impl StreamTable {
    pub fn new(planner: &Planner, name: &str, stream: &Arc<Stream>, shows_hidden: bool) -> Result<Self> {
        let width = planner.widths.get(name).copied().unwrap_or(stream.width());
        let columns = shown_columns(stream, width, shows_hidden);
        let version = match (&planner.memory, planner.state.base.config().get_extension::<OpenVersions>()) {
            (Some(_), Some(versions)) => Some(versions.open(&planner.catalog, name, &planner.read_ahead()?.pool)?),
            _ => None,
        };
        let table = Self::of_columns(stream.clone(), columns, KeyRange::ALL)?;
        Ok(Self { name: name.into(), width, _version: version, ..table })
    }

    /// Returns a stretch of a stream as a table that has no name, which is how a worker reads it.
    pub(super) fn of_columns(stream: Arc<Stream>, columns: Vec<usize>, stretch: KeyRange) -> Result<Self> {
        let (name, width, schema) = (String::new(), columns.len(), Arc::new(stream.stored_schema().project(&columns)?));
        Ok(Self { name, stream, width, has_only_late_rows: false, stretch, columns, schema, _version: None })
    }

    pub(super) fn with_hidden_columns(self) -> Result<Self> {
        let columns = shown_columns(&self.stream, self.width, true);
        Ok(Self { schema: Arc::new(self.stream.stored_schema().project(&columns)?), columns, ..self })
    }

    /// Plans a scan of some of the table's `columns`.
    pub(super) fn scan(self, session: &dyn Session, columns: &[usize], filters: &[Expr]) -> Result<Plan> {
        let schema = Arc::new(self.schema.project(columns)?);
        let rising = schema.fields().iter().position(|field| self.time_role(Some(field.name())) == TimeRole::Event);
        let mut selection = Selection::all(columns.iter().map(|&column| self.columns[column]).collect());
        (selection.after, selection.through) = (self.stretch.after, self.stretch.through);
        if self.has_only_late_rows {
            selection.on_time = 0..0;
        }
        filters.iter().for_each(|filter| pruning::narrow(&mut selection, &self.stream, filter));
        let read_ahead = ReadAhead::of(session.config())?;
        ordered_scan(schema, rising, move || {
            let (table, unread, read_ahead) = (self.clone(), selection.clone(), read_ahead.clone());
            let mut scan = ResumableScan { table, unread, decoded: read_ahead.slot(), read_ahead };
            Ok(Box::new(std::iter::from_fn(move || scan.next_round().transpose())))
        })
    }

    /// How the column `name` relates to the watermark. `None` stands for a column that is computed from others.
    pub fn time_role(&self, name: Option<&str>) -> TimeRole {
        let column = name.and_then(|name| self.stream.columns.schema().index_of(name).ok());
        match self.stream.definition() {
            _ if column == Some(self.stream.time_column) => TimeRole::Event,
            None => TimeRole::Other,
            Some(query) => match query.time_columns.iter().find(|time| Some(time.column) == column) {
                Some(&TimeColumn { is_loose: false, .. }) => TimeRole::Event,
                Some(&TimeColumn { lag, offset: 0, .. }) => TimeRole::Decided { lag },
                Some(&TimeColumn { lag, offset: size, .. }) => TimeRole::WindowStart { size, lag },
                None => TimeRole::BeforeKnown,
            },
        }
    }
}

fn shown_columns(stream: &Stream, width: usize, shows_hidden: bool) -> Vec<usize> {
    (0..width).chain((stream.width()..stream.stored_schema().fields().len()).filter(|_| shows_hidden)).collect()
}

/// A scan that keeps its decoded blocks in the read-ahead cache, and starts again after its last row if it loses them.
struct ResumableScan {
    table: StreamTable,
    unread: Selection,
    read_ahead: Arc<ReadAhead>,
    decoded: Slot<Decoded>,
}

/// A scan that is under way, and a chunk of it of which only so many rows have been returned.
type Decoded = (Scan, Option<(Chunk, usize)>);

impl ResumableScan {
    fn next_round(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        /// While memory is short, a round is a copy of this size, so that a reader who pauses keeps no block alive.
        const SMALL_ROUND_BYTES: usize = 64 << 10;
        /// A scan decodes a block on each thread, up to so many.
        const MAX_BLOCKS_AHEAD: usize = 8;
        let (mut scan, begun) = match self.decoded.take() {
            Some(decoded) => decoded,
            None => (self.table.stream.scan(&self.unread)?, None),
        };
        let (chunk, start) = match begun {
            Some(begun) => begun,
            None if let Some(chunk) = scan.next() => (chunk?, 0),
            None => return Ok(None),
        };
        let mut rows = chunk.rows.slice(start, chunk.len() - start);
        if self.read_ahead.pool.is_under_pressure() {
            rows = copy_of_first(&rows, SMALL_ROUND_BYTES)?;
        }
        let end = start + rows.num_rows();
        self.unread.after = chunk.key(end - 1);
        let block_bytes = bytes_of(&chunk.rows) + chunk.len() * size_of_val(&self.unread.after);
        let bytes = block_bytes * rayon::current_num_threads().min(MAX_BLOCKS_AHEAD);
        self.decoded.put((scan, (end < chunk.len()).then_some((chunk, end))), bytes);
        Ok(Some(slices_of(&[rows], PACK_ROWS).collect()))
    }
}

/// The versions of streams that are being read.
#[derive(Debug, Default)]
pub(in crate::plan) struct OpenVersions(Mutex<Vec<Weak<OpenVersion>>>);

/// The versions of one stream between two checkpoints, which share their buffers. Each of their readers holds this.
#[derive(Debug)]
struct OpenVersion {
    target: Target,
    stream: Arc<Stream>,
    /// The log has the same rows as the buffers, and those of other streams too.
    log_bytes: AtomicUsize,
    memory: Reservation,
}

impl OpenVersions {
    /// Notes a new reader of the stream `name`. It is refused if the versions older than `catalog` take too much.
    fn open(&self, catalog: &Catalog, name: &str, pool: &Arc<BufferPool>) -> Result<Arc<OpenVersion>> {
        let (target, mut versions, mut same) = (catalog.target(name)?, self.0.lock(), None);
        versions.retain(|version| version.strong_count() > 0);
        for version in versions.iter().filter_map(Weak::upgrade) {
            if !catalog.stream(&version.target).is_ok_and(|current| current.has_archive_of(&version.stream)) {
                version.memory.grow_to(version.log_bytes.load(Relaxed))?;
            } else if version.target.id == target.id {
                same = Some(version);
            }
        }
        let stream = catalog.stream(&target)?.clone();
        let version = same.unwrap_or_else(|| {
            let memory = pool.reservation("keeping old rows for open cursors and queries");
            let version = Arc::new(OpenVersion { target, stream, log_bytes: AtomicUsize::new(0), memory });
            versions.push(Arc::downgrade(&version));
            version
        });
        version.log_bytes.fetch_max(catalog.log_bytes as usize, Relaxed);
        Ok(version)
    }
}
