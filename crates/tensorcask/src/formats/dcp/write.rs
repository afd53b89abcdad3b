//! Writes a tree as one rank would: flattened into items as torch does it, with large tensors cut into pieces.

use std::io;

use indexmap::IndexMap;

use super::{
    metadata::{Entry, Index, Item, Place, TensorEntry},
    names::{INDEX, data_name},
    nesting::{name_of, to_skeleton},
    pieces::{as_pairs, byte_len},
};
use crate::{
    codec::Compression,
    engine::{self, LazyTensor, Piece},
    error::{Result, bail},
    formats::{
        Document, Format, Plan,
        torch::{TENSOR_DATA, records_around},
    },
    layout::{Bounds, Dims, Index as Slice, RegularGrid},
    parallel::Job,
    storage::{FolderWriter, Output},
    tree::{Key, Map, PythonTypes, Value, python_types::type_of},
    zip::{Encoded, ZipWriter},
};

/// A rank of torch's loads every piece that it touches whole.
const MAX_PIECE: u64 = 16 << 20;
/// A new file is begun once one has this many bytes.
const FILE_SIZE: u64 = 4 << 30;

/// A tensor and the grid of its pieces, each of which is a run of its row-major bytes.
struct Cut {
    tensor: LazyTensor,
    /// As torch counts. `None` if there are no elements.
    grid: Option<RegularGrid>,
    shape: Dims<usize>,
    /// The bytes of a full piece, and of a row of pieces along the axis that is cut.
    step: u64,
    period: u64,
}

impl Cut {
    fn of(tensor: &LazyTensor) -> Result<Self> {
        // This refuses what torch has no dtype for.
        records_around(tensor)?;
        let stored = as_pairs(tensor.clone())?;
        let (shape, item) = (Dims::from(stored.shape()), stored.dtype().block().1 as u64);
        let (mut piece, mut step, mut period) = (Dims::from_elem(1, shape.len()), item, item);
        for (axis, &len) in shape.iter().enumerate().rev().filter(|_| !tensor.is_empty()) {
            let parts = (len as u64).div_ceil(MAX_PIECE / step);
            piece[axis] = len.div_ceil(parts as usize);
            (step, period) = (step * piece[axis] as u64, step * len as u64);
            if parts > 1 {
                break;
            }
        }
        let grid = (!tensor.is_empty()).then(|| RegularGrid::new(&shape, &piece)).transpose()?;
        Ok(Self { tensor: tensor.clone(), grid, shape, step, period })
    }

    /// Where the piece ends that holds the byte at `offset`.
    fn end_of_piece(&self, offset: u64) -> u64 {
        let row = offset / self.period * self.period;
        row + (((offset - row) / self.step + 1) * self.step).min(self.period)
    }

    fn bounds(&self, number: usize) -> Bounds {
        match &self.grid {
            Some(grid) => grid.bounds(number as u64),
            None => self.shape.iter().map(|&len| 0..len).collect(),
        }
    }

    /// The part of the tensor in a box.
    fn part(&self, bounds: &Bounds) -> Result<LazyTensor> {
        let mut sides = bounds.clone();
        if let Some(pairs) = sides.last_mut().filter(|_| self.tensor.dtype().is_packed()) {
            *pairs = 2 * pairs.start..2 * pairs.end;
        }
        self.tensor.slice(&sides.into_iter().map(Slice::from).collect::<Vec<_>>())
    }
}

enum Content {
    Tensor(Box<Cut>),
    /// What `torch.save` would be given.
    Value(Box<Document>),
}

/// Walks a tree as `flatten_state_dict` does, since `dcp.load` looks up the keys that this gives for its target.
struct Flattener<'a> {
    types: &'a PythonTypes,
    /// As `planner_data` has it: integers are list positions.
    path: Vec<Key>,
    items: IndexMap<String, (Vec<Key>, Content)>,
}

impl Flattener<'_> {
    fn type_path(&self) -> String {
        self.path.iter().map(|key| format!("/{key}")).collect()
    }

    /// Whether the value at `path` was a dict, a list or a torch tensor, and not something that only looks so here.
    fn is_plain(&self, value: &Value, path: &str) -> bool {
        let name = self.types.get(path).map_or("", type_of);
        match value {
            Value::Map(_) => name.is_empty() || name.starts_with("collections."),
            Value::Tensor(_) => name.is_empty() || name.starts_with("torch."),
            _ => name.is_empty(),
        }
    }

    /// A list is one item unless a tensor or a dict lies in it.
    fn is_taken_apart(&self, value: &Value, path: &str) -> bool {
        let is_part = |(at, item): (usize, &Value)| self.is_taken_apart(item, &format!("{path}/{at}"));
        match value {
            Value::Map(_) | Value::Tensor(_) => self.is_plain(value, path),
            Value::List(items) => self.is_plain(value, path) && items.iter().enumerate().any(is_part),
            _ => false,
        }
    }

    fn child(&mut self, key: Key, value: &Value) -> Result<Value> {
        self.path.push(key);
        let skeleton = self.walk(value).map_err(|error| error.in_tensor(&name_of(&self.path)))?;
        self.path.pop();
        Ok(skeleton)
    }

    /// Returns the skeleton of `value`.
    fn walk(&mut self, value: &Value) -> Result<Value> {
        match value {
            Value::Unreadable(error) => Err(error.clone()),
            _ if value.is_sparse() => {
                bail!(Lossy, "it is sparse, which dcp.load cannot fill; write .pt, or fill in the zeros (--dense)")
            }
            _ if !self.is_taken_apart(value, &self.type_path()) => self.add_value(value),
            Value::Map(map) => self.walk_map(map),
            Value::List(items) => (0..)
                .zip(items)
                .map(|(at, item)| self.child(Key::Int(at), item))
                .collect::<Result<_>>()
                .map(Value::List),
            Value::Tensor(tensor) => self.add(Content::Tensor(Box::new(Cut::of(tensor)?))),
            _ => self.add_value(value),
        }
    }

    fn walk_map(&mut self, map: &Map) -> Result<Value> {
        let entry = |(key, child): (&Key, &Value)| Ok((key.clone(), self.child(key.to_string().into(), child)?));
        map.iter().map(entry).collect::<Result<_>>().map(Value::Map)
    }

    fn add_value(&mut self, value: &Value) -> Result<Value> {
        let mut types = PythonTypes::new();
        self.copy_types(value, &self.type_path(), "", &mut types);
        let document = Document { types, ..Document::of(value.clone()) };
        Format::Torch.plan(&document).map_err(|error| error.within_member(&name_of(&self.path)))?;
        self.add(Content::Value(Box::new(document)))
    }

    /// torch loads these items with all of pickle, so NumPy's arrays can stay what they are.
    fn copy_types(&self, value: &Value, item: &str, within: &str, types: &mut PythonTypes) {
        match self.types.get(&format!("{item}{within}")) {
            Some(description) if type_of(description) == "numpy" => {
                types.insert(within, Map::from_iter([("type", "numpy.ndarray")]));
            }
            Some(description) => types.insert(within, description.clone()),
            None => {}
        }
        for (key, child) in value.as_map().into_iter().flat_map(Map::iter) {
            self.copy_types(child, item, &format!("{within}/{key}"), types);
        }
        for (at, child) in value.as_list().unwrap_or_default().iter().enumerate() {
            self.copy_types(child, item, &format!("{within}/{at}"), types);
        }
    }

    fn add(&mut self, content: Content) -> Result<Value> {
        let key = self.path.iter().map(Key::to_string).collect::<Vec<_>>().join(".");
        if let Some((other, _)) = self.items.insert(key.clone(), (self.path.clone(), content)) {
            bail!(InvalidArgument, "torch would call both it and {:?} {key:?}; rename one", name_of(&other));
        }
        Ok(key.into())
    }
}

/// Lets a plan write its file as a range of another.
struct Within<'a, 'b>(&'a mut Output<'b>);

impl io::Write for Within<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_value(document: &Document, file: usize, output: &mut Output<'_>, job: &Job) -> Result<Place> {
    let start = output.position();
    {
        let mut within = Within(output);
        let mut own = Output::stream(&mut within);
        (Format::Torch.plan(document)?.write)(&mut own, job)?;
        own.flush()?;
    }
    Ok(Place { file, range: start..output.position(), is_zstd: false })
}

fn checksummed(bytes: &[u8]) -> Encoded {
    let mut encoded = Encoded::default();
    encoded.crc.update(bytes);
    encoded
}

/// Starts the zip file of a piece, up to its elements.
fn begin_piece(cut: &Cut, bounds: &Bounds, output: &mut Output<'_>) -> Result<ZipWriter> {
    let mut zip = ZipWriter::starting_at(output.position());
    for (name, bytes) in records_around(&cut.part(bounds)?)? {
        zip.begin(name, bytes.len() as u64, false);
        zip.write([&[], &bytes], checksummed(&bytes), true, output)?;
    }
    zip.begin(TENSOR_DATA, byte_len(cut.tensor.dtype(), bounds), false);
    Ok(zip)
}

/// Returns the pieces of each tensor. It is read in one pass, so that its checksums and its cast are checked.
fn write_tensors(cuts: &[&Cut], file: usize, output: &mut Output<'_>, job: &Job) -> Result<Vec<Vec<(Bounds, Place)>>> {
    let items: Vec<_> = cuts.iter().map(|cut| engine::Item::new(cut.tensor.clone())).collect();
    output.reserve(items.iter().map(engine::Item::len).fold(0, u64::saturating_add));
    // Cuts what the engine has read where pieces end: the length and checksum of each run, and whether it ends one.
    let encode = |read: &Piece<'_>| {
        let (mut runs, mut done) = (Vec::new(), 0);
        while done < read.bytes.len() || runs.is_empty() {
            let offset = read.start + done as u64;
            let left_in_piece = cuts[read.item].end_of_piece(offset) - offset;
            let len = left_in_piece.min((read.bytes.len() - done) as u64) as usize;
            let ends_piece = len as u64 == left_in_piece || read.bytes.is_empty();
            runs.push((done..done + len, checksummed(&read.bytes[done..done + len]), ends_piece));
            done += len;
        }
        Ok(runs)
    };
    let (mut pieces, mut open) = (vec![Vec::new(); cuts.len()], None);
    engine::stream(&items, job, 1, encode, |read, runs| {
        let (cut, written) = (cuts[read.item], &mut pieces[read.item]);
        for (range, encoded, ends_piece) in runs {
            let bounds = cut.bounds(written.len());
            let (start, mut zip) = match open.take() {
                Some(open) => open,
                None => (output.position(), begin_piece(cut, &bounds, output)?),
            };
            zip.write([&[], &read.bytes[range]], encoded, ends_piece, output)?;
            if ends_piece {
                zip.finish(output)?;
                written.push((bounds, Place { file, range: start..output.position(), is_zstd: false }));
            } else {
                open = Some((start, zip));
            }
        }
        Ok(())
    })?;
    Ok(pieces)
}

/// Returns what the index says about each of `contents`.
fn write_file(contents: &[&Content], file: usize, output: &mut Output<'_>, job: &Job) -> Result<Vec<Item>> {
    let cuts: Vec<&Cut> = contents
        .iter()
        .filter_map(|content| if let Content::Tensor(cut) = content { Some(&**cut) } else { None })
        .collect();
    let mut pieces = write_tensors(&cuts, file, output, job)?.into_iter();
    let item = |content: &&Content| match content {
        Content::Tensor(cut) => Ok(Item::Tensor(TensorEntry {
            dtype: cut.tensor.dtype().clone(),
            shape: cut.shape.clone(),
            pieces: pieces.next().unwrap_or_default(),
            unflattened: None,
        })),
        Content::Value(document) => write_value(document, file, output, job).map(Item::Value),
    };
    contents.iter().map(item).collect()
}

fn write_folder(
    items: &IndexMap<String, (Vec<Key>, Content)>,
    skeleton: Vec<u8>,
    folder: &dyn FolderWriter,
    job: &Job,
) -> Result<()> {
    let (mut files, mut size) = (vec![Vec::new()], 0u64);
    for (_, content) in items.values() {
        if size >= FILE_SIZE {
            files.push(Vec::new());
            size = 0;
        }
        if let Content::Tensor(cut) = content {
            size = size.saturating_add(cut.tensor.byte_len());
        }
        let last = files.len() - 1;
        files[last].push(content);
    }
    let (mut index, mut written) = (Index { skeleton: Some(skeleton), ..Index::default() }, Vec::new());
    for (number, contents) in files.iter().enumerate() {
        index.files.insert(data_name(number));
        folder.create(&data_name(number))?.fill(|output| {
            written.extend(write_file(contents, number, output, job)?);
            Ok(())
        })?;
    }
    let entries = items.iter().zip(written);
    index.entries = entries.map(|((key, (path, _)), item)| (key.clone(), Entry { path: path.clone(), item })).collect();
    folder.put(INDEX, index.to_pickle()?)
}

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    if document.compression != Compression::None {
        bail!(Unsupported, "a distributed checkpoint is not written compressed; write .cask");
    }
    let mut flattener = Flattener { types: &document.types, path: Vec::new(), items: IndexMap::new() };
    // A state dict is a dict, whatever stands for it here.
    let root = match &document.root {
        Value::List(items) => {
            let skeletons = items.iter().enumerate().map(|(at, item)| flattener.child(at.to_string().into(), item));
            Value::List(skeletons.collect::<Result<_>>()?)
        }
        Value::Map(map) if document.root.is_container() => flattener.walk_map(map)?,
        lone => flattener.child(document.stem.as_str().into(), lone)?,
    };
    let (items, skeleton) = (flattener.items, to_skeleton(&document.with_root(root))?);
    Ok(Plan::folder(Vec::new(), move |folder, job| write_folder(&items, skeleton, folder, job)))
}
