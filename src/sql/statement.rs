//! The statements.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::parser::{CopyToSource, Statement as Tree};
use sqlparser::ast::{self, ColumnDef, Expr, Ident, VisitMut, VisitorMut};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use super::clause::MatchClause;
use super::copy::CopyOptions;
use crate::error::{Code, Error, Place, Result};

/// The name of a relation, column or setting, folded to lower case unless it was quoted.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub value: String,
    pub place: Place,
}

impl From<&Ident> for Name {
    fn from(ident: &Ident) -> Self {
        let value = if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() };
        Self { value, place: ident.span.into() }
    }
}

impl Name {
    /// The name of a relation, from its parts.
    pub fn of_relation<'a>(parts: impl IntoIterator<Item = &'a Ident>) -> Result<Self> {
        let mut parts: Vec<_> = parts.into_iter().map(Self::from).collect();
        let name = parts.pop().ok_or_else(|| Code::Syntax.error("syntax error: expected a name"))?;
        match parts.last().filter(|schema| schema.value != "public") {
            Some(Self { value, place }) => {
                let message = format!("only relations in the schema public can be named here, not in \"{value}\"");
                Err(Code::Unsupported.error(message).at(*place))
            }
            None => Ok(name),
        }
    }
}

/// Whatever DataFusion plans: a query, or a statement around one.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub tree: Tree,
    /// The parts of each `MATCH_RECOGNIZE` that the tree has no place for.
    pub clauses: Arc<[MatchClause]>,
    pub text: Arc<str>,
    /// Where it starts, for errors that have no better place.
    pub place: Place,
}

impl Query {
    pub fn visit(&mut self, visitor: &mut impl VisitorMut<Break = Error>) -> Result<()> {
        visit_tree(&mut self.tree, visitor).break_value().map_or(Ok(()), Err)
    }

    /// A query that was part of this statement.
    pub fn part(&self, query: ast::Query) -> Self {
        let tree = Tree::Statement(Box::new(ast::Statement::Query(Box::new(query))));
        Self { tree, clauses: self.clauses.clone(), text: self.text.clone(), place: self.place }
    }

    /// A `SELECT` made of parts of this statement.
    pub fn select(&self, values: Vec<Expr>, from: Vec<ast::TableWithJoins>, filter: Option<Expr>) -> Result<Self> {
        let mut query = *Parser::new(&GenericDialect).try_with_sql("SELECT 1")?.parse_query()?;
        if let ast::SetExpr::Select(select) = &mut *query.body {
            let named = |(index, expr): (usize, Expr)| ast::SelectItem::ExprWithAlias {
                expr,
                alias: Ident::new(index.to_string()),
            };
            (select.projection, select.from, select.selection) =
                (values.into_iter().enumerate().map(named).collect(), from, filter);
        }
        Ok(self.part(query))
    }

    pub fn as_statement(&self) -> Option<&ast::Statement> {
        match &self.tree {
            Tree::Statement(statement) => Some(statement),
            _ => None,
        }
    }
}

fn visit_tree<V: VisitorMut>(tree: &mut Tree, visitor: &mut V) -> ControlFlow<V::Break> {
    match tree {
        Tree::Statement(statement) => statement.visit(visitor),
        Tree::Explain(explain) => visit_tree(&mut explain.statement, visitor),
        Tree::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => ControlFlow::Continue(()),
        },
        Tree::CreateExternalTable(_) | Tree::Reset(_) => ControlFlow::Continue(()),
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Parsed {
    pub statement: Statement,
    /// The highest `$n` in it.
    pub parameters: usize,
}

impl Parsed {
    /// For where no parameters can be bound.
    pub fn without_parameters(&self) -> Result<&Statement> {
        match self.parameters {
            0 => Ok(&self.statement),
            number => Err(Code::UndefinedObject.error(format!("there is no parameter ${number}"))),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Query(Query),
    Subscribe(Box<Subscribe>),
    CopyFrom {
        relation: Name,
        columns: Vec<Name>,
        file: Option<String>,
        options: CopyOptions,
    },
    CopyTo {
        source: Box<Statement>,
        file: Option<String>,
        options: CopyOptions,
    },
    Define(Box<Definition>),
    Flush,
    Checkpoint,
    /// To this folder.
    Backup(String),
    /// With the settings that its modes stand for.
    Begin(Vec<Assignment>),
    Commit,
    Rollback,
    Savepoint(Name),
    Release(Name),
    RollbackTo(Name),
    Set {
        assignments: Vec<Assignment>,
        is_local: bool,
    },
    Reset(Name),
    DiscardAll,
    /// It gives up something that no session can have here, as `UNLISTEN` does. This is its tag.
    Vacuous(&'static str),
    Show(Name),
    Prepare {
        name: Name,
        types: Vec<ast::DataType>,
        statement: Box<Parsed>,
    },
    Execute {
        name: Name,
        arguments: Vec<Expr>,
    },
    /// `None` is `ALL`.
    Deallocate(Option<Name>),
    Declare {
        name: Name,
        outlives_transaction: bool,
        source: Box<Statement>,
    },
    Fetch {
        name: Name,
        rows: usize,
        timeout: Option<String>,
    },
    /// `None` is `ALL`.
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
pub(crate) enum Definition {
    Create { name: Name, if_exists: IfExists, relation: NewRelation },
    Advance(Name, Expr),
    Close(Name),
    SkipDeleted(Name),
    AddColumn(Name, ColumnDef),
    SetOptions(RelationKind, Name, Vec<(Name, String)>),
    Pause(Name, bool),
    Drop { kind: RelationKind, names: Vec<Name>, if_exists: bool, cascade: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Skip,
    Replace,
}

#[derive(Clone, Debug)]
pub(crate) enum NewRelation {
    Stream {
        columns: Vec<ColumnDef>,
        time_column: Name,
        delay: Option<Expr>,
        options: Vec<(Name, String)>,
    },
    Table {
        columns: Vec<ColumnDef>,
        rows: Option<Query>,
    },
    View {
        columns: Vec<Name>,
        query: Query,
    },
    /// The whole `CREATE EXTERNAL TABLE` statement.
    ExternalTable(Query),
    Continuous {
        start: Start,
        options: Vec<(Name, String)>,
        query: Query,
    },
}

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

impl NewRelation {
    pub fn kind(&self) -> RelationKind {
        match self {
            Self::Stream { .. } => RelationKind::Stream,
            Self::Table { .. } | Self::ExternalTable(_) => RelationKind::Table,
            Self::View { .. } => RelationKind::View,
            Self::Continuous { .. } => RelationKind::Continuous,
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

#[derive(Clone, Debug)]
pub(crate) struct Subscribe {
    pub source: Subscribed,
    pub from_start: bool,
    pub after: Option<Expr>,
    pub limit: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) enum Subscribed {
    Relation(Name),
    Query(Box<Query>),
}
