//! The console as a client of an OpenID provider. The broker redeems the code, so no token reaches the browser.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use futures_util::future::BoxFuture;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::provider::{discovery_url, get_json, secure_url};
use crate::auth::backend::{SignInProvider, SignInTokens};
use crate::auth::backends::web::{WebClient, WebUrl, encode_form, with_query};
use crate::config::Config;
use crate::sys::clock::{Instant, timeout};

const DISCOVERY_LIFETIME: Duration = Duration::from_secs(300);
const DISCOVERY_RETRY: Duration = Duration::from_secs(2);
/// Anyone can make the broker redeem a code, so only this many are redeemed at once.
const MAX_TOKEN_REQUESTS: usize = 16;

pub struct SignIn {
    config: Arc<Config>,
    client: WebClient,
    discovery: Option<WebUrl>,
    authorization_endpoint: Option<String>,
    token_endpoint: Option<String>,
    /// The discovery document, or why there is none, and until when that holds.
    document: tokio::sync::Mutex<Option<(Result<Json, String>, Instant)>>,
    permits: Semaphore,
}

impl SignIn {
    /// `audience` has the settings of the provider.
    pub fn new(config: &Arc<Config>, audience: &Config) -> Result<Self> {
        let discovery = config.console_oauth_discovery_url.clone().or_else(|| discovery_url(audience));
        let has_endpoints = audience.oauth_authorization_endpoint.is_some() && audience.oauth_token_endpoint.is_some();
        ensure!(discovery.is_some() || has_endpoints, "it needs oauth_issuer or console_oauth_discovery_url");
        Ok(Self {
            config: config.clone(),
            client: WebClient::new(&audience.oauth_tls)?,
            discovery: discovery.as_deref().map(secure_url).transpose()?,
            authorization_endpoint: audience.oauth_authorization_endpoint.clone(),
            token_endpoint: audience.oauth_token_endpoint.clone(),
            document: None.into(),
            permits: Semaphore::new(MAX_TOKEN_REQUESTS),
        })
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.config.auth_timeout.to_duration(), request)
            .await
            .map_err(|_| anyhow!("the provider does not answer"))?
    }

    async fn endpoint(&self, configured: &Option<String>, name: &str) -> Result<String> {
        let (None, Some(discovery)) = (configured, &self.discovery) else {
            return configured.clone().with_context(|| format!("there is no {name}"));
        };
        let mut kept = self.document.lock().await;
        let (document, _) = match kept.take().filter(|(_, until)| Instant::now() < *until) {
            Some(current) => kept.insert(current),
            None => {
                let fetched = get_json(&self.client, discovery).await.map_err(|error| format!("{error:#}"));
                let until = Instant::now() + if fetched.is_ok() { DISCOVERY_LIFETIME } else { DISCOVERY_RETRY };
                kept.insert((fetched, until))
            }
        };
        let document = document.as_ref().map_err(|fault| anyhow!("{fault}"))?;
        Ok(document[name].as_str().with_context(|| format!("discovery gives no {name}"))?.into())
    }

    fn form(&self, fields: &[(&str, &str)], more: &[(String, String)]) -> String {
        let client = ("client_id", self.config.console_oauth_client_id.as_deref().unwrap_or_default());
        let all = fields.iter().copied().chain([client]).chain(more.iter().map(|(name, value)| (&**name, &**value)));
        encode_form(all.map(|(name, value)| (name, value.as_bytes())))
    }

    async fn request_tokens(&self, grant: &[(&str, &str)]) -> Result<SignInTokens> {
        let _permit = self.permits.acquire().await;
        let url = secure_url(&self.endpoint(&self.token_endpoint, "token_endpoint").await?)?;
        let secret = self.config.console_oauth_client_secret.as_deref().map(|secret| ("client_secret", secret));
        let form = self.form(&[grant, secret.as_slice()].concat(), &self.config.console_oauth_token_params);
        let (status, body) = self.client.post(&url, &form).await?;
        let answer: Json = serde_json::from_slice(&body).unwrap_or_default();
        let text = |name: &str| answer[name].as_str().map(String::from);
        match text("access_token").filter(|_| status.is_success()) {
            Some(access) => Ok(SignInTokens { access, refresh: text("refresh_token") }),
            None => bail!("{url} answers {status} with no token: {}", text("error").unwrap_or_default()),
        }
    }
}

impl SignInProvider for SignIn {
    fn authorization_url<'a>(
        &'a self,
        redirect_uri: &'a str,
        state: &'a str,
        verifier: &'a str,
    ) -> BoxFuture<'a, Result<String>> {
        Box::pin(self.in_time(async move {
            let endpoint = self.endpoint(&self.authorization_endpoint, "authorization_endpoint").await?;
            secure_url(&endpoint)?;
            let fields = [
                ("response_type", "code"),
                ("redirect_uri", redirect_uri),
                ("scope", &self.config.console_oauth_scopes),
                ("state", state),
                ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))),
                ("code_challenge_method", "S256"),
            ];
            Ok(with_query(&endpoint, &self.form(&fields, &self.config.console_oauth_authorization_params)))
        }))
    }

    fn redeem<'a>(
        &'a self,
        code: &'a str,
        redirect_uri: &'a str,
        verifier: &'a str,
    ) -> BoxFuture<'a, Result<SignInTokens>> {
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", verifier),
        ];
        Box::pin(self.in_time(async move { self.request_tokens(&grant).await }))
    }

    fn refresh<'a>(&'a self, refresh_token: &'a str) -> BoxFuture<'a, Result<SignInTokens>> {
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        Box::pin(self.in_time(async move { self.request_tokens(&grant).await }))
    }
}
