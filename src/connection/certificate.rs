//! Reads names and dates from a certificate. Whether to trust it is for rustls to say.

use x509_cert::Certificate;
use x509_cert::der::{Decode, Result};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::{DirectoryString, GeneralName};

use crate::broker::PeerCertificate;
use crate::config::LoginFrom;
use crate::message::Millis;

pub fn expiry(der: &[u8]) -> Result<Millis> {
    Ok(Certificate::from_der(der)?.tbs_certificate().validity().not_after.to_unix_duration().as_secs() * 1000)
}

pub fn describe(der: &[u8], login_from: LoginFrom) -> Result<PeerCertificate> {
    let certificate = Certificate::from_der(der)?;
    let (contents, validity) = (certificate.tbs_certificate(), certificate.tbs_certificate().validity());
    Ok(PeerCertificate {
        subject: contents.subject().to_string(),
        issuer: contents.issuer().to_string(),
        validity: format!("{} - {}", validity.not_before, validity.not_after),
        user: user(&certificate, login_from)?.filter(|name| !name.is_empty()),
    })
}

fn user(certificate: &Certificate, login_from: LoginFrom) -> Result<Option<String>> {
    let contents = certificate.tbs_certificate();
    let alternative = |name: GeneralName| match (login_from, name) {
        (LoginFrom::DnsName, GeneralName::DnsName(text))
        | (LoginFrom::Email, GeneralName::Rfc822Name(text))
        | (LoginFrom::Uri, GeneralName::UniformResourceIdentifier(text)) => Some(text.to_string()),
        _ => None,
    };
    Ok(match login_from {
        LoginFrom::DistinguishedName => Some(contents.subject().to_string()),
        LoginFrom::CommonName => contents.subject().common_name()?.map(|name: DirectoryString| name.value().into()),
        _ => contents.get_extension()?.and_then(|(_, SubjectAltName(names))| names.into_iter().find_map(alternative)),
    })
}
