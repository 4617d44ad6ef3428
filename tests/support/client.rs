use std::ops::Deref;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, NoTls, SimpleQueryMessage};

pub struct Client {
    inner: tokio_postgres::Client,
    notices: Arc<Mutex<Vec<DbError>>>,
}

impl Deref for Client {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Client {
    pub async fn connect(port: u16) -> Self {
        let (inner, mut connection) =
            tokio_postgres::connect(&format!("host=127.0.0.1 port={port} user=test"), NoTls).await.unwrap();
        let notices = Arc::<Mutex<Vec<DbError>>>::default();
        let received = notices.clone();
        tokio::spawn(async move {
            let mut messages = stream::poll_fn(move |context| connection.poll_message(context));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notice(notice) = message {
                    received.lock().push(notice);
                }
            }
        });
        Self { inner, notices }
    }

    /// The values of each row as text, and the count in the last completion tag.
    pub async fn try_run(&self, sql: &str) -> Result<(Vec<Vec<String>>, u64), tokio_postgres::Error> {
        let (mut rows, mut count) = (Vec::new(), 0);
        for message in self.simple_query(sql).await? {
            match message {
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|at| row.get(at).unwrap_or("NULL").into()).collect())
                }
                SimpleQueryMessage::CommandComplete(done) => count = done,
                _ => {}
            }
        }
        Ok((rows, count))
    }

    /// A line for each row, with spaces between its values.
    pub async fn run(&self, sql: &str) -> Vec<String> {
        let (rows, _) = self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}\n{error:?}"));
        rows.into_iter().map(|row| row.join(" ")).collect()
    }

    /// Runs `sql` until it gives `expected`.
    pub async fn wait_for(&self, sql: &str, expected: &[&str]) {
        let started = std::time::Instant::now();
        while let rows = self.run(sql).await
            && rows != expected
        {
            assert!(started.elapsed().as_secs() < 60, "{sql}\ngives {rows:?}, not {expected:?}");
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }

    pub async fn error(&self, sql: &str) -> DbError {
        match self.try_run(sql).await {
            Ok((rows, _)) => panic!("{sql}\ndid not fail, but gave {rows:?}"),
            Err(error) => error.as_db_error().unwrap_or_else(|| panic!("{sql}\n{error:?}")).clone(),
        }
    }

    /// Those since the last call, as `SEVERITY: message`.
    pub fn notices(&self) -> Vec<String> {
        self.notices.lock().drain(..).map(|notice| format!("{}: {}", notice.severity(), notice.message())).collect()
    }
}
