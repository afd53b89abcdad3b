//! HDF5. Only its structures are read here: the chunks go through the engine.
//!
//! | modules | job |
//! |---|---|
//! | `file`, `fields`, `lookup3` | the superblock; bounded reads, fields and checksums |
//! | `btree1`, `btree2`, `fractal_heap`, `global_heap` | the containers that other structures lie in |
//! | `header`, `links`, `attribute`, `dataspace`, `datatype`, `layout`, `filters` | the messages of an object |
//! | `object`, `dataset`, `chunks`, `strings` | groups, and datasets as lazy tensors |
//! | `walk`, `read`, `on_demand` | the objects as a tree, and that as a document |
//! | `dimensions`, `netcdf`, `extras` | conventions in attributes: HDF5's, NetCDF's and ours |
//! | `write` | a document as a file |

mod attribute;
mod btree1;
mod btree2;
mod chunks;
mod dataset;
mod dataspace;
mod datatype;
mod dimensions;
mod extras;
mod fields;
mod file;
mod filters;
mod fractal_heap;
mod global_heap;
mod header;
mod layout;
mod links;
mod lookup3;
mod netcdf;
mod object;
mod on_demand;
mod read;
mod strings;
mod walk;
mod write;

use std::sync::Arc;

pub(super) use attribute::nested;
pub(super) use fields::name_of;
pub(super) use netcdf::netcdf_attribute;
pub(super) use object::Object;
pub(super) use walk::Walker;

use super::{Document, Format, Handler, Info, Input, Match, Metadata, OnDemand, Plan};
use crate::error::Result;

pub(super) struct Hdf5;

/// The conventions by which a file is read or written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Hdf5,
    Netcdf,
}

impl Dialect {
    fn format(self) -> Format {
        match self {
            Self::Hdf5 => Format::Hdf5,
            Self::Netcdf => Format::Netcdf,
        }
    }

    pub(super) fn read(self, input: &Input<'_>) -> Result<Document> {
        read::document(input, self)
    }

    pub(super) fn read_on_demand(self, input: &Input<'_>) -> Option<(Document, Arc<dyn OnDemand>)> {
        on_demand::open(input, self)
    }

    pub(super) fn plan(self, document: &Document) -> Result<Plan<'_>> {
        write::plan(document, self)
    }
}

pub(super) fn has_signature(input: &Input<'_>) -> bool {
    file::find_superblock(input, matches!(input.hint, Some(Format::Hdf5 | Format::Netcdf))).is_some()
}

/// Whether the root of an HDF5 file has the marks that NetCDF leaves there.
pub(super) fn has_netcdf_marks(input: &Input<'_>) -> bool {
    let has_mark =
        |root: &Object| [netcdf::PROPERTIES, netcdf::IS_CLASSIC_MODEL].iter().any(|it| root.has_attribute(it));
    Walker::open(input).is_ok_and(|walker| has_mark(&walker.root))
}

impl Handler for Hdf5 {
    fn info(&self) -> &'static Info {
        &Info {
            name: "hdf5",
            extensions: &["h5", "hdf5", "he5", "h5ad"],
            title: "HDF5",
            metadata: Metadata::Some,
            attributes: true,
            dim_names: true,
            chunks: true,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        if has_signature(input) { Match::Yes } else { Match::of_magic(&input.head, file::SIGNATURE) }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        Dialect::Hdf5.read(input)
    }

    fn read_on_demand(&self, input: &Input<'_>) -> Option<(Document, Arc<dyn OnDemand>)> {
        Dialect::Hdf5.read_on_demand(input)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        Dialect::Hdf5.plan(document)
    }
}
