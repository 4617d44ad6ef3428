//! The statements that reprise accepts, as the parser returns them.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as Tree};
use sqlparser::ast::{self, ColumnDef, Expr, Ident, SelectItem::ExprWithAlias, VisitMut, VisitorMut};

use super::clause::MatchClause;
use super::compose::{query_of, select_from};
use super::copy::CopyOptions;
use super::name::Name;
use crate::error::{Code, Error, Place, Result};

/// A statement that DataFusion plans: a query, or a statement around one, such as `INSERT` or `EXPLAIN`.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub tree: Tree,
    /// The parts of each `MATCH_RECOGNIZE` that the tree has no place for.
    pub clauses: Arc<[MatchClause]>,
    pub text: Arc<str>,
    /// Where the statement starts, for errors that have no better position.
    pub place: Place,
}

impl Query {
    pub fn visit(&mut self, visitor: &mut impl VisitorMut<Break = Error>) -> Result<()> {
        visit_tree(&mut self.tree, visitor).break_value().map_or(Ok(()), Err)
    }

    /// Makes a statement of a query that was part of this one.
    pub fn part(&self, query: ast::Query) -> Self {
        let tree = Tree::Statement(Box::new(ast::Statement::Query(Box::new(query))));
        Self { tree, clauses: self.clauses.clone(), text: self.text.clone(), place: self.place }
    }

    /// A `SELECT` made of parts of this statement.
    pub fn select(&self, values: Vec<Expr>, from: Vec<ast::TableWithJoins>, filter: Option<Expr>) -> Result<Self> {
        let named = |(expr, index): (Expr, usize)| ExprWithAlias { expr, alias: Ident::new(index.to_string()) };
        let items = values.into_iter().zip(0..).map(named).collect();
        let select = ast::Select { selection: filter, ..select_from(items, from) };
        Ok(self.part(query_of(ast::SetExpr::Select(Box::new(select)))))
    }

    pub fn as_statement(&self) -> Option<&ast::Statement> {
        if let Tree::Statement(statement) = &self.tree { Some(statement) } else { None }
    }
}

fn visit_tree<V: VisitorMut>(tree: &mut Tree, visitor: &mut V) -> ControlFlow<V::Break> {
    match tree {
        Tree::Statement(statement) => statement.visit(visitor),
        Tree::Explain(explain) => visit_tree(&mut explain.statement, visitor),
        Tree::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => query.visit(visitor),
        Tree::CopyTo(_) | Tree::CreateExternalTable(_) | Tree::Reset(_) => ControlFlow::Continue(()),
    }
}

/// A statement, with the number of its parameters.
#[derive(Clone, Debug)]
pub(crate) struct Parsed {
    pub statement: Statement,
    /// The highest `$n` in the statement.
    pub parameters: usize,
}

impl Parsed {
    /// Returns the statement, or fails if it has parameters. This is for callers that cannot bind any.
    pub fn without_parameters(&self) -> Result<&Statement> {
        match self.parameters {
            0 => Ok(&self.statement),
            number => Err(Code::UndefinedObject.error(format!("there is no parameter ${number}"))),
        }
    }
}

/// One SQL statement. Queries keep sqlparser's tree, and the other statements are parsed into their parts.
///
/// `Backup` has the folder to write to, and `Begin` the settings that its modes stand for. `NoOp` has the command tag
/// of a statement that does nothing here, such as `UNLISTEN`. `Deallocate` and `CloseCursor` with no name mean `ALL`.
#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Query(Query),
    Subscribe(Box<Subscribe>),
    CopyFrom { relation: Name, columns: Vec<Name>, file: Option<String>, options: CopyOptions },
    CopyTo { source: Box<Statement>, file: Option<String>, options: CopyOptions },
    Define(Box<Definition>),
    Flush,
    Checkpoint,
    Backup(String),
    Begin(Vec<Assignment>),
    Commit,
    Rollback,
    Savepoint(Name),
    Release(Name),
    RollbackTo(Name),
    Set { assignments: Vec<Assignment>, is_local: bool },
    Reset(Name),
    DiscardAll,
    NoOp(&'static str),
    Show(Name),
    Prepare { name: Name, types: Vec<ast::DataType>, statement: Box<Parsed> },
    Execute { name: Name, arguments: Vec<Expr> },
    Deallocate(Option<Name>),
    Declare { name: Name, outlives_transaction: bool, source: Box<Statement> },
    Fetch { name: Name, rows: usize, timeout: Option<String> },
    CloseCursor(Option<Name>),
}

/// A setting and its value. `None` resets it.
pub(crate) type Assignment = (Name, Option<String>);

impl Statement {
    /// Whether a read-only transaction refuses it.
    pub fn writes(&self) -> bool {
        use ast::Statement::{Delete, Insert, Update};
        match self {
            Self::Query(query) => {
                writes_files(&query.tree) || matches!(query.as_statement(), Some(Insert(_) | Update(_) | Delete(_)))
            }
            Self::CopyTo { source, file, .. } => file.is_some() || source.writes(),
            Self::Declare { source, .. } => source.writes(),
            other => matches!(other, Self::CopyFrom { .. } | Self::Define(_) | Self::Backup(_)),
        }
    }

    /// Whether it can wait for ever, for rows that others have yet to write.
    pub fn awaits_rows(&self) -> bool {
        match self {
            Self::CopyTo { source, .. } => source.awaits_rows(),
            other => matches!(other, Self::Subscribe(_) | Self::Fetch { .. }),
        }
    }
}

fn writes_files(tree: &Tree) -> bool {
    match tree {
        Tree::Explain(explain) => writes_files(&explain.statement),
        other => matches!(other, Tree::CopyTo(_)),
    }
}

/// A change to the catalog.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    /// The kind of relation that the statement names.
    pub kind: RelationKind,
    pub action: Action,
}

/// What a [`Definition`] does. All but `Create` and `Drop` are forms of `ALTER`.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    Create { name: Name, if_exists: IfExists, relation: NewRelation },
    Advance(Name, Expr),
    Close(Name),
    SkipDeleted(Name),
    AddColumn(Name, ColumnDef),
    SetOptions(Name, Vec<(Name, String)>),
    Pause(Name, bool),
    Drop { names: Vec<Name>, if_exists: bool, cascade: bool },
}

/// What `CREATE` does if the name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Skip,
    Replace,
}

/// The relation that a `CREATE` defines. `ExternalTable` has the whole statement, which DataFusion parses.
#[derive(Clone, Debug)]
pub(crate) enum NewRelation {
    Stream { columns: Vec<ColumnDef>, time_column: Name, delay: Option<Expr>, options: Vec<(Name, String)> },
    Table { columns: Vec<ColumnDef>, rows: Option<Query> },
    View { columns: Vec<Name>, query: Query },
    ExternalTable(Query),
    Continuous { start: Start, options: Vec<(Name, String)>, query: Query },
}

/// The kind of relation that a statement names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RelationKind {
    Stream,
    Table,
    View,
    Continuous,
}

impl RelationKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Table => "table",
            Self::View => "view",
            Self::Continuous => "continuous query",
        }
    }
}

/// Which rows a continuous query reads.
#[derive(Clone, Debug)]
pub(crate) enum Start {
    Beginning,
    Now,
    NowWithoutHistory,
    Time(Box<Expr>),
}

/// A `SUBSCRIBE` statement.
#[derive(Clone, Debug)]
pub(crate) struct Subscribe {
    pub source: Subscribed,
    pub from_start: bool,
    pub after: Option<Expr>,
    pub limit: Option<Expr>,
}

/// What a `SUBSCRIBE` reads.
#[derive(Clone, Debug)]
pub(crate) enum Subscribed {
    Relation(Name),
    Query(Box<Query>),
}
