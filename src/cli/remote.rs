//! A client of a server, for the commands that take `--dsn`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use pgwire::tokio::tokio_rustls::rustls::{ClientConfig, RootCertStore};
use postgres_types::Type;
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Client, Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::script::not_a_query;
use crate::error::{Code, Error, Result};
use crate::ingest::CopyDecoder;
use crate::render::{CopyEncoder, arrow_type};
use crate::security::crypto::{Trust, crypto_provider};
use crate::sql::{self, CopyOptions, Statement, quoted};
use crate::types::Zone;
use crate::types::json_type::Json;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to a reprise server, over the PostgreSQL protocol.
pub(super) struct Remote(Client);

impl Remote {
    pub async fn connect(dsn: &str, on_notice: impl Fn(String) + Send + 'static) -> Result<Self> {
        let hint = "Write --dsn postgresql://127.0.0.1:5433, or 'host=127.0.0.1 port=5433'.";
        let mut config: Config = dsn.parse().map_err(|error| failure(error).within("--dsn").with_hint(hint))?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let tls = tls_connector(&mut config)?;
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, config.connect(tls)).await;
        let connected = connected.map_err(|_| Code::Io.error("the server does not answer"))?;
        let (client, mut connection) = connected.map_err(failure)?;
        tokio::spawn(async move {
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notice(notice) = message {
                    on_notice(format!("{}:  {}", notice.severity(), notice.message()));
                }
            }
        });
        Ok(Self(client))
    }

    /// Returns the columns of a query's result. A `NUMERIC` is described as a double.
    pub async fn describe(&self, query: &str) -> Result<SchemaRef> {
        let statement = self.0.prepare(query).await.map_err(failure)?;
        let fields = statement.columns().iter().map(|column| {
            let otherwise = if *column.type_() == Type::NUMERIC { DataType::Float64 } else { DataType::Utf8 };
            match *column.type_() {
                Type::JSON | Type::JSONB => Json::Plain.field(column.name()),
                _ => Field::new(column.name(), arrow_type(column.type_()).unwrap_or(otherwise), true),
            }
        });
        Ok(Arc::new(Schema::new(fields.collect_vec())))
    }

    pub async fn query(&self, text: &str) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let statements = sql::parse(text).map_err(|error| error.quoting(text))?;
        let Statement::Query(query) = &statements.last().ok_or_else(not_a_query)?.statement else {
            return Err(not_a_query());
        };
        let (schema, mut batches) = (self.describe(text).await?, Vec::new());
        let mut decoder =
            CopyDecoder::new("of the result", schema.clone(), CopyOptions::csv_with_header(), Zone::default())?;
        let copy = format!("COPY ({}\n) TO STDOUT (FORMAT csv, HEADER)", query.text);
        let mut data = pin!(self.0.copy_out(&copy).await.map_err(failure)?);
        while let Some(bytes) = data.try_next().await.map_err(failure)? {
            batches.extend(decoder.push(&bytes)?);
        }
        batches.extend(decoder.finish()?);
        Ok((schema, batches))
    }

    /// Returns the event time column of a stream, or `None` if there is no such stream.
    pub async fn time_column_of(&self, stream: &str) -> Result<Option<String>> {
        let found = self.0.query_opt("SELECT time_column FROM reprise.streams WHERE name = $1", &[&stream]).await;
        found.and_then(|row| row.map(|row| row.try_get(0)).transpose()).map_err(failure)
    }

    /// Writes `rows` to the `columns` of a stream, in one `COPY`.
    pub async fn write(&self, stream: &str, columns: &[String], rows: &RecordBatch) -> Result<()> {
        let mut encoder = CopyEncoder::new(rows.schema(), CopyOptions::csv_with_header(), Zone::default())?;
        let data = Vec::from_iter(encoder.header().into_iter().chain(encoder.rows(rows)?)).concat();
        let columns = columns.iter().map(|name| quoted(name)).join(", ");
        let copy = format!("COPY {} ({columns}) FROM STDIN (FORMAT csv, HEADER)", quoted(stream));
        let mut sink = pin!(self.0.copy_in(&copy).await.map_err(failure)?);
        sink.send(Bytes::from(data)).await.map_err(failure)?;
        sink.finish().await.map(drop).map_err(failure)
    }
}

/// Makes the TLS connector, by libpq's rules. The server's certificate is verified only if `PGSSLROOTCERT` names the
/// roots, and `config` is then changed to require TLS.
fn tls_connector(config: &mut Config) -> Result<MakeRustlsConnect> {
    let builder = ClientConfig::builder_with_provider(crypto_provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::internal)?;
    let builder = match std::env::var_os("PGSSLROOTCERT") {
        Some(path) => {
            let unusable = |error| Code::InvalidParameter.error(format!("PGSSLROOTCERT cannot be read: {error}"));
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_file_iter(path).map_err(unusable)?.flatten());
            config.ssl_mode(SslMode::Require);
            builder.with_root_certificates(roots)
        }
        None => builder.dangerous().with_custom_certificate_verifier(Arc::new(Trust::AnyCertificate)),
    };
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}

fn failure(error: tokio_postgres::Error) -> Error {
    let of_server =
        |said: &DbError| said.hint().into_iter().fold(Code::Invalid.error(said.message()), Error::with_hint);
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    error.as_db_error().map_or_else(|| Code::Io.error(causes.format(": ").to_string()), of_server)
}
