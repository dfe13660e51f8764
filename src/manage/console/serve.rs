//! Turns requests into visits, and what pages and actions return into responses.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::json;

use super::guard;
use super::pages::{login, problem};
use super::prefix::PathPrefix;
use super::route::{ConsoleHandler, ConsoleRoute, VisitHandler};
use super::session::{self, Sessions};
use super::url::{Params, Url};
use super::visit::{ActionReply, Visit};
use crate::manage::admin::{Admin, Error, Management, Result};
use crate::manage::http::login::is_from_another_site;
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
                ConsoleHandler::LogIn => self.log_in(management, request).await,
                ConsoleHandler::LogOut => self.log_out(request.headers(), prefix),
            })
        };
        answer.boxed()
    }
}

impl ConsoleEndpoint {
    fn admin(&self, management: &Arc<Management>, request: &Request) -> Result<Admin> {
        let since = management.serving_since()?;
        let lifetime = management.config.console_session_timeout.to_duration();
        let token = session::token(request.headers());
        let (known, password) =
            self.sessions.find(&token, since, lifetime, Instant::now()).ok_or(Error::LoginFailed)?;
        let address = address(request)?;
        let caller = management.readmit(&known, &password, address).map_err(|error| {
            if error == Error::LoginFailed {
                self.sessions.close(&token);
            }
            Error::LoginFailed
        })?;
        Ok(management.admin(caller)?.keeping_an_administrator(address.ip()))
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
        let admin = match self.admin(&management, &request) {
            Ok(admin) => admin,
            Err(error) if is_from_script => return refusal(&error),
            Err(Error::LoginFailed) => return prefix.html(login::page(theme, &after_login(handler, &url), "", None)),
            Err(error) => return with_status(status(&error), prefix.html(problem::outage(theme, &error))),
        };
        let host = host_name(headers).into();
        let is_poll = guard::text(headers, guard::SCRIPT_HEADER) == Some("poll");
        let visit = match read_body(request, self.route.body_limit).await {
            Ok(body) => Visit { admin, url, body, host, is_poll, theme },
            Err(response) => return response,
        };
        match run(handler, &visit, prefix).await {
            Ok(response) => response,
            Err(error) if is_from_script => refusal(&error),
            Err(error) => with_status(status(&error), prefix.html(problem::page(&visit, &error).render(&visit))),
        }
    }

    async fn log_in(&self, management: Arc<Management>, request: Request) -> Response {
        let headers = request.headers().clone();
        if is_from_another_site(&headers) {
            return refuse_other_site();
        }
        let address = address(&request);
        let form = match read_body(request, self.route.body_limit).await {
            Ok(body) => Params::parse(&body),
            Err(response) => return response,
        };
        let prefix = PathPrefix(&management.config.http_path_prefix);
        let name = form.get("username");
        let password = form.get("password").as_bytes();
        let next = form.find("next").filter(|next| is_local(next)).unwrap_or("/");
        let address = management.serving_since().and(address);
        match address.and_then(|address| management.login(name, password, address)) {
            Ok(caller) => {
                let token = self.sessions.open(caller, password, Instant::now());
                self.sessions.close(&session::token(&headers));
                with_cookie(session::set_cookie(&headers, Some(&token)), prefix.redirect(next))
            }
            Err(error) => {
                with_status(status(&error), prefix.html(login::page(theme(&headers), next, name, Some(&error))))
            }
        }
    }

    fn log_out(&self, headers: &HeaderMap, prefix: PathPrefix<'_>) -> Response {
        if !guard::is_from_script(headers) {
            return refuse_other_site();
        }
        self.sessions.close(&session::token(headers));
        let reply = ActionReply::new("You are logged out.").then(&Url::new("/"));
        with_cookie(session::set_cookie(headers, None), prefix.reply(reply))
    }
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

fn address(request: &Request) -> Result<SocketAddr> {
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

fn theme(headers: &HeaderMap) -> Option<&'static str> {
    let chosen = session::cookie(headers, "leveret_theme")?;
    ["light", "dark"].into_iter().find(|theme| *theme == chosen)
}

/// Whether `next` leads to a page of this site. Browsers read `//` and `/\` as the start of a host's name.
fn is_local(next: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'\\';
    next.starts_with('/') && !next.contains("//") && next.bytes().all(is_plain)
}

fn with_cookie(cookie: String, response: Response) -> Response {
    ([(header::SET_COOKIE, cookie)], response).into_response()
}

fn status(error: &Error) -> StatusCode {
    // The API answers a refusal with 401, which the script would take for a session that has ended.
    if let Error::Refused(_) = error.terse() { StatusCode::FORBIDDEN } else { classify(error).0 }
}

fn refusal(error: &Error) -> Response {
    with_status(status(error), json_response(&json!({ "reason": problem::explain(error) })))
}

fn refuse_other_site() -> Response {
    refusal(&Error::Refused("Only the console's own pages may do this.".into()))
}
