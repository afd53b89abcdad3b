//! A distributed checkpoint: the length of its index in two bytes, the index, and what every rank file holds.

#![no_main]

use std::{io, sync::Arc};

use libfuzzer_sys::fuzz_target;
use tensorcask::Source;

struct File {
    bytes: Arc<[u8]>,
    rank_file: Arc<[u8]>,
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
        if !name.ends_with(".distcp") {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Box::new(Self { bytes: self.rank_file.clone(), rank_file: self.rank_file.clone() }))
    }
}

fuzz_target!(|files: &[u8]| {
    let Some((len, files)) = files.split_first_chunk() else { return };
    let Some((index, rank_file)) = files.split_at_checked(u16::from_le_bytes(*len).into()) else { return };
    if let Ok(archive) =
        tensorcask_fuzz::options().open_source(File { bytes: index.into(), rank_file: rank_file.into() })
    {
        tensorcask_fuzz::use_all(archive);
    }
});
