//! Both kinds of Hpt file, and their gzip, zlib and deflate frames.

#![no_main]

use libfuzzer_sys::{Corpus, fuzz_target};
use tensorcask::Format;

fuzz_target!(|file: &[u8]| -> Corpus { tensorcask_fuzz::file(file, &[Format::Hpt]) });
