//! The broker that is being left: its HTTP API, and connections to its AMQP port.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::http::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::bridge::AmqpUri;
use crate::bridge::client::AmqpClient;
use crate::bridge::end::Connector;
use crate::bridge::error::{LinkError, Result};
use crate::broker::access::{LinkUser, Tag};
use crate::net::{ApiUrl, ClientTls, dial};
use crate::sys::blocking::in_place_if;
use crate::sys::clock::timeout;
use crate::sys::sync::Mutex;

const MAX_ANSWER_BYTES: usize = 512 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A longer answer is parsed off the threads that serve connections.
const LONG_ANSWER: usize = 256 << 10;

/// Where the old broker is, as an operator gives it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MigrationSpec {
    /// Its HTTP API, with the login.
    pub url: String,
    /// Its AMQP port, if that is not where the broker itself says. The login is that of `url`, unless it has one.
    #[serde(default)]
    pub amqp_url: Option<String>,
    /// A file on this node, with the authorities to trust in place of the system's.
    #[serde(default)]
    pub ca_file: Option<PathBuf>,
}

pub struct OldBroker {
    connector: Arc<Connector>,
    pub url: ApiUrl,
    pub user: String,
    password: String,
    tls: ClientTls,
    pub amqp: Option<AmqpUri>,
    /// Where the open connections to it come from.
    own_addresses: Mutex<Vec<Weak<SocketAddr>>>,
}

impl OldBroker {
    pub fn new(connector: Arc<Connector>, spec: &MigrationSpec) -> Result<Self> {
        let malformed = || LinkError::new("the URL must look like http://admin:secret@rabbit.example.com:15672");
        let (url, login) = ApiUrl::parse(&spec.url).ok_or_else(malformed)?;
        let [user, password] = [login.name, login.password].map(|part| part.unwrap_or_else(|| "guest".into()));
        let tls = ClientTls { ca_file: spec.ca_file.clone(), ..ClientTls::default() };
        let mut old = Self { connector, url, user, password, tls, amqp: None, own_addresses: Mutex::default() };
        if let Some(text) = &spec.amqp_url {
            old.use_amqp_url(text)?;
        }
        Ok(old)
    }

    fn use_amqp_url(&mut self, text: &str) -> Result<()> {
        let mut uri = AmqpUri::parse(text, "/").map_err(|fault| LinkError::new(format!("the AMQP URL {fault}")))?;
        if uri.address.is_none() {
            return Err(LinkError::new("the AMQP URL has no host"));
        } else if uri.user.is_none() {
            uri.user = Some(self.user.clone());
            uri.password = Some(self.password.clone());
        }
        if let Some(tls) = uri.tls.as_mut().filter(|tls| tls.ca_file.is_none()) {
            tls.ca_file = self.tls.ca_file.clone();
        }
        self.amqp = Some(uri);
        Ok(())
    }

    /// Tries the ports that the broker lists, unless one was given, and returns the URL that works. A port that is mapped
    /// may lead to another broker, so the name has to match.
    pub async fn find_amqp_port(&mut self, given: Option<&str>, overview: &Json, vhost: &str) -> Result<String> {
        let host =
            if self.url.host().contains(':') { format!("[{}]", self.url.host()) } else { self.url.host().into() };
        let listed = |protocol: &str, scheme: &str| -> Vec<String> {
            let all = overview["listeners"].as_array().into_iter().flatten();
            let ports = all.filter(|each| each["protocol"] == protocol).filter_map(|each| each["port"].as_u64());
            ports.map(|port| format!("{scheme}://{host}:{port}")).collect()
        };
        let (plain, secure) = (listed("amqp", "amqp"), listed("amqp/ssl", "amqps"));
        // After HTTPS, the password goes out in the clear only if the operator says so.
        let mut candidates = if self.url.is_https { secure } else { [plain, secure].concat() };
        candidates.dedup();
        let mut errors = Vec::new();
        for text in given.map_or(candidates, |text| vec![text.into()]) {
            self.use_amqp_url(&text)?;
            match self.open(vhost, "check").await {
                Ok(client) => {
                    let (site, uri) = (client.site.clone(), client.uri().to_owned());
                    client.close().await.ok();
                    if site.cluster_id.as_ref() == Some(&self.connector.broker.cluster_id) {
                        errors.push(format!("{uri} is this broker"));
                    } else if overview["cluster_name"] != *site.cluster_name {
                        errors.push(format!("{uri} is another broker, '{}'", site.cluster_name));
                    } else {
                        return Ok(text);
                    }
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        self.amqp = None;
        let kind = if self.url.is_https { "AMQP port with TLS" } else { "AMQP port" };
        let cause = if errors.is_empty() { format!("it lists no {kind}") } else { errors.join("; ") };
        Err(LinkError::new(format!("the old broker's AMQP port was not found, so name it with --amqp-url: {cause}")))
    }

    /// What the old broker lists this one's connections as begins with this.
    pub fn connection_name(&self) -> String {
        format!("Leveret migration {}", self.connector.broker.cluster_id)
    }

    pub async fn open(&self, vhost: &str, purpose: &str) -> Result<AmqpClient> {
        let mut uri = self.amqp.clone().ok_or_else(|| LinkError::new("the old broker's AMQP port is not known"))?;
        uri.vhost = vhost.into();
        let client =
            self.connector.open(&uri, &LinkUser::Owner, &format!("{}: {purpose}", self.connection_name())).await?;
        let mut addresses = self.own_addresses.lock();
        addresses.retain(|address| address.strong_count() > 0);
        addresses.extend(client.local_address.as_ref().map(Arc::downgrade));
        Ok(client)
    }

    pub fn own_addresses(&self) -> Vec<SocketAddr> {
        self.own_addresses.lock().iter().filter_map(Weak::upgrade).map(|address| *address).collect()
    }

    pub async fn has_tag(&self, tag: Tag) -> Result<bool> {
        let tags = self.get::<Json>("whoami").await?["tags"].to_string();
        Ok(tags.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == tag.name()))
    }

    /// `path` is under `/api`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let body = self.get_bytes(path).await?;
        let parsed = in_place_if(body.len() > LONG_ANSWER, || serde_json::from_slice(&body));
        parsed.map_err(|error| {
            LinkError::new(format!("the answer is not that of a management API: {error}")).at(&self.url)
        })
    }

    pub async fn get_bytes(&self, path: &str) -> Result<bytes::Bytes> {
        let answer = timeout(ANSWER_TIMEOUT, Box::pin(self.ask(path))).await;
        answer.unwrap_or_else(|_| Err(LinkError::new("it does not answer"))).map_err(|error| error.at(&self.url))
    }

    async fn ask(&self, path: &str) -> Result<bytes::Bytes> {
        let url = &self.url;
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password));
        let request = Request::get(format!("{}/api/{path}", url.path_prefix()))
            .header(header::HOST, url.authority())
            .header(header::AUTHORIZATION, format!("Basic {login}"));
        let dialled = timeout(CONNECT_TIMEOUT, dial(url.host(), url.port, url.is_https.then_some(&self.tls))).await;
        let stream = dialled.map_err(|_| LinkError::new("connecting has timed out"))??.stream;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(LinkError::new)?;
        let _served = self.connector.start_task(async { drop(connection.await) });
        let answer = sender.send_request(request.body(Body::empty()).map_err(LinkError::new)?).await;
        let answer =
            answer.map_err(|error| LinkError::new(format!("it does not answer as an HTTP API does: {error}")))?;
        match answer.status() {
            StatusCode::OK => to_bytes(Body::new(answer.into_body()), MAX_ANSWER_BYTES).await.map_err(LinkError::new),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(LinkError::new(format!("the login of '{}' is wrong, or is no administrator's", self.user)))
            }
            status => {
                Err(LinkError::new(format!("it answers {status} for /api/{}", path.split('?').next().unwrap_or(path))))
            }
        }
    }
}
