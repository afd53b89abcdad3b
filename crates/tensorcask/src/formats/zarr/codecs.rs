//! Turns the codecs that an array names into pipelines.

use std::sync::Arc;

use super::{
    data_type::{DataType, Strings, swap_of},
    json::{Json, Object, field, named},
    steps::{AsType, SizedLz4, Stream},
};
use crate::{
    codec::{
        Wrapper,
        deflate::frame::Frame,
        pipeline::{
            Pipeline,
            blosc::{Blosc, Compressor, Shuffling},
            steps::{ByteSwap, Checksum, Deflate, Delta, Shuffle},
            tuned::{TunedBlosc, TunedZstd},
        },
    },
    dtype::{DType, DTypeKind},
    error::{Result, bail, err},
    formats::npy::descr::parse_code,
    layout::{RegularGrid, tuple_text},
    storage::Swap,
};

const MAX_CODECS: usize = 32;
const MAX_SHARD_DEPTH: usize = 8;
const CRC32C: Checksum = Checksum { name: "CRC-32C", compute: crc_fast::crc32_iscsi };

/// How the chunks of one shape are stored.
pub(super) struct Encoding {
    pub(super) shape: Vec<usize>,
    /// For shards, what is applied to all of one.
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) sharding: Option<Arc<Sharding>>,
    pub(super) traits: Traits,
}

/// Chunks that are cut into inner chunks, with an index of where those lie.
pub(super) struct Sharding {
    /// The axis of the shard that each axis of `grid` is.
    pub(super) order: Vec<usize>,
    pub(super) grid: RegularGrid,
    pub(super) inner: Encoding,
    pub(super) index: Pipeline,
    pub(super) index_is_first: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    pub(super) is_compressed: bool,
    pub(super) has_checksums: bool,
    /// Whether we cannot write such chunks, or not with every value as it is.
    pub(super) is_read_only: bool,
}

impl Encoding {
    /// The shape of the innermost chunks.
    pub(super) fn inner_shape(&self) -> Vec<usize> {
        let Some(sharding) = &self.sharding else { return self.shape.clone() };
        let mut shape = self.shape.clone();
        sharding.order.iter().zip(sharding.inner.inner_shape()).for_each(|(&axis, len)| shape[axis] = len);
        shape
    }
}

struct Builder {
    pipeline: Pipeline,
    /// The type of the elements after the steps so far. Strings count as bytes.
    dtype: DType,
    traits: Traits,
}

impl Builder {
    fn new(data_type: &DataType) -> Self {
        let dtype = if let DataType::Fixed(dtype, _) = data_type { dtype.clone() } else { DType::UInt8 };
        Self { pipeline: Pipeline::default(), dtype, traits: Traits::default() }
    }

    fn push(&mut self, codec: impl crate::codec::pipeline::Codec + 'static) {
        self.pipeline = std::mem::take(&mut self.pipeline).then(codec);
    }

    fn swap(&mut self, swap: Option<Swap>) {
        swap.into_iter().for_each(|swap| self.push(ByteSwap(swap)));
    }

    fn transpose(&mut self, order: &[usize], rank: usize) -> Result<()> {
        if order.len() != rank {
            bail!(Corrupt, "the transposition {} does not fit its {rank} axes", tuple_text(order));
        } else if !self.pipeline.is_plain() {
            bail!(Unsupported, "it is transposed after another codec, which is not read");
        }
        self.pipeline = std::mem::take(&mut self.pipeline).transposed(order)?;
        Ok(())
    }

    /// One of the filters of numcodecs that may store numbers as another type.
    fn filter(&mut self, config: &Object, keys: [&str; 2], is_delta: bool) -> Result<()> {
        let decoded: String = field(config, keys[0])?;
        let encoded = field::<Option<String>>(config, keys[1])?.unwrap_or_else(|| decoded.clone());
        let ((decoded, decoded_swap), (encoded, encoded_swap)) = (parse_code(&decoded)?, parse_code(&encoded)?);
        self.swap(decoded_swap);
        if is_delta {
            self.push(Delta::new(&decoded)?);
        }
        self.traits.is_read_only |= encoded != decoded || decoded.kind() == DTypeKind::Float;
        if encoded != decoded {
            self.push(AsType::new(&decoded, &encoded)?);
        }
        self.swap(encoded_swap);
        self.dtype = encoded;
        Ok(())
    }

    fn blosc(&mut self, config: &Object) -> Result<()> {
        let item = field::<Option<usize>>(config, "typesize")?.unwrap_or(self.dtype.block().1);
        let shuffle = config.get("shuffle").unwrap_or(&Json::Null);
        let blosc = Blosc {
            compressor: field::<Option<String>>(config, "cname")?.map_or(Ok(Compressor::Lz4), |name| name.parse())?,
            level: field::<Option<u8>>(config, "clevel")?.unwrap_or(5).min(9),
            shuffling: match shuffle {
                _ if shuffle == 0 || shuffle == "noshuffle" => Shuffling::None,
                _ if shuffle == 2 || shuffle == "bitshuffle" || (shuffle == -1 && item == 1) => Shuffling::Bits,
                _ => Shuffling::Bytes,
            },
            item,
            block_len: field::<Option<usize>>(config, "blocksize")?.unwrap_or(0),
        };
        match blosc {
            Blosc { compressor: Compressor::Zstd, level: 1, shuffling: Shuffling::Bytes, block_len: 0, item } => {
                self.push(TunedBlosc { item })
            }
            _ => self.push(blosc),
        }
        Ok(())
    }

    /// Any codec that both versions have, by its name in numcodecs.
    fn add(&mut self, name: &str, config: &Object) -> Result<()> {
        let level = || field::<Option<i32>>(config, "level");
        let is_last_four_bytes = config.get("location").is_none_or(|place| place == "end" || place.is_null());
        match name {
            "blosc" => self.blosc(config)?,
            "zstd" => {
                let checksum = field::<Option<bool>>(config, "checksum")?.unwrap_or(false);
                self.push(TunedZstd { level: level()?.unwrap_or(0), checksum, item: self.dtype.block().1 });
                self.traits.has_checksums |= checksum;
            }
            "gzip" | "zlib" => {
                // Our own encoder is faster than zlib at its lowest level, and no larger.
                let level = level()?.and_then(|level| u32::try_from(level.min(9)).ok()).filter(|&level| level != 1);
                self.push(Deflate { frame: if name == "gzip" { Frame::Gzip } else { Frame::Zlib }, level });
            }
            "lz4" => self.push(SizedLz4),
            "bz2" => self.push(Stream(Wrapper::Bzip2)),
            "lzma" if config.get("format").is_none_or(|format| format == 1) => self.push(Stream(Wrapper::Xz)),
            "crc32c" if is_last_four_bytes => self.push(CRC32C),
            "fletcher32" => self.push(Checksum::FLETCHER32),
            "shuffle" => self.push(Shuffle { item: field::<Option<usize>>(config, "elementsize")?.unwrap_or(4) }),
            "delta" => self.filter(config, ["dtype", "astype"], true)?,
            "quantize" => self.filter(config, ["dtype", "astype"], false)?,
            "astype" => self.filter(config, ["decode_dtype", "encode_dtype"], false)?,
            // It only clears bits, so there is nothing to undo.
            "bitround" => {}
            "pickle" | "json" | "json2" | "msgpack" | "msgpack2" | "vlen-array" => {
                bail!(Unsupported, "it holds objects, whose codec {name:?} is never run")
            }
            _ => bail!(Unsupported, "its codec {name:?} is unknown, or has settings that are"),
        }
        self.traits.is_compressed |= matches!(name, "blosc" | "zstd" | "gzip" | "zlib" | "lz4" | "bz2" | "lzma");
        self.traits.has_checksums |= matches!(name, "gzip" | "zlib" | "bz2" | "crc32c" | "fletcher32");
        self.traits.is_read_only |= matches!(name, "bz2" | "lzma");
        Ok(())
    }

    fn finish(self, shape: &[usize], sharding: Option<Sharding>) -> Encoding {
        let (pipeline, sharding) = (Arc::new(self.pipeline), sharding.map(Arc::new));
        Encoding { shape: shape.into(), pipeline, sharding, traits: self.traits }
    }
}

fn check_count(codecs: usize) -> Result<()> {
    if codecs > MAX_CODECS {
        bail!(LimitExceeded, "it has more than {MAX_CODECS} codecs");
    }
    Ok(())
}

/// The kind of strings that the codec called `name` stores.
pub(super) fn strings_of(name: &str) -> Option<Strings> {
    match name {
        "vlen-utf8" => Some(Strings::Text),
        "vlen-bytes" => Some(Strings::Bytes),
        _ => None,
    }
}

/// `codecs` are the filters, and then the compressor.
pub(super) fn parse_v2(codecs: &[Object], is_fortran: bool, data_type: &DataType, shape: &[usize]) -> Result<Encoding> {
    check_count(codecs.len())?;
    let mut builder = Builder::new(data_type);
    if is_fortran {
        builder.transpose(&(0..shape.len()).rev().collect::<Vec<_>>(), shape.len())?;
    }
    let codecs = match data_type {
        DataType::Fixed(_, swap) => {
            builder.swap(swap.clone());
            codecs
        }
        DataType::Variable(_) => &codecs[1..],
    };
    codecs.iter().try_for_each(|codec| builder.add(&field::<String>(codec, "id")?, codec))?;
    Ok(builder.finish(shape, None))
}

pub(super) fn parse_v3(codecs: &[Json], data_type: &DataType, shape: &[usize], depth: usize) -> Result<Encoding> {
    check_count(codecs.len())?;
    let mut builder = Builder::new(data_type);
    let mut order: Vec<usize> = (0..shape.len()).collect();
    let (mut sharding, mut is_serialized) = (None, false);
    for codec in codecs {
        let (name, config) = named(codec)?;
        match (&*name, data_type) {
            ("transpose", _) if !is_serialized => {
                // Early writers give a letter.
                let step: Vec<usize> = match config.get("order").and_then(Json::as_str) {
                    Some("C") => (0..shape.len()).collect(),
                    Some("F") => (0..shape.len()).rev().collect(),
                    _ => field(&config, "order")?,
                };
                builder.transpose(&step, shape.len())?;
                order = step.iter().map(|&axis| order[axis]).collect();
                continue;
            }
            ("bytes" | "endian", DataType::Fixed(..)) if !is_serialized => {
                match field::<Option<String>>(&config, "endian")?.as_deref() {
                    Some("big") => builder.swap(swap_of(&builder.dtype)),
                    Some("little") | None => {}
                    Some(other) => bail!(Corrupt, "its byte order {other:?} is neither little nor big"),
                }
            }
            (name, &DataType::Variable(strings)) if !is_serialized && strings_of(name) == Some(strings) => {}
            ("sharding_indexed", _) if !is_serialized && builder.pipeline.is_plain() => {
                let shards = parse_sharding(&config, data_type, shape, order.clone(), depth)?;
                builder.traits = shards.inner.traits;
                sharding = Some(shards);
            }
            (name, _) => {
                builder.add(name.strip_prefix("numcodecs.").unwrap_or(name), &config)?;
                continue;
            }
        }
        is_serialized = true;
    }
    if !is_serialized {
        bail!(Corrupt, "none of its codecs turns the elements into bytes");
    }
    Ok(builder.finish(shape, sharding))
}

fn parse_sharding(
    config: &Object,
    data_type: &DataType,
    shape: &[usize],
    order: Vec<usize>,
    depth: usize,
) -> Result<Sharding> {
    if depth == MAX_SHARD_DEPTH {
        bail!(LimitExceeded, "its shards lie more than {MAX_SHARD_DEPTH} deep");
    }
    let (shape, inner_shape): (Vec<_>, Vec<usize>) =
        (order.iter().map(|&axis| shape[axis]).collect(), field(config, "chunk_shape")?);
    let grid = RegularGrid::new(&shape, &inner_shape)?;
    if shape.iter().zip(&inner_shape).any(|(len, inner)| len % inner != 0) {
        bail!(Corrupt, "chunks of {} do not fill its shards of {}", tuple_text(&inner_shape), tuple_text(&shape));
    }
    let inner = parse_v3(&field::<Vec<Json>>(config, "codecs")?, data_type, &inner_shape, depth + 1)?;
    let mut index = Builder::new(&DataType::Fixed(DType::UInt64, None));
    let index_codecs: Vec<Json> = field(config, "index_codecs")?;
    check_count(index_codecs.len())?;
    for codec in &index_codecs {
        let (name, config) = named(codec)?;
        match &*name {
            "bytes" => index.swap((config.get("endian").is_some_and(|it| it == "big")).then_some(Swap::Units(8))),
            "crc32c" => index.push(CRC32C),
            _ => bail!(Unsupported, "the index of its shards has the codec {name:?}, which is not read"),
        }
    }
    let index_is_first = match field::<Option<String>>(config, "index_location")?.as_deref() {
        Some("start") => true,
        Some("end") | None => false,
        Some(other) => return Err(err!(Corrupt, "the index of its shards lies at {other:?}, not at the start or end")),
    };
    Ok(Sharding { order, grid, inner, index: index.pipeline, index_is_first })
}
