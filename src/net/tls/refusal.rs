//! Why a handshake was refused, in words that tell an operator what to change.

use rustls::{CertificateError, Error, PeerIncompatible};

use crate::net::certificate::algorithm::{KeyType, signature_name};

const NO_COMMON_SIGNATURE: &str = "the client accepts no signature that tls_key can make";

/// Explains the errors that have a known remedy, and gives the others in rustls's own words.
pub fn cause(error: &std::io::Error) -> String {
    error.get_ref().and_then(|inner| inner.downcast_ref()).and_then(explain).unwrap_or_else(|| error.to_string())
}

/// Whether the client was refused for its certificate, or for having none.
pub fn is_of_certificate(error: &std::io::Error) -> bool {
    let error = error.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(error, Some(Error::InvalidCertificate(_) | Error::NoCertificatesPresented))
}

fn explain(error: &Error) -> Option<String> {
    let advice = match error {
        Error::InvalidCertificate(fault) => return explain_certificate(fault),
        Error::NoCertificatesPresented => {
            "tls_require_client_certificate is set, and a client keeps back a certificate whose key is not RSA, \
             ECDSA on P-256 or P-384, or Ed25519"
        }
        Error::PeerIncompatible(PeerIncompatible::NoSignatureSchemesInCommon) => NO_COMMON_SIGNATURE,
        // This is how rustls reports the same fault in TLS 1.2.
        Error::General(text) if text == "incompatible signing key" => NO_COMMON_SIGNATURE,
        _ => return None,
    };
    Some(format!("{error}: {advice}"))
}

fn explain_certificate(fault: &CertificateError) -> Option<String> {
    let cause = match fault {
        CertificateError::UnsupportedSignatureAlgorithmContext { signature_algorithm_id, .. } => {
            format!("it is signed with {}, which is not supported", signature_name(signature_algorithm_id).ok()?)
        }
        CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext {
            signature_algorithm_id,
            public_key_algorithm_id,
        } => format!(
            "a signature by {} from a key of type {} is not supported",
            signature_name(signature_algorithm_id).ok()?,
            KeyType::of(public_key_algorithm_id).ok()?
        ),
        CertificateError::UnknownIssuer => format!("no authority in tls_client_ca has signed it ({fault})"),
        CertificateError::Revoked => "it has been revoked".into(),
        CertificateError::UnknownRevocationStatus => "tls_client_crl has no list from an authority in its chain".into(),
        CertificateError::ExpiredRevocationListContext { .. } => {
            "its authority's list in tls_client_crl has expired".into()
        }
        // ring gives the same error for both causes.
        CertificateError::BadSignature => "a signature is wrong, or is by an RSA key outside 2048 to 8192 bits".into(),
        // These are webpki's errors, whose type rustls does not export.
        CertificateError::Other(other) => match format!("{:?}", other.0).as_str() {
            "UnsupportedCertVersion" => "it is not X.509 version 3".into(),
            "CaUsedAsEndEntity" => "it is an authority's (CA:TRUE)".into(),
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("the client's certificate is refused: {cause}"))
}
