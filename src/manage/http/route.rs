//! One route of the API, and the steps that every request to one goes through.
//!
//! Routes are plain data with a function pointer each, so a new one adds almost nothing to compile.
//! A request is checked in this order: the login, the path, the size of the body, and then whatever
//! its handler checks. Every change and every refusal is audited.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::MethodFilter;
use futures_util::future::BoxFuture;
use serde_json::Value as Json;
use tokio::sync::Semaphore;

use super::audit::{AuditedOutcome, AuditedRequest};
use super::call::ApiCall;
use super::reply::{self, Reply};
use super::request::{self, MIB};
use super::{HttpEndpoint, login};
use crate::config::Config;
use crate::manage::admin::{Admin, Caller, Error, Management, NodeAdmin, Result};
use crate::sys::blocking::in_place;
use crate::sys::failure;

type BrokerHandler = for<'a> fn(&'a Admin, &'a ApiCall) -> Result<Reply<'a>>;
type NodeHandler = for<'a> fn(&'a NodeAdmin, &'a ApiCall) -> Result<Reply<'a>>;
type EarlyCheck = fn(&Admin, &ApiCall) -> Result<()>;

#[derive(Clone, Copy)]
enum RouteHandler {
    /// The answer follows from the settings, and takes neither a login nor a broker.
    Constant(fn(&Config) -> Json),
    Broker(BrokerHandler),
    Node(NodeHandler),
}

#[derive(Clone, Copy)]
enum BodyKind {
    Ignored,
    Json {
        limit: usize,
    },
    /// The whole body, or the fields named `file` of a form.
    File {
        limit: usize,
    },
}

#[derive(Clone, Copy)]
enum LoginRule {
    Required,
    Never,
    /// Only with the setting `prometheus_login`.
    ForScrapers,
    ForTests,
}

/// Which node of a cluster answers a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AnsweredBy {
    Leader,
    /// The node that got the request.
    ThisNode,
    /// For a check of whether a node can serve, where the leader's answer would hide that node's own fault.
    LeaderIfInService,
}

#[derive(Clone, Copy)]
pub struct ApiRoute {
    pub method: MethodFilter,
    pub path: &'static str,
    pub answered_by: AnsweredBy,
    handler: RouteHandler,
    dry_run: Option<BrokerHandler>,
    body: BodyKind,
    early_check: Option<EarlyCheck>,
    login: LoginRule,
    is_blocking: bool,
}

const JSON_BODY: BodyKind = BodyKind::Json { limit: MIB };

pub const fn get(path: &'static str, handler: BrokerHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::GET, path, RouteHandler::Broker(handler), BodyKind::Ignored)
}

/// A [`get`] that is [blocking](ApiRoute::blocking), as every list is.
pub const fn list(path: &'static str, handler: BrokerHandler) -> ApiRoute {
    get(path, handler).blocking()
}

pub const fn put(path: &'static str, handler: BrokerHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::PUT, path, RouteHandler::Broker(handler), JSON_BODY)
}

pub const fn post(path: &'static str, handler: BrokerHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::POST, path, RouteHandler::Broker(handler), JSON_BODY)
}

pub const fn patch(path: &'static str, handler: BrokerHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::PATCH, path, RouteHandler::Broker(handler), JSON_BODY)
}

pub const fn delete(path: &'static str, handler: BrokerHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::DELETE, path, RouteHandler::Broker(handler), BodyKind::Ignored)
}

/// A route about the node that gets the request. It is not forwarded to the leader, and works with no broker.
pub const fn node_get(path: &'static str, handler: NodeHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::GET, path, RouteHandler::Node(handler), BodyKind::Ignored)
}

/// As [`node_get`].
pub const fn node_put(path: &'static str, handler: NodeHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::PUT, path, RouteHandler::Node(handler), JSON_BODY)
}

/// As [`node_get`].
pub const fn node_post(path: &'static str, handler: NodeHandler) -> ApiRoute {
    ApiRoute::new(MethodFilter::POST, path, RouteHandler::Node(handler), JSON_BODY)
}

pub const fn constant(path: &'static str, answer: fn(&Config) -> Json) -> ApiRoute {
    ApiRoute::new(MethodFilter::GET, path, RouteHandler::Constant(answer), BodyKind::Ignored)
}

impl ApiRoute {
    const fn new(method: MethodFilter, path: &'static str, handler: RouteHandler, body: BodyKind) -> Self {
        let answered_by = if let RouteHandler::Node(_) = handler { AnsweredBy::ThisNode } else { AnsweredBy::Leader };
        Self {
            method,
            path,
            answered_by,
            handler,
            dry_run: None,
            body,
            early_check: None,
            login: LoginRule::Required,
            is_blocking: false,
        }
    }

    /// Runs the handler off the threads that carry messages, for work that grows with the broker.
    /// The handler has to give its answer at once.
    pub const fn blocking(self) -> Self {
        Self { is_blocking: true, ..self }
    }

    /// Gives the handler for `?dry_run=true`. A route without one refuses such a request. The handler may block.
    pub const fn with_dry_run(self, handler: BrokerHandler) -> Self {
        Self { dry_run: Some(handler), ..self }
    }

    /// Takes every caller to be [anonymous](Caller::anonymous).
    pub const fn without_login(self) -> Self {
        Self { login: LoginRule::Never, ..self }
    }

    /// Takes every caller to be a [scraper](Caller::scraper), unless the settings ask for a login.
    pub const fn for_scrapers(self) -> Self {
        Self { login: LoginRule::ForScrapers, ..self }
    }

    /// Takes [the login of a test](Management::is_test_login) too.
    pub const fn for_tests(self) -> Self {
        Self { login: LoginRule::ForTests, ..self }
    }

    pub const fn without_body(self) -> Self {
        Self { body: BodyKind::Ignored, ..self }
    }

    pub const fn with_body_limit(self, limit: usize) -> Self {
        Self { body: BodyKind::Json { limit }, ..self }
    }

    pub const fn with_file(self, limit: usize) -> Self {
        Self { body: BodyKind::File { limit }, ..self }
    }

    /// Lets `check` refuse a request to the broker before its body is read.
    pub const fn before_body(self, check: EarlyCheck) -> Self {
        Self { early_check: Some(check), ..self }
    }

    pub const fn answered_by(self, answered_by: AnsweredBy) -> Self {
        Self { answered_by, ..self }
    }

    async fn caller(&self, management: &Management, request: &Parts) -> Result<Caller, Response> {
        match self.login {
            LoginRule::Never => Ok(Caller::anonymous()),
            LoginRule::ForScrapers if !management.config.prometheus_login => Ok(Caller::scraper()),
            rule => login::caller(management, request, matches!(rule, LoginRule::ForTests)).await,
        }
    }

    async fn run(&self, management: Arc<Management>, request: Request) -> Result<Response, Response> {
        if let RouteHandler::Constant(answer) = self.handler {
            return Ok(reply::json_response(&answer(&management.config)));
        }
        let (head, body) = request.into_parts();
        let caller = self.caller(&management, &head).await?;
        let method = head.method.clone();
        let mut call = None;
        let response = self.run_as(&management, &caller, head, body, &mut call).await.unwrap_or_else(|refusal| refusal);
        let refusal = response.extensions().get::<Error>().and_then(Error::refusal);
        if refusal.is_some() || !(method.is_safe() || call.as_ref().is_some_and(|call| call.is_dry_run())) {
            let request = AuditedRequest::new(&caller, method.as_str(), self.path);
            let outcome = match refusal {
                Some(reason) => AuditedOutcome::Refused(reason.into()),
                None if response.status().is_success() => AuditedOutcome::Done,
                None => AuditedOutcome::Failed(response.status()),
            };
            call.iter().fold(request, |request, call| call.describe(request)).record(&management, outcome);
        }
        Ok(response)
    }

    /// Leaves the request in `kept`, if it could be read.
    async fn run_as(
        &self,
        management: &Arc<Management>,
        caller: &Caller,
        head: Parts,
        body: Body,
        kept: &mut Option<Arc<ApiCall>>,
    ) -> Result<Response, Response> {
        let handler = match self.handler {
            RouteHandler::Broker(handler) => handler,
            RouteHandler::Node(handler) => {
                let call = kept.insert(self.read(head, body, None).await?.into());
                let node = management.node(caller.clone());
                return Ok(reply::finish(handler(&node, call)).await);
            }
            RouteHandler::Constant(_) => return Err(Error::NotFound.into()),
        };
        let ranges = request::query(&head.uri)?;
        let admin = &management.admin(caller.clone())?.with_samples(ranges)?;
        let call = &*kept.insert(self.read(head, body, Some(admin)).await?.into());
        let respond = || async move {
            if let Some(dry_run) = self.dry_run.filter(|_| call.is_dry_run()) {
                reply::finish(in_place(|| dry_run(admin, call))).await
            } else if self.is_blocking {
                run_blocking(handler, admin.clone(), call.clone()).await.unwrap_or_else(Response::from)
            } else {
                reply::finish(handler(admin, call)).await
            }
        };
        let is_undecided =
            |response: &Response| response.extensions().get().map(Error::terse) == Some(&Error::Undecided);
        Ok(caller.attempt(respond, is_undecided).await)
    }

    async fn read(&self, mut head: Parts, body: Body, admin: Option<&Admin>) -> Result<ApiCall, Response> {
        let mut call = ApiCall::new(self.path, &mut head).await?;
        if let (Some(check), Some(admin)) = (self.early_check, admin) {
            check(admin, &call)?;
        }
        let request = Request::from_parts(head, body);
        let is_change = !request.method().is_safe();
        match self.body {
            BodyKind::Ignored if is_change => call.body = request::read_body(request, request::MIB).await?,
            BodyKind::Ignored => {}
            BodyKind::Json { limit } => call.body = request::read_body(request, limit).await?,
            BodyKind::File { limit } => call.files = request::read_files(request, limit).await?,
        }
        if is_change {
            call.refuse_dry_run_in_body()?;
        }
        if call.is_dry_run() && self.dry_run.is_none() {
            return Err(Error::invalid("this route has no dry run; nothing was changed").into());
        }
        Ok(call)
    }
}

impl HttpEndpoint for ApiRoute {
    fn answer(&self, management: Arc<Management>, request: Request) -> BoxFuture<'_, Response> {
        Box::pin(async { self.run(management, request).await.unwrap_or_else(|refusal| refusal) })
    }
}

async fn run_blocking(handler: BrokerHandler, admin: Admin, call: Arc<ApiCall>) -> Result<Response> {
    spawn_limited(Box::new(move || match handler(&admin, &call)? {
        Reply::Ready(response) => Ok(response),
        _ => Err(Error::Internal("the handler of a blocking route cannot wait".into())),
    }))
    .await
}

/// Runs `work` off the threads that carry messages. Only a few run at once, so that a flood of requests takes neither
/// the processors nor the memory.
pub async fn spawn_limited(work: Box<dyn FnOnce() -> Result<Response> + Send>) -> Result<Response> {
    static PERMITS: Semaphore = Semaphore::const_new(4);
    let permit = PERMITS.acquire().await;
    failure::spawn_blocking(move || {
        let _permit = permit;
        work()
    })
    .await?
}
