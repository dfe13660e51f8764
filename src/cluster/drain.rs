//! A member that an operator has drained. It votes and stores, but leads only while no other node can.

use super::peer::NodeId;
use super::status::DiskCondition;
use super::{ClusterCommand, Member};
use crate::sys::clock::{sleep, timeout};

/// How long `drain` and `revive` wait for the cluster, in election timeouts.
const EFFECT_TIMEOUTS: u32 = 10;

impl Member {
    pub(super) fn is_draining(&self) -> bool {
        *self.setup.is_draining.borrow()
    }

    /// Whether a follower has told this leader that it is drained.
    pub(super) fn follower_is_draining(&self, node: NodeId) -> bool {
        self.network.last_heartbeat(node).is_some_and(|heartbeat| heartbeat.stats.is_draining)
    }

    fn has_to_step_down(&self) -> bool {
        let can_lead = |id| self.disk_condition_of(id) == Some(DiskCondition::Good) && !self.follower_is_draining(id);
        self.is_draining() && self.leads() && self.other_voters().into_iter().any(can_lead)
    }

    /// Hands over leadership whenever this node has it while it is drained, and a node in service can take it.
    pub(super) async fn step_down_while_draining(&self) {
        loop {
            sleep(self.setup.tick()).await;
            if self.has_to_step_down() {
                tracing::info!("handing over leadership, because this node is drained");
                if let Err(error) = self.hand_over(None).await {
                    tracing::warn!(%error, "no other node has become the leader yet");
                    sleep(self.setup.silence_timeout()).await;
                }
            }
        }
    }

    /// Waits until this node has stepped down if it has to, and a leader that serves knows whether it is drained.
    /// A cluster that is in trouble ends the wait early, since the node's clients have to move all the same.
    pub async fn await_drain_in_effect(&self) {
        let in_effect = async {
            while let Ok(status) = self.command(ClusterCommand::Status).await {
                let reported = status.nodes.iter().find(|node| node.id == self.id()).and_then(|node| node.stats);
                let is_known = reported.is_some_and(|stats| stats.is_draining == self.is_draining());
                if is_known && status.serving && !self.has_to_step_down() {
                    return;
                }
                sleep(self.setup.tick() / 4).await;
            }
        };
        timeout(EFFECT_TIMEOUTS * self.setup.timeout, in_effect).await.ok();
    }
}
