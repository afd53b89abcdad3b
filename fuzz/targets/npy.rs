//! The header of .npy, its Python literals, and the wrappers around a file.

#![no_main]

use libfuzzer_sys::{Corpus, fuzz_target};
use tensorcask::Format;

fuzz_target!(|file: &[u8]| -> Corpus { tensorcask_fuzz::file(file, &[Format::Npy]) });
