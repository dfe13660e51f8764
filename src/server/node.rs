//! A node: the data directory, open for as long as it runs, and the broker that serves from it,
//! which can be stopped and started again.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, Notify, oneshot};
use tokio::task::JoinHandle;

use super::ServerError;
use super::replicated::Replicated;
use super::router::ClientRouter;
use crate::broker::Broker;
use crate::cluster::{self, Member, Setup};
use crate::config::Config;
use crate::manage::admin::{BoundListener, Caller, Management};
use crate::manage::http::Site;
use crate::net::{self, Tls, TlsListener};
use crate::store::{Disk, StoreError, blocking};
use crate::sys::failure::{self, Failure};
use crate::sys::net::TcpListener;
use crate::sys::sync::RwLock;

type Task = JoinHandle<Result<(), StoreError>>;

/// Why a broker did not start, and whether it was the first on its store.
pub(super) struct StartError(pub ServerError, pub bool);

impl From<ServerError> for StartError {
    fn from(error: ServerError) -> Self {
        Self(error, false)
    }
}

/// The task that serves AMQP. It stops when `stop` is dropped.
pub(super) struct Serving {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    task: Task,
}

pub(super) struct NodeResources {
    pub disk: Arc<Disk>,
    pub serving: Option<Serving>,
    /// The configured ports, or those that the system chose for port 0.
    amqp_port: u16,
    amqps_port: u16,
    /// The cluster port, once it has been opened.
    pub cluster_port: Option<u16>,
}

pub struct ServerNode {
    pub config: Arc<Config>,
    pub management: Arc<Management>,
    pub(super) failure: Failure,
    pub(super) tls: Option<Arc<Tls>>,
    /// Derived from the cluster secret, which is slow on purpose.
    pub(super) cluster_tls: Option<cluster::ClusterTls>,
    /// Answers every request here.
    pub(super) site: Site,
    /// While the node runs with a cluster secret.
    pub(super) router: RwLock<Option<Arc<ClientRouter>>>,
    /// What it was last called. While it runs, its cluster knows better.
    pub(super) name: RwLock<String>,
    pub(super) listeners: RwLock<Vec<BoundListener>>,
    pub(super) stop_request: Notify,
    /// Locked through each start and stop. Empty after the last.
    pub(super) parts: Mutex<Option<NodeResources>>,
}

pub(super) fn unusable(config: &Config) -> impl Fn(StoreError) -> ServerError {
    move |error| match config.memory {
        true => ServerError(format!("cannot use a temporary directory: {error}")),
        false => ServerError(format!("cannot use the data directory {}: {error}", config.data_dir.display())),
    }
}

pub(super) fn shutting_down() -> ServerError {
    ServerError("the node is shutting down".into())
}

pub(super) async fn load_definitions(config: &Config, management: &Arc<Management>) -> Result<(), ServerError> {
    let Some(path) = &config.load_definitions else { return Ok(()) };
    let loaded = async { management.admin(Caller::Owner)?.load_definitions(path).await };
    loaded.await.map_err(|error| ServerError(format!("cannot load definitions from {}: {error}", path.display())))
}

#[cfg(feature = "console")]
use crate::manage::console::routes as console_routes;

#[cfg(not(feature = "console"))]
fn console_routes() -> crate::manage::http::Routes {
    crate::manage::http::Routes::new()
}

impl ServerNode {
    pub async fn open(config: Config) -> Result<Arc<Self>, ServerError> {
        let config = Arc::new(config);
        let tls = Tls::open(&config).map_err(|error| ServerError(format!("{error:#}")))?;
        let secret = config.cluster_secret.clone();
        let derived = blocking(move || Ok(secret.as_deref().map(cluster::ClusterTls::new).transpose()?)).await;
        let cluster_tls =
            derived.map_err(|error| ServerError(format!("cannot set up TLS for the cluster: {error}")))?;
        let directory = (!config.memory).then(|| config.data_dir.clone());
        let disk = blocking(move || directory.map_or_else(Disk::temporary, |directory| Disk::open(&directory))).await;
        let disk = disk.map_err(unusable(&config))?;
        let failure = disk.failure.clone();
        let parts = NodeResources {
            disk,
            serving: None,
            amqp_port: config.amqp_port,
            amqps_port: config.amqps_port,
            cluster_port: None,
        };
        Ok(Arc::new_cyclic(|node: &Weak<Self>| {
            let management = Management::new(node.clone(), config.clone());
            Self {
                site: Site::new(management.clone(), console_routes()),
                management,
                failure,
                router: RwLock::default(),
                name: config.node_name().into(),
                config,
                tls,
                cluster_tls,
                listeners: RwLock::default(),
                stop_request: Notify::new(),
                parts: Mutex::new(Some(parts)),
            }
        }))
    }

    pub fn is_running(&self) -> bool {
        self.listeners.read().iter().any(|listener| listener.protocol == "amqp")
    }

    pub fn member(&self) -> Option<Arc<Member>> {
        self.router.read().as_ref()?.member.borrow().clone()
    }

    pub fn name(&self) -> String {
        self.member().map_or_else(|| self.name.read().clone(), |member| member.name())
    }

    /// Notes a listener for operators to see. `protocol` is RabbitMQ's name for it.
    pub fn add_listener(&self, protocol: &'static str, address: SocketAddr) {
        self.listeners.write().push(BoundListener { protocol, address });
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
        match failure::spawn_blocking(move || tls.reload()).await.unwrap_or_else(|error| Err(error.into())) {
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

        let secure_address = secure.as_ref().map(|secure| secure.address);
        let (stop, stopped) = oneshot::channel();
        let stopped = async { stopped.await.unwrap_or(()) };
        let started = match self.open_cluster_port(parts)? {
            None => self.start_alone(parts, (listener, secure), stopped).await,
            Some(cluster) => self.start_replicated(parts, cluster, (listener, secure), stopped).await,
        };
        let task = match started {
            Ok(task) => task,
            Err(StartError(error, was_first)) => {
                // The next try is a first start again, so that a file of definitions can still displace the default user.
                if was_first {
                    self.erase(parts).await?;
                }
                return Err(error);
            }
        };
        if let Some(address) = secure_address {
            parts.amqps_port = address.port();
            self.add_listener("amqp/ssl", address);
            tracing::info!("listening for AMQPS on {address}");
        }
        (parts.serving, parts.amqp_port) = (Some(Serving { address, stop, task }), address.port());
        self.add_listener("amqp", address);
        tracing::info!("listening for AMQP on {address}");
        Ok(address)
    }

    async fn start_alone(
        &self,
        parts: &NodeResources,
        (listener, secure): (TcpListener, Option<TlsListener>),
        stopped: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Task, StartError> {
        self.stand_alone(parts).await?;
        let (config, disk) = (self.config.clone(), parts.disk.clone());
        let broker = blocking(move || Broker::open(config, disk.clone(), disk.local_log()?))
            .await
            .map_err(unusable(&self.config))?;
        broker.store().synced(broker.ready_at).await.map_err(unusable(&self.config))?;
        self.management.attach(broker.clone());
        if let Err(error) = load_definitions(&self.config, &self.management).await {
            self.management.detach();
            let is_new = broker.is_new;
            blocking(move || broker.close()).await.map_err(unusable(&self.config))?;
            return Err(StartError(error, is_new));
        }
        Ok(failure::spawn(async move {
            net::serve_all(listener, secure, broker.clone(), stopped).await;
            blocking(move || broker.close()).await
        }))
    }

    async fn start_replicated(
        &self,
        parts: &NodeResources,
        (setup, cluster_listener): (Setup, TcpListener),
        (listener, secure): (TcpListener, Option<TlsListener>),
        stopped: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Task, StartError> {
        let address = SocketAddr::new(self.config.bind, parts.cluster_port.unwrap_or(0));
        let (router, (started, outcome)) = (Arc::<ClientRouter>::default(), oneshot::channel());
        let (config, management, site) = (self.config.clone(), self.management.clone(), self.site.clone());
        let replicated = Replicated { config, management, site, setup, router: router.clone() };
        let replicating = failure::spawn(replicated.run(cluster_listener, started));
        let stopping = router.clone();
        let stopped = async move {
            stopped.await;
            stopping.stopping.send_replace(true);
        };
        if let Err(failure) = outcome.await.unwrap_or_else(|_| Err(shutting_down().into())) {
            replicating.await.ok();
            return Err(failure);
        }
        *self.router.write() = Some(router.clone());
        self.add_listener("clustering", address);
        tracing::info!("listening for the cluster on {address}");
        Ok(failure::spawn(async move {
            net::serve_all(listener, secure, router, stopped).await;
            replicating.await.map_err(|_| StoreError::Stopped)
        }))
    }

    /// Stops the broker, if it is running: closes its clients, and flushes.
    pub async fn stop_app(&self) -> Result<(), ServerError> {
        self.halt(self.parts.lock().await.as_mut()).await
    }

    async fn halt(&self, parts: Option<&mut NodeResources>) -> Result<(), ServerError> {
        let Some(Serving { stop, task, .. }) = parts.and_then(|parts| parts.serving.take()) else { return Ok(()) };
        self.management.detach();
        self.listeners.write().retain(|listener| listener.protocol.starts_with("http"));
        let name = self.name();
        let member = self.member();
        *self.name.write() = name;
        *self.router.write() = None;
        drop(stop);
        let flushed = task.await.unwrap_or(Err(StoreError::Stopped));
        // A task that has panicked has not stopped its member.
        if let Some(member) = member.filter(|_| flushed.is_err()) {
            member.stop().await;
        }
        flushed.map_err(|error| ServerError(format!("cannot flush: {error}")))
    }

    /// Erases everything stored, unless the broker is running. Returns whether it did.
    pub async fn reset(&self) -> Result<bool, ServerError> {
        match self.parts.lock().await.as_mut().ok_or_else(shutting_down)? {
            NodeResources { serving: Some(_), .. } => Ok(false),
            parts => {
                self.leave(parts).await;
                self.erase(parts).await.map(|()| true)
            }
        }
    }

    pub(super) async fn erase(&self, parts: &mut NodeResources) -> Result<(), ServerError> {
        let disk = parts.disk.clone();
        parts.disk = blocking(move || disk.erase()).await.map_err(unusable(&self.config))?;
        Ok(())
    }

    /// Stops the broker and closes the data directory.
    pub async fn shut_down(&self) -> Result<(), ServerError> {
        // Taken first, so that no `start_app` comes between the two.
        let mut parts = self.parts.lock().await.take();
        let stopped = self.halt(parts.as_mut()).await;
        if let Some(NodeResources { disk, .. }) = parts {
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
