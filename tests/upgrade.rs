//! Continuous queries that were stopped in mid-run by a release in which expressions had other types.

use itertools::Itertools;
use regex::{Captures, Regex};
use tempfile::TempDir;

use crate::support::{copy_folder, project, sql_on};

fn script(name: &str) -> String {
    std::fs::read_to_string(project(&format!("tests/formats/5-types/{name}.sql"))).unwrap()
}

fn old_folder() -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_folder(&project("tests/formats/5-types/data"), copy.path());
    copy
}

/// The name and the text of each query.
fn queries() -> Vec<[String; 2]> {
    let definition = Regex::new(r"CREATE CONTINUOUS QUERY (\w+) FROM START AS ([^;]+);").unwrap();
    definition.captures_iter(&script("create")).map(|found| found.extract().1.map(String::from)).collect()
}

/// The sorted rows of each query. Numbers are rounded, since a stored column keeps its type and so its places.
fn results(folder: &TempDir, before: &str, select: impl Fn(&str, &str) -> String) -> Vec<Vec<String>> {
    let selects =
        queries().iter().map(|[name, text]| format!("SELECT '{name}' AS next_query; {};", select(name, text))).join("");
    let csv = sql_on(folder.path(), &[], &format!("{before} {selects}")).unwrap();
    let round = |number: &Captures<'_>| ((number[0].parse::<f64>().unwrap() * 1e4 + 0.01).round() / 1e4).to_string();
    let rounded = Regex::new(r"\d+\.\d+").unwrap().replace_all(&csv, round).into_owned();
    // A column of durations keeps the length of an interval, and not how much of it was days.
    let in_hours =
        |parts: &Captures<'_>| format!("{}:", parts[1].parse::<u32>().unwrap() * 24 + parts[2].parse::<u32>().unwrap());
    let rounded = Regex::new(r"(\d+) days? (\d+):").unwrap().replace_all(&rounded, in_hours);
    rounded.split("next_query").skip(1).map(|rows| rows.lines().map(String::from).sorted().collect()).collect()
}

fn assert_agrees_with_backtest(folder: &TempDir, before: &str, names: impl Fn(&str) -> bool) {
    let with_all_rows = script("create").replace("WITH (retention = '1 hour')", "") + &script("resume");
    let backtests = results(&TempDir::new().unwrap(), &with_all_rows, |_, text| text.into());
    let stored = results(folder, before, |name, _| format!("SELECT * FROM {name}"));
    for ([name, _], stored, backtest) in itertools::izip!(queries(), stored, backtests).filter(|it| names(&it.0[0])) {
        assert_eq!(stored, backtest, "{name}");
    }
    assert_eq!(
        sql_on(folder.path(), &[], "SELECT name, error FROM reprise.queries WHERE error IS NOT NULL").unwrap(),
        "name,error\n"
    );
}

#[test]
fn each_query_goes_on_from_its_snapshot() {
    assert_agrees_with_backtest(&old_folder(), &script("resume"), |_| true);
}

#[test]
fn a_converted_snapshot_is_saved_in_the_present_format() {
    let folder = old_folder();
    sql_on(folder.path(), &[], "FLUSH; CHECKPOINT").unwrap();
    assert_agrees_with_backtest(&folder, &script("resume"), |_| true);
}

#[test]
fn a_query_can_be_replaced_by_its_own_text() {
    const SETTLE: &str = "ALTER STREAM quotes ADVANCE WATERMARK TO '2024-01-02 05:42:01';
                          ALTER STREAM trades ADVANCE WATERMARK TO '2024-01-02 05:50:01'; FLUSH;";
    let replace =
        |[name, text]: &[String; 2]| format!("CREATE OR REPLACE CONTINUOUS QUERY {name} FROM START AS {text};");
    let replaced = format!("{SETTLE} {} {}", queries().iter().map(replace).join(""), script("resume"));
    // The others need rows that retention has deleted.
    assert_agrees_with_backtest(&old_folder(), &replaced, |name| {
        ["literals", "charged", "rebuilt", "rebuilt_lately"].contains(&name)
    });
}
