//! A server with real worker processes. `property/spread.rs` compares random queries.

use std::process::Command;
use std::time::Duration;

use itertools::Itertools;
use tempfile::TempDir;
use tokio_postgres::error::SqlState;

use crate::support::{CORRELATION_SETTINGS, Client, Script, Server, Worker, project, project_files, reprise};

/// Times tie within a key and across keys. Half of the rows are archived, and a few are late.
const TICKS: &str = "CREATE STREAM ticks (ts TIMESTAMP, k INT, v INT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND);
    INSERT INTO ticks SELECT to_timestamp(value / 40), value * 7 % 23, value * value % 11 FROM range(3000); CHECKPOINT;
    INSERT INTO ticks SELECT to_timestamp(value / 40), value * 7 % 23, value * value % 11 FROM range(3000, 6000);
    INSERT INTO ticks SELECT to_timestamp(value), value % 23, 5 FROM range(30);
    COPY (SELECT * FROM ticks) TO 'ticks.parquet' OPTIONS ('format.max_row_group_size' 500)";
const FALLS: &str = "MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A.ts AS began, count(*) AS n, sum(v) AS total
    AFTER MATCH SKIP TO NEXT ROW PATTERN (A B+) DEFINE B AS v < PREV(v))";

async fn explain(client: &Client, query: &str) -> String {
    client.run(&format!("EXPLAIN {query}")).await.join("\n")
}

/// How many rows each worker took in and gave out, by `EXPLAIN ANALYZE`.
async fn rows_by_worker(client: &Client, workers: &[Worker], query: &str) -> Vec<(u64, u64)> {
    let plan = explain(client, &format!("ANALYZE {query}")).await;
    let counts = |worker: &Worker| {
        let rest = plan.split_once(&format!("{} rows_in=", worker.address)).unwrap_or_else(|| panic!("{plan}")).1;
        rest.split(|next: char| !next.is_ascii_digit()).filter_map(|number| number.parse().ok()).next_tuple().unwrap()
    };
    workers.iter().map(counts).collect()
}

#[tokio::test]
async fn each_operator_is_spread_and_keeps_its_ties() {
    let ((workers, server), alone) = (Worker::with_server(2), Server::start());
    let (client, reference) = (server.connect().await, alone.connect().await);
    for client in [&client, &reference] {
        client.run(TICKS).await;
    }
    let correlation =
        format!("FROM @ {FALLS} AS live LEFT JOIN @ {FALLS} AS past ON live.k = past.k RECENCY INTERVAL '5' SECOND");
    let then_in_order = |rows: &str, time: &str| {
        format!(
            "SELECT * FROM ({rows}) MATCH_RECOGNIZE (ORDER BY {time} MEASURES array_agg(k) AS keys PATTERN (A{{7}}) DEFINE A AS true)"
        )
    };
    let queries = [
        then_in_order(&format!("SELECT * FROM @ {FALLS}"), "began"),
        then_in_order(&format!("SELECT * FROM (SELECT * FROM @ WHERE v <> 3) {}", FALLS.replace("BY ts", "BY ts, v DESC")), "began"),
        then_in_order(&format!("SELECT live.k, live.began, sum(past.n) {correlation} GROUP BY live"), "began"),
        format!("SELECT live.k, live.total, past.n, count(*) {correlation} GROUP BY live, past.n ORDER BY 1, 2, 3, 4"),
        "SELECT window_end, k, first(v), avg(v / 7e0) FROM HOP(@, ts, INTERVAL '1' SECOND, INTERVAL '3' SECOND) GROUP BY window_end, k".into(),
        "SELECT window_end, k, last(v) FROM SESSION((SELECT * FROM @ WHERE v = 4), ts, INTERVAL '1' SECOND, k) GROUP BY window_start, window_end, k".into(),
        "SELECT k, v, lag(v) OVER (PARTITION BY k ORDER BY ts), sum(v) OVER (PARTITION BY k ORDER BY ts) FROM @".into(),
    ];
    for (query, source) in queries.iter().cartesian_product(["ticks", "'ticks.parquet'"]) {
        let query = query.replace('@', source);
        let settings = if query.contains("RECENCY") { &CORRELATION_SETTINGS[..3] } else { &[""] };
        for setting in settings {
            let statements = format!("{setting}; {query}");
            assert!(client.run(&statements).await == reference.run(&statements).await, "{statements}");
        }
        assert!(rows_by_worker(&client, &workers, &query).await.iter().all(|rows| rows.1 > 0), "{query}");
        // The row groups tie in time where they meet, which matters only to a second key.
        let readers = if source != "ticks" && query.contains("v DESC") { 1 } else { 2 };
        assert!(
            explain(&client, &query).await.contains(&format!("over 2 workers, with its input read by {readers}")),
            "{query}"
        );
    }
    let counts = |plan: String| plan.split_once("rows_accepted=").unwrap().1.split(']').next().unwrap().to_owned();
    let analyzed = format!("ANALYZE SELECT * FROM ticks {FALLS}");
    assert_eq!(counts(explain(&client, &analyzed).await), counts(explain(&reference, &analyzed).await));
}

#[tokio::test]
async fn parameters_errors_and_uncommitted_rows_are_as_on_one_machine() {
    let (_workers, server) = Worker::with_server(2);
    let client = server.connect().await;
    client.run(TICKS).await;
    let matching = |condition: &str| {
        format!(
            "SELECT count(*) FROM ticks MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES 1 AS n PATTERN (A) DEFINE A AS {condition})"
        )
    };
    client.run("BEGIN; INSERT INTO ticks VALUES ('1970-01-02', 1, 77)").await;
    let query = matching("v = $1 AND ts < now() AND ('[' || v || ']')::JSONB ->> 0 = '77'");
    assert_eq!(client.query_one(&query, &[&77]).await.unwrap().get::<_, i64>(0), 1);
    assert!(
        client
            .query(&format!("EXPLAIN {query}"), &[&77])
            .await
            .unwrap()
            .last()
            .unwrap()
            .get::<_, &str>(1)
            .contains("is spread")
    );
    let error = client.error(&format!("COMMIT; {}", matching("1 / (v - 77) > 0"))).await;
    assert_eq!((error.code(), error.position().is_some()), (&SqlState::DIVISION_BY_ZERO, true), "{error:?}");

    let zeros = "COPY (SELECT value AS ts, CASE WHEN value % 2 = 0 THEN 0e0 ELSE -0e0 END AS k FROM range(9)) TO 'zeros.parquet';
        SELECT n FROM 'zeros.parquet' MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES count(*) AS n PATTERN (A+) DEFINE A AS true)";
    assert_eq!(client.run(zeros).await, ["9"]);
}

#[tokio::test]
async fn what_cannot_be_split_runs_in_one_place_and_says_why() {
    let (_workers, server) = Worker::with_server(1);
    let client = server.connect().await;
    client.run(&format!("{TICKS}; CREATE TABLE few AS SELECT * FROM ticks LIMIT 99")).await;
    for (query, reason) in [
        ("SELECT count(*) FROM ticks".into(), "it has no pattern, correlation or window"),
        (
            format!("SELECT * FROM ticks {}", FALLS.replace("PARTITION BY k", "")),
            "no column of its input partitions it",
        ),
        (format!("SELECT * FROM few {FALLS}"), "its input is more than filters and projections"),
        (
            format!(
                "SELECT count(*) FROM ticks {FALLS} AS a JOIN ticks {FALLS} AS b ON a.k = b.k + 1 RECENCY INTERVAL '1' SECOND"
            ),
            "ON does not equate the PARTITION BY columns",
        ),
    ] {
        assert!(explain(&client, &query).await.contains(&format!("runs in one place: {reason}")), "{query}");
        assert!(!client.run(&query).await.is_empty());
    }
}

#[tokio::test]
async fn the_scripts_on_operators_pass_with_workers() {
    for name in ["tests/conformance/correlation.slt", "tests/scripts/windows.slt"] {
        let (_workers, server) = Worker::with_server(2);
        Script::run(&std::sync::Arc::new(server.into()), "", &project(name)).await.unwrap();
    }
}

#[tokio::test]
async fn a_worker_that_dies_is_named() {
    let (mut workers, server) = Worker::with_server(2);
    let client = server.connect().await;
    client.run("COPY (SELECT value AS ts, value % 50 AS k FROM range(300000)) TO 'many.parquet'").await;
    // The results are too many for the buffers, so the workers are still at work after the first.
    let query = "SELECT * FROM 'many.parquet' MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
        MEASURES repeat(ts::TEXT, 100) AS wide PATTERN (A) DEFINE A AS true)";
    assert_eq!(client.run(&format!("BEGIN; DECLARE c CURSOR FOR {query}; FETCH 1 c")).await.len(), 1);
    let dead = workers.remove(1).address.clone();
    for statement in ["FETCH ALL c".into(), format!("ROLLBACK; {query}")] {
        let error = client.error(&statement).await;
        assert!(
            error.message().starts_with(&format!("worker {dead}: ")) && error.code().code() == "58000",
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn files_may_have_dictionaries_with_narrow_keys() {
    let (_workers, server) = Worker::with_server(2);
    let client = server.connect().await;
    for file in 0..3 {
        let rows = format!(
            "SELECT value AS ts, value % 3 AS k, arrow_cast('d' || value, 'Dictionary(Int8, Utf8)') AS d FROM range({file} * 100, {file} * 100 + 100)"
        );
        client.run(&format!("COPY ({rows}) TO 'part{file}.parquet'")).await;
    }
    let pairs = "SELECT count(DISTINCT d), max(d) FROM 'part*.parquet'
        MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES last(d) AS d PATTERN (A A) DEFINE A AS true)";
    assert!(explain(&client, pairs).await.contains("is spread"));
    for query in [pairs.into(), pairs.replace("'part*.parquet'", "(SELECT * FROM 'part*.parquet' LIMIT 300)")] {
        assert_eq!(client.run(&query).await, ["150 d99"]);
    }
}

#[tokio::test]
async fn dictionaries_of_any_type_and_depth_are_read_as_their_values() {
    use std::sync::Arc;

    use arrow::array::{
        ArrayRef, BooleanArray, Decimal128Array, DictionaryArray, Int8Array, RecordBatch, StringArray, StructArray,
    };
    use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};

    let (_workers, server) = Worker::with_server(2);
    let client = server.connect().await;
    // The file has plain values, and says of them that they were a dictionary, as those of pyarrow do.
    let write = |name: &str, values: ArrayRef, wrap: fn(ArrayRef) -> ArrayRef| {
        let coded = DictionaryArray::new(Int8Array::from_iter_values(0..values.len() as i8), values.clone());
        let [plain, coded] =
            [values, Arc::new(coded)].map(|column| RecordBatch::try_from_iter([("c", wrap(column))]).unwrap());
        let mut properties = Default::default();
        parquet::arrow::add_encoded_arrow_schema_to_metadata(coded.schema_ref(), &mut properties);
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let file = std::fs::File::create(server.files().join(name)).unwrap();
        let mut writer = ArrowWriter::try_new_with_options(file, plain.schema(), options).unwrap();
        writer.write(&plain).and_then(|()| writer.close()).unwrap();
    };
    write("flags.parquet", Arc::new(BooleanArray::from(vec![true, false])), |column| column);
    write(
        "amounts.parquet",
        Arc::new(Decimal128Array::from(vec![150, 25]).with_precision_and_scale(30, 2).unwrap()),
        |column| column,
    );
    for file in 0..2 {
        let names = StringArray::from_iter_values((0..100).map(|row| format!("{file} {row}")));
        write(&format!("nested{file}.parquet"), Arc::new(names), |column| {
            Arc::new(StructArray::try_from(vec![("x", column)]).unwrap())
        });
    }
    assert_eq!(client.run("SELECT * FROM 'flags.parquet'").await, ["t", "f"]);
    assert_eq!(
        client.run("SELECT c, sum(c) OVER (PARTITION BY c ORDER BY c) FROM 'amounts.parquet'").await,
        ["0.25 0.25", "1.50 1.50"]
    );
    let copied = "CREATE TABLE z AS SELECT * FROM 'nested*.parquet'; SELECT count(DISTINCT c['x']) FROM z";
    assert_eq!(client.run(copied).await, ["200"]);
}

#[tokio::test]
async fn a_worker_that_hangs_is_named() {
    let (workers, server) = Worker::with_server(2);
    let client = server.connect().await;
    client.run(TICKS).await;
    Command::new("kill").args(["-STOP", &workers[0].process.id().to_string()]).status().unwrap();
    let error = client.error(&format!("SELECT * FROM ticks {FALLS}")).await;
    assert!(error.message().starts_with(&format!("worker {}: ", workers[0].address)), "{error:?}");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_cancel_reaches_the_workers() {
    let (workers, server) = Worker::with_server(2);
    let client = server.connect().await;
    client.run("COPY (SELECT value AS ts, value % 8 AS k FROM range(400000)) TO 'many.parquet'").await;
    let endless = "SELECT * FROM 'many.parquet' MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES count(*) AS n
        PATTERN (A+ B) DEFINE B AS sum(A.ts) < 0)";
    let processor_time = || {
        let stats =
            workers.iter().map(|it| std::fs::read_to_string(format!("/proc/{}/stat", it.process.id())).unwrap());
        stats
            .map(|stat| stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
            .collect_vec()
    };
    assert!(explain(&client, endless).await.contains("is spread"));
    let cancelling = async {
        while processor_time().iter().any(|&ticks| ticks < 100) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        client.cancel_token().cancel_query(tokio_postgres::NoTls).await.unwrap();
    };
    assert_eq!(tokio::join!(client.error(endless), cancelling).0.code(), &SqlState::QUERY_CANCELED);
    for _ in 0..30 {
        let before = processor_time();
        tokio::time::sleep(Duration::from_millis(500)).await;
        if processor_time() == before {
            return;
        }
    }
    panic!("the workers are still busy");
}

#[tokio::test]
async fn neither_rows_nor_the_secret_reach_a_worker_in_the_clear() {
    const SECRET: [(&str, &str); 1] = [("REPRISE_WORKER_SECRET", "hush-2209")];
    for environment in [&SECRET[..], &[]] {
        let (worker, tap) = (Worker::start(&[], environment), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let server = Server::with_environment(&["--workers", &tap.local_addr().unwrap().to_string()], environment);
        let ((sender, tapped), address) = (std::sync::mpsc::channel(), worker.address.clone());
        std::thread::spawn(move || {
            let connect = || std::net::TcpStream::connect(&address).unwrap();
            tap.incoming().flatten().try_for_each(|socket| sender.send(crate::support::relay(socket, connect())))
        });
        let pattern = "CREATE STREAM s (day DATE, card TEXT, WATERMARK FOR day AS day); INSERT INTO s VALUES ('2026-01-01', 'card-4111');
            SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY card ORDER BY day MEASURES count(*) AS n PATTERN (A))";
        assert_eq!(server.connect().await.run(pattern).await, ["card-4111 1"]);
        let seen =
            String::from_iter(tapped.try_iter().map(|bytes| String::from_utf8_lossy(&bytes.lock()).into_owned()));
        assert_eq!((seen.contains("card-4111"), seen.contains("hush-2209")), (environment.is_empty(), false));
    }
}

#[tokio::test]
async fn a_worker_wants_its_secret() {
    let open =
        reprise().args(["worker", "--listen", "0.0.0.0:0"]).env_remove("REPRISE_WORKER_SECRET").output().unwrap();
    assert!(!open.status.success() && String::from_utf8_lossy(&open.stderr).contains("needs a shared secret"));

    let workers = [0, 1].map(|_| Worker::start(&[], &[("REPRISE_WORKER_SECRET", "hush é")]));
    let query = |secret: Option<&str>| {
        let mut command = reprise();
        command.args(["sql", "--format", "csv", "--workers", &Worker::list(&workers), "-c"]);
        command.arg(format!("{}; SELECT count(*) > 0 FROM ticks {FALLS}", TICKS.rsplit_once(';').unwrap().0));
        let output = command.envs(secret.map(|secret| ("REPRISE_WORKER_SECRET", secret))).output().unwrap();
        String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
    };
    assert!(query(Some("hush é")).ends_with("\nt\n"));
    for wrong in [None, Some("guess")] {
        assert!(query(wrong).contains("its REPRISE_WORKER_SECRET is another"), "{}", query(wrong));
    }
}

#[tokio::test]
#[ignore = "needs Python with numpy and pyarrow, to make the tables"]
async fn the_benchmark_workloads_give_their_answers() {
    const ROWS: &str = "1000000";
    let (folder, workers) = (TempDir::new().unwrap(), [0, 1].map(|_| Worker::start(&[], &[])));
    let mut generate = Command::new("python3");
    generate
        .arg(project("benches/workloads/generate.py"))
        .args(["--rows", ROWS, "--out"])
        .arg(folder.path().join("files"));
    assert!(generate.output().unwrap().status.success());
    let server = Server::in_folder(folder, &["--workers", &Worker::list(&workers)], None);
    let (client, expected) =
        (server.connect().await, std::fs::read_to_string(project("benches/workloads/expected.tsv")).unwrap());
    client
        .run("CREATE VIEW ticks AS SELECT * FROM 'ticks.parquet'; CREATE VIEW clicks AS SELECT * FROM 'clicks.parquet'")
        .await;
    for path in project_files("benches/workloads/*/*.sql") {
        let (query, start) =
            (std::fs::read_to_string(&path).unwrap(), format!("{}\t{ROWS}\t", path.file_stem().unwrap().display()));
        let answer = expected.lines().find_map(|line| line.strip_prefix(&start)).unwrap().replace('\t', " ");
        assert_eq!(client.run(&query).await, [answer], "{start}");
        let rows = rows_by_worker(&client, &workers, &format!("\n{query}")).await;
        assert!(rows.iter().all(|&(rows_in, rows_out)| rows_in > 0 && rows_out > 0), "{start}{rows:?}");
    }
}
