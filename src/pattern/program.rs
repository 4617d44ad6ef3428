//! Compiles a pattern to the instructions of an automaton whose branches are in preference order.

use itertools::Itertools;

use super::syntax::{Anchor, Pattern, Quantifier, Variable};
use crate::error::{Code, Result};

/// Bounds and `PERMUTE` are written out in full, so a short pattern can be a long program.
const MAX_SIZE: usize = 500_000;

/// What a match calls one of its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub variable: Variable,
    /// Inside `{- -}`.
    pub excluded: bool,
}

/// The place of an instruction in its program.
pub(crate) type Pc = u32;

/// One state of the automaton. Unless it says otherwise, the next instruction follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Instruction {
    /// Takes the next row, if it meets the variable's condition.
    Take(Label),
    /// Tries the first branch, then the second.
    Split(Pc, Pc),
    Jump(Pc),
    Assert(Anchor),
    Accept,
}

/// A pattern compiled to a Thompson automaton, which starts at instruction 0 and ends with its only `Accept`.
///
/// The branches of a `Split` are in order of preference, so the first path that accepts is the match of the standard.
/// Only the `Split` at the end of a loop leads backwards.
#[derive(Debug)]
pub(crate) struct Program {
    pub(super) instructions: Vec<Instruction>,
    pub(super) has_empty_loop: bool,
}

impl Program {
    pub fn compile(pattern: &Pattern) -> Result<Self> {
        let mut compiler = Compiler::default();
        compiler.emit(pattern, false)?;
        compiler.push(Instruction::Accept);
        Ok(Self { instructions: compiler.instructions, has_empty_loop: pattern.has_empty_loop() })
    }

    #[inline]
    pub(super) fn at(&self, pc: Pc) -> Instruction {
        self.instructions[pc as usize]
    }

    pub(super) fn bytes(&self) -> usize {
        self.instructions.capacity() * size_of::<Instruction>()
    }

    /// The instructions that can follow the one at `pc`.
    pub(super) fn successors(&self, pc: Pc) -> impl Iterator<Item = Pc> {
        let next = match self.at(pc) {
            Instruction::Take(_) | Instruction::Assert(_) => [Some(pc + 1), None],
            Instruction::Split(first, second) => [Some(first), Some(second)],
            Instruction::Jump(target) => [Some(target), None],
            Instruction::Accept => [None, None],
        };
        next.into_iter().flatten()
    }

    /// By instruction: the fewest rows that a match can have before it.
    fn depths(&self) -> Vec<u64> {
        let mut depths = vec![u64::MAX; self.instructions.len()];
        depths[0] = 0;
        // One pass will do, since going back round a loop only adds rows.
        for pc in 0..self.instructions.len() as Pc {
            let depth = depths[pc as usize].saturating_add(matches!(self.at(pc), Instruction::Take(_)).into());
            self.successors(pc).for_each(|next| depths[next as usize] = depth.min(depths[next as usize]));
        }
        depths
    }

    /// By variable: the fewest rows that a match can have before one of its rows.
    pub fn least_depths(&self, variables: usize) -> Vec<u64> {
        let mut least = vec![u64::MAX; variables];
        for (instruction, depth) in self.instructions.iter().zip(self.depths()) {
            if let Instruction::Take(label) = instruction {
                least[usize::from(label.variable)] = depth.min(least[usize::from(label.variable)]);
            }
        }
        least
    }

    /// The fewest rows that a match can have.
    pub(super) fn least_rows(&self) -> u64 {
        self.depths().pop().unwrap_or(0)
    }

    /// The automaton on one line, for `EXPLAIN`.
    pub fn describe(&self, names: &[String]) -> String {
        const SHOWN: usize = 60;
        let shown = self.instructions.iter().take(SHOWN).enumerate().map(|(pc, instruction)| match instruction {
            Instruction::Take(label) => format!("{pc}: take {}", names[usize::from(label.variable)]),
            Instruction::Split(first, second) => format!("{pc}: try {first} else {second}"),
            Instruction::Jump(target) => format!("{pc}: go to {target}"),
            Instruction::Assert(Anchor::Start) => format!("{pc}: at start"),
            Instruction::Assert(Anchor::End) => format!("{pc}: at end"),
            Instruction::Assert(Anchor::Timeout) => format!("{pc}: timeout"),
            Instruction::Accept => format!("{pc}: accept"),
        });
        let hidden = self.instructions.len().saturating_sub(SHOWN);
        shown.chain((hidden > 0).then(|| format!("and {hidden} more"))).join("; ")
    }
}

#[derive(Default)]
struct Compiler {
    instructions: Vec<Instruction>,
    /// Terms written out so far. Empty ones add no instruction, but must not loop for ever either.
    terms: usize,
}

impl Compiler {
    fn here(&self) -> Pc {
        self.instructions.len() as Pc
    }

    fn push(&mut self, instruction: Instruction) -> Pc {
        self.instructions.push(instruction);
        self.here() - 1
    }

    /// Leaves room for a branch whose target is not known yet.
    fn reserve(&mut self) -> Pc {
        self.push(Instruction::Accept)
    }

    fn emit(&mut self, pattern: &Pattern, excluded: bool) -> Result<()> {
        self.terms += 1;
        if self.terms > MAX_SIZE {
            return Err(Code::LimitExceeded
                .error(format!("the pattern is too large: written out, it has over {MAX_SIZE} terms"))
                .with_hint("PERMUTE fewer terms, or replace a large bound by + and a condition on count(*)."));
        }
        match pattern {
            Pattern::Variable(variable) => _ = self.push(Instruction::Take(Label { variable: *variable, excluded })),
            Pattern::Anchor(anchor) => _ = self.push(Instruction::Assert(*anchor)),
            Pattern::Sequence(terms) => terms.iter().try_for_each(|term| self.emit(term, excluded))?,
            Pattern::Alternatives(terms) => self.alternatives(terms.iter().map(|term| vec![term]), excluded)?,
            // Sharing the orders' prefixes would be shorter, but would change which mapping is preferred.
            Pattern::Permute(terms) => self.alternatives(terms.iter().permutations(terms.len()), excluded)?,
            Pattern::Exclude(body) => self.emit(body, true)?,
            Pattern::Repeat(body, quantifier) => self.repeat(body, *quantifier, excluded)?,
        }
        Ok(())
    }

    fn alternatives<'a>(&mut self, sequences: impl Iterator<Item = Vec<&'a Pattern>>, excluded: bool) -> Result<()> {
        let mut sequences = sequences.peekable();
        let mut exits = Vec::new();
        while let Some(sequence) = sequences.next() {
            let split = sequences.peek().is_some().then(|| self.reserve());
            sequence.into_iter().try_for_each(|term| self.emit(term, excluded))?;
            if let Some(split) = split {
                exits.push(self.reserve());
                self.instructions[split as usize] = Instruction::Split(split + 1, self.here());
            }
        }
        for exit in exits {
            self.instructions[exit as usize] = Instruction::Jump(self.here());
        }
        Ok(())
    }

    fn repeat(&mut self, body: &Pattern, Quantifier { min, max, greedy }: Quantifier, excluded: bool) -> Result<()> {
        let choose = |more, done| if greedy { Instruction::Split(more, done) } else { Instruction::Split(done, more) };
        let mut optional = Vec::new();
        let mut last_copy = self.here();
        for copy in 0..max.unwrap_or(min.max(1)) {
            if copy >= min {
                optional.push(self.reserve());
            }
            last_copy = self.here();
            self.emit(body, excluded)?;
        }
        // The loop's test follows its body, so an iteration that takes no row leaves the loop.
        if max.is_none() {
            self.push(choose(last_copy, self.here() + 1));
        }
        for split in optional {
            self.instructions[split as usize] = choose(split + 1, self.here());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::fixtures::pattern;

    fn listing(pattern: &Pattern) -> String {
        Program::compile(pattern).unwrap().describe(&["A", "B", "C"].map(String::from))
    }

    #[test]
    fn the_preferred_branch_comes_first() {
        assert_eq!(listing(&pattern("A+")), "0: take A; 1: try 0 else 2; 2: accept");
        assert_eq!(listing(&pattern("A*?")), "0: try 3 else 1; 1: take A; 2: try 3 else 1; 3: accept");
        assert_eq!(listing(&pattern("A | B")), "0: try 1 else 3; 1: take A; 2: go to 4; 3: take B; 4: accept");
    }

    #[test]
    fn bounds_and_permutations_are_written_out() {
        let bounded = Pattern::Repeat(Box::new(pattern("A")), Quantifier { min: 2, max: Some(3), greedy: true });
        assert_eq!(listing(&bounded), "0: take A; 1: take A; 2: try 3 else 4; 3: take A; 4: accept");
        assert_eq!(listing(&Pattern::Permute(vec![pattern("A"), pattern("B")])), listing(&pattern("A B | B A")));
    }

    #[test]
    fn depths_are_those_of_the_shortest_paths() {
        let program = Program::compile(&pattern("A+ B* (A A | C)")).unwrap();
        assert_eq!((program.least_depths(3), program.least_rows()), (vec![0, 1, 1], 2));
    }
}
