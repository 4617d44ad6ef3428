//! Binds one `MATCH_RECOGNIZE`.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr as Logical, LogicalPlan, ident};
use itertools::Itertools;
use sqlparser::ast::{Expr, Measure, OrderByExpr, Spanned, SymbolDefinition};

use super::context::{Context, invalid, only};
use super::order::{Numbering, check_order_is_known};
use super::slots::{Slots, find_column, has_table};
use super::variables::Variables;
use crate::error::{Code, Place, Result};
use crate::operator::{Kind, MatchSpec, RISING, Recognition, Slot, Source, TimeRole};
use crate::pattern::{Anchor, Pattern, Program, RowsPerMatch, Skip};
use crate::plan::sort_keys::key_of;
use crate::plan::source::StreamTable;
use crate::plan::time_role::time_role;
use crate::plan::{OperatorNode, Planner, lineage, look_ahead};
use crate::render::type_name;
use crate::sql::{Expressions, MatchClause, Name, SkipTo, variable_name};
use crate::types::time::{self, DAY};
use crate::types::{Type, with_type_of};

/// A clause, and those of its parts that were in the statement's tree.
type Parts<'a> = (&'a MatchClause, Expressions);

pub(super) fn bind(context: &mut Context<'_>, parts: Parts<'_>, input: LogicalPlan) -> Result<LogicalPlan> {
    let (clause, Expressions { partition_by, order_by, measures, definitions }) = parts;
    let (planner, schema, variables) = (context.planner, input.schema().clone(), Variables::new(clause)?);
    check_options(clause)?;
    if !input.all_out_ref_exprs().is_empty() {
        let error = Code::Unsupported.error("a pattern's input cannot read the rows of an outer query");
        return Err(error.with_hint("Match once, with PARTITION BY the key, and join the matches."));
    }
    let keys: Vec<_> =
        partition_by.iter().map(|key| key_column(&schema, key, "PARTITION BY of a pattern")).try_collect()?;
    let sort_key =
        |key: &OrderByExpr| Ok((key_column(&schema, &key.expr, "ORDER BY of a pattern")?, sort_options(key)));
    let order = order_by.iter().map(sort_key).collect::<Result<Vec<_>>>()?;
    let order_place = order_by.first().map_or(clause.place, |key| key.expr.span().into());
    let rising = order.first().filter(|(column, options)| {
        !(options.descending || options.nulls_first && schema.field(*column).is_nullable())
    });
    let rising = rising.map(|(column, _)| *column);
    let time_field = rising.map(|column| schema.field(column)).filter(|field| time::tick(field.data_type()).is_some());
    let within = clause.within.as_ref();
    let within = within.map(|it| bind_within(planner, it, order_by.first(), time_field.is_some())).transpose()?;

    let time_type = time_field.map(|field| decision_type(field.data_type(), within));
    let (context, (columns, slots, fields)) = (&mut *context.sql, Default::default());
    let mut slots =
        Slots { planner, context, input: schema.clone(), variables: &variables, time_type, columns, slots, fields };
    let mut partition_by: Vec<_> = keys.iter().unique().map(|&column| slots.use_column(column)).collect();
    let mut order_by: Vec<_> = order.iter().map(|&(column, options)| (slots.use_column(column), options)).collect();
    let conditions = bind_conditions(&mut slots, definitions, clause.variables.len())?;
    let leading = keys.iter().copied().chain(order.iter().map(|(column, _)| *column)).unique();
    let (fields, sources) = bind_outputs(&mut slots, clause, &input, leading.collect(), partition_by.len(), measures)?;

    let order_role = rising.map_or(TimeRole::Other, |column| time_role(&input, column));
    if slots.slots.contains(&Slot::DecidedAt) {
        check_order_is_known(order_role, "MATCH_DECIDED_AT()").map_err(|error| error.at(order_place))?;
        look_ahead::check(&input, rising, "MATCH_DECIDED_AT()").map_err(|error| error.at(order_place))?;
    }
    let horizon = lineage::horizon(&input)?;
    let (input, ties) = Numbering::after([&input]).break_ties(&input, rising, !order.is_empty())?;
    order_by.extend((slots.columns.len()..).take(ties.len()).map(|column| (column, RISING)));
    let columns = slots.columns.iter().map(|&column| Column::from(schema.qualified_field(column)));
    let mut columns = columns.map(Logical::Column).chain(ties.into_iter().map(ident)).collect_vec();
    let binder = crate::expr::Binder::new(input.schema(), &planner.zone);
    for column in &mut partition_by {
        // The result shows the key of a partition, so equal intervals get one form and not their sort key.
        let value = binder.typed(columns[*column].clone())?;
        if value.sql_type == Type::Interval {
            add_key(&mut columns, column, binder.call("justify_interval", vec![value])?.expr);
        }
    }
    for (column, _) in &mut order_by {
        key_of(&columns[*column], input.schema())?.into_iter().for_each(|key| add_key(&mut columns, column, key));
    }
    let input = only(input, columns)?;

    let nullable =
        input.schema().fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    let spec = MatchSpec {
        input: Arc::new(Schema::new(nullable.collect_vec())),
        partition_by,
        order_by,
        is_ordered_by_time: time_field.is_some(),
        pattern: clause.pattern.clone(),
        variables: clause.variables.clone(),
        conditions,
        slot_schema: slots.schema()?,
        slots: slots.slots,
        sources,
        output: Arc::new(Schema::new(fields)),
        rows_per_match: clause.rows_per_match,
        skip: match &clause.skip {
            SkipTo::PastLastRow => Skip::PastLastRow,
            SkipTo::NextRow => Skip::ToNextRow,
            SkipTo::Variable(edge, name) => {
                Skip::ToVariable { edge: *edge, rows: variables.require(name)?, name: name.to_string() }
            }
        },
        incremental: clause.incremental,
        within,
        ordinals: None,
    };
    let recognition = Recognition {
        spec,
        engine: planner.engine,
        horizon,
        order_role,
        order_place,
        asked_order: order.len(),
        place: (planner.view_depth == 0).then_some(clause.place),
    };
    OperatorNode::pattern(Kind::Match(recognition), vec![input])
}

/// Adds `key` to `columns`, to stand in for one that Arrow would compare wrongly, and points `column` there.
fn add_key(columns: &mut Vec<Logical>, column: &mut usize, key: Logical) {
    *column = columns.len();
    columns.push(key.alias(format!("__reprise_key_{column}")));
}

fn check_options(clause: &MatchClause) -> Result<()> {
    let (pattern, place) = (&clause.pattern, clause.pattern_place);
    Program::compile(pattern).map_err(|error| error.at(place))?;
    let refuse = |message, hint| invalid(message, hint, place);
    if pattern.has_anchor(Anchor::Timeout) && clause.within.is_none() {
        let hint = "Write PATTERN (…) WITHIN INTERVAL '10' MINUTE.";
        return refuse("TIMEOUT needs WITHIN, to say how long to wait", hint);
    }
    let excludes = pattern.any(&|term| matches!(term, Pattern::Exclude(_)));
    if excludes && clause.rows_per_match == RowsPerMatch::AllWithUnmatched {
        let hint = "Leave the exclusion out, and filter on CLASSIFIER().";
        return refuse("an exclusion {- -} cannot be used together with WITH UNMATCHED ROWS", hint);
    }
    if !clause.incremental {
        Ok(())
    } else if clause.rows_per_match != RowsPerMatch::One {
        refuse("INCREMENTAL MATCH needs ONE ROW PER MATCH", "Leave out one of the two.")
    } else if matches!(clause.skip, SkipTo::Variable(..)) {
        refuse("INCREMENTAL MATCH cannot skip to a variable", "Write AFTER MATCH SKIP PAST LAST ROW, or TO NEXT ROW.")
    } else if pattern.has_anchor(Anchor::End) || pattern.has_anchor(Anchor::Timeout) {
        let hint = "Such a match can end at only one row, so leave INCREMENTAL MATCH out.";
        refuse("INCREMENTAL MATCH cannot be used with $ or TIMEOUT", hint)
    } else {
        Ok(())
    }
}

pub(super) fn key_column(schema: &DFSchema, key: &Expr, clause: &str) -> Result<usize> {
    match key {
        Expr::Identifier(column) => find_column(schema, column),
        Expr::CompoundIdentifier(path) if path.len() == 2 && has_table(schema, &path[0]) => {
            find_column(schema, &path[1])
        }
        Expr::Nested(inner) => key_column(schema, inner, clause),
        _ => Err(Code::Unsupported
            .error(format!("the {clause} takes only column names"))
            .with_hint(format!("Compute it first, in a subquery: (SELECT *, {key} AS key FROM …)."))
            .at(key.span())),
    }
}

/// As in PostgreSQL, NULL is larger than any value.
fn sort_options(key: &OrderByExpr) -> SortOptions {
    let descending = key.options.asc == Some(false);
    SortOptions { descending, nulls_first: key.options.nulls_first.unwrap_or(descending) }
}

fn bind_within(planner: &Planner, within: &Expr, first_key: Option<&OrderByExpr>, is_time: bool) -> Result<i64> {
    let hint = "Start ORDER BY with a timestamp or date, ascending, with NULLs last. Cast text to one in a subquery.";
    let (nanoseconds, span) = (planner.duration(within, "WITHIN")?, within.span());
    let Some(key) = first_key else { return invalid("WITHIN needs an ORDER BY", hint, span) };
    if !is_time {
        let message = format!("WITHIN needs rows in order of time, and ORDER BY {key} is not that");
        return invalid(message, hint, key.expr.span());
    }
    if nanoseconds == 0 {
        let message = "WITHIN must be longer than zero, or no row could join a match";
        return Err(Code::InvalidParameter.error(message).at(span));
    }
    Ok(nanoseconds)
}

/// A date, where every deadline falls on one.
fn decision_type(time_type: &DataType, within: Option<i64>) -> DataType {
    match time_type {
        DataType::Date32 if within.is_none_or(|within| within % DAY == 0) => DataType::Date32,
        other => time::timestamp_type(other),
    }
}

fn bind_conditions(slots: &mut Slots<'_>, given: Vec<SymbolDefinition>, count: usize) -> Result<Vec<Option<Logical>>> {
    let mut conditions = vec![None; count];
    for SymbolDefinition { symbol, definition } in given {
        let (variable, span) = (slots.variables.defined(&symbol)?, definition.span());
        let (condition, field) = slots.bind(definition, Some(variable))?;
        if !matches!(field.data_type(), DataType::Boolean | DataType::Null) {
            let message = format!("the condition of {symbol} must be boolean, not {}", type_name(field.data_type()));
            let hint = "Compare the value with something, as in price > 0.";
            return Err(Code::TypeMismatch.error(message).with_hint(hint).at(span));
        }
        if conditions[usize::from(variable)].replace(condition).is_some() {
            let message = format!("{} is defined twice", variable_name(&symbol));
            return invalid(message, "Join the two conditions with AND.", symbol.span);
        }
    }
    Ok(conditions)
}

/// The standard's columns: those of `PARTITION BY`, then the measures. `ALL ROWS PER MATCH` has those
/// of `ORDER BY` before the measures, and the rest of the input after them.
fn bind_outputs(
    slots: &mut Slots<'_>,
    clause: &MatchClause,
    input: &LogicalPlan,
    leading: Vec<usize>,
    key_count: usize,
    measures: Vec<Measure>,
) -> Result<(Vec<Field>, Vec<Source>)> {
    let schema = input.schema();
    let output = |name: &str, source: &Field| with_type_of(source, Field::new(name, source.data_type().clone(), true));
    let field = |column: usize| output(schema.field(column).name(), schema.field(column));
    let mut outputs: Vec<(Field, Source, Place)> =
        (0..key_count).map(|key| (field(leading[key]), Source::Key(key), clause.place)).collect();
    let passed_on = |slots: &mut Slots<'_>, column: usize| {
        let (slot, field) = (Slot::Row { column: slots.use_column(column), offset: 0 }, field(column));
        (field.clone(), Source::Input(slots.add(slot, field.name().clone(), field.data_type().clone())), clause.place)
    };
    let has_all_rows = clause.rows_per_match != RowsPerMatch::One;
    outputs.extend(leading[key_count..].iter().filter(|_| has_all_rows).map(|&column| passed_on(slots, column)));
    for Measure { expr, alias } in measures {
        let (Name { value: name, place }, (expr, field)) = (Name::from(&alias), slots.bind(expr, None)?);
        outputs.push((output(&name, &field), Source::Measure(expr), place));
    }
    let mut scanned = input;
    while let LogicalPlan::SubqueryAlias(alias) = scanned {
        scanned = &alias.input;
    }
    let visible = StreamTable::of(scanned).map_or(schema.fields().len(), |table| table.width);
    let rest = (0..visible).filter(|column| has_all_rows && !leading.contains(column));
    outputs.extend(rest.map(|column| passed_on(slots, column)));

    if let Some(name) = outputs.iter().map(|(field, ..)| field.name()).duplicates().next() {
        let places = outputs.iter().filter(|(field, ..)| field.name() == name).map(|(.., place)| *place);
        let error = Code::DuplicateColumn.error(format!("the pattern's output has two columns named \"{name}\""));
        let hint = "Give the measure a name that no other output column has.";
        return Err(error.with_hint(hint).at(places.max().unwrap_or(clause.place)));
    }
    if outputs.is_empty() {
        let hint = "Add MEASURES, such as count(*) AS n, or PARTITION BY.";
        return invalid("MATCH_RECOGNIZE has no output columns", hint, clause.place);
    }
    Ok(outputs.into_iter().map(|(field, source, _)| (field, source)).unzip())
}
