//! Errors on their way up through serde, which gather the path as they go.

use std::{cell::Cell, fmt};

use serde::{
    de::{self, Expected, Unexpected},
    ser,
};

use super::{handles, ndarray};
use crate::{
    error::{Error, ErrorKind, err},
    tree::{Map, Value},
};

const MAX_NAMED: usize = 8;

thread_local! {
    /// The error last given to `custom`, which takes only text.
    static RAISED: Cell<Option<Error>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(super) struct Fault {
    error: Error,
    /// The innermost key first.
    path: Vec<String>,
    /// A field that is missing, until the map that lacks it is known.
    missing: Option<&'static str>,
}

/// Passes `error` through serde's `custom` such that it keeps its kind if the other end is ours.
pub(super) fn raise<E>(error: Error, custom: impl FnOnce(String) -> E) -> E {
    let text = error.to_string();
    RAISED.set(Some(error));
    let raised = custom(text);
    RAISED.take();
    raised
}

/// What is stored, for a message.
pub(super) fn describe(value: &Value) -> String {
    match value {
        Value::Tensor(tensor) => format!("a tensor of {} with shape {:?}", tensor.dtype(), tensor.shape()),
        Value::Map(map) if !map.is_empty() => format!("a map of {}", keys_of(map)),
        Value::List(items) => format!("a list of {}", items.len()),
        other => other.describe().into(),
    }
}

fn keys_of(map: &Map) -> String {
    let named: Vec<_> = map.iter().take(MAX_NAMED).map(|(key, _)| format!("{:?}", key.to_string())).collect();
    match map.len() {
        0 => "nothing".into(),
        1..=MAX_NAMED => named.join(", "),
        len => format!("{} and {} more", named.join(", "), len - MAX_NAMED),
    }
}

pub(super) fn mismatch(stored: impl fmt::Display, asked: impl fmt::Display) -> Error {
    err!(TypeMismatch, "{stored} is stored, but {asked} was asked for")
}

impl Fault {
    fn of_text(kind: ErrorKind, text: impl fmt::Display) -> Self {
        RAISED.take().unwrap_or_else(|| Error::new(kind, text.to_string())).into()
    }

    pub(super) fn within(mut self, key: impl fmt::Display) -> Self {
        self.path.push(key.to_string());
        self.missing = None;
        self
    }

    /// If this is about a field that `map` lacks, says what it has instead.
    pub(super) fn among(mut self, map: &Map, asker: &str) -> Self {
        let Some(field) = self.missing else { return self };
        self.error = err!(NoSuchTensor, "{asker} needs this field, but it is missing; there is {}", keys_of(map));
        self.within(field)
    }

    pub(super) fn into_error(mut self) -> Error {
        self.path.reverse();
        self.error.in_tensor(&self.path.join("/"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, path: Vec::new(), missing: None }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Fault {}

impl ser::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::of_text(ErrorKind::InvalidArgument, text)
    }
}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::of_text(ErrorKind::TypeMismatch, text)
    }

    fn invalid_type(stored: Unexpected<'_>, asked: &dyn Expected) -> Self {
        match stored {
            Unexpected::Unit => mismatch("null", asked),
            stored => mismatch(stored, asked),
        }
        .into()
    }

    fn invalid_value(stored: Unexpected<'_>, asked: &dyn Expected) -> Self {
        Self::invalid_type(stored, asked)
    }

    fn invalid_length(len: usize, asked: &dyn Expected) -> Self {
        mismatch(format_args!("a list of {len}"), asked).into()
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        if field == handles::HANDLE && expected == ndarray::FIELDS {
            handles::note_refusing_ndarray();
        }
        Self::custom(<de::value::Error as de::Error>::unknown_field(field, expected))
    }

    fn missing_field(field: &'static str) -> Self {
        Self { missing: Some(field), ..err!(NoSuchTensor, "the field {field:?} is missing").into() }
    }
}
