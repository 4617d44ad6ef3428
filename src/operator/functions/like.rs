//! Rewrites a pattern of `LIKE` that has an escape character of its own.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::Function;
use crate::sql::LIKE_ESCAPE;

pub(super) fn function() -> Function {
    Function {
        name: LIKE_ESCAPE.into(),
        arguments: vec![DataType::Utf8; 2],
        result: DataType::Utf8,
        is_aggregate: false,
        body: Arc::new(|columns| {
            let rows = columns[0].as_string::<i32>().iter().zip(columns[1].as_string::<i32>());
            let patterns = rows.map(|(pattern, escape)| {
                pattern.zip(escape).map(|(it, escape)| with_backslashes(it, escape)).transpose()
            });
            Ok(Arc::new(patterns.collect::<Result<StringArray, _>>()?))
        }),
    }
}

fn with_backslashes(pattern: &str, escape: &str) -> Result<String, &'static str> {
    let escape = escape.chars().at_most_one().map_err(|_| "the escape of LIKE can have only one character")?;
    let (mut rewritten, mut characters) = (String::new(), pattern.chars());
    while let Some(next) = characters.next() {
        match next {
            _ if Some(next) == escape => {
                rewritten.extend(['\\', characters.next().ok_or("a pattern of LIKE cannot end with its escape")?]);
            }
            '\\' => rewritten += r"\\",
            _ => rewritten.push(next),
        }
    }
    Ok(rewritten)
}
