//! What is done with a fuzzed file: all that a user might do, with checks that the results agree.

use std::io::Cursor;

use libfuzzer_sys::Corpus;
use tensorcask::{
    Archive, Conversion, DType, ErrorKind, Format, Index, LazyTensor, Limits, OpenOptions, TensorMap, WriteOptions,
    dataset::Shards,
};

/// Honest work is bounded by this, so that whatever takes long is a fault.
const MAX_BYTES: u64 = 1 << 18;
const MAX_TENSORS: usize = 24;

pub fn options() -> OpenOptions {
    OpenOptions::new().threads(1).limits(Limits::new().expanded_bytes(MAX_BYTES))
}

/// Opens `file` and uses it. A file that turns out to be of none of the `formats` is another target's work.
pub fn file(file: &[u8], formats: &[Format]) -> Corpus {
    match options().format(formats[0]).open_bytes(file.to_vec()) {
        Ok(archive) if !formats.contains(&archive.format()) => return Corpus::Reject,
        Ok(archive) => use_all(archive),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    Corpus::Keep
}

/// Reads `file` as a stream of samples.
pub fn samples(file: &[u8]) {
    let shards = Shards::from_reader(Cursor::new(file.to_vec())).options(options());
    for sample in shards.samples().take(MAX_TENSORS).map_while(Result::ok) {
        let tensors = sample.into_fields().filter_map(|(_, value)| value.as_tensor().cloned());
        tensors.for_each(|tensor| read(&tensor));
    }
}

pub fn use_all(archive: Archive) {
    let Ok(entries) = archive.entries() else { return };
    let tensors: Vec<_> = entries.iter().take(MAX_TENSORS).filter_map(|(name, _)| archive.tensor(name).ok()).collect();
    tensors.iter().for_each(read);
    let bytes = tensors.iter().map(LazyTensor::byte_len).fold(0, u64::saturating_add);
    if entries.len() > MAX_TENSORS || bytes > MAX_BYTES {
        return;
    }
    let _ = archive.load::<TensorMap>();
    if archive.verify().is_ok() {
        [Format::Cask, archive.format()].into_iter().for_each(|format| copy(&archive, format));
    }
}

/// A slice read from the file is that slice of the whole.
fn read(tensor: &LazyTensor) {
    let ends: Vec<_> = tensor.shape().iter().map(|_| Index::Range { start: None, stop: Some(-5), step: -2 }).collect();
    let part = tensor.slice(&ends).ok().filter(|part| part.byte_len() <= MAX_BYTES).map(|part| part.load());
    if tensor.byte_len() > MAX_BYTES {
        return;
    }
    let Ok(whole) = tensor.load() else { return };
    if let (Some(part), Ok(expected)) = (part, whole.slice(&ends)) {
        assert_eq!(part.unwrap(), expected);
    }
    let _ = tensor.cast(DType::Float32).and_then(|cast| cast.load());
    assert!(!whole.to_string().is_empty());
}

/// What a conversion writes opens again, and .cask has every tensor as it was.
fn copy(archive: &Archive, format: Format) {
    let (mut bytes, writing) = (Vec::new(), WriteOptions::new().format(format).threads(1));
    if Conversion::new().write(std::slice::from_ref(archive), &mut bytes, &writing).is_err() {
        return;
    }
    let copy = match options().format(format).open_bytes(bytes) {
        // The copy may nest a little deeper, and a format without a header has no bytes for no tensors.
        Err(error) if error.kind() == ErrorKind::LimitExceeded || archive.tensors().is_ok_and(|all| all.is_empty()) => {
            return;
        }
        copy => copy.unwrap(),
    };
    if let (Format::Cask, Ok(tensors)) = (format, archive.tensors()) {
        let copied = copy.tensors().unwrap();
        assert_eq!(tensors.len(), copied.len());
        for ((_, old), (_, new)) in tensors.iter().zip(copied) {
            assert_eq!(old.load().unwrap(), new.load().unwrap());
        }
    }
}
