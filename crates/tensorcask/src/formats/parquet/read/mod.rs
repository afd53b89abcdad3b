//! Makes one table of the footers of its parts, and tensors of its columns.
//!
//! | module | job |
//! |---|---|
//! | `footer`, `schema` | what a file says about its columns and their chunks |
//! | `partitions` | columns in the names of folders |
//! | `column` | a column as a payload: which pages a read needs |
//! | `chunk` | the pages of a row group, and the checks of their rows |
//! | `page`, `values`, `delta` | the bytes of one page, and its encodings |

mod chunk;
mod column;
mod delta;
mod footer;
mod page;
mod partitions;
mod schema;
mod values;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use arrow_schema::Field;
use chunk::{Chunk, Part};
use column::{Column, ColumnPayload};
use footer::Footer;
use indexmap::IndexMap;
use page::Source;
use schema::{Element, Leaf};
use values::Values;

use super::{codec, folder, levels::Pattern};
use crate::{
    dtype::DType,
    engine::{LazyTensor, Origin},
    error::{Error, ErrorKind, Result, bail, err},
    formats::{
        Document, Format, Input, OnDemand,
        arrow::{VARIABLE, shaped_rows},
        attempts::Attempts,
        input::label,
        strings::Widest,
    },
    layout::Layout,
    limits::{Limits, check_expansion},
    parallel::{Job, lock},
    storage::{Pass, Region},
    tree::{Map, Value},
};

/// So many remote footers are waited for at once.
const IO_THREADS: usize = 16;

fn pattern_of(lens: Vec<usize>) -> Result<Pattern> {
    Layout::row_major(&lens.iter().map(|&len| len.max(1)).collect::<Vec<_>>())?;
    Ok(Pattern::new(lens))
}

fn with_source<T>(
    chunk: &Chunk,
    pass: Pass<'_>,
    limits: &Limits,
    read: impl FnOnce(Source<'_>) -> Result<T>,
) -> Result<T> {
    let reader = chunk.part.file.reader(pass);
    reader.and_then(|it| read(Source { reader: &*it, verify: pass.verify, limits })).map_err(|it| chunk.annotate(it))
}

/// A column whose rows have one shape, as far as the footer and the first page show.
struct Shaped {
    column: Arc<Column>,
    field: Field,
    rows: u64,
}

impl Shaped {
    fn new(leaf: &Leaf, chunks: Vec<Chunk>, pass: Pass<'_>, limits: &Limits) -> Result<Self> {
        limits.check_rank(leaf.lens.len() + 1)?;
        let (pattern, page_len) = match chunks.first() {
            Some(first) if leaf.lens.contains(&None) => with_source(first, pass, limits, |it| first.first_pattern(it))?,
            _ => (pattern_of(leaf.lens.iter().map(|len| len.unwrap_or(0)).collect())?, 0),
        };
        for chunk in &chunks {
            with_source(chunk, pass, limits, |source| chunk.check_totals(&pattern, source))?;
        }
        let rows = chunks.last().map_or(0, |last| last.first_row.saturating_add(last.place.rows));
        let column = Column { chunks, pattern, page_len, limits: *limits };
        Ok(Self { column: Arc::new(column), field: leaf.field.clone(), rows })
    }

    fn count(&self) -> u64 {
        self.column.pattern.lens.iter().fold(self.rows, |count, &len| count.saturating_mul(len as u64))
    }

    fn tensor(&self, dtype: DType) -> Result<LazyTensor> {
        let (Column { pattern, limits, .. }, len) = (&*self.column, dtype.size_of(self.count())?);
        check_expansion(len, limits.max_expanded_bytes())?;
        let storage = Region::new(ColumnPayload::new(self.column.clone(), dtype.clone()), len);
        shaped_rows(&self.field, &storage, dtype, self.rows, &pattern.lens, limits).map_err(Error::into_corrupt)
    }

    /// Reads all strings, to find the dtype that holds them.
    fn measure_strings(&self, pass: Pass<'_>) -> Result<DType> {
        let Column { chunks, pattern, limits, .. } = &*self.column;
        check_expansion(self.count(), limits.max_expanded_bytes())?;
        let (all, chunks) =
            (Mutex::new((Widest::default(), 0u64)), if pattern.has_values() { &chunks[..] } else { &[] });
        let measure = |chunk: &Chunk, source: Source<'_>| {
            let (mut next, mut dictionary, mut seen) = (0, None, Vec::new());
            while next < chunk.place.entries {
                let (page, mut widest) = (chunk.page_at(next, pattern, source)?, Widest::default());
                let body = chunk.checked_body(&page, pattern, source)?;
                let (count, mut bytes) = (body.header.entries, body.bytes.len() as u64);
                let values = Values::new(body, &chunk.leaf, source, || match &dictionary {
                    Some(known) => Ok(Arc::clone(known)),
                    None => {
                        let new = dictionary.insert(Arc::new(chunk.dictionary(source)?));
                        bytes += new.byte_len();
                        Ok(new.clone())
                    }
                })?;
                values.measure(count, &mut widest, &mut seen)?;
                let mut all = lock(&all);
                all.0.merge(widest);
                all.1 += bytes;
                check_expansion(all.1, limits.max_expanded_bytes())?;
                drop(all);
                pass.job.advance(0)?;
                next = page.entries.end;
            }
            Ok(())
        };
        chunks.iter().for_each(|chunk| chunk.part.file.prefetch(chunk.place.bytes.clone(), pass.job));
        let threads =
            pass.job.threads_for(chunks.iter().map(|it| 4 * (it.place.bytes.end - it.place.bytes.start)).sum());
        let each = |chunk: &Chunk| with_source(chunk, pass, limits, |source| measure(chunk, source));
        pass.job.for_each_on(threads, chunks.iter().collect(), each)?;
        let (widest, _) = *lock(&all);
        widest.dtype()
    }
}

enum Entry {
    Ready(Value),
    /// Its dtype takes a pass over the column, which is made only when that is asked for.
    Strings(Shaped, Attempts<Value>),
}

pub(super) struct Table {
    document: Document,
    entries: IndexMap<String, Entry>,
    origin: Arc<Origin>,
    root: Attempts<Value>,
}

type Parts = Vec<(Arc<Part>, Footer)>;

/// The parts with their footers, and a hash of their versions.
fn read_parts(input: &Input<'_>, job: &Job) -> Result<(Parts, u32)> {
    let Some(store) = input.folder() else {
        let part = Arc::new(Part { name: String::new(), file: input.file.clone() });
        return Ok((vec![(part, Footer::read(&input.file, &input.head, input.limits())?)], 0));
    };
    let names = folder::parts(store, job)?;
    input.limits().check_nodes(names.len() as u64)?;
    let files = input.siblings(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
    let mut versions = crc32fast::Hasher::new();
    files.iter().for_each(|file| versions.update(file.version().unwrap_or_default().as_bytes()));
    let footers: Vec<OnceLock<Footer>> = files.iter().map(|_| OnceLock::new()).collect();
    let tasks = files.iter().map(|file| (&file.file, &file.head, file.limits())).zip(&names).zip(&footers).collect();
    let threads = if files.iter().any(|file| file.file.prefetches()) { IO_THREADS } else { 1 };
    job.for_each_on(threads, tasks, |(((file, head, limits), name), slot)| {
        let footer = Footer::read(file, head, limits).map_err(|it| it.context(format_args!("its part {name}")))?;
        slot.get_or_init(|| footer);
        Ok(())
    })?;
    let parts = names.into_iter().zip(&files).map(|(name, file)| Arc::new(Part { name, file: file.file.clone() }));
    Ok((parts.zip(footers.into_iter().filter_map(OnceLock::into_inner)).collect(), versions.finalize()))
}

/// By its name, each column as the first part has it, and its chunks in all parts.
type Columns = IndexMap<String, (Result<Arc<Leaf>, String>, Vec<Chunk>)>;

fn join(parts: Vec<(Arc<Part>, Footer)>, warnings: &mut Vec<String>) -> Result<Columns> {
    let (mut columns, mut first_row, mut first_part) = (Columns::new(), 0u64, None);
    let describe = |leaf: &Result<Arc<Leaf>, String>| leaf.as_ref().map_or_else(Clone::clone, |leaf| leaf.describe());
    for (part, footer) in parts {
        let mut own = HashMap::new();
        for column in footer.columns {
            if own.contains_key(&column.name) {
                warnings
                    .extend(first_part.is_none().then(|| format!("skipped a second column called {:?}", column.name)));
                continue;
            } else if first_part.is_none() {
                columns.insert(column.name.clone(), (column.leaf.clone(), Vec::new()));
            }
            own.insert(column.name.clone(), column);
        }
        let first = &first_part.get_or_insert_with(|| part.clone()).name;
        let differs = |how: String| err!(Corrupt, "its part {} has another schema than {first}: {how}", part.name);
        if let Some(extra) = own.keys().filter(|name| !columns.contains_key(*name)).min() {
            return Err(differs(format!("it also has the column {extra:?}")));
        }
        for (name, (leaf, chunks)) in &mut columns {
            let column = own.remove(name).ok_or_else(|| differs(format!("it lacks the column {name:?}")))?;
            match (&*leaf, &column.leaf) {
                (Err(_), Err(_)) => {}
                (Ok(leaf), Ok(own)) if leaf.is_like(own) => {
                    let mut row = first_row;
                    for place in column.chunks {
                        let next = row.saturating_add(place.rows);
                        chunks.push(Chunk::new(part.clone(), own.clone(), place, row));
                        row = next;
                    }
                }
                (leaf, own) => {
                    return Err(differs(format!("{name:?} holds {}, not {}", describe(own), describe(leaf))));
                }
            }
        }
        first_row = first_row.saturating_add(footer.rows);
    }
    Ok(columns)
}

impl Entry {
    fn new(leaf: &Leaf, chunks: Vec<Chunk>, pass: Pass<'_>, limits: &Limits) -> Result<Self> {
        let width = chunks.iter().try_fold(leaf.width.unwrap_or(0), |width, chunk| Some(chunk.leaf.width?.max(width)));
        let shaped = Shaped::new(leaf, chunks, pass, limits)?;
        let dtype = match (&leaf.element, width.filter(|&width| width > 0)) {
            (Element::Fixed(dtype), _) => dtype.clone(),
            (Element::Text, Some(width)) => DType::Str(width),
            (Element::Bytes, Some(width)) => DType::Bytes(width),
            _ => return Ok(Self::Strings(shaped, Attempts::default())),
        };
        Ok(Self::Ready(shaped.tensor(dtype)?.into()))
    }
}

impl Table {
    pub(super) fn open(input: &Input<'_>) -> Result<Self> {
        let job = input.settings.workers.job(0);
        let (mut parts, versions) = read_parts(input, &job)?;
        let limits = match input.folder() {
            Some(_) => input.settings.limits.for_file(parts.iter().map(|(part, _)| part.file.len()).sum()),
            None => *input.limits(),
        };
        // Writers guess the schema of a part without rows.
        let has_rows = parts.iter().any(|(_, footer)| footer.rows > 0);
        parts.retain(|(_, footer)| footer.rows > 0 || !has_rows);
        parts.truncate(if has_rows { usize::MAX } else { 1 });
        let Some((_, first)) = parts.first() else { bail!(NotFound, "this folder holds no part of a table") };
        let mut document =
            Document { metadata: first.metadata.clone(), warnings: first.warnings.clone(), ..Document::default() };
        let chunk = first.columns.iter().find_map(|column| column.chunks.first());
        document.compression = chunk.map(|chunk| codec::nearest(chunk.codec)).unwrap_or_default();
        let provenance = &mut document.provenance;
        provenance.has_checksums = parts.iter().all(|(_, footer)| footer.has_checksums);
        (provenance.is_set, provenance.versions) = (input.folder().is_some(), versions);
        provenance.max_tensor_bytes = Some(limits.max_expanded_bytes());

        let paths: Vec<_> = parts.iter().map(|(part, footer)| (part.name.clone(), footer.rows)).collect();
        let pass = Pass { whole: false, verify: !input.settings.skips_checksums, job: &job };
        let origin = Arc::new(Origin {
            limits,
            workers: input.settings.workers.clone(),
            verify: pass.verify,
            file: input.name.clone(),
            is_memory: false,
        });
        let mut entries = IndexMap::new();
        for (name, (leaf, chunks)) in join(parts, &mut document.warnings)? {
            match leaf.map(|leaf| Entry::new(&leaf, chunks, pass, &limits)) {
                Ok(Err(error)) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) => return Err(error),
                Ok(entry) => _ = entries.insert(name, entry.unwrap_or_else(|it| Entry::Ready(Value::Unreadable(it)))),
                Err(held) if held == VARIABLE => {
                    let error =
                        err!(Unsupported, "tensors of variable shape are not read from Parquet; write it as .arrow");
                    entries.insert(name, Entry::Ready(Value::Unreadable(error)));
                }
                Err(held) => {
                    document.warnings.push(format!("skipped the column {name:?} of {held}, which is no tensor"))
                }
            }
        }
        for (name, partition) in partitions::find(paths.iter().map(|(path, rows)| (path.as_str(), *rows))) {
            let tensor = || partitions::tensor(&partition, paths.len()).map_or_else(Value::Unreadable, Value::from);
            entries.entry(name).or_insert_with(|| Entry::Ready(tensor()));
        }
        for (name, entry) in &mut entries {
            if let Entry::Ready(value) = entry {
                label(value, &origin, name);
            }
        }
        if !document.warnings.is_empty() {
            document.provenance.incomplete_as = &[Format::Parquet, Format::Arrow, Format::ArrowStream];
        }
        Ok(Self { document, entries, origin, root: Attempts::default() })
    }

    pub(super) fn into_document(self) -> Document {
        Document { root: self.root().clone(), ..self.document }
    }

    pub(super) fn into_lazy(self) -> (Document, Arc<dyn OnDemand>) {
        (self.document.clone(), Arc::new(self))
    }
}

impl OnDemand for Table {
    fn get(&self, name: &str) -> Option<&Value> {
        let (shaped, value) = match self.entries.get(name)? {
            Entry::Ready(value) => return Some(value),
            Entry::Strings(shaped, value) => (shaped, value),
        };
        let labelled = |mut value: Value| {
            label(&mut value, &self.origin, name);
            value
        };
        let read = || {
            let job = &self.origin.workers.job(0);
            let dtype = shaped.measure_strings(Pass { whole: false, verify: self.origin.verify, job })?;
            Ok(labelled(shaped.tensor(dtype)?.into()))
        };
        Some(value.get_or_try(read, |error| labelled(Value::Unreadable(error.clone()))))
    }

    fn root(&self) -> &Value {
        // A column that the network has failed is tried again with the next root.
        let root = OnceLock::new();
        let read = || {
            let all = root.get_or_init(|| self.root_of(&|_| true).unwrap_or_default());
            let failure = all.as_map().into_iter().flat_map(Map::iter).find_map(|(_, value)| value.tensor()?.err());
            failure.filter(|it| matches!(it.kind(), ErrorKind::Io | ErrorKind::Cancelled)).map_or(Ok(all.clone()), Err)
        };
        self.root.get_or_try(read, |_| root.get().cloned().unwrap_or_default())
    }

    fn root_of(&self, is_wanted: &dyn Fn(&str) -> bool) -> Option<Value> {
        let kept = self.entries.iter().filter(|(name, entry)| matches!(entry, Entry::Ready(_)) || is_wanted(name));
        Some(kept.filter_map(|(name, _)| Some((name.as_str(), self.get(name)?.clone()))).collect::<Map>().into())
    }
}
