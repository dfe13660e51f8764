//! Turns requests into visits, and what pages and actions return into responses.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::json;

use super::guard;
use super::pages::login::{self, LoginForm};
use super::pages::problem;
use super::prefix::PathPrefix;
use super::route::{ConsoleHandler, ConsoleRoute, VisitHandler};
use super::session::{self, PrivateCookie, Sessions};
use super::url::{Params, Url};
use super::visit::Visit;
use crate::manage::admin::{Admin, Error, Management, Result};
use crate::manage::http::audit::{AuditedOutcome, AuditedRequest};
use crate::manage::http::reply::{classify, json_response, with_status};
use crate::manage::http::request::read_body;
use crate::manage::http::{HttpEndpoint, HttpPeer};
use crate::sys::clock::Instant;

pub struct ConsoleEndpoint {
    pub route: ConsoleRoute,
    pub sessions: Arc<Sessions>,
}

impl HttpEndpoint for ConsoleEndpoint {
    fn answer(&self, management: Arc<Management>, request: Request) -> BoxFuture<'_, Response> {
        let answer = async {
            let config = management.config.clone();
            let prefix = PathPrefix(&config.http_path_prefix);
            guard::harden(match self.route.handler {
                ConsoleHandler::Visit(handler) => self.visit(handler, management, request).await,
                ConsoleHandler::Asset(asset) => asset.response(),
                ConsoleHandler::RedirectHome => prefix.redirect("/"),
                ConsoleHandler::LogIn => self.log_in(&management, request).await,
                ConsoleHandler::LogOut => self.log_out(&management, &request),
                ConsoleHandler::BeginSignIn => self.begin_sign_in(&management, request).await,
                ConsoleHandler::FinishSignIn => self.finish_sign_in(&management, request).await,
            })
        };
        answer.boxed()
    }
}

impl ConsoleEndpoint {
    async fn admin(&self, management: &Arc<Management>, token: &str, address: Result<SocketAddr>) -> Result<Admin> {
        let since = management.serving_since()?;
        let lifetime = management.config.console_session_timeout.to_duration();
        let login = self.sessions.find(token, since, lifetime, Instant::now()).ok_or(Error::LoginFailed)?;
        let address = address?;
        let caller = login.lock().await.readmit(management, token, address).await.map_err(|error| match error {
            Error::Unavailable(_) => error,
            _ => {
                if error == Error::LoginFailed {
                    self.sessions.close(token);
                }
                Error::LoginFailed
            }
        })?;
        // An administrator from another backend can come back whatever becomes of the broker's own users.
        let is_own_user = caller.principal().is_some_and(|principal| principal.is_internal());
        let admin = management.admin(caller)?;
        Ok(if is_own_user { admin.keeping_an_administrator(address.ip()) } else { admin })
    }

    async fn visit(&self, handler: VisitHandler, management: Arc<Management>, request: Request) -> Response {
        let headers = request.headers();
        let prefix = PathPrefix(&management.config.http_path_prefix);
        let is_from_script = guard::is_from_script(headers);
        if request.method() == Method::POST && !is_from_script {
            return refuse_other_site();
        }
        let theme = theme(headers);
        let query = Params::parse(request.uri().query().unwrap_or_default().as_bytes());
        let url = Url { path: self.route.path, query };
        let host = host_name(headers).into();
        let is_poll = guard::text(headers, guard::SCRIPT_HEADER) == Some("poll");
        let (token, address) = (PrivateCookie::SESSION.get(headers), address(&request));
        let admin = match self.admin(&management, &token, address).await {
            Ok(admin) => admin,
            Err(error) if is_from_script => return refusal(&error),
            Err(Error::LoginFailed) => {
                let form = LoginForm {
                    config: &management.config,
                    next: &after_login(handler, &url),
                    name: "",
                    refusal: None,
                };
                return prefix.html(login::page(theme, form));
            }
            Err(error) => return with_status(status(&error), prefix.html(problem::outage(theme, &error))),
        };
        let visit = match read_body(request, self.route.body_limit).await {
            Ok(body) => Visit { admin, url, body, host, is_poll, theme },
            Err(response) => return response,
        };
        let may_repeat = |result: &Result<Response>| {
            !matches!(handler, VisitHandler::Action(_))
                || result.as_ref().is_err_and(|error| *error.terse() == Error::Undecided)
        };
        let result = visit.admin.caller().attempt(|| run(handler, &visit, prefix), may_repeat).await;
        audit(&management, handler, &visit, result.as_ref().err());
        match result {
            Ok(response) => response,
            Err(error) if is_from_script => refusal(&error),
            Err(error) => with_status(status(&error), prefix.html(problem::page(&visit, &error).render(&visit))),
        }
    }
}

fn audit(management: &Management, handler: VisitHandler, visit: &Visit, error: Option<&Error>) {
    let is_action = matches!(handler, VisitHandler::Action(_));
    let outcome = match error {
        Some(error) if let Some(reason) = error.refusal().filter(|_| !visit.is_poll) => {
            AuditedOutcome::Refused(reason.into())
        }
        _ if !is_action => return,
        Some(error) => AuditedOutcome::Failed(status(error)),
        None => AuditedOutcome::Done,
    };
    let request = AuditedRequest::new(visit.admin.caller(), if is_action { "POST" } else { "GET" }, visit.url.path);
    request
        .with_fields("query", visit.query().iter())
        .with_fields("body", visit.form().iter())
        .record(management, outcome);
}

async fn run(handler: VisitHandler, visit: &Visit, prefix: PathPrefix<'_>) -> Result<Response> {
    match handler {
        VisitHandler::Page(make) => {
            let prefix = prefix.0.to_owned();
            visit.spawn_blocking(move |visit| Ok(PathPrefix(&prefix).html(make(visit)?.render(visit)))).await
        }
        VisitHandler::AwaitedPage(make) => Ok(prefix.html(make(visit).await?.render(visit))),
        VisitHandler::Download(make) => visit.spawn_blocking(make).await,
        VisitHandler::Action(act) => Ok(prefix.reply(act(visit).await?)),
        VisitHandler::Preview(show) => Ok(prefix.html(show(visit).await?)),
    }
}

/// Where a login leads. A download would leave the login form showing, so the script starts it from the page above it.
fn after_login(handler: VisitHandler, url: &Url) -> String {
    match (handler, url.path.rsplit_once('/')) {
        (VisitHandler::Download(_), Some((page, file))) => format!("{}#download={file}", url.at(page)),
        _ => url.to_string(),
    }
}

pub fn address(request: &Request) -> Result<SocketAddr> {
    match request.extensions().get::<HttpPeer>() {
        Some(HttpPeer::Network(address)) => Ok(*address),
        _ => Err(Error::LoginFailed),
    }
}

/// The `Host` header without its port. An IPv6 address has colons of its own, inside brackets.
fn host_name(headers: &HeaderMap) -> &str {
    let host = guard::text(headers, "host").unwrap_or("localhost");
    host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name)
}

pub fn theme(headers: &HeaderMap) -> Option<&'static str> {
    let chosen = session::cookie(headers, "leveret_theme")?;
    ["light", "dark"].into_iter().find(|theme| *theme == chosen)
}

pub fn status(error: &Error) -> StatusCode {
    // The API answers a refusal with 401, which the script would take for a session that has ended.
    if let Error::Refused(_) = error.terse() { StatusCode::FORBIDDEN } else { classify(error).0 }
}

fn refusal(error: &Error) -> Response {
    with_status(status(error), json_response(&json!({ "reason": problem::explain(error) })))
}

pub fn refuse_other_site() -> Response {
    refusal(&Error::Refused("Only the console's own pages may do this.".into()))
}
