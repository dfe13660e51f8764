//! The settings that say who checks a login.

use std::path::PathBuf;

use ::config::Value;

use super::parse::{self, ParsedSetting};
use super::{Config, ConfigError, canonical};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum BackendKind {
    Internal,
    OAuth,
    Http,
    Ldap,
}

impl BackendKind {
    const NAMES: [(&str, Self); 4] =
        [("internal", Self::Internal), ("oauth2", Self::OAuth), ("http", Self::Http), ("ldap", Self::Ldap)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// An item of `auth_backends`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackendPair {
    /// Checks the credentials.
    pub authentication: BackendKind,
    /// Says what the user may do.
    pub authorization: BackendKind,
}

impl BackendPair {
    pub const INTERNAL: Self = Self { authentication: BackendKind::Internal, authorization: BackendKind::Internal };
}

pub fn backends(value: &Value) -> ParsedSetting<Vec<BackendPair>> {
    let kind = |name: &str| parse::one_of(&BackendKind::NAMES)(&name.into()).ok();
    let pair = |item: &String| {
        let (first, second) = item.split_once('+').unwrap_or((item, item));
        Some(BackendPair { authentication: kind(first)?, authorization: kind(second)? })
    };
    let items = parse::list(value).ok().filter(|items| !items.is_empty());
    items
        .and_then(|items| items.iter().map(pair).collect())
        .ok_or_else(|| "a list of internal, oauth2, http and ldap, or of pairs such as ldap+internal".into())
}

/// How to check a server, and what to show it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// The authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    /// Without it, the key is in the certificate's file.
    pub key_file: Option<PathBuf>,
    /// The name that the server's certificate must have, in place of the host's.
    pub server_name: Option<String>,
    pub trusts_any_server: bool,
}

pub fn client_tls(value: &Value) -> ParsedSetting<ClientTls> {
    let mut tls = ClientTls::default();
    for (name, value) in parse::table(|value| Ok(value.clone()))(value)? {
        match canonical(&name).as_str() {
            "ca" => tls.ca_file = Some(parse::path(&value)?),
            "certificate" => tls.certificate_file = Some(parse::path(&value)?),
            "key" => tls.key_file = Some(parse::path(&value)?),
            "server_name" => tls.server_name = Some(parse::name(&value)?),
            "verify" => tls.trusts_any_server = !parse::switch(&value)?,
            _ => return Err("a table with some of ca, certificate, key, server_name and verify".into()),
        }
    }
    Ok(tls)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LdapEncryption {
    None,
    Tls,
    StartTls,
}

impl LdapEncryption {
    pub(super) const NAMES: [(&str, Self); 3] =
        [("none", Self::None), ("tls", Self::Tls), ("starttls", Self::StartTls)];
}

/// Whom the broker binds to a directory as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LdapBind {
    AsUser,
    Anonymous,
    Dn(String),
}

pub fn ldap_bind(value: &Value) -> ParsedSetting<LdapBind> {
    match parse::word(&["as_user", "anon"])(value) {
        Ok("as_user") => Ok(LdapBind::AsUser),
        Ok(_) => Ok(LdapBind::Anonymous),
        Err(_) => parse::trimmed(value).map(LdapBind::Dn).map_err(|_| "as_user, anon or a DN".into()),
    }
}

/// The `oauth_` settings in which one more audience differs, by their full names.
pub type OAuthOverrides = Vec<(String, Value)>;

pub fn oauth_overrides(value: &Value) -> ParsedSetting<OAuthOverrides> {
    let given = parse::table(|value| Ok(value.clone()))(value)?;
    let overrides = Vec::from_iter(given.into_iter().map(|(name, value)| (format!("oauth_{name}"), value)));
    let valid = Config::default().overridden(&overrides);
    valid
        .map(|_| overrides)
        .map_err(|error| format!("a table of tables of oauth_ settings, without that prefix ({error})"))
}

impl Config {
    fn overridden(mut self, overrides: &OAuthOverrides) -> Result<Self, ConfigError> {
        for (name, value) in overrides {
            self.apply(name, value)?;
        }
        Ok(self)
    }

    /// The settings for each audience whose tokens are accepted.
    pub(crate) fn oauth_audiences(&self) -> Result<Vec<Self>, ConfigError> {
        let mut audiences = Vec::from_iter(self.oauth_resource_server_id.is_some().then(|| self.clone()));
        for (id, overrides) in &self.oauth_resource_servers {
            audiences.push(Self { oauth_resource_server_id: Some(id.clone()), ..self.clone() }.overridden(overrides)?);
        }
        Ok(audiences)
    }

    /// The chain for the HTTP API and the console.
    pub(crate) fn management_backends(&self) -> &[BackendPair] {
        self.http_auth_backends.as_ref().unwrap_or(&self.auth_backends)
    }

    pub(crate) fn uses_backend(&self, kind: BackendKind) -> bool {
        let mut pairs = self.auth_backends.iter().chain(self.management_backends());
        pairs.any(|pair| pair.authentication == kind || pair.authorization == kind)
    }
}
