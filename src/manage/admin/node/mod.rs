//! The node itself: its status, its resource limits, and stopping and starting the broker on it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::overview::{VERSIONS, Versions};
use super::{Admin, Caller, ClusterRequest, Error, Management, Result};
use crate::broker::access::Tag;
use crate::broker::{Alarm, Broker};
use crate::cluster::{self, Member};
use crate::config::ADJUSTABLE;
use crate::sys::process;
use crate::time::WallTime;

/// What management asks of the process that it runs in.
pub trait NodeHost: Send + Sync {
    fn listeners(&self) -> Vec<BoundListener>;
    /// When the certificate of the TLS listeners expires, if there are any.
    fn certificate_expiry(&self) -> Option<WallTime>;
    fn node_name(&self) -> String;
    /// Whether it has been started, and not stopped.
    fn is_running(&self) -> bool;
    /// Its part in a cluster, while it is running with a cluster secret.
    fn member(&self) -> Option<Arc<Member>>;
    /// `None` if it is in no cluster.
    fn cluster_status(&self) -> BoxFuture<'_, Result<Option<cluster::ClusterStatus>>>;
    /// Gives a notice for the operator, if there is one.
    fn change_cluster(&self, command: ClusterRequest) -> BoxFuture<'_, Result<Option<String>>>;
    fn start_app(&self) -> BoxFuture<'_, Result<()>>;
    fn stop_app(&self) -> BoxFuture<'_, Result<()>>;
    /// Erases everything stored. The broker has to be stopped.
    fn reset(&self) -> BoxFuture<'_, Result<()>>;
    /// Asks the process to end.
    fn request_stop(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundListener {
    /// As RabbitMQ names it: `amqp`, `amqp/ssl`, `http`, `https` or `clustering`.
    pub protocol: &'static str,
    pub address: SocketAddr,
}

impl BoundListener {
    pub(super) fn view(self, node: &Arc<str>) -> ListenerView {
        let Self { protocol, address } = self;
        let tls = matches!(protocol, "amqp/ssl" | "https");
        ListenerView { node: node.clone(), protocol, ip_address: address.ip(), port: address.port(), tls }
    }
}

#[derive(Debug, Serialize)]
pub struct ListenerView {
    pub node: Arc<str>,
    pub protocol: &'static str,
    pub ip_address: IpAddr,
    pub port: u16,
    pub tls: bool,
}

/// What the node uses of the machine, and its limits.
#[derive(Debug, Default, Serialize)]
pub struct Resources {
    pub mem_used: u64,
    pub mem_limit: u64,
    pub mem_alarm: bool,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub disk_free_alarm: bool,
    pub fd_used: u64,
    pub fd_total: u64,
    /// Monitors expect these of Erlang's runtime. Here they count sockets and tasks, which only descriptors limit.
    pub sockets_used: usize,
    pub sockets_total: u64,
    pub proc_used: usize,
    pub proc_total: u64,
    pub run_queue: usize,
}

impl Resources {
    pub(super) fn of(broker: &Broker) -> Self {
        let alarms = &broker.alarms;
        let tasks = tokio::runtime::Handle::current().metrics();
        // Clients read it into 32 bits.
        let fd_total = process::descriptor_limit().min(i32::MAX as u64);
        Self {
            mem_used: crate::sys::memory::resident(),
            mem_limit: alarms.memory_limit(),
            mem_alarm: alarms.raised().any(|alarm| alarm == Alarm::Memory),
            disk_free: alarms.disk_free().unwrap_or(0),
            disk_free_limit: alarms.disk_free_limit(),
            disk_free_alarm: alarms.raised().any(|alarm| alarm == Alarm::Disk),
            fd_used: process::descriptors_in_use(),
            fd_total,
            sockets_used: broker.clients.all().len(),
            sockets_total: fd_total,
            proc_used: tasks.num_alive_tasks(),
            proc_total: fd_total,
            run_queue: tasks.global_queue_depth(),
        }
    }
}

pub(super) fn alarm_name(alarm: Alarm) -> &'static str {
    if alarm == Alarm::Memory { "memory" } else { "disk" }
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub name: Arc<str>,
    pub running: bool,
    /// It is running and, in a cluster, in touch with a leader.
    pub serving: bool,
    #[serde(flatten)]
    pub versions: Versions,
    pub os: &'static str,
    pub pid: u32,
    /// Seconds.
    pub uptime: u64,
    pub processors: usize,
    pub data_directory: Option<PathBuf>,
    pub listeners: Vec<ListenerView>,
    pub app: Option<AppStatus>,
}

/// What only a broker has is `None` on a follower.
#[derive(Debug, Default, Serialize)]
pub struct AppStatus {
    pub cluster_name: Option<String>,
    pub alarms: Vec<&'static str>,
    pub memory_used: u64,
    pub memory_limit: Option<u64>,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub connection_count: Option<usize>,
    pub queue_count: Option<usize>,
    pub virtual_host_count: Option<usize>,
}

impl AppStatus {
    fn of(broker: &Broker) -> Self {
        let (resources, vhosts) = (Resources::of(broker), broker.vhosts());
        Self {
            cluster_name: Some(broker.cluster_name()),
            alarms: broker.alarms.raised().map(alarm_name).collect(),
            memory_used: resources.mem_used,
            memory_limit: Some(resources.mem_limit),
            disk_free: resources.disk_free,
            disk_free_limit: resources.disk_free_limit,
            connection_count: Some(broker.clients.all().len()),
            queue_count: Some(vhosts.iter().map(|vhost| vhost.queue_count()).sum()),
            virtual_host_count: Some(vhosts.len()),
        }
    }

    fn of_follower(member: &Member) -> Self {
        let cluster::NodeStats { memory_used, disk_free, disk_free_limit, disk_alarm, .. } = member.stats();
        let alarms = Vec::from_iter(disk_alarm.then(|| alarm_name(Alarm::Disk)));
        Self { alarms, memory_used, disk_free, disk_free_limit, ..Self::default() }
    }
}

/// One caller's way to the node.
pub struct NodeAdmin {
    pub(super) management: Arc<Management>,
    pub(super) caller: Caller,
}

impl NodeAdmin {
    pub fn status(&self) -> Result<Status> {
        self.caller.require(Tag::Monitoring)?;
        let (management, config) = (&self.management, &self.management.config);
        let app = management.admin(self.caller.clone()).ok().map(|admin| AppStatus::of(admin.broker()));
        let (running, member) = (management.is_running(), management.member());
        Ok(Status {
            name: management.node_name(),
            running,
            serving: running && (app.is_some() || member.as_ref().is_some_and(|member| member.follows())),
            versions: VERSIONS,
            os: std::env::consts::OS,
            pid: crate::sys::process::id(),
            uptime: management.started_at.elapsed().as_secs(),
            processors: process::processors(),
            data_directory: std::path::absolute(&config.data_dir).ok().filter(|_| !config.memory),
            listeners: management.listeners(),
            app: app.or_else(|| member.as_deref().map(AppStatus::of_follower)),
        })
    }

    /// Holds until the broker next starts.
    pub fn set_disk_free_limit(&self, size: &Size) -> Result<()> {
        self.caller.require(Tag::Administrator)?;
        let disk = match self.management.member() {
            Some(member) => member.disk().clone(),
            None => self.management.admin(self.caller.clone())?.broker().store().disk().clone(),
        };
        size.bytes().map(|bytes| disk.set_free_limit(bytes))
    }

    pub(super) fn host(&self, command: &str) -> Result<Arc<dyn NodeHost>> {
        self.caller.require(Tag::Administrator)?;
        tracing::info!(command, by = self.caller.name(), "node command");
        self.management.host.upgrade().ok_or(Error::NotRunning)
    }

    pub async fn start_app(&self) -> Result<()> {
        self.host("start_app")?.start_app().await
    }

    pub async fn stop_app(&self) -> Result<()> {
        self.host("stop_app")?.stop_app().await
    }

    pub async fn reset(&self) -> Result<()> {
        self.host("reset")?.reset().await
    }

    pub fn stop(&self) -> Result<()> {
        self.host("stop").map(|host| host.request_stop())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    /// Bytes, or text such as `2GB`.
    Absolute(Json),
    /// Times the memory that the process may use.
    Relative(f64),
}

impl Size {
    fn bytes(&self) -> Result<u64> {
        match self {
            Self::Relative(share) if *share >= 0.0 => Ok((share * crate::sys::memory::total() as f64) as u64),
            Self::Relative(share) => Err(Error::Invalid(format!("{share} is negative"))),
            Self::Absolute(size) => {
                let bytes = size.as_u64().or_else(|| Some(size.as_str()?.parse::<ByteSize>().ok()?.0));
                bytes.ok_or_else(|| Error::Invalid(format!("{size} is not a size such as 500MB or 2GiB")))
            }
        }
    }
}

impl Admin {
    /// Raises the alarm for `memory` or `disk` whatever the figures are, or leaves it to them again.
    pub fn force_alarm(&self, resource: &str, forced: bool) -> Result<()> {
        self.require_administrator()?;
        let alarm = [Alarm::Memory, Alarm::Disk].into_iter().find(|alarm| alarm_name(*alarm) == resource);
        self.broker().alarms.force(alarm.ok_or(Error::NotFound)?, forced);
        tracing::info!(resource, forced, by = self.caller.name(), "alarm set by hand");
        Ok(())
    }

    /// Why publishers are blocked, if they are. Every client is told that, so it takes no tag.
    pub fn alarms(&self) -> Vec<&'static str> {
        self.broker().alarms.raised().map(Alarm::reason).collect()
    }

    /// Where clients connect, which takes no tag either.
    pub fn amqp_listener(&self) -> Option<ListenerView> {
        let listeners = self.management.listeners().into_iter();
        listeners.filter(|listener| listener.protocol.starts_with("amqp")).min_by_key(|listener| listener.tls)
    }

    /// Holds for the clients and consumers to come, until the broker next starts.
    pub fn adjust_setting(&self, name: &str, value: &str) -> Result<()> {
        self.require_administrator()?;
        let fixed = || Error::invalid(format!("only {} can change while the broker runs", ADJUSTABLE.join(", ")));
        self.broker().adjust(name, value).ok_or_else(fixed)?.map_err(|error| Error::invalid(error.to_string()))?;
        tracing::info!(name, value = ?crate::log::clip(value), by = ?self.caller.name(), "setting changed");
        Ok(())
    }

    /// Holds until the broker next starts.
    pub fn set_memory_limit(&self, size: &Size) -> Result<()> {
        self.require_administrator()?;
        if matches!(size, Size::Relative(share) if *share > 1.0) {
            return Err(Error::invalid("a relative watermark is a fraction from 0 to 1"));
        }
        size.bytes().map(|bytes| self.broker().alarms.set_memory_limit(bytes))
    }
}
