//! Parquet: the footer, the headers of pages, their levels and their encodings.

#![no_main]

use libfuzzer_sys::{Corpus, fuzz_target};
use tensorcask::Format;

fuzz_target!(|file: &[u8]| -> Corpus { tensorcask_fuzz::file(file, &[Format::Parquet]) });
