//! Signing for a certificate whose RSA key is marked for PSS only.
//!
//! The signatures are those of any RSA key, but TLS gives them other code points (`rsa_pss_pss_*`, RFC 8446 section
//! 4.2.3). rustls passes those on in TLS 1.3 alone.

use std::sync::Arc;

use anyhow::{Result, bail};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

use crate::net::certificate::asn1::{Element, explicit};

#[derive(Clone, Copy, Debug)]
struct Scheme {
    hash: &'static str,
    code_point: u16,
    /// What the same signature is called for an unmarked key.
    signs_as: SignatureScheme,
}

const SCHEMES: [Scheme; 3] = [
    Scheme { hash: "2.16.840.1.101.3.4.2.1", code_point: 0x0809, signs_as: SignatureScheme::RSA_PSS_SHA256 },
    Scheme { hash: "2.16.840.1.101.3.4.2.2", code_point: 0x080A, signs_as: SignatureScheme::RSA_PSS_SHA384 },
    Scheme { hash: "2.16.840.1.101.3.4.2.3", code_point: 0x080B, signs_as: SignatureScheme::RSA_PSS_SHA512 },
];

#[derive(Debug)]
pub struct RsaPssKey {
    key: Arc<dyn SigningKey>,
    schemes: Vec<Scheme>,
}

impl RsaPssKey {
    /// `algorithm` is the certificate's, whose parameters may tie the key to one hash.
    pub fn new(key: Arc<dyn SigningKey>, algorithm: Element<'_>) -> Result<Self> {
        let Ok([_, parameters]) = algorithm.fields() else { return Ok(Self { key, schemes: SCHEMES.into() }) };
        let parameters = parameters.children()?;
        // A parameter that is left out means SHA-1.
        let field =
            |number| Element::first(parameters.iter().find(|field| field.tag == explicit(number))?.contents).ok();
        let hash_of = |algorithm: Element<'_>| Element::first(algorithm.contents).ok()?.oid().ok();
        let hash = field(0).and_then(hash_of);
        let mask_hash = field(1).and_then(|mask| mask.fields().ok()).and_then(|[_, hash]| hash_of(hash));
        let scheme = SCHEMES.into_iter().find(|scheme| hash.as_deref() == Some(scheme.hash) && mask_hash == hash);
        let Some(scheme) = scheme else {
            bail!("its RSA-PSS parameters must name SHA-256, SHA-384 or SHA-512, and the same for MGF1");
        };
        Ok(Self { key, schemes: vec![scheme] })
    }
}

impl SigningKey for RsaPssKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let scheme = self.schemes.iter().find(|scheme| offered.contains(&scheme.code_point.into()))?;
        let signer = self.key.choose_scheme(&[scheme.signs_as])?;
        Some(Box::new(RsaPssSigner { signer, scheme: scheme.code_point.into() }))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.key.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.key.algorithm()
    }
}

#[derive(Debug)]
struct RsaPssSigner {
    signer: Box<dyn Signer>,
    scheme: SignatureScheme,
}

impl Signer for RsaPssSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        self.signer.sign(message)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}
