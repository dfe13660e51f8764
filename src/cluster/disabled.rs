//! What stands in for this module in a build without the Cargo feature `cluster`: the plain types that management
//! shows, and a member that cannot exist.

mod error;
mod peer;
mod status;

use std::sync::Arc;

pub use self::NoMember as Member;
pub use error::ClusterError;
pub use status::{ClusterStatus, NodeStats, NodeStatus, Role};

use crate::store::{Disk, Replica};
pub use crate::sys::net::TcpStream as NodeStream;

/// It has no values, so an `Option` of it is always `None`.
pub enum NoMember {}

impl NoMember {
    pub fn name(&self) -> String {
        match *self {}
    }

    pub fn name_of(&self, _: u64) -> Option<String> {
        match *self {}
    }

    pub fn follows(&self) -> bool {
        match *self {}
    }

    pub fn disk(&self) -> &Arc<Disk> {
        match *self {}
    }

    pub fn replica(&self) -> &Replica {
        match *self {}
    }

    pub fn has_followed(&self) -> bool {
        match *self {}
    }

    pub fn term(&self) -> u64 {
        match *self {}
    }

    pub async fn unreachable_peers(&self) -> usize {
        match *self {}
    }

    pub fn disk_is_failing(&self) -> bool {
        match *self {}
    }

    pub fn stats(&self) -> NodeStats {
        match *self {}
    }

    pub fn voters_heard(&self) -> Vec<(String, bool)> {
        match *self {}
    }

    pub fn status_as_leader(&self) -> ClusterStatus {
        match *self {}
    }

    pub async fn await_drain_in_effect(&self) {
        match *self {}
    }

    pub async fn stop(&self) {
        match *self {}
    }
}
