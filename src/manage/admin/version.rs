//! Keeps a form from saving over a change that was made after it was opened.
//!
//! The form carries the [`Version`] of what it showed, and is saved through [`Admin::expecting`]. An operation that
//! supports this calls [`Admin::require_unchanged`] while it holds the lock under which it makes the change.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Admin, Error, Result};

/// A hash of the settings of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(u64);

impl Version {
    /// The version of something that does not exist.
    pub const ABSENT: Self = Self(0);

    /// `settings` is everything that the form can overwrite, and no statistic.
    pub fn of(settings: &impl Serialize) -> Self {
        Self(xxh3_64(&serde_json::to_vec(settings).unwrap_or_default()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| Error::invalid("The form does not say what it showed."))
    }
}

impl Admin {
    /// Makes a change fail unless its object still has `version`.
    #[must_use]
    pub fn expecting(&self, version: Version) -> Self {
        Self { expected: Some(version), ..self.clone() }
    }

    /// `noun` is the kind of object, and `current` is `None` if it does not exist. Passes if no version is expected.
    pub(super) fn require_unchanged(&self, noun: &str, current: Option<Version>) -> Result<()> {
        let reason = match (self.expected, current) {
            (None, _) | (Some(Version::ABSENT), None) => return Ok(()),
            (expected, current) if expected == current => return Ok(()),
            (Some(Version::ABSENT), _) => format!("This {noun} exists already, so nothing was saved."),
            (_, None) => format!("This {noun} was deleted after you opened the form, so nothing was saved."),
            _ => format!(
                "This {noun} was changed after you opened the form, so nothing was saved. \
                 Cancel, and open the form again to see the current values."
            ),
        };
        Err(Error::Invalid(reason))
    }
}
