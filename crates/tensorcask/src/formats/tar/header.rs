//! The 512-byte header of a member, and the PAX records that may come before it.

use std::ops::Range;

use crate::{
    codec::sums_agree,
    error::{Result, bail, err},
};

pub(super) const BLOCK: usize = 512;
/// What ends an archive.
pub(crate) const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];

const NAME: Range<usize> = 0..100;
const MODE_AND_OWNER: Range<usize> = 100..124;
const SIZE: Range<usize> = 124..136;
const TIME: Range<usize> = 136..148;
const CHECKSUM: Range<usize> = 148..156;
const TYPE: usize = 156;
const MAGIC: Range<usize> = 257..265;
const PREFIX: Range<usize> = 345..500;
/// GNU tar's own magic differs from the sixth byte on, and its headers have no prefix.
const USTAR: &[u8; 8] = b"ustar\x0000";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Folder,
    /// Hard or symbolic. No data follows, whatever the size says.
    Link,
    /// A device or a pipe. No data follows either.
    Special,
    /// PAX records for the next member.
    Records,
    /// GNU tar's name for the next member.
    LongName,
    Sparse,
    /// Data that says nothing about samples, such as global records or a volume label.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Header<'a>(pub(super) &'a [u8; BLOCK]);

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

/// Octal digits, or after the byte 0x80 a big-endian number.
fn number(field: &[u8]) -> Option<u64> {
    if let [0x80, digits @ ..] = field {
        return digits.iter().try_fold(0u64, |sum, &digit| sum.checked_mul(256).map(|sum| sum | u64::from(digit)));
    }
    let mut digits = until_nul(field).trim_ascii().iter();
    digits.try_fold(0, |sum, digit| matches!(digit, b'0'..=b'7').then(|| sum << 3 | u64::from(digit - b'0')))
}

impl Header<'_> {
    pub(super) fn is_blank(self) -> bool {
        self.0[..] == END[..BLOCK]
    }

    pub(super) fn has_magic(self) -> bool {
        self.0[MAGIC].starts_with(b"ustar")
    }

    fn sum(self) -> u64 {
        // A quarter of a block cannot overflow 16 bits, which makes for twice as many lanes.
        let sum = |bytes: &[u8]| u64::from(bytes.iter().map(|&byte| u16::from(byte)).sum::<u16>());
        self.0.as_chunks::<128>().0.iter().map(|quarter| sum(quarter)).sum::<u64>() - sum(&self.0[CHECKSUM]) + 8 * 32
    }

    pub(super) fn is_intact(self) -> bool {
        // Some old programs summed signed bytes.
        let signed = || self.sum().wrapping_sub(256 * self.0.iter().filter(|&&byte| byte > 127).count() as u64);
        // Without the magic, the checksum is all that tells a header from a file of another format.
        let agrees = |stated| if self.has_magic() { sums_agree(self.sum(), stated) } else { self.sum() == stated };
        // A blank field reads as 0, which is what the signed bytes of random data are likeliest to add up to.
        number(&self.0[CHECKSUM]).is_some_and(|stated| stated > 0 && (agrees(stated) || stated == signed()))
    }

    pub(super) fn size(self) -> Result<u64> {
        number(&self.0[SIZE]).ok_or_else(|| err!(Corrupt, "a tar header has a size that is no number"))
    }

    pub(super) fn kind(self) -> Kind {
        match self.0[TYPE] {
            0 if until_nul(&self.0[NAME]).ends_with(b"/") => Kind::Folder,
            0 | b'0' | b'7' => Kind::File,
            b'5' => Kind::Folder,
            b'1' | b'2' => Kind::Link,
            b'3'..=b'6' => Kind::Special,
            b'x' | b'X' => Kind::Records,
            b'L' => Kind::LongName,
            b'S' => Kind::Sparse,
            _ => Kind::Other,
        }
    }

    /// Whether the name fills its field, so that an earlier header may have the whole of it.
    pub(super) fn may_be_cut(self) -> bool {
        until_nul(&self.0[NAME]).len() >= NAME.len() - 1
    }

    pub(super) fn push_name(self, name: &mut Vec<u8>) {
        if self.0[MAGIC].starts_with(&USTAR[..6]) && self.0[PREFIX.start] != 0 {
            name.extend_from_slice(until_nul(&self.0[PREFIX]));
            name.push(b'/');
        }
        name.extend_from_slice(until_nul(&self.0[NAME]));
    }
}

/// What earlier headers say about the next member.
#[derive(Default)]
pub(super) struct Overrides {
    pub(super) name: Option<Vec<u8>>,
    pub(super) size: Option<u64>,
    pub(super) is_sparse: bool,
}

impl Overrides {
    /// Each record is `LENGTH KEY=VALUE\n`, and its length counts all of that.
    pub(super) fn read_records(&mut self, mut records: &[u8]) -> Result<()> {
        let decimal = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        let mut read_one = |records: &mut &[u8]| {
            let space = records.iter().position(|&byte| byte == b' ')?;
            let record = records.split_off(..usize::try_from(decimal(&records[..space])?).ok()?)?;
            let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let (key, value) = record.split_at(record.iter().position(|&byte| byte == b'=')?);
            match key {
                b"path" => self.name = Some(value[1..].to_vec()),
                b"size" => self.size = Some(decimal(&value[1..])?),
                _ => self.is_sparse |= key.starts_with(b"GNU.sparse."),
            }
            Some(())
        };
        while records.first().is_some_and(|&byte| byte != 0) {
            if read_one(&mut records).is_none() {
                bail!(Corrupt, "a PAX header has a malformed record");
            }
        }
        Ok(())
    }
}

/// The zeros that follow `len` bytes of data.
pub(crate) fn padding(len: u64) -> &'static [u8] {
    &END[..(len.wrapping_neg() % BLOCK as u64) as usize]
}

/// Fills all but the last byte of `field`.
fn put_octal(field: &mut [u8], number: u64) {
    for (place, digit) in field.iter_mut().rev().skip(1).enumerate() {
        *digit = b'0' + (number >> (3 * place) & 7) as u8;
    }
}

fn block(prefix: &[u8], name: &[u8], kind: u8, size: u64) -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    block[NAME][..name.len()].copy_from_slice(name);
    block[PREFIX][..prefix.len()].copy_from_slice(prefix);
    block[MODE_AND_OWNER].copy_from_slice(b"0000644\x000000000\x000000000\x00");
    match size >> 33 {
        0 => put_octal(&mut block[SIZE], size),
        _ => block[SIZE].copy_from_slice(&(0x80 << 88 | u128::from(size)).to_be_bytes()[4..]),
    }
    put_octal(&mut block[TIME], 0);
    block[TYPE] = kind;
    block[MAGIC].copy_from_slice(USTAR);
    let sum = Header(&block).sum();
    put_octal(&mut block[CHECKSUM][..7], sum);
    block[CHECKSUM.end - 1] = b' ';
    block
}

/// Appends the header of a file without time or owner: one block, unless the name needs a PAX record.
pub(crate) fn push_header(out: &mut Vec<u8>, name: &str, size: u64) {
    let name = name.as_bytes();
    if name.len() <= NAME.len() {
        return out.extend_from_slice(&block(b"", name, b'0', size));
    }
    let mut cuts = (name.len() - NAME.len() - 1).max(1)..name.len().min(PREFIX.len() + 1);
    if let Some(slash) = cuts.find(|&at| name[at] == b'/') {
        return out.extend_from_slice(&block(&name[..slash], &name[slash + 1..], b'0', size));
    }
    let bare = " path=\n".len() + name.len();
    let with_digits_of = |len: usize| bare + len.to_string().len();
    let record = [format!("{} path=", with_digits_of(with_digits_of(bare))).as_bytes(), name, b"\n"].concat();
    out.extend_from_slice(&block(b"", b"././@PaxHeader", b'x', record.len() as u64));
    out.extend_from_slice(&record);
    out.extend_from_slice(padding(record.len() as u64));
    out.extend_from_slice(&block(b"", &name[..NAME.len()], b'0', size));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_past_the_octal_field_survive() {
        for size in [0, 1, (1 << 33) - 1, 1 << 33, u64::MAX] {
            let block = block(b"", b"a.npy", b'0', size);
            assert!(Header(&block).is_intact());
            assert_eq!(Header(&block).size().unwrap(), size);
        }
    }

    #[test]
    fn records_may_hold_line_breaks_but_must_have_their_length() {
        let mut overrides = Overrides::default();
        overrides.read_records(b"11 x=a\n=b\n\n12 path=a.b\n11 size=77\n").unwrap();
        assert_eq!((overrides.name.as_deref(), overrides.size), (Some(&b"a.b"[..]), Some(77)));
        for bad in [&b"0 a=b\n"[..], b"99 a=b\n", b"5 ab\n", b"x", b"11 size=-1\n"] {
            assert!(Overrides::default().read_records(bad).is_err());
        }
    }
}
