//! Python's pickles as inert graphs. Nothing is imported or called: a call is a node that says what would be called.
//!
//! Nodes lie in one list and refer to each other by position, so cycles and depth cost nothing here, not even to drop.

mod emit;
mod machine;
mod opcode;

pub(crate) use emit::Emitter;
pub(crate) use opcode::PROTO;

use crate::storage::Region;

/// The position of a node.
pub(crate) type Id = u32;

pub(crate) enum Node {
    None,
    Bool(bool),
    Int(i64),
    /// An integer of more than 64 bits, in two's complement and little-endian.
    Long(Box<[u8]>),
    Float(f64),
    Str(Box<str>),
    /// Left where they are, since they may be a large array.
    Bytes(Box<Region>),
    Sequence(Collection, Vec<Id>),
    /// What protocol 5 writes for a `bytearray`.
    ByteArray(Box<Region>),
    /// Keys and values, in turn.
    Dict(Vec<Id>),
    /// A class or a function, by its module and its name.
    Global(Id, Id),
    Object(Box<Object>),
    /// Stands for something outside the pickle, such as a storage.
    Persistent(Id),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Collection {
    List,
    Tuple,
    Set,
    FrozenSet,
}

/// The result of a call, with what was done to it afterwards.
#[derive(Default)]
pub(crate) struct Object {
    pub(crate) callee: Id,
    /// A sequence.
    pub(crate) args: Id,
    /// Whether the callee is a class whose `__new__` gets the arguments.
    pub(crate) is_new: bool,
    /// Keyword arguments and the arguments of `__setstate__`; nearly always one dict of attributes.
    pub(crate) states: Vec<Id>,
    /// What was appended.
    pub(crate) items: Vec<Id>,
    /// The keys and values that were set, in turn.
    pub(crate) entries: Vec<Id>,
}

/// A module and a name within it.
pub(crate) type Name<'a> = (&'a str, &'a str);

pub(crate) struct Pickle {
    nodes: Vec<Node>,
    pub(crate) root: Id,
    /// How often a value was put on the stack.
    pub(crate) pushes: u64,
    /// In bytes.
    pub(crate) len: u64,
}

impl Pickle {
    pub(crate) fn node(&self, id: Id) -> &Node {
        &self.nodes[id as usize]
    }

    /// All nodes, in the order in which they were made.
    pub(crate) fn ids(&self) -> std::ops::Range<Id> {
        0..self.nodes.len() as Id
    }

    pub(crate) fn str(&self, id: Id) -> Option<&str> {
        if let Node::Str(text) = self.node(id) { Some(text) } else { None }
    }

    pub(crate) fn int<T: TryFrom<i64>>(&self, id: Id) -> Option<T> {
        if let Node::Int(number) = self.node(id) { T::try_from(*number).ok() } else { None }
    }

    pub(crate) fn float(&self, id: Id) -> Option<f64> {
        match *self.node(id) {
            Node::Float(number) => Some(number),
            Node::Int(number) => Some(number as f64),
            _ => None,
        }
    }

    pub(crate) fn is_true(&self, id: Id) -> bool {
        matches!(self.node(id), Node::Bool(true) | Node::Int(1))
    }

    pub(crate) fn is_none(&self, id: Id) -> bool {
        matches!(self.node(id), Node::None)
    }

    pub(crate) fn object(&self, id: Id) -> Option<&Object> {
        if let Node::Object(object) = self.node(id) { Some(object) } else { None }
    }

    /// The items of a list, a tuple or a set.
    pub(crate) fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Node::Sequence(_, items) = self.node(id) { Some(items) } else { None }
    }

    /// The keys and values of a plain dict.
    pub(crate) fn dict(&self, id: Id) -> Option<&[[Id; 2]]> {
        if let Node::Dict(entries) = self.node(id) { Some(entries.as_chunks().0) } else { None }
    }

    /// The keys and values of a dict or an `OrderedDict`.
    pub(crate) fn entries(&self, id: Id) -> Option<Vec<[Id; 2]>> {
        match self.call(id) {
            Some((("collections", "OrderedDict"), args)) => {
                // Python 2 passes the entries as a list of pairs.
                let pairs = args.first().map_or(Some(&[][..]), |&pairs| self.sequence(pairs))?;
                let pairs = pairs.iter().map(|&pair| self.sequence(pair)?.try_into().ok());
                pairs.chain(self.object(id)?.entries.as_chunks().0.iter().copied().map(Some)).collect()
            }
            _ => self.dict(id).map(<[_]>::to_vec),
        }
    }

    /// The name of a class or a function. Modules that have been renamed have today's name.
    pub(crate) fn global(&self, id: Id) -> Option<Name<'_>> {
        let id = match self.node(id) {
            // Old checkpoints wrap a module's class: ("module", class, file, source).
            Node::Persistent(key) => match *self.sequence(*key)? {
                [kind, class, ..] if self.str(kind) == Some("module") => class,
                // The tar form has no word before the class.
                [class, _, _] => class,
                _ => return None,
            },
            _ => id,
        };
        let Node::Global(module, name) = *self.node(id) else { return None };
        let module = match self.str(module)? {
            "__builtin__" => "builtins",
            "copy_reg" => "copyreg",
            "numpy.core.multiarray" => "numpy._core.multiarray",
            "numpy.core.numeric" => "numpy._core.numeric",
            "pathlib._local" => "pathlib",
            "torch.tensor" => "torch._tensor",
            other => other,
        };
        Some((module, self.str(name)?))
    }

    /// What an object was made by, and from what.
    pub(crate) fn call(&self, id: Id) -> Option<(Name<'_>, &[Id])> {
        let object = self.object(id)?;
        Some((self.global(object.callee)?, self.sequence(object.args)?))
    }
}
