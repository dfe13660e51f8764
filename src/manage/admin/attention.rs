//! What an operator should look at: backlogs, consumers that are stuck or failing, paused queues, kept dead letters, lost
//! publishes, parked half messages and links that are down.

use std::sync::Arc;

use super::history::{SAMPLE_INTERVAL, StatSubject};
use super::sort::sort_by;
use super::stats::{StatGroup, Statistic};
use super::{Admin, Result, fields, readings};
use crate::arguments::QueueType;
use crate::bridge::LinkName;
use crate::broker::access::Tag;
use crate::queue::Queue;
use crate::time::{Millis, Timestamp};
use crate::vhost::{HostedExchange, HostedQueue, Vhost};

/// A message that has waited longer than this counts as old.
const OLD: Millis = Millis::from_mins(5);
/// Someone who holds messages counts as stuck after settling none for this long.
pub(super) const STUCK: Millis = Millis::from_secs(10);
/// An ack timeout is shown for at least this long after it has passed.
const RECENT_TIMEOUT: Millis = Millis::from_mins(1);
const MAX_STUCK_NAMED: usize = 3;
/// A queue is growing once it has risen from each of this many samples to the next.
const RISES: u64 = 3;
const UNROUTABLE_SPAN: Millis = Millis::from_mins(10);
/// Parked messages are counted no further than this.
pub const MAX_PARKED: usize = 100;

/// Someone who holds messages and settles none.
#[derive(Debug)]
pub struct StuckHolder {
    /// `None` stands for all gets and cancelled consumers together.
    pub consumer_tag: Option<Arc<str>>,
    pub messages: u64,
    pub held_for: Millis,
    pub is_at_prefetch: bool,
}

#[derive(Debug)]
pub enum Symptom {
    Paused,
    Stuck {
        /// Those who have held their messages longest.
        longest: Vec<StuckHolder>,
        others: usize,
    },
    /// A delivery has passed the ack timeout lately.
    TimedOut {
        ago: Millis,
        /// `None` unless it was a consumer's that is still there.
        consumer_tag: Option<Arc<str>>,
    },
    /// Messages are requeued, and none is acknowledged or rejected.
    Failing {
        requeues: u64,
        span: Millis,
        delayed: u64,
    },
    NoConsumer,
    Growing {
        per_second: f64,
    },
    Old {
        age: Millis,
    },
    /// Dead letters that found no queue or were refused, and that `at-least-once` keeps for another try.
    KeptDeadLetters {
        count: u64,
    },
}

#[derive(Debug)]
pub enum Issue {
    Queue {
        name: Arc<str>,
        ready: u64,
        symptoms: Vec<Symptom>,
    },
    /// In the last ten minutes. `example` is the exchange and routing key of a recent one.
    Unroutable {
        dropped: u64,
        returned: u64,
        example: Option<(String, String)>,
    },
    Parked {
        exchange: Arc<str>,
        count: usize,
    },
    /// A shovel or a federation link. Only monitors are told of these.
    LinkDown {
        link: LinkName,
        reason: String,
    },
}

#[derive(Debug)]
pub struct Concern {
    pub vhost: Arc<str>,
    pub issue: Issue,
}

/// The concerns, and how far they were looked for.
#[derive(Debug, Default)]
pub struct Survey {
    /// The most urgent first.
    pub concerns: Vec<Concern>,
    pub vhosts: Vec<Arc<str>>,
    pub queues: usize,
    pub exchanges: usize,
    /// The virtual hosts that the caller knows of, but may not look into.
    pub unchecked: Vec<Arc<str>>,
}

impl Concern {
    /// A more urgent concern has a higher rank.
    fn rank(&self) -> (u8, u64) {
        match &self.issue {
            Issue::Queue { ready, symptoms, .. } => {
                let is_worsening = |symptom: &Symptom| {
                    use Symptom::{Failing, Growing, Stuck, TimedOut};
                    matches!(symptom, Stuck { .. } | TimedOut { .. } | Failing { .. } | Growing { .. })
                };
                (if symptoms.iter().any(is_worsening) { 1 } else { 0 }, *ready)
            }
            Issue::Parked { count, .. } => (2, *count as u64),
            Issue::LinkDown { .. } => (2, u64::MAX),
            Issue::Unroutable { dropped, .. } => (3, *dropped),
        }
    }
}

#[derive(Clone, Copy)]
pub struct AttentionAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl AttentionAdmin<'_> {
    pub fn survey(self, vhost: Option<&str>) -> Result<Survey> {
        let unchecked = self.admin.closed_vhosts(vhost);
        let vhosts =
            if vhost.is_some() && !unchecked.is_empty() { Vec::new() } else { self.admin.visible_vhosts(vhost)? };
        let (mut concerns, mut queues, mut exchanges) = (Vec::new(), 0, 0);
        for (vhost, totals) in vhosts.iter().zip(readings::totals(self.admin.broker(), &vhosts)) {
            let mut add = |issue: Option<Issue>| {
                if let Some(issue) = issue {
                    concerns.push(Concern { vhost: vhost.name.clone(), issue });
                }
            };
            for queue in vhost.queues() {
                queues += 1;
                add(self.queue_issue(vhost, &queue));
            }
            for exchange in vhost.exchanges() {
                exchanges += 1;
                add(parked(vhost, &exchange));
            }
            add(self.unroutable(vhost, &totals.traffic));
        }
        for planned in self.admin.app.bridge.links().iter().filter(|_| self.admin.caller.is(Tag::Monitoring)) {
            let vhost = &planned.link.name.vhost;
            if let Some(reason) = planned.link.status().error()
                && vhosts.binary_search_by(|each| each.name.cmp(vhost)).is_ok()
            {
                let issue = Issue::LinkDown { link: planned.link.name.clone(), reason: reason.into() };
                concerns.push(Concern { vhost: vhost.clone(), issue });
            }
        }
        sort_by(&mut concerns, |one, other| other.rank().cmp(&one.rank()));
        Ok(Survey {
            concerns,
            vhosts: vhosts.iter().map(|vhost| vhost.name.clone()).collect(),
            queues,
            exchanges,
            unchecked,
        })
    }

    /// Why a queue's messages are not moving, if they are not.
    pub fn symptoms(self, vhost: &str, name: &str) -> Result<Vec<Symptom>> {
        let vhost = self.admin.visible_vhost(vhost)?;
        Ok(match self.queue_issue(&vhost, &*vhost.queue(name)?) {
            Some(Issue::Queue { symptoms, .. }) => symptoms,
            _ => Vec::new(),
        })
    }

    fn queue_issue(self, vhost: &Vhost, hosted: &HostedQueue) -> Option<Issue> {
        let now = vhost.services.clock.now();
        let (ready, consumers, oldest, is_paused) =
            hosted.inspect(|queue| (queue.ready.count, queue.consumer_count(), queue.oldest_head(), queue.is_paused()));
        // A stream keeps its messages by design.
        let has_backlog = ready > 0 && hosted.kind() != QueueType::Stream;
        let age = oldest.map_or(Millis::ZERO, |enqueued| now.since(enqueued));
        let kept = hosted.kept_dead_letters();
        let symptoms = [
            if is_paused { Some(Symptom::Paused) } else { hosted.inspect(|queue| stuck(queue, now)) },
            hosted.inspect(|queue| timed_out(queue, now)),
            hosted.inspect(|queue| failing(queue, now)),
            (has_backlog && consumers == 0).then_some(Symptom::NoConsumer),
            (has_backlog && age > SAMPLE_INTERVAL).then(|| self.growth(hosted, ready)).flatten(),
            (has_backlog && age > OLD).then_some(Symptom::Old { age }),
            (kept > 0).then_some(Symptom::KeptDeadLetters { count: kept }),
        ];
        let symptoms: Vec<_> = symptoms.into_iter().flatten().collect();
        (!symptoms.is_empty()).then(|| Issue::Queue { name: hosted.name.clone(), ready, symptoms })
    }

    fn growth(self, hosted: &HostedQueue, ready: u64) -> Option<Symptom> {
        let subject = StatSubject::Hosted(hosted.id);
        let past = |back| {
            self.admin.app.history.before_latest(
                &subject,
                StatGroup::Depths,
                Statistic::MessagesReady,
                SAMPLE_INTERVAL * back,
            )
        };
        let rising = (0..RISES).all(|back| past(back) > past(back + 1)) && ready as f64 >= past(1);
        rising.then(|| Symptom::Growing {
            per_second: (past(0) - past(RISES)) * 1000.0 / (SAMPLE_INTERVAL * RISES).get() as f64,
        })
    }

    fn unroutable(self, vhost: &Vhost, traffic: &super::stats::StatReading) -> Option<Issue> {
        let subject = StatSubject::Vhost(vhost.name.clone());
        let [dropped, returned] = [Statistic::DropUnroutable, Statistic::ReturnUnroutable].map(|name| {
            let earlier = self.admin.app.history.before_latest(&subject, traffic.group, name, UNROUTABLE_SPAN);
            traffic.get(name).saturating_sub(earlier as u64)
        });
        let example = vhost.last_unroutable.get().map(|[exchange, key]| (fields::text(&exchange), fields::text(&key)));
        (dropped + returned > 0).then_some(Issue::Unroutable { dropped, returned, example })
    }
}

/// Those who have held messages of `queue` for long, and have settled none meanwhile.
fn stuck(queue: &Queue, now: Timestamp) -> Option<Symptom> {
    let mut holders: Vec<_> = queue.holders().filter(|holder| now.since(holder.since) >= STUCK).collect();
    sort_by(&mut holders, |one, other| one.since.cmp(&other.since));
    let others = holders.split_off(holders.len().min(MAX_STUCK_NAMED));
    let longest = holders.iter().map(|holder| StuckHolder {
        consumer_tag: holder.consumer.map(|consumer| consumer.subscription.tag.clone()),
        messages: holder.count,
        held_for: now.since(holder.since),
        is_at_prefetch: holder
            .consumer
            .is_some_and(|consumer| (1..=holder.count).contains(&consumer.subscription.prefetch.into())),
    });
    (!holders.is_empty()).then(|| Symptom::Stuck { longest: longest.collect(), others: others.len() })
}

/// How long ago a delivery of `queue` timed out at `time`, if that is recent. A hung consumer lets one time out at least
/// every second timeout.
pub(super) fn since_timeout(queue: &Queue, time: Option<Timestamp>, now: Timestamp) -> Option<Millis> {
    let span = RECENT_TIMEOUT.max(queue.settings().ack_timeout? * 3);
    Some(now.since(time?)).filter(|ago| *ago < span)
}

fn timed_out(queue: &Queue, now: Timestamp) -> Option<Symptom> {
    let time = queue.failures().latest_timeout;
    let ago = since_timeout(queue, time, now)?;
    let consumer = queue.active_consumers().find(|consumer| consumer.latest_timeout() == time);
    Some(Symptom::TimedOut { ago, consumer_tag: consumer.map(|consumer| consumer.subscription.tag.clone()) })
}

fn failing(queue: &Queue, now: Timestamp) -> Option<Symptom> {
    let failures = queue.failures();
    let (span, delayed) = (now.since(failures.first_requeue), queue.delayed.count);
    let goes_on = delayed > 0 || now.since(failures.latest_requeue) < STUCK;
    (failures.requeues > 0 && span >= STUCK && goes_on).then_some(Symptom::Failing {
        requeues: failures.requeues,
        span,
        delayed,
    })
}

/// An exchange lists its parked messages last, so only the end of the list is read.
fn parked(vhost: &Vhost, exchange: &Arc<HostedExchange>) -> Option<Issue> {
    let held = Some(exchange.held_counts().1 as usize).filter(|held| *held > 0)?;
    let last = vhost.half_messages(exchange, held.saturating_sub(MAX_PARKED), MAX_PARKED).ok()?;
    let count = last.iter().filter(|half| half.parked).count();
    (count > 0).then(|| Issue::Parked { exchange: exchange.name.clone(), count })
}
