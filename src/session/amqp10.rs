//! What only AMQP 1.0 asks for: unique container ids, the queues of dynamic nodes, and browsing.

use std::task::Waker;

use super::{QueueRequest, Result, SessionChannel};
use crate::broker::access::Permission;
use crate::message::Table;
use crate::queue::{Browse, BrowseChoice, Browsed};
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::vhost::VhostError;

/// A page of browsed messages ends once it has this many bytes.
const PAGE_BYTES: usize = 256 << 10;

impl SessionChannel<'_> {
    /// Whether no earlier connection to its virtual host has its protocol and its container id.
    pub fn is_sole_connection(&self) -> bool {
        let Some(own) = &self.context.client else { return true };
        let container_id = own.negotiated.properties.get("container_id");
        !self.context.broker.clients.all().iter().any(|other| {
            other.id < own.id
                && other.negotiated.protocol == own.negotiated.protocol
                && other.vhost.name == own.vhost.name
                && other.negotiated.properties.get("container_id") == container_id
        })
    }

    /// Makes an exclusive queue. `name` is random, and counts as one that the broker has chosen.
    pub fn declare_temporary_queue(&mut self, name: &str) -> Result<()> {
        self.state.proposed_name = Some(name.into());
        let declared = self.declare_queue(QueueRequest { durable: true, exclusive: true, ..QueueRequest::default() });
        self.state.proposed_name = None;
        declared.map(drop)
    }

    /// Makes the queue behind a new address for direct replies. It goes with its consumer.
    pub fn declare_volatile_queue(&mut self, address: &str) -> Result<()> {
        self.context.authorize(Permission::Read, ResourceKind::Queue, address)?;
        if let Some(owner) = self.context.connection_id().filter(|_| !self.is_applied()) {
            let queue = self.context.vhost.open_reply_queue(address, owner);
            self.context.add_exclusive_queue(queue);
        }
        Ok(())
    }

    /// Up to `count` ready messages from `position` on, or from the head, and the position after them. It does not wait
    /// for those that are not in memory, but has them read.
    pub fn browse(
        &mut self,
        name: &str,
        filters: Table<'_>,
        position: Option<Browse>,
        count: u32,
    ) -> Result<(Vec<Browsed>, Browse)> {
        let queue = self.context.readable_queue(name)?;
        let filter = Filter::from_arguments(filters).map_err(Box::<VhostError>::from)?;
        let mut found = Vec::new();
        let mut bytes = 0;
        let choose = |browsed: Browsed| {
            if found.len() >= count as usize || bytes >= PAGE_BYTES {
                return BrowseChoice::Pause;
            }
            bytes += browsed.message.bytes().len();
            found.push(browsed);
            BrowseChoice::Leave
        };
        let vhost = &self.context.vhost;
        let position = vhost.change().with(&queue, |queue, turn| {
            let mut position = position.unwrap_or_else(|| queue.start_browsing());
            queue.browse(&mut position, Waker::noop(), turn, filter.as_ref(), choose);
            position
        });
        Ok((found, position.ok_or_else(|| vhost.not_found(ResourceKind::Queue, name))?))
    }
}
