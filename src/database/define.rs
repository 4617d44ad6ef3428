//! `CREATE`, `ALTER` and `DROP`. Each is planned into changes to the catalog, which wait for its transaction.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use futures::TryStreamExt;
use itertools::{Itertools, izip};
use postgres_types::Type;
use sqlparser::ast::{ColumnDef, Expr, Value, VisitorMut};

use super::activity::Notice;
use super::kafka::Readers;
use super::parameters::{Parameters, Types};
use super::session::Session;
use super::{columns, define_query, kafka, options};
use crate::continuous::Origin;
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;
use crate::plan::{Planner, note_parameter_type, table_column};
use crate::sql::{Definition, IfExists, Name, NewRelation, Query, RelationKind, Start};
use crate::store::{Batch, Catalog, Change, Columns, Relation, Store, Table, Target, View, bytes_of};
use crate::types::time;
use crate::types::{CastKind, cast, with_type_of};

/// Fails if a table of so many bytes is too large.
type SizeCheck<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// What a definition comes to.
struct Planned {
    changes: Vec<Change>,
    notices: Vec<Notice>,
}

impl Session {
    pub(super) async fn define(&mut self, definition: &Definition, parameters: &Parameters) -> Result<String> {
        let tag = tag(definition);
        if self.is_repeat() {
            return Ok(tag);
        }
        if let Definition::Create { name, if_exists: IfExists::Replace, relation: NewRelation::Continuous { .. } } =
            definition
            && let Ok(old) = self.database.store.catalog().target(&name.value)
        {
            self.database.queries.let_finish(old).await;
        }
        let catalog = match definition {
            Definition::Create { relation: NewRelation::Table { rows: Some(_), .. }, .. } => {
                self.visible_catalog().await?
            }
            _ => self.defined_catalog()?,
        };
        let (store, readers) = (self.database.store.clone(), self.database.readers.clone());
        let (planner, definition, parameters) = (self.planner(catalog), definition.clone(), parameters.to_vec());
        let Planned { changes, notices } =
            self.compute(async move { plan(&store, &readers, planner, &definition, &parameters).await }).await?;
        for change in changes {
            let receipt = self.transaction.pending.define(change, self.database.store.catalog())?;
            receipt.dropped.into_iter().for_each(|name| self.notify(format!("drop cascades to \"{name}\"")));
        }
        self.presence.notices.lock().extend(notices);
        Ok(tag)
    }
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
        Definition::SetOptions(kind, ..) => ("ALTER", *kind),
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
    planner: Planner,
    definition: &Definition,
    parameters: &Parameters,
) -> Result<Planned> {
    let (catalog, mut notices) = (planner.catalog.clone(), Vec::new());
    let stream = |name| find(&catalog, RelationKind::Stream, name);
    let query = |name| find(&catalog, RelationKind::Continuous, name);
    let own_stream = |name: &'_ Name| match catalog.owner_of(&name.value) {
        Some(owner) => Err(Code::WrongObjectType
            .error(format!("\"{}\" belongs to \"{owner}\", which must be able to write to it", name.value))
            .at(name.place)),
        None => find(&catalog, RelationKind::Stream, name),
    };
    let change = match definition {
        Definition::Create { name, if_exists, relation } => match catalog.get(&name.value) {
            Some(old) if *if_exists == IfExists::Skip => {
                let notices = vec![Notice::new(format!("{} \"{}\" already exists, skipping", old.kind(), name.value))];
                return Ok(Planned { changes: Vec::new(), notices });
            }
            Some(old) if *if_exists == IfExists::Fail || old.kind() != relation.kind().name() => {
                return Err(Code::DuplicateTable
                    .error(format!("{} \"{}\" already exists", old.kind(), name.value))
                    .at(name.place));
            }
            Some(Relation::Stream(old)) if old.query.is_none() => {
                let error = Code::Unsupported.error(format!(
                    "replacing \"{}\" would lose its {} rows",
                    name.value,
                    old.row_count()
                ));
                return Err(error.with_hint("DROP it first, if that is meant.").at(name.place));
            }
            _ => return create(store, readers, planner, name, relation, parameters).await,
        },
        Definition::Advance(name, to) => {
            let target = stream(name)?;
            let to = planner.time(to, parameters)?.in_stream(catalog.stream(&target)?);
            catalog.stream(&target)?.check_not_ahead(&target.name, to, time::now())?;
            Change::Advance { target, to }
        }
        Definition::Close(name) => Change::Close(own_stream(name)?),
        Definition::SkipDeleted(name) => {
            let target = stream(name)?;
            readers.skip_gaps(target.clone(), catalog.stream(&target)?)?
        }
        Definition::AddColumn(name, column) => {
            Change::AddColumns { target: own_stream(name)?, columns: columns::added_column(&planner, column)? }
        }
        Definition::SetOptions(RelationKind::Continuous, name, given) => {
            let changes = define_query::set_options(store, &catalog, (name, query(name)?), given)?;
            return Ok(Planned { changes, notices });
        }
        Definition::SetOptions(_, name, given) => {
            let target = stream(name)?;
            let stream = catalog.stream(&target)?;
            Change::SetOptions { old: stream.options.clone(), new: options::altered(stream, given)?, target }
        }
        Definition::Pause(name, true) => Change::Pause(query(name)?),
        Definition::Pause(name, false) => Change::Resume(query(name)?),
        Definition::Drop { kind, names, if_exists, cascade } => {
            let (names, missing): (Vec<_>, Vec<_>) =
                names.iter().partition(|name| !if_exists || catalog.get(&name.value).is_some());
            let skipping =
                |name: &Name| Notice::new(format!("{} \"{}\" does not exist, skipping", kind.name(), name.value));
            notices.extend(missing.into_iter().map(skipping));
            Change::Drop {
                targets: names.into_iter().map(|name| find(&catalog, *kind, name)).try_collect()?,
                cascade: *cascade,
            }
        }
    };
    Ok(Planned { changes: vec![change], notices })
}

async fn create(
    store: &Store,
    readers: &Readers,
    planner: Planner,
    name: &Name,
    relation: &NewRelation,
    parameters: &Parameters,
) -> Result<Planned> {
    let relation = match relation {
        NewRelation::Stream { columns, time_column, delay, options: given } => {
            let mut stream = columns::stream(&planner, columns, time_column, delay.as_ref())?;
            stream.options = options::of_new(&stream, given)?;
            stream.topic = kafka::options::topic_of(name, given, &stream.options)?.map(Arc::new);
            stream.topic.iter().try_for_each(|topic| readers.allowed.check(topic))?;
            Relation::Stream(Arc::new(stream))
        }
        NewRelation::Table { columns, rows } => {
            let check_size = |bytes| store.check_table_size(&name.value, bytes);
            Relation::Table(Arc::new(table(&planner, columns, rows.as_ref(), parameters, &check_size).await?))
        }
        NewRelation::View { columns, query } => view(&planner, query, columns, false).await?,
        NewRelation::ExternalTable(query) => view(&planner, query, &[], true).await?,
        NewRelation::Continuous { start, options, query } => {
            check_storable(query)?;
            let origin = match start {
                Start::Beginning => Origin::START,
                Start::Now => Origin::Now,
                Start::NowWithoutHistory => Origin::NowWithoutHistory,
                Start::Time(time) => Origin::Time(planner.time(time, parameters)?),
            };
            let (changes, notices) = define_query::create(store, planner, name, origin, options, query).await?;
            return Ok(Planned { changes, notices });
        }
    };
    Ok(Planned { changes: vec![store.creation(&planner.catalog, &name.value, relation)?], notices: Vec::new() })
}

async fn view(planner: &Planner, query: &Query, columns: &[Name], is_external_table: bool) -> Result<Relation> {
    check_storable(query)?;
    let reads = if is_external_table { Vec::new() } else { planner.plan(query, &[]).await?.reads };
    let column_names = columns.iter().map(|name| name.value.clone()).collect();
    let widths = reads.iter().filter_map(|read| Some((read.clone(), planner.catalog.stream_named(read)?.width())));
    let widths = widths.collect();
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
