//! The operators, as plain synchronous state machines over Arrow batches.
//!
//! Each implements [`Operator`], and is described to the planner by an [`OperatorSpec`] that [`Kind`] lists. They do no
//! I/O but for the older rows that a correlation reads from a [`SourceView`]. A one-time query and a continuous one both
//! run them in [`Node`]s. That they are the same code is why the two agree.

pub(crate) mod aggregate;
mod buffers;
mod correlation;
mod expression;
mod functions;
mod guard;
mod join;
mod matcher;
mod ordering;
mod registry;
pub(crate) mod retype;
mod runtime;
mod sliding;
mod spans;
mod spec;
mod stamps;
mod steps;
mod union;
mod unnest;
mod window;

pub(crate) use buffers::{OrderCheck, Reorder};
pub(crate) use correlation::{
    ASKED_FOR, CorrelationPlan, CorrelationSpec, Correlator, Grouping, LEFT, Live, Obstacles, OneTime,
    PREV_AND_RETENTION, PartitionKey, PatternIdentity, ProbePlan, ProbedSide, RIGHT, ResultCache, Side, Survey,
};
pub(crate) use expression::{Compiler, Expression, batch_of};
pub(crate) use functions::{Function, follows_row_order, refolding, register_functions};
pub(crate) use guard::guarded;
pub(crate) use join::{AsOfSpec, JoinSpec, Lookup, Nearest, TimeJoinSpec};
pub(crate) use matcher::{MatchPlan, MatchSpec, Matcher, PACK_ROWS, Purpose, Recognition, Slot, Source};
pub(crate) use ordering::{Numbering, Ordering};
pub(crate) use registry::{Blueprint, Kind};
pub(crate) use runtime::{
    Delta, Handoff, InterruptGuard, Node, OnError, Operator, Probed, Resources, RowError, RowErrors, SECTION_ROWS,
    Section, SourceView, Stats, Upgrade, Watermark, known, known_at, mismatch, own_columns, slices_of, with_known,
    with_sequence,
};
pub(crate) use sliding::{Bound, Frame, SlidingCall, SlidingFunction, SlidingSpec, never_ends};
pub(crate) use spans::KeySpans;
pub(crate) use spec::{
    Clock, ColumnTime, Counts, Layout, Mode, OperatorSpec, Order, Origin, RISING, Reader, TimeRole, Timing, refuse,
};
pub(crate) use stamps::{STAMP_NAMES, stamp_fields};
pub(crate) use steps::{Calc, Evaluator, Step, Steps, Subquery};
pub(crate) use union::Union;
pub(crate) use unnest::Unnest;
pub(crate) use window::{Grid, GroupSpec, SessionSpec};
