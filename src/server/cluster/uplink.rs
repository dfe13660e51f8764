//! A follower's session link: keeping its clients linked to whichever other node leads.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::router::ClientInfo;
use crate::cluster::{Leader, Member, NodeStream};
use crate::net::relay::{Carrier, LinkGuard, LinkSender, RelayedClients, ToEntry, ToLeader};
use crate::sys::clock::{sleep, timeout};

const REDIAL_PAUSE: Duration = Duration::from_millis(25);

/// The order of a node's dials for a session link. One that it has given up can reach the leader after a later one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DialNumber {
    /// Differs each time that the node starts to count.
    series: u64,
    count: u64,
}

impl DialNumber {
    fn new() -> Self {
        Self { series: crate::sys::random::number(), count: 0 }
    }

    fn advance(&mut self) -> Self {
        self.count += 1;
        *self
    }

    pub fn is_before(self, other: Self) -> bool {
        self.series == other.series && self.count < other.count
    }
}

struct FollowerLink {
    /// The leader's number for it.
    id: u64,
    carrier: Carrier<ToLeader>,
    to_clients: LinkSender<ToEntry>,
    guard: LinkGuard,
}

/// This never returns.
///
/// The link is kept until a leader does not know it. A node may reach a leader before it has heard of that leader's term,
/// and a second link to the same broker would end the sessions of the first.
pub async fn keep_linked(member: &Member, clients: &Arc<RelayedClients>) {
    let mut known = None;
    let mut dials = DialNumber::new();
    loop {
        let leader = member.other_leader().await;
        tokio::select! {
            biased;
            () = member.superseded(&leader) => {}
            () = keep_linked_to(&leader, &mut known, &mut dials, member, clients) => {}
        }
        known.take_if(|_| member.leads());
        known.iter().for_each(|link| link.guard.set_working(false));
    }
}

/// Opens one stream after another for the link. This never returns.
async fn keep_linked_to(
    leader: &Leader,
    known: &mut Option<FollowerLink>,
    dials: &mut DialNumber,
    member: &Member,
    clients: &Arc<RelayedClients>,
) {
    let silence = member.silence_timeout();
    loop {
        let earlier = known.as_ref().map(|link| (link.id, link.carrier.received()));
        let request = ClientInfo::SessionLink { earlier, dial: dials.advance() };
        let Ok(Ok((stream, id, counted))) = timeout(2 * silence, dial(leader, member, request)).await else {
            sleep(REDIAL_PAUSE).await;
            continue;
        };
        let link = known.take().filter(|link| link.id == id).unwrap_or_else(|| FollowerLink::new(id, clients));
        let link = known.insert(link);
        link.guard.set_working(true);
        let error = link.carrier.run(stream, counted, silence, &*link.to_clients).await;
        tracing::debug!(%error, "the session link to the leader is interrupted");
        link.guard.set_working(false);
    }
}

/// Returns the stream, the leader's number for the link, and how many of its messages the leader has received.
async fn dial(leader: &Leader, member: &Member, request: ClientInfo) -> std::io::Result<(NodeStream, u64, u64)> {
    let mut stream = member.dial_leader(leader, request.encode()).await?;
    let id = stream.read_u64().await?;
    let counted = stream.read_u64().await?;
    Ok((stream, id, counted))
}

impl FollowerLink {
    fn new(id: u64, clients: &Arc<RelayedClients>) -> Self {
        let (carrier, to_leader) = Carrier::new();
        let (guard, to_clients) = clients.link(|_| to_leader);
        Self { id, carrier, to_clients, guard }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dial_is_only_outdated_by_a_later_one_since_the_same_start() {
        let mut dials = DialNumber { series: 1, count: 0 };
        let (first, second) = (dials.advance(), dials.advance());
        assert!(first.is_before(second) && !second.is_before(first));
        assert!(!DialNumber { series: 2, count: 0 }.advance().is_before(second));
    }
}
