//! Creates, replaces and drops relations, with the checks on what depends on them.

use std::collections::HashSet;
use std::sync::Arc;

use super::index::companion;
use super::version::Catalog;
use crate::error::{Code, Result};
use crate::store::relation::Relation;
use crate::store::stream::Stream;
use crate::store::write::Target;

impl Catalog {
    /// A relation that has no id yet gets the next.
    pub(super) fn create(&mut self, name: &str, mut relation: Relation, replaces: bool) -> Result<()> {
        if let Relation::Stream(results) = &mut relation {
            self.settle_start(Arc::make_mut(results), self.stream_named(name).map(|old| &**old))?;
        }
        if let Some(old) = self.get(name) {
            if !replaces || old.kind() != relation.kind() {
                return Err(Code::DuplicateTable.error(format!("{} \"{name}\" already exists", old.kind())));
            }
            self.check_replacement(name, old, &relation)?;
        }
        if let Relation::Stream(new) = &mut relation {
            let old = self.stream_named(name);
            if let Some(old) = old {
                *new = Arc::new(old.with_query_of(new)?);
            }
            self.set_rows_skipped(Arc::make_mut(new), old.map_or(0, |old| self.rows_skipped(old)));
        }
        if relation.id() == 0 {
            relation.set_id(self.last_id + 1);
        }
        self.last_id = self.last_id.max(relation.id());
        match self.insert(name, relation) {
            Some(Relation::Table(old)) => self.table_log.forget(&old),
            Some(Relation::Stream(old)) => self.place_changes_in(old.id),
            _ => {}
        }
        Ok(())
    }

    fn check_replacement(&self, name: &str, old: &Relation, new: &Relation) -> Result<()> {
        let dependents = self.downstream(name, |_| true);
        if new.reads().iter().any(|read| read == name || dependents.contains(read.as_str())) {
            return Err(Code::Invalid.error(format!("\"{name}\" cannot be defined in terms of itself")));
        }
        // Views are planned afresh at each use. A continuous query must keep the meaning that it had.
        let Some(reader) = dependents.into_iter().find(|it| self.stream_named(it).is_some()) else { return Ok(()) };
        match (old, new) {
            (Relation::Stream(old), Relation::Stream(new)) if keeps_meaning_of_time(old, new) => {
                self.check_not_behind(name, old, new, reader)
            }
            _ => Err(Code::DependentObjects
                .error(format!("cannot replace \"{name}\", because continuous query \"{reader}\" reads it"))),
        }
    }

    /// Returns what `cascade` has dropped beside `targets`.
    pub(super) fn drop_all(&mut self, targets: &[Target], cascade: bool) -> Result<Vec<String>> {
        targets.iter().try_for_each(|target| self.relation(target).map(drop))?;
        let mut names = Vec::from_iter(targets.iter().map(|target| target.name.as_str()));
        let (mut is_dropped, mut cascaded, mut next) = (HashSet::<_>::from_iter(names.iter().copied()), Vec::new(), 0);
        while let Some(&name) = names.get(next) {
            next += 1;
            let relation = self.require(name)?;
            names.extend(companion(relation).filter(|companion| is_dropped.insert(companion)));
            for dependent in self.downstream(name, |_| true).into_iter().filter(|it| is_dropped.insert(it)) {
                if !cascade {
                    let message =
                        format!("cannot drop {} \"{name}\", because \"{dependent}\" depends on it", relation.kind());
                    return Err(Code::DependentObjects.error(message).with_hint("Add CASCADE to drop that too."));
                }
                names.push(dependent);
                cascaded.push(dependent.into());
            }
        }
        for name in &names {
            if let Some(owner) = self.owner_of(name).filter(|owner| !is_dropped.contains(owner)) {
                let message = format!("\"{name}\" belongs to \"{owner}\", and is dropped with that");
                return Err(Code::DependentObjects.error(message));
            }
        }
        for name in Vec::from_iter(names.into_iter().map(String::from)) {
            if let Some(Relation::Table(table)) = self.remove(&name) {
                self.table_log.forget(&table);
            }
        }
        Ok(cascaded)
    }
}

/// Whether what a reader of the query `old` assumes about the times of its results also holds for those of `new`.
fn keeps_meaning_of_time(old: &Stream, new: &Stream) -> bool {
    let definitions = old.definition().zip(new.definition());
    definitions.is_some_and(|(old, new)| old.time_columns == new.time_columns && old.looks_ahead >= new.looks_ahead)
}
