//! The recent past of the broker's statistics, from which rates and charts are made. It reads no clock.
//!
//! A series gains a sample only when its values change, and one that has only ever been zero does
//! not exist, so idle queues take no memory. Older samples are thinned, sooner when many series are busy.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use serde::Deserialize;

use super::stats::{Stat, StatDetails, StatGroup, StatReading, StatSample, StatSamples, Statistic, Stats};
use super::{Error, Result};
use crate::ids::ConnectionId;
use crate::store::OwnerId;
use crate::sys::hash::HashMap;
use crate::sys::sync::RwLock;
use crate::time::{Millis, Timestamp, WallTime};

pub const SAMPLE_INTERVAL: Millis = Millis::new(5000);
const MINUTE: Millis = Millis::new(60_000);
const MAX_SAMPLES: u64 = 2000;
/// With more series than this, those of single queues and exchanges keep less.
const MANY_SERIES: usize = 2000;

/// What a statistic is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StatSubject {
    Broker,
    Vhost(Arc<str>),
    /// A queue or an exchange.
    Hosted(OwnerId),
    Connection(ConnectionId),
    Channel(ConnectionId, u16),
}

/// Every sample is kept for `fine`, and one a minute for `coarse`.
struct SampleRetention {
    fine: Millis,
    coarse: Millis,
}

impl SampleRetention {
    fn of(subject: &StatSubject, has_many_series: bool) -> Self {
        match subject {
            StatSubject::Broker => Self { fine: MINUTE * 10, coarse: MINUTE * 60 * 24 },
            StatSubject::Connection(_) | StatSubject::Channel(..) => {
                Self { fine: SAMPLE_INTERVAL * 2, coarse: Millis::ZERO }
            }
            _ if has_many_series => Self { fine: MINUTE, coarse: MINUTE * 10 },
            _ => Self { fine: MINUTE * 10, coarse: MINUTE * 60 },
        }
    }
}

/// Values that held from one moment to another.
struct SampleRun {
    from: Timestamp,
    until: Timestamp,
    values: Box<[u64]>,
}

/// Oldest first, and never empty.
struct Series(VecDeque<SampleRun>);

impl Series {
    /// A series that was zero at every sample up to `latest`, if there has been one.
    fn zero_until(latest: Option<Timestamp>, width: usize) -> Self {
        let run = latest.map(|until| SampleRun { from: Timestamp::EARLIEST, until, values: vec![0; width].into() });
        // Most series of connections never have more than this run and the next.
        let mut runs = VecDeque::with_capacity(2);
        runs.extend(run);
        Self(runs)
    }

    fn add(&mut self, now: Timestamp, values: &[u64], retention: &SampleRetention) {
        match self.0.back_mut() {
            Some(last) if *last.values == *values => last.until = now,
            _ => self.0.push_back(SampleRun { from: now, until: now, values: values.into() }),
        }
        let mut kept_until = None;
        self.0.retain(|run| {
            let age = now.since(run.until);
            let is_spaced = kept_until.is_none_or(|until| run.until.since(until) >= MINUTE);
            let keep = age <= retention.fine || (age <= retention.coarse && is_spaced);
            if keep {
                kept_until = Some(run.until);
            }
            keep
        });
    }

    /// The value at `position` in the group, which is taken to have moved evenly between two samples.
    fn at(&self, time: Timestamp, position: usize) -> f64 {
        let next = self.0.partition_point(|run| run.until < time).min(self.0.len() - 1);
        let after = &self.0[next];
        let end = after.values[position] as f64;
        if next == 0 || time >= after.from {
            return end;
        }
        let before = &self.0[next - 1];
        let start = before.values[position] as f64;
        let share = time.since(before.until).get() as f64 / after.from.since(before.until).get() as f64;
        start + (end - start) * share
    }
}

#[derive(Default)]
struct SampleLog {
    series: HashMap<(StatSubject, StatGroup), Series>,
    /// When the latest sample was taken.
    latest: Option<Timestamp>,
    /// When the one before it was taken.
    previous: Timestamp,
}

#[derive(Default)]
pub struct History(RwLock<SampleLog>);

impl History {
    /// Takes the readings of everything that exists at `now`, and forgets whatever has none.
    pub fn record(&self, now: Timestamp, readings: Vec<(StatSubject, StatReading)>) {
        let log = &mut *self.0.write();
        if log.latest.is_some_and(|latest| now <= latest) {
            // The clock was set back.
            *log = SampleLog::default();
        }
        let has_many_series = log.series.len() > MANY_SERIES;
        for (subject, reading) in readings {
            let retention = SampleRetention::of(&subject, has_many_series);
            let series = match log.series.entry((subject, reading.group)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(_) if reading.is_zero() => continue,
                Entry::Vacant(entry) => entry.insert(Series::zero_until(log.latest, reading.values().len())),
            };
            series.add(now, reading.values(), &retention);
        }
        log.series.retain(|_, series| series.0.back().is_some_and(|last| last.until == now));
        log.previous = log.latest.unwrap_or(now);
        log.latest = Some(now);
    }

    /// A statistic as it was `age` before the latest sample.
    pub fn before_latest(&self, subject: &StatSubject, group: StatGroup, statistic: Statistic, age: Millis) -> f64 {
        let log = self.0.read();
        let time = log.latest.unwrap_or(Timestamp::EARLIEST) - age;
        match (log.series.get(&(subject.clone(), group)), group.position(statistic)) {
            (Some(series), Some(position)) => series.at(time, position),
            _ => 0.0,
        }
    }

    /// A reading taken at `now`, with its rates over the last five to ten seconds. Samples show the wall clock's time.
    pub fn stats(
        &self,
        now: Timestamp,
        to_wall: impl Fn(Timestamp) -> WallTime,
        subject: &StatSubject,
        reading: &StatReading,
        ranges: &SampleRanges,
    ) -> Stats {
        let log = self.0.read();
        let group = reading.group;
        let series = log.series.get(&(subject.clone(), group));
        let mut stats = Vec::with_capacity(group.members().len());
        for (position, (&statistic, &value)) in group.members().iter().zip(reading.values()).enumerate() {
            let at = |time| match log.latest {
                Some(latest) if time <= latest => series.map_or(0.0, |series| series.at(time, position)),
                _ => value as f64,
            };
            let rate = (value as f64 - at(log.previous)) * 1000.0 / now.since(log.previous).get().max(1000) as f64;
            // A counter falls only when what it counted is deleted.
            let rate = if group == StatGroup::Depths { rate } else { rate.max(0.0) };
            // Adding zero turns -0.0 into 0.0.
            let rate = (rate * 10.0).round() / 10.0 + 0.0;
            let past = ranges.of(group).map(|(age, step)| {
                let end = log.latest.unwrap_or(now);
                let shown_end = to_wall(end);
                Box::new(samples(shown_end, age, step, &|time| at(end - shown_end.since(time))))
            });
            stats.push((statistic, Stat { value, details: StatDetails { rate, past } }));
        }
        Stats(stats)
    }
}

/// The values that `at` gives at each `step` back from `end`, for `age`.
fn samples(end: WallTime, age: Millis, step: Millis, at: &dyn Fn(WallTime) -> f64) -> StatSamples {
    let times = (0..=age / step).map(|back| end - step * back);
    let samples: Vec<_> =
        times.map(|timestamp| StatSample { sample: at(timestamp).round() as u64, timestamp }).collect();
    let avg = samples.iter().map(|each| each.sample as f64).sum::<f64>() / samples.len() as f64;
    StatSamples { samples, avg, avg_rate: (at(end) - at(end - age)) * 1000.0 / age.get() as f64 }
}

/// How far back views should show samples, and how far apart, in seconds.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SampleRanges {
    pub lengths_age: u32,
    pub lengths_incr: u32,
    pub msg_rates_age: u32,
    pub msg_rates_incr: u32,
    pub data_rates_age: u32,
    pub data_rates_incr: u32,
}

impl SampleRanges {
    fn of(&self, group: StatGroup) -> Option<(Millis, Millis)> {
        let (age, step) = match group {
            StatGroup::Depths => (self.lengths_age, self.lengths_incr),
            StatGroup::Data | StatGroup::Churn => (self.data_rates_age, self.data_rates_incr),
            _ => (self.msg_rates_age, self.msg_rates_incr),
        };
        (age > 0 && step > 0).then(|| (Millis::from_secs(age.into()), Millis::from_secs(step.into())))
    }

    pub(super) fn check(&self) -> Result<()> {
        let mut ranges =
            [StatGroup::Depths, StatGroup::Data, StatGroup::Traffic].into_iter().filter_map(|group| self.of(group));
        if ranges.any(|(age, step)| age / step > MAX_SAMPLES) {
            return Err(Error::Invalid(format!("a range holds at most {MAX_SAMPLES} samples")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: StatSubject = StatSubject::Hosted(OwnerId::new(1));

    fn reading(bytes: u64) -> StatReading {
        StatReading::new(StatGroup::Data, &[(Statistic::BytesReceived, bytes), (Statistic::BytesSent, 0)])
    }

    fn time_of_sample(number: u64) -> Timestamp {
        Timestamp::new((SAMPLE_INTERVAL * number).get())
    }

    /// A history of a counter that rises by `step` at each sample, and the time of the last.
    fn rising(samples: u64, step: u64) -> (History, Timestamp) {
        let history = History::default();
        for count in 1..=samples {
            history.record(time_of_sample(count), vec![(QUEUE, reading(count * step))]);
        }
        (history, time_of_sample(samples))
    }

    #[test]
    fn a_steady_counter_has_a_steady_rate_however_far_back() {
        let (history, now) = rising(2000, 50);
        let ranges = SampleRanges { data_rates_age: 3000, data_rates_incr: 5, ..SampleRanges::default() };
        let stats = history.stats(now, |time| WallTime::new(time.get()), &QUEUE, &reading(100_000), &ranges);
        let details = &stats.get(Statistic::BytesReceived).details;
        assert_eq!(details.rate, 10.0);
        assert!(details.past.as_ref().unwrap().samples.windows(2).all(|pair| pair[0].sample - pair[1].sample == 50));
        assert!(history.0.read().series.values().all(|series| series.0.len() < 180));
    }

    #[test]
    fn what_is_idle_or_gone_takes_no_memory() {
        assert!(rising(10, 0).0.0.read().series.is_empty());
        let (history, now) = rising(10, 1);
        history.record((now + SAMPLE_INTERVAL).time(), Vec::new());
        assert!(history.0.read().series.is_empty());
    }
}
