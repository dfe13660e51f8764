//! A broker that others can link to, whether it is Leveret or RabbitMQ.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Api, EVERYTHING};
use crate::support::*;
use crate::tool::{Ctl, Run};

/// Every site has this virtual host, and the tests use no other.
pub const VHOST: &str = "site";

/// An address that stays the same when the broker behind it restarts on other ports.
pub struct Relay {
    pub address: SocketAddr,
    /// A change drops every connection. With `None`, new ones are dropped too.
    pub target: watch::Sender<Option<SocketAddr>>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, (target, targets)) = (listener.local_addr()?, watch::channel(Some(target)));
        let task = tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut targets = targets.clone();
                tokio::spawn(async move {
                    let target = (*targets.borrow_and_update())?;
                    let mut server = TcpStream::connect(target).await.ok()?;
                    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => Some(()),
                        _ = targets.changed() => None,
                    }
                });
            }
        });
        Ok(Self { address, target, _task: AbortOnDropHandle::new(task) })
    }
}

pub struct Site {
    pub api: Api,
    pub process: Option<Process>,
    amqp: Relay,
    http: Relay,
}

impl Site {
    pub async fn leveret() -> Result<Self> {
        Self::leveret_with(&[]).await
    }

    pub async fn leveret_with(settings: &[(&str, &str)]) -> Result<Self> {
        let process = Process::start(settings).await?;
        Self::new(Api::of(&process).await?, Some(process)).await
    }

    pub async fn rabbitmq() -> Result<Self> {
        let address = |name| anyhow::Ok(std::env::var(name).context(name)?.parse::<SocketAddr>()?);
        let api = Api::new(address("REFERENCE_HTTP")?, address("REFERENCE_AMQP")?)?;
        api.status("DELETE", &format!("vhosts/{VHOST}")).await?;
        Self::new(api, None).await
    }

    async fn new(api: Api, process: Option<Process>) -> Result<Self> {
        api.put(&format!("vhosts/{VHOST}"), json!({})).await?;
        api.permit(VHOST, "guest", EVERYTHING).await?;
        Ok(Self { amqp: Relay::to(api.amqp).await?, http: Relay::to(http_address(&api)?).await?, api, process })
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("this site is Leveret")
    }

    /// For a link, through the relay.
    pub fn uri(&self) -> String {
        format!("amqp://guest:guest@{}/{VHOST}", self.amqp.address)
    }

    /// For a client, without the relay.
    pub fn url(&self) -> String {
        self.api.amqp_url(VHOST)
    }

    /// The arguments of `migrate` that reach it through its relays.
    pub fn relayed(&self) -> String {
        format!("http://guest:guest@{} --amqp-url amqp://{}", self.http.address, self.amqp.address)
    }

    pub async fn client(&self) -> Result<Client> {
        Client::connect(&self.url()).await
    }

    pub fn ctl(&self, line: &str) -> Run {
        self.process().ctl(line)
    }

    pub fn cut(&self) {
        self.amqp.target.send_replace(None);
        self.http.target.send_replace(None);
    }

    pub fn mend(&self) -> TestResult {
        self.amqp.target.send_replace(Some(self.api.amqp));
        self.http.target.send_replace(Some(http_address(&self.api)?));
        Ok(())
    }

    pub async fn restart(&mut self, signal: Signal) -> TestResult {
        let process = self.process.as_mut().context("this site is not Leveret")?;
        process.stop(signal).await?;
        process.launch()?;
        process.ready().await?;
        self.api = Api::of(process).await?;
        self.mend()
    }

    pub async fn set(&self, component: &str, name: &str, value: Value) -> TestResult {
        self.api.put(&format!("parameters/{component}/{VHOST}/{name}"), json!({ "value": value })).await
    }

    /// Federates whatever is named `name` from `upstream`.
    pub async fn federate(&self, name: &str, upstream: &Self, keys: Value) -> TestResult {
        self.set("federation-upstream", "up", merged(json!({ "uri": upstream.uri(), "reconnect-delay": 1 }), keys))
            .await?;
        let policy = json!({ "pattern": format!("^{name}$"), "definition": { "federation-upstream": "up" } });
        self.api.put(&format!("policies/{VHOST}/{name}"), policy).await
    }

    /// One field of each item of a list in the virtual host, sorted.
    pub async fn listed(&self, list: &str, field: &str) -> Result<Vec<String>> {
        let column = self.api.column(&format!("{list}/{VHOST}"), field).await?;
        let mut all: Vec<String> = serde_json::from_value(column)?;
        all.sort();
        Ok(all)
    }

    /// Waits until an exchange has bindings with exactly these keys.
    pub async fn await_keys(&self, exchange: &str, keys: &[&str]) -> TestResult {
        eventually(keys.iter().map(|key| json!(key)).collect(), async || {
            let path = format!("exchanges/{VHOST}/{exchange}/bindings/source");
            let mut found: Vec<_> = self
                .api
                .call("GET", &path, NONE)
                .await?
                .body
                .as_array()
                .into_iter()
                .flatten()
                .map(|each| each["routing_key"].clone())
                .collect();
            found.sort_by_key(Value::to_string);
            Ok(found)
        })
        .await
    }
}

fn http_address(api: &Api) -> Result<SocketAddr> {
    Ok(api.root.trim_start_matches("http://").parse()?)
}

/// The short forms for things with given names.
pub trait Named {
    async fn named_queue(&self, name: &str, arguments: Value) -> TestResult;
    async fn named_exchange(&self, name: &str, kind: &str) -> TestResult;
    async fn subscribe(&self, queue: &str, exchange: &str, key: &str) -> TestResult;
}

impl Named for Client {
    async fn named_queue(&self, name: &str, arguments: Value) -> TestResult {
        self.declare(name, lapin::options::QueueDeclareOptions::durable(), arguments).await.map(drop)
    }

    async fn named_exchange(&self, name: &str, kind: &str) -> TestResult {
        let options = lapin::options::ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.declare_exchange(name, kind, options, NONE).await
    }

    async fn subscribe(&self, queue: &str, exchange: &str, key: &str) -> TestResult {
        self.named_queue(queue, NONE).await?;
        self.bind(queue, exchange, key, NONE).await
    }
}

/// Waits until `queue` has `count` ready messages, and returns their bodies.
pub async fn await_contents(client: &Client, queue: &str, count: u32) -> Result<String> {
    eventually(true, async || client.has_queue(queue).await).await?;
    eventually(count, async || client.depth(queue).await).await?;
    client.contents(queue).await
}
