//! Why a login is refused.

/// The reason is for the log. A client is not told which it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("the response is malformed")]
    Malformed,
    #[error("the user name is not UTF-8")]
    NameNotUtf8,
    #[error("the certificate lacks the name that tls_login_from asks for")]
    CertificateWithoutName,
    /// It has each backend's reason.
    #[error("{0}")]
    Denied(String),
    /// No backend has accepted it, and one could not be asked.
    #[error("{0}")]
    Unavailable(String),
    #[error("this user may connect only from localhost")]
    NotFromLocalhost,
    #[error("the user has no management tag")]
    NoManagementTag,
    #[error("too many logins from this address have failed")]
    Throttled,
}
