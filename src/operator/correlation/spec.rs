//! A correlation with its names resolved, before any choice of how to run it.

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::expr::portable;
use crate::operator::runtime::Operator;
use crate::operator::spec::{BuildContext, ColumnTime, Layout, OperatorSpec, Origin, Reader, TimeRole};
use crate::pattern::strategy::{Choice, CorrelationSettings};

/// A `JOIN … RECENCY`. Both of its inputs are matches that keep their stamps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CorrelationSpec {
    /// The columns of a pair: the left match's, a number that tells it from other left matches, and
    /// the right match's.
    #[serde(with = "portable")]
    pub pairs: DFSchemaRef,
    pub left_width: usize,
    #[serde(with = "portable")]
    pub on: Expr,
    /// In nanoseconds.
    pub recency: i64,
    pub is_left_join: bool,
    pub grouping: Option<Grouping>,
    pub settings: CorrelationSettings,
    /// Present if it has been made for workers, which must all follow one and can take no sample.
    pub choice: Option<Choice>,
}

/// `GROUP BY` the left match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grouping {
    /// The `WHERE` of the pairs.
    #[serde(with = "portable")]
    pub filter: Option<Expr>,
    /// They read only the left match.
    #[serde(with = "portable")]
    pub keys: Vec<Expr>,
    #[serde(with = "portable")]
    pub aggregates: Vec<Expr>,
    #[serde(with = "portable")]
    pub schema: DFSchemaRef,
}

impl CorrelationSpec {
    pub fn output(&self) -> &DFSchemaRef {
        self.grouping.as_ref().map_or(&self.pairs, |grouping| &grouping.schema)
    }
}

impl OperatorSpec for CorrelationSpec {
    fn name(&self) -> &'static str {
        "Correlation"
    }

    /// A correlation steers the patterns below it, so the planners build it together with those.
    fn build(&self, _: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        Err(Error::internal("a correlation was built without its sides"))
    }

    /// They read pairs, and not the inputs' columns.
    fn expressions(&self) -> Vec<&Expr> {
        let grouping = self.grouping.iter().flat_map(|it| it.filter.iter().chain(&it.keys).chain(&it.aggregates));
        [&self.on].into_iter().chain(grouping).collect()
    }

    fn describe(&self) -> Option<String> {
        Some(format!("on={}", self.on))
    }

    fn layout(&self) -> Layout {
        Layout::Opaque
    }

    fn column_time(&self, origin: Origin, _: Reader) -> ColumnTime {
        let of_pairs = match (origin, &self.grouping) {
            (Origin::Own(column), None) => Some(column),
            (Origin::Own(column), Some(Grouping { keys, .. })) => {
                keys.get(column).and_then(|key| self.pairs.maybe_index_of_column(key.clone().unalias().try_as_col()?))
            }
            _ => None,
        };
        let of_left = of_pairs.filter(|&column| column < self.left_width);
        of_left.map_or(ColumnTime::Fixed(TimeRole::BeforeKnown), ColumnTime::KnownWith)
    }
}
