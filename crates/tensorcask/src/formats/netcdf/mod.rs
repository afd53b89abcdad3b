//! NetCDF: the three classic versions, and NetCDF-4, which is HDF5 with conventions. What is written is NetCDF-4.

mod classic;

use std::sync::Arc;

use super::{
    Document, Format, Handler, Info, Input, Match, Metadata, OnDemand, Plan,
    hdf5::{self, Dialect},
};
use crate::error::Result;

pub(super) struct Netcdf;

fn is_classic(input: &Input<'_>) -> bool {
    classic::MAGIC.starts_with(&input.head[..input.head.len().min(classic::MAGIC.len())])
}

impl Handler for Netcdf {
    fn info(&self) -> &'static Info {
        &Info {
            name: "netcdf",
            extensions: &["nc", "nc4", "netcdf"],
            title: "NetCDF",
            metadata: Metadata::Some,
            attributes: true,
            dim_names: true,
            chunks: true,
            scalars_as_arrays: true,
            ..Info::PLAIN
        }
    }

    /// Older files of NetCDF-4 have no marks, so there the name decides. Who asks for HDF5 gets the file as it is.
    fn probe(&self, input: &Input<'_>) -> Match {
        match input.head.strip_prefix(classic::MAGIC) {
            Some([1 | 2 | 5, ..]) => Match::Yes,
            Some([_, ..]) => Match::No,
            _ if !input.head.is_empty() && is_classic(input) => Match::Maybe,
            _ if input.settings.format == Some(Format::Hdf5) || !hdf5::has_signature(input) => Match::No,
            _ if input.hint == Some(Format::Netcdf) || hdf5::has_netcdf_marks(input) => Match::Yes,
            _ => Match::No,
        }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        if is_classic(input) { classic::read(input) } else { Dialect::Netcdf.read(input) }
    }

    fn read_on_demand(&self, input: &Input<'_>) -> Option<(Document, Arc<dyn OnDemand>)> {
        if is_classic(input) { None } else { Dialect::Netcdf.read_on_demand(input) }
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        Dialect::Netcdf.plan(document)
    }
}
