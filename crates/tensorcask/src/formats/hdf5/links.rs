//! The links of a group: in a symbol table, in its header, or in a fractal heap.

use std::ops::ControlFlow;

use super::{
    btree1::{BTree1, Entry},
    btree2::{self, BTree2},
    fields::{before_nul, name_of},
    file::Reader,
    fractal_heap::FractalHeap,
    header::{Header, kind},
    lookup3::lookup3,
};
use crate::error::{Result, bail, err};

/// Flags of a link.
pub(super) const HAS_ORDER: u8 = 4;
const HAS_KIND: u8 = 8;
pub(super) const HAS_ENCODING: u8 = 16;
/// The most that a node of a symbol table takes, unless a writer has asked for more.
const USUAL_SYMBOL_NODE_LEN: u64 = 328;

#[derive(Clone)]
pub(super) enum Target {
    Hard(u64),
    Soft(String),
    External {
        file: String,
        path: String,
    },
    /// Of a kind that some program has defined for itself.
    Other(u8),
}

impl Target {
    /// That of a hard link.
    pub(super) fn address(&self) -> Option<u64> {
        if let Self::Hard(address) = *self { Some(address) } else { None }
    }
}

pub(super) struct Link {
    pub(super) name: String,
    pub(super) target: Target,
    order: Option<u64>,
}

pub(super) fn is_group(header: &Header) -> bool {
    header.get(kind::SYMBOL_TABLE).is_some() || header.get(kind::LINK_INFO).is_some()
}

/// The link called `only`, or all, in the order of their creation if that is known and else of their names.
pub(super) fn read(reader: &Reader, header: &Header, only: Option<&str>) -> Result<Vec<Link>> {
    let mut links = header.all(kind::LINK).map(|message| parse(reader, &message.data)).collect::<Result<Vec<_>>>()?;
    if let Some(table) = header.data(kind::SYMBOL_TABLE)? {
        links.extend(in_symbol_table(reader, table, only)?);
    } else if let Some(info) = header.data(kind::LINK_INFO)? {
        links.extend(in_heap(reader, info, only)?);
    }
    links.retain(|link| only.is_none_or(|only| link.name == only));
    links.sort_by(|a, b| (a.order, &a.name).cmp(&(b.order, &b.name)));
    Ok(links)
}

fn parse(reader: &Reader, message: &[u8]) -> Result<Link> {
    let mut fields = reader.fields(message, "a link");
    fields.version(1..=1)?;
    let flags = fields.u8()?;
    let kind = if flags & HAS_KIND != 0 { fields.u8()? } else { 0 };
    let order = if flags & HAS_ORDER != 0 { Some(fields.uint(8)?) } else { None };
    fields.skip(usize::from(flags & HAS_ENCODING != 0))?;
    let name_len = fields.size(1 << (flags & 3))?;
    let name = name_of(fields.take(name_len)?);
    let target = match kind {
        0 => Target::Hard(fields.address()?),
        1 => {
            let len = fields.size(2)?;
            Target::Soft(name_of(fields.take(len)?))
        }
        64 => {
            fields.skip(3)?;
            Target::External { file: fields.name(1)?, path: fields.name(1)? }
        }
        other => Target::Other(other),
    };
    Ok(Link { name, target, order })
}

fn in_heap(reader: &Reader, info: &[u8], only: Option<&str>) -> Result<Vec<Link>> {
    let mut fields = reader.fields(info, "the link info of a group");
    fields.version(0..=0)?;
    let tracks_order = fields.u8()? & 1 != 0;
    fields.skip(if tracks_order { 8 } else { 0 })?;
    let Some(heap) = fields.optional_address()? else { return Ok(Vec::new()) };
    let mut heap = FractalHeap::open(reader, heap)?;
    let tree = BTree2::open(reader, fields.address()?, btree2::kind::LINK_NAMES)?;
    let hash = only.map(|name| lookup3(name.as_bytes()).into());
    let records = tree.records(reader, hash, |record| reader.fields(record, "a B-tree record").uint(4))?;
    let messages = heap.objects(records.iter().map(|record| record.get(4..).unwrap_or_default()))?;
    messages.iter().map(|message| parse(reader, message)).collect()
}

/// The names of a symbol table.
struct LocalHeap(Vec<u8>);

impl LocalHeap {
    fn read(reader: &Reader, address: u64) -> Result<Self> {
        let (sizes, what) = (reader.sizes(), "a local heap");
        let bytes = reader.read(address, (8 + 2 * sizes.length + sizes.address) as u64, what)?;
        let mut fields = reader.fields(&bytes, what);
        fields.signature(b"HEAP")?;
        fields.skip(4)?;
        let (len, _, address) = (fields.length()?, fields.length()?, fields.address()?);
        Ok(Self(reader.read(address, len, what)?))
    }

    fn get(&self, reader: &Reader, offset: u64) -> Result<&[u8]> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.0.get(offset..));
        let name = before_nul(rest.ok_or_else(|| err!(Corrupt, "a name lies outside its heap; the file is damaged"))?);
        reader.spend(name.len() as u64)?;
        Ok(name)
    }
}

fn in_symbol_table(reader: &Reader, table: &[u8], only: Option<&str>) -> Result<Vec<Link>> {
    let mut fields = reader.fields(table, "a symbol table");
    let tree = BTree1 { root: fields.address()?, kind: 0, key_len: reader.sizes().length };
    let heap = LocalHeap::read(reader, fields.address()?)?;
    let is_wanted = |entry: &Entry<'_>| {
        let Some(only) = only else { return Ok(true) };
        let name_at = |key: &[u8]| heap.get(reader, reader.fields(key, "a B-tree key").length()?);
        Ok(name_at(entry.left)? < only.as_bytes() && only.as_bytes() <= name_at(entry.right)?)
    };
    let mut nodes = Vec::new();
    tree.search(reader, is_wanted, |entry| {
        nodes.extend(is_wanted(entry)?.then_some(entry.address));
        Ok(ControlFlow::Continue(()))
    })?;
    reader.prefetch(nodes.iter().map(|&address| (address, USUAL_SYMBOL_NODE_LEN)));
    let mut links = Vec::new();
    for address in nodes {
        add_symbols(reader, address, &heap, &mut links)?;
    }
    Ok(links)
}

fn add_symbols(reader: &Reader, address: u64, heap: &LocalHeap, links: &mut Vec<Link>) -> Result<()> {
    let (sizes, what) = (reader.sizes(), "a symbol table node");
    let prefix = reader.read(address, 8, what)?;
    let mut fields = reader.fields(&prefix, what);
    fields.signature(b"SNOD")?;
    fields.skip(2)?;
    let entry_len = sizes.length + sizes.address + 24;
    for entry in reader.read(address + 8, fields.uint(2)? * entry_len as u64, what)?.chunks(entry_len) {
        let mut fields = reader.fields(entry, what);
        let name = name_of(heap.get(reader, fields.length()?)?);
        let (address, cached, _) = (fields.optional_address()?, fields.u32()?, fields.u32()?);
        let target = match (cached, address) {
            (2, _) => Target::Soft(name_of(heap.get(reader, fields.uint(4)?)?)),
            (_, Some(address)) => Target::Hard(address),
            (_, None) => bail!(Corrupt, "the link {name:?} lacks an address"),
        };
        links.push(Link { name, target, order: None });
    }
    Ok(())
}
