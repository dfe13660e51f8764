//! An OpenID provider as the issuer of tokens: its keys, which it rotates, and the name that it issues under.
//!
//! Anyone can send a token with an unknown key, so fetches are limited, and all who wait share one.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value as Json;
use tokio_util::sync::CancellationToken;

use super::keys::SigningKey;
use crate::auth::backend::BackendError;
use crate::auth::backends::web::{WebClient, WebUrl};
use crate::config::Config;
use crate::log::clip;
use crate::sys::clock::{Instant, timeout};
use crate::sys::failure;
use crate::sys::sync::Mutex;

/// There is one fetch in each such time, and unused turns add up to `FETCHES_AT_ONCE`.
const FETCH_INTERVAL: Duration = Duration::from_secs(5);
const FETCHES_AT_ONCE: u32 = 3;
/// Older keys are fetched again when they are used, so that a withdrawn key stops working.
const KEY_LIFETIME: Duration = Duration::from_secs(300);
/// How long a login whose key is known waits for that.
const REFRESH_WAIT: Duration = Duration::from_secs(1);

/// Keys and tokens must not cross a network in the clear.
pub fn secure_url(text: &str) -> Result<WebUrl> {
    let url = WebUrl::parse(text)?;
    let host = url.server.host();
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    ensure!(url.server.is_https || is_local, "{url} must be an https URL");
    Ok(url)
}

pub fn discovery_url(config: &Config) -> Option<String> {
    let usual = |issuer: &String| format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    config.oauth_discovery_url.clone().or_else(|| config.oauth_issuer.as_ref().map(usual))
}

pub async fn get_json(client: &WebClient, url: &WebUrl) -> Result<Json> {
    let (status, body) = client.get(url, "").await?;
    ensure!(status.is_success(), "{url} answers {status}");
    serde_json::from_slice(&body).map_err(|_| anyhow!("{url} does not answer with JSON"))
}

/// Entra ID signs its version 1 tokens with the same keys, under this other name for the same tenant.
fn entra_v1_issuer(issuer: &str) -> Option<String> {
    let tenant = issuer.strip_prefix("https://login.microsoftonline.com/")?.split('/').next()?;
    Some(format!("https://sts.windows.net/{tenant}"))
}

struct Fetched {
    keys: Vec<SigningKey>,
    discovered_issuer: Option<String>,
    /// Whether the next fetch asks for that name, even if it needs no discovery to find the keys.
    wants_issuer: bool,
    fetched_at: Option<Instant>,
    /// Why the last fetch has failed, if it has.
    fault: Option<String>,
    /// When the turns that have been used are paid for.
    turns_until: Instant,
    /// Cancelled when the fetch that is under way ends.
    fetching: Option<CancellationToken>,
}

pub struct Provider {
    client: WebClient,
    timeout: Duration,
    configured_keys: Vec<SigningKey>,
    issuers: Vec<String>,
    discovery: Option<WebUrl>,
    key_set: Option<WebUrl>,
    fetched: Mutex<Fetched>,
}

impl Provider {
    pub fn new(config: &Config) -> Result<Arc<Self>> {
        let read = |(id, file): &(String, _)| {
            SigningKey::read(id, std::path::Path::new(file)).with_context(|| format!("the signing key {file:?}"))
        };
        Ok(Arc::new(Self {
            client: WebClient::new(&config.oauth_tls)?,
            timeout: config.auth_timeout.to_duration(),
            configured_keys: config.oauth_signing_keys.iter().map(read).collect::<Result<_>>()?,
            issuers: config.oauth_issuer.iter().chain(&config.oauth_accepted_issuers).cloned().collect(),
            discovery: discovery_url(config).as_deref().map(secure_url).transpose()?,
            key_set: config.oauth_jwks_uri.as_deref().map(secure_url).transpose()?,
            fetched: Mutex::new(Fetched {
                keys: Vec::new(),
                discovered_issuer: None,
                wants_issuer: config.oauth_issuer.is_none() && config.oauth_discovery_url.is_some(),
                fetched_at: None,
                fault: None,
                turns_until: Instant::now(),
                fetching: None,
            }),
        }))
    }

    pub async fn key(self: &Arc<Self>, id: Option<&str>) -> Result<SigningKey, BackendError> {
        if let Some(key) = SigningKey::find(&self.configured_keys, id) {
            return Ok(key);
        }
        let look = || {
            let fetched = self.fetched.lock();
            (
                SigningKey::find(&fetched.keys, id),
                fetched.fetched_at.is_some_and(|time| time.elapsed() < KEY_LIFETIME),
                fetched.fault.clone(),
            )
        };
        match look() {
            (Some(key), true, _) => return Ok(key),
            // While the provider is down, the keys that it last had stay in use, and nobody waits for it.
            (Some(_), false, Some(_)) => drop(self.begin_fetch()),
            (Some(_), false, None) => drop(timeout(REFRESH_WAIT, self.fetch()).await),
            (None, ..) => self.fetch().await,
        }
        match look() {
            (Some(key), ..) => Ok(key),
            (None, _, Some(fault)) => Err(BackendError::Unavailable(fault)),
            (None, ..) => Err(super::denied(format!("no key has the token's id {:?}", clip(id.unwrap_or_default())))),
        }
    }

    /// Whether a token may have `issuer` as its `iss`. Any may if the settings name no issuer.
    pub async fn issues_as(self: &Arc<Self>, issuer: &str) -> bool {
        let is_same = |name: &str| name.trim_end_matches('/') == issuer.trim_end_matches('/');
        let is_its = |name: &String| is_same(name) || entra_v1_issuer(name).is_some_and(|other| is_same(&other));
        if self.issuers.iter().any(is_its) || (self.issuers.is_empty() && self.discovery.is_none()) {
            return true;
        }
        // The broker may reach the provider under another name than its clients do.
        if self.discovery.is_some() && self.fetched.lock().discovered_issuer.is_none() {
            self.fetched.lock().wants_issuer = true;
            self.fetch().await;
        }
        self.fetched.lock().discovered_issuer.as_ref().is_some_and(is_its)
    }

    async fn fetch(self: &Arc<Self>) {
        if let Some(fetching) = self.begin_fetch() {
            fetching.cancelled().await;
        }
    }

    /// Returns the fetch that is under way, if there is one now.
    fn begin_fetch(self: &Arc<Self>) -> Option<CancellationToken> {
        let now = Instant::now();
        let mut fetched = self.fetched.lock();
        let has_turn = fetched.turns_until - now <= FETCH_INTERVAL * (FETCHES_AT_ONCE - 1);
        if fetched.fetching.is_none() && has_turn && (self.discovery.is_some() || self.key_set.is_some()) {
            fetched.turns_until = fetched.turns_until.max(now) + FETCH_INTERVAL;
            fetched.fetching = Some(CancellationToken::new());
            failure::spawn(Box::pin(self.clone().run_fetch()));
        }
        fetched.fetching.clone()
    }

    async fn run_fetch(self: Arc<Self>) {
        let keys = timeout(self.timeout, self.download()).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        let fault = keys.as_ref().err().map(|error| format!("cannot fetch the provider's keys: {error:#}"));
        if let Some(fault) = &fault {
            tracing::warn!("{}", clip(fault));
        }
        let mut fetched = self.fetched.lock();
        fetched.fault = fault;
        if let Ok(keys) = keys {
            fetched.keys = keys;
            fetched.fetched_at = Some(Instant::now());
        }
        fetched.fetching.take().inspect(|fetching| fetching.cancel());
    }

    async fn download(&self) -> Result<Vec<SigningKey>> {
        let wants_issuer = std::mem::take(&mut self.fetched.lock().wants_issuer);
        let url = match &self.key_set {
            Some(url) => {
                if wants_issuer && let Err(error) = self.discover().await {
                    tracing::warn!("cannot ask the provider for its name: {}", clip(&format!("{error:#}")));
                }
                url
            }
            None => &secure_url(self.discover().await?["jwks_uri"].as_str().context("discovery gives no jwks_uri")?)?,
        };
        SigningKey::of_set(&get_json(&self.client, url).await?).with_context(|| url.to_string())
    }

    async fn discover(&self) -> Result<Json> {
        let document = get_json(&self.client, self.discovery.as_ref().context("it has no issuer")?).await?;
        self.fetched.lock().discovered_issuer =
            document["issuer"].as_str().filter(|name| !name.is_empty()).map(String::from);
        Ok(document)
    }
}
