//! Parquet files as other programs write them, and as `COPY` does.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int8Type, Int32Type, Int64Type, TimeUnit, UInt8Type, i256};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::data_type::{self as physical, FixedLenByteArray, Int96};
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::support::{Client, Server, Worker, project};

/// A server, and the folder that its client reads files from.
struct Files {
    server: Server,
    client: Client,
}

impl Files {
    async fn new() -> Self {
        Self::of(Server::start()).await
    }

    async fn of(server: Server) -> Self {
        Self { client: server.connect().await, server }
    }

    fn create(&self, name: &str) -> std::fs::File {
        let path = self.server.files().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::File::create(path).unwrap()
    }

    /// Row groups have two rows.
    fn write<const N: usize>(&self, name: &str, columns: [(&str, ArrayRef); N]) {
        self.write_with(name, columns, WriterProperties::builder());
    }

    fn write_with<const N: usize>(&self, name: &str, columns: [(&str, ArrayRef); N], options: WriterPropertiesBuilder) {
        let (rows, options) =
            (RecordBatch::try_from_iter(columns).unwrap(), options.set_max_row_group_row_count(Some(2)));
        let mut writer = ArrowWriter::try_new(self.create(name), rows.schema(), Some(options.build())).unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
    }

    /// A file with no Arrow schema. `leaf` declares its one column, which is neither optional nor repeated.
    fn write_raw<T: physical::DataType>(&self, name: &str, leaf: &str, values: &[T::T], keys: &[&str]) {
        let schema = Arc::new(parse_message_type(&format!("message rows {{ {leaf} }}")).unwrap());
        let pairs = keys.iter().map(|key| KeyValue::new(key.to_string(), "{}".to_string())).collect();
        let options = WriterProperties::builder().set_key_value_metadata(Some(pairs)).build();
        let mut writer = SerializedFileWriter::new(self.create(name), schema, options.into()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<T>().write_batch(values, None, None).unwrap();
        column.close().and_then(|()| group.close()).unwrap();
        writer.close().unwrap();
    }

    async fn run(&self, sql: &str) -> Vec<String> {
        self.client.run(sql).await
    }

    async fn types(&self, sql: &str) -> Vec<Type> {
        self.client.prepare(sql).await.unwrap().columns().iter().map(|column| column.type_().clone()).collect()
    }

    async fn assert_fails(&self, sql: &str, words: &str) {
        let error = self.client.error(sql).await;
        assert!(error.message().contains(words), "{sql}\n{error}");
    }
}

fn integers(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

fn typed(values: &[i64], to: DataType) -> ArrayRef {
    cast(&integers(values), &to).unwrap()
}

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn times(values: &[&str], unit: TimeUnit, zone: Option<&str>) -> ArrayRef {
    let ticks = cast(&cast(&texts(values), &DataType::Timestamp(unit, None)).unwrap(), &DataType::Int64).unwrap();
    cast(&ticks, &DataType::Timestamp(unit, zone.map(Into::into))).unwrap()
}

fn int96(time: &str) -> Int96 {
    let time = time.parse::<chrono::NaiveDateTime>().unwrap();
    let day = (time.date() - chrono::DateTime::UNIX_EPOCH.date_naive()).num_days() + 2_440_588;
    let nanoseconds = (time.time() - chrono::NaiveTime::MIN).num_nanoseconds().unwrap();
    vec![nanoseconds as u32, (nanoseconds >> 32) as u32, day as u32].into()
}

#[tokio::test]
async fn sorting_columns_hold_only_within_a_row_group() {
    let files = Files::new().await;
    let sorted = vec![SortingColumn { column_idx: 0, descending: false, nulls_first: false }];
    let options = WriterProperties::builder().set_sorting_columns(Some(sorted));
    files.write_with("a.parquet", [("n", integers(&[1, 3, 2, 4]))], options);
    files.run("CREATE EXTERNAL TABLE a STORED AS PARQUET WITH ORDER (n) LOCATION 'a.parquet'").await;
    for source in ["'a.parquet'", "a"] {
        assert_eq!(files.run(&format!("SELECT n FROM {source} ORDER BY n")).await, ["1", "2", "3", "4"]);
        assert_eq!(files.run(&format!("SELECT n FROM {source} ORDER BY n LIMIT 2")).await, ["1", "2"]);
        let pattern = "MATCH_RECOGNIZE (ORDER BY n MEASURES array_agg(n) AS seen PATTERN (A+) DEFINE A AS true)";
        assert_eq!(files.run(&format!("SELECT seen FROM {source} {pattern}")).await, ["{1,2,3,4}"]);
    }
}

#[tokio::test]
async fn what_writers_keep_beside_their_data_is_not_read() {
    let files = Files::new().await;
    for (name, n) in [
        ("out/part-0.parquet", 1),
        ("out/more/part-1.parquet", 2),
        ("out/_temporary/0/part-0.parquet", 10),
        ("out/.staging/part-0.parquet", 100),
        ("out/more/_old/part-1.parquet", 1000),
        ("out/.part-0.parquet", 10000),
    ] {
        files.write(name, [("n", integers(&[n]))]);
    }
    files.create("out/_SUCCESS");
    files.create("out/empty.parquet");
    files.run("CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION 'out/'").await;
    for (source, sum) in [
        ("'out/'", "3"),
        ("e", "3"),
        ("'out/**/*.parquet'", "3"),
        ("'out/*'", "1"),
        ("'out/*/*.parquet'", "2"),
        ("'out/_temporary/'", "10"),
        ("'*/_temporary/*/*.parquet'", "10"),
        ("'out/.*/*.parquet'", "100"),
    ] {
        assert_eq!(files.run(&format!("SELECT sum(n) FROM {source}")).await, [sum], "{source}");
    }
}

#[tokio::test]
async fn a_link_is_read_by_its_own_name() {
    let files = Files::new().await;
    let link = |target: &str, name: &str| symlink(target, files.server.files().join(name)).unwrap();
    files.write("blobs/3f9a.bin", [("n", integers(&[1]))]);
    files.run("COPY (SELECT 2 AS n) TO 'blobs/77c1.json' CSV HEADER").await;
    files.create("set/k=5/_SUCCESS");
    link("../../blobs/3f9a.bin", "set/k=5/a.parquet");
    link("..", "set/k=5/loop");
    link("blobs/77c1.json", "b.csv");
    assert_eq!(files.run("SELECT * FROM 'set/'").await, ["1 5"]);
    assert_eq!(files.run("SELECT * FROM 'b.csv'").await, ["2"]);
    assert_eq!(files.run("SELECT * FROM 'blobs/3f9a.bin'").await, ["1"]);
}

#[tokio::test]
async fn a_zoned_column_is_an_instant() {
    let files = Files::new().await;
    let late = times(&["2026-01-05 02:30:00"], TimeUnit::Microsecond, Some("America/New_York"));
    let nested = StructArray::try_from(vec![("at", late.clone())]).unwrap();
    files.write("a.parquet", [("ts", late), ("s", Arc::new(nested))]);
    let hours = "SELECT extract(hour FROM ts)::INT, extract(hour FROM s['at'])::INT, ts::DATE FROM 'a.parquet'";
    assert_eq!(files.run(hours).await, ["2 2 2026-01-05"]);
    let pattern = "SELECT n FROM 'a.parquet' MATCH_RECOGNIZE (ORDER BY ts MEASURES count(*) AS n PATTERN (A)
        DEFINE A AS extract(hour FROM ts) = 2)";
    assert_eq!(files.run(pattern).await, ["1"]);
}

#[tokio::test]
async fn int96_keeps_its_years_and_its_digits() {
    let files = Files::new().await;
    let write = |name, values: &[&str], keys| {
        let values = values.iter().map(|time| int96(time)).collect_vec();
        files.write_raw::<physical::Int96Type>(name, "required int96 ts;", &values, keys);
    };
    let far = ["0001-01-01T00:00:00", "9999-12-31T23:59:59.999999"];
    write("far.parquet", &far, &[]);
    write("spark.parquet", &far, &["org.apache.spark.sql.parquet.row.metadata"]);
    write("fine.parquet", &["1969-12-31T23:59:59.123456789"], &[]);
    for name in ["far", "spark"] {
        let found = files.run(&format!("SELECT ts FROM '{name}.parquet' ORDER BY ts")).await;
        assert_eq!(found, far.map(|time| time.replace('T', " ")));
    }
    let exact = "SELECT count(*) FROM 'fine.parquet' WHERE ts = TIMESTAMP '1969-12-31 23:59:59.123456789'";
    assert_eq!(files.run(exact).await, ["1"]);
    files.assert_fails("SELECT ts FROM 'f*.parquet'", "fine.parquet: column \"ts\": a time has nanoseconds").await;
}

#[tokio::test]
async fn statistics_do_not_hide_nan() {
    let files = Files::new().await;
    let doubles: ArrayRef = Arc::new(Float64Array::from(vec![1.0, f64::NAN, 1.0, -f64::NAN, 1.0, 1.0]));
    files.write("a.parquet", [("r", cast(&doubles, &DataType::Float32).unwrap()), ("d", doubles)]);
    for column in ["r", "d"] {
        for filter in ["> 100", "<> 1", "= 'NaN'::REAL", "NOT BETWEEN 0 AND 2"] {
            let count = format!("SELECT count(*) FROM 'a.parquet' WHERE {column} {filter}");
            assert_eq!(files.run(&count).await, ["2"], "{count}");
        }
        assert_eq!(files.run(&format!("SELECT min({column}), max({column}) FROM 'a.parquet'")).await, ["1 NaN"]);
        assert_eq!(files.run(&format!("SELECT count(*) FROM 'a.parquet' WHERE {column} < 2")).await, ["4"]);
    }
}

#[tokio::test]
async fn filters_skip_row_groups_and_folders() {
    let files = Files::new().await;
    for (k, first) in [(1, 0), (2, 6)] {
        let n = Vec::from_iter(first..first + 6);
        files.write(&format!("set/k={k}/a.parquet"), [("n", typed(&n, DataType::UInt8))]);
    }
    for (filter, rows, read) in [("n = 7", 1, 2), ("k = 1", 6, 6), ("k = 2 AND n < 9", 3, 4), ("k IS NULL", 0, 0)] {
        let query = format!("SELECT * FROM 'set/' WHERE {filter}");
        assert_eq!(files.run(&query).await.len(), rows);
        let plan = files.run(&format!("EXPLAIN ANALYZE {query}")).await.join("\n");
        let scan = plan.lines().find(|line| line.contains("parquet_files")).unwrap_or_default();
        assert!(scan.contains(&format!("[output_rows={read}")), "{plan}");
    }
}

#[tokio::test]
async fn intervals_keep_every_part() {
    let files = Files::new().await;
    let interval = |parts: [u32; 3]| FixedLenByteArray::from(parts.map(u32::to_le_bytes).concat());
    let values = [interval([14, 3, 1_500]), interval([0, 0, 3_600_000_000])];
    let leaf = "required fixed_len_byte_array(12) i (INTERVAL);";
    files.write_raw::<physical::FixedLenByteArrayType>("duck.parquet", leaf, &values, &[]);
    let expected = ["1 year 2 mons 3 days 00:00:01.5", "1000:00:00"];
    assert_eq!(files.run("SELECT i FROM 'duck.parquet'").await, expected);

    files.write("spans.parquet", [("d", typed(&[90_061, -90_061], DataType::Duration(TimeUnit::Second)))]);
    assert_eq!(files.run("SELECT d FROM 'spans.parquet'").await, ["1 day 01:01:01", "-1 days -01:01:01"]);

    let rows =
        "SELECT i, ARRAY[i] AS list FROM (VALUES (INTERVAL '1 month -2 days 0.000001 seconds'), (NULL)) AS t (i)";
    files.run(&format!("COPY ({rows}) TO 'own.parquet'")).await;
    assert_eq!(files.run("SELECT * FROM 'own.parquet'").await, files.run(rows).await);
    assert_eq!(files.types("SELECT * FROM 'own.parquet'").await, [Type::INTERVAL, Type::INTERVAL_ARRAY]);
}

#[tokio::test]
async fn every_type_becomes_one_of_the_engine() {
    let files = Files::new().await;
    let wide = |value: i256| Arc::new(Decimal256Array::from(vec![value]).with_precision_and_scale(60, 2).unwrap());
    files.write(
        "a.parquet",
        [
            ("i8", typed(&[-128], DataType::Int8)),
            ("u8", typed(&[255], DataType::UInt8)),
            ("u16", typed(&[65_535], DataType::UInt16)),
            ("u32", typed(&[4_294_967_295], DataType::UInt32)),
            ("u64", Arc::new(UInt64Array::from(vec![u64::MAX]))),
            ("half", typed(&[3], DataType::Float16)),
            ("small", typed(&[7], DataType::Decimal32(5, 2))),
            ("day", typed(&[86_400_000], DataType::Date64)),
            ("clock", Arc::new(Time32MillisecondArray::from(vec![1_500]))),
            ("code", Arc::new(FixedSizeBinaryArray::try_from_iter([[1, 2]].into_iter()).unwrap())),
            ("name", Arc::new(DictionaryArray::<Int8Type>::from_iter(["x"]))),
            ("nothing", Arc::new(NullArray::new(1))),
        ],
    );
    let all = "SELECT * FROM 'a.parquet'";
    let values = "-128 255 65535 4294967295 18446744073709551615 3 7.00 1970-01-02 00:00:01.5 \\x0102 x NULL";
    assert_eq!(files.run(all).await, [values]);
    let names = files.types(all).await.iter().map(Type::name).join(" ");
    assert_eq!(names, "int2 int2 int4 int8 numeric float4 numeric date time bytea text text");
    assert_eq!(files.run("SELECT u8 - u16, -u32 FROM 'a.parquet' WHERE u64 > u32").await, ["-65280 -4294967295"]);

    files.write("b.parquet", [("n", integers(&[1])), ("wide", wide(i256::from_parts(0, 1 << 20)))]);
    files.write("wide.parquet", [("wide", wide(i256::from(150)))]);
    assert_eq!(files.run("SELECT wide::NUMERIC(5, 2) FROM 'wide.parquet'").await, ["1.50"]);
    assert_eq!(files.run("SELECT n FROM 'b.parquet'").await, ["1"]);
    files.assert_fails("SELECT wide FROM 'b.parquet'", "b.parquet: column \"wide\"").await;

    let id = [FixedLenByteArray::from(Vec::from_iter(0..16_u8))];
    files.write_raw::<physical::FixedLenByteArrayType>(
        "c.parquet",
        "required fixed_len_byte_array(16) id (UUID);",
        &id,
        &[],
    );
    assert_eq!(files.run("SELECT * FROM 'c.parquet'").await, ["00010203-0405-0607-0809-0a0b0c0d0e0f"]);
    files.write_raw::<physical::ByteArrayType>("d.parquet", "required binary side (ENUM);", &["BUY".into()], &[]);
    assert_eq!(files.run("SELECT * FROM 'd.parquet'").await, ["BUY"]);
}

#[tokio::test]
async fn every_kind_of_list_is_an_array() {
    let files = Files::new().await;
    let large = LargeListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None]), None]);
    let fixed = FixedSizeListArray::from_iter_primitive::<UInt8Type, _, _>([None, Some([Some(200), Some(2)])], 2);
    let mut names = LargeListBuilder::new(LargeStringBuilder::new());
    names.extend([Some(vec![Some("a b")]), Some(vec![])]);
    files.write("a.parquet", [("l", Arc::new(large)), ("f", Arc::new(fixed)), ("t", Arc::new(names.finish()))]);
    let all = "SELECT * FROM 'a.parquet'";
    assert_eq!(files.run(all).await, ["{1,NULL} NULL {\"a b\"}", "NULL {200,2} {}"]);
    assert_eq!(files.types(all).await, [Type::INT8_ARRAY, Type::INT2_ARRAY, Type::TEXT_ARRAY]);
}

/// Two files that differ in every column.
fn write_drifting(files: &Files) {
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)]), None]);
    let large = LargeListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1 << 40)]), None]);
    let record = |fields: Vec<(&str, ArrayRef)>| Arc::new(StructArray::try_from(fields).unwrap());
    files.write(
        "set/k=a/1.parquet",
        [
            ("ts", times(&["2026-01-01 00:00:01", "2026-01-01 00:00:02"], TimeUnit::Millisecond, Some("UTC"))),
            ("n", typed(&[-1, 2], DataType::Int8)),
            ("price", integers(&[10, 11])),
            ("amount", typed(&[1, 2], DataType::Decimal128(4, 2))),
            ("note", Arc::new(NullArray::new(2))),
            ("list", Arc::new(list)),
            ("s", record(vec![("a", typed(&[1, 2], DataType::Int32))])),
        ],
    );
    files.write(
        "set/k=a/2.parquet",
        [
            ("N", typed(&[4_000_000_000, 5], DataType::UInt32)),
            (
                "ts",
                times(&["2026-01-01 00:00:03.000001", "2026-01-01 00:00:04"], TimeUnit::Nanosecond, Some("Asia/Tokyo")),
            ),
            ("price", Arc::new(Float32Array::from(vec![10.5, 12.0]))),
            ("amount", typed(&[1000, 2000], DataType::Decimal128(5, 1))),
            ("note", texts(&["x", "y"])),
            ("list", Arc::new(large)),
            ("s", record(vec![("b", texts(&["p", "q"])), ("a", integers(&[3, 4]))])),
            ("added", integers(&[8, 9])),
        ],
    );
}

#[tokio::test]
async fn files_that_differ_are_merged_in_every_way_of_reading() {
    let (_workers, spreading) = Worker::with_server(2);
    for files in [Files::new().await, Files::of(spreading).await] {
        write_drifting(&files);
        files.run("CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION 'set'").await;
        let expected = [
            "2026-01-01 00:00:01+00 -1 10 1.00 NULL {1} 1 NULL NULL a",
            "2026-01-01 00:00:02+00 2 11 2.00 NULL NULL 2 NULL NULL a",
            "2026-01-01 00:00:03.000001+00 4000000000 10.5 1000.00 x {1099511627776} 3 p 8 a",
            "2026-01-01 00:00:04+00 5 12 2000.00 y NULL 4 q 9 a",
        ];
        let pattern = "MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts ALL ROWS PER MATCH PATTERN (A+) DEFINE A AS true)";
        for (source, clause) in ["'set/'", "'set/*/*.parquet'", "e"].iter().cartesian_product(["", pattern]) {
            let query = format!(
                "SELECT ts, n, price, amount, note, list, s['a'], s['b'], added, k FROM {source} {clause} ORDER BY ts"
            );
            assert_eq!(files.run(&query).await, expected, "{query}");
        }
    }
}

#[tokio::test]
async fn workers_cut_files_of_different_units_in_the_right_places() {
    let (workers, server) = Worker::with_server(2);
    let files = Files::of(server).await;
    // By their raw numbers, the second file would follow the first.
    for (name, unit, factor, first) in [("1", TimeUnit::Millisecond, 1, 2), ("2", TimeUnit::Microsecond, 1_000, 1)] {
        let ticks = Vec::from_iter((0..8).map(|row| (first + 2 * row) * factor));
        files.write(&format!("set/k=a/{name}.parquet"), [("ts", typed(&ticks, DataType::Timestamp(unit, None)))]);
    }
    let query = "SELECT k, n FROM 'set/' MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES count(*) AS n
        PATTERN (A B+) DEFINE B AS ts > PREV(ts))";
    assert_eq!(files.run(query).await, ["a 16"]);
    assert!(files.run(&format!("EXPLAIN ANALYZE {query}")).await.concat().contains(&workers[0].address));
}

#[tokio::test]
async fn a_merge_loses_no_value() {
    let files = Files::new().await;
    files.write("far1.parquet", [("ts", times(&["9999-12-31 00:00:00"], TimeUnit::Millisecond, None))]);
    files.write("far2.parquet", [("ts", times(&["2026-01-01 00:00:00.000001"], TimeUnit::Nanosecond, None))]);
    files.write("far3.parquet", [("ts", typed(&[1], DataType::Date32))]);
    let found = files.run("SELECT ts FROM 'far*.parquet'").await;
    assert_eq!(found, ["9999-12-31 00:00:00", "2026-01-01 00:00:00.000001", "1970-01-02 00:00:00"]);

    files.write("big1.parquet", [("n", integers(&[(1 << 53) + 1]))]);
    files.write("big2.parquet", [("n", Arc::new(Float64Array::from(vec![0.5])))]);
    files.assert_fails("SELECT n FROM 'big*.parquet'", "a value has more digits than double precision holds").await;

    files.write("far4.parquet", [("ts", times(&["2026-01-01 00:00:00"], TimeUnit::Millisecond, Some("UTC")))]);
    let clash = "far4.parquet: column \"ts\": it is timestamp with time zone here, and timestamp without time zone in an earlier file";
    files.assert_fails("SELECT ts FROM 'far*.parquet'", clash).await;
}

#[tokio::test]
async fn folders_are_partition_columns() {
    let files = Files::new().await;
    for (n, folders) in [
        "year=9/day=2026-01-05/city=S%C3%A3o%20Paulo%2FSP/zip=01234/rate=1.5/ok=true/at=2026-01-05%2010%3A00%3A00",
        "year=10/day=__HIVE_DEFAULT_PARTITION__/city=NULL/zip=98765/rate=10/ok=false/at=NULL",
        "year=-1/city=a+b=c%",
    ]
    .iter()
    .enumerate()
    {
        files.write(&format!("set/{folders}/part.parquet"), [("n", integers(&[n as i64]))]);
    }
    let all = "SELECT n, year, day, city, zip, rate, ok, at FROM 'set/' ORDER BY year";
    let expected = [
        "2 -1 NULL a+b=c% NULL NULL NULL NULL",
        "0 9 2026-01-05 São Paulo/SP 01234 1.5 t 2026-01-05 10:00:00",
        "1 10 NULL NULL 98765 10 f NULL",
    ];
    assert_eq!(files.run(all).await, expected);
    assert_eq!(
        files.types(all).await.iter().map(Type::name).join(" "),
        "int8 int8 date text text float8 bool timestamp"
    );
    assert_eq!(files.run("SELECT n FROM 'set/' WHERE city = 'NULL'").await, ["1"]);
    assert_eq!(files.run("SELECT year, n FROM 'set/year=9/**/*.parquet'").await, ["9 0"]);

    // polars keeps the partition column in its files too.
    files.write("kept/k=7/a.parquet", [("k", texts(&["7"])), ("n", integers(&[1]))]);
    assert_eq!(files.types("SELECT * FROM 'kept/'").await, [Type::TEXT, Type::INT8]);
}

#[tokio::test]
async fn an_external_table_has_its_declared_columns() {
    let files = Files::new().await;
    let far = times(&["9999-12-31 00:00:00"], TimeUnit::Microsecond, None);
    let bytes = Arc::new(BinaryArray::from(vec![&b"abc"[..]]));
    files.write("set/month=01/code=7/a.parquet", [("N", typed(&[1], DataType::UInt8)), ("ts", far), ("name", bytes)]);
    std::fs::write(files.server.files().join("set/README.md"), "Trades").unwrap();
    let columns = "ts TIMESTAMP, n BIGINT, name TEXT, later INT, month INT, code TEXT";
    files
        .run(&format!(
            "CREATE EXTERNAL TABLE e ({columns}) STORED AS PARQUET PARTITIONED BY (month, code) LOCATION 'set/'"
        ))
        .await;
    assert_eq!(files.run("SELECT * FROM e").await, ["9999-12-31 00:00:00 1 abc NULL 1 7"]);
    assert_eq!(
        files.types("SELECT * FROM e").await.iter().map(Type::name).join(" "),
        "timestamp int8 text int4 int4 text"
    );
    let other = "CREATE EXTERNAL TABLE f STORED AS PARQUET LOCATION 'set/'";
    files.assert_fails(&format!("{other} PARTITIONED BY (year)"), "the partition column \"year\"").await;
    files.assert_fails(&format!("{other} OPTIONS ('coerce_int96' 'ms')"), "no option \"coerce_int96\"").await;
}

#[tokio::test]
async fn copy_writes_partitions_that_read_back() {
    let files = Files::new().await;
    files
        .run(
            "CREATE TABLE t (n INT, code TEXT, _k INT, day DATE, price NUMERIC(5, 2), at TIMESTAMPTZ, note TEXT);
             INSERT INTO t VALUES (1, '7', 0, '2026-01-05', 1.5, '2026-01-05 10:00:00.5+01', 'a/b=c %41 é'),
                 (2, NULL, NULL, NULL, NULL, NULL, NULL), (3, '8', -1, NULL, 0, NULL, ''), (4, '8', 1, NULL, 0, NULL, 'NULL');
             COPY t TO 'set/' STORED AS PARQUET PARTITIONED BY (code, _k, day, price, at, note)",
        )
        .await;
    let (written, read) = ("SELECT *, note IS NULL FROM t ORDER BY n", "SELECT *, note IS NULL FROM 'set/' ORDER BY n");
    assert_eq!(files.run(read).await, files.run(written).await);
    assert_eq!(files.types(read).await, files.types(written).await);

    let quoted = r#"COPY (SELECT 1 AS n, '..' AS "Day/Night") TO 'a b/' STORED AS PARQUET PARTITIONED BY ("Day/Night");
        CREATE EXTERNAL TABLE e STORED AS PARQUET PARTITIONED BY ("Day/Night") LOCATION 'a b/'; SELECT "Day/Night" FROM e"#;
    assert_eq!(files.run(quoted).await, [".."]);

    files.run("COPY (SELECT n, _k FROM t) TO 'text/' STORED AS CSV PARTITIONED BY (_k)").await;
    assert!(files.server.files().join("text/_k=__HIVE_DEFAULT_PARTITION__").is_dir());
    let copy = "COPY (SELECT ARRAY[1] AS a, 2 AS b) TO 'bad/' STORED AS PARQUET PARTITIONED BY";
    files.assert_fails(&format!("{copy} (a)"), "cannot name folders").await;
}

#[tokio::test]
async fn a_bad_file_is_named() {
    let files = Files::new().await;
    files.write("a1.parquet", [("n", integers(&[1]))]);
    std::fs::write(files.server.files().join("a2.parquet"), "not what its name says").unwrap();
    files.assert_fails("SELECT * FROM 'a*.parquet'", "a2.parquet: ").await;
    let twice = [Field::new("n", DataType::Int64, false), Field::new("n", DataType::Int64, false)];
    let schema = Arc::new(arrow::datatypes::Schema::new(twice.to_vec()));
    ArrowWriter::try_new(files.create("b.parquet"), schema, None).unwrap().close().unwrap();
    files.assert_fails("SELECT * FROM 'b.parquet'", "more than one column \"n\"").await;
}

#[tokio::test]
async fn a_damaged_byte_is_no_internal_error() {
    let files = Files::new().await;
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)]), None]);
    files.write("a.parquet", [("n", Arc::new(Int64Array::from(vec![Some(1), None]))), ("list", Arc::new(list))]);
    let path = files.server.files().join("a.parquet");
    let whole = std::fs::read(&path).unwrap();
    for (at, byte) in (0..whole.len()).cartesian_product([1, 0x7f]) {
        std::fs::write(&path, [&whole[..at], &[byte], &whole[at + 1..]].concat()).unwrap();
        if let Err(error) = files.client.try_run("SELECT * FROM 'a.parquet'").await {
            assert_ne!(error.code().unwrap(), &SqlState::INTERNAL_ERROR, "byte {at} as {byte}: {error:?}");
        }
    }
}

#[test]
#[ignore = "needs Python with pyarrow, pandas, polars, duckdb and psycopg"]
fn other_programs_read_back_the_same_values() {
    let server = Server::start();
    let script = project("tests/parquet_writers.py");
    let mut python = Command::new("python3");
    let ran = python.arg(script).arg(server.port.to_string()).current_dir(server.files()).output().unwrap();
    assert!(ran.status.success(), "{}{}", String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
}

#[tokio::test]
async fn a_table_of_delta_lake_or_iceberg_is_refused_once_it_has_replaced_files() {
    let server = crate::support::Server::start();
    let client = server.connect().await;
    let snapshot = |operation| format!(r#"{{"snapshots": [{{"summary": {{"operation": "{operation}"}}}}]}}"#);
    for (table, log, appended, replaced) in [
        ("delta", "_delta_log/00000000000000000000.json", r#"{"add": {}}"#.into(), "{}\n{\"remove\": {}}".into()),
        ("iceberg", "metadata/v1.metadata.json", snapshot("append"), snapshot("overwrite")),
    ] {
        client.run(&format!("COPY (SELECT 1 AS n) TO '{table}/data/a.parquet'")).await;
        let log = server.files().join(table).join(log);
        std::fs::create_dir(log.parent().unwrap()).and_then(|()| std::fs::write(&log, appended)).unwrap();
        assert_eq!(client.run(&format!("SELECT * FROM '{table}/**/*.parquet'")).await, ["1"]);
        std::fs::write(log, replaced).unwrap();
        for path in ["/", "/**/*.parquet", "/data/*.parquet"] {
            assert!(
                client
                    .error(&format!("SELECT * FROM '{table}{path}'"))
                    .await
                    .message()
                    .contains("Delta Lake or Iceberg")
            );
        }
        assert_eq!(client.run(&format!("SELECT * FROM '{table}/data/a.parquet'")).await, ["1"]);
    }
}
