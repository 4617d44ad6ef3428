//! `CREATE`, `ALTER` and `DROP`. Each is planned into changes to the catalog, which wait for its transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields};
use futures::TryStreamExt;
use itertools::{Itertools, izip};
use sqlparser::ast::ColumnDef;

use super::activity::Notice;
use super::define_query::{Planned, create_query, new_error_stream};
use super::kafka::Readers;
use super::session::Session;
use super::{columns, kafka, options};
use crate::continuous::Origin;
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;
use crate::plan::{Parameters, Planner, first_parameter, table_column};
use crate::sql::{Definition, IfExists, Name, NewRelation, Query, RelationKind, Start};
use crate::store::{Batch, Catalog, Change, Columns, Relation, Store, Table, Target, View, bytes_of};
use crate::types::{CastKind, cast, time, with_type_of};

impl Session {
    pub(super) async fn define(&mut self, definition: &Definition, parameters: &Parameters) -> Result<String> {
        let tag = tag(definition);
        if self.is_repeat() {
            return Ok(tag);
        }
        if let Definition::Create { name, if_exists: IfExists::Replace, relation } = definition
            && relation.kind() == RelationKind::Continuous
            && let Ok(old) = self.database.store.catalog().target(&name.value)
        {
            self.database.queries.let_finish(old).await;
        }
        let reads = matches!(definition, Definition::Create { relation: NewRelation::Table { rows: Some(_), .. }, .. });
        let catalog = if reads { self.visible_catalog().await? } else { self.defined_catalog()? };
        let (store, readers) = (self.database.store.clone(), self.database.readers.clone());
        let (planner, definition, parameters) = (self.planner(catalog), definition.clone(), parameters.to_vec());
        let planning = self.compute(async move {
            Definer { store: &store, readers: &readers, planner, parameters: &parameters }.plan(&definition).await
        });
        let (changes, notices) = planning.await?;
        for change in changes {
            let receipt = self.transaction.pending.define(change, self.database.store.catalog())?;
            receipt.dropped.into_iter().for_each(|name| self.notify(format!("drop cascades to \"{name}\"")));
        }
        self.presence.notices.lock().extend(notices);
        Ok(tag)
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

fn find(catalog: &Catalog, kind: RelationKind, Name { value: name, place }: &Name) -> Result<Target> {
    let kind = kind.name();
    let error = match catalog.get(name).map(Relation::kind) {
        Some(found) if found == kind => return catalog.target(name),
        Some(found) => Code::WrongObjectType.error(format!("\"{name}\" is a {found}, not a {kind}")),
        None => Code::UndefinedTable.error(format!("{kind} \"{name}\" does not exist")),
    };
    Err(error.at(*place))
}

/// What the planning of one definition works with.
struct Definer<'a> {
    store: &'a Store,
    readers: &'a Readers,
    planner: Planner,
    parameters: &'a Parameters,
}

impl Definer<'_> {
    async fn plan(self, definition: &Definition) -> Result<Planned> {
        let (catalog, mut changes, mut notices) = (self.planner.catalog.clone(), Vec::new(), Vec::new());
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
                    let message = format!("{} \"{}\" already exists, skipping", old.kind(), name.value);
                    return Ok((Vec::new(), vec![Notice::new(message)]));
                }
                Some(old) if *if_exists == IfExists::Fail || old.kind() != relation.kind().name() => {
                    let message = format!("{} \"{}\" already exists", old.kind(), name.value);
                    return Err(Code::DuplicateTable.error(message).at(name.place));
                }
                Some(Relation::Stream(old)) if old.query.is_none() => {
                    let message = format!("replacing \"{}\" would lose its {} rows", name.value, old.row_count());
                    let hint = "DROP it first, if that is meant.";
                    return Err(Code::Unsupported.error(message).with_hint(hint).at(name.place));
                }
                _ => return self.create(name, relation).await,
            },
            Definition::Advance(name, to) => {
                let target = stream(name)?;
                let to = self.planner.time(to, self.parameters)?.in_stream(catalog.stream(&target)?);
                catalog.stream(&target)?.check_not_ahead(&target.name, to, time::now())?;
                Change::Advance { target, to }
            }
            Definition::Close(name) => Change::Close(own_stream(name)?),
            Definition::SkipDeleted(name) => {
                let target = stream(name)?;
                self.readers.skip_gaps(target.clone(), catalog.stream(&target)?)?
            }
            Definition::AddColumn(name, column) => {
                Change::AddColumns { target: own_stream(name)?, columns: columns::added_column(&self.planner, column)? }
            }
            Definition::SetOptions(kind, name, given) => {
                let target = find(&catalog, *kind, name)?;
                let stream = catalog.stream(&target)?;
                let mut new = options::altered(stream, given)?;
                changes.extend(new_error_stream(self.store, &catalog, name, &mut new)?);
                Change::SetOptions { old: stream.options.clone(), new, target }
            }
            Definition::Pause(name, true) => Change::Pause(query(name)?),
            Definition::Pause(name, false) => Change::Resume(query(name)?),
            Definition::Drop { kind, names, if_exists, cascade } => {
                let mut targets = Vec::new();
                for name in names {
                    if *if_exists && catalog.get(&name.value).is_none() {
                        let message = format!("{} \"{}\" does not exist, skipping", kind.name(), name.value);
                        notices.push(Notice::new(message));
                    } else {
                        targets.push(find(&catalog, *kind, name)?);
                    }
                }
                Change::Drop { targets, cascade: *cascade }
            }
        };
        changes.push(change);
        Ok((changes, notices))
    }

    async fn create(self, name: &Name, relation: &NewRelation) -> Result<Planned> {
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
                    Start::Time(time) => Origin::Time(self.planner.time(time, self.parameters)?),
                };
                return create_query(self.store, self.planner, name, origin, options, query).await;
            }
        };
        Ok((vec![self.store.creation(&self.planner.catalog, &name.value, relation)?], Vec::new()))
    }

    async fn table(&self, name: &str, declared: &[ColumnDef], rows: Option<&Query>) -> Result<Table> {
        let (planner, columns) = (&self.planner, columns::declared_columns(&self.planner, declared)?);
        let mut table = Table { id: 0, columns, rows: Vec::new(), version: 0 };
        let Some(query) = rows else { return Ok(table) };
        let plan = planner.plan(query, self.parameters).await?.plan;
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
