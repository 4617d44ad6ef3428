//! What a continuous query reads of each stream, and for how long a row can matter to its results.

use std::sync::Arc;

use crate::operator::{Handoff, SourceView, Timing};
use crate::plan::source::RowCondition;
use crate::store::{Reach, Stream};

/// One scan of a stream in the plan of a continuous query.
pub(crate) struct StreamRead {
    pub name: String,
    pub stream: Arc<Stream>,
    pub width: usize,
    pub columns: Vec<String>,
    /// The query filters out every row that does not meet this.
    pub condition: Option<Arc<RowCondition>>,
    pub route: Route,
    /// Where the driver shows the stream to the operators, during a step.
    pub view: Handoff<SourceView>,
}

/// What the operators between one input and the results make of that input.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    /// It feeds the right side of a correlation, which sees all history.
    pub is_history: bool,
    /// A query that starts now reads no more history than this.
    pub reach: Reach,
    /// How far the watermark of the results can trail that of the input, if that has a bound.
    lag: Option<i64>,
    /// Some result says that no row came, so it needs time to pass while the stream is quiet.
    pub awaits_silence: bool,
}

impl Route {
    /// With no operator yet.
    pub(super) const DIRECT: Self = Self { is_history: false, reach: Reach::None, lag: Some(0), awaits_silence: false };

    /// Below a further operator. `held_for` is how long a row can wait to be put in order, before that gets it.
    pub(super) fn through(self, operator: Timing, held_for: i64) -> Self {
        let [reach, lag] = [operator.reach, operator.lag].map(|own| own?.checked_add(held_for));
        Self {
            reach: self.reach.and(reach),
            lag: self.lag.zip(lag).and_then(|(above, own)| above.checked_add(own)),
            awaits_silence: self.awaits_silence || operator.awaits_silence,
            ..self
        }
    }

    pub(super) fn to_precedents(self) -> Self {
        Self { is_history: true, reach: Reach::All, ..self }
    }
}

/// Where inputs meet, the rows of each wait for the one that trails most, and so matter for that much longer.
pub(super) fn add_waiting(reads: &mut [StreamRead]) {
    let longest = reads.iter().try_fold(0, |longest, read| Some(read.route.lag?.max(longest)));
    if reads.len() > 1 {
        reads.iter_mut().for_each(|read| read.route.reach = read.route.reach.and(longest));
    }
}
