//! The cases in `tests/conformance`, on every engine.

use std::io::Write;
use std::sync::Arc;

use parking_lot::Mutex;
use sqllogictest::{DefaultColumnType, QueryExpect, Record};

use crate::support::{Script, Server, project, project_files};

/// Runs every case with `setting`, and returns how many `engine` took, and how many there are.
async fn run_all(setting: &str, engine: &str) -> (usize, usize) {
    let server = Server::start();
    let (client, server, setup) =
        (server.connect().await, Arc::new(Mutex::new(server)), format!("SET reprise.engine = {setting}"));
    client.run(&setup).await;
    let (mut failures, mut taken, mut cases) = (Vec::new(), 0, 0);
    for path in project_files("tests/conformance/*.slt") {
        failures.extend(Script::run(&server, &setup, &path).await.err());
        for record in sqllogictest::parse_file::<DefaultColumnType>(&path).unwrap() {
            if let Record::Query { sql, expected: QueryExpect::Results { .. }, .. } = record {
                let plan = client.run(&format!("EXPLAIN {sql}")).await.concat();
                taken += usize::from(plan.contains(&format!("engine={engine}")));
                cases += 1;
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    // Not `println!`, which the test runner hides.
    _ = writeln!(std::io::stderr(), "the {engine} engine took {taken} of {cases} conformance cases");
    (taken, cases)
}

#[tokio::test]
async fn general_engine_passes_all() {
    let (taken, cases) = run_all("general", "general").await;
    assert_eq!(taken, cases);
}

#[tokio::test]
async fn backtracker_passes_those_that_it_takes() {
    let (taken, cases) = run_all("backtrack", "backtrack").await;
    assert!(taken > cases / 2);
}

#[tokio::test]
async fn table_passes_those_that_it_takes() {
    let (taken, cases) = run_all("auto", "table").await;
    assert!(taken > cases / 4);
}

#[tokio::test]
async fn correlations_pass_under_every_strategy() {
    let (server, path) = (Arc::new(Mutex::new(Server::start())), project("tests/conformance/correlation.slt"));
    for strategy in ["auto", "eager", "live_first", "archive_first"] {
        for cache in ["on", "off"] {
            let setup = format!("SET reprise.correlation = {strategy}; SET reprise.result_cache = {cache}");
            Script::run(&server, &setup, &path).await.unwrap_or_else(|error| panic!("{setup}\n{error}"));
        }
    }
}

#[tokio::test]
async fn every_error_has_a_state_and_a_position() {
    let server = Server::start();
    let client = server.connect().await;
    for record in sqllogictest::parse_file::<DefaultColumnType>(project("tests/conformance/errors.slt")).unwrap() {
        if let Record::Query { sql, expected: QueryExpect::Error(_), .. } = record {
            let error = client.error(&sql).await;
            assert!(error.position().is_some() && !error.code().code().starts_with("XX"), "{sql}\n{error:?}");
        }
    }
}

#[tokio::test]
async fn explain_shows_the_automaton_and_what_each_variable_accepted() {
    let server = Server::start();
    let query = "SELECT * FROM generate_series(1, 10) MATCH_RECOGNIZE (ORDER BY value MEASURES count(*) AS n PATTERN (A+ B) DEFINE A AS value > 3, B AS value < 0)";
    let plan = server.connect().await.run(&format!("EXPLAIN ANALYZE {query}")).await.concat();
    for part in
        ["engine=table", "automaton=[0: take A; 1: try 0 else 2; 2: take B; 3: accept]", "rows_accepted=[A=7, B=0]"]
    {
        assert!(plan.contains(part), "{part} is not in {plan}");
    }
}
