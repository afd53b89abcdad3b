//! Pickles containers and scalars as the types that they had.

use super::{FORMAT, Scope, Writer, tensors::Data};
use crate::{
    dtype::{DType, DTypeKind},
    error::{Result, bail},
    formats::torch::constants::{constant, is_path_class},
    sparse::SparseTensor,
    tree::{
        Key, Map, PythonTypes, Value,
        python_types::{OBJECT, ORDERED_DICT, type_of},
    },
};

/// Hexadecimal text, such as `-0x1f`, in two's complement and little-endian.
fn parse_long(text: &str) -> Option<Vec<u8>> {
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let mut bytes: Vec<u8> = magnitude.strip_prefix("0x")?.as_bytes().rchunks(2).map(byte).collect::<Option<_>>()?;
    bytes.push(0);
    if magnitude.len() < text.len() {
        let mut carry = true;
        for byte in &mut bytes {
            (*byte, carry) = (!*byte).overflowing_add(carry.into());
        }
    }
    Some(bytes)
}

/// The real and the imaginary part of a complex number.
pub(super) fn complex_parts(value: &Value) -> Option<[f64; 2]> {
    match value {
        Value::Map(parts) if parts.len() == 2 => {
            Some([parts.get("real")?.as_number()?.as_f64(), parts.get("imag")?.as_number()?.as_f64()])
        }
        Value::Tensor(tensor) if tensor.rank() == 0 && tensor.dtype().kind() == DTypeKind::Complex => {
            let number = tensor.cast(DType::Complex128).ok()?.load().ok()?;
            Some(bytemuck::pod_read_unaligned(number.as_bytes().ok()?))
        }
        _ => None,
    }
}

impl Writer {
    pub(super) fn value(&mut self, value: &Value, path: &str, scope: &Scope<'_>) -> Result<()> {
        let description = scope.types.get(path).cloned().unwrap_or_default();
        let result = self.described(value, &description, path, scope);
        result.map_err(|error| error.in_tensor(path.strip_prefix('/').unwrap_or(path)))
    }

    fn described(&mut self, value: &Value, description: &Map, path: &str, scope: &Scope<'_>) -> Result<()> {
        let name = type_of(description);
        if name == OBJECT {
            let class = description.get("class").and_then(Value::as_str).unwrap_or("object");
            bail!(
                Lossy,
                "it is a {class}, and {FORMAT} of ours names no class of which an object, such as a module or a \
                 named tuple, could run code; write it as plain data (--lossy), leave it out (--exclude), or write \
                 .safetensors or .cask"
            );
        }
        if let Some(sparse) = SparseTensor::if_sparse(value) {
            return self.tensor(Data::Sparse(&sparse?), description, path, scope);
        }
        match (name, value) {
            (_, Value::Unreadable(error)) => return Err(error.clone()),
            ("numpy.generic", _) if self.numpy_scalar(value, description)? => {}
            ("complex", _) if let Some([real, imag]) = complex_parts(value) => {
                self.pickle.begin_call(("builtins", "complex")).number(real).number(imag).end_call();
            }
            ("numpy.ndarray", Value::Tensor(tensor)) => self.numpy_array(tensor)?,
            (_, Value::Tensor(tensor)) => self.tensor(Data::Dense(tensor), description, path, scope)?,
            (_, Value::List(items)) => self.list(items, description, path, scope)?,
            (_, Value::Map(map)) => self.map(map, description, path, scope)?,
            (_, Value::Str(text)) => self.text(text, name)?,
            ("bytearray", Value::Bytes(bytes)) => {
                self.pickle.begin_call(("builtins", "bytearray")).bytes(bytes)?.end_call();
            }
            (_, Value::Bytes(bytes)) => _ = self.pickle.bytes(bytes)?,
            (_, Value::Number(number)) => _ = self.pickle.number(*number),
            (_, Value::Bool(flag)) => _ = self.pickle.bool(*flag),
            (_, Value::Null) => _ = self.pickle.none(),
        }
        Ok(())
    }

    /// Text, or the object of the type `name` that it stands for.
    fn text(&mut self, text: &str, name: &str) -> Result<()> {
        match (name, name.split_once('.')) {
            ("constant", _) if let Some(constant) = constant(text) => self.pickle.global(constant),
            ("int", _) if let Some(bytes) = parse_long(text) => self.pickle.long(&bytes),
            ("numpy.dtype", _) if let Ok(dtype) = text.parse() => return self.numpy_dtype(&dtype),
            ("torch.device", _) => self.pickle.begin_call(("torch", "device")).str(text)?.end_call(),
            ("torch.layout", _) => self.pickle.begin_call(("torch.serialization", "_get_layout")).str(text)?.end_call(),
            (_, Some(("pathlib", class))) if is_path_class(class) => {
                self.pickle.begin_call(("pathlib", class)).str(text)?.end_call()
            }
            _ => self.pickle.str(text)?,
        };
        Ok(())
    }

    fn list(&mut self, items: &[Value], description: &Map, path: &str, scope: &Scope<'_>) -> Result<()> {
        let write_items = |this: &mut Self| {
            items.iter().enumerate().try_for_each(|(at, item)| this.value(item, &format!("{path}/{at}"), scope))
        };
        match type_of(description) {
            "tuple" => {
                self.pickle.begin_tuple();
                write_items(self)?;
                self.pickle.end_tuple();
            }
            "torch.Size" => {
                self.pickle.begin_call(("torch", "Size")).begin_tuple();
                write_items(self)?;
                self.pickle.end_tuple().end_call();
            }
            class @ ("set" | "frozenset") => {
                self.pickle.begin_call(("builtins", class)).begin_list();
                write_items(self)?;
                self.pickle.end_list().end_call();
            }
            "collections.deque" => {
                self.pickle.begin_call(("collections", "deque")).begin_list();
                write_items(self)?;
                self.pickle.end_list();
                if let Some(maxlen) = description.get("maxlen").and_then(|maxlen| maxlen.as_number()?.as_int::<usize>())
                {
                    self.pickle.number(maxlen.max(items.len()));
                }
                self.pickle.end_call();
            }
            _ => {
                self.pickle.begin_list();
                write_items(self)?;
                self.pickle.end_list();
            }
        }
        Ok(())
    }

    fn map(&mut self, map: &Map, description: &Map, path: &str, scope: &Scope<'_>) -> Result<()> {
        let name = type_of(description);
        match name {
            ORDERED_DICT => self.pickle.begin_call(("collections", "OrderedDict")).end_call().begin_contents(),
            "collections.defaultdict" => {
                self.pickle.begin_call(("collections", "defaultdict"));
                if let Some(factory) = description.get("factory").and_then(|factory| constant(factory.as_str()?)) {
                    self.pickle.global(factory);
                }
                self.pickle.end_call().begin_contents()
            }
            "collections.Counter" => self.pickle.begin_call(("collections", "Counter")).begin_dict(),
            "argparse.Namespace" => self.pickle.new_object(("argparse", "Namespace")).begin_dict(),
            "types.SimpleNamespace" => self.pickle.begin_call(("types", "SimpleNamespace")).end_call().begin_dict(),
            _ => self.pickle.begin_dict(),
        };
        let (described, types) = own_scope(description);
        let of_description = Scope::new(&described, &types);
        let original_keys = description.get("keys").and_then(Value::as_map);
        for (key, value) in map.iter() {
            let path = format!("{path}/{key}");
            if scope.attributes.contains(&path) {
                continue;
            }
            match original_keys.and_then(|keys| keys.get(&key.to_string())) {
                Some(original) => self.value(original, &format!("/keys/{key}"), &of_description)?,
                None => self.key(key)?,
            }
            self.value(value, &path, scope)?;
        }
        self.pickle.end_dict();
        match name {
            "collections.Counter" => _ = self.pickle.end_call(),
            "argparse.Namespace" | "types.SimpleNamespace" => _ = self.pickle.build(),
            ORDERED_DICT if description.get("attributes").is_some() => {
                self.pickle.begin_dict();
                self.attributes(description)?;
                self.pickle.end_dict().build();
            }
            _ => {}
        }
        Ok(())
    }

    fn key(&mut self, key: &Key) -> Result<()> {
        match key {
            Key::Str(text) => self.pickle.str(text)?,
            Key::Int(number) => self.pickle.number(*number),
        };
        Ok(())
    }

    /// The attributes in a description, as entries of the dict that is being written.
    pub(super) fn attributes(&mut self, description: &Map) -> Result<()> {
        let (described, types) = own_scope(description);
        let scope = Scope::new(&described, &types);
        for (name, value) in description.get("attributes").and_then(Value::as_map).into_iter().flat_map(Map::iter) {
            self.key(name)?;
            self.value(value, &format!("/attributes/{name}"), &scope)?;
        }
        Ok(())
    }
}

/// A description as a tree, and the types of the values in it.
fn own_scope(description: &Map) -> (Value, PythonTypes) {
    let types = description.get("types").and_then(Value::as_map).cloned().unwrap_or_default();
    (description.clone().into(), types.into())
}
