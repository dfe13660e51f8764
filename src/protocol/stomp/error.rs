//! What an `ERROR` frame says. Its header `message` has RabbitMQ's words, and its body names the cause. Some bodies are
//! RabbitMQ's too, down to the line feed at their end.

use std::fmt;

use super::output::{end_frame, put_header};
use crate::protocol::front_end::{Dismissal, RequestError, RequestErrorKind};

/// An error quotes at most this much of what a client has sent.
pub const MAX_QUOTED_BYTES: usize = 300;

pub type StompResult<T = ()> = Result<T, Box<StompError>>;

#[derive(Debug, PartialEq, Eq)]
pub struct StompError {
    pub summary: &'static str,
    pub detail: String,
    /// One that says which frame or subscription is meant.
    pub header: Option<(&'static str, Vec<u8>)>,
}

impl StompError {
    #[cold]
    pub fn new(summary: &'static str, detail: impl Into<String>) -> Box<Self> {
        Box::new(Self { summary, detail: detail.into(), header: None })
    }

    #[cold]
    pub fn invalid_header(name: &str, expected: &str, value: &[u8]) -> Box<Self> {
        Self::new("Invalid header", format!("'{name}' must be {expected}, not {}", quoted(value)))
    }

    /// Named after the reply code that a client of AMQP 0-9-1 would get.
    fn of_code(code: &'static str, text: impl fmt::Display) -> Box<Self> {
        Self::new(code, format!("{} - {text}", code.to_ascii_uppercase()))
    }

    /// Ties it to the frame that asked for this receipt.
    pub fn answering(mut self: Box<Self>, receipt: Option<&[u8]>) -> Box<Self> {
        self.header = receipt.map(|id| ("receipt-id", id.to_vec()));
        self
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"ERROR\n");
        put_header(out, "message", self.summary.as_bytes());
        out.extend_from_slice(b"content-type:text/plain\nversion:1.0,1.1,1.2\n");
        if let Some((name, value)) = &self.header {
            put_header(out, name, value);
        }
        end_frame(out, self.detail.replace('\0', "\\0").as_bytes());
    }
}

impl fmt::Display for StompError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.summary, self.detail.trim_end())
    }
}

impl From<RequestError> for Box<StompError> {
    fn from(error: RequestError) -> Self {
        use RequestErrorKind as Kind;
        let code = match error.kind {
            Kind::LoginRefused | Kind::AccessRefused => "access_refused",
            Kind::NoSuchVhost => "not_allowed",
            Kind::NotFound => "not_found",
            Kind::Locked => "resource_locked",
            Kind::Invalid | Kind::TooLarge | Kind::LimitReached => "precondition_failed",
            Kind::NotImplemented => "not_implemented",
            Kind::Unavailable => "internal_error",
        };
        StompError::of_code(code, error)
    }
}

impl From<Dismissal> for Box<StompError> {
    fn from(dismissal: Dismissal) -> Self {
        match dismissal {
            Dismissal::Closed(reason) => StompError::of_code("connection_forced", reason),
            Dismissal::Failed(error) => error.into(),
        }
    }
}

/// The start of what a client has sent, in quotes.
pub fn quoted(bytes: &[u8]) -> String {
    let start = &bytes[..bytes.len().min(MAX_QUOTED_BYTES)];
    format!("'{}{}'", String::from_utf8_lossy(start), if start.len() < bytes.len() { "…" } else { "" })
}
