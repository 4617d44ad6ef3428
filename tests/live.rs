//! What writers and live rules can count on under default settings.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Client, Server};

const ATTACKS: &str = "SELECT * FROM charges MATCH_RECOGNIZE (PARTITION BY card ORDER BY ts
    MEASURES small.id AS probe, large.id AS charge PATTERN (small large) DEFINE small AS amount < 5, large AS amount > 500)";

/// Each row has the time at which it was made, and is sent a little later. Returns the ids that were acknowledged.
async fn write_with_jitter(client: Client, writer: u64) -> Vec<u64> {
    let (mut random, mut acknowledged) = (StdRng::seed_from_u64(writer), Vec::new());
    for id in 1_000 * writer..1_000 * writer + 100 {
        let made = chrono::Utc::now().naive_utc();
        tokio::time::sleep(Duration::from_millis(random.random_range(0..20))).await;
        let insert = format!("INSERT INTO charges VALUES ('{made}', {id}, {writer}, {})", [1, 900][id as usize % 2]);
        match client.try_run(&insert).await {
            Ok(_) => acknowledged.push(id),
            Err(error) => {
                assert!(error.as_db_error().unwrap().message().contains("would miss a late row"), "{error:?}")
            }
        }
    }
    acknowledged
}

#[tokio::test]
async fn every_row_that_four_writers_have_acknowledged_is_in_the_live_answer() {
    let server = Server::start();
    let client = server.connect().await;
    for (delay, refuses_any) in [("", true), ("- INTERVAL '1' MINUTE", false)] {
        client.run("DROP STREAM IF EXISTS charges CASCADE").await;
        client
            .run(&format!(
                "CREATE STREAM charges (ts TIMESTAMP, id INT, card INT, amount INT, WATERMARK FOR ts AS ts {delay})"
            ))
            .await;
        client
            .run(&format!(
                "CREATE CONTINUOUS QUERY seen AS SELECT id FROM charges; CREATE CONTINUOUS QUERY attacks AS {ATTACKS}"
            ))
            .await;
        let writers = join_all((0..4).map(async |writer| write_with_jitter(server.connect().await, writer).await));
        let acknowledged = Vec::from_iter(writers.await.concat().iter().map(u64::to_string));
        assert_eq!(acknowledged.len() < 400, refuses_any);
        assert_eq!(
            client.run("ALTER STREAM charges CLOSE; FLUSH; SELECT id FROM seen ORDER BY id").await,
            acknowledged
        );
        let backtest = client.run(&format!("{ATTACKS} ORDER BY probe")).await;
        assert_eq!(client.run("SELECT * FROM attacks ORDER BY probe").await, backtest);
    }
}

#[tokio::test]
async fn a_timeout_fires_on_a_quiet_stream_whose_rows_take_their_times_from_the_clock() {
    let server = Server::start();
    let client = server.connect().await;
    client
        .run(
            "CREATE STREAM beats (ts TIMESTAMPTZ DEFAULT now(), host TEXT, WATERMARK FOR ts AS ts);
             CREATE CONTINUOUS QUERY silent AS SELECT * FROM beats MATCH_RECOGNIZE (
               PARTITION BY host ORDER BY ts PATTERN (A TIMEOUT) WITHIN INTERVAL '200 milliseconds');
             INSERT INTO beats (host) VALUES ('one')",
        )
        .await;
    client.wait_for("SELECT host FROM silent", &["one"]).await;
    client.run("INSERT INTO beats (host) VALUES ('two')").await;
    client.wait_for("SELECT host FROM silent", &["one", "two"]).await;
}

#[tokio::test]
async fn a_change_to_a_table_is_logged_once_however_many_queries_read_it() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE TABLE t AS SELECT value AS k, md5(value::TEXT) AS name FROM range(10000)").await;
    client.run("CREATE STREAM s (ts TIMESTAMP DEFAULT now(), k BIGINT, WATERMARK FOR ts AS ts)").await;
    for number in 0..5 {
        client.run(&format!("CREATE CONTINUOUS QUERY q{number} AS SELECT name FROM s JOIN t USING (k)")).await;
    }
    client.run("INSERT INTO s (k) VALUES (1); FLUSH; CHECKPOINT").await;
    client
        .run("INSERT INTO t VALUES (-1, 'new'); UPDATE t SET name = 'two' WHERE k = 2; DELETE FROM t WHERE k = 3")
        .await;
    let names =
        client.run("INSERT INTO s (k) VALUES (-1), (2), (3); FLUSH; SELECT name FROM q4 WHERE _position > 1").await;
    assert_eq!(names, ["new", "two"]);
    let logged: u64 =
        server.data().join("log").read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(logged < 30_000, "{logged} bytes were logged");
}

#[tokio::test]
async fn of_writers_that_race_with_one_id_only_one_reports_its_rows() {
    let server = Server::start();
    let clients = join_all((0..4).map(|_| server.connect())).await;
    clients[0].run("CREATE TABLE t (n INT)").await;
    for number in 1..=20 {
        let write = async |client: &Client| {
            client.run(&format!("SET reprise.write_id = 'racer:{number}'")).await;
            client.execute("INSERT INTO t VALUES ($1)", &[&number]).await.unwrap()
        };
        assert_eq!(join_all(clients.iter().map(write)).await.into_iter().sum::<u64>(), 1);
    }
    assert_eq!(clients[0].run("SELECT count(*) FROM t").await, ["20"]);
}

fn message(tag: &str, body: &str) -> Vec<u8> {
    [tag.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}

#[tokio::test]
async fn a_write_that_is_sent_just_before_the_client_closes_is_stored() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (ts TIMESTAMP DEFAULT now(), n BIGINT, WATERMARK FOR ts AS ts)").await;
    let insert = "INSERT INTO s (n) SELECT value FROM range(10)";
    let query = |text: &str| message("Q", &format!("{text}\0"));
    let extended = [
        message("P", &format!("\0{insert}\0\0\0")),
        message("B", &"\0".repeat(8)),
        message("E", &"\0".repeat(5)),
        message("S", ""),
    ];
    let mut stored = 0;
    for (messages, rows) in [
        (query(insert), 10),
        (query(&format!("SELECT count(*) FROM s; {insert}; SELECT count(*) FROM s")), 10),
        (vec![query(insert); 40].concat(), 400),
        ([query("BEGIN"), query(insert), query("COMMIT")].concat(), 10),
        ([query("BEGIN"), query(insert)].concat(), 0),
        (extended.concat(), 10),
    ] {
        for farewell in [message("X", ""), Vec::new()] {
            let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
            socket.write_all(&message("", "\0\x03\0\0user\0test\0\0")).unwrap();
            let mut greeting = Vec::new();
            while !greeting.ends_with(&message("Z", "I")) {
                let mut byte = [0];
                socket.read_exact(&mut byte).unwrap();
                greeting.extend(byte);
            }
            socket.write_all(&[messages.clone(), farewell].concat()).unwrap();
            drop(socket);
            stored += rows;
            client.wait_for("SELECT count(*) FROM s", &[&stored.to_string()]).await;
        }
    }
}

#[tokio::test]
async fn a_bare_subscription_says_how_to_see_its_rows() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (ts TIMESTAMP, WATERMARK FOR ts AS ts); SET statement_timeout = '100ms'").await;
    client.error("SUBSCRIBE s FROM START").await;
    assert!(client.notices().concat().contains("COPY (SUBSCRIBE …) TO STDOUT"));
}
