//! The lines of progress, and the result.

use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use serde::Serialize;

use super::envelope::Nanos;
use super::tally::{Counts, Latencies, LoadTally};

/// Microseconds.
#[derive(Serialize)]
struct Percentiles {
    min: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Percentiles {
    fn of(times: &Histogram<u64>) -> Option<Self> {
        let [min, p50, p90, p99, p999, max] = [0.0, 0.5, 0.9, 0.99, 0.999, 1.0]
            .map(|share| (times.value_at_quantile(share) as f64 / 100.0).round() / 10.0);
        (!times.is_empty()).then_some(Self { min, p50, p90, p99, p999, max })
    }

    fn overall(latencies: &mut Latencies) -> Option<Self> {
        latencies.take_recent();
        Self::of(&latencies.earlier)
    }
}

/// What has happened in the `period` since the counts were `before`.
pub fn progress(tally: &mut LoadTally, before: Counts, period: Duration, elapsed: Duration) -> String {
    let now = tally.counts;
    let rate = |count: u64| count as f64 / period.as_secs_f64();
    let published = rate(now.published - before.published);
    let received = rate(now.received - before.received);
    let mut line = format!("{:4.0} s  published {published:9.0}/s  received {received:9.0}/s", elapsed.as_secs_f64());
    for (name, latencies) in [("latency", &mut tally.latency), ("confirms", &mut tally.confirm_latency)] {
        if let Some(Percentiles { p50, p99, max, .. }) = Percentiles::of(&latencies.take_recent()) {
            line += &format!("  {name} p50/p99/max {p50:.0}/{p99:.0}/{max:.0} µs");
        }
    }
    if tally.blocked_producers > 0 {
        line += "  blocked by the broker";
    }
    line
}

#[derive(Serialize)]
pub struct LoadReport {
    #[serde(flatten)]
    counts: Counts,
    lost: u64,
    seconds: f64,
    publish_rate: f64,
    receive_rate: f64,
    /// Queues a second, each with its bindings.
    declare_rate: f64,
    latency_us: Option<Percentiles>,
    confirm_latency_us: Option<Percentiles>,
}

impl LoadReport {
    pub fn new(tally: &mut LoadTally, start: Nanos, lost: u64, declare_rate: f64) -> Self {
        let seconds_to = |end: Nanos| end.saturating_sub(start) as f64 / 1e9;
        let rate = |count: u64, end| if end > start { (count as f64 / seconds_to(end)).round() } else { 0.0 };
        Self {
            counts: tally.counts,
            lost,
            seconds: seconds_to(tally.published_at.max(tally.received_at)),
            publish_rate: rate(tally.counts.published, tally.published_at),
            receive_rate: rate(tally.counts.received, tally.received_at),
            declare_rate: declare_rate.round(),
            latency_us: Percentiles::overall(&mut tally.latency),
            confirm_latency_us: Percentiles::overall(&mut tally.confirm_latency),
        }
    }

    /// Fails if the broker has broken a promise.
    pub fn verdict(&self) -> Result<()> {
        let Counts { duplicated, reordered, early, damaged, .. } = self.counts;
        let faults = [
            (self.lost, "lost"),
            (duplicated, "duplicated"),
            (reordered, "reordered"),
            (early, "early"),
            (damaged, "damaged"),
        ];
        let faults: Vec<_> =
            faults.iter().filter(|fault| fault.0 > 0).map(|(count, how)| format!("{count} {how}")).collect();
        ensure!(faults.is_empty(), "messages went wrong: {}", faults.join(", "));
        Ok(())
    }
}
