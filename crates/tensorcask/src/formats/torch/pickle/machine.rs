//! The stack machine that turns opcodes into nodes, in one loop.

use std::collections::HashMap;

use super::{Collection, Id, Node, Object, Pickle, opcode::*};
use crate::{
    buffer::Buffer,
    error::{Error, ErrorKind, Result, bail, err},
    formats::cursor::Cursor,
    limits::Limits,
    storage::Region,
};

/// Of the name of a module or a class.
const MAX_LINE_LEN: usize = 4096;

struct Machine<'a> {
    cursor: &'a mut Cursor,
    limits: &'a Limits,
    nodes: Vec<Node>,
    stack: Vec<Id>,
    /// The heights of the stack at the open marks.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
    pushes: u64,
}

impl Pickle {
    /// Reads one pickle, and leaves the cursor after it.
    pub(crate) fn read(cursor: &mut Cursor, limits: &Limits) -> Result<Self> {
        let start = cursor.position();
        let (nodes, stack, marks, memo) = Default::default();
        let mut machine = Machine { cursor, limits, nodes, stack, marks, memo, pushes: 0 };
        loop {
            let at = machine.cursor.position();
            let locate = |error: Error| match error.kind() {
                ErrorKind::Corrupt => error.context(format_args!("the pickle is damaged at offset {at}")),
                _ => error,
            };
            match machine.cursor.array()? {
                [STOP] => {
                    let (root, len) = (machine.pop().map_err(locate)?, at + 1 - start);
                    return Ok(Self { nodes: machine.nodes, root, pushes: machine.pushes, len });
                }
                [opcode] => machine.step(opcode).map_err(locate)?,
            }
        }
    }
}

fn long(bytes: Vec<u8>) -> Node {
    let mut word = [if bytes.last().is_some_and(|&top| top >= 0x80) { 0xFF } else { 0 }; 8];
    match word.get_mut(..bytes.len()) {
        Some(low) => low.copy_from_slice(&bytes),
        None => return Node::Long(bytes.into()),
    }
    Node::Int(i64::from_le_bytes(word))
}

/// Protocol 1 writes bools, and integers of more than 32 bits, as text.
fn decimal(text: &str) -> Result<Node> {
    if let "00" | "01" = text {
        return Ok(Node::Bool(text == "01"));
    }
    let text = text.strip_suffix('L').unwrap_or(text);
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        bail!(Corrupt, "an integer is malformed");
    }
    if let Ok(small) = text.parse() {
        return Ok(Node::Int(small));
    }
    // Two's complement, little-endian. Two digits always fit in a byte, and one more holds the sign.
    let mut bytes = vec![0u8; digits.len() / 2 + 2];
    let sign = if digits.len() < text.len() { -1 } else { 1 };
    for digit in digits.bytes() {
        let mut carry = sign * i32::from(digit - b'0');
        for byte in &mut bytes {
            carry += i32::from(*byte) * 10;
            *byte = carry as u8;
            carry >>= 8;
        }
    }
    while let [.., 0..0x80, 0] | [.., 0x80..=0xFF, 0xFF] = bytes[..] {
        bytes.pop();
    }
    Ok(Node::Long(bytes.into()))
}

impl Machine<'_> {
    fn unsigned<const N: usize>(&mut self) -> Result<u64> {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&self.cursor.array::<N>()?);
        Ok(u64::from_le_bytes(word))
    }

    /// Bytes that follow their length, which takes `N` bytes.
    fn counted<const N: usize>(&mut self) -> Result<Vec<u8>> {
        let len = self.unsigned::<N>()?;
        self.cursor.bytes(len)
    }

    /// Python 2's strings and lone surrogates need not be UTF-8; they are kept as bytes.
    fn text<const N: usize>(&mut self) -> Result<Node> {
        Ok(match String::from_utf8(self.counted::<N>()?) {
            Ok(text) => Node::Str(text.into()),
            Err(error) => Node::Bytes(Box::new(Region::of_buffer(Buffer::from_vec(error.into_bytes())))),
        })
    }

    fn blob<const N: usize>(&mut self) -> Result<Box<Region>> {
        let len = self.unsigned::<N>()?;
        Ok(Box::new(self.cursor.skip(len)?))
    }

    fn line(&mut self) -> Result<Box<str>> {
        let mut line = Vec::new();
        while line.len() < MAX_LINE_LEN {
            match self.cursor.array()? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into()),
                [byte] => line.push(byte),
            }
        }
        bail!(Corrupt, "a name is longer than {MAX_LINE_LEN} bytes")
    }

    fn add(&mut self, node: Node) -> Result<Id> {
        if self.nodes.len() >= Id::MAX as usize {
            bail!(LimitExceeded, "the pickle has more than {} values", Id::MAX);
        }
        self.nodes.push(node);
        Ok(self.nodes.len() as Id - 1)
    }

    fn push(&mut self, id: Id) -> Result<()> {
        self.pushes += 1;
        self.stack.push(id);
        self.limits.check_nodes(self.pushes)
    }

    fn top(&self) -> Result<Id> {
        let floor = self.marks.last().copied().unwrap_or(0);
        self.stack[floor..].last().copied().ok_or_else(|| err!(Corrupt, "a value is missing from the stack"))
    }

    fn pop(&mut self) -> Result<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    /// The top `N` values, the lowest first.
    fn pop_many<const N: usize>(&mut self) -> Result<[Id; N]> {
        let mut ids = [0; N];
        for id in ids.iter_mut().rev() {
            *id = self.pop()?;
        }
        Ok(ids)
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().ok_or_else(|| err!(Corrupt, "a mark is missing from the stack"))?;
        Ok(self.stack.split_off(mark))
    }

    fn pop_pairs(&mut self) -> Result<Vec<Id>> {
        let entries = self.pop_marked()?;
        if entries.len() % 2 == 0 { Ok(entries) } else { Err(err!(Corrupt, "a key has no value")) }
    }

    fn top_node(&mut self) -> Result<&mut Node> {
        let top = self.top()?;
        Ok(&mut self.nodes[top as usize])
    }

    fn append(&mut self, new: &[Id]) -> Result<()> {
        match self.top_node()? {
            Node::Sequence(_, items) => items.extend(new),
            Node::Object(object) => object.items.extend(new),
            _ => bail!(Corrupt, "items are added to something that is no list"),
        }
        Ok(())
    }

    fn set(&mut self, new: &[Id]) -> Result<()> {
        match self.top_node()? {
            Node::Dict(entries) => entries.extend(new),
            Node::Object(object) => object.entries.extend(new),
            _ => bail!(Corrupt, "entries are added to something that is no dict"),
        }
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        self.limits.check_nodes(self.memo.len() as u64)
    }

    fn recall(&mut self, key: u64) -> Result<()> {
        let id = self.memo.get(&key).ok_or_else(|| err!(Corrupt, "it refers to value {key}, which it never stored"))?;
        self.push(*id)
    }

    /// Runs an opcode that makes no node, or hands it on.
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => match self.cursor.array()? {
                [..=5] => Ok(()),
                [version] => bail!(Unsupported, "this is pickle protocol {version}; only 1 to 5 are read"),
            },
            FRAME => self.unsigned::<8>().map(drop),
            READONLY_BUFFER => Ok(()),
            MARK => {
                self.marks.push(self.stack.len());
                self.limits.check_nodes(self.marks.len() as u64)
            }
            POP if self.marks.last() != Some(&self.stack.len()) => self.pop().map(drop),
            POP | POP_MARK => self.pop_marked().map(drop),
            DUP => self.push(self.top()?),
            BINPUT => self.unsigned::<1>().and_then(|key| self.remember(key)),
            LONG_BINPUT => self.unsigned::<4>().and_then(|key| self.remember(key)),
            MEMOIZE => self.remember(self.memo.len() as u64),
            BINGET => self.unsigned::<1>().and_then(|key| self.recall(key)),
            LONG_BINGET => self.unsigned::<4>().and_then(|key| self.recall(key)),
            APPEND => self.pop().and_then(|item| self.append(&[item])),
            APPENDS | ADDITEMS => self.pop_marked().and_then(|items| self.append(&items)),
            SETITEM => self.pop_many::<2>().and_then(|entry| self.set(&entry)),
            SETITEMS => self.pop_pairs().and_then(|entries| self.set(&entries)),
            BUILD => match (self.pop()?, self.top_node()?) {
                (state, Node::Object(object)) => {
                    object.states.push(state);
                    Ok(())
                }
                _ => bail!(Corrupt, "a state is given to something that is no object"),
            },
            _ => {
                let node = self.make(opcode)?;
                self.add(node).and_then(|id| self.push(id))
            }
        }
    }

    fn make(&mut self, opcode: u8) -> Result<Node> {
        let object = |[callee, args]: [Id; 2], is_new, states| {
            Node::Object(Box::new(Object { callee, args, is_new, states, ..Object::default() }))
        };
        Ok(match opcode {
            NONE => Node::None,
            NEWTRUE | NEWFALSE => Node::Bool(opcode == NEWTRUE),
            BININT1 => Node::Int(self.unsigned::<1>()? as i64),
            BININT2 => Node::Int(self.unsigned::<2>()? as i64),
            BININT => Node::Int(i32::from_le_bytes(self.cursor.array()?).into()),
            INT | LONG => decimal(&self.line()?)?,
            LONG1 => long(self.counted::<1>()?),
            LONG4 => long(self.counted::<4>()?),
            BINFLOAT => Node::Float(f64::from_be_bytes(self.cursor.array()?)),
            SHORT_BINUNICODE | SHORT_BINSTRING => self.text::<1>()?,
            BINUNICODE | BINSTRING => self.text::<4>()?,
            BINUNICODE8 => self.text::<8>()?,
            SHORT_BINBYTES => Node::Bytes(self.blob::<1>()?),
            BINBYTES => Node::Bytes(self.blob::<4>()?),
            BINBYTES8 => Node::Bytes(self.blob::<8>()?),
            BYTEARRAY8 => Node::ByteArray(self.blob::<8>()?),
            EMPTY_LIST => Node::Sequence(Collection::List, Vec::new()),
            EMPTY_SET => Node::Sequence(Collection::Set, Vec::new()),
            EMPTY_TUPLE => Node::Sequence(Collection::Tuple, Vec::new()),
            TUPLE1 => Node::Sequence(Collection::Tuple, self.pop_many::<1>()?.into()),
            TUPLE2 => Node::Sequence(Collection::Tuple, self.pop_many::<2>()?.into()),
            TUPLE3 => Node::Sequence(Collection::Tuple, self.pop_many::<3>()?.into()),
            TUPLE => Node::Sequence(Collection::Tuple, self.pop_marked()?),
            LIST => Node::Sequence(Collection::List, self.pop_marked()?),
            FROZENSET => Node::Sequence(Collection::FrozenSet, self.pop_marked()?),
            EMPTY_DICT => Node::Dict(Vec::new()),
            DICT => Node::Dict(self.pop_pairs()?),
            GLOBAL => {
                let (module, name) = (self.line()?, self.line()?);
                Node::Global(self.add(Node::Str(module))?, self.add(Node::Str(name))?)
            }
            STACK_GLOBAL => {
                let [module, name] = self.pop_many()?;
                let is_name = |id: Id| matches!(&self.nodes[id as usize], Node::Str(text) if text.len() < MAX_LINE_LEN);
                if !is_name(module) || !is_name(name) {
                    bail!(Corrupt, "the name of a class is no short string");
                }
                Node::Global(module, name)
            }
            REDUCE | NEWOBJ => object(self.pop_many()?, opcode == NEWOBJ, Vec::new()),
            NEWOBJ_EX => {
                let [class, args, keywords] = self.pop_many()?;
                object([class, args], true, vec![keywords])
            }
            OBJ => match self.pop_marked()?.split_first() {
                Some((&class, args)) => {
                    object([class, self.add(Node::Sequence(Collection::Tuple, args.into()))?], true, Vec::new())
                }
                None => bail!(Corrupt, "an object has no class"),
            },
            BINPERSID => Node::Persistent(self.pop()?),
            NEXT_BUFFER => bail!(Unsupported, "the pickle's buffers were saved out of band, so they are not in it"),
            PUT => bail!(Unsupported, "this is pickle protocol 0, in which torch cannot load a tensor either"),
            other => bail!(Corrupt, "the opcode {other:#04x} is not one that protocols 1 to 5 write"),
        })
    }
}
