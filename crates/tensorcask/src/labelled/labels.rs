//! Named columns of integers, whose rows are distinct.

use std::{collections::HashSet, fmt, sync::Arc};

use once_cell::race::OnceBox;

use super::rows::{RowIndex, Rows};
use crate::{
    dtype::DType,
    error::{Result, bail, err},
    tensor::Tensor,
};

/// A longer table is printed with only so many rows from each end.
const EDGE_ROWS: usize = 10;

/// What the entries of an axis mean: named int32 columns, and a row for each entry. No two rows are equal.
/// Labels never change, and are cheap to clone.
///
/// ```
/// use tensorcask::Labels;
///
/// let atoms = Labels::from_rows(["system", "atom"], [[0, 0], [0, 1], [1, 0]])?;
/// assert_eq!((atoms.len(), atoms.is_empty(), atoms.position(&[1, 0])?), (3, false, Some(2)));
/// assert_eq!((atoms.row(0), atoms.column("atom")?), (atoms.rows().next(), vec![0, 1, 0]));
///
/// assert_eq!(Labels::new(atoms.names(), atoms.values().to_vec())?, atoms);
/// assert_eq!(Labels::from_tensor(atoms.names(), atoms.as_tensor())?, atoms);
/// assert_eq!(Labels::single(), Labels::range("_", 1)?);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone)]
pub struct Labels(Arc<Inner>);

struct Inner {
    names: Vec<String>,
    /// Row-major int32 of shape `[count, size]`.
    matrix: Tensor,
    /// Built when a row is first looked up.
    index: OnceBox<RowIndex>,
}

fn check_names(names: &[String]) -> Result<()> {
    let is_identifier = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
    };
    let mut seen = HashSet::new();
    for (at, name) in names.iter().enumerate() {
        let is_repeated = if names.len() > 8 { !seen.insert(name) } else { names[..at].contains(name) };
        if !is_identifier(name) {
            bail!(InvalidArgument, "{name:?} is no valid column name: use ASCII letters, digits and _, no digit first");
        } else if is_repeated {
            bail!(InvalidArgument, "the column name {name:?} occurs twice");
        }
    }
    Ok(())
}

fn matrix_of(values: Vec<i32>, width: usize) -> Result<Tensor> {
    if !values.len().is_multiple_of(width) {
        bail!(InvalidArgument, "{} values do not fill rows of {width} columns", values.len());
    }
    let count = values.len() / width.max(1);
    Tensor::from_vec(values, &[count, width])
}

impl Labels {
    /// Labels from their column names and their rows, one after the other.
    ///
    /// # Errors
    ///
    /// Fails if a name is invalid or repeated, or if a row is incomplete or repeated.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>, values: Vec<i32>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let matrix = matrix_of(values, names.len())?;
        Self::from_tensor(names, &matrix)
    }

    /// Labels from their column names and their rows.
    ///
    /// # Errors
    ///
    /// Fails if a name is invalid or repeated, or if a row is incomplete or repeated.
    pub fn from_rows<const N: usize>(names: [&str; N], rows: impl IntoIterator<Item = [i32; N]>) -> Result<Self> {
        Self::new(names, rows.into_iter().flatten().collect())
    }

    /// Labels that share the memory of an int32 matrix with a column for each name.
    ///
    /// # Errors
    ///
    /// Fails if the tensor is no such matrix, a name is invalid or repeated, or a row is repeated.
    pub fn from_tensor(names: impl IntoIterator<Item = impl Into<String>>, matrix: &Tensor) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        Self::check_matrix(names.len(), matrix.dtype(), matrix.shape())?;
        let labels = Self::of_matrix(names, matrix.to_contiguous()?)?;
        let rows = labels.matrix();
        if !rows.is_ascending() {
            // The table is not kept: most Labels are never searched, and it is larger than they are.
            let mut index = RowIndex::with_capacity(labels.len());
            for (at, row) in rows.iter().enumerate() {
                if let Some(first) = index.find_or_add(rows, row) {
                    let row = labels.describe_row(at);
                    bail!(InvalidArgument, "duplicate labels: rows {first} and {at} are both {row}, but must differ");
                }
            }
        }
        Ok(labels)
    }

    pub(super) fn check_matrix(columns: usize, dtype: &DType, shape: &[usize]) -> Result<()> {
        match *shape {
            [count, 0] if columns == 0 && count > 0 => {
                bail!(InvalidArgument, "labels without columns can have no rows")
            }
            [_, width] if width == columns && *dtype == DType::Int32 => Ok(()),
            _ => bail!(
                InvalidArgument,
                "labels with {columns} names need int32 values of shape [count, {columns}], not {dtype} of shape {shape:?}"
            ),
        }
    }

    pub(super) fn of_matrix(names: Vec<String>, matrix: Tensor) -> Result<Self> {
        check_names(&names)?;
        Ok(Self(Arc::new(Inner { names, matrix, index: OnceBox::new() })))
    }

    /// For rows that are distinct by the way they were made. The names are still checked.
    pub(super) fn of_distinct(names: Vec<String>, values: Vec<i32>) -> Result<Self> {
        let matrix = matrix_of(values, names.len())?;
        Self::of_matrix(names, matrix)
    }

    /// The placeholder for an axis of one entry: the column `_`, with the row `[0]`.
    pub fn single() -> Self {
        Self::of_distinct(vec!["_".into()], vec![0]).expect("`_` is a valid name")
    }

    /// One column, which counts from 0 to just before `end`.
    ///
    /// # Errors
    ///
    /// Fails if the name is invalid, or `end` is out of range.
    pub fn range(name: impl Into<String>, end: usize) -> Result<Self> {
        let end = i32::try_from(end).map_err(|_| err!(InvalidArgument, "{end} does not fit the int32 of labels"))?;
        Self::of_distinct(vec![name.into()], (0..end).collect())
    }

    /// The names of the columns.
    pub fn names(&self) -> &[String] {
        &self.0.names
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.0.matrix.shape()[0]
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows, one after the other.
    pub fn values(&self) -> &[i32] {
        self.0.matrix.as_slice().expect("labels are row-major int32")
    }

    /// The rows as an int32 tensor of shape `[count, size]`.
    pub fn as_tensor(&self) -> &Tensor {
        &self.0.matrix
    }

    /// The row with this number.
    pub fn row(&self, at: usize) -> Option<&[i32]> {
        (at < self.len()).then(|| self.matrix().at(at))
    }

    /// The rows, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[i32]> + DoubleEndedIterator + Clone {
        self.matrix().iter()
    }

    /// The values in the column called `name`.
    ///
    /// # Errors
    ///
    /// Fails if there is no such column.
    pub fn column(&self, name: &str) -> Result<Vec<i32>> {
        let column = self.column_number(name)?;
        Ok(self.rows().map(|row| row[column]).collect())
    }

    /// The number of the row that equals `row`.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if `row` has another width.
    pub fn position(&self, row: &[i32]) -> Result<Option<usize>> {
        if row.len() != self.names().len() {
            bail!(InvalidArgument, "a row of the columns {:?} cannot have {} values", self.names(), row.len());
        }
        Ok(self.finder()(row))
    }

    pub(super) fn finder(&self) -> impl Fn(&[i32]) -> Option<usize> {
        let rows = self.matrix();
        let index = self.0.index.get_or_init(|| {
            let mut index = RowIndex::with_capacity(self.len());
            rows.iter().for_each(|row| _ = index.find_or_add(rows, row));
            Box::new(index)
        });
        move |row| index.find(rows, row)
    }

    pub(super) fn matrix(&self) -> Rows<'_> {
        Rows { values: self.values(), width: self.names().len() }
    }

    pub(super) fn column_number(&self, name: &str) -> Result<usize> {
        let found = self.names().iter().position(|known| known == name);
        found.ok_or_else(|| err!(InvalidArgument, "there is no column {name:?} among {:?}", self.names()))
    }

    /// The given rows, which are distinct and in range.
    pub(super) fn take(&self, rows: &[usize]) -> Result<Self> {
        if rows.iter().copied().eq(0..self.len()) {
            return Ok(self.clone());
        }
        Self::of_distinct(self.names().to_vec(), self.matrix().gather(rows))
    }

    /// A row as `(system=0, atom=3)`.
    pub(crate) fn describe_row(&self, at: usize) -> String {
        let pairs = self.names().iter().zip(self.matrix().at(at)).map(|(name, value)| format!("{name}={value}"));
        format!("({})", pairs.collect::<Vec<_>>().join(", "))
    }
}

/// Labels are equal if they have the same names, and the same rows in the same order.
impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.names() == other.names() && self.values() == other.values())
    }
}

impl Eq for Labels {}

/// A table with a line for each row. The middle of a long one is left out, unless the format is `{:#}`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_cut = !f.alternate() && self.len() > 2 * EDGE_ROWS + 1;
        let (head, tail) = if is_cut { (EDGE_ROWS, self.len() - EDGE_ROWS) } else { (self.len(), self.len()) };
        let cells = |row: &[i32]| row.iter().map(i32::to_string).collect::<Vec<_>>();
        let mut lines = vec![self.names().to_vec()];
        lines.extend(self.rows().take(head).map(cells));
        lines.extend(is_cut.then(|| vec!["...".to_owned(); self.names().len()]));
        lines.extend(self.rows().skip(tail).map(cells));
        let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.names().len()).map(width).collect();
        for (number, line) in lines.iter().enumerate() {
            let cells: Vec<_> = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}")).collect();
            write!(f, "{}{}", if number == 0 { "" } else { "\n" }, cells.join("  "))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Labels({:?}) {}", self.names(), self.as_tensor())
    }
}
