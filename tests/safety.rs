//! Passwords, TLS, and what a client cannot reach or see.

use std::os::unix::fs::symlink;
use std::sync::Arc;

use pgwire::tokio::tokio_rustls::rustls::pki_types::CertificateDer;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::support::{Server, reprise};

const PASSWORD: &str = "sésame-0451";

#[expect(deprecated, reason = "it picks the one provider that is built in")]
async fn log_in(server: &Server, options: &str) -> Result<tokio_postgres::Client, tokio_postgres::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(server.files().join("cert.pem")).unwrap()).unwrap();
    let tls =
        MakeRustlsConnect::new(ClientConfig::builder().with_root_certificates(Arc::new(roots)).with_no_client_auth());
    let dsn = format!("host=localhost hostaddr=127.0.0.1 port={} user=test {options}", server.port);
    let (client, connection) = tokio_postgres::connect(&dsn, tls).await?;
    tokio::spawn(connection);
    Ok(client)
}

#[tokio::test]
async fn only_the_password_lets_a_client_in() {
    for uses_tls in [false, true] {
        let server = Server::with_password(PASSWORD, uses_tls);
        let refusal = log_in(&server, "password=guess-7731").await.unwrap_err();
        assert_eq!(refusal.code(), Some(&SqlState::INVALID_PASSWORD));
        assert!(log_in(&server, "").await.is_err());
        let binding = if uses_tls { "require" } else { "disable" };
        let client = log_in(&server, &format!("password={PASSWORD} channel_binding={binding}")).await.unwrap();
        assert_eq!(client.query_one("SELECT current_user", &[]).await.unwrap().get::<_, &str>(0), "test");
        let log = server.log();
        assert!(
            log.contains("refused a connection") && !log.contains(PASSWORD) && !log.contains("guess-7731"),
            "{log}"
        );
    }
}

#[tokio::test]
async fn with_a_certificate_there_is_only_tls() {
    let server = Server::with_password(PASSWORD, true);
    let refusal = log_in(&server, &format!("password={PASSWORD} sslmode=disable")).await.unwrap_err();
    assert!(refusal.as_db_error().unwrap().message().contains("only connections with TLS"));

    let client = log_in(&server, &format!("password={PASSWORD}")).await.unwrap();
    for statement in ["SELECT * FROM read_csv('key.pem')", "COPY (SELECT 1) TO 'cert.pem' WITH (FORMAT csv)"] {
        assert_eq!(client.simple_query(statement).await.unwrap_err().code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));
    }

    let (folder, other) = (TempDir::new().unwrap(), Server::with_password(PASSWORD, false));
    for (trusted, works) in [(None, true), (Some(&server), true), (Some(&other), false)] {
        let (mut plot, dsn) = (reprise(), format!("host=localhost hostaddr=127.0.0.1 port={} user=u", server.port));
        plot.args(["plot", "--out", "p.svg", "-c", "SELECT 1, 2", "--dsn", &dsn]).current_dir(&folder);
        plot.env("PGPASSWORD", PASSWORD).envs(trusted.map(|it| ("PGSSLROOTCERT", it.files().join("cert.pem"))));
        assert_eq!(plot.output().unwrap().status.success(), works);
    }
}

#[test]
fn a_server_that_would_be_unsafe_does_not_start() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("bad.pem"), "not-a-key-5520").unwrap();
    for (password, flags, message) in [
        ("", &[][..], "REPRISE_PASSWORD is set, but it is empty"),
        ("x", &["--tls-cert", "bad.pem"], "--tls-key"),
        ("x", &["--tls-cert", "bad.pem", "--tls-key", "bad.pem"], "--tls-cert has no certificate"),
    ] {
        let mut serve = reprise();
        serve
            .args(["serve", "--listen", "127.0.0.1:0"])
            .args(flags)
            .env("REPRISE_PASSWORD", password)
            .current_dir(&folder);
        let error = String::from_utf8(serve.output().unwrap().stderr).unwrap();
        assert!(error.contains(message) && !error.contains("5520"), "{error}");
    }
}

#[tokio::test]
async fn clients_reach_only_the_import_folder() {
    let server = Server::start();
    let (client, files) = (server.connect().await, server.files());
    for folder in ["hidden", "deep/k=1", "../outside"] {
        std::fs::create_dir_all(files.join(folder)).unwrap();
    }
    for (file, text) in [("in.csv", 1), ("hidden/in.csv", 1), ("deep/in.csv", 1), ("../outside/out.csv", 2)] {
        std::fs::write(files.join(file), format!("n\n{text}\n")).unwrap();
    }
    for link in ["link.csv", "hidden/_link.csv", "deep/k=1/link.csv"] {
        symlink(files.join("../outside/out.csv"), files.join(link)).unwrap();
    }
    symlink("../outside", files.join("door")).unwrap();
    symlink("../outside/new.csv", files.join("dangling.csv")).unwrap();
    assert_eq!(
        client.run("CREATE TABLE t (n INT); COPY t FROM 'in.csv' CSV HEADER; SELECT * FROM t, 'in.csv'").await,
        ["1 1"]
    );
    let absolute = format!("SELECT * FROM '{}'", files.join("../outside/out.csv").canonicalize().unwrap().display());
    for sql in [
        "SELECT * FROM '../outside/out.csv'",
        &absolute,
        "SELECT * FROM 'link.csv'",
        "SELECT * FROM read_csv('door/out.csv')",
        "SELECT * FROM '*.csv'",
        "SELECT * FROM 'd*/../../outside/out.csv'",
        "CREATE VIEW v AS SELECT * FROM 'door/'",
        "COPY t FROM '../outside/out.csv' CSV HEADER",
        "COPY t TO '../new.csv' CSV",
        "COPY t TO 'dangling.csv' CSV",
        "COPY t TO 'door/new.parquet'",
        "EXPLAIN ANALYZE COPY t TO '../new.parquet'",
        "BACKUP TO 'door/backup'",
        "CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '../outside/out.csv'",
        "CREATE EXTERNAL TABLE e STORED AS CSV LOCATION 'hidden/'",
        "CREATE EXTERNAL TABLE e STORED AS CSV LOCATION 'deep/*.csv'",
    ] {
        assert!(client.error(sql).await.message().contains("outside the server's --import-dir"), "{sql}");
    }
    client.run("CREATE VIEW v AS SELECT * FROM 'in.csv'").await;
    std::fs::rename(files.join("link.csv"), files.join("in.csv")).unwrap();
    assert!(client.error("SELECT * FROM v").await.message().contains("outside the server's --import-dir"));
    assert_eq!(files.join("../outside").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn no_address_is_reached_and_no_secret_shown() {
    let (server, listener) =
        (Server::with_password(PASSWORD, false), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let client = log_in(&server, &format!("password={PASSWORD}")).await.unwrap();
    let address = format!("'http://me:hush-2209@{}/a.csv'", listener.local_addr().unwrap());
    for sql in ["SELECT * FROM @", "COPY (SELECT 1) TO @", "CREATE EXTERNAL TABLE e STORED AS CSV LOCATION @"] {
        let error = client.simple_query(&sql.replace('@', &address)).await.unwrap_err();
        assert_eq!(
            error.as_db_error().unwrap().message(),
            "'http://…' is not a local path, and only local files can be used"
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    let own = client.query_one("SELECT statement AS secret, 'hush-2209' FROM reprise.statements", &[]).await.unwrap();
    assert_eq!(own.get::<_, &str>(0), "SELECT statement AS secret, …");
    assert!(server.log().contains("COPY (SELECT 1) TO …") && !server.log().contains("hush-2209"));
}

#[tokio::test]
async fn a_data_folder_among_the_files_can_be_neither_read_nor_written() {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir_all(folder.path().join("files/db")).unwrap();
    symlink("files/db", folder.path().join("data")).unwrap();
    let server = Server::in_folder(folder, &[], None);
    let client = server.connect().await;
    client
        .run("CREATE STREAM s (day DATE, WATERMARK FOR day AS day); INSERT INTO s VALUES ('2026-01-01'); CHECKPOINT")
        .await;
    client.run("CREATE TABLE t (line TEXT); COPY (SELECT 1 AS n) TO 'own.parquet'").await;
    assert_eq!(client.run("SELECT * FROM '**/*.parquet'").await, ["1"]);
    for sql in [
        "COPY (SELECT 1) TO 'db/lock' CSV",
        "COPY (SELECT 1) TO 'db/a.parquet'",
        "BACKUP TO 'db/b'",
        "SELECT * FROM 'db/archive/*/*.parquet'",
        "SELECT * FROM read_csv('db/manifest')",
        "COPY t FROM 'db/manifest'",
        "CREATE EXTERNAL TABLE e STORED AS CSV LOCATION 'db/log/'",
    ] {
        assert!(server.connect().await.error(sql).await.message().contains("is in a data folder or a backup"), "{sql}");
    }
}

#[tokio::test]
async fn the_data_folder_is_private_and_the_log_has_no_values() {
    use std::os::unix::fs::PermissionsExt;
    let server = Server::with_environment(&[], &[("TZ", "UTC")]);
    let client = server.connect().await;
    client
        .run(
            "CREATE STREAM s (day DATE, card TEXT, WATERMARK FOR day AS day); CREATE CONTINUOUS QUERY q AS SELECT card::INT AS n FROM s;
             INSERT INTO s VALUES ('2026-01-01', 'card-4111'); FLUSH; BACKUP TO 'backup'",
        )
        .await;
    for statement in
        ["SELECT 'card-4111'::INT", "SELECT card-4111 FROM", "INSERT INTO s VALUES ('2020-01-01', 'card-4111')"]
    {
        client.error(statement).await;
    }
    assert!(server.log().contains("22P02") && !server.log().contains("4111"), "{}", server.log());
    for entry in
        [server.data(), server.files().join("backup")].into_iter().flat_map(walkdir::WalkDir::new).map(Result::unwrap)
    {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", entry.path().display());
    }
}
