//! A client's claim to be someone. A protocol only has to find the credentials in its handshake.

use std::net::SocketAddr;
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;

use super::LoginError;
use crate::audit::{Actor, Interface};
use crate::broker::access::Access;
use crate::broker::{Broker, Peer};
use crate::config::Config;

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: String,
    /// A password or a token. `None` if a verified certificate has named the user.
    pub secret: Option<Vec<u8>>,
}

impl Credentials {
    pub fn of_password(user: &[u8], password: &[u8]) -> Result<Self, LoginError> {
        let user = String::from_utf8(user.to_vec()).map_err(|_| LoginError::NameNotUtf8)?;
        Ok(Self { user, secret: Some(password.into()) })
    }

    pub fn of_token(token: &[u8]) -> Self {
        Self { user: String::new(), secret: Some(token.into()) }
    }

    pub fn of_certificate(peer: &Peer) -> Result<Self, LoginError> {
        let user = peer.certificate().and_then(|certificate| certificate.user.clone());
        Ok(Self { user: user.ok_or(LoginError::CertificateWithoutName)?, secret: None })
    }

    /// The secret, if it has the form of a JWT.
    pub fn token(&self) -> Option<&str> {
        str::from_utf8(self.secret.as_ref()?).ok().map(str::trim).filter(|text| is_token(text))
    }

    /// The name for logs. People paste tokens into the wrong field.
    pub fn shown_user(&self) -> &str {
        if is_token(&self.user) { "(a token)" } else { &self.user }
    }
}

/// Whether a directory may take two names for the same. Directories ignore case, accents, width and spaces.
pub(super) fn may_be_one_entry(name: &str, other: &str) -> bool {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        let letters = name.nfkd().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        letters.filter(|each| each.is_alphanumeric() || each.is_ascii_graphic())
    }
    folded(name).eq(folded(other))
}

/// `eyJ` is how a JSON object begins in base64.
fn is_token(text: &str) -> bool {
    text.starts_with("eyJ") && text.matches('.').count() == 2
}

pub struct Login {
    pub credentials: Credentials,
    pub via: Interface,
    pub address: SocketAddr,
    /// The socket and the SASL mechanism, for a login that opens a connection.
    pub connection: Option<(Peer, &'static str)>,
}

impl Login {
    pub(super) fn is_from_loopback(&self) -> bool {
        let by_address = || self.address.ip().to_canonical().is_loopback();
        self.connection.as_ref().map_or_else(by_address, |(peer, _)| peer.is_loopback())
    }

    pub(super) fn actor<'a>(&self, user: &'a str) -> Actor<'a> {
        Actor { user, address: Some(self.address), via: self.via }
    }
}

/// Where the broker's own users are.
#[derive(Clone)]
pub enum Users {
    Of(Arc<Broker>),
    /// For a node that runs no broker.
    LastKnown(Arc<Access>, Arc<Config>),
}

impl Users {
    pub fn read<T>(&self, read: impl FnOnce(&Access) -> T) -> T {
        match self {
            Self::Of(broker) => read(&broker.access()),
            Self::LastKnown(access, _) => read(access),
        }
    }

    pub(super) fn config(&self) -> Arc<Config> {
        match self {
            Self::Of(broker) => broker.current_config(),
            Self::LastKnown(_, config) => config.clone(),
        }
    }
}
