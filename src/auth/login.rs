//! Checking who a client says it is. A protocol only has to find the credentials in its handshake.

use super::LoginError;
use crate::broker::{Broker, Peer};
use crate::config::Config;

pub enum LoginCredentials<'a> {
    Password {
        user: &'a [u8],
        password: &'a [u8],
    },
    /// The certificate that the client showed in its TLS handshake names the user.
    Certificate,
}

impl LoginCredentials<'_> {
    /// The name of the user that the client claims to be.
    pub fn user(&self, peer: &Peer) -> Result<String, LoginError> {
        match self {
            Self::Password { user, .. } => String::from_utf8(user.to_vec()).map_err(|_| LoginError::NameNotUtf8),
            Self::Certificate => peer
                .certificate()
                .and_then(|certificate| certificate.user.clone())
                .ok_or(LoginError::CertificateWithoutName),
        }
    }

    /// Checks the claim, and that its user may connect from where `peer` is.
    pub fn check(&self, broker: &Broker, config: &Config, peer: &Peer) -> Result<(), LoginError> {
        let user = self.user(peer)?;
        match self {
            Self::Password { password, .. } => {
                broker.access().login(&user, password).ok_or(LoginError::InvalidCredentials)?
            }
            Self::Certificate => broker.access().user(&user).ok_or(LoginError::UnknownCertificateName)?,
        };
        if config.admits_from(&user, peer.is_loopback()) { Ok(()) } else { Err(LoginError::NotFromLocalhost) }
    }
}
