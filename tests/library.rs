//! The public Rust API.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reprise::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampSecondArray};
use reprise::arrow::datatypes::{DataType, Int64Type};
use reprise::arrow::util::display::array_value_to_string;
use reprise::{Builder, Database, Session};

const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP, n INT, note TEXT DEFAULT 'none', WATERMARK FOR ts AS ts)";

/// `digits` shows the order in which it is given its rows.
fn with_functions(folder: &Path) -> Builder {
    Database::builder()
        .folder(folder)
        .scalar_function("twice", &[DataType::Int64], DataType::Int64, |columns| {
            Ok(Arc::new(columns[0].as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| 2 * n)))
        })
        .aggregate_function("digits", &[DataType::Int64], DataType::Utf8, |columns| {
            let digits: String =
                columns[0].as_primitive::<Int64Type>().iter().flatten().map(|n| n.to_string()).collect();
            Ok(Arc::new(StringArray::from(vec![digits])))
        })
}

/// Row n is at second n.
fn numbers(values: std::ops::RangeInclusive<i64>) -> RecordBatch {
    let times: ArrayRef = Arc::new(TimestampSecondArray::from_iter_values(values.clone()));
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(values)) as ArrayRef), ("ts", times)])
        .unwrap()
}

fn column(session: &mut Session, sql: &str) -> Vec<String> {
    let batches = session.execute(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|row| array_value_to_string(batch.column(0), row).unwrap()))
        .collect()
}

#[test]
fn own_functions_work_everywhere_and_across_a_restart() {
    let queries: [(&str, &[&str]); 5] = [
        (
            "SELECT * FROM s MATCH_RECOGNIZE (ORDER BY ts MEASURES digits(twice(n)) AS d PATTERN (A+ B)
             DEFINE A AS twice(n) < 10, B AS digits(A.n) = '1234')",
            &["246810"],
        ),
        ("SELECT digits(n) FROM TUMBLE(s, ts, INTERVAL '5' SECOND) GROUP BY window_start, window_end", &["1234", "56"]),
        (
            "SELECT digits(twice(n)) FROM SESSION(s, ts, INTERVAL '5' SECOND) GROUP BY window_start, window_end",
            &["24681012"],
        ),
        ("SELECT digits(n) OVER (ORDER BY ts ROWS 2 PRECEDING) FROM s", &["1", "12", "123", "234", "345", "456"]),
        ("SELECT digits(n) OVER (ORDER BY ts) FROM s", &["1", "12", "123", "1234", "12345", "123456"]),
    ];
    let folder = tempfile::tempdir().unwrap();
    let mut session = with_functions(folder.path()).open().unwrap().session();
    session.execute(STREAM).unwrap();
    for (number, (query, _)) in queries.iter().enumerate() {
        session.execute(&format!("CREATE CONTINUOUS QUERY q{number} AS {query}")).unwrap();
    }
    session.append("s", &numbers(1..=3)).unwrap();
    session.execute("FLUSH; CHECKPOINT").unwrap();
    drop(session);

    let mut session = Database::open(folder.path()).unwrap().session();
    session.append("s", &numbers(4..=4)).unwrap();
    let errors = column(&mut session, "FLUSH; SELECT error FROM reprise.queries WHERE state = 'failed'");
    assert!(
        errors.len() == queries.len() && errors.iter().all(|error| error.contains("digits") || error.contains("twice")),
        "{errors:?}"
    );
    drop(session);

    let mut session = with_functions(folder.path()).open().unwrap().session();
    session.append("s", &numbers(5..=6)).unwrap();
    session.execute("ALTER STREAM s CLOSE").unwrap();
    for (number, (query, expected)) in queries.iter().enumerate() {
        let live =
            column(&mut session, &format!("ALTER CONTINUOUS QUERY q{number} RESUME; FLUSH; SELECT * FROM q{number}"));
        assert_eq!(live, *expected, "{query}");
        assert_eq!(column(&mut session, query), *expected, "{query}");
    }
    assert_eq!(column(&mut session, "SELECT digits(n) FROM s"), ["123456"]);
}

#[test]
fn a_faulty_function_fails_only_its_query() {
    let takes = [DataType::Int64];
    let builder = Database::builder()
        .scalar_function("refuses", &takes, DataType::Int64, |_| Err("no thanks".into()))
        .scalar_function("panics", &takes, DataType::Int64, |_| panic!("on purpose"))
        .scalar_function("mistyped", &takes, DataType::Utf8, |columns| Ok(columns[0].clone()))
        .aggregate_function("too_many", &takes, DataType::Int64, |columns| Ok(columns[0].clone()));
    let mut session = builder.open().unwrap().session();
    for (name, fault) in [
        ("refuses", "failed: no thanks"),
        ("panics", "panicked"),
        ("mistyped", "gave the type"),
        ("too_many", "gave 2 values"),
    ] {
        let error = session.execute(&format!("SELECT {name}(n) FROM (VALUES (1), (2)) AS t (n)")).unwrap_err();
        assert!(error.message().contains(&format!("function {name} {fault}")), "{error}");
    }
    assert_eq!(column(&mut session, "SELECT 1"), ["1"]);
    let taken = Database::builder().scalar_function("ABS", &takes, DataType::Int64, |columns| Ok(columns[0].clone()));
    assert_eq!(taken.open().unwrap_err().message(), "there is a function named abs already");
}

/// In a task, where a runtime that blocked carelessly would panic.
#[tokio::test]
async fn it_appends_and_subscribes() {
    let database = Database::in_memory().unwrap();
    let mut session = database.session();
    session.execute(STREAM).unwrap();
    let mut rows = session.subscribe("SUBSCRIBE s").unwrap();
    assert_eq!(rows.next_within(Duration::from_millis(10)).unwrap().unwrap().num_rows(), 0);

    std::thread::spawn(move || database.session().append("s", &numbers(5..=6)).unwrap());
    let batch = rows.next().unwrap().unwrap();
    assert_eq!(batch["note"].as_string::<i32>(), &StringArray::from(vec!["none", "none"]));

    session.append("s", &numbers(1..=1)).unwrap();
    assert!(matches!(session.notices(), [late] if late.is_warning() && late.message().starts_with("1 late row")));
    session.execute("BEGIN").unwrap();
    session.append("s", &numbers(7..=7)).unwrap();
    assert_eq!(session.append("nowhere", &numbers(7..=7)).unwrap_err().sqlstate(), "42P01");
    assert_eq!(session.append("s", &numbers(8..=8)).unwrap_err().sqlstate(), "25P02");
    assert_eq!(column(&mut session, "ROLLBACK; ALTER STREAM s CLOSE; SELECT count(*) FROM s"), ["3"]);
    assert_eq!(rows.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 1);

    assert_eq!(session.execute("SUBSCRIBE s").unwrap_err().hint(), Some("Call subscribe, not execute."));
    assert_eq!(session.execute("SELECT n FROM s WHERE false").unwrap()[0].schema().field(0).name(), "n");
}

#[test]
fn a_folder_is_free_once_its_last_user_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let rows = Database::open(folder.path()).unwrap().session().subscribe(&format!("{STREAM}; SUBSCRIBE s")).unwrap();
    assert_eq!(Database::open(folder.path()).unwrap_err().sqlstate(), "55006");
    drop(rows);
    assert_eq!(column(&mut Database::open(folder.path()).unwrap().session(), "SELECT count(*) FROM s"), ["0"]);
}
