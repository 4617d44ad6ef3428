//! Makes a document of another, with something added, replaced or removed.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use hashbrown::HashSet;

use super::arguments::{Texts, result_kind, texts_from};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::types::jsonb::{Key, Value};
use crate::types::{Type, json_text};

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    const PATH: Type = Array(&Text);
    table.add("||, jsonb_concat", &[Jsonb, Jsonb], Jsonb, |args| args.map2(concatenate));
    table.add("-, jsonb_delete", &[Jsonb, Text], Jsonb, delete_keys);
    // PostgreSQL's function takes the keys one by one, and only its operator takes an array.
    table.add("-", &[Jsonb, PATH], Jsonb, delete_keys);
    table.add("jsonb_delete", &[Jsonb, PATH], Jsonb, delete_keys).extension();
    table.add("-, jsonb_delete", &[Jsonb, Int4], Jsonb, |args| args.map2(delete_element));
    table.add("#-, jsonb_delete_path", &[Jsonb, PATH], Jsonb, |args| args.map2(delete_path));
    let parameters = &[Jsonb, PATH, Jsonb, Bool];
    table.add("jsonb_set", parameters, Jsonb, |args| put(args, true, [Change::Replace, Change::Set])).optional(1);
    table.add("jsonb_insert", parameters, Jsonb, |args| put(args, false, [Change::Before, Change::After])).optional(1);
    for (name, document) in [("json_strip_nulls", Json), ("jsonb_strip_nulls", Jsonb)] {
        table.add(name, &[document], document, |args| {
            args.map1(|document| result_kind(args).reformat(strip_nulls(document)?.into()))
        });
    }
    table.add("jsonb_pretty", &[Jsonb], Text, |args| args.map1(|it| Value::parse(it)?.to_indented_text(Some("    "))));
}

/// Concatenates two documents. Two objects are merged. Otherwise, a value that is no array counts as an array of one
/// element.
fn concatenate<'a>(left: &'a str, right: &'a str) -> Result<String> {
    let elements = |value| if let Value::Array(elements) = value { elements } else { vec![value] };
    let joined = match (Value::parse(left)?, Value::parse(right)?) {
        (Value::Object(left), Value::Object(right)) => Value::Object(left.into_iter().chain(right).collect()),
        (left, right) => Value::Array(elements(left).into_iter().chain(elements(right)).collect()),
    };
    joined.to_text()
}

/// Parses a document, and fails if it is a scalar.
fn container<'a>(document: &'a str, action: &str) -> Result<Value<'a>> {
    let value = Value::parse(document)?;
    if value.is_scalar() { Err(Code::InvalidParameter.error(format!("cannot {action} scalar"))) } else { Ok(value) }
}

/// Removes the members that have one of the keys, or the elements that are one of them.
fn delete_keys(args: &Args<'_>) -> Result<ArrayRef> {
    let (document, keys) = (args.get::<&str>(0)?, texts_from(args, 1)?);
    args.each_row(|row| {
        let Some((document, keys)) = document(row).zip(keys(row)) else { return Ok(None) };
        let mut value = container(document, "delete from")?;
        let keys: HashSet<_> = keys.into_iter().flatten().collect();
        let is_key = |value: &Value<'_>| matches!(value, Value::String(text) if keys.contains(&**text));
        match &mut value {
            Value::Object(members) => keys.iter().for_each(|&key| _ = members.remove(&Key::new(key))),
            Value::Array(elements) => elements.retain(|element| !is_key(element)),
            _ => {}
        }
        value.to_text().map(Some)
    })
}

fn delete_element(document: &str, index: i64) -> Result<String> {
    let Value::Array(mut elements) = container(document, "delete from")? else {
        return Err(Code::InvalidParameter.error("cannot delete from object using integer index"));
    };
    change_element(&mut elements, index, Change::Delete, Value::Null);
    Value::Array(elements).to_text()
}

/// What is done at the end of a path. `Set`, `Before` and `After` add the new value if nothing is there.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Delete,
    Replace,
    Set,
    Before,
    After,
}

fn delete_path<'a>(document: &'a str, path: Texts<'a>) -> Result<String> {
    change_at(container(document, "delete path in")?, &path, Change::Delete, Value::Null)
}

/// Computes `jsonb_set` or `jsonb_insert`. The fourth argument, which defaults to `default`, picks one of the two
/// `changes`: the first if it is false.
fn put<'a>(args: &Args<'a>, default: bool, changes: [Change; 2]) -> Result<ArrayRef> {
    let apply = |document, path: Texts<'a>, new, choice: bool| {
        change_at(container(document, "set path in")?, &path, changes[usize::from(choice)], Value::parse(new)?)
    };
    match args.columns.len() {
        3 => args.map3(|document, path, new| apply(document, path, new, default)),
        _ => args.map4(apply),
    }
}

/// Applies a change at the end of `path`, and returns the new document. A path that leads nowhere changes nothing.
fn change_at<'a>(mut document: Value<'a>, path: &[Option<&'a str>], change: Change, new: Value<'a>) -> Result<String> {
    let is_empty = matches!(&document, Value::Array(elements) if elements.is_empty())
        || matches!(&document, Value::Object(members) if members.is_empty());
    // PostgreSQL does not look at the path if there is nothing to change.
    let path = if is_empty && matches!(change, Change::Delete | Change::Replace) { &[] } else { path };
    let (mut reached, mut steps) = (Some(&mut document), path.iter().zip(1..));
    while let Some((value, (step, position))) = reached.take().zip(steps.next()) {
        let problem = |code: Code, what: &str| code.error(format!("path element at position {position} is {what}"));
        let step = step.ok_or_else(|| problem(Code::NullNotAllowed, "null"))?;
        let index = || json_text::index_in_path(step).ok_or_else(|| problem(Code::InvalidText, "not an integer"));
        match (value, position == path.len()) {
            (Value::Object(members), false) => reached = members.get_mut(&Key::new(step)),
            (Value::Array(elements), false) => {
                reached = usize::try_from(from_start(index()?, elements)).ok().and_then(|at| elements.get_mut(at));
            }
            (Value::Object(members), true) => {
                change_member(members, Key::new(step), change, new)?;
                break;
            }
            (Value::Array(elements), true) => {
                change_element(elements, index()?, change, new);
                break;
            }
            _ => {}
        }
    }
    document.to_text()
}

fn from_start(index: i64, elements: &[Value<'_>]) -> i64 {
    if index < 0 { index + elements.len() as i64 } else { index }
}

type Members<'a> = BTreeMap<Key<'a>, Value<'a>>;

fn change_member<'a>(members: &mut Members<'a>, key: Key<'a>, change: Change, new: Value<'a>) -> Result<()> {
    match (change, members.contains_key(&key)) {
        (Change::Before | Change::After, true) => {
            return Err(Code::InvalidParameter.error("cannot replace existing key").with_hint("Use jsonb_set."));
        }
        (Change::Delete, _) | (Change::Replace, false) => members.remove(&key),
        _ => members.insert(key, new),
    };
    Ok(())
}

fn change_element<'a>(elements: &mut Vec<Value<'a>>, index: i64, change: Change, new: Value<'a>) {
    let index = from_start(index, elements);
    match (change, usize::try_from(index).ok().filter(|&index| index < elements.len())) {
        (Change::Delete | Change::Replace, None) => {}
        (_, None) => elements.insert(if index < 0 { 0 } else { elements.len() }, new),
        (Change::Delete, Some(index)) => _ = elements.remove(index),
        (Change::Replace | Change::Set, Some(index)) => elements[index] = new,
        (Change::Before, Some(index)) => elements.insert(index, new),
        (Change::After, Some(index)) => elements.insert(index + 1, new),
    }
}

/// Removes the members whose value is `null`, at any depth, and all spacing.
fn strip_nulls(document: &str) -> Result<String> {
    let (mut text, mut string_start) = (String::new(), 0);
    for token in json_text::tokens(document) {
        match token {
            "null" if text.ends_with(':') => text.truncate(string_start),
            "," if text.ends_with([',', '{']) => {}
            "}" if text.ends_with(',') => text.replace_range(text.len() - 1.., "}"),
            _ if token.starts_with('"') => {
                string_start = text.len();
                json_text::quote(&json_text::unquote(token)?, &mut text);
            }
            _ => text.push_str(token),
        }
    }
    Ok(text)
}
