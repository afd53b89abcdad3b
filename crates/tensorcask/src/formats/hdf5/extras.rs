//! What HDF5 has no form for, kept as JSON in one attribute of the object that it is about.

use serde::{Deserialize, Serialize};
use serde_json::{Map as JsonObject, Value as Json};

use super::{attribute::nested, object::Object};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    tree::{Key, Map, TAG, Value},
};

#[derive(Clone, Copy, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Form {
    /// A group whose members are called 0, 1 and so on.
    List,
    /// A group in which names that spell integers stand for those.
    IntegerKeys,
    /// A dataset that is a plain scalar, or lists of them.
    Value,
    /// AnnData's sparse matrix, for one that SciPy takes as an array.
    SparseArray,
}

#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) form: Option<Form>,
    /// The attributes whose text is the JSON of something that is not text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) json_attributes: Vec<String>,
    /// On the root, the Python types of the file.
    #[serde(skip_serializing_if = "JsonObject::is_empty")]
    pub(super) types: JsonObject<String, Json>,
}

impl Extras {
    /// `None` also if the attribute is not as we write it. It is then one like any other.
    pub(super) fn of(object: &Object) -> Option<Self> {
        serde_json::from_str(&object.text(TAG)?).ok()
    }
}

/// The integer that `name` is the usual spelling of.
pub(super) fn integer_key(name: &str) -> Option<i64> {
    name.parse().ok().filter(|number: &i64| number.to_string() == name)
}

/// A group in its form. One that another program has changed too much for that stays as it is.
pub(super) fn group_as(form: Option<Form>, members: Map) -> Value {
    let number_of = |key: &Key| integer_key(key.as_str()?);
    match form {
        Some(Form::List) if (0..).zip(members.iter()).all(|(at, (key, _))| number_of(key) == Some(at)) => {
            Value::List(members.into_entries().map(|(_, item)| item).collect())
        }
        Some(Form::IntegerKeys) => {
            let entries = members.into_entries().map(|(key, value)| (number_of(&key).map_or(key, Key::Int), value));
            Value::Map(entries.collect())
        }
        _ => members.into(),
    }
}

/// The scalars of a tensor that is not empty, in lists within each other.
pub(super) fn plain_value(tensor: &LazyTensor) -> Result<Value> {
    fn all<T: Into<Value>>(items: Vec<T>) -> Vec<Value> {
        items.into_iter().map(Into::into).collect()
    }
    let loaded = tensor.load()?;
    let elements = loaded.as_bytes()?.chunks(tensor.dtype().block().1);
    let unpadded =
        |bytes: &[u8]| bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].to_vec();
    let text = |bytes: &[u8]| {
        let letters = bytes.as_chunks().0.iter().map(|unit| u32::from_le_bytes(*unit)).take_while(|&unit| unit != 0);
        Value::Str(letters.filter_map(char::from_u32).collect())
    };
    let scalars = match tensor.dtype() {
        DType::Bool => elements.map(|byte| Value::Bool(byte != [0])).collect(),
        DType::Int64 => all(loaded.to_vec::<i64>()?),
        DType::UInt64 => all(loaded.to_vec::<u64>()?),
        DType::Float64 => all(loaded.to_vec::<f64>()?),
        DType::Str(_) => elements.map(text).collect(),
        DType::Bytes(_) => elements.map(|bytes| Value::Bytes(unpadded(bytes))).collect(),
        DType::Void(_) => elements.map(|bytes| Value::Bytes(bytes.into())).collect(),
        dtype => bail!(Corrupt, "it is marked as a plain value, but is of {dtype}"),
    };
    Ok(nested(scalars, tensor.shape()))
}
