//! `to_char` for numbers, and `to_number`. Signs, separators and the currency symbol are those of the C locale.

mod read;
mod template;
mod write;

use arrow::array::ArrayRef;

use crate::error::Result;
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::LastParsed;
use crate::types::Type::{Float4, Float8, Int4, Int8, Numeric, Text};
use crate::types::rows::{Input, Output};
use template::Template;

pub(crate) fn register(table: &mut Table) {
    for of in [Int8, Numeric] {
        table.add("to_char", &[of, Text], Text, |args| with_template(args, write::exact));
    }
    table.add("to_char", &[Int4, Text], Text, |args| with_template(args, write::integer));
    table.add("to_char", &[Float4, Text], Text, |args| with_template(args, write::real));
    table.add("to_char", &[Float8, Text], Text, |args| with_template(args, write::double));
    table.add("to_number", &[Text, Text], Numeric, |args| with_template(args, read::number));
}

/// Applies `rule` to each row. A template is parsed again only when it differs from that of the row before.
fn with_template<'a, T: Input<'a>, R: Output>(
    args: &Args<'a>,
    rule: impl Fn(T, &Template) -> Result<R>,
) -> Result<ArrayRef> {
    let mut template = LastParsed::new();
    args.map2(|value, source| rule(value, template.get(source, Template::parse)?))
}
