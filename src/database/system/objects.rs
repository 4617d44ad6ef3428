//! The relations as PostgreSQL's tools see them, and tables of rows about them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use serde_json::Value;

use super::SessionSystem;
use super::views::VIEWS;
use crate::error::Result;
use crate::kernels::cancellation;
use crate::plan::Planner;
use crate::store::{Relation, TIME};

/// Each with its oid. PostgreSQL's own have theirs.
pub(super) const SCHEMAS: [(&str, i64); 4] = [("pg_catalog", 11), PUBLIC, SYSTEM, ("information_schema", 13_000)];
const PUBLIC: (&str, i64) = ("public", 2_200);
const SYSTEM: (&str, i64) = ("reprise", 14_000);
const FIRST_USER_OID: i64 = 16_384;

/// A relation or a system view, as a row of `pg_class`.
pub(super) struct Object<'a> {
    pub oid: i64,
    pub schema: &'static str,
    pub schema_oid: i64,
    pub name: &'a str,
    /// `None` for a view of the system.
    pub relation: Option<&'a Relation>,
}

/// A column, as a row of `pg_attribute`.
pub(super) struct Column<'a> {
    pub object: &'a Object<'a>,
    /// From 1.
    pub number: usize,
    pub field: Field,
    pub default: Option<String>,
}

fn system_views<'a>() -> impl Iterator<Item = Object<'a>> {
    let (schema, schema_oid) = SYSTEM;
    let view = move |(oid, name)| Object { oid, schema, schema_oid, name, relation: None };
    (schema_oid + 1..).zip(VIEWS.map(|(name, _)| name)).map(view)
}

impl<'a> Object<'a> {
    fn of_relation((name, relation): (&'a str, &'a Relation)) -> Self {
        let (schema, schema_oid) = PUBLIC;
        Self { oid: FIRST_USER_OID + relation.id() as i64, schema, schema_oid, name, relation: Some(relation) }
    }

    /// A stream passes for a table, and a continuous query for a materialized view.
    pub fn kind(&self) -> &'static str {
        match self.relation {
            Some(Relation::Stream(stream)) if stream.query.is_some() => "m",
            Some(Relation::View(view)) if !view.is_external_table => "v",
            Some(_) => "r",
            None => "v",
        }
    }

    pub fn definition(&self) -> Option<&str> {
        match self.relation? {
            Relation::Stream(stream) => stream.definition().map(|query| query.sql.as_str()),
            Relation::View(view) if !view.is_external_table => Some(&view.sql),
            _ => None,
        }
    }

    /// What its kind does not say.
    pub fn description(&self) -> Option<String> {
        match self.relation? {
            Relation::Stream(stream) if stream.query.is_some() => Some("continuous query".into()),
            Relation::Stream(stream) => Some(format!("stream, with its event time in {}", stream.time_field().name())),
            Relation::View(view) if view.is_external_table => Some("external table".into()),
            _ => None,
        }
    }
}

impl SessionSystem {
    pub(super) fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.catalog.relations().map(Object::of_relation).chain(system_views())
    }

    pub(super) fn object_with_oid(&self, oid: i64) -> Option<Object<'_>> {
        match u64::try_from(oid.checked_sub(FIRST_USER_OID)?) {
            Ok(id) => self.catalog.relation_by_id(id).map(Object::of_relation),
            Err(_) => system_views().find(|view| view.oid == oid),
        }
    }

    pub(super) fn object_named(&self, schema: &str, name: &str) -> Option<Object<'_>> {
        match schema == PUBLIC.0 {
            true => self.catalog.relation_by_id(self.catalog.get(name)?.id()).map(Object::of_relation),
            false => system_views().find(|view| (view.schema, view.name) == (schema, name)),
        }
    }

    /// A row for each column of each relation.
    pub(super) async fn of_columns(&self, planner: &Planner, row: fn(Column<'_>) -> Value) -> Result<Vec<Value>> {
        let (mut rows, mut planner) = (Vec::new(), planner.clone());
        planner.system = Some(Arc::new(Self { is_describing: true, ..self.clone() }));
        for object in Vec::from_iter(self.objects()) {
            let declared = match object.relation {
                Some(Relation::Stream(stream)) => Some(&*stream.columns),
                Some(Relation::Table(table)) => Some(&table.columns),
                _ => None,
            };
            let schema = match object.relation {
                // The view that is being described may read this very list.
                Some(Relation::View(_)) if self.is_describing => None,
                // One whose file is gone must not keep the others from being listed.
                Some(Relation::View(view)) => planner.open_view(view).await.ok().map(|view| view.schema()),
                Some(_) => declared.map(|columns| columns.schema().clone()),
                None => self.view(object.name)?.map(|rows| rows.schema()),
            };
            let fields = schema.iter().flat_map(|schema| schema.fields());
            let shown = fields.filter(|field| object.kind() != "m" || field.name() != TIME);
            for (number, field) in (1..).zip(shown) {
                let default = declared.and_then(|columns| columns.defaults.get(field.name()).cloned());
                let field = Field::clone(field).with_nullable(field.is_nullable() || declared.is_none());
                rows.push(row(Column { object: &object, number, field, default }));
            }
        }
        cancellation::check().map(|()| rows)
    }
}

/// `rows` are objects. What they leave out is false, 0 or NULL.
pub(super) fn table_of(fields: impl IntoIterator<Item = Field>, mut rows: Vec<Value>) -> Result<RecordBatch> {
    let plain = |field: Field| Field::new(field.name(), field.data_type().clone(), true);
    let schema = SchemaRef::new(Schema::new(Vec::from_iter(fields.into_iter().map(plain))));
    for field in schema.fields() {
        let absent = match field.data_type() {
            DataType::Boolean => Value::from(false),
            other if other.is_numeric() => Value::from(0),
            _ => continue,
        };
        rows.iter_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|row| _ = row.entry(field.name()).or_insert(absent.clone()));
    }
    let mut decoder = ReaderBuilder::new(schema.clone()).with_batch_size(rows.len() + 1).build_decoder()?;
    decoder.serialize(&rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
