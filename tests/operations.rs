//! Metrics, the health check, running statements, and the command line's aids.

use std::io::{Read, Write};
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::support::{Server, reprise};

fn request(server: &Server, line: &str) -> String {
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", server.metrics_port.unwrap())).unwrap();
    write!(socket, "{line} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[tokio::test]
async fn metrics_follow_streams_and_queries_of_any_name() {
    let server = Server::with(&["--metrics-listen", "127.0.0.1:0"]);
    let (client, name) = (server.connect().await, "\"../a\"\"} 1\n\\\"");
    client.run(&format!("CREATE STREAM {name} (ts TIMESTAMP, WATERMARK FOR ts AS ts)")).await;
    client.run(&format!("CREATE CONTINUOUS QUERY q AS SELECT * FROM {name}")).await;
    client
        .run(&format!("INSERT INTO {name} VALUES ('1970-01-01 00:01'), ('1970-01-01 00:02'); FLUSH; CHECKPOINT"))
        .await;
    client.error("SELECT nope").await;
    let page = request(&server, "GET /metrics");
    for line in [
        "HTTP/1.1 200 OK",
        "# TYPE reprise_stream_rows_total counter",
        r#"reprise_stream_rows_total{stream="../a\"} 1\n\\"} 2"#,
        r#"reprise_query_watermark_seconds{query="q"} 120"#,
        r#"reprise_query_state{query="q",state="running"} 1"#,
        "reprise_connections 1",
        "reprise_statements_total 6",
        "reprise_errors_total 1",
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line}\n{page}");
    }
    assert_eq!(server.data().parent().unwrap().read_dir().unwrap().count(), 2);
    for (line, status) in [("GET /health", "200"), ("GET /../data", "404"), ("POST /metrics", "405"), ("\u{1}", "400")]
    {
        assert_eq!(&request(&server, line)[9..12], status, "{line}");
    }
}

#[tokio::test]
async fn a_running_statement_is_listed_and_can_be_cancelled_from_elsewhere() {
    let server = Server::start();
    let (busy, other) = (server.connect().await, server.connect().await);
    busy.run("SET application_name = busy; CREATE STREAM s (ts TIMESTAMP, WATERMARK FOR ts AS ts)").await;
    let cancel =
        "SELECT user_name, statement, pg_cancel_backend(pid) FROM reprise.statements WHERE application_name = 'busy'";
    let cancelling = async {
        loop {
            match other.run(cancel).await {
                rows if rows.is_empty() => tokio::time::sleep(Duration::from_millis(20)).await,
                rows => break rows,
            }
        }
    };
    let (error, rows) = tokio::join!(busy.error("SUBSCRIBE s"), cancelling);
    assert_eq!((error.code(), &rows[..]), (&SqlState::QUERY_CANCELED, &["test SUBSCRIBE s t".to_owned()][..]));
    assert!(other.run(cancel).await.is_empty());
}

#[test]
fn shells_get_completions() {
    for shell in ["bash", "zsh", "fish"] {
        let script = reprise().args(["completions", shell]).output().unwrap().stdout;
        assert!(String::from_utf8(script).unwrap().contains("metrics-listen"), "{shell}");
    }
}

#[test]
#[ignore = "needs script, from util-linux, for a terminal"]
fn progress_shows_only_on_a_terminal() {
    let slow = "SET statement_timeout = 1500; SELECT sum(value) FROM generate_series(1, 1000000000000)";
    let piped = reprise().args(["sql", "-c", slow]).output().unwrap().stderr;
    assert_eq!(String::from_utf8(piped).unwrap(), "ERROR:  canceling statement due to statement timeout\n");
    let command = format!("'{}' sql -c '{slow}'", env!("CARGO_BIN_EXE_reprise"));
    let mut terminal = std::process::Command::new("script");
    let shown = terminal.args(["-qc", &command, "/dev/null"]).env("TERM", "xterm").output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&shown).contains("running, 1s so far"));
}

#[tokio::test]
async fn the_socket_of_a_client_is_kept_alive() {
    let server = Server::start();
    let _client = server.connect().await;
    // By the kernel's proc_net_tcp.rst: the local address, the state, and the timer that is pending.
    let has_timer = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        fields[1].ends_with(&format!(":{:04X}", server.port)) && fields[3] == "01" && fields[5].starts_with("02:")
    };
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert!(std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(has_timer));
}

#[test]
fn a_slow_or_oversized_request_is_cut_off() {
    let server = Server::with(&["--metrics-listen", "127.0.0.1:0", "--login-timeout", "1"]);
    for (sent, status) in [(String::new(), ""), ("x".repeat(20_000), "HTTP/1.1 431")] {
        let mut socket = std::net::TcpStream::connect(("127.0.0.1", server.metrics_port.unwrap())).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.write_all(format!("GET /health HTTP/1.1\r\nCookie: {sent}").as_bytes()).unwrap();
        let mut response = [0; 12];
        let length = socket.read(&mut response).unwrap();
        assert_eq!(&response[..length], status.as_bytes());
    }
    assert!(request(&server, "HEAD /health").ends_with("\r\n\r\n"));
}
