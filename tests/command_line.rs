//! `reprise demo`, `reprise sql` and the flags of `reprise serve`.

use std::path::Path;

use tempfile::TempDir;

use crate::support::{Server, reprise};

/// Standard output, or else standard error.
fn run(folder: &Path, arguments: &[&str]) -> Result<String, String> {
    let output = reprise().args(arguments).current_dir(folder).env_remove("REPRISE_PASSWORD").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn csv(folder: &Path, sql: &str) -> Result<String, String> {
    run(folder, &["sql", "--format", "csv", "-c", sql])
}

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let folder = TempDir::new().unwrap();
    let shown = run(folder.path(), &["demo"]).unwrap();
    for line in [
        "the largest CHF -14.4% on 2015-01-15",
        "    790 |           0",
        " CHF      | 2015-01-15 |   -14.4 |          5 |",
    ] {
        assert!(shown.contains(line), "{line} is not in:\n{shown}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn the_server_preloads_the_demo_once() {
    let mut server = Server::with(&["--demo"]);
    server.restart();
    let client = server.connect().await;
    assert_eq!(client.run("SELECT count(*) FROM rates").await, ["222166"]);
    let franc = "SELECT rate FROM rates WHERE currency = 'CHF' AND day IN ('2015-01-14', '2015-01-15') ORDER BY day";
    assert_eq!(client.run(franc).await, ["1.201", "1.028"]);
}

#[test]
fn rows_print_in_each_format() {
    let print = |format| {
        run(
            Path::new("."),
            &["sql", "--format", format, "-c", "SELECT * FROM (VALUES (1, 'a,b'), (20, NULL)) t(n, text)"],
        )
    };
    assert_eq!(print("table").unwrap(), " n  | text\n----+------\n  1 | a,b\n 20 |\n(2 rows)\n\n");
    assert_eq!(print("csv").unwrap(), "n,text\n1,\"a,b\"\n20,\n");
    assert_eq!(print("json").unwrap(), "[{\"n\":1,\"text\":\"a,b\"},{\"n\":20,\"text\":null}]\n");
    assert_eq!(run(Path::new("."), &["sql", "--format", "json", "-c", "SELECT 1 WHERE false"]).unwrap(), "[]\n");
}

#[test]
fn commands_and_files_run_in_order_on_a_lasting_folder() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("add.sql"), "INSERT INTO t SELECT max(n) + 1 FROM t;").unwrap();
    let sql =
        |arguments: &[&str]| run(folder.path(), &[&["sql", "--data", "db", "--format", "csv"], arguments].concat());
    assert_eq!(
        sql(&["-c", "CREATE TABLE t AS SELECT 1 AS n", "-f", "add.sql", "-c", "SELECT * FROM t"]).unwrap(),
        "n\n1\n2\n"
    );
    assert_eq!(sql(&["-f", "add.sql", "-c", "SELECT max(n) AS n FROM t"]).unwrap(), "n\n3\n");
    assert!(sql(&["-f", "missing.sql"]).unwrap_err().contains("missing.sql: No such file"));
}

#[test]
fn an_error_shows_its_place() {
    let error = csv(Path::new("."), "SELECT 1;\nSELECT nope").unwrap_err();
    assert_eq!(error, "ERROR:  column \"nope\" does not exist\nLINE 2: SELECT nope\n               ^\n");
}

#[test]
fn files_are_tables() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("a.csv"), "Day,Price\n2020-01-02,1\n2020-01-01,2\n2020-01-02,0\n").unwrap();
    csv(folder.path(), "COPY (SELECT * FROM 'a.csv') TO 'a.parquet'; COPY (SELECT * FROM 'a.csv') TO 'a.json'")
        .unwrap();
    csv(folder.path(), "COPY (SELECT * FROM 'a.csv') TO 'a.csv.gz' STORED AS CSV OPTIONS (compression gzip)").unwrap();
    std::fs::rename(folder.path().join("a.json"), folder.path().join("a.jsonl")).unwrap();
    for file in ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "*.parquet"] {
        let falls = format!(
            "SELECT * FROM '{file}' MATCH_RECOGNIZE (ORDER BY day MEASURES count(*) AS n PATTERN (A B+) DEFINE B AS price < PREV(price))"
        );
        assert_eq!(
            csv(folder.path(), &format!("{falls}; SELECT sum(price) AS sum FROM '{file}'")).unwrap(),
            "n\n3\nsum\n3\n",
            "{file}"
        );
    }
}

#[test]
fn a_folder_has_one_owner() {
    let server = Server::start();
    let error = run(&server.data(), &["sql", "--data", ".", "-c", "SELECT 1"]).unwrap_err();
    assert!(error.contains("lock: another process is using this data folder"), "{error}");
}

#[test]
fn the_server_stays_on_loopback() {
    let folder = TempDir::new().unwrap();
    assert!(run(folder.path(), &["serve", "--listen", "0.0.0.0:0"]).unwrap_err().contains("is not a loopback address"));
}

#[test]
fn statements_go_on_when_nobody_reads_their_rows() {
    let folder = TempDir::new().unwrap();
    let script =
        "\"$0\" sql --data db -c 'SELECT * FROM generate_series(1, 100000); CREATE TABLE t AS SELECT 1 AS n' | head -1";
    std::process::Command::new("sh")
        .args(["-c", script, env!("CARGO_BIN_EXE_reprise")])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_eq!(
        run(folder.path(), &["sql", "--data", "db", "--format", "csv", "-c", "SELECT * FROM t"]).unwrap(),
        "n\n1\n"
    );
}

#[test]
fn a_late_fraction_in_json_is_kept() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("a.jsonl"), "{\"v\":0}\n".repeat(25_000) + "{\"v\":1.5}\n").unwrap();
    assert_eq!(csv(folder.path(), "SELECT sum(v) AS sum FROM 'a.jsonl'").unwrap(), "sum\n1.5\n");
}

#[test]
fn wide_rows_out_of_order_are_sorted_on_disk() {
    let folder = TempDir::new().unwrap();
    // Each row's text is above that of the row before it in time.
    let rows = "SELECT value * 7919 % 60000 AS n, value % 10 AS k, repeat('x', 400) || (100000 + value * 7919 % 60000) AS t FROM range(60000)";
    csv(folder.path(), &format!("COPY ({rows}) TO 'wide.parquet'")).unwrap();
    let rises = "SELECT count(*) AS c FROM 'wide.parquet' MATCH_RECOGNIZE (
        PARTITION BY k ORDER BY n MEASURES count(*) AS c PATTERN (A B) DEFINE B AS t > PREV(t))";
    for limit in ["24MB", "40MB", "64MB"] {
        let arguments = ["sql", "--memory-limit", limit, "--format", "csv", "-c", rises];
        assert_eq!(run(folder.path(), &arguments).unwrap(), "c\n30000\n", "{limit}");
    }
}
