//! Makes a text of values of any type: `||`, `concat`, `format`, and the functions that quote a value for a statement.

use std::borrow::Cow;
use std::iter::repeat_n;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef};
use hashbrown::HashSet;

use super::substring::length;
use crate::error::{Code, Error, Result, abbreviate};
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::{append, count};
use crate::types::Type::{self, Any, AnyElement, Bytea, Int4, Text};
use crate::types::size::check_value_size;
use crate::types::{CastKind, ColumnText, cast, rows};

/// The words that PostgreSQL does not accept as a bare name in every place.
const KEYWORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case \
    cast char character check coalesce collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze \
    from full grant greatest group grouping having ilike in initially inner inout int integer intersect interval \
    into is isnull join lateral leading least left like limit localtime localtimestamp national natural nchar none \
    normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay placing position \
    precision primary real references returning right row select session_user setof similar smallint some substring \
    symmetric table tablesample then time timestamp to trailing treat trim true union unique user using values \
    varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest \
    xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

pub(crate) fn register(table: &mut Table) {
    table.add("format", &[Text], Text, format);
    table.add("format", &[Text, Any], Text, format).variadic();
    table.add("quote_ident", &[Text], Text, |args| args.map1(|name: &str| Ok(quote_identifier(name))));
    for of in [Text, AnyElement] {
        table.add("quote_literal", &[of], Text, |args| quote_values(args, None));
        table.add("quote_nullable", &[of], Text, |args| quote_values(args, Some("NULL")));
    }

    table.add("||", &[Text, Text], Text, join_two);
    for &other in Type::SCALARS.iter().filter(|other| !other.is_text()) {
        table.add("||", &[Text, other], Text, join_two);
        table.add("||", &[other, Text], Text, join_two);
    }
    table.add("||", &[Bytea, Bytea], Bytea, |args| {
        args.map2(|a: &[u8], b: &[u8]| check_value_size(a.len() + b.len()).map(|()| [a, b].concat()))
    });
    table.add("concat", &[Any], Text, |args| join(args, 0, |_| Some(""))).variadic();
    table.add("concat_ws", &[Text, Any], Text, |args| join(args, 1, args.get::<&str>(0)?)).variadic();
    table.add("num_nulls", &[Any], Int4, |args| count_nulls(args, true)).variadic();
    table.add("num_nonnulls", &[Any], Int4, |args| count_nulls(args, false)).variadic();
}

fn quote_identifier(name: &str) -> Cow<'_, str> {
    static RESERVED: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split(' ').collect());
    let is_bare = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !RESERVED.contains(name);
    if is_bare { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', r"\\"))
}

fn quote_values(args: &Args<'_>, for_null: Option<&str>) -> Result<ArrayRef> {
    let texts = cast_to_text(args, 0)?;
    let text = rows::read::<&str>(&texts)?;
    args.each_row(|row| Ok(text(row).map(quote_literal).or_else(|| for_null.map(String::from))))
}

fn format(args: &Args<'_>) -> Result<ArrayRef> {
    let (template, values) = (args.get::<&str>(0)?, args.texts(1)?);
    args.write_rows(|row, out| {
        let Some(rest) = template(row) else { return Ok(false) };
        Formatter { rest, values: &values, row, next: 0 }.write(out).map(|()| true)
    })
}

/// Fills in a template for one row. A specifier is `%[position$][-][width]type`.
struct Formatter<'a> {
    /// What has not been read of the template.
    rest: &'a str,
    values: &'a [ColumnText],
    row: usize,
    /// The index of the value for a specifier that has no position.
    next: usize,
}

fn invalid(message: impl Into<String>) -> Error {
    Code::InvalidParameter.error(message)
}

impl Formatter<'_> {
    fn write(mut self, out: &mut String) -> Result<()> {
        while let Some((text, rest)) = self.rest.split_once('%') {
            append(out, text)?;
            self.rest = rest;
            if self.eat('%') { out.push('%') } else { self.specifier(out)? }
        }
        append(out, self.rest)
    }

    fn specifier(&mut self, out: &mut String) -> Result<()> {
        let (position, mut is_left_aligned) = (self.position()?, false);
        while self.eat('-') {
            is_left_aligned = true;
        }
        let width = if self.eat('*') { self.width_argument()? } else { self.number()?.unwrap_or(0) };
        let malformed = |problem: &str| Err(invalid(problem).with_hint("For a single \"%\" use \"%%\"."));
        let null_name = || Code::NullNotAllowed.error("null values cannot be formatted as an SQL identifier");
        let text = match self.rest.chars().next() {
            Some('s') => self.value(position)?.unwrap_or_default(),
            Some('L') => self.value(position)?.map_or_else(|| "NULL".into(), |text| quote_literal(&text)),
            Some('I') => quote_identifier(&self.value(position)?.ok_or_else(null_name)?).into_owned(),
            Some(other) => return malformed(&format!("unrecognized format() type specifier \"{other}\"")),
            None => return malformed("unterminated format() type specifier"),
        };
        self.rest = &self.rest[1..];
        let blanks = count(i64::from(width).abs() - length(&text));
        check_value_size(out.len() + text.len() + blanks)?;
        let before = if is_left_aligned || width < 0 { 0 } else { blanks };
        out.extend(repeat_n(' ', before).chain(text.chars()).chain(repeat_n(' ', blanks - before)));
        Ok(())
    }

    fn eat(&mut self, expected: char) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let (digits, rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        self.rest = rest;
        let too_large = |_| Code::OutOfRange.error("number is out of range");
        (!digits.is_empty()).then(|| digits.parse().map_err(too_large)).transpose()
    }

    /// Reads a position such as `2$` if one is next, and returns the index of its value.
    fn position(&mut self) -> Result<Option<usize>> {
        if !self.rest.trim_start_matches(|next: char| next.is_ascii_digit()).starts_with('$') {
            return Ok(None);
        }
        match self.number()? {
            Some(0) => Err(invalid("format specifies argument 0, but arguments are numbered from 1")),
            number => Ok(number.filter(|_| self.eat('$')).map(|number| number as usize - 1)),
        }
    }

    fn width_argument(&mut self) -> Result<i32> {
        let position = self.position()?;
        let Some(text) = self.value(position)? else { return Ok(0) };
        let no_integer = || format!("invalid input for type integer: \"{}\"", abbreviate(&text));
        text.trim_ascii().parse().map_err(|_| Code::InvalidText.error(no_integer()))
    }

    fn value(&mut self, position: Option<usize>) -> Result<Option<String>> {
        let index = position.unwrap_or(self.next);
        self.next = index + 1;
        self.values.get(index).ok_or_else(|| invalid("too few arguments for format()"))?.get(self.row)
    }
}

fn cast_to_text(args: &Args<'_>, index: usize) -> Result<ArrayRef> {
    match Type::of(&args.fields[index]) {
        Text => Ok(args.columns[index].clone()),
        _ => cast(&args.columns[index], &args.fields[index], &Text.field(), CastKind::Explicit, args.zone),
    }
}

fn join_two(args: &Args<'_>) -> Result<ArrayRef> {
    let (left, right) = (cast_to_text(args, 0)?, cast_to_text(args, 1)?);
    let (left, right) = (rows::read::<&str>(&left)?, rows::read::<&str>(&right)?);
    args.write_rows(|row, out| {
        let Some((left, right)) = left(row).zip(right(row)) else { return Ok(false) };
        check_value_size(left.len() + right.len())?;
        out.extend([left, right]);
        Ok(true)
    })
}

/// Joins the arguments from the one at `first` on that are not NULL.
fn join<'s>(args: &Args<'_>, first: usize, separator: impl Fn(usize) -> Option<&'s str>) -> Result<ArrayRef> {
    let values = args.texts(first)?;
    args.write_rows(|row, out| {
        let Some(separator) = separator(row) else { return Ok(false) };
        for (place, (value, at)) in values.iter().filter_map(|value| Some((value, value.position(row)?))).enumerate() {
            append(out, if place > 0 { separator } else { "" })?;
            value.write(at, out)?;
        }
        Ok(true)
    })
}

fn count_nulls(args: &Args<'_>, counts_nulls: bool) -> Result<ArrayRef> {
    let masks: Vec<_> = args.columns.iter().filter_map(|column| column.logical_nulls()).collect();
    args.each_row(|row| {
        let nulls = masks.iter().filter(|mask| mask.is_null(if mask.len() == 1 { 0 } else { row })).count();
        Ok(Some(if counts_nulls { nulls } else { args.columns.len() - nulls } as i64))
    })
}
