//! The flags of the `regexp_` functions, which a pattern can also begin with, as in `(?i)`.

use crate::error::{Code, Error, Result};

/// How a pattern is read and matched. By default a newline is a character like any other.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub ignores_case: bool,
    /// Whether `.` and a negated class leave out the newline.
    pub stops_at_newline: bool,
    /// Whether `^` and `$` match at the ends of each line.
    pub anchors_lines: bool,
    /// Whether white space and comments in the pattern are skipped.
    pub is_expanded: bool,
    /// Whether the pattern is plain text.
    pub is_literal: bool,
}

impl Options {
    /// Returns the options, and whether the flags have `g`, which asks for all matches.
    pub fn of_flags(flags: &str) -> Result<(Self, bool)> {
        let mut options = Self::default();
        for flag in flags.chars().filter(|&flag| flag != 'g') {
            options
                .set(flag, || Code::InvalidParameter.error(format!("invalid regular expression option: \"{flag}\"")))?;
        }
        if options.is_literal && (options.is_expanded || options.stops_at_newline || options.anchors_lines) {
            return Err(invalid("the option q cannot be combined with options for white space or newlines"));
        }
        Ok((options, flags.contains('g')))
    }

    /// Applies the options that `pattern` begins with, and returns the rest of it.
    pub fn read_prefix<'p>(&mut self, pattern: &'p str) -> Result<&'p str> {
        if self.is_literal {
            return Ok(pattern);
        }
        if let Some(text) = pattern.strip_prefix("***=") {
            self.is_literal = true;
            return Ok(text);
        }
        let pattern = pattern.strip_prefix("***:").unwrap_or(pattern);
        let Some(rest) = pattern.strip_prefix("(?").filter(|rest| rest.starts_with(char::is_alphabetic)) else {
            return Ok(pattern);
        };
        let unknown = || invalid("invalid embedded option");
        let (flags, rest) = rest.split_once(')').ok_or_else(unknown)?;
        flags.chars().try_for_each(|flag| self.set(flag, unknown)).map(|()| rest)
    }

    fn set(&mut self, flag: char, unknown: impl Fn() -> Error) -> Result<()> {
        match flag {
            'i' | 'c' => self.ignores_case = flag == 'i',
            'x' | 't' => self.is_expanded = flag == 'x',
            'q' => self.is_literal = true,
            'm' | 'n' | 'p' | 'w' | 's' => {
                self.stops_at_newline = matches!(flag, 'm' | 'n' | 'p');
                self.anchors_lines = matches!(flag, 'm' | 'n' | 'w');
            }
            'b' | 'e' => return Err(unsupported("the options b and e")),
            _ => return Err(unknown()),
        }
        Ok(())
    }
}

pub(super) fn invalid(reason: &str) -> Error {
    Code::InvalidRegex.error(format!("invalid regular expression: {reason}"))
}

pub(super) fn too_complex() -> Error {
    invalid("regular expression is too complex")
}

pub(super) fn unsupported(features: &str) -> Error {
    Code::Unsupported.error(format!("{features} are not supported in regular expressions"))
}
