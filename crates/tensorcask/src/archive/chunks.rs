//! The chunk shapes that a user asks for, and the bound on what the chunked tensors of a file expand to.

#![allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]

use std::{
    collections::{HashMap, HashSet},
    fmt,
    str::FromStr,
};

use super::{Archive, patterns::Globs};
use crate::{
    engine::{ByIdentity, LazyTensor},
    error::{Error, Result, bail, err},
    formats::Format,
    layout::tuple_text,
    limits,
    tree::Value,
};

/// The shape of the chunks to write some tensors in. See [`WriteOptions::chunks`](crate::WriteOptions::chunks).
///
/// It parses from, and prints as, `64,64` or `none`, perhaps after `NAME=`.
///
/// ```
/// use tensorcask::Chunks;
///
/// assert_eq!("64,64".parse::<Chunks>()?, Chunks::from([64, 64]));
/// assert_eq!("*.bias=none".parse::<Chunks>()?, Chunks::none().named("*.bias"));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Chunks {
    glob: Option<String>,
    shape: Option<Vec<usize>>,
}

impl Chunks {
    /// No chunks: tensors are written in one piece, even those that are stored in chunks.
    pub fn none() -> Self {
        Self { glob: None, shape: None }
    }

    /// Only for the tensors that match this glob, by their name or by that of a container above them.
    pub fn named(self, glob: impl Into<String>) -> Self {
        Self { glob: Some(glob.into()), ..self }
    }

    fn fits(&self, tensor: &LazyTensor) -> bool {
        self.shape.as_ref().is_none_or(|shape| shape.len() == tensor.rank())
    }
}

/// For the tensors of that rank.
impl From<&[usize]> for Chunks {
    fn from(shape: &[usize]) -> Self {
        Self { glob: None, shape: Some(shape.into()) }
    }
}

/// For the tensors of that rank.
impl From<Vec<usize>> for Chunks {
    fn from(shape: Vec<usize>) -> Self {
        shape[..].into()
    }
}

impl<const RANK: usize> From<[usize; RANK]> for Chunks {
    fn from(shape: [usize; RANK]) -> Self {
        Self::from(&shape[..])
    }
}

impl FromStr for Chunks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (glob, shape) = text.rsplit_once('=').map_or((None, text), |(glob, shape)| (Some(glob.into()), shape));
        if shape.trim().eq_ignore_ascii_case("none") {
            return Ok(Self { glob, shape: None });
        }
        match shape.split(',').map(|len| len.trim().parse()).collect() {
            Ok(shape) => Ok(Self { glob, shape: Some(shape) }),
            Err(_) => bail!(InvalidArgument, "{text:?} is no shape of chunks; write 64,64 or NAME=64,64, or none"),
        }
    }
}

impl fmt::Display for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.glob.iter().try_for_each(|glob| write!(f, "{glob}="))?;
        match &self.shape {
            Some(shape) => f.write_str(&shape.iter().map(usize::to_string).collect::<Vec<_>>().join(",")),
            None => f.write_str("none"),
        }
    }
}

/// All that a user has asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct ChunkRules {
    rules: Vec<Chunks>,
    /// Whether more tensors are to follow, so that a rule need not fit one yet.
    is_for_part: bool,
}

impl ChunkRules {
    /// Rules with a name come before those without.
    pub(super) fn push(&mut self, rule: Chunks) {
        let place = if rule.glob.is_some() {
            self.rules.partition_point(|known| known.glob.is_some())
        } else {
            self.rules.len()
        };
        self.rules.insert(place, rule);
    }

    pub(super) fn for_part(&self) -> Self {
        Self { is_for_part: true, ..self.clone() }
    }

    fn check(&self, format: Format) -> Result<()> {
        for shape in self.rules.iter().filter_map(|rule| rule.shape.as_deref()) {
            if !format.info().chunks {
                bail!(Unsupported, "{format} has no chunks; leave them out, or write .cask");
            }
            if shape.is_empty() || shape.contains(&0) {
                bail!(
                    InvalidArgument,
                    "chunks of {} are empty; give a length of at least 1 for each axis",
                    tuple_text(shape)
                );
            }
        }
        Ok(())
    }

    /// Gives each tensor in `root` the chunks of the first rule that fits it, and returns the tensors that one did.
    /// A rule that fits none is an error.
    pub(super) fn apply(&self, format: Format, root: &mut Value, stem: &str) -> Result<HashSet<ByIdentity>> {
        if self.rules.is_empty() {
            return Ok(HashSet::new());
        }
        self.check(format)?;
        let chosen = self.choose(root, stem)?;
        root.retain_leaves(stem, &mut |name, value| {
            if let Value::Tensor(tensor) = value
                && let Some(&(number, _)) = chosen.get(&ByIdentity(tensor.clone()))
            {
                *tensor = match &self.rules[number].shape {
                    Some(shape) => tensor.clone().with_chunks(shape).map_err(|error| error.in_tensor(name))?,
                    None => tensor.clone().without_chunks(),
                };
            }
            Ok(true)
        })?;
        Ok(chosen.into_keys().collect())
    }

    /// The number of the rule for each tensor, and the name that it matched. Tied tensors are stored once, so they
    /// share a rule.
    fn choose(&self, root: &Value, stem: &str) -> Result<HashMap<ByIdentity, (usize, String)>> {
        let leaves = root.leaves(stem);
        let mut globs = Globs::new(self.rules.iter().map(|rule| rule.glob.as_deref().unwrap_or("*")));
        globs.resolve(&Vec::from_iter(leaves.iter().map(|(name, _)| name.clone())));
        let matches = |number: usize, name: &str| globs.matching(name).any(|matching| matching == number);
        let tensors: Vec<_> = leaves.iter().filter_map(|(name, value)| Some((&**name, value.as_tensor()?))).collect();
        let mut chosen: HashMap<_, (usize, String)> = HashMap::new();
        let mut named_by_rule = vec![Vec::new(); self.rules.len()];
        for entry in &tensors {
            globs.matching(entry.0).for_each(|number| named_by_rule[number].push(entry));
        }
        for (number, (rule, named)) in self.rules.iter().zip(named_by_rule).enumerate() {
            let is_exact = named.iter().any(|(name, _)| rule.glob.as_deref() == Some(name));
            let may_fit_nothing = (self.is_for_part && !is_exact) || *rule == Chunks::none();
            if !may_fit_nothing && !named.iter().any(|(_, tensor)| rule.fits(tensor)) {
                return Err(unused(rule, named.first().copied(), tensors.first()));
            }
            for &(name, tensor) in named.into_iter().filter(|(_, tensor)| rule.fits(tensor)) {
                let (earlier, other) =
                    chosen.entry(ByIdentity(tensor.clone())).or_insert_with(|| (number, name.into()));
                let is_overruled_by_tie = is_exact && other != name && !matches(*earlier, name);
                if is_overruled_by_tie && self.rules[*earlier].shape != rule.shape {
                    bail!(
                        InvalidArgument,
                        "{other:?} and {name:?} are one tensor, so they cannot have different chunks"
                    );
                }
            }
        }
        Ok(chosen)
    }
}

/// The error for a rule that fits no tensor. `named` is one whose name it matches, and `any` one of all.
fn unused(rule: &Chunks, named: Option<&(&str, &LazyTensor)>, any: Option<&(&str, &LazyTensor)>) -> Error {
    let reason = match (named, any) {
        (Some((name, tensor)), _) => {
            format!("they need a length for each axis, and {name:?} has the shape {}", tuple_text(tensor.shape()))
        }
        (None, Some((name, _))) => format!("none has that name; there is {name:?}, for one"),
        (None, None) => "there is none to write".into(),
    };
    err!(InvalidArgument, "the chunks {rule} fit no tensor: {reason}")
}

fn for_each_tensor<'a>(value: &'a Value, visit: &mut dyn FnMut(&'a LazyTensor)) {
    match value {
        Value::Tensor(tensor) => visit(tensor),
        Value::List(items) => items.iter().for_each(|item| for_each_tensor(item, visit)),
        Value::Map(map) => map.iter().for_each(|(_, item)| for_each_tensor(item, visit)),
        _ => {}
    }
}

/// The tensors whose size was not bounded when their file was opened.
fn unbounded_tensors(root: &Value) -> Vec<&LazyTensor> {
    let mut tensors = Vec::new();
    for_each_tensor(root, &mut |tensor| tensors.extend(Some(tensor).filter(|tensor| tensor.is_bounded_when_read())));
    tensors
}

/// Refuses a tensor that is mostly absent chunks, before a format plans for its size.
pub(super) fn check_expansion(root: &Value) -> Result<()> {
    unbounded_tensors(root).into_iter().try_for_each(LazyTensor::check_expansion)
}

impl Archive {
    /// Fails if reading `bytes` of the file's tensors is more than its size, its stored chunks and the limits allow.
    pub(super) fn check_total(&self, bytes: u64) -> Result<()> {
        let mut max_bytes = self.whole_document().provenance.max_tensor_bytes.unwrap_or(u64::MAX);
        if bytes > max_bytes {
            let allowance = LazyTensor::chunk_allowance(unbounded_tensors(self.root()), bytes - max_bytes)?;
            max_bytes = max_bytes.saturating_add(allowance);
        }
        limits::check_expansion(bytes, max_bytes).map_err(|error| error.in_file(&self.name))
    }

    /// As [`check_total`](Self::check_total), for reading each chunked tensor once. The others have been bounded so.
    pub(super) fn check_chunked_total(&self) -> Result<()> {
        let mut seen = HashSet::new();
        let distinct = unbounded_tensors(self.root()).into_iter().filter(|tensor| seen.insert(tensor.identity()));
        self.check_total(distinct.map(LazyTensor::byte_len).fold(0, u64::saturating_add))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        archive::{Conversion, OpenOptions, WriteOptions},
        dtype::DType,
        engine::{ChunkBatch, ChunkSource, Grid, Missing, StoredSize},
        error::ErrorKind,
        layout::RegularGrid,
        limits::Limits,
        parallel::Job,
    };

    struct NoChunks;

    impl ChunkSource for NoChunks {
        fn batch<'a>(&'a self, _: &'a [u64], _: &'a Job) -> Result<ChunkBatch<'a>> {
            panic!("the refusal must come before any chunk is looked for");
        }

        fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
            Ok(Some(StoredSize::default()))
        }
    }

    #[test]
    fn a_file_of_fill_values_is_refused_by_all_that_would_read_it_whole() -> Result<()> {
        let options = WriteOptions::new().format(Format::Cask);
        // One huge array, and many that are each within the limit.
        for (count, len) in [(1, 1 << 50), (100, 1 << 27)] {
            let fill = |_| {
                let grid = Grid::Regular(RegularGrid::new(&[len], &[1 << 20])?);
                LazyTensor::chunked(DType::UInt8, grid, Missing::Zeros, NoChunks, &Limits::new()).map(Value::from)
            };
            let mut archive = OpenOptions::new().open_bytes(options.to_bytes(&0)?)?;
            archive.document.root = Value::List((0..count).map(fill).collect::<Result<_>>()?);
            let convert = |format: Format| {
                let options = WriteOptions::new().format(format);
                Conversion::new().write(std::slice::from_ref(&archive), std::io::sink(), &options).map(drop)
            };
            let mut results = vec![archive.check(), archive.verify(), archive.stats().map(drop)];
            results.extend([convert(Format::Cask), convert(Format::Npz)]);
            results.extend((count == 1).then(|| options.write(std::io::sink(), archive.root())));
            assert!(results.into_iter().all(|result| result.unwrap_err().kind() == ErrorKind::LimitExceeded));
        }
        Ok(())
    }
}
