//! A public key in a PEM file, for checking signatures.

use std::path::Path;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::read_pem;
use crate::net::certificate::Certificate;
use crate::net::certificate::algorithm::KeyType;
use crate::net::certificate::asn1::Element;

/// Each has the bytes that a certificate has for such a key.
pub enum PublicKey {
    Rsa(Vec<u8>),
    Ecdsa(Vec<u8>),
    Ed25519(Vec<u8>),
}

/// Reads the file's first public key or certificate.
pub fn read_public_key(file: &Path) -> Result<PublicKey> {
    let text = String::from_utf8(read_pem(file)?)?;
    let section = |label: &str| {
        let body = text.split_once(&format!("-----BEGIN {label}-----"))?.1.split_once("-----END")?.0;
        BASE64_STANDARD.decode(body.replace('\n', "")).ok()
    };
    if let Some(der) = section("PUBLIC KEY") {
        let [algorithm, bits] = Element::first(&der)?.fields()?;
        return of_type(algorithm, bits.contents.get(1..).unwrap_or_default());
    } else if let Some(der) = section("CERTIFICATE") {
        let certificate = Certificate::read(&der)?;
        return of_type(certificate.key_algorithm, certificate.public_key);
    }
    section("RSA PUBLIC KEY").map(PublicKey::Rsa).context("it holds no public key or certificate in PEM form")
}

fn of_type(algorithm: Element<'_>, bytes: &[u8]) -> Result<PublicKey> {
    Ok(match KeyType::of(algorithm.contents)? {
        KeyType::Rsa | KeyType::RsaPss => PublicKey::Rsa(bytes.into()),
        KeyType::P256 | KeyType::P384 => PublicKey::Ecdsa(bytes.into()),
        KeyType::Ed25519 => PublicKey::Ed25519(bytes.into()),
        KeyType::Unsupported(name) => bail!("keys of the type {name} are not supported"),
    })
}
