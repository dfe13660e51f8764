//! Links to other brokers: shovels, federation, and a migration.
//!
//! The bridge lives as long as its broker does, so in a cluster each link runs once, on the leader. All that it needs
//! after a restart or a failover is in the definitions, and in the queues at the links' sources.
//!
//! | Module | Job |
//! |---|---|
//! | `uri`, `end`, `client` | Opening one end of a link, and speaking AMQP 0-9-1 to it |
//! | `pump`, `unconfirmed`, `link` | Carrying messages between two ends, and connecting again |
//! | `keys`, `plan`, `supervisor` | From parameters and policies to running links |
//! | `shovel`, `federation`, `migration` | What each kind of link declares, and does to a message |

mod client;
mod demand;
mod end;
mod error;
mod federation;
mod keys;
mod link;
mod migration;
mod plan;
mod pump;
mod returns;
mod shovel;
mod supervisor;
mod unconfirmed;
mod uri;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use error::LinkError;
pub use link::{Link, LinkKind, LinkName, LinkState};
pub use migration::{
    Migration, MigrationCheck, MigrationEnd, MigrationSpec, MigrationStatus, MovedBacklog, OldBrokerSurvey,
};
#[cfg(feature = "console")]
pub use migration::{OldClient, QueueProgress};
pub use plan::LinkPlan;
pub use supervisor::PlannedLink;
use uri::AmqpUri;

use crate::broker::Broker;
use crate::broker::access::LinkUser;
use crate::services::Section;
use crate::sys::clock::{Instant, sleep, timeout};
use crate::sys::sync::Mutex;
use crate::time::WallTime;
use crate::vhost::Parameter;
use end::Connector;
use error::Result;
use migration::{EndRequest, MigrationRecord, OldBroker};
use supervisor::Supervisor;

/// The components of the parameters that define links.
pub const SHOVEL: &str = "shovel";
pub const UPSTREAM: &str = "federation-upstream";
pub const UPSTREAM_SET: &str = "federation-upstream-set";

/// The definitions are looked at no more often than this, and for at most a twentieth of the time.
const FOLLOW_PAUSE: Duration = Duration::from_millis(20);
/// How long a broker that stops gives its links to settle what is in flight.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

struct RunningMigration {
    migration: Arc<Migration>,
    requests: mpsc::Sender<EndRequest>,
    /// Until the bridge starts.
    inbox: Option<mpsc::Receiver<EndRequest>>,
    task: Option<AbortOnDropHandle<()>>,
}

pub struct Bridge {
    connector: Arc<Connector>,
    supervisor: Mutex<Supervisor>,
    migration: Mutex<Option<RunningMigration>>,
    /// Held while a migration starts.
    starting: tokio::sync::Mutex<()>,
    stop: CancellationToken,
}

impl Bridge {
    /// No link runs until [`Self::start`]. This blocks.
    pub fn open(broker: Arc<Broker>) -> crate::store::Result<Arc<Self>> {
        let record = broker.services.definitions(Section::Migration).load::<MigrationRecord>()?.pop();
        let connector = Connector::new(broker);
        let migration = record.map(|record| Migration::new(connector.clone(), record)).transpose();
        let migration =
            migration.map_err(|error| crate::store::StoreError::Damaged(format!("the migration: {error}")))?;
        Ok(Arc::new(Self {
            supervisor: Mutex::new(Supervisor::new(connector.clone())),
            migration: Mutex::new(migration.map(RunningMigration::new)),
            connector,
            starting: Default::default(),
            stop: CancellationToken::new(),
        }))
    }

    /// The links follow their definitions until the handle is dropped.
    pub fn start(self: &Arc<Self>) -> AbortOnDropHandle<()> {
        self.run_migration();
        self.supervisor.lock().open();
        let bridge = self.clone();
        let mut changes = self.connector.broker.services.definition_changes.subscribe();
        self.follow_definitions();
        self.connector.start_task(async move {
            while changes.changed().await.is_ok() {
                let began = Instant::now();
                bridge.follow_definitions();
                sleep(FOLLOW_PAUSE.max(20 * began.elapsed())).await;
            }
        })
    }

    /// Ends every link. Unless `can_commit`, there is no use in waiting for what is in flight.
    pub async fn stop(&self, can_commit: bool) {
        self.stop.cancel();
        let mut tasks = self.supervisor.lock().close();
        tasks.extend(self.migration.lock().take().and_then(|running| running.task));
        if can_commit {
            timeout(STOP_TIMEOUT, futures_util::future::join_all(&mut tasks)).await.ok();
        }
        drop(tasks);
        self.connector.tasks.close();
        // A request of the API that is still asking the old broker holds nothing that the broker's close needs.
        timeout(STOP_TIMEOUT, self.connector.tasks.wait()).await.ok();
    }

    /// Starts and stops links now, so that their list agrees with a change that has just been made.
    pub fn follow_definitions(&self) {
        let held = self.migration().map(|migration| migration.record.lock().held.clone()).unwrap_or_default();
        let is_held = |vhost: &str, component: &str, name: &str| {
            !held.is_empty() && held.contains(&[vhost, component, name].map(String::from))
        };
        self.supervisor.lock().follow_definitions(&is_held);
    }

    /// The shovels and the links of federation, in order of virtual host, kind and name.
    pub fn links(&self) -> Vec<Arc<PlannedLink>> {
        self.supervisor.lock().links()
    }

    /// Returns whether there is such a link.
    pub fn restart(&self, name: &LinkName) -> bool {
        self.supervisor.lock().restart(name)
    }

    pub fn migration(&self) -> Option<Arc<Migration>> {
        self.migration.lock().as_ref().map(|running| running.migration.clone()).filter(|migration| !migration.is_over())
    }

    fn run_migration(&self) {
        if let Some(running) = self.migration.lock().as_mut().filter(|_| !self.stop.is_cancelled())
            && let Some(inbox) = running.inbox.take()
        {
            running.task = Some(self.connector.start_task(running.migration.clone().run(inbox, self.stop.clone())));
        }
    }

    /// Looks at the broker that `spec` names. Nothing changes.
    pub async fn survey(&self, spec: &MigrationSpec) -> Result<OldBrokerSurvey> {
        let mut old = OldBroker::new(self.connector.clone(), spec)?;
        migration::survey(&mut old, &self.connector.broker, spec.amqp_url.as_deref()).await
    }

    /// Records a migration, has `import` copy the definitions, and links the queues. If the same broker is being migrated
    /// already, only its login and the definitions are renewed.
    pub async fn start_migration<E: From<LinkError>>(
        &self,
        spec: MigrationSpec,
        survey: &OldBrokerSurvey,
        import: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        let _one_at_a_time = self.starting.lock().await;
        let spec = MigrationSpec { amqp_url: survey.amqp_url.clone(), ..spec };
        let held = migration::held_among(&survey.definitions["parameters"]);
        let mut record =
            MigrationRecord { spec, started_at: WallTime::now(), held, made: Default::default(), end: None };
        if let Some(current) = self.migration() {
            if current.old.url.to_string() != survey.check.url || !current.is_linked() {
                return Err(LinkError::new(format!(
                    "a migration from {} is under way: finish or cancel it first",
                    current.old.url
                ))
                .into());
            }
            let task = self.migration.lock().as_mut().and_then(|running| {
                running.requests = mpsc::channel(1).0;
                running.task.take()
            });
            // With no one left to ask anything of it, it settles what is in flight and ends.
            if let Some(task) = task {
                task.await.ok();
            }
            let earlier = current.record.lock();
            record.started_at = earlier.started_at;
            record.made = earlier.made.clone();
        }
        let migration = Migration::new(self.connector.clone(), record)?;
        *self.migration.lock() = Some(RunningMigration::new(migration.clone()));
        let mut rounds = migration.rounds.subscribe();
        // The links run even if the caller goes away in the middle, as they would after a restart.
        let run_at_end = RunOnDrop(self);
        migration.update_record(|_| {}).await?;
        import.await?;
        drop(run_at_end);
        self.stop.run_until_cancelled(rounds.changed()).await;
        tracing::info!(old_broker = %migration.old.url, "a migration has started");
        Ok(())
    }

    /// `None` if no migration is under way.
    pub async fn end_migration(&self, end: MigrationEnd) -> Option<Result<Vec<MovedBacklog>>> {
        let migration = self.migration()?;
        let requests = self.migration.lock().as_ref()?.requests.clone();
        Some(migration.request_end(&requests, end).await)
    }
}

impl RunningMigration {
    fn new(migration: Arc<Migration>) -> Self {
        let (requests, inbox) = mpsc::channel(1);
        Self { migration, requests, inbox: Some(inbox), task: None }
    }
}

struct RunOnDrop<'a>(&'a Bridge);

impl Drop for RunOnDrop<'_> {
    fn drop(&mut self) {
        self.0.run_migration();
    }
}

/// Checks the definition of a shovel, an upstream or a set of upstreams. No error quotes a value.
pub fn check_definition(parameter: &Parameter) -> Result<(), String> {
    uris_of(parameter, "/").map(drop)
}

/// As [`check_definition`], and that its local ends may connect. Call [`check_logins`] first.
pub fn check_parameter(broker: &Broker, parameter: &Parameter, vhost: &str) -> Result<(), String> {
    let owner = end::owner_of(parameter);
    for uri in uris_of(parameter, vhost)? {
        let user = end::local_user(&uri, &owner);
        let may_connect = broker.vhost(&uri.vhost).is_some()
            && (user == LinkUser::Owner || broker.access().grant(user.name(), &uri.vhost).is_some());
        if uri.address.is_none() && !may_connect {
            return Err(format!("user \"{}\" may not connect to vhost \"{}\"", user.name(), uri.vhost));
        }
    }
    Ok(())
}

/// Checks that the owner of a parameter may use the logins in its URIs. One that is malformed has none.
pub fn check_logins(broker: &Broker, parameter: &Parameter, vhost: &str) -> Result<(), String> {
    let owner = end::owner_of(parameter);
    uris_of(parameter, vhost).iter().flatten().try_for_each(|uri| end::check_use(broker, uri, &owner))
}

fn uris_of(parameter: &Parameter, vhost: &str) -> Result<Vec<AmqpUri>, String> {
    match &*parameter.component {
        SHOVEL => {
            shovel::Shovel::parse(&parameter.value).map(|shovel| [shovel.source.uris, shovel.destination.uris].concat())
        }
        UPSTREAM => federation::Upstream::parse(parameter, vhost).map(|upstream| upstream.uris),
        _ => federation::parse_set(&parameter.value).map(|_| Vec::new()),
    }
}
