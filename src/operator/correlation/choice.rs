//! Picks a correlation's strategy: the one that was asked for if it can be exact, or else by how rare each side is.

use arrow::array::RecordBatch;
use foldhash::HashMap;

use super::plan::{CorrelationPlan, LEFT, RIGHT};
use crate::error::Result;
use crate::kernels::keys::Key;
use crate::operator::matcher::MatchPlan;
use crate::operator::runtime::pick;
use crate::pattern::strategy::{Choice, Strategy};
use crate::render::counted;
use crate::types::time::{self, END, Time};

/// Lazy matching must find its rows first, so it pays only if it leaves out most of them.
const WORTHWHILE_SHARE: f64 = 0.35;
/// The strategy that matches a side lazily, by side.
const LAZY: [Strategy; 2] = [Strategy::ArchiveFirst, Strategy::LiveFirst];
const SIDES: [&str; 2] = ["left", "right"];
/// The reason for a strategy that the settings name.
pub(crate) const ASKED_FOR: &str = "reprise.correlation asks for it";

/// By side: why it cannot be matched lazily, if it cannot.
#[derive(Clone, Debug)]
pub(crate) struct Obstacles(pub [Option<String>; 2]);

impl Obstacles {
    /// `None` if the choice is open, and depends on the rows.
    pub fn settle(&self, asked: Option<Strategy>) -> Option<Choice> {
        let eager = |reason| Choice { strategy: Strategy::Eager, reason };
        let Some(strategy) = asked else {
            let [left, right] = [LEFT, RIGHT].map(|side| self.describe(side));
            return Some(eager(format!("{}; {}", right?, left?)));
        };
        let obstacle = LAZY.iter().position(|lazy| *lazy == strategy).and_then(|side| self.describe(side));
        Some(obstacle.map_or_else(|| Choice { strategy, reason: ASKED_FOR.into() }, eager))
    }

    /// Unless the side has one already.
    pub fn add(&mut self, side: usize, obstacle: &str) {
        self.0[side].get_or_insert_with(|| obstacle.into());
    }

    pub fn allow(&self, side: usize) -> bool {
        self.0[side].is_none()
    }

    fn describe(&self, side: usize) -> Option<String> {
        Some(format!("{} cannot be used, because {}", LAZY[side], self.0[side].as_ref()?))
    }
}

/// Some rows of each side, and their matches.
#[derive(Debug, Default)]
pub(crate) struct Survey([Sample; 2]);

/// What has been seen of one side.
#[derive(Debug, Default)]
struct Sample {
    rows: usize,
    times: Option<(Time, Time)>,
    /// Of some of the rows.
    keys: Vec<Key>,
    matches: usize,
    /// About how many matches want each key of the other side.
    wants: HashMap<Key, usize>,
}

impl Survey {
    pub fn rows(&self) -> usize {
        self.0.iter().map(|sample| sample.rows).sum()
    }

    /// `batches` are in order, and the input of the side's `pattern`.
    pub fn note_rows(&mut self, side: usize, pattern: &MatchPlan, batches: &[RecordBatch]) -> Result<()> {
        let (sample, stride) = (&mut self.0[side], stride_for(batches).max(31));
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            let (batch, last) = (pattern.conform(batch)?, batch.num_rows() - 1);
            for row in [0, last] {
                let time = time::times(&batch.column(pattern.spec().order_by[0].0).slice(row, 1))?[0];
                if time != END {
                    sample.times.get_or_insert((time, time)).1 = time;
                }
            }
            if let Some(picked) = every_nth(&batch, sample.rows, stride)? {
                let keys = pattern.keys_of(&picked)?;
                sample.keys.extend((0..picked.num_rows()).map(|row| Key::from_slice(keys.get(row))));
            }
            sample.rows += batch.num_rows();
        }
        Ok(())
    }

    pub fn note_matches(&mut self, side: usize, plan: &CorrelationPlan, batches: &[RecordBatch]) -> Result<()> {
        let (sample, stride) = (&mut self.0[side], stride_for(batches));
        for batch in batches {
            if let (Some(picked), Some(keys)) = (every_nth(batch, sample.matches, stride)?, &plan.other_keys[side]) {
                let keys = keys.of(&picked)?;
                for key in (0..picked.num_rows()).filter_map(|row| keys.get(row)) {
                    *sample.wants.entry(Key::from_slice(key)).or_default() += stride;
                }
            }
            sample.matches += batch.num_rows();
        }
        Ok(())
    }

    /// What share of a side's rows lies within the recency of a match of the other side, at the rates seen.
    fn wanted_share(&self, side: usize, recency: i64) -> f64 {
        let (Sample { keys, .. }, Sample { times, wants, .. }) = (&self.0[side], &self.0[1 - side]);
        let reach = recency as f64 / times.map_or(1.0, |(first, last)| last as f64 - first as f64).max(1.0);
        let shares = keys.iter().map(|key| wants.get(key).map_or(0.0, |&matches| (matches as f64 * reach).min(1.0)));
        shares.fold(0.0, |sum, share| sum + share) / keys.len().max(1) as f64
    }

    pub fn choose(&self, plan: &CorrelationPlan, obstacles: &Obstacles) -> Choice {
        // The side that is left to match lazily is the one whose matches are not the rare ones.
        let cost = |side: usize| (self.wanted_share(side, plan.spec.recency), self.0[1 - side].matches);
        let allowed = [RIGHT, LEFT].into_iter().filter(|&side| obstacles.allow(side));
        let best = allowed.reduce(|best, side| if cost(side) < cost(best) { side } else { best });
        let seen = [LEFT, RIGHT].map(|side| {
            let Sample { matches, rows, .. } = self.0[side];
            format!("{} on the {} in {}", counted(matches, "match"), SIDES[side], counted(rows, "row"))
        });
        let outlook = [RIGHT, LEFT].map(|side| {
            obstacles.describe(side).unwrap_or_else(|| {
                format!("{} would match about {:.0}% of the {} rows", LAZY[side], 100.0 * cost(side).0, SIDES[side])
            })
        });
        Choice {
            strategy: best.filter(|&side| cost(side).0 < WORTHWHILE_SHARE).map_or(Strategy::Eager, |side| LAZY[side]),
            reason: format!("a sample has {}; {}", seen.join(" and "), outlook.join("; ")),
        }
    }
}

/// Picks about a thousand rows. It is odd, since keys that take turns often have an even period.
fn stride_for(batches: &[RecordBatch]) -> usize {
    (batches.iter().map(RecordBatch::num_rows).sum::<usize>() / 1_024) | 1
}

/// Each row whose number is a multiple of `stride`, when `before` rows have gone before these.
fn every_nth(batch: &RecordBatch, before: usize, stride: usize) -> Result<Option<RecordBatch>> {
    let rows = Vec::from_iter(((stride - before % stride) % stride..batch.num_rows()).step_by(stride));
    (!rows.is_empty()).then(|| pick(batch, &rows)).transpose()
}
