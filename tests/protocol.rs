//! What a driver sees: parameters, binary values, COPY, subscriptions and cancelling.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use futures::future::join_all;
use futures::{SinkExt, TryStreamExt};
use tokio_postgres::NoTls;
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};
use tokio_postgres::error::{ErrorPosition, SqlState};
use tokio_postgres::types::Type;

use crate::support::{Client, Server};

const TICKS: &str = "CREATE STREAM ticks (ts TIMESTAMP, symbol TEXT, price INT, WATERMARK FOR ts AS ts)";
const FALLS: &str = "SELECT * FROM ticks MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES B.price AS low PATTERN (A B) DEFINE B AS price < PREV(price))";

fn second(number: i64) -> NaiveDateTime {
    DateTime::from_timestamp(number, 0).unwrap().naive_utc()
}

async fn with_ticks() -> (Server, Client) {
    let server = Server::start();
    let client = server.connect().await;
    client.run(TICKS).await;
    (server, client)
}

async fn write_prices(client: &Client, from: i64, prices: &[i32]) {
    let insert = client.prepare("INSERT INTO ticks VALUES ($1, $2, $3)").await.unwrap();
    for (time, price) in (from..).zip(prices) {
        assert_eq!(client.execute(&insert, &[&second(time), &"x", price]).await.unwrap(), 1);
    }
}

async fn copy_in(client: &Client, statement: &str, pieces: &[&str]) -> Result<u64, tokio_postgres::Error> {
    let mut sink = pin!(client.copy_in(statement).await?);
    for piece in pieces {
        sink.send(Bytes::from(piece.to_string())).await?;
    }
    sink.finish().await
}

#[tokio::test]
async fn parameters_reach_writes_patterns_and_limits() {
    let (_server, client) = with_ticks().await;
    write_prices(&client, 0, &[10, 9, 5, 8, 1]).await;
    let query = "SELECT low FROM ticks MATCH_RECOGNIZE (ORDER BY ts MEASURES B.price AS low PATTERN (A B)
                 DEFINE B AS price < PREV(price) - $1) WHERE low > $2 LIMIT $3";
    let rows = client.query(query, &[&2_i32, &1_i32, &10_i64]).await.unwrap();
    assert_eq!(rows.iter().map(|row| row.get::<_, i32>(0)).collect::<Vec<_>>(), [5]);
    let small = client.query_typed("SELECT $1 * $1", &[(&200_i16, Type::INT2)]).await.unwrap();
    assert_eq!(small[0].get::<_, i64>(0), 40_000);
    assert_eq!(client.query_one("SELECT $1", &[&"text"]).await.unwrap().get::<_, &str>(0), "text");
    assert_eq!(client.query_one("SELECT $1::BIGINT + 1", &[&1_i64]).await.unwrap().get::<_, i64>(0), 2);
    client.execute("ALTER STREAM ticks ADVANCE WATERMARK TO $1", &[&second(60)]).await.unwrap();
    assert_eq!(client.run("SELECT watermark FROM reprise.streams").await, ["1970-01-01 00:01:00"]);
}

#[tokio::test]
async fn binary_values_go_in_and_come_out() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE TABLE t (b BOOLEAN, s SMALLINT, f DOUBLE PRECISION, t TEXT, y BYTEA, d DATE, z TIMESTAMPTZ, a INT[])").await;
    let (day, time, bytes, list) =
        (NaiveDate::from_ymd_opt(2020, 2, 29).unwrap(), second(7).and_utc(), vec![0_u8, 255], vec![Some(1), None]);
    let insert = "INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    client.execute(insert, &[&true, &7_i16, &0.1_f64, &None::<&str>, &bytes, &day, &time, &list]).await.unwrap();
    assert_eq!(
        client.run("SELECT * FROM t").await,
        ["t 7 0.1 NULL \\x00ff 2020-02-29 1970-01-01 00:00:07+00 {1,NULL}"]
    );
    let row = client.query_one("SELECT * FROM t", &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3)), (true, 7_i16, 0.1_f64, None::<&str>));
    assert_eq!((row.get(4), row.get(5), row.get::<_, DateTime<Utc>>(6), row.get(7)), (bytes, day, time, list));
}

#[tokio::test]
async fn copy_takes_rows_in_any_pieces() {
    let (_server, client) = with_ticks().await;
    let pieces = ["ts,symbol,price\n2020-01-01,\"a\n", "b\",1\n2020-01-", "02,,2"];
    assert_eq!(copy_in(&client, "COPY ticks FROM STDIN (FORMAT csv, HEADER)", &pieces).await.unwrap(), 2);
    assert_eq!(copy_in(&client, "COPY ticks (price, ts) FROM STDIN", &["\\N\t2020-01-03\n"]).await.unwrap(), 1);
    let out: Vec<Bytes> = client.copy_out("COPY ticks TO STDOUT").await.unwrap().try_collect().await.unwrap();
    assert_eq!(
        out.concat(),
        b"2020-01-01 00:00:00\ta\\nb\t1\n2020-01-02 00:00:00\t\\N\t2\n2020-01-03 00:00:00\t\\N\t\\N\n"
    );
}

#[tokio::test]
async fn copy_reads_values_as_postgresql_does_or_not_at_all() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE TABLE t (d DATE, i INTERVAL, f DOUBLE PRECISION, t TIME, r REAL, y BYTEA)").await;
    copy_in(&client, "COPY t (d, i, f) FROM STDIN CSV", &["2020-01-01 23:00:00-05,12,-Infinity"]).await.unwrap();
    assert_eq!(client.run("SELECT d, i, f FROM t").await, ["2020-01-01 00:00:12 -Infinity"]);
    let (malformed, too_large) = ("invalid input", "is out of range");
    for (column, text, cause) in [
        ("t", "12", malformed),
        ("r", "1e50", too_large),
        ("f", "1e400", too_large),
        ("y", "\\x+1", malformed),
        ("d", "2020-01-01 soon", malformed),
    ] {
        let error = copy_in(&client, &format!("COPY t ({column}) FROM STDIN CSV"), &[text]).await.unwrap_err();
        assert!(error.as_db_error().unwrap().message().contains(cause), "{text}");
    }
    let error = copy_in(&client, "COPY t (f) FROM STDIN CSV HEADER", &["\"f\"\r1\r2\r"]).await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains("carriage return"));
}

#[tokio::test]
async fn copy_in_binary() {
    let (_server, client) = with_ticks().await;
    let types = [Type::TIMESTAMP, Type::TEXT, Type::INT4];
    let mut writer =
        pin!(BinaryCopyInWriter::new(client.copy_in("COPY ticks FROM STDIN BINARY").await.unwrap(), &types));
    writer.as_mut().write(&[&second(1), &"é", &None::<i32>]).await.unwrap();
    assert_eq!(writer.finish().await.unwrap(), 1);
    let out = BinaryCopyOutStream::new(client.copy_out("COPY ticks TO STDOUT (FORMAT binary)").await.unwrap(), &types);
    let rows: Vec<_> = out.map_ok(|row| (row.get(0), row.get(1), row.get(2))).try_collect().await.unwrap();
    assert_eq!(rows, [(second(1), "é".to_owned(), None::<i32>)]);
}

#[tokio::test]
async fn a_bad_row_names_its_place_and_stores_nothing() {
    let (_server, client) = with_ticks().await;
    let good = "2020-01-01,a,1\n".repeat(40_000);
    for (bad, message) in [
        ("2020-01-01,a,one\n", "COPY ticks, line 40001, column price: invalid input for type integer: \"one\""),
        (",a,1\n", "COPY ticks, line 40001, column ts: the value cannot be NULL"),
        ("2020-01-01,a\n", "COPY ticks, line 40001: missing data for column \"price\""),
        ("2020-01-01,\"a,1\n", "COPY ticks, line 40001: a quoted field has no closing quote"),
    ] {
        let error = copy_in(&client, "COPY ticks FROM STDIN CSV", &[&good, bad, "2020-01-01,a,1\n"]).await.unwrap_err();
        assert_eq!(error.as_db_error().unwrap().message(), message);
    }
    // Dropping the sink makes the client give up.
    pin!(client.copy_in("COPY ticks FROM STDIN CSV").await.unwrap()).send(Bytes::from(good)).await.unwrap();
    assert_eq!(client.run("SELECT count(*) FROM ticks").await, ["0"]);
}

#[tokio::test]
async fn an_error_points_at_its_cause() {
    let (_server, client) = with_ticks().await;
    for (sql, code, culprit) in [
        ("SELECT 'é';\nSELECT nope FROM ticks", SqlState::UNDEFINED_COLUMN, "nope"),
        ("SELECT * FROM nowhere", SqlState::UNDEFINED_TABLE, "nowhere"),
        ("SELECT * FROM 'nowhere.csv'", SqlState::UNDEFINED_FILE, "'nowhere"),
        ("INSERT INTO ticks VALUES ('2020-01-01', 'a', 'one')", SqlState::INVALID_TEXT_REPRESENTATION, "'one'"),
        (
            "SELECT * FROM ticks MATCH_RECOGNIZE (ORDER BY ts PATTERN (A | ) DEFINE A AS true)",
            SqlState::SYNTAX_ERROR,
            ") DEFINE",
        ),
        ("CREATE STREAM s (n INT, WATERMARK FOR n AS n)", SqlState::DATATYPE_MISMATCH, "n AS n"),
    ] {
        let (error, position) = (client.error(sql).await, sql[..sql.find(culprit).unwrap()].chars().count() as u32 + 1);
        assert_eq!((error.code(), error.position()), (&code, Some(&ErrorPosition::Original(position))), "{sql}");
    }
}

#[tokio::test]
async fn a_portal_gives_its_rows_in_parts() {
    let server = Server::start();
    let (mut client, connection) =
        tokio_postgres::connect(&format!("host=127.0.0.1 port={} user=u", server.port), NoTls).await.unwrap();
    tokio::spawn(connection);
    let transaction = client.transaction().await.unwrap();
    let portal = transaction.bind("SELECT * FROM generate_series(1, 5)", &[]).await.unwrap();
    for expected in [&[1_i32, 2][..], &[3, 4], &[5], &[]] {
        let rows = transaction.query_portal(&portal, 2).await.unwrap();
        assert_eq!(rows.iter().map(|row| row.get::<_, i32>(0)).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_subscriber_gets_matches_as_they_happen() {
    let (server, writer) = with_ticks().await;
    writer.run(&format!("CREATE CONTINUOUS QUERY falls AS {FALLS}")).await;
    let (stored, passing) = (server.connect().await, server.connect().await);
    let stored = pin!(stored.query_raw("SUBSCRIBE falls AFTER $1", [0_i64]).await.unwrap());
    let passing = pin!(passing.query_raw(&format!("SUBSCRIBE ({FALLS})"), [0_i64; 0]).await.unwrap());
    let mut subscribers = [stored, passing];
    for (position, prices) in [(1_i64, [9, 8]), (2, [7, 6])] {
        write_prices(&writer, 10 * position, &prices).await;
        for subscriber in &mut subscribers {
            let row = subscriber.try_next().await.unwrap().unwrap();
            assert_eq!((row.get("_position"), row.get("symbol"), row.get("low")), (position, "x", prices[1]));
        }
    }
    writer.run("DROP CONTINUOUS QUERY falls").await;
    assert_eq!(
        subscribers[0].try_next().await.unwrap_err().as_db_error().unwrap().message(),
        "\"falls\" has been dropped"
    );
    writer.run("ALTER STREAM ticks CLOSE").await;
    assert!(subscribers[1].try_next().await.unwrap().is_none());
}

#[tokio::test]
async fn any_statement_can_be_cancelled() {
    let server = Server::with(&["--threads", "1"]);
    let client = server.connect().await;
    client.run(TICKS).await;
    for endless in [
        "SUBSCRIBE ticks",
        "SELECT sum(value) FROM generate_series(1, 1000000000000)",
        "INSERT INTO ticks SELECT '2020-01-01', 'a', 1 FROM generate_series(1, 1000000000000) WHERE value % 1000000 = 1",
        "SELECT count(*) FROM generate_series(1, 20000) MATCH_RECOGNIZE (ORDER BY value MEASURES count(*) AS n
         PATTERN (A+ B+ C) DEFINE C AS sum(A.value) + sum(B.value * B.value) < 0)",
    ] {
        let cancelling = async {
            loop {
                tokio::time::sleep(Duration::from_millis(300)).await;
                client.cancel_token().cancel_query(NoTls).await.unwrap();
            }
        };
        tokio::select! {
            error = client.error(endless) => assert_eq!(error.code(), &SqlState::QUERY_CANCELED, "{endless}"),
            () = cancelling => {}
        }
        // With one thread, this also shows that the work has stopped.
        assert_eq!(client.run(&format!("SELECT count(*) FROM ({FALLS})")).await, ["0"]);
    }
    assert_eq!(client.run("SELECT count(*) FROM ticks").await, ["0"]);
}

#[tokio::test]
async fn many_clients_write_at_once() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (ts TIMESTAMP DEFAULT now(), n INT, WATERMARK FOR ts AS ts); CREATE TABLE t AS SELECT 0 AS n").await;
    client.run("CREATE CONTINUOUS QUERY copies AS SELECT n FROM s").await;
    let writing = (0..16).map(async |writer| {
        let client = server.connect().await;
        for number in 0..10 {
            client.run(&format!("INSERT INTO s (n) VALUES ({}); UPDATE t SET n = n + 1", 10 * writer + number)).await;
            if number == writer {
                client.run("CHECKPOINT").await;
            }
        }
    });
    join_all(writing).await;
    client.run("FLUSH").await;
    for relation in ["s", "copies"] {
        assert_eq!(
            client.run(&format!("SELECT count(*), count(DISTINCT n), max(_position) FROM {relation}")).await,
            ["160 160 160"]
        );
    }
    assert_eq!(client.run("SELECT n FROM t").await, ["160"]);
}

#[tokio::test]
async fn json_columns_have_their_types_on_the_wire() {
    /// The bytes of a binary value.
    #[derive(Debug, PartialEq)]
    struct Raw(Vec<u8>);
    impl postgres_types::FromSql<'_> for Raw {
        fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
            Ok(Self(bytes.into()))
        }

        fn accepts(_: &Type) -> bool {
            true
        }
    }
    let server = Server::start();
    let client = server.connect().await;
    client.run(r#"CREATE STREAM s (ts TIMESTAMP, a JSON, b JSONB, WATERMARK FOR ts AS ts); INSERT INTO s VALUES ('2026-01-01', '[1]', '{"x":2}')"#).await;
    let columns = "a, b, b -> 'x' AS x, b ->> 'x' AS y, b::text AS t";
    let sources =
        ["s", "s MATCH_RECOGNIZE (ORDER BY ts MEASURES LAST(a) AS a, r.b AS b PATTERN (r) DEFINE r AS true)", "q"];
    client.run("CREATE MATERIALIZED VIEW q AS SELECT * FROM s; FLUSH").await;
    for source in sources {
        let row = client.query_one(&format!("SELECT {columns} FROM {source}"), &[]).await.unwrap();
        let types = Vec::from_iter(row.columns().iter().map(|column| column.type_().clone()));
        assert_eq!(types, [Type::JSON, Type::JSONB, Type::JSONB, Type::TEXT, Type::TEXT], "{source}");
        assert_eq!([row.get::<_, Raw>(0), row.get(2)], [Raw(b"[1]".into()), Raw(b"\x012".into())]);
    }
}

#[tokio::test]
async fn a_parameter_takes_the_type_of_what_stands_beside_it() {
    let (_server, client) = with_ticks().await;
    for (sql, expected) in [
        ("SELECT CASE WHEN price = 0 THEN $1 ELSE price END FROM ticks", Type::INT4),
        ("SELECT price FROM ticks UNION SELECT $1", Type::INT4),
        ("SELECT coalesce(price, $1) FROM ticks", Type::INT4),
        ("SELECT * FROM ticks WHERE ts >= coalesce($1, ts)", Type::TIMESTAMP),
        ("SELECT substr(symbol, $1) FROM ticks", Type::INT4),
        ("SELECT lag(price, $1) OVER (ORDER BY ts) FROM ticks", Type::INT4),
        ("SELECT sqrt($1)", Type::FLOAT8),
        ("SELECT * FROM ticks WHERE ts + $1 > now()", Type::INTERVAL),
        ("SELECT upper($1)", Type::TEXT),
    ] {
        assert_eq!(
            client.prepare(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}")).params(),
            [expected],
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_prepared_statement_fails_once_its_columns_have_changed() {
    let (_server, client) = with_ticks().await;
    for anew in ["SELECT 2::INT AS b, 1::INT AS a", "SELECT 1.7 AS a, 2::INT AS b"] {
        client.run("DROP TABLE IF EXISTS p; CREATE TABLE p (a INT, b INT)").await;
        let statement = client.prepare("SELECT * FROM p").await.unwrap();
        client.run(&format!("DROP TABLE p; CREATE TABLE p AS {anew}")).await;
        let error = client.query(&statement, &[]).await.unwrap_err();
        assert_eq!(error.as_db_error().unwrap().message(), "cached plan must not change result type");
    }
}

#[tokio::test]
async fn copy_refuses_a_zero_byte_in_a_text() {
    let (_server, client) = with_ticks().await;
    let mut sink = pin!(client.copy_in("COPY ticks FROM STDIN").await.unwrap());
    sink.send(Bytes::from("2026-01-01\ta\\000b\t1\n")).await.unwrap();
    assert_eq!(sink.finish().await.unwrap_err().code(), Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE));
}

#[tokio::test]
async fn copy_and_parameters_keep_to_the_zone_and_the_declared_types() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("SET TIME ZONE 'Asia/Tokyo'; CREATE TABLE t (ts TIMESTAMPTZ, day DATE, code CHAR(3), n NUMERIC)").await;
    copy_in(&client, "COPY t FROM STDIN CSV", &["2026-07-01 12:00,2026-01-04 23:00-05,a,1.5\n"]).await.unwrap();
    for (line, code) in [(",,abcd,\n", "22001"), (",,,0.0000000000000000001\n", "22003"), (",2026-02-30,,\n", "22008")]
    {
        let error = copy_in(&client, "COPY t FROM STDIN CSV", &[line]).await.unwrap_err();
        assert_eq!(error.code().unwrap().code(), code, "{line}");
    }
    let copied: Vec<Bytes> = client.copy_out("COPY t TO STDOUT CSV").await.unwrap().try_collect().await.unwrap();
    assert_eq!(copied.concat(), b"2026-07-01 12:00:00+09,2026-01-04,a  ,1.5\n");

    client.run("PREPARE at (TIMESTAMPTZ) AS SELECT count(*) FROM t WHERE ts = $1").await;
    assert_eq!(client.run("EXECUTE at ('2026-07-01 12:00')").await, ["1"]);
    let never = NaiveDate::from_ymd_opt(9999, 12, 31).unwrap().and_hms_opt(0, 0, 0).unwrap().and_utc();
    let row = client.query_one("SELECT count(*) FROM t WHERE ts < $1", &[&never]).await.unwrap();
    assert_eq!(row.get::<_, i64>(0), 1);
}
