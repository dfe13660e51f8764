//! One connection to a directory, for one login or one question.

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

pub struct Directory {
    ldap: Ldap,
    _connection: AbortOnDropHandle<()>,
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
    /// Tries the servers in their order. Each gets a share of the time, so that one that hangs leaves some to the next.
    pub async fn connect(config: &Config) -> Result<Self> {
        let mut settings = LdapConnSettings::new().set_starttls(config.ldap_encryption == LdapEncryption::StartTls);
        if config.ldap_encryption != LdapEncryption::None {
            let tls = config.ldap_tls.clone();
            settings = settings.set_config(failure::spawn_blocking(move || client_config(&tls)).await??);
        }
        let share = config.auth_timeout.to_duration() / config.ldap_servers.len() as u32;
        let mut faults = Vec::new();
        for url in config.ldap_servers.iter().map(|server| url(server, config)) {
            match timeout(share, LdapConnAsync::with_settings(settings.clone(), &url)).await {
                Ok(Ok((connection, ldap))) => {
                    let driven = failure::spawn(Box::pin(async { drop(connection.drive().await) }));
                    return Ok(Self { ldap, _connection: AbortOnDropHandle::new(driven) });
                }
                Ok(Err(error)) => faults.push(format!("{url}: {error}")),
                Err(_) => faults.push(format!("{url} does not answer")),
            }
        }
        bail!("cannot connect: {}", faults.join("; "))
    }

    /// Whether the directory accepts the name and the password.
    pub async fn bind(&mut self, name: &str, password: &str) -> Result<bool> {
        match self.ldap.simple_bind(name, password).await?.rc {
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
        let ldap = self.ldap.with_search_options(SearchOptions::new().sizelimit(MAX_ENTRIES));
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
