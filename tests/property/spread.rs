//! Random queries on three workers against one machine, over streams and files that are cut into many slices.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::case::{self, Case};
use super::correlation::correlation;
use super::nesting::{COLUMNS, TABLE, random_queries, random_rows};
use crate::support::{CORRELATION_SETTINGS, Client, Server, Worker, seeds};

struct Rivals {
    clients: [Client; 2],
    /// How many queries had a part on the workers.
    spread: usize,
    _processes: (Vec<Worker>, Server, Server),
}

impl Rivals {
    async fn start() -> Self {
        let ((workers, server), alone) = (Worker::with_server(3), Server::start());
        Self {
            clients: [alone.connect().await, server.connect().await],
            spread: 0,
            _processes: (workers, server, alone),
        }
    }

    async fn run(&self, sql: &str) {
        for client in &self.clients {
            client.run(sql).await;
        }
    }

    /// As a stream that has late rows and an archive, or as a file. Now and then the rows are in no order.
    async fn create(&self, name: &str, columns: &str, mut rows: Vec<String>, random: &mut StdRng) {
        if random.random_bool(0.2) {
            rows.shuffle(random);
        }
        let (file, holder) = (["", "", ".parquet", ".parquet", ".csv"].choose(random).unwrap(), format!("{name}_rows"));
        self.run(&format!("DROP STREAM IF EXISTS {holder} CASCADE; DROP VIEW IF EXISTS {name} CASCADE")).await;
        self.run(&format!("CREATE STREAM {holder} ({columns}, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)")).await;
        for write in rows.chunks(random.random_range(2..9)) {
            let ending = ["", "", "; CHECKPOINT"].choose(random).unwrap();
            self.run(&format!("INSERT INTO {holder} VALUES {}{ending}", write.join(", "))).await;
        }
        let names = columns.split(", ").map(|column| column.split_once(' ').unwrap());
        let (plain, typed): (Vec<_>, Vec<_>) =
            names.map(|(name, of)| (name, format!("CAST({name} AS {of}) AS {name}"))).unzip();
        let copy = format!("COPY (SELECT {} FROM {holder} ORDER BY _position) TO '{name}{file}'", plain.join(", "));
        self.run(&match *file {
            "" if random.random() => format!("CREATE VIEW {name} AS SELECT * FROM {holder}"),
            "" => format!("ALTER STREAM {holder} CLOSE; CREATE VIEW {name} AS SELECT * FROM {holder}"),
            ".csv" => format!("{copy}; CREATE VIEW {name} AS SELECT {} FROM '{name}{file}'", typed.join(", ")),
            _ => format!(
                "{copy} OPTIONS ('format.max_row_group_size' 3); CREATE VIEW {name} AS SELECT * FROM '{name}{file}'"
            ),
        })
        .await;
    }

    async fn compare(&mut self, seed: u64, query: &str, is_in_order: bool) {
        let mut answers = Vec::new();
        for client in &self.clients {
            let answer = client.try_run(query).await.map_err(|error| error.as_db_error().unwrap().code().clone());
            answers.push(answer.map(|(rows, _)| if is_in_order { rows } else { rows.into_iter().sorted().collect() }));
        }
        assert_eq!(answers[0], answers[1], "seed {seed}\n{query}");
        if answers[0].is_ok() {
            let plan = self.clients[1].run(&format!("EXPLAIN {query}")).await.concat();
            assert!(
                !plan.contains("cannot be sent") && !plan.contains("internal error"),
                "seed {seed}\n{query}\n{plan}"
            );
            self.spread += usize::from(plan.contains("SpreadExec"));
        }
    }
}

#[tokio::test]
async fn nestings_give_the_rows_of_one_machine() {
    let mut rivals = Rivals::start().await;
    rivals.run(TABLE).await;
    for seed in seeds(0..60) {
        let random = &mut StdRng::seed_from_u64(seed);
        for name in ["a", "b"] {
            let rows = random_rows(random).into_iter().map(|(_, values)| format!("({values})")).collect();
            rivals.create(name, COLUMNS, rows, random).await;
        }
        for (number, query) in random_queries(random).iter().enumerate() {
            rivals.compare(seed, query, false).await;
            rivals.run(&format!("CREATE OR REPLACE VIEW q{number} AS {query}")).await;
        }
    }
    assert!(rivals.spread > seeds(0..60).count() / 4, "only {} queries were spread", rivals.spread);
}

fn rows_of(case: &Case) -> Vec<String> {
    case.rows.iter().map(|row| case::values(&[*row]).trim_start_matches("VALUES").to_owned()).collect()
}

#[tokio::test]
async fn correlations_give_the_rows_of_one_machine() {
    let mut rivals = Rivals::start().await;
    for seed in seeds(0..20) {
        let random = &mut StdRng::seed_from_u64(seed);
        for name in ["a", "b"] {
            rivals.create(name, case::COLUMNS, rows_of(&Case::new(random.random(), false)), random).await;
        }
        let query = correlation(random)(random.random_range(1..30)).replace("$left", "a");
        rivals.run(CORRELATION_SETTINGS.choose(random).unwrap()).await;
        rivals.compare(seed, &query.replace("$right", ["a", "b"].choose(random).unwrap()), false).await;
    }
    assert!(rivals.spread > seeds(0..20).count() / 3, "only {} queries were spread", rivals.spread);
}

/// So few rows are matched in one round, in which even their order is that of one machine.
#[tokio::test]
async fn patterns_give_the_rows_of_one_machine_in_its_order() {
    let mut rivals = Rivals::start().await;
    for seed in seeds(0..80) {
        let (case, random) = (Case::new(seed, false), &mut StdRng::seed_from_u64(seed));
        rivals.create("t", case::COLUMNS, rows_of(&case), random).await;
        rivals.compare(seed, &case.query("t"), true).await;
    }
    assert!(rivals.spread > seeds(0..80).count() / 2, "only {} queries were spread", rivals.spread);
}
