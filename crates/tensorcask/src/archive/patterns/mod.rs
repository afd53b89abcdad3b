//! Patterns over names. There may be as many as there are names, so none is tried on every name.
//!
//! | module | job |
//! |---|---|
//! | `globs` | chooses names |
//! | `rules` | changes names |
//! | `heads` | finds the few patterns that may match a name |
//! | `nearest` | says what a pattern that matches nothing may have meant |

mod globs;
mod heads;
mod nearest;
mod rules;

pub(crate) use globs::Globs;
pub(crate) use nearest::Unmatched;
pub(super) use nearest::nearest;
pub(super) use rules::{Rename, Renames};
