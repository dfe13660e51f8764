//! OAuth 2: a signed JWT stands for the password, and its claims give the name, the tags and the permissions.

mod claims;
mod keys;
mod provider;
mod sign_in;
mod signature;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::BoxFuture;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use serde_json::Value as Json;

use crate::auth::backend::{Backend, BackendError, Purpose, SignInProvider};
use crate::auth::{Credentials, Principal};
use crate::config::Config;
use crate::log::clip;
use crate::time::WallTime;
use provider::Provider;

/// How far the provider's clock may be ahead, for `nbf`. A token gets no time past its `exp`.
const CLOCK_SKEW_SECONDS: u64 = 5;

/// The tokens that are for one resource server.
struct Audience {
    id: String,
    config: Config,
    algorithms: Vec<Algorithm>,
    provider: Arc<Provider>,
}

pub struct OAuthBackend(Vec<Audience>);

fn denied(reason: impl Into<String>) -> BackendError {
    BackendError::Denied(reason.into())
}

/// The library's own texts can quote a token.
fn explain(error: jsonwebtoken::errors::Error) -> BackendError {
    denied(match error.kind() {
        ErrorKind::InvalidSignature => "the token's signature is wrong".into(),
        ErrorKind::InvalidAlgorithm => "the token's algorithm is not one for its key".into(),
        ErrorKind::InvalidAudience => "the token is for another audience".into(),
        ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
        ErrorKind::MissingRequiredClaim(name) => format!("the token has no valid {name}"),
        ErrorKind::InvalidClaimFormat(name) => format!("the token's {name} is malformed"),
        _ => "the token is malformed, or has an algorithm that is not supported".to_owned(),
    })
}

impl OAuthBackend {
    pub fn new(config: &Config) -> Result<Self> {
        signature::install();
        let audiences = config.oauth_audiences()?.into_iter().map(Audience::new).collect::<Result<Vec<_>>>()?;
        ensure!(!audiences.is_empty(), "it needs oauth_resource_server_id");
        Ok(Self(audiences))
    }

    pub fn sign_in(&self, config: &Arc<Config>) -> Result<Option<Arc<dyn SignInProvider>>> {
        let open = |_| {
            let wanted = config.console_oauth_resource_server.as_ref();
            let audience = self.0.iter().find(|audience| wanted.is_none_or(|id| *id == audience.id));
            let audience = audience.context("console_oauth_resource_server names no resource server")?;
            anyhow::Ok(Arc::new(sign_in::SignIn::new(config, &audience.config)?) as _)
        };
        config.console_oauth_client_id.as_ref().map(open).transpose().context("the console's sign-in")
    }

    /// This only chooses whose keys to check the token with. [`Audience::verify`] checks the claim.
    fn audience_of(&self, token: &str) -> &Audience {
        let [first, _, ..] = &self.0[..] else { return &self.0[0] };
        let claims: Json = jsonwebtoken::dangerous::insecure_decode_claims(token).unwrap_or_default();
        let is_named = |audience: &&Audience| claims::texts(&claims["aud"]).any(|name| name == audience.id);
        self.0.iter().find(is_named).unwrap_or(first)
    }
}

impl Audience {
    fn new(config: Config) -> Result<Self> {
        let algorithm = |name: &String| {
            let known = if name.eq_ignore_ascii_case("EdDSA") {
                Ok(Algorithm::EdDSA)
            } else {
                name.to_ascii_uppercase().parse()
            };
            known.map_err(|_| anyhow!("oauth_algorithms has {name:?}, which is not supported"))
        };
        let has_keys =
            config.oauth_issuer.is_some() || config.oauth_discovery_url.is_some() || config.oauth_jwks_uri.is_some();
        ensure!(
            has_keys || !config.oauth_signing_keys.is_empty(),
            "it needs oauth_issuer, oauth_jwks_uri or oauth_signing_keys"
        );
        Ok(Self {
            id: config.oauth_resource_server_id.clone().unwrap_or_default(),
            algorithms: config.oauth_algorithms.iter().map(algorithm).collect::<Result<_>>()?,
            provider: Provider::new(&config)?,
            config,
        })
    }

    async fn verify(&self, token: &str) -> Result<Principal, BackendError> {
        let header = jsonwebtoken::decode_header(token).map_err(explain)?;
        if !self.algorithms.is_empty() && !self.algorithms.contains(&header.alg) {
            return Err(denied(format!("oauth_algorithms does not list {:?}", header.alg)));
        } else if header.crit.is_some() {
            return Err(denied("the token's header has extensions that must be understood"));
        }
        let key = self.provider.key(header.kid.as_deref().or(self.config.oauth_default_key.as_deref())).await?;
        if key.algorithm.is_some_and(|only| only != header.alg) || key.key.family() != header.alg.family() {
            return Err(explain(ErrorKind::InvalidAlgorithm.into()));
        }
        let mut validation = Validation::new(header.alg);
        validation.leeway = CLOCK_SKEW_SECONDS;
        validation.validate_nbf = true;
        validation.validate_exp = false;
        validation.validate_aud = self.config.oauth_verify_audience;
        validation.set_audience(&[&self.id]);
        validation.set_required_spec_claims(if validation.validate_aud { &["exp", "aud"][..] } else { &["exp"] });
        let claims: Json = jsonwebtoken::decode(token, &key.key, &validation).map_err(explain)?.claims;

        let expires_at = WallTime::new((claims["exp"].as_f64().unwrap_or_default() * 1000.0) as u64);
        if expires_at <= WallTime::now() {
            return Err(denied(format!("the token expired at {}", expires_at.to_rfc3339())));
        }
        let issuer = claims["iss"].as_str().unwrap_or_default();
        if !self.provider.issues_as(issuer).await {
            return Err(denied(format!("the token's issuer is {:?}, and not that of the settings", clip(issuer))));
        }
        let principal =
            claims::principal(&claims, &self.id, &self.config).ok_or_else(|| denied("the token names no user"))?;
        Ok(Principal { expires_at: Some(expires_at), ..principal })
    }
}

impl Backend for OAuthBackend {
    fn identify<'a>(&'a self, who: &'a Credentials, _: Purpose) -> BoxFuture<'a, Result<Principal, BackendError>> {
        Box::pin(async move {
            let token = who.token().ok_or(BackendError::NotApplicable)?;
            self.audience_of(token).verify(token).await
        })
    }
}
