//! A Zarr array of either version: its metadata, a zero byte, and what its first chunk or shard holds.

#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;

fuzz_target!(|files: &[u8]| {
    let Some(end) = files.iter().position(|&byte| byte == 0) else { return };
    let (metadata, chunk) = (&files[..end], &files[end + 1..]);
    let is_version_3 = metadata.windows(9).any(|word| word == b"node_type");
    let (metadata_key, chunk_key) = if is_version_3 { ("zarr.json", "c.0.0") } else { (".zarray", "0.0") };

    let store = tempfile::tempdir().unwrap();
    fs::write(store.path().join(metadata_key), metadata).unwrap();
    fs::write(store.path().join(chunk_key), chunk).unwrap();
    if let Ok(archive) = tensorcask_fuzz::options().open(store.path()) {
        tensorcask_fuzz::use_all(archive);
    }
});
