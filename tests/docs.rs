//! Runs the examples in the README and in `docs/`.
//!
//! The `sql` blocks of a page run in order, on a new server. A `text` block straight after one has the
//! rows that it must give. The commands of its `sh` blocks run too, and reach that server if they name one.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;
use tempfile::TempDir;
use tokio_postgres::SimpleQueryMessage;

use crate::support::{Client, Server, Worker, project, project_files};

struct Block {
    language: String,
    code: String,
    follows_block: bool,
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = [project("README.md"), project("sql/README.md")].into_iter().chain(project_files("docs/*.md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

fn blocks(page: &str) -> Vec<Block> {
    let parts = page.split("```").tuples().map(|(before, inside)| (before, inside.split_once('\n').unwrap()));
    parts
        .map(|(before, (language, code))| Block {
            language: language.into(),
            code: code.into(),
            follows_block: before == "\n",
        })
        .collect()
}

/// Statement by statement, as psql would send them. Returns the last result, with its column names.
async fn run(client: &Client, code: &str) -> Vec<Vec<String>> {
    let mut table = Vec::new();
    for statement in code.split_inclusive(";\n") {
        for message in client.simple_query(statement).await.unwrap_or_else(|error| panic!("{statement}\n{error:?}")) {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    table = vec![columns.iter().map(|column| column.name().into()).collect()]
                }
                SimpleQueryMessage::Row(row) => {
                    table.push((0..row.len()).map(|at| row.get(at).unwrap_or_default().into()).collect())
                }
                _ => {}
            }
        }
    }
    table
}

/// The tests of their subjects run these, as they need more than a server.
const PAGES_WITH_SERVICES: [&str; 2] = ["kafka.md", "object-storage.md"];

#[tokio::test]
async fn examples_give_what_is_shown() {
    for (path, page) in pages().filter(|(path, _)| !PAGES_WITH_SERVICES.iter().any(|name| path.ends_with(name))) {
        let workers =
            Vec::from_iter((0..if path.ends_with("cluster.md") { 2 } else { 0 }).map(|_| Worker::start(&[], &[])));
        let server = match Worker::list(&workers) {
            list if !list.is_empty() => Server::with(&["--demo", "--workers", &list]),
            _ => Server::with(if page.contains("serve --demo") { &["--demo"] } else { &[] }),
        };
        run_page(&path, &page, &server, &[]).await;
    }
}

pub async fn run_page(path: &Path, page: &str, server: &Server, environment: &[(&str, &str)]) {
    let (client, mut result) = (server.connect().await, Vec::new());
    for block in blocks(page) {
        if block.language == "sql" {
            result = run(&client, &block.code).await;
        } else if block.language == "sh" {
            commands(&block.code.replace(":5433", &format!(":{}", server.port)))
                .for_each(|it| run_command(&it, environment));
        } else if block.follows_block {
            let rows = block.code.lines().filter(|line| !line.starts_with('-'));
            let shown = rows.map(|line| line.split('|').map(|cell| cell.trim().to_owned()).collect_vec()).collect_vec();
            assert_eq!(result, shown, "{}", path.display());
        }
    }
}

/// An indented line belongs to the command before it.
fn commands(script: &str) -> impl Iterator<Item = String> {
    // Other tests run these, or are run by them.
    const ELSEWHERE: [&str; 4] = ["cargo run -- demo", "cargo test", "cargo bench", "psql "];
    let commands = script.lines().map(String::from).coalesce(|command, line| match line.starts_with(' ') {
        true => Ok(format!("{command}\n{line}")),
        false => Err((command, line)),
    });
    commands.filter(|command| !ELSEWHERE.iter().any(|known| command.contains(known)))
}

fn run_command(command: &str, environment: &[(&str, &str)]) {
    let arguments = command
        .strip_prefix("reprise ")
        .or(command.strip_prefix("cargo run -- "))
        .unwrap_or_else(|| panic!("untested: {command}"));
    let (folder, serves) = (TempDir::new().unwrap(), arguments.starts_with("serve") || arguments.starts_with("worker"));
    let script = format!("exec \"$0\" {arguments} {}", if serves { "--listen 127.0.0.1:0" } else { "" });
    let mut shell = Command::new("sh");
    let mut process = shell
        .args(["-c", &script, env!("CARGO_BIN_EXE_reprise")])
        .current_dir(&folder)
        .envs(environment.iter().copied())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = BufReader::new(process.stdout.take().unwrap()).lines();
    if serves {
        assert!(printed.next().unwrap().unwrap().starts_with("listening on"), "{command}");
        Command::new("kill").arg(process.id().to_string()).status().unwrap();
    }
    printed.for_each(drop);
    assert!(process.wait().unwrap().success(), "{command}");
    if let Ok(picture) = std::fs::read(folder.path().join("plot.svg")) {
        assert!(picture == std::fs::read(project("docs/plot.svg")).unwrap(), "docs/plot.svg is not that of {command}");
    }
}

#[test]
fn links_lead_somewhere() {
    for (path, page) in pages() {
        let targets = page
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|target| !target.starts_with("http"));
        for (file, anchor) in targets.map(|target| target.split_once('#').unwrap_or((target, ""))) {
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap_or(Path::new("")).join(file) };
            assert!(target.exists(), "{}: {file}", path.display());
            let slug = |heading: &str| {
                heading.trim_start_matches('#').trim().to_lowercase().replace('`', "").replace(' ', "-")
            };
            let has_anchor = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || has_anchor(), "{}: {file}#{anchor}", path.display());
        }
    }
}

#[test]
#[ignore = "needs the drivers, as the tests in clients.rs do"]
fn programs_run() {
    let page = std::fs::read_to_string(project("docs/clients.md")).unwrap();
    let (server, folder) = (Server::with(&["--demo"]), TempDir::new().unwrap());
    for Block { language, code, .. } in blocks(&page) {
        let (command, file) = match language.as_str() {
            "python" => ("python3", "example.py"),
            "js" => ("node", "example.js"),
            "java" => ("java", "Example.java"),
            _ => continue,
        };
        std::fs::write(folder.path().join(file), code.replace(":5433", &format!(":{}", server.port))).unwrap();
        let mut program = Command::new(command);
        program.arg(file).current_dir(&folder).env("CLASSPATH", "/usr/share/java/postgresql.jar");
        let output = program
            .envs([("PGHOST", "127.0.0.1"), ("PGUSER", "me"), ("PGPORT", &server.port.to_string())])
            .output()
            .unwrap();
        assert!(
            output.status.success() && !output.stdout.is_empty(),
            "{code}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

/// The page ends by closing its stream, so the client exits once it has every alert.
#[tokio::test]
#[ignore = "needs the drivers, as the tests in clients.rs do"]
async fn the_alert_client_resumes() {
    let path = project("docs/live-alerts.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (server, folder) = (Server::start(), TempDir::new().unwrap());
    run_page(&path, &page, &server, &[]).await;

    let program = blocks(&page).into_iter().find(|block| block.language == "python").unwrap().code;
    let program = program.replace(":5433", &format!(":{}", server.port));
    let printed = || {
        let output = Command::new("python3").args(["-c", &program]).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let first = "Alert 1: failed logins on ada, from 192.0.2.8\n";
    let second = "Alert 2: failed logins on eve, from 192.0.2.5\n";
    assert_eq!(printed(), format!("{first}{second}"));
    assert_eq!(printed(), "");

    std::fs::write(folder.path().join("break_ins.position"), "1").unwrap();
    assert_eq!(printed(), second);
}
