//! Compiles patterns, keeps the latest ones, and finds their matches.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use regex_automata::nfa::thompson::{self, pikevm, pikevm::PikeVM};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input, MatchKind, meta};

use super::options::{Options, too_complex};
use super::parser::{Pattern, parse};
use crate::error::Result;

/// How many compiled patterns each thread keeps. The cache outlives a call, because the pattern engines call a kernel
/// for one row at a time.
const CACHED_PATTERNS: usize = 32;
/// The most memory that the patterns of a thread keep, besides the latest one.
const CACHED_BYTES: usize = 16 << 20;
const MAX_AUTOMATON_BYTES: usize = 10 << 20;

/// A pattern that is ready to match.
pub(super) struct Regex {
    source: String,
    options: Options,
    pub engine: meta::Regex,
    end_finder: Option<EndFinder>,
    /// The index in the automaton of each capturing group of the pattern.
    pub groups: Vec<usize>,
    parents: Vec<usize>,
}

/// Finds the longest or the shortest match from a given start, which the main engine cannot.
struct EndFinder {
    engine: PikeVM,
    cache: RefCell<pikevm::Cache>,
    prefers_longest: bool,
}

impl Regex {
    /// Compiles a pattern unless this thread has used it lately.
    pub fn cached(pattern: &str, options: Options) -> Result<Rc<Self>> {
        thread_local!(static LATEST_FIRST: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) });
        LATEST_FIRST.with_borrow_mut(|cache| {
            match cache.iter().position(|known| known.options == options && known.source == pattern) {
                Some(index) => cache[..=index].rotate_right(1),
                None => {
                    let mut bytes = 0;
                    cache.truncate(CACHED_PATTERNS - 1);
                    cache.retain(|known| {
                        bytes += known.engine.memory_usage();
                        bytes <= CACHED_BYTES
                    });
                    cache.insert(0, Rc::new(Self::compile(pattern, options)?));
                }
            }
            Ok(cache[0].clone())
        })
    }

    fn compile(source: &str, options: Options) -> Result<Self> {
        let Pattern { tree, groups, parents, prefers_longest } = parse(source, options)?;
        let config = meta::Config::new().nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
        let engine = meta::Builder::new().configure(config).build_from_hir(&tree).map_err(|_| too_complex())?;
        let end_finder = prefers_longest.map(|prefers_longest| -> Result<_> {
            let automaton = thompson::Compiler::new().build_from_hir(&tree).map_err(|_| too_complex())?;
            let config = pikevm::Config::new().match_kind(MatchKind::All);
            let engine = PikeVM::builder().configure(config).build_from_nfa(automaton).map_err(|_| too_complex())?;
            Ok(EndFinder { cache: RefCell::new(engine.create_cache()), engine, prefers_longest })
        });
        Ok(Self { source: source.into(), options, engine, end_finder: end_finder.transpose()?, groups, parents })
    }

    /// Returns the matches that begin at the byte `start` or later. Finding their groups takes more time.
    ///
    /// Unlike in the library's own iterators, an empty match can directly follow another match.
    pub fn matches<'a>(&'a self, text: &'a str, start: usize, with_groups: bool) -> impl Iterator<Item = Match<'a>> {
        let mut next_start = Some(start).filter(|&start| start <= text.len());
        std::iter::from_fn(move || {
            let found = self.find(text, next_start.take()?, with_groups)?;
            next_start = match found.whole.is_empty() {
                true => text[found.whole.end..].chars().next().map(|next| found.whole.end + next.len_utf8()),
                false => Some(found.whole.end),
            };
            Some(found)
        })
    }

    fn find(&self, text: &str, start: usize, with_groups: bool) -> Option<Match<'_>> {
        let input = Input::new(text).range(start..);
        let captures = match &self.end_finder {
            Some(EndFinder { engine, cache, prefers_longest }) => {
                let (start, mut captures) = (self.engine.search(&input)?.start(), engine.create_captures());
                let input = input.range(start..).anchored(Anchored::Yes).earliest(!prefers_longest);
                engine.search(&mut cache.borrow_mut(), &input, &mut captures);
                captures
            }
            None if with_groups && !self.groups.is_empty() => {
                let mut captures = self.engine.create_captures();
                self.engine.search_captures(&input, &mut captures);
                captures
            }
            None => return Some(Match { regex: self, whole: self.engine.search(&input)?.range(), captures: None }),
        };
        Some(Match { regex: self, whole: captures.get_match()?.range(), captures: Some(captures) })
    }
}

/// The bytes of a text that a pattern and its groups matched.
pub(super) struct Match<'a> {
    regex: &'a Regex,
    pub whole: Range<usize>,
    captures: Option<Captures>,
}

impl Match<'_> {
    /// Groups count from 1, and 0 is the whole match. `None` if the group matched nothing or does not exist.
    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        number.checked_sub(1).map_or(Some(self.whole.clone()), |index| self.captured(*self.regex.groups.get(index)?))
    }

    /// Like [`Self::group`], but the whole match is also the first group of a pattern that has none.
    pub fn group_or_whole(&self, number: usize) -> Option<Range<usize>> {
        self.group(if number == 1 && self.regex.groups.is_empty() { 0 } else { number })
    }

    /// Returns what a group captured. The library keeps a capture from an earlier repetition of the parent group, and
    /// PostgreSQL does not, so such a capture is ignored.
    fn captured(&self, index: usize) -> Option<Range<usize>> {
        let span = self.captures.as_ref()?.get_group(index)?;
        (index == 0 || self.captured(self.regex.parents[index])?.start <= span.start).then(|| span.range())
    }
}
