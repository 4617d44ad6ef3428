//! Compares the elements of arrays with a value or with each other.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BinaryArray};

use super::lists::{Builder, Lists};
use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::{arrays, position, push_integers};
use crate::types::Type;

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    table.add("\\any", &[AnyElement, AnyArray, Text], Bool, |args| quantified(args, false));
    table.add("\\all", &[AnyElement, AnyArray, Text], Bool, |args| quantified(args, true));
    table.add("@>", &[AnyArray, AnyArray], Bool, |args| has_elements(args, [0, 1], true));
    table.add("<@", &[AnyArray, AnyArray], Bool, |args| has_elements(args, [1, 0], true));
    table.add("&&", &[AnyArray, AnyArray], Bool, |args| has_elements(args, [0, 1], false));
    table.add("array_position", &[AnyArray, AnyElement, Int4], Int4, first_position).optional(1);
    table.add("array_positions", &[AnyArray, AnyElement], Array(&Int4), positions);
    table.add("array_remove", &[AnyArray, AnyElement], AnyArray, replace);
    table.add("array_replace", &[AnyArray, AnyElement, AnyElement], AnyArray, replace);
}

fn key(keys: &BinaryArray, index: usize) -> Option<&[u8]> {
    keys.is_valid(index).then(|| keys.value(index))
}

/// The sorted keys of the elements of one array at a time. A constant array is sorted only once for a batch.
struct SortedKeys<'a> {
    all: &'a BinaryArray,
    range: Range<usize>,
    /// The keys in `range` that are not NULL.
    sorted: Vec<&'a [u8]>,
}

impl<'a> SortedKeys<'a> {
    fn of(&mut self, range: Range<usize>) -> &[&'a [u8]] {
        if range != self.range {
            self.sorted.clear();
            self.sorted.extend(range.clone().filter_map(|index| key(self.all, index)));
            self.sorted.sort_unstable();
            self.range = range;
        }
        &self.sorted
    }
}

/// Whether a comparison holds between a key and any of some sorted keys.
type Test = fn(&[u8], &[&[u8]]) -> bool;

/// Each comparison, its opposite, and its test.
const COMPARISONS: [(&str, &str, Test); 6] = [
    ("=", "<>", |key, sorted| sorted.binary_search(&key).is_ok()),
    ("<>", "=", |key, sorted| sorted.first().into_iter().chain(sorted.last()).any(|&end| key != end)),
    ("<", ">=", |key, sorted| sorted.last().is_some_and(|&greatest| key < greatest)),
    ("<=", ">", |key, sorted| sorted.last().is_some_and(|&greatest| key <= greatest)),
    (">", "<=", |key, sorted| sorted.first().is_some_and(|&least| key > least)),
    (">=", "<", |key, sorted| sorted.first().is_some_and(|&least| key >= least)),
];

/// `x op ANY (array)`, or `x op ALL (array)`, which is false if the opposite comparison holds for any element.
fn quantified(args: &Args<'_>, is_all: bool) -> Result<ArrayRef> {
    let (lists, operator) = (Lists::flat(args, 1)?, args.get::<&str>(2)?);
    let (elements, values) = (lists.keys()?, lists.keys_of(&args.columns[0])?);
    let mut sorted = SortedKeys { all: &elements, range: 0..0, sorted: Vec::new() };
    args.each_row(|row| {
        let Some((range, operator)) = lists.range(row).zip(operator(row)) else { return Ok(None) };
        let comparison = COMPARISONS.iter().find(|(own, opposite, _)| operator == *if is_all { opposite } else { own });
        let (.., holds) = comparison.ok_or_else(|| Error::internal(format!("{operator} is no comparison")))?;
        let (count, sorted) = (range.len(), sorted.of(range));
        Ok(match key(&values, position(&values, row)) {
            _ if count == 0 => Some(is_all),
            Some(value) if holds(value, sorted) => Some(!is_all),
            Some(_) if sorted.len() == count => Some(is_all),
            _ => None,
        })
    })
}

/// Tests whether the argument `within` has all, or any, of the elements of the argument `sought`. A NULL element is
/// never found.
fn has_elements(args: &Args<'_>, [within, sought]: [usize; 2], needs_all: bool) -> Result<ArrayRef> {
    let (within, sought) = (Lists::flat(args, within)?, Lists::flat(args, sought)?);
    let (within_keys, sought_keys) = (within.keys()?, within.keys_of(sought.values())?);
    let mut sorted = SortedKeys { all: &within_keys, range: 0..0, sorted: Vec::new() };
    args.each_row(|row| {
        Ok(within.range(row).zip(sought.range(row)).map(|(within, mut sought)| {
            let sorted = sorted.of(within);
            let is_found = |index| key(&sought_keys, index).is_some_and(|key| sorted.binary_search(&key).is_ok());
            if needs_all { sought.all(is_found) } else { sought.any(is_found) }
        }))
    })
}

/// The elements of the first argument, and whether each equals the second. Here NULL equals NULL.
struct Search {
    lists: Lists,
    elements: BinaryArray,
    sought: BinaryArray,
}

impl Search {
    fn new(args: &Args<'_>) -> Result<Self> {
        let lists = Lists::of(args, 0)?;
        Ok(Self { elements: lists.keys()?, sought: lists.keys_of(&args.columns[1])?, lists })
    }

    fn matches(&self, row: usize, index: usize) -> bool {
        key(&self.elements, index) == key(&self.sought, position(&self.sought, row))
    }

    /// Returns the positions of the matching elements, counted from 1, or `None` if the array is NULL.
    fn positions(&self, row: usize) -> Option<impl Iterator<Item = i32>> {
        Some(self.lists.range(row)?.zip(1..).filter(move |&(index, _)| self.matches(row, index)).map(|(_, at)| at))
    }
}

fn first_position(args: &Args<'_>) -> Result<ArrayRef> {
    let (search, start) = (Search::new(args)?, args.get_or::<i64>(2, 1)?);
    args.each_row(|row| {
        let has_elements = search.lists.range(row).is_some_and(|elements| !elements.is_empty());
        let Some(positions) = search.positions(row).filter(|_| has_elements) else { return Ok(None) };
        let start = start(row).ok_or_else(|| Code::NullNotAllowed.error("initial position must not be null"))?;
        Ok(positions.map(i64::from).find(|&position| position >= start))
    })
}

fn positions(args: &Args<'_>) -> Result<ArrayRef> {
    let search = Search::new(args)?;
    arrays(args.rows, |row, elements| push_integers(elements, search.positions(row)))
}

/// Puts the third argument in place of each element that is found, or nothing if there is no third.
fn replace(args: &Args<'_>) -> Result<ArrayRef> {
    let (search, replacement) = (Search::new(args)?, args.columns.get(2));
    let sources = [search.lists.values()].into_iter().chain(replacement);
    Builder::for_rows(args.rows, args.result.data_type(), sources, |row, result| {
        let Some(elements) = search.lists.range(row) else { return Ok(false) };
        for index in elements {
            match search.matches(row, index) {
                false => result.extend(0, index..index + 1)?,
                true if replacement.is_some() => result.repeat(1, row, 1)?,
                true => {}
            }
        }
        Ok(true)
    })
}
