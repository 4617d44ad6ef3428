//! The simple protocol: one `Query` message, with any number of statements.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::response::EmptyQueryResponse;

use super::connection::{Connection, may_write};
use super::wire::Formats;
use crate::database::Outcome;
use crate::error::Result;
use crate::sql::Statement;

const SILENT_SUBSCRIPTION: &str = "psql and most drivers show no row until a statement ends. To see rows as they come, \
    run COPY (SUBSCRIBE …) TO STDOUT, or FETCH them from a cursor";

impl Connection {
    pub(super) async fn simple_query(&mut self, text: Arc<str>) -> Result<()> {
        self.text = text;
        let statements = self.parse_text().await?;
        if statements.is_empty() {
            return self.wire.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        let last =
            |test: fn(&Statement) -> bool| statements.iter().rposition(|it| test(&it.statement)).map_or(0, |at| at + 1);
        let (last_write, last_commit) = (last(may_write), last(|statement| matches!(statement, Statement::Commit)));
        for (number, parsed) in (1..).zip(&statements) {
            let statement = parsed.without_parameters()?;
            self.server.counters.statements.fetch_add(1, Ordering::Relaxed);
            self.session.begin_statement(&self.text);
            self.set_on_disconnect(statement, number <= last_write, number <= last_commit);
            if matches!(statement, Statement::Subscribe(subscribe) if subscribe.limit.is_none()) {
                self.session.notify(SILENT_SUBSCRIPTION.into());
            }
            let mut tag = match self.wire.wait_for(self.session.execute(statement, &[]), false).await? {
                Outcome::Rows(mut rows) => {
                    self.wire.send_description(&rows.schema, &Formats::default()).await?;
                    let count = self.send_rows(&mut rows, None, &Formats::default(), usize::MAX).await?;
                    rows.tag(count)
                }
                other => self.complete(other).await?,
            };
            self.session.end_write();
            if number == statements.len() {
                tag = self.session.settle_after(tag).await?;
            }
            self.send_complete(tag).await?;
        }
        Ok(())
    }
}
