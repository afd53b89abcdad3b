//! Writes pickles with only those opcodes of protocol 2 that `torch.load(weights_only=True)` knows.

use super::{Name, opcode::*};
use crate::{
    error::{Result, err},
    tree::Number,
};

pub(crate) struct Emitter(Vec<u8>);

impl Emitter {
    pub(crate) fn new() -> Self {
        Self(vec![PROTO, 2])
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.0.push(STOP);
        self.0
    }

    fn put(&mut self, opcode: u8, argument: &[u8]) -> &mut Self {
        self.0.push(opcode);
        self.0.extend(argument);
        self
    }

    pub(crate) fn none(&mut self) -> &mut Self {
        self.put(NONE, &[])
    }

    pub(crate) fn bool(&mut self, flag: bool) -> &mut Self {
        self.put(if flag { NEWTRUE } else { NEWFALSE }, &[])
    }

    pub(crate) fn number(&mut self, number: impl Into<Number>) -> &mut Self {
        let number = number.into();
        if let Some(small) = number.as_int::<u8>() {
            self.put(BININT1, &[small])
        } else if let Some(int) = number.as_int::<i32>() {
            self.put(BININT, &int.to_le_bytes())
        } else if let Some(int) = number.as_int::<i64>() {
            self.put(LONG1, &[&[8][..], &int.to_le_bytes()].concat())
        } else if let Some(int) = number.as_int::<i128>() {
            self.put(LONG1, &[&[16][..], &int.to_le_bytes()].concat())
        } else if let Some(int) = number.as_int::<u128>() {
            self.put(LONG1, &[&[17][..], &int.to_le_bytes(), &[0]].concat())
        } else {
            self.put(BINFLOAT, &number.as_f64().to_be_bytes())
        }
    }

    /// An integer of any size, in two's complement and little-endian.
    pub(crate) fn long(&mut self, bytes: &[u8]) -> &mut Self {
        match u8::try_from(bytes.len()) {
            Ok(len) => self.put(LONG1, &[len]),
            Err(_) => self.put(LONG4, &(bytes.len() as u32).to_le_bytes()),
        };
        self.0.extend(bytes);
        self
    }

    pub(crate) fn str(&mut self, text: &str) -> Result<&mut Self> {
        let len = u32::try_from(text.len()).map_err(|_| err!(Lossy, "a string in a pickle must be under 4 GiB"))?;
        self.put(BINUNICODE, &len.to_le_bytes()).0.extend(text.as_bytes());
        Ok(self)
    }

    /// Protocol 2 has no bytes, so they go as text with one character for each.
    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<&mut Self> {
        let text: String = bytes.iter().copied().map(char::from).collect();
        Ok(self.begin_call(("_codecs", "encode")).str(&text)?.str("latin1")?.end_call())
    }

    pub(crate) fn global(&mut self, (module, name): Name<'_>) -> &mut Self {
        self.put(GLOBAL, format!("{module}\n{name}\n").as_bytes())
    }

    pub(crate) fn begin_tuple(&mut self) -> &mut Self {
        self.put(MARK, &[])
    }

    pub(crate) fn end_tuple(&mut self) -> &mut Self {
        self.put(TUPLE, &[])
    }

    /// Ends a tuple that stands for something outside the pickle.
    pub(crate) fn end_persistent(&mut self) -> &mut Self {
        self.end_tuple().put(BINPERSID, &[])
    }

    pub(crate) fn sizes(&mut self, sizes: impl IntoIterator<Item = usize>) -> &mut Self {
        sizes.into_iter().fold(self.begin_tuple(), Self::number).end_tuple()
    }

    pub(crate) fn begin_call(&mut self, callee: Name<'_>) -> &mut Self {
        self.global(callee).begin_tuple()
    }

    pub(crate) fn end_call(&mut self) -> &mut Self {
        self.end_tuple().put(REDUCE, &[])
    }

    /// Makes an instance of the class without calling it.
    pub(crate) fn new_object(&mut self, class: Name<'_>) -> &mut Self {
        self.global(class).put(EMPTY_TUPLE, &[NEWOBJ])
    }

    /// Gives the object below the top of the stack the top as its state.
    pub(crate) fn build(&mut self) -> &mut Self {
        self.put(BUILD, &[])
    }

    /// Starts the entries of the object that has just been made. They end as those of a dict do.
    pub(crate) fn begin_contents(&mut self) -> &mut Self {
        self.put(MARK, &[])
    }

    pub(crate) fn begin_list(&mut self) -> &mut Self {
        self.put(EMPTY_LIST, &[MARK])
    }

    pub(crate) fn end_list(&mut self) -> &mut Self {
        self.put(APPENDS, &[])
    }

    pub(crate) fn begin_dict(&mut self) -> &mut Self {
        self.put(EMPTY_DICT, &[MARK])
    }

    pub(crate) fn end_dict(&mut self) -> &mut Self {
        self.put(SETITEMS, &[])
    }
}
