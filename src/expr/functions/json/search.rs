//! Searches a document for a member, an element, a path, a key or another document.
//!
//! The operators also take structs, arrays and texts, so that one query reads a `JSONB` column and a file alike.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use hashbrown::HashSet;

use super::arguments::{documents, texts_from};
use crate::error::Result;
use crate::expr::function::{Args, Kernel, Table};
use crate::types::Type;
use crate::types::json_text::{self, MAX_DEPTH};
use crate::types::jsonb::Value;
use crate::types::rows::{self, Reader};

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    for (document, part) in [(Json, Json), (Jsonb, Jsonb), (Any, Json)] {
        for (result, [step, path]) in [(part, ["->", "#>"]), (Text, ["->>", "#>>"])] {
            table.add(step, &[document, Text], result, by_key).is_extension = document == Any;
            table.add(step, &[document, Int4], result, by_index).is_extension = document == Any;
            table.add(path, &[document, Array(&Text)], result, by_path).is_extension = document == Any;
        }
    }
    table.add("json_extract_path", &[Json, Text], Json, by_path).variadic();
    table.add("json_extract_path_text", &[Json, Text], Text, by_path).variadic();
    table.add("jsonb_extract_path", &[Jsonb, Text], Jsonb, by_path).variadic();
    table.add("jsonb_extract_path_text", &[Jsonb, Text], Text, by_path).variadic();
    table.add("\\subscript", &[Jsonb, Text], Jsonb, by_path);
    table.add("\\subscript", &[Jsonb, Int4], Jsonb, |args| {
        extract(args, args.get::<i64>(1)?, |document, index| follow(document, &[&index.to_string()]))
    });
    table.add("json_typeof", &[Json], Text, |args| args.map1(|document| Ok(json_text::kind(document))));
    table.add("jsonb_typeof", &[Jsonb], Text, |args| args.map1(|document| Ok(json_text::kind(document))));

    let operators: [(_, _, _, Kernel); 5] = [
        ("@>", "jsonb_contains", Jsonb, |args| compare(args, contains)),
        ("<@", "jsonb_contained", Jsonb, |args| compare(args, |part, whole| contains(whole, part))),
        ("?", "jsonb_exists", Text, |args| has_keys(args, true)),
        ("?|", "jsonb_exists_any", Array(&Text), |args| has_keys(args, false)),
        ("?&", "jsonb_exists_all", Array(&Text), |args| has_keys(args, true)),
    ];
    for (symbol, name, right, kernel) in operators {
        table.add(symbol, &[Jsonb, right], Bool, kernel);
        table.add(symbol, &[Any, right], Bool, kernel).extension();
        table.add(name, &[Jsonb, right], Bool, kernel);
    }
}

/// The part of a document that a search has led to, if any.
type Found<'a> = Result<Option<&'a str>>;

/// Returns what `find` finds in each row's document for its `step`, as JSON or as text, whichever the result is.
fn extract<T>(args: &Args<'_>, step: Reader<'_, Option<T>>, find: impl Fn(&str, T) -> Found<'_>) -> Result<ArrayRef> {
    let (documents, is_text) = (documents(args)?, Type::of(args.result) == Type::Text);
    let (document, is_checked) = (rows::read::<&str>(&documents)?, Type::of(&args.fields[0]) == Type::Jsonb);
    args.each_row(|row| {
        let Some(document) = document(row) else { return Ok(None) };
        if !is_checked {
            json_text::check_escapes(document)?;
        }
        let Some(step) = step(row) else { return Ok(None) };
        match find(document.trim_ascii(), step)? {
            Some(found) if is_text => json_text::as_text(found),
            found => Ok(found.map(Cow::from)),
        }
    })
}

fn by_key(args: &Args<'_>) -> Result<ArrayRef> {
    extract(args, args.get::<&str>(1)?, |document, key| {
        json_text::members(document)
            .try_fold(None, |found, member| member.map(|(name, value)| if name == key { Some(value) } else { found }))
    })
}

fn by_index(args: &Args<'_>) -> Result<ArrayRef> {
    let is_jsonb = Type::of(&args.fields[0]) == Type::Jsonb;
    extract(args, args.get::<i64>(1)?, |document, index| match index {
        // PostgreSQL takes a `JSONB` scalar for an array that has it as its only element.
        0 | -1 if is_jsonb && !document.starts_with(['[', '{']) => Ok(Some(document)),
        _ => Ok(json_text::element(document, index)),
    })
}

fn by_path(args: &Args<'_>) -> Result<ArrayRef> {
    extract(args, texts_from(args, 1)?, |document, path| {
        path.into_iter().collect::<Option<Vec<_>>>().map_or(Ok(None), |path| follow(document, &path))
    })
}

/// Returns the value at `path`. If repeated keys make the path lead to several values, the last one counts.
fn follow<'a>(document: &'a str, path: &[&str]) -> Found<'a> {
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

fn compare(args: &Args<'_>, holds: fn(&Value<'_>, &Value<'_>) -> bool) -> Result<ArrayRef> {
    let documents = documents(args)?;
    let (left, right) = (rows::read::<&str>(&documents)?, args.get::<&str>(1)?);
    let mut parsed = None;
    args.each_row(|row| {
        let Some((left, right)) = left(row).zip(right(row)) else { return Ok(None) };
        let right = match &mut parsed {
            Some(constant) if args.columns[1].len() == 1 => constant,
            other => other.insert(Value::parse(right)?),
        };
        Ok(Some(holds(&Value::parse(left)?, right)))
    })
}

/// Whether `whole` contains `part`. An array contains its scalar elements, but only at the top level of a document.
fn contains(whole: &Value<'_>, part: &Value<'_>) -> bool {
    match whole {
        Value::Array(elements) if part.is_scalar() => has_elements(elements, std::slice::from_ref(part)),
        _ => covers(whole, part),
    }
}

fn covers(whole: &Value<'_>, part: &Value<'_>) -> bool {
    match (whole, part) {
        (Value::Object(members), Value::Object(sought)) => {
            sought.iter().all(|(key, part)| members.get(key).is_some_and(|whole| covers(whole, part)))
        }
        (Value::Array(elements), Value::Array(sought)) => has_elements(elements, sought),
        _ => whole.is_scalar() && part.is_scalar() && whole.sort_key() == part.sort_key(),
    }
}

fn has_elements(elements: &[Value<'_>], sought: &[Value<'_>]) -> bool {
    let scalars: HashSet<_> = elements.iter().filter(|element| element.is_scalar()).map(Value::sort_key).collect();
    sought.iter().all(|part| match part.is_scalar() {
        true => scalars.contains(&part.sort_key()),
        false => elements.iter().any(|whole| covers(whole, part)),
    })
}

/// Whether all or any of the texts are keys of an object, strings in an array, or the document itself.
fn has_keys(args: &Args<'_>, needs_all: bool) -> Result<ArrayRef> {
    let documents = documents(args)?;
    let (document, keys) = (rows::read::<&str>(&documents)?, texts_from(args, 1)?);
    args.each_row(|row| {
        let Some((document, keys)) = document(row).zip(keys(row)) else { return Ok(None) };
        let candidates: Vec<_> = match json_text::kind(document) {
            "object" => json_text::children(document).step_by(2).collect(),
            "array" => json_text::children(document).collect(),
            _ => vec![document.trim_ascii()],
        };
        let strings = candidates.into_iter().filter(|candidate| candidate.starts_with('"'));
        let strings = strings.map(json_text::unquote).collect::<Result<HashSet<_>>>()?;
        let (mut keys, is_found) = (keys.into_iter().flatten(), |key: &str| strings.contains(key));
        Ok(Some(if needs_all { keys.all(is_found) } else { keys.any(is_found) }))
    })
}
