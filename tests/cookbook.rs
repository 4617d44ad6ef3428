//! The recipes in `sql/`, as backtests and live.

use std::path::PathBuf;

use itertools::Itertools;

use crate::support::{Server, project_files, reprise};

fn recipes() -> impl Iterator<Item = (PathBuf, String)> {
    let paths =
        ["markets", "events", "signals", "rules", "esper"].map(|folder| project_files(&format!("sql/{folder}/*.sql")));
    paths.concat().into_iter().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

#[test]
fn each_prints_what_it_says() {
    for (path, text) in recipes() {
        let output = reprise().args(["sql", "--format", "csv", "-f"]).arg(&path).output().unwrap();
        assert!(output.status.success(), "{}: {}", path.display(), String::from_utf8_lossy(&output.stderr));
        let said =
            text.rsplit_once(";\n").unwrap().1.lines().map(|line| line.strip_prefix("-- ").unwrap()).collect_vec();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert_eq!(printed.lines().skip(1).collect_vec(), said, "{}", path.display());
    }
}

/// Row by row, with a crash half way.
#[tokio::test]
async fn each_gives_the_same_rows_live() {
    for (path, text) in recipes() {
        let (mut server, view) = (Server::start(), path.file_stem().unwrap().to_str().unwrap());
        let (inserts, others): (Vec<_>, Vec<_>) = text.split(";\n").partition(|it| it.trim().starts_with("INSERT"));
        let (head, values) = inserts[0].split_once("VALUES").unwrap();
        let (rows, stream) = (values.split("('").skip(1).collect_vec(), head.split_whitespace().nth(2).unwrap());
        let mut client = server.connect().await;
        client.run(&others.join(";\n")).await;
        client.run(&format!("CREATE CONTINUOUS QUERY live AS SELECT * FROM {view}")).await;
        for (number, row) in rows.iter().enumerate() {
            client.run(&format!("{head} VALUES ('{}; FLUSH", row.trim_end().trim_end_matches(','))).await;
            if number == rows.len() / 2 {
                client.run("CHECKPOINT").await;
                server.restart();
                client = server.connect().await;
            }
        }
        assert!(!client.run("SELECT * FROM live").await.is_empty(), "{view} gives nothing before its stream closes");
        let live = client.run(&format!("ALTER STREAM {stream} CLOSE; FLUSH; SELECT * FROM live")).await;
        let once = client.run(&format!("SELECT * FROM {view}")).await;
        assert_eq!(live.iter().sorted().collect_vec(), once.iter().sorted().collect_vec(), "{view}");
    }
}
