//! A node: the data directory, open for as long as it runs, and the broker that serves from it,
//! which can be stopped and started again.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{Mutex, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};

use super::ServerError;
use crate::broker::Broker;
use crate::config::Config;
use crate::connection;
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
    /// The configured port, or the one that the system chose for port 0.
    amqp_port: u16,
}

pub struct Node {
    pub config: Arc<Config>,
    broker: RwLock<Option<Arc<Broker>>>,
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

impl Node {
    pub async fn open(config: Config) -> Result<Arc<Self>, ServerError> {
        let directory = (!config.memory).then(|| config.data_dir.clone());
        let disk = blocking(move || directory.map_or_else(Disk::temporary, |directory| Disk::open(&directory))).await;
        let parts = Parts { disk: disk.map_err(unusable(&config))?, serving: None, amqp_port: config.amqp_port };
        Ok(Arc::new(Self { config: config.into(), broker: RwLock::default(), parts: Mutex::new(Some(parts)) }))
    }

    /// The broker, unless it is stopped.
    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.broker.read().clone()
    }

    /// Starts the broker, unless it is running, and returns where it listens for AMQP.
    pub async fn start_app(&self) -> Result<SocketAddr, ServerError> {
        let mut parts = self.parts.lock().await;
        let parts = parts.as_mut().ok_or_else(|| ServerError("the node is shutting down".into()))?;
        if let Some(serving) = &parts.serving {
            return Ok(serving.address);
        }
        let wanted = SocketAddr::new(self.config.bind, parts.amqp_port);
        let bound = connection::bind(wanted).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) =
            bound.map_err(|error| ServerError(format!("cannot listen for AMQP on {wanted}: {error}")))?;

        let (config, disk) = (self.config.clone(), parts.disk.clone());
        let broker = blocking(move || Broker::open(config, disk.clone(), disk.local_log()?))
            .await
            .map_err(unusable(&self.config))?;
        broker.store().synced(broker.ready_at).await.map_err(unusable(&self.config))?;
        *self.broker.write() = Some(broker.clone());

        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            connection::serve_all(listener, broker.clone(), async { stopped.await.unwrap_or(()) }).await;
            blocking(move || broker.close()).await
        });
        (parts.serving, parts.amqp_port) = (Some(Serving { address, stop, task }), address.port());
        tracing::info!("listening for AMQP on {address}");
        Ok(address)
    }

    /// Stops the broker, if it is running: closes its clients, and flushes.
    pub async fn stop_app(&self) -> Result<(), ServerError> {
        let mut parts = self.parts.lock().await;
        let Some(Serving { stop, task, .. }) = parts.as_mut().and_then(|parts| parts.serving.take()) else {
            return Ok(());
        };
        *self.broker.write() = None;
        drop(stop);
        task.await.unwrap_or(Err(StoreError::Stopped)).map_err(|error| ServerError(format!("cannot flush: {error}")))
    }

    /// Stops the broker and closes the data directory.
    pub async fn shut_down(&self) -> Result<(), ServerError> {
        let stopped = self.stop_app().await;
        if let Some(Parts { disk, .. }) = self.parts.lock().await.take() {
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
