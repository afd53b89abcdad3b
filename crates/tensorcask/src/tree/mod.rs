//! The tree that every file is: maps and lists of values, with lazy tensors among the leaves.

mod arrays;
mod json;
mod map;
mod number;
mod paths;
pub(crate) mod python_types;
mod scalar;
pub(crate) mod serde;
mod tag;

pub(crate) use json::{from_json, to_json};
pub use map::{Key, Map};
pub use number::Number;
pub(crate) use paths::check_distinct;
pub use python_types::PythonTypes;
pub(crate) use tag::{BLOCK, LABELS, SPARSE, TAG, TENSOR_MAP};

use crate::{engine::LazyTensor, error::Error, tensor::Tensor};

/// Anything that a file can hold.
///
/// ```
/// use tensorcask::{Map, Number, Tensor, Value};
///
/// let weights = Map::from_iter([("bias", Tensor::from_vec(vec![0f32; 4], &[4])?)]);
/// let checkpoint = Value::from(Map::from_iter([("model", Value::from(weights)), ("step", 7.into())]));
/// assert_eq!(checkpoint.get("model/bias").unwrap().as_tensor().unwrap().shape(), [4]);
/// assert_eq!(checkpoint.as_map().unwrap().get("step").unwrap().as_number(), Some(Number::from(7)));
/// assert_eq!((Value::from(7).as_int::<u8>(), Value::from(7).as_f64()), (Some(7), Some(7.0)));
///
/// let notes = Value::List(vec![true.into(), "text".into()]);
/// let [flag, text] = notes.as_list().unwrap() else { unreachable!() };
/// assert_eq!((flag.as_bool(), text.as_str(), text.as_bytes()), (Some(true), Some("text"), None));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Value {
    /// Nothing, as Python's `None`.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// An integer or a float.
    Number(Number),
    /// Text.
    Str(String),
    /// Bytes that are not text.
    Bytes(Vec<u8>),
    /// Values in a row.
    List(Vec<Value>),
    /// Values by key, in the order of the file.
    Map(Map),
    /// A tensor, not yet read.
    Tensor(LazyTensor),
    /// A tensor that cannot be read, with the reason. It does not keep the others from being read.
    Unreadable(Error),
}

impl Value {
    /// The tensor, if this is one.
    pub fn as_tensor(&self) -> Option<&LazyTensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The truth value, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    /// The bytes, if this is bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// The text, if this is text.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    /// The number, if this is one.
    pub fn as_number(&self) -> Option<Number> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// The nearest `f64`, if this is a number.
    pub fn as_f64(&self) -> Option<f64> {
        self.as_number().map(|number| number.as_f64())
    }

    /// The integer, if this is one that fits `T`.
    pub fn as_int<T: TryFrom<i128> + TryFrom<u128>>(&self) -> Option<T> {
        self.as_number()?.as_int()
    }

    /// The map, if this is one.
    pub fn as_map(&self) -> Option<&Map> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    /// The items, if this is a list.
    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    /// What kind of value this is, for messages.
    pub(crate) fn describe(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a bool",
            Self::Number(_) => "a number",
            Self::Str(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Map(_) if self.is_sparse() => "a sparse tensor",
            Self::Map(_) => "a map",
            Self::Tensor(_) | Self::Unreadable(_) => "a tensor",
        }
    }

    /// The tensor, or why this is none.
    pub(crate) fn tensor(&self) -> Option<Result<&LazyTensor, Error>> {
        match self {
            Self::Tensor(tensor) => Some(Ok(tensor)),
            Self::Unreadable(error) => Some(Err(error.clone())),
            _ => None,
        }
    }

    /// The bytes of all tensors in it, also of the parts of tagged maps. Tied ones count once for each name.
    pub(crate) fn tensor_bytes(&self) -> u64 {
        match self {
            Self::Tensor(tensor) => tensor.byte_len(),
            Self::List(items) => items.iter().map(Self::tensor_bytes).fold(0, u64::saturating_add),
            Self::Map(map) => map.iter().map(|(_, value)| value.tensor_bytes()).fold(0, u64::saturating_add),
            _ => 0,
        }
    }

    /// One tensor alone stands for itself, and any other number of them for a list.
    pub(crate) fn of_unnamed(mut tensors: Vec<Self>) -> Self {
        if tensors.len() == 1 { tensors.remove(0) } else { Self::List(tensors) }
    }
}

/// Values are equal if they have the same contents. Tensors are not read: they are equal only if they are the same
/// view of the same storage.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(ours), Self::Bool(theirs)) => ours == theirs,
            (Self::Number(ours), Self::Number(theirs)) => ours == theirs,
            (Self::Str(ours), Self::Str(theirs)) => ours == theirs,
            (Self::Bytes(ours), Self::Bytes(theirs)) => ours == theirs,
            (Self::List(ours), Self::List(theirs)) => ours == theirs,
            (Self::Map(ours), Self::Map(theirs)) => ours == theirs,
            (Self::Tensor(ours), Self::Tensor(theirs)) => ours.identity() == theirs.identity(),
            _ => false,
        }
    }
}

macro_rules! value_from {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(Bool: bool);
value_from!(Number: Number, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, f32, f64);
value_from!(Str: String, &str);
value_from!(List: Vec<Value>);
value_from!(Map: Map);
value_from!(Tensor: LazyTensor, Tensor, &Tensor);
