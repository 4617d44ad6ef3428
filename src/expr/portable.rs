//! Lets serde carry the expressions and schemas of a plan to another process of the same build.
//!
//! A field of such a type is marked `#[serde(with = "portable")]`. Nothing here is ever stored.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::array::timezone::Tz;
use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, TableReference};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion_proto::bytes::Serializeable;
use encoding_rs::Encoding;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use crate::error::{Error, Result};
use crate::expr::{Call, syntax};
use crate::store::Batch;

/// What both ends know.
#[derive(Clone)]
pub(crate) struct Vocabulary {
    /// Expressions name these.
    pub functions: Arc<TaskContext>,
    /// Puts an expression in words that need nothing else.
    pub restate: Arc<dyn Fn(Expr) -> Result<Expr> + Send + Sync>,
}

thread_local! {
    /// Serde has no way to pass it to a field.
    static VOCABULARY: RefCell<Option<Vocabulary>> = const { RefCell::new(None) };
}

impl Vocabulary {
    /// `None` unless every expression would arrive as it is.
    pub fn encode(&self, value: &impl Serialize) -> Option<Vec<u8>> {
        self.lend(|| postcard::to_stdvec(value).ok())
    }

    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        self.lend(|| postcard::from_bytes(bytes).map_err(|_| Error::internal("a plan cannot be read")))
    }

    fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        VOCABULARY.set(Some(self.clone()));
        let result = work();
        VOCABULARY.set(None);
        result
    }
}

pub(crate) trait Portable: Sized {
    type Packed: Serialize + DeserializeOwned;

    fn pack(&self) -> Option<Self::Packed>;
    fn unpack(packed: Self::Packed) -> Option<Self>;
}

pub(crate) fn serialize<T: Portable, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.pack().ok_or_else(|| ser::Error::custom("it is not portable"))?.serialize(serializer)
}

pub(crate) fn deserialize<'de, T: Portable, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::unpack(Deserialize::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("it is not portable"))
}

impl Portable for Expr {
    type Packed = Vec<u8>;

    /// DataFusion's encoding drops what it has no field for, so the result is read back and compared.
    fn pack(&self) -> Option<Vec<u8>> {
        let restated = (VOCABULARY.with_borrow(Option::clone)?.restate)(self.clone()).ok()?;
        let packed = map_nodes(restated.clone(), |node| match &node {
            // It would read a table `a.csv` back as the table `csv` of the schema `a`.
            Expr::Column(column) => Some(Column::from_name(serde_json::to_string(&column.pack()?).ok()?).into()),
            _ if let Some((call, arguments)) = Call::of(&node) => call.pack(arguments),
            _ => Some(node),
        });
        let bytes = packed?.to_bytes().ok()?.to_vec();
        (Self::unpack(bytes.clone())? == restated).then_some(bytes)
    }

    fn unpack(bytes: Vec<u8>) -> Option<Self> {
        let packed = Self::from_bytes_with_ctx(&bytes, &VOCABULARY.with_borrow(Option::clone)?.functions).ok()?;
        map_nodes(packed, |node| match node {
            Expr::Column(column) => Column::unpack(serde_json::from_str(&column.name).ok()?).map(Expr::Column),
            Expr::ScalarFunction(carrier) if carrier.name() == syntax::CARRIER => Call::unpack(&carrier.args),
            other => Some(other),
        })
    }
}

/// Replaces each node from the leaves up. Returns `None` if `map` does for any.
fn map_nodes(expr: Expr, map: impl Fn(Expr) -> Option<Expr>) -> Option<Expr> {
    let map = |node| Ok(Transformed::yes(map(node).ok_or_else(|| Error::internal("a node is not portable"))?));
    Some(expr.transform_up(map).ok()?.data)
}

/// Implements [`Portable`] for a type that travels as another.
macro_rules! portable_as {
    ($name:ty => $packed:ty, |$value:pat_param| $pack:expr, |$sent:pat_param| $unpack:expr) => {
        impl Portable for $name {
            type Packed = $packed;

            fn pack(&self) -> Option<$packed> {
                let $value = self;
                Some($pack)
            }

            fn unpack($sent: $packed) -> Option<Self> {
                $unpack
            }
        }
    };
}

portable_as!(usize => Self, |number| *number, |number| Some(number));
portable_as!(Tz => String, |zone| zone.to_string(), |name| name.parse().ok());
portable_as!(&'static Encoding => String, |it| it.name().into(), |name| Encoding::for_label(name.as_bytes()));
portable_as!(SortOptions => (bool, bool), |it| (it.descending, it.nulls_first), |it| Some(Self::new(it.0, it.1)));
portable_as!(SchemaRef => Batch, |it| Batch(RecordBatch::new_empty(it.clone())), |Batch(empty)| Some(empty.schema()));
portable_as!(Field => Batch, |it| Arc::new(Schema::new(vec![it.clone()])).pack()?, |Batch(empty)| {
    empty.schema().fields().first().map(|field| Self::clone(field))
});

impl Portable for DFSchemaRef {
    type Packed = (Vec<Vec<String>>, Batch);

    fn pack(&self) -> Option<Self::Packed> {
        (self.columns(), self.inner().clone()).pack()
    }

    fn unpack(packed: Self::Packed) -> Option<Self> {
        let (columns, schema): (Vec<Column>, SchemaRef) = Portable::unpack(packed)?;
        let fields = columns.into_iter().map(|column| column.relation).zip(schema.fields().iter().cloned()).collect();
        DFSchema::new_with_metadata(fields, schema.metadata().clone()).ok().map(Arc::new)
    }
}

/// A column travels as the parts of its qualified name.
impl Portable for Column {
    type Packed = Vec<String>;

    fn pack(&self) -> Option<Vec<String>> {
        Some(self.relation.iter().flat_map(TableReference::to_vec).chain([self.name.clone()]).collect())
    }

    fn unpack(parts: Vec<String>) -> Option<Self> {
        Some(match Vec::from_iter(parts.iter().map(String::as_str))[..] {
            [name] => Self::from_name(name),
            [table, name] => Self::new(Some(TableReference::bare(table)), name),
            [schema, table, name] => Self::new(Some(TableReference::partial(schema, table)), name),
            [catalog, schema, table, name] => Self::new(Some(TableReference::full(catalog, schema, table)), name),
            _ => return None,
        })
    }
}

impl<T: Portable> Portable for Vec<T> {
    type Packed = Vec<T::Packed>;

    fn pack(&self) -> Option<Self::Packed> {
        self.iter().map(T::pack).collect()
    }

    fn unpack(packed: Self::Packed) -> Option<Self> {
        packed.into_iter().map(T::unpack).collect()
    }
}

impl<T: Portable> Portable for Option<T> {
    type Packed = Option<T::Packed>;

    fn pack(&self) -> Option<Self::Packed> {
        self.as_ref().map_or(Some(None), |value| value.pack().map(Some))
    }

    fn unpack(packed: Self::Packed) -> Option<Self> {
        packed.map_or(Some(None), |packed| T::unpack(packed).map(Some))
    }
}

impl<A: Portable, B: Portable> Portable for (A, B) {
    type Packed = (A::Packed, B::Packed);

    fn pack(&self) -> Option<Self::Packed> {
        self.0.pack().zip(self.1.pack())
    }

    fn unpack((a, b): Self::Packed) -> Option<Self> {
        A::unpack(a).zip(B::unpack(b))
    }
}
