//! The members of the zip file as values and labels.
//!
//! A map may have tens of thousands of tiny members, most of them alike. So neighbours are read in one go, each
//! distinct header is parsed once, and equal labels become one tensor, which is then read and checked once.

use std::rc::Rc;

use hashbrown::HashMap;

use crate::{
    buffer::Buffer,
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{
        Input,
        detect::is_macos_metadata,
        npy::header::{Header, MAGIC},
    },
    labelled::{label_columns, labels_of_records},
    layout::Layout,
    storage::Region,
    tree::Value,
    zip::{Entry, Gathered, Member},
};

/// The number of rows, if the header is that of Labels.
pub(super) fn count_labels(header: &Header) -> Option<usize> {
    label_columns(&header.stored.as_ref().ok()?.0, &header.shape).map(|_| header.shape[0])
}

/// The array that fills all of `file`.
fn array(header: &Header, file: &Region, input: &Input<'_>) -> Result<LazyTensor> {
    let tensor = header.tensor(file, 0, input.settings)?;
    match file.len() - header.len - tensor.byte_len() {
        0 => Ok(tensor),
        surplus => bail!(Corrupt, "{surplus} bytes follow the end of the array"),
    }
}

pub(super) fn labels(header: &Header, file: &Region, input: &Input<'_>) -> Result<Value> {
    labels_of_records(&array(header, file, input)?)
        .unwrap_or_else(|| bail!(Corrupt, "labels must be a one-dimensional array of records with only int32 fields"))
}

pub(super) struct Members<'a> {
    input: &'a Input<'a>,
    zip: Gathered<'a>,
    numbers: HashMap<&'a str, usize>,
    /// `None` for those that have been asked for.
    unused: Vec<Option<&'a Entry>>,
    /// The number of the one that was asked for last.
    last: usize,
    headers: HashMap<Box<[u8]>, Rc<Header>>,
    /// Labels that lie in memory, by the CRC and the size of their member.
    labels: HashMap<(u32, u64), (Buffer, Value)>,
}

impl<'a> Members<'a> {
    pub(super) fn of(input: &'a Input<'a>) -> Result<Self> {
        let zip = input.zip()?;
        let (mut numbers, mut unused) = (HashMap::with_capacity(zip.entries.len()), Vec::new());
        for entry in zip.entries.iter().filter(|entry| !entry.is_folder()) {
            unused.push(Some(entry));
            if numbers.insert(entry.name.as_str(), unused.len() - 1).is_some() {
                bail!(Corrupt, "the zip file has two members called {:?}", entry.name);
            }
        }
        let (zip, count) = (zip.gathered(input.limits())?, unused.len());
        Ok(Self {
            input,
            zip,
            numbers,
            unused,
            last: 0,
            headers: HashMap::new(),
            labels: HashMap::with_capacity(count / 4),
        })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.numbers.get(name).is_some_and(|&at| self.unused[at].is_some())
    }

    pub(super) fn unused(&self) -> impl Iterator<Item = &'a Entry> {
        self.unused.iter().flatten().copied().filter(|entry| !is_macos_metadata(&entry.name))
    }

    fn remove(&mut self, name: &str) -> Option<&'a Entry> {
        // Members are mostly asked for in the order of the file, and a large table is slow to reach into.
        let is_next = self.unused.get(self.last + 1).copied().flatten().is_some_and(|next| next.name == name);
        self.last = if is_next { self.last + 1 } else { *self.numbers.get(name)? };
        self.unused[self.last].take()
    }

    /// Reads the member called `name`, and names it in an error.
    fn take<T>(&mut self, name: &str, read: impl FnOnce(&mut Self, &Entry, Member) -> Result<T>) -> Result<T> {
        let entry = self.remove(name).ok_or_else(|| err!(Corrupt, "the member {name:?} is missing"))?;
        self.zip.member(entry).and_then(|member| read(self, entry, member)).map_err(|error| error.in_tensor(name))
    }

    fn header(&mut self, member: &Member) -> Result<Rc<Header>> {
        let memory = member.start.memory();
        let text = memory.as_ref().and_then(|memory| match *memory.bytes().strip_prefix(MAGIC)? {
            [1, _, low, high, ..] => memory.bytes().get(..10 + usize::from(u16::from_le_bytes([low, high]))),
            _ => None,
        });
        if let Some(known) = text.and_then(|text| self.headers.get(text)) {
            return Ok(known.clone());
        }
        let header = Header::read(&member.start, 0, self.input.limits())?;
        let header = Rc::new(header.ok_or_else(|| err!(Corrupt, "the member does not start as an .npy array does"))?);
        self.headers.extend(text.map(|text| (text.into(), header.clone())));
        Ok(header)
    }

    pub(super) fn values(&mut self, name: &str) -> Result<LazyTensor> {
        self.take(name, |members, _, member| array(&*members.header(&member)?, &member.checked(), members.input))
    }

    pub(super) fn labels(&mut self, name: &str) -> Result<Value> {
        self.take(name, |members, entry, member| {
            let (sign, memory) = ((entry.crc, entry.len), member.contents.memory().filter(|_| entry.is_small()));
            if let (Some((bytes, known)), Some(memory)) = (members.labels.get(&sign), &memory)
                && bytes.bytes() == memory.bytes()
            {
                return Ok(known.clone());
            }
            let value = labels(&*members.header(&member)?, &member.checked(), members.input)?;
            members.labels.extend(memory.map(|memory| (sign, (memory, value.clone()))));
            Ok(value)
        })
    }

    pub(super) fn bytes(&mut self, name: &str) -> Result<Vec<u8>> {
        self.take(name, |members, entry, member| {
            let layout = Layout::row_major(&[members.input.limits().check_index(entry.len)?])?;
            let contents = if members.input.settings.skips_checksums { member.contents } else { member.checked() };
            LazyTensor::dense(&contents, 0, DType::UInt8, layout)?.load()?.to_vec()
        })
    }
}
