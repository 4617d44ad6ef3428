//! The variables and subsets of a clause.

use sqlparser::ast::Ident;

use super::context::invalid;
use crate::error::{Code, Error, Result};
use crate::pattern::{Variable, VariableSet};
use crate::sql::{MatchClause, variable_name};

pub(super) struct Variables<'a> {
    names: &'a [String],
    subsets: Vec<(String, Vec<Variable>)>,
}

impl<'a> Variables<'a> {
    pub fn new(clause: &'a MatchClause) -> Result<Self> {
        let mut variables = Self { names: &clause.variables, subsets: Vec::new() };
        for (name, members) in &clause.subsets {
            let hint = "Give the subset another name.";
            if variables.primary(name).is_some() {
                return invalid(format!("{name} is both a subset and a variable of PATTERN"), hint, name.span);
            }
            if variables.find(name).is_some() {
                return invalid(format!("the subset {name} is declared twice"), hint, name.span);
            }
            let is_subset =
                |member| clause.subsets.iter().any(|(name, _)| variable_name(name) == variable_name(member));
            let members = members.iter().map(|member| match variables.primary(member) {
                Some(variable) => Ok(variable),
                None if is_subset(member) => {
                    let hint = "List its variables instead.";
                    invalid(format!("{member} is a subset, and cannot be a member of another"), hint, member.span)
                }
                None => Err(variables.unknown(member)),
            });
            let members = members.collect::<Result<_>>()?;
            variables.subsets.push((variable_name(name), members));
        }
        Ok(variables)
    }

    fn primary(&self, ident: &Ident) -> Option<Variable> {
        let name = variable_name(ident);
        self.names.iter().position(|known| *known == name).map(|index| index as Variable)
    }

    pub fn find(&self, ident: &Ident) -> Option<VariableSet> {
        let subset =
            || self.subsets.iter().find(|(name, _)| *name == variable_name(ident)).map(|(_, members)| members.clone());
        self.primary(ident).map(|variable| vec![variable]).or_else(subset).map(VariableSet::Of)
    }

    pub fn require(&self, ident: &Ident) -> Result<VariableSet> {
        self.find(ident).ok_or_else(|| self.unknown(ident))
    }

    /// The variable that `DEFINE ident AS …` defines.
    pub fn defined(&self, ident: &Ident) -> Result<Variable> {
        self.require(ident)?;
        let message = || format!("{ident} is a subset, and cannot be defined");
        self.primary(ident).map_or_else(|| invalid(message(), "Define its members.", ident.span), Ok)
    }

    pub fn unknown(&self, ident: &Ident) -> Error {
        let hint = match self.names.iter().find(|name| name.to_uppercase() == ident.value.to_uppercase()) {
            Some(name) => {
                format!("A quoted name keeps its letter case, and any other is upper case. Write \"{name}\".")
            }
            None => format!("The pattern's variables are: {}.", self.names.join(", ")),
        };
        Code::UndefinedObject.error(format!("{ident} is not a variable of PATTERN")).with_hint(hint).at(ident.span)
    }
}
