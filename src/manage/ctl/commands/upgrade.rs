//! What `rabbitmq-upgrade` and `rabbitmq-queues` are asked around the stop of a node.

use std::time::Duration;

use crate::manage::ctl::api::EmptySpec;
use crate::manage::ctl::error::{Cause, CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::sys::clock::Instant;

const QUORUM_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum UpgradeSubcommand {
    /// Fails if the other nodes would have no majority that has caught up, were this one stopped
    #[command(aliases = [
        "check_if_node_is_mirror_sync_critical",
        "check_if_new_quorum_queue_replicas_have_finished_initial_sync",
    ])]
    CheckIfNodeIsQuorumCritical,
    /// Waits until this node can be stopped safely [default timeout: 120]
    #[command(alias = "await_online_synchronized_mirror")]
    AwaitOnlineQuorumPlusOne,
    /// Takes this node out of service: it gives up leadership, refuses clients, and closes its own gradually
    Drain,
    /// Puts a drained node back into service
    Revive,
    /// Changes nothing: queues have no leaders of their own
    #[command(alias = "post_upgrade")]
    Rebalance {
        #[arg(default_value = "all")]
        kind: String,
        #[arg(long = "vhost-pattern", hide = true)]
        vhost_pattern: Option<String>,
        #[arg(long = "queue-pattern", hide = true)]
        queue_pattern: Option<String>,
    },
}

impl UpgradeSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let node = session.node_name()?;
        let check = || session.api.get_json("health/checks/node-is-quorum-critical");
        match self {
            Self::CheckIfNodeIsQuorumCritical => {
                session.announce(format!("Checking if node {node} is critical for the cluster's majority ..."));
                check()?;
            }
            Self::AwaitOnlineQuorumPlusOne => {
                let time_limit = session.options.timeout.unwrap_or(QUORUM_TIMEOUT);
                session
                    .announce("Waiting until a majority of the nodes is online and has caught up without this one ...");
                let began = Instant::now();
                while let Err(error) = check() {
                    let may_pass = error.cause == Cause::CheckFailed || error.exit == CtlExit::Timeout;
                    if !may_pass {
                        return Err(error);
                    } else if began.elapsed() >= time_limit {
                        let cause = error.text.trim_start_matches("Error:\n");
                        return Err(
                            CtlExit::Unavailable.because(format!("It is still not safe to stop {node}: {cause}"))
                        );
                    }
                    crate::sys::thread::sleep(POLL_INTERVAL);
                }
            }
            Self::Drain => {
                session.announce(format!(
                    "Will put node {node} into maintenance mode. The node will no longer serve any client traffic!"
                ));
                return change_service(session, "node/drain");
            }
            Self::Revive => {
                session.announce(format!(
                    "Will put node {node} back into regular operating mode. The node will again serve client traffic \
                     and host primary queue replicas."
                ));
                return change_service(session, "node/revive");
            }
            Self::Rebalance { kind, .. } => {
                if !["all", "quorum", "stream", "classic"].contains(&kind.as_str()) {
                    let reason = format!("type {kind} is not supported. Try one of all, quorum, stream.");
                    return Err(CtlExit::Unavailable.because(reason));
                }
                session.api.post("rebalance/queues", &EmptySpec {})?;
                return Ok(CommandOutput::Note(
                    "There is nothing to rebalance: queues have no leaders of their own".into(),
                ));
            }
        }
        Ok(CommandOutput::Line(format!("Node {node} can be stopped without losing the majority")))
    }
}

/// On a stopped node RabbitMQ exits with 69 here, and not with the 64 of its other commands.
fn change_service(session: &CtlSession, path: &str) -> Result<CommandOutput> {
    if !session.status()?.running {
        return Err(CtlExit::Unavailable.because("this command requires the broker to be running; use start_app"));
    }
    session.api.post(path, &EmptySpec {})?;
    Ok(CommandOutput::Done)
}
