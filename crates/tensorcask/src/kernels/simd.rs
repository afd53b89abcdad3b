//! The choice of vector instructions at run time.
//!
//! Most kernels are branch-free loops that the compiler vectorises. On x86-64 each is compiled twice: for the
//! baseline and for AVX2, and reductions for AVX-512 too. Other targets have their vectors in the baseline.
#![allow(unsafe_code)]

#[cfg(test)]
thread_local! {
    /// Lets a test reach the code for narrower vectors than its CPU has.
    static MAX_BITS: std::cell::Cell<u32> = const { std::cell::Cell::new(512) };
}

/// Runs `test` with the instructions for each width of vectors that this CPU has.
#[cfg(test)]
pub(super) fn at_each_level(mut test: impl FnMut()) {
    let widths: &[u32] = if cfg!(target_arch = "x86_64") { &[128, 256, 512] } else { &[128] };
    for &bits in widths {
        MAX_BITS.set(bits);
        test();
    }
}

/// Whether the CPU has both AVX2 and F16C.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(super) fn has_avx2() -> bool {
    #[cfg(test)]
    if MAX_BITS.get() < 256 {
        return false;
    }
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn has_avx512() -> bool {
    #[cfg(test)]
    if MAX_BITS.get() < 512 {
        return false;
    }
    is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512dq") && is_x86_feature_detected!("avx512vl")
}

/// Runs `kernel` with AVX2 where there is that. Only code that is inlined into it gains, so mark the closure
/// `#[inline(always)]`. The slices are arguments so that the compiler knows that they do not overlap.
#[inline(always)]
pub(super) fn vectorized(src: &[u8], dst: &mut [u8], kernel: impl FnOnce(&[u8], &mut [u8])) {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,f16c")]
        fn with_avx2(src: &[u8], dst: &mut [u8], kernel: impl FnOnce(&[u8], &mut [u8])) {
            kernel(src, dst)
        }
        // SAFETY: the CPU has both features.
        return unsafe { with_avx2(src, dst, kernel) };
    }
    kernel(src, dst)
}

/// As [`vectorized`], for a kernel that gives its result instead of writing it. Arithmetic bounds those, not
/// memory, so they gain from AVX-512.
#[inline(always)]
pub(super) fn reduced<T>(kernel: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx512() {
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
        fn with_avx512<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        // SAFETY: the CPU has these features.
        return unsafe { with_avx512(kernel) };
    }
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        // SAFETY: the CPU has the feature.
        return unsafe { with_avx2(kernel) };
    }
    kernel()
}

/// As [`vectorized`], for a kernel that also shifts by amounts that it has computed.
#[cfg(feature = "zstd")]
#[inline(always)]
pub(super) fn with_bit_instructions<T>(kernel: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn with_bmi<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        // SAFETY: the CPU has these features.
        return unsafe { with_bmi(kernel) };
    }
    kernel()
}

/// Fills `dst` with `convert` of each value in `src`.
#[inline(always)]
pub(super) fn map<S: bytemuck::Pod, D: bytemuck::Pod>(src: &[u8], dst: &mut [u8], convert: impl Fn(S) -> D) {
    vectorized(
        src,
        dst,
        #[inline(always)]
        move |src, dst| {
            let count = (src.len() / size_of::<S>()).min(dst.len() / size_of::<D>());
            let (src, dst) = (src.as_ptr().cast::<S>(), dst.as_mut_ptr().cast::<D>());
            for index in 0..count {
                // SAFETY: both slices hold `count` values, and any bytes are a valid `Pod`.
                unsafe { dst.add(index).write_unaligned(convert(src.add(index).read_unaligned())) };
            }
        },
    );
}

/// Replaces the first 32-bit words of `bytes` by their running totals, which no compiler vectorises by itself.
/// Returns how many: all but the last few, or none on a CPU without the instructions.
#[inline(always)]
pub(super) fn accumulate_u32(bytes: &mut [u8]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        use std::arch::x86_64::*;

        #[target_feature(enable = "avx2")]
        fn with_avx2(vectors: &mut [[u8; 32]]) -> usize {
            let mut carry = _mm256_setzero_si256();
            for vector in vectors.iter_mut() {
                let mut sums: __m256i = bytemuck::cast(*vector);
                sums = _mm256_add_epi32(sums, _mm256_slli_si256::<4>(sums));
                sums = _mm256_add_epi32(sums, _mm256_slli_si256::<8>(sums));
                // Each half has its own totals so far. The upper one also gets the last of the lower.
                let last_of_halves = _mm256_shuffle_epi32::<0xFF>(sums);
                sums = _mm256_add_epi32(sums, _mm256_permute2x128_si256::<0x08>(last_of_halves, last_of_halves));
                *vector = bytemuck::cast(_mm256_add_epi32(sums, carry));
                carry = _mm256_add_epi32(carry, _mm256_permutevar8x32_epi32(sums, _mm256_set1_epi32(7)));
            }
            vectors.len() * 8
        }
        // SAFETY: the CPU has the feature.
        return unsafe { with_avx2(bytes.as_chunks_mut().0) };
    }
    let _ = bytes;
    0
}
