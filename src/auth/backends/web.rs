//! Requests to a backend's web server. Connections are kept for the next request, and redirects are not followed.

use std::fmt;

use anyhow::{Context, Result};
use axum::body::{Body, to_bytes};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::http::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;

use crate::config::ClientTls;
use crate::net::{ApiUrl, dial};
use crate::sys::failure;
use crate::sys::sync::Mutex;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_IDLE_CONNECTIONS: usize = 16;

/// It displays without its login and its query, which may be secret.
pub struct WebUrl {
    pub server: ApiUrl,
    target: String,
    authorization: Option<String>,
}

impl WebUrl {
    pub fn parse(text: &str) -> Result<Self> {
        let (server, login) = ApiUrl::parse(text).context("a URL is malformed")?;
        let uri: Uri = text.parse().with_context(|| format!("the URL {server} is malformed"))?;
        let target = format!("{}{}", uri.path(), uri.query().map(|query| format!("?{query}")).unwrap_or_default());
        let login = login.name.map(|name| format!("{name}:{}", login.password.unwrap_or_default()));
        Ok(Self {
            server,
            target,
            authorization: login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login))),
        })
    }

    fn origin(&self) -> (bool, String) {
        (self.server.is_https, self.server.authority())
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

/// `url`, with more fields in its query.
pub fn with_query(url: &str, fields: &str) -> String {
    if fields.is_empty() { url.into() } else { format!("{url}{}{fields}", if url.contains('?') { '&' } else { '?' }) }
}

pub fn encode_form<'a>(fields: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> String {
    let encode = |bytes| String::from_iter(form_urlencoded::byte_serialize(bytes));
    Vec::from_iter(fields.into_iter().map(|(name, value)| format!("{}={}", encode(name.as_bytes()), encode(value))))
        .join("&")
}

/// Whether a server speaks HTTPS, and its host and port.
type ServerKey = (bool, String);

pub struct WebClient {
    tls: ClientTls,
    idle: Mutex<Vec<(ServerKey, SendRequest<Body>)>>,
}

impl WebClient {
    pub fn new(tls: &ClientTls) -> Result<Self> {
        crate::net::client_config(tls)?;
        Ok(Self { tls: tls.clone(), idle: Mutex::default() })
    }

    pub async fn get(&self, url: &WebUrl, query: &str) -> Result<(StatusCode, Bytes)> {
        self.send(url, &|| (Request::get(with_query(&url.target, query)), Body::empty())).await
    }

    pub async fn post(&self, url: &WebUrl, form: &str) -> Result<(StatusCode, Bytes)> {
        let head = || Request::post(&url.target).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        self.send(url, &|| (head(), form.to_owned().into())).await
    }

    async fn send(
        &self,
        url: &WebUrl,
        request: &(dyn Fn() -> (hyper::http::request::Builder, Body) + Sync),
    ) -> Result<(StatusCode, Bytes)> {
        let request = || {
            let (head, body) = request();
            let head = head.header(header::HOST, url.server.authority()).header(header::USER_AGENT, "Leveret");
            url.authorization.iter().fold(head, |head, login| head.header(header::AUTHORIZATION, login)).body(body)
        };
        // The server may have closed a kept connection just now.
        if let Some(sender) = self.take_idle(url)
            && let Ok(answer) = self.exchange(url, sender, request()?).await
        {
            return Ok(answer);
        }
        let stream = dial(url.server.host(), url.server.port, url.server.is_https.then_some(&self.tls)).await?.stream;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        failure::spawn(Box::pin(async { drop(connection.await) }));
        self.exchange(url, sender, request()?).await.with_context(|| format!("{url} has given no answer"))
    }

    fn take_idle(&self, url: &WebUrl) -> Option<SendRequest<Body>> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, sender)| !sender.is_closed());
        let index = idle.iter().rposition(|(origin, _)| *origin == url.origin())?;
        Some(idle.remove(index).1)
    }

    async fn exchange(
        &self,
        url: &WebUrl,
        mut sender: SendRequest<Body>,
        request: Request<Body>,
    ) -> Result<(StatusCode, Bytes)> {
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = to_bytes(Body::new(body), MAX_ANSWER_BYTES).await?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((url.origin(), sender));
        }
        Ok((head.status, body))
    }
}
