//! Reads names, dates and the public key from a certificate. Whether to trust it is for rustls to say.

pub mod algorithm;
pub mod asn1;
mod name;

use anyhow::{Context, Result, bail};
use der::asn1::{GeneralizedTime, UtcTime};
use der::{DateTime, Decode};

pub use name::Name;

use crate::broker::PeerCertificate;
use crate::config::LoginFrom;
use crate::time::WallTime;
use asn1::{Element, explicit};

const SUBJECT_ALT_NAME: &str = "2.5.29.17";
/// The tags of the kinds of alternative name.
const EMAIL_NAME: u8 = 0x81;
const DNS_NAME: u8 = 0x82;
const URI_NAME: u8 = 0x86;

/// X.509 has one form for dates before 2050, and another for later ones.
fn read_time(time: Element<'_>) -> der::Result<DateTime> {
    match UtcTime::from_der(time.encoded) {
        Ok(time) => Ok(time.to_date_time()),
        Err(_) => Ok(GeneralizedTime::from_der(time.encoded)?.to_date_time()),
    }
}

/// A part is decoded only when it is asked for, so an oddity in another does no harm.
pub struct Certificate<'a> {
    /// Counted from 1.
    pub version: u8,
    issuer: Element<'a>,
    validity: Element<'a>,
    subject: Element<'a>,
    /// The `AlgorithmIdentifier` of the public key.
    pub key_algorithm: Element<'a>,
    pub public_key: &'a [u8],
    extensions: Option<Element<'a>>,
}

impl<'a> Certificate<'a> {
    pub fn read(der: &'a [u8]) -> Result<Self> {
        let [signed] = Element::first(der)?.fields()?;
        let fields = signed.children()?;
        let (version, fields) = match &fields[..] {
            [version, rest @ ..] if version.tag == explicit(0) => (u8::from_der(version.contents)?, rest),
            all => (0, all),
        };
        let &[_serial, _signature, issuer, validity, subject, key, ref optional @ ..] = fields else {
            bail!("a field of the certificate is missing");
        };
        let [key_algorithm, key_bits] = key.fields()?;
        let (_unused_bits, public_key) = key_bits.contents.split_first().context("the public key is empty")?;
        let extensions = optional.iter().copied().find(|field| field.tag == explicit(3));
        Ok(Self {
            version: version.saturating_add(1),
            issuer,
            validity,
            subject,
            key_algorithm,
            public_key,
            extensions,
        })
    }

    /// Whether its issuer has the name of `other`'s subject. No signature is checked.
    pub fn names_as_issuer(&self, other: &Certificate<'_>) -> bool {
        self.issuer.contents == other.subject.contents
    }

    /// Whether it is its own issuer, as a root is.
    pub fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub fn expiry(&self) -> Result<WallTime> {
        let [_, not_after] = self.validity.fields()?;
        Ok(WallTime::from_secs(read_time(not_after)?.unix_duration().as_secs()))
    }

    fn subject(&self) -> Result<String> {
        Ok(Name::read(self.subject.contents)?.spell())
    }

    pub fn describe(&self, login_from: LoginFrom) -> Result<PeerCertificate> {
        let [not_before, not_after] = self.validity.fields()?.map(read_time);
        Ok(PeerCertificate {
            subject: self.subject()?,
            issuer: Name::read(self.issuer.contents)?.spell(),
            validity: format!("{} - {}", not_before?, not_after?),
            user: self.user(login_from)?.filter(|name| !name.is_empty()),
        })
    }

    fn user(&self, login_from: LoginFrom) -> Result<Option<String>> {
        match login_from {
            LoginFrom::DistinguishedName => self.subject().map(Some),
            LoginFrom::CommonName => Ok(Name::read(self.subject.contents)?.common_names()),
            LoginFrom::DnsName => self.alternative_name(DNS_NAME),
            LoginFrom::Email => self.alternative_name(EMAIL_NAME),
            LoginFrom::Uri => self.alternative_name(URI_NAME),
        }
    }

    /// The first of that kind.
    fn alternative_name(&self, kind: u8) -> Result<Option<String>> {
        let Some(extensions) = self.extensions else { return Ok(None) };
        let Some(names) = extensions.extension(SUBJECT_ALT_NAME)? else { return Ok(None) };
        let name = names.children()?.into_iter().find(|name| name.tag == kind);
        Ok(name.and_then(|name| String::from_utf8(name.contents.to_vec()).ok()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_with_any_byte_changed_is_read_or_refused() {
        let request = rcgen::CertificateParams::new(["orders.example.com".into()]).unwrap();
        let sound = request.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der().to_vec();
        let user = |der: &[u8]| anyhow::Ok(Certificate::read(der)?.describe(LoginFrom::DnsName)?.user);
        assert_eq!(user(&sound).unwrap().unwrap(), "orders.example.com");
        for index in 0..sound.len() {
            assert!(user(&sound[..index]).is_err());
            for byte in [0, 1, 0x1C, 0x1E, 0x7F, 0x80, 0x84, 0xFF] {
                let mut damaged = sound.clone();
                damaged[index] = byte;
                user(&damaged).ok();
            }
        }
    }
}
