//! NumPy's descriptions of dtypes.

use super::literal::{Literal, quote};
use crate::{
    dtype::{DType, DTypeKind, Field, Record},
    error::{Result, bail, err},
    layout::tuple_text,
    storage::Swap,
};

/// A dtype as it is stored, with what to swap if it is not all little-endian.
pub(crate) type Stored = (DType, Option<Swap>);

pub(crate) fn parse_code(text: &str) -> Result<Stored> {
    let code = text.strip_prefix(['<', '>', '=', '|']).unwrap_or(text);
    let dtype = match DType::from_numpy_code(code) {
        Some(dtype) => dtype,
        // What ml_dtypes writes for this type, and NumPy then refuses.
        None if code == "f1" => DType::Float8E5M2,
        None if code.starts_with('O') || code == "object" => {
            bail!(Unsupported, "this is an object array, a pickle that is never run; save it with a plain dtype")
        }
        None => bail!(Unsupported, "the dtype {} is unknown", quote(text)),
    };
    let swap = (text.starts_with('>') && dtype.swap_unit() > 1).then(|| Swap::Units(dtype.swap_unit()));
    Ok((dtype, swap))
}

pub(super) fn parse_shape(shape: &Literal) -> Result<Vec<usize>> {
    let len = |item: &Literal| if let Literal::Int(len) = item { usize::try_from(*len).ok() } else { None };
    let lens = if let Literal::Tuple(items) = shape { items.iter().map(len).collect() } else { None };
    lens.ok_or_else(|| err!(Corrupt, "the .npy header has a shape that is no tuple of sizes"))
}

pub(super) fn parse(descr: &Literal) -> Result<Stored> {
    match descr {
        Literal::Str(code) => parse_code(code),
        Literal::List(fields) => parse_record(fields),
        _ => bail!(Corrupt, "the .npy header has a descr that is neither a string nor a list"),
    }
}

fn parse_record(entries: &[Literal]) -> Result<Stored> {
    let malformed = || err!(Corrupt, "the .npy header has a field that is not (name, dtype) or (name, dtype, shape)");
    let (mut fields, mut swaps, mut offset) = (Vec::new(), Vec::new(), 0usize);
    for entry in entries {
        let (Literal::Tuple(parts) | Literal::List(parts)) = entry else { return Err(malformed()) };
        let (name, descr, shape) = match &parts[..] {
            [name, descr] => (name, descr, Vec::new()),
            [name, descr, len @ Literal::Int(_)] => (name, descr, parse_shape(&Literal::Tuple(vec![len.clone()]))?),
            [name, descr, shape] => (name, descr, parse_shape(shape)?),
            _ => return Err(malformed()),
        };
        let (dtype, swap) = parse(descr)?;
        let field = match name {
            Literal::Str(name) => Field::new(name, dtype, offset),
            Literal::Tuple(pair) => match &pair[..] {
                [Literal::Str(title), Literal::Str(name)] => Field::new(name, dtype, offset).with_title(title),
                [_, Literal::Str(name)] => Field::new(name, dtype, offset),
                _ => return Err(malformed()),
            },
            _ => return Err(malformed()),
        };
        let field = field.with_shape(&shape);
        let end = offset.saturating_add(field.size()?);
        swaps.extend(swap.map(|swap| (offset..end, swap)));
        offset = end;
        let is_padding = field.name().is_empty() && field.dtype().kind() == DTypeKind::Void;
        if !is_padding {
            fields.push(field);
        }
    }
    let record = Record::new(fields, offset).map_err(|error| err!(Corrupt, "{}", error.reason()))?;
    Ok((DType::Record(record), (!swaps.is_empty()).then_some(Swap::Fields(offset, swaps))))
}

/// The descr as Python source.
pub(crate) fn text(dtype: &DType) -> Result<String> {
    let DType::Record(record) = dtype else {
        let Some(code) = dtype.numpy_code() else {
            bail!(
                Lossy,
                "NumPy's files cannot hold {dtype}; cast it (--dtype float32), or write .safetensors or .cask"
            );
        };
        return Ok(format!("'{}{code}'", if dtype.swap_unit() > 1 { '<' } else { '|' }));
    };
    let (mut entries, mut end) = (Vec::new(), 0);
    let padding = |from: usize, to: usize| (to > from).then(|| format!("('', '|V{}')", to - from));
    for field in record.fields() {
        entries.extend(padding(end, field.offset()));
        let name = quote(field.name());
        let name = field.title().map_or(name.clone(), |title| format!("({}, {name})", quote(title)));
        let shape = if field.shape().is_empty() { String::new() } else { format!(", {}", tuple_text(field.shape())) };
        entries.push(format!("({name}, {}{shape})", text(field.dtype())?));
        end = field.offset() + field.size()?;
    }
    entries.extend(padding(end, record.size()));
    Ok(format!("[{}]", entries.join(", ")))
}
