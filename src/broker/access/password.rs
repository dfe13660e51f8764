//! Password hashes in RabbitMQ's form: `salt + digest(salt + password)`, with four bytes of salt.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

const SALT: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    #[serde(rename = "rabbit_password_hashing_sha256", alias = "SHA256", alias = "sha256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512", alias = "SHA512", alias = "sha512")]
    Sha512,
    #[serde(rename = "rabbit_password_hashing_md5", alias = "MD5", alias = "md5")]
    Md5,
}

impl Hashing {
    fn salted(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        fn with<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
            [salt, &D::new().chain_update(salt).chain_update(password).finalize()].concat()
        }
        match self {
            Self::Sha256 => with::<Sha256>(salt, password),
            Self::Sha512 => with::<Sha512>(salt, password),
            Self::Md5 => with::<Md5>(salt, password),
        }
    }
}

/// The default has no password, and accepts none.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    hashing: Hashing,
    salted: Vec<u8>,
}

impl PasswordHash {
    /// Hashes `password` with a new salt.
    pub fn new(hashing: Hashing, password: &[u8]) -> Self {
        // A salt has to differ between users, but need not be unpredictable.
        Self { hashing, salted: hashing.salted(&crate::sys::random::secret::<4>(), password) }
    }

    /// Reads the `password_hash` of the API and of exported definitions. Old exports name no
    /// algorithm, but the length tells.
    pub fn from_base64(hashing: Option<Hashing>, text: &str) -> Result<Self, base64::DecodeError> {
        let salted = BASE64_STANDARD.decode(text)?;
        let fits = |hashing: &Hashing| hashing.salted(&[0; SALT], &[]).len() == salted.len();
        let hashing = hashing.or_else(|| [Hashing::Md5, Hashing::Sha512].into_iter().find(fits)).unwrap_or_default();
        Ok(Self { hashing, salted })
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.salted)
    }

    pub fn hashing(&self) -> Hashing {
        self.hashing
    }

    /// Takes the same time wherever the hashes differ, and when there is no password.
    pub fn accepts(&self, password: &[u8]) -> bool {
        let salt = self.salted.get(..SALT).unwrap_or(&[0; SALT]);
        let matches: bool = self.hashing.salted(salt, password).ct_eq(&self.salted).into();
        matches && !password.is_empty()
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PasswordHash").field("hashing", &self.hashing).finish_non_exhaustive()
    }
}
