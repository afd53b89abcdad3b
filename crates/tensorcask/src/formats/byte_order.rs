//! The byte order of a file's elements.

use std::str::FromStr;

use crate::error::{Error, Result, bail};

/// The order of the bytes within each element of a file. It parses from its name in lower case.
///
/// ```
/// use tensorcask::ByteOrder;
///
/// assert_eq!("big".parse::<ByteOrder>()?, ByteOrder::Big);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ByteOrder {
    /// The least significant byte first.
    #[default]
    Little,
    /// The most significant byte first.
    Big,
    /// That of this machine, which is little. An Hpt file then says `Native`.
    Native,
}

impl FromStr for ByteOrder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match &*text.to_ascii_lowercase() {
            "little" => Self::Little,
            "big" => Self::Big,
            "native" => Self::Native,
            _ => bail!(InvalidArgument, "unknown byte order {text:?}; there are little, big and native"),
        })
    }
}
