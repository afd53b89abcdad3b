//! Rows of integers: finding, uniting and ordering them.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};

/// A row-major matrix. One without columns has no rows.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub(super) values: &'a [i32],
    pub(super) width: usize,
}

impl<'a> Rows<'a> {
    pub(super) fn at(self, row: usize) -> &'a [i32] {
        &self.values[row * self.width..][..self.width]
    }

    pub(super) fn iter(self) -> std::slice::ChunksExact<'a, i32> {
        self.values.chunks_exact(self.width.max(1))
    }

    /// Whether each row is greater than the one before, which also proves them distinct.
    pub(super) fn is_ascending(self) -> bool {
        self.iter().is_sorted_by(|a, b| a < b)
    }

    pub(super) fn gather(self, rows: &[usize]) -> Vec<i32> {
        let mut values = Vec::with_capacity(rows.len() * self.width);
        rows.iter().for_each(|&row| values.extend_from_slice(self.at(row)));
        values
    }

    /// The numbers of the rows, which are distinct, in lexicographic order.
    pub(super) fn order(self, descending: bool) -> Vec<usize> {
        // The first columns, packed into one number, decide most comparisons without a look at the rows.
        let packed = |row: &[i32]| row.iter().take(4).fold(0u128, |key, &n| key << 32 | u128::from(n as u32 ^ 1 << 31));
        let mut keyed: Vec<(u128, usize)> = self.iter().map(packed).zip(0..).collect();
        keyed.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| self.at(a.1).cmp(self.at(b.1))));
        if descending {
            keyed.reverse();
        }
        keyed.into_iter().map(|(_, row)| row).collect()
    }
}

/// A hash table over rows that lie elsewhere. Its seed is random, so a file cannot choose rows that collide.
pub(super) struct RowIndex {
    table: HashTable<usize>,
    hasher: DefaultHashBuilder,
}

impl RowIndex {
    pub(super) fn with_capacity(rows: usize) -> Self {
        Self { table: HashTable::with_capacity(rows), hasher: DefaultHashBuilder::default() }
    }

    pub(super) fn find(&self, rows: Rows<'_>, row: &[i32]) -> Option<usize> {
        self.table.find(self.hasher.hash_one(row), |&at| rows.at(at).iter().eq(row)).copied()
    }

    /// The number of the row that equals `row`. If there is none, `row` is noted as the next of `rows`.
    pub(super) fn find_or_add(&mut self, rows: Rows<'_>, row: &[i32]) -> Option<usize> {
        let (next, hasher) = (self.table.len(), &self.hasher);
        let is_same = |&at: &usize| rows.at(at).iter().eq(row);
        match self.table.entry(hasher.hash_one(row), is_same, |&at| hasher.hash_one(rows.at(at))) {
            Entry::Occupied(known) => Some(*known.get()),
            Entry::Vacant(place) => {
                place.insert(next);
                None
            }
        }
    }
}

/// Distinct rows, in the order in which they were first seen.
pub(super) struct RowSet {
    pub(super) values: Vec<i32>,
    width: usize,
    index: RowIndex,
}

impl RowSet {
    pub(super) fn new(width: usize, capacity: usize) -> Self {
        Self { values: Vec::with_capacity(width * capacity), width, index: RowIndex::with_capacity(capacity) }
    }

    /// The number of `row`, which is added if it is new.
    pub(super) fn insert(&mut self, row: &[i32]) -> usize {
        let next = self.index.table.len();
        self.index.find_or_add(Rows { values: &self.values, width: self.width }, row).unwrap_or_else(|| {
            self.values.extend_from_slice(row);
            next
        })
    }

    /// The rows in ascending order; `numbers` of rows are changed to match.
    pub(super) fn into_sorted<'a>(self, numbers: impl Iterator<Item = &'a mut usize>) -> Vec<i32> {
        let rows = Rows { values: &self.values, width: self.width };
        if rows.is_ascending() {
            return self.values;
        }
        let order = rows.order(false);
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &row)| places[row] = place);
        numbers.for_each(|number| *number = places[*number]);
        rows.gather(&order)
    }
}
