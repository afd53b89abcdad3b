//! Plans the index, and streams the chunks.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Map as Object, Value as Json};

use super::{
    HEADER_LEN, MAGIC, PLACEHOLDER,
    record::{self, Record},
};
use crate::{
    codec::deflate::{
        compress_chunk,
        frame::{Checksum, Frame},
    },
    engine::{Identity, Item, LazyTensor, Piece, stream},
    error::{Result, bail},
    formats::{ByteOrder, Document, Plan, info::loss, zipped::DEFLATE_EFFORT},
    layout::Layout,
    limits::Limits,
    parallel::Job,
    storage::{FileSource, Output, Pass, Region, Swap, temporary_file},
    tree::{Value, to_json},
};

/// Rows are gathered into chunks of up to this size, which stay in the L2 cache and make slices cheap.
const CHUNK: u64 = 256 << 10;
/// A longer chunk is deflated in parts of [`CHUNK`], by several threads.
const MAX_WHOLE_LEN: u64 = 1 << 20;
/// Of uncompressed tensors, so that they can be mapped.
const ALIGNMENT: u64 = 64;

/// The frame and the level.
type Coding = Option<(Frame, Option<u32>)>;

/// How a tensor is stored.
struct Stored {
    coding: Coding,
    /// The bytes of a row and of a chunk; at least 1.
    row: u64,
    chunk: u64,
    /// First row, offset, stored size and raw size of each chunk written.
    indices: Vec<[u64; 4]>,
}

struct Planner<'a> {
    document: &'a Document,
    format: &'a str,
    /// Whether the root is all tensors by name, as `TensorLoader` wants it.
    is_for_loader: bool,
    /// The keys and positions that lead to the current value.
    path: Vec<String>,
    items: Vec<Item>,
    stored: Vec<Stored>,
    known: HashMap<(Identity<'a>, Coding), usize>,
    /// The path of each record, and the number of its tensor.
    records: Vec<(Vec<String>, usize)>,
    lost: Vec<String>,
}

impl<'a> Planner<'a> {
    /// `None` for a value that JSON has no place for.
    fn json(&mut self, value: &'a Value) -> Result<Option<Json>> {
        if let Some(tensor) = value.tensor() {
            return self.record(tensor?).map(Some).map_err(|error| error.in_tensor(&self.path.join("/")));
        }
        Ok(match value {
            Value::List(items) => {
                let item = |(at, item): (usize, _)| Ok(self.within(at.to_string(), item)?.unwrap_or_default());
                Some(Json::Array(items.iter().enumerate().map(item).collect::<Result<_>>()?))
            }
            Value::Map(map) if Record::of(map).is_some() => {
                bail!(Lossy, "the map {:?} would be read back as a tensor; rename a key", self.path.join("/"))
            }
            Value::Map(map) => {
                let mut object = Object::new();
                for (key, value) in map.iter() {
                    let Some(json) = self.within(key.to_string(), value)? else { continue };
                    if object.insert(key.to_string(), json).is_some() {
                        bail!(InvalidArgument, "the key {key} occurs both as an integer and as text");
                    }
                }
                Some(object.into())
            }
            scalar => to_json(scalar).or_else(|| {
                self.lost.push(self.path.join("/"));
                None
            }),
        })
    }

    fn within(&mut self, key: String, value: &'a Value) -> Result<Option<Json>> {
        self.path.push(key);
        Limits::new().check_nesting(self.path.len())?;
        let json = self.json(value)?;
        self.path.pop();
        Ok(json)
    }

    fn record(&mut self, tensor: &'a LazyTensor) -> Result<Json> {
        record::check_dtype(tensor.dtype(), self.format)?;
        let coding = Frame::of(tensor.compression().unwrap_or(self.document.compression), self.format)?;
        let number = *self.known.entry((tensor.identity(), coding)).or_insert(self.items.len());
        if number == self.items.len() {
            self.add(tensor, coding)?;
        }
        self.records.push((self.path.clone(), number));
        let name = self.path.last().filter(|_| self.is_for_loader).map(String::as_str);
        record::json(tensor, name, coding.map(|(frame, _)| frame), self.document.byte_order)
    }

    fn add(&mut self, tensor: &LazyTensor, coding: Coding) -> Result<()> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        let row = dtype.size_of(shape.last().map_or(1, |&len| len.max(1) as u64))?;
        // Only `TensorLoader` needs whole rows.
        let chunk = if row > CHUNK && !self.is_for_loader { CHUNK } else { (CHUNK / row).max(1) * row };
        let mut item = Item::new(tensor.clone());
        if self.document.byte_order == ByteOrder::Big {
            let swapped = tensor.row_major_bytes().swapped(Swap::Units(dtype.swap_unit()));
            item.tensor = LazyTensor::dense(&swapped, 0, dtype.clone(), Layout::row_major(shape)?)?;
        }
        if coding.is_some() {
            item.grain = if chunk <= MAX_WHOLE_LEN { chunk } else { CHUNK } as usize;
        }
        self.items.push(item);
        self.stored.push(Stored { coding, row, chunk, indices: Vec::new() });
        Ok(())
    }
}

pub(super) fn plan<'a>(root: &Value, document: &Document, format: &str) -> Result<Plan<'a>> {
    Frame::of(document.compression, format)?;
    let mut planner = Planner {
        document,
        format,
        is_for_loader: root.as_map().is_some_and(|map| map.iter().all(|(_, value)| value.tensor().is_some())),
        path: Vec::new(),
        items: Vec::new(),
        stored: Vec::new(),
        known: HashMap::new(),
        records: Vec::new(),
        lost: Vec::new(),
    };
    let mut index = planner.json(root)?.unwrap_or_default();
    let Planner { items, mut stored, records, lost, .. } = planner;
    Ok(Plan::new(loss(format, "the values", lost.iter()).into_iter().collect(), move |output, job| {
        write_chunks(&items, &mut stored, job, output)?;
        for (path, number) in records {
            let record = path.iter().fold(&mut index, |json, key| match key.parse::<usize>() {
                Ok(position) if json.is_array() => &mut json[position],
                _ => &mut json[key],
            });
            record["indices"] = stored[number].indices.iter().map(|entry| Json::from(&entry[..])).collect();
        }
        output.write(index.to_string().as_bytes())
    }))
}

fn header(index_offset: u64) -> Vec<u8> {
    [MAGIC, format!("{index_offset:>20}").as_bytes()].concat()
}

/// Writes all that comes before the index. The header must say where that ends, which compression does not foretell.
fn write_chunks(items: &[Item], stored: &mut [Stored], job: &Job, output: &mut Output<'_>) -> Result<()> {
    if stored.iter().all(|stored| stored.coding.is_none()) {
        let end = items
            .iter()
            .try_fold(HEADER_LEN as u64, |end, item| end.checked_next_multiple_of(ALIGNMENT)?.checked_add(item.len()));
        let Some(end) = end else { bail!(LimitExceeded, "the file's size overflows") };
        output.reserve(end);
        output.write(&header(end))?;
        stream_chunks(items, stored, job, 1, output)
    } else if output.can_patch() {
        output.write(&[MAGIC, PLACEHOLDER].concat())?;
        stream_chunks(items, stored, job, DEFLATE_EFFORT, output)?;
        output.patch(0, &header(output.position()))
    } else {
        let file = temporary_file()?;
        let mut spool = Output::file(&file, 0);
        write_chunks(items, stored, job, &mut spool)?;
        spool.flush()?;
        let pass = Pass { whole: true, verify: true, job };
        Region::of_source(Arc::new(FileSource(file)))?.for_each_piece(pass, |piece| output.write(piece))
    }
}

/// A deflated stretch of one chunk.
struct Part {
    /// Where it starts among the tensor's bytes.
    start: u64,
    len: u64,
    deflated: Vec<u8>,
    checksum: Checksum,
    ends_chunk: bool,
}

/// An empty tensor gets one empty chunk, since `TensorLoader` looks at the first.
fn deflate(piece: &Piece<'_>, coding: Coding, chunk: u64, grain: u64) -> Vec<Part> {
    let Some((frame, level)) = coding else { return Vec::new() };
    let (mut parts, mut start, mut rest) = (Vec::new(), piece.start, piece.bytes);
    while parts.is_empty() || !rest.is_empty() {
        let len = (chunk - start % chunk).min(grain - start % grain).min(rest.len() as u64);
        let raw;
        (raw, rest) = rest.split_at(len as usize);
        let ends_chunk = (start + len).is_multiple_of(chunk) || (piece.is_last && rest.is_empty());
        let mut deflated = Vec::with_capacity(raw.len() + 1024);
        compress_chunk(raw, level, ends_chunk, &mut deflated);
        parts.push(Part { start, len, deflated, checksum: Checksum::of(frame, raw), ends_chunk });
        start += len;
    }
    parts
}

fn stream_chunks(items: &[Item], stored: &mut [Stored], job: &Job, effort: u64, output: &mut Output<'_>) -> Result<()> {
    let cuts: Vec<_> = stored.iter().map(|stored| (stored.coding, stored.chunk)).collect();
    let encode = |piece: &Piece<'_>| {
        let (coding, chunk) = cuts[piece.item];
        Ok(deflate(piece, coding, chunk, items[piece.item].grain as u64))
    };
    // The first row, the offset, the raw size and the checksum of the chunk that is being written.
    let mut open: Option<(u64, u64, u64, Checksum)> = None;
    stream(items, job, effort, encode, |piece, parts| {
        let Stored { coding, row, chunk, indices } = &mut stored[piece.item];
        let Some((frame, _)) = coding else {
            if piece.is_first {
                let (offset, len) = (output.position().next_multiple_of(ALIGNMENT), items[piece.item].len());
                output.write(&[0; ALIGNMENT as usize][..(offset - output.position()) as usize])?;
                let entry = |start: u64| {
                    let len = (len - start).min(*chunk);
                    [start / *row, offset + start, len, len]
                };
                indices.extend((0..len.div_ceil(*chunk).max(1)).map(|number| entry(number * *chunk)));
            }
            return output.write(piece.bytes);
        };
        for part in parts {
            let (first_row, offset, len, checksum) = match open.take() {
                Some((first_row, offset, len, sum)) => {
                    (first_row, offset, len + part.len, sum.followed_by(part.checksum))
                }
                None => {
                    let offset = output.position();
                    output.write(frame.header())?;
                    (part.start / *row, offset, part.len, part.checksum)
                }
            };
            output.write(&part.deflated)?;
            if part.ends_chunk {
                output.write(&checksum.trailer())?;
                indices.push([first_row, offset, output.position() - offset, len]);
            } else {
                open = Some((first_row, offset, len, checksum));
            }
        }
        Ok(())
    })
}
