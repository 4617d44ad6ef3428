//! The archive in object storage, against MinIO on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tempfile::TempDir;

use crate::support::{Client, Server, Worker, project, reprise};

const KEY: &str = "test-key";
const SECRET: &str = "test-secret-2209";
const ARCHIVE: [&str; 2] = ["--archive", "s3://market/db"];
const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP, k INT, v BIGINT, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)";
const FALLS: &str =
    "MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A.v - B.v AS fall PATTERN (A B) DEFINE B AS v < PREV(v))";

struct Minio {
    process: Option<Child>,
    folder: TempDir,
    endpoint: String,
    client: AmazonS3,
}

impl Minio {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::create_dir_all(folder.path().join("data/market")).unwrap();
        let endpoint = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let client = AmazonS3Builder::new().with_endpoint(&endpoint).with_allow_http(true).with_bucket_name("market");
        let client = client.with_access_key_id(KEY).with_secret_access_key(SECRET);
        let client = client.with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() }).build().unwrap();
        let mut minio = Self { process: None, folder, endpoint, client };
        minio.resume().await;
        minio
    }

    async fn resume(&mut self) {
        let mut command = Command::new("minio");
        command.args([
            "server",
            "data",
            "--quiet",
            "--certs-dir",
            "certs",
            "--address",
            &self.endpoint["http://".len()..],
        ]);
        command.envs([
            ("MINIO_ROOT_USER", KEY),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        self.process =
            Some(command.current_dir(&self.folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let started = Instant::now();
        while let Err(error) = self.client.list_with_delimiter(None).await {
            assert!(started.elapsed().as_secs() < 60, "{error}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn stop(&mut self) {
        self.process.take().into_iter().for_each(|mut process| _ = (process.kill(), process.wait()));
    }

    fn environment(&self) -> [(&str, &str); 4] {
        [
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
        ]
    }

    /// Waits until the bucket has just the files that the server lists.
    async fn expect_files_of(&self, client: &Client) -> usize {
        let started = Instant::now();
        loop {
            let listed = client.run("SELECT 'db/' || path FROM reprise.archive_files ORDER BY 1").await;
            let found: Vec<_> = self.client.list(Some(&"db/archive".into())).try_collect().await.unwrap();
            let found = found.into_iter().map(|object| object.location.to_string()).sorted().collect_vec();
            if found == listed {
                return found.len();
            }
            assert!(started.elapsed().as_secs() < 60, "{found:?} are not {listed:?}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// `reprise` with these arguments. Returns what it prints, or else its error.
    fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let output = reprise().args(arguments).envs(self.environment()).current_dir(&self.folder).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.stop();
    }
}

fn rows(first: u64, end: u64) -> String {
    format!("INSERT INTO s SELECT to_timestamp(value), value % 7, value * value % 101 FROM range({first}, {end})")
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_stream_lives_through_an_outage_and_a_crash() {
    let mut minio = Minio::start().await;
    let (mut server, reference) = (Server::with_environment(&ARCHIVE, &minio.environment()), Server::start());
    let (client, reference) = (server.connect().await, reference.connect().await);
    let backtest = format!("SELECT count(*), sum(fall) FROM s {FALLS}");
    client.run(&format!("{STREAM}; CREATE CONTINUOUS QUERY q AS SELECT * FROM s {FALLS}")).await;
    reference.run(&format!("{STREAM}; {}", rows(0, 3_000))).await;
    for part in 0..20 {
        client.run(&format!("{}; CHECKPOINT", rows(100 * part, 100 * (part + 1)))).await;
    }
    assert!(minio.expect_files_of(&client).await < 15, "they have not been merged");
    let near = glob::glob(&format!("{}/archive/*/*", server.data().display())).unwrap();
    assert_eq!(near.count(), 1, "only the rows that wait for the watermark are kept near");

    minio.stop();
    client.run(&format!("{}; FLUSH", rows(2_000, 2_500))).await;
    let error = client.error("CHECKPOINT").await;
    assert!(error.message().contains("s3://market/db/archive/") && error.code().code() == "58000", "{error:?}");
    server.restart();
    let client = server.connect().await;
    client
        .run(&format!("{}; CREATE CONTINUOUS QUERY late FROM START AS SELECT * FROM s {FALLS}", rows(2_500, 3_000)))
        .await;
    assert_eq!(client.error(&backtest).await.code().code(), "58000");
    client.wait_for("SELECT waiting_for LIKE 'the archive: %' FROM reprise.queries WHERE name = 'late'", &["t"]).await;

    minio.resume().await;
    // More of what a crash leaves than one page of a listing, or one request to delete, takes.
    let strays = (0..1_100).map(|number| format!("db/archive/1/{:08}.parquet", 5_000 + number).into()).collect_vec();
    server.kill();
    let putting = stream::iter(&strays).map(|path| minio.client.put(path, "torn".into())).buffer_unordered(16);
    putting.try_for_each(async |_| Ok(())).await.unwrap();
    server.restart();
    let (client, expected) = (server.connect().await, reference.run(&backtest).await);
    client.run("ALTER STREAM s CLOSE; FLUSH; CHECKPOINT").await;
    for query in [&backtest, "SELECT count(*), sum(fall) FROM q", "SELECT count(*), sum(fall) FROM late"] {
        assert_eq!(client.run(query).await, expected, "{query}");
    }
    minio.expect_files_of(&client).await;

    let workers = [0, 1].map(|_| Worker::start(&[], &minio.environment()));
    let (files, list) =
        (backtest.replace("FROM s", "FROM 's3://market/db/archive/1/*.parquet'"), Worker::list(&workers));
    let data = server.data().to_string_lossy().into_owned();
    server.terminate();
    for arguments in
        [&[&files[..]][..], &[&files, "--workers", &list], &[&backtest, "--workers", &list, "--data", &data]]
    {
        let printed = minio.run(&[&["sql", "--format", "csv", "-c"], arguments].concat()).unwrap();
        assert_eq!(printed.lines().last().unwrap().replace(',', " "), expected[0], "{arguments:?}");
    }
    server.restart();
    let client = server.connect().await;
    assert!(client.error(&files).await.message().contains("is not a local path"));
    client.run("BACKUP TO 'backup'; DROP STREAM s CASCADE; CHECKPOINT").await;
    assert_eq!(minio.expect_files_of(&client).await, 0);
    let counted = crate::support::sql_on(&server.files().join("backup"), &[], "SELECT count(*) AS n FROM s");
    assert_eq!((counted.unwrap().as_str(), server.log().contains(SECRET)), ("n\n3000\n", false));
}

#[tokio::test]
#[ignore = "needs minio"]
async fn writes_go_into_the_log_up_to_its_bound() {
    let mut minio = Minio::start().await;
    let server = Server::with_environment(&[&ARCHIVE[..], &["--memory-limit", "16MB"]].concat(), &minio.environment());
    let (client, mut written) = (server.connect().await, 0);
    client.run(STREAM).await;
    minio.stop();
    let refusal = loop {
        match client.try_run(&rows(written, written + 5_000)).await {
            Ok(_) => written += 5_000,
            Err(error) => break error.as_db_error().unwrap().clone(),
        }
    };
    assert!(
        refusal.message().starts_with("the log has reached its bound of 2 MB") && written >= 100_000,
        "{written}: {refusal:?}"
    );
    minio.resume().await;
    client.wait_for("SELECT sum(row_count) FROM reprise.archive_files", &[&written.to_string()]).await;
    client.run(&rows(written, written + 1)).await;
    assert_eq!(client.run("SELECT count(*) FROM s").await, [(written + 1).to_string()]);
}

#[tokio::test]
#[ignore = "needs minio"]
async fn an_archive_moves_to_a_prefix_of_its_own_and_is_checked_there() {
    let (minio, folder) = (Minio::start().await, TempDir::new().unwrap());
    // One file is large enough to be sent in parts.
    let wide = "CREATE STREAM wide (ts TIMESTAMP, t BYTEA, WATERMARK FOR ts AS ts);
        INSERT INTO wide SELECT to_timestamp(value), sha512(value::TEXT) FROM range(200000)";
    let more = |at| {
        format!("; INSERT INTO wide SELECT to_timestamp({at} + value), sha512(({at} + value)::TEXT) FROM range(200000)")
    };
    let statements = format!("{STREAM}; {}; {wide}{}{}; CHECKPOINT", rows(0, 100), more(200_000), more(400_000));
    let data = folder.path().join("data").to_string_lossy().into_owned();
    minio.run(&["sql", "--data", &data, "-c", &statements]).unwrap();
    let mut server = Server::launch(folder, &ARCHIVE, &minio.environment());
    minio.expect_files_of(&server.connect().await).await;
    server.terminate();
    let objects: Vec<_> = minio.client.list(Some(&"db/archive".into())).try_collect().await.unwrap();
    assert!(objects.iter().any(|object| object.size > 32 << 20));
    let count =
        || minio.run(&["sql", "--format", "csv", "--data", &data, "-c", "SELECT count(DISTINCT t) AS n FROM wide"]);
    assert_eq!(count().unwrap(), "n\n600000\n");

    let serve = |data: &str, address: &str| {
        minio.run(&["serve", "--listen", "127.0.0.1:0", "--data", data, "--archive", address])
    };
    for (data, address, message) in [
        ("other", "s3://market/db", "another database keeps its archive there"),
        ("other", "s3://missing/db", "NoSuchBucket"),
        ("other", "market/db", "is written s3://bucket/prefix"),
        (&data, "s3://market/elsewhere", "the archive of this data folder is in s3://market/db"),
    ] {
        let error = serve(data, address).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let lost = &objects[0].location;
    minio.client.put(lost, "short".into()).await.unwrap();
    assert!(count().unwrap_err().contains(&format!("s3://market/{lost}: the file is damaged")));
    minio.client.delete(lost).await.unwrap();
    assert!(count().unwrap_err().contains(&format!("s3://market/{lost}: there is no such object")));
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_copy_of_the_folder_that_is_left_behind_changes_nothing() {
    let minio = Minio::start().await;
    let mut server = Server::with_environment(&ARCHIVE, &minio.environment());
    server.connect().await.run(&format!("{STREAM}; {}; CHECKPOINT", rows(0, 100))).await;
    server.terminate();
    let data = server.data().to_owned();
    let copy = || {
        let folder = TempDir::new().unwrap();
        assert!(Command::new("cp").arg("-r").arg(&data).arg(folder.path()).status().unwrap().success());
        folder
    };
    let (stopped, running) = (copy(), Server::launch(copy(), &[], &minio.environment()));
    server.restart();
    let (client, rival) = (server.connect().await, running.connect().await);
    client.run(&format!("{}; CHECKPOINT", rows(100, 200))).await;

    // That deleted the last live file. Even a copy that is made at once is shut out by the next change.
    let fresh = copy();
    client.run(&format!("{}; CHECKPOINT", rows(200, 201))).await;
    let refusal = "perhaps a copy of this one, has changed the archive";
    assert!(rival.error(&format!("{}; CHECKPOINT", rows(500, 501))).await.message().contains(refusal));
    rival.run("DROP STREAM s; CHECKPOINT").await;
    let data = stopped.path().join("data").to_string_lossy().into_owned();
    let count = || minio.run(&["sql", "--format", "csv", "--data", &data, "-c", "SELECT count(*) AS n FROM s"]);
    assert!(count().unwrap_err().contains(refusal));
    let opening = minio.run(&["sql", "--data", &fresh.path().join("data").to_string_lossy(), "-c", "SELECT 1"]);
    assert!(opening.unwrap_err().contains(refusal));
    minio.expect_files_of(&client).await;
    assert_eq!(client.run("SELECT count(*), max(ts) FROM s").await, ["201 1970-01-01 00:03:20"]);

    let token = minio.client.get(&"db/owner".into()).await.unwrap().bytes().await.unwrap();
    let record = stopped.path().join("data/bucket");
    std::fs::write(&record, [std::fs::read(&record).unwrap(), token.into()].concat()).unwrap();
    assert_eq!(count().unwrap(), "n\n100\n");
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_store_that_hangs_counts_as_down() {
    let minio = Minio::start().await;
    let mut server = Server::with_environment(&ARCHIVE, &minio.environment());
    let client = server.connect().await;
    client.run(&format!("{STREAM}; {}", rows(0, 100))).await;
    Command::new("kill").args(["-STOP", &minio.process.as_ref().unwrap().id().to_string()]).status().unwrap();
    assert!(client.error("CHECKPOINT").await.message().ends_with("the object store does not answer"));
    server.restart();
    assert_eq!(server.connect().await.run("SELECT count(*) FROM s").await, ["100"]);
}

#[test]
fn malformed_variables_are_refused() {
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = own.local_addr().unwrap().to_string();
    let endpoint = format!("http://{address}");
    for (name, value, message) in [
        ("AWS_ENDPOINT_URL", address.clone(), "the endpoint is written as"),
        ("AWS_ENDPOINT_URL", format!("{endpoint}/a b"), "the endpoint is written as"),
        ("AWS_ACCESS_KEY_ID", "key\r".into(), "a line break"),
        ("AWS_SESSION_TOKEN", "token\n".into(), "a line break"),
    ] {
        let mut command = reprise();
        command.envs([("AWS_ENDPOINT_URL", &*endpoint), ("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
        let output = command.env(name, value).args(["sql", "-c", "SELECT * FROM 's3://b/a.parquet'"]).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs minio"]
async fn the_examples_run() {
    let (minio, path) = (Minio::start().await, project("docs/object-storage.md"));
    let server = Server::with_environment(&["--archive", "s3://market/ticks"], &minio.environment());
    // The page's own server is that one, so its command gets another prefix.
    let page =
        std::fs::read_to_string(&path).unwrap().replace("--archive s3://market/ticks", "--archive s3://market/more");
    crate::docs::run_page(&path, &page, &server, &minio.environment()).await;
}
