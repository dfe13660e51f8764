//! The node itself, as opposed to the broker that runs on it.
//!
//! Management never calls the server. It reads the [`NodeState`] that the server publishes, and sends it a
//! [`NodeRequest`] to have something done.

mod control;
mod limits;
mod listeners;
mod published;
mod resources;
mod state;
mod status;

use std::sync::Arc;

use tokio::sync::mpsc;

pub use super::management::App;
pub use control::{NodeReply, NodeRequest};
pub use listeners::{BoundListener, ListenerView};
pub use published::{NodeSnapshot, PublishedState};
pub use resources::Resources;
pub(super) use resources::alarm_name;
pub use state::{NodeEvent, NodeState};
pub use status::{AppStatus, Status};

use super::test_controls::TestHost;
use super::{Caller, Management};
use crate::net::Tls;

/// What management is given by the server that it runs in.
pub struct NodeHost {
    pub state: Arc<PublishedState>,
    /// The server takes each request off at once, so none pile up.
    pub requests: mpsc::UnboundedSender<NodeRequest>,
    pub tls: Option<Arc<Tls>>,
    pub test: Option<Arc<TestHost>>,
}

/// The operations on the node, as one caller may do them. They work while the broker is stopped.
#[derive(Clone)]
pub struct NodeAdmin {
    pub(super) management: Arc<Management>,
    pub(super) caller: Caller,
}
