//! The queue against a simple model, with its arguments mixed at random. The queue pages to a real
//! store under a hand-moved clock; the model is a list.

mod model;
mod rig;

use fastrand::Rng;

use super::retry::RequeueCause;
use super::*;
use crate::message::{FieldTable, Value};
use model::{Item, Model, Rules};
use rig::Rig;

fn random_rules(random: &mut Rng) -> Rules {
    let mut maybe = |range: std::ops::Range<u64>| (random.u8(..3) == 0).then(|| random.u64(range));
    let mut rules = Rules {
        ttl: maybe(20..400),
        max_length: maybe(0..40),
        reject: maybe(0..1).is_some(),
        max_priority: maybe(1..4).unwrap_or(0) as u8,
        delivery_limit: maybe(0..3),
        retry_step: maybe(5..40),
        dedup_size: maybe(1..20),
        groups: maybe(0..1).is_some(),
        concurrency: maybe(2..5),
        rate: maybe(1..10),
        group_rate: maybe(1..4),
        lazy: maybe(0..1).is_some(),
        filter: maybe(0..1).is_some(),
    };
    // With these mixes, the outcome rightly depends on how far the queue has looked ahead.
    if rules.filter || rules.groups || rules.max_priority > 0 {
        rules.ttl = rules.ttl.filter(|_| rules.max_length.is_none() && !rules.filter);
        rules.reject |= rules.filter || rules.groups;
    }
    rules
}

fn arguments(rules: &Rules) -> FieldTable {
    let number = |number: Option<u64>| number.map(|number| Value::I64(number as i64));
    let given = [
        ("x-dead-letter-exchange", Some(Value::text(""))),
        ("x-message-ttl", number(rules.ttl)),
        ("x-max-length", number(rules.max_length)),
        ("x-overflow", rules.reject.then_some(Value::text("reject-publish-dlx"))),
        ("x-max-priority", (rules.max_priority > 0).then_some(Value::U8(rules.max_priority))),
        ("x-delivery-limit", number(rules.delivery_limit)),
        ("x-delayed-retry-type", rules.retry_step.map(|_| Value::text("failed"))),
        ("x-delayed-retry-min", number(rules.retry_step)),
        ("x-delayed-retry-max", number(rules.retry_step.map(|step| step * 2))),
        ("x-message-deduplication", Some(Value::Bool(rules.dedup_size.is_some()))),
        ("x-deduplicate-by", Some(Value::text("key"))),
        ("x-cache-size", number(rules.dedup_size)),
        ("x-message-groups", Some(Value::Bool(rules.groups))),
        ("x-group-concurrency", number(rules.concurrency)),
        ("x-delivery-rate", number(rules.rate)),
        ("x-group-rate", number(rules.group_rate)),
        ("x-delivery-rate-interval", number(Some(model::RATE_INTERVAL))),
        ("x-queue-mode", rules.lazy.then_some(Value::text("lazy"))),
    ];
    given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Returns how many pages the queue read.
fn run(seed: u64) -> usize {
    let random = &mut Rng::with_seed(seed);
    let rules = random_rules(random);
    let mut rig = Rig::new(arguments(&rules), if random.bool() { 0 } else { 1 << 20 });
    let mut model = Model::new(rules.clone(), rig.now.get());
    for step in 0..300 {
        match random.u8(..100) {
            0..50 => {
                let priority = random.u8(..5);
                let group = random.u8(..6);
                let key = random.u8(..60);
                let red = random.bool();
                let item = Item { id: step, priority, group, key, red, ..Item::default() };
                assert_eq!(
                    // A persistent message is no duplicate of a transient one, so each key goes with one of the two.
                    rig.publish(&item, key.is_multiple_of(2)),
                    model.publish(item),
                    "seed {seed}, step {step}: {rules:?}"
                );
            }
            50..58 => {
                rig.get();
                model.get();
            }
            58..82 if !model.unacked.is_empty() => {
                let id = model.unacked[random.usize(..model.unacked.len())].id;
                let outcomes = [
                    Settlement::Ack,
                    Settlement::Ack,
                    Settlement::Reject,
                    Settlement::Requeue(RequeueCause::Failed),
                    Settlement::Requeue(RequeueCause::Returned),
                ];
                let outcome = outcomes[random.usize(..outcomes.len())];
                rig.settle(id, outcome);
                model.settle(id, outcome);
            }
            82..86 => {
                let prefetch = model.credit.is_none().then(|| random.u16(1..12));
                rig.set_consumer(prefetch, rules.filter);
                model.set_consumer(prefetch);
            }
            86 => assert_eq!(rig.purge(), model.purge(), "seed {seed}, step {step}: {rules:?}"),
            87..92 => rig.fold(),
            _ => {
                for _ in 0..random.u8(..30) {
                    rig.tick();
                    model.tick();
                }
            }
        }
        assert_eq!(rig.observe(), model.observe(), "seed {seed}, step {step}: {rules:?}");
    }
    rig.pages
}

#[test]
fn a_queue_behaves_as_the_model_does_whatever_its_arguments() {
    let pages: usize = (0..160).map(run).sum();
    assert!(pages > 80, "only {pages} pages were read, so paging was hardly tested");
}

#[test]
fn a_transient_message_that_an_exchange_releases_is_delivered_only_after_the_commit() {
    let mut rig = Rig::new(FieldTable::new(), 1 << 20);
    rig.set_consumer(Some(10), false);
    rig.release_transient(17);
    assert_eq!(rig.observe().delivered, []);
    rig.pass_commit();
    assert_eq!(rig.observe().delivered, [(17, false)]);
}

#[test]
fn a_hidden_message_with_a_ttl_of_zero_has_its_one_chance_when_the_commit_passes() {
    let mut rig = Rig::new(FieldTable::new().with("x-message-ttl", Value::I32(0)), 1 << 20);
    rig.set_consumer(Some(1), false);
    rig.release_transient(17);
    rig.release_transient(18);
    rig.tick();
    assert_eq!(rig.observe().delivered, []);
    rig.pass_commit();
    assert_eq!(rig.observe().delivered, [(17, false)]);
    rig.settle(17, Settlement::Ack);
    assert_eq!(rig.observe().delivered, [], "the second found no consumer with room");
}

#[test]
fn hidden_messages_that_are_paged_out_do_not_expire_before_a_ready_consumer_has_been_offered_them() {
    for ttl in [0, 1] {
        let mut rig = Rig::new(FieldTable::new().with("x-message-ttl", Value::I32(ttl)), 0);
        rig.set_consumer(Some(0), false);
        for id in 0..200 {
            rig.release_transient(id);
        }
        for _ in 0..5 {
            rig.tick();
        }
        rig.pass_commit();
        assert!(rig.pages > 0);
        assert_eq!(rig.observe().delivered, Vec::from_iter((0..200).map(|id| (id, false))));
    }
}

#[test]
fn a_full_queue_does_not_lose_hidden_messages_that_a_consumer_with_a_filter_or_a_group_may_take() {
    let limit = FieldTable::new().with("x-max-length", Value::I32(3)).with("x-overflow", Value::text("reject-publish"));
    let grouped = limit.clone().with("x-group-header", Value::text("group"));
    for (arguments, has_filter) in [(limit, true), (grouped, false)] {
        let mut rig = Rig::new(arguments, 1 << 20);
        rig.set_consumer(Some(5), has_filter);
        assert_eq!((0..20).filter(|id| rig.release_transient(*id)).count(), 5 + 3);
    }
}

#[test]
fn hidden_messages_that_a_consumer_has_room_for_do_not_count_towards_the_length_limit() {
    let limit = FieldTable::new().with("x-max-length", Value::I32(3)).with("x-overflow", Value::text("reject-publish"));
    let mut rig = Rig::new(limit, 1 << 20);
    rig.set_consumer(Some(5), false);
    assert_eq!((0..20).filter(|id| rig.release_transient(*id)).count(), 5 + 3);
    rig.pass_commit();
    assert_eq!(rig.observe().ready_unacked_delayed, [3, 5, 0]);
}
