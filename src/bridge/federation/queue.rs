//! A federated queue's link. It consumes upstream only while the consumers here have room, and at a lower priority than
//! the consumers there.

use super::FederationRun;
use crate::bridge::client::{AmqpClient, Inbound};
use crate::bridge::demand::Demand;
use crate::bridge::error::Result;
use crate::bridge::pump::{Pump, rename_cc};
use crate::message::hops::{RECEIVED_FROM, hops, with_hops};
use crate::message::{FieldTable, Table, Value};
use crate::sys::clock::{Instant, timeout};
use crate::vhost::{HostedQueue, QueueDeclaration};

pub struct QueueLink<'a> {
    pub run: FederationRun<'a>,
    pub queue: &'a HostedQueue,
}

impl<'a> QueueLink<'a> {
    pub async fn run(&self) {
        self.run.link.keep_trying(self.run.upstream.reconnect_delay, || self.move_messages()).await;
    }

    async fn move_messages(&self) -> Result<()> {
        let FederationRun { link, upstream, .. } = self.run;
        let Some(pump) = link.unless_stopped(self.connect()).await else { return Ok(()) };
        let mut pump = pump?;
        let mut last_unmet = Instant::now();
        loop {
            // Another broker's link is no consumer here, or two queues would pass messages to and fro.
            let demand = self.queue.inspect(|queue| Demand::of(queue, upstream.prefetch.into(), 0));
            pump.set_consuming(demand == Demand::Unmet);
            pump.owes_backlog = demand == Demand::Unmet;
            if demand == Demand::Unmet {
                last_unmet = Instant::now();
            }
            match link.unless_stopped(timeout(demand.interval(last_unmet.elapsed()), pump.step())).await {
                Some(stepped) => stepped.unwrap_or(Ok(()))?,
                None => return pump.close().await,
            }
        }
    }

    async fn connect(&self) -> Result<Pump<'a>> {
        let run = self.run;
        let downstream = run.open_downstream().await?;
        let mut source = run.open_upstream().await?;
        source.ensure_queue(&QueueDeclaration { name: run.remote_name().into(), ..self.queue.declaration() }).await?;
        let hop = run.hop(source.uri(), "queue", &source.site);
        let name = self.queue.name.as_bytes();
        let forward = move |delivery: &Inbound, downstream: &mut AmqpClient| {
            run.publish(&delivery.message, (b"", name), headers_after(delivery, &hop).view(), downstream);
            true
        };
        let consumer = run.consumer(FieldTable::new().with("x-priority", Value::I64(-1)));
        Pump::new(run.link, (source, run.remote_name(), consumer), downstream, run.upstream.ack_mode, Box::new(forward))
            .await
    }
}

/// A message can pass the same queue any number of times, so it has one hop for each queue, with a count.
fn headers_after(delivery: &Inbound, hop: &FieldTable) -> FieldTable {
    let message = &delivery.message;
    let before = message.properties().headers();
    let is_first_hop = hops(before, RECEIVED_FROM).next().is_none();
    let origin = [("x-original-exchange", message.exchange()), ("x-original-routing-key", message.routing_key())];
    let is_replaced = |name: &[u8]| is_first_hop && origin.iter().any(|(field, _)| field.as_bytes() == name);
    let mut headers: FieldTable = before.iter().filter(|(name, _)| !is_replaced(name)).map(rename_cc).collect();
    for (name, text) in origin.into_iter().filter(|_| is_first_hop) {
        headers.push(name, Value::Text(text));
    }
    let is_same = |earlier: &Table<'_>| ["uri", "queue"].iter().all(|field| earlier.get(field) == hop.get(field));
    let visits = hops(before, RECEIVED_FROM).find(is_same).and_then(|earlier| earlier.get("visit-count")?.as_integer());
    let hop = hop
        .clone()
        .with("redelivered", Value::Bool(delivery.redelivered))
        .with("visit-count", Value::I64(visits.unwrap_or(0).saturating_add(1)));
    with_hops(
        headers.view(),
        RECEIVED_FROM,
        hop.view(),
        hops(before, RECEIVED_FROM).filter(|earlier| !is_same(earlier)),
    )
}
