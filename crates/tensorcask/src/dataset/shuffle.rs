//! Seeded order. The generator is our own, since a saved position must mean the same after any upgrade.

fn mix(bits: u64) -> u64 {
    let mixed = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

/// SplitMix64.
#[derive(Clone, Debug)]
pub(super) struct Rng(u64);

impl Rng {
    pub(super) fn new(seeds: &[u64]) -> Self {
        seeds.iter().fold(Self(0), |mut rng, seed| Self(rng.next() ^ seed))
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        mix(self.0)
    }

    pub(super) fn below(&mut self, end: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(end)) >> 64) as u64
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.below(last as u64 + 1) as usize));
    }
}

/// A shuffled order of the numbers below `len` that takes no memory, so that a reader can start at any position.
/// The same seeds give the same order on every machine and in every version.
///
/// ```
/// use tensorcask::dataset::Permutation;
///
/// let (seed, epoch) = (7, 0);
/// let order = Permutation::new(1000, &[seed, epoch]);
/// let mut rows: Vec<u64> = (0..1000).filter_map(|position| order.get(position)).collect();
/// assert!(!rows.is_sorted() && order.get(1000).is_none());
/// rows.sort();
/// assert!(rows.into_iter().eq(0..1000));
/// ```
#[derive(Clone, Debug)]
pub struct Permutation {
    len: u64,
    bits: u32,
    keys: [u64; 6],
}

impl Permutation {
    /// The order that `seeds` decide.
    pub fn new(len: u64, seeds: &[u64]) -> Self {
        let mut rng = Rng::new(seeds);
        // With fewer bits, the rounds mix poorly.
        let bits = (u64::BITS - len.saturating_sub(1).leading_zeros()).max(8);
        Self { len, bits, keys: std::array::from_fn(|_| rng.next()) }
    }

    /// The number at `position`, unless that lies past the end.
    pub fn get(&self, position: u64) -> Option<u64> {
        let mut number = (position < self.len).then(|| self.scramble(position))?;
        while number >= self.len {
            number = self.scramble(number);
        }
        Some(number)
    }

    /// A Feistel network, which permutes all numbers of `bits` bits.
    fn scramble(&self, number: u64) -> u64 {
        let (low_bits, high_bits) = (self.bits / 2, self.bits.div_ceil(2));
        let (mut low, mut high) = (number & ((1 << low_bits) - 1), number >> low_bits);
        for keys in self.keys.chunks_exact(2) {
            high ^= mix(low ^ keys[0]) >> (u64::BITS - high_bits);
            low ^= mix(high ^ keys[1]) >> (u64::BITS - low_bits);
        }
        high << low_bits | low
    }
}

/// Holds some items of a stream, and returns a random one of them. Which one does not depend on the items.
pub(super) struct Mixer<T> {
    pub(super) held: Vec<T>,
    size: usize,
    rng: Rng,
}

impl<T> Mixer<T> {
    pub(super) fn new(size: usize, rng: Rng) -> Self {
        Self { held: Vec::new(), size: size.max(1), rng }
    }

    pub(super) fn has_room(&self) -> bool {
        self.held.len() < self.size
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let at = self.rng.below(self.held.len() as u64) as usize;
        (!self.held.is_empty()).then(|| self.held.swap_remove(at))
    }

    /// A mixer that goes on as this one would, with other items in the same places.
    pub(super) fn with<U>(&self, held: Vec<U>) -> Mixer<U> {
        Mixer { held, size: self.size, rng: self.rng.clone() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn is_splitmix64() {
        let mut rng = super::Rng(0);
        assert_eq!([rng.next(), rng.next()], [0xE220_A839_7B1D_CDAF, 0x6E78_9E6A_A1B9_65F4]);
    }
}
