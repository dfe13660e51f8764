//! The status of one node, which it gives whether or not a broker runs on it.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ListenerView, NodeAdmin, Resources, alarm_name};
use crate::broker::access::Tag;
use crate::broker::{Alarm, Broker};
use crate::cluster::{self, Member};
use crate::manage::admin::Result;
use crate::manage::admin::overview::{VERSIONS, Versions};
use crate::sys::process;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub name: Arc<str>,
    pub running: bool,
    /// It is running and, in a cluster, in touch with a leader.
    pub serving: bool,
    #[serde(default)]
    pub being_drained: bool,
    #[serde(flatten)]
    pub versions: Versions,
    pub os: String,
    pub pid: u32,
    /// Seconds.
    pub uptime: u64,
    pub processors: usize,
    pub data_directory: Option<PathBuf>,
    pub listeners: Vec<ListenerView>,
    pub app: Option<AppStatus>,
}

/// A follower runs no broker, so there the optional figures are `None`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AppStatus {
    pub cluster_name: Option<String>,
    pub alarms: Vec<String>,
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
        let resources = Resources::of(broker);
        let vhosts = broker.vhosts();
        Self {
            cluster_name: Some(broker.cluster_name()),
            alarms: broker.alarms.raised().map(|alarm| alarm_name(alarm).into()).collect(),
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
        let alarms = Vec::from_iter(disk_alarm.then(|| alarm_name(Alarm::Disk).into()));
        Self { alarms, memory_used, disk_free, disk_free_limit, ..Self::default() }
    }
}

impl NodeAdmin {
    pub fn status(&self) -> Result<Status> {
        self.caller.require(Tag::Monitoring)?;
        let config = &self.management.config;
        let snapshot = self.management.snapshot();
        let state = &snapshot.state;
        let app = match state.app() {
            Some(app) => Some(AppStatus::of(&app.broker)),
            None => state.member().map(|member| AppStatus::of_follower(member)),
        };
        let has_leader = state.app().is_some() || state.member().is_some_and(|member| member.follows());
        Ok(Status {
            name: snapshot.name(),
            running: state.is_running(),
            serving: state.is_running() && has_leader,
            being_drained: self.management.is_draining(),
            versions: VERSIONS,
            os: std::env::consts::OS.into(),
            pid: process::id(),
            uptime: self.management.started_at.elapsed().as_secs(),
            processors: process::processors(),
            data_directory: std::path::absolute(&config.data_dir).ok().filter(|_| !config.memory),
            listeners: self.management.listeners(),
            app,
        })
    }
}
