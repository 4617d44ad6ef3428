//! Takes a member, an element or the value at a path out of a document.
//!
//! The operators also take structs, arrays and texts, so that one query reads a `JSONB` column and a file alike.

use std::borrow::Cow;

use arrow::array::ArrayRef;

use super::arguments::{documents, texts_from};
use crate::error::Result;
use crate::expr::function::{Args, Kernel, Table};
use crate::types::json_text::{self, MAX_DEPTH};
use crate::types::{Type, rows};

pub(super) fn register(table: &mut Table) {
    use Type::*;
    let steps: [(_, _, Kernel); 3] =
        [(["->", "->>"], Text, by_key), (["->", "->>"], Int4, by_index), (["#>", "#>>"], Array(&Text), by_path)];
    for (document, part) in [(Json, Json), (Jsonb, Jsonb), (Any, Json)] {
        for (names, step, kernel) in steps {
            for (name, result) in names.into_iter().zip([part, Text]) {
                table.add(name, &[document, step], result, kernel).is_extension = document == Any;
            }
        }
    }
    table.add("json_extract_path", &[Json, Text], Json, by_path).variadic();
    table.add("json_extract_path_text", &[Json, Text], Text, by_path).variadic();
    table.add("jsonb_extract_path", &[Jsonb, Text], Jsonb, by_path).variadic();
    table.add("jsonb_extract_path_text", &[Jsonb, Text], Text, by_path).variadic();
    table.add("\\subscript", &[Jsonb, Text], Jsonb, by_path);
    table.add("\\subscript", &[Jsonb, Int4], Jsonb, |args| {
        let index = args.get::<i64>(1)?;
        extract(args, |document, row| index(row).map_or(Ok(None), |index| follow(document, &[&index.to_string()])))
    });
    for (name, document) in [("json_typeof", Json), ("jsonb_typeof", Jsonb)] {
        table.add(name, &[document], Text, |args| args.map1(|document| Ok(json_text::kind(document))));
    }
}

/// Returns what `find` finds in the document of each row, as JSON or as text, whichever the result is.
fn extract(args: &Args<'_>, find: impl Fn(&str, usize) -> Result<Option<&str>>) -> Result<ArrayRef> {
    let (documents, is_text) = (documents(args)?, Type::of(args.result) == Type::Text);
    let (document, is_checked) = (rows::read::<&str>(&documents)?, Type::of(&args.fields[0]) == Type::Jsonb);
    args.each_row(|row| {
        let Some(document) = document(row) else { return Ok(None) };
        if !is_checked {
            json_text::check_escapes(document)?;
        }
        match find(document.trim_ascii(), row)? {
            Some(found) if is_text => json_text::as_text(found),
            found => Ok(found.map(Cow::from)),
        }
    })
}

fn by_key(args: &Args<'_>) -> Result<ArrayRef> {
    let key = args.get::<&str>(1)?;
    extract(args, |document, row| {
        let Some(key) = key(row) else { return Ok(None) };
        json_text::members(document)
            .try_fold(None, |found, member| member.map(|(name, value)| if name == key { Some(value) } else { found }))
    })
}

fn by_index(args: &Args<'_>) -> Result<ArrayRef> {
    let (index, is_jsonb) = (args.get::<i64>(1)?, Type::of(&args.fields[0]) == Type::Jsonb);
    extract(args, |document, row| {
        Ok(match index(row) {
            // PostgreSQL takes a `JSONB` scalar for an array that has it as its only element.
            Some(0 | -1) if is_jsonb && !document.starts_with(['[', '{']) => Some(document),
            index => index.and_then(|index| json_text::element(document, index)),
        })
    })
}

fn by_path(args: &Args<'_>) -> Result<ArrayRef> {
    let path = texts_from(args, 1)?;
    extract(args, |document, row| match path(row).and_then(|path| path.into_iter().collect::<Option<Vec<_>>>()) {
        Some(path) => follow(document, &path),
        None => Ok(None),
    })
}

/// Returns the value at `path`. If repeated keys make the path lead to several values, the last one counts.
fn follow<'a>(document: &'a str, path: &[&str]) -> Result<Option<&'a str>> {
    let mut found = vec![document];
    for (depth, step) in path.iter().enumerate() {
        for value in std::mem::take(&mut found) {
            found.extend(json_text::index_in_path(step).and_then(|index| json_text::element(value, index)));
            for member in json_text::members(value) {
                found.extend(Some(member?).filter(|(key, _)| key == step).map(|(_, value)| value));
            }
        }
        if depth >= MAX_DEPTH && !found.is_empty() {
            return Err(json_text::too_deep());
        }
    }
    Ok(found.pop())
}
