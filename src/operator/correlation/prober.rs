//! Finds the right side's matches in given spans: from the cache if it can, and else from the stream's rows.
//!
//! It gives each match once. What it has given is its asker's to keep, until that tells it otherwise.

use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;

use super::adaptive::Effort;
use super::cache::{Entry, Namespace, PatternIdentity, ResultCache};
use super::packed::{Matches, Packing};
use crate::error::{Error, Place, Result};
use crate::kernels::keys::Key;
use crate::operator::buffers::Reorder;
use crate::operator::matcher::{MatchPlan, PACK_ROWS, RangeMatcher};
use crate::operator::runtime::{Handoff, Resources, SourceView, out_of_memory};
use crate::operator::spans::{KeySpans, Span};
use crate::operator::steps::Steps;
use crate::store::{History, Probe, Probes, Scan};
use crate::types::time::{END, MIN_TIME, Time};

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
    /// That of the pattern, for the errors of a one-time query.
    pub place: Option<Place>,
    /// `None` if its matches must not be shared.
    pub identity: Option<Arc<PatternIdentity>>,
}

/// A [`ProbePlan`], and where its stream is shown.
pub(crate) type ProbedSide = (Arc<ProbePlan>, Handoff<SourceView>);

/// Looks up right matches for one run of a correlation, and remembers which spans it has given.
pub(super) struct Prober {
    pub plan: Arc<ProbePlan>,
    /// The stream that it reads.
    pub source: Handoff<SourceView>,
    /// It gives no match that starts before this, so its asker must never drop those.
    pub floor: Time,
    pub given: KeySpans,
    pub cache: Option<Arc<ResultCache>>,
    pub effort: Effort,
    packing: Packing,
    resources: Resources,
}

/// The attempts of a key that are wanted.
type Question<'a> = (&'a Key, Span);

/// One call of [`Prober::probe`].
struct Inquiry {
    history: History,
    /// Present while what is found may come from the cache, and go to it.
    namespace: Option<Namespace>,
    found: Matches,
}

impl Prober {
    pub fn new((plan, source): ProbedSide, uses_cache: bool, resources: &Resources) -> Result<Self> {
        let packing = Packing::new(plan.pattern.spec().output.fields())?;
        let (cache, (given, effort)) = (resources.extension().filter(|_| uses_cache), Default::default());
        Ok(Self { plan, source, floor: MIN_TIME, given, cache, effort, packing, resources: resources.clone() })
    }

    /// The stamped matches that start in `wanted`, at or after the floor, and are decided before their span ends.
    pub fn probe(&mut self, wanted: &KeySpans) -> Result<Vec<RecordBatch>> {
        let history = SourceView::in_slot(&self.source)?.history;
        let (floor, final_before) = (self.floor, history.final_before());
        let spans = || wanted.iter().flat_map(|(key, spans)| spans.all().iter().map(move |span| (key, span)));
        let until = |(key, span): (_, &Span), end: Time| {
            let span = Span { until: span.to.min(end), ..span.within(&(floor..end)) };
            (!span.is_empty()).then_some((key, span))
        };
        let shared = self.cache.as_ref().zip(self.plan.identity.as_ref());
        let namespace = shared.map(|(cache, identity)| cache.lock().namespace(identity, history.data_version()));
        let mut inquiry = Inquiry { history, namespace, found: self.packing.none() };
        self.answer(&spans().filter_map(|span| until(span, final_before)).collect_vec(), &mut inquiry)?;
        // Rows can still come among those that the watermark has not reached, so what is found there is not shared.
        inquiry.namespace = None;
        let unsettled = spans().filter(|(_, span)| span.to > final_before).filter_map(|span| until(span, END));
        self.answer(&unsettled.collect_vec(), &mut inquiry)?;
        self.plan.after.apply(&[self.packing.unpack(&inquiry.found, &Vec::from_iter(0..inquiry.found.len()))?])
    }

    fn answer(&mut self, questions: &[Question<'_>], inquiry: &mut Inquiry) -> Result<()> {
        self.consult_cache(questions, inquiry);
        let mut lead = 0;
        while let probes @ [_, ..] = &self.next_probes(questions)[..] {
            if self.plan.pattern.context_rows() > 0 {
                // How far back the rows before a probe lie is not known, so each try looks further.
                let lengths = probes.iter().map(|probe| probe.times.end.saturating_sub(probe.times.start));
                let mean_length = lengths.map(|length| length / probes.len() as i64).sum();
                lead = i64::max(lead, 1).saturating_mul(16).max(mean_length);
            }
            self.search(probes, lead, inquiry)?;
        }
        Ok(())
    }

    fn consult_cache(&mut self, questions: &[Question<'_>], Inquiry { namespace, found, .. }: &mut Inquiry) {
        let Some(mut cache) = self.cache.as_ref().map(|cache| cache.lock()) else { return };
        let (mut hits, mut misses) = (0, 0);
        for &(key, wanted) in questions {
            for (gap, namespace) in self.given.get(key).gaps(wanted).into_iter().cartesian_product(*namespace) {
                cache.read(&(namespace, key.clone()), &gap.starts(), |Entry { spans, matches, .. }| {
                    let spans = spans.near(&gap.starts()).iter().map(|span| span.within(&gap.starts()));
                    let is_news = spans.clone().any(|span| !self.given.get(key).gaps(span).is_empty());
                    if is_news {
                        let rows = (0..matches.len()).filter(|&row| gap.starts().contains(&matches.start(row)));
                        self.packing.copy_new(matches, rows, self.given.get(key), found);
                        spans.for_each(|span| self.given.add(key, span));
                    }
                    is_news
                });
            }
            let given = self.given.get(key);
            hits += u64::from(!given.near(&wanted.starts()).is_empty());
            misses += u64::from(!given.gaps(wanted).is_empty());
        }
        (self.effort.hits, self.effort.misses) = (self.effort.hits + hits, self.effort.misses + misses);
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
    fn search(&mut self, asked: &[Probe], lead: i64, inquiry: &mut Inquiry) -> Result<()> {
        let (plan, Inquiry { history, namespace, found }) = (self.plan.clone(), inquiry);
        let mut led = asked.to_vec();
        led.iter_mut().for_each(|probe| probe.times.start = probe.times.start.saturating_sub(lead));
        let probes = Arc::new(Probes::new(plan.key_columns.clone(), plan.pattern.keys.clone(), led));
        let starts = asked.iter().map(|probe| probe.times.start);
        let mut matcher = RangeMatcher::new(&plan.pattern, &probes, starts, history.first_time(), &self.resources);
        let (errors_before, mut by_probe) = (self.resources.errors.count(), vec![Vec::new(); probes.all().len()]);
        let matches = self.find(history.probe(&plan.columns, &probes)?, &mut matcher, &mut by_probe)?;
        self.effort.matched += matcher.rows_in();

        // Another query must not be given matches for which a row has been left out.
        let namespace = namespace.filter(|_| self.resources.errors.count() == errors_before);
        let mut cache = self.cache.as_ref().zip(namespace).map(|(cache, namespace)| (cache.lock(), namespace));
        for (number, (Probe { key, times }, rows)) in asked.iter().zip(&mut by_probe).enumerate() {
            let Some(over) = matcher.over_before(number) else { continue };
            let spans = [Span::whole(times.start..over), Span { from: over, to: times.end, until: times.end }];
            rows.sort_by_key(|&row| (matches.start(row), matches.ordinal(row)));
            self.packing.copy_new(&matches, rows.iter().copied(), self.given.get(key), found);
            spans.into_iter().for_each(|span| self.given.add(key, span));
            if let Some((cache, namespace)) = &mut cache {
                cache.add(&(*namespace, key.clone()), &spans, &self.packing, &matches, rows);
            }
        }
        Ok(())
    }

    /// The next rows of `scan` as the pattern's input, and the time that it has reached unless they are the last.
    pub fn next_round(&mut self, scan: &mut Scan) -> Result<(Vec<RecordBatch>, Option<Time>)> {
        let (chunks, is_last) = scan.next_round(8 * PACK_ROWS, self.resources.round_bytes())?;
        self.effort.read += chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
        let reached = chunks.last().filter(|_| !is_last).map(|chunk| chunk.last_key().time);
        Ok((self.plan.before.apply(&chunks.into_iter().map(|chunk| chunk.rows).collect_vec())?, reached))
    }

    /// Returns the matches in `scan` that are not empty, and lists in `by_probe` which of them each probe has.
    fn find(&mut self, mut scan: Scan, matcher: &mut RangeMatcher<'_>, by_probe: &mut [Vec<u64>]) -> Result<Matches> {
        let (spec, memory) = (self.plan.pattern.spec(), self.resources.reserve("correlation"));
        let mut reorder = (spec.order_by.len() > 1).then(|| Reorder::new(&spec.input, &spec.order_by)).transpose()?;
        let mut matches = self.packing.none();
        loop {
            self.resources.interrupt.check()?;
            let (mut rows, reached) = self.next_round(&mut scan)?;
            if let Some(reorder) = &mut reorder {
                rows.into_iter().try_for_each(|batch| reorder.add(batch))?;
                rows = Vec::from_iter(reorder.release(reached, usize::MAX)?);
            }
            for (stamped, counts) in matcher.push(&rows, reached.is_none().then_some(self.plan.horizon))? {
                let packed = self.packing.pack(&stamped)?;
                let probe_of_row = counts.into_iter().flat_map(|(probe, count)| std::iter::repeat_n(probe, count));
                for (row, probe) in (0..).zip(probe_of_row).filter(|(row, _)| packed.start(*row) != END) {
                    by_probe[probe].push(matches.len());
                    self.packing.copy(&packed, row, &mut matches);
                }
            }
            // They will be copied once more, and then to the precedents.
            memory.try_resize(2 * matches.bytes()).map_err(|_| too_many_matches())?;
            if reached.is_none() {
                return Ok(matches);
            }
        }
    }
}

pub(super) fn too_many_matches() -> Error {
    out_of_memory("the correlation", "Shorten the RECENCY, GROUP BY the left side, make the patterns rarer")
}
