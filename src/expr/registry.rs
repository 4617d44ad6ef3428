//! Which of DataFusion's scalar functions a statement can call. The list is closed, so that an upgrade of DataFusion
//! cannot add a function that has one of PostgreSQL's names and another meaning.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateDefaults};
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::prelude::SessionContext;
use itertools::Itertools;

use super::aggregate;
use super::function::Function;
use super::functions::FUNCTIONS;
use super::large_constants::{LargeConstants, size_check};
use super::syntax::{self, special_forms};
use crate::error::{Error, Result};
use crate::types::size::limit_columns;

/// The functions of DataFusion's that statements can call. PostgreSQL has none of these names, which a test checks
/// against its catalog.
const EXTENSIONS: &str = "
    array_add array_any_value array_avg array_compact array_concat array_contains array_distance array_distinct
    array_element array_empty array_except array_extract array_has array_has_all array_has_any array_indexof
    array_intersect array_join array_max array_min array_normalize array_pop_back array_pop_front array_product
    array_push_back array_push_front array_remove_all array_remove_n array_repeat array_replace_all array_replace_n
    array_resize array_reverse array_scale array_slice array_sort array_subtract array_sum array_union arrays_overlap
    arrays_zip arrow_cast arrow_field arrow_metadata arrow_try_cast arrow_typeof cast_to_type contains cosine_distance
    date_format datepart datetrunc digest dot_product element_at empty ends_with find_in_set flatten from_unixtime
    get_field inner_product instr isnan iszero levenshtein list_add list_any_value list_append list_avg list_cat
    list_compact list_concat list_contains list_dims list_distance list_distinct list_element list_empty list_except
    list_extract list_has list_has_all list_has_any list_indexof list_intersect list_join list_length list_max
    list_ndims list_normalize list_pop_back list_pop_front list_position list_positions list_prepend list_product
    list_push_back list_push_front list_remove list_remove_all list_remove_n list_repeat list_replace list_replace_all
    list_replace_n list_resize list_reverse list_scale list_slice list_sort list_subtract list_sum list_to_string
    list_union list_zip map_entries map_extract map_keys map_values named_struct nanvl nvl2 rand range signum
    string_to_list struct substr_index substring_index to_local_time to_time to_timestamp_micros to_timestamp_millis
    to_timestamp_nanos to_timestamp_seconds to_unixtime try_cast_to_type union_extract union_tag uuid with_metadata";

/// Any function of DataFusion's, also one that no statement can call.
pub(super) fn datafusion_function(name: &str) -> Result<Arc<ScalarUDF>> {
    static ALL: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
        let mut config = ConfigOptions::default();
        config.execution.time_zone = Some("+00:00".into());
        let mut all = HashMap::new();
        // `version` is left out, because the session provides its own.
        for function in SessionStateDefaults::default_scalar_functions().iter().filter(|it| it.name() != "version") {
            let function = function.inner().with_updated_config(&config).map_or_else(|| function.clone(), Arc::new);
            all.extend(function.aliases().iter().map(|alias| (alias.clone(), function.clone())));
            all.insert(function.name().into(), function);
        }
        all
    });
    ALL.get(name).cloned().ok_or_else(|| Error::internal(format!("DataFusion has no function {name}")))
}

/// Tells which functions DataFusion's planner would find by name.
pub(crate) trait Registry {
    /// Whether it has a scalar function of this name, and whether it has an aggregate.
    fn find(&self, name: &str) -> (bool, bool);
}

impl Registry for SessionState {
    fn find(&self, name: &str) -> (bool, bool) {
        (self.scalar_functions().contains_key(name), self.aggregate_functions().contains_key(name))
    }
}

impl Registry for &dyn ContextProvider {
    fn find(&self, name: &str) -> (bool, bool) {
        (self.get_function_meta(name).is_some(), self.get_aggregate_meta(name).is_some())
    }
}

/// Whether a call of `name` goes to the scalar function that is registered for it. That holds for [`EXTENSIONS`], and
/// for the functions of the session and of an embedding program. DataFusion's other functions stay registered only
/// because workers look them up by name.
pub(super) fn is_callable(name: &str) -> bool {
    let is_listed = || EXTENSIONS.split_whitespace().contains(&name) && FUNCTIONS.get(name).is_empty();
    datafusion_function(name).is_err() || is_listed()
}

/// Prepares `state` for statements that have been desugared, and limits computed columns by its memory pool.
pub(crate) fn register(state: &mut SessionState) -> Result<()> {
    if let MemoryLimit::Finite(memory) = state.runtime_env().memory_pool.memory_limit() {
        limit_columns(memory);
    }
    // Only a context can add a rule to a state that has been built.
    let context = SessionContext::new_with_state(state.clone());
    context.add_optimizer_rule(Arc::new(LargeConstants));
    *state = context.state_ref().read().clone();
    state.register_udf(size_check())?;
    state.register_udf(syntax::carrier())?;
    aggregate::register(state)
}

/// One way to call a function or an operator, as the view `reprise.functions` shows it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Listing {
    pub name: String,
    pub kind: &'static str,
    /// The types of the arguments. It is `None` for DataFusion's functions, which do not list them.
    pub arguments: Option<String>,
    pub result: Option<String>,
    /// Whether PostgreSQL lacks it.
    pub is_extension: bool,
}

impl Listing {
    fn of(function: &Function, kind: &'static str) -> Self {
        let arguments = function.parameters.iter().join(", ") + if function.is_variadic { ", ..." } else { "" };
        let (arguments, result) = (Some(arguments), Some(function.result.to_string()));
        Self { name: function.name.into(), kind, arguments, result, is_extension: function.is_extension }
    }

    fn by_name(name: &str, kind: &'static str, is_extension: bool) -> Self {
        Self { name: name.into(), kind, arguments: None, result: None, is_extension }
    }
}

/// Lists everything that a statement can call, except the functions of the session and of an embedding program.
pub(crate) fn signatures() -> Vec<Listing> {
    let kind = |function: &Function| match () {
        () if function.returns_set => "set",
        () if syntax::is_operator(function.name) => "operator",
        () => "scalar",
    };
    let own = FUNCTIONS.all().filter(|it| !it.name.starts_with('\\')).map(|function| (function, kind(function)));
    let typed = own.chain(aggregate::signatures()).map(|(function, kind)| Listing::of(function, kind));
    let forms = special_forms().map(|name| Listing::by_name(name, "form", false));
    let theirs = EXTENSIONS.split_whitespace().filter(|name| FUNCTIONS.get(name).is_empty());
    typed.chain(forms).chain(theirs.map(|name| Listing::by_name(name, "scalar", true))).sorted().collect()
}
