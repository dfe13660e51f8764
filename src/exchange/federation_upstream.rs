//! The exchange that a federation link makes on its upstream. It is a fanout that keeps back the messages which have
//! been at the link's other end, or have made all their hops.

use crate::message::Table;
use crate::message::hops::FederationSite;

pub const MAX_HOPS: &str = "x-max-hops";
pub const DOWNSTREAM_NAME: &str = "x-downstream-name";
pub const DOWNSTREAM_VHOST: &str = "x-downstream-vhost";

#[derive(Debug)]
pub(super) struct HopLimit {
    max_hops: u64,
    downstream: FederationSite,
}

impl HopLimit {
    pub fn new(arguments: Table<'_>) -> Self {
        let text = |name| arguments.get(name).and_then(|value| value.as_str()).unwrap_or_default().to_owned();
        let max_hops = arguments.get(MAX_HOPS).and_then(|value| value.as_integer()?.try_into().ok()).unwrap_or(1);
        let downstream =
            FederationSite { cluster_name: text(DOWNSTREAM_NAME), cluster_id: None, vhost: text(DOWNSTREAM_VHOST) };
        Self { max_hops, downstream }
    }

    pub fn admits(&self, headers: Table<'_>) -> bool {
        self.downstream.admits(headers, self.max_hops)
    }
}
