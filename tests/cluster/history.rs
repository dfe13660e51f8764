//! What the clients of one flow did and saw, and the promises that it is checked against.
//!
//! A message is known by its number, which is its position in [`History::publishes`]. Time is counted in rounds: each
//! fault begins one, which lasts until the fault is mended and every flow has moved again.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};

use crate::flows::{BATCH, Consuming, Destination, FlowKind, PREFETCH, Publishing};
use crate::support::TestResult;

/// How many of a flow's closed consumers the broker may not yet have given up on.
const LINGERING_CONSUMERS: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// For a consumer that has subscribed: the number of the first message that was published afterwards.
    pub first_owed: Option<usize>,
    /// The round, and the reason.
    pub closed: Option<(usize, String)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Publish {
    pub publisher: usize,
    pub round: usize,
    /// By a confirm or by `tx.commit-ok`.
    pub is_confirmed: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub number: usize,
    pub consumer: usize,
    pub round: usize,
    pub is_redelivered: bool,
    /// Its ack was in a transaction that got `tx.commit-ok`.
    pub is_committed: bool,
}

pub struct History {
    pub kind: FlowKind,
    /// The publisher's connections, each of which began after the last was closed.
    pub publishers: Vec<Connection>,
    /// The same for the consumer.
    pub consumers: Vec<Connection>,
    pub publishes: Vec<Publish>,
    pub deliveries: Vec<Delivery>,
    /// The rounds in which every node was killed.
    pub full_restarts: Vec<usize>,
}

impl History {
    pub fn new(kind: FlowKind) -> Self {
        Self {
            kind,
            publishers: vec![],
            consumers: vec![],
            publishes: vec![],
            deliveries: vec![],
            full_restarts: vec![],
        }
    }

    /// Fails if a message came that was never sent, came twice, or came out of order.
    pub fn check_deliveries(&self) -> TestResult {
        let mut latest_deliveries: Vec<Option<Delivery>> = vec![None; self.publishes.len()];
        let mut highest_numbers = vec![None; self.publishers.len()];
        // A consumer that was closed holds a prefetch of messages, which others overtake until they are requeued.
        let mut may_come_late = 0;
        let mut consumer = 0;
        for delivery in &self.deliveries {
            let number = delivery.number;
            let publish = self.publishes.get(number).with_context(|| format!("{delivery:?} was never sent"))?;
            if delivery.consumer != consumer && self.kind.requeues() {
                let held = (delivery.consumer - consumer) * usize::from(PREFETCH);
                may_come_late = (may_come_late + held).min(LINGERING_CONSUMERS * usize::from(PREFETCH));
            }
            consumer = delivery.consumer;
            let highest = &mut highest_numbers[publish.publisher];
            match latest_deliveries[number].replace(*delivery) {
                Some(earlier) => {
                    ensure!(self.may_repeat(earlier, *delivery), "{}", self.describe(number, "came twice"))
                }
                None if *highest < Some(number) => *highest = Some(number),
                None if delivery.is_redelivered && may_come_late > 0 => may_come_late -= 1,
                None => bail!(self.describe(number, "is out of order")),
            }
        }
        Ok(())
    }

    fn may_repeat(&self, earlier: Delivery, again: Delivery) -> bool {
        let Some((closed_in, _)) = self.consumers[earlier.consumer].closed else { return false };
        // An ack has no reply. But it has arrived if its connection went on to work through a whole round.
        let may_be_unacked = !earlier.is_committed && earlier.round + 1 >= closed_in;
        self.kind.requeues() && earlier.consumer != again.consumer && may_be_unacked && again.is_redelivered
    }

    /// Fails if a message from before `round` has not come, though it has to.
    pub fn check_arrivals(&self, round: usize) -> TestResult {
        let end = self.publishes.partition_point(|publish| publish.round < round);
        if !self.kind.ends_with_consumer() {
            return self.check_range(0..end, self.deliveries.iter());
        }
        for (consumer, connection) in self.consumers.iter().enumerate() {
            let Some(first_owed) = connection.first_owed else { continue };
            let from = self.deliveries.partition_point(|delivery| delivery.consumer < consumer);
            let received = self.deliveries[from..].iter().take_while(|delivery| delivery.consumer == consumer);
            let last = received.clone().map(|delivery| delivery.number).max().unwrap_or(0);
            self.check_range(first_owed..if connection.closed.is_some() { last.min(end) } else { end }, received)?;
        }
        Ok(())
    }

    fn check_range<'a>(
        &self,
        numbers: std::ops::Range<usize>,
        received: impl Iterator<Item = &'a Delivery>,
    ) -> TestResult {
        let mut has_come = vec![false; self.publishes.len()];
        // Whatever a connection sent before a message that arrived has arrived too, as has the rest of a transaction.
        let mut arrived_until = HashMap::new();
        for &Delivery { number, .. } in received {
            has_come[number] = true;
            let is_atomic = self.kind.publishing == Publishing::Transactions;
            let until = if is_atomic { (number + 1).next_multiple_of(BATCH) } else { number };
            let known = arrived_until.entry(self.publishes[number].publisher).or_insert(until);
            *known = until.max(*known);
        }
        for number in numbers.filter(|number| !has_come[*number]) {
            let Publish { publisher, round, is_confirmed } = self.publishes[number];
            let is_owed = is_confirmed
                || self.publishers[publisher].closed.is_none()
                || arrived_until.get(&publisher).is_some_and(|until| number < *until);
            let may_have_met_restart = self.full_restarts.iter().any(|restart| [round, round + 1].contains(restart));
            let may_be_dropped = may_have_met_restart && !self.kind.is_persistent && self.kind.requeues();
            ensure!(!is_owed || may_be_dropped, "{}", self.describe(number, "is lost"));
        }
        Ok(())
    }

    /// What is wrong with a message, with the deliveries around it and the connections that it met.
    fn describe(&self, number: usize, problem: &str) -> String {
        let publish = self.publishes[number];
        let mut text =
            format!("message {number} {problem}\n  {publish:?} on {:?}\n", self.publishers[publish.publisher]);
        for delivery in self.deliveries.iter().filter(|delivery| delivery.number.abs_diff(number) <= 2 * BATCH) {
            writeln!(text, "  {delivery:?} on {:?}", self.consumers[delivery.consumer]).ok();
        }
        text
    }

    /// Every record, one a line.
    pub fn dump(&self) -> String {
        fn numbered<T: std::fmt::Debug>(name: &str, records: &[T]) -> String {
            records.iter().enumerate().map(|(number, record)| format!("{name} {number}: {record:?}\n")).collect()
        }
        [
            numbered("publisher", &self.publishers),
            numbered("consumer", &self.consumers),
            numbered("message", &self.publishes),
            numbered("delivery", &self.deliveries),
        ]
        .concat()
    }
}

/// Six messages that one connection published in round 5. `deliveries` are their numbers, with `r` after one that is
/// flagged `redelivered`, and `|` where the consumer is closed.
fn example(destination: Destination, publishing: Publishing, deliveries: &str) -> History {
    let mut history = History::new(FlowKind::new(destination, false, publishing, Consuming::Acks));
    let is_confirmed = publishing == Publishing::Confirmed;
    history.publishers.push(Connection::default());
    history.publishes = vec![Publish { publisher: 0, round: 5, is_confirmed }; 6];
    for (consumer, received) in deliveries.split('|').enumerate() {
        let closed = (consumer < deliveries.matches('|').count()).then(|| (5, "killed".into()));
        history.consumers.push(Connection { first_owed: Some(if consumer == 0 { 0 } else { 4 }), closed });
        history.deliveries.extend(received.split_whitespace().map(|word| Delivery {
            number: word.trim_end_matches('r').parse().unwrap(),
            consumer,
            round: 5,
            is_redelivered: word.ends_with('r'),
            is_committed: false,
        }));
    }
    history
}

#[track_caller]
fn assert_verdict(history: &History, expected: &str) {
    let outcome: Result<()> = history.check_deliveries().and_then(|()| history.check_arrivals(usize::MAX));
    let verdict = outcome.map_or_else(|error| error.to_string(), |()| "sound".into());
    assert!(verdict.contains(expected), "expected {expected:?}, got {verdict}\n{}", history.dump());
}

#[test]
fn the_check_excuses_only_what_a_closed_consumer_held() {
    use Destination::{Classic, Exclusive, Stream};
    for (destination, deliveries, expected) in [
        (Classic, "0 1 2 3 4 5", "sound"),
        (Classic, "0 1 2 3 4", "5 is lost"),
        (Classic, "0 1 2 3 4 5 6", "never sent"),
        (Classic, "0 1 1r 2 3 4 5", "1 came twice"),
        (Classic, "0 2 1r 3 4 5", "1 is out of order"),
        (Classic, "0 1 | 3 1r 2r 4 5", "sound"),
        (Classic, "0 1 | 1 2 3 4 5", "1 came twice"),
        (Classic, "0 1 | 3 2 4 5", "2 is out of order"),
        (Classic, "| 5 0r 1r 2r 3r 4r", "4 is out of order"),
        (Classic, "0 1 | 3 4 5", "2 is lost"),
        (Stream, "0 1 | 1r 2 3 4 5", "1 came twice"),
        (Exclusive, "0 1 | 4 5", "sound"),
        (Exclusive, "0 2 | 4 5", "1 is lost"),
        (Exclusive, "0 1 | 5", "4 is lost"),
    ] {
        assert_verdict(&example(destination, Publishing::Unconfirmed, deliveries), expected);
    }
    let changes: [fn(&mut Delivery); 2] = [|first| first.is_committed = true, |first| first.round = 3];
    for change in changes {
        let mut history = example(Classic, Publishing::Unconfirmed, "0 | 0r 1 2 3 4 5");
        change(&mut history.deliveries[0]);
        assert_verdict(&history, "0 came twice");
    }
}

#[test]
fn the_check_excuses_only_the_unconfirmed_end_of_a_closed_publisher() {
    for (publishing, deliveries, expected) in [
        (Publishing::Unconfirmed, "0 1", "sound"),
        (Publishing::Unconfirmed, "0 2", "1 is lost"),
        (Publishing::Confirmed, "0 1", "2 is lost"),
        (Publishing::Transactions, "0 1 2", "sound"),
        (Publishing::Transactions, "0 1 2 3", "4 is lost"),
    ] {
        let mut history = example(Destination::Classic, publishing, deliveries);
        history.publishers[0].closed = Some((5, "killed".into()));
        assert_verdict(&history, expected);
    }
}

#[test]
fn the_check_excuses_only_the_transient_messages_that_met_a_full_restart() {
    for (is_persistent, restart, expected) in [(false, 6, "sound"), (false, 7, "is lost"), (true, 6, "is lost")] {
        let mut history = example(Destination::Classic, Publishing::Confirmed, "0 1");
        history.kind.is_persistent = is_persistent;
        history.full_restarts.push(restart);
        assert_verdict(&history, expected);
    }
}
