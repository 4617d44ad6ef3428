//! One clean file, rewritten in each form in which people save it, gives the same rows or names what is ambiguous.

use std::io::Write;

use chrono::{FixedOffset, NaiveDateTime};
use itertools::Itertools;

use crate::read_csv::zipped;
use crate::support::{Client, Server};

type Row = [String; 5];

const HEADER: [&str; 5] = ["event_time", "shop", "price", "count", "note"];
const ROWS: [[&str; 5]; 4] = [
    ["2026-01-08 09:30:00", "Café", "1234.5", "1200", "plain"],
    ["2026-01-13 15:04:05", "NA", "-0.125", "", "a, b; c|d"],
    ["2026-02-01 00:00:59", "Zoë's", "", "7", "two\nlines, \"quoted\""],
    ["2026-02-01 12:00:00", "€ shop", "1000000.25", "-3000000", ""],
];
const QUERY: &str = "SELECT event_time, shop, price, count, note, arrow_typeof(event_time), arrow_typeof(price), arrow_typeof(count) FROM";

fn rows(columns: &[usize], spell: impl Fn(&str) -> String) -> Vec<Row> {
    let cell = |row: [&str; 5], at: usize| if columns.contains(&at) { spell(row[at]) } else { row[at].into() };
    let rows = ROWS.map(|row| std::array::from_fn(|at| cell(row, at)));
    [HEADER.map(String::from)].into_iter().chain(rows).collect()
}

fn text(rows: &[Row], delimiter: &str) -> String {
    let quoted = |cell: &String| match cell.contains(delimiter.trim_matches(' ')) || cell.contains(['"', '\n']) {
        true => format!("\"{}\"", cell.replace('"', "\"\"")),
        false => cell.clone(),
    };
    rows.iter().map(|row| row.iter().map(quoted).join(delimiter) + "\n").join("")
}

fn clean(delimiter: &str) -> String {
    text(&rows(&[], str::to_owned), delimiter)
}

fn time_of(text: &str) -> NaiveDateTime {
    NaiveDateTime::parse_from_str(text, "%F %T").unwrap()
}

fn grouped(number: &str, thousands: &str, point: &str) -> String {
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    let (whole, fraction) = digits.split_once('.').map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
    let whole = whole.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap()).join(thousands);
    format!("{sign}{}", [Some(&whole[..]), fraction].into_iter().flatten().join(point))
}

fn objects() -> Vec<String> {
    let value = |at: usize, cell: &str| match at {
        _ if cell.is_empty() => "null".into(),
        2 | 3 => cell.into(),
        _ => serde_json::Value::from(cell).to_string(),
    };
    ROWS.map(|row| format!("{{{}}}", (0..5).map(|at| format!("\"{}\": {}", HEADER[at], value(at, row[at]))).join(", ")))
        .into()
}

fn forms() -> Vec<(&'static str, Vec<u8>)> {
    let (csv, utf_16) =
        (clean(","), |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect_vec());
    let body = csv.split_once('\n').unwrap().1;
    let mut texts = vec![
        format!("\u{feff}{csv}"),
        csv.replace('\n', "\r\n").replace("two\r", "two"),
        csv.trim_end().into(),
        format!("Sales by shop\n{csv}"),
        format!("Sales, by shop\nMade on:,2026-03-01\n\n{csv}"),
        format!("Sales by shop;;;;\n;;;;\n{}", clean(";")),
        format!("sep=|\n{}", clean("|")),
        format!("\n\n{}\n  \n,,,,\n\n", csv.replace("plain\n", "plain\n\n,,,,\n")),
        format!("EVENT_TIME,Shop,PRICE,Count,nOte\n{body}"),
        format!(" Event Time ,\"shop\",price,count,note\n{body}"),
        text(&rows(&[4], |note| note.into()), ",").replace("note\n", "note,\n").replace("plain\n", "plain,\n"),
    ];
    texts.extend([";", "\t", "|", " , ", "  ;  "].map(clean));
    for (thousands, point, delimiter) in
        [("", ",", ";"), (".", ",", ";"), (",", ".", ","), (" ", ",", "\t"), ("'", ".", ";"), ("\u{a0}", ",", ",")]
    {
        texts.push(text(&rows(&[2, 3], |number| grouped(number, thousands, point)), delimiter));
    }
    for marker in ["NA", "N/A", "n/a", "NULL", "null", "\\N", "-", "NaN", "None", "#N/A"] {
        texts.push(text(&rows(&[2, 3], |cell| if cell.is_empty() { marker.into() } else { cell.into() }), ","));
    }
    texts.push(text(&rows(&[2, 3, 4], |cell| if cell.is_empty() { "NULL".into() } else { cell.into() }), ","));
    for format in [
        "%FT%T",
        "%FT%T%.3fZ",
        "%F %T,000",
        "%F %T UTC",
        "%Y/%m/%d %T",
        "%d/%m/%Y %T",
        "%m/%d/%Y %T",
        "%-m/%-d/%y %-I:%M:%S %p",
        "%d.%m.%Y %T",
        "%d-%m-%Y %T",
        "%d %b %Y %T",
        "%d-%b-%y %T",
        "%B %-d, %Y %I:%M:%S %p",
        "%a, %d %b %Y %T GMT",
        "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M%S",
        "%s",
        "%s.000",
        "%s000",
        "%s000000",
        "%s000000000",
    ] {
        texts.push(text(&rows(&[0], |time| time_of(time).format(format).to_string()), ","));
    }
    for format in ["%FT%T%:z", "%F %T %z", "%F %T-05", "%d/%b/%Y:%T %z", "%F %T EST", "%F %T America/New_York"] {
        let in_new_york =
            |time: &str| time_of(time).and_utc().with_timezone(&FixedOffset::west_opt(5 * 3_600).unwrap());
        texts.push(text(&rows(&[0], |time| in_new_york(time).format(format).to_string()), ","));
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(csv.as_bytes()).unwrap();
    // One frame of one raw block.
    let zstd = [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0][..], &((csv.len() as u32) << 3 | 1).to_le_bytes()[..3], csv.as_bytes()]
        .concat();
    let others = [
        ("f.csv", utf_16(&format!("\u{feff}{}", clean("\t")), u16::to_le_bytes)),
        ("f.csv", utf_16(&format!("\u{feff}{csv}"), u16::to_be_bytes)),
        ("f.txt", utf_16(&format!("\u{feff}{csv}"), u16::to_le_bytes)),
        ("f.csv", encoding_rs::WINDOWS_1252.encode(&csv).0.into()),
        ("f.csv.gz", gzip.finish().unwrap()),
        ("f.csv.zst", zstd),
        ("f.zip", zipped(&[("export/f.csv", &csv), ("__MACOSX/._f.csv", "")])),
        ("f.zip", zipped(&[("f.jsonl", &objects().join("\n"))])),
        ("f.jsonl", format!("\u{feff}{}\r\n\r\n", objects().join("\r\n")).into()),
        ("f.json", format!("[{}]", objects().join(",")).into()),
        (
            "f.json",
            utf_16(
                &format!("\u{feff}[\n  {}\n]\n", objects().join(",\n  ").replace(", \"p", ",\n\"p")),
                u16::to_le_bytes,
            ),
        ),
    ];
    texts.into_iter().map(|text| ("f.csv", text.into())).chain(others).collect()
}

async fn read(server: &Server, client: &Client, name: &str, bytes: &[u8], query: &str) -> Result<Vec<String>, String> {
    std::fs::write(server.files().join(name), bytes).unwrap();
    let rows = client.try_run(query).await.map_err(|error| error.as_db_error().unwrap().to_string())?.0;
    Ok(rows.into_iter().map(|row| row.join("|")).collect())
}

#[tokio::test]
async fn every_form_gives_the_clean_answer() {
    let server = Server::start();
    let client = server.connect().await;
    let shown = |row: [&str; 5]| {
        row.map(|cell| if cell.is_empty() { "NULL" } else { cell }).join("|") + "|Timestamp(ns)|Float64|Int64"
    };
    let expected = Ok(ROWS.map(shown).into());
    for (name, bytes) in forms() {
        let got = read(&server, &client, name, &bytes, &format!("{QUERY} '{name}'")).await;
        assert_eq!(got, expected, "{}", String::from_utf8_lossy(&bytes));
    }
    let (csv, query) = (clean(","), format!("{QUERY} read_csv('f.csv', names => {HEADER:?})").replace('"', "'"));
    assert_eq!(read(&server, &client, "f.csv", csv.split_once('\n').unwrap().1.as_bytes(), &query).await, expected);
}

#[tokio::test]
async fn an_ambiguity_names_the_column_the_value_and_the_option() {
    let server = Server::start();
    let client = server.connect().await;
    for (value, other, option, settled) in [
        ("08/01/2012", "09/01/2012", "timestamp_format => '%d/%m/%Y'", "2012-01-08"),
        ("08-01-12 10:00", "08-01-12 11:00", "timestamp_format => '%m-%d-%y %H:%M'", "2012-08-01 10:00:00"),
        ("1,234", "5", "decimal => ','", "1.234"),
        ("1.234", "5", "thousands => '.'", "1234"),
        ("2026-01-01 10:00", "2026-01-01 10:00Z", "timezone => '+01:00'", "2026-01-01 09:00:00+00"),
        ("2026-01-01 10:00 IST", "2026-01-01 11:00 IST", "timezone => 'Asia/Kolkata'", "2026-01-01 04:30:00+00"),
    ] {
        let bytes = format!("k;v\na;{value}\nb;{other}\n").into_bytes();
        let error = read(&server, &client, "f.csv", &bytes, "SELECT * FROM 'f.csv'").await.unwrap_err();
        assert!(
            ["column \"v\"", value, option.split(' ').next().unwrap()].iter().all(|part| error.contains(part)),
            "{error}"
        );
        assert_eq!(client.run("SELECT k FROM 'f.csv'").await, ["a", "b"]);
        assert_eq!(client.run(&format!("SELECT v FROM read_csv('f.csv', {option})")).await[0], settled);
    }
    let error =
        read(&server, &client, "f.csv", b"Sales, by shop\nshop,n\na,1\n", "SELECT * FROM 'f.csv'").await.unwrap_err();
    assert!(error.contains("either line 1 or line 2 could be its header") && error.contains("skip => 1"), "{error}");
}

#[tokio::test]
async fn a_type_can_change_far_into_a_file() {
    let server = Server::start();
    let client = server.connect().await;
    for (usual, last, expected) in [
        ("1", "0.5", "0.5|Float64"),
        ("1", "x", "x|Utf8"),
        ("1", "007", "007|Utf8"),
        ("", "2", "2|Int64"),
        ("1.234", "2,5", "2.5|Float64"),
        ("2026-01-01", "2026-01-01 10:00", "2026-01-01 10:00:00|Timestamp(ns)"),
        ("01/02/2026", "13/02/2026", "2026-02-13|Date32"),
        ("a", "\"b\n\"\"c\"", "b\n\"c|Utf8"),
    ] {
        let text = format!("k;v\n{}last;{last}\n", format!("\"some\n;text\";{usual}\n").repeat(100_000));
        let query = "SELECT v, arrow_typeof(v) FROM 'f.csv' OFFSET 100000";
        assert_eq!(read(&server, &client, "f.csv", text.as_bytes(), query).await, Ok(vec![expected.into()]));
    }
    let text = "{\"v\": 1}\n".repeat(20_000) + "{\"v\": \"x\", \"w\": true}";
    assert_eq!(
        read(&server, &client, "f.jsonl", text.as_bytes(), "SELECT * FROM 'f.jsonl' OFFSET 20000").await.unwrap(),
        ["x|t"]
    );
}

#[tokio::test]
async fn what_is_taken_for_something_else_is_said() {
    let server = Server::start();
    let client = server.connect().await;
    for (text, notice) in [
        ("A title\nk,n\na,1\n", "\"A title\" is taken for a title"),
        ("a,1\nb,2\n", "its first line is taken for a row"),
        ("k,n\na,1\nb,NA\n", "in column \"n\", NA is taken for NULL"),
        ("2026-01-01,ERR\n2026-01-02,2.5\n2026-01-03,3.5\n", "header => false"),
        ("k,n\na,9.5\nb,#DIV/0!\n", "in column \"n\", all is text because of \"#DIV/0!\""),
        ("k;d\na;26.01.31\n", "a year of two digits is taken to come last"),
        ("ts\n1767225600123\n", "in column \"ts\", numbers are taken for milliseconds since 1970"),
    ] {
        read(&server, &client, "f.csv", text.as_bytes(), "SELECT * FROM 'f.csv'").await.unwrap();
        assert!(client.notices().iter().exactly_one().unwrap().contains(notice), "{notice}");
    }
    assert_eq!(client.run("SELECT * FROM read_csv('f.csv', epoch_unit => 'none')").await, ["1767225600123"]);
    let text = "id,version,address,code\n1767225600123,1.2.10,192.168.100.200,12345678901234567890\n";
    let rows = read(&server, &client, "f.csv", text.as_bytes(), "SELECT * FROM 'f.csv'").await.unwrap();
    assert_eq!((rows, client.notices()), (vec![text.lines().nth(1).unwrap().replace(',', "|")], vec![]));
}

#[tokio::test]
async fn nothing_is_taken_for_what_it_is_not() {
    let server = Server::start();
    let client = server.connect().await;
    let check = async |name: &str, bytes: &[u8], options: &str, expected: Result<&str, &str>| {
        let source = if options.is_empty() { format!("'{name}'") } else { format!("read_csv('{name}', {options})") };
        let got = read(&server, &client, name, bytes, &format!("SELECT * FROM {source}")).await;
        match (got.map(|rows| rows.join(" ")), expected) {
            (Err(error), Err(part)) => assert!(error.contains(part), "{error}"),
            (got, expected) => assert_eq!(got.as_deref().map_err(String::as_str), expected),
        }
    };
    for (text, options, expected) in [
        ("k\tv\na\t1.200\nb\t950\n", "", Err("can have a fraction or thousands")),
        ("d\n01/02/26\n", "timestamp_format => '%d/%m/%Y'", Err("timestamp_format => ['%d/%m/%Y', '%d/%m/%y']")),
        ("d\n01/02/26\n", "timestamp_format => ['%d/%m/%Y', '%d/%m/%y']", Ok("2026-02-01")),
        (
            "d\n01/02/2026\n2026-02-03\n",
            "timestamp_format => '%d/%m/%Y'",
            Err("does not fit timestamp_format, on line 3"),
        ),
        ("d\n2026-02-03\n", "timestamp_format => '%d/%m/%Y'", Err("no column has only times that fit")),
        (
            "d\n01.02.2026\n02.03.2026 10:00\n",
            "timestamp_format => ['%m.%d.%Y', '%m.%d.%Y %H:%M']",
            Ok("2026-01-02 00:00:00 2026-02-03 10:00:00"),
        ),
        (
            "a,b\n01/02/2026,01/03/2026 1:00 PM\n",
            "timestamp_format => '%d/%m/%Y'",
            Err("timestamp_format => ['%d/%m/%Y', '%d/%m/%Y %I:%M %p']"),
        ),
        (
            "a,b\n01/02/2026,01/03/2026 1:00 PM\n",
            "timestamp_format => ['%d/%m/%Y', '%d/%m/%Y %I:%M %p']",
            Ok("2026-02-01|2026-03-01 13:00:00"),
        ),
        ("d,created\n01/02/2026,20260131\n", "timestamp_format => '%d/%m/%Y'", Ok("2026-02-01|20260131")),
        ("d\n20260131\n", "timestamp_format => '%d%m%Y', types => ['DATE']", Err("20260131")),
        ("a;b\n192.168.100.200;+4915112345678\n", "header => true", Ok("192.168.100.200|+4915112345678")),
        ("update_count,runtime_ms\n1234567890,400000000\n", "", Ok("1234567890|400000000")),
        ("ts,volume\n1767225600,500000000\n", "epoch_unit => 's'", Ok("2026-01-01 00:00:00|500000000")),
        ("ts\n2026-01-31 10:00 CST\n", "timezone => 'Europe/Paris'", Err("is not that of Europe/Paris")),
        ("k;v\na;−1,50\n", "", Ok("a|-1.5")),
        ("v\n9007199254740993\n1.5\n", "", Ok("9007199254740993 1.5")),
        ("v\n1.5\n\"\"\n3\n", "", Ok("1.5 NULL 3")),
        ("a,b\n1,2\n\"\"\n3,4\n", "", Ok("1|2 3|4")),
        ("Account,12345\n\ndate,amount\n2026-01-01,1.5\n", "", Err("either line 1 or line 3 could be its header")),
    ] {
        check("f.csv", text.as_bytes(), options, expected).await;
    }
    check("f.csv", b"k;v\n\x84Spa\xdf\x93;1\nM\xfcller;2\n", "", Ok("„Spaß“|1 Müller|2")).await;
    for (text, expected) in [
        (r#"{"id": 18446744073709551615} {"id": 1}"#, "18446744073709551615 1"),
        (r#"{"a": 1} {"a": "1,234"}"#, "1 1,234"),
        (r#"{"a": [null, {"x": 1}]}"#, r#"{NULL,"{\"x\":1}"}"#),
        (r#"{"a": 1, "b": 2} {"a": [1, {"x": "y"}]} {"a": "z"}"#, r#"1|2 [1,{"x":"y"}]|NULL "z"|NULL"#),
    ] {
        check("f.json", text.as_bytes(), "", Ok(expected)).await;
    }
}
