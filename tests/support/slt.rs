use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use super::{Client, Server};

/// A connection of an `.slt` script. Beside SQL it takes `RESTART`, which kills the server and starts
/// it again, and `NOTICES`, which gives those that have come since the last time.
pub struct Script {
    server: Arc<Mutex<Server>>,
    client: Client,
}

impl Script {
    /// `setup` runs first, on each connection.
    pub async fn run(server: &Arc<Mutex<Server>>, setup: &str, path: &Path) -> Result<(), String> {
        let mut runner = Runner::new(|| async {
            let port = server.lock().port;
            let client = Client::connect(port).await;
            client.run(setup).await;
            Ok(Self { server: server.clone(), client })
        });
        runner.run_file_async(path).await.map_err(|error| error.display(false).to_string())
    }
}

#[async_trait]
impl AsyncDB for Script {
    type Error = std::io::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Self::Error> {
        let (rows, count) = match sql {
            "NOTICES" => (self.client.notices().into_iter().map(|notice| vec![notice]).collect(), 0),
            "RESTART" => {
                self.server.lock().restart();
                let port = self.server.lock().port;
                self.client = Client::connect(port).await;
                (Vec::new(), 0)
            }
            _ => self.client.try_run(sql).await.map_err(|error| {
                let error = error.as_db_error().unwrap_or_else(|| panic!("{sql}\n{error:?}"));
                std::io::Error::other(format!(
                    "{} {} {}",
                    error.code().code(),
                    error.message(),
                    error.hint().unwrap_or_default()
                ))
            })?,
        };
        Ok(match rows.first() {
            Some(row) => DBOutput::Rows { types: vec![DefaultColumnType::Any; row.len()], rows },
            None => DBOutput::StatementComplete(count),
        })
    }

    async fn shutdown(&mut self) {}
}
