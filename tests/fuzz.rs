//! Damages good input at random, and expects an answer or an error of the user's, never one of the program's.
//!
//! `SEEDS=0..100000` runs more.

use std::io::{Read, Write};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::SinkExt;
use rand::prelude::*;

use crate::support::{Client, Server, copy_folder, project, project_files, seeds};

fn mutated<T: Clone>(random: &mut StdRng, good: &[T], spares: &[T]) -> Vec<T> {
    let mut items = good.to_vec();
    for _ in 0..random.random_range(1..4) {
        let start = random.random_range(0..=items.len());
        let range = start..(start + random.random_range(0..4)).min(items.len());
        let replacement = match random.random_range(0..5) {
            0 => Vec::new(),
            1 => std::iter::repeat_n(&items[range.clone()], random.random_range(2..40)).flatten().cloned().collect(),
            2 => range.clone().map(|_| spares.choose(random).unwrap().clone()).collect(),
            3 => vec![good.choose(random).unwrap().clone()],
            _ => vec![spares.choose(random).unwrap().clone()],
        };
        items.splice(range, replacement);
    }
    items
}

async fn survives<T>(work: impl Future<Output = Result<T, tokio_postgres::Error>>, input: &str) {
    let result =
        tokio::time::timeout(Duration::from_secs(120), work).await.unwrap_or_else(|_| panic!("it hangs: {input}"));
    if let Err(error) = result {
        assert!(error.code().is_some_and(|code| !code.code().starts_with("XX")), "{input}\n{error:?}");
    }
}

#[tokio::test]
async fn statements() {
    const SPARES: &str = "( ) , * + ? {2,} {- -} | $ ^ ' \" -- /* $1 :: [ ] . -> NULL 0 -1 1e400 9223372036854775807 é '' PERMUTE PATTERN \
        DEFINE MEASURES WITHIN INTERVAL RECENCY OVER JOIN SELECT FROM PREV LAST FINAL TIMEOUT TUMBLE COPY SET OPERATOR pg_catalog";
    let server = Server::start();
    let mut recipes = Vec::new();
    for path in project_files("sql/*/*.sql").into_iter().filter(|path| !path.to_string_lossy().contains("demo")) {
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n") + "\n";
        recipes.push(Vec::from_iter(code.split_inclusive(";\n").map(String::from)));
    }
    let (client, spares) = (server.connect().await, Vec::from_iter(SPARES.split_whitespace()));
    client.run("SET statement_timeout = '10s'").await;
    for statement in recipes.iter().flatten() {
        survives(client.try_run(statement), statement).await;
    }
    for seed in seeds(0..1_500) {
        let random = &mut StdRng::seed_from_u64(seed);
        let good = recipes
            .choose(random)
            .unwrap()
            .choose(random)
            .unwrap()
            .replace('(', " ( ")
            .replace(')', " ) ")
            .replace(',', " , ");
        let good = good.replace("CREATE VIEW", "CREATE OR REPLACE VIEW");
        let sql = mutated(random, &Vec::from_iter(good.split_whitespace()), &spares).join(" ");
        survives(client.try_run(&sql), &format!("seed {seed}: {sql}")).await;
    }
}

const SPARE_BYTES: &[u8] = b"\0\x01\x7f\x80\xff\xc3\t\n\r\\\".,;:{}[]-+e09 N";

async fn copy_in(client: &Client, statement: &str, data: Vec<u8>, piece: usize) -> Result<u64, tokio_postgres::Error> {
    let mut sink = pin!(client.copy_in(statement).await?);
    for piece in data.chunks(piece) {
        sink.feed(Bytes::copy_from_slice(piece)).await?;
    }
    sink.finish().await
}

#[tokio::test]
async fn copy_data_and_files() {
    let server = Server::start();
    let client = server.connect().await;
    let columns =
        "ts TIMESTAMPTZ, d DATE, c TIME, i INTERVAL, n NUMERIC(20, 3), f REAL, t TEXT, y BYTEA, a INT[], j JSONB";
    client.run(&format!("CREATE TABLE t ({columns}); CREATE TABLE u ({columns})")).await;
    let row = r#"('2026-01-01 10:00:00.5+01', '2026-01-31', '10:00', '1 day 02:00', 1234.5, 1e3, E'é "x",\n', '\x00', '{1,NULL}', '{"a": [1]}')"#;
    client.run(&format!("INSERT INTO t VALUES {row}, {row}")).await;
    let formats = ["text", "csv", "binary"];
    for format in formats {
        client.run(&format!("COPY t TO '{format}' (FORMAT {format})")).await;
    }
    client.run("COPY (SELECT ts, d, f, t, a, {x: f} AS s FROM t) TO 'good.jsonl'").await;
    let read = |name: &str| std::fs::read(server.files().join(name)).unwrap();
    let spelled = "Title\r\n\r\nts;n;t\r\n31 Jan 2026 10:00:00,5 PM +01:00;1.234,5e2;\"a\"\"\r\nb\"\r\nJan 31, 2026 1:00 CET; NA ;é\r\n";
    let files = [("f.csv", read("csv")), ("f.csv", spelled.into()), ("f.jsonl", read("good.jsonl"))];
    for seed in seeds(0..600) {
        let random = &mut StdRng::seed_from_u64(seed);
        let format = formats.choose(random).unwrap();
        let data = mutated(random, &read(format), SPARE_BYTES);
        let (shown, statement) =
            (format!("seed {seed}: {}", data.escape_ascii()), format!("COPY u FROM STDIN (FORMAT {format})"));
        client.run("BEGIN").await;
        survives(copy_in(&client, &statement, data, random.random_range(1..300)), &shown).await;
        client.run("ROLLBACK").await;

        let (name, good) = files.choose(random).unwrap();
        let data = mutated(random, good, SPARE_BYTES);
        std::fs::write(server.files().join(name), &data).unwrap();
        survives(client.try_run(&format!("SELECT * FROM '{name}'")), &format!("seed {seed}: {}", data.escape_ascii()))
            .await;
    }
}

#[tokio::test]
async fn messages() {
    let server = Server::with_password("x", false);
    let open = Server::start();
    let message = |tag: u8, body: &[u8]| [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let good = [
        b"\0\0\0\x10\0\x03\0\0user\0u\0\0".to_vec(),
        message(b'p', b"SCRAM-SHA-256\0\0\0\0\x0an,,n=,r=ab"),
        message(b'p', b"c=biws,r=ab,p=AAAA"),
        message(b'S', b""),
        message(b'P', b"s\0SELECT $1\0\0\x01\0\0\x03\xef"),
        message(b'B', b"\0s\0\0\x01\0\x01\0\x01\0\0\0\x1c\0\0\0\x01\0\0\0\0\0\0\0\x17\0\0\0\x01\0\0\0\x01\0\0\0\x04\0\0\0\x07\0\0"),
        message(b'D', b"P\0"),
        message(b'E', b"\0\0\0\0\x01"),
        message(b'C', b"Ss\0"),
        message(b'S', b""),
        message(b'Q', b"SELECT 1\0"),
    ];
    for seed in seeds(0..400) {
        let data = mutated(&mut StdRng::seed_from_u64(seed), &good.concat(), SPARE_BYTES);
        for port in [server.port, open.port] {
            let (mut socket, mut answer) = (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
            _ = socket.write_all(&data).and_then(|()| socket.shutdown(std::net::Shutdown::Write));
            _ = socket.read_to_end(&mut answer);
            assert!(!answer.windows(6).any(|field| field == b"CXX000"), "seed {seed}: {}", data.escape_ascii());
        }
    }
    assert!(!server.log().contains("panicked"), "{}", server.log());
    assert_eq!(open.connect().await.run("SELECT 1").await, ["1"]);
}

/// Damage is caught by a checksum, or is taken for the torn end of the log.
#[test]
fn the_log() {
    for seed in seeds(0..60) {
        let (random, folder) = (&mut StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        copy_folder(&project("tests/formats/5-windows/data"), folder.path());
        let segment = folder.path().join("log").read_dir().unwrap().map(|entry| entry.unwrap().path()).max().unwrap();
        std::fs::write(&segment, mutated(random, &std::fs::read(&segment).unwrap(), SPARE_BYTES)).unwrap();
        let opened = reprise::Database::builder().folder(folder.path()).open();
        match opened.and_then(|database| database.session().execute("SELECT * FROM trades")) {
            Ok(rows) => {
                assert!((3..=4).contains(&rows.iter().map(|rows| rows.num_rows()).sum::<usize>()), "seed {seed}")
            }
            Err(error) => assert_eq!(error.sqlstate(), "XX001", "seed {seed}: {error}"),
        }
    }
}
