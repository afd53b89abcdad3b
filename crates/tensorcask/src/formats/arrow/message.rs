//! The frame around every Arrow message: a length, a flatbuffer, and a body.

use arrow_ipc::{self as ipc, MessageHeader, MetadataVersion};
use arrow_schema::Metadata;
use flatbuffers::{
    ErrorTraceDetail, FlatBufferBuilder, Follow, ForwardsUOffset, InvalidFlatbuffer, Verifiable, Verifier,
    VerifierOptions, WIPOffset,
};

use super::CONTINUATION;
use crate::{
    error::{Result, bail, err},
    limits::Limits,
    storage::Region,
};

/// Bodies and their buffers start at multiples of this.
pub(super) const ALIGNMENT: usize = 64;

/// A count or an offset from a file.
pub(super) fn size<T: TryFrom<i64>>(number: impl Into<i64>, what: &str) -> Result<T> {
    let number = number.into();
    T::try_from(number).map_err(|_| err!(Corrupt, "{what} cannot be {number}"))
}

pub(super) fn padding(len: u64) -> &'static [u8] {
    &[0; ALIGNMENT][..(len.wrapping_neg() % ALIGNMENT as u64) as usize]
}

/// Arrow's C++ does not align an empty vector, such as the strides of a scalar, and Rust's verifier objects to that.
/// If that is the `fault`, this points its field at an aligned one.
fn realign_empty_vector(bytes: &mut Vec<u8>, fault: InvalidFlatbuffer) -> Option<()> {
    let InvalidFlatbuffer::Unaligned { position, error_trace, .. } = fault else { return None };
    let &ErrorTraceDetail::TableField { position: field, .. } = error_trace.as_ref().first()? else { return None };
    let word = |at: usize| bytes.get(at..)?.first_chunk().map(|&word| u32::from_le_bytes(word) as usize);
    let vector = field.checked_add(word(field)?)?;
    if vector.checked_add(4)? != position || word(vector)? != 0 {
        return None;
    }
    bytes.resize(bytes.len().next_multiple_of(8) + 8, 0);
    let offset = u32::try_from(bytes.len() - 4 - field).ok()?;
    bytes[field..field + 4].copy_from_slice(&offset.to_le_bytes());
    Some(())
}

/// Verifies a flatbuffer, after which its accessors cannot fail.
pub(super) fn parse<'a, T: Follow<'a> + Verifiable + 'a>(bytes: &'a mut Vec<u8>) -> Result<T::Inner> {
    // Tables can point at each other, so that a few bytes unfold into gigabytes.
    let max_apparent_size = bytes.len().saturating_mul(8).saturating_add(4096);
    let options = VerifierOptions { max_apparent_size, max_tables: usize::MAX, ..VerifierOptions::default() };
    // No message has more than one vector of 64-bit numbers.
    if let Err(fault) = ForwardsUOffset::<T>::run_verifier(&mut Verifier::new(&options, bytes), 0) {
        realign_empty_vector(bytes, fault);
    }
    flatbuffers::root_with_opts::<T>(&options, bytes)
        .map_err(|error| err!(Corrupt, "bad Arrow metadata: {}", error.to_string().lines().next().unwrap_or_default()))
}

/// Reads the message at `offset`, which moves past it, and gives it with its body to `visit`.
/// Returns `None` at the end of the file, and at the mark that ends a stream.
pub(super) fn read<T>(
    file: &Region,
    offset: &mut u64,
    limits: &Limits,
    visit: impl FnOnce(ipc::Message<'_>, Region) -> Result<T>,
) -> Result<Option<T>> {
    if *offset == file.len() {
        return Ok(None);
    }
    let mut word = || {
        let mut word = [0; 4];
        file.read_into(*offset, &mut word)?;
        *offset += 4;
        Ok(word)
    };
    let len: Result<_> = word().and_then(|first| if first == CONTINUATION { word() } else { Ok(first) });
    let len: u64 = size(i32::from_le_bytes(len?), "the length of a message")?;
    if len == 0 {
        return Ok(None);
    }
    let mut bytes = file.part(*offset, len)?.read(0, limits.check_index(len)?)?;
    let message = parse::<ipc::Message<'_>>(&mut bytes)?;
    if !matches!(message.version(), MetadataVersion::V4 | MetadataVersion::V5) {
        bail!(Unsupported, "Arrow's metadata version {:?} is not read; V4 and V5 are", message.version());
    }
    let body = file.part(*offset + len, size(message.bodyLength(), "the length of a body")?)?;
    *offset += len + body.len();
    visit(message, body).map(Some)
}

/// The bytes that `buffer` points at.
pub(super) fn buffer(body: &Region, buffer: &ipc::Buffer) -> Result<Region> {
    let part = body.part(size(buffer.offset(), "an offset")?, size(buffer.length(), "the length of a buffer")?);
    part.map_err(|_| err!(Corrupt, "{buffer:?} lies outside its body of {} bytes", body.len()))
}

/// Lays buffers of these lengths out in a body, and gives its length too.
pub(super) fn lay_out(lens: impl IntoIterator<Item = u64>) -> Result<(Vec<ipc::Buffer>, i64)> {
    let mut end = 0i64;
    let place = |len: u64| {
        let padded = i64::try_from(len.next_multiple_of(ALIGNMENT as u64)).ok();
        let start = end;
        end = padded.and_then(|len| end.checked_add(len)).ok_or_else(|| err!(LimitExceeded, "the size overflows"))?;
        Ok(ipc::Buffer::new(start, len as i64))
    };
    Ok((lens.into_iter().map(place).collect::<Result<_>>()?, end))
}

/// A message up to its body. Written `position` bytes into a file, it ends on a multiple of [`ALIGNMENT`].
pub(super) fn frame<'a, T>(
    mut builder: FlatBufferBuilder<'a>,
    (header_type, header): (MessageHeader, WIPOffset<T>),
    (position, body_len): (u64, i64),
    metadata: &Metadata,
) -> Vec<u8> {
    let custom_metadata = (!metadata.is_empty()).then(|| ipc::convert::metadata_to_fb(&mut builder, metadata));
    let (version, header) = (MetadataVersion::V5, Some(header.as_union_value()));
    let arguments = ipc::MessageArgs { version, header_type, header, bodyLength: body_len, custom_metadata };
    let message = ipc::Message::create(&mut builder, &arguments);
    builder.finish(message, None);
    let bytes = builder.finished_data();
    let padding = padding(position + 8 + bytes.len() as u64);
    [&CONTINUATION, &((bytes.len() + padding.len()) as u32).to_le_bytes(), bytes, padding].concat()
}

/// The schema in a whole message, as Parquet keeps one.
#[cfg(feature = "parquet")]
pub(crate) fn decode_schema(framed: &[u8]) -> Result<arrow_schema::Schema> {
    let mut bytes = framed.strip_prefix(&CONTINUATION).unwrap_or(framed).get(4..).unwrap_or_default().to_vec();
    let schema = parse::<ipc::Message<'_>>(&mut bytes)?.header_as_schema();
    let schema = schema.ok_or_else(|| err!(Corrupt, "it is another kind of message"))?;
    ipc::convert::try_fb_to_schema(schema).map_err(|error| err!(Corrupt, "bad Arrow schema: {error}"))
}

/// The inverse of [`decode_schema`].
#[cfg(feature = "parquet")]
pub(crate) fn encode_schema(schema: &arrow_schema::Schema) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let header = (MessageHeader::Schema, ipc::convert::schema_to_fb_offset(&mut builder, schema));
    frame(builder, header, (0, 0), &Metadata::new())
}
