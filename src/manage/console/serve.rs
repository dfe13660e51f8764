//! Turns requests into visits, and what pages and actions return into responses.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodFilter, get, on, post};
use futures_util::future::BoxFuture;
use maud::Markup;
use serde_json::json;

use super::guard;
use super::pages::{login, problem};
use super::session::{self, Sessions};
use super::ui::layout::ConsolePage;
use super::url::{Params, Url};
use super::visit::{ActionReply, Visit};
use crate::manage::admin::{Caller, Error, Management, Result};
use crate::manage::http::request::{MIB, is_from_another_site, read_body};
use crate::manage::http::response::classify;
use crate::manage::http::{HttpPeer, Routes};
use crate::sys::clock::Instant;

const MAX_FORM: usize = 4 * MIB;
const MAX_LOGIN: usize = 64 * 1024;

type Handler = Box<dyn Fn(Visit) -> BoxFuture<'static, Result<Response>> + Send + Sync>;

struct ConsoleRoute {
    path: &'static str,
    max_body: usize,
    sessions: Arc<Sessions>,
    handler: Handler,
}

/// Collects the console's routes.
pub struct Console {
    sessions: Arc<Sessions>,
    routes: Routes,
}

fn html(markup: Markup) -> Response {
    Html(markup.into_string()).into_response()
}

impl Console {
    pub fn new(sessions: Arc<Sessions>) -> Self {
        Self { sessions, routes: Routes::new() }
    }

    fn add(self, method: MethodFilter, path: &'static str, max_body: usize, handler: Handler) -> Self {
        let endpoint = Arc::new(ConsoleRoute { path, max_body, sessions: self.sessions.clone(), handler });
        let answer = async move |State(management), request| endpoint.answer(management, request).await;
        Self { routes: self.routes.route(path, on(method, answer)), ..self }
    }

    pub fn download(self, path: &'static str, make: fn(&Visit) -> Result<Response>) -> Self {
        self.add(MethodFilter::GET, path, 0, Box::new(move |visit| Box::pin(visit.spawn_blocking(make))))
    }

    pub fn page(self, path: &'static str, make: fn(&Visit) -> Result<ConsolePage>) -> Self {
        let render = move |visit: &Visit| make(visit).map(|page| html(page.render(visit)));
        self.add(MethodFilter::GET, path, 0, Box::new(move |visit| Box::pin(visit.spawn_blocking(render))))
    }

    /// For a page that has to wait for the broker.
    pub fn awaited_page<F>(self, path: &'static str, make: fn(Visit) -> F) -> Self
    where
        F: Future<Output = Result<ConsolePage>> + Send + 'static,
    {
        let render = move |visit: Visit| async move { make(visit.clone()).await.map(|page| html(page.render(&visit))) };
        self.add(MethodFilter::GET, path, 0, Box::new(move |visit| Box::pin(render(visit))))
    }

    pub fn action<F>(self, path: &'static str, act: fn(Visit) -> F) -> Self
    where
        F: Future<Output = Result<ActionReply>> + Send + 'static,
    {
        self.upload(path, MAX_FORM, act)
    }

    pub fn upload<F>(self, path: &'static str, max_body: usize, act: fn(Visit) -> F) -> Self
    where
        F: Future<Output = Result<ActionReply>> + Send + 'static,
    {
        let run = move |visit| async move { act(visit).await.map(|done| Json(done).into_response()) };
        self.add(MethodFilter::POST, path, max_body, Box::new(move |visit| Box::pin(run(visit))))
    }

    /// The routes, with those that begin and end a session.
    pub fn finish(self) -> Routes {
        let (opened, closed) = (self.sessions.clone(), self.sessions);
        let enter = async move |State(management), request| log_in(&opened, management, request).await;
        let leave = async move |headers: HeaderMap| log_out(&closed, &headers);
        self.routes.route("/login", get(async || Redirect::to("/")).post(enter)).route("/logout", post(leave))
    }
}

fn address(request: &Request) -> Result<SocketAddr> {
    match request.extensions().get::<HttpPeer>() {
        Some(HttpPeer::Network(address)) => Ok(*address),
        _ => Err(Error::LoginFailed),
    }
}

fn theme(headers: &HeaderMap) -> Option<&'static str> {
    ["light", "dark"].into_iter().find(|theme| session::cookie(headers, "leveret_theme") == Some(theme))
}

fn status(error: &Error) -> StatusCode {
    // The API says 401 to both, but here that would mean a session that has ended.
    if let Error::Refused(_) = error { StatusCode::FORBIDDEN } else { classify(error).0 }
}

fn refusal(error: &Error) -> Response {
    (status(error), Json(json!({ "reason": problem::explain(error) }))).into_response()
}

fn foreign() -> Response {
    refusal(&Error::Refused("Only the console's own pages may do this.".into()))
}

impl ConsoleRoute {
    fn caller(&self, management: &Management, request: &Request) -> Result<Caller> {
        let (token, since) = (session::token(request.headers()), management.serving_since()?);
        let known = self.sessions.find(token, since, Instant::now()).ok_or(Error::LoginFailed)?;
        management.readmit(&known, address(request)?).map_err(|_| Error::LoginFailed)
    }

    async fn answer(&self, management: Arc<Management>, request: Request) -> Response {
        let headers = request.headers();
        let (from_script, theme) = (guard::is_from_script(headers), theme(headers));
        if request.method() == Method::POST && !from_script {
            return foreign();
        }
        let url = Url { path: self.path, query: Params::parse(request.uri().query().unwrap_or_default().as_bytes()) };
        let admin = match self.caller(&management, &request).and_then(|caller| management.admin(caller)) {
            Ok(admin) => admin,
            Err(error) if from_script => return refusal(&error),
            Err(Error::LoginFailed) => return html(login::page(theme, &url.to_string(), "", None)),
            Err(error) => return (status(&error), html(problem::outage(theme, &error))).into_response(),
        };
        let host = guard::text(headers, "host").unwrap_or("localhost");
        let host = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name).into();
        let is_poll = guard::text(headers, guard::SCRIPT_HEADER) == Some("poll");
        let visit = match read_body(request, self.max_body).await {
            Ok(body) => Visit { admin, url, body, host, is_poll, theme },
            Err(response) => return response,
        };
        match (self.handler)(visit.clone()).await {
            Ok(response) => response,
            Err(error) if from_script => refusal(&error),
            Err(error) => (status(&error), html(problem::page(&visit, &error).render(&visit))).into_response(),
        }
    }
}

/// Whether `next` leads to a page of this site. Browsers read `//` and `/\` as the start of a host's name.
fn is_local(next: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'\\';
    next.starts_with('/') && !next.contains("//") && next.bytes().all(is_plain)
}

async fn log_in(sessions: &Sessions, management: Arc<Management>, request: Request) -> Response {
    let (headers, address) = (request.headers().clone(), address(&request));
    if is_from_another_site(&headers) {
        return foreign();
    }
    let form = match read_body(request, MAX_LOGIN).await {
        Ok(body) => Params::parse(&body),
        Err(response) => return response,
    };
    let (name, next) = (form.get("username"), form.find("next").filter(|next| is_local(next)).unwrap_or("/"));
    let address = management.serving_since().and(address);
    let caller = address.and_then(|address| management.login(name, form.get("password").as_bytes(), address));
    match caller.map(|caller| sessions.open(caller, Instant::now())) {
        Ok(token) => {
            sessions.close(session::token(&headers));
            ([(header::SET_COOKIE, session::set_cookie(&headers, Some(&token)))], Redirect::to(next)).into_response()
        }
        Err(error) => (status(&error), html(login::page(theme(&headers), next, name, Some(&error)))).into_response(),
    }
}

fn log_out(sessions: &Sessions, headers: &HeaderMap) -> Response {
    if !guard::is_from_script(headers) {
        return foreign();
    }
    sessions.close(session::token(headers));
    let done = ActionReply::new("You are logged out.").then(&Url::new("/"));
    ([(header::SET_COOKIE, session::set_cookie(headers, None))], Json(done)).into_response()
}
