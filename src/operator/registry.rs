//! The list of the operators that a plan can have.

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};

use super::expression::Compiler;
use super::runtime::{Operator, Resources, Sharded};
use super::spec::{BuildContext, Mode, OperatorSpec};
use super::{correlation, join, matcher, sliding, window};
use crate::error::Result;

macro_rules! operators {
    ($($(#[$attribute:meta])* $variant:ident($spec:ty),)*) => {
        /// One of the operators, with its spec. It dereferences to [`OperatorSpec`].
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "a plan holds each behind an Arc")]
        pub(crate) enum Kind {
            $($(#[$attribute])* $variant($spec),)*
        }

        impl std::ops::Deref for Kind {
            type Target = dyn OperatorSpec;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$variant(spec) => spec,)*
                }
            }
        }

        impl std::ops::DerefMut for Kind {
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self {
                    $(Self::$variant(spec) => spec,)*
                }
            }
        }
    };
}

// A spec that is skipped cannot be sent to a worker.
operators! {
    Match(matcher::Recognition),
    Correlate(correlation::CorrelationSpec),
    Windows(window::Grid),
    Sessions(window::SessionSpec),
    Groups(window::GroupSpec),
    Sliding(sliding::SlidingSpec),
    #[serde(skip)] AsOf(join::AsOfSpec),
    #[serde(skip)] TimeJoin(join::TimeJoinSpec),
}

/// All that it takes to make instances of one operator of a plan. It holds on to no stream or table.
#[derive(Clone)]
pub(crate) struct Blueprint {
    pub kind: Arc<Kind>,
    pub inputs: Vec<DFSchemaRef>,
    pub output: DFSchemaRef,
    pub state: Arc<SessionState>,
    pub mode: Mode,
}

impl Blueprint {
    pub fn compilers(&self) -> Vec<Compiler<'_>> {
        self.inputs.iter().map(|schema| Compiler::new(&self.state, schema)).collect()
    }

    /// Makes the operator, which is divided by key group if it is keyed.
    pub fn build(&self, resources: &Resources) -> Result<Box<dyn Operator>> {
        let Some(keys) = (0..self.inputs.len()).map(|input| self.kind.key(input)).collect::<Option<Vec<_>>>() else {
            return self.instance(resources);
        };
        let (inputs, own, own_resources) = (self.compilers(), self.clone(), resources.clone());
        let keys = inputs.iter().zip(keys).map(|(input, key)| input.compile_all(&key)).collect::<Result<_>>()?;
        let factory = Box::new(move || own.instance(&own_resources));
        Ok(Box::new(Sharded::new(factory, keys, &inputs, self.output.fields().len(), resources)?))
    }

    fn instance(&self, resources: &Resources) -> Result<Box<dyn Operator>> {
        let (inputs, output) = (&self.compilers(), self.output.as_arrow());
        self.kind.build(&BuildContext { inputs, output, resources, mode: &self.mode })
    }
}
