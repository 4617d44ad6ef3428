//! The real server under `kill -9`, damage and a full disk. `src/simulation` covers power cuts.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use crate::support::{Client, Server, copy_folder, project, seeds, sql_on};

const ROWS_PER_WRITE: u64 = 3;
const FALLS: &str = "SELECT * FROM s MATCH_RECOGNIZE (
  PARTITION BY writer ORDER BY ts MEASURES A.n AS first, count(*) AS length, MATCH_NUMBER() AS number
  PATTERN (A B+) DEFINE B AS v < PREV(v))";

/// Writes until the server is gone. The write in doubt is sent again next time, under the same id.
async fn write(client: Client, writer: u64, acknowledged: &mut u64) {
    loop {
        let rows = (*acknowledged * ROWS_PER_WRITE..)
            .take(ROWS_PER_WRITE as usize)
            .map(|n| format!("({writer}, {n}, {})", n * n % 7))
            .join(", ");
        let checkpoint = if *acknowledged % 23 == writer { "; CHECKPOINT" } else { "" };
        let sql = format!(
            "SET reprise.write_id = 'w{writer}:{}'; INSERT INTO s (writer, n, v) VALUES {rows}{checkpoint}",
            *acknowledged + 1
        );
        match client.try_run(&sql).await {
            Ok(_) => *acknowledged += 1,
            Err(error) => return assert!(error.as_db_error().is_none(), "{error:?}"),
        }
    }
}

/// Adds to `seen` until the server is gone, or the query has finished.
async fn subscribe(client: &Client, seen: &mut Vec<String>) {
    let following = async {
        let mut rows = pin!(client.query_raw("SUBSCRIBE falls AFTER $1", [seen.len() as i64]).await?);
        while let Some(row) = rows.try_next().await? {
            seen.push((0..row.len()).map(|column| row.get::<_, i64>(column)).join(" "));
        }
        Ok::<_, tokio_postgres::Error>(())
    };
    following.await.unwrap_or_else(|error| assert!(error.as_db_error().is_none(), "{error:?}"));
}

/// `SEEDS=0..200` runs 200 rounds.
#[tokio::test]
async fn writers_and_a_subscriber_lose_nothing_to_kill_9() {
    // Little memory, so that checkpoints also come by themselves.
    let mut server = Server::with(&["--memory-limit", "4MB"]);
    let stream = "CREATE STREAM s (ts TIMESTAMP DEFAULT now(), writer BIGINT, n BIGINT, v INT, WATERMARK FOR ts AS ts - INTERVAL '0.02' SECOND)";
    server.connect().await.run(&format!("{stream}; CREATE CONTINUOUS QUERY falls AS {FALLS}")).await;
    let (mut acknowledged, mut seen) = ([0; 4], Vec::new());
    for round in seeds(0..8) {
        let (subscriber, writers) = (server.connect().await, join_all([0; 4].map(|_| server.connect())).await);
        let writing = join_all(
            (0..).zip(writers).zip(&mut acknowledged).map(|((writer, client), count)| write(client, writer, count)),
        );
        let killing = async {
            sleep(Duration::from_millis(StdRng::seed_from_u64(round).random_range(5..500))).await;
            server.kill();
        };
        tokio::join!(writing, subscribe(&subscriber, &mut seen), killing);
        server.restart();
        let client = server.connect().await;
        for (writer, count) in acknowledged.iter().enumerate() {
            let stored = client
                .run(&format!(
                    "SELECT count(*), count(DISTINCT n), coalesce(max(n) + 1, 0) FROM s WHERE writer = {writer}"
                ))
                .await;
            let whole = |writes: u64| vec![[writes * ROWS_PER_WRITE; 3].iter().join(" ")];
            assert!(
                stored == whole(*count) || stored == whole(count + 1),
                "round {round}: {stored:?} after {count} writes"
            );
        }
    }
    let client = server.connect().await;
    client.run("ALTER STREAM s CLOSE").await;
    subscribe(&client, &mut seen).await;
    assert!(seen.len() > 10);
    assert_eq!(seen, client.run("SELECT _position, * FROM falls ORDER BY _position").await);
    let results = seen.iter().map(|line| line.split_once(' ').unwrap().1).sorted();
    assert_eq!(results.collect_vec(), client.run(FALLS).await.iter().sorted().collect_vec());
}

#[tokio::test]
async fn sigterm_ends_connections_and_leaves_an_empty_log() {
    let mut server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (day DATE, WATERMARK FOR day AS day); INSERT INTO s VALUES ('2020-01-01')").await;
    let mut rows = pin!(client.query_raw("SUBSCRIBE s FROM START", [0; 0]).await.unwrap());
    rows.try_next().await.unwrap();
    assert!(server.terminate());
    assert_eq!(rows.try_next().await.unwrap_err().code(), Some(&SqlState::ADMIN_SHUTDOWN));
    assert_eq!(files(&server.data(), "log/*").iter().map(|log| log.metadata().unwrap().len()).sum::<u64>(), 0);
    server.restart();
    assert_eq!(server.connect().await.run("SELECT * FROM s").await, ["2020-01-01"]);
}

#[tokio::test]
async fn idle_time_moves_the_watermark_but_downtime_does_not() {
    let mut server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (idle_timeout = '100 milliseconds')").await;
    let silences = "SELECT * FROM s MATCH_RECOGNIZE (ORDER BY ts MEASURES MATCH_DECIDED_AT() AS at PATTERN (A TIMEOUT) WITHIN INTERVAL '0.2' SECOND)";
    client.run(&format!("CREATE CONTINUOUS QUERY q AS {silences}; INSERT INTO s VALUES ('1970-01-01')")).await;
    assert_eq!(client.run("SUBSCRIBE q FROM START LIMIT 1").await, ["1 1970-01-01 00:00:00.2"]);

    server.kill();
    let watermark = || {
        sql_on(&server.data(), &[], "SELECT watermark::BIGINT / 1000000 FROM reprise.streams")
            .unwrap()
            .lines()
            .last()
            .unwrap()
            .parse::<u128>()
            .unwrap()
    };
    let at_the_crash = watermark();
    assert!(at_the_crash >= 200);
    sleep(Duration::from_millis(500)).await;
    let serving = std::time::Instant::now();
    server.restart();
    let moved_on = "SELECT watermark::BIGINT / 1000000 FROM reprise.streams";
    let client = server.connect().await;
    while client.run(moved_on).await == [at_the_crash.to_string()] {
        sleep(Duration::from_millis(20)).await;
    }
    assert!(client.run(moved_on).await[0].parse::<u128>().unwrap() - at_the_crash <= serving.elapsed().as_millis());
    assert_eq!(client.run("FLUSH; SELECT count(*) FROM q").await, ["1"]);
}

#[tokio::test]
async fn times_from_the_clock_are_whole_microseconds_and_whole_days() {
    let server = Server::start();
    let client = server.connect().await;
    for (name, kind) in [("fine", "TIMESTAMP"), ("daily", "DATE")] {
        let columns = format!("(ts {kind} DEFAULT now(), n INT, WATERMARK FOR ts AS ts)");
        client.run(&format!("CREATE STREAM {name} {columns} WITH (idle_timeout = '10 milliseconds')")).await;
    }
    for _ in 0..3 {
        client.run("INSERT INTO fine (n) VALUES (1); INSERT INTO daily (n) VALUES (1)").await;
        sleep(Duration::from_millis(150)).await;
    }
    assert_eq!(client.run("SELECT max(ts) <= current_date FROM daily").await, ["t"]);
    assert_eq!(client.run("SELECT max(ts::BIGINT % 1000), now()::BIGINT % 1000 FROM fine").await, ["0 0"]);
    assert_eq!(client.run("SELECT max(watermark::BIGINT % 1000) FROM reprise.streams").await, ["0"]);
}

#[test]
fn a_damaged_archive_file_stops_neither_writes_nor_merges() {
    let folder = TempDir::new().unwrap();
    let run = |sql: &str| sql_on(folder.path(), &[], sql);
    let write = "INSERT INTO s VALUES ('2020-01-01'); CHECKPOINT;";
    run(&format!("CREATE STREAM s (day DATE, WATERMARK FOR day AS day); {write}")).unwrap();
    let file = files(folder.path(), "archive/*/*").remove(0);
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[30] ^= 1;
    std::fs::write(&file, &bytes).unwrap();
    run(&write.repeat(4)).unwrap();
    assert_eq!((files(folder.path(), "archive/*/*").len(), std::fs::read(&file).unwrap()), (2, bytes));
    assert!(run("SELECT * FROM s").unwrap_err().contains(file.file_name().unwrap().to_str().unwrap()));
}

#[test]
fn a_start_deletes_no_file_of_the_users() {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir_all(folder.path().join("state/2024")).unwrap();
    let own =
        ["state/2024/1099-tax.pdf", "state/2024/01.parquet", "state/2025.csv"].map(|name| folder.path().join(name));
    own.iter().for_each(|path| std::fs::write(path, "kept").unwrap());
    sql_on(folder.path(), &[], "CHECKPOINT").unwrap();
    assert!(own.iter().all(|path| path.exists()));
}

#[tokio::test]
#[ignore = "needs prlimit, from util-linux"]
async fn on_a_full_disk_writes_fail_and_reads_go_on() {
    let mut server = Server::start();
    let client = server.connect().await;
    let limit_files = |bytes: &str| {
        let limiting = Command::new("prlimit")
            .args([format!("--pid={}", server.process_id()), format!("--fsize={bytes}:")])
            .status();
        assert!(limiting.unwrap().success());
    };
    let insert = "INSERT INTO s SELECT '2020-01-01', value FROM generate_series(1, 1000)";
    client.run("CREATE STREAM s (day DATE, n BIGINT, WATERMARK FOR day AS day); CREATE CONTINUOUS QUERY q AS SELECT n FROM s").await;
    client.run(&format!("ALTER CONTINUOUS QUERY q PAUSE; {insert}")).await;
    limit_files(&(files(&server.data(), "log/*")[0].metadata().unwrap().len() + 100).to_string());
    client.run("ALTER CONTINUOUS QUERY q RESUME").await;
    assert_eq!(client.error(insert).await.code(), &SqlState::DISK_FULL);
    assert!(client.error("FLUSH").await.message().starts_with("continuous query \"q\" cannot store its results"));
    limit_files("100");
    assert_eq!(client.error("CHECKPOINT").await.code(), &SqlState::DISK_FULL);
    assert_eq!(client.run("SELECT count(*) FROM s").await, ["1000"]);

    limit_files("unlimited");
    client.run(insert).await;
    server.restart();
    assert_eq!(server.connect().await.run("FLUSH; SELECT count(*), max(_position) FROM q").await, ["2000 2000"]);
}

fn files(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    glob::glob(&format!("{}/{pattern}", folder.display())).unwrap().map(Result::unwrap).collect()
}

fn old_folder(case: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_folder(&project(&format!("tests/formats/{case}/data")), copy.path());
    copy
}

#[test]
fn the_tail_that_is_cut_from_the_log_is_kept_beside_it() {
    let folder = TempDir::new().unwrap();
    sql_on(
        folder.path(),
        &[],
        "CREATE TABLE t (name TEXT); INSERT INTO t VALUES ('first'); INSERT INTO t VALUES ('last')",
    )
    .unwrap();
    let log = files(folder.path(), "log/*").remove(0);
    let mut bytes = std::fs::read(&log).unwrap();
    let last = memchr::memmem::find(&bytes, b"last").unwrap();
    bytes[last] = b'L';
    std::fs::write(&log, &bytes).unwrap();
    for _ in 0..2 {
        assert_eq!(sql_on(folder.path(), &[], "SELECT * FROM t; CHECKPOINT").unwrap(), "name\nfirst\n");
        let kept = std::fs::read(&files(folder.path(), "log/*.cut-*")[0]).unwrap();
        assert!(memchr::memmem::find(&kept, b"Last").is_some() && memchr::memmem::find(&bytes, &kept).is_some());
    }
}

/// Every later version must pass this, with the folders and the expected rows as they are.
#[test]
fn a_folder_of_each_format_opens_and_its_queries_resume() {
    let cases = ["5", "5-archive", "5-backup", "5-changes", "5-correlation", "5-windows", "6"];
    for (case, was_opened) in cases.into_iter().cartesian_product([false, true]) {
        let (folder, read) = (old_folder(case), |name| {
            std::fs::read_to_string(project(&format!("tests/formats/{case}/{name}"))).unwrap()
        });
        if was_opened {
            sql_on(
                folder.path(),
                &[],
                "CREATE CONTINUOUS QUERY brief AS SELECT * FROM trades; DROP CONTINUOUS QUERY brief",
            )
            .unwrap();
        }
        assert_eq!(
            sql_on(folder.path(), &["--threads", "3"], &read("resume.sql")).unwrap(),
            read("expected.csv"),
            "{case}"
        );
    }
}

#[test]
fn damage_is_refused_by_name_and_left_as_it_is() {
    let (of_format_5, upgraded) = (old_folder("5-archive"), old_folder("5-archive"));
    sql_on(upgraded.path(), &[], "SELECT 1").unwrap();
    [of_format_5, upgraded].iter().for_each(assert_damage_is_refused);
}

fn assert_damage_is_refused(intact: &TempDir) {
    let all =
        ["manifest", "log/*", "archive/*/*", "state/*/*"].iter().flat_map(|pattern| files(intact.path(), pattern));
    let reading = "SELECT *, _position FROM trades; SELECT *, _position FROM falls; SELECT max(day), sum(n) FROM bulk";
    for (file, is_flipped) in all.cartesian_product([true, false]) {
        let (folder, name) = (TempDir::new().unwrap(), file.strip_prefix(intact.path()).unwrap());
        copy_folder(intact.path(), folder.path());
        let (path, mut bytes) = (folder.path().join(name), std::fs::read(&file).unwrap());
        bytes[30] ^= 1;
        if is_flipped {
            std::fs::write(&path, &bytes).unwrap()
        } else {
            std::fs::remove_file(&path).unwrap()
        }
        let said = sql_on(folder.path(), &[], reading).unwrap_or_else(|error| error);
        assert!(said.contains(name.to_str().unwrap()), "{name:?}, flipped: {is_flipped}\n{said}");
        assert_eq!(std::fs::read(&path).ok(), is_flipped.then_some(bytes));
    }
}

#[test]
fn a_format_that_is_newer_or_was_never_released_is_refused() {
    for version in [1, 4, 99] {
        let folder = old_folder("5");
        std::fs::write(folder.path().join("manifest"), format!("reprise data format {version}\n")).unwrap();
        let error = sql_on(folder.path(), &[], "SELECT 1").unwrap_err();
        assert!(error.contains(&format!("manifest: the data has format version {version}, and")), "{error}");
    }
}

#[tokio::test]
async fn a_backup_of_a_running_server_is_a_data_folder() {
    let server = Server::start();
    let (client, writer, mut acknowledged) = (server.connect().await, server.connect().await, 0);
    client
        .run("CREATE STREAM s (ts TIMESTAMP DEFAULT now(), writer BIGINT, n BIGINT, v INT, WATERMARK FOR ts AS ts)")
        .await;
    client.run(&format!("CREATE CONTINUOUS QUERY falls AS {FALLS}")).await;
    let backing_up = async {
        let before = client.run("SUBSCRIBE falls FROM START LIMIT 40").await;
        client.run("BACKUP TO 'backup'").await;
        before
    };
    let before = tokio::select! {
        before = backing_up => before,
        () = write(writer, 0, &mut acknowledged) => unreachable!(),
    };
    std::fs::create_dir_all(server.files().join("full/inside")).unwrap();
    assert!(client.error("BACKUP TO 'full'").await.message().contains("a backup needs a folder that is new or empty"));
    assert!(client.error("BACKUP TO '../backup'").await.message().contains("outside the server's --import-dir"));

    let restored = |sql: &str| {
        sql_on(&server.files().join("backup"), &[], sql)
            .unwrap()
            .lines()
            .skip(1)
            .map(|line| line.replace(',', " "))
            .collect_vec()
    };
    assert_eq!(restored("SUBSCRIBE falls FROM START LIMIT 40"), before);
    assert_eq!(
        restored("ALTER STREAM s CLOSE; FLUSH; SELECT * FROM falls ORDER BY number"),
        restored(&format!("{FALLS} ORDER BY number"))
    );
}
