//! Runs a subquery for each distinct set of outer values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, LogicalPlanBuilder, SkipType};
use futures::TryStreamExt;
use itertools::Itertools;

use super::decorrelate::{self, ID};
use super::node::{Apply, Kind};
use super::outer::replace_outer;
use super::with_applies;
use crate::error::Result;
use crate::kernels::counting_sort::by_bucket;
use crate::operator::{Resources, batch_of, slices_of};
use crate::plan::exec::read_in_order;
use crate::store::bytes_of;

/// The rows of a subquery. Each belongs to one set of outer values, which is known by its number.
#[derive(Debug)]
pub(super) struct Results {
    pub columns: Vec<ArrayRef>,
    pub ids: UInt32Array,
    /// The rows in order of their number.
    grouped: Vec<u32>,
    /// For each number, where its rows end in `grouped`.
    pub ends: Vec<u32>,
    pub memory: MemoryReservation,
}

impl Results {
    /// `outer` has a column for each outer value, and `count` rows.
    pub async fn of(apply: &Apply, outer: &[ArrayRef], count: usize, state: &SessionState) -> Result<Self> {
        let most = match apply.kind {
            Kind::Exists => 1,
            Kind::Scalar => 2,
            Kind::Any(_) | Kind::Lateral { .. } => usize::MAX,
        };
        let mut subquery = LogicalPlan::clone(&apply.subquery);
        if apply.kind == Kind::Exists {
            if let (rows, Range { start: 0, end: 1.. }) = without_limit(&apply.subquery)? {
                subquery = rows.clone();
            }
            subquery = LogicalPlanBuilder::new(subquery).project(Vec::<Expr>::new())?.build()?;
        }
        let fields = subquery.schema().fields().iter().map(|field| Field::new("", field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.chain([Field::new(ID, DataType::UInt32, true)]).collect_vec()));
        let memory = Resources::of(state).reserve("subquery");
        let mut collector = Collector { state, schema, batches: Vec::new(), seen: vec![0; count], memory };
        if count > 1
            && let Some((plan, wanted)) = for_all(apply, &subquery, outer)?
        {
            let wanted = wanted.start..wanted.end.min(wanted.start.saturating_add(most));
            collector.run(plan, None, wanted).await?;
        } else {
            if most != usize::MAX {
                subquery = LogicalPlanBuilder::new(subquery).limit(0, Some(most))?.build()?;
            }
            for id in 0..count {
                collector.run(for_one(apply, &subquery, outer, id)?, Some(id as u32), 0..most).await?;
                // A run may never wait, so the thread is given up between two of them.
                tokio::task::yield_now().await;
            }
        }
        let mut columns = concat_batches(&collector.schema, &collector.batches)?.columns().to_vec();
        let ids = columns.remove(columns.len() - 1).as_primitive::<UInt32Type>().clone();
        let (grouped, ends) = by_bucket(count, ids.values().iter().map(|&id| id as usize).zip(0..));
        Ok(Self { columns, ids, grouped, ends, memory: collector.memory })
    }

    /// Returns the rows that belong to `id`, in the order in which the subquery gave them.
    pub fn rows_of(&self, id: u32) -> &[u32] {
        let (ends, id) = (&self.ends, id as usize);
        &self.grouped[id.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[id] as usize]
    }
}

fn for_one(apply: &Apply, subquery: &LogicalPlan, outer: &[ArrayRef], id: usize) -> Result<LogicalPlan> {
    let values: Vec<_> = outer.iter().map(|column| ScalarValue::try_from_array(column, id)).try_collect()?;
    Ok(replace_outer(subquery.clone(), &mut |field, column| {
        let index = apply.outer.iter().position(|(_, known)| known == column)?;
        Some(Expr::Literal(values[index].clone(), Some(FieldMetadata::from(&**field)).filter(|it| !it.is_empty())))
    })?)
}

/// One plan for all outer values, if there is a good one, and which of the rows of each are wanted.
fn for_all(apply: &Apply, subquery: &LogicalPlan, outer: &[ArrayRef]) -> Result<Option<(LogicalPlan, Range<usize>)>> {
    let (subquery, wanted) = without_limit(subquery)?;
    // For one outer row, the best few rows are found without sorting them all, and one row ends the search.
    if wanted.end != usize::MAX && !decorrelate::has_only_equalities(subquery) {
        return Ok(None);
    }
    let fields = apply.outer.iter().zip(outer).enumerate().map(|(index, ((field, _), values))| {
        let field = Field::clone(field).with_data_type(values.data_type().clone());
        Arc::new(field.with_name(format!("{ID}_{index}")).with_nullable(true))
    });
    let fields = [Arc::new(Field::new(ID, DataType::UInt32, false))].into_iter().chain(fields).collect_vec();
    let subquery = replace_outer(subquery.clone(), &mut |_, column| {
        let field = &fields[1 + apply.outer.iter().position(|(_, known)| known == column)?];
        Some(Expr::OuterReferenceColumn(field.clone(), Column::from_name(field.name())))
    })?;
    let (schema, count) = (Arc::new(Schema::new(fields)), outer.first().map_or(0, |column| column.len()));
    let ids: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..count as u32));
    let rows = batch_of(&schema, [ids].into_iter().chain(outer.iter().cloned()), count)?;
    // In small batches, so that a join with them makes none that is huge.
    let batches = slices_of(&[rows], 8_192).collect();
    let table = provider_as_source(Arc::new(MemTable::try_new(schema.clone(), vec![batches])?));
    let names =
        schema.fields().iter().map(|field| Expr::Column(Column::new(Some(ID), field.name())).alias(field.name()));
    let domain = LogicalPlanBuilder::scan(ID, table, None)?.project(names)?.build()?;
    Ok(decorrelate::for_all(&subquery, &domain)?.map(|plan| (plan, wanted)))
}

/// Takes a constant `LIMIT` and `OFFSET` off the top of a plan.
fn without_limit(plan: &LogicalPlan) -> Result<(&LogicalPlan, Range<usize>)> {
    match plan {
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) => without_limit(plan.inputs()[0]),
        LogicalPlan::Limit(limit)
            if let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                (limit.get_skip_type()?, limit.get_fetch_type()?) =>
        {
            Ok((&limit.input, skip..fetch.map_or(usize::MAX, |fetch| skip.saturating_add(fetch))))
        }
        _ => Ok((plan, 0..usize::MAX)),
    }
}

/// Gathers the wanted rows of a subquery, and counts their memory.
struct Collector<'a> {
    state: &'a SessionState,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// By id, how many rows have come.
    seen: Vec<usize>,
    memory: MemoryReservation,
}

impl Collector<'_> {
    /// Runs `plan`, all of whose rows belong to `id`. If that is `None`, the last column of each row has its id.
    async fn run(&mut self, plan: LogicalPlan, id: Option<u32>, wanted: Range<usize>) -> Result<()> {
        let plan = self.state.create_physical_plan(&with_applies(plan)?).await?;
        let mut rows = read_in_order(&plan, &self.state.task_ctx());
        while let Some(batch) = rows.try_next().await? {
            let ids = id.map(|id| Arc::new(UInt32Array::from_value(id, batch.num_rows())) as ArrayRef);
            let columns = batch.columns().iter().chain(&ids).zip(self.schema.fields());
            let columns: Vec<_> = columns.map(|(column, field)| cast(column, field.data_type())).try_collect()?;
            let ids = columns[columns.len() - 1].as_primitive::<UInt32Type>().values();
            let is_wanted = ids.iter().map(|&id| {
                let seen = &mut self.seen[id as usize];
                wanted.contains(&std::mem::replace(seen, *seen + 1))
            });
            let is_wanted = BooleanArray::from(is_wanted.collect_vec());
            let batch = filter_record_batch(&batch_of(&self.schema, columns, batch.num_rows())?, &is_wanted)?;
            if batch.num_rows() > 0 {
                // The batches are copied into one at the end.
                self.memory.try_grow(2 * bytes_of(&batch))?;
                self.batches.push(batch);
            }
        }
        Ok(())
    }
}
