//! The kinds of route that the console has. Each route is plain data with a function pointer.

use axum::response::Response;
use axum::routing::MethodFilter;
use futures_util::future::BoxFuture;
use maud::Markup;

use super::assets::Asset;
use super::ui::layout::ConsolePage;
use super::visit::{ActionReply, Visit};
use crate::manage::admin::Result;
use crate::manage::http::request::MIB;

pub const SIGN_IN: &str = "/sign-in";
/// RabbitMQ's own, so that a client that is registered for it at a provider works here too.
pub const SIGN_IN_CALLBACK: &str = "/js/oidc-oauth/login-callback.html";

const MAX_FORM: usize = 4 * MIB;
const MAX_LOGIN: usize = 64 * 1024;

type AsyncHandler<T> = for<'a> fn(&'a Visit) -> BoxFuture<'a, Result<T>>;

/// What answers someone who is logged in.
#[derive(Clone, Copy)]
pub enum VisitHandler {
    Page(fn(&Visit) -> Result<ConsolePage>),
    AwaitedPage(AsyncHandler<ConsolePage>),
    Download(fn(&Visit) -> Result<Response>),
    Action(AsyncHandler<ActionReply>),
    Preview(AsyncHandler<Markup>),
}

#[derive(Clone, Copy)]
pub enum ConsoleHandler {
    Visit(VisitHandler),
    Asset(&'static Asset),
    /// The login form has no address of its own, since it is shown in place of any page.
    RedirectHome,
    LogIn,
    LogOut,
    BeginSignIn,
    FinishSignIn,
}

#[derive(Clone, Copy)]
pub struct ConsoleRoute {
    pub path: &'static str,
    pub body_limit: usize,
    pub handler: ConsoleHandler,
}

impl ConsoleRoute {
    const fn new(path: &'static str, handler: ConsoleHandler) -> Self {
        Self { path, body_limit: 0, handler }
    }

    pub const fn with_body_limit(self, body_limit: usize) -> Self {
        Self { body_limit, ..self }
    }

    pub fn method(&self) -> MethodFilter {
        match self.handler {
            ConsoleHandler::Visit(VisitHandler::Action(_) | VisitHandler::Preview(_))
            | ConsoleHandler::LogIn
            | ConsoleHandler::LogOut => MethodFilter::POST,
            _ => MethodFilter::GET,
        }
    }
}

/// The routes that begin and end a session.
pub const SESSION_ROUTES: &[ConsoleRoute] = &[
    ConsoleRoute::new("/login", ConsoleHandler::RedirectHome),
    ConsoleRoute::new("/login", ConsoleHandler::LogIn).with_body_limit(MAX_LOGIN),
    ConsoleRoute::new("/logout", ConsoleHandler::LogOut),
    ConsoleRoute::new(SIGN_IN, ConsoleHandler::BeginSignIn),
    ConsoleRoute::new(SIGN_IN_CALLBACK, ConsoleHandler::FinishSignIn),
];

/// A page, which is made off the threads that carry messages.
pub const fn page(path: &'static str, make: fn(&Visit) -> Result<ConsolePage>) -> ConsoleRoute {
    ConsoleRoute::new(path, ConsoleHandler::Visit(VisitHandler::Page(make)))
}

/// A page that has to wait for the broker.
pub const fn awaited_page(path: &'static str, make: AsyncHandler<ConsolePage>) -> ConsoleRoute {
    ConsoleRoute::new(path, ConsoleHandler::Visit(VisitHandler::AwaitedPage(make)))
}

/// A file. Its path is one segment below that of the page that offers it.
pub const fn download(path: &'static str, make: fn(&Visit) -> Result<Response>) -> ConsoleRoute {
    ConsoleRoute::new(path, ConsoleHandler::Visit(VisitHandler::Download(make)))
}

/// Where the script posts a form.
pub const fn action(path: &'static str, act: AsyncHandler<ActionReply>) -> ConsoleRoute {
    ConsoleRoute::new(path, ConsoleHandler::Visit(VisitHandler::Action(act))).with_body_limit(MAX_FORM)
}

/// Where the script posts the fields of an open dialog, for its [preview](super::ui::forms::Dialog::preview).
/// `show` reads them as the action does, and must change nothing.
pub const fn preview(path: &'static str, show: AsyncHandler<Markup>) -> ConsoleRoute {
    ConsoleRoute::new(path, ConsoleHandler::Visit(VisitHandler::Preview(show))).with_body_limit(MAX_FORM)
}

pub fn asset(asset: &'static Asset) -> ConsoleRoute {
    ConsoleRoute::new(asset.name, ConsoleHandler::Asset(asset))
}
