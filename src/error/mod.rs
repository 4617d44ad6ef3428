//! The one error type. It carries what a PostgreSQL client can show: a SQLSTATE, a message, a hint
//! and the place in the statement.

mod convert;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use convert::root_cause;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Declares [`Code`] from a table of its variants and their SQLSTATEs.
macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident = $sqlstate:literal,)*) => {
        /// The kinds of error. Each stands for one SQLSTATE, which goes all the way to the client.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub(crate) enum Code {
            $($(#[$doc])* $name,)*
        }

        const SQLSTATES: &[&str] = &[$($sqlstate),*];
    };
}

codes! {
    BrokenPipe = "08006",
    ProtocolViolation = "08P01",
    Unsupported = "0A000",
    CardinalityViolation = "21000",
    BadData = "22000",
    TextTooLong = "22001",
    OutOfRange = "22003",
    NullNotAllowed = "22004",
    InvalidDatetimeFormat = "22007",
    DatetimeOutOfRange = "22008",
    Substring = "22011",
    DivisionByZero = "22012",
    IntervalOutOfRange = "22015",
    InvalidRegex = "2201B",
    InvalidLogArgument = "2201E",
    InvalidPowerArgument = "2201F",
    InvalidBucketArgument = "2201G",
    NotInEncoding = "22021",
    InvalidParameter = "22023",
    InvalidEscape = "22025",
    ArraySubscript = "2202E",
    InvalidText = "22P02",
    BadCopyFormat = "22P04",
    Untranslatable = "22P05",
    NotNull = "23502",
    InTransaction = "25001",
    ReadOnly = "25006",
    NoTransaction = "25P01",
    FailedTransaction = "25P02",
    UndefinedStatement = "26000",
    Authorization = "28000",
    WrongPassword = "28P01",
    DependentObjects = "2BP01",
    UndefinedPortal = "34000",
    UndefinedSavepoint = "3B001",
    Conflict = "40001",
    Invalid = "42000",
    Forbidden = "42501",
    Syntax = "42601",
    DuplicateColumn = "42701",
    AmbiguousColumn = "42702",
    UndefinedColumn = "42703",
    UndefinedObject = "42704",
    AmbiguousFunction = "42725",
    TypeMismatch = "42804",
    WrongObjectType = "42809",
    CannotCast = "42846",
    UndefinedFunction = "42883",
    UndefinedTable = "42P01",
    DuplicateCursor = "42P03",
    DuplicateStatement = "42P05",
    DuplicateTable = "42P07",
    DiskFull = "53100",
    OutOfMemory = "53200",
    TooManyConnections = "53300",
    LimitExceeded = "54000",
    WrongState = "55000",
    InUse = "55006",
    Cancelled = "57014",
    Shutdown = "57P01",
    /// Another machine does not answer, or refuses a request. A later attempt may succeed.
    Unavailable = "58000",
    Io = "58030",
    UndefinedFile = "58P01",
    Internal = "XX000",
    Corrupt = "XX001",
}

impl Code {
    pub fn sqlstate(self) -> &'static str {
        SQLSTATES[self as usize]
    }

    /// Whether the error is caused by a value in the data, as a division by zero is, and not by the statement or the
    /// system.
    pub fn is_in_the_data(self) -> bool {
        self.sqlstate().starts_with("22") || self == Self::CardinalityViolation
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error(Arc::new(Details { code: self, message: message.into(), hint: None, place: None }))
    }
}

/// A line and a column of the statement's text, both counted in characters from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Place {
    pub line: u64,
    pub column: u64,
}

impl Place {
    /// Returns the position in `text`, counted in characters from 1, as PostgreSQL reports it.
    pub fn position_in(self, text: &str) -> usize {
        let lines_before = text.split_inclusive('\n').take(self.line.saturating_sub(1) as usize);
        lines_before.map(|line| line.chars().count()).sum::<usize>() + self.column as usize
    }
}

/// An error, with a SQLSTATE, a message, and perhaps a hint and a position in the statement.
///
/// Make one with [`Code::error`], and add to it with [`Self::with_hint`], [`Self::at`] and [`Self::within`]. It is one
/// pointer wide, so a `Result` costs nothing in the matcher's loops.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Error(Arc<Details>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Details {
    code: Code,
    message: String,
    hint: Option<String>,
    place: Option<Place>,
}

impl Error {
    pub fn cancelled() -> Self {
        Code::Cancelled.error("canceling statement due to user request")
    }

    pub fn division_by_zero() -> Self {
        Code::DivisionByZero.error("division by zero")
    }

    /// An error for a broken invariant, which is a fault in this program and not in its input.
    pub fn internal(what: impl fmt::Display) -> Self {
        Code::Internal.error(format!("internal error: {what}"))
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Returns the message followed by the hint.
    pub fn in_one_line(&self) -> String {
        self.hint().map_or_else(|| self.message().into(), |hint| format!("{}. {hint}", self.message()))
    }

    pub fn place(&self) -> Option<Place> {
        self.0.place
    }

    /// Adds a hint, which tells the user what to do instead.
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).hint = Some(hint.into());
        self
    }

    /// Points at `place`, unless the error already points at something more exact.
    pub fn at(mut self, place: impl Into<Place>) -> Self {
        let place = place.into();
        // sqlparser gives line 0 to nodes that have no text.
        if self.0.place.is_none() && place.line > 0 {
            Arc::make_mut(&mut self.0).place = Some(place);
        }
        self
    }

    /// Puts `context`, such as a file name, in front of the message.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{context}: {}", details.message);
        self
    }

    /// Adds the line of `text` that the error points at, as psql would show it.
    pub fn quoting(mut self, text: &str) -> Self {
        const BEFORE: usize = 60;
        let Some(Place { line, column }) = self.place() else { return self };
        let Some(source) = text.lines().nth(line as usize - 1) else { return self };
        let skipped = (column as usize).saturating_sub(BEFORE);
        let label = format!("LINE {line}: {}", if skipped > 0 { "..." } else { "" });
        let shown: String =
            source.chars().skip(skipped).take(2 * BEFORE).map(|next| if next == '\t' { ' ' } else { next }).collect();
        let caret = label.len() + column as usize - skipped;
        Arc::make_mut(&mut self.0).message += &format!("\n{label}{shown}\n{:>caret$}", "^");
        self
    }

    /// Removes the position. This is for an error in stored text, such as a view's, which the client did not send.
    pub fn without_place(mut self) -> Self {
        Arc::make_mut(&mut self.0).place = None;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.hint().map_or(Ok(()), |hint| write!(f, "\nHINT:  {hint}"))
    }
}

impl std::error::Error for Error {}

/// Shortens a user's value for use in a message.
pub(crate) fn abbreviate(text: &str) -> String {
    const SHOWN: usize = 100;
    text.char_indices().nth(SHOWN).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
