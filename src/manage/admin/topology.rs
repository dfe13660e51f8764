//! A virtual host as a graph: its exchanges and queues, and every way from one to another.

use std::sync::Arc;

use super::bindings::{self, BindingView};
use super::exchanges::exchanges_of;
use super::queues::queues_of;
use super::{Admin, Result, fields};
use crate::resource::ResourceKind;
use crate::vhost::{ExchangeSettings, HostedExchange, HostedQueue};

#[derive(Debug)]
pub struct TopologyExchange {
    pub name: Arc<str>,
    pub kind: Box<str>,
    pub alternate: Option<Box<str>>,
}

#[derive(Debug)]
pub struct TopologyQueue {
    pub name: Arc<str>,
    pub ready: u64,
    pub consumers: usize,
    /// The exchange, and the routing key if the queue sets one.
    pub dead_letter: Option<(Box<str>, Option<String>)>,
}

/// The default exchange's bindings are left out, since every queue has one.
#[derive(Debug)]
pub struct TopologyView {
    pub exchanges: Vec<TopologyExchange>,
    pub queues: Vec<TopologyQueue>,
    pub bindings: Vec<BindingView>,
}

fn exchange_node(exchange: &Arc<HostedExchange>) -> TopologyExchange {
    let alternate = ExchangeSettings::new(exchange, &exchange.applied()).alternate.clone();
    TopologyExchange { name: exchange.name.clone(), kind: exchange.type_name.clone(), alternate }
}

fn queue_node(hosted: &Arc<HostedQueue>) -> TopologyQueue {
    hosted.inspect(|queue| TopologyQueue {
        name: hosted.name.clone(),
        ready: queue.ready.count,
        consumers: queue.consumer_count(),
        dead_letter: (queue.settings().dead_letter.as_ref())
            .map(|target| (target.exchange.clone(), target.routing_key.as_deref().map(fields::text))),
    })
}

#[derive(Clone, Copy)]
pub struct TopologyAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl TopologyAdmin<'_> {
    /// The names of a virtual host's queues or exchanges, in order.
    pub fn names(self, vhost: &str, kind: ResourceKind) -> Result<Vec<Arc<str>>> {
        let vhost = self.admin.visible_vhost(vhost)?;
        Ok(match kind {
            ResourceKind::Queue => queues_of(&vhost).iter().map(|queue| queue.name.clone()).collect(),
            ResourceKind::Exchange => exchanges_of(&vhost).iter().map(|exchange| exchange.name.clone()).collect(),
        })
    }

    pub fn of_vhost(self, vhost: &str) -> Result<TopologyView> {
        let vhost = self.admin.visible_vhost(vhost)?;
        Ok(TopologyView {
            exchanges: exchanges_of(&vhost).iter().map(exchange_node).collect(),
            queues: queues_of(&vhost).iter().map(queue_node).collect(),
            bindings: bindings::views(&vhost, vhost.bindings()),
        })
    }
}
