//! The faults and limits of object stores, on a mock.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tempfile::TempDir;

use crate::support::{ObjectStore, Server, copy_folder, project, reprise};

const ARCHIVE: [&str; 2] = ["--archive", "s3://market/db"];

/// A stream with one file of so many megabytes, once it is archived.
fn noise(name: &str, megabytes: u64) -> String {
    let insert = |part| {
        format!(
            "INSERT INTO {name} SELECT to_timestamp(value), sha512(value::TEXT) FROM range({part} * 16384, ({part} + 1) * 16384);"
        )
    };
    format!(
        "CREATE STREAM {name} (ts TIMESTAMP, t BYTEA, WATERMARK FOR ts AS ts); {}",
        (0..megabytes).map(insert).join("")
    )
}

async fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 60, "it never came to pass that {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn a_slow_transfer_goes_on_and_one_that_stalls_times_out() {
    let store = ObjectStore::start();
    let server = Server::with_environment(&ARCHIVE, &[store.environment(), vec![("AWS_TIMEOUT", "5s")]].concat());
    let client = server.connect().await;
    client.run(&noise("s", 20)).await;
    // At 2.5 MB a second, the file takes longer than the timeout in each direction.
    store.state.lock().pause = Duration::from_millis(25);
    client.run("CHECKPOINT").await;
    let read = "SELECT count(DISTINCT t) FROM s";
    let mut server = server;
    server.terminate();
    server.restart();
    let client = server.connect().await;
    assert_eq!(client.run(read).await, [(20 * 16_384).to_string()]);
    store.state.lock().pause = Duration::from_secs(60);
    assert!(client.error(read).await.message().ends_with("no byte has moved for 5s"));
}

#[tokio::test]
async fn objects_are_deleted_one_by_one_where_they_must_and_a_failure_is_logged() {
    let store = ObjectStore::start();
    let server = Server::with_environment(&ARCHIVE, &store.environment());
    let client = server.connect().await;
    store.refuse(|request| {
        (request.query.contains_key("delete") || request.method == "DELETE").then_some((403, "AccessDenied"))
    });
    client.run(&format!("{} CHECKPOINT; DROP STREAM s; CHECKPOINT", noise("s", 1))).await;
    wait_until("a warning names the cause", || server.log().contains("WARN") && server.log().contains("AccessDenied"))
        .await;
    store.refuse(|request| request.query.contains_key("delete").then_some((400, "InvalidArgument")));
    wait_until("only the owner is left", || store.state.lock().objects.keys().eq(["db/owner"])).await;
}

#[tokio::test]
async fn an_upload_that_fails_is_aborted_once_the_store_is_back() {
    let store = ObjectStore::start();
    let server = Server::with_environment(&ARCHIVE, &store.environment());
    let client = server.connect().await;
    store.refuse(|request| request.query.contains_key("uploadId").then_some((403, "AccessDenied")));
    client.run(&noise("s", 34)).await;
    client.error("CHECKPOINT").await;
    assert!(!store.state.lock().uploads.is_empty());
    store.refuse(|_| None);
    client.run("CHECKPOINT").await;
    let state = store.state.lock();
    assert!(state.uploads.is_empty() && state.objects.values().any(|bytes| bytes.len() > 32 << 20));
}

#[tokio::test]
async fn the_owner_is_written_once_for_a_checkpoint_and_at_most_once_a_second() {
    let store = ObjectStore::start();
    let server = Server::with_environment(&ARCHIVE, &store.environment());
    let client = server.connect().await;
    for round in 0..2 {
        let streams = (0..5).map(|number| {
            format!("CREATE STREAM s{round}{number} (day DATE, WATERMARK FOR day AS day); INSERT INTO s{round}{number} VALUES ('2020-01-01');")
        });
        client.run(&(streams.collect::<String>() + "CHECKPOINT")).await;
    }
    let state = store.state.lock();
    let writes =
        state.requests.iter().filter(|request| request.method == "PUT" && request.key == "db/owner").collect_vec();
    assert_eq!((writes.len(), state.objects.len()), (3, 11));
    assert!(writes.iter().tuple_windows().all(|(one, next)| next.came - one.came >= Duration::from_secs(1)));
}

#[tokio::test]
async fn a_store_without_conditional_writes_is_named_as_such() {
    for refusal in [(501, "NotImplemented"), (400, "InvalidArgument"), (412, "PreconditionFailed")] {
        let (store, folder) = (ObjectStore::start(), TempDir::new().unwrap());
        store.refuse(move |request| request.headers.keys().any(|name| name.starts_with("if-")).then_some(refusal));
        let mut serve = reprise();
        serve.args(["serve", "--listen", "127.0.0.1:0"]).args(ARCHIVE).current_dir(&folder).envs(store.environment());
        let error = String::from_utf8(serve.output().unwrap().stderr).unwrap();
        assert!(
            error.contains("does not take conditional writes") && error.contains("AWS_CONDITIONAL_PUT=disabled"),
            "{error}"
        );
        let server = Server::with_environment(
            &ARCHIVE,
            &[store.environment(), vec![("AWS_CONDITIONAL_PUT", "disabled")]].concat(),
        );
        server.connect().await.run(&format!("{} CHECKPOINT", noise("s", 1))).await;
    }
}

#[test]
fn a_pattern_over_small_files_takes_one_request_for_each_and_makes_them_side_by_side() {
    let (store, folder) = (ObjectStore::start(), TempDir::new().unwrap());
    let run = |sql: &str| {
        let output = reprise()
            .args(["sql", "--format", "csv", "-c", sql])
            .current_dir(&folder)
            .envs(store.environment())
            .output()
            .unwrap();
        String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
    };
    let copy = |part| {
        format!(
            "COPY (SELECT to_timestamp(value) AS ts, value % 3 AS v FROM range({part} * 30, {part} * 30 + 30)) TO '{part:03}.parquet';"
        )
    };
    run(&(0..100).map(copy).join(""));
    for file in folder.path().read_dir().unwrap().map(Result::unwrap) {
        store
            .state
            .lock()
            .objects
            .insert(format!("ticks/{}", file.file_name().display()), std::fs::read(file.path()).unwrap());
    }
    store.state.lock().pause = Duration::from_millis(20);
    let falls = "SELECT count(*) AS n FROM 's3://market/ticks/*.parquet'
        MATCH_RECOGNIZE (ORDER BY ts MEASURES A.v AS v PATTERN (A B) DEFINE B AS v < PREV(v))";
    assert_eq!(run(falls), "n\n999\n");
    let state = store.state.lock();
    assert!(
        state.requests.len() == 101 && state.busy.1 > 4,
        "{} requests, {} at once",
        state.requests.len(),
        state.busy.1
    );
}

#[tokio::test]
async fn a_folder_of_format_5_is_upgraded_while_its_bucket_is_down() {
    let (store, folder) = (ObjectStore::start(), TempDir::new().unwrap());
    let (case, data) = (project("tests/formats/5-archive"), folder.path().join("data"));
    copy_folder(&case.join("data"), &data);
    std::fs::write(data.join("bucket"), "s3://market/db\nolder\nnewer\n").unwrap();
    store.state.lock().objects.insert("db/owner".into(), b"newer".into());
    for file in glob::glob(&format!("{}/archive/*/*", data.display())).unwrap().map(Result::unwrap) {
        let key = format!("db/{}", file.strip_prefix(&data).unwrap().display());
        store.state.lock().objects.insert(key, std::fs::read(file).unwrap());
    }
    let run = |sql: &str| {
        let mut command = reprise();
        let output = command.args(["sql", "--format", "csv", "-c", sql, "--data"]).arg(&data).envs(store.environment());
        let output = output.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    store.refuse(|_| Some((503, "SlowDown")));
    assert_eq!(run("SELECT count(*) AS names FROM names"), "names\n2\n");

    store.refuse(|_| None);
    std::fs::remove_dir_all(data.join("archive")).unwrap();
    let read = |name| std::fs::read_to_string(case.join(name)).unwrap();
    assert_eq!(run(&format!("{}; CHECKPOINT", read("resume.sql"))), read("expected.csv"));
    assert_ne!(store.state.lock().objects["db/owner"], b"newer");
}
