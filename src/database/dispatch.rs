//! Hands each statement to the code that runs it.

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use sqlparser::ast::{self, Expr};

use super::destination::Destination;
use super::outcome::Outcome;
use super::rows::Rows;
use super::session::{Session, TransactionState, no_cursor};
use crate::error::{Code, Error, Result};
use crate::ingest::parse_parameter;
use crate::plan::Parameters;
use crate::render::{arrow_type, pg_type_of};
use crate::sql::{self, Name, Parsed, Statement};
use crate::types::{assign, declared_field};

impl Session {
    /// After any error, also one from the rows of the outcome, the caller calls [`Session::abort`].
    pub async fn execute(&mut self, statement: &Statement, parameters: &Parameters) -> Result<Outcome> {
        self.check_usable(statement)?;
        if statement.writes() {
            self.check_writable()?;
        }
        let mut outcome = self.dispatch(statement, parameters).await?;
        if let Outcome::Rows(rows) | Outcome::CopyOut(rows, _) = &mut outcome {
            rows.zone = self.zone();
        }
        Ok(outcome)
    }

    async fn dispatch(&mut self, statement: &Statement, parameters: &Parameters) -> Result<Outcome> {
        let done = |tag: &str| Ok(Outcome::Done(tag.into()));
        match statement {
            Statement::Query(query) => match query.as_statement() {
                Some(ast::Statement::Insert(insert)) => self.insert(query, insert, parameters).await.map(Outcome::Done),
                Some(ast::Statement::Update(_) | ast::Statement::Delete(_)) => {
                    self.update(query, parameters).await.map(Outcome::Done)
                }
                _ => self.query(query, parameters).await,
            },
            Statement::Subscribe(_) => self.rows_of(statement, parameters).await.map(Outcome::Rows),
            Statement::CopyFrom { relation, columns, file, options } => {
                self.copy_from(relation, columns, file.as_deref(), options).await
            }
            Statement::CopyTo { source, file, options } => {
                let rows = self.rows_of(source, parameters).await?;
                self.copy_to(rows, file.as_deref(), options).await
            }
            Statement::Define(definition) => self.define(definition, parameters).await.map(Outcome::Done),
            Statement::Flush => self.on_committed("FLUSH", self.database.queries.clone().flush()).await,
            Statement::Checkpoint => self.on_committed("CHECKPOINT", self.database.clone().checkpoint()).await,
            Statement::Backup(folder) => self.on_committed("BACKUP", self.database.clone().back_up(folder)).await,
            Statement::Begin(modes) => self.set(modes, true).and_then(|()| done(self.begin())),
            Statement::Commit => done(self.end(true).await?),
            Statement::Rollback => done(self.end(false).await?),
            Statement::Savepoint(name) => self.save(name).and(done("SAVEPOINT")),
            Statement::Release(name) => self.release(name).and(done("RELEASE")),
            Statement::RollbackTo(name) => self.roll_back_to(name).and(done("ROLLBACK")),
            Statement::Set { assignments, is_local } => self.set(assignments, *is_local).and(done("SET")),
            Statement::Reset(name) => self.set(&[(name.clone(), None)], false).and(done("RESET")),
            Statement::DiscardAll => self.discard_all().and(done("DISCARD ALL")),
            Statement::NoOp(tag) => done(tag),
            Statement::Show(name) => {
                let value = self.show(name)?;
                Ok(Outcome::Rows(Rows::of_batches("SHOW", value.schema(), vec![value])))
            }
            Statement::Prepare { name, types, statement } => {
                let declared = types.iter().map(|sql_type| Ok(Some(pg_type_of(&declared_field(sql_type)?))));
                let (parsed, declared) = (Parsed::clone(statement), declared.collect::<Result<_>>()?);
                self.prepare(&name.value, "".into(), Some(parsed), declared).await.and(done("PREPARE"))
            }
            Statement::Execute { name, arguments } => self.execute_by_name(name, arguments, parameters).await,
            Statement::Deallocate(Some(name)) => {
                self.find_prepared(&name.value)?;
                self.forget_prepared(&name.value);
                done("DEALLOCATE")
            }
            Statement::Deallocate(None) => {
                self.prepared.retain(|name, _| name.is_empty());
                done("DEALLOCATE ALL")
            }
            Statement::Declare { name, outlives_transaction, source } => {
                self.declare(name, *outlives_transaction, source, parameters).await.and(done("DECLARE CURSOR"))
            }
            Statement::Fetch { name, rows, timeout } => {
                self.fetch(name, *rows, timeout.as_deref()).await.map(Outcome::Rows)
            }
            Statement::CloseCursor(Some(name)) => {
                self.cursors.remove(&name.value).map_or(Err(no_cursor(name)), |_| done("CLOSE CURSOR"))
            }
            Statement::CloseCursor(None) => {
                self.cursors.clear();
                done("CLOSE CURSOR ALL")
            }
        }
    }

    /// Runs a statement that acts on all that is committed. Outside `BEGIN`, it commits the statements before it.
    async fn on_committed(&mut self, statement: &str, work: impl Future<Output = Result<()>>) -> Result<Outcome> {
        if self.transaction.state == TransactionState::Open && !self.transaction.pending.is_empty() {
            let message = format!("{statement} cannot run after the writes of a transaction block");
            let hint = "COMMIT first, or turn the driver's autocommit on.";
            return Err(Code::InTransaction.error(message).with_hint(hint));
        }
        self.settle().await?;
        self.canceller.guard(work).await.map(|()| Outcome::Done(statement.into()))
    }

    /// Adds rows to a stream or table, as an `INSERT` that lists their columns would.
    pub fn append(&mut self, relation: &str, rows: &RecordBatch) -> Result<()> {
        self.check_usable(&Statement::Flush)?;
        self.check_writable()?;
        if !self.begin_write() {
            return Ok(());
        }
        let name = |name: &str| Name::from(&ast::Ident::with_quote('"', name));
        let columns = Vec::from_iter(rows.schema_ref().fields().iter().map(|field| name(field.name())));
        let destination = Destination::new(&self.defining_planner()?, &name(relation), &columns)?;
        let mut writer = self.writer(destination);
        writer.add_listed(rows, rows.schema_ref())?;
        self.finish_writing(writer);
        Ok(())
    }

    /// Runs each statement of `text` as a write of its own, and returns the rows of the last one, if it has any.
    pub async fn run_script(&mut self, text: &str) -> Result<Option<Rows>> {
        let (mut last, shown): (Option<Rows>, _) = (None, text.into());
        for parsed in sql::parse(text)? {
            // Nobody reads these, but their errors count.
            if let Some(mut earlier) = last.take().filter(|earlier| !earlier.is_subscription()) {
                while self.canceller.guard(earlier.next(usize::MAX)).await?.is_some() {}
            }
            self.begin_statement(&shown);
            match self.execute(parsed.without_parameters()?, &[]).await? {
                Outcome::Rows(rows) => last = Some(rows),
                Outcome::Done(_) => {}
                Outcome::CopyIn(_) | Outcome::CopyOut(..) => {
                    return Err(Code::Unsupported.error("COPY can use only a file here, not STDIN or STDOUT"));
                }
            }
            self.settle().await?;
        }
        Ok(last)
    }

    async fn execute_by_name(&mut self, name: &Name, arguments: &[Expr], parameters: &Parameters) -> Result<Outcome> {
        let (prepared, planner) = (self.find_prepared(&name.value)?, self.defining_planner()?);
        self.reserve_for_statement(prepared.running_bytes)?;
        let (wanted, given) = (prepared.parameter_types.len(), arguments.len());
        if wanted != given {
            return Err(Code::Syntax
                .error(format!("prepared statement \"{}\" takes {wanted} parameters, not {given}", name.value)));
        }
        let values = arguments.iter().zip(&prepared.parameter_types).map(|(argument, pg_type)| {
            let value = planner.constant_or_parameter(argument, parameters)?;
            let Some(data_type) = arrow_type(pg_type) else {
                let text = (!value.is_null()).then(|| value.to_string());
                return parse_parameter(pg_type, text.as_deref(), &planner.zone).map(Some);
            };
            let value = assign(&value.to_array()?, &Field::new("", data_type, true), &planner.zone)?;
            Ok(Some(ScalarValue::try_from_array(&value, 0)?))
        });
        let values: Vec<_> = values.collect::<Result<_>>()?;
        match &prepared.statement {
            Some(Statement::Execute { .. }) | None => {
                Err(Code::Unsupported.error("only a query or a write can be run by EXECUTE"))
            }
            Some(statement) => Box::pin(self.execute(statement, &values)).await.map_err(Error::without_place),
        }
    }

    fn check_writable(&self) -> Result<()> {
        match self.presence.settings.is_read_only() {
            true => Err(Code::ReadOnly.error("nothing can be changed in a read-only transaction")),
            false => Ok(()),
        }
    }
}
