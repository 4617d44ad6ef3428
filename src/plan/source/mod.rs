//! Resolves the names in `FROM` to table providers, for streams, tables, views and files.

pub(super) mod access;
mod condition;
mod csv;
mod external;
mod files;
mod lakehouse;
mod parquet;
mod provider;
mod pruning;
mod scan;
mod selector;
mod slices;
mod stream;
pub(super) mod system;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableFunctionArgs, TableFunctionImpl,
};
use datafusion::common::DataFusionError;
use datafusion::datasource::{MemTable, ViewTable};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, LogicalPlanBuilder};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sqlparser::ast::{ObjectName, VisitorMut};

pub(super) use self::parquet::{ParquetTable, exact_copy};
use super::{CATALOG, Planner};
use crate::error::{Code, Error, Result};
use crate::plan::async_method::async_method;
use crate::sql::{Name, Query, parse_query};
use crate::store::{Relation, Table, View};
pub(crate) use access::FileAccess;
pub(crate) use condition::{RowCondition, Test, sort_format};
pub(super) use csv::read_csv;
pub(super) use provider::ready_scan;
use provider::{AnyTable, Provider};
pub(super) use pruning::equalities;
pub(super) use slices::{Share, Slicing, is_portable, shares_of};
pub(super) use stream::{OpenVersions, StreamTable};
pub(crate) use system::System;

/// The table name of [`Planner::given_rows`]. It has a NUL, so no statement can spell it.
pub(crate) const GIVEN_ROWS: &str = "\0rows";

/// The relations that one statement can name. DataFusion looks up each name here, and this records which relations of
/// the catalog the statement reads.
#[derive(Debug)]
pub(super) struct Relations {
    planner: Planner,
    shows_hidden: bool,
    reads: Mutex<BTreeSet<String>>,
    /// The name that could not be opened, if any, for the position of the error.
    failed_name: Mutex<Option<String>>,
}

pub(super) fn register(planner: &Planner, shows_hidden: bool, state: &mut SessionState) -> Result<Arc<Relations>> {
    let (reads, failed_name) = Default::default();
    let relations = Arc::new(Relations { planner: planner.clone(), shows_hidden, reads, failed_name });
    let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
    for name in ["public", "reprise", "pg_catalog", "information_schema"] {
        catalog.register_schema(name, Arc::new(Schema { name, relations: relations.clone() }))?;
    }
    for function in planner.system.iter().flat_map(|system| system.functions()) {
        // A program's own function keeps its name.
        if !state.scalar_functions().contains_key(function.name()) {
            state.register_udf(Arc::new(function))?;
        }
    }
    catalogs.register_catalog(CATALOG.into(), Arc::new(catalog));
    state.register_catalog_list(Arc::new(catalogs));
    state.register_udtf("late_rows", relations.clone());
    Ok(relations)
}

impl Relations {
    pub fn reads(&self) -> Vec<String> {
        self.reads.lock().iter().cloned().collect()
    }

    /// Points `error` at the file or view that caused it, if one did.
    pub fn locate(&self, error: Error, query: &mut Query) -> Error {
        struct Locator(String, Error);
        impl VisitorMut for Locator {
            type Break = Error;

            fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Error> {
                match name.0.last().and_then(|part| part.as_ident()).map(Name::from) {
                    Some(name) if name.value == self.0 => ControlFlow::Break(self.1.clone().at(name.place)),
                    _ => ControlFlow::Continue(()),
                }
            }
        }
        let Some(name) = self.failed_name.lock().take() else { return error };
        query.visit(&mut Locator(name, error.clone())).err().unwrap_or(error)
    }

    async fn find(&self, name: &str) -> Result<Option<AnyTable>> {
        let planner = &self.planner;
        let Some(relation) = planner.catalog.get(name) else {
            return match &planner.given_rows {
                Some(rows) if name == GIVEN_ROWS => in_memory(rows.clone()).map(Some),
                _ if name.contains(['.', '/']) => Ok(Some(Arc::new(files::open(planner, name).await?))),
                _ if name.starts_with("pg_") => self.find_in_system("pg_catalog", name).await,
                _ => Ok(None),
            };
        };
        self.reads.lock().insert(name.into());
        Ok(Some(match relation {
            Relation::Stream(stream) => {
                Arc::new(Provider::Stream(StreamTable::new(planner, name, stream, self.shows_hidden)?))
            }
            Relation::Table(table) => table_provider(table)?,
            Relation::View(view) => {
                let provider = planner.for_view(name)?.open_view(view).await;
                provider.map_err(|error| error.without_place().within(format!("{} \"{name}\"", relation.kind())))?
            }
        }))
    }

    /// The session computes a table of a system schema when it is named.
    async fn find_in_system(&self, schema: &str, name: &str) -> Result<Option<AnyTable>> {
        let Some(system) = &self.planner.system else { return Ok(None) };
        match system.table(&self.planner, schema, name).await? {
            // DataFusion lists its functions.
            None if schema == "information_schema" => {
                Ok(InformationSchemaProvider::new(Arc::new(MemoryCatalogProviderList::new())).table(name).await?)
            }
            rows => rows.map(in_memory).transpose(),
        }
    }
}

impl Planner {
    pub async fn open_view(&self, view: &View) -> Result<AnyTable> {
        // DataFusion looks up the name that `CREATE EXTERNAL TABLE` defines, which would lead back here.
        let mut planner = if view.is_external_table { self.with_catalog(Arc::default()) } else { self.clone() };
        (planner.widths, planner.zone) = (view.widths.clone().into_iter().collect(), view.zone.clone());
        let mut plan = planner.plan(&parse_query(&view.sql)?, &[]).await?.plan;
        if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(definition)) = &plan {
            return external::open(self, definition).await;
        }
        if !view.column_names.is_empty() {
            let mut renamed = Vec::from_iter(plan.schema().columns().into_iter().map(Expr::Column));
            if renamed.len() < view.column_names.len() {
                return Err(Code::Syntax.error("the view has more column names than its query has columns"));
            }
            for (column, name) in renamed.iter_mut().zip(&view.column_names) {
                *column = column.clone().alias(name);
            }
            plan = LogicalPlanBuilder::new(plan).project(renamed)?.build()?;
        }
        Ok(Arc::new(ViewTable::new(plan, Some(view.sql.clone()))))
    }
}

/// One schema of a statement's [`Relations`]: `public`, or a system schema, whose tables are not listed.
#[derive(Debug)]
struct Schema {
    name: &'static str,
    relations: Arc<Relations>,
}

impl Schema {
    fn find<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<AnyTable>, DataFusionError>> {
        let note_failure = |_: &Error| *self.relations.failed_name.lock() = Some(name.into());
        Box::pin(async move {
            Ok(match self.name {
                "public" => self.relations.find(name).await.inspect_err(note_failure)?,
                system => self.relations.find_in_system(system, name).await?,
            })
        })
    }
}

impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        let relations = self.relations.planner.catalog.relations().filter(|_| self.name == "public");
        relations.map(|(name, _)| name.into()).collect()
    }

    async_method! {
        fn table<'a>(name: &'a str) -> Result<Option<AnyTable>, DataFusionError> => find
    }

    fn table_exist(&self, name: &str) -> bool {
        self.name == "public" && self.relations.planner.catalog.get(name).is_some()
    }
}

/// The table function `late_rows('trades')`, which returns the late rows of a stream.
impl TableFunctionImpl for Relations {
    fn call_with_args(&self, arguments: TableFunctionArgs<'_, '_>) -> Result<AnyTable, DataFusionError> {
        let misused = || Code::InvalidParameter.error("late_rows takes the name of a stream, in quotes");
        let [Expr::Literal(name, _)] = arguments.exprs() else { return Err(misused().into()) };
        let name = name.try_as_str().flatten().ok_or_else(misused)?;
        match self.planner.catalog.require(name)? {
            Relation::Stream(stream) if stream.query.is_none() => {
                self.reads.lock().insert(name.into());
                let mut table = StreamTable::new(&self.planner, name, stream, self.shows_hidden)?;
                table.has_only_late_rows = true;
                Ok(Arc::new(Provider::Stream(table)))
            }
            other => Err(Code::WrongObjectType.error(format!("\"{name}\" is a {}, not a stream", other.kind())).into()),
        }
    }
}

pub(super) fn table_provider(table: &Table) -> Result<AnyTable> {
    let rows = table.rows.iter().map(|rows| rows.0.clone()).collect();
    Ok(Arc::new(MemTable::try_new(table.columns.schema().clone(), vec![rows])?))
}

fn in_memory(rows: RecordBatch) -> Result<AnyTable> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}
