//! The table `ticks`, as a stream on a server.

use bytes::Bytes;

use crate::server::Server;
use crate::support::{Result, output, sql};
use crate::workloads::tables;

pub const COLUMNS: &str = "ts TIMESTAMP, symbol TEXT, price BIGINT, size BIGINT";
/// About 100,000 rows.
const WRITE_SECONDS: u64 = 200;

/// `options` ends in a comma, if it has any. The view `file` has the rows of the server's `ticks.parquet`.
pub fn create(server: &Server, options: &str) -> Result<()> {
    server.run(&format!(
        "CREATE STREAM ticks ({COLUMNS}, WATERMARK FOR ts AS ts) WITH ({options} max_future = '3650 days')"
    ))?;
    server.run("CREATE VIEW file AS SELECT * FROM 'ticks.parquet'").map(drop)
}

/// All rows, in order, with no header.
pub fn csv(rows: u64) -> Result<Bytes> {
    let all = format!("SELECT * FROM '{}/ticks.parquet' ORDER BY ts", tables(rows)?.display());
    Ok(output(&mut sql(&format!("COPY ({all}) TO STDOUT (FORMAT csv)")))?.into())
}

/// The rows of `file` in these seconds from its start.
pub fn during(seconds: std::ops::Range<u64>) -> String {
    let bound = |seconds| format!("arrow_cast({}, 'Timestamp(ms)')", (1_767_225_600 + seconds) * 1_000);
    format!("SELECT * FROM file WHERE ts >= {} AND ts < {}", bound(seconds.start), bound(seconds.end))
}

/// Writes from the start of `file` until the stream has at least `rows`. Returns the second that it has reached.
pub fn load(server: &Server, rows: u64) -> Result<u64> {
    let mut seconds = 0;
    while server.run("SELECT row_count FROM reprise.streams")?.parse::<u64>()? < rows {
        server.run(&format!("INSERT INTO ticks {}", during(seconds..seconds + WRITE_SECONDS)))?;
        seconds += WRITE_SECONDS;
    }
    Ok(seconds)
}
