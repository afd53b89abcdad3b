//! Tar headers and the fields of samples, both as a tree and as a stream.

#![no_main]

use libfuzzer_sys::{Corpus, fuzz_target};
use tensorcask::Format;

fuzz_target!(|file: &[u8]| -> Corpus {
    tensorcask_fuzz::samples(file);
    tensorcask_fuzz::file(file, &[Format::Tar])
});
