//! The metadata and the list of tensors.

use crate::{
    dtype::DType,
    error::{Result, bail, err},
    formats::{MetadataDTypes, cursor::Cursor},
    limits::Limits,
    storage::Region,
    tree::{Map, Value},
};

pub(super) const MAGIC: &[u8; 4] = b"GGUF";
pub(super) const ALIGNMENT: &str = "general.alignment";
pub(super) const DEFAULT_ALIGNMENT: u64 = 32;

/// The ids of the types of metadata.
pub(super) const STRING: u32 = 8;
pub(super) const ARRAY: u32 = 9;
pub(super) const SCALAR_TYPES: [(u32, DType); 11] = [
    (0, DType::UInt8),
    (1, DType::Int8),
    (2, DType::UInt16),
    (3, DType::Int16),
    (4, DType::UInt32),
    (5, DType::Int32),
    (6, DType::Float32),
    (7, DType::Bool),
    (10, DType::UInt64),
    (11, DType::Int64),
    (12, DType::Float64),
];

pub(super) struct Header {
    pub(super) metadata: Map,
    pub(super) metadata_dtypes: MetadataDTypes,
    pub(super) listings: Vec<Listing>,
    pub(super) is_big_endian: bool,
    pub(super) alignment: u64,
    pub(super) data_start: u64,
}

pub(super) struct Listing {
    pub(super) name: String,
    /// Outermost first, which is the reverse of the file's order.
    pub(super) shape: Vec<usize>,
    pub(super) type_id: u32,
    /// From the start of the data.
    pub(super) offset: u64,
}

struct Parser<'a> {
    cursor: Cursor,
    limits: &'a Limits,
    is_big_endian: bool,
    nodes: u64,
    /// The type of the items of the last array.
    item_type: u32,
}

impl Parser<'_> {
    /// The bytes of a number, little-endian.
    fn number<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = self.cursor.array()?;
        if self.is_big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.number().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.number().map(u64::from_le_bytes)
    }

    /// The number of the entries that follow, each of at least a byte.
    fn count(&mut self) -> Result<u64> {
        let count = self.u64()?;
        self.cursor.expect(count)?;
        self.nodes = self.nodes.saturating_add(count);
        self.limits.check_nodes(self.nodes).map(|()| count)
    }

    fn string(&mut self) -> Result<Vec<u8>> {
        let len = self.u64()?;
        self.cursor.bytes(len)
    }

    fn name(&mut self) -> Result<String> {
        let at = self.cursor.position();
        String::from_utf8(self.string()?).map_err(|_| err!(Corrupt, "the name at offset {at} is not UTF-8"))
    }

    fn value(&mut self, type_id: u32, depth: usize) -> Result<Value> {
        Ok(match type_id {
            0 => u32::from(u8::from_le_bytes(self.number()?)).into(),
            1 => i32::from(i8::from_le_bytes(self.number()?)).into(),
            2 => u32::from(u16::from_le_bytes(self.number()?)).into(),
            3 => i32::from(i16::from_le_bytes(self.number()?)).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.number()?).into(),
            6 => f32::from_le_bytes(self.number()?).into(),
            7 => (self.number()? != [0]).into(),
            STRING => {
                String::from_utf8(self.string()?).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Str)
            }
            ARRAY => {
                self.limits.check_nesting(depth + 1)?;
                let (item_type, count) = (self.u32()?, self.count()?);
                self.item_type = item_type;
                Value::List((0..count).map(|_| self.value(item_type, depth + 1)).collect::<Result<_>>()?)
            }
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.number()?).into(),
            12 => f64::from_le_bytes(self.number()?).into(),
            other => bail!(Corrupt, "the metadata type {other} is unknown"),
        })
    }

    fn metadata(&mut self, count: u64) -> Result<(Map, MetadataDTypes)> {
        let (mut metadata, mut dtypes) = (Map::new(), MetadataDTypes::default());
        for _ in 0..count {
            let (key, type_id) = (self.name()?, self.u32()?);
            let value = self.value(type_id, 0).map_err(|error| error.in_tensor(&key))?;
            if metadata.insert(&*key, value).is_some() {
                bail!(Corrupt, "the metadata has the key {key:?} twice");
            }
            let scalar_type = if type_id == ARRAY { self.item_type } else { type_id };
            dtypes.set(&key, SCALAR_TYPES.into_iter().find(|(id, _)| *id == scalar_type).map(|(_, dtype)| dtype));
        }
        Ok((metadata, dtypes))
    }

    fn listing(&mut self) -> Result<Listing> {
        let (name, rank) = (self.name()?, self.u32()?);
        self.limits.check_rank(rank as usize).map_err(|error| error.in_tensor(&name))?;
        let axis = |_| Ok(usize::try_from(self.u64()?).unwrap_or(usize::MAX));
        let mut shape: Vec<usize> = (0..rank).map(axis).collect::<Result<_>>()?;
        shape.reverse();
        Ok(Listing { name, shape, type_id: self.u32()?, offset: self.u64()? })
    }
}

impl Header {
    pub(super) fn read(file: &Region, limits: &Limits) -> Result<Self> {
        let mut cursor = Cursor::new(file, limits)?;
        if cursor.array()? != *MAGIC {
            bail!(Corrupt, "it does not start as a GGUF file does");
        }
        // The magic is the same in both byte orders, so only the small version number tells them apart.
        let version = u32::from_le_bytes(cursor.array()?);
        let is_big_endian = version.swap_bytes() < version;
        let version = version.min(version.swap_bytes());
        if !matches!(version, 2 | 3) {
            bail!(Unsupported, "this is GGUF version {version}; only 2 and 3 are read");
        }
        let mut parser = Parser { cursor, limits, is_big_endian, nodes: 0, item_type: 0 };
        let (tensors, entries) = (parser.count()?, parser.count()?);
        let (metadata, metadata_dtypes) = parser.metadata(entries)?;
        let listings = (0..tensors).map(|_| parser.listing()).collect::<Result<_>>()?;
        let alignment = match metadata.get(ALIGNMENT) {
            None => DEFAULT_ALIGNMENT,
            Some(value) => match value.as_number().and_then(|number| number.as_int::<u32>()) {
                Some(alignment @ 1..) => alignment.into(),
                _ => bail!(Corrupt, "general.alignment is not a positive 32-bit integer"),
            },
        };
        let data_start = parser.cursor.position().next_multiple_of(alignment);
        Ok(Self { metadata, metadata_dtypes, listings, is_big_endian, alignment, data_start })
    }
}
