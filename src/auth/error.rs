//! Why a login is refused.

/// The reason is for the log. A client is not told which it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the response is malformed")]
    Malformed,
    #[error("the user name is not UTF-8")]
    NameNotUtf8,
    #[error("invalid credentials")]
    InvalidCredentials,
    #[error("the certificate lacks the name that tls_login_from asks for")]
    CertificateWithoutName,
    #[error("no user has the certificate's name")]
    UnknownCertificateName,
    #[error("this user may connect only from localhost")]
    NotFromLocalhost,
}
