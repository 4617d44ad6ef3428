//! What must be known before a database opens.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::{Database, Error, Open};
use crate::database::{self, Config, FileAccess};
use crate::operator::Function;

/// What a function of your own returns. An error, or a panic, fails the query that called it.
pub type FunctionResult = Result<ArrayRef, Box<dyn std::error::Error + Send + Sync>>;

/// The options of a [`Database`].
///
/// Stored queries name functions, and start when the database opens. So give it the same functions every time, and
/// let each depend on its arguments alone: after a restart, it is called again for some rows.
#[derive(Default)]
#[must_use]
pub struct Builder(Config);

impl Builder {
    /// Keeps the database in this folder, instead of in memory.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.data = Some(folder.into());
        self
    }

    /// How many bytes it may use. The default is 4 GB.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.0.memory_limit = Some(bytes);
        self
    }

    /// How many threads run queries, from 1 to 1,024. The default is one for each core.
    pub fn threads(mut self, count: usize) -> Self {
        self.0.threads = Some(count.clamp(1, 1_024));
        self
    }

    /// Adds a function that is given a column for each argument, and returns one with a result for each row.
    pub fn scalar_function(
        self,
        name: &str,
        arguments: &[DataType],
        result: DataType,
        body: impl Fn(&[ArrayRef]) -> FunctionResult + Send + Sync + 'static,
    ) -> Self {
        let (name, arguments) = (name.into(), arguments.into());
        self.with(Function { name, arguments, result, is_aggregate: false, body: Arc::new(body) })
    }

    /// Adds an aggregate. It is given the rows of one group, window or match, in their order, as a column for each
    /// argument, and returns a column of one value. For no rows it is not called, and the result is NULL.
    pub fn aggregate_function(
        self,
        name: &str,
        arguments: &[DataType],
        result: DataType,
        body: impl Fn(&[ArrayRef]) -> FunctionResult + Send + Sync + 'static,
    ) -> Self {
        let (name, arguments) = (name.into(), arguments.into());
        self.with(Function { name, arguments, result, is_aggregate: true, body: Arc::new(body) })
    }

    fn with(mut self, function: Function) -> Self {
        self.0.functions.push(function);
        self
    }

    /// Opens the database. It fails if another has the folder, or if a function's name is taken.
    pub fn open(self) -> Result<Database, Error> {
        let engine = database::Database::open(self.0, FileAccess::Anywhere).map_err(Error)?;
        engine.begin_serving();
        Ok(Database(Arc::new(Open(Some(engine)))))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("folder", &self.0.data)
            .field("functions", &self.0.functions)
            .finish_non_exhaustive()
    }
}
