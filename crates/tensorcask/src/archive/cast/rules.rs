//! Which of a conversion's dtypes is meant for which name.

use crate::{
    archive::patterns::Globs,
    dtype::{DType, DTypeKind},
    error::{Result, bail},
    kernels::Cast,
    tensor::cast_between,
};

const ALL: &str = "*";
const MAX_WARNINGS: usize = 5;

pub(super) struct Rule {
    glob: String,
    pub(super) dtype: DType,
    /// Whether some tensor has the dtype by it.
    pub(super) has_applied: bool,
    /// Whether it was meant for a tensor that keeps its type.
    pub(super) has_passed_over: bool,
    /// Whether it has matched a tensor that an earlier rule has taken.
    is_overruled: bool,
}

/// The first rule that matches a name counts.
pub(in crate::archive) struct DTypeRules {
    rules: Vec<Rule>,
    globs: Globs,
}

fn check(dtype: &DType) -> Result<()> {
    // Nothing is cast to these, but a file may have them already.
    let is_long = matches!(dtype, DType::LongDouble | DType::ComplexLongDouble);
    if dtype.kind() == DTypeKind::Quantized {
        cast_between(&DType::Float32, dtype)?;
    } else if Cast::between(&DType::Float32, dtype).is_none() && !is_long {
        bail!(
            Unsupported,
            "there is no cast to {dtype}; a dtype for a whole file is a float, complex, integer or bool type"
        );
    }
    Ok(())
}

impl Rule {
    pub(super) fn is_for_all(&self) -> bool {
        self.glob == ALL
    }

    fn warning(&self) -> Option<String> {
        let Self { glob, dtype, .. } = self;
        let tensor = if self.is_for_all() { "tensor".into() } else { format!("tensor that matches {glob:?}") };
        Some(match dtype.kind() {
            _ if self.has_applied => return None,
            DTypeKind::Quantized if self.has_passed_over => format!(
                "no {tensor} was quantized to {dtype}: that takes floats of two or more axes, with rows of a multiple \
                 of {}",
                dtype.block().0
            ),
            _ if self.has_passed_over => format!(
                "no {tensor} was cast to {dtype}: integers, counters and scales keep their type, and complex tensors \
                 stay complex; cast such a tensor by itself, with astype"
            ),
            _ if self.is_overruled && !self.is_for_all() => {
                format!(
                    "no {tensor} was cast to {dtype}: the first pattern that matches counts, so put this one earlier"
                )
            }
            _ => return None,
        })
    }
}

impl DTypeRules {
    /// `rest` is for the names that no glob matches.
    pub(in crate::archive) fn new(by_glob: &[(String, DType)], rest: Option<&DType>) -> Result<Self> {
        let mut rules = Vec::new();
        for (glob, dtype) in by_glob.iter().cloned().chain(rest.map(|dtype| (ALL.into(), dtype.clone()))) {
            check(&dtype)?;
            rules.push(Rule { glob, dtype, has_applied: false, has_passed_over: false, is_overruled: false });
        }
        Ok(Self { globs: Globs::new(rules.iter().map(|rule| &rule.glob)), rules })
    }

    /// See [`Globs::resolve`].
    pub(in crate::archive) fn resolve(&mut self, names: &[String]) -> Vec<String> {
        self.globs.resolve(names)
    }

    /// The dtype, if there is one for all names.
    pub(super) fn only_dtype(&self) -> Option<&DType> {
        self.rules.first().filter(|rule| rule.is_for_all()).map(|rule| &rule.dtype)
    }

    pub(super) fn dtype_of(&self, name: &str) -> Option<&DType> {
        self.globs.matching(name).next().map(|number| &self.rules[number].dtype)
    }

    /// As [`dtype_of`](Self::dtype_of), unless a glob names the tensor.
    pub(super) fn default_dtype_of(&self, name: &str) -> Option<&DType> {
        let rule = &self.rules[self.globs.matching(name).next()?];
        rule.is_for_all().then_some(&rule.dtype)
    }

    /// The rule for a tensor that is about to be cast.
    pub(super) fn take(&mut self, name: &str) -> Option<&mut Rule> {
        let mut matching = self.globs.matching(name);
        let first = matching.next()?;
        matching.for_each(|later| self.rules[later].is_overruled = true);
        Some(&mut self.rules[first])
    }

    /// A sentence for each of the first few rules that have had tensors and applied to none.
    pub(super) fn warnings(&self) -> Vec<String> {
        self.rules.iter().filter_map(Rule::warning).take(MAX_WARNINGS).collect()
    }
}
