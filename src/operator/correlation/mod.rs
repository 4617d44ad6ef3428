//! The `JOIN … RECENCY` operator: pairs each left match with the right matches that came before it.
//!
//! A right match can pair only if it was decided before the left one ended. So a left match is ready
//! as soon as the right side's watermark reaches its end, and its pairs never change afterwards.
//!
//! The right matches, or *precedents*, are either all pushed, or fetched by a `Prober` for the left matches that
//! are ready. Either side's matches also say which attempts of the other side are worth making. One [`Correlator`] does
//! the pairing. Around it, [`OneTime`] follows a strategy that was chosen beforehand, and [`Live`] can change its own.

mod adaptive;
mod cache;
mod choice;
mod correlator;
mod live;
mod one_time;
mod packed;
mod pairing;
mod plan;
mod precedents;
mod prober;
mod side;
mod spec;

pub(crate) use cache::{PatternIdentity, ResultCache};
pub(crate) use choice::{ASKED_FOR, Obstacles, Survey};
pub(crate) use correlator::Correlator;
pub(crate) use live::{Live, PREV_AND_RETENTION};
pub(crate) use one_time::OneTime;
pub(crate) use plan::{CorrelationPlan, LEFT, PartitionKey, RIGHT};
pub(crate) use prober::{ProbePlan, ProbedSide};
pub(crate) use side::Side;
pub(crate) use spec::{CorrelationSpec, Grouping};
