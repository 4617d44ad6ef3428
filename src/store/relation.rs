//! What a name in the catalog can stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::format::{record, stored_enum, stored_struct};
use super::stream::Stream;
use super::table::Table;
use crate::types::Zone;

/// One version of a stream, a table or a view. A clone shares it.
#[derive(Clone, Debug)]
pub(crate) enum Relation {
    /// Also the results of a continuous query.
    Stream(Arc<Stream>),
    Table(Arc<Table>),
    View(Arc<View>),
}

stored_enum!(Relation, RelationKind { Stream(stream), Table(table), View(view) });

impl PartialEq for Relation {
    /// Whether the two are the very same version. Every change to a relation makes a new one.
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stream(one), Self::Stream(other)) => Arc::ptr_eq(one, other),
            (Self::Table(one), Self::Table(other)) => Arc::ptr_eq(one, other),
            (Self::View(one), Self::View(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

impl Relation {
    pub fn id(&self) -> u64 {
        match self {
            Self::Stream(stream) => stream.id,
            Self::Table(table) => table.id,
            Self::View(view) => view.id,
        }
    }

    pub(super) fn set_id(&mut self, id: u64) {
        match self {
            Self::Stream(stream) => Arc::make_mut(stream).id = id,
            Self::Table(table) => Arc::make_mut(table).id = id,
            Self::View(view) => Arc::make_mut(view).id = id,
        }
    }

    pub fn as_stream(&self) -> Option<&Arc<Stream>> {
        if let Self::Stream(stream) = self { Some(stream) } else { None }
    }

    /// What a user calls it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Stream(stream) if stream.query.is_some() => "continuous query",
            Self::Stream(_) => "stream",
            Self::View(view) if !view.is_external_table => "view",
            Self::Table(_) | Self::View(_) => "table",
        }
    }

    /// The relations that its definition names.
    pub fn reads(&self) -> &[String] {
        match self {
            Self::Stream(stream) => stream.definition().map_or(&[], |query| &query.reads),
            Self::View(view) => &view.reads,
            Self::Table(_) => &[],
        }
    }
}

/// A view, or an external table. Only its text is kept, and it is planned afresh at each use.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub id: u64,
    /// A query, or the statement that defines an external table.
    pub sql: String,
    pub is_external_table: bool,
    /// New names for the query's columns, if any.
    pub column_names: Vec<String>,
    pub reads: Vec<String>,
    /// How many columns each stream among those had.
    pub widths: BTreeMap<String, usize>,
    /// The time zone of the session that created it.
    pub zone: Zone,
}

stored_struct!(View { id, sql, is_external_table, column_names, reads, widths, zone });
