//! What a handler can read of its request: the parts of the path, the query, the headers and the body.

use std::collections::BTreeMap;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::audit::AuditedRequest;
use super::reply::{self, Reply};
use super::request;
use crate::manage::admin::{DefinitionsFile, Error, JsonView, Listing, Named, Result, input};
use crate::sys::blocking::in_place_if;

pub struct ApiCall {
    /// The name and the decoded value of each `{part}` of the route's path.
    parts: Vec<(String, String)>,
    uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// In place of the body, for a route that takes files.
    pub files: Vec<DefinitionsFile>,
}

impl ApiCall {
    /// A route whose parts are named `{_like_this}` ignores them, so they need not be valid UTF-8.
    pub(super) async fn new(route: &str, head: &mut Parts) -> Result<Self, Response> {
        let parts = if route.contains("{_") {
            Vec::new()
        } else {
            Path::from_request_parts(head, &()).await.map_err(|rejection| Error::Invalid(rejection.body_text()))?.0
        };
        Ok(Self { parts, uri: head.uri.clone(), headers: head.headers.clone(), body: Bytes::new(), files: Vec::new() })
    }

    /// `request` with what this one's path, query and body say that it is about.
    pub(super) fn describe(&self, request: AuditedRequest) -> AuditedRequest {
        let query = Vec::from_iter(form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()));
        let parts = self.parts.iter().map(|(name, value)| (&**name, &**value));
        request
            .with_fields("path", parts)
            .with_json(&self.body)
            .with_fields("query", query.iter().map(|(name, value)| (&**name, &**value)))
    }

    /// A part of the path, for a handler that serves routes both with and without it.
    pub fn optional(&self, name: &str) -> Option<&str> {
        self.parts.iter().find(|(each, _)| each == name).map(|(_, value)| value.as_str())
    }

    /// A part that the route's path has.
    pub fn part(&self, name: &str) -> &str {
        debug_assert!(self.optional(name).is_some(), "the route has no part named {name}");
        self.optional(name).unwrap_or_default()
    }

    /// The virtual host that a list is narrowed to, if any.
    pub fn scope(&self) -> Option<&str> {
        self.optional("vhost")
    }

    pub fn vhost(&self) -> &str {
        self.part("vhost")
    }

    pub fn queue(&self) -> &str {
        self.part("queue")
    }

    pub fn exchange(&self) -> &str {
        self.exchange_part("exchange")
    }

    /// The default exchange has no name, so paths call it `amq.default`.
    pub fn exchange_part(&self, name: &str) -> &str {
        match self.part(name) {
            "amq.default" => "",
            exchange => exchange,
        }
    }

    pub fn user(&self) -> &str {
        self.part("user")
    }

    pub fn name(&self) -> &str {
        self.part("name")
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        request::query(&self.uri)
    }

    /// Any value but `false` asks for a dry run, in any spelling, since one that was meant and not made would act.
    pub fn is_dry_run(&self) -> bool {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
            .any(|(name, value)| is_dry_run_flag(&name) && !value.eq_ignore_ascii_case("false"))
    }

    /// Most bodies may have fields that mean nothing, so the request would act.
    pub(super) fn refuse_dry_run_in_body(&self) -> Result<()> {
        let has_flag = |body: &Bytes| {
            let fields =
                in_place_if(body.len() > request::MIB, || serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(body));
            fields.is_ok_and(|fields| fields.keys().any(|name| is_dry_run_flag(name)))
        };
        if has_flag(&self.body) || self.files.iter().any(|file| has_flag(&file.bytes)) {
            return Err(Error::invalid(
                "dry_run belongs in the query, as ?dry_run=true, and not in the body; nothing was changed",
            ));
        }
        Ok(())
    }

    /// The body as JSON, whatever content type it claims.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        input::parse(&self.body)
    }

    /// Answers with a view, cut down to the columns that the query asks for.
    pub fn show(&self, view: Result<impl JsonView>) -> Result<Reply<'static>> {
        let listing: Listing = self.query()?;
        Ok(Reply::Ready(reply::json_bytes(listing.write_one(&view?))))
    }

    /// Answers with a list, with the columns, order and page that the query asks for.
    pub fn show_list(&self, views: Result<Vec<impl Named>>) -> Result<Reply<'static>> {
        let listing: Listing = self.query()?;
        Ok(list_reply(&listing, views?.iter().map(|view| view as &dyn Named).collect()))
    }
}

fn is_dry_run_flag(name: &str) -> bool {
    name.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase()).eq(*b"dryrun")
}

fn list_reply(listing: &Listing, views: Vec<&dyn Named>) -> Reply<'static> {
    Reply::Ready(listing.write_list(views).map_or_else(IntoResponse::into_response, reply::json_bytes))
}
