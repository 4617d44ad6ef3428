//! `reprise plot`.

use crate::support::{Server, reprise};

/// Returns the picture, or else the error.
fn plot(query: &str, flags: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let output =
        reprise().args(["plot", "--out", "out.svg", "-c", query]).args(flags).current_dir(&folder).output().unwrap();
    match output.status.success() {
        true => Ok(std::fs::read_to_string(folder.path().join("out.svg")).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn texts(picture: &str) -> Vec<&str> {
    picture.split("</text>").filter_map(|part| Some(part.rsplit_once('>')?.1.trim())).collect()
}

#[test]
fn a_million_points_make_a_small_picture_that_keeps_its_spike() {
    let query = "SELECT to_timestamp_millis(value * 50) AS ts, CASE value WHEN 654321 THEN 90 ELSE value % 7 END AS \"a<b\" FROM range(1000000)";
    let spans = "SELECT to_timestamp(value), to_timestamp(value + 1), CASE WHEN value < 100 THEN 'early' ELSE 'late' END FROM range(0, 40000, 2)";
    let picture = plot(query, &["--spans", spans]).unwrap();
    assert!(picture.len() < 200_000, "{} bytes", picture.len());
    for text in ["a&lt;b", "early (50)", "late (19950)", "80", "02:00", "ts, 1970-01-01"] {
        assert!(texts(&picture).contains(&text), "{text} is not among {:?}", texts(&picture));
    }
    let line = picture
        .lines()
        .filter(|line| line.contains("#0072B2") && line.contains("points"))
        .max_by_key(|line| line.len())
        .unwrap();
    let heights = line
        .split("points=\"")
        .nth(1)
        .unwrap()
        .split(' ')
        .filter_map(|point| point.split_once(',')?.1.parse::<i32>().ok());
    assert_eq!(heights.filter(|&y| y < 200).count(), 1);
}

#[tokio::test]
async fn a_server_gives_the_same_picture() {
    let query = "SELECT * FROM (VALUES (DATE '2020-03-01', 1.5::DECIMAL(4, 2), 3), (DATE '2019-01-01', 2, NULL), (DATE '2024-06-01', 4, 1)) AS t (day, a, b); -- end";
    let (server, spans) = (Server::start(), "SELECT TIMESTAMP '2020-01-01', NULL");
    let local = plot(query, &["--spans", spans]).unwrap();
    assert!(["2020", "2024", "matches (1)"].iter().all(|text| texts(&local).contains(text)), "{:?}", texts(&local));
    assert_eq!(
        plot(query, &["--spans", spans, "--dsn", &format!("postgresql://127.0.0.1:{}", server.port)]).unwrap(),
        local
    );
}

#[test]
fn what_cannot_be_drawn_is_refused() {
    for (query, spans, message) in [
        ("SELECT now()", "SELECT 1, 2", "two columns at least"),
        ("SELECT now(), 'x' AS name", "SELECT 1, 2", "name is text, and only numbers can be drawn"),
        ("SELECT now(), 1 WHERE false", "SELECT 1, 2", "no values to draw"),
        ("SELECT now(), 1", "SELECT 1 AS a, 2", "--spans: a is integer, not a timestamp or a date"),
        ("CREATE TABLE t (n INT)", "SELECT 1, 2", "must end with a query"),
    ] {
        let error = plot(query, &["--spans", spans]).unwrap_err();
        assert!(error.contains(message), "{query}: {error}");
    }
}
