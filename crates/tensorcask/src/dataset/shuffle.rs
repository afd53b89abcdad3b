//! Seeded order. The generator is our own, since a saved position must mean the same after any upgrade.

/// SplitMix64.
#[derive(Clone, Debug)]
pub(super) struct Rng(u64);

impl Rng {
    pub(super) fn new(seeds: &[u64]) -> Self {
        seeds.iter().fold(Self(0), |mut rng, seed| Self(rng.next() ^ seed))
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub(super) fn below(&mut self, end: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(end)) >> 64) as u64
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.below(last as u64 + 1) as usize));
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
