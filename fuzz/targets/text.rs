//! What users type: slices, dtypes, codecs, formats, globs and the patterns of shards.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tensorcask::{
    Archive, Compression, Conversion, DType, Format, Index, Tensor, WriteOptions,
    dataset::{ShardWriter, Shards},
};

static ARCHIVE: LazyLock<[Archive; 1]> = LazyLock::new(|| {
    let file = WriteOptions::new().format(Format::Cask).to_bytes(&[[1, 2], [3, 4]]).unwrap();
    [tensorcask_fuzz::options().open_bytes(file).unwrap()]
});

/// Whether the ranges in a pattern stand for few names. Millions are allowed, and take seconds.
fn is_modest(pattern: &str) -> bool {
    let is_count = |c: &char| c.is_ascii_digit() || *c == '{';
    !pattern.contains('{') || pattern.chars().filter(is_count).count() <= 6 && pattern.matches("..").count() <= 2
}

fuzz_target!(|text: &str| {
    if let Ok(indices) = Index::parse(text) {
        let part = Tensor::zeros(DType::Float32, &[3, 0, 5]).unwrap().slice(&indices);
        assert!(part.is_err() || part.is_ok_and(|part| part.is_empty()));
        let _ = Tensor::zeros(DType::Float32, &[3, 4, 5]).unwrap().slice(&indices).map(|part| part.to_string());
    }
    if let Ok(dtype) = text.parse::<DType>() {
        assert_eq!(dtype.to_string().parse::<DType>().unwrap(), dtype);
    }
    if let Ok(compression) = text.parse::<Compression>() {
        assert_eq!(compression.to_string().parse::<Compression>().unwrap(), compression);
    }
    let _ = text.parse::<Format>();
    let _ = Conversion::new().exclude(text).apply(&*ARCHIVE).unwrap();
    let _ = ShardWriter::new(text);
    // A name that ends in .json, or a URL, would be opened.
    if is_modest(text) && !text.contains(['/', 'j', 'J']) {
        let _ = Shards::new([text]);
    }
});
