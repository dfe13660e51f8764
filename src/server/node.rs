//! A node: the data directory, which is open for as long as the node exists, and starting and stopping a run on it.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, Notify, mpsc};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cluster::Clustering;
use super::listeners::{ClientListeners, ListenerPorts};
use super::run::{NodeRun, RunError};
use super::web::HostProcess;
use super::{ServerError, alone};
use crate::audit::Audit;
use crate::auth::{Authenticator, backends};
use crate::config::Config;
use crate::manage::admin::node::{NodeEvent, NodeRequest, NodeState, PublishedState};
use crate::manage::admin::test_controls::TestHost;
use crate::manage::admin::{Error, Management, NodeHost};
use crate::manage::http::{Routes, Site};
use crate::net::Tls;
use crate::store::{Disk, StoreError, blocking};
use crate::sys::failure::{self, Failure};

pub struct ServerNode {
    pub config: Arc<Config>,
    pub state: Arc<PublishedState>,
    pub management: Arc<Management>,
    pub failure: Failure,
    pub tls: Option<Arc<Tls>>,
    pub clustering: Clustering,
    /// The routes of HTTP, answered here and never passed on to a leader.
    pub site: Site,
    pub stop_request: Notify,
    test: Option<Arc<TestHost>>,
    /// Locked through each start and stop, so that they come one at a time. It is empty once the node has shut down.
    resources: Mutex<Option<NodeResources>>,
}

/// What only one start, stop or reset may use at a time.
pub struct NodeResources {
    pub disk: Arc<Disk>,
    pub ports: ListenerPorts,
    run: Option<RunHandle>,
}

struct RunHandle {
    /// Dropping it ends the run.
    stop: DropGuard,
    task: JoinHandle<Result<(), RunError>>,
    amqp_address: SocketAddr,
    /// A test broker's ports stay open through a crash, since another process could take them meanwhile.
    kept_listeners: Option<ClientListeners>,
}

fn console_routes() -> Routes {
    #[cfg(feature = "console")]
    return crate::manage::console::routes();
    #[cfg(not(feature = "console"))]
    Routes::new()
}

impl ServerNode {
    /// Opens the data directory. Returns the stopped node, and the requests that its management will send.
    pub async fn open(
        config: Config,
        process: HostProcess,
    ) -> Result<(Arc<Self>, mpsc::UnboundedReceiver<NodeRequest>), ServerError> {
        let config = Arc::new(config);
        let audit = Arc::new(Audit::open(&config).map_err(ServerError)?);
        let tls = Tls::open(&config, &audit).map_err(|error| ServerError(format!("{error:#}")))?;
        let backends = backends::open(&config).map_err(|error| ServerError(format!("{error:#}")))?;
        let authenticator = Authenticator::new(config.clone(), backends, audit);
        let state = Arc::new(PublishedState::new(&config.node_name()));
        let clustering = Clustering::new(&config, &state).await?;
        let directory = (!config.memory).then(|| config.data_dir.clone());
        let test = (process == HostProcess::Testing).then(Arc::<TestHost>::default);
        let without_directory = if test.is_some() { Disk::unlinked } else { Disk::temporary };
        let disk = blocking(move || directory.map_or_else(without_directory, |directory| Disk::open(&directory))).await;
        let disk = disk.map_err(|error| ServerError::unusable_directory(&config, error))?;

        let (requests, received) = mpsc::unbounded_channel();
        let host = NodeHost { state: state.clone(), requests, tls: tls.clone(), test: test.clone() };
        let management = Management::new(host, config.clone(), authenticator);
        let node = Self {
            site: Site::new(management.clone(), console_routes),
            failure: disk.failure.clone(),
            stop_request: Notify::new(),
            resources: Mutex::new(Some(NodeResources { disk, ports: ListenerPorts::new(), run: None })),
            config,
            state,
            management,
            tls,
            clustering,
            test,
        };
        Ok((Arc::new(node), received))
    }

    /// Waits for any start or stop that is under way.
    pub async fn lock_resources(&self) -> Result<MappedMutexGuard<'_, NodeResources>, ServerError> {
        MutexGuard::try_map(self.resources.lock().await, Option::as_mut).map_err(|_| ServerError::shutting_down())
    }

    /// Reads the certificates again, and logs how that went.
    pub async fn reload_certificates(&self) {
        let Some(tls) = self.tls.clone() else { return tracing::info!("TLS is off, so there is nothing to reload") };
        match failure::spawn_blocking(move || tls.reload()).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => tracing::info!("certificates reloaded"),
            Err(error) => tracing::error!("keeping the certificates in use: {error:#}"),
        }
    }

    /// Starts the node, unless it is running, and returns where it listens for AMQP.
    pub async fn start_app(&self) -> Result<SocketAddr, ServerError> {
        let mut resources = self.lock_resources().await?;
        if let Some(run) = &resources.run {
            return Ok(run.amqp_address);
        }
        match self.start_run(&mut resources, None).await {
            Ok(run) => Ok(resources.run.insert(run).amqp_address),
            Err(RunError { error, store_was_new }) => {
                self.state.apply(NodeEvent::Ended);
                // Nothing is left of a first start that failed, so the next try may have other default settings.
                if store_was_new {
                    self.erase(&mut resources).await?;
                }
                Err(error)
            }
        }
    }

    /// Returns once the node is running or, if it needs no other node, once it serves.
    async fn start_run(
        &self,
        resources: &mut NodeResources,
        kept: Option<ClientListeners>,
    ) -> Result<RunHandle, RunError> {
        self.state.apply(NodeEvent::StartBegan);
        self.state.drain.set_draining(false);
        let listeners =
            kept.map_or_else(|| ClientListeners::bind(&self.config, self.tls.as_ref(), &mut resources.ports), Ok)?;
        let kept_listeners = self.test.is_some().then(|| listeners.clone());
        let amqp_address = listeners.first_address();
        let mut opened = listeners.info();
        let stop = CancellationToken::new();
        let run = NodeRun {
            config: self.config.clone(),
            management: self.management.clone(),
            state: self.state.clone(),
            disk: resources.disk.clone(),
            test: self.test.as_ref().map(|test| test.state.clone()),
            stop: stop.clone(),
            has_served: false,
        };
        let task = if let Some(port) = self.open_cluster_port(resources)? {
            opened.insert(0, port.info);
            self.run_replicated(run, port, listeners)
        } else {
            self.stand_alone(resources).await?;
            alone::run(run, listeners).boxed()
        };
        self.state.update(|node| node.service_listeners = opened.iter().map(|info| info.bound).collect());

        let mut handle =
            RunHandle { stop: stop.drop_guard(), task: failure::spawn(task), amqp_address, kept_listeners };
        tokio::select! {
            biased;
            _ = self.state.wait_for(NodeState::is_running) => {}
            ended = &mut handle.task => {
                let Ok(Err(error)) = ended else { return Err(ServerError::shutting_down().into()) };
                return Err(error);
            }
        }
        for info in opened {
            info.log();
        }
        Ok(handle)
    }

    /// Stops the node, if it is running: closes its clients, and flushes.
    pub async fn stop_app(&self) -> Result<(), ServerError> {
        match self.lock_resources().await {
            Ok(mut resources) => self.stop_run(&mut resources).await,
            Err(_already_shut_down) => Ok(()),
        }
    }

    async fn stop_run(&self, resources: &mut NodeResources) -> Result<(), ServerError> {
        let Some(RunHandle { stop, task, .. }) = resources.run.take() else { return Ok(()) };
        let member = self.state.member();
        self.state.apply(NodeEvent::StopBegan);
        drop(stop);
        let flushed = match task.await {
            Ok(ended) => ended.map_err(|failed| failed.error),
            Err(_) => Err(ServerError::cannot_flush(StoreError::Stopped)),
        };
        // A task that has panicked has not stopped its member.
        if flushed.is_err()
            && let Some(member) = member
        {
            member.stop().await;
        }
        self.state.apply(NodeEvent::Ended);
        flushed
    }

    /// Ends a test broker's run as a crash would, and begins another on the same sockets.
    pub async fn crash_and_restart(&self, erase: bool) -> Result<(), ServerError> {
        let mut resources = self.lock_resources().await?;
        let kept = resources.run.as_mut().and_then(|run| run.kept_listeners.take());
        self.crash_test_broker();
        self.stop_run(&mut resources).await?;
        match &self.test {
            Some(test) if erase => {
                self.erase(&mut resources).await?;
                test.state.reset();
            }
            Some(test) => test.state.publishes.forget_connections(),
            None => {}
        }
        let run = self.start_run(&mut resources, kept).await.inspect_err(|_| self.state.apply(NodeEvent::Ended));
        resources.run = Some(run.map_err(|failed| failed.error)?);
        Ok(())
    }

    fn crash_test_broker(&self) {
        if let Some(broker) = self.state.snapshot().state.serving_broker().filter(|_| self.test.is_some()) {
            broker.store().crash();
        }
    }

    /// Leaves the cluster, and erases everything stored. The node has to be stopped.
    pub async fn reset(&self) -> Result<(), Error> {
        let mut resources = self.lock_resources().await?;
        if resources.run.is_some() {
            return Err(Error::invalid("the broker is running on this node; stop it with stop_app first"));
        }
        self.leave_cluster(&mut resources).await;
        self.state.update(|node| node.known_name = self.config.node_name().into());
        Ok(self.erase(&mut resources).await?)
    }

    pub async fn erase(&self, resources: &mut NodeResources) -> Result<(), ServerError> {
        let disk = resources.disk.clone();
        let erased = blocking(move || disk.erase()).await;
        resources.disk = erased.map_err(|error| ServerError::unusable_directory(&self.config, error))?;
        Ok(())
    }

    /// Stops the node for good, and closes the data directory.
    pub async fn shut_down(&self) -> Result<(), ServerError> {
        // The resources are taken first, so that no `start_app` can come between the stop and the close.
        let Some(mut resources) = self.resources.lock().await.take() else { return Ok(()) };
        // Nothing of a test broker is kept, so nobody has to wait for its clients to say goodbye.
        self.crash_test_broker();
        let stopped = self.stop_run(&mut resources).await;
        let disk = resources.disk;
        failure::spawn_blocking(move || disk.close()).await.ok();
        stopped
    }
}
