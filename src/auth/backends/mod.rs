//! The backends that are other servers, made from the settings.

mod http;
mod ldap;
mod oauth;
mod web;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::backend::Backends;
use crate::config::{BackendKind, Config};

/// Fails if the settings of a backend are incomplete, or name a file that cannot be used. No server is asked yet.
pub fn open(config: &Arc<Config>) -> Result<Backends> {
    let mut backends = Backends::default();
    if config.uses_backend(BackendKind::OAuth) {
        let backend = oauth::OAuthBackend::new(config).context("the backend oauth2")?;
        backends.sign_in = backend.sign_in(config)?;
        backends.outside.push((BackendKind::OAuth, Box::new(backend)));
    }
    if config.uses_backend(BackendKind::Http) {
        let backend = http::HttpBackend::new(config).context("the backend http")?;
        backends.outside.push((BackendKind::Http, Box::new(backend)));
    }
    if config.uses_backend(BackendKind::Ldap) {
        let backend = ldap::LdapBackend::new(config).context("the backend ldap")?;
        backends.outside.push((BackendKind::Ldap, Box::new(backend)));
    }
    let takes_tokens = config.management_backends().iter().any(|pair| pair.authentication == BackendKind::OAuth);
    ensure!(
        config.console_oauth_client_id.is_none() || takes_tokens,
        "console_oauth_client_id needs the backend oauth2"
    );
    ensure!(
        config.console_password_login || backends.sign_in.is_some(),
        "nobody could use the console: console_password_login is off, and there is no console_oauth_client_id"
    );
    Ok(backends)
}
