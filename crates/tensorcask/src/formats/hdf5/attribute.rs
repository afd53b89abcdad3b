//! The attributes of an object: in its header, or in a fractal heap.

use super::{
    btree2::{self, BTree2},
    dataspace::Dataspace,
    datatype::{Class, Datatype},
    fields::{before_nul, name_of},
    fractal_heap::FractalHeap,
    header::{self, Header, kind},
    object::Objects,
    strings,
};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    layout::{Dims, Layout},
    tensor::Tensor,
    tree::Value,
};

const WHAT: &str = "an attribute";
const ID_LEN: usize = 8;

pub(super) struct Attribute {
    pub(super) name: String,
    datatype: Datatype,
    /// `None` if it is empty, and has not even a shape.
    shape: Option<Dims<usize>>,
    /// All of the elements.
    data: Vec<u8>,
}

/// In the order of their creation if that is known, and else of their names.
pub(super) fn read_all(objects: &Objects, header: &Header) -> Result<Vec<Attribute>> {
    let mut all = Vec::new();
    for message in header.all(kind::ATTRIBUTE) {
        if message.is_shared {
            return Err(header::in_shared_heap());
        }
        all.push((message.order.into(), Attribute::parse(objects, &message.data)?));
    }
    if let Some(info) = header.data(kind::ATTRIBUTE_INFO)? {
        all.extend(in_heap(objects, info)?);
    }
    let order = |&(order, _): &(u32, Attribute)| header.tracks_attribute_order().then_some(order);
    all.sort_by(|a, b| (order(a), &a.1.name).cmp(&(order(b), &b.1.name)));
    Ok(all.into_iter().map(|(_, attribute)| attribute).collect())
}

/// Each with its place in the order of creation.
fn in_heap(objects: &Objects, info: &[u8]) -> Result<Vec<(u32, Attribute)>> {
    let reader = &objects.reader;
    let mut fields = reader.fields(info, "the attribute info of an object");
    fields.version(0..=0)?;
    let tracks_order = fields.u8()? & 1 != 0;
    fields.skip(if tracks_order { 2 } else { 0 })?;
    let Some(heap) = fields.optional_address()? else { return Ok(Vec::new()) };
    let mut heap = FractalHeap::open(reader, heap)?;
    let tree = BTree2::open(reader, fields.address()?, btree2::kind::ATTRIBUTE_NAMES)?;
    let records = tree.records(reader, None, |_| Ok(0))?;
    let (mut ids, mut orders) = (Vec::new(), Vec::new());
    for record in &records {
        let mut fields = reader.fields(record, "a B-tree record");
        ids.push(fields.take(ID_LEN)?);
        if fields.u8()? & header::SHARED != 0 {
            return Err(header::in_shared_heap());
        }
        orders.push(fields.u32()?);
    }
    let parse = |(order, message): (u32, Vec<u8>)| Ok((order, Attribute::parse(objects, &message)?));
    orders.into_iter().zip(heap.objects(ids.into_iter())?).map(parse).collect()
}

/// Text, or bytes if it is not UTF-8.
pub(in crate::formats) fn text_value(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| Value::Bytes(bytes.into()), Value::from)
}

/// The items, in row-major order, as lists within each other. There is at least one.
pub(in crate::formats) fn nested(mut items: Vec<Value>, shape: &[usize]) -> Value {
    for &len in shape.iter().rev() {
        let mut rest = items.into_iter();
        items = (0..rest.len() / len).map(|_| Value::List(rest.by_ref().take(len).collect())).collect();
    }
    items.pop().unwrap_or_default()
}

impl Attribute {
    fn parse(objects: &Objects, message: &[u8]) -> Result<Self> {
        let mut fields = objects.reader.fields(message, WHAT);
        let (version, flags) = (fields.version(1..=3)?, fields.u8()?);
        let lens = [fields.size(2)?, fields.size(2)?, fields.size(2)?];
        fields.skip(usize::from(version == 3))?;
        let (multiple, flags) = if version == 1 { (8, 0) } else { (1, flags) };
        let [name, datatype, space] = lens.map(|len| fields.take(len.next_multiple_of(multiple)));
        let name = name_of(before_nul(name?));
        let parse = || {
            if flags & 2 != 0 {
                return Err(header::in_shared_heap());
            }
            let datatype = objects.datatype(datatype?, flags & 1 != 0)?;
            let shape = Dataspace::parse(&objects.reader, space?)?.map(|space| space.shape);
            let count = shape.as_ref().map_or(Ok(0), |shape| Layout::row_major(shape).map(|layout| layout.count()))?;
            let data = fields.take(count.saturating_mul(datatype.size))?.into();
            Ok((datatype, shape, data))
        };
        let (datatype, shape, data) = parse().map_err(|error| error.context(format_args!("its attribute {name:?}")))?;
        Ok(Self { name, datatype, shape, data })
    }

    /// NetCDF has no null, and stores what has no elements as one: empty text, or an empty array.
    pub(super) fn empty_in_netcdf(&self) -> Result<Value> {
        Ok(match &self.datatype.class {
            Class::Plain(DType::Bytes(_), _) => "".into(),
            Class::Plain(dtype, _) => Tensor::zeros(dtype.clone(), &[0])?.into(),
            _ => Value::List(Vec::new()),
        })
    }

    /// Strings of variable length are text or lists of it. All else is a tensor, and so keeps its dtype.
    pub(super) fn value(&self, objects: &Objects) -> Result<Value> {
        let Some(shape) = &self.shape else { return Ok(Value::Null) };
        let (inner_shape, item) = self.datatype.unnested();
        let shape = [&shape[..], &inner_shape].concat();
        objects.reader.file.limits.check_rank(shape.len())?;
        if matches!(item.class, Class::Text) {
            let text = |element| Ok(text_value(before_nul(&objects.heap_object(element, 1)?)));
            let texts = self.data.chunks(item.size).map(text).collect::<Result<Vec<_>>>()?;
            return Ok(if texts.is_empty() { Value::List(texts) } else { nested(texts, &shape) });
        }
        let (dtype, mut data) = (item.stored_dtype()?, self.data.clone());
        item.fix(&mut data);
        let stored = LazyTensor::from(Tensor::from_bytes(data, dtype, &shape)?);
        let decoded = strings::decoded(&objects.reader, &mut objects.heap.borrow_mut(), item, stored)?;
        objects.reader.spend(decoded.byte_len())?;
        Ok(decoded.share_or_load()?.into())
    }

    /// Its value, if it is one string of either kind.
    pub(super) fn text(&self, objects: &Objects) -> Option<String> {
        match (&self.datatype.class, self.data.len() == self.datatype.size) {
            (Class::Text, true) => Some(name_of(before_nul(&objects.heap_object(&self.data, 1).ok()?))),
            (Class::Plain(DType::Bytes(_), _), true) => Some(name_of(before_nul(&self.data))),
            _ => None,
        }
    }

    /// The bytes of each of its lists of variable length.
    pub(super) fn sequences(&self, objects: &Objects) -> Result<Vec<Vec<u8>>> {
        let Class::Sequence(item) = &self.datatype.class else {
            bail!(Corrupt, "its attribute {:?} does not hold lists", self.name);
        };
        self.data.chunks(self.datatype.size).map(|element| objects.heap_object(element, item.size)).collect()
    }

    /// Its values, if they are integers.
    pub(super) fn integers(&self, objects: &Objects) -> Option<Vec<i64>> {
        let tensor = self.value(objects).ok()?.as_tensor()?.cast(DType::Int64).ok()?;
        tensor.load().ok()?.to_vec().ok()
    }
}
