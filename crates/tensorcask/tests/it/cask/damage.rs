//! Damaged and dishonest files, and those of later versions.

use std::fs;

use tensorcask::{ErrorKind, Limits, Tensor, s};
use twox_hash::XxHash3_64;

use super::*;
use crate::support::Counted;

/// A new file with every codec, and the same after two appends.
fn samples() -> [Vec<u8>; 2] {
    let coded =
        |codec| LazyTensor::from(Tensor::from_vec(vec![7u16; 30], &[30]).unwrap()).with_compression(codec).into();
    let root = map_of([
        ("rows", counting(&[2, 2]).into()),
        ("coded", Value::List(codecs().into_iter().skip(1).map(coded).collect())),
    ]);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.cask");
    options(Compression::None).metadata("k", "v").save(&path, &root).unwrap();
    let new = fs::read(&path).unwrap();
    for _ in 0..2 {
        options(Compression::None).append(&path, &map_of([("rows", counting(&[1, 2]))])).unwrap();
    }
    [new, fs::read(&path).unwrap()]
}

fn hash(bytes: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot(bytes).to_le_bytes()
}

/// A file with right checksums, whose `data` starts at byte 56.
fn forge(data: &[u8], index: &[u8]) -> Vec<u8> {
    let numbers = [56 + data.len() + index.len() + 40, 56 + data.len(), index.len()].map(|n| (n as u64).to_le_bytes());
    let anchor = [numbers.as_flattened(), &hash(index)].concat();
    [b"\x89CASK\r\n\x1a\x01", &[0; 47][..], data, index, &anchor, &hash(&anchor)].concat()
}

fn varints(numbers: &[u64]) -> Vec<u8> {
    let varint = |&n: &u64| {
        (0..10)
            .filter(move |at| *at == 0 || n >> (7 * at) > 0)
            .map(move |at| (n >> (7 * at)) as u8 & 127 | u8::from(n >> (7 * at) > 127) << 7)
    };
    numbers.iter().flat_map(varint).collect()
}

/// A vector of `len` elements. Each run is its numbers and the bytes that its checksum covers.
fn tensor(dtype: &str, len: u64, runs: &[(&[u64], &[u8])], fields: &[u8]) -> Vec<u8> {
    let mut body = [&[dtype.len() as u8], dtype.as_bytes(), &varints(&[1, len, runs.len() as u64])].concat();
    runs.iter().for_each(|(numbers, covered)| body.extend([varints(numbers), hash(covered).into()].concat()));
    [&varints(&[10, (body.len() + fields.len()) as u64]), &body, fields].concat()
}

/// An index whose root is a list, without metadata.
fn list(items: &[Vec<u8>]) -> Vec<u8> {
    [vec![8, items.len() as u8], items.concat(), vec![0]].concat()
}

/// A plain and a coded run of several chunks: the data with the tables, and the index.
fn with_tables() -> (Vec<u8>, Vec<u8>) {
    let plain = [hash(b"abc"), hash(b"de")].concat();
    let coded = [&[2, 0, 0, 0], &hash(b"\x01f")[..], &[3, 0, 0, 0], &hash(b"\0gh")].concat();
    let runs = [(&[0, 56, 5, 3, 66][..], &plain[..]), (&[1, 61, 6, 5, 4, 82], &coded)];
    ([b"abcde\x01f\0gh", &plain[..], &coded].concat(), list(&[tensor("uint8", 11, &runs, &[])]))
}

#[test]
fn every_flipped_bit_is_reported_or_changes_nothing() {
    let (data, index) = with_tables();
    assert_eq!(bytes_of(&open(&forge(&data, &index)).unwrap().tensor("0").unwrap()).unwrap(), b"abcdeffffgh");
    for file in samples().into_iter().chain([forge(&data, &index)]) {
        let wanted = contents(&file).unwrap();
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(contents(&damaged).ok().is_none_or(|found| found == wanted), "bit {bit}");
        }
    }
}

#[test]
fn every_cut_is_an_error_that_says_so() {
    let [new, appended] = samples();
    let holder =
        options(Compression::None).to_bytes(&Value::from(Tensor::from_vec(new.clone(), &[new.len()]).unwrap()));
    for file in [new, appended, holder.unwrap()] {
        for len in 0..file.len() {
            assert_eq!(open(&file[..len]).unwrap_err().kind(), ErrorKind::Truncated, "{len} of {}", file.len());
        }
    }
}

#[test]
fn a_slice_checks_just_the_chunks_that_it_touches() {
    let root = Value::from(random_tensor(&mut Rng::with_seed(1), DType::UInt8, &[3 << 20]));
    for codec in [Compression::None, Compression::Deflate(Some(0))] {
        let mut bytes = options(codec).to_bytes(&root).unwrap();
        bytes[300_000] ^= 1;
        let read = |options: OpenOptions, range: std::ops::Range<i64>| {
            let archive = options.open_source(Counted::new(bytes.clone()))?;
            bytes_of(&archive.tensor("array")?.slice(s![range])?).map(drop).inspect_err(|error| {
                assert_eq!(error.tensor(), Some("array"));
            })
        };
        for range in [290_000..290_001, 5..2_000_000, 0..3 << 20, 310_000..2_000_000] {
            assert_eq!(read(OpenOptions::new(), range.clone()).unwrap_err().kind(), ErrorKind::Checksum);
            read(OpenOptions::new().verify(false), range).unwrap();
        }
        read(OpenOptions::new(), 400_000..3 << 20).unwrap();
    }
}

#[test]
fn a_file_that_is_overwritten_under_a_reader_gives_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut rng) = (folder.path().join("a.cask"), Rng::with_seed(1));
    let mut overwrite = || {
        let root = Value::from(random_tensor(&mut rng, DType::UInt8, &[100_000]));
        fs::write(&path, options(Compression::None).to_bytes(&root).unwrap()).unwrap();
    };
    overwrite();
    let archive = tensorcask::open(&path).unwrap();
    overwrite();
    assert_eq!(archive.verify().unwrap_err().kind(), ErrorKind::Checksum);
}

#[test]
fn false_claims_are_refused_on_opening() {
    let one = |len, runs: &[(&[u64], &[u8])]| list(&[tensor("uint8", len, runs, &[])]);
    let mebibyte = (&[1, 56, 1 << 20, 2, 0][..], &[1, 0][..]);
    open(&forge(&[1, 0], &one(1 << 20, &[mebibyte]))).unwrap().verify().unwrap();
    let slots =
        |numbers: [u64; 3]| [one(1 << 20, &[mebibyte]), vec![5, 24], numbers.map(u64::to_le_bytes).concat()].concat();
    let cases = [
        (one(1 << 40, &[]), "holds 0 bytes"),
        (one(1 << 40, &[(&[1, 56, 1 << 40, 2, 0], &[])]), "does not allow"),
        (one(1 << 40, &[(&[0, 56, 1 << 40, 1 << 20, 56], &[])]), "does not allow"),
        (one(0, &[(&[0, 56, 0, 0], &[])]), "does not allow"),
        (one(1 << 30, &[(&[1, 56, 1 << 30, 2, 1 << 20, 56], &[])]), "stored bytes"),
        (one(1 << 30, &[(&[1, 56, 1 << 30, 2048, 1 << 20, 9999], &[])]), "of a file of"),
        (one(9, &[(&[0, u64::MAX, 9, 0], &[])]), "of a file of"),
        (one(2 << 20, &[mebibyte, mebibyte]), "two owners"),
        (one(4, &[(&[0, 0, 4, 0], &[])]), "two owners"),
        (slots([0, 57, 1]), "two owners"),
        (slots([u64::MAX, 0, 0]), "of a file of"),
        (varints(&[8, 1 << 40]), "entries"),
        (varints(&[7, 1 << 40]), "ends too early"),
        ([vec![3], vec![255; 19]].concat(), "too large"),
        (vec![11, 0, 0], "no earlier tensor"),
        (vec![9, 2, 3, 1, 0, 3, 1, 0, 0], "twice"),
        ([8, 1].repeat(100_000), "nesting limit"),
    ];
    for (index, cause) in cases {
        let error = open(&forge(&[1, 0], &index)).unwrap_err();
        assert!(error.reason().contains(cause), "{error} should say {cause}");
    }
}

#[test]
fn limits_hold_and_an_honest_mask_loads() {
    let bytes = options(Compression::None).to_bytes(&checkpoint()).unwrap();
    for limits in
        [Limits::new().index_bytes(100), Limits::new().rank(1), Limits::new().nesting(2), Limits::new().nodes(20)]
    {
        let error = OpenOptions::new().limits(limits).open_bytes(bytes.clone()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{limits:?}");
    }
    #[cfg(feature = "zstd")]
    {
        let mask =
            Value::from(Tensor::from_vec((0..1 << 20).map(|at| at % 50_000 == 7).collect(), &[1 << 20]).unwrap());
        let bytes = options(Compression::Auto).to_bytes(&mask).unwrap();
        assert!(bytes.len() < 1000);
        let archive = OpenOptions::new().limits(Limits::new().expanded_bytes(0)).open_bytes(bytes).unwrap();
        assert_eq!(spell(archive.root()).unwrap(), spell(&mask).unwrap());
    }
}

#[test]
fn any_index_with_a_right_checksum_is_read_without_a_panic() {
    let file = options(Compression::None).to_bytes(&checkpoint()).unwrap();
    let start = u64::from_le_bytes(file[file.len() - 32..][..8].try_into().unwrap()) as usize;
    let (mut rng, mut read) = (Rng::with_seed(5), 0);
    for (data, index) in [(file[56..start].to_vec(), file[start..file.len() - 40].to_vec()), with_tables()] {
        for _ in 0..2000 {
            let (mut index, at) = (index.clone(), rng.usize(..index.len()));
            let changes = [index[at] ^ 1 << rng.u8(..8), rng.u8(..12), 255];
            index.splice(at..at + rng.usize(..2), [rng.choice(changes).unwrap()]);
            read += usize::from(open(&forge(&data, &index)).and_then(|archive| archive.verify()).is_ok());
        }
    }
    assert!((100..3000).contains(&read), "{read}");
}

#[test]
fn what_a_later_version_adds_is_skipped_or_reported() {
    let plain = |dtype, kind, at: u64, fields: &[u8]| tensor(dtype, 1, &[(&[kind, 56 + at, 1, 0], b"x")], fields);
    let unknown = [
        plain("uint3", 0, 0, &[]),
        plain("u8", 0, 1, &[]),
        plain("uint8", 2, 2, &[]),
        plain("uint8", 0, 3, &[76, 0]),
        vec![99, 2, 10, 10],
        vec![11, 0],
    ];
    let skippable = plain("uint8", 0, 4, &[77, 1, 0]);
    let archive = open(&forge(b"xxxxx", &list(&[&unknown[..], &[skippable.clone(), vec![11, 4]]].concat()))).unwrap();
    for number in 0..unknown.len() {
        assert!(archive.tensor(&number.to_string()).unwrap_err().reason().contains("a newer tensorcask"));
    }
    assert_eq!(bytes_of(&archive.tensor("7").unwrap()).unwrap(), b"x");

    let mut next_version = forge(&[], &[0, 0]);
    next_version[8] = 2;
    for file in [next_version, forge(&[], &[0, 0, 2, 0])] {
        assert_eq!(open(&file).unwrap_err().kind(), ErrorKind::Unsupported);
    }

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.cask");
    for index in [list(&[skippable]), list(&unknown[..1]), vec![9, 0, 0, 77, 0]] {
        fs::write(&path, forge(b"xxxxx", &index)).unwrap();
        tensorcask::open(&path).unwrap();
        assert_eq!(WriteOptions::new().append(&path, &map_of([("a", 1)])).unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(fs::read(&path).unwrap(), forge(b"xxxxx", &index));
    }
}
