//! Parses a pattern to the syntax tree of `regex-syntax`.
//!
//! That library's own parser would read many patterns differently, such as `[a&&b]`, `a{,2}` and `\x414`.

use regex_syntax::hir::{Capture, Class, Hir, HirKind, Repetition};

use super::lexer::{Lexer, Quantifier};
use super::options::{Options, invalid, too_complex, unsupported};
use crate::error::Result;

/// The most groups inside each other. The library's compiler recurses on the tree.
const MAX_DEPTH: usize = 40;
/// The most characters and ranges of characters that a tree can have.
const MAX_SIZE: usize = 1 << 18;

/// A parsed pattern, with what it takes to give its groups PostgreSQL's meaning.
pub(super) struct Pattern {
    pub tree: Hir,
    /// The index in the tree of each capturing group of the pattern.
    pub groups: Vec<usize>,
    /// For each index in the tree, that of the group around it. The whole match has the index 0.
    pub parents: Vec<usize>,
    /// For a pattern that has both greedy and lazy parts, whether the whole match is the longest or the shortest.
    /// PostgreSQL leaves that to the first of those parts.
    pub prefers_longest: Option<bool>,
}

pub(super) fn parse(pattern: &str, mut options: Options) -> Result<Pattern> {
    if pattern.len() > MAX_SIZE {
        return Err(too_complex());
    }
    let lexer = Lexer { rest: options.read_prefix(pattern)?, options };
    let mut parser =
        Parser { lexer, groups: Vec::new(), parents: vec![0], size: 0, has_greedy: false, has_lazy: false };
    let whole = match options.is_literal {
        true => Part::plain(Hir::concat(parser.lexer.rest.chars().map(|next| parser.lexer.literal(next)).collect())),
        false => parser.alternation(0, 0)?,
    };
    let prefers_longest = whole.is_greedy.filter(|_| parser.has_greedy && parser.has_lazy);
    Ok(Pattern { tree: whole.tree, groups: parser.groups, parents: parser.parents, prefers_longest })
}

/// A part of a pattern.
struct Part {
    tree: Hir,
    /// `None` if nothing in the part prefers a longer or a shorter match.
    is_greedy: Option<bool>,
}

impl Part {
    fn plain(tree: Hir) -> Self {
        Self { tree, is_greedy: None }
    }
}

/// A recursive-descent parser of one pattern.
struct Parser<'p> {
    lexer: Lexer<'p>,
    groups: Vec<usize>,
    parents: Vec<usize>,
    size: usize,
    has_greedy: bool,
    has_lazy: bool,
}

impl Parser<'_> {
    /// Reads the contents of the group that has the index `group`, with its closing parenthesis.
    fn alternation(&mut self, group: usize, depth: usize) -> Result<Part> {
        let mut branches = vec![self.branch(group, depth)?];
        while self.lexer.eat("|") {
            branches.push(self.branch(group, depth)?);
            self.has_greedy = true;
        }
        if self.lexer.eat(")") != (depth > 0) {
            return Err(invalid("parentheses () not balanced"));
        }
        let is_greedy = if let [only] = &branches[..] { only.is_greedy } else { Some(true) };
        Ok(Part { tree: Hir::alternation(branches.into_iter().map(|branch| branch.tree).collect()), is_greedy })
    }

    fn branch(&mut self, group: usize, depth: usize) -> Result<Part> {
        let (mut trees, mut is_greedy) = (Vec::new(), None);
        loop {
            if self.lexer.quantifier()?.is_some() {
                return Err(invalid("quantifier operand invalid"));
            }
            if self.lexer.rest.is_empty() || self.lexer.rest.starts_with(['|', ')']) {
                return Ok(Part { tree: Hir::concat(trees), is_greedy });
            }
            let part = match self.lexer.assertion() {
                Some(look) => Part::plain(Hir::look(look)),
                None => self.quantified(group, depth)?,
            };
            is_greedy = is_greedy.or(part.is_greedy);
            trees.push(part.tree);
        }
    }

    fn quantified(&mut self, group: usize, depth: usize) -> Result<Part> {
        let size_before = self.size;
        let atom = if self.lexer.eat("(") { self.group(group, depth + 1)? } else { self.character()? };
        let Some(Quantifier { min, max, is_greedy }) = self.lexer.quantifier()? else { return Ok(atom) };
        self.has_greedy |= is_greedy == Some(true);
        self.has_lazy |= is_greedy == Some(false);
        let is_greedy = is_greedy.or(atom.is_greedy).filter(|_| max != Some(0));
        let greedy = is_greedy.unwrap_or(true);
        let repeat = |min, max, tree| Hir::repetition(Repetition { min, max, greedy, sub: Box::new(tree) });
        let tree = match (min, max) {
            // `{1,1}` and `{1,1}?` serve only to overrule the preference of their operand.
            (1, Some(1)) if is_greedy != atom.is_greedy && !has_inner_groups(&atom.tree) => {
                rebuild(&atom.tree, true, is_greedy)
            }
            (0, _) | (1, Some(1)) => repeat(min, max, atom.tree),
            _ if atom.tree.properties().explicit_captures_len() == 0 => repeat(min, max, atom.tree),
            // In PostgreSQL the repetitions before the last have the first choice, and only the last one captures.
            _ => {
                self.grow(self.size - size_before)?;
                let earlier = rebuild(&atom.tree, false, is_greedy.filter(|_| is_greedy != atom.is_greedy));
                Hir::concat(vec![repeat(min - 1, max.map(|max| max - 1), earlier), atom.tree])
            }
        };
        Ok(Part { tree, is_greedy })
    }

    fn character(&mut self) -> Result<Part> {
        let tree = self.lexer.character(self.groups.len())?;
        self.grow(if let HirKind::Class(Class::Unicode(class)) = tree.kind() { class.ranges().len() } else { 1 })?;
        Ok(Part::plain(tree))
    }

    /// Reads a group after its opening parenthesis.
    fn group(&mut self, parent: usize, depth: usize) -> Result<Part> {
        if ["?=", "?!", "?<=", "?<!"].into_iter().any(|opening| self.lexer.eat(opening)) {
            return Err(unsupported("lookahead and lookbehind constraints"));
        }
        if depth > MAX_DEPTH {
            return Err(too_complex());
        }
        self.grow(1)?;
        let (index, groups_before) = (self.parents.len(), self.groups.len());
        self.parents.push(parent);
        self.groups.extend((!self.lexer.eat("?:")).then_some(index));
        let mut part = self.alternation(index, depth)?;
        // A group around a capturing one captures too, to show whether that took part in the last repetition.
        if self.groups.len() > groups_before {
            part.tree = Hir::capture(Capture { index: index as u32, name: None, sub: Box::new(part.tree) });
        }
        Ok(part)
    }

    fn grow(&mut self, size: usize) -> Result<()> {
        self.size += size;
        if self.size > MAX_SIZE { Err(too_complex()) } else { Ok(()) }
    }
}

/// Whether a tree has a group that captures only a part of it.
fn has_inner_groups(tree: &Hir) -> bool {
    match tree.kind() {
        HirKind::Capture(group) => has_inner_groups(&group.sub),
        _ => tree.properties().explicit_captures_len() > 0,
    }
}

/// Copies a tree with or without its captures. If `is_greedy` is given, it replaces that of each repetition.
fn rebuild(tree: &Hir, captures: bool, is_greedy: Option<bool>) -> Hir {
    let copy = |tree: &Hir| rebuild(tree, captures, is_greedy);
    match tree.kind() {
        HirKind::Capture(group) if captures => {
            Hir::capture(Capture { index: group.index, name: None, sub: Box::new(copy(&group.sub)) })
        }
        HirKind::Capture(group) => copy(&group.sub),
        HirKind::Repetition(old) => {
            Hir::repetition(Repetition { greedy: is_greedy.unwrap_or(old.greedy), ..old.with(copy(&old.sub)) })
        }
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(copy).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.iter().map(copy).collect()),
        _ => tree.clone(),
    }
}
