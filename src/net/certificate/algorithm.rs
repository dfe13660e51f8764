//! The algorithms that keys and certificates name: which of them TLS can use here, and what to call the others.

use anyhow::{Context, Result};
use const_oid::db::DB;

use super::asn1::{Element, OID};

const RSA: &str = "1.2.840.113549.1.1.1";
const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const ELLIPTIC_CURVE: &str = "1.2.840.10045.2.1";
const ED25519: &str = "1.3.101.112";
const P256: &str = "1.2.840.10045.3.1.7";
const P384: &str = "1.3.132.0.34";

/// Where the usual name is not the registered one.
const NAMES: [(&str, &str); 5] = [
    ("1.3.132.0.33", "P-224"),
    ("1.3.132.0.35", "P-521"),
    ("1.3.132.0.10", "secp256k1"),
    ("1.3.101.113", "Ed448"),
    ("1.2.840.10040.4.1", "DSA"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyType {
    Rsa,
    /// An RSA key that is marked for PSS signatures only.
    RsaPss,
    P256,
    P384,
    Ed25519,
    Unsupported(String),
}

impl KeyType {
    /// From the contents of an `AlgorithmIdentifier`.
    pub fn of(algorithm: &[u8]) -> Result<Self> {
        let fields = Element::all(algorithm)?;
        Ok(match fields.first().context("the key names no algorithm")?.oid()?.as_str() {
            RSA => Self::Rsa,
            RSA_PSS => Self::RsaPss,
            ELLIPTIC_CURVE => Self::of_curve(fields.get(1).copied())?,
            ED25519 => Self::Ed25519,
            other => Self::Unsupported(name_of(other)),
        })
    }

    pub fn of_curve(parameters: Option<Element<'_>>) -> Result<Self> {
        let Some(curve) = parameters.filter(|parameters| parameters.tag == OID) else {
            return Ok(Self::Unsupported("ECDSA without a named curve".into()));
        };
        Ok(match curve.oid()?.as_str() {
            P256 => Self::P256,
            P384 => Self::P384,
            other => Self::Unsupported(format!("ECDSA on {}", name_of(other))),
        })
    }

    /// Whether rustls can check a signature that was made with such a key.
    pub fn can_be_verified(&self) -> bool {
        !matches!(self, Self::RsaPss | Self::Unsupported(_))
    }
}

impl std::fmt::Display for KeyType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Rsa => "RSA",
            Self::RsaPss => "RSA-PSS",
            Self::P256 => "ECDSA on P-256",
            Self::P384 => "ECDSA on P-384",
            Self::Ed25519 => "Ed25519",
            Self::Unsupported(name) => name,
        })
    }
}

/// From the contents of an `AlgorithmIdentifier`.
pub fn signature_name(algorithm: &[u8]) -> Result<String> {
    Ok(name_of(&Element::first(algorithm)?.oid()?))
}

fn name_of(oid: &str) -> String {
    let usual = NAMES.iter().find(|(known, _)| *known == oid).map(|(_, name)| *name);
    usual.or_else(|| DB.resolve(oid).ok()).unwrap_or(oid).into()
}
