//! One signature of a function or an operator, with the kernel that computes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, FieldRef};
use datafusion::common::ScalarValue;
use itertools::Itertools;

use crate::error::Result;
use crate::types::rows::{self, Input, Output, Reader};
use crate::types::size::{ColumnSize, byte_size, check_column_size};
use crate::types::{ColumnText, Type, Zone};

/// Computes a column of the type [`Args::result`], with [`Args::rows`] values.
pub(crate) type Kernel = fn(&Args<'_>) -> Result<ArrayRef>;

/// Computes the field of a result whose [`Type`] leaves its scale, unit or element type open.
pub(crate) type ResultRule = fn(&[Argument]) -> Result<Field>;

/// What is known of an argument when a statement is planned. It has been cast to the type of its parameter.
pub(crate) struct Argument {
    pub field: FieldRef,
    pub constant: Option<ScalarValue>,
}

/// One signature of a function or an operator. The name of an operator is its symbol.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: &'static str,
    pub parameters: Vec<Type>,
    pub result: Type,
    /// An aggregate or a window function has no kernel. Nor has a scalar function that DataFusion's of the same name
    /// computes, where that agrees with PostgreSQL.
    pub kernel: Option<Kernel>,
    pub result_rule: Option<ResultRule>,
    /// Whether the last parameter can be repeated.
    pub is_variadic: bool,
    /// Whether PostgreSQL lacks this signature. It is then chosen only if none of PostgreSQL's fits.
    pub is_extension: bool,
    /// Whether the kernel returns an array for each row, whose elements each become a row.
    pub returns_set: bool,
    /// How many of the last parameters a call can leave out. [`Table::with_variants`] adds the shorter signatures.
    optional: usize,
}

impl Function {
    pub fn variadic(&mut self) -> &mut Self {
        self.is_variadic = true;
        self
    }

    pub fn extension(&mut self) -> &mut Self {
        self.is_extension = true;
        self
    }

    /// Lets a call leave out up to `count` of the last parameters. The kernel reads those with [`Args::get_or`].
    pub fn optional(&mut self, count: usize) -> &mut Self {
        self.optional = count;
        self
    }

    /// Marks a function that returns a set. Its `result` is the type of the arrays that its kernel returns.
    pub fn set_returning(&mut self) -> &mut Self {
        self.returns_set = true;
        self
    }

    /// Sets the rule for the result's field. Without one, a `NUMERIC` is wide and exact, and a timestamp has
    /// nanoseconds.
    pub fn returning(&mut self, rule: ResultRule) -> &mut Self {
        self.result_rule = Some(rule);
        self
    }

    /// The type that the argument at `index` is cast to.
    pub fn parameter(&self, index: usize) -> Type {
        self.parameters[index.min(self.parameters.len() - 1)]
    }

    pub fn takes(&self, arguments: usize) -> bool {
        arguments == self.parameters.len() || self.is_variadic && arguments > self.parameters.len()
    }
}

/// The signatures of functions, by name. A name that begins with a backslash is for the binder's own use, and no
/// statement can call it.
#[derive(Default)]
pub(crate) struct Table(BTreeMap<&'static str, Vec<Function>>);

impl Table {
    /// Adds a signature that `kernel` computes. `names` is its name, or several with commas, as in `"power, pow, ^"`.
    pub fn add(&mut self, names: &'static str, parameters: &[Type], result: Type, kernel: Kernel) -> &mut Function {
        self.insert(names, parameters, result, Some(kernel))
    }

    /// Adds a signature that has no [`Function::kernel`].
    pub fn declare(&mut self, names: &'static str, parameters: &[Type], result: Type) -> &mut Function {
        self.insert(names, parameters, result, None)
    }

    fn insert(&mut self, name: &'static str, types: &[Type], result: Type, kernel: Option<Kernel>) -> &mut Function {
        self.0.entry(name).or_default().push_mut(Function {
            name,
            parameters: types.to_vec(),
            result,
            kernel,
            result_rule: None,
            is_variadic: false,
            is_extension: false,
            returns_set: false,
            optional: 0,
        })
    }

    /// Completes the table: each name of a function, and each number of arguments that it takes, gets a signature of
    /// its own. Their order is the same in every process, since a worker finds a signature by its index.
    pub fn with_variants(self) -> Self {
        let mut table = Self::default();
        for function in self.all() {
            for (name, omitted) in function.name.split(", ").cartesian_product(0..=function.optional) {
                let parameters = function.parameters[..function.parameters.len() - omitted].to_vec();
                table.0.entry(name).or_default().push(Function { name, parameters, optional: 0, ..function.clone() });
            }
        }
        table
    }

    pub fn get(&self, name: &str) -> &[Function] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Function> {
        self.0.values().flatten()
    }
}

/// The arguments of a kernel for one batch.
///
/// The `map` methods apply a rule to each row, and return NULL where an argument is NULL.
pub(crate) struct Args<'a> {
    /// The name that the function was called by.
    pub name: &'static str,
    /// The arguments, each in its engine type. A constant has one value, and any other column has one for each row.
    pub columns: &'a [ArrayRef],
    pub fields: &'a [FieldRef],
    pub rows: usize,
    pub result: &'a Field,
    pub zone: &'a Zone,
}

impl<'a> Args<'a> {
    /// Returns the argument at `index` of each row, or `None` for NULL.
    pub fn get<T: Input<'a>>(&self, index: usize) -> Result<Reader<'a, Option<T>>> {
        rows::read(&self.columns[index])
    }

    /// Like [`Self::get`], for a last argument that only some signatures have.
    pub fn get_or<T: Input<'a> + Clone>(&self, index: usize, default: T) -> Result<Reader<'a, Option<T>>> {
        if index < self.columns.len() { self.get(index) } else { Ok(Box::new(move |_| Some(default.clone()))) }
    }

    /// The value of an argument that is the same in every row, and is not NULL.
    pub fn constant<T: Input<'a>>(&self, index: usize) -> Option<T> {
        (self.columns[index].len() == 1).then(|| self.get(index).ok()?(0))?
    }

    /// Returns writers of the arguments from the one at `first` on, as JSON or as they would be sent to a client.
    /// Unlike a cast to text, the latter has `t` for true and keeps the padding of a `CHAR`.
    pub fn texts(&self, first: usize) -> Result<Vec<ColumnText>> {
        let arguments = self.columns.iter().zip(self.fields).skip(first);
        arguments.map(|(column, field)| ColumnText::of_field(column, field, 9, self.zone)).collect()
    }

    /// The argument at `index`, with a value for each row even if it is a constant.
    pub fn full_column(&self, index: usize) -> Result<ArrayRef> {
        match &self.columns[index] {
            column if column.len() == self.rows => Ok(column.clone()),
            constant => {
                check_column_size(byte_size(constant, 0..1) * self.rows)?;
                Ok(take(constant, &UInt32Array::from_value(0, self.rows), None)?)
            }
        }
    }

    /// Makes the result from a rule for each row, which decides itself what to do about NULLs.
    pub fn each_row<R: Output>(&self, rule: impl FnMut(usize) -> Result<Option<R>>) -> Result<ArrayRef> {
        rows::collect((0..self.rows).map(rule), ColumnSize::new(self.columns), self.result.data_type())
    }

    /// Makes a column of text with no allocation for a row. `rule` writes a row's value, or returns `false` for NULL.
    pub fn write_rows(&self, mut rule: impl FnMut(usize, &mut String) -> Result<bool>) -> Result<ArrayRef> {
        let (mut texts, mut value) = (StringBuilder::with_capacity(self.rows, 0), String::new());
        let mut size = ColumnSize::new(self.columns);
        for row in 0..self.rows {
            value.clear();
            let is_valid = rule(row, &mut value)?;
            size.add(value.len())?;
            texts.append_option(is_valid.then_some(&value));
        }
        Ok(Arc::new(texts.finish()))
    }

    pub fn map1<A: Input<'a>, R: Output>(&self, mut rule: impl FnMut(A) -> Result<R>) -> Result<ArrayRef> {
        let a = self.get(0)?;
        self.each_row(|row| a(row).map(&mut rule).transpose())
    }

    pub fn map2<A: Input<'a>, B: Input<'a>, R: Output>(
        &self,
        mut rule: impl FnMut(A, B) -> Result<R>,
    ) -> Result<ArrayRef> {
        let (a, b) = (self.get(0)?, self.get(1)?);
        self.each_row(|row| a(row).zip(b(row)).map(|(a, b)| rule(a, b)).transpose())
    }

    pub fn map3<A: Input<'a>, B: Input<'a>, C: Input<'a>, R: Output>(
        &self,
        mut rule: impl FnMut(A, B, C) -> Result<R>,
    ) -> Result<ArrayRef> {
        let (a, b, c) = (self.get(0)?, self.get(1)?, self.get(2)?);
        self.each_row(|row| a(row).zip(b(row)).zip(c(row)).map(|((a, b), c)| rule(a, b, c)).transpose())
    }

    pub fn map4<A: Input<'a>, B: Input<'a>, C: Input<'a>, D: Input<'a>, R: Output>(
        &self,
        mut rule: impl FnMut(A, B, C, D) -> Result<R>,
    ) -> Result<ArrayRef> {
        let (a, b, c, d) = (self.get(0)?, self.get(1)?, self.get(2)?, self.get(3)?);
        self.each_row(|row| {
            a(row).zip(b(row)).zip(c(row).zip(d(row))).map(|((a, b), (c, d))| rule(a, b, c, d)).transpose()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_and_each_number_of_arguments_gets_a_signature() {
        let mut table = Table::default();
        table.add("f, ^", &[Type::Text, Type::Int4], Type::Text, |args| args.full_column(0)).optional(1).extension();
        let table = table.with_variants();
        let signatures = table.all().map(|function| (function.name, function.parameters.len())).collect_vec();
        assert_eq!(signatures, [("^", 2), ("^", 1), ("f", 2), ("f", 1)]);
        assert!(table.all().all(|function| function.is_extension));
    }
}
