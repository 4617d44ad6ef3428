//! The checks and defaults that every new row goes through, however it comes in.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use itertools::{Itertools, izip};

use super::columns::check_distinct;
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;
use crate::plan::Planner;
use crate::sql::{Name, parse_expression};
use crate::store::{Columns, Edit, Relation, Store, Stream, Target};
use crate::types::{CastKind, cast, time};

pub(super) fn relation_named<'a>(planner: &'a Planner, name: &Name) -> Result<&'a Relation> {
    planner.catalog.require(&name.value).map_err(|error| error.at(name.place))
}

/// The relation that a statement writes to, and the columns that it gives.
pub(super) struct Destination {
    pub planner: Planner,
    pub target: Target,
    columns: Columns,
    pub stream: Option<Arc<Stream>>,
    /// The indices in `columns` of those that the statement gives.
    pub listed: Vec<usize>,
}

impl Destination {
    /// No `names` stand for all columns.
    pub fn new(planner: &Planner, relation: &Name, names: &[Name]) -> Result<Self> {
        let refuse = |code: Code, why: &str| {
            Err(code.error(format!("cannot write to \"{}\": {why}", relation.value)).at(relation.place))
        };
        let wrong_type = |why: &str| refuse(Code::WrongObjectType, why);
        let (columns, stream) = match relation_named(planner, relation)? {
            Relation::Stream(stream) if stream.query.is_some() => return wrong_type("it is a continuous query"),
            Relation::Stream(stream) if stream.closed => return refuse(Code::WrongState, "the stream is closed"),
            Relation::Stream(stream) if stream.topic.is_some() => {
                return wrong_type("its rows come from a Kafka topic");
            }
            Relation::Stream(stream) => (Columns::clone(&stream.columns), Some(stream.clone())),
            Relation::Table(table) => (table.columns.clone(), None),
            Relation::View(view) if view.is_external_table => return wrong_type("it is an external table"),
            Relation::View(_) => return wrong_type("it is a view"),
        };
        check_distinct(names)?;
        let find = |Name { value: name, place }: &Name| {
            let message = || format!("column \"{name}\" of \"{}\" does not exist", relation.value);
            columns.schema().index_of(name).map_err(|_| Code::UndefinedColumn.error(message()).at(*place))
        };
        let width = columns.schema().fields().len();
        let listed = if names.is_empty() { (0..width).collect() } else { names.iter().map(find).try_collect()? };
        Ok(Self { planner: planner.clone(), target: planner.catalog.target(&relation.value)?, columns, stream, listed })
    }

    /// With all its columns.
    pub fn of_stream(planner: Planner, target: Target, stream: &Arc<Stream>) -> Self {
        let (columns, listed) = (Columns::clone(&stream.columns), (0..stream.width()).collect());
        Self { planner, target, columns, stream: Some(stream.clone()), listed }
    }

    pub fn listed_schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.columns.schema().project(&self.listed)?))
    }

    pub fn field(&self, listed: usize) -> &FieldRef {
        &self.columns.schema().fields()[self.listed[listed]]
    }

    /// Whether the column gets the time of the commit when it is left out. It is NULL until then.
    fn is_stamped(&self, column: usize) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.options.stamps_rows && stream.time_column == column)
    }

    pub fn default(&self, column: usize, rows: usize) -> Result<ArrayRef> {
        let field = self.columns.schema().field(column);
        let values = match self.columns.defaults.get(field.name()) {
            _ if self.is_stamped(column) => return Ok(new_null_array(field.data_type(), rows)),
            Some(default) => self.planner.evaluate(&parse_expression(default)?, rows).map_err(Error::without_place)?,
            None => return self.checked(column, &new_null_array(field.data_type(), rows), field),
        };
        self.checked_plain(column, &values)
    }

    /// Like [`Self::checked`], for values that have no field. Their Arrow type says what they are.
    pub fn checked_plain(&self, column: usize, values: &ArrayRef) -> Result<ArrayRef> {
        self.checked(column, values, &Field::new("", values.data_type().clone(), true))
    }

    /// Values of the type of `source` that were given for a column, in the column's type.
    pub fn checked(&self, column: usize, values: &ArrayRef, source: &Field) -> Result<ArrayRef> {
        let (field, relation) = (self.columns.schema().field(column), &self.target.name);
        let source = source.clone().with_data_type(values.data_type().clone());
        let values = cast(values, &source, field, CastKind::Assignment, &self.planner.zone)
            .map_err(|error| error.within(format!("column {}", field.name())))?;
        if !field.is_nullable() && values.null_count() > 0 {
            return Err(Code::NotNull.error(format!("column \"{}\" of \"{relation}\" cannot be NULL", field.name())));
        }
        if let Some(stream) = self.stream.as_ref().filter(|stream| stream.time_column == column) {
            let times = time::times(&values)?;
            let latest = match values.nulls() {
                Some(nulls) => nulls.valid_indices().map(|row| times[row]).max(),
                None => times.iter().copied().max(),
            };
            latest.into_iter().try_for_each(|latest| stream.check_not_ahead(relation, latest, time::now()))?;
        }
        Ok(values)
    }

    /// Whole rows, from checked values for the first of the listed columns.
    pub fn assemble(&self, checked: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let fields = self.columns.schema().fields();
        let columns = (0..fields.len()).map(|column| {
            match self.listed.iter().zip(checked).find(|(listed, _)| **listed == column) {
                Some((_, values)) => Ok(values.clone()),
                None => self.default(column, rows),
            }
        });
        let schema = Schema::new(fields.iter().map(|field| Field::clone(field).with_nullable(true)).collect_vec());
        batch_of(&Arc::new(schema), columns.collect::<Result<Vec<_>>>()?, rows)
    }

    pub fn check_width(&self, values: usize, must_fill: bool) -> Result<()> {
        match self.listed.len() {
            columns if values > columns => Err(Code::Syntax.error("INSERT has more expressions than target columns")),
            columns if values < columns && must_fill => {
                Err(Code::Syntax.error("INSERT has more target columns than expressions"))
            }
            _ => Ok(()),
        }
    }
}

/// Adds one statement's rows to the session's write.
pub(super) struct Writer {
    pub destination: Destination,
    pub store: Arc<Store>,
    pub edit: Edit,
    pub rows: usize,
}

impl Writer {
    /// Whole rows that have been checked.
    pub fn add(&mut self, rows: RecordBatch) -> Result<()> {
        self.rows += rows.num_rows();
        self.store.stage(&mut self.edit, rows, self.destination.stream.is_none())
    }

    /// Values for the first of the listed columns. `source` has their SQL types, which a batch can lose on its way.
    pub fn add_listed(&mut self, values: &RecordBatch, source: &Schema) -> Result<()> {
        let (destination, given) = (&self.destination, values.columns());
        destination.check_width(given.len(), false)?;
        let checked: Vec<_> = izip!(&destination.listed, given, source.fields())
            .map(|(&column, values, source)| destination.checked(column, values, source))
            .try_collect()?;
        self.add(destination.assemble(&checked, given.first().map_or(0, |values| values.len()))?)
    }
}
