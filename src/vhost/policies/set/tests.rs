//! The index of policies, against trying every one.

use fastrand::Rng;

use super::*;
use crate::arguments::QueueType;
use crate::message::{FieldTable, Value};
use crate::pattern::Pattern;
use crate::vhost::ApplyTo;

/// What patterns are made of: literals, and whatever can make a literal optional or move the match.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "a", "a", "b", "b", "ab", "A", "é", ".", r"\.", r"\x61", r"\xc3", r"\n", r"\Qa.\E", r"\Q\E", "[a]", "[^a]", r"\w",
    "*", "?", "+", "*?", "{0}", "{0,1}", "{2}", "|", "|^", "^", "$", r"\A", r"\b", r"\K", " ", "#",
    "(a)", "(a|b)", "(?:ab)", "(?:)", "(?=a)", "(?!a)", "(?<=a)", r"(a)\1", "(?i)", "(?i:a)", "(?m)", "(?x)", "(?#c)",
];
const STARTS: &[&str] = &["^", "^", "^", "^", "", r"\A", "(?i)^", "(?m)^", "(?x)^", "^?", "(^)"];

fn random_pattern(random: &mut Rng) -> Pattern {
    loop {
        let mut source = STARTS[random.usize(..STARTS.len())].to_owned();
        source.extend((0..random.usize(..5)).map(|_| PIECES[random.usize(..PIECES.len())]));
        if let Ok(pattern) = Pattern::new(&source) {
            return pattern;
        }
    }
}

/// Every name of up to three of these letters.
fn names() -> Vec<String> {
    let letters = ["", "a", "b", "A", ".", "é", "\n"];
    let mut names: Vec<_> =
        letters.iter().flat_map(|a| letters.iter().flat_map(move |b| letters.map(|c| format!("{a}{b}{c}")))).collect();
    names.sort_unstable();
    names.dedup();
    names
}

#[test]
fn a_prefix_is_the_literal_text_after_the_anchor() {
    for (source, prefix) in [
        (r"^orders\.", "orders."),
        (r"^orders\.(?!retry)", "orders."),
        (r"\A\Qa.b\E$", "a.b"),
        ("^orders?", "order"),
        ("^größe", "gr"),
        ("orders", ""),
        ("^a|b", ""),
        ("(?i)^orders", ""),
    ] {
        assert_eq!(Pattern::new(source).unwrap().prefix(), prefix.as_bytes(), "{source}");
    }
}

#[test]
fn every_name_that_a_pattern_matches_begins_with_its_prefix() {
    let mut random = Rng::with_seed(1);
    let names = names();
    let mut telling = 0;
    for _ in 0..2000 {
        let pattern = random_pattern(&mut random);
        let prefix = pattern.prefix();
        for name in names.iter().filter(|name| !prefix.is_empty() && pattern.is_match(name)) {
            assert!(
                name.as_bytes().starts_with(&prefix),
                "{pattern:?} matches {name:?}, but has the prefix {prefix:?}"
            );
            telling += 1;
        }
    }
    assert!(telling > 1000, "only {telling} matches had a prefix to check");
}

fn random_policy(random: &mut Rng) -> Policy {
    let apply_to = [ApplyTo::All, ApplyTo::All, ApplyTo::Queues, ApplyTo::Exchanges, ApplyTo::QuorumQueues];
    Policy {
        name: random.u8(..12).to_string(),
        operator: random.bool(),
        pattern: random_pattern(random),
        apply_to: random.choice(apply_to).unwrap(),
        priority: random.choice([i64::MIN, 0, 0, 1, i64::MAX]).unwrap(),
        definition: FieldTable::new().with(random.choice(["max-length", "delivery-limit"]).unwrap(), Value::I64(1)),
    }
}

/// The policy and the operator policy that apply, found by trying all of them.
fn best_of(all: &[Arc<Policy>], target: ArgumentTarget, name: &str) -> [Option<*const Policy>; 2] {
    [false, true].map(|operator| {
        let matching = all.iter().filter(|policy| policy.operator == operator && policy.matches(target, name));
        matching.min_by_key(|policy| (Reverse(policy.priority), &policy.name)).map(Arc::as_ptr)
    })
}

#[test]
fn the_set_finds_what_trying_every_policy_finds_as_policies_come_and_go() {
    let targets =
        [ArgumentTarget::Exchange, ArgumentTarget::Queue(QueueType::Classic), ArgumentTarget::Queue(QueueType::Quorum)];
    let mut random = Rng::with_seed(2);
    let names = names();
    let mut set = PolicySet::default();
    let mut all = Vec::<Arc<Policy>>::new();
    for step in 0..500 {
        let policy = Arc::new(random_policy(&mut random));
        let namesake = all.iter().position(|other| (other.operator, &other.name) == (policy.operator, &policy.name));
        let old = namesake.map(|index| all.swap_remove(index));
        if random.bool() {
            assert_eq!(set.insert(policy.clone()), old.is_some());
            all.push(policy);
        } else {
            assert_eq!(set.remove(policy.operator, &policy.name), old.is_some());
        }
        assert!(all.iter().all(|policy| set.contains(policy)) && !old.is_some_and(|old| set.contains(&old)));
        for _ in 0..40 {
            let target = random.choice(targets).unwrap();
            let name = random.choice(&names).unwrap();
            let Applied { policy, operator_policy } = set.applied_to(target, name);
            let found = [policy, operator_policy].map(|policy| policy.as_ref().map(Arc::as_ptr));
            assert_eq!(found, best_of(&all, target, name), "step {step}: {target:?} {name:?} among {all:?}");
        }
    }
}
