//! The block formats of ggml.

macro_rules! quantizations {
    ($($variant:ident $name:literal $elements:literal / $bytes:literal,)*) => {
        /// A block format of quantized floats, as ggml and GGUF define it.
        ///
        /// ```
        /// use tensorcask::{DType, Quantization};
        ///
        /// assert_eq!("q4_0".parse::<DType>()?, DType::Quantized(Quantization::Q4_0));
        /// # Ok::<(), tensorcask::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Quantization {
            $(#[doc = concat!("`", $name, "`: ", $elements, " elements in ", $bytes, " bytes.")] $variant,)*
        }

        impl Quantization {
            pub(crate) fn all() -> impl Iterator<Item = Self> {
                [$(Self::$variant),*].into_iter()
            }

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) fn block(self) -> (usize, usize) {
                match self { $(Self::$variant => ($elements, $bytes),)* }
            }
        }
    };
}

quantizations! {
    Q1_0 "q1_0" 128 / 18,
    Q4_0 "q4_0" 32 / 18,
    Q4_1 "q4_1" 32 / 20,
    Q5_0 "q5_0" 32 / 22,
    Q5_1 "q5_1" 32 / 24,
    Q8_0 "q8_0" 32 / 34,
    Q8_1 "q8_1" 32 / 36,
    Q2K "q2_k" 256 / 84,
    Q3K "q3_k" 256 / 110,
    Q4K "q4_k" 256 / 144,
    Q5K "q5_k" 256 / 176,
    Q6K "q6_k" 256 / 210,
    Q8K "q8_k" 256 / 292,
    Iq1S "iq1_s" 256 / 50,
    Iq1M "iq1_m" 256 / 56,
    Iq2Xxs "iq2_xxs" 256 / 66,
    Iq2Xs "iq2_xs" 256 / 74,
    Iq2S "iq2_s" 256 / 82,
    Iq3Xxs "iq3_xxs" 256 / 98,
    Iq3S "iq3_s" 256 / 110,
    Iq4Nl "iq4_nl" 32 / 18,
    Iq4Xs "iq4_xs" 256 / 136,
    Tq1_0 "tq1_0" 256 / 54,
    Tq2_0 "tq2_0" 256 / 66,
    Mxfp4 "mxfp4" 32 / 17,
    Nvfp4 "nvfp4" 64 / 36,
}
