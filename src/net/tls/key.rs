//! The broker's private key: making it ready to sign, or saying exactly why it cannot.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;

use super::cryptography;
use super::rsa_pss::RsaPssKey;
use crate::net::certificate::Certificate;
use crate::net::certificate::algorithm::KeyType;
use crate::net::certificate::asn1::{BIT_STRING, Element, INTEGER, OCTET_STRING, SEQUENCE, encode, explicit};

/// The sizes of RSA key that ring can sign with.
const RSA_BITS: [usize; 3] = [2048, 3072, 4096];
const SMALLEST_RSA_EXPONENT: u64 = 65537;
const MALFORMED: &str = "it is not a well-formed private key";

/// `None` if the key is usable, but is not the certificate's.
pub fn signing_key(key: &PrivateKeyDer<'_>, certificate: &Certificate<'_>) -> Result<Option<Arc<dyn SigningKey>>> {
    let (key_type, bare) = bare_key(key).context(MALFORMED)?;
    let certified_type = KeyType::of(certificate.key_algorithm.contents)?;
    let signing_key = match (key_type, certified_type) {
        (KeyType::Unsupported(name), _) => {
            bail!("its type is {name}, which is not supported; use RSA, ECDSA on P-256 or P-384, or Ed25519")
        }
        (KeyType::Rsa | KeyType::RsaPss, KeyType::Rsa) => rsa(bare)?,
        (KeyType::Rsa | KeyType::RsaPss, KeyType::RsaPss) => {
            Arc::new(RsaPssKey::new(rsa(bare)?, certificate.key_algorithm)?)
        }
        (KeyType::P256, KeyType::P256) => return ecdsa(bare, 32, certificate),
        (KeyType::P384, KeyType::P384) => return ecdsa(bare, 48, certificate),
        (KeyType::Ed25519, KeyType::Ed25519) => load(key.clone_key()).context(MALFORMED)?,
        _ => return Ok(None),
    };
    let public_key = signing_key.public_key().context(MALFORMED)?;
    let [_algorithm, bits] = Element::first(&public_key)?.fields()?;
    Ok((bits.contents.get(1..) == Some(certificate.public_key)).then(|| signing_key.clone()))
}

/// The key's type, and the key in the form of its own algorithm: PKCS #1 for RSA, and SEC1 for ECDSA.
fn bare_key<'a>(key: &'a PrivateKeyDer<'_>) -> Result<(KeyType, &'a [u8])> {
    let der = key.secret_der();
    match key {
        PrivateKeyDer::Pkcs1(_) => Ok((KeyType::Rsa, der)),
        PrivateKeyDer::Sec1(_) => {
            let curve = Element::first(der)?.children()?.into_iter().find(|field| field.tag == explicit(0));
            Ok((KeyType::of_curve(curve.map(|curve| Element::first(curve.contents)).transpose()?)?, der))
        }
        _ => {
            let [_version, algorithm, bare] = Element::first(der)?.fields()?;
            Ok((KeyType::of(algorithm.contents)?, bare.contents))
        }
    }
}

/// rustls gives the same error whatever the cause, so there is none to pass on.
fn load(key: PrivateKeyDer<'static>) -> Option<Arc<dyn SigningKey>> {
    cryptography().key_provider.load_private_key(key).ok()
}

fn rsa(pkcs1: &[u8]) -> Result<Arc<dyn SigningKey>> {
    if let Some(key) = load(PrivateKeyDer::Pkcs1(pkcs1.to_vec().into())) {
        return Ok(key);
    }
    let [version, modulus, exponent] = Element::first(pkcs1).and_then(Element::fields).context(MALFORMED)?;
    let modulus = modulus.magnitude();
    let bits = modulus.len() * 8 - modulus.first().map_or(0, |first| first.leading_zeros() as usize);
    ensure!(RSA_BITS.contains(&bits), "it is an RSA key of {bits} bits; use one of 2048, 3072 or 4096");
    ensure!(version.magnitude().is_empty(), "it is an RSA key of more than two primes, which is not supported");
    let exponent = exponent.magnitude().iter().fold(0u64, |sum, byte| sum.saturating_mul(256) | u64::from(*byte));
    ensure!(exponent >= SMALLEST_RSA_EXPONENT, "its public exponent is {exponent}; use {SMALLEST_RSA_EXPONENT}");
    Err(anyhow!(MALFORMED))
}

/// ring needs the public key beside the secret, where SEC1 makes it optional, so this gives it the certificate's.
/// It refuses one that the secret does not produce. `size` is the curve's, in bytes.
fn ecdsa(sec1: &[u8], size: usize, certificate: &Certificate<'_>) -> Result<Option<Arc<dyn SigningKey>>> {
    let [_version, secret] = Element::first(sec1).and_then(Element::fields).context(MALFORMED)?;
    // Some tools write the secret as an integer would be written, with fewer or more leading zeros.
    let padding = vec![0; size.checked_sub(secret.magnitude().len()).context(MALFORMED)?];
    let version = encode(INTEGER, &[&[1]])?;
    let secret = encode(OCTET_STRING, &[&padding, secret.magnitude()])?;
    let public_key = encode(explicit(1), &[&encode(BIT_STRING, &[&[0], certificate.public_key])?])?;
    Ok(load(PrivateKeyDer::Sec1(encode(SEQUENCE, &[&version, &secret, &public_key])?.into())))
}
