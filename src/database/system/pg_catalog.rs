//! `pg_catalog`. Its tables have PostgreSQL's columns, and those about what does not exist here have no rows.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Field};
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList, SchemaProvider};
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::{PgCatalogSchemaProvider, PgCatalogStaticTables, PgCatalogTable};
use serde_json::{Value, json};

use super::SessionSystem;
use super::objects::{Column, Object, SCHEMAS, table_of};
use crate::database::activity::OWNER;
use crate::error::{Error, Result};
use crate::plan::Planner;
use crate::render::{pg_type_of, type_modifier};

const OWNER_OID: i32 = 10;
pub(super) const UTF8: i32 = 6;
/// The tables that can have rows, without the `pg_` that their names start with.
const WITH_ROWS: &str = "attrdef attribute class database matviews namespace roles settings tables type views";

/// Only for the columns of each table, and for the list of types.
static POSTGRESQL: LazyLock<Result<PgCatalogSchemaProvider<Arc<dyn CatalogProviderList>, EmptyContextProvider>>> =
    LazyLock::new(|| {
        let nothing: Arc<dyn CatalogProviderList> = Arc::new(MemoryCatalogProviderList::new());
        let tables = Arc::new(PgCatalogStaticTables::try_new()?);
        Ok(PgCatalogSchemaProvider::try_new(nothing, tables, EmptyContextProvider)?)
    });

pub(super) fn exists(name: &str) -> bool {
    name.starts_with("pg_") && POSTGRESQL.as_ref().is_ok_and(|tables| tables.table_exist(name))
}

pub(super) fn is_always_empty(name: &str) -> bool {
    exists(name) && name.strip_prefix("pg_").is_some_and(|name| WITH_ROWS.split(' ').all(|known| known != name))
}

pub(super) async fn table(system: &SessionSystem, planner: &Planner, name: &str) -> Result<Option<RecordBatch>> {
    if name == "pg_cursors" {
        let rows = system.cursors.iter().map(|name| json!({"name": name})).collect();
        return table_of([Field::new("name", DataType::Utf8, true)], rows).map(Some);
    }
    let Some(model) = POSTGRESQL.as_ref().map_err(Error::clone)?.build_table_by_name(name)? else { return Ok(None) };
    let listed = |kind: &str, prefix: &str| {
        let row = |it: Object<'_>| {
            json!({"schemaname": it.schema, format!("{prefix}name"): it.name, format!("{prefix}owner"): OWNER,
                   "definition": it.definition(), "ispopulated": true})
        };
        system.objects().filter(|it| it.kind() == kind).map(row).collect()
    };
    let rows = match (name, &model) {
        ("pg_type", PgCatalogTable::Static(types)) => {
            return built_in(&concat_batches(&types.schema(), types.data())?).map(Some);
        }
        ("pg_class", _) => system.objects().map(class).collect(),
        ("pg_attribute", _) => system.of_columns(planner, attribute).await?,
        ("pg_attrdef", _) => {
            let row = |it: Column<'_>| json!({"adrelid": it.object.oid, "adnum": it.number, "adbin": it.default});
            system.of_columns(planner, row).await?.into_iter().filter(|row| !row["adbin"].is_null()).collect()
        }
        ("pg_namespace", _) => {
            SCHEMAS.map(|(name, oid)| json!({"oid": oid, "nspname": name, "nspowner": OWNER_OID})).into()
        }
        ("pg_database", _) => vec![json!({
            "oid": 1, "datname": OWNER, "datdba": OWNER_OID, "encoding": UTF8, "datlocprovider": "c", "datcollate": "C",
            "datctype": "C", "datallowconn": true, "datconnlimit": -1,
        })],
        ("pg_roles", _) => vec![json!({
            "oid": OWNER_OID, "rolname": OWNER, "rolinherit": true, "rolcanlogin": true, "rolconnlimit": -1,
        })],
        ("pg_settings", _) => {
            let settings = system.presence.settings.all().into_iter();
            settings.map(|(name, value)| json!({"name": name, "setting": value})).collect()
        }
        ("pg_tables", _) => listed("r", "table"),
        ("pg_views", _) => listed("v", "view"),
        ("pg_matviews", _) => listed("m", "matview"),
        _ => Vec::new(),
    };
    let missing = ["reloptions", "relacl"].into_iter().filter(|_| name == "pg_class");
    let missing = missing.map(|name| Field::new(name, DataType::Utf8, true));
    table_of(model.schema().fields().iter().map(|field| Field::clone(field)).chain(missing), rows).map(Some)
}

/// Leaves out the types of PostgreSQL's own tables and domains.
fn built_in(types: &RecordBatch) -> Result<RecordBatch> {
    let kinds = types.column(types.schema().index_of("typtype")?).as_string::<i32>();
    let is_plain: BooleanArray = kinds.iter().map(|kind| Some(matches!(kind, Some("b" | "p")))).collect();
    Ok(filter_record_batch(types, &is_plain)?)
}

fn class(it: Object<'_>) -> Value {
    json!({
        "oid": it.oid, "relname": it.name, "relnamespace": it.schema_oid, "relkind": it.kind(), "relowner": OWNER_OID,
        "relpersistence": "p", "relreplident": "d", "relispopulated": true, "reltuples": -1,
    })
}

fn attribute(Column { object: it, number, field, default }: Column<'_>) -> Value {
    json!({
        "attrelid": it.oid, "attnum": number, "attname": field.name(), "atttypid": pg_type_of(&field).oid(),
        "atttypmod": type_modifier(&field), "attlen": -1, "attnotnull": !field.is_nullable(), "atthasdef": default.is_some(),
        "attstorage": "p", "attstattarget": -1, "attcompression": "", "attidentity": "", "attgenerated": "", "attislocal": true,
    })
}
