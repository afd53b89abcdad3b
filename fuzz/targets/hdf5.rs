//! HDF5, also as NetCDF-4 and as MATLAB's version 7.3.

#![no_main]

use libfuzzer_sys::{Corpus, fuzz_target};
use tensorcask::Format;

fuzz_target!(|file: &[u8]| -> Corpus {
    // The first format is asked for. Asking for HDF5 would turn off the conventions of the others.
    tensorcask_fuzz::file(file, &[Format::Mat, Format::Hdf5, Format::Netcdf, Format::Keras])
});
