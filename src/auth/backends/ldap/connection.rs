//! One connection to a directory, for one login or one question.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, Scope, SearchEntry, SearchOptions};
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, LdapBind, LdapEncryption};
use crate::net::client_config;
use crate::sys::clock::timeout;
use crate::sys::failure;

const SUCCESS: u32 = 0;
const NO_SUCH_OBJECT: u32 = 32;
const INVALID_DN_SYNTAX: u32 = 34;
const INVALID_CREDENTIALS: u32 = 49;
const MAX_ENTRIES: i32 = 5000;
/// Asks for no attribute.
const NO_ATTRIBUTES: &str = "1.1";

/// It connects with its first bind.
pub struct Directory {
    config: Arc<Config>,
    /// The position of the server that has last answered.
    preferred: Arc<AtomicUsize>,
    open: Option<(Ldap, AbortOnDropHandle<()>)>,
}

fn url(server: &str, config: &Config) -> String {
    let (scheme, usual_port) =
        if config.ldap_encryption == LdapEncryption::Tls { ("ldaps", 636) } else { ("ldap", 389) };
    let host = if server.contains(':') { format!("[{server}]") } else { server.into() };
    format!("{scheme}://{host}:{}", config.ldap_port.unwrap_or(usual_port))
}

pub fn check_settings(config: &Config) -> Result<()> {
    for server in &config.ldap_servers {
        let is_name = server.chars().all(|each| each.is_ascii_alphanumeric() || "-._".contains(each));
        ensure!(is_name || server.parse::<std::net::IpAddr>().is_ok(), "ldap_servers has {server:?}, which is no host");
    }
    let is_own_name = |name: &String| config.ldap_servers.iter().all(|server| server == name);
    ensure!(
        config.ldap_tls.server_name.as_ref().is_none_or(is_own_name),
        "ldap_tls takes no other server_name than the server's"
    );
    client_config(&config.ldap_tls).map(drop)
}

impl Directory {
    pub fn new(config: &Arc<Config>, preferred: &Arc<AtomicUsize>) -> Self {
        Self { config: config.clone(), preferred: preferred.clone(), open: None }
    }

    /// Returns the result code. Each server gets a share of the time, so that one that hangs leaves some to the next.
    async fn connect_and_bind(&mut self, name: &str, password: &str) -> Result<u32> {
        let config = &*self.config;
        let mut settings = LdapConnSettings::new().set_starttls(config.ldap_encryption == LdapEncryption::StartTls);
        if config.ldap_encryption != LdapEncryption::None {
            let tls = config.ldap_tls.clone();
            settings = settings.set_config(failure::spawn_blocking(move || client_config(&tls)).await??);
        }
        let (count, first) = (config.ldap_servers.len(), self.preferred.load(Relaxed));
        let mut faults = Vec::new();
        for position in (first..count).chain(0..first) {
            let url = url(&config.ldap_servers[position], config);
            let attempt = async {
                let (connection, mut ldap) = LdapConnAsync::with_settings(settings.clone(), &url).await?;
                let driven = AbortOnDropHandle::new(failure::spawn(Box::pin(async { drop(connection.drive().await) })));
                ldap.simple_bind(name, password).await.map(|answer| (answer.rc, (ldap, driven)))
            };
            match timeout(config.auth_timeout.to_duration() / count as u32, attempt).await {
                Ok(Ok((code, open))) => {
                    self.preferred.store(position, Relaxed);
                    self.open = Some(open);
                    return Ok(code);
                }
                Ok(Err(error)) => faults.push(format!("{url}: {error}")),
                Err(_) => faults.push(format!("{url} does not answer")),
            }
        }
        bail!("cannot connect: {}", faults.join("; "))
    }

    /// Whether the directory accepts the name and the password.
    pub async fn bind(&mut self, name: &str, password: &str) -> Result<bool> {
        let code = match &mut self.open {
            Some((ldap, _)) => ldap.simple_bind(name, password).await?.rc,
            None => self.connect_and_bind(name, password).await?,
        };
        match code {
            SUCCESS => Ok(true),
            INVALID_CREDENTIALS | INVALID_DN_SYNTAX | NO_SUCH_OBJECT => Ok(false),
            code => Err(anyhow!("a bind has failed with the result code {code}")),
        }
    }

    pub async fn bind_as_service(&mut self, bind: &LdapBind, password: &Option<String>) -> Result<()> {
        let (name, password) = match (bind, password) {
            (LdapBind::Dn(dn), Some(password)) => (dn.as_str(), password.as_str()),
            _ => ("", ""),
        };
        ensure!(self.bind(name, password).await?, "it refuses the broker's own bind as {name:?}");
        Ok(())
    }

    /// A base that does not exist has no entries. Referrals are not followed.
    pub async fn search(
        &mut self,
        base: &str,
        scope: Scope,
        filter: &str,
        attribute: Option<&str>,
    ) -> Result<Vec<SearchEntry>> {
        let (ldap, _) = self.open.as_mut().context("a search needs a bind")?;
        let ldap = ldap.with_search_options(SearchOptions::new().sizelimit(MAX_ENTRIES));
        let found =
            ldap.search(base, scope, filter, [attribute.unwrap_or(NO_ATTRIBUTES)]).await.context("cannot search")?;
        match found.1.rc {
            SUCCESS => Ok(found.0.into_iter().map(SearchEntry::construct).collect()),
            NO_SUCH_OBJECT | INVALID_DN_SYNTAX => Ok(Vec::new()),
            code => Err(anyhow!("a search has failed with the result code {code}")),
        }
    }

    /// Whether the entry `dn` exists and matches `filter`.
    pub async fn has(&mut self, dn: &str, filter: &str) -> Result<bool> {
        Ok(!dn.is_empty() && !self.search(dn, Scope::Base, filter, None).await?.is_empty())
    }
}
