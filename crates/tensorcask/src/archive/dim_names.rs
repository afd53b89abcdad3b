//! The dimension names that a user gives for a write.

use std::{collections::HashMap, str::FromStr};

use super::{WriteOptions, patterns::Globs};
use crate::{
    error::{Error, Result, bail, err},
    formats::TIME,
    sparse::SparseTensor,
    tree::{Map, Value},
};

/// The names to write the axes of some tensors with. See [`WriteOptions::dim_names`].
///
/// It parses from `time,x` or `none`, perhaps after `NAME=`.
///
/// ```
/// use tensorcask::DimNames;
///
/// assert_eq!("t=time,x".parse::<DimNames>()?, DimNames::from(["time", "x"]).named("t"));
/// assert_eq!("none".parse::<DimNames>()?, DimNames::none());
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct DimNames {
    glob: Option<String>,
    names: Option<Vec<String>>,
}

impl DimNames {
    /// No names: tensors lose those that they have.
    pub fn none() -> Self {
        Self { glob: None, names: None }
    }

    /// Only for the tensors that match this glob, by their name or by that of a container above them.
    pub fn named(self, glob: impl Into<String>) -> Self {
        Self { glob: Some(glob.into()), ..self }
    }

    fn fits(&self, rank: usize) -> bool {
        self.names.as_ref().is_none_or(|names| names.len() == rank)
    }

    /// A name for each axis.
    fn for_rank(&self, rank: usize) -> Vec<String> {
        self.names.clone().unwrap_or_else(|| vec![String::new(); rank])
    }
}

/// For the tensors of that rank. An empty name stands for none.
impl<S: Into<String>> From<Vec<S>> for DimNames {
    fn from(names: Vec<S>) -> Self {
        Self { glob: None, names: Some(names.into_iter().map(Into::into).collect()) }
    }
}

/// For the tensors of that rank. An empty name stands for none.
impl<S: Into<String>, const RANK: usize> From<[S; RANK]> for DimNames {
    fn from(names: [S; RANK]) -> Self {
        Self::from(Vec::from(names))
    }
}

impl FromStr for DimNames {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (glob, names) = text.rsplit_once('=').map_or((None, text), |(glob, names)| (Some(glob.into()), names));
        let names = (names.trim() != "none").then(|| names.split(',').map(|name| name.trim().into()).collect());
        Ok(Self { glob, names })
    }
}

/// The name of each axis of a dense or a sparse tensor, which is empty where it has none.
fn names_of(value: &Value) -> Option<Vec<String>> {
    let spelled = |names: Option<&[String]>, rank| names.map_or_else(|| vec![String::new(); rank], Vec::from);
    match SparseTensor::if_sparse(value) {
        Some(sparse) => sparse.ok().map(|sparse| spelled(sparse.dim_names(), sparse.shape().len())),
        None => value.as_tensor().map(|tensor| spelled(tensor.dim_names(), tensor.rank())),
    }
}

fn set_names(value: &mut Value, names: Vec<String>) -> Result<()> {
    *value = match value.as_tensor() {
        Some(tensor) => tensor.clone().with_dim_names(names)?.into(),
        None => SparseTensor::from_value(value)?.with_dim_names(names)?.into(),
    };
    Ok(())
}

/// All that a user has asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct DimNameRules {
    rules: Vec<DimNames>,
    /// Whether more tensors are to follow, so that a rule need not fit one yet.
    is_for_part: bool,
}

/// The rules as they apply to one step of a time series.
#[derive(Default)]
pub(super) struct StepNames {
    /// Those that leave out the new axis.
    pub(super) of_step: DimNameRules,
    /// By the name of a series, what one of the others calls its axes after the first.
    pub(super) of_series: HashMap<String, Vec<String>>,
    /// What those call the first.
    pub(super) dimension: Option<String>,
}

impl DimNameRules {
    pub(super) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    fn globs(&self, root: &Value, stem: &str) -> Globs {
        let mut globs = Globs::new(self.rules.iter().map(|rule| rule.glob.as_deref().unwrap_or("*")));
        globs.resolve(&Vec::from_iter(root.leaves(stem).into_iter().map(|(name, _)| name)));
        globs
    }

    fn first_of(&self, numbers: impl IntoIterator<Item = usize>) -> Option<usize> {
        numbers.into_iter().min_by_key(|&number| (self.rules[number].glob.is_none(), number))
    }

    /// `stacked` has the rank of each tensor of `step` that gets a new axis, which is so far called `dimension`.
    /// A rule that fits both with and without that axis includes it only if it starts with a known name for it.
    pub(super) fn for_step(&self, step: &Value, stacked: &[(String, usize)], dimension: &str) -> Result<StepNames> {
        let mut all = self.clone();
        if !step.is_container() {
            // A lone tensor has yet to get its name.
            all.rules.iter_mut().for_each(|rule| rule.glob = None);
        }
        let (rules, globs) = (&all.rules, all.globs(step, ""));
        let (mut fits_step, mut fits_series) = (vec![false; rules.len()], vec![false; rules.len()]);
        for (name, value) in step.leaves("") {
            let Some(own) = names_of(value) else { continue };
            globs.matching(&name).for_each(|number| fits_step[number] |= rules[number].fits(own.len()));
        }
        for (name, rank) in stacked {
            globs.matching(name).for_each(|number| fits_series[number] |= rules[number].fits(rank + 1));
        }
        let first_name = |number: usize| Some(rules[number].names.as_ref()?.first()?.as_str());
        let mut known = vec![TIME, dimension];
        known.extend(
            (0..rules.len()).filter(|&number| fits_series[number] && !fits_step[number]).filter_map(first_name),
        );
        let has_new_axis =
            |number: usize| fits_series[number] && first_name(number).is_some_and(|it| known.contains(&it));

        let mut names = StepNames::default();
        for (number, rule) in rules.iter().enumerate() {
            match first_name(number).filter(|_| has_new_axis(number)) {
                None => names.of_step.rules.push(rule.clone()),
                Some("") => {}
                Some(given) => {
                    let earlier = names.dimension.get_or_insert_with(|| given.into());
                    if earlier != given {
                        bail!(InvalidArgument, "the steps are given two names for one axis, {earlier:?} and {given:?}");
                    }
                }
            }
        }
        for (name, rank) in stacked {
            let fitting = globs.matching(name).filter(|&it| rules[it].fits(rank + usize::from(has_new_axis(it))));
            if let Some(number) = all.first_of(fitting).filter(|&number| has_new_axis(number)) {
                names.of_series.insert(name.clone(), rules[number].for_rank(rank + 1).split_off(1));
            }
        }
        Ok(names)
    }

    pub(super) fn for_part(&self) -> Self {
        Self { is_for_part: true, ..self.clone() }
    }

    /// Gives each tensor in `root` the names of the first rule that fits it, and returns the tensors that one did, with
    /// those names. A rule that fits none is an error.
    pub(super) fn apply(&self, root: &mut Value, stem: &str) -> Result<Vec<(String, Vec<String>)>> {
        let mut changed = Vec::new();
        if self.rules.is_empty() {
            return Ok(changed);
        }
        let globs = self.globs(root, stem);
        let mut is_used = vec![self.is_for_part; self.rules.len()];
        root.retain_leaves(stem, &mut |name, value| {
            let Some(rank) = names_of(value).map(|names| names.len()) else { return Ok(true) };
            let mut fitting = Vec::new();
            for number in globs.matching(name) {
                let rule = &self.rules[number];
                if rule.fits(rank) {
                    is_used[number] = true;
                    fitting.push(number);
                } else if rule.glob.as_deref() == Some(name) {
                    let names = rule.for_rank(rank);
                    return Err(
                        err!(InvalidArgument, "it has {rank} axes, so they cannot be {names:?}").in_tensor(name)
                    );
                }
            }
            if let Some(first) = self.first_of(fitting) {
                let names = self.rules[first].for_rank(rank);
                set_names(value, names.clone())?;
                changed.push((name.to_owned(), names));
            }
            Ok(true)
        })?;
        match self.rules.iter().zip(is_used).find(|(rule, is_used)| !is_used && **rule != DimNames::none()) {
            Some((rule, _)) => {
                let called = rule.glob.as_ref().map_or(String::new(), |glob| format!(" called {glob:?}"));
                let axes =
                    rule.names.as_ref().map_or(String::new(), |it| format!(" with the {} axes of {it:?}", it.len()));
                bail!(InvalidArgument, "dimension names are given, but there is no tensor{called}{axes}")
            }
            None => Ok(changed),
        }
    }
}

impl WriteOptions {
    /// Names the axes of tensors, in place of the [names that they have](crate::LazyTensor::dim_names). Call it once
    /// for each rule: names apply to the tensors of their rank, and the first rule with a glob that fits wins over
    /// those without.
    ///
    /// The write fails if a rule fits no tensor, or if the format has no place for the names. An append names only the
    /// tensors that it adds or adds to, and fails if the file has other names for them. For a
    /// [step](Self::stack), names may leave out the new axis; if they have it, they choose what it is called.
    ///
    /// ```
    /// use tensorcask::{DType, DimNames, Map, Tensor, Value, WriteOptions};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let fields = Value::from(Map::from_iter([("t", Tensor::zeros(DType::Float32, &[4, 3])?)]));
    /// WriteOptions::new().dim_names(DimNames::from(["time", "x"]).named("t")).save("run.cask", &fields)?;
    ///
    /// let file = tensorcask::open("run.cask")?;
    /// assert!(file.format().has_dim_names());
    /// assert_eq!(file.tensor("t")?.dim_names().unwrap(), ["time", "x"]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn dim_names(mut self, names: impl Into<DimNames>) -> Self {
        self.dim_names.rules.push(names.into());
        self
    }

    /// Names the axes of what is appended, and of the tensors in `old` that it extends.
    pub(super) fn name_appended_axes(&self, old: &mut Map, new: &mut Map, replaced: &Globs) -> Result<()> {
        // A step has got its names as it was stacked.
        if self.dim_names.is_empty() || self.stack {
            return Ok(());
        }
        let mut trees = [std::mem::take(old), std::mem::take(new)].map(Value::Map);
        for (name, names) in self.dim_names.apply(&mut trees[1], "")? {
            let Some(known) = trees[0].get_mut(&name).filter(|_| !replaced.matches(&name)) else { continue };
            let Some(own) = names_of(known).filter(|own| own.len() == names.len() && *own != names) else { continue };
            if own.iter().zip(&names).any(|(own, given)| !own.is_empty() && own != given) {
                let error = err!(InvalidArgument, "its axes are {own:?}, not {names:?}; convert it to rename them");
                return Err(error.in_tensor(&name));
            }
            set_names(known, names)?;
        }
        [*old, *new] = trees.map(|tree| tree.into_map(""));
        Ok(())
    }
}
