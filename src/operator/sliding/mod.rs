//! Window functions: `OVER (PARTITION BY … ORDER BY …)`.
//!
//! A row is first appended to each function. It then waits until no more rows can fall in its `RANGE` frames, and
//! after that for the rows that its `ROWS` frames reach ahead to. Most rows wait for neither, and are never copied.

mod calls;
mod frame;
mod kept;
mod stacks;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::aggregate::{Arguments, Operands};
use super::key_table::{Id, KeyTable};
use super::pool::{Pool, Slot};
use super::queue::Queue;
use super::snapshot::{Restore, Save, restore_part, save_part};
use super::stage::{Operator, Purpose, exactly, known, known_at, own_columns, with_known};
use super::{Compiler, Delta, Load, Resources, Stage, slices_of};
use crate::error::Result;
use crate::expr::portable;
use crate::kernels::keys::{Key, KeyCodec};
use crate::types::time::{self, END, MIN_TIME, Time};
pub(crate) use calls::{SlidingCall, SlidingFunction};
pub(crate) use frame::{Bound, Frame};
use frame::{Cursor, Span};

const PURPOSE: Purpose = Purpose("a window function", "Make its frame shorter or its partitions fewer");

/// So many rows go through all functions at a time, which keeps them in the cache.
const BLOCK_ROWS: usize = 8_192;

/// One function's state, for all partitions.
trait Slider: Send {
    /// `partitions` has that of each row. All are below `capacity`.
    fn append(&mut self, rows: &Arguments, partitions: &[Id], capacity: usize) -> Result<()>;
    /// The results for `rows`, whose frames are `spans`. One that `is_anchored` starts at its partition's first row.
    fn evaluate(&mut self, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef>;
    /// Forgets a partition, so that its id can be used again.
    fn clear(&mut self, partition: Id);
    fn bytes(&self) -> usize;
    fn save(&self, save: Save<'_>) -> Result<()>;
    fn restore(&mut self, next: Restore<'_>) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlidingSpec {
    #[serde(with = "portable")]
    pub partition_by: Vec<Expr>,
    /// What peers share, unless that is just the time at which they are known.
    #[serde(with = "portable")]
    pub peers: Option<Vec<Expr>>,
    /// Whether that time also partitions the rows, as the end of a window does.
    pub is_closed_by_time: bool,
    /// Whether a row that waits for later ones keeps its own time, and holds the watermark back to that.
    pub holds_watermark: bool,
    pub calls: Vec<SlidingCall>,
}

impl SlidingSpec {
    pub fn rows_ahead(&self) -> u64 {
        self.calls.iter().map(|call| call.frame.rows_ahead()).max().unwrap_or(0)
    }

    pub fn range_ahead(&self) -> Option<i64> {
        self.calls.iter().filter_map(|call| call.frame.range_ahead()).max()
    }

    /// For how long after its last row a partition can matter, unless that is for ever.
    pub fn memory(&self) -> Option<i64> {
        let longest = self.calls.iter().try_fold(0, |longest, call| Some(call.memory()?.max(longest)));
        longest.filter(|_| self.peers.is_none())
    }
}

/// Numbers the runs of peers.
struct Peers {
    key: Operands,
    codec: KeyCodec,
    /// It is not saved: live peers come in one step.
    last: Option<Key>,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// By partition.
    cursors: Vec<Cursor>,
    /// By partition: the rows that wait for later ones.
    pending: Vec<VecDeque<Slot>>,
    /// How many of them have each time, if they hold the watermark back.
    pending_times: BTreeMap<Time, usize>,
    /// The partition and the position of each row in the queue.
    queued: VecDeque<(Id, i64)>,
    /// Of the last row.
    position: i64,
    time: Time,
    /// The watermark when partitions were last looked through.
    swept: Time,
}

pub(crate) struct Sliding {
    spec: SlidingSpec,
    key: Operands,
    partitions: KeyTable,
    peers: Option<Peers>,
    frames: Vec<Frame>,
    /// Each with the index of its frame.
    sliders: Vec<(Operands, Box<dyn Slider>, usize)>,
    queue: Queue,
    pool: Pool,
    progress: Progress,
    held_positions: usize,
    schema: SchemaRef,
}

impl Sliding {
    /// Its input is in the order of the window.
    pub fn stage(spec: &SlidingSpec, input: &Compiler<'_>, output: &Schema, resources: &Resources) -> Result<Stage> {
        let frames = Vec::from_iter(spec.calls.iter().map(|call| call.frame).dedup());
        let sliders = spec.calls.iter().map(|call| {
            let (operands, slider) = call.compile(input, resources)?;
            Ok((operands, slider, frames.iter().take_while(|&&frame| frame != call.frame).count()))
        });
        let peers = spec.peers.as_ref().filter(|_| frames.iter().any(|frame| frame.has_range())).map(|peers| {
            let key = Operands::new(input, peers, None, false)?;
            Result::<_>::Ok(Peers { codec: KeyCodec::new(key.types())?, key, last: None })
        });
        let key = Operands::new(input, &spec.partition_by, None, false)?;
        let sliding = Self {
            spec: spec.clone(),
            partitions: KeyTable::new(key.types())?,
            key,
            peers: peers.transpose()?,
            sliders: sliders.collect::<Result<_>>()?,
            frames,
            queue: Queue::default(),
            pool: Pool::new(&with_known(input.schema().fields()))?,
            progress: Progress { position: MIN_TIME, time: MIN_TIME, swept: MIN_TIME, ..Progress::default() },
            held_positions: 0,
            schema: with_known(output.fields()),
        };
        Ok(Stage::new(sliding, PURPOSE, resources))
    }

    fn positions(&mut self, batch: &RecordBatch) -> Result<Vec<i64>> {
        let Some(Peers { key, codec, last }) = &mut self.peers else { return Ok(known(batch).to_vec()) };
        let (keys, mut position) = (codec.encode(key.of_rows(batch)?.values.columns())?, self.progress.position);
        let positions = (0..batch.num_rows()).map(|row| {
            if last.as_deref() != Some(keys.get(row)) {
                (*last, position) = (Some(Key::from_slice(keys.get(row))), position + 1);
            }
            position
        });
        Ok(positions.collect())
    }

    fn append(&mut self, batch: RecordBatch) -> Result<()> {
        let (positions, times) = (self.positions(&batch)?, known(&batch));
        let keys = self.partitions.encode(self.key.of_rows(&batch)?.values.columns())?;
        let tag = |row: usize| if self.spec.is_closed_by_time { times[row] } else { 0 };
        let ids = Vec::from_iter((0..times.len()).map(|row| self.partitions.intern(tag(row), keys.get(row)).0));
        let (capacity, has_range) = (self.partitions.capacity(), self.frames.iter().any(|frame| frame.has_range()));
        self.progress.cursors.resize_with(capacity, Cursor::default);
        for (&id, &position) in ids.iter().zip(&positions) {
            let cursor = &mut self.progress.cursors[id as usize];
            (cursor.rows, cursor.last_position) = (cursor.rows + 1, position);
            if has_range {
                cursor.positions.push_back(position);
            }
        }
        self.held_positions += if has_range { ids.len() } else { 0 };
        for (operands, slider, _) in &mut self.sliders {
            slider.append(&operands.of_rows(&batch)?, &ids, capacity)?;
        }
        (self.progress.position, self.progress.time) = (positions[ids.len() - 1], times[ids.len() - 1]);
        self.progress.queued.extend(ids.into_iter().zip(positions));
        self.queue.extend([batch])
    }

    /// Gives what follows from the rows whose `RANGE` frames are whole, now that no row is to come before `input`'s watermark.
    fn release(&mut self, input: &Delta, output: &mut Vec<RecordBatch>) -> Result<()> {
        let Progress { queued, position, time, .. } = &self.progress;
        let unsettled = match &self.peers {
            Some(_) => position + i64::from(input.is_past(*time)),
            None => input.watermark.max(*position),
        };
        let ahead = self.spec.range_ahead();
        let is_due = |position| input.finished || ahead.is_none_or(|ahead| time::shifted(position, ahead) < unsettled);
        for batch in self.queue.take(queued.partition_point(|&(_, position)| is_due(position))) {
            let ids = Vec::from_iter(self.progress.queued.drain(..batch.num_rows()).map(|(id, _)| id));
            let times = Vec::from_iter(known(&batch).iter().map(|&time| time::shifted(time, ahead.unwrap_or(0))));
            output.push(match self.spec.rows_ahead() {
                0 => self.evaluate(&batch, &ids, times)?,
                rows_ahead => self.delay(&batch, &ids, &times, rows_ahead)?,
            });
        }
        Ok(())
    }

    /// Holds these rows, and gives those that have waited for them.
    fn delay(&mut self, batch: &RecordBatch, ids: &[Id], times: &[Time], rows_ahead: u64) -> Result<RecordBatch> {
        let Progress { pending, pending_times, .. } = &mut self.progress;
        for &time in times.iter().filter(|_| self.spec.holds_watermark) {
            *pending_times.entry(time).or_default() += 1;
        }
        pending.resize_with(self.partitions.capacity(), VecDeque::new);
        let due = itertools::izip!(self.pool.add(batch)?, ids, times).filter_map(|(slot, &id, &time)| {
            let pending = &mut pending[id as usize];
            pending.push_back(slot);
            let is_due = pending.len() as u64 > rows_ahead;
            Some((pending.pop_front_if(|_| is_due)?, id, time))
        });
        let due = Vec::from_iter(due);
        self.evaluate_held(&due)
    }

    fn evaluate_held(&mut self, due: &[(Slot, Id, Time)]) -> Result<RecordBatch> {
        let (slots, ids, mut times): (Vec<_>, Vec<_>, Vec<_>) = due.iter().copied().collect();
        let rows = self.pool.take(&slots)?;
        for (time, &own) in times.iter_mut().zip(known(&rows)).filter(|_| self.spec.holds_watermark) {
            *time = time::shifted(own, self.spec.range_ahead().unwrap_or(0));
            if let Entry::Occupied(count) = self.progress.pending_times.entry(*time).and_modify(|count| *count -= 1)
                && *count.get() == 0
            {
                count.remove();
            }
        }
        self.evaluate(&rows, &ids, times)
    }

    fn evaluate(&mut self, rows: &RecordBatch, ids: &[Id], times: Vec<Time>) -> Result<RecordBatch> {
        let mut spans = Vec::from_iter(self.frames.iter().map(|_| Vec::with_capacity(ids.len())));
        for &id in ids {
            let cursor = &mut self.progress.cursors[id as usize];
            self.held_positions -= cursor.positions.len();
            cursor.advance(id, &self.frames, &mut spans);
            self.held_positions += cursor.positions.len();
        }
        let results = self.sliders.iter_mut().map(|(_, slider, frame)| {
            slider.evaluate(&spans[*frame], self.frames[*frame].start == Bound::Unbounded, rows)
        });
        known_at(&self.schema, own_columns(rows).chain(results.collect::<Result<Vec<_>>>()?), times)
    }

    /// The partitions that are over, or that later rows would find nothing in. Looking costs little, since each
    /// partition that stays has had a row since the last time.
    fn ended(&mut self, input: &Delta) -> Vec<Id> {
        let (is_closing, memory, swept) = (self.spec.is_closed_by_time, self.spec.memory(), self.progress.swept);
        let wait = if is_closing { Some(0) } else { memory };
        if !input.finished && wait.is_none_or(|wait| input.watermark <= time::shifted(swept, wait)) {
            return Vec::new();
        }
        self.progress.swept = input.watermark;
        let mut ids = self.partitions.ids();
        ids.retain(|&id| match &self.progress.cursors[id as usize] {
            _ if is_closing => input.is_past(self.partitions.tag(id)),
            _ if input.finished => true,
            cursor => {
                cursor.done == cursor.rows && input.is_past(time::shifted(cursor.last_position, memory.unwrap_or(0)))
            }
        });
        ids
    }

    fn end(&mut self, input: &Delta, output: &mut Vec<RecordBatch>) -> Result<()> {
        let (ended, mut due) = (self.ended(input), Vec::new());
        for &id in &ended {
            let time = if self.spec.is_closed_by_time { self.partitions.tag(id) } else { END };
            let pending = self.progress.pending.get_mut(id as usize).map(std::mem::take);
            due.extend(pending.into_iter().flatten().map(|slot| (slot, id, time)));
        }
        due.sort_by_key(|&(.., time)| time);
        for due in due.chunks(BLOCK_ROWS) {
            output.push(self.evaluate_held(due)?);
        }
        for id in ended {
            self.held_positions -= std::mem::take(&mut self.progress.cursors[id as usize]).positions.len();
            self.sliders.iter_mut().for_each(|(_, slider, _)| slider.clear(id));
            self.partitions.remove(id);
        }
        self.pool.tidy()
    }
}

impl Operator for Sliding {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let ([input], mut rows) = (exactly(inputs)?, Vec::new());
        for block in slices_of(&input.rows, BLOCK_ROWS) {
            self.append(block)?;
            self.release(&Delta { rows: Vec::new(), watermark: MIN_TIME, finished: false }, &mut rows)?;
        }
        self.release(&input, &mut rows)?;
        self.end(&input, &mut rows)?;
        let watermark = self.progress.pending_times.keys().take(1).fold(input.watermark, |a, &b| a.min(b));
        Ok(Delta { rows, watermark, ..input })
    }

    fn add_to(&self, load: &mut Load) {
        self.queue.add_to(load);
        load.rows_awaiting_more += self.pool.len();
        load.bytes += self.partitions.bytes() + self.pool.bytes() + size_of_val(&self.progress.cursors[..]);
        load.bytes += self.held_positions * size_of::<i64>() + self.progress.queued.len() * size_of::<(Id, i64)>();
        load.bytes += self.sliders.iter().map(|(_, slider, _)| slider.bytes()).sum::<usize>();
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.sliders.iter().try_for_each(|(_, slider, _)| slider.save(save))?;
        self.partitions.save(save)?;
        self.queue.save(save)?;
        self.pool.save(save)?;
        save_part(save, &self.progress, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.sliders.iter_mut().try_for_each(|(_, slider, _)| slider.restore(next))?;
        self.partitions.restore(next)?;
        self.queue.restore(next, self.pool.schema())?;
        self.pool.restore(next)?;
        (self.progress, []) = restore_part(next)?;
        self.held_positions = self.progress.cursors.iter().map(|cursor| cursor.positions.len()).sum();
        Ok(())
    }
}
