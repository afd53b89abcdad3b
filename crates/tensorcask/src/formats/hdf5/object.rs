//! Groups and datasets, as their headers describe them.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    attribute::{self, Attribute},
    dataset::Dataset,
    datatype::{Class, Datatype},
    fields::name_of,
    file::{File, Reader},
    global_heap::GlobalHeap,
    header::{self, Header, kind},
    links::{self, Target},
};
use crate::{
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::Input,
};

/// Most headers are shorter, also with their attributes.
const PREFETCHED_HEADER_LEN: u64 = 8 << 10;

/// A file that is being opened, with what its objects share.
pub(super) struct Objects {
    pub(super) reader: Reader,
    pub(super) heap: RefCell<GlobalHeap>,
    named_datatypes: RefCell<HashMap<u64, Datatype>>,
    /// Its path from the folder of the file that the user has opened. Empty for that file.
    pub(super) name: String,
}

impl Objects {
    pub(super) fn open(input: &Input<'_>, name: String) -> Result<Rc<Self>> {
        let reader = Reader::new(&File::open(input)?, &input.settings.workers.job(0))?;
        Ok(Rc::new(Self { reader, heap: RefCell::default(), named_datatypes: RefCell::default(), name }))
    }

    pub(super) fn file(&self) -> &Arc<File> {
        &self.reader.file
    }

    /// The datatype in a message, or the named one that it points to.
    pub(super) fn datatype(&self, message: &[u8], is_shared: bool) -> Result<Datatype> {
        let parse = |message| Datatype::parse(self.reader.fields(message, "a datatype"), &self.file().limits);
        if !is_shared {
            return parse(message);
        }
        let address = header::shared_address(&self.reader, message)?;
        if let Some(known) = self.named_datatypes.borrow().get(&address) {
            return Ok(known.clone());
        }
        let header = Header::read(&self.reader, address)?;
        let datatype = parse(header.data(kind::DATATYPE)?.ok_or_else(|| err!(Corrupt, "its datatype is missing"))?)?;
        self.named_datatypes.borrow_mut().insert(address, datatype.clone());
        Ok(datatype)
    }

    /// A copy of what an element of variable length stands for.
    pub(super) fn heap_object(&self, element: &[u8], item: usize) -> Result<Vec<u8>> {
        let mut heap = self.heap.borrow_mut();
        heap.add_work(&self.reader, 0)?;
        let bytes = heap.get(&self.reader, element, item)?;
        self.reader.spend(bytes.len() as u64)?;
        Ok(bytes.into())
    }

    /// Says that the objects at these addresses are read next.
    pub(super) fn prefetch(&self, addresses: impl Iterator<Item = u64>) {
        self.reader.prefetch(addresses.map(|address| (address, PREFETCHED_HEADER_LEN)));
    }
}

/// Tells objects apart, also those of different files, while the files are open.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(usize, u64);

impl Id {
    pub(super) fn of(objects: &Objects, address: u64) -> Self {
        Self(std::ptr::from_ref(objects).addr(), address)
    }
}

pub(super) enum Kind {
    Group(Header),
    Dataset(Box<Dataset>),
    NamedDatatype,
}

pub(in crate::formats) struct Object {
    pub(super) objects: Rc<Objects>,
    pub(super) id: Id,
    pub(super) attributes: Vec<Attribute>,
    pub(super) kind: Kind,
    links: OnceCell<Result<IndexMap<String, Target>>>,
}

impl Object {
    pub(super) fn read(objects: &Rc<Objects>, address: u64) -> Result<Self> {
        let header = Header::read(&objects.reader, address)?;
        let attributes = attribute::read_all(objects, &header)?;
        let kind = if links::is_group(&header) {
            Kind::Group(header)
        } else if header.get(kind::LAYOUT).is_some() || header.get(kind::DATASPACE).is_some() {
            Kind::Dataset(Dataset::parse(objects, &header)?.into())
        } else if header.get(kind::DATATYPE).is_some() {
            Kind::NamedDatatype
        } else {
            bail!(Corrupt, "it is neither a group nor a dataset; the file is damaged");
        };
        Ok(Self { objects: objects.clone(), id: Id::of(objects, address), attributes, kind, links: OnceCell::new() })
    }

    pub(super) fn dataset(&self) -> Option<&Dataset> {
        if let Kind::Dataset(dataset) = &self.kind { Some(dataset) } else { None }
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// The value of an attribute that is one string.
    pub(in crate::formats) fn text(&self, name: &str) -> Option<String> {
        self.attribute(name)?.text(&self.objects)
    }

    pub(in crate::formats) fn integers(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name)?.integers(&self.objects)
    }

    pub(in crate::formats) fn has_attribute(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    /// The value of an attribute whose elements are lists of characters.
    pub(in crate::formats) fn texts(&self, name: &str) -> Option<Vec<String>> {
        Some(self.attribute(name)?.sequences(&self.objects).ok()?.iter().map(|bytes| name_of(bytes)).collect())
    }

    pub(in crate::formats) fn is_group(&self) -> bool {
        matches!(self.kind, Kind::Group(_))
    }

    pub(in crate::formats) fn has_references(&self) -> bool {
        self.dataset().is_some_and(|dataset| matches!(dataset.datatype.class, Class::Reference))
    }

    /// The elements of a dataset.
    pub(in crate::formats) fn tensor(&self) -> Result<LazyTensor> {
        let dataset = self.dataset().ok_or_else(|| err!(Corrupt, "it is no dataset"))?;
        dataset.decoded(&self.objects, dataset.stored(&self.objects)?)
    }

    /// The names of a group's members, which are likely to be read next.
    pub(in crate::formats) fn member_names(&self) -> Result<Vec<String>> {
        self.objects.prefetch(self.links()?.values().filter_map(Target::address));
        Ok(self.links()?.keys().cloned().collect())
    }

    /// By their names. Only a group has any.
    pub(super) fn links(&self) -> Result<&IndexMap<String, Target>> {
        let read = || {
            let mut all = IndexMap::new();
            let Kind::Group(header) = &self.kind else { return Ok(all) };
            for link in links::read(&self.objects.reader, header, None)? {
                if link.name.is_empty() || link.name.contains('/') || all.contains_key(&link.name) {
                    bail!(Corrupt, "a group has the name {:?} twice, or must not have it", link.name);
                }
                all.insert(link.name, link.target);
            }
            Ok(all)
        };
        self.links.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// One of the [`links`](Self::links), for which only a part of the group's index is read.
    pub(super) fn find_link(&self, name: &str) -> Result<Option<Target>> {
        let Kind::Group(header) = &self.kind else { return Ok(None) };
        Ok(links::read(&self.objects.reader, header, Some(name))?.pop().map(|link| link.target))
    }
}
