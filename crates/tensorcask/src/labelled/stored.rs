//! Labels, blocks and maps as tagged maps in a tree, whose names are those of the members of an .mts file.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::{
    BlockValues, LabelAxis, Labels, TensorBlock, TensorMap,
    map::{check_count, in_block},
    values::Lazy,
};
use crate::{
    dtype::{DType, Field},
    engine::{Identity, LazyTensor},
    error::{Error, ErrorKind, Result, bail, err},
    layout::Layout,
    tree::{BLOCK, Key, LABELS, Map, TAG, TENSOR_MAP, Value},
};

fn labels_value<'a>(names: impl Iterator<Item = &'a str>, rows: LazyTensor) -> Value {
    let names = Value::List(names.map(Value::from).collect());
    Map::from_iter([(TAG, LABELS.into()), ("columns", names), ("values", rows.into())]).into()
}

/// The columns, if an array is what Labels are stored as: a row of records with only int32 fields.
pub(crate) fn label_columns<'a>(dtype: &'a DType, shape: &[usize]) -> Option<&'a [Field]> {
    let DType::Record(record) = dtype else { return None };
    let fields = record.fields();
    let is_plain = fields.iter().all(|field| *field.dtype() == DType::Int32 && field.shape().is_empty());
    (shape.len() == 1 && is_plain && !fields.is_empty() && record.size() == 4 * fields.len()).then_some(fields)
}

/// The Labels that an array of records stands for, if it can.
pub(crate) fn labels_of_records(records: &LazyTensor) -> Option<Result<Value>> {
    let fields = label_columns(records.dtype(), records.shape())?;
    let rows = Layout::row_major(&[records.len(), fields.len()]).and_then(|layout| records.recut(DType::Int32, layout));
    Some(rows.map(|rows| labels_value(fields.iter().map(Field::name), rows)))
}

/// A block, or without `properties` a gradient. That has no tag, since it is no block by itself.
pub(crate) fn block_value(
    (values, samples, components): (LazyTensor, Value, Vec<Value>),
    properties: Option<Value>,
    gradients: Vec<(String, Value)>,
) -> Value {
    let mut map = Map::with_capacity(6);
    map.extend(properties.is_some().then_some((TAG, BLOCK)));
    map.extend([("values", values.into()), ("samples", samples)]);
    map.extend((!components.is_empty()).then_some(("components", components)));
    map.extend(properties.map(|properties| ("properties", properties)));
    map.extend((!gradients.is_empty()).then(|| ("gradients", Map::from_iter(gradients))));
    map.into()
}

pub(crate) fn map_value(keys: Value, blocks: Vec<Value>, info: &BTreeMap<String, String>) -> Value {
    let mut map = Map::from_iter([(TAG, TENSOR_MAP.into()), ("keys", keys)]);
    map.extend((!blocks.is_empty()).then_some(("blocks", blocks)));
    map.extend((!info.is_empty()).then(|| ("info", Map::from_iter(info.clone()))));
    map.into()
}

/// Shares the rows.
impl From<&Labels> for Value {
    fn from(labels: &Labels) -> Self {
        labels_value(labels.names().iter().map(String::as_str), labels.as_tensor().into())
    }
}

fn value_of<V: BlockValues>(block: &TensorBlock<V>, is_gradient: bool) -> Value {
    let own = (block.values.lazy(), Value::from(&block.samples), block.components.iter().map(Value::from).collect());
    let gradients = block.gradients().map(|(name, gradient)| (name.to_owned(), value_of(gradient, true)));
    block_value(own, (!is_gradient).then(|| Value::from(&block.properties)), gradients.collect())
}

/// Shares the values and the labels.
impl<V: BlockValues> From<&TensorBlock<V>> for Value {
    fn from(block: &TensorBlock<V>) -> Self {
        value_of(block, false)
    }
}

/// Shares the values and the labels.
impl<V: BlockValues> From<&TensorMap<V>> for Value {
    fn from(map: &TensorMap<V>) -> Self {
        map_value(Value::from(&map.keys), map.blocks.iter().map(Value::from).collect(), &map.info)
    }
}

impl Value {
    /// Whether this is tagged as a [`TensorMap`].
    pub fn is_tensor_map(&self) -> bool {
        self.as_map().and_then(Map::tag) == Some(TENSOR_MAP)
    }

    /// Whether this is tagged as a [`TensorBlock`].
    pub fn is_tensor_block(&self) -> bool {
        self.as_map().and_then(Map::tag) == Some(BLOCK)
    }

    /// Whether this is tagged as [`Labels`].
    pub fn is_labels(&self) -> bool {
        self.as_map().and_then(Map::tag) == Some(LABELS)
    }
}

pub(crate) fn is_labelled(value: &Value) -> bool {
    matches!(value.as_map().and_then(Map::tag), Some(LABELS | BLOCK | TENSOR_MAP))
}

fn expect(value: &Value, is_it: fn(&Value) -> bool, wanted: &str) -> Result<()> {
    let found = match value {
        _ if is_it(value) => return Ok(()),
        _ if value.is_tensor_map() => "a TensorMap",
        _ if value.is_tensor_block() => "a TensorBlock",
        _ if value.is_labels() => "Labels",
        _ => value.describe(),
    };
    bail!(TypeMismatch, "this is {found}, not {wanted}")
}

/// The entries of these names. Any other is an error, since it would be lost.
fn entries<'a, const N: usize>(value: &'a Value, names: [&str; N]) -> Result<[Option<&'a Value>; N]> {
    let mut found = [None; N];
    for (key, value) in value.as_map().ok_or_else(|| err!(Corrupt, "it is {}, not a map", value.describe()))?.iter() {
        match key {
            Key::Str(key) if key == TAG => {}
            Key::Str(key) if let Some(at) = names.iter().position(|name| name == key) => found[at] = Some(value),
            _ => bail!(Corrupt, "it has an entry \"{key}\", which is none of {names:?}"),
        }
    }
    Ok(found)
}

fn required<'a>(entry: Option<&'a Value>, name: &str) -> Result<&'a Value> {
    entry.ok_or_else(|| err!(Corrupt, "its {name} are missing"))
}

fn tensor_in(entry: Option<&Value>) -> Result<&LazyTensor> {
    required(entry, "values")?.tensor().unwrap_or_else(|| bail!(Corrupt, "its values are no tensor"))
}

fn list_in<'a>(entry: Option<&'a Value>, name: &str) -> Result<&'a [Value]> {
    entry.map_or(Some(&[][..]), Value::as_list).ok_or_else(|| err!(Corrupt, "its {name} are no list"))
}

fn map_in<'a>(entry: Option<&'a Value>, name: &str) -> Result<impl Iterator<Item = (String, &'a Value)>> {
    let map =
        entry.map(|value| value.as_map().ok_or_else(|| err!(Corrupt, "its {name} entry is no map"))).transpose()?;
    Ok(map.into_iter().flat_map(Map::iter).map(|(key, value)| (key.to_string(), value)))
}

/// A rule that is broken in a file, near `tensor`, is damage and not a bad argument.
fn damage(error: Error, tensor: &LazyTensor) -> Error {
    tensor.annotate(if error.kind() == ErrorKind::InvalidArgument {
        err!(Corrupt, "{}", error.reason())
    } else {
        error
    })
}

/// Reads labels. Those that several blocks share in the file are read and checked once, and shared in memory too.
#[derive(Default)]
struct Reader<'a> {
    known: HashMap<Identity<'a>, (&'a [Value], Labels)>,
    /// The maps that have occurred more than once, by the address that their clones share.
    repeated: HashMap<usize, Labels>,
}

impl<'a> Reader<'a> {
    fn labels(&mut self, value: &'a Value) -> Result<Labels> {
        let address = value.as_map().map_or(0, Map::address);
        if let Some(labels) = self.repeated.get(&address) {
            return Ok(labels.clone());
        }
        expect(value, Value::is_labels, "Labels")?;
        let [columns, rows] = entries(value, ["columns", "values"])?;
        let (columns, rows) = (list_in(columns, "columns")?, tensor_in(rows)?);
        if let Some((_, labels)) = self.known.get(&rows.identity()).filter(|(known, _)| *known == columns) {
            self.repeated.insert(address, labels.clone());
            return Ok(labels.clone());
        }
        let read = || {
            let names: Option<Vec<_>> = columns.iter().map(Value::as_str).collect();
            let names = names.ok_or_else(|| err!(Corrupt, "the names of its columns are not all text"))?;
            Labels::check_matrix(names.len(), rows.dtype(), rows.shape())?;
            Labels::from_tensor(names, &rows.load()?)
        };
        let labels = read().map_err(|error| damage(error, rows))?;
        self.known.insert(rows.identity(), (columns, labels.clone()));
        Ok(labels)
    }

    fn part(&mut self, entry: Option<&'a Value>, name: &str) -> Result<Labels> {
        self.labels(required(entry, name)?).map_err(|error| error.context(name))
    }

    /// A block, or a gradient if it is given the properties of its block.
    fn block(&mut self, value: &'a Value, inherited: Option<&Labels>) -> Result<Lazy> {
        let [values, samples, components, properties, gradients] =
            entries(value, ["values", "samples", "components", "properties", "gradients"])?;
        let values = tensor_in(values)?;
        let mut read = || {
            let samples = self.part(samples, "samples")?;
            let components = list_in(components, "components")?.iter().map(|one| self.part(Some(one), "components"));
            let components = components.collect::<Result<_>>()?;
            let properties = match inherited {
                Some(inherited) if properties.is_none() => inherited.clone(),
                _ => self.part(properties, "properties")?,
            };
            let mut block = TensorBlock::new(values.clone(), samples, components, properties)?;
            for (name, gradient) in map_in(gradients, "gradients")? {
                let gradient = self.block(gradient, Some(&block.properties));
                let gradient = gradient.map_err(|error| error.context(format_args!("gradient {name:?}")))?;
                block.push_gradient(name, gradient)?;
            }
            Ok(block)
        };
        read().map_err(|error| damage(error, values))
    }
}

/// A map of which only the keys and the info have been read.
struct Outline<'a> {
    /// Without blocks.
    head: TensorMap<LazyTensor>,
    blocks: &'a [Value],
}

impl<'a> Outline<'a> {
    fn of(value: &'a Value) -> Result<Self> {
        expect(value, Value::is_tensor_map, "a TensorMap")?;
        let [keys, blocks, info] = entries(value, ["keys", "blocks", "info"])?;
        let mut head =
            TensorMap { keys: Reader::default().part(keys, "keys")?, blocks: Vec::new(), info: BTreeMap::new() };
        let mut check = || {
            let blocks = list_in(blocks, "blocks")?;
            check_count(&head.keys, blocks.len())?;
            for (key, text) in map_in(info, "info")? {
                let text = text.as_str().ok_or_else(|| err!(Corrupt, "the info entry {key:?} is not text"))?;
                head.set_info(key, text)?;
            }
            Ok(blocks)
        };
        let rows = tensor_in(keys.and_then(|keys| keys.get("values")))?;
        let blocks = check().map_err(|error| damage(error, rows))?;
        Ok(Self { head, blocks })
    }

    fn block(&self, at: usize, first: Option<&Lazy>, reader: &mut Reader<'a>) -> Result<Lazy> {
        let read = |block: Lazy| match first.map_or(Ok(()), |first| block.check_like(first)) {
            Ok(()) => Ok(block),
            Err(error) => Err(damage(error, &block.values)),
        };
        reader.block(&self.blocks[at], None).and_then(read).map_err(|error| in_block(error, &self.head.keys, at))
    }

    fn open(&self, chosen: &[usize]) -> Result<TensorMap<LazyTensor>> {
        let (mut reader, mut blocks) = (Reader::default(), Vec::with_capacity(chosen.len()));
        reader.known.reserve(chosen.len());
        for &at in chosen {
            blocks.push(self.block(at, blocks.first(), &mut reader)?);
        }
        Ok(self.head.with_blocks(self.head.keys.take(chosen)?, blocks))
    }

    /// Checks all blocks, with the labels of only two in memory.
    fn check(&self) -> Result<()> {
        let mut first = None;
        for at in 0..self.blocks.len() {
            let block = self.block(at, first.as_ref(), &mut Reader::default())?;
            first.get_or_insert(block);
        }
        Ok(())
    }
}

impl Labels {
    /// Reads and checks the Labels that `value` stands for. That may also be a row of records with int32 fields, as
    /// which a file of Labels alone opens unless its name says .mts.
    ///
    /// # Errors
    ///
    /// Fails if the value is of another kind or breaks a rule, or if a [read](crate#errors) fails.
    pub fn from_value(value: &Value) -> Result<Self> {
        let of_records = value.as_tensor().and_then(labels_of_records).transpose()?;
        Reader::default().labels(of_records.as_ref().unwrap_or(value))
    }
}

impl TensorBlock<LazyTensor> {
    /// Reads the labels of the block that `value` stands for and checks every rule. The values stay where they are.
    ///
    /// # Errors
    ///
    /// Fails if the value is of another kind or breaks a rule, or if a [read](crate#errors) fails.
    pub fn from_value(value: &Value) -> Result<Self> {
        expect(value, Value::is_tensor_block, "a TensorBlock")?;
        Reader::default().block(value, None)
    }
}

impl TensorMap<LazyTensor> {
    /// Reads the labels of the map that `value` stands for and checks every rule. The values stay where they are, so
    /// the map can be sliced before it is [loaded](Self::load) or saved.
    ///
    /// # Errors
    ///
    /// Fails if the value is of another kind or breaks a rule, or if a [read](crate#errors) fails.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use tensorcask::{LabelAxis, Labels, TensorMap};
    ///
    /// let file = tensorcask::open("soap.mts")?;
    /// let carbon = TensorMap::from_value_filtered(file.root(), &Labels::from_rows(["center_type"], [[6]])?)?;
    /// let first_system = carbon.slice(LabelAxis::Samples, &Labels::from_rows(["system"], [[0]])?)?.load()?;
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn from_value(value: &Value) -> Result<Self> {
        let outline = Outline::of(value)?;
        outline.open(&Vec::from_iter(0..outline.blocks.len()))
    }

    /// As [`from_value`](Self::from_value) and then [`filter_blocks`](Self::filter_blocks), but nothing of the other
    /// blocks is read.
    ///
    /// # Errors
    ///
    /// Fails if the value is of another kind or breaks a rule, or if a [read](crate#errors) fails.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{Labels, Tensor, TensorBlock, TensorMap, Value};
    ///
    /// let values = Tensor::from_vec(vec![1.0, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let block = TensorBlock::new(values, Labels::range("atom", 2)?, vec![], Labels::range("n", 2)?)?;
    /// let map = TensorMap::new(Labels::from_rows(["z"], [[1], [8]])?, vec![block.clone(), block.clone()])?;
    ///
    /// let value = Value::from(&map);
    /// assert!(value.is_tensor_map() && value.get("keys").unwrap().is_labels());
    /// assert!(Value::from(&block).is_tensor_block());
    /// let oxygen = TensorMap::from_value_filtered(&value, &Labels::from_rows(["z"], [[8]])?)?;
    /// assert_eq!(oxygen.len(), 1);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn from_value_filtered(value: &Value, selection: &Labels) -> Result<Self> {
        let outline = Outline::of(value)?;
        outline.open(&outline.head.keys.select(selection)?)
    }
}

fn check_one(value: &Value) -> Result<()> {
    match value {
        _ if value.is_tensor_map() => Outline::of(value)?.check(),
        _ if value.is_tensor_block() => TensorBlock::from_value(value).map(drop),
        _ => Labels::from_value(value).map(drop),
    }
}

/// Reads all labels in a tree, and checks the rules of all its Labels, blocks and maps.
pub(crate) fn check_tree(value: &Value) -> Result<()> {
    match value {
        _ if is_labelled(value) => check_one(value),
        Value::Map(map) => map.iter().try_for_each(|(_, child)| check_tree(child)),
        Value::List(items) => items.iter().try_for_each(check_tree),
        _ => Ok(()),
    }
}

/// Makes plain maps of the blocks and maps that have lost parts which they need. What is left of them is checked.
pub(crate) fn untag_broken(value: &mut Value) -> Result<()> {
    if is_labelled(value) {
        match (check_one(value), value.is_labels(), &mut *value) {
            (Err(error), false, Value::Map(map)) if error.kind() == ErrorKind::Corrupt => drop(map.remove(TAG)),
            (checked, ..) => return checked,
        }
    }
    value.children_mut().try_for_each(untag_broken)
}

/// Narrows every map in a tree to the selections, and with them every block that stands alone. Returns their number.
pub(crate) fn select_in_tree(value: &mut Value, selections: &[(LabelAxis, Labels)]) -> Result<usize> {
    let (by_key, within): (Vec<_>, Vec<_>) = selections.iter().partition(|(axis, _)| *axis == LabelAxis::Keys);
    if value.is_tensor_map() {
        let outline = Outline::of(value)?;
        let mut chosen = Vec::from_iter(0..outline.blocks.len());
        for (_, selection) in by_key {
            chosen = outline.head.keys.take(&chosen)?.select(selection)?.into_iter().map(|at| chosen[at]).collect();
            if chosen.is_empty() {
                let keys = &outline.head.keys;
                let first = Vec::from_iter((0..keys.len().min(8)).map(|at| keys.describe_row(at))).join(", ");
                bail!(NoSuchTensor, "no key matches the selection; the {} keys start with [{first}]", keys.len());
            }
        }
        let map =
            within.iter().try_fold(outline.open(&chosen)?, |map, (axis, selection)| map.slice(*axis, selection))?;
        *value = Value::from(&map);
    } else if value.is_tensor_block() && by_key.is_empty() {
        let slice = |block: Lazy, (axis, selection): &&(LabelAxis, Labels)| block.slice(*axis, selection);
        *value = Value::from(&within.iter().try_fold(TensorBlock::from_value(value)?, slice)?);
    } else {
        return value.children_mut().map(|child| select_in_tree(child, selections)).sum();
    }
    Ok(1)
}
