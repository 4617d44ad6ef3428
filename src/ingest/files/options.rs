//! What a statement says about how to read its files.

use arrow::array::timezone::Tz;
use arrow::datatypes::Field;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::expr::portable;
use crate::types::Zone;
use crate::types::time::{MICROSECOND, SECOND};

/// The options of `read_csv` or of an external table. An option that is `None` or empty is inferred from the file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileOptions {
    pub is_json: bool,
    pub header: Option<bool>,
    /// How many lines the header has, if there is one.
    pub header_lines: Option<usize>,
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    /// Inside quotes, this byte makes the next character stand for itself.
    pub escape: Option<u8>,
    /// A line that starts with this text is left out.
    pub comment: Option<String>,
    pub names: Vec<String>,
    /// The type of each column. The names of these fields do not count.
    #[serde(with = "portable")]
    pub types: Vec<Field>,
    /// Further columns, whose values are in the names of a file's folders, as in `day=2026-01-31`.
    #[serde(with = "portable")]
    pub partition_columns: Vec<Field>,
    /// Whether the statement declares the columns, as an external table can. Values are then parsed as PostgreSQL would
    /// parse them, and the files need no survey.
    pub is_declared: bool,
    /// Whether a row may leave out its last cells.
    pub allows_short_rows: bool,
    /// A time is read with the first of these strftime formats that fits it.
    pub timestamp_formats: Vec<String>,
    #[serde(with = "portable")]
    pub timezone: Option<Tz>,
    /// The session's zone. Unless `timezone` is given, it applies to times with no zone in a `TIMESTAMPTZ` column.
    pub session_zone: Zone,
    pub epoch_unit: EpochUnit,
    #[serde(with = "portable")]
    pub encoding: Option<&'static Encoding>,
    pub skip: Option<u64>,
    /// How many lines to leave out at the end. Empty lines do not count.
    pub footer: Option<u64>,
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    pub null_values: Option<Vec<String>>,
}

/// The option `epoch_unit`, which says how numbers stand for times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EpochUnit {
    /// The option is not given. Numbers are times only if the name of their column suggests it.
    #[default]
    Unknown,
    /// Counts since 1970, of a unit that has so many nanoseconds.
    Nanoseconds(i64),
    /// The serial numbers by which spreadsheets count days.
    SerialDays,
    None,
}

impl FileOptions {
    /// Lets numbers have only a decimal point, and no mark between thousands.
    pub fn with_plain_numbers(self) -> Self {
        Self { decimal: Some('.'), thousands: Some('\0'), ..self }
    }
}

impl EpochUnit {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "s" | "second" | "seconds" => Self::Nanoseconds(SECOND),
            "ms" | "millisecond" | "milliseconds" => Self::Nanoseconds(1_000 * MICROSECOND),
            "us" | "microsecond" | "microseconds" => Self::Nanoseconds(MICROSECOND),
            "ns" | "nanosecond" | "nanoseconds" => Self::Nanoseconds(1),
            "excel" => Self::SerialDays,
            "none" => Self::None,
            _ => return None,
        })
    }
}
