//! Version 7.3: HDF5, with the axes reversed and the class in an attribute. Cells are references to hidden objects.

use std::{collections::HashMap, rc::Rc};

use super::values;
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{
        Document, Input,
        hdf5::{Object, Walker},
    },
    layout::Layout,
    tensor::Tensor,
    tree::{Map, Value},
};

const CLASS: &str = "MATLAB_class";
/// Groups of the root that hold what variables refer to.
const HIDDEN: [&str; 2] = ["#refs#", "#subsystem#"];

pub(super) fn read(input: &Input<'_>) -> Result<Document> {
    let walker = Walker::open(input)?;
    let root = walker.root.clone();
    let mut names = root.member_names()?;
    names.retain(|name| !HIDDEN.contains(&&**name));
    let mut variables = Variables { walker, ancestors: Vec::new(), depth: 0 };
    let fields = variables.fields(&root, &names)?;
    variables.walker.finish()?;
    Ok(Document::of(fields))
}

struct Variables<'a> {
    walker: Walker<'a>,
    ancestors: Vec<Rc<Object>>,
    /// The lists and maps around the current value.
    depth: usize,
}

fn dtype_of(class: &str) -> Option<DType> {
    match class {
        "logical" => Some(DType::Bool),
        "canonical empty" => Some(DType::Float64),
        _ => values::NUMBERS.into_iter().find(|(name, _)| *name == class).map(|(_, dtype)| dtype),
    }
}

/// The elements of a dataset as its class has them, with the axes as they are stored.
fn numbers(dataset: &Object, class: &str) -> Result<LazyTensor> {
    let tensor = dataset.tensor()?;
    match tensor.dtype() {
        DType::Record(record) if record.fields().len() == 2 => {
            let [real, imaginary] = [0, 1].map(|number| &record.fields()[number]);
            let is_packed = real.dtype() == imaginary.dtype() && record.size() == 2 * real.dtype().block().1;
            let is_complex = is_packed && (real.name(), imaginary.name()) == ("real", "imag");
            if is_complex { tensor.reinterpret(values::complex_of(real.dtype())?) } else { Ok(tensor) }
        }
        _ if class == "logical" => tensor.cast(DType::Bool),
        _ => Ok(tensor),
    }
}

fn reversed(tensor: &LazyTensor) -> Result<LazyTensor> {
    tensor.permute(&Vec::from_iter((0..tensor.rank()).rev()))
}

impl Variables<'_> {
    /// The value of an object, which is unreadable if only that object is at fault.
    fn value(&mut self, holder: &Object, object: Result<Rc<Object>>, levels: usize) -> Result<Value> {
        self.walker.count(levels as u64, 0)?;
        let value = object.and_then(|object| {
            self.walker.input.limits().check_nesting(self.depth + levels)?;
            if self.ancestors.iter().any(|ancestor| Rc::ptr_eq(ancestor, &object)) {
                bail!(Corrupt, "it holds itself");
            }
            self.ancestors.push(object.clone());
            self.depth += levels;
            let value = self.of_class(&object, &object.text(CLASS).unwrap_or_default());
            self.depth -= levels;
            self.ancestors.pop();
            value
        });
        self.walker.or_unreadable(holder, value)
    }

    fn of_class(&mut self, object: &Rc<Object>, class: &str) -> Result<Value> {
        let is_set = |flag: &str| object.integers(flag).is_some_and(|values| values.iter().any(|&value| value != 0));
        if object.has_attribute("MATLAB_object_decode") || class == "function_handle" {
            return Err(values::opaque(class));
        } else if let Some(rows) = object.integers("MATLAB_sparse") {
            return self.sparse(object, class, rows.first().copied().unwrap_or(-1));
        } else if object.is_group() {
            return self.structs(object);
        } else if is_set("MATLAB_empty") {
            return self.empty(object, class);
        } else if object.has_references() {
            let (shape, items) = self.referenced(object)?;
            return values::cells(items, &shape);
        }
        let tensor = numbers(object, class)?;
        if class != "char" {
            return Ok(reversed(&tensor)?.into());
        }
        self.walker.count(0, tensor.byte_len())?;
        values::text(&tensor.cast(DType::UInt32)?.load()?.to_vec()?, reversed(&tensor)?.shape())
    }

    /// The data of an empty array is its shape, which is not reversed.
    fn empty(&mut self, object: &Object, class: &str) -> Result<Value> {
        let lens = object.tensor()?;
        self.walker.input.limits().check_rank(lens.len())?;
        let shape: Vec<_> =
            lens.cast(DType::UInt64)?.load()?.to_vec::<u64>()?.iter().map(|&len| len as usize).collect();
        match (dtype_of(class), Layout::row_major(&shape)?.count()) {
            (Some(dtype), 0) => Ok(Tensor::zeros(dtype, &shape)?.into()),
            (Some(_), _) => bail!(Corrupt, "it is marked as empty, but has the shape {shape:?}"),
            (None, _) if class == "char" => Ok("".into()),
            (None, 1) if class == "struct" => Ok(Map::new().into()),
            (None, _) => Ok(Value::List(Vec::new())),
        }
    }

    /// The shape of a dataset of references as MATLAB has it, and what they lead to, in column-major order.
    fn referenced(&mut self, object: &Object) -> Result<(Vec<usize>, Vec<Value>)> {
        let (mut shape, addresses) = self.walker.references(object)?;
        shape.reverse();
        let levels = shape.iter().filter(|&&len| len != 1).count().max(1);
        let levels = if levels == 1 { 1 } else { shape.len() };
        let item = |address| {
            let item = self.walker.referenced(object, address);
            self.value(object, item, levels)
        };
        Ok((shape.clone(), addresses.into_iter().map(item).collect::<Result<_>>()?))
    }

    fn fields(&mut self, group: &Rc<Object>, names: &[String]) -> Result<Map> {
        let field = |name: &String| {
            self.walker.count(0, name.len() as u64)?;
            let member = self.walker.member(group, name);
            Ok((name.clone(), self.value(group, member, 1)?))
        };
        names.iter().map(field).collect()
    }

    /// In an array of structs each field is a dataset of references without a class, one for each struct.
    fn structs(&mut self, group: &Rc<Object>) -> Result<Value> {
        let mut names = group.member_names()?;
        let order = group.texts("MATLAB_fields").unwrap_or_default();
        self.walker.count(0, names.iter().chain(&order).map(|name| name.len() as u64).sum())?;
        let places: HashMap<_, _> = order.iter().zip(0..).collect();
        names.sort_by_cached_key(|name| places.get(name).copied().unwrap_or(usize::MAX));
        let first = names.first().and_then(|name| self.walker.member(group, name).ok());
        if !first.is_some_and(|first| first.has_references() && !first.has_attribute(CLASS)) {
            return Ok(self.fields(group, &names)?.into());
        }
        let (mut shape, mut structs) = (None, Vec::new());
        for name in &names {
            let field = self.walker.member(group, name)?;
            self.depth += 1;
            let referenced = self.referenced(&field);
            self.depth -= 1;
            let (own_shape, items) = referenced?;
            if *shape.get_or_insert_with(|| own_shape.clone()) != own_shape {
                bail!(Corrupt, "its fields have different shapes");
            }
            self.walker.count(0, (name.len() * items.len()) as u64)?;
            structs.resize_with(items.len(), Map::new);
            structs.iter_mut().zip(items).for_each(|(fields, item)| _ = fields.insert(&**name, item));
        }
        values::structs(structs.into_iter().map(Value::from).collect(), &shape.unwrap_or_default())
    }

    /// Without elements it has only the pointers to its columns.
    fn sparse(&mut self, group: &Rc<Object>, class: &str, rows: i64) -> Result<Value> {
        let flat = |tensor: LazyTensor| tensor.reshape(&[tensor.len()]);
        let starts = flat(self.walker.member(group, "jc")?.tensor()?)?;
        let rows = usize::try_from(rows).map_err(|_| err!(Corrupt, "it has fewer than no rows"))?;
        let (shape, count) = ([rows, starts.len().saturating_sub(1)], values::stored_count(&starts)?);
        let (indices, data) = if count == 0 {
            let nothing = |dtype| Tensor::zeros(dtype, &[0]).map(LazyTensor::from);
            (nothing(starts.dtype().clone())?, nothing(dtype_of(class).unwrap_or(DType::Float64))?)
        } else {
            let (indices, data) = (self.walker.member(group, "ir")?, self.walker.member(group, "data")?);
            (flat(indices.tensor()?)?, flat(numbers(&data, class)?)?)
        };
        values::sparse(&shape, starts, count, indices, data)
    }
}
