//! What a conversion's dtype does to each tensor. docs/casts.md has the rules.

#![allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]

mod comfy;
mod ggml;
mod grid;
mod names;
mod quantized;

use std::collections::{HashMap, HashSet};

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;
use names::{Tensors, split};
use quantized::{Decoding, Quantized};

use super::Archive;
use crate::{
    dtype::{DType, DTypeKind},
    engine::{ByIdentity, LazyTensor},
    error::{Error, Result, bail, err},
    formats::Format,
    kernels::{Cast, CheckedCast},
    tensor::cast_between,
    tree::{Map, Value},
};

/// What happens to a tensor in place of the plain cast.
enum Role {
    Keep,
    /// This float32 tensor is cast instead.
    Dequantize(LazyTensor),
    /// It has been applied to a weight, and goes.
    Drop,
    Refuse(Error),
}

/// The casts of one conversion.
pub(super) struct Casts {
    dtype: DType,
    lossy: bool,
    /// Whether tensors of fewer than two axes stay as they are.
    keeps_vectors: bool,
    /// By the names that tensors have under the conversion's root.
    roles: HashMap<String, Role>,
    /// The modules whose weights are dequantized, by their full names.
    plain_modules: Vec<String>,
    /// A chosen weight that stays as codes and a scale.
    quantized_weight: Option<String>,
    /// Those made so far, so that tied tensors stay tied.
    made: IndexMap<ByIdentity, LazyTensor, DefaultHashBuilder>,
    has_applied: bool,
    has_passed_over: bool,
}

impl Casts {
    /// Looks at all of `inputs`, since a weight needs its scale whether or not that is chosen. `chosen` turns a full
    /// name into the one under the conversion's root, or into `None` if the tensor is left out.
    pub(super) fn plan(
        dtype: &DType,
        lossy: bool,
        inputs: &[Archive],
        target: Option<Format>,
        chosen: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        if dtype.kind() == DTypeKind::Quantized {
            cast_between(&DType::Float32, dtype)?;
        } else if Cast::between(&DType::Float32, dtype).is_none() && !is_long(dtype) {
            bail!(
                Unsupported,
                "there is no cast to {dtype}; a dtype for a whole file is a float, complex, integer or bool type"
            );
        }
        let leaves = inputs.iter().flat_map(|input| input.root().leaves(&input.document.stem));
        let tensors = Tensors(leaves.filter_map(|(name, value)| Some((name, value.as_tensor()?))).collect());
        let layers = comfy::Layers::of(inputs.iter().map(Archive::metadata));
        let mut planner = Planner { dtype, roles: HashMap::new(), plain_modules: Vec::new(), scaled: HashMap::new() };
        // The name of a lone tensor is only that of its file.
        if inputs.len() > 1 || inputs.iter().any(|input| input.root().is_container()) {
            planner.keep_counters_and_scales(&tensors);
        }
        let mut quantized_weight = None;
        for weight in quantized::find(&tensors, &layers)? {
            let is_chosen = chosen(weight.name).is_some();
            planner.plan_weight(&weight, is_chosen)?;
            if is_chosen && matches!(planner.roles.get(weight.name), Some(Role::Keep)) {
                quantized_weight = Some(weight.name.to_owned());
            }
        }
        planner.plan_model_markers(&tensors);
        let Planner { roles, plain_modules, .. } = planner;
        Ok(Self {
            dtype: dtype.clone(),
            lossy,
            keeps_vectors: ggml::needs_its_vectors(dtype, inputs, target),
            roles: roles.into_iter().filter_map(|(name, role)| Some((chosen(name)?, role))).collect(),
            plain_modules: plain_modules.into_iter().map(String::from).collect(),
            quantized_weight,
            made: IndexMap::default(),
            has_applied: false,
            has_passed_over: false,
        })
    }

    /// Applies its scale to a quantized weight, which must be done before it is sliced. Returns `false` for a scale
    /// that must be left out because of that.
    pub(super) fn dequantize(&self, name: &str, value: &mut Value) -> Result<bool> {
        match self.roles.get(name) {
            Some(Role::Dequantize(weight)) => *value = weight.clone().into(),
            Some(Role::Drop) => return Ok(false),
            Some(Role::Refuse(error)) => return Err(error.clone()),
            Some(Role::Keep) | None => {}
        }
        Ok(true)
    }

    /// The tensor as the conversion's dtype, or as it is if that does not apply to it.
    pub(super) fn cast(&mut self, name: &str, tensor: &LazyTensor) -> Result<LazyTensor> {
        let applies = match tensor.dtype().kind() {
            DTypeKind::Float | DTypeKind::Quantized => true,
            DTypeKind::Complex => self.dtype.kind() == DTypeKind::Complex,
            _ => false,
        };
        let fits = match tensor.shape() {
            [] | [_] => !self.keeps_vectors && self.dtype.kind() != DTypeKind::Quantized,
            [.., row] => self.dtype.kind() != DTypeKind::Quantized || row.is_multiple_of(self.dtype.block().0),
        };
        if !applies || !fits || matches!(self.roles.get(name), Some(Role::Keep)) {
            self.has_applied |= *tensor.dtype() == self.dtype;
            self.has_passed_over = true;
            return Ok(tensor.clone());
        }
        self.has_applied = true;
        let cast = if self.lossy { tensor.cast(self.dtype.clone()) } else { tensor.cast_checked(self.dtype.clone()) }?;
        Ok(self.made.entry(ByIdentity(tensor.clone())).or_insert(cast).clone())
    }

    /// Brings what `metadata` says about the types and the quantization of the weights up to date.
    pub(super) fn update_metadata(&self, metadata: &mut Map) {
        comfy::forget(metadata, self.plain_modules.iter().map(String::as_str));
        if self.made.keys().any(|source| *source.0.dtype() != self.dtype) {
            ggml::describe(metadata, &self.dtype);
        }
    }

    /// Returns `true` if a weight has had its scale applied. Fails if others have not, since no config describes that.
    pub(super) fn dequantizes_model(&self) -> Result<bool> {
        match (&self.quantized_weight, self.plain_modules.first()) {
            (Some(kept), Some(plain)) => bail!(
                Unsupported,
                "the cast dequantizes {plain:?} but not {kept:?}, so no quantization_config would fit; leave out the dtype"
            ),
            (_, plain) => Ok(plain.is_some()),
        }
    }

    /// A warning, if there were tensors and the dtype applied to none.
    pub(super) fn warning(&self) -> Option<String> {
        (self.has_passed_over && !self.has_applied).then(|| match self.dtype.kind() {
            DTypeKind::Quantized => format!(
                "no tensor was quantized to {}: that takes floats of two or more axes, with rows of a multiple of {}",
                self.dtype,
                self.dtype.block().0
            ),
            _ => format!(
                "no tensor was cast to {}: integers, counters and scales keep their type, and complex tensors stay \
                 complex; cast such a tensor by itself, with astype",
                self.dtype
            ),
        })
    }

    /// Reads all tensors whose cast may be refused, for a target that cannot take back what it was given.
    pub(super) fn check(&self) -> Result<()> {
        let may_fail = |source: &LazyTensor| !self.lossy && !CheckedCast::is_needless(source.dtype(), &self.dtype);
        let checked = self.made.iter().filter(|(source, _)| may_fail(&source.0));
        let checked: Vec<LazyTensor> = checked.map(|(_, cast)| cast.clone()).collect();
        let Some(first) = checked.first() else { return Ok(()) };
        let job = first.job(checked.iter().map(LazyTensor::byte_len).fold(0, u64::saturating_add));
        LazyTensor::verify_all(checked, &job)
    }
}

/// Nothing is cast to these, but a file may have them already.
fn is_long(dtype: &DType) -> bool {
    matches!(dtype, DType::LongDouble | DType::ComplexLongDouble)
}

/// Gives tensors their roles, by their full names.
struct Planner<'a> {
    dtype: &'a DType,
    roles: HashMap<&'a str, Role>,
    plain_modules: Vec<&'a str>,
    /// By codes, scales and zero points, so that tied weights stay tied.
    scaled: HashMap<(ByIdentity, ByIdentity, Option<ByIdentity>), LazyTensor>,
}

impl<'a> Planner<'a> {
    fn keep_counters_and_scales(&mut self, tensors: &'a Tensors<'a>) {
        // Formats without bfloat16 or float8 need such tensors widened, which does them no harm.
        let widens = matches!(self.dtype, DType::Float32 | DType::Float64);
        for (name, tensor) in tensors.iter() {
            let is_narrow = tensor.dtype().block().1 < 4;
            if !(widens && is_narrow) && tensors.is_counter_or_scale(name, tensor) {
                self.roles.insert(name, Role::Keep);
            }
        }
    }

    fn plan_weight(&mut self, weight: &Quantized<'a>, is_chosen: bool) -> Result<()> {
        let (scale, codes) = (&weight.scale, weight.codes);
        let is_integer = codes.dtype().kind() != DTypeKind::Float;
        let stays = codes.dtype() == self.dtype || (is_integer && self.dtype.block().1 == 1);
        let refuse = |cause: String| Role::Refuse(codes.blame(err!(Unsupported, "{cause}")));
        let role = match &weight.decoding {
            _ if stays || !is_chosen => Role::Keep,
            Decoding::Known(grid) => {
                let identity = |tensor: &LazyTensor| ByIdentity(tensor.clone());
                let key = (identity(codes), identity(&grid.scales), grid.zero_points.as_ref().map(identity));
                Role::Dequantize(self.scaled.entry(key).or_insert(codes.scaled(grid)?).clone())
            }
            Decoding::Packed => Role::Keep,
            Decoding::Unknown if is_integer => Role::Keep,
            Decoding::Unknown => refuse(format!(
                "it is quantized with the scale {scale:?} in a layout that is not known, so a cast would give wrong \
                 weights; leave out the dtype, exclude the tensor, or dequantize with the library that wrote it"
            )),
            Decoding::Missing => refuse(format!(
                "its scale {scale:?} is missing, so a cast would give wrong weights; convert all shards of the model \
                 together, or exclude the tensor"
            )),
        };
        let is_applied = matches!(role, Role::Dequantize(_));
        if is_applied {
            self.plain_modules.push(split(weight.name).0);
        }
        for &companion in &weight.companions {
            if is_applied {
                self.roles.insert(companion, Role::Drop);
            } else {
                self.roles.entry(companion).or_insert(Role::Keep);
            }
        }
        self.roles.insert(weight.name, role);
        Ok(())
    }

    /// ComfyUI's marker goes with the scales. While it stays, its dtype names that of the weights.
    fn plan_model_markers(&mut self, tensors: &'a Tensors<'a>) {
        let mut above_plain = HashSet::new();
        for module in &self.plain_modules {
            above_plain.insert("");
            above_plain.extend(module.match_indices(['.', '/']).map(|(at, _)| &module[..=at]));
        }
        for (name, _) in tensors.iter().filter(|(name, _)| split(name).1 == comfy::MODEL_MARKER) {
            self.roles.insert(name, if above_plain.contains(split(name).0) { Role::Drop } else { Role::Keep });
        }
    }
}
