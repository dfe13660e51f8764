use std::collections::BTreeSet;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::budget::Budget;
use crate::message::{FieldTable, Message, Properties, Table, Value};

type Fields<'a> = &'a [(&'a str, Value<'a>)];

fn table(fields: Fields<'_>) -> FieldTable {
    fields.iter().copied().collect()
}

fn with_headers(headers: Fields<'_>) -> Message {
    Message::new(b"", b"", Properties::default(), b"").with_headers(table(headers).view())
}

fn router(kind: ExchangeType, bindings: &[(&str, Fields<'_>, u32)]) -> Router<u32> {
    let mut router = Router::new(kind, Table::default()).unwrap();
    for (key, arguments, destination) in bindings {
        assert!(router.bind(key.as_bytes(), table(arguments).view(), *destination).unwrap());
    }
    router
}

fn route(router: &Router<u32>, key: &str, headers: Fields<'_>) -> Vec<u32> {
    let mut found = BTreeSet::new();
    router.route(key.as_bytes(), &with_headers(headers), &Budget::new(u64::MAX), &mut |to| _ = found.insert(*to));
    found.into_iter().collect()
}

/// Where each of 6,000 keys goes.
fn spread(router: &Router<u32>) -> Vec<u32> {
    let only = |found: Vec<u32>| <[u32; 1]>::try_from(found).unwrap()[0];
    (0..6000).map(|key| only(route(router, &key.to_string(), &[]))).collect()
}

fn thousands_to(destination: u32, spread: &[u32]) -> f64 {
    (spread.iter().filter(|to| **to == destination).count() as f64 / 250.0).round() / 4.0
}

#[test]
fn the_order_of_arguments_is_no_part_of_a_binding() {
    let (a, b) = (("a", Value::I32(1)), ("b", Value::I32(2)));
    let mut router = router(ExchangeType::Direct, &[("k", &[a, b], 1)]);
    assert_eq!(router.bind(b"k", table(&[b, a]).view(), 1), Ok(false));
    assert!(!router.unbind(b"k", table(&[a]).view(), &1));
    assert!(router.unbind(b"k", table(&[b, a]).view(), &1));
    assert!(router.is_empty());
}

#[test]
fn a_filter_must_hold_on_every_type_of_exchange() {
    let arguments = [("x-filter-jms-selector", Value::text("n > 1")), ("x-match", Value::text("all-with-x"))];
    for kind in ExchangeType::ALL {
        let router = router(kind, &[(if kind == ExchangeType::LocalRandom { "" } else { "1" }, &arguments, 7)]);
        assert_eq!(route(&router, "1", &[("n", Value::I32(2))]), [7], "{kind:?}");
        assert!(route(&router, "1", &[("n", Value::I32(1))]).is_empty(), "{kind:?}");
        let (_, verdict) = &router.explain(b"1", &with_headers(&[]), &Budget::new(u64::MAX))[0];
        assert!(!verdict.matched && verdict.reason.contains("the filter rejects"), "{verdict:?}");
    }
}

#[test]
fn wildcards_that_would_backtrack_for_ever_finish() {
    let (hashes, mixed) = (format!("{}z", "#.".repeat(127)), format!("{}z", "#.a.#.*.".repeat(31)));
    let router = router(ExchangeType::Topic, &[(&hashes, &[], 1), (&mixed, &[], 2)]);
    assert!(route(&router, &["a"; 128].join("."), &[]).is_empty());
    assert_eq!(route(&router, &format!("{}z", "a.".repeat(127)), &[]), [1, 2]);
}

#[test]
fn headers_match_by_value_whatever_their_type() {
    let router = router(ExchangeType::Headers, &[("", &[("a", Value::I8(1))], 1), ("", &[("a", Value::text("1"))], 2)]);
    assert_eq!(route(&router, "", &[("a", Value::I64(1))]), [1]);
    assert_eq!(route(&router, "", &[("a", Value::F64(1.0))]), [1]);
    assert_eq!(route(&router, "", &[("a", Value::Bytes(b"1"))]), [2]);
    let crowded = [&[("other", Value::Void); 100][..], &[("a", Value::U16(1))]].concat();
    assert_eq!(route(&router, "", &crowded), [1]);
    let explained = router.explain(b"", &with_headers(&[("a", Value::I8(1))]), &Budget::new(u64::MAX));
    assert_eq!(explained[1].1.reason, "the header 'a' is 1 (a whole number), not '1' (text)");
}

#[test]
fn consistent_hashing_follows_weights_and_moves_only_the_keys_of_a_lost_destination() {
    let mut router = router(ExchangeType::ConsistentHash, &[("1", &[], 1), ("2", &[], 2), ("3", &[], 3)]);
    let before = spread(&router);
    assert_eq!([1, 2, 3].map(|to| thousands_to(to, &before)), [1.0, 2.0, 3.0]);
    router.remove_bindings_to(&2, usize::MAX);
    assert!(before.iter().zip(spread(&router)).all(|(before, after)| after != 2 && (*before == after || *before == 2)));
}

#[test]
fn hashing_is_even_and_ignores_the_order_of_binding() {
    for kind in [ExchangeType::ConsistentHash, ExchangeType::ModulusHash] {
        let forward = spread(&router(kind, &[("1", &[], 1), ("1", &[], 2), ("1", &[], 3)]));
        assert_eq!(forward, spread(&router(kind, &[("1", &[], 3), ("1", &[], 1), ("1", &[], 2)])));
        assert_eq!([1, 2, 3].map(|to| thousands_to(to, &forward)), [2.0; 3], "{kind:?}");
    }
}

#[test]
fn hashing_chooses_among_the_bindings_that_accept_the_message() {
    for kind in [ExchangeType::ConsistentHash, ExchangeType::ModulusHash] {
        let router = router(kind, &[("9", &[("x-filter-tags", Value::text("a"))], 1), ("1", &[], 2)]);
        assert_eq!(spread(&router), [2; 6000]);
    }
}

#[test]
fn a_hash_header_takes_the_place_of_the_routing_key() {
    let mut router =
        Router::new(ExchangeType::ConsistentHash, table(&[("hash-header", Value::text("h"))]).view()).unwrap();
    for to in 0..4 {
        router.bind(b"1", Table::default(), to).unwrap();
    }
    let by_header = |n: u8| route(&router, "same", &[("h", Value::U8(n))]);
    assert_eq!((0..100).flat_map(by_header).collect::<BTreeSet<_>>().len(), 4);
    assert!((0..100).all(|n| route(&router, &n.to_string(), &[("h", Value::I64(n.into()))]) == by_header(n)));
}

fn plain_topic(pattern: &[&str], key: &[&str]) -> bool {
    match pattern {
        [] => key.is_empty(),
        ["#", rest @ ..] => (0..=key.len()).any(|skipped| plain_topic(rest, &key[skipped..])),
        [first, rest @ ..] => key.first().is_some_and(|w| w == first || *first == "*") && plain_topic(rest, &key[1..]),
    }
}

fn plain_headers(arguments: Fields<'_>, headers: Fields<'_>) -> bool {
    let mode = table(arguments).get("x-match").map_or("all".into(), |mode| mode.to_string());
    let mut met = arguments
        .iter()
        .filter(|(name, _)| *name != "x-match" && (mode.ends_with("-x") || !name.starts_with("x-")))
        .map(|(name, wanted)| headers.iter().any(|h| h.0 == *name && (*wanted == Value::Void || h.1 == *wanted)));
    if mode.starts_with("any") { met.any(|met| met) } else { met.all(|met| met) }
}

fn plain_match(kind: ExchangeType, (pattern, arguments): &Address, (key, headers): &Address) -> bool {
    fn words(key: &str) -> Vec<&str> {
        key.split('.').filter(|_| !key.is_empty()).collect()
    }
    match kind {
        ExchangeType::Direct => pattern == key,
        ExchangeType::Topic => plain_topic(&words(pattern), &words(key)),
        ExchangeType::Headers => plain_headers(arguments, headers),
        _ => true,
    }
}

/// A key with a binding's arguments or a message's headers.
type Address = (String, Vec<(&'static str, Value<'static>)>);

fn address(words: &'static [&'static str]) -> impl Strategy<Value = Address> {
    let values = select(vec![Value::I32(1), Value::text("1"), Value::Void]);
    let mode = proptest::option::of(select(&["all", "any", "all-with-x", "any-with-x"][..]));
    (vec(select(words), 0..6), btree_map(select(&["a", "b", "x-c"][..]), values, 0..3), mode).prop_map(
        |(words, fields, mode)| {
            (words.join("."), fields.into_iter().chain(mode.map(|mode| ("x-match", Value::text(mode)))).collect())
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn routing_agrees_with_a_plain_list_as_bindings_come_and_go(
        kind in select(&[ExchangeType::Direct, ExchangeType::Fanout, ExchangeType::Topic, ExchangeType::Topic, ExchangeType::Headers][..]),
        pool in vec(address(&["a", "b", "", "*", "#", "#"]), 8),
        steps in vec((0..8, 0..8usize, 0..6u32, address(&["a", "a", "b", "", "*"])), 40),
    ) {
        let (mut router, mut list) = (router(kind, &[]), Vec::<(&Address, u32)>::new());
        for (action, choice, to, message) in &steps {
            let binding = (&pool[*choice], *to);
            let (key, arguments, before) = (binding.0.0.as_bytes(), table(&binding.0.1), list.len());
            if *action == 0 {
                list.retain(|other| other.1 != *to);
                prop_assert_eq!(router.remove_bindings_to(to, usize::MAX).len(), before - list.len());
            } else if *action < 3 {
                list.retain(|other| *other != binding);
                prop_assert_eq!(router.unbind(key, arguments.view(), to), list.len() < before);
            } else {
                list.extend((!list.contains(&binding)).then_some(binding));
                prop_assert_eq!(router.bind(key, arguments.view(), *to), Ok(list.len() > before));
            }
            let to_it = list.iter().filter(|other| other.1 == *to).count();
            prop_assert_eq!((router.bindings_to(to).count(), router.is_bound_to(to)), (to_it, to_it > 0));
            prop_assert_eq!(router.bindings().count(), list.len());

            let matching: Vec<_> = list.iter().filter(|(bound, _)| plain_match(kind, bound, message)).collect();
            let expected = Vec::from_iter(BTreeSet::from_iter(matching.iter().map(|(_, to)| *to)));
            prop_assert_eq!(route(&router, &message.0, &message.1), expected);
            let explained = router.explain(message.0.as_bytes(), &with_headers(&message.1), &Budget::new(u64::MAX));
            prop_assert_eq!(explained.iter().filter(|(_, verdict)| verdict.matched).count(), matching.len());
        }
    }
}
