//! The keys that tokens are signed with, from files and from key sets.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde_json::Value as Json;

use crate::net::{PublicKey, read_public_key};

#[derive(Clone)]
pub struct SigningKey {
    pub id: Option<String>,
    pub key: DecodingKey,
    /// The only one that it may be used with, if its owner has said so.
    pub algorithm: Option<Algorithm>,
}

impl SigningKey {
    /// The file has a public key or a certificate in PEM, or a JWK.
    pub fn read(id: &str, file: &Path) -> Result<Self> {
        let text = crate::sys::fs::read_to_string(file)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with('{') {
            let key = serde_json::from_str(text).ok().as_ref().and_then(Self::of_jwk);
            return Ok(Self { id: Some(id.into()), ..key.context("it is no JWK for checking signatures")? });
        }
        let key = match read_public_key(file)? {
            PublicKey::Rsa(der) => DecodingKey::from_rsa_der(&der),
            PublicKey::Ecdsa(point) => DecodingKey::from_ec_der(&point),
            PublicKey::Ed25519(bytes) => DecodingKey::from_ed_der(&bytes),
        };
        Ok(Self { id: Some(id.into()), key, algorithm: None })
    }

    fn of_jwk(json: &Json) -> Option<Self> {
        if json.get("use").is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        let algorithm = json.get("alg").map(|name| serde_json::from_value(name.clone())).transpose().ok()?;
        let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
        Some(Self { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id, algorithm })
    }

    /// Keys for encryption and of unknown types are left out. So are shared secrets, which anyone could fetch and sign with.
    pub fn of_set(set: &Json) -> Result<Vec<Self>> {
        let keys = set["keys"].as_array().ok_or_else(|| anyhow!("it is no key set"))?;
        Ok(keys.iter().filter_map(Self::of_jwk).filter(|key| key.key.family() != AlgorithmFamily::Hmac).collect())
    }

    /// A token that names no key can only mean the only one.
    pub fn find(keys: &[Self], id: Option<&str>) -> Option<Self> {
        match (id, keys) {
            (None, [only]) => Some(only.clone()),
            _ => keys.iter().find(|key| key.id.as_deref() == Some(id.unwrap_or("default"))).cloned(),
        }
    }
}
