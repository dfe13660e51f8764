//! What a member remembers outside the journal and the tables: its ids, and how it voted.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::peer::{ClusterId, NodeId};
use super::types::{LogId, Vote};
use crate::store::{Replica, Result, StoreError};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemberIdentity {
    pub cluster: ClusterId,
    pub node: NodeId,
    /// The `node_name` setting as the cluster last heard it. A rename holds until the setting changes.
    pub configured_name: String,
    pub vote: Option<Vote>,
    /// The journal holds the entries after this one.
    pub purged: Option<LogId>,
    /// Members that an operator gave up on while this node was stopped.
    pub given_up: BTreeSet<NodeId>,
}

impl MemberIdentity {
    pub fn load(replica: &Replica) -> Result<Option<Self>> {
        let damaged = |error| StoreError::Damaged(format!("cluster.json does not decode: {error}"));
        replica.read_member_file()?.map(|json| serde_json::from_slice(&json).map_err(damaged)).transpose()
    }

    pub fn save(&self, replica: &Replica) -> Result<()> {
        replica.write_member_file(Some(&serde_json::to_vec_pretty(self).expect("an identity has only text keys")))
    }
}
