//! The recent past of the broker's figures, from which rates and charts are made. No clock.
//!
//! A series gains a sample only when its figures change, and one that has only ever been zero does
//! not exist, so idle queues take no memory. Older samples are thinned, sooner when many series are busy.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize};

use super::figures::{StatGroup, StatReading, StatSubject};
use super::{Error, Result};
use crate::sys::hash::HashMap;
use crate::sys::sync::RwLock;
use crate::time::{Millis, Timestamp, WallTime};

pub const INTERVAL: Millis = Millis::new(5000);
const MINUTE: Millis = Millis::new(60_000);
const MAX_SAMPLES: u64 = 2000;
/// With more series than this, those of single queues and exchanges keep less.
const MANY_SERIES: usize = 2000;

/// Every sample is kept for `fine`, and one a minute for `coarse`.
struct Retention {
    fine: Millis,
    coarse: Millis,
}

impl Retention {
    fn of(subject: &StatSubject, crowded: bool) -> Self {
        match subject {
            StatSubject::Broker => Self { fine: MINUTE * 10, coarse: MINUTE * 60 * 24 },
            StatSubject::Connection(_) | StatSubject::Channel(..) => Self { fine: INTERVAL * 2, coarse: Millis::ZERO },
            _ if crowded => Self { fine: MINUTE, coarse: MINUTE * 10 },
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
    fn add(&mut self, now: Timestamp, values: &[u64], retention: &Retention) {
        match self.0.back_mut() {
            Some(last) if *last.values == *values => last.until = now,
            _ => self.0.push_back(SampleRun { from: now, until: now, values: values.into() }),
        }
        let mut kept_until = None;
        self.0.retain(|stretch| {
            let age = now.since(stretch.until);
            let spaced = kept_until.is_none_or(|until| stretch.until.since(until) >= MINUTE);
            let keep = age <= retention.fine || age <= retention.coarse && spaced;
            kept_until = if keep { Some(stretch.until) } else { kept_until };
            keep
        });
    }

    /// Between two samples a figure is taken to have moved evenly.
    fn at(&self, time: Timestamp, index: usize) -> f64 {
        let next = self.0.partition_point(|stretch| stretch.until < time).min(self.0.len() - 1);
        let (after, value) = (&self.0[next], self.0[next].values[index] as f64);
        match next.checked_sub(1).map(|previous| &self.0[previous]) {
            Some(before) if time < after.from => {
                let (start, share) = (
                    before.values[index] as f64,
                    time.since(before.until).get() as f64 / after.from.since(before.until).get() as f64,
                );
                start + (value - start) * share
            }
            _ => value,
        }
    }
}

#[derive(Default)]
struct Log {
    series: HashMap<(StatSubject, StatGroup), Series>,
    /// When the last two samples were taken.
    latest: Option<Timestamp>,
    before: Timestamp,
}

#[derive(Default)]
pub struct History(RwLock<Log>);

impl History {
    /// Takes the readings of everything that exists at `now`, and forgets whatever has none.
    pub fn record(&self, now: Timestamp, readings: Vec<(StatSubject, StatReading)>) {
        let log = &mut *self.0.write();
        if log.latest.is_some_and(|latest| now <= latest) {
            // The clock was set back.
            *log = Log::default();
        }
        let crowded = log.series.len() > MANY_SERIES;
        for (subject, StatReading { group, values }) in readings {
            let (retention, values) = (Retention::of(&subject, crowded), &values[..group.names().len()]);
            let series = match log.series.entry((subject, group)) {
                Entry::Occupied(series) => series.into_mut(),
                Entry::Vacant(_) if values.iter().all(|value| *value == 0) => continue,
                Entry::Vacant(place) => {
                    let zero =
                        |until| SampleRun { from: Timestamp::EARLIEST, until, values: vec![0; values.len()].into() };
                    place.insert(Series(log.latest.map(zero).into_iter().collect()))
                }
            };
            series.add(now, values, &retention);
        }
        log.series.retain(|_, series| series.0.back().is_some_and(|last| last.until == now));
        (log.before, log.latest) = (log.latest.unwrap_or(now), Some(now));
    }

    /// The figure `name` as it was `age` before the latest sample.
    pub fn before_latest(&self, subject: &StatSubject, group: StatGroup, name: &str, age: Millis) -> f64 {
        let log = self.0.read();
        let time = log.latest.unwrap_or(Timestamp::EARLIEST) - age;
        log.series.get(&(subject.clone(), group)).map_or(0.0, |series| series.at(time, group.index(name)))
    }

    /// A reading taken at `now`, with its rates over the last five to ten seconds. Samples show the wall clock's time.
    pub fn figures(
        &self,
        now: Timestamp,
        to_wall: impl Fn(Timestamp) -> WallTime,
        subject: &StatSubject,
        reading: &StatReading,
        ranges: &SampleRanges,
    ) -> Stats {
        let (log, group) = (self.0.read(), reading.group);
        let series = log.series.get(&(subject.clone(), group));
        let figure = |(index, &value): (usize, &u64)| {
            let at = |time| match log.latest {
                Some(latest) if time <= latest => series.map_or(0.0, |series| series.at(time, index)),
                _ => value as f64,
            };
            let rate = (value as f64 - at(log.before)) * 1000.0 / now.since(log.before).get().max(1000) as f64;
            // A counter falls only when what it counted is deleted.
            let rate = if group == StatGroup::Depths { rate } else { rate.max(0.0) };
            let past = ranges.of(group).map(|(age, step)| {
                let end = log.latest.unwrap_or(now);
                let shown_end = to_wall(end);
                Box::new(Past::new(shown_end, age, step, |time| at(end - shown_end.since(time))))
            });
            Stat { value, details: Details { rate: (rate * 10.0).round() / 10.0 + 0.0, past } }
        };
        Stats { group, figures: reading.values[..group.names().len()].iter().enumerate().map(figure).collect() }
    }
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
        match ranges.any(|(age, step)| age / step > MAX_SAMPLES) {
            true => Err(Error::Invalid(format!("a range holds at most {MAX_SAMPLES} samples"))),
            false => Ok(()),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Sample {
    pub sample: u64,
    pub timestamp: WallTime,
}

#[derive(Debug, Serialize)]
pub struct Past {
    /// Newest first.
    pub samples: Vec<Sample>,
    pub avg: f64,
    pub avg_rate: f64,
}

impl Past {
    fn new(end: WallTime, age: Millis, step: Millis, at: impl Fn(WallTime) -> f64) -> Self {
        let times = (0..=age / step).map(|back| end - step * back);
        let samples: Vec<_> =
            times.map(|timestamp| Sample { sample: at(timestamp).round() as u64, timestamp }).collect();
        let avg = samples.iter().map(|each| each.sample as f64).sum::<f64>() / samples.len() as f64;
        Self { samples, avg, avg_rate: (at(end) - at(end - age)) * 1000.0 / age.get() as f64 }
    }
}

#[derive(Debug, Serialize)]
pub struct Details {
    /// For each second.
    pub rate: f64,
    #[serde(flatten)]
    pub past: Option<Box<Past>>,
}

#[derive(Debug)]
pub struct Stat {
    pub value: u64,
    pub details: Details,
}

/// A group of figures. In JSON each is `name`, with its rate in `name_details`.
#[derive(Debug)]
pub struct Stats {
    group: StatGroup,
    figures: Vec<Stat>,
}

impl Stats {
    /// The figure `name`, which the group must have.
    pub fn get(&self, name: &str) -> &Stat {
        &self.figures[self.group.index(name)]
    }

    /// The sums of the same group's figures for two subjects.
    #[must_use]
    pub fn plus(mut self, other: Self) -> Self {
        for (sum, more) in self.figures.iter_mut().zip(other.figures) {
            sum.value += more.value;
            sum.details.rate += more.details.rate;
            if let (Some(sum), Some(more)) = (&mut sum.details.past, more.details.past) {
                sum.samples.iter_mut().zip(more.samples).for_each(|(sum, more)| sum.sample += more.sample);
                (sum.avg, sum.avg_rate) = (sum.avg + more.avg, sum.avg_rate + more.avg_rate);
            }
        }
        self
    }
}

impl Serialize for Stats {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(Some(2 * self.figures.len()))?;
        for ((name, details), figure) in self.group.names().iter().zip(&self.figures) {
            map.serialize_entry(name, &figure.value)?;
            map.serialize_entry(details, &figure.details)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: StatSubject = StatSubject::Hosted(crate::store::OwnerId::new(1));

    fn reading(bytes: u64) -> StatReading {
        StatReading::new(StatGroup::Data, [bytes, 0])
    }

    fn time_of_sample(number: u64) -> Timestamp {
        Timestamp::new((INTERVAL * number).get())
    }

    /// A history of a counter that rises by `step` at each sample, and the time of the last.
    fn rising(samples: u64, step: u64) -> (History, Timestamp) {
        let history = History::default();
        (1..=samples).for_each(|count| history.record(time_of_sample(count), vec![(QUEUE, reading(count * step))]));
        (history, time_of_sample(samples))
    }

    #[test]
    fn a_steady_counter_has_a_steady_rate_however_far_back() {
        let (history, now) = rising(2000, 50);
        let ranges = SampleRanges { data_rates_age: 3000, data_rates_incr: 5, ..SampleRanges::default() };
        let details = history
            .figures(now, |time| WallTime::new(time.get()), &QUEUE, &reading(100_000), &ranges)
            .figures
            .remove(0)
            .details;
        assert_eq!(details.rate, 10.0);
        assert!(details.past.unwrap().samples.windows(2).all(|pair| pair[0].sample - pair[1].sample == 50));
        assert!(history.0.read().series.values().all(|series| series.0.len() < 180));
    }

    #[test]
    fn what_is_idle_or_gone_takes_no_memory() {
        assert!(rising(10, 0).0.0.read().series.is_empty());
        let (history, now) = rising(10, 1);
        history.record((now + INTERVAL).time(), Vec::new());
        assert!(history.0.read().series.is_empty());
    }
}
