//! Datatypes, and the dtypes that they are read as.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use super::fields::{Fields, before_nul, size_for};
use crate::{
    dtype::{DType, DTypeKind, Field, Record},
    error::{Result, bail, err},
    limits::Limits,
    storage::{Region, Swap},
};

/// The classes of datatype.
pub(super) mod class {
    pub(crate) const INTEGER: u8 = 0;
    pub(crate) const FLOAT: u8 = 1;
    pub(crate) const TIME: u8 = 2;
    pub(crate) const STRING: u8 = 3;
    pub(crate) const BIT_FIELD: u8 = 4;
    pub(crate) const OPAQUE: u8 = 5;
    pub(crate) const COMPOUND: u8 = 6;
    pub(crate) const REFERENCE: u8 = 7;
    pub(crate) const ENUM: u8 = 8;
    pub(crate) const VARIABLE: u8 = 9;
    pub(crate) const ARRAY: u8 = 10;
    pub(crate) const COMPLEX: u8 = 11;
}

/// Each float with the bits of its exponent and of its mantissa.
pub(super) const FLOATS: [(DType, u8, u8); 7] = [
    (DType::Float32, 8, 23),
    (DType::Float64, 11, 52),
    (DType::Float16, 5, 10),
    (DType::BFloat16, 8, 7),
    (DType::LongDouble, 15, 64),
    (DType::Float8E5M2, 5, 2),
    (DType::Float8E4M3Fn, 4, 3),
];
/// Each complex type with that of its parts.
pub(super) const COMPLEX: [(DType, DType); 3] = [
    (DType::Complex64, DType::Float32),
    (DType::Complex128, DType::Float64),
    (DType::ComplexLongDouble, DType::LongDouble),
];
/// A flag of all floats but x86's long double, which stores the first bit of its mantissa.
pub(super) const IMPLIES_FIRST_BIT: u32 = 0x20;
/// How h5py tags the opaque types that stand for NumPy's.
pub(super) const NUMPY_TAG: &str = "NUMPY:";

#[derive(Clone, Debug)]
pub(super) struct Datatype {
    /// At least 1.
    pub(super) size: usize,
    pub(super) class: Class,
}

#[derive(Clone, Debug)]
pub(super) enum Class {
    Plain(DType, Fix),
    /// Integers with names, which are not kept.
    Enum(Box<Datatype>),
    Record(Arc<Members>),
    Array(Vec<usize>, Box<Datatype>),
    /// A string of variable length.
    Text,
    /// A list of variable length.
    Sequence(Box<Datatype>),
    /// The address of an object.
    Reference,
    /// What it is, for a message.
    Unsupported(&'static str),
}

/// What makes a stored element that of its dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fix {
    None,
    Swap,
    /// Anything may follow the NUL that ends a string.
    ClearAfterNul,
    /// Fortran pads strings with spaces.
    ClearSpaces,
}

/// Those of a record, which thousands of datasets may share.
#[derive(Debug)]
pub(super) struct Members {
    /// By rising offset.
    list: Vec<Member>,
    stored_dtype: OnceLock<Result<DType>>,
}

#[derive(Debug)]
struct Member {
    name: String,
    offset: usize,
    datatype: Datatype,
}

fn swap_if(is_big_endian: bool, dtype: DType) -> Class {
    let fix = if is_big_endian && dtype.swap_unit() > 1 { Fix::Swap } else { Fix::None };
    Class::Plain(dtype, fix)
}

struct Parser<'a, 'b> {
    fields: Fields<'a>,
    limits: &'b Limits,
    depth: usize,
}

impl Parser<'_, '_> {
    fn datatype(&mut self) -> Result<Datatype> {
        self.depth += 1;
        self.limits.check_nesting(self.depth)?;
        let (first, flags, size) = (self.fields.u8()?, self.fields.uint(3)? as u32, self.fields.u32()?);
        let version = first >> 4;
        if size == 0 || !(1..=5).contains(&version) {
            bail!(Corrupt, "a datatype has the size {size} and the version {version}");
        }
        let class = match first & 15 {
            class::INTEGER => self.integer(size, flags & 8 != 0, flags & 1 != 0)?,
            class::BIT_FIELD => self.integer(size, false, flags & 1 != 0)?,
            class::FLOAT => self.float(size, flags)?,
            class::TIME => self.fields.skip(2).map(|()| Class::Unsupported("HDF5's own times"))?,
            class::STRING => {
                let fix = match flags & 15 {
                    0 if size > 1 => Fix::ClearAfterNul,
                    2 => Fix::ClearSpaces,
                    _ => Fix::None,
                };
                Class::Plain(DType::Bytes(size), fix)
            }
            class::OPAQUE => self.opaque(size, flags)?,
            class::COMPOUND => self.record(version, flags & 0xFFFF, size as usize)?,
            class::REFERENCE if flags & 15 == 0 => Class::Reference,
            class::REFERENCE => Class::Unsupported("references"),
            class::ENUM => self.enumeration(version, flags & 0xFFFF)?,
            class::VARIABLE => match (flags & 15, self.datatype()?) {
                (1, _) => Class::Text,
                (_, item) => Class::Sequence(item.into()),
            },
            class::ARRAY => self.array(version)?,
            class::COMPLEX => complex_of(&self.datatype()?).unwrap_or(Class::Unsupported("unusual complex numbers")),
            other => bail!(Corrupt, "a datatype has the unknown class {other}"),
        };
        self.depth -= 1;
        Datatype::new(size as usize, class)
    }

    fn integer(&mut self, size: u32, is_signed: bool, is_big_endian: bool) -> Result<Class> {
        let (offset, bits) = (self.fields.u16()?, self.fields.uint(2)?);
        let dtype = DType::from_numpy_code(&format!("{}{size}", if is_signed { 'i' } else { 'u' }));
        Ok(match dtype.filter(|_| offset == 0 && bits == 8 * u64::from(size)) {
            Some(dtype) => swap_if(is_big_endian, dtype),
            None => Class::Unsupported("integers of an unusual width"),
        })
    }

    fn float(&mut self, size: u32, flags: u32) -> Result<Class> {
        let (offset, _, places, bias) =
            (self.fields.u16()?, self.fields.u16()?, self.fields.take(4)?, self.fields.u32()?);
        let is_vax = flags & 64 != 0;
        let fits = |(dtype, exponent, mantissa): &&(DType, u8, u8)| {
            dtype.block().1 == size as usize
                && places == [*mantissa, *exponent, 0, *mantissa]
                && bias == (1 << (exponent - 1)) - 1
                && flags >> 8 == u32::from(exponent + mantissa)
                && (flags & IMPLIES_FIRST_BIT != 0) == (*dtype != DType::LongDouble)
        };
        Ok(match FLOATS.iter().find(fits).filter(|_| offset == 0 && !is_vax) {
            Some((dtype, ..)) => swap_if(flags & 1 != 0, dtype.clone()),
            None => Class::Unsupported("floats of an unusual layout"),
        })
    }

    fn opaque(&mut self, size: u32, flags: u32) -> Result<Class> {
        let tag = String::from_utf8_lossy(before_nul(self.fields.take(flags as usize & 255)?));
        let code = tag.strip_prefix(NUMPY_TAG).unwrap_or_default();
        let named = DType::from_numpy_code(code.trim_start_matches(['<', '>', '|']));
        Ok(match named.filter(|dtype| dtype.item_size() == Some(size as usize)) {
            Some(dtype) => swap_if(code.starts_with('>'), dtype),
            None => Class::Plain(DType::Void(size), Fix::None),
        })
    }

    fn name(&mut self, version: u8) -> Result<String> {
        self.fields.name(if version < 3 { 8 } else { 1 })
    }

    fn lens(&mut self, rank: usize) -> Result<Vec<usize>> {
        (0..rank).map(|_| self.fields.size(4)).collect()
    }

    fn record(&mut self, version: u8, count: u32, size: usize) -> Result<Class> {
        let mut members = Vec::new();
        for _ in 0..count {
            let name = self.name(version)?;
            let offset = self.fields.size(if version < 3 { 4 } else { size_for(size as u64) })?;
            let mut shape = Vec::new();
            if version == 1 {
                let (rank, _) = (self.fields.size(1)?, self.fields.take(11)?);
                shape = self.lens(4)?;
                shape.truncate(rank);
            }
            let mut datatype = self.datatype()?;
            if !shape.is_empty() {
                let size = shape.iter().fold(datatype.size, |size, &len| size.saturating_mul(len));
                datatype = Datatype::new(size, Class::Array(shape, datatype.into()))?;
            }
            members.push(Member { name, offset, datatype });
        }
        members.sort_by_key(|member| member.offset);
        let complex = complex_of_members(&members, size);
        Ok(complex.unwrap_or_else(|| Class::Record(Arc::new(Members { list: members, stored_dtype: OnceLock::new() }))))
    }

    fn enumeration(&mut self, version: u8, count: u32) -> Result<Class> {
        let base = self.datatype()?;
        let names = (0..count).map(|_| self.name(version)).collect::<Result<Vec<_>>>()?;
        let values = self.fields.take(names.len().saturating_mul(base.size))?;
        let is_bool =
            (names == ["FALSE", "TRUE"] && values == [0, 1]) || (names == ["TRUE", "FALSE"] && values == [1, 0]);
        Ok(if is_bool { Class::Plain(DType::Bool, Fix::None) } else { Class::Enum(base.into()) })
    }

    fn array(&mut self, version: u8) -> Result<Class> {
        let rank = self.fields.size(1)?;
        self.fields.skip(if version < 3 { 3 } else { 0 })?;
        let shape = self.lens(rank)?;
        self.fields.skip(if version < 3 { 4 * rank } else { 0 })?;
        Ok(Class::Array(shape, self.datatype()?.into()))
    }
}

fn complex_of(part: &Datatype) -> Option<Class> {
    let Class::Plain(dtype, fix) = &part.class else { return None };
    COMPLEX.iter().find(|(_, of_part)| of_part == dtype).map(|(complex, _)| Class::Plain(complex.clone(), *fix))
}

/// The complex type that a record of `size` bytes is, if it has just two like floats called `r` and `i`.
fn complex_of_members(members: &[Member], size: usize) -> Option<Class> {
    let [real, imaginary] = members else { return None };
    let (Class::Plain(first, first_fix), Class::Plain(second, second_fix)) =
        (&real.datatype.class, &imaginary.datatype.class)
    else {
        return None;
    };
    let is_packed = (real.offset, imaginary.offset, size) == (0, real.datatype.size, 2 * real.datatype.size);
    let are_parts = [&*real.name, &*imaginary.name] == ["r", "i"] && (first, first_fix) == (second, second_fix);
    complex_of(&real.datatype).filter(|_| is_packed && are_parts)
}

impl Datatype {
    pub(super) fn parse(fields: Fields<'_>, limits: &Limits) -> Result<Self> {
        Parser { fields, limits, depth: 0 }.datatype()
    }

    fn new(size: usize, class: Class) -> Result<Self> {
        let fits = match &class {
            Class::Plain(dtype, _) => dtype.item_size() == Some(size),
            Class::Enum(base) => base.size == size,
            Class::Array(shape, item) => {
                shape.iter().try_fold(item.size, |all, &len| all.checked_mul(len)) == Some(size)
            }
            Class::Record(members) => {
                let end_of = |end: usize, member: &Member| {
                    member.offset.checked_add(member.datatype.size).filter(|_| member.offset >= end)
                };
                members.list.iter().try_fold(0, end_of).is_some_and(|end| end <= size)
            }
            _ => true,
        };
        if !fits || !(1..=i32::MAX as usize).contains(&size) {
            bail!(Corrupt, "the parts of a datatype do not fit its {size} bytes");
        }
        Ok(Self { size, class })
    }

    /// The axes that an array type adds to a shape, and the type of its items.
    pub(super) fn unnested(&self) -> (Vec<usize>, &Self) {
        let (mut shape, mut item) = (Vec::new(), self);
        while let Class::Array(lens, inner) = &item.class {
            shape.extend(lens);
            item = inner;
        }
        (shape, item)
    }

    /// The dtype of the stored bytes, in which a string of variable length is void.
    pub(super) fn stored_dtype(&self) -> Result<DType> {
        let make = || self.dtype(&mut |size| DType::Void(size as u32));
        if let Class::Record(members) = &self.class { members.stored_dtype.get_or_init(make).clone() } else { make() }
    }

    /// The dtype in which each string of variable length, in turn, is what `text` makes of its stored size.
    pub(super) fn dtype(&self, text: &mut dyn FnMut(usize) -> DType) -> Result<DType> {
        let unsupported = |what: &str| err!(Unsupported, "it holds {what}, which no tensor can; read it with h5py");
        match &self.class {
            Class::Plain(dtype, _) => Ok(dtype.clone()),
            Class::Enum(base) => match base.dtype(text)? {
                dtype if matches!(dtype.kind(), DTypeKind::Int | DTypeKind::UInt) => Ok(dtype),
                dtype => bail!(Corrupt, "an enum is of {dtype}"),
            },
            Class::Text => Ok(text(self.size)),
            Class::Record(members) => {
                let (mut fields, mut stored_end, mut end) = (Vec::new(), 0, 0usize);
                for member in &members.list {
                    let (shape, item) = member.datatype.unnested();
                    if !shape.is_empty() && !item.text_places().is_empty() {
                        return Err(unsupported("records with arrays of variable strings"));
                    }
                    let offset = end.saturating_add(member.offset - stored_end);
                    let field = Field::new(&*member.name, item.dtype(text)?, offset).with_shape(&shape);
                    (stored_end, end) = (member.offset + member.datatype.size, offset.saturating_add(field.size()?));
                    fields.push(field);
                }
                let record = Record::new(fields, end.saturating_add(self.size - stored_end));
                record.map(DType::Record).map_err(|error| error.into_corrupt())
            }
            Class::Array(..) => Err(unsupported("arrays within other types")),
            Class::Sequence(_) => Err(unsupported("lists of variable length")),
            Class::Reference => Err(unsupported("references")),
            Class::Unsupported(what) => Err(unsupported(what)),
        }
    }

    /// Where the strings of variable length lie in an element, in order.
    pub(super) fn text_places(&self) -> Vec<Range<usize>> {
        match &self.class {
            Class::Text => vec![0..self.size; 1],
            Class::Record(members) => {
                let places_in = |member: &Member| {
                    let (offset, places) = (member.offset, member.datatype.text_places());
                    places.into_iter().map(move |place| offset + place.start..offset + place.end)
                };
                members.list.iter().flat_map(places_in).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether it or any type within it passes `test`.
    pub(super) fn any(&self, test: &dyn Fn(&Class) -> bool) -> bool {
        test(&self.class)
            || match &self.class {
                Class::Enum(inner) | Class::Array(_, inner) => inner.any(test),
                Class::Record(members) => members.list.iter().any(|member| member.datatype.any(test)),
                _ => false,
            }
    }

    pub(super) fn needs_fix(&self) -> bool {
        self.any(&|class| matches!(class, Class::Plain(_, fix) if *fix != Fix::None))
    }

    /// Stored elements as those of the [`stored_dtype`](Self::stored_dtype).
    pub(super) fn fixed(&self, stored: Region) -> Region {
        if !self.needs_fix() {
            return stored;
        }
        let datatype = self.clone();
        stored.mapped(self.size, self.size, move |_, src, dst| {
            dst.copy_from_slice(src);
            datatype.fix(dst);
        })
    }

    /// Makes whole stored elements those of the [`stored_dtype`](Self::stored_dtype).
    pub(super) fn fix(&self, elements: &mut [u8]) {
        match &self.class {
            Class::Plain(dtype, Fix::Swap) => Swap::Units(dtype.swap_unit()).apply(elements),
            Class::Plain(_, fix @ (Fix::ClearAfterNul | Fix::ClearSpaces)) => {
                for string in elements.chunks_exact_mut(self.size) {
                    let len = match fix {
                        Fix::ClearSpaces => string.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1),
                        _ => before_nul(string).len(),
                    };
                    string[len..].fill(0);
                }
            }
            Class::Enum(inner) | Class::Array(_, inner) => inner.fix(elements),
            Class::Record(members) => {
                for record in elements.chunks_exact_mut(self.size) {
                    for Member { offset, datatype, .. } in &members.list {
                        datatype.fix(&mut record[*offset..][..datatype.size]);
                    }
                }
            }
            _ => {}
        }
    }
}
