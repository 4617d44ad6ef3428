//! `CREATE`, `ALTER` and `DROP`. Each is planned into one change to the catalog.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use futures::TryStreamExt;
use itertools::{Itertools, izip};
use postgres_types::Type;
use sqlparser::ast::{ColumnDef, Expr, Value, VisitorMut};

use super::describe::Types;
use super::kafka::Readers;
use super::session::{Parameters, Session};
use super::{columns, kafka};
use crate::continuous::{self, Origin};
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;
use crate::plan::{Planner, note_parameter_type, table_column};
use crate::sql::{Definition, IfExists, Name, NewRelation, Query, RelationKind, Start};
use crate::store::{Batch, Catalog, Change, Columns, Relation, Store, Table, Target, View, bytes_of};
use crate::time;
use crate::types::{CastKind, cast, with_type_of};

/// Fails if a table of so many bytes is too large.
type SizeCheck<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// What a definition comes to.
#[derive(Default)]
struct Planned {
    change: Option<Change>,
    notices: Vec<String>,
}

impl Session {
    pub(super) async fn define(&mut self, definition: &Definition, parameters: &Parameters) -> Result<String> {
        let tag = tag(definition);
        self.commit_early(&tag).await?;
        // The new query will not read the rows so far, so the old one is first given the time to.
        if let Definition::Create {
            name,
            if_exists: IfExists::Replace,
            relation: NewRelation::Continuous { start: Start::Now, .. },
        } = definition
            && let Ok(old) = self.database.store.catalog().target(&name.value)
        {
            self.canceller.guard(self.database.queries.wait_for(vec![old])).await?;
        }
        let (store, readers) = (self.database.store.clone(), self.database.readers.clone());
        let (planner, definition, parameters) =
            (self.planner(self.database.store.catalog()), definition.clone(), parameters.to_vec());
        let Planned { change, notices } =
            self.compute(async move { plan(&store, &readers, planner, &definition, &parameters).await }).await?;
        notices.into_iter().for_each(|notice| self.notify(notice));
        if let Some(change) = change {
            let skipped = skipped_by(&change, &self.database.store.catalog());
            let receipt = self.database.commit(change).await?;
            if let Some(stream) = skipped {
                let message =
                    format!("the old query had not read all rows of \"{stream}\", and one FROM NOW skips them");
                self.warn(message, Some("To leave no gap, replace a query FROM START or FROM TIMESTAMP '…'.".into()));
            }
            receipt.dropped.into_iter().for_each(|name| self.notify(format!("drop cascades to \"{name}\"")));
        }
        Ok(tag)
    }
}

/// A stream with rows that neither a replaced query nor its successor will read.
fn skipped_by(change: &Change, catalog: &Catalog) -> Option<String> {
    let Change::Create { name, relation: Relation::Stream(new), .. } = change else { return None };
    let Relation::Stream(old) = catalog.get(name)? else { return None };
    let mut read = catalog.inputs_of(old).zip(&old.progress);
    let ((input, _), _) = read.find(|((input, stream), progress)| {
        catalog.inputs_of(new).any(|(next, _)| {
            let is_unread = progress.through.position < next.known_through || progress.watermark() < stream.latest;
            next.stream == input.stream && next.first_position > 1 && is_unread
        })
    })?;
    Some(input.stream.clone())
}

pub(super) fn infer(definition: &Definition, types: &mut Types) {
    if let Definition::Advance(_, time) = definition {
        note_parameter_type(time, Type::TIMESTAMP, types);
    }
}

fn tag(definition: &Definition) -> String {
    let (verb, kind) = match definition {
        Definition::Create { relation, .. } => ("CREATE", relation.kind()),
        Definition::Drop { kind, .. } => ("DROP", *kind),
        Definition::Pause(..) => ("ALTER", RelationKind::Continuous),
        Definition::Advance(..) | Definition::Close(_) | Definition::SkipDeleted(_) | Definition::AddColumn(..) => {
            ("ALTER", RelationKind::Stream)
        }
    };
    format!("{verb} {}", kind.name().to_uppercase())
}

fn find(catalog: &Catalog, kind: RelationKind, name: &Name) -> Result<Target> {
    match catalog.get(&name.value) {
        Some(relation) if relation.kind() == kind.name() => catalog.target(&name.value),
        Some(other) => Err(Code::WrongObjectType
            .error(format!("\"{}\" is a {}, not a {}", name.value, other.kind(), kind.name()))
            .at(name.place)),
        None => {
            Err(Code::UndefinedTable.error(format!("{} \"{}\" does not exist", kind.name(), name.value)).at(name.place))
        }
    }
}

async fn plan(
    store: &Store,
    readers: &Readers,
    mut planner: Planner,
    definition: &Definition,
    parameters: &Parameters,
) -> Result<Planned> {
    let (catalog, mut notices) = (planner.catalog.clone(), Vec::new());
    let stream = |name| find(&catalog, RelationKind::Stream, name);
    let not_of_rejects = |name| stream(name).and_then(|target| catalog.check_not_rejects(&target).map(|()| target));
    let change = match definition {
        Definition::Create { name, if_exists, relation } => match catalog.get(&name.value) {
            Some(old) if *if_exists == IfExists::Skip => {
                return Ok(Planned {
                    change: None,
                    notices: vec![format!("{} \"{}\" already exists, skipping", old.kind(), name.value)],
                });
            }
            Some(old) if *if_exists == IfExists::Fail || old.kind() != relation.kind().name() => {
                return Err(Code::DuplicateTable
                    .error(format!("{} \"{}\" already exists", old.kind(), name.value))
                    .at(name.place));
            }
            Some(Relation::Stream(old)) if old.query.is_none() => {
                let error = Code::Unsupported
                    .error(format!("replacing \"{}\" would lose its {} rows", name.value, old.last_position));
                return Err(error.with_hint("DROP it first, if that is meant.").at(name.place));
            }
            old => {
                let relation = create(&mut planner, name, relation, parameters, &|bytes| {
                    store.check_table_size(&name.value, bytes)
                })
                .await?;
                if let Relation::Stream(stream) = &relation {
                    stream.topic.iter().try_for_each(|topic| readers.allowed.check(topic))?;
                }
                let reads = relation.reads().iter().map(|read| catalog.target(read)).try_collect()?;
                Change::Create { name: name.value.clone(), relation, replaces: old.is_some(), reads }
            }
        },
        Definition::Advance(name, to) => {
            let target = stream(name)?;
            let to = planner.time(to, parameters)?.in_stream(catalog.stream(&target)?);
            catalog.stream(&target)?.check_not_ahead(&target.name, to, time::now())?;
            Change::Advance(target, to)
        }
        Definition::Close(name) => Change::Close(not_of_rejects(name)?),
        Definition::SkipDeleted(name) => {
            let target = stream(name)?;
            readers.skip_gaps(target.clone(), catalog.stream(&target)?)?
        }
        Definition::AddColumn(name, column) => {
            Change::AddColumns(not_of_rejects(name)?, columns::added_column(&planner, column)?)
        }
        Definition::Pause(name, true) => Change::Pause(find(&catalog, RelationKind::Continuous, name)?),
        Definition::Pause(name, false) => Change::Resume(find(&catalog, RelationKind::Continuous, name)?),
        Definition::Drop { kind, names, if_exists, cascade } => {
            let (names, missing): (Vec<_>, Vec<_>) =
                names.iter().partition(|name| !if_exists || catalog.get(&name.value).is_some());
            notices.extend(
                missing.iter().map(|name| format!("{} \"{}\" does not exist, skipping", kind.name(), name.value)),
            );
            Change::Drop {
                targets: names.into_iter().map(|name| find(&catalog, *kind, name)).try_collect()?,
                cascade: *cascade,
            }
        }
    };
    Ok(Planned { change: Some(change), notices })
}

async fn create(
    planner: &mut Planner,
    name: &Name,
    relation: &NewRelation,
    parameters: &Parameters,
    check_size: SizeCheck<'_>,
) -> Result<Relation> {
    Ok(match relation {
        NewRelation::Stream { columns, time_column, delay, options } => {
            let mut stream = columns::stream(planner, columns, time_column, delay.as_ref(), options)?;
            stream.topic = kafka::options::topic_of(name, options, &stream.options)?.map(Arc::new);
            Relation::Stream(Arc::new(stream))
        }
        NewRelation::Table { columns, rows } => {
            Relation::Table(Arc::new(table(planner, columns, rows.as_ref(), parameters, check_size).await?))
        }
        NewRelation::View { columns, query } => view(planner, query, columns, false).await?,
        NewRelation::ExternalTable(query) => view(planner, query, &[], true).await?,
        NewRelation::Continuous { start, options, query } => {
            check_storable(query)?;
            let origin = match start {
                Start::Beginning => Origin::START,
                Start::Now => Origin::Now,
                Start::Time(time) => Origin::Time(planner.time(time, parameters)?),
            };
            // It must be possible to plan the query again when no session is there.
            planner.system = None;
            let (mut results, _) = continuous::define(planner, query, &[], origin).await?;
            if let Some(Relation::Stream(old)) = planner.catalog.get(&name.value) {
                continuous::keep_stored_columns(planner, old, &mut results).await;
            }
            results.options = columns::result_options(options, &results)?;
            Relation::Stream(Arc::new(results))
        }
    })
}

async fn view(planner: &Planner, query: &Query, columns: &[Name], is_external_table: bool) -> Result<Relation> {
    check_storable(query)?;
    let reads = if is_external_table { Vec::new() } else { planner.plan(query, &[]).await?.reads };
    let column_names = columns.iter().map(|name| name.value.clone()).collect();
    let streams = planner.catalog.streams().filter(|(name, _)| reads.iter().any(|read| read == name));
    let widths = streams.map(|(name, stream)| (name.into(), stream.width())).collect();
    let zone = planner.zone.clone();
    let view = View { id: 0, sql: query.text.to_string(), is_external_table, column_names, reads, widths, zone };
    let schema = planner.open_view(&view).await.map_err(Error::without_place)?.schema();
    match schema.fields().iter().map(|field| field.name()).duplicates().next() {
        Some(name) => Err(Code::DuplicateColumn.error(format!("column \"{name}\" specified more than once"))),
        None => Ok(Relation::View(Arc::new(view))),
    }
}

async fn table(
    planner: &Planner,
    definitions: &[ColumnDef],
    rows: Option<&Query>,
    parameters: &Parameters,
    check_size: SizeCheck<'_>,
) -> Result<Table> {
    let mut table = Table { id: 0, columns: columns::columns(planner, definitions)?, rows: Vec::new(), version: 0 };
    let Some(query) = rows else { return Ok(table) };
    let plan = planner.plan(query, parameters).await?.plan;
    let (planned, mut batches) = (plan.schema().clone(), planner.execute_in_order(plan.clone()).await?);
    // The plan has the SQL types, which a batch can lose on its way.
    let typed = |(planned, field): (&FieldRef, &FieldRef)| with_type_of(planned, Field::clone(field));
    let fields = planned.fields().iter().zip(batches.schema().fields()).map(typed).collect_vec();
    if definitions.is_empty() {
        if let Some(name) = fields.iter().map(|field| field.name()).duplicates().next() {
            return Err(Code::DuplicateColumn.error(format!("column \"{name}\" specified more than once")));
        }
        let fields = fields.iter().enumerate().map(|(column, field)| table_column(&plan, column, field));
        table.columns = Columns::new(fields.try_collect()?, BTreeMap::new());
    } else if definitions.len() != fields.len() {
        return Err(Code::Syntax.error(format!(
            "the table has {} columns, and its query has {}",
            definitions.len(),
            fields.len()
        )));
    }
    let (schema, mut bytes) = (table.columns.schema().clone(), 0);
    while let Some(batch) = batches.try_next().await? {
        let columns = izip!(batch.columns(), &fields, schema.fields())
            .map(|(values, from, to)| cast(values, from, to, CastKind::Assignment, &planner.zone));
        let rows = batch_of(&schema, columns.collect::<Result<Vec<_>>>()?, batch.num_rows())?;
        bytes += bytes_of(&rows);
        check_size(bytes)?;
        table.rows.push(Batch(rows));
    }
    Ok(table)
}

/// Only its text is kept, so it can have no parameters.
fn check_storable(query: &Query) -> Result<()> {
    struct NoParameters;
    impl VisitorMut for NoParameters {
        type Break = Error;

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
            match expr {
                Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => {
                    let error = Code::Unsupported.error("a view or a continuous query cannot have parameters");
                    ControlFlow::Break(error.with_hint("Write the value into the statement.").at(value.span))
                }
                _ => ControlFlow::Continue(()),
            }
        }
    }
    query.clone().visit(&mut NoParameters)
}
