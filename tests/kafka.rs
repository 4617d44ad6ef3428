//! Streams that read topics, against the test cluster of librdkafka on loopback.

use crate::support::Server;

fn stream(brokers: &str, options: &str) -> String {
    format!(
        "CREATE STREAM s (ts TIMESTAMP, k TEXT, v INT, WATERMARK FOR ts AS ts)
         WITH (kafka_brokers = '{brokers}', kafka_topic = 'events', format = 'json'{options})"
    )
}

#[tokio::test]
async fn a_stream_names_only_allowed_brokers_and_sound_options() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = listener.local_addr().unwrap().to_string();
    let (closed, open) = (Server::start(), Server::with(&["--kafka-allow", &broker]));
    let error = closed.connect().await.error(&stream(&broker, "")).await;
    assert_eq!((error.code().code(), error.hint()), ("42501", Some("Start it with --kafka-allow ADDR,….")));
    let client = open.connect().await;
    for (statement, message) in [
        (stream(&broker, "").replace("'json'", "'avro'"), "the only format of messages is 'json'"),
        (stream(&broker, "").replace("kafka_topic = 'events', ", ""), "needs both kafka_brokers and kafka_topic"),
        (stream(&broker, "").replace("events", "^ev.*"), "the name of a topic"),
        (stream(&format!("ssl://{broker}"), ""), "kafka_brokers is a list"),
        (stream(&broker, ", on_late = 'error'"), "on_late"),
        (stream(&broker, ", kafka_password = 'x'"), "there is no option kafka_password"),
        #[cfg(not(feature = "kafka"))]
        (stream(&broker, ""), "this build of reprise cannot read Kafka topics"),
    ] {
        assert!(client.error(&statement).await.message().contains(message), "{statement}");
    }
}

#[cfg(feature = "kafka")]
mod with_a_broker {
    use std::net::{TcpListener, TcpStream};
    use std::ops::Range;
    use std::sync::Arc;
    use std::time::Duration;

    use parking_lot::Mutex;
    use rdkafka::ClientConfig;
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

    use super::stream;
    use crate::support::{Server, project};

    const FALLS: &str = "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
        MEASURES A.ts AS began, A.v - B.v AS fall PATTERN (A B) DEFINE B AS v < PREV(v))";

    struct Kafka {
        cluster: MockCluster<'static, DefaultProducerContext>,
        brokers: String,
    }

    impl Kafka {
        fn start(partitions: i32) -> Self {
            let cluster = MockCluster::new(1).unwrap();
            cluster.create_topic("events", partitions, 1).unwrap();
            Self { brokers: cluster.bootstrap_servers(), cluster }
        }

        fn server(&self) -> Server {
            Server::with(&["--kafka-allow", &self.brokers])
        }

        fn send(&self, partition: i32, messages: impl IntoIterator<Item = impl AsRef<[u8]>>) {
            let mut config = ClientConfig::new();
            config.set("bootstrap.servers", &self.brokers).set("max.in.flight", "1").set("compression.type", "zstd");
            let producer: BaseProducer = config.create().unwrap();
            for message in messages {
                producer
                    .send(BaseRecord::<(), _>::to("events").partition(partition).payload(message.as_ref()))
                    .unwrap();
            }
            producer.flush(Duration::from_secs(60)).unwrap();
        }

        /// One for each of these seconds.
        fn send_ticks(&self, partition: i32, seconds: Range<i64>) {
            let tick = |second: i64| {
                let time = chrono::DateTime::from_timestamp(second, 0).unwrap().to_rfc3339();
                format!(r#"{{"ts": "{time}", "k": "{partition}-{}", "v": {}}}"#, second % 3, second * second % 17)
            };
            self.send(partition, seconds.map(tick));
        }
    }

    #[tokio::test]
    async fn each_message_is_stored_once_across_crashes_and_outages() {
        let kafka = Kafka::start(3);
        let mut server = kafka.server();
        server
            .connect()
            .await
            .run(&format!("{}; CREATE CONTINUOUS QUERY q FROM START AS {FALLS}", stream(&kafka.brokers, "")))
            .await;
        // The partitions go at different paces, and the server is killed at different points of its work.
        let (paces, mut sent) = ([600, 50, 250], [0; 3]);
        for round in 0..8 {
            for partition in 0..3 {
                let end = if round == 7 { 5_000 } else { sent[partition] + paces[partition] };
                kafka.send_ticks(partition as i32, std::mem::replace(&mut sent[partition], end)..end);
            }
            tokio::time::sleep(Duration::from_millis(60 * round)).await;
            match round {
                2 => _ = server.connect().await.run("CHECKPOINT").await,
                4 => {
                    kafka.cluster.broker_down(1).unwrap();
                    server
                        .connect()
                        .await
                        .wait_for("SELECT error IS NOT NULL FROM reprise.streams WHERE name = 's'", &["t"])
                        .await;
                    kafka.cluster.broker_up(1).unwrap();
                }
                _ => server.restart(),
            }
        }
        let client = server.connect().await;
        let status = "SELECT row_count, late_count, lag, error, watermark FROM reprise.streams WHERE name = 's'";
        client.wait_for(status, &["15000 0 0 NULL 1970-01-01 01:23:19"]).await;
        assert_eq!(client.run("SELECT count(*) FROM (SELECT DISTINCT ts, k FROM s)").await, ["15000"]);
        let live = client.run("ALTER STREAM s CLOSE; FLUSH; SELECT * FROM q ORDER BY began, k").await;
        assert!(live.len() > 1_000 && live == client.run(&format!("{FALLS} ORDER BY began, k")).await);
    }

    #[tokio::test]
    async fn the_watermark_follows_the_slowest_partition_that_is_not_idle() {
        let kafka = Kafka::start(3);
        let server = kafka.server();
        let client = server.connect().await;
        kafka.send_ticks(0, 0..1_000);
        kafka.send_ticks(1, 0..10);
        let idle = stream(&kafka.brokers, ", idle_timeout = '1 second'").replace("STREAM s", "STREAM idle");
        client.run(&format!("{}; {idle}", stream(&kafka.brokers, ""))).await;
        // Once all are idle, it moves on with the clock.
        client.wait_for("SELECT watermark > to_timestamp(999) FROM reprise.streams WHERE name = 'idle'", &["t"]).await;
        let status = "SELECT row_count, watermark FROM reprise.streams WHERE name = 's'";
        client.wait_for(status, &["1010 NULL"]).await;
        kafka.send_ticks(2, 0..500);
        client.wait_for(status, &["1510 1970-01-01 00:00:09"]).await;
        let partitions =
            "SELECT kafka_partition, next_offset, end_offset, is_idle FROM reprise.kafka_partitions WHERE stream = 's'";
        client.wait_for(partitions, &["0 1000 1000 f", "1 10 10 f", "2 500 500 f"]).await;
        client.wait_for("SELECT late_count FROM reprise.streams WHERE name = 'idle'", &["500"]).await;
    }

    #[tokio::test]
    async fn silence_before_the_first_message_does_not_move_the_watermark() {
        let kafka = Kafka::start(1);
        let server = kafka.server();
        let (client, started) = (server.connect().await, std::time::Instant::now());
        client.run(&stream(&kafka.brokers, ", idle_timeout = '1 second'")).await;
        tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        let sent = started.elapsed();
        kafka.send_ticks(0, 0..1);
        client.wait_for("SELECT watermark > to_timestamp(0) FROM reprise.streams WHERE name = 's'", &["t"]).await;
        let moved = client.run("SELECT extract(epoch FROM watermark) FROM reprise.streams WHERE name = 's'").await;
        assert!(moved[0].parse::<f64>().unwrap() < (started.elapsed() - sent).as_secs_f64(), "{moved:?}");
    }

    #[tokio::test]
    async fn a_message_that_cannot_be_a_row_is_kept_with_its_reason() {
        let kafka = Kafka::start(1);
        let mut server = kafka.server();
        let columns = "k TEXT DEFAULT 'none', v INT NOT NULL, tags TEXT[], doc JSONB";
        server.connect().await.run(&stream(&kafka.brokers, "").replace("k TEXT, v INT", columns)).await;
        let messages: [&[u8]; 9] = [
            br#"{"ts": "2026-01-01T10:00:00+01:00", "v": "1", "tags": ["a", null], "doc": {"b": 1}, "other": 0}"#,
            b"not json",
            br#"{"TS": 1767258000123, "k": "\u00e9", "v": 2.0}"#,
            br#"{"ts": "2026-01-02", "v": 1.5}"#,
            br#"{"v": 1}"#,
            br#"{"ts": "2026-01-02", "k": null, "v": 3}"#,
            br#"{"ts": "2250-01-01", "v": 1}"#,
            b"\xff\xfe",
            br#"{"ts": 1767258000, "v": 1}"#,
        ];
        kafka.send(0, messages);
        server.connect().await.wait_for("SELECT count(*) FROM s_rejects", &["6"]).await;
        server.restart();
        let client = server.connect().await;
        assert_eq!(
            client.run("SELECT * FROM s").await,
            [
                r#"2026-01-01 09:00:00 none 1 {a,NULL} {"b": 1}"#,
                "2026-01-01 09:00:00.123 é 2 NULL NULL",
                "2026-01-02 00:00:00 NULL 3 NULL NULL"
            ]
        );
        let rejects =
            client.run("SELECT kafka_offset, reason, coalesce(message, encode(payload, 'hex')) FROM s_rejects").await;
        let expected = [
            ("1 it is not a JSON object", "not json"),
            ("3 column v: invalid input for type integer", "1.5}"),
            ("4 column \"ts\" of \"s\" cannot be NULL", "1}"),
            ("6 2250-01-01 00:00:00 is", "1}"),
            ("7 it is not a JSON object", "fffe"),
            ("8 column ts: 1767258000 looks like seconds since 1970, and earlier numbers are milliseconds", "1}"),
        ];
        assert!(
            rejects.iter().zip(expected).all(|(row, (start, end))| row.starts_with(start) && row.ends_with(end)),
            "{rejects:#?}"
        );
        assert!(
            client
                .error("INSERT INTO s (ts, v) VALUES ('2026-02-01', 1)")
                .await
                .message()
                .contains("from a Kafka topic")
        );
        for change in
            ["DROP STREAM s_rejects", "ALTER STREAM s_rejects CLOSE", "ALTER STREAM s_rejects ADD COLUMN x INT"]
        {
            assert!(client.error(change).await.message().contains("belongs to \"s\""));
        }
        assert_eq!(client.run("DROP STREAM s; SELECT count(*) FROM reprise.streams").await, ["0"]);
    }

    #[tokio::test]
    async fn deleted_offsets_stop_the_stream_until_they_are_skipped() {
        let kafka = Kafka::start(1);
        let mut server = kafka.server();
        kafka.send_ticks(0, 0..10);
        let client = server.connect().await;
        client.run(&stream(&kafka.brokers, "")).await;
        client.wait_for("SELECT count(*) FROM s", &["10"]).await;
        assert!(client.error("ALTER STREAM s SKIP DELETED MESSAGES").await.message().contains("is not stopped"));
        server.kill();
        // The test cluster keeps 5 MB of a partition.
        for _ in 0..40 {
            let noise = String::from_iter((0..25_000).map(|_| format!("{:016x}", rand::random::<u64>())));
            kafka.send(0, [format!(r#"{{"ts": "1970-01-02", "noise": "{noise}"}}"#)]);
        }
        server.restart();
        let client = server.connect().await;
        let stopped = "SELECT row_count, lag, error LIKE '%deleted messages%at offset 10,%' FROM reprise.streams WHERE name = 's'";
        client.wait_for(stopped, &["10 40 t"]).await;
        client.run("ALTER STREAM s SKIP DELETED MESSAGES").await;
        client
            .wait_for(
                "SELECT lag, error, row_count BETWEEN 11 AND 49 FROM reprise.streams WHERE name = 's'",
                &["0 NULL t"],
            )
            .await;
        assert_eq!(client.run("SELECT kafka_offset FROM s_rejects").await, ["10"]);
    }

    #[tokio::test]
    async fn a_column_keeps_the_unit_of_its_numbers() {
        let kafka = Kafka::start(1);
        let mut server = kafka.server();
        let given = stream(&kafka.brokers, ", epoch_unit = 'ms'").replace("STREAM s", "STREAM given");
        let both = format!("{}; {given}", stream(&kafka.brokers, "")).replace("k TEXT", "born TIMESTAMP");
        server.connect().await.run(&both).await;
        kafka.send(0, [r#"{"ts": 1767225600000, "born": 946684800000}"#]);
        server.connect().await.wait_for("SELECT count(*) FROM s", &["1"]).await;
        server.restart();
        kafka.send(0, [r#"{"ts": 1767225600001, "born": 86400000}"#, r#"{"ts": 1767225600002, "born": 1728000000}"#]);
        let client = server.connect().await;
        client.wait_for("SELECT born::DATE FROM given", &["2000-01-01", "1970-01-02", "1970-01-21"]).await;
        client.wait_for("SELECT kafka_offset FROM s_rejects", &["2"]).await;
        assert_eq!(client.run("SELECT born::DATE FROM s").await, ["2000-01-01", "1970-01-02"]);
    }

    /// One address for clusters that take each other's place, as a topic that is truncated or created anew does.
    fn front(behind: Arc<Mutex<String>>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(broker) = TcpStream::connect(&*behind.lock()) {
                    crate::support::relay(client, broker);
                }
            }
        });
        address
    }

    #[tokio::test]
    async fn a_partition_that_has_other_messages_than_those_that_were_read_stops_the_stream() {
        const STATUS: &str = "SELECT row_count, split_part(error, ':', 1) FROM reprise.streams WHERE name = 's'";
        let first = Kafka::start(1);
        let behind = Arc::new(Mutex::new(first.brokers.clone()));
        let brokers = front(behind.clone());
        let mut server = Server::with(&["--kafka-allow", &brokers]);
        let client = server.connect().await;
        first.send_ticks(0, 0..10);
        client.run(&stream(&brokers, "")).await;
        client.wait_for(STATUS, &["10 NULL"]).await;

        let shorter = Kafka::start(1);
        shorter.send_ticks(0, 0..5);
        *behind.lock() = shorter.brokers.clone();
        drop(first);
        client.wait_for(STATUS, &["10 the broker has deleted messages that were read"]).await;
        shorter.send_ticks(0, 100..120);
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(client.run(STATUS).await, ["10 the broker has deleted messages that were read"]);
        client.run("ALTER STREAM s SKIP DELETED MESSAGES").await;
        client.wait_for(STATUS, &["30 NULL"]).await;

        server.kill();
        let longer = Kafka::start(1);
        longer.send_ticks(0, 200..240);
        *behind.lock() = longer.brokers.clone();
        server.restart();
        let client = server.connect().await;
        client.wait_for(STATUS, &["30 the topic has been created anew or truncated"]).await;
        client.run("ALTER STREAM s SKIP DELETED MESSAGES").await;
        client.wait_for(STATUS, &["70 NULL"]).await;
    }

    /// The test cluster has neither TLS nor SASL, so this shows only that the client tries them.
    #[tokio::test]
    async fn security_comes_from_the_environment_and_stays_out_of_errors() {
        let kafka = Kafka::start(1);
        kafka.send_ticks(0, 0..10);
        for (protocol, mechanism, part) in [
            ("SASL_PLAINTEXT", "SCRAM-SHA-256", "SASL"),
            ("SSL", "PLAIN", "ssl://"),
            ("hush-2209", "PLAIN", "SECURITY_PROTOCOL"),
        ] {
            let environment = [
                ("REPRISE_KAFKA_SECURITY_PROTOCOL", protocol),
                ("REPRISE_KAFKA_SASL_MECHANISM", mechanism),
                ("REPRISE_KAFKA_SASL_USERNAME", "me"),
                ("REPRISE_KAFKA_SASL_PASSWORD", "hush-2209"),
                ("REPRISE_LOG", "trace"),
            ];
            let server = Server::with_environment(&["--kafka-allow", &kafka.brokers], &environment);
            let client = server.connect().await;
            client.run(&stream(&kafka.brokers, "")).await;
            client
                .wait_for("SELECT row_count, error IS NOT NULL FROM reprise.streams WHERE name = 's'", &["0 t"])
                .await;
            let error = client.run("SELECT error FROM reprise.streams").await.concat();
            assert!(error.contains(part) && !(error.clone() + &server.log()).contains("hush-2209"), "{error}");
        }
    }

    #[tokio::test]
    async fn the_examples_run() {
        let (kafka, path) = (Kafka::start(1), project("docs/kafka.md"));
        kafka.cluster.create_topic("trades", 1, 1).unwrap();
        let page = std::fs::read_to_string(&path).unwrap().replace("localhost:9092", &kafka.brokers);
        crate::docs::run_page(&path, &page, &kafka.server(), &[]).await;
    }
}
