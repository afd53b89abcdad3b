//! What a conversion's dtype does to each tensor. docs/casts.md has the rules.

#![allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]

mod comfy;
mod ggml;
mod grid;
mod names;
mod quantized;
mod rules;

use std::collections::{HashMap, HashSet};

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;
use names::{Tensors, split};
use quantized::{Decoding, Quantized};
pub(super) use rules::DTypeRules;

use super::{Archive, convert::Target};
use crate::{
    dtype::{DType, DTypeKind},
    engine::{ByIdentity, LazyTensor},
    error::{Error, Result, bail, err},
    kernels::CheckedCast,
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
    rules: DTypeRules,
    lossy: bool,
    /// Whether the result is a model for ggml, which computes with norms and biases in float32.
    is_for_ggml: bool,
    /// By the names that tensors have under the conversion's root.
    roles: HashMap<String, Role>,
    /// The modules whose weights are dequantized, by their full names.
    plain_modules: Vec<String>,
    /// A chosen weight that stays as codes and a scale.
    quantized_weight: Option<String>,
    /// Those made so far, so that tied tensors stay tied.
    made: IndexMap<(ByIdentity, DType), LazyTensor, DefaultHashBuilder>,
    /// How many elements the results have of each dtype.
    elements: IndexMap<DType, u128, DefaultHashBuilder>,
}

impl Casts {
    /// Looks at all of `inputs`, since a weight needs its scale whether or not that is chosen. `chosen` turns a full
    /// name into the one under the conversion's root, or into `None` if the tensor is left out.
    pub(super) fn plan(
        rules: DTypeRules,
        lossy: bool,
        inputs: &[&Archive],
        target: &Target<'_>,
        chosen: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let leaves = inputs.iter().flat_map(|input| input.root().leaves(&input.document.stem));
        let tensors = Tensors(leaves.filter_map(|(name, value)| Some((name, value.as_tensor()?))).collect());
        let layers = comfy::Layers::of(inputs.iter().map(|input| input.metadata()));
        let dtype_of = |name: &str| rules.dtype_of(&chosen(name)?);
        let mut planner = Planner { roles: HashMap::new(), plain_modules: Vec::new(), scaled: HashMap::new() };
        // The name of a lone tensor is only that of its file.
        if inputs.len() > 1 || inputs.iter().any(|input| input.root().is_container()) {
            planner.keep_counters_and_scales(&tensors, dtype_of);
        }
        if target.is_model_folder {
            let dtype_of = |name: &str| chosen(name).and_then(|name| rules.default_dtype_of(&name));
            planner.keep_float32_modules(&tensors, dtype_of);
        }
        let mut quantized_weight = None;
        for weight in quantized::find(&tensors, &layers)? {
            let is_chosen = chosen(weight.name).is_some();
            planner.plan_weight(&weight, dtype_of(weight.name))?;
            if is_chosen && matches!(planner.roles.get(weight.name), Some(Role::Keep)) {
                quantized_weight = Some(weight.name.to_owned());
            }
        }
        planner.plan_model_markers(&tensors);
        let Planner { roles, plain_modules, .. } = planner;
        Ok(Self {
            rules,
            lossy,
            is_for_ggml: ggml::is_model(inputs, target),
            roles: roles.into_iter().filter_map(|(name, role)| Some((chosen(name)?, role))).collect(),
            plain_modules: plain_modules.into_iter().map(String::from).collect(),
            quantized_weight,
            made: IndexMap::default(),
            elements: IndexMap::default(),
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

    /// The tensor as the dtype that is meant for it, or as it is if there is none or that does not apply to it.
    pub(super) fn cast(&mut self, name: &str, tensor: &LazyTensor) -> Result<LazyTensor> {
        let result = self.cast_by_rule(name, tensor)?;
        *self.elements.entry(result.dtype().clone()).or_default() += result.len() as u128;
        Ok(result)
    }

    fn cast_by_rule(&mut self, name: &str, tensor: &LazyTensor) -> Result<LazyTensor> {
        let Some(rule) = self.rules.take(name) else { return Ok(tensor.clone()) };
        let dtype = rule.dtype.clone();
        let applies = match tensor.dtype().kind() {
            DTypeKind::Float | DTypeKind::Quantized => true,
            DTypeKind::Complex => dtype.kind() == DTypeKind::Complex,
            DTypeKind::Int | DTypeKind::UInt => {
                !rule.is_for_all() && matches!(dtype.kind(), DTypeKind::Int | DTypeKind::UInt)
            }
            _ => false,
        };
        let keeps_vectors = self.is_for_ggml && matches!(dtype, DType::Float16 | DType::BFloat16);
        let fits = match tensor.shape() {
            [] | [_] => !keeps_vectors && dtype.kind() != DTypeKind::Quantized,
            [.., row] => dtype.kind() != DTypeKind::Quantized || row.is_multiple_of(dtype.block().0),
        };
        if !applies || !fits || matches!(self.roles.get(name), Some(Role::Keep)) {
            rule.has_applied |= *tensor.dtype() == dtype;
            rule.has_passed_over = true;
            return Ok(tensor.clone());
        }
        rule.has_applied = true;
        if *tensor.dtype() == dtype {
            return Ok(tensor.clone());
        }
        let cast = if self.lossy { tensor.cast(dtype.clone()) } else { tensor.cast_checked(dtype.clone()) }?;
        Ok(self.made.entry((ByIdentity(tensor.clone()), dtype)).or_insert(cast.named(name)).clone())
    }

    /// The dtype for all names or, where there are globs, the one that most elements have.
    pub(super) fn main_dtype(&self) -> Option<&DType> {
        self.rules.only_dtype().or_else(|| self.elements.iter().max_by_key(|(_, count)| **count).map(|it| it.0))
    }

    /// Brings what `metadata` says about the types and the quantization of the weights up to date.
    pub(super) fn update_metadata(&self, metadata: &mut Map) {
        comfy::forget(metadata, self.plain_modules.iter().map(String::as_str));
        let changed = || self.made.keys().map(|(_, dtype)| dtype);
        if let Some(main) = self.main_dtype().filter(|&main| changed().any(|dtype| dtype == main)) {
            ggml::set_file_type(metadata, main);
        }
        if changed().any(|dtype| dtype.kind() == DTypeKind::Quantized) {
            ggml::set_quantization_version(metadata);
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

    /// A sentence for each dtype that had tensors and applied to none.
    pub(super) fn warnings(&self) -> Vec<String> {
        self.rules.warnings()
    }

    /// Reads all tensors whose cast may be refused, for a target that cannot take back what it was given.
    pub(super) fn check(&self) -> Result<()> {
        let may_fail = |source: &LazyTensor, dtype| !self.lossy && !CheckedCast::is_needless(source.dtype(), dtype);
        let checked = self.made.iter().filter(|((source, dtype), _)| may_fail(&source.0, dtype));
        let checked: Vec<LazyTensor> = checked.map(|(_, cast)| cast.clone()).collect();
        let Some(first) = checked.first() else { return Ok(()) };
        let job = first.job(checked.iter().map(LazyTensor::byte_len).fold(0, u64::saturating_add));
        LazyTensor::verify_all(checked, &job)
    }
}

/// Gives tensors their roles, by their full names.
struct Planner<'a> {
    roles: HashMap<&'a str, Role>,
    plain_modules: Vec<&'a str>,
    /// By codes, scales and zero points, so that tied weights stay tied.
    scaled: HashMap<(ByIdentity, ByIdentity, Option<ByIdentity>), LazyTensor>,
}

impl<'a> Planner<'a> {
    fn keep_counters_and_scales<'d>(&mut self, tensors: &'a Tensors<'a>, dtype_of: impl Fn(&str) -> Option<&'d DType>) {
        for (name, tensor) in tensors.iter().filter(|(name, tensor)| tensors.is_counter_or_scale(name, tensor)) {
            // Formats without bfloat16 or float8 need such tensors widened, which does them no harm.
            let is_narrow = tensor.dtype().block().1 < 4;
            if !(is_narrow && matches!(dtype_of(name), Some(DType::Float32 | DType::Float64))) {
                self.roles.insert(name, Role::Keep);
            }
        }
    }

    /// There is no `dtype` for a weight that is left out, or that no rule matches.
    /// transformers loads some tensors as float32 whatever the model's dtype, so rounding them would change its results.
    fn keep_float32_modules<'d>(&mut self, tensors: &'a Tensors<'a>, dtype_of: impl Fn(&str) -> Option<&'d DType>) {
        let count = |item: usize| -> u128 {
            let floats =
                tensors.iter().filter(|(_, it)| it.dtype().kind() == DTypeKind::Float && it.dtype().block().1 == item);
            floats.map(|(_, tensor)| tensor.len() as u128).sum()
        };
        // Among 16-bit weights, those of float32 are so on purpose.
        let is_half_already = count(2) > count(4);
        for (name, tensor) in tensors.iter() {
            let Some(dtype @ (DType::Float16 | DType::BFloat16)) = dtype_of(name) else { continue };
            let is_float32 = *tensor.dtype() == DType::Float32;
            if (is_float32 && is_half_already)
                || (tensor.dtype().block().1 > 1 && names::is_loaded_as_float32(name, dtype))
            {
                self.roles.insert(name, Role::Keep);
            }
        }
    }

    fn plan_weight(&mut self, weight: &Quantized<'a>, dtype: Option<&DType>) -> Result<()> {
        let (scale, codes) = (&weight.scale, weight.codes);
        let is_integer = codes.dtype().kind() != DTypeKind::Float;
        let stays = dtype.is_none_or(|dtype| codes.dtype() == dtype || (is_integer && dtype.block().1 == 1));
        let refuse = |cause: String| Role::Refuse(codes.annotate(err!(Unsupported, "{cause}")));
        let role = match &weight.decoding {
            _ if stays => Role::Keep,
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
