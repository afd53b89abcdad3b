//! Walks a model, its graphs and their nodes, and collects the weights. The numbers are those of onnx.proto's fields.

use super::{
    tensor::{Contents, Dense, Sparse},
    wire::{Field, Reader, varint},
};
use crate::{
    error::{Result, bail, err},
    formats::Match,
    limits::Limits,
    storage::Region,
    tree::{Map, Value},
};

const GRAPH: u64 = 7;

/// A subgraph or a function.
pub(super) struct Scope {
    pub(super) parent: Option<usize>,
    /// The function, or the node and its attribute.
    pub(super) name: String,
}

pub(super) struct Weight {
    pub(super) name: String,
    /// `None` in the main graph.
    pub(super) scope: Option<usize>,
    pub(super) contents: Contents,
}

#[derive(Default)]
pub(super) struct Model {
    /// In the order of the file.
    pub(super) weights: Vec<Weight>,
    pub(super) scopes: Vec<Scope>,
    pub(super) metadata: Map,
}

/// Whether `head` starts as a model does: with some of its small fields, and then a graph.
pub(super) fn probe(mut head: &[u8]) -> Match {
    let next = |head: &mut &[u8]| varint(|| head.split_off_first().copied().ok_or_else(|| err!(Truncated, ""))).ok();
    let is_versioned = matches!(head, [8, 1..=63, ..]);
    while let Some(key) = next(&mut head) {
        if !matches!((key >> 3, key & 7), (1 | 5, 0) | (2..=4 | 6..=8 | 14 | 20 | 25 | 26, 2)) {
            return Match::No;
        }
        let Some(value) = next(&mut head) else { break };
        match (key >> 3, key & 7) {
            // A node, the name, an initializer, an input, an output or a sparse initializer.
            (GRAPH, _) if is_versioned && matches!(head, [0x0a | 0x12 | 0x2a | 0x5a | 0x62 | 0x7a, ..]) => {
                return Match::Yes;
            }
            (GRAPH, _) => break,
            (_, 2) => head = usize::try_from(value).ok().and_then(|len| head.get(len..)).unwrap_or_default(),
            _ => {}
        }
    }
    Match::Maybe
}

struct Walk<'a> {
    reader: Reader,
    limits: &'a Limits,
    model: Model,
}

/// What is known of a node so far.
#[derive(Default)]
struct Node {
    name: String,
    operator: Option<String>,
    domain: String,
    output: Option<String>,
    value: Option<Contents>,
    /// The scopes of its subgraphs.
    scopes: Vec<usize>,
}

impl Node {
    fn may_be_constant(&self) -> bool {
        self.operator.as_ref().is_none_or(|operator| operator == "Constant") && matches!(&*self.domain, "" | "ai.onnx")
    }
}

impl Model {
    pub(super) fn read(file: &Region, limits: &Limits) -> Result<Self> {
        let mut walk = Walk { reader: Reader::new(file, limits)?, limits, model: Self::default() };
        let mut has_graph = false;
        while let Some(field) = walk.reader.field(file.len())? {
            match field {
                (GRAPH, Field::Bytes(len)) => {
                    has_graph = true;
                    walk.graph(len, None, 0)?;
                }
                (14, Field::Bytes(len)) => {
                    let (key, value) = walk.reader.entry(len)?;
                    let value = String::from_utf8(value).map_or_else(|it| Value::Bytes(it.into_bytes()), Value::Str);
                    walk.model.metadata.insert(key, value);
                    walk.check_count()?;
                }
                (20, Field::Bytes(len)) => walk.training_info(len)?,
                (25, Field::Bytes(len)) => walk.function(len)?,
                (_, other) => walk.reader.skip(other)?,
            }
        }
        if !has_graph {
            bail!(Truncated, "truncated, or no ONNX model: it ends without a graph");
        }
        Ok(walk.model)
    }
}

impl Walk<'_> {
    fn check_count(&self) -> Result<()> {
        let Model { weights, scopes, metadata } = &self.model;
        self.limits.check_nodes((weights.len() + scopes.len() + metadata.len()) as u64)
    }

    fn add(&mut self, name: String, scope: Option<usize>, contents: Contents) -> Result<()> {
        self.model.weights.push(Weight { name, scope, contents });
        self.check_count()
    }

    fn new_scope(&mut self, parent: Option<usize>, name: &str) -> Result<usize> {
        self.model.scopes.push(Scope { parent, name: name.into() });
        self.check_count().map(|()| self.model.scopes.len() - 1)
    }

    fn graph(&mut self, len: u64, scope: Option<usize>, depth: usize) -> Result<()> {
        self.limits.check_nesting(depth)?;
        let end = self.reader.end_of(len);
        while let Some(field) = self.reader.field(end)? {
            match field {
                (1, Field::Bytes(len)) => self.node(len, scope, depth)?,
                (5, Field::Bytes(len)) => {
                    let (name, tensor) = Dense::read(&mut self.reader, len, self.limits)?;
                    self.add(name, scope, Contents::Dense(tensor.into()))?;
                }
                (15, Field::Bytes(len)) => {
                    let (name, tensor) = Sparse::read(&mut self.reader, len, self.limits)?;
                    self.add(name, scope, Contents::Sparse(tensor.into()))?;
                }
                (_, other) => self.reader.skip(other)?,
            }
        }
        Ok(())
    }

    fn training_info(&mut self, len: u64) -> Result<()> {
        let end = self.reader.end_of(len);
        while let Some(field) = self.reader.field(end)? {
            match field {
                (number @ (1 | 2), Field::Bytes(len)) => {
                    let scope = self.new_scope(None, if number == 1 { "initialization" } else { "algorithm" })?;
                    self.graph(len, Some(scope), 1)?;
                }
                (_, other) => self.reader.skip(other)?,
            }
        }
        Ok(())
    }

    fn function(&mut self, len: u64) -> Result<()> {
        let (end, scope) = (self.reader.end_of(len), self.new_scope(None, "")?);
        while let Some(field) = self.reader.field(end)? {
            match field {
                (1, Field::Bytes(len)) => self.model.scopes[scope].name = self.reader.text(len)?,
                (7, Field::Bytes(len)) => self.node(len, Some(scope), 1)?,
                (_, other) => self.reader.skip(other)?,
            }
        }
        Ok(())
    }

    fn node(&mut self, len: u64, scope: Option<usize>, depth: usize) -> Result<()> {
        let (end, mut node) = (self.reader.end_of(len), Node::default());
        while let Some(field) = self.reader.field(end)? {
            match field {
                (2, Field::Bytes(len)) if node.output.is_none() => node.output = Some(self.reader.text(len)?),
                (3, Field::Bytes(len)) => node.name = String::from_utf8_lossy(&self.reader.cursor.bytes(len)?).into(),
                (4, Field::Bytes(len)) => node.operator = Some(self.reader.text(len)?),
                (5, Field::Bytes(len)) => self.attribute(len, &mut node, scope, depth)?,
                (7, Field::Bytes(len)) => node.domain = self.reader.text(len)?,
                (_, other) => self.reader.skip(other)?,
            }
        }
        let is_constant = node.operator.is_some() && node.may_be_constant();
        let output = node.output.unwrap_or_default();
        if !node.scopes.is_empty() {
            let owner = self.new_scope(scope, if node.name.is_empty() { &output } else { &node.name })?;
            node.scopes.iter().for_each(|&inner| self.model.scopes[inner].parent = Some(owner));
        }
        match node.value {
            Some(contents) if is_constant => self.add(output, scope, contents),
            _ => Ok(()),
        }
    }

    fn attribute(&mut self, len: u64, node: &mut Node, scope: Option<usize>, depth: usize) -> Result<()> {
        let (end, first_scope) = (self.reader.end_of(len), node.scopes.len());
        let (mut name, mut literal, mut tensor, mut is_reference) = (String::new(), Dense::default(), None, false);
        while let Some(field) = self.reader.field(end)? {
            match field {
                (1, Field::Bytes(len)) => name = self.reader.text(len)?,
                (6 | 11, Field::Bytes(len)) => {
                    let inner = self.new_scope(scope, "")?;
                    node.scopes.push(inner);
                    self.graph(len, Some(inner), depth + 1)?;
                }
                (_, other) if !node.may_be_constant() => self.reader.skip(other)?,
                (2 | 7, field) => literal.floats.add(&mut self.reader, field)?,
                (3 | 8, field) => literal.integers.add(&mut self.reader, field)?,
                (4 | 9, Field::Bytes(len)) => literal.strings.push(&self.reader.cursor.bytes(len)?),
                (5, Field::Bytes(len)) => {
                    tensor = Some(Contents::Dense(Dense::read(&mut self.reader, len, self.limits)?.1.into()));
                }
                (22, Field::Bytes(len)) => {
                    tensor = Some(Contents::Sparse(Sparse::read(&mut self.reader, len, self.limits)?.1.into()));
                }
                // Within a function, the value may be left to its caller.
                (21, Field::Bytes(len)) => is_reference = !self.reader.cursor.bytes(len)?.is_empty(),
                (_, other) => self.reader.skip(other)?,
            }
        }
        self.limits.check_repeated(((node.scopes.len() - first_scope) * name.len()) as u64)?;
        node.scopes[first_scope..].iter().for_each(|&inner| self.model.scopes[inner].name.clone_from(&name));
        let value = match &*name {
            _ if is_reference || !node.may_be_constant() => None,
            "value" | "sparse_value" => tensor,
            other => literal.into_literal(other)?.map(|tensor| Contents::Dense(tensor.into())),
        };
        node.value = value.or(node.value.take());
        Ok(())
    }
}
