//! The tree of a `PATTERN (…)`.

use serde::{Deserialize, Serialize};

/// A pattern variable, numbered in order of first appearance.
pub(crate) type Variable = u16;

/// A regular expression over pattern variables, as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Pattern {
    Variable(Variable),
    Anchor(Anchor),
    /// With no terms, the empty pattern `()`.
    Sequence(Vec<Pattern>),
    Alternatives(Vec<Pattern>),
    Permute(Vec<Pattern>),
    Exclude(Box<Pattern>),
    Repeat(Box<Pattern>, Quantifier),
}

/// A term that takes no row, and holds only at some places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Anchor {
    /// `^`
    Start,
    /// `$`
    End,
    Timeout,
}

/// `{min,max}`, for which `*`, `+` and `?` are short. It prefers more rows if it is greedy, and otherwise fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Quantifier {
    pub min: u32,
    pub max: Option<u32>,
    pub greedy: bool,
}

impl Pattern {
    /// Whether `test` holds for this node or one below it.
    pub fn any(&self, test: &impl Fn(&Pattern) -> bool) -> bool {
        match self {
            _ if test(self) => true,
            Self::Variable(_) | Self::Anchor(_) => false,
            Self::Sequence(all) | Self::Alternatives(all) | Self::Permute(all) => all.iter().any(|term| term.any(test)),
            Self::Exclude(body) | Self::Repeat(body, _) => body.any(test),
        }
    }

    pub fn has_anchor(&self, anchor: Anchor) -> bool {
        self.any(&|node| *node == Self::Anchor(anchor))
    }

    /// Whether every match has a row of `variable`.
    pub fn always_has(&self, variable: Variable) -> bool {
        self.always_takes(&|own| own == variable)
    }

    /// Whether some loop can go round without taking a row.
    pub fn has_empty_loop(&self) -> bool {
        self.any(&|node| matches!(node, Self::Repeat(body, it) if it.max.is_none() && !body.always_takes(&|_| true)))
    }

    /// Whether every match has a row of some variable for which `is_wanted` holds.
    fn always_takes(&self, is_wanted: &impl Fn(Variable) -> bool) -> bool {
        match self {
            Self::Variable(variable) => is_wanted(*variable),
            Self::Anchor(_) => false,
            Self::Sequence(terms) | Self::Permute(terms) => terms.iter().any(|term| term.always_takes(is_wanted)),
            Self::Alternatives(terms) => terms.iter().all(|term| term.always_takes(is_wanted)),
            Self::Exclude(body) => body.always_takes(is_wanted),
            Self::Repeat(body, quantifier) => quantifier.min > 0 && body.always_takes(is_wanted),
        }
    }
}
