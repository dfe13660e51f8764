//! Which callers a member refuses, though they may have the secret.

use super::ClusterCommand;
use super::messages::{ConnectionPurpose, Hello};
use super::opening::{PROTOCOLS, ProtocolRange};
use super::peer::{ClusterId, NodeId};
use crate::store::NEWEST_FORMAT;

/// Both ends log these, or show them to an operator.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerRefusal {
    #[error("it speaks cluster protocol {0}, and this node speaks {PROTOCOLS}: upgrade one version at a time")]
    OtherVersion(ProtocolRange),
    #[error("the two nodes are in different clusters: one has been reset, or the address is another node's now")]
    OtherCluster,
    #[error("another node of the cluster is at that address now")]
    OtherNode,
    #[error("the cluster has data format {format}, and the {end} node reads only up to {newest}: upgrade that node")]
    OldFormat { format: u32, end: &'static str, newest: u32 },
}

/// Checks a call to the member `me` of `cluster`, which has `format` in force.
pub fn check_caller(hello: &Hello, cluster: ClusterId, me: NodeId, format: u32) -> Result<(), PeerRefusal> {
    let is_probe = matches!(hello.purpose, ConnectionPurpose::Probe);
    let is_joining = matches!(hello.purpose, ConnectionPurpose::Command(ClusterCommand::Admit(..)));
    let is_command = matches!(hello.purpose, ConnectionPurpose::Command(_));
    if !hello.cluster.map_or(is_probe || is_joining, |theirs| theirs == cluster) {
        return Err(PeerRefusal::OtherCluster);
    } else if !hello.to.map_or(is_probe || is_command, |to| to == me) {
        return Err(PeerRefusal::OtherNode);
    } else if is_probe {
        // A node whose probe failed might found a second cluster.
        return Ok(());
    }
    let format = format.max(hello.format.unwrap_or(0));
    for (end, newest) in [("calling", hello.newest_format), ("called", NEWEST_FORMAT)] {
        if newest < format {
            return Err(PeerRefusal::OldFormat { format, end, newest });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Contact;
    use crate::cluster::types::Blob;

    const CLUSTER: ClusterId = ClusterId::new(7);
    const ME: NodeId = NodeId::new(1);

    fn purposes() -> [ConnectionPurpose; 6] {
        [
            ConnectionPurpose::Probe,
            ConnectionPurpose::Command(ClusterCommand::Admit(NodeId::new(2), Contact::default())),
            ConnectionPurpose::Command(ClusterCommand::Forget("n1".into())),
            ConnectionPurpose::Raft,
            ConnectionPurpose::Snapshot(1),
            ConnectionPurpose::Client(Blob("client".into())),
        ]
    }

    /// The outcome for each of the purposes.
    fn admitted(caller: impl Fn(Hello) -> Hello) -> [bool; 6] {
        purposes().map(|purpose| check_caller(&caller(Hello::of_stranger(purpose)), CLUSTER, ME, NEWEST_FORMAT).is_ok())
    }

    fn member(hello: Hello) -> Hello {
        Hello { cluster: Some(CLUSTER), to: Some(ME), ..hello }
    }

    #[test]
    fn a_member_of_another_cluster_is_refused_whatever_it_calls_for() {
        assert_eq!(admitted(member), [true; 6]);
        for to in [Some(ME), None] {
            assert_eq!(admitted(|hello| Hello { cluster: Some(ClusterId::new(8)), to, ..hello }), [false; 6]);
        }
    }

    #[test]
    fn a_node_of_no_cluster_may_only_probe_and_join() {
        assert_eq!(admitted(|hello| hello), [true, true, false, false, false, false]);
    }

    #[test]
    fn only_probes_pass_if_either_end_cannot_read_the_format_in_force() {
        let only_probes = [true, false, false, false, false, false];
        assert_eq!(admitted(|hello| Hello { newest_format: NEWEST_FORMAT - 1, ..member(hello) }), only_probes);
        let newer = NEWEST_FORMAT + 1;
        assert_eq!(admitted(|hello| Hello { newest_format: newer, format: Some(newer), ..member(hello) }), only_probes);
        assert_eq!(admitted(|hello| Hello { newest_format: newer, ..member(hello) }), [true; 6]);
    }
}
