//! The metrics that say how late queues are.

use std::sync::Arc;

use super::{Detail, Family, HistogramSeries, Labels};
use crate::manage::admin::lateness::{oldest_message_age, seconds, waits_of};
use crate::manage::admin::queues::queues_of;
use crate::queue::Waits;
use crate::time::Millis;
use crate::vhost::Vhost;

const AGE_HELP: &str = "How long the oldest ready message has waited";
const WAIT_HELP: &str = "How long messages waited for their first delivery";

/// Without labels, the age is the highest of any queue, and the histogram is the sum of all.
pub fn families(vhosts: &[Arc<Vhost>], detail: &Detail) -> [Family; 2] {
    let mut ages = Vec::new();
    let mut series = Vec::new();
    let mut add = |labels: Labels, age: Millis, waits: &Waits| {
        let buckets = waits.buckets().map(|(bound, count)| (bound.map_or(f64::INFINITY, seconds), count)).collect();
        ages.push((labels.clone(), seconds(age)));
        series.push(HistogramSeries { labels, buckets, sum: seconds(waits.total()) });
    };
    let mut highest_age = Millis::ZERO;
    let mut all_waits = Waits::default();
    for vhost in vhosts {
        let now = vhost.services.clock.now();
        for queue in queues_of(vhost) {
            let (age, waits) = queue.inspect(|queue| (oldest_message_age(queue, now), waits_of(queue)));
            if *detail == Detail::Totals {
                highest_age = highest_age.max(age);
                all_waits.absorb(&waits);
            } else {
                add(vec![("vhost", vhost.name.clone()), ("queue", queue.name.clone())], age, &waits);
            }
        }
    }
    if *detail == Detail::Totals {
        add(Labels::new(), highest_age, &all_waits);
    }
    let prefix = if let Detail::Detailed(_) = detail { "leveret_detailed" } else { "leveret" };
    let waits = Family::new(&format!("{prefix}_queue_wait_seconds"), WAIT_HELP, Vec::new());
    [
        Family::new(&format!("{prefix}_queue_oldest_message_age_seconds"), AGE_HELP, ages),
        Family { series: Some(series), ..waits },
    ]
}
