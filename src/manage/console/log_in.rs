//! Beginning and ending a session: with a password, or at an OpenID provider by authorization code with PKCE.
//!
//! A sign-in that is under way is kept in the browser, in a cookie. So it costs the broker nothing, and can end on
//! another node.

use std::net::SocketAddr;

use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::guard::{self, text};
use super::pages::login::{self, LoginForm};
use super::prefix::PathPrefix;
use super::route::SIGN_IN_CALLBACK;
use super::serve::{ConsoleEndpoint, address, refuse_other_site, status, theme};
use super::session::{ConsoleLogin, PrivateCookie, random_token};
use super::url::{Params, Url};
use super::visit::ActionReply;
use crate::audit::{Actor, AuditRecord, Interface};
use crate::auth::Credentials;
use crate::manage::admin::{Error, Management, Result};
use crate::manage::http::login::is_from_another_site;
use crate::manage::http::reply::with_status;
use crate::manage::http::request::read_body;
use crate::sys::clock::Instant;

/// A longer address would not fit in a cookie.
const MAX_NEXT_BYTES: usize = 2000;

#[derive(Serialize, Deserialize)]
struct PendingSignIn {
    state: String,
    verifier: String,
    origin: String,
    next: String,
}

impl PendingSignIn {
    fn redirect_uri(&self, management: &Management) -> String {
        format!("{}{}{SIGN_IN_CALLBACK}", self.origin, management.config.http_path_prefix)
    }
}

/// Where a login leads. It must be a page of this site, and browsers read `//` and `/\` as the start of a host's name.
fn local_page(next: &str) -> &str {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'\\';
    if next.starts_with('/') && !next.contains("//") && next.bytes().all(is_plain) { next } else { "/" }
}

fn with_cookie(cookie: String, mut response: Response) -> Response {
    response.headers_mut().extend(cookie.try_into().ok().map(|cookie| (header::SET_COOKIE, cookie)));
    response
}

/// The console's origin as the browser has it, which a proxy may hide. The login page has been the referrer.
fn own_origin(headers: &HeaderMap) -> String {
    let referrer =
        text(headers, "referer").filter(|_| !is_from_another_site(headers)).and_then(|url| url.split_once("://"));
    let (scheme, rest) = referrer.unwrap_or(("http", text(headers, "host").unwrap_or_default()));
    format!("{scheme}://{}", rest.split('/').next().unwrap_or_default())
}

fn refuse(management: &Management, headers: &HeaderMap, next: &str, name: &str, error: &Error) -> Response {
    let form = LoginForm { config: &management.config, next, name, refusal: Some(error) };
    with_status(status(error), PathPrefix(&management.config.http_path_prefix).html(login::page(theme(headers), form)))
}

fn sign_in_failure(management: &Management, address: SocketAddr, reason: &str) -> Error {
    tracing::warn!(peer = %address, reason = &*crate::log::clip(reason), "single sign-on has failed");
    let actor = Actor { user: "", address: Some(address), via: Interface::Console };
    management.authenticator.note_http_refusal(AuditRecord::login(actor), reason);
    Error::Refused("Signing in has failed. The broker's log says why.".into())
}

impl ConsoleEndpoint {
    /// Returns the cookie's value.
    async fn open_session(
        &self,
        management: &Management,
        headers: &HeaderMap,
        address: SocketAddr,
        credentials: Credentials,
        refresh_token: Option<String>,
    ) -> Result<String> {
        management.serving_since()?;
        let standing = management.begin_session(credentials.clone(), address).await?;
        let (token, user) = (random_token(), standing.name().to_owned());
        self.sessions.open(
            &token,
            &user,
            ConsoleLogin::new(standing, credentials, refresh_token, &token),
            Instant::now(),
        );
        self.sessions.close(&PrivateCookie::SESSION.get(headers));
        Ok(token)
    }

    pub(super) async fn log_in(&self, management: &Management, request: Request) -> Response {
        let headers = request.headers().clone();
        let address = address(&request).ok().filter(|_| !is_from_another_site(&headers));
        let Some(address) = address else { return refuse_other_site() };
        let form = match read_body(request, self.route.body_limit).await {
            Ok(body) => Params::parse(&body),
            Err(response) => return response,
        };
        let (name, next) = (form.get("username"), local_page(form.get("next")));
        if !management.config.console_password_login {
            return refuse(
                management,
                &headers,
                next,
                name,
                &Error::Refused("This console takes no passwords.".into()),
            );
        }
        let credentials = Credentials { user: name.into(), secret: Some(form.get("password").into()) };
        match self.open_session(management, &headers, address, credentials, None).await {
            Ok(token) => with_cookie(
                PrivateCookie::SESSION.set(&headers, text(&headers, "origin").unwrap_or_default(), Some(&token)),
                PathPrefix(&management.config.http_path_prefix).redirect(next),
            ),
            Err(error) => refuse(management, &headers, next, name, &error),
        }
    }

    pub(super) fn log_out(&self, management: &Management, request: &Request) -> Response {
        let headers = request.headers();
        if !guard::is_from_script(headers) {
            return refuse_other_site();
        }
        if let Some(user) = self.sessions.close(&PrivateCookie::SESSION.get(headers)) {
            let actor = Actor { user: &user, address: address(request).ok(), via: Interface::Console };
            management
                .authenticator
                .audit
                .record(AuditRecord { action: "log out".into(), ..AuditRecord::login(actor) });
        }
        let reply = ActionReply::new("You are logged out.").then(&Url::new("/"));
        let cookie = PrivateCookie::SESSION.set(headers, text(headers, "origin").unwrap_or_default(), None);
        with_cookie(cookie, PathPrefix(&management.config.http_path_prefix).reply(reply))
    }

    /// Sends the browser to the provider.
    pub(super) async fn begin_sign_in(&self, management: &Management, request: Request) -> Response {
        let (Some(provider), Ok(address)) = (&management.authenticator.sign_in, address(&request)) else {
            return Error::NotFound.into();
        };
        let (head, _) = request.into_parts();
        let query = Params::parse(head.uri.query().unwrap_or_default().as_bytes());
        let next = local_page(query.find("next").filter(|next| next.len() <= MAX_NEXT_BYTES).unwrap_or_default());
        let pending = PendingSignIn {
            state: random_token(),
            verifier: random_token(),
            origin: own_origin(&head.headers),
            next: next.into(),
        };
        match provider.authorization_url(&pending.redirect_uri(management), &pending.state, &pending.verifier).await {
            Ok(url) => {
                let value = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&pending).expect("a sign-in is text"));
                let cookie = PrivateCookie::SIGN_IN.set(&head.headers, &pending.origin, Some(&value));
                with_cookie(cookie, Redirect::to(&url).into_response())
            }
            Err(error) => refuse(
                management,
                &head.headers,
                next,
                "",
                &sign_in_failure(management, address, &format!("{error:#}")),
            ),
        }
    }

    /// Takes the code that the provider has sent the browser back with.
    pub(super) async fn finish_sign_in(&self, management: &Management, request: Request) -> Response {
        let (Some(provider), Ok(address)) = (&management.authenticator.sign_in, address(&request)) else {
            return Error::NotFound.into();
        };
        let (head, _) = request.into_parts();
        let headers = &head.headers;
        let query = Params::parse(head.uri.query().unwrap_or_default().as_bytes());
        let pending = BASE64_URL_SAFE_NO_PAD.decode(PrivateCookie::SIGN_IN.get(headers)).ok();
        let pending = pending.and_then(|json| serde_json::from_slice::<PendingSignIn>(&json).ok());
        let Some(pending) =
            pending.filter(|pending| pending.state.as_bytes().ct_eq(query.get("state").as_bytes()).into())
        else {
            let error = sign_in_failure(management, address, "this browser has begun no sign-in with that state");
            return refuse(management, headers, "/", "", &error);
        };
        let fail = |reason: &str| sign_in_failure(management, address, reason);
        let opened = async {
            let code =
                query.filled("code").ok_or_else(|| fail(&format!("the provider answers {}", query.get("error"))))?;
            let tokens = provider.redeem(code, &pending.redirect_uri(management), &pending.verifier).await;
            let tokens = tokens.map_err(|error| fail(&format!("{error:#}")))?;
            let credentials = Credentials::of_token(tokens.access.as_bytes());
            match self.open_session(management, headers, address, credentials, tokens.refresh).await {
                Err(Error::LoginFailed) => {
                    Err(Error::Refused("The broker does not accept the provider's token. Its log says why.".into()))
                }
                opened => opened,
            }
        };
        let next = local_page(&pending.next);
        let mut response = match opened.await {
            Ok(token) => with_cookie(
                PrivateCookie::SESSION.set(headers, &pending.origin, Some(&token)),
                PathPrefix(&management.config.http_path_prefix).redirect(next),
            ),
            Err(error) => refuse(management, headers, next, "", &error),
        };
        if let Ok(removal) = PrivateCookie::SIGN_IN.set(headers, &pending.origin, None).try_into() {
            response.headers_mut().append(header::SET_COOKIE, removal);
        }
        response
    }
}
