//! Files as brokers, banks, loggers, spreadsheets and other programs export them give the right values, or an error
//! whose hint is the cure.

use itertools::Itertools;
use reprise::Database;

use crate::support::{Client, Server};

/// A server with one file at a time to read.
struct Reader {
    server: Server,
    client: Client,
}

impl Reader {
    async fn start() -> Self {
        let server = Server::start();
        let client = server.connect().await;
        Self { server, client }
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.server.files().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// The rows of a query, on one line.
    async fn rows(&self, query: &str) -> String {
        self.client.try_run(query).await.unwrap().0.iter().map(|row| row.join("|")).join(" ")
    }

    /// The values of a file's one column, and their type.
    async fn column(&self, values: &[&str]) -> String {
        self.write("f.csv", format!("k,v\n{}", values.iter().map(|value| format!("a,\"{value}\"\n")).join("")));
        let data_type = self.rows("SELECT arrow_typeof(v) FROM 'f.csv' LIMIT 1").await;
        format!("{}: {data_type}", self.rows("SELECT v FROM 'f.csv'").await)
    }

    /// Checks that `f.csv` is refused with a hint that has `options`, and returns its rows under those.
    async fn cured(&self, problem: &str, options: &str) -> String {
        let error = self.client.error("SELECT * FROM 'f.csv'").await;
        assert!(error.message().contains(problem) && error.hint().unwrap().contains(options), "{error}");
        self.rows(&format!("SELECT * FROM read_csv('f.csv', {options})")).await
    }
}

#[tokio::test]
async fn amounts_are_numbers() {
    let reader = Reader::start().await;
    reader.write("f.csv", "Date,Close\n2026-03-02,$98.50\n2026-03-03,$99.75\n2026-03-04,$100.25\n2026-03-05,$101.00\n");
    let falls = "SELECT * FROM 'f.csv' MATCH_RECOGNIZE (ORDER BY date MEASURES A.close AS before, B.close AS after
                 PATTERN (A B) DEFINE B AS close < PREV(close))";
    assert_eq!(reader.rows(falls).await, "");
    assert_eq!(reader.rows("SELECT max(close) FROM 'f.csv'").await, "101");
    let typed = "SELECT max(close) FROM read_csv('f.csv', types => ['DATE', 'DOUBLE PRECISION'])";
    assert_eq!(reader.rows(typed).await, "101");
    for values in [
        ["$1,234.50", "-$7.25"],
        ["$1234.5", "$-7.25"],
        [" $ 1,234.50 ", " $ (7.25)"],
        ["+$1,234.50", "($7.25)"],
        ["1,234.50", "(7.25)"],
        ["1.234,50", "7,25-"],
        ["1.234,50+", "7,25-"],
        ["1.234,50 €", "-7,25 €"],
        ["€ 1.234,50", "€ 7,25-"],
        ["1\u{202f}234,50\u{a0}€", "(7,25\u{a0}€)"],
        ["£1,234.50", "−£7.25"],
        ["USD 1,234.50", "USD -7.25"],
        ["1234.50 USD", "–7.25 USD"],
        ["$1,234.50 CAD", "-$7.25 CAD"],
        ["US$1,234.50", "-US$7.25"],
        ["R$ 1.234,50", "-R$ 7,25"],
        ["CHF 1'234.50", "CHF-7.25"],
        ["1 234,50 kr.", "-7,25 kr."],
        ["1 234,50 zł", "-7,25 zł"],
        ["Rs.1,234.50", "-Rs.7.25"],
        ["1,234.50 CR", "7.25 DR"],
        ["1234.5USDT", "-7.25USDT"],
        ["1,234.5%", "-7.25 %"],
        ["１２３４．５", "－７．２５"],
    ] {
        assert_eq!(reader.column(&values).await, "1234.5 -7.25: Float64", "{values:?}");
    }
    for (values, expected) in [
        (&["$1,234", "$ -", "$5"][..], "1234 0 5: Int64"),
        (&["$.50", "0"], "0.5 0: Float64"),
        (&["12,-", "3,50"], "12 3.5: Float64"),
        (&["¥1,200", "(¥300)"], "1200 -300: Int64"),
        (&["$5", "€4"], "$5 €4: Utf8"),
        (&["5.00 CR", "7.50"], "5.00 CR 7.50: Utf8"),
        (&["5%", "0.05"], "5% 0.05: Utf8"),
        (&["CAD1207", "CAD1208"], "CAD1207 CAD1208: Utf8"),
        (&["65+", "18+"], "65+ 18+: Utf8"),
        (&["(-5)", "(5"], "(-5) (5: Utf8"),
        (&["TOP 10", "TOP 20"], "TOP 10 TOP 20: Utf8"),
    ] {
        assert_eq!(reader.column(values).await, expected);
    }
}

#[tokio::test]
async fn times_of_day_are_times() {
    let reader = Reader::start().await;
    reader.write(
        "f.csv",
        "Date,Time,Close\n2026-03-02,9:30,10\n2026-03-02,9:45,9\n2026-03-02,10:00,8\n2026-03-02,10:15,11\n",
    );
    let seen =
        "SELECT * FROM 'f.csv' MATCH_RECOGNIZE (ORDER BY date, time MEASURES array_agg(time) AS seen PATTERN (A+))";
    assert_eq!(reader.rows(seen).await, "{09:30:00,09:45:00,10:00:00,10:15:00}");
    for time in ["time", "time::TIME"] {
        assert_eq!(reader.rows(&format!("SELECT max(date + {time}) FROM 'f.csv'")).await, "2026-03-02 10:15:00");
    }
    for (values, expected) in [
        (&["12:05 AM", "9:30am", "12:00:01 PM", "1 p.m."][..], "00:05:00 09:30:00 12:00:01 13:00:00: Time64(ns)"),
        (&["09:30:00.25", "9:30:00,5", "09:30:00:125"], "09:30:00.25 09:30:00.5 09:30:00.125: Time64(ns)"),
        (&["23:00", "24:00", "125:10:00"], "23:00:00 24:00:00 125:10:00: Interval(MonthDayNano)"),
        (&["12:34.5", "45:12"], "12:34.5 45:12: Utf8"),
        (&["13:00 PM"], "13:00 PM: Utf8"),
    ] {
        assert_eq!(reader.column(values).await, expected);
    }
    reader.write("f.csv", "2026.03.02,09:30,1.0825,12\n2026.03.02,10:00,1.0831,7\n");
    assert_eq!(reader.rows("SELECT max(column_1 + column_2) FROM 'f.csv'").await, "2026-03-02 10:00:00");
    reader.write("f.csv", "t\n1:05 PM\n");
    assert_eq!(reader.rows("SELECT * FROM read_csv('f.csv', types => ['TIME'])").await, "13:05:00");
    for time in [
        "Mon Jan  5 14:30:00 2026",
        "Mon Jan 05 14:30:00 +0000 2026",
        "Mon Jan 05 2026 15:30:00 GMT+0100 (Central European Standard Time)",
        "January 5th, 2026 at 2:30\u{202f}PM",
        "05JAN2026:14:30:00",
        "5. Januar 2026 14:30",
        "05-janv.-2026 14:30",
        "5 ene 2026 14:30",
        "2026-01-05 9:30 AM ET",
        "20260105;143000",
        "20260105-14:30:00.000",
        "20260105 143000000",
        "2026-01-05-14.30.00.000000",
        "2026年1月5日 14:30",
    ] {
        assert_eq!(reader.column(&[time]).await, "2026-01-05 14:30:00: Timestamp(ns)", "{time}");
    }
    assert_eq!(reader.column(&["5 Mär 2026", "5 août 2026"]).await, "2026-03-05 2026-08-05: Date32");
    assert_eq!(reader.column(&["2026-01-31 24:00"]).await, "2026-02-01 00:00:00: Timestamp(ns)");
}

#[tokio::test]
async fn the_hint_of_an_ambiguous_date_has_its_formats() {
    let reader = Reader::start().await;
    reader.write("f.csv", "Date,Level\n24/06/09,INFO\n24/06/09,WARN\n");
    let problem = "\"24/06/09\" can have its day or its year first";
    assert_eq!(reader.cured(problem, "timestamp_format => '%y/%m/%d'").await, "2024-06-09|INFO 2024-06-09|WARN");
    assert_eq!(reader.cured(problem, "timestamp_format => '%d/%m/%y'").await, "2009-06-24|INFO 2009-06-24|WARN");
    for (text, format, expected) in [
        ("24.06.09", "'%y.%m.%d'", "2024-06-09"),
        ("24-06-09 20:10:40.125", "'%y-%m-%d %H:%M:%S%.f'", "2024-06-09 20:10:40.125"),
        ("\"24/06/09 20:10:40,125\"", "'%y/%m/%d %H:%M:%S,%3f'", "2024-06-09 20:10:40.125"),
        ("1/2/2026 1:05 PM", "'%m/%d/%Y %I:%M %p'", "2026-01-02 13:05:00"),
        ("01/02/2026 10:00:00 +0100", "'%d/%m/%Y %H:%M:%S %z'", "2026-02-01 09:00:00"),
        ("01/02/2026 10:00Z", "'%d/%m/%Y %H:%M%#z'", "2026-02-01 10:00:00"),
        ("01/02/2026 10:00 EST", "'%m/%d/%Y %H:%M %Z'", "2026-01-02 15:00:00"),
        ("01/02/2026\n01/02/2026 10:00", "['%d/%m/%Y', '%d/%m/%Y %H:%M']", "2026-02-01 00:00:00 2026-02-01 10:00:00"),
    ] {
        reader.write("f.csv", format!("d\n{text}\n"));
        assert_eq!(reader.cured("is ambiguous", &format!("timestamp_format => {format}")).await, expected);
    }
    reader.write("f.csv", "a,b,c\n01/02/2026,5 Mar 2026 10:00,2026-04-01T10:00:00Z\n");
    assert_eq!(
        reader.cured("is ambiguous", "timestamp_format => ['%d/%m/%Y', '%d %B %Y %H:%M']").await,
        "2026-02-01|2026-03-05 10:00:00|2026-04-01 10:00:00"
    );
    for (text, expected) in [
        ("d\n24/06/09\n99/06/09\n", "2024-06-09 1999-06-09"),
        ("d\n24/06/09\n24/06/99\n", "2009-06-24 1999-06-24"),
        ("d\n06/24/09\n", "2009-06-24"),
        ("d;v\n24.06.09;1,5\n", "2009-06-24|1.5"),
    ] {
        reader.write("f.csv", text);
        assert_eq!(reader.rows("SELECT * FROM 'f.csv'").await, expected);
    }
    reader.write("f.csv", "date,n\n46030,46030\n46035.6278356481,1\n");
    assert_eq!(reader.rows("SELECT min(date) FROM 'f.csv'").await, "46030");
    assert!(reader.client.notices().iter().any(|notice| notice.contains("epoch_unit => 'excel'")));
    let serial = "SELECT * FROM read_csv('f.csv', epoch_unit => 'excel')";
    assert_eq!(reader.rows(serial).await, "2026-01-08 00:00:00|46030 2026-01-13 15:04:05|1");
}

#[tokio::test]
async fn headers_of_every_shape_give_names() {
    let reader = Reader::start().await;
    for (text, columns, expected) in [
        (
            "time,close,MA,MA\n1767225600,10.5,10.1,10.2\n1767312000,10.7,10.2,10.3\n",
            "time, close, ma, ma_2",
            "2026-01-01 00:00:00|10.5|10.1|10.2 2026-01-02 00:00:00|10.7|10.2|10.3",
        ),
        ("a,a,a_2,,column_4\n1,2,3,4,5\n", "a, a_3, a_2, column_4", "1|2|3|4"),
        (
            "\"when\",\"temp\"\n\"1\",\"2026-01-05 10:00:00\",21.5\n\"2\",\"2026-01-05 10:01:00\",21.7\n",
            "column_1, \"when\", temp",
            "1|2026-01-05 10:00:00|21.5 2|2026-01-05 10:01:00|21.7",
        ),
        (
            "\"mpg\" \"cyl\"\n\"Mazda RX4\" 21 6\n\"Valiant\" 18.1 NA\n",
            "column_1, mpg, cyl",
            "Mazda RX4|21|6 Valiant|18.1|NULL",
        ),
        (
            "Price,Close,Volume\nTicker,XYZ,XYZ\nDate,,\n2026-01-05,99.5,900\n2026-01-06,100.5,1000\n",
            "max(date), max(close), count(*)",
            "2026-01-06|100.5|2",
        ),
        (
            "Ticker,600519,600519\nPrice,Adj Close,Volume\nDate,,\n2026-01-05,99.5,900\n",
            "date, adj_close",
            "2026-01-05|99.5",
        ),
        ("Price,Close,Close,Open,Open\nTicker,A,B,A,B\nDate,,,,\n2026-01-05,1,2,3,4\n", "close_b, open_a", "2|3"),
        ("ts,site,temp\n,,°C\n2026-01-05,a,9.5\n2026-01-06,b,10\n", "max(temp), count(*)", "10|2"),
        (",Prices,Prices\nts,bid,ask\n2026-01-05,9.5,10\n", "ts, bid, ask", "2026-01-05|9.5|10"),
        ("ts,bid,bid\n,price,size\n2026-01-05,9.5,10\n", "bid_price, bid_size", "9.5|10"),
        (
            "\"TOA5\",\"Mast\",\"CR1000\",\"1207\",\"Std.32\"\n\"TIMESTAMP\",\"RECORD\",\"AirT\"\n\"TS\",\"RN\",\"Deg C\"\n\
             \"\",\"\",\"Avg\"\n\
          \"2026-01-05 10:00:00\",1,9.5\n\"2026-01-05 10:01:00\",2,10.5\n",
            "max(airt), count(record)",
            "10.5|2",
        ),
        ("# Station 7, north\n# ts,level\nts,level\n2026-01-05,1\n", "ts, level", "2026-01-05|1"),
        (
            "Name,A\nIBAN,B\nFrom,C\nTo,D\n\ndate,text,in,out,left\n2026-01-05,x,1,2,3\n2026-01-06,y,1,2,4\n",
            "max(\"left\")",
            "4",
        ),
        ("ts,v\n2026-01-05,9\nts,v\n2026-01-06,10\n", "max(v), count(*)", "10|2"),
        // These second lines are rows.
        ("id,paid\nA1,\n2,2026-01-05\n", "count(*)", "2"),
        ("name,score\nann,\nbob,5\n", "count(*)", "2"),
        ("id,sent,paid\nA1,open,open\nA2,2026-01-05,2026-01-06\n", "count(*)", "2"),
        ("name,born\nann,unknown\nbob,2001-01-05\n", "count(*)", "2"),
    ] {
        reader.write("f.csv", text);
        assert_eq!(reader.rows(&format!("SELECT {columns} FROM 'f.csv'")).await, expected, "{text}");
    }
    reader.write("f.csv", "ts,v\nTime,Volts\n2026-01-05,1\n");
    assert_eq!(reader.rows("SELECT count(*) FROM read_csv('f.csv', header => 1)").await, "2");
    assert_eq!(reader.rows("SELECT count(*) FROM read_csv('f.csv', header => 2)").await, "1");
    reader.write("f.csv", "a,b\n1,2,3\n4,5,6\n");
    for names in ["['row', 'a', 'b']", "['a', 'b', 'last']"] {
        assert_eq!(reader.cured("one name fewer", &format!("header => true, names => {names}")).await, "1|2|3 4|5|6");
    }
}

#[tokio::test]
async fn comments_and_footers_are_left_out() {
    let reader = Reader::start().await;
    let (first, second) = ("ts,level\n2026-01-05 10:00,1\n", "2026-01-05 10:01,2\n");
    let expected = "2026-01-05 10:00:00|1 2026-01-05 10:01:00|2";
    for (text, problem, options) in [
        (format!("{first}# restarted\n{second}"), "line 3: it has 1 value", "comment => '#'"),
        (format!("{first}# restarted, by hand\n{second}"), "looks like a comment", "comment => '#'"),
        (format!("{first}#2026-01-05 10:00,7\n{second}"), "looks like a comment", "comment => '#'"),
        (format!("{first}// off\n  // a,\"b\n{second}"), "line 3", "comment => '//'"),
        (format!("```csv\n{first}{second}```\n"), "line 5", "comment => '```'"),
        (format!("{first}{second}\nNo advice is given.\n\nMade today, by us, for you\n\n"), "line 5", "footer => 2"),
    ] {
        reader.write("f.csv", &text);
        assert_eq!(reader.cured(problem, options).await, expected, "{text}");
    }
    reader.write("f.csv", format!("{first}{second}Transactions Total,3\n"));
    assert_eq!(reader.rows("SELECT * FROM 'f.csv'").await, expected);
    assert_eq!(reader.rows("SELECT count(*) FROM read_csv('f.csv', footer => 0)").await, "3");
    reader.write("f.csv", "firm,n\nShell,1\nTotal,1\n");
    assert_eq!(reader.cured("the total of the rows above it", "footer => 1").await, "Shell|1");
    assert_eq!(reader.cured("the total of the rows above it", "footer => 0").await, "Shell|1 Total|1");
    // A quote in a comment must not hide the ends of the rows after it, in any piece of a long file.
    reader.write("f.csv", format!("{first}{}Total,9\nThe end\n", format!("#,\"\n{second}").repeat(60_000)));
    assert_eq!(reader.rows("SELECT sum(level) FROM read_csv('f.csv', comment => '#', footer => 1)").await, "120001");
}

#[tokio::test]
async fn no_digit_is_lost() {
    let reader = Reader::start().await;
    for (values, expected) in [
        (&["0.30000000000000004", "0.10000000000000001"][..], "0.30000000000000004 0.1: Float64"),
        (&["1.000000000000000056e-01", "2.50000000000000000000"], "0.1 2.5: Float64"),
        (
            &["1.000000000000000001", "2.000000000000000001"],
            "1.000000000000000001 2.000000000000000001: Decimal128(19, 18)",
        ),
        (&["$90,071,992,547,409.93", "$0.01"], "90071992547409.93 0.01: Decimal128(16, 2)"),
        (&["1e-400", "1.5"], "1e-400 1.5: Utf8"),
        (&["9007199254740993", "1"], "9007199254740993 1: Int64"),
    ] {
        assert_eq!(reader.column(values).await, expected);
    }
    for (text, value, expected) in [
        (r#"{"o":{"x":9007199254740993}} {"o":{"x":1.5}}"#, "o.x", "9007199254740993 1.5"),
        (r#"{"o":[9007199254740993, 1.5]}"#, "o[1]", "9007199254740993"),
        (r#"{"o":{"x":123456789012345678901234567890}}"#, "o.x", "123456789012345678901234567890"),
        (
            r#"{"o":[{"x":0.123456789012345678901}, {"x":1e-7}]}"#,
            "o[1]['x'], o[2]['x']",
            "0.123456789012345678901|0.000000100000000000000",
        ),
        (r#"{"o":0.123456789012345678901}"#, "o", "0.123456789012345678901"),
        (
            r#"{"o":[1, {"x": 0.123456789012345678901, "y": "a b"}]}"#,
            "o",
            r#"[1,{"x":0.123456789012345678901,"y":"a b"}]"#,
        ),
        (r#"{"o":[1], "p":1.000000000000000001} {"o":2}"#, "o, p", "[1]|1.000000000000000001 2|NULL"),
    ] {
        reader.write("f.jsonl", text);
        assert_eq!(reader.rows(&format!("SELECT {value} FROM 'f.jsonl'")).await, expected, "{text}");
    }
}

#[tokio::test]
async fn json_from_python_has_its_special_numbers() {
    let reader = Reader::start().await;
    reader.write("f.jsonl", r#"{"v": NaN, "t": "NaN"}, {"v": -Infinity, "t": "Infinity, é"} {"v": 1.5, "t": "x"}"#);
    assert_eq!(reader.rows("SELECT v * 2, t FROM 'f.jsonl'").await, "NULL|NaN -Infinity|Infinity, é 3|x");
}

#[test]
fn a_column_that_stays_text_says_why_and_its_cure_works() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = Database::in_memory().unwrap().session();
    let mut field_of = |query: String| session.execute(&query).unwrap()[0].schema().field(0).clone();
    let long = format!("v\n{}1,5\n", "1.5\n".repeat(150_000) + &"2\n".repeat(300_000)).replace("1,5", "\"1,5\"");
    for (name, text, reason, cure) in [
        (
            "f.csv",
            "k,v\na,9.5\nb,#DIV/0!\nc,n/a\n",
            "line 3 of f.csv has \"#DIV/0!\"",
            "null_values => ['#DIV/0!', 'n/a']",
        ),
        ("f.csv", "v\nit's off\n1\n2\n", "line 2 of f.csv has \"it's off\"", "null_values => ['it''s off']"),
        ("f.csv", "v\n2026-01-05\nsoon\n", "\"soon\", which is not a time", "null_values => ['soon']"),
        ("f.csv", "d,v\n2026-01-05,12\n2026-01-06,007\n", "line 3 of f.csv has \"007\"", "types => ['DATE', 'BIGINT']"),
        ("f.csv", "v\n1.5\n9007199254740993\n", "too many digits", "types => ['NUMERIC(17,1)']"),
        ("f.csv", "v\n$5\n€4.5\n", "line 3 of f.csv has \"€4.5\"", "types => ['DOUBLE PRECISION']"),
        ("f.csv", "v\n5 kg\n4.5 kg\n", "which has a unit", "trim(replace(\"v\", 'kg', ''))::DOUBLE PRECISION"),
        ("f.csv", &long, "line 450002 of f.csv has \"1,5\"", ""),
        ("f.jsonl", "{\"v\": 1}\n{\"v\": \"off\"}\n", "line 2 of f.jsonl has \"off\"", "nullif(\"v\", 'off')::NUMERIC"),
        ("f.jsonl", "{\"v\": \"1.5\"}\n", "\"1.5\" in quotes", "\"v\"::DOUBLE PRECISION"),
    ] {
        let path = folder.path().join(name).display().to_string();
        std::fs::write(&path, text).unwrap();
        let note = field_of(format!("SELECT v FROM '{path}'")).metadata()["reprise.type_note"].clone();
        assert!(note.contains(reason) && note.contains(cure), "{note}");
        let cured = match cure {
            "" => continue,
            option if option.contains("=>") => format!("SELECT v FROM read_csv('{path}', {option})"),
            expression => format!("SELECT {expression} FROM '{path}'"),
        };
        assert!(!field_of(cured).data_type().is_string(), "{note}");
    }
    let path = folder.path().join("words.csv");
    std::fs::write(&path, "v\nred\ngreen\n7\n").unwrap();
    assert!(field_of(format!("SELECT v FROM '{}'", path.display())).metadata().is_empty());
}

#[tokio::test]
async fn legacy_encodings_are_detected() {
    let reader = Reader::start().await;
    for (encoding, text) in [
        (encoding_rs::WINDOWS_1251, "Оплата товаров и услуг"),
        (encoding_rs::WINDOWS_1250, "Příliš žluťoučký kůň"),
        (encoding_rs::WINDOWS_1254, "İstanbul şubesi ödeme açıklaması Muğla"),
        (encoding_rs::WINDOWS_1252, "Überweisung für Müller"),
        (encoding_rs::SHIFT_JIS, "東京証券取引所のデータ"),
        (encoding_rs::GBK, "上海证券交易所的数据"),
    ] {
        reader.write("f.csv", encoding.encode(&format!("k,v\n{}{text},2\n", "plain,1\n".repeat(20_000))).0);
        assert_eq!(reader.rows("SELECT k FROM 'f.csv' WHERE v = 2").await, text);
        assert!(reader.client.notices().iter().any(|notice| notice.contains(encoding.name())));
    }
    for text in ["5 µm", "m³", "Tromsø", "naïve", "±5", "Amount (£)"] {
        reader.write("f.csv", encoding_rs::WINDOWS_1252.encode(&format!("k,v\n{text},1\n")).0);
        assert_eq!(reader.rows("SELECT k FROM 'f.csv'").await, text);
    }
    for text in ["£9.50,a\n£10.25,b\n", "\"9,50 €\",a\n\"10,25 €\",b\n", "-£9.50,Café\n£10.25,b\n"] {
        reader.write("f.csv", encoding_rs::WINDOWS_1252.encode(&format!("v,k\n{text}")).0);
        assert_eq!(reader.rows("SELECT max(v) FROM 'f.csv'").await, "10.25", "{text}");
    }
    reader.write("f.csv", "k,v\nZoë,1\n".encode_utf16().flat_map(u16::to_le_bytes).collect_vec());
    assert_eq!(reader.cured("NUL", "encoding => 'utf-16le'").await, "Zoë|1");
}

#[tokio::test]
async fn an_external_table_is_read_like_any_file() {
    let reader = Reader::start().await;
    reader.write("plain.csv", "\u{feff}a,b\r\n1,\"x\ny\"\r\n2,\r\n");
    reader.write("odd.csv", "# note\n1;'it\\'s'\n2\n");
    reader.write("days/day=2026-01-05/part.csv", "n\n1\n");
    reader.write("days/day=2026-01-06/part.csv", "n\n2\n");
    for (definition, expected) in [
        ("STORED AS CSV LOCATION 'plain.csv'", "1|x\ny 2|NULL"),
        ("(n DECIMAL(3, 1), t TEXT) STORED AS CSV LOCATION 'plain.csv'", "1.0|x\ny 2.0|NULL"),
        (
            "(n BIGINT, t TEXT) STORED AS CSV LOCATION 'odd.csv' OPTIONS ('has_header' 'false', 'delimiter' ';',
             'quote' '''', 'escape' '92', 'comment' '#', 'truncated_rows' 'true')",
            "1|it's 2|NULL",
        ),
        ("STORED AS CSV LOCATION 'days/'", "1|2026-01-05 2|2026-01-06"),
        ("(day DATE, n INT) STORED AS CSV PARTITIONED BY (day) LOCATION 'days/'", "1|2026-01-05 2|2026-01-06"),
    ] {
        reader.client.run(&format!("DROP TABLE IF EXISTS e; CREATE EXTERNAL TABLE e {definition}")).await;
        assert_eq!(reader.rows("SELECT * FROM e").await, expected, "{definition}");
    }
    let refused = "CREATE EXTERNAL TABLE f STORED AS CSV LOCATION 'plain.csv' OPTIONS ('null_regex' 'x')";
    assert!(reader.client.error(refused).await.message().contains("cannot have the option null_regex"));
}

#[tokio::test]
async fn a_column_that_stays_text_says_why_where_it_is_computed_with() {
    let reader = Reader::start().await;
    reader.write("f.csv", "<N>,v\n1,99.75\n2,100.25\n3,see note\n");
    for query in [
        "SELECT v + 1 FROM 'f.csv'",
        "SELECT sum(v) FROM 'f.csv'",
        "SELECT max(v) FROM 'f.csv'",
        "SELECT * FROM (SELECT v AS w FROM 'f.csv') WHERE w > 5",
        "SELECT * FROM 'f.csv' MATCH_RECOGNIZE (ORDER BY n MEASURES A.n AS n PATTERN (A) DEFINE A AS v < PREV(v))",
    ] {
        assert!(reader.client.error(query).await.hint().unwrap().contains("see note"), "{query}");
    }
    assert_eq!(reader.rows("SELECT max(v::TEXT), sum(n) FROM 'f.csv'").await, "see note|6");
}

#[tokio::test]
async fn folders_of_csv_files_keep_their_partition_columns() {
    let reader = Reader::start().await;
    let rows = "SELECT * FROM (VALUES (1, 7), (2, NULL)) AS t (n, k)";
    reader.client.run(&format!("COPY ({rows}) TO 'parts/' STORED AS CSV PARTITIONED BY (k)")).await;
    assert_eq!(reader.rows("SELECT n, k + 1 FROM 'parts/' ORDER BY n").await, "1|8 2|NULL");
}

#[tokio::test]
async fn a_declared_timestamptz_is_read_in_the_zone_of_the_session() {
    let reader = Reader::start().await;
    reader.write("f.csv", "ts\n2026-07-01 22:00\n");
    reader.client.run("SET TIME ZONE 'America/New_York'").await;
    assert_eq!(
        reader.rows("SELECT ts FROM read_csv('f.csv', types => ['TIMESTAMPTZ'])").await,
        "2026-07-01 22:00:00-04"
    );
}

#[tokio::test]
async fn a_column_that_stays_text_is_not_sorted_by_its_letters() {
    let reader = Reader::start().await;
    reader.write("f.csv", "p,took\n98,9 days 01:00:00\n99.5,10 days 00:00:00\n#VALUE!,\n101,\n");
    reader.client.run("CREATE TABLE kept AS SELECT * FROM 'f.csv'").await;
    for query in [
        "SELECT p FROM 'f.csv' ORDER BY p DESC LIMIT 1",
        "SELECT rank() OVER (ORDER BY p) FROM 'f.csv'",
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY p) FROM 'f.csv'",
        "SELECT max(p) FROM kept",
    ] {
        assert!(reader.client.error(query).await.hint().unwrap().contains("#VALUE!"), "{query}");
    }
    assert!(reader.client.error("SELECT max(took) FROM 'f.csv'").await.hint().unwrap().contains("::INTERVAL"));
    assert_eq!(reader.rows("SELECT max(took::INTERVAL) FROM 'f.csv'").await, "10 days");
}

#[tokio::test]
async fn exported_text_has_the_spelling_of_postgresql() {
    let reader = Reader::start().await;
    let values = r"SELECT INTERVAL '1 month 3 hours' AS i, '\x01'::BYTEA AS b, ARRAY[1, 2] AS a, 1.0 / 4 AS q";
    reader.client.run(&format!("COPY ({values}) TO 'out.csv' STORED AS CSV")).await;
    let written = std::fs::read_to_string(reader.server.files().join("out.csv")).unwrap();
    assert_eq!(written, "i,b,a,q\n1 mon 03:00:00,\\x01,\"{1,2}\",0.25\n");
    let error = reader.client.error("COPY (SELECT 'NaN'::FLOAT8 AS x) TO 'out.jsonl' STORED AS JSON").await;
    assert!(error.message().contains("JSON cannot hold"), "{error}");
    reader.client.run(&format!("COPY ({values}) TO 'out.parquet' STORED AS PARQUET")).await;
    assert_eq!(reader.rows("SELECT q, pg_typeof(q) FROM 'out.parquet'").await, "0.25|double precision");
}
