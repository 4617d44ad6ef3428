//! `information_schema`, with PostgreSQL's names for types.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use postgres_types::Kind;
use serde_json::{Value, json};

use super::SessionSystem;
use super::objects::{Column, Object, SCHEMAS, table_of};
use crate::database::activity::OWNER;
use crate::error::Result;
use crate::plan::Planner;
use crate::render::{declared_digits, pg_type_of, standard_name};
use crate::types::max_length;

const OF_TABLE: &str = "table_catalog table_schema table_name";
const OF_CONSTRAINT: &str = "constraint_catalog constraint_schema constraint_name";

pub(super) async fn table(system: &SessionSystem, planner: &Planner, name: &str) -> Result<Option<RecordBatch>> {
    // The names of its texts, those of its numbers, and its rows.
    let (texts, numbers, rows) = match name {
        "schemata" => {
            let rows =
                SCHEMAS.map(|(name, _)| json!({"catalog_name": OWNER, "schema_name": name, "schema_owner": OWNER}));
            ("catalog_name schema_name schema_owner".into(), "", rows.into())
        }
        "tables" => (format!("{OF_TABLE} table_type"), "", system.objects().map(relation).collect()),
        "views" => {
            let rows = system.objects().filter(|it| it.kind() == "v").map(relation);
            (format!("{OF_TABLE} view_definition definition"), "", rows.collect())
        }
        "columns" => (
            format!("{OF_TABLE} column_name column_default is_nullable data_type udt_schema udt_name"),
            "ordinal_position character_maximum_length numeric_precision numeric_scale",
            system.of_columns(planner, column).await?,
        ),
        "table_constraints" => (format!("{OF_CONSTRAINT} {OF_TABLE} constraint_type"), "", Vec::new()),
        "key_column_usage" => (format!("{OF_CONSTRAINT} {OF_TABLE} column_name"), "ordinal_position", Vec::new()),
        _ => return Ok(None),
    };
    let texts = texts.split_whitespace().map(|name| Field::new(name, DataType::Utf8, true));
    table_of(texts.chain(numbers.split_whitespace().map(|name| Field::new(name, DataType::Int32, true))), rows)
        .map(Some)
}

fn relation(it: Object<'_>) -> Value {
    json!({
        "table_catalog": OWNER, "table_schema": it.schema, "table_name": it.name,
        "table_type": if it.kind() == "v" { "VIEW" } else { "BASE TABLE" },
        // SHOW CREATE reads the second.
        "view_definition": it.definition(), "definition": it.definition(),
    })
}

fn column(Column { object: it, number, field, default }: Column<'_>) -> Value {
    let pg_type = pg_type_of(&field);
    let (precision, scale) = declared_digits(&field).unzip();
    json!({
        "table_catalog": OWNER, "table_schema": it.schema, "table_name": it.name, "column_name": field.name(),
        "ordinal_position": number, "column_default": default, "is_nullable": if field.is_nullable() { "YES" } else { "NO" },
        "data_type": if matches!(pg_type.kind(), Kind::Array(_)) { "ARRAY".into() } else { standard_name(&pg_type) },
        "udt_schema": "pg_catalog", "udt_name": pg_type.name(),
        "character_maximum_length": max_length(&field), "numeric_precision": precision, "numeric_scale": scale,
    })
}
