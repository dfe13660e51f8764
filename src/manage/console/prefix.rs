//! The console under the setting `http_path_prefix`. Pages know only their own paths, and it is added to the responses.

use axum::response::{IntoResponse, Redirect, Response};
use maud::Markup;

use super::visit::ActionReply;
use crate::manage::http::reply::{json_response, with_content_type};

/// It has no character that needs escaping.
#[derive(Clone, Copy)]
pub struct PathPrefix<'a>(pub &'a str);

impl PathPrefix<'_> {
    /// The templates escape every quote in users' text, so only their own attributes can match.
    pub fn html(self, markup: Markup) -> Response {
        let mut page = markup.into_string();
        if !self.0.is_empty() {
            for attribute in ["href", "action", "src", "data-preview"] {
                page = page.replace(&format!(" {attribute}=\"/"), &format!(" {attribute}=\"{}/", self.0));
            }
        }
        with_content_type("text/html; charset=utf-8", page.into())
    }

    pub fn redirect(self, path: &str) -> Response {
        Redirect::to(&format!("{}{path}", self.0)).into_response()
    }

    pub fn reply(self, mut reply: ActionReply) -> Response {
        if let Some(location) = &mut reply.location {
            location.insert_str(0, self.0);
        }
        json_response(&reply)
    }
}
