//! Finding the weights whose scales are other tensors.

use std::collections::{HashMap, HashSet};

use super::{
    comfy::{self, Layers},
    grid::block_shape,
    names::{Tensors, has_word, split},
};
use crate::{
    dtype::{DType, DTypeKind},
    engine::{LazyTensor, ScaleGrid},
    error::Result,
};

const SCALE_WORDS: &[&str] = &["scale", "scales", "qscale", "absmax", "SCB"];
/// What else goes into decoding a weight.
const PARAMETER_WORDS: &[&str] =
    &["zero", "zeros", "qzeros", "offset", "biases", "qbiases", "codebook", "codebooks", "idx", "smooth"];
/// An integer tensor with one of these in its name holds codes.
const CODE_WORDS: &[&str] = &["weight", "qweight", "kernel", "packed", "blocks", "codes", "quantized", "qdata", "q"];
/// A scale with one of these in its name is for what flows through the module, not for its weight.
const ACTIVATION_WORDS: &[&str] = &["input", "output", "activation", "act", "k", "v", "kv", "q", "prob", "logit"];
/// What quantizes the input of a quantized `weight`. A plain module has no place for these.
const INPUT_QUANTIZERS: &[&str] =
    &["input_scale", "input_scale_ub", "input_zero_point", "activation_scale", "scale_input", "qscale_act"];

/// A weight that is stored as codes.
pub(super) struct Quantized<'a> {
    pub(super) name: &'a str,
    pub(super) codes: &'a LazyTensor,
    /// The name of its scale, for messages.
    pub(super) scale: String,
    /// The tensors that decode it.
    pub(super) companions: Vec<&'a str>,
    pub(super) decoding: Decoding,
}

pub(super) enum Decoding {
    Known(ScaleGrid),
    Unknown,
    /// Floats are only the container of packed bits.
    Packed,
    /// The scale is not among the inputs.
    Missing,
}

fn is_integer(dtype: &DType) -> bool {
    matches!(dtype.kind(), DTypeKind::Int | DTypeKind::UInt)
}

/// The floats of 8 bits or fewer, apart from the one that is made for scales.
fn is_minifloat(dtype: &DType) -> bool {
    let (elements, bytes) = dtype.block();
    dtype.kind() == DTypeKind::Float && bytes <= elements && *dtype != DType::Float8E8M0Fnu
}

fn is_parameter(name: &str) -> bool {
    has_word(name, SCALE_WORDS) || has_word(name, PARAMETER_WORDS)
}

struct Search<'a> {
    tensors: &'a Tensors<'a>,
    layers: &'a Layers,
    /// For each module, the parameters of quantization that are not named after one of its weights.
    loose: HashMap<&'a str, Vec<&'a str>>,
}

/// All quantized weights among `tensors`.
pub(super) fn find<'a>(tensors: &'a Tensors<'a>, layers: &'a Layers) -> Result<Vec<Quantized<'a>>> {
    let mut weights = Vec::new();
    let mut found = Vec::new();
    for (name, tensor) in tensors.iter() {
        let (module, leaf) = split(name);
        if !is_parameter(leaf) && (is_minifloat(tensor.dtype()) || is_integer(tensor.dtype())) {
            let named_after = tensors.extending(name).into_iter().filter(|other| is_parameter(&other[name.len()..]));
            weights.push((name, tensor, named_after.collect::<Vec<_>>()));
        } else if leaf == "quant_map"
            && let Some((name, codes)) = tensors.0.get_key_value(module.trim_end_matches(['.', '/']))
        {
            // bitsandbytes can store its 4-bit codes in a tensor of any dtype.
            found.push(Quantized { name, codes, scale: String::new(), companions: vec![], decoding: Decoding::Packed });
        }
    }
    if weights.is_empty() {
        return Ok(found);
    }
    let claimed: HashSet<&str> = weights.iter().flat_map(|(.., own)| own.iter().copied()).collect();
    let mut search = Search { tensors, layers, loose: HashMap::new() };
    for (name, tensor) in tensors.iter() {
        let (module, leaf) = split(name);
        // In a model that was cast to float8 as a whole, a learned `scale` is float8 too.
        let is_of_weight = is_parameter(leaf) && !has_word(leaf, ACTIVATION_WORDS) && !is_minifloat(tensor.dtype());
        if is_of_weight && !claimed.contains(name) {
            search.loose.entry(module).or_default().push(name);
        }
    }
    let uses_inverse_scales = tensors.iter().any(|(name, _)| name.ends_with("weight_scale_inv"));
    for (name, codes, own) in weights {
        let is_float8_matrix = is_minifloat(codes.dtype()) && codes.rank() >= 2 && split(name).1 == "weight";
        match search.weight(name, codes, own)? {
            Some(weight) => found.push(weight),
            None if uses_inverse_scales && is_float8_matrix => {
                let scale = format!("{name}_scale_inv");
                found.push(Quantized { name, codes, scale, companions: vec![], decoding: Decoding::Missing });
            }
            None => {}
        }
    }
    Ok(found)
}

impl<'a> Search<'a> {
    /// `companions` are the parameters that are named after the weight.
    fn weight(
        &mut self,
        name: &'a str,
        codes: &'a LazyTensor,
        mut companions: Vec<&'a str>,
    ) -> Result<Option<Quantized<'a>>> {
        let (module, leaf) = split(name);
        let is_weight = match is_integer(codes.dtype()) {
            true => codes.rank() >= 1 && (has_word(leaf, CODE_WORDS) || leaf == "_data"),
            false => codes.rank() >= 2,
        };
        if is_weight && let Some(loose) = self.loose.get_mut(module) {
            companions.extend(loose.iter());
            // The first weight keeps them all. For any other, a scale and one more are enough to show the doubt.
            loose.sort_by_key(|name| !has_word(split(name).1, SCALE_WORDS));
            loose.truncate(2);
        }
        let is_scale = |other: &str| has_word(&other[module.len()..], SCALE_WORDS);
        let of_activations =
            |other: &str| other.strip_prefix(name).is_some_and(|rest| has_word(rest, ACTIVATION_WORDS));
        let decoders: Vec<&str> = companions.iter().copied().filter(|other| !of_activations(other)).collect();
        let Some(scale) = decoders.iter().find(|other| is_scale(other)) else { return Ok(None) };
        let decoding = match self.grid(name, codes, &decoders) {
            Some(grid) if !self.layers.has_own_format(self.tensors, module)? => Decoding::Known(grid),
            _ => Decoding::Unknown,
        };
        if leaf == "weight" {
            let others = INPUT_QUANTIZERS.iter().chain([&comfy::LAYER_MARKER]);
            let present = others.filter_map(|other| self.tensors.0.get_key_value(&format!("{module}{other}")));
            companions.extend(present.map(|(name, _)| name.as_str()));
        }
        Ok(Some(Quantized { name, codes, scale: (*scale).into(), companions, decoding }))
    }

    /// How to decode the weight, if `decoders` are just a scale and a zero point, with known names and shapes.
    fn grid(&self, name: &str, codes: &LazyTensor, decoders: &[&str]) -> Option<ScaleGrid> {
        let (module, leaf) = split(name);
        let zero_point_name = format!("{name}_zero_point");
        let mut others = decoders.iter().filter(|&&other| other != zero_point_name);
        let (Some(scale_name), None) = (others.next(), others.next()) else { return None };
        let (scale, scale_leaf) = (self.tensors.get(scale_name)?, &scale_name[module.len()..]);
        let is_single = scale.len() == 1;
        let is_per_row = [scale.shape().first(), codes.shape().first()] == [Some(&scale.len()); 2];
        let is_known = match (leaf, scale_leaf.strip_prefix(leaf)) {
            // Bytes with a finer grid, or under another name, may hold two codes each or be shuffled for a kernel.
            (_, suffix) if *codes.dtype() == DType::Int8 => {
                let is_wide_float = scale.dtype().kind() == DTypeKind::Float && scale.dtype().block().1 >= 2;
                leaf == "weight" && suffix == Some("_scale") && is_wide_float && (is_single || is_per_row)
            }
            _ if is_integer(codes.dtype()) => false,
            (_, Some("_scale_inv")) | ("weight", Some("_scale")) => true,
            // FBGEMM stores some stacks of experts transposed, and their scales not.
            (_, Some("_scale")) => codes.rank() <= 2 || is_single || is_per_row,
            // A vector called `scale` may as well be a learned gain.
            ("weight", None) if scale_leaf == "scale" => is_single || scale.rank() >= 2,
            ("weight", None) => matches!(scale_leaf, "scale_weight" | "qscale_weight"),
            _ => false,
        };
        let scale = match scale.dtype() {
            _ if !is_known => return None,
            // MXFP8's exponents, from writers that lack their dtype.
            DType::UInt8 => scale.reinterpret(DType::Float8E8M0Fnu).ok()?,
            dtype if dtype.kind() == DTypeKind::Float => scale.clone(),
            _ => return None,
        };
        let block = block_shape(codes.shape(), scale.shape())?;
        let shape: Vec<usize> =
            codes.shape().iter().zip(&block).map(|(len, &block)| len.div_ceil(block).max(1)).collect();
        let zero_points = match self.tensors.get(&zero_point_name) {
            Some(points) => Some(points.reshape(&shape).ok()?),
            None => None,
        };
        Some(ScaleGrid { scales: scale.reshape(&shape).ok()?, zero_points, block })
    }
}
