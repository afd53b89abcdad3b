//! The Fletcher-32 checksum as HDF5 has it.

use super::simd::reduced;

const MODULUS: u64 = 65535;
const LANES: usize = 16;
/// The sums of a lane fit 32 bits for so many words.
const ROUNDS: usize = 256;

/// Sums big-endian 16-bit words; an odd last byte is the high half of one.
pub(crate) fn fletcher32(bytes: &[u8]) -> u32 {
    let (rows, rest) = bytes.as_chunks::<{ 2 * LANES }>();
    let (mut sum, mut sum_of_sums) = (0, 0);
    // A multiple of the modulus is written as the modulus, unless it is zero.
    let fold = |number: u64| if number == 0 { 0 } else { (number - 1) % MODULUS + 1 };
    for rows in rows.chunks(ROUNDS) {
        let (sums, sums_of_sums) = sum_lanes(rows);
        sum_of_sums += sum * (rows.len() * LANES) as u64;
        for lane in 0..LANES {
            sum += u64::from(sums[lane]);
            sum_of_sums += LANES as u64 * u64::from(sums_of_sums[lane]) - lane as u64 * u64::from(sums[lane]);
        }
        (sum, sum_of_sums) = (fold(sum), fold(sum_of_sums));
    }
    for word in rest.chunks(2) {
        sum += u64::from(u16::from_be_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
        sum_of_sums += sum;
    }
    (fold(sum_of_sums) << 16 | fold(sum)) as u32
}

fn sum_lanes(rows: &[[u8; 2 * LANES]]) -> ([u32; LANES], [u32; LANES]) {
    reduced(
        #[inline(always)]
        || {
            let (mut sums, mut sums_of_sums) = ([0; LANES], [0; LANES]);
            for row in rows {
                for (lane, word) in row.as_chunks().0.iter().enumerate() {
                    sums[lane] += u32::from(u16::from_be_bytes(*word));
                    sums_of_sums[lane] += sums[lane];
                }
            }
            (sums, sums_of_sums)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In ones' complement arithmetic, a word at a time.
    fn by_definition(bytes: &[u8]) -> u32 {
        let add = |a: u32, b: u32| (a + b) % 65536 + (a + b) / 65536;
        let (mut sum, mut sum_of_sums) = (0, 0);
        for word in bytes.chunks(2) {
            sum = add(sum, u32::from(word[0]) << 8 | word.get(1).map_or(0, |&low| low.into()));
            sum_of_sums = add(sum_of_sums, sum);
        }
        sum_of_sums << 16 | sum
    }

    #[test]
    fn matches_the_definition() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in [0, 1, 2, 31, 32, 33, 8191, 8192, 8193, 50_001] {
            for bytes in [vec![0; len], vec![255; len], (0..len).map(|_| rng.u8(..)).collect()] {
                assert_eq!(fletcher32(&bytes), by_definition(&bytes), "{len} bytes");
            }
        }
    }
}
