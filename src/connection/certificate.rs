//! Reads names and dates from a certificate. Whether to trust it is for rustls to say.

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Result};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::{DirectoryString, GeneralName};
use x509_cert::name::Name;

use crate::broker::PeerCertificate;
use crate::config::LoginFrom;
use crate::message::Millis;

/// Attributes that RabbitMQ names in a way of its own. Its users' names have to go on matching.
const RABBITMQ_NAMES: [(&str, &str); 3] =
    [("1.2.840.113549.1.9.1", "EMAILADDRESS"), ("2.5.4.42", "GIVENNAME"), ("2.5.4.9", "2.5.4.9")];

/// A distinguished name in the form of RFC 4514.
fn spell(name: &Name) -> String {
    let attribute = |attribute: &AttributeTypeAndValue| {
        let (text, oid) = (attribute.to_string(), attribute.oid.to_string());
        match (RABBITMQ_NAMES.iter().find(|(known, _)| *known == oid), text.split_once('=')) {
            (Some((_, key)), Some((_, value))) => format!("{key}={value}"),
            _ => text,
        }
    };
    let mut parts: Vec<_> =
        name.iter_rdn().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}

pub fn expiry(der: &[u8]) -> Result<Millis> {
    Ok(Certificate::from_der(der)?.tbs_certificate().validity().not_after.to_unix_duration().as_secs() * 1000)
}

pub fn describe(der: &[u8], login_from: LoginFrom) -> Result<PeerCertificate> {
    let certificate = Certificate::from_der(der)?;
    let (contents, validity) = (certificate.tbs_certificate(), certificate.tbs_certificate().validity());
    Ok(PeerCertificate {
        subject: spell(contents.subject()),
        issuer: spell(contents.issuer()),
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
        LoginFrom::DistinguishedName => Some(spell(contents.subject())),
        LoginFrom::CommonName => contents.subject().common_name()?.map(|name: DirectoryString| name.value().into()),
        _ => contents.get_extension()?.and_then(|(_, SubjectAltName(names))| names.into_iter().find_map(alternative)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_spelt_as_rabbitmq_spells_it() {
        let name = r"EMAILADDRESS=a@b.c,CN=n,UID=u,SERIALNUMBER=1,SN=s,GIVENNAME=g,TITLE=t,OU=u,O=Shop\, Inc,2.5.4.9=s,L=M,ST=BY,C=DE,DC=x";
        assert_eq!(spell(&name.parse().unwrap()), name);
    }
}
