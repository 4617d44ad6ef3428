//! `read_csv`, on files in the forms in which people save them.

use std::io::Write;

use crate::support::reprise;

/// Returns the CSV that `reprise sql` prints, or else its error.
fn read(name: &str, bytes: &[u8], options: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    let query = format!("SELECT * FROM read_csv('{name}'{options})");
    let output = reprise().args(["sql", "--format", "csv", "-c", &query]).current_dir(&folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn zipped(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in entries {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn each_option_does_what_it_says() {
    let utf_16: Vec<u8> = "\u{feff}név\tn\r\nő\t1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], &str, &str); 12] = [
        (b"a,b\n1,\"x,\ny\"\n\n2.5,z", "", "a,b\n1,\"x,\ny\"\n2.5,z\n"),
        (b"1;007\n2;010\n", "", "column_1,column_2\n1,007\n2,010\n"),
        (b"a|b\nc|d\n", ", header => false, delimiter => '|'", "column_1,column_2\na,b\nc,d\n"),
        (
            b"08/01/2012 00:00:02;5\n",
            ", names => ['ts', 'watts'], timestamp_format => '%d/%m/%Y %H:%M:%S'",
            "ts,watts\n2012-01-08 00:00:02,5\n",
        ),
        (b"a,b\n1,2\n", ", types => ['DECIMAL(4,2)', 'TEXT'], header => true", "a,b\n1.00,2\n"),
        (b"ts\n2026-07-01 12:00:00\n", ", timezone => 'Europe/Paris'", "ts\n2026-07-01 10:00:00+00\n"),
        (b"ts,n\n1767225600123,5\n", ", epoch_unit => 'ms'", "ts,n\n2026-01-01 00:00:00.123,5\n"),
        (b"name\ncaf\xe9\n", ", encoding => 'latin1'", "name\ncafé\n"),
        (&utf_16, "", "név,n\nő,1\n"),
        (b"A title\n\nn;m\n1.234,5;-2\n", ", skip => 2, decimal => ',', thousands => '.'", "n,m\n1234.5,-2\n"),
        (b"n,m\nN/A,1\n2,-\n", ", null_values => ['N/A', '-']", "n,m\n,1\n2,\n"),
        (b"a,b\n", "", "a,b\n"),
    ];
    for (bytes, options, expected) in cases {
        assert_eq!(read("f.txt", bytes, options).as_deref(), Ok(expected), "{options}");
    }
    assert_eq!(read("f.zip", &zipped(&[("inner.csv", "n\n1\n")]), "").unwrap(), "n\n1\n");
}

#[test]
fn a_zip_with_a_wrong_checksum_is_refused() {
    const CHECKSUM_OFFSET: usize = 16;
    let mut zip = zipped(&[("inner.csv", "n\n1\n")]);
    let directory = zip.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    zip[directory + CHECKSUM_OFFSET] ^= 1;
    assert!(read("f.zip", &zip, "").unwrap_err().contains("it cannot be read as a zip"));
}

#[test]
fn the_last_row_counts_for_the_type() {
    let text = format!("n\n{}0.5\n", "1\n".repeat(50_000));
    assert!(read("f.csv", text.as_bytes(), "").unwrap().ends_with("\n1\n0.5\n"));
}

#[test]
fn a_fault_is_named_with_its_place() {
    let cases: [(&str, &[u8], &str, &str); 12] = [
        ("f.csv", b"a,b\n1,2\n3\n", "", "f.csv: line 3: it has 1 value, and the first row has 2"),
        ("f.csv", b"a,b\n1,\"2\n3,4\n", "", "line 2: a quote is never closed"),
        ("f.csv", b"a\n1\nx\n", ", types => ['INT']", "line 3, column a"),
        ("f.csv", b"a\ncaf\xe9\n", ", encoding => 'utf-8'", "line 2: it is not text in UTF-8"),
        ("f.csv", b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", ", encoding => 'utf-8'", "Give read_csv its encoding"),
        ("f.csv", b"a,b\n1,2\n\"3\"4,5\n", "", "line 3: a cell goes on after its closing quote"),
        ("f.csv", b"", "", "it is empty"),
        ("f.csv", b"a,b\n", ", names => ['a']", "it has 2 columns, and names has 1"),
        (
            "f.csv",
            b"a\n2026-03-29 02:30:00\n",
            ", types => ['TIMESTAMPTZ'], timezone => 'Europe/Paris'",
            "line 2, column a",
        ),
        ("f.csv", b"a\n", ", quote => 'x'", "read_csv has no option quote"),
        ("f.zip", b"not a zip", "", "it cannot be read as a zip"),
        ("f.zip", &zipped(&[("a", "1"), ("b", "2")]), "", "a zip must have one file in it, and this has 2"),
    ];
    for (name, bytes, options, message) in cases {
        let error = read(name, bytes, options).unwrap_err();
        assert!(error.contains(message), "{message}: {error}");
    }
}
