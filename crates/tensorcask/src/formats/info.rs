//! What each format is called and what it can hold. What a target cannot hold is worked out here, once.

use super::{ByteOrder, Document, Format, scalars, ties};
use crate::{
    engine::LazyTensor,
    error::{Result, bail},
    sparse::SparseTensor,
    storage::FolderLayout,
    tree::Value,
};

const MAX_NAMED: usize = 8;
/// The name of the first axis of a series.
pub(crate) const TIME: &str = "time";

/// A format's row in the table. [`Info::PLAIN`] is that of a format which holds named tensors and nothing else.
pub(crate) struct Info {
    pub(crate) name: &'static str,
    /// In lower case, without the dot.
    pub(crate) extensions: &'static [&'static str],
    /// What messages call such a file.
    pub(crate) title: &'static str,
    pub(crate) names: Names,
    pub(crate) metadata: Metadata,
    pub(crate) attributes: bool,
    pub(crate) dim_names: bool,
    /// Whether, of all dimension names, it holds only [`TIME`] for the first axis.
    pub(crate) time_axis: bool,
    /// Whether it writes a tensor in the [`chunks`](crate::LazyTensor::chunks) that the tensor has.
    pub(crate) chunks: bool,
    /// Whether scalars, and lists of them, are stored as arrays.
    pub(crate) scalars_as_arrays: bool,
    /// Whether any tree and any dtype is held exactly, with its ties.
    pub(crate) holds_everything: bool,
    /// Whether there are tensors that a file can hold only if it holds nothing else.
    pub(crate) holds_some_only_alone: bool,
    pub(crate) sets: Sets,
    /// Which files make it up, if it is a folder. Its plan is then a [`Plan::folder`](super::Plan::folder).
    pub(crate) folder: Option<&'static FolderLayout>,
    /// Whether compression means a gzip wrapper, which the file's name should then show.
    pub(crate) compresses_whole: bool,
    pub(crate) big_endian: bool,
    /// The format that such a file opens as, if it is another one.
    pub(crate) opens_as: Option<Format>,
    /// Whether reading sees to it that no stored byte serves two different tensors. Such a file may hold all that its
    /// codecs can, which is more than the general bound.
    pub(crate) accounts_for_tensors: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Names {
    /// A name means the same as it does in the tree that is read.
    AsRead,
    /// There is no nesting, so a name may stand for a path. A look-up also takes a name with this suffix.
    Flat { suffix: Option<&'static str> },
    /// A file's one tensor is stored without its name.
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Metadata {
    None,
    /// The format's `plan` says which entries it cannot hold.
    Some,
    /// Likewise; and readers look there for the framework and for the names of tied weights.
    Model,
    /// As `Some`, where each number has a dtype that readers insist on.
    Typed,
}

/// How a model is spread over several files.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sets {
    None,
    /// Shards with a JSON index.
    Indexed,
    /// Parts that find each other by their names.
    Split,
}

/// A sentence that names what `format` leaves out, if there is anything.
pub(super) fn loss(format: &str, what: &str, names: impl Iterator<Item = impl ToString>) -> Option<String> {
    Some(format!("{format} has no place for {what} {}", names_text(names)?))
}

/// The first few names, and how many more there are. `None` if there is none.
pub(crate) fn names_text(mut names: impl Iterator<Item = impl ToString>) -> Option<String> {
    let named: Vec<_> = names.by_ref().take(MAX_NAMED).map(|name| format!("{:?}", name.to_string())).collect();
    let more = match names.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!named.is_empty()).then(|| format!("{}{more}", named.join(", ")))
}

fn has_dim_names(value: &Value) -> bool {
    match SparseTensor::if_sparse(value) {
        Some(sparse) => sparse.is_ok_and(|sparse| sparse.dim_names().is_some()),
        None => value.as_tensor().is_some_and(|tensor| tensor.dim_names().is_some()),
    }
}

/// Whether the first axis is [`TIME`], and no other has a name.
fn names_only_time(tensor: &LazyTensor) -> bool {
    matches!(tensor.dim_names(), Some([first, rest @ ..]) if first == TIME && rest.iter().all(String::is_empty))
}

impl Info {
    pub(super) const PLAIN: Self = Self {
        name: "",
        extensions: &[],
        title: "",
        names: Names::AsRead,
        metadata: Metadata::None,
        attributes: false,
        dim_names: false,
        time_axis: false,
        chunks: false,
        scalars_as_arrays: false,
        holds_everything: false,
        holds_some_only_alone: false,
        sets: Sets::None,
        folder: None,
        compresses_whole: false,
        big_endian: false,
        opens_as: None,
        accounts_for_tensors: false,
    };

    pub(crate) fn is_flat(&self) -> bool {
        matches!(self.names, Names::Flat { .. })
    }

    /// Whether it records which tensors are series.
    pub(crate) fn names_time(&self) -> bool {
        self.dim_names || self.time_axis
    }

    /// The name that `name` also stands for in a look-up.
    pub(crate) fn alias<'a>(&self, name: &'a str) -> Option<&'a str> {
        let Names::Flat { suffix } = self.names else { return None };
        name.strip_suffix(suffix?)
    }

    /// Changes the document into the form in which the format holds it, where that loses nothing.
    pub(crate) fn adapt(&self, document: &mut Document) {
        // A type of the user's own could not be loaded from arrays.
        if self.scalars_as_arrays && !document.is_dotted {
            match self.names {
                Names::None => scalars::to_lone_array(&mut document.root),
                _ => scalars::to_arrays(&mut document.root),
            }
        }
        let aliases = ties::spelled_out(&document.root, &document.metadata);
        match &mut document.root {
            _ if aliases.is_empty() => {}
            Value::Map(map) if self.metadata == Metadata::Model => map.retain(|name| !aliases.contains(name)),
            _ => document.metadata.retain(|key| !aliases.contains(key)),
        }
        if self.metadata != Metadata::Model && document.metadata.get("format") == Some(&"pt".into()) {
            document.metadata.remove("format");
        }
    }

    /// Refuses a way of storing that the format lacks, and returns a sentence for each kind of thing that it leaves out.
    pub(crate) fn losses(&self, document: &Document) -> Result<Vec<String>> {
        if document.byte_order == ByteOrder::Big && !self.big_endian {
            bail!(Unsupported, "{} is written only little-endian", self.name);
        }
        let mut losses = Vec::new();
        if self.metadata == Metadata::None {
            losses.extend(loss(self.title, "the metadata", document.metadata.iter().map(|(key, _)| key)));
        }
        if !self.attributes {
            losses.extend(loss(self.title, "the attributes of", document.attributes.iter().map(|(name, _)| name)));
        }
        if !self.dim_names {
            let mut named = Vec::new();
            document.root.for_each_leaf(&document.stem, '/', &mut |name, value| {
                let is_held = self.time_axis && value.as_tensor().is_some_and(names_only_time);
                named.extend((has_dim_names(value) && !is_held).then(|| name.to_owned()));
            });
            losses.extend(loss(self.title, "the dimension names of", named.iter()));
        }
        Ok(losses)
    }
}
