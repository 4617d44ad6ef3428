//! Gives the errors of other libraries a SQLSTATE and a place.

use std::io;

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use itertools::Itertools;
use parquet::errors::ParquetError;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Span, TokenizerError};

use super::{Code, Error, Place};

impl From<Location> for Place {
    fn from(location: Location) -> Self {
        Self { line: location.line, column: location.column }
    }
}

impl From<Span> for Place {
    fn from(span: Span) -> Self {
        span.start.into()
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        from_datafusion(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        from_arrow(&error)
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match &error {
            ParquetError::External(inner) => from_any(inner.as_ref()),
            _ => Code::BadData.error(error.to_string()),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        from_io(&error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<&object_store::Error> for Error {
    fn from(error: &object_store::Error) -> Self {
        // Only the code and the message of an S3 response are shown, because the rest can repeat the request with its
        // token.
        let text = error.to_string();
        let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        match (error, element("Code")) {
            (object_store::Error::NotFound { path, .. }, None | Some("NoSuchKey")) => {
                Code::UndefinedFile.error(format!("there is no file {path}"))
            }
            (object_store::Error::Generic { store: "LocalFileSystem" | "disk", .. }, _) => Code::Io.error(&text),
            (_, Some(code)) => Code::Unavailable
                .error(format!("the object store answers {code}: {}", element("Message").unwrap_or_default())),
            _ => Code::Unavailable.error(format!("the object store cannot be used: {}", root_cause(error))),
        }
    }
}

/// Returns the message of the innermost cause. Network libraries wrap the one useful message in several vague ones.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        from_parser(&error)
    }
}

impl From<TokenizerError> for Error {
    fn from(error: TokenizerError) -> Self {
        Code::Syntax.error(format!("syntax error: {}", error.message)).at(error.location)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() { Self::cancelled() } else { Self::internal(error) }
    }
}

fn from_any(error: &(dyn std::error::Error + 'static)) -> Error {
    match error {
        _ if let Some(ours) = error.downcast_ref::<Error>() => ours.clone(),
        _ if let Some(error) = error.downcast_ref() => from_datafusion(error),
        _ if let Some(error) = error.downcast_ref() => from_arrow(error),
        _ if let Some(error) = error.downcast_ref() => from_io(error),
        _ if let Some(error) = error.downcast_ref::<object_store::Error>() => error.into(),
        _ => Code::BadData.error(error.to_string()),
    }
}

fn from_io(error: &io::Error) -> Error {
    if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let code = match error.kind() {
        io::ErrorKind::NotFound => Code::UndefinedFile,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => Code::DiskFull,
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Code::BrokenPipe,
        _ => Code::Io,
    };
    code.error(error.to_string())
}

fn from_arrow(error: &ArrowError) -> Error {
    match error {
        ArrowError::ExternalError(inner) => from_any(inner.as_ref()),
        ArrowError::IoError(_, inner) => from_io(inner),
        ArrowError::DivideByZero => Error::division_by_zero(),
        ArrowError::ArithmeticOverflow(message) => Code::OutOfRange.error(message),
        ArrowError::CastError(message) | ArrowError::ParseError(message) => Code::InvalidText.error(message),
        ArrowError::OffsetOverflowError(_) => {
            Code::LimitExceeded.error("a column of a batch of rows can have at most 2 GB")
        }
        ArrowError::NotYetImplemented(message) => Code::Unsupported.error(message),
        _ => Code::BadData.error(error.to_string()),
    }
}

fn from_parser(error: &ParserError) -> Error {
    let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
        return Code::LimitExceeded.error("the statement is nested too deeply");
    };
    // sqlparser reports the place only as the tail of its message.
    let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, Place { line: line.parse().ok()?, column: column.parse().ok()? }))
    });
    let (message, place) = located.unwrap_or((text, Place { line: 0, column: 0 }));
    let message = message.replacen("Expected:", "expected", 1).replacen("found:", "found", 1);
    let message = message.replace("found EOF", "found the end of the statement");
    Code::Syntax.error(format!("syntax error: {message}")).at(place)
}

fn at_span(error: Error, span: Option<datafusion::common::Span>) -> Error {
    let Some(span) = span else { return error };
    error.at(Place { line: span.start.line, column: span.start.column })
}

fn from_schema(error: &SchemaError) -> Error {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let mut error = Code::UndefinedColumn.error(format!("column \"{}\" does not exist", field.flat_name()));
            if !valid_fields.is_empty() {
                let names = valid_fields.iter().map(|column| column.name()).join(", ");
                error = error.with_hint(format!("The columns here are: {names}."));
            }
            at_span(error, field.spans().first())
        }
        SchemaError::AmbiguousReference { .. } => Code::AmbiguousColumn.error(error.to_string()),
        _ => Code::DuplicateColumn.error(error.to_string()),
    }
}

/// Gives a code to an error of DataFusion's planner. Such an error is only a string, so its wording is all that there
/// is to go by.
fn from_planner(message: &str) -> Error {
    if let Some(name) = message.strip_prefix("table '").and_then(|rest| rest.strip_suffix("' not found")) {
        let name = name.trim_start_matches("reprise.public.");
        return Code::UndefinedTable.error(format!("relation \"{name}\" does not exist"));
    }
    if let Some((name, suggestion)) = message.strip_prefix("Invalid function '").and_then(|rest| rest.split_once("'."))
    {
        let error = Code::UndefinedFunction.error(format!("function {name} does not exist"));
        return if suggestion.trim().is_empty() { error } else { error.with_hint(suggestion.trim()) };
    }
    match message {
        _ if message.contains("No function matches") => Code::UndefinedFunction.error(message),
        _ if message.contains("coerce") || message.contains("Cannot infer common") => Code::TypeMismatch.error(message),
        _ => Code::Invalid.error(message),
    }
}

fn from_datafusion(error: &DataFusionError) -> Error {
    match error {
        DataFusionError::External(inner) => from_any(inner.as_ref()),
        DataFusionError::Shared(inner) => from_datafusion(inner),
        DataFusionError::Context(_, inner) => from_datafusion(inner),
        DataFusionError::Collection(errors) if !errors.is_empty() => from_datafusion(&errors[0]),
        DataFusionError::Diagnostic(diagnostic, inner) => at_span(from_datafusion(inner), diagnostic.span),
        DataFusionError::ArrowError(inner, _) => from_arrow(inner),
        DataFusionError::IoError(inner) => from_io(inner),
        DataFusionError::SQL(inner, _) => from_parser(inner),
        DataFusionError::SchemaError(inner, _) => from_schema(inner),
        DataFusionError::Plan(message) => from_planner(message),
        DataFusionError::NotImplemented(message) => Code::Unsupported.error(format!("not supported: {message}")),
        DataFusionError::Configuration(message) => Code::InvalidParameter.error(message),
        DataFusionError::ResourcesExhausted(message) => {
            Code::OutOfMemory.error(format!("the query needs more memory than --memory-limit allows: {message}"))
        }
        DataFusionError::Execution(message) if message.starts_with("Scalar subquery returned more than one row") => {
            Code::CardinalityViolation.error("more than one row returned by a subquery used as an expression")
        }
        DataFusionError::Execution(message) => Code::BadData.error(message),
        DataFusionError::ObjectStore(inner) => Error::from(&**inner),
        DataFusionError::ParquetError(_) => Code::BadData.error(error.strip_backtrace()),
        _ => Code::Internal.error(error.strip_backtrace()),
    }
}
