//! Scalars, kept exactly.

use std::fmt;

/// An integer of up to 128 bits, signed or not, or a 64-bit float. The integer 1 differs from the float 1.0.
#[derive(Clone, Copy, PartialEq)]
pub struct Number(Repr);

#[derive(Clone, Copy, PartialEq)]
enum Repr {
    Negative(i128),
    Natural(u128),
    Float(f64),
}

impl Number {
    /// Whether this is a float, even one with a whole value.
    pub fn is_float(&self) -> bool {
        matches!(self.0, Repr::Float(_))
    }

    /// The integer as any Rust integer type that it fits in; `None` for a float.
    ///
    /// ```
    /// use tensorcask::Number;
    ///
    /// let number = Number::from(300);
    /// assert_eq!((number.as_int::<u16>(), number.as_int::<u8>()), (Some(300), None));
    /// assert_eq!((number.is_float(), number.as_f64()), (false, 300.0));
    /// ```
    pub fn as_int<T: TryFrom<i128> + TryFrom<u128>>(&self) -> Option<T> {
        match self.0 {
            Repr::Negative(value) => value.try_into().ok(),
            Repr::Natural(value) => value.try_into().ok(),
            Repr::Float(_) => None,
        }
    }

    /// The nearest `f64`.
    pub fn as_f64(&self) -> f64 {
        match self.0 {
            Repr::Negative(value) => value as f64,
            Repr::Natural(value) => value as f64,
            Repr::Float(value) => value,
        }
    }
}

impl From<i128> for Number {
    fn from(value: i128) -> Self {
        Self(u128::try_from(value).map_or(Repr::Negative(value), Repr::Natural))
    }
}

impl From<u128> for Number {
    fn from(value: u128) -> Self {
        Self(Repr::Natural(value))
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self(Repr::Float(value))
    }
}

macro_rules! number_from {
    ($wide:ty: $($narrow:ty),*) => {$(
        impl From<$narrow> for Number {
            fn from(value: $narrow) -> Self {
                Self::from(value as $wide)
            }
        }
    )*};
}

number_from!(i128: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
number_from!(f64: f32);

/// As C's `%g`.
fn rounded(value: f64, digits: usize) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text.to_owned() }
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific };
    match exponent.parse::<i64>() {
        Ok(power) if (-4..digits.max(6) as i64).contains(&power) => {
            trimmed(&format!("{value:.*}", (digits as i64 - 1 - power).max(0) as usize))
        }
        _ => format!("{}e{exponent}", trimmed(mantissa)),
    }
}

/// A precision rounds a float to so many significant digits; integers are always exact.
///
/// ```
/// let text = [0.0123456, 1.5e-7, 2.0].map(|float| format!("{:.3}", tensorcask::Number::from(float)));
/// assert_eq!(text, ["0.0123", "1.5e-7", "2"]);
/// ```
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Repr::Float(value) if let Some(digits) = f.precision() => {
                f.pad_integral(value >= 0.0 || value.is_nan(), "", &rounded(value.abs(), digits.clamp(1, 17)))
            }
            Repr::Negative(value) => value.fmt(f),
            Repr::Natural(value) => value.fmt(f),
            Repr::Float(value) => fmt::Debug::fmt(&value, f),
        }
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
