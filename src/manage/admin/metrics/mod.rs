//! The metrics for Prometheus, under RabbitMQ's names where it has one.
//!
//! Each node gives its own figures, and asks no other for them. Queues, clients and traffic are the leader's, so a
//! follower gives zeros for those, and a sum over the nodes is right.

mod drops;
mod lateness;
mod links;
mod node;
mod queues;
mod traffic;

use std::sync::Arc;

use super::{NodeAdmin, Result};
use crate::broker::Broker;
use crate::broker::access::Tag;

pub type Labels = Vec<(&'static str, Arc<str>)>;

/// A metric and its samples. Unless it is a histogram, it is a counter if its name ends in `_total`, and else a gauge.
#[derive(Debug)]
pub struct Family {
    pub name: String,
    pub help: &'static str,
    pub samples: Vec<(Labels, f64)>,
    /// A histogram has these in place of samples.
    pub series: Option<Vec<HistogramSeries>>,
}

#[derive(Debug)]
pub struct HistogramSeries {
    pub labels: Labels,
    /// Upper bounds, each with how many values were no larger. The last is infinite.
    pub buckets: Vec<(f64, u64)>,
    pub sum: f64,
}

impl Family {
    fn new(name: &str, help: &'static str, samples: Vec<(Labels, f64)>) -> Self {
        Self { name: name.into(), help, samples, series: None }
    }

    fn single(name: &str, help: &'static str, value: f64) -> Self {
        Self::new(name, help, vec![(Labels::new(), value)])
    }

    /// From rows of a name, a help and a value.
    fn all<const N: usize>(rows: [(&str, &'static str, u64); N]) -> Vec<Self> {
        rows.into_iter().map(|(name, help, value)| Self::single(name, help, value as f64)).collect()
    }

    fn histogram(name: &str, help: &'static str, buckets: impl Iterator<Item = (f64, u64)>, sum: f64) -> Self {
        let series = HistogramSeries { labels: Labels::new(), buckets: buckets.collect(), sum };
        Self { series: Some(vec![series]), ..Self::new(name, help, Vec::new()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Sums, which name nothing and so need no tag.
    Totals,
    /// The same metrics, with a sample for each queue.
    PerObject,
    /// Only the queues' metrics, in these virtual hosts or in all. RabbitMQ's are named `rabbitmq_detailed_*`.
    Detailed(Vec<String>),
}

impl NodeAdmin {
    /// How many other nodes of the cluster this one cannot reach.
    pub async fn unreachable_peers(&self) -> usize {
        match self.management.member() {
            Some(member) => member.unreachable_peers().await,
            None => 0,
        }
    }

    /// This blocks, for a time that grows with the broker.
    pub fn metrics(&self, detail: &Detail, unreachable_peers: usize) -> Result<Vec<Family>> {
        if *detail != Detail::Totals {
            self.caller.require(Tag::Monitoring)?;
        }
        self.management.require_running()?;
        let snapshot = self.management.snapshot();
        let broker = snapshot.state.app().map(|app| &*app.broker);
        let mut vhosts = broker.map(Broker::vhosts).unwrap_or_default();
        let mut families = self.identity_families(broker, detail);
        if let Detail::Detailed(wanted) = detail {
            vhosts.retain(|vhost| wanted.is_empty() || wanted.iter().any(|name| **name == *vhost.name));
        } else {
            families.extend(self.node_families(broker));
            families.extend(self.cluster_families(broker, unreachable_peers));
            families.extend(traffic::families(broker, &vhosts));
            families.extend(drops::families(broker));
            families.extend(links::families(snapshot.state.app().map(|app| &*app.bridge), detail));
        }
        families.extend(queues::families(&vhosts, detail));
        if *detail != Detail::Totals {
            families.extend(lateness::families(&vhosts));
        }
        if *detail == Detail::PerObject {
            families.extend(broker.map(drops::losses));
        }
        Ok(families)
    }
}
