//! Finds the right side's matches in given spans: from the cache if it can, and else from the stream's rows.
//!
//! It gives each match once. What it has given is its asker's to keep, until that tells it otherwise.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;

use super::cache::{Known, Namespace, PatternIdentity, ResultCache};
use super::packed::{Matches, Packing};
use crate::error::{Error, Result};
use crate::kernels::keys::Key;
use crate::operator::buffers::Reorder;
use crate::operator::matcher::{MatchPlan, PACK_ROWS, RangeMatcher};
use crate::operator::runtime::{Resources, out_of_memory};
use crate::operator::spans::{KeySpans, Span};
use crate::operator::steps::Steps;
use crate::store::{History, Probe, Probes};
use crate::types::time::{END, Time};

/// A side that only filters and projects the rows of a stream, matches them, and filters and projects the matches.
#[derive(Debug)]
pub(crate) struct ProbePlan {
    /// The stream's columns that are read, and those that are the key.
    pub columns: Vec<String>,
    pub key_columns: Arc<[String]>,
    pub before: Steps,
    pub pattern: Arc<MatchPlan>,
    pub after: Steps,
    /// Up to where deadlines have passed.
    pub horizon: Time,
    /// `None` if its matches must not be shared.
    pub identity: Option<Arc<PatternIdentity>>,
}

/// What the probes of one run have cost.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ProbeCounts {
    pub rows_read: u64,
    pub rows_matched: u64,
    /// A probe is a hit if any of it was known, and a miss if any was not.
    pub hits: u64,
    pub misses: u64,
}

/// Looks up right matches for one run of a correlation, and remembers which spans it has given.
pub(crate) struct Prober {
    plan: Arc<ProbePlan>,
    packing: Packing,
    cache: Option<Arc<ResultCache>>,
    given: KeySpans,
    resources: Resources,
    pub(super) counts: ProbeCounts,
}

/// The attempts of a key that are wanted.
type Question<'a> = (&'a Key, Span);

impl Prober {
    pub fn new(plan: Arc<ProbePlan>, cache: Option<Arc<ResultCache>>, resources: &Resources) -> Result<Self> {
        let packing = Packing::new(plan.pattern.spec().output.fields())?;
        let (given, counts) = Default::default();
        Ok(Self { plan, packing, cache, given, resources: resources.clone(), counts })
    }

    pub fn plan(&self) -> &Arc<ProbePlan> {
        &self.plan
    }

    pub fn has_cache(&self) -> bool {
        self.cache.is_some()
    }

    pub(super) fn bytes(&self) -> usize {
        self.given.bytes()
    }

    pub(super) fn keys(&self) -> u64 {
        self.given.len() as u64
    }

    /// The matches that start before `time` are no longer kept.
    pub(super) fn forget_before(&mut self, time: Time) {
        self.given.forget_before(time);
    }

    /// The stamped matches that start in `wanted`, at or after `floor`, and are decided before their span ends.
    pub(super) fn probe(&mut self, history: &History, wanted: &KeySpans, floor: Time) -> Result<Vec<RecordBatch>> {
        let (mut found, final_before) = (self.packing.none(), history.final_before());
        let spans = || wanted.iter().flat_map(|(key, spans)| spans.all().iter().map(move |span| (key, span)));
        let until = |(key, span): (_, &Span), end: Time| {
            let span = Span { until: span.to.min(end), ..span.within(&(floor..end)) };
            (!span.is_empty()).then_some((key, span))
        };
        let shared = self.cache.as_ref().zip(self.plan.identity.as_ref());
        let namespace = shared.map(|(cache, identity)| cache.lock().namespace(identity, history.data_version()));
        self.answer(
            history,
            &spans().filter_map(|span| until(span, final_before)).collect_vec(),
            namespace,
            &mut found,
        )?;
        // Rows can still come among those that the watermark has not reached, so what is found there is not shared.
        let unsettled = spans().filter(|(_, span)| span.to > final_before).filter_map(|span| until(span, END));
        self.answer(history, &unsettled.collect_vec(), None, &mut found)?;
        self.plan.after.apply(&[self.packing.unpack(&found, &Vec::from_iter(0..found.len()))?])
    }

    fn answer(
        &mut self,
        history: &History,
        questions: &[Question<'_>],
        namespace: Option<Namespace>,
        found: &mut Matches,
    ) -> Result<()> {
        self.consult_cache(questions, namespace, found);
        let mut lead = 0;
        loop {
            let probes = self.next_probes(questions);
            if probes.is_empty() {
                return Ok(());
            }
            if self.plan.pattern.context_rows() > 0 {
                // How far back the rows before a probe lie is not known, so each try looks further.
                let mean_length = probes
                    .iter()
                    .map(|probe| probe.times.end.saturating_sub(probe.times.start) / probes.len() as i64)
                    .sum();
                lead = i64::max(lead, 1).saturating_mul(16).max(mean_length);
            }
            self.search(history, probes, lead, namespace, found)?;
        }
    }

    fn consult_cache(&mut self, questions: &[Question<'_>], namespace: Option<Namespace>, found: &mut Matches) {
        let Some(mut cache) = self.cache.as_ref().map(|cache| cache.lock()) else { return };
        let (mut hits, mut misses) = (0, 0);
        for &(key, wanted) in questions {
            for (gap, namespace) in self.given.get(key).gaps(wanted).into_iter().cartesian_product(namespace) {
                cache.read(namespace, key, &gap.starts(), |Known { spans, matches }| {
                    let spans = spans.near(&gap.starts()).iter().map(|span| span.within(&gap.starts()));
                    let is_news = spans.clone().any(|span| !self.given.get(key).gaps(span).is_empty());
                    if is_news {
                        let rows = (0..matches.len()).filter(|&row| gap.starts().contains(&matches.start(row)));
                        give(&mut self.given, key, spans, matches, rows, |row| self.packing.copy(matches, row, found));
                    }
                    is_news
                });
            }
            let given = self.given.get(key);
            hits += u64::from(!given.near(&wanted.starts()).is_empty());
            misses += u64::from(!given.gaps(wanted).is_empty());
        }
        (self.counts.hits, self.counts.misses) = (self.counts.hits + hits, self.counts.misses + misses);
        (cache.figures.hits, cache.figures.misses) = (cache.figures.hits + hits, cache.figures.misses + misses);
    }

    /// The rows to match next. Where what follows a gap is known, they end soon after it, and reach further only if
    /// an attempt was still open there.
    fn next_probes(&self, questions: &[Question<'_>]) -> Vec<Probe> {
        let probes = questions.iter().flat_map(|&(key, wanted)| {
            self.given.get(key).gaps(wanted).into_iter().map(move |gap| {
                let (length, tried) = (gap.to.saturating_sub(gap.from), gap.until.saturating_sub(gap.to).max(0));
                let end = gap.to.saturating_add(length / 4 + 1).saturating_add(tried.saturating_mul(8));
                Probe { key: key.clone(), times: gap.from..end.min(wanted.until) }
            })
        });
        let joined = probes.coalesce(|a, b| match a.key == b.key && b.times.start <= a.times.end {
            true => Ok(Probe { times: a.times.start..a.times.end.max(b.times.end), ..a }),
            false => Err((a, b)),
        });
        joined.collect()
    }

    /// Matches the rows of `asked`, with those of the `lead` before them for `PREV`.
    fn search(
        &mut self,
        history: &History,
        asked: Vec<Probe>,
        lead: i64,
        namespace: Option<Namespace>,
        found: &mut Matches,
    ) -> Result<()> {
        let plan = self.plan.clone();
        let led = asked
            .iter()
            .map(|Probe { key, times }| Probe { key: key.clone(), times: times.start.saturating_sub(lead)..times.end });
        let probes = Arc::new(Probes::new(plan.key_columns.clone(), plan.pattern.keys.clone(), led.collect()));
        let starts = asked.iter().map(|probe| probe.times.start);
        let mut matcher = RangeMatcher::new(&plan.pattern, &probes, starts, history.first_time(), &self.resources);
        let errors_before = self.resources.errors.count();
        let (matches, mut rows_by_probe) = self.match_rows(history, &probes, &mut matcher)?;
        self.counts.rows_matched += matcher.rows_in();

        // Another query must not be given matches for which a row has been left out.
        let namespace = namespace.filter(|_| self.resources.errors.count() == errors_before);
        let mut cache = self.cache.as_ref().zip(namespace).map(|(cache, namespace)| (cache.lock(), namespace));
        for (number, (Probe { key, times: Range { start, end } }, rows)) in
            asked.iter().zip(&mut rows_by_probe).enumerate()
        {
            let Some(over) = matcher.over_before(number) else { continue };
            let spans = [Span::whole(*start..over), Span { from: over, to: *end, until: *end }];
            rows.sort_by_key(|&row| (matches.start(row), matches.ordinal(row)));
            give(&mut self.given, key, spans, &matches, rows.iter().copied(), |row| {
                self.packing.copy(&matches, row, found)
            });
            if let Some((cache, namespace)) = &mut cache {
                cache.add(*namespace, key, &spans, &self.packing, &matches, rows);
            }
        }
        Ok(())
    }

    /// Returns the matches that are not empty, and which of them each probe has.
    fn match_rows(
        &mut self,
        history: &History,
        probes: &Arc<Probes>,
        matcher: &mut RangeMatcher<'_>,
    ) -> Result<(Matches, Vec<Vec<u64>>)> {
        let (plan, spec, memory) = (&self.plan, self.plan.pattern.spec(), self.resources.reserve("correlation"));
        let mut reorder = (spec.order_by.len() > 1).then(|| Reorder::new(&spec.input, &spec.order_by)).transpose()?;
        let (mut matches, mut rows_by_probe) = (self.packing.none(), vec![Vec::new(); probes.all().len()]);
        let mut scan = history.probe(&plan.columns, probes)?;
        loop {
            self.resources.interrupt.check()?;
            let (chunks, is_last) = scan.next_round(8 * PACK_ROWS, self.resources.round_bytes())?;
            self.counts.rows_read += chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
            let reached = chunks.last().filter(|_| !is_last).map(|chunk| chunk.last_key().time);
            let mut rows = plan.before.apply(&chunks.into_iter().map(|chunk| chunk.rows).collect_vec())?;
            if let Some(reorder) = &mut reorder {
                rows.into_iter().try_for_each(|batch| reorder.add(batch))?;
                rows = Vec::from_iter(reorder.release(reached, usize::MAX)?);
            }
            for (stamped, counts) in matcher.push(&rows, is_last.then_some(plan.horizon))? {
                let packed = self.packing.pack(&stamped)?;
                let probe_of_row = counts.into_iter().flat_map(|(probe, count)| std::iter::repeat_n(probe, count));
                for (row, probe) in (0..).zip(probe_of_row).filter(|(row, _)| packed.start(*row) != END) {
                    rows_by_probe[probe].push(matches.len());
                    self.packing.copy(&packed, row, &mut matches);
                }
            }
            // They will be copied once more, and then to the precedents.
            memory.try_resize(2 * matches.bytes()).map_err(|_| too_many_matches())?;
            if is_last {
                return Ok((matches, rows_by_probe));
            }
        }
    }
}

/// `rows` are all the matches that the key has in `spans`. Those that have not been given yet go to `receive`.
fn give(
    given: &mut KeySpans,
    key: &[u8],
    spans: impl IntoIterator<Item = Span>,
    matches: &Matches,
    rows: impl Iterator<Item = u64>,
    receive: impl FnMut(u64),
) {
    let known = given.get(key);
    rows.filter(|&row| !known.has(matches.start(row), matches.decided(row))).for_each(receive);
    spans.into_iter().for_each(|span| given.add(key, span));
}

pub(super) fn too_many_matches() -> Error {
    out_of_memory("the correlation", "Shorten the RECENCY, GROUP BY the left side, make the patterns rarer")
}
