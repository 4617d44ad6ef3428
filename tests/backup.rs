//! Backups, and what a restore promises.

use tempfile::TempDir;

use crate::support::{Server, copy_folder, sql_on};

const SETUP: &str = "CREATE STREAM s (ts TIMESTAMP DEFAULT now(), k TEXT, WATERMARK FOR ts AS ts);
    CREATE CONTINUOUS QUERY q AS SELECT k FROM s; INSERT INTO s (k) VALUES ('a'); FLUSH; BACKUP TO 'backup'";

#[tokio::test]
async fn no_position_is_given_twice_after_a_restore() {
    let server = Server::start();
    server.connect().await.run(&format!("{SETUP}; INSERT INTO s (k) VALUES ('lost'); FLUSH")).await;
    let mut highest = 2;
    for _ in 0..2 {
        let folder = TempDir::new().unwrap();
        copy_folder(&server.files().join("backup"), &folder.path().join("data"));
        let mut restored = Server::launch(folder, &[], &[]);
        assert!(restored.connect().await.error("SUBSCRIBE q AFTER 2 LIMIT 1").await.message().contains("was lost"));
        restored.connect().await.run("INSERT INTO s (k) VALUES ('b'); FLUSH").await;
        restored.restart();
        let client = restored.connect().await;
        client.run("INSERT INTO s (k) VALUES ('c'); FLUSH; CHECKPOINT").await;
        let first: i64 = client.run("SELECT _position FROM q WHERE k = 'b'").await[0].parse().unwrap();
        assert!((highest + 1..1 << 53).contains(&first));
        highest = first + 1;
        for name in ["s", "q"] {
            let rows = client.run(&format!("SUBSCRIBE {name} AFTER 1 LIMIT 2")).await;
            assert!(
                rows[0].starts_with(&format!("{first} ")) && rows[1].starts_with(&format!("{highest} ")),
                "{rows:?}"
            );
            assert!(client.error(&format!("SUBSCRIBE {name} AFTER 2 LIMIT 1")).await.message().contains("was lost"));
        }
        assert_eq!(client.run("SELECT row_count FROM reprise.streams").await, ["3"]);
    }
}

#[tokio::test]
async fn a_backup_that_was_cut_short_before_its_first_file_is_refused() {
    let server = Server::start();
    let client = server.connect().await;
    client.run(&format!("{SETUP}; INSERT INTO s (k) VALUES ('b')")).await;
    let limiting = std::process::Command::new("prlimit")
        .args([format!("--pid={}", server.process_id()), "--fsize=1:".into()])
        .status();
    assert!(limiting.unwrap().success());
    client.error("BACKUP TO 'cut'").await;
    let refusal = sql_on(&server.files().join("cut"), &[], "SELECT 1").unwrap_err();
    assert!(refusal.contains("cut short"), "{refusal}");
}

#[tokio::test]
async fn nothing_is_copied_into_a_backup_or_from_a_read_only_session() {
    let server = Server::start();
    let client = server.connect().await;
    client.run(SETUP).await;
    let copies = |path: &str| {
        [
            format!("COPY (SELECT 1 AS x) TO '{path}.parquet'"),
            format!("COPY s TO '{path}.csv' CSV"),
            format!("EXPLAIN ANALYZE COPY (SELECT 1 AS x) TO '{path}.parquet'"),
            format!("BACKUP TO '{path}'"),
        ]
    };
    for statement in copies("backup/archive/1/00000001") {
        assert!(client.error(&statement).await.message().ends_with("is in a data folder or a backup"), "{statement}");
    }
    assert!(client.error("SELECT * FROM 'backup/archive/*/*.parquet'").await.message().contains("a backup"));
    let (backup, other) = (server.files().join("backup"), TempDir::new().unwrap());
    for statement in copies(&backup.join("manifest").to_string_lossy()) {
        assert!(
            sql_on(other.path(), &[], &format!("CREATE OR REPLACE TABLE s (n INT); {statement}"))
                .unwrap_err()
                .contains("a backup")
        );
    }
    client.run("SET default_transaction_read_only = on").await;
    for statement in copies("new") {
        assert_eq!(client.error(&statement).await.code().code(), "25006", "{statement}");
    }
    assert_eq!(server.files().read_dir().unwrap().count(), 1);
    assert_eq!(sql_on(&backup, &[], "SELECT k FROM q").unwrap(), "k\na\n");
}

/// Their command lines are run here with the same folders, below a root of the test's own.
#[tokio::test]
async fn the_dockerfile_and_the_unit_can_take_a_backup() {
    for file in ["Dockerfile", "reprise.service"] {
        let text = std::fs::read_to_string(crate::support::project(file)).unwrap().replace(['"', ','], " ");
        let words = Vec::from_iter(text.split_whitespace());
        let folder_of = |flag| words[words.iter().rposition(|word| *word == flag).unwrap() + 1].trim_start_matches('/');
        let root = TempDir::new().unwrap();
        std::fs::create_dir_all(root.path().join(folder_of("--import-dir"))).unwrap();
        let backup = root.path().join(folder_of("--import-dir")).join("backup");
        let server =
            Server::launch(root, &["--data", folder_of("--data"), "--import-dir", folder_of("--import-dir")], &[]);
        server.connect().await.run(SETUP).await;
        assert_eq!(sql_on(&backup, &[], "SELECT k FROM q").unwrap(), "k\na\n");
    }
}
