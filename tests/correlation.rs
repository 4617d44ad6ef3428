//! What lazy correlation saves, what it reads, and what the result cache holds.

use itertools::Itertools;

use crate::support::{Client, Server, project};

const COLUMNS: &str = "(ts TIMESTAMP, k TEXT, n BIGINT, WATERMARK FOR ts AS ts)";

/// A row each second, of ten keys in turn. Its `n` is its second.
fn rows(first: u64, last: u64) -> String {
    format!(
        "INSERT INTO s SELECT to_timestamp_seconds(value), 'k' || (value % 10), value FROM generate_series({first}, {last})"
    )
}

/// Each row that meets `condition`, with the next one of its key.
fn side(condition: &str) -> String {
    format!(
        "s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A.n AS n AFTER MATCH SKIP TO NEXT ROW PATTERN (A B) DEFINE A AS {condition})"
    )
}

fn pairs(left: &str, right: &str, recency: u64) -> String {
    let (left, right) = (side(left), side(right));
    format!(
        "SELECT live.n, past.n AS m FROM {left} AS live JOIN {right} AS past ON live.k = past.k RECENCY INTERVAL '{recency}' SECOND"
    )
}

fn count(query: &str) -> String {
    format!("SELECT count(*) FROM ({query})")
}

struct Plan(String);

impl Plan {
    async fn of(client: &Client, strategy: &str, query: &str) -> Self {
        Self(client.run(&format!("SET reprise.correlation = {strategy}; EXPLAIN ANALYZE {query}")).await.concat())
    }

    fn text(&self, name: &str) -> &str {
        let (_, rest) =
            self.0.split(&format!("{name}=")).collect_tuple().unwrap_or_else(|| panic!("{name}: {}", self.0));
        rest.split(',').next().unwrap()
    }

    fn numbers<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        names.map(|name| self.text(name).parse().unwrap())
    }
}

async fn with_rows(server: &Server, options: &str, last: u64) -> Client {
    let client = server.connect().await;
    client.run(&format!("CREATE STREAM s {COLUMNS} {options}; {}", rows(1, last))).await;
    client
}

#[tokio::test]
async fn the_rarer_pattern_drives_and_the_other_side_is_matched_only_near_it() {
    let server = Server::start();
    let client = with_rows(&server, "", 40_000).await;
    client.run("COPY s TO 's.parquet'; CREATE VIEW file AS SELECT * FROM 's.parquet'").await;
    for source in ["s", "file"] {
        for (left, right, strategy, lazy, full) in [
            ("n % 10000 = 5000", "true", "live_first", "right_rows_matched", "left_rows_matched"),
            ("true", "n % 10000 = 5000", "archive_first", "left_rows_matched", "right_rows_matched"),
        ] {
            let query = pairs(left, right, 100).replace("s MATCH", &format!("{source} MATCH"));
            assert_eq!(Plan::of(&client, "eager", &query).await.numbers([lazy, full]), [40_000, 40_000]);
            let plan = Plan::of(&client, "auto", &query).await;
            let [lazy, full] = plan.numbers([lazy, full]);
            assert!(plan.text("strategy") == strategy && (36..2_000).contains(&lazy) && full == 40_000, "{}", plan.0);
            assert_eq!(client.run(&count(&query)).await, ["36"]);
            let explained = client.run(&format!("EXPLAIN {query}")).await.concat();
            assert!(explained.contains(&format!("strategy={strategy}, reason=[a sample has ")), "{explained}");
        }
    }
}

#[tokio::test]
async fn a_strategy_that_cannot_be_exact_gives_way_and_says_why() {
    let server = Server::start();
    let (client, query) = (with_rows(&server, "", 100).await, pairs("true", "true", 20));
    for (strategy, old, new, reason) in [
        ("live_first", "TO NEXT ROW", "PAST LAST ROW", "the right pattern does not have AFTER MATCH SKIP TO NEXT ROW"),
        ("archive_first", "A.n AS", "MATCH_NUMBER() AS", "the left pattern uses MATCH_NUMBER()"),
        ("live_first", "(A B)", "(^ A B)", "the right pattern uses ^"),
        (
            "live_first",
            "live.k = past.k",
            "live.k < past.k",
            "ON does not equate each PARTITION BY column of the right side",
        ),
        ("live_first", "= past.k", "= upper(past.k)", "ON does not equate each PARTITION BY column of the right side"),
        ("archive_first", "JOIN", "LEFT JOIN", "a LEFT JOIN needs every left match"),
    ] {
        let (query, reason) = (query.replace(old, new), format!("{strategy} cannot be used, because {reason}"));
        let plan = Plan::of(&client, strategy, &query).await;
        assert!(plan.text("strategy") == "eager" && plan.0.contains(&reason), "{}", plan.0);
        let live = format!("CREATE OR REPLACE CONTINUOUS QUERY q AS {query}; {}; FLUSH", rows(100, 100));
        assert_eq!(
            client.run(&format!("{live}; SELECT strategy, strategy_reason FROM reprise.queries")).await,
            [format!("eager {reason}")]
        );
    }
}

#[tokio::test]
async fn keys_of_different_integer_types_are_probed() {
    let server = Server::start();
    let client = server.connect().await;
    for (name, kind, key) in [("wide", "BIGINT", "4294967297"), ("narrow", "INT", "2")] {
        let rows = format!(
            "('2020-01-01', 1, 1), ('2020-01-02', 1, 2), ('2020-01-03', 1, 3), ('2020-01-04', 1, 4), ('2020-01-04', {key}, 5), ('2020-01-05', {key}, 6)"
        );
        client
            .run(&format!("CREATE STREAM {name} {}; INSERT INTO {name} VALUES {rows}", COLUMNS.replace("TEXT", kind)))
            .await;
    }
    let query =
        pairs("true", "true", 1_000_000).replacen("s MATCH", "wide MATCH", 1).replacen("s MATCH", "narrow MATCH", 1);
    for strategy in ["live_first", "archive_first"] {
        assert_eq!(Plan::of(&client, strategy, &query).await.text("strategy"), strategy);
        assert_eq!(client.run(&format!("{query} ORDER BY 1, 2")).await, ["2 1", "3 1", "3 2"]);
    }
}

#[tokio::test]
async fn the_cache_is_shared_and_a_probe_computes_only_what_is_new() {
    const FIGURES: [&str; 3] = ["right_rows_matched", "cache_hits", "cache_misses"];
    let server = Server::start();
    let (first, second) = (with_rows(&server, "", 10_000).await, server.connect().await);
    let figures = async |client, query: String| Plan::of(client, "live_first", &query).await.numbers(FIGURES);
    assert_eq!(figures(&first, pairs("n = 5000", "n % 30 = 0", 1_000)).await, [100, 0, 1]);
    // Another left side, and other columns of the same matches.
    assert_eq!(figures(&second, count(&pairs("n IN (5000, -1)", "n % 30 = 0", 500))).await, [0, 1, 0]);
    let [further_back, ..] = figures(&second, pairs("n = 5000", "n % 30 = 0", 1_200)).await;
    let [further_on, ..] = figures(&second, pairs("n = 5100", "n % 30 = 0", 1_200)).await;
    assert!((20..30).contains(&further_back) && (10..15).contains(&further_on), "{further_back}, {further_on}");
    // That there is no match is remembered too.
    assert_eq!(figures(&first, pairs("n = 5000", "n < 0", 1_000)).await, [100, 0, 1]);
    assert_eq!(figures(&second, pairs("n = 5000", "n < 0", 1_000)).await, [0, 1, 0]);
    assert_eq!(
        first.run("SELECT hits, misses, entries > 0, size_bytes > 0 FROM reprise.result_cache").await,
        ["4 4 t t"]
    );

    first
        .run(&format!("CREATE CONTINUOUS QUERY q FROM START AS {}; FLUSH", pairs("n = 5000", "n % 30 = 0", 1_000)))
        .await;
    assert_eq!(first.run("SELECT hits, misses FROM reprise.result_cache").await, ["5 4"]);
    first.run("SET reprise.result_cache = off").await;
    assert_eq!(figures(&first, pairs("n = 5000", "n < 0", 1_000)).await, [100, 0, 0]);
    first.run("DROP STREAM s CASCADE").await;
    assert_eq!(first.run("SELECT entries, size_bytes FROM reprise.result_cache").await, ["0 0"]);
}

#[tokio::test]
async fn the_cache_stays_within_its_size() {
    let server = Server::with(&["--cache-size", "64kB"]);
    let client = with_rows(&server, "", 10_000).await;
    for _ in 0..2 {
        assert_eq!(
            client.run(&format!("SET reprise.correlation = live_first; {}", count(&pairs("true", "true", 20)))).await,
            ["9980"]
        );
    }
    let figures =
        "SELECT capacity_bytes, size_bytes BETWEEN 1 AND capacity_bytes, evictions > 0 FROM reprise.result_cache";
    assert_eq!(client.run(figures).await, ["65536 t t"]);
}

#[tokio::test]
async fn nothing_leaves_a_stale_answer_in_the_cache() {
    let server = Server::start();
    let (client, query) = (server.connect().await, count(&pairs("n = 1000", "n % 100 = 0", 2_000)));
    let create = format!(
        "CREATE STREAM s {} WITH (retention = '1000 seconds')",
        COLUMNS.replace("AS ts", "AS ts - INTERVAL '200' SECOND")
    );
    let extra = |second| format!("INSERT INTO s VALUES (to_timestamp_seconds({second}), 'k0', 100)");
    for (change, precedents) in [
        (
            format!(
                "SET reprise.correlation = live_first; {create}; {}; CHECKPOINT; {}",
                rows(1, 500),
                rows(501, 1_010)
            ),
            9,
        ),
        // On time, but before rows that have been matched.
        (extra(905), 10),
        (extra(605), 11),
        (format!("BEGIN; {}", extra(615)), 12),
        ("ROLLBACK; INSERT INTO s VALUES (to_timestamp_seconds(615), 'k0', 1)".into(), 11),
        ("ALTER STREAM s ADVANCE WATERMARK TO '1970-01-01 00:22:00'; CHECKPOINT".into(), 8),
        (format!("DROP STREAM s; {create}; {}", rows(850, 1_300)), 1),
    ] {
        assert_eq!(client.run(&format!("{change}; {query}")).await, [precedents.to_string()], "{change}");
    }
}

#[tokio::test]
async fn a_probe_reads_only_the_row_groups_that_can_have_its_key_and_time() {
    let mut server = Server::start();
    let client = with_rows(&server, "WITH (cluster_by = 'k')", 140_000).await;
    // The first row group has all of k0 up to row 131,072, and some of k1. Whatever reads it now fails.
    let path = server.data().join(&client.run("CHECKPOINT; SELECT path FROM reprise.archive_files").await[0]);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[30] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    let answer = async |client: &Client, n: u64, recency| {
        let query = pairs(&format!("n = {n}"), "n % 1000 < 10", recency);
        client
            .run(&format!(
                "SET reprise.correlation = live_first; CREATE CONTINUOUS QUERY q{n} FROM NOW WITHOUT HISTORY AS {query}; {}; FLUSH",
                rows(n, n + 10)
            ))
            .await;
        client.run(&format!("SELECT state, rows_out FROM reprise.queries WHERE name = 'q{n}'")).await.concat()
    };
    // The recent buffer still has these rows.
    assert_eq!(answer(&client, 140_100, 20_000).await, "running 20");
    server.restart();
    let client = server.connect().await;
    // They start at 111,005, 112,005 and so on, up to 139,005.
    assert_eq!(answer(&client, 140_205, 30_000).await, "running 29");
    assert_eq!(answer(&client, 140_300, 5_000).await, "running 5");
    assert_eq!(answer(&client, 140_400, 30_000).await, "failed 0");
}

#[tokio::test]
async fn a_lazy_query_holds_back_its_recency_but_not_for_a_key_that_has_gone_quiet() {
    let mut server = Server::start();
    let mut client = server.connect().await;
    let query = pairs("n < 0", "n > 0", 1_000).replacen("(A B)", "(A B A*)", 1);
    let quiet = |second, n| format!("INSERT INTO s VALUES (to_timestamp_seconds({second}), 'quiet', {n})");
    client
        .run(&format!(
            "CREATE STREAM s {COLUMNS} WITH (retention = '10 seconds'); SET reprise.correlation = live_first"
        ))
        .await;
    client
        .run(&format!("CREATE CONTINUOUS QUERY q AS {query}; {}; {}; {}", quiet(1, 7), quiet(2, -1), quiet(3, 0)))
        .await;
    for first in (100..5_000).step_by(100) {
        client.run(&format!("{}; FLUSH; CHECKPOINT", rows(first, first + 99))).await;
    }
    server.restart();
    client = server.connect().await;
    let oldest: u64 = client.run("CHECKPOINT; SELECT min(n) FROM s").await[0].parse().unwrap();
    assert!((3_500..=4_000).contains(&oldest), "{oldest}");
    client
        .run(&format!(
            "{}; INSERT INTO s SELECT to_timestamp_seconds(4999), 'k0', value FROM generate_series(-1, 1)",
            quiet(4_999, 1)
        ))
        .await;
    assert_eq!(client.run("FLUSH; SELECT count(*), min(m) FILTER (WHERE m > 7), min(m) FROM q").await, ["100 4000 7"]);
}

/// The figures are from plain loops over the same rates.
#[tokio::test]
async fn recipes_give_the_same_once_and_live() {
    let server = Server::with(&["--demo"]);
    let client = server.connect().await;
    let recipes = [
        ("earlier_recoveries", "recoveries", "855 5192"),
        ("other_symbols", "earlier_jumps", "164 771"),
        ("similar_shape", "lookalikes", "376 1299"),
        ("two_streams", "falls", "3 6"),
    ];
    assert_eq!(project("sql/correlation").read_dir().unwrap().count(), recipes.len());
    for (name, column, figures) in recipes {
        let recipe = std::fs::read_to_string(project(&format!("sql/correlation/{name}.sql"))).unwrap();
        assert!(!client.run(&recipe).await.is_empty());
        client.run(&format!("CREATE CONTINUOUS QUERY live FROM START AS SELECT * FROM {name}; FLUSH")).await;
        assert_eq!(client.run(&format!("SELECT count(*), sum({column}) FROM live")).await, [figures], "{name}");
        let [once, live] = [name, "live"].map(|source| format!("SELECT * FROM {source} ORDER BY day, currency"));
        assert_eq!(client.run(&once).await, client.run(&format!("{live}; DROP CONTINUOUS QUERY live")).await, "{name}");
    }
}

#[tokio::test]
async fn a_closed_left_side_keeps_no_rows_from_retention() {
    let server = Server::start();
    let client = server.connect().await;
    let query = pairs("true", "true", 30).replacen("s MATCH", "ended MATCH", 1);
    client
        .run(&format!("CREATE STREAM s {COLUMNS} WITH (retention = '100 seconds'); CREATE STREAM ended {COLUMNS}"))
        .await;
    client.run(&format!("CREATE CONTINUOUS QUERY q AS {query}; ALTER STREAM ended CLOSE")).await;
    for first in (0..2_000).step_by(500) {
        client.run(&format!("{}; FLUSH; CHECKPOINT", rows(first, first + 499))).await;
    }
    assert_eq!(client.run("SELECT count(*) FROM s").await, ["500"]);
}

#[tokio::test]
async fn large_precedents_are_probed_a_few_at_a_time() {
    let server = Server::with(&["--memory-limit", "64MB", "--cache-size", "1MB"]);
    let client = server.connect().await;
    client.run(&format!("CREATE STREAM s {COLUMNS}; {}; SET reprise.correlation = live_first", rows(1, 100_000))).await;
    let wide = side("true").replace("A.n AS n", "repeat(k, 200) AS text");
    let query = format!(
        "SELECT sum(length(past.text)) AS size FROM {} AS live JOIN {wide} AS past
         ON live.k = past.k AND live.n IS DISTINCT FROM 50000 RECENCY INTERVAL '30' SECOND GROUP BY live",
        side("true")
    );
    // A key's last row starts no match, and its first has no precedent. The others have those of the two rows before.
    let expected = [format!("{} 800", 100_000 - 10 - 10 - 1)];
    assert_eq!(client.run(&format!("SELECT count(*), max(size) FROM ({query})")).await, expected);
    client.run(&format!("CREATE CONTINUOUS QUERY q FROM START AS {query}; FLUSH")).await;
    assert_eq!(client.run("SELECT count(*), max(size) FROM q").await, expected);
}
