//! Resolves the names in `FROM` to table providers, for streams, tables, views and files.

pub(super) mod access;
mod condition;
mod csv;
mod external_csv;
mod files;
mod lakehouse;
mod old_versions;
mod parquet;
mod pruning;
mod scan;
mod selector;
mod slices;
mod stream;
pub(super) mod system;
mod text;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableFunctionArgs, TableFunctionImpl, TableProvider,
};
use datafusion::datasource::{MemTable, ViewTable, source_as_provider};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, LogicalPlanBuilder};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sqlparser::ast::{ObjectName, VisitorMut};

pub(super) use self::parquet::{ExactCopy, ParquetTable};
use super::{CATALOG, Planner};
use crate::error::{Code, Error, Result};
use crate::plan::async_method::async_method;
use crate::sql::{Name, Query, parse_query};
use crate::store::{Relation, Table, View};
pub(crate) use access::FileAccess;
pub(crate) use condition::{RowCondition, Test, sort_format};
pub(super) use csv::read_csv;
pub(super) use old_versions::OpenVersions;
pub(super) use pruning::equalities;
pub(super) use slices::{Share, Slicing, is_portable, shares_of};
pub(super) use stream::StreamTable;
pub(crate) use system::System;
use system::SystemSchema;

/// The table name of [`Planner::given_rows`]. It has a NUL, so no statement can spell it.
pub(crate) const GIVEN_ROWS: &str = "\0rows";

/// The schema `public`, as one statement sees it. DataFusion looks up each name here, and this records which relations
/// the statement reads.
#[derive(Debug)]
pub(super) struct Relations {
    planner: Planner,
    shows_hidden: bool,
    reads: Mutex<BTreeSet<String>>,
    /// The name that could not be opened, if any, for the position of the error.
    failed_name: Mutex<Option<String>>,
}

pub(super) fn register(planner: &Planner, shows_hidden: bool, state: &mut SessionState) -> Result<Arc<Relations>> {
    let relations = Arc::new(Relations {
        planner: planner.clone(),
        shows_hidden,
        reads: Mutex::default(),
        failed_name: Mutex::default(),
    });
    let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
    catalog.register_schema("public", relations.clone())?;
    for name in system::SCHEMAS {
        catalog.register_schema(name, Arc::new(SystemSchema { planner: planner.clone(), name }))?;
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
        struct Locator(Option<String>, Error);
        impl VisitorMut for Locator {
            type Break = Error;

            fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Error> {
                match name.0.last().and_then(|part| part.as_ident()).map(Name::from) {
                    Some(name) if Some(&name.value) == self.0.as_ref() => {
                        ControlFlow::Break(self.1.clone().at(name.place))
                    }
                    _ => ControlFlow::Continue(()),
                }
            }
        }
        query.visit(&mut Locator(self.failed_name.lock().take(), error.clone())).err().unwrap_or(error)
    }

    async fn find(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let planner = &self.planner;
        let Some(relation) = planner.catalog.get(name) else {
            return match &planner.given_rows {
                Some(rows) if name == GIVEN_ROWS => {
                    Ok(Some(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows.clone()]])?)))
                }
                _ if name.contains(['.', '/']) => files::open(planner, name).await.map(Some),
                _ if name.starts_with("pg_") => {
                    Ok(SystemSchema { planner: planner.clone(), name: "pg_catalog" }.table(name).await?)
                }
                _ => Ok(None),
            };
        };
        self.reads.lock().insert(name.into());
        Ok(Some(match relation {
            Relation::Stream(stream) => Arc::new(StreamTable::new(planner, name, stream, self.shows_hidden)?),
            Relation::Table(table) => table_provider(table)?,
            Relation::View(view) => {
                let provider = planner.for_view(name)?.open_view(view).await;
                provider.map_err(|error| error.without_place().within(format!("{} \"{name}\"", relation.kind())))?
            }
        }))
    }
}

impl Planner {
    pub async fn open_view(&self, view: &View) -> Result<Arc<dyn TableProvider>> {
        // DataFusion looks up the name that `CREATE EXTERNAL TABLE` defines, which would lead back here.
        let mut planner = if view.is_external_table { self.with_catalog(Arc::default()) } else { self.clone() };
        (planner.widths, planner.zone) = (view.widths.clone().into_iter().collect(), view.zone.clone());
        let mut plan = planner.plan(&parse_query(&view.sql)?, &[]).await?.plan;
        if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(definition)) = &plan {
            if definition.file_type.eq_ignore_ascii_case("csv") {
                return external_csv::open(self, definition);
            }
            if definition.file_type.eq_ignore_ascii_case("parquet") {
                return parquet::open_external(self, definition).await;
            }
            let factory = self.state.table_factories().get(&definition.file_type.to_uppercase());
            let unknown =
                || Code::Unsupported.error(format!("files of the type {} cannot be read", definition.file_type));
            return Ok(factory.ok_or_else(unknown)?.create(&*self.state, definition).await?);
        }
        if !view.column_names.is_empty() {
            let columns = plan.schema().columns();
            if columns.len() < view.column_names.len() {
                return Err(Code::Syntax.error("the view has more column names than its query has columns"));
            }
            let renamed = columns.into_iter().map(Expr::Column).enumerate().map(|(index, column)| {
                match view.column_names.get(index) {
                    Some(name) => column.alias(name),
                    None => column,
                }
            });
            plan = LogicalPlanBuilder::new(plan).project(renamed)?.build()?;
        }
        Ok(Arc::new(ViewTable::new(plan, Some(view.sql.clone()))))
    }
}

impl SchemaProvider for Relations {
    fn table_names(&self) -> Vec<String> {
        self.planner.catalog.relations().map(|(name, _)| name.into()).collect()
    }

    async_method! {
        fn table<'a>(
            name: &'a str,
        ) -> datafusion::common::Result<Option<Arc<dyn TableProvider>>> => provide
    }

    fn table_exist(&self, name: &str) -> bool {
        self.planner.catalog.get(name).is_some()
    }
}

impl Relations {
    fn provide<'a>(
        &'a self,
        name: &'a str,
    ) -> BoxFuture<'a, datafusion::common::Result<Option<Arc<dyn TableProvider>>>> {
        Box::pin(
            async move { Ok(self.find(name).await.inspect_err(|_| *self.failed_name.lock() = Some(name.into()))?) },
        )
    }
}

/// The table function `late_rows('trades')`, which returns the late rows of a stream.
impl TableFunctionImpl for Relations {
    fn call_with_args(
        &self,
        arguments: TableFunctionArgs<'_, '_>,
    ) -> datafusion::common::Result<Arc<dyn TableProvider>> {
        let name = match arguments.exprs() {
            [Expr::Literal(name, _)] => name.try_as_str().flatten(),
            _ => None,
        };
        let name =
            name.ok_or_else(|| Code::InvalidParameter.error("late_rows takes the name of a stream, in quotes"))?;
        match self.planner.catalog.require(name)? {
            Relation::Stream(stream) if stream.query.is_none() => {
                self.reads.lock().insert(name.into());
                Ok(Arc::new(StreamTable::new(&self.planner, name, stream, self.shows_hidden)?.late_rows()))
            }
            other => {
                Err(Error::into(Code::WrongObjectType.error(format!("\"{name}\" is a {}, not a stream", other.kind()))))
            }
        }
    }
}

pub(super) fn table_provider(table: &Table) -> Result<Arc<dyn TableProvider>> {
    let rows = table.rows.iter().map(|rows| rows.0.clone()).collect();
    Ok(Arc::new(MemTable::try_new(table.columns.schema().clone(), vec![rows])?))
}

/// The provider that `plan` scans, if it is a scan.
fn provider_of(plan: &LogicalPlan) -> Option<Arc<dyn TableProvider>> {
    match plan {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).ok(),
        _ => None,
    }
}

/// Returns a scan with the table name of `scan`, which reads `provider` instead.
fn rescan(scan: &LogicalPlan, provider: impl TableProvider) -> Result<LogicalPlan> {
    let LogicalPlan::TableScan(scan) = scan else { return Err(Error::internal("a provider without a scan")) };
    let source = datafusion::datasource::provider_as_source(Arc::new(provider));
    Ok(LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build()?)
}
