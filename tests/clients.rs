//! Real clients, each with its default settings. Their programs are in `clients/`, and all take the same steps.

use std::process::Command;

use crate::support::{Server, project};

const PASSWORD: &str = "correct horse";

/// They find the server by libpq's variables. Their own zone is not UTC, as a user's seldom is.
fn command(program: &str, server: &Server) -> Command {
    let mut command = Command::new(program);
    command.current_dir(project("tests/clients")).env("TZ", "America/New_York");
    command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "test"), ("PGDATABASE", "test"), ("PGPASSWORD", PASSWORD)]);
    command.env("PGPORT", server.port.to_string());
    command
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn passes(program: &str, arguments: &[&str], uses_tls: bool) {
    let server = Server::with_password(PASSWORD, uses_tls);
    assert_eq!(printed(command(program, &server).args(arguments)), "passed\n");
}

#[test]
#[ignore = "needs Python with psycopg"]
fn psycopg() {
    passes("python3", &["with_psycopg.py"], true);
}

#[test]
#[ignore = "needs Python with asyncpg"]
fn asyncpg() {
    passes("python3", &["with_asyncpg.py"], true);
}

#[test]
#[ignore = "needs Python with SQLAlchemy, psycopg and pandas"]
fn sqlalchemy_and_pandas() {
    passes("python3", &["with_sqlalchemy.py"], true);
}

#[test]
#[ignore = "needs Java, and Debian's libpostgresql-jdbc-java"]
fn jdbc() {
    passes("java", &["-cp", "/usr/share/java/postgresql.jar", "WithJdbc.java"], true);
}

#[test]
#[ignore = "needs node, with pg in NODE_PATH"]
fn node() {
    passes("node", &["with_node.js"], false);
}

#[test]
#[ignore = "needs psql"]
fn psql() {
    let server = Server::with_password(PASSWORD, true);
    let mut psql = command("psql", &server);
    psql.args(["-X", "-q", "-v", "ON_ERROR_STOP=1", "-f", "with_psql.sql"]).env("PGCHANNELBINDING", "require");
    // The columns of \l depend on psql's version.
    let (shown, expected) =
        (printed(&mut psql), std::fs::read_to_string(project("tests/clients/with_psql.out")).unwrap());
    assert_eq!(Vec::from_iter(shown.lines().map(str::trim_end)), Vec::from_iter(expected.lines()));
    assert!(printed(command("psql", &server).args(["-X", "-At", "-c", r"\l"])).starts_with("reprise|reprise|UTF8|"));

    let mut interrupted = command("timeout", &server);
    let output = interrupted.args(["--signal=INT", "3", "psql", "-X", "-c", "SUBSCRIBE ticks"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("canceling statement due to user request"));
}
