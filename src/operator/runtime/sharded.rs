//! Runs a keyed operator on several threads, each with the state of some key groups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use itertools::Itertools;
use rayon::prelude::*;

use super::contract::{Operator, Stats};
use super::delta::{Delta, Watermark, known, own_columns, ranked, slices_of, with_sequence};
use super::key_groups::{KEY_GROUPS, shard_of};
use super::merge::{Merge, Rank};
use super::resources::Resources;
use super::state::{Save, Section};
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::kernels::counting_sort::by_bucket;
use crate::kernels::keys::KeyCodec;
use crate::kernels::parallel::grain;
use crate::operator::expression::{Compiler, Expression};
use crate::store::format::snapshot;
use crate::types::size::one_batch;
use crate::types::time::MIN_TIME;

/// A push of fewer rows is not worth other threads.
const PARALLEL_ROWS: usize = 8_192;
const ROUTED_ROWS: usize = 32_768;
/// Routing a row and merging its result take time too. So threads pay only if the operator's own time for a row,
/// summed over the threads that would share it, is more than this.
const WORTHWHILE_ROW_TIME: Duration = Duration::from_nanos(300);

/// Makes one instance of the operator, with no state.
pub(in crate::operator) type Factory = Box<dyn Fn() -> Result<Box<dyn Operator>> + Send>;

/// A keyed operator, with one instance for each shard.
///
/// It gives each input row a *sequence number*, in a column before the last, and sends it to the shard of its key.
/// An instance emits its rows in order of the time at which they were known, and then of the sequence number that it
/// puts in the same column. Merging by those gives the order of a single instance, so sharding never changes a result.
///
/// It starts with one shard, and splits that once there is enough work, by saving the state and routing its entries.
pub(in crate::operator) struct Sharded {
    factory: Factory,
    shards: Vec<Shard>,
    router: Router,
    /// By input, with the column for sequence numbers.
    schemas: Vec<SchemaRef>,
    watermarks: Vec<Watermark>,
    next_sequence: i64,
    merge: Merge,
    /// The output's columns, without the sequence numbers.
    shown: Vec<usize>,
    /// Whether the last push was large enough to use threads.
    is_large: bool,
    /// The rows of the large pushes to the first shard, and its time for them.
    cost: (usize, Duration),
    /// A larger state is not split, since it is held twice meanwhile.
    most_split_bytes: usize,
}

struct Shard {
    operator: Box<dyn Operator>,
    /// Present while it has more to emit: no later row has a lower rank.
    bound: Option<Rank>,
    watermark: Watermark,
}

/// Finds the shard of each row.
struct Router {
    /// By input.
    keys: Vec<Vec<Expression>>,
    schema: SchemaRef,
    codec: KeyCodec,
}

impl Router {
    /// The indices of the rows that each of `shards` shards owns, in order.
    fn route(&self, columns: &[ArrayRef], rows: usize, shards: usize) -> Result<Vec<Vec<u32>>> {
        let keys = self.codec.encode(columns)?;
        let owners = Vec::from_iter((0..rows).map(|row| shard_of(keys.get(row), shards)));
        let (order, ends) = by_bucket(shards, owners.into_iter().zip(0_u32..));
        let bounds = [0].into_iter().chain(ends).tuple_windows();
        Ok(bounds.map(|(start, end)| order[start as usize..end as usize].to_vec()).collect())
    }

    fn split(&self, input: usize, batch: &RecordBatch, shards: usize) -> Result<Vec<RecordBatch>> {
        let columns: Vec<_> = self.keys[input].iter().map(|key| key.evaluate(batch)).try_collect()?;
        let shares = self.route(&columns, batch.num_rows(), shards)?;
        Ok(shares.into_iter().map(|rows| take_record_batch(batch, &UInt32Array::from(rows))).try_collect()?)
    }
}

impl Sharded {
    /// `keys` has the key of each input, in the types that the operator saves its keys in.
    pub fn new(
        factory: Factory,
        keys: Vec<Vec<Expression>>,
        inputs: &[Compiler<'_>],
        output_width: usize,
        resources: &Resources,
    ) -> Result<Self> {
        let types: Vec<_> = keys[0].iter().map(|key| inputs[0].type_of(key)).try_collect()?;
        let schema = Arc::new(Schema::new(Vec::from_iter(types.iter().map(|it| Field::new("key", it.clone(), true)))));
        Ok(Self {
            shards: vec![Shard::new(factory()?)],
            factory,
            router: Router { keys, schema, codec: KeyCodec::new(types.into_iter())? },
            schemas: inputs.iter().map(|input| with_sequence(input.schema().fields())).collect(),
            watermarks: vec![Watermark::default(); inputs.len()],
            next_sequence: 0,
            merge: Merge::new(output_width, true),
            shown: (0..output_width).chain([output_width + 1]).collect(),
            is_large: false,
            cost: (0, Duration::ZERO),
            most_split_bytes: resources.round_bytes(),
        })
    }

    fn can_split(&self) -> bool {
        self.shards.len() == 1 && rayon::current_num_threads() > 1 && !self.router.schema.fields().is_empty()
    }

    fn is_worth_splitting(&self) -> bool {
        let (rows, time) = self.cost;
        let is_slow = time * rayon::current_num_threads() as u32 > WORTHWHILE_ROW_TIME.mul_f64(rows as f64);
        is_slow && Stats::of(|stats| self.add_to(stats)).bytes <= self.most_split_bytes
    }

    /// Divides the state of the only shard among as many as the threads can use. Keys are skewed, so they are more.
    fn split(&mut self) -> Result<()> {
        let count = (2 * rayon::current_num_threads()).next_power_of_two().min(KEY_GROUPS);
        let shards = (0..count).map(|_| (self.factory)().map(Shard::new)).try_collect()?;
        for old in std::mem::replace(&mut self.shards, shards) {
            old.operator.save(&mut |section| self.restore(section))?;
        }
        self.finish_restore()?;
        for Shard { operator, .. } in &mut self.shards {
            for (input, &watermark) in self.watermarks.iter().enumerate() {
                // The state already reflects this watermark, so it releases nothing.
                operator.push(input, Delta { watermark, ..Delta::default() })?;
                operator.poll(Budget::UNLIMITED)?;
            }
        }
        Ok(())
    }

    fn number(&mut self, input: usize, batch: &RecordBatch) -> Result<RecordBatch> {
        let numbers = self.next_sequence..self.next_sequence + batch.num_rows() as i64;
        self.next_sequence = numbers.end;
        ranked(&self.schemas[input], own_columns(batch), numbers.collect(), known(batch).to_vec())
    }

    /// The lowest rank that a shard can still emit, if any has more to emit.
    fn bound(&self) -> Option<Rank> {
        self.shards.iter().filter_map(|shard| shard.bound).min()
    }

    fn poll_shards(&mut self, budget: Budget) -> Result<Delta> {
        // Once enough is held, only the shard that is furthest behind goes on, since the others' rows wait for it.
        let (lowest, has_room) = (self.bound(), self.merge.bytes < budget.bytes);
        let due =
            self.shards.iter_mut().filter(|it| it.bound.is_some() && (has_room || it.bound == lowest)).collect_vec();
        let (share, merge) = (budget.with_bytes(budget.bytes / due.len().max(1)), &self.merge);
        let polling = due.into_par_iter().with_min_len(grain(self.is_large)).map(|shard| {
            let Delta { rows, watermark, has_more } = one_batch(|| shard.operator.poll(share))?;
            let last = rows.iter().rfind(|it| it.num_rows() > 0).map(|it| merge.rank(it, it.num_rows() - 1));
            (shard.bound, shard.watermark) = (last.or(shard.bound).filter(|_| has_more), watermark);
            Ok(rows)
        });
        polling.collect::<Result<Vec<_>>>()?.into_iter().flatten().for_each(|batch| self.merge.push(batch));
        let (bound, watermarks) = (self.bound(), self.shards.iter().map(|shard| shard.watermark).collect_vec());
        let is_due = bound.is_none() || self.merge.bytes >= budget.bytes;
        let rows = if is_due { self.merge.release(bound)? } else { None };
        Ok(Delta::new(Vec::from_iter(rows), Watermark::of_all(&watermarks), bound.map(|_| self.merge.earliest())))
    }
}

impl Shard {
    fn new(operator: Box<dyn Operator>) -> Self {
        Self { operator, bound: None, watermark: Watermark::default() }
    }

    fn push(&mut self, input: usize, delta: Delta) -> Result<()> {
        self.bound = Some((MIN_TIME, i64::MIN));
        self.operator.push(input, delta)
    }
}

impl Operator for Sharded {
    fn push(&mut self, input: usize, delta: Delta) -> Result<()> {
        self.is_large = delta.row_count() >= PARALLEL_ROWS;
        if self.is_large && self.can_split() && self.is_worth_splitting() {
            self.split()?;
        }
        self.cost.0 += if self.is_large { delta.row_count() } else { 0 };
        self.watermarks[input] = delta.watermark;
        let rows: Vec<_> = delta.rows.iter().map(|batch| self.number(input, batch)).try_collect()?;
        if let [only] = &mut self.shards[..] {
            return only.push(input, Delta { rows, ..delta });
        }
        let (slices, router, count) = (slices_of(&rows, ROUTED_ROWS).collect_vec(), &self.router, self.shards.len());
        let routing = slices.par_iter().with_min_len(grain(self.is_large)).map(|it| router.split(input, it, count));
        let routed = routing.collect::<Result<Vec<_>>>()?;
        self.shards.iter_mut().enumerate().try_for_each(|(index, shard)| {
            shard.push(input, Delta { rows: routed.iter().map(|shares| shares[index].clone()).collect(), ..delta })
        })
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let started = Instant::now();
        let output =
            if let [only] = &mut self.shards[..] { only.operator.poll(budget) } else { self.poll_shards(budget) }?;
        self.cost.1 += if self.is_large { started.elapsed() } else { Duration::ZERO };
        output.project(&self.shown)
    }

    fn is_ahead(&self, input: usize) -> bool {
        self.shards[0].operator.is_ahead(input)
    }

    fn add_to(&self, stats: &mut Stats) {
        stats.bytes += self.merge.bytes;
        self.shards.iter().for_each(|shard| shard.operator.add_to(stats));
    }

    fn out_of_memory(&self) -> Error {
        self.shards[0].operator.out_of_memory()
    }

    fn state_version(&self) -> u32 {
        self.shards[0].operator.state_version()
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        let record = snapshot::Sharding { next_sequence: self.next_sequence, is_split: self.shards.len() > 1 };
        save(Section::new(snapshot::SHARDING).with_records([record]))?;
        self.shards.iter().try_for_each(|shard| shard.operator.save(save))
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        if section.name == snapshot::SHARDING {
            let snapshot::Sharding { next_sequence, is_split } = section.record()?;
            self.next_sequence = next_sequence;
            return if is_split && self.can_split() { self.split() } else { Ok(()) };
        }
        if let [only] = &mut self.shards[..] {
            return only.operator.restore(section);
        }
        let keys = section.keys(&self.router.schema)?;
        let shares = self.router.route(keys.columns(), keys.num_rows(), self.shards.len())?;
        self.shards.iter_mut().zip(shares).try_for_each(|(shard, own)| shard.operator.restore(section.select(&own)?))
    }

    fn finish_restore(&mut self) -> Result<()> {
        self.shards.iter_mut().try_for_each(|shard| shard.operator.finish_restore())
    }
}
