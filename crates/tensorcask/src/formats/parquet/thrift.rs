//! Thrift's compact protocol, as far as the headers of pages and a look at the footer need it.

use crate::error::{Result, bail, err};

/// The types of fields. A bool has its value in its type.
pub(super) mod kind {
    pub(in super::super) const TRUE: u8 = 1;
    pub(in super::super) const FALSE: u8 = 2;
    pub(in super::super) const I32: u8 = 5;
    pub(in super::super) const I64: u8 = 6;
    pub(in super::super) const BINARY: u8 = 8;
    pub(in super::super) const LIST: u8 = 9;
    pub(in super::super) const STRUCT: u8 = 12;
}

const MAX_DEPTH: usize = 32;

/// The bytes that are left. Running out of them is an error of the kind `Truncated`.
pub(super) struct Decoder<'a>(pub(super) &'a [u8]);

impl<'a> Decoder<'a> {
    pub(super) fn bytes(&mut self, len: u64) -> Result<&'a [u8]> {
        let taken = usize::try_from(len).ok().and_then(|len| self.0.split_off(..len));
        taken.ok_or_else(|| err!(Truncated, "it ends early"))
    }

    #[inline]
    pub(super) fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for (at, &byte) in self.0.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * at);
            if byte < 0x80 {
                self.0 = &self.0[at + 1..];
                return Ok(value);
            }
        }
        self.bytes(10)?;
        bail!(Corrupt, "an integer takes more than ten bytes")
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Calls `visit` with the id and the type of each field of a struct. It must read the value, or skip it.
    pub(super) fn fields(&mut self, mut visit: impl FnMut(&mut Self, i64, u8) -> Result<()>) -> Result<()> {
        let mut id = 0i64;
        loop {
            let byte = self.bytes(1)?[0];
            match byte >> 4 {
                _ if byte & 15 == 0 => return Ok(()),
                0 => id = i64::from(self.integer()? as i16),
                delta => id += i64::from(delta),
            }
            visit(self, id, byte & 15)?;
        }
    }

    /// The length of a list, and the type of its items.
    pub(super) fn list(&mut self) -> Result<(u64, u8)> {
        let byte = self.bytes(1)?[0];
        Ok((if byte >> 4 == 15 { self.varint()? } else { (byte >> 4).into() }, byte & 15))
    }

    /// Passes over the value of a field.
    pub(super) fn skip(&mut self, kind: u8) -> Result<()> {
        self.skip_counting(kind, 0, &mut || Ok(()))
    }

    /// Calls `count` for the value, which lies at `depth`, and for each within it.
    pub(super) fn skip_counting(
        &mut self,
        kind: u8,
        depth: usize,
        count: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        if depth > MAX_DEPTH {
            bail!(Corrupt, "its values lie more than {MAX_DEPTH} deep");
        }
        count()?;
        // Within a list or a map, a bool takes a byte.
        let item = |kind: u8| if kind <= kind::FALSE { 3 } else { kind };
        match kind {
            kind::TRUE | kind::FALSE => {}
            3 => _ = self.bytes(1)?,
            4..=kind::I64 => _ = self.varint()?,
            7 => _ = self.bytes(8)?,
            kind::BINARY => _ = self.varint().and_then(|len| self.bytes(len))?,
            kind::LIST | 10 => {
                let (len, kind) = self.list()?;
                for _ in 0..len {
                    self.skip_counting(item(kind), depth + 1, count)?;
                }
            }
            11 => {
                let len = self.varint()?;
                let kinds = if len > 0 { self.bytes(1)?[0] } else { 0 };
                for _ in 0..len {
                    self.skip_counting(item(kinds >> 4), depth + 1, count)?;
                    self.skip_counting(item(kinds & 15), depth + 1, count)?;
                }
            }
            kind::STRUCT => self.fields(|this, _, kind| this.skip_counting(kind, depth + 1, count))?,
            13 => _ = self.bytes(16)?,
            _ => bail!(Corrupt, "a field has the unknown type {kind}"),
        }
        Ok(())
    }
}

pub(super) fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes fields of 32-bit integers whose ids follow each other, from the one after the last.
pub(super) fn write_integers(out: &mut Vec<u8>, values: &[i32]) {
    for &value in values {
        out.push(1 << 4 | kind::I32);
        write_varint(out, u64::from((value << 1 ^ value >> 31) as u32));
    }
}
