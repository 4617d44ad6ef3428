//! One partition in which every row is an `A` and none is a `B`. Ten times the rows should take ten times as long.

use crate::support::{Result, against, best_time, sql};

const NEVER_MATCH: [&str; 5] = ["A+ B", "(A+)+ B", "(A | A)* B", "(A*)* B", "A{2,1000} B"];

fn time(rows: u64, clause: &str, answer: &str) -> Result<f64> {
    let query = format!(
        "SELECT count(*), sum(n) FROM generate_series(1, {rows}) MATCH_RECOGNIZE (ORDER BY value MEASURES count(*) AS n {clause})"
    );
    best_time(&mut sql(&query), answer)
}

fn report(name: &str, clause: &str, answer: impl Fn(u64) -> String) -> Result<()> {
    let [few, many] = [100_000, 1_000_000].map(|rows| time(rows, clause, &answer(rows)));
    let (few, many) = (few?, many?);
    println!("| {} | {many:.2} | {} |", name.replace('|', "\\|"), against(many / few, 0.0..=15.0));
    Ok(())
}

pub fn run() -> Result<()> {
    println!("\n| Pattern | Seconds on a million rows | Times as long as on 100,000 |\n|---|---|---|");
    for pattern in NEVER_MATCH {
        report(&format!("`{pattern}`"), &format!("PATTERN ({pattern}) DEFINE A AS value > 0, B AS value < 0"), |_| {
            "0,".into()
        })?;
    }
    let every_row_starts_one = "AFTER MATCH SKIP TO NEXT ROW PATTERN (A+) DEFINE A AS value > 0";
    report("`A+`, `SKIP TO NEXT ROW`", every_row_starts_one, |rows| format!("{rows},{}", rows * (rows + 1) / 2))
}
