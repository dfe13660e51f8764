//! A node: the data directory, open for as long as it runs, and the broker that serves from it,
//! which can be stopped and started again.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};

use super::ServerError;
use crate::admin::{Caller, Listener, Management};
use crate::broker::Broker;
use crate::config::Config;
use crate::connection::{self, Tls, TlsListener};
use crate::store::{Disk, StoreError};

/// The task that serves AMQP. It stops when `stop` is dropped.
struct Serving {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), StoreError>>,
}

struct Parts {
    disk: Arc<Disk>,
    serving: Option<Serving>,
    /// The configured ports, or those that the system chose for port 0.
    amqp_port: u16,
    amqps_port: u16,
}

pub struct Node {
    pub config: Arc<Config>,
    pub management: Arc<Management>,
    pub(super) tls: Option<Arc<Tls>>,
    pub(super) listeners: RwLock<Vec<Listener>>,
    pub(super) stop_request: Notify,
    /// Locked through each start and stop. Empty after the last.
    parts: Mutex<Option<Parts>>,
}

/// Runs blocking work of the store off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    spawn_blocking(work).await.unwrap_or(Err(StoreError::Stopped))
}

fn unusable(config: &Config) -> impl Fn(StoreError) -> ServerError {
    move |error| match config.memory {
        true => ServerError(format!("cannot use a temporary directory: {error}")),
        false => ServerError(format!("cannot use the data directory {}: {error}", config.data_dir.display())),
    }
}

fn shutting_down() -> ServerError {
    ServerError("the node is shutting down".into())
}

impl Node {
    pub async fn open(config: Config) -> Result<Arc<Self>, ServerError> {
        let config = Arc::new(config);
        let tls = Tls::open(&config).map_err(|error| ServerError(format!("{error:#}")))?;
        let directory = (!config.memory).then(|| config.data_dir.clone());
        let disk = blocking(move || directory.map_or_else(Disk::temporary, |directory| Disk::open(&directory))).await;
        let parts = Parts {
            disk: disk.map_err(unusable(&config))?,
            serving: None,
            amqp_port: config.amqp_port,
            amqps_port: config.amqps_port,
        };
        Ok(Arc::new_cyclic(|node: &Weak<Self>| Self {
            management: Management::new(node.clone(), config.clone()),
            config,
            tls,
            listeners: RwLock::default(),
            stop_request: Notify::new(),
            parts: Mutex::new(Some(parts)),
        }))
    }

    /// Notes a listener for operators to see. `protocol` is RabbitMQ's name for it.
    pub fn add_listener(&self, protocol: &'static str, address: SocketAddr) {
        self.listeners.write().push(Listener { protocol, address });
    }

    /// Binds a listener for TLS, if that is on. `protocol` names it in errors.
    pub(super) fn listen_with_tls(&self, protocol: &str, port: u16) -> Result<Option<TlsListener>, ServerError> {
        let Some(tls) = self.tls.clone() else { return Ok(None) };
        let (address, listener) = super::listen(protocol, SocketAddr::new(self.config.bind, port))?;
        Ok(Some(TlsListener { address, listener, tls }))
    }

    /// Reads the certificates again, and logs how that went.
    pub async fn reload_certificates(&self) {
        let Some(tls) = self.tls.clone() else { return tracing::info!("TLS is off, so there is nothing to reload") };
        match spawn_blocking(move || tls.reload()).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => tracing::info!("certificates reloaded"),
            Err(error) => tracing::error!("keeping the certificates in use: {error:#}"),
        }
    }

    /// Starts the broker, unless it is running, and returns where it listens for AMQP.
    pub async fn start_app(&self) -> Result<SocketAddr, ServerError> {
        let mut parts = self.parts.lock().await;
        let parts = parts.as_mut().ok_or_else(shutting_down)?;
        if let Some(serving) = &parts.serving {
            return Ok(serving.address);
        }
        let (address, listener) = super::listen("AMQP", self.config.plaintext_address(parts.amqp_port))?;
        let secure = self.listen_with_tls("AMQPS", parts.amqps_port)?;

        let (config, disk) = (self.config.clone(), parts.disk.clone());
        let broker = blocking(move || Broker::open(config, disk.clone(), disk.local_log()?))
            .await
            .map_err(unusable(&self.config))?;
        broker.store().synced(broker.ready_at).await.map_err(unusable(&self.config))?;
        self.management.attach(broker.clone());
        if let Err(error) = self.load_definitions().await {
            self.management.detach();
            let is_new = broker.is_new;
            blocking(move || broker.close()).await.map_err(unusable(&self.config))?;
            // The next try is a first start again, so that the file can still displace the default user.
            if is_new {
                self.erase(parts).await?;
            }
            return Err(error);
        }

        if let Some(TlsListener { address, .. }) = secure {
            parts.amqps_port = address.port();
            self.add_listener("amqp/ssl", address);
            tracing::info!("listening for AMQPS on {address}");
        }
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            connection::serve_all(listener, secure, broker.clone(), async { stopped.await.unwrap_or(()) }).await;
            blocking(move || broker.close()).await
        });
        (parts.serving, parts.amqp_port) = (Some(Serving { address, stop, task }), address.port());
        self.add_listener("amqp", address);
        tracing::info!("listening for AMQP on {address}");
        Ok(address)
    }

    async fn load_definitions(&self) -> Result<(), ServerError> {
        let Some(path) = &self.config.load_definitions else { return Ok(()) };
        let loaded = async { self.management.admin(Caller::Owner)?.load_definitions(path).await };
        loaded.await.map_err(|error| ServerError(format!("cannot load definitions from {}: {error}", path.display())))
    }

    /// Stops the broker, if it is running: closes its clients, and flushes.
    pub async fn stop_app(&self) -> Result<(), ServerError> {
        self.halt(self.parts.lock().await.as_mut()).await
    }

    async fn halt(&self, parts: Option<&mut Parts>) -> Result<(), ServerError> {
        let Some(Serving { stop, task, .. }) = parts.and_then(|parts| parts.serving.take()) else { return Ok(()) };
        self.management.detach();
        self.listeners.write().retain(|listener| !listener.protocol.starts_with("amqp"));
        drop(stop);
        task.await.unwrap_or(Err(StoreError::Stopped)).map_err(|error| ServerError(format!("cannot flush: {error}")))
    }

    /// Erases everything stored, unless the broker is running. Returns whether it did.
    pub async fn reset(&self) -> Result<bool, ServerError> {
        match self.parts.lock().await.as_mut().ok_or_else(shutting_down)? {
            Parts { serving: Some(_), .. } => Ok(false),
            parts => self.erase(parts).await.map(|()| true),
        }
    }

    async fn erase(&self, parts: &mut Parts) -> Result<(), ServerError> {
        let disk = parts.disk.clone();
        parts.disk = blocking(move || disk.erase()).await.map_err(unusable(&self.config))?;
        Ok(())
    }

    /// Stops the broker and closes the data directory.
    pub async fn shut_down(&self) -> Result<(), ServerError> {
        // Taken first, so that no `start_app` comes between the two.
        let mut parts = self.parts.lock().await.take();
        let stopped = self.halt(parts.as_mut()).await;
        if let Some(Parts { disk, .. }) = parts {
            blocking(move || {
                disk.close();
                Ok(())
            })
            .await
            .ok();
        }
        stopped
    }
}
