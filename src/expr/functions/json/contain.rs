//! Whether a document contains another, or has a key.

use arrow::array::ArrayRef;
use hashbrown::HashSet;

use super::arguments::{documents, texts_from};
use crate::error::Result;
use crate::expr::function::{Args, Kernel, Table};
use crate::types::jsonb::Value;
use crate::types::{Type, json_text, rows};

pub(super) fn register(table: &mut Table) {
    use Type::*;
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
