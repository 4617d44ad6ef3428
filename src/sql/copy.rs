//! The options of `COPY`, in PostgreSQL's new syntax and its old one.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::name::Name;
use super::words::ParserExt;
use crate::error::{Code, Result};

/// The format of the data of a `COPY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CopyFormat {
    #[default]
    Text,
    Csv,
    Binary,
}

/// The options of a `COPY`, which have been checked against each other. The methods supply PostgreSQL's defaults for
/// the format.
#[derive(Clone, Debug, Default)]
pub(crate) struct CopyOptions {
    pub format: CopyFormat,
    pub header: bool,
    /// `HEADER MATCH`: the header must name the columns.
    pub check_header: bool,
    delimiter: Option<u8>,
    null: Option<String>,
    quote: Option<u8>,
    escape: Option<u8>,
    pub force_quote: ForcedColumns,
    pub force_not_null: ForcedColumns,
    pub force_null: ForcedColumns,
}

impl CopyOptions {
    pub fn csv_with_header() -> Self {
        Self { format: CopyFormat::Csv, header: true, ..Self::default() }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter.unwrap_or(if self.format == CopyFormat::Csv { b',' } else { b'\t' })
    }

    pub fn null(&self) -> &str {
        self.null.as_deref().unwrap_or(if self.format == CopyFormat::Csv { "" } else { "\\N" })
    }

    pub fn quote(&self) -> u8 {
        self.quote.unwrap_or(b'"')
    }

    pub fn escape(&self) -> u8 {
        self.escape.unwrap_or(self.quote())
    }

    /// Fails if an option names a column that is not copied.
    pub fn check_columns(&self, is_copied: impl Fn(&str) -> bool) -> Result<()> {
        let mut named =
            [&self.force_quote.0, &self.force_not_null.0, &self.force_null.0].into_iter().flatten().flatten();
        let Some(name) = named.find(|name| !is_copied(name)) else { return Ok(()) };
        Err(Code::UndefinedColumn.error(format!("a FORCE option names \"{name}\", which is not copied")))
    }

    pub(super) fn parse(parser: &mut Parser<'_>) -> Result<Self> {
        let (mut options, place) = (Self::default(), parser.peek_token_ref().span);
        parser.eat("WITH");
        parser.optional_list(|parser| options.parse_option(parser, true))?;
        while matches!(parser.peek_token_ref().token, Token::Word(_)) {
            options.parse_option(parser, false)?;
        }
        options.check().map_err(|error| error.at(place))?;
        Ok(options)
    }

    fn parse_option(&mut self, parser: &mut Parser<'_>, is_new_syntax: bool) -> Result<()> {
        let Name { value: mut name, place } = parser.name()?;
        if name == "force" {
            let kind = parser.eat_any(&["QUOTE", "NOT NULL", "NULL"]).unwrap_or_default();
            name = format!("force_{}", kind.replace(' ', "_").to_lowercase());
        }
        parser.eat("AS");
        let invalid = |message: String| Code::InvalidParameter.error(message).at(place);
        let byte = |parser: &mut Parser<'_>| match parser.setting()?.as_bytes() {
            [byte] => Ok(Some(*byte)),
            _ => Err(invalid(format!("COPY {name} must be a single one-byte character"))),
        };
        let has_value = is_new_syntax && !matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen);
        let switch = |parser: &mut Parser<'_>| if has_value { parser.setting() } else { Ok("true".into()) };
        match name.as_str() {
            "csv" => self.format = CopyFormat::Csv,
            "binary" => self.format = CopyFormat::Binary,
            "format" => match parser.setting()?.to_lowercase().as_str() {
                "text" => self.format = CopyFormat::Text,
                "csv" => self.format = CopyFormat::Csv,
                "binary" => self.format = CopyFormat::Binary,
                other => {
                    let hint = "The formats are text, csv and binary. For Parquet or JSON, write \
                                INSERT INTO s SELECT * FROM 'file', or COPY (…) TO 'file.parquet' with no options.";
                    return Err(invalid(format!("COPY format \"{other}\" not recognized")).with_hint(hint));
                }
            },
            "header" => match switch(parser)?.to_lowercase().as_str() {
                "true" | "on" | "1" => self.header = true,
                "false" | "off" | "0" => self.header = false,
                "match" => (self.header, self.check_header) = (true, true),
                _ => return Err(invalid("COPY header must be true, false or match".into())),
            },
            // `FREEZE` only speeds up PostgreSQL's own storage, so it is ignored.
            "freeze" => _ = switch(parser)?,
            "delimiter" => self.delimiter = byte(parser)?,
            "quote" => self.quote = byte(parser)?,
            "escape" => self.escape = byte(parser)?,
            "null" => self.null = Some(parser.setting()?),
            "force_quote" => self.force_quote.0 = Some(columns(parser)?),
            "force_not_null" => self.force_not_null.0 = Some(columns(parser)?),
            "force_null" => self.force_null.0 = Some(columns(parser)?),
            "encoding" if parser.setting()?.to_lowercase().replace('-', "") == "utf8" => {}
            "encoding" => return Err(Code::Unsupported.error("COPY reads and writes only UTF8").at(place)),
            _ => return Err(Code::Syntax.error(format!("COPY option \"{name}\" not recognized")).at(place)),
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        use CopyFormat::{Binary, Csv, Text};
        let forces = self.force_quote.0.is_some() || self.force_not_null.0.is_some() || self.force_null.0.is_some();
        let has_csv_option = forces || self.quote.is_some() || self.escape.is_some();
        let has_text_option = self.header || self.delimiter.is_some() || self.null.is_some();
        let delimiter = self.delimiter();
        let fault = match self.format {
            Binary if has_text_option => "binary COPY takes no HEADER, DELIMITER or NULL",
            Binary | Text if has_csv_option => "COPY takes QUOTE, ESCAPE and the FORCE options only with FORMAT csv",
            _ if matches!(delimiter, b'\r' | b'\n') => "the COPY delimiter cannot be a line break",
            Text if delimiter == b'\\' || delimiter.is_ascii_alphanumeric() => {
                "in text format the COPY delimiter cannot be a backslash, a letter or a digit"
            }
            Csv if delimiter == self.quote() => "the COPY delimiter and quote must differ",
            _ if self.null().as_bytes().contains(&delimiter) => "the COPY delimiter must not appear in the NULL text",
            _ => return Ok(()),
        };
        Err(Code::InvalidParameter.error(fault))
    }
}

/// The columns that one of the `FORCE` options names, if it is given. An empty list stands for every column.
#[derive(Clone, Debug, Default)]
pub(crate) struct ForcedColumns(Option<Vec<String>>);

impl ForcedColumns {
    pub fn contains(&self, column: &str) -> bool {
        self.0.as_ref().is_some_and(|names| names.is_empty() || names.iter().any(|name| name == column))
    }
}

fn columns(parser: &mut Parser<'_>) -> Result<Vec<String>> {
    let name = |parser: &mut Parser<'_>| Ok(parser.name()?.value);
    match () {
        () if parser.consume_token(&Token::Mul) => Ok(Vec::new()),
        () if parser.peek_token_ref().token == Token::LParen => parser.parenthesized(name),
        () => parser.list(name),
    }
}
