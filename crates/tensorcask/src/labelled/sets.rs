//! Labels as sets of rows: selection, union, intersection and difference.

use super::{Labels, rows::RowSet};
use crate::error::{Result, bail};

/// For each row of an input, its number in the result, if it is there.
type Mapping = Vec<Option<usize>>;

fn mapping_of(kept: impl Iterator<Item = usize>, len: usize) -> Mapping {
    let mut mapping = vec![None; len];
    kept.enumerate().for_each(|(place, row)| mapping[row] = Some(place));
    mapping
}

/// ```
/// use tensorcask::Labels;
///
/// let (a, b) = (Labels::range("n", 3)?, Labels::from_rows(["n"], [[2], [5]])?);
/// assert_eq!(a.select(&b)?, [2]);
/// assert_eq!(a.union(&b)?.values(), [0, 1, 2, 5]);
/// assert_eq!(a.intersection(&b)?.values(), [2]);
/// assert_eq!(a.difference(&b)?.values(), [0, 1]);
///
/// assert_eq!(a.union_and_mapping(&b)?.2, [2, 3]);
/// assert_eq!(a.intersection_and_mapping(&b)?.1, [None, None, Some(0)]);
/// assert_eq!(a.difference_and_mapping(&b)?.1, [Some(0), Some(1), None]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Labels {
    /// The numbers of the rows that match a row of `selection`, whose columns must be among these.
    ///
    /// If it has the same names in the same order, the numbers follow its rows; otherwise they ascend.
    /// A selection without columns matches every row.
    ///
    /// # Errors
    ///
    /// Fails if `selection` has a column that these lack.
    pub fn select(&self, selection: &Self) -> Result<Vec<usize>> {
        if selection.names().is_empty() {
            return Ok((0..self.len()).collect());
        } else if selection.names() == self.names() {
            return Ok(selection.rows().filter_map(self.finder()).collect());
        }
        let columns: Vec<usize> =
            selection.names().iter().map(|name| self.column_number(name)).collect::<Result<_>>()?;
        let (find, mut part) = (selection.finder(), vec![0; columns.len()]);
        let matches = |(at, row): (usize, &[i32])| {
            part.iter_mut().zip(&columns).for_each(|(value, &column)| *value = row[column]);
            find(&part).map(|_| at)
        };
        Ok(self.rows().enumerate().filter_map(matches).collect())
    }

    fn check_same_names(&self, other: &Self, operation: &str) -> Result<()> {
        let (ours, theirs) = (self.names(), other.names());
        if ours != theirs {
            bail!(InvalidArgument, "{operation} needs the same columns in the same order, not {ours:?} and {theirs:?}");
        }
        Ok(())
    }

    /// These rows, then those of `other` that are new.
    ///
    /// # Errors
    ///
    /// Fails if the two have other column names.
    pub fn union(&self, other: &Self) -> Result<Self> {
        Ok(self.union_and_mapping(other)?.0)
    }

    /// The [`union`](Self::union), and the number in it of each row of `self` and of `other`.
    ///
    /// # Errors
    ///
    /// Fails if the two have other column names.
    pub fn union_and_mapping(&self, other: &Self) -> Result<(Self, Vec<usize>, Vec<usize>)> {
        self.check_same_names(other, "a union")?;
        let mut all = RowSet::new(self.names().len(), self.len() + other.len());
        let [first, second] = [self, other].map(|labels| labels.rows().map(|row| all.insert(row)).collect());
        Ok((Self::of_distinct(self.names().to_vec(), all.values)?, first, second))
    }

    /// The rows that both have, in the order of the one with fewer rows, or of `self` if they have as many.
    ///
    /// # Errors
    ///
    /// Fails if the two have other column names.
    pub fn intersection(&self, other: &Self) -> Result<Self> {
        Ok(self.intersection_and_mapping(other)?.0)
    }

    /// The [`intersection`](Self::intersection), and the number in it of each row of `self` and of `other`.
    ///
    /// # Errors
    ///
    /// Fails if the two have other column names.
    pub fn intersection_and_mapping(&self, other: &Self) -> Result<(Self, Mapping, Mapping)> {
        self.check_same_names(other, "an intersection")?;
        if other.len() < self.len() {
            return other.intersection_and_mapping(self).map(|(common, second, first)| (common, first, second));
        }
        let find = other.finder();
        let (ours, theirs): (Vec<_>, Vec<_>) =
            self.rows().enumerate().filter_map(|(at, row)| Some((at, find(row)?))).unzip();
        let common = self.take(&ours)?;
        Ok((common, mapping_of(ours.into_iter(), self.len()), mapping_of(theirs.into_iter(), other.len())))
    }

    /// The rows that `other` lacks, in their order.
    ///
    /// # Errors
    ///
    /// Fails if the two have other column names.
    pub fn difference(&self, other: &Self) -> Result<Self> {
        Ok(self.difference_and_mapping(other)?.0)
    }

    /// The [`difference`](Self::difference), and the number in it of each row of `self`.
    ///
    /// # Errors
    ///
    /// Fails if the two have other column names.
    pub fn difference_and_mapping(&self, other: &Self) -> Result<(Self, Mapping)> {
        self.check_same_names(other, "a difference")?;
        let find = other.finder();
        let kept: Vec<usize> =
            self.rows().enumerate().filter(|(_, row)| find(row).is_none()).map(|(at, _)| at).collect();
        Ok((self.take(&kept)?, mapping_of(kept.into_iter(), self.len())))
    }
}
