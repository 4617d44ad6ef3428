//! `CREATE`, `ALTER` and `DROP`. Each is planned into changes to the catalog, which wait for its transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields};
use futures::TryStreamExt;
use itertools::{Itertools, izip};
use sqlparser::ast::ColumnDef;

use super::activity::Notice;
use super::define_query::Definer;
use super::session::Session;
use super::{columns, kafka, options};
use crate::continuous::Origin;
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;
use crate::plan::{Parameters, Planner, first_parameter, table_column};
use crate::sql::{Action, Definition, IfExists, Name, NewRelation, Query, RelationKind, Start};
use crate::store::{Batch, Catalog, Change, Columns, Relation, Table, Target, View, bytes_of};
use crate::types::{CastKind, cast, time, with_type_of};

impl Session {
    pub(super) async fn define(&mut self, definition: &Definition, parameters: &Parameters) -> Result<String> {
        let verb = match definition.action {
            Action::Create { .. } => "CREATE",
            Action::Drop { .. } => "DROP",
            _ => "ALTER",
        };
        let tag = format!("{verb} {}", definition.kind.name().to_uppercase());
        if self.is_repeat() {
            return Ok(tag);
        }
        if let Action::Create { name, if_exists: IfExists::Replace, .. } = &definition.action
            && definition.kind == RelationKind::Continuous
            && let Ok(old) = self.database.store.catalog().target(&name.value)
        {
            self.database.queries.let_finish(old).await;
        }
        let reads =
            matches!(definition.action, Action::Create { relation: NewRelation::Table { rows: Some(_), .. }, .. });
        let catalog = if reads { self.visible_catalog().await? } else { self.defined_catalog()? };
        let (store, readers) = (self.database.store.clone(), self.database.readers.clone());
        let (planner, definition, parameters) = (self.planner(catalog), definition.clone(), parameters.to_vec());
        let definer = Definer { store, readers, planner, parameters, changes: vec![], notices: vec![] };
        let Definer { changes, notices, .. } = self.compute(async move { definer.plan(&definition).await }).await?;
        for change in changes {
            let receipt = self.transaction.pending.define(change, self.database.store.catalog())?;
            receipt.dropped.into_iter().for_each(|name| self.notify(format!("drop cascades to \"{name}\"")));
        }
        self.presence.notices.lock().extend(notices);
        Ok(tag)
    }
}

fn find(catalog: &Catalog, kind: RelationKind, Name { value: name, place }: &Name) -> Result<Target> {
    let kind = kind.name();
    let error = match catalog.get(name).map(Relation::kind) {
        Some(found) if found == kind => return catalog.target(name),
        Some(found) => Code::WrongObjectType.error(format!("\"{name}\" is a {found}, not a {kind}")),
        None => Code::UndefinedTable.error(format!("{kind} \"{name}\" does not exist")),
    };
    Err(error.at(*place))
}

impl Definer {
    async fn plan(mut self, Definition { kind, action }: &Definition) -> Result<Self> {
        let catalog = self.planner.catalog.clone();
        let find = |name: &Name| find(&catalog, *kind, name);
        let own_stream = |name: &Name| {
            let Some(owner) = catalog.owner_of(&name.value) else { return find(name) };
            let message = format!("\"{}\" belongs to \"{owner}\", which must be able to write to it", name.value);
            Err(Code::WrongObjectType.error(message).at(name.place))
        };
        let change = match action {
            Action::Create { name, if_exists, relation } => match catalog.get(&name.value) {
                Some(old) if *if_exists == IfExists::Skip => {
                    let message = format!("{} \"{}\" already exists, skipping", old.kind(), name.value);
                    return Ok(Self { notices: vec![Notice::new(message)], ..self });
                }
                Some(old) if *if_exists == IfExists::Fail || old.kind() != kind.name() => {
                    let message = format!("{} \"{}\" already exists", old.kind(), name.value);
                    return Err(Code::DuplicateTable.error(message).at(name.place));
                }
                Some(Relation::Stream(old)) if old.query.is_none() => {
                    let message = format!("replacing \"{}\" would lose its {} rows", name.value, old.row_count());
                    let hint = "DROP it first, if that is meant.";
                    return Err(Code::Unsupported.error(message).with_hint(hint).at(name.place));
                }
                _ => self.create(name, relation).await?,
            },
            Action::Advance(name, to) => {
                let target = find(name)?;
                let to = self.planner.time(to, &self.parameters)?.in_stream(catalog.stream(&target)?);
                catalog.stream(&target)?.check_not_ahead(&target.name, to, time::now())?;
                Change::Advance { target, to }
            }
            Action::Close(name) => Change::Close(own_stream(name)?),
            Action::SkipDeleted(name) => {
                let target = find(name)?;
                self.readers.skip_gaps(target.clone(), catalog.stream(&target)?)?
            }
            Action::AddColumn(name, column) => {
                Change::AddColumns { target: own_stream(name)?, columns: columns::added_column(&self.planner, column)? }
            }
            Action::SetOptions(name, given) => {
                let target = find(name)?;
                let stream = catalog.stream(&target)?;
                let mut new = options::altered(stream, given)?;
                self.add_error_stream(name, &mut new)?;
                Change::SetOptions { old: stream.options.clone(), new, target }
            }
            Action::Pause(name, true) => Change::Pause(find(name)?),
            Action::Pause(name, false) => Change::Resume(find(name)?),
            Action::Drop { names, if_exists, cascade } => {
                let mut targets = Vec::new();
                for name in names {
                    if *if_exists && catalog.get(&name.value).is_none() {
                        let message = format!("{} \"{}\" does not exist, skipping", kind.name(), name.value);
                        self.notices.push(Notice::new(message));
                    } else {
                        targets.push(find(name)?);
                    }
                }
                Change::Drop { targets, cascade: *cascade }
            }
        };
        self.changes.push(change);
        Ok(self)
    }

    async fn create(&mut self, name: &Name, relation: &NewRelation) -> Result<Change> {
        let relation = match relation {
            NewRelation::Stream { columns, time_column, delay, options: given } => {
                let mut stream = columns::stream(&self.planner, columns, time_column, delay.as_ref())?;
                stream.options = options::of_new(&stream, given)?;
                stream.topic = kafka::options::topic_of(name, given, &stream.options)?.map(Arc::new);
                stream.topic.iter().try_for_each(|topic| self.readers.allowed.check(topic))?;
                Relation::Stream(Arc::new(stream))
            }
            NewRelation::Table { columns, rows } => {
                Relation::Table(Arc::new(self.table(&name.value, columns, rows.as_ref()).await?))
            }
            NewRelation::View { columns, query } => view(&self.planner, query, columns, false).await?,
            NewRelation::ExternalTable(query) => view(&self.planner, query, &[], true).await?,
            NewRelation::Continuous { start, options, query } => {
                check_storable(query)?;
                let origin = match start {
                    Start::Beginning => Origin::START,
                    Start::Now => Origin::Now,
                    Start::NowWithoutHistory => Origin::NowWithoutHistory,
                    Start::Time(time) => Origin::Time(self.planner.time(time, &self.parameters)?),
                };
                return self.query(name, origin, options, query).await;
            }
        };
        self.store.creation(&self.planner.catalog, &name.value, relation)
    }

    async fn table(&self, name: &str, declared: &[ColumnDef], rows: Option<&Query>) -> Result<Table> {
        let (planner, columns) = (&self.planner, columns::declared_columns(&self.planner, declared)?);
        let mut table = Table { id: 0, columns, rows: Vec::new(), version: 0 };
        let Some(query) = rows else { return Ok(table) };
        let plan = planner.plan(query, &self.parameters).await?.plan;
        let mut batches = planner.execute_in_order(plan.clone()).await?;
        // The plan has the SQL types, which a batch can lose on its way.
        let typed = |(planned, field): (&FieldRef, &FieldRef)| with_type_of(planned, Field::clone(field));
        let fields: Fields = plan.schema().fields().iter().zip(batches.schema().fields()).map(typed).collect();
        if declared.is_empty() {
            check_distinct_names(&fields)?;
            let fields = fields.iter().enumerate().map(|(column, field)| table_column(&plan, column, field));
            table.columns = Columns::new(fields.try_collect()?, BTreeMap::new());
        } else if declared.len() != fields.len() {
            let message = format!("the table has {} columns, and its query has {}", declared.len(), fields.len());
            return Err(Code::Syntax.error(message));
        }
        let (schema, mut bytes) = (table.columns.schema().clone(), 0);
        while let Some(batch) = batches.try_next().await? {
            let columns = izip!(batch.columns(), &fields, schema.fields())
                .map(|(values, from, to)| cast(values, from, to, CastKind::Assignment, &planner.zone));
            let rows = batch_of(&schema, columns.collect::<Result<Vec<_>>>()?, batch.num_rows())?;
            bytes += bytes_of(&rows);
            self.store.check_table_size(name, bytes)?;
            table.rows.push(Batch(rows));
        }
        Ok(table)
    }
}

async fn view(planner: &Planner, query: &Query, columns: &[Name], is_external_table: bool) -> Result<Relation> {
    check_storable(query)?;
    let reads = if is_external_table { Vec::new() } else { planner.plan(query, &[]).await?.reads };
    let column_names = columns.iter().map(|name| name.value.clone()).collect();
    let widths = reads.iter().filter_map(|read| Some((read.clone(), planner.catalog.stream_named(read)?.width())));
    let (widths, zone) = (widths.collect(), planner.zone.clone());
    let view = View { id: 0, sql: query.text.to_string(), is_external_table, column_names, reads, widths, zone };
    check_distinct_names(planner.open_view(&view).await.map_err(Error::without_place)?.schema().fields())?;
    Ok(Relation::View(Arc::new(view)))
}

fn check_distinct_names(fields: &Fields) -> Result<()> {
    let repeated = fields.iter().map(|field| field.name()).duplicates().next();
    repeated.map_or(Ok(()), |name| Err(columns::repeated_column(name)))
}

/// Only the text of a view or a continuous query is kept, so it can have no parameters.
fn check_storable(query: &Query) -> Result<()> {
    let Some(place) = first_parameter(query) else { return Ok(()) };
    let error = Code::Unsupported.error("a view or a continuous query cannot have parameters");
    Err(error.with_hint("Write the value into the statement.").at(place))
}
