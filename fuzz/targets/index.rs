//! The JSON indexes of sharded sets and of wids, in a folder that holds three small files.

#![no_main]

use std::{io, sync::LazyLock};

use libfuzzer_sys::fuzz_target;
use tensorcask::{Format, Map, Source, Tensor, Value, WriteOptions};

static PARTS: LazyLock<[(&str, Vec<u8>); 3]> = LazyLock::new(|| {
    let write = |format, name| {
        let tensor = Tensor::from_vec(vec![1f32; 6], &[2, 3]).unwrap();
        WriteOptions::new().format(format).to_bytes(&Value::from(Map::from_iter([(name, tensor)]))).unwrap()
    };
    [("a", write(Format::Safetensors, "x")), ("b", write(Format::Npy, "x")), ("c", write(Format::Tar, "key/x.npy"))]
});

struct File {
    bytes: Vec<u8>,
    index: Vec<u8>,
}

impl Source for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn sibling(&self, name: &str) -> io::Result<Box<dyn Source>> {
        assert!(!name.starts_with('/') && name.split('/').all(|part| part != ".."), "{name} leaves the folder");
        let bytes = match PARTS.iter().find(|(part, _)| *part == name) {
            Some((_, bytes)) => bytes,
            None if name == "index" => &self.index,
            None => return Err(io::ErrorKind::NotFound.into()),
        };
        Ok(Box::new(Self { bytes: bytes.clone(), index: self.index.clone() }))
    }
}

fuzz_target!(|index: &[u8]| {
    if let Ok(archive) = tensorcask_fuzz::options().open_source(File { bytes: index.into(), index: index.into() }) {
        tensorcask_fuzz::use_all(archive);
    }
});
