//! Object headers: the messages that make up a group, a dataset or a named datatype.

use std::collections::{HashSet, VecDeque};

use super::file::Reader;
use crate::error::{Error, Result, bail, err};

/// The kinds of message that matter here.
pub(super) mod kind {
    pub(crate) const DATASPACE: u16 = 1;
    pub(crate) const LINK_INFO: u16 = 2;
    pub(crate) const DATATYPE: u16 = 3;
    pub(crate) const OLD_FILL_VALUE: u16 = 4;
    pub(crate) const FILL_VALUE: u16 = 5;
    pub(crate) const LINK: u16 = 6;
    pub(crate) const EXTERNAL_FILES: u16 = 7;
    pub(crate) const LAYOUT: u16 = 8;
    pub(crate) const GROUP_INFO: u16 = 10;
    pub(crate) const FILTERS: u16 = 11;
    pub(crate) const ATTRIBUTE: u16 = 12;
    pub(crate) const CONTINUATION: u16 = 16;
    pub(crate) const SYMBOL_TABLE: u16 = 17;
    pub(crate) const ATTRIBUTE_INFO: u16 = 21;
    pub(crate) const REFERENCE_COUNT: u16 = 22;
    pub(crate) const LAST_KNOWN: u16 = 24;
}

const WHAT: &str = "an object header";
/// Flags of a message.
pub(super) const SHARED: u8 = 2;
const MUST_BE_KNOWN: u8 = 128;
/// Flags of a header of version 2.
pub(super) const TRACKS_ORDER: u8 = 4;
const HAS_THRESHOLDS: u8 = 16;
const HAS_TIMES: u8 = 32;
const MAX_PREFIX_LEN: u64 = 34;

pub(super) struct Message {
    pub(super) kind: u16,
    /// Whether `data` only says where the message lies.
    pub(super) is_shared: bool,
    /// For an attribute, its place in the order of creation.
    pub(super) order: u16,
    pub(super) data: Vec<u8>,
}

pub(super) struct Header {
    messages: Vec<Message>,
    /// `None` in version 1.
    flags: Option<u8>,
}

impl Header {
    pub(super) fn read(reader: &Reader, address: u64) -> Result<Self> {
        let (mut header, first) = Self::read_start(reader, address)?;
        let (mut continuations, mut seen) = (VecDeque::new(), HashSet::new());
        header.add_messages(reader, &first, &mut continuations)?;
        while let Some((address, len)) = continuations.pop_front() {
            if !seen.insert(address) {
                bail!(Corrupt, "{WHAT} continues in a loop");
            }
            if header.flags.is_none() {
                header.add_messages(reader, &reader.read(address, len, WHAT)?, &mut continuations)?;
                continue;
            }
            let bytes = reader.read_checked(address, len.saturating_sub(4), WHAT)?;
            let mut fields = reader.fields(&bytes, WHAT);
            fields.signature(b"OCHK")?;
            header.add_messages(reader, fields.rest(), &mut continuations)?;
        }
        Ok(header)
    }

    /// Returns a header without messages, and the bytes of the first ones.
    fn read_start(reader: &Reader, address: u64) -> Result<(Self, Vec<u8>)> {
        let prefix = reader.read(address, MAX_PREFIX_LEN.min(reader.file.len().saturating_sub(address)), WHAT)?;
        let mut fields = reader.fields(&prefix, WHAT);
        if prefix.first() == Some(&1) {
            fields.skip(8)?;
            let first = reader.read(address + 16, fields.u32()?.into(), WHAT)?;
            return Ok((Self { messages: Vec::new(), flags: None }, first));
        }
        fields.signature(b"OHDR")?;
        fields.version(2..=2)?;
        let flags = fields.u8()?;
        fields.skip(if flags & HAS_TIMES != 0 { 16 } else { 0 })?;
        fields.skip(if flags & HAS_THRESHOLDS != 0 { 4 } else { 0 })?;
        let len = fields.uint(1 << (flags & 3))?;
        let prefix_len = prefix.len() - fields.rest().len();
        let mut first = reader.read_checked(address, len.saturating_add(prefix_len as u64), WHAT)?;
        first.drain(..prefix_len);
        Ok((Self { messages: Vec::new(), flags: Some(flags) }, first))
    }

    fn add_messages(&mut self, reader: &Reader, block: &[u8], continuations: &mut VecDeque<(u64, u64)>) -> Result<()> {
        let (kind_len, order_len, padding) = match self.flags {
            None => (2, 0, 3),
            Some(flags) => (1, if flags & TRACKS_ORDER != 0 { 2 } else { 0 }, 0),
        };
        let mut fields = reader.fields(block, WHAT);
        while fields.rest().len() >= kind_len + 3 + order_len + padding {
            let (kind, len, flags) = (fields.uint(kind_len)? as u16, fields.size(2)?, fields.u8()?);
            let order = fields.uint(order_len)? as u16;
            fields.skip(padding)?;
            let data = fields.take(len)?;
            match kind {
                0 => {}
                kind::CONTINUATION => {
                    let mut fields = reader.fields(data, WHAT);
                    continuations.push_back((fields.address()?, fields.length()?));
                }
                1..=kind::LAST_KNOWN => {
                    self.messages.push(Message { kind, is_shared: flags & SHARED != 0, order, data: data.into() });
                }
                _ if flags & MUST_BE_KNOWN != 0 => bail!(Unsupported, "{WHAT} has the unknown message {kind}"),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn tracks_attribute_order(&self) -> bool {
        self.flags.is_some_and(|flags| flags & TRACKS_ORDER != 0)
    }

    pub(super) fn all(&self, kind: u16) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.kind == kind)
    }

    pub(super) fn get(&self, kind: u16) -> Option<&Message> {
        self.all(kind).next()
    }

    /// The contents of a message of a kind that no named object can stand for.
    pub(super) fn data(&self, kind: u16) -> Result<Option<&[u8]>> {
        match self.get(kind) {
            Some(message) if message.is_shared => Err(in_shared_heap()),
            message => Ok(message.map(|message| &message.data[..])),
        }
    }
}

pub(super) fn in_shared_heap() -> Error {
    err!(Unsupported, "it lies in a table of shared messages, which is not read; copy it with h5copy")
}

/// The address of the header that a shared message stands for a message of.
pub(super) fn shared_address(reader: &Reader, data: &[u8]) -> Result<u64> {
    let mut fields = reader.fields(data, "a shared message");
    match (fields.version(1..=3)?, fields.u8()?) {
        (1, _) => fields.skip(6 + reader.sizes().length)?,
        (3, 1) => return Err(in_shared_heap()),
        _ => {}
    }
    fields.address()
}
