//! The table's rows, against extreme values and against each other.

mod reference;

use super::spec::{ArgumentDefault, Precedence};
use super::*;
use crate::message::{FieldArray, FieldTable, Message, Properties, Table, Value};
use crate::queue::{Admission, Queue, Settings, Turn};
use crate::resource::{Resource, ResourceKind};
use crate::time::{Millis, Timestamp};

fn resource() -> Resource {
    Resource::without_vhost(ResourceKind::Queue, "q")
}

fn table(name: &str, value: Value<'_>) -> FieldTable {
    FieldTable::new().with(name, value)
}

/// Calls `test` with each row and each of many values at or past the edges of the kinds.
fn with_extremes(test: impl Fn(&'static ArgumentSpec, Value<'_>)) {
    let longest = MAX_TIME.get() as i64;
    let long_text = "9".repeat(256);
    let array: FieldArray = [Value::I64(i64::MAX), Value::I64(-1)].into_iter().collect();
    let integers = [i64::MIN, -1, 0, 1, 255, 256, longest, longest + 1, i64::MAX].map(Value::I64);
    let texts = ["", "0", "-1", "true", "unlimited", "0s", "584942417Y", "18446744073709551615Y", &long_text];
    let others = [
        Value::Void,
        Value::Bool(true),
        Value::U32(u32::MAX),
        Value::F64(f64::NAN),
        Value::F32(f32::INFINITY),
        Value::Decimal { scale: 255, digits: u32::MAX },
        Value::Timestamp(u64::MAX),
        Value::Text(b"\xff"),
        Value::Bytes(b"1"),
        Value::Array(Default::default()),
        Value::Array(array.view()),
        Value::Table(Table::default()),
    ];
    for spec in ALL_ARGUMENTS {
        for value in integers.into_iter().chain(texts.map(Value::text)).chain(others) {
            test(spec, value);
        }
    }
}

/// Takes a message through a queue. Tests are built with overflow checks, so careless arithmetic panics here.
fn run_queue(settings: Settings) {
    let mut turn = Turn::default();
    turn.now = Timestamp::new(1_700_000_000_000);
    turn.allowance = usize::MAX;
    let mut queue = Queue::new(crate::ids::OwnerId::new(1), false, settings, turn.now);
    let message = Message::new(b"", b"q", Properties::default(), b"body");
    let _taken_or_refused = queue.enqueue(message, Admission::default(), &mut turn);
    queue.advance(&mut turn);
    queue.expires_at();
}

#[test]
fn an_extreme_argument_is_refused_or_gives_a_queue_that_works() {
    with_extremes(|spec, value| {
        let arguments = table(spec.name, value);
        for kind in QueueType::ALL {
            if check_queue(kind, arguments.view(), &resource()).is_ok() {
                run_queue(Settings::new(kind, arguments.view(), Table::default()));
                let same =
                    check_equivalent(ArgumentTarget::Queue(kind), arguments.view(), arguments.view(), &resource());
                assert_eq!(same, Ok(()), "{} = {value:?} differs from itself", spec.name);
            }
        }
    });
}

#[test]
fn an_extreme_policy_is_refused_or_gives_a_queue_that_works() {
    with_extremes(|spec, value| {
        let key = spec.policy_key().unwrap_or(spec.name);
        if check_policy_key(key, value, false).is_ok() {
            assert_eq!(spec.kind.check(value), Ok(()), "a policy may set {key} to {value:?}, which would be ignored");
            for kind in QueueType::ALL {
                run_queue(Settings::new(kind, Table::default(), table(key, value).view()));
            }
        }
    });
}

#[test]
fn an_exchange_refuses_every_invalid_value_that_it_checks() {
    with_extremes(|spec, value| {
        let is_checked =
            spec.is_for(ArgumentTarget::Exchange) && !spec.unchecked_on.contains(&ArgumentTarget::Exchange);
        if is_checked && spec.kind.check(value).is_err() {
            assert!(check_exchange(table(spec.name, value).view(), &resource()).is_err(), "{} = {value:?}", spec.name);
        }
    });
}

#[test]
fn a_time_may_be_ten_years_and_no_more() {
    let longest = MAX_TIME.get() as i64;
    for kind in [ArgumentKind::Time, ArgumentKind::PositiveTime, ArgumentKind::PositiveTimeOrText] {
        assert_eq!(kind.check(Value::I64(longest)), Ok(()));
        assert_eq!(kind.check(Value::I64(longest + 1)), Err(ValueProblem::TimeTooLong(MAX_TIME.get() + 1)));
    }
}

#[test]
fn every_row_is_consistent() {
    for spec in ALL_ARGUMENTS {
        let name = spec.name;
        assert_eq!(ALL_ARGUMENTS.iter().filter(|other| other.name == name).count(), 1, "{name} has two rows");
        assert!(spec.help.ends_with('.') && !spec.help.contains(". "), "the help of {name} is not one sentence");
        if let ArgumentDefault::Always(value) | ArgumentDefault::OnQuorum(value) = spec.default {
            assert_eq!(spec.kind.check(value), Ok(()), "the default of {name} is invalid");
        }
        let has_policies = spec.is_for_queues() || spec.is_for(ArgumentTarget::Exchange);
        assert!(has_policies || spec.policy_key().is_none(), "no policy applies to what takes {name}");
        assert!(spec.precedence == Precedence::ArgumentWins || spec.policy_key().is_some(), "{name}");
    }
}

#[test]
fn the_row_decides_whether_the_argument_or_the_policy_wins() {
    let arguments = table("x-message-ttl", Value::I32(9))
        .with("x-overflow", Value::text("drop-head"))
        .with("x-dead-letter-exchange", Value::text("own"))
        .with("x-cache-size", Value::I32(1));
    let policy = table("message-ttl", Value::I64(5))
        .with("overflow", Value::text("reject-publish"))
        .with("dead-letter-exchange", Value::text("other"))
        .with("x-cache-size", Value::text("7"));
    let on = |kind| Sources { arguments: arguments.view(), policy: policy.view(), kind: Some(kind) };

    assert_eq!(on(QueueType::Classic).get(MESSAGE_TTL), Some(Millis::new(5)));
    assert_eq!(on(QueueType::Stream).get(MESSAGE_TTL), None);
    assert_eq!(on(QueueType::Classic).get(OVERFLOW), Some(Overflow::DropHead));
    assert_eq!(on(QueueType::Quorum).get(OVERFLOW), Some(Overflow::RejectPublish));
    assert_eq!(on(QueueType::Classic).get(DEAD_LETTER_EXCHANGE), Some("own".into()));
    assert_eq!(on(QueueType::Classic).get(CACHE_SIZE), Some(7));
    assert_eq!(on(QueueType::Classic).get_or_default(DELIVERY_LIMIT), DeliveryLimit(None));
    assert_eq!(on(QueueType::Quorum).get_or_default(DELIVERY_LIMIT), DeliveryLimit(Some(20)));
}
