//! Cheap guesses at how bytes will compress. They use integers alone, so every machine makes the same choices.

use std::ops::Range;

/// Entropies are counted in these parts of a bit.
pub(super) const BIT: u32 = 256;

const RUNS: usize = 32;
const RUN: usize = 32;
/// The most items that a sample has.
pub(super) const SAMPLE: usize = RUNS * RUN;

/// Runs of neighbours, spread evenly over `count` items; all of the items if they are few.
pub(super) fn sample(count: usize) -> impl Iterator<Item = Range<usize>> {
    let step = (count / RUNS).max(RUN);
    // The shift keeps the runs off the same columns of rows whose length is a power of two.
    let starts = (0..RUNS).map(move |run| run * step + run * 1_103 % (step - RUN + 1));
    starts.filter(move |&start| start < count).map(move |start| start..count.min(start + RUN))
}

/// How often each byte occurs in a sample of at most [`SAMPLE`] bytes.
#[derive(Clone)]
pub(super) struct Histogram([u16; 256]);

impl Histogram {
    pub(super) const EMPTY: Self = Self([0; 256]);

    pub(super) fn of_sample(bytes: &[u8]) -> Self {
        let mut histogram = Self::EMPTY;
        sample(bytes.len()).for_each(|run| bytes[run].iter().for_each(|&byte| histogram.add(byte)));
        histogram
    }

    pub(super) fn add(&mut self, byte: u8) {
        self.0[usize::from(byte)] += 1;
    }

    pub(super) fn distinct(&self) -> u32 {
        self.0.iter().map(|&count| u32::from(count > 0)).sum()
    }

    /// The entropy of one byte, in [`BIT`]s.
    pub(super) fn entropy(&self) -> u32 {
        let total: u32 = self.0.iter().map(|&count| u32::from(count)).sum();
        let known: u32 = self.0.iter().map(|&count| N_LOG_N[usize::from(count)]).sum();
        // Miller and Madow's correction, 1 / (2 ln 2) bits a symbol: a sample looks more orderly than its source.
        let bias = self.distinct().saturating_sub(1) * (BIT * 72 / 100);
        (N_LOG_N[total as usize].saturating_sub(known) + bias) / total.max(1)
    }
}

/// `n * log2(n)` in [`BIT`]s.
static N_LOG_N: [u32; SAMPLE + 1] = {
    let mut table = [0; SAMPLE + 1];
    let mut n = 1;
    while n <= SAMPLE {
        // Each squaring of the mantissa gives one more binary digit of its logarithm.
        let mut log = n.ilog2() as u64;
        let mut mantissa = (n as u64) << (30 - log);
        let mut digits = 0;
        while digits < 16 {
            mantissa = (mantissa * mantissa) >> 30;
            let digit = mantissa >> 31;
            (log, mantissa, digits) = (log * 2 + digit, mantissa >> digit, digits + 1);
        }
        table[n] = ((n as u64 * log * BIT as u64) >> 16) as u32;
        n += 1;
    }
    table
};

/// Whether a stretch of 16 words seems to occur twice among words of `width` bytes.
///
/// It compares about √n neighbouring places with every √n-th place, which between them span every distance, so it
/// finds runs and periods of any length in about 2√n steps.
pub(super) fn repeats(bytes: &[u8], width: usize) -> bool {
    const MIX: u64 = 0x9E37_79B9_7F4A_7C15;
    const SLOT_BITS: u32 = 11;
    let length = 16 * width;
    let places = (bytes.len() / width).saturating_sub(16);
    let step = (places.isqrt() | 1).min(511);
    let mut seen = [0u32; 1 << SLOT_BITS];
    // Only hashes are compared: a false alarm costs just a try.
    let mut seen_before = |place: usize| {
        let (stretch, _) = bytes[place * width..][..length].as_chunks();
        let fold = |hash: u64, eight: &[u8; 8]| hash.rotate_left(27).wrapping_add(u64::from_le_bytes(*eight));
        let hash = stretch.iter().fold(0, fold).wrapping_mul(MIX);
        let tag = (hash >> 21) as u32 | 1;
        std::mem::replace(&mut seen[(hash >> (64 - SLOT_BITS)) as usize], tag) == tag
    };
    (0..step.min(places)).any(&mut seen_before) || (step..places).step_by(step).any(seen_before)
}
