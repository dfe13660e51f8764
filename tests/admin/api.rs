//! A plain client of the management API, and a broker to use it on.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use leveret::testing::TestBroker;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

/// The password of every user that the tests add.
pub const PASSWORD: &str = "p";

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string if it is not JSON.
    pub body: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let (status, headers, text) = (response.status().as_u16(), response.headers().clone(), response.text().await?);
        Ok(Self { status, headers, body: serde_json::from_str(&text).unwrap_or(text.into()) })
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, reason: &str) {
        let matches = self.status == status && self.body["reason"].as_str().is_some_and(|text| text.contains(reason));
        assert!(matches, "expected {status} {reason:?}, got {} {}", self.status, self.body);
    }
}

#[derive(Clone)]
pub struct Api {
    pub http: reqwest::Client,
    pub root: String,
    login: Option<(String, String)>,
    pub amqp: SocketAddr,
}

/// A broker, and its first user's way to it.
pub async fn managed(settings: &[(&str, &str)]) -> Result<(Process, Api)> {
    let process = Process::start(settings).await?;
    let api = Api::of(&process).await?;
    Ok((process, api))
}

/// As [`managed`], with a clock that stands still, and with a first connection.
pub async fn managed_frozen(settings: &[(&str, &str)]) -> Result<(TestBroker, Api, Client)> {
    let (broker, client) = frozen_with(settings).await?;
    let address = |port| SocketAddr::from(([127, 0, 0, 1], port));
    let api = Api::new(address(broker.http_port()), address(broker.amqp_port()))?;
    Ok((broker, api, client))
}

/// A budget that a few hundred numbered messages exceed.
pub const SHORT_OF_MEMORY: &[(&str, &str)] = &[("memory_budget", "64KiB")];

/// Stops the broker with `signal` and starts it again.
pub async fn restarted(broker: &mut Process, signal: Signal) -> Result<(Api, Client)> {
    let client = broker.restart(signal).await?;
    Ok((Api::of(broker).await?, client))
}

/// Queue arguments that keep each dead letter until `target` takes it.
pub fn keeping_for(target: &str) -> Value {
    let strategy = json!({ "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" });
    merged(merged(of_type("quorum"), strategy), dead_letter_to(target))
}

pub fn of_type(kind: &str) -> Value {
    json!({ "x-queue-type": kind })
}

impl Api {
    pub fn new(http: SocketAddr, amqp: SocketAddr) -> Result<Self> {
        let client = reqwest::Client::builder().no_proxy().timeout(WAIT_TIMEOUT).build()?;
        Ok(Self { http: client, root: format!("http://{http}"), login: None, amqp }.with_login("guest", "guest"))
    }

    pub async fn of(process: &Process) -> Result<Self> {
        Self::new(process.listener("HTTP").await?, process.address())
    }

    pub fn with_login(&self, user: &str, password: &str) -> Self {
        Self { login: Some((user.into(), password.into())), ..self.clone() }
    }

    pub fn as_user(&self, user: &str) -> Self {
        self.with_login(user, PASSWORD)
    }

    pub fn anonymous(&self) -> Self {
        Self { login: None, ..self.clone() }
    }

    pub fn amqp_url(&self, vhost: &str) -> String {
        let (user, password) = self.login.clone().unwrap_or_default();
        format!("amqp://{user}:{password}@{}/{vhost}", self.amqp)
    }

    /// An AMQP connection to the first virtual host, with the same login.
    pub async fn connect(&self) -> Result<Client> {
        Client::connect(&self.amqp_url("%2f")).await
    }

    /// A path is under `/api` unless it begins with a slash.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let url = format!("{}{}{path}", self.root, if path.starts_with('/') { "" } else { "/api/" });
        let request = self.http.request(Method::from_bytes(method.as_bytes()).unwrap(), url);
        self.login.iter().fold(request, |request, (user, password)| request.basic_auth(user, Some(password)))
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<reqwest::Body>) -> Result<Answer> {
        Answer::to(self.request(method, path).header("content-type", "application/json").body(body)).await
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Result<Answer> {
        self.send(method, path, if body.is_null() { String::new() } else { body.to_string() }).await
    }

    async fn succeed(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let answer = self.call(method, path, body).await?;
        ensure!(answer.status < 300, "{method} {path}: {} {}", answer.status, answer.body);
        Ok(answer.body)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.succeed("GET", path, NONE).await
    }

    pub async fn put(&self, path: &str, body: Value) -> TestResult {
        self.succeed("PUT", path, body).await.map(drop)
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.succeed("POST", path, body).await
    }

    pub async fn delete(&self, path: &str) -> TestResult {
        self.succeed("DELETE", path, NONE).await.map(drop)
    }

    pub async fn status(&self, method: &str, path: &str) -> Result<u16> {
        Ok(self.call(method, path, NONE).await?.status)
    }

    /// One field of each item of a list.
    pub async fn column(&self, path: &str, field: &str) -> Result<Value> {
        Ok(self.get(path).await?.as_array().into_iter().flatten().map(|item| item[field].clone()).collect())
    }

    /// Adds a user with these patterns for configure, write and read in the first virtual host.
    pub async fn add_user(&self, name: &str, tags: &str, patterns: [&str; 3]) -> Result<Self> {
        self.put(&format!("users/{name}"), json!({ "password": PASSWORD, "tags": tags })).await?;
        self.permit("%2F", name, patterns).await?;
        Ok(self.as_user(name))
    }

    pub async fn permit(&self, vhost: &str, user: &str, [configure, write, read]: [&str; 3]) -> TestResult {
        let patterns = json!({ "configure": configure, "write": write, "read": read });
        self.put(&format!("permissions/{vhost}/{user}"), patterns).await
    }

    /// Sets a policy of this name for the queues and exchanges whose names begin with it. [`NONE`] deletes it.
    pub async fn set_policy(&self, name: &str, definition: Value) -> TestResult {
        let path = format!("policies/%2F/{name}");
        if definition.is_null() {
            return self.delete(&path).await;
        }
        self.put(&path, json!({ "pattern": format!("^{name}"), "definition": definition })).await
    }

    /// A queue of the first virtual host. Unlike a passive declare, this does not put off its expiry.
    pub async fn queue(&self, name: &str) -> Result<Value> {
        self.get(&format!("queues/%2F/{name}")).await
    }

    /// Whether [`Self::queue`] would find it.
    pub async fn has_queue(&self, name: &str) -> Result<bool> {
        let status = self.status("GET", &format!("queues/%2F/{name}")).await?;
        ensure!(matches!(status, 200 | 404), "queue {name}: {status}");
        Ok(status == 200)
    }
}

pub const EVERYTHING: [&str; 3] = [".*"; 3];

/// The lines of a table file, without its comments.
pub fn rows(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Splits off `N - 1` words. The last part is the rest, which may be empty.
pub fn words<const N: usize>(mut row: &str) -> [&str; N] {
    std::array::from_fn(|index| {
        let (word, rest) = row.split_once(' ').filter(|_| index + 1 < N).unwrap_or((row, ""));
        row = rest.trim_start();
        word
    })
}

pub fn escaped(name: &Value) -> String {
    percent_encoding::utf8_percent_encode(name.as_str().unwrap_or_default(), percent_encoding::NON_ALPHANUMERIC)
        .to_string()
}
