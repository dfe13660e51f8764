//! The metrics that say how late each queue is.

use std::sync::Arc;

use super::{Family, HistogramSeries};
use crate::manage::admin::lateness::{oldest_message_age, waits_of};
use crate::manage::admin::queues::queues_of;
use crate::time::Millis;
use crate::vhost::Vhost;

pub fn families(vhosts: &[Arc<Vhost>]) -> [Family; 2] {
    let mut ages = Vec::new();
    let mut series = Vec::new();
    for vhost in vhosts {
        let now = vhost.services.clock.now();
        for queue in queues_of(vhost) {
            let (age, waits) = queue.inspect(|queue| (oldest_message_age(queue, now), waits_of(queue)));
            let labels = vec![("vhost", vhost.name.clone()), ("queue", queue.name.clone())];
            let buckets =
                waits.buckets().map(|(bound, count)| (bound.map_or(f64::INFINITY, Millis::as_secs_f64), count));
            ages.push((labels.clone(), age.as_secs_f64()));
            series.push(HistogramSeries { labels, buckets: buckets.collect(), sum: waits.total().as_secs_f64() });
        }
    }
    let waits =
        Family::new("leveret_queue_wait_seconds", "How long messages waited for their first delivery", Vec::new());
    [
        Family::new("leveret_queue_oldest_message_age_seconds", "How long the oldest ready message has waited", ages),
        Family { series: Some(series), ..waits },
    ]
}
