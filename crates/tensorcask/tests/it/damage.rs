//! Damaged files give errors: never a panic, and where there is a checksum never a wrong value.

use tensorcask::{Compression, ErrorKind, Format, Limits, OpenOptions, Result, Tensor, WriteOptions};

use crate::support::*;

fn load(bytes: Vec<u8>) -> Result<Vec<(String, Tensor)>> {
    let tensors = OpenOptions::new().open_bytes(bytes)?.tensors()?;
    tensors.into_iter().map(|(name, tensor)| Ok((name, tensor.load()?))).collect()
}

/// Small files, each with whether it has checksums.
fn samples() -> Vec<(Vec<u8>, bool)> {
    let (one, two) = (map_of([("a", counting(&[3, 2]))]), map_of([("a", counting(&[3, 2])), ("b", counting(&[]))]));
    let cases = [
        (Format::Npy, Compression::None, &one, false),
        (Format::Npy, Compression::Auto, &one, true),
        (Format::Npz, Compression::None, &two, true),
        (Format::Npz, Compression::Auto, &two, true),
        (Format::Safetensors, Compression::None, &two, false),
    ];
    let write =
        |format, compression, value| WriteOptions::new().format(format).compression(compression).to_bytes(value);
    cases
        .into_iter()
        .map(|(format, compression, value, sums)| (write(format, compression, value).unwrap(), sums))
        .collect()
}

#[test]
fn every_cut_is_an_error_that_says_so() {
    for (file, _) in samples() {
        for len in 0..file.len() {
            let error = load(file[..len].to_vec()).unwrap_err();
            // The first few bytes are too few to tell the format from.
            assert!(error.kind() == ErrorKind::Truncated || len < 9, "{len} of {}: {error}", file.len());
        }
    }
}

#[test]
fn a_zip_within_a_cut_zip_is_not_taken_for_it() {
    let npz = |tensor: Tensor| WriteOptions::new().format(Format::Npz).to_bytes(&map_of([("a", tensor)])).unwrap();
    let inner = npz(counting(&[2]));
    let outer = npz(Tensor::from_vec(inner.clone(), &[inner.len()]).unwrap());
    assert!((4..outer.len()).all(|len| load(outer[..len].to_vec()).is_err()));
}

#[test]
fn every_flipped_bit_is_reported_or_harmless() {
    for (file, has_checksums) in samples() {
        let expected = load(file.clone()).unwrap();
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            if let (Ok(found), true) = (load(damaged), has_checksums) {
                assert_eq!(found, expected, "bit {bit}");
            }
        }
    }
}

fn npy(dictionary: &str) -> Vec<u8> {
    [b"\x93NUMPY\x02\x00", &(dictionary.len() as u32).to_le_bytes()[..], dictionary.as_bytes(), &[0; 64]].concat()
}

#[test]
fn huge_claims_are_refused_before_they_are_allocated() {
    let header =
        |descr: &str, shape: &str| npy(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"));
    let safetensors = |json: &str| [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat();
    let cases = [
        (header("'<f8'", "(1000000000000,)"), ErrorKind::Truncated),
        (header("'<f8'", "(4294967296, 4294967296)"), ErrorKind::LimitExceeded),
        (header("'<f8'", "(-1,)"), ErrorKind::Corrupt),
        (header("'<f8'", &format!("({})", "1,".repeat(65))), ErrorKind::LimitExceeded),
        (header("[('a', '<f8', (9223372036854775807, 4))]", "(1,)"), ErrorKind::LimitExceeded),
        (header(&"[".repeat(100_000), "(1,)"), ErrorKind::LimitExceeded),
        (
            safetensors(r#"{"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}"#),
            ErrorKind::Truncated,
        ),
        (
            safetensors(r#"{"a":{"dtype":"F64","shape":[2305843009213693952],"data_offsets":[0,0]}}"#),
            ErrorKind::Corrupt,
        ),
    ];
    for (number, (file, kind)) in cases.into_iter().enumerate() {
        assert_eq!(load(file).unwrap_err().kind(), kind, "case {number}");
    }
    let deep = header("'<f8'", &format!("({})", "1,".repeat(65)));
    assert!(OpenOptions::new().limits(Limits::new().rank(65)).open_bytes(deep).is_ok());
}

#[test]
fn impostors_are_called_what_they_are() {
    let cases: [(&[u8], &str); 5] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"{\"error\": \"not found\"}", "JSON"),
        (b"plain text, and no more than that", "unknown format"),
    ];
    for (file, cause) in cases {
        assert!(load(file.to_vec()).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_file_that_shrinks_under_its_reader_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.safetensors");
    tensorcask::save(&path, &map_of([("a", counting(&[1000]))])).unwrap();
    let tensor = tensorcask::open(&path).unwrap().tensor("a").unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(500).unwrap();
    let error = tensor.load().unwrap_err();
    assert_eq!((error.kind(), error.tensor(), error.file()), (ErrorKind::Truncated, Some("a"), path.to_str()));
}
