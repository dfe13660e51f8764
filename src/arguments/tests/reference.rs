//! Generates `docs/arguments.md` from the table.

use std::path::Path;

use crate::arguments::spec::{ArgumentDefault, PolicyAccess, PolicyMatching, Precedence};
use crate::arguments::{ALL_ARGUMENTS, ArgumentKind, ArgumentSpec, ArgumentTarget, ArgumentTopic, QueueType};

const INTRODUCTION: &str = "\
<!-- Generated from src/arguments/table.rs. To update it, run: UPDATE_DOCS=1 cargo test --lib arguments -->

# Arguments

Arguments switch on and tune the features of queues, exchanges, consumers and bindings. This page lists them all, and each name links to
the page that explains its feature.

```python
channel.queue_declare(\"orders\", durable=True, arguments={\"x-max-length\": 100_000, \"x-overflow\": \"reject-publish\"})
```

- A declaration fails with 406 (`PRECONDITION_FAILED`) if an argument has an invalid value, or if it is for another type of queue.
- Declaring a queue or an exchange that exists fails with 406 if one of its arguments differs. There are a few
  [exceptions](#exceptions-to-checking) to these two rules.
- Arguments that are not listed here are stored and ignored.
- Most arguments of queues and exchanges can also be set by a [policy](#policy-keys).
- A boolean is false unless it is set.
";

const POLICY_KEYS: &str = "
## Policy keys

A [policy](policies.md) sets an argument by the key in this table. A policy is ignored for a queue whose type does not take one of its
keys, except as noted. RabbitMQ does not have the keys that are marked as Leveret's own.

| Key | In operator policies | If the argument is also set | Notes |
|---|---|---|---|
";

const EXCEPTIONS: &str = "
## Exceptions to checking

Where an argument is not checked, a declaration may give it any value. An invalid value is then ignored, unless the argument's own page
says that it is refused.

| Argument | Not checked on | Compared on redeclaration |
|---|---|---|
";

/// Names the types of queue that `make` turns into one of `targets`.
fn queue_types(targets: &[ArgumentTarget], make: fn(QueueType) -> ArgumentTarget) -> Option<String> {
    let kinds: Vec<_> = QueueType::ALL.into_iter().filter(|kind| targets.contains(&make(*kind))).collect();
    match kinds[..] {
        [] => None,
        [QueueType::Stream] => Some("streams".into()),
        [_, _, _] => Some("all queues".into()),
        _ => Some(format!("{} queues", kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" and "))),
    }
}

fn describe_targets(targets: &[ArgumentTarget]) -> String {
    let parts = [
        queue_types(targets, ArgumentTarget::Queue),
        targets.contains(&ArgumentTarget::Exchange).then(|| "exchanges".into()),
        queue_types(targets, ArgumentTarget::Consumer).map(|queues| format!("consumers of {queues}")),
        targets.contains(&ArgumentTarget::Binding).then(|| "bindings".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe_kind(kind: ArgumentKind) -> String {
    let text = match kind {
        ArgumentKind::Any => "Anything",
        ArgumentKind::Integer => "An integer",
        ArgumentKind::Count => "An integer from 0",
        ArgumentKind::Bytes => "Bytes, from 0",
        ArgumentKind::Positive => "An integer from 1",
        ArgumentKind::Priority => "An integer from 0 to 255",
        ArgumentKind::Version => "1 or 2",
        ArgumentKind::Limit => "An integer; a negative one or `unlimited` means no limit",
        ArgumentKind::Time => "Milliseconds, from 0 to ten years",
        ArgumentKind::PositiveTime => "Milliseconds, from 1 to ten years",
        ArgumentKind::UnboundedTime => "Milliseconds",
        ArgumentKind::Flag => "A boolean",
        ArgumentKind::PositiveOrText => "An integer from 1, which may be a string",
        ArgumentKind::PositiveTimeOrText => "Milliseconds, from 1 to ten years, which may be a string",
        ArgumentKind::FlagOrText => "A boolean, which may be a string",
        ArgumentKind::Text => "A string",
        ArgumentKind::Texts => "A string, or an array of strings",
        ArgumentKind::Name => "A name of 1 to 255 bytes",
        ArgumentKind::ExchangeName => "The name of an exchange",
        ArgumentKind::Age => "A number and one of the units `s`, `m`, `h`, `D`, `M` and `Y`",
        ArgumentKind::Delays => "An array of milliseconds, or a string of times in `ms`, `s`, `m`, `h` or `d`",
        ArgumentKind::QueueType => "`classic`, `quorum`, `stream`",
        ArgumentKind::StreamOffset => "`first`, `last`, `next`, an offset, a timestamp or an age",
        ArgumentKind::Word(words, _) => return format!("`{}`", words.join("`, `")),
    };
    text.into()
}

fn argument_row(spec: &ArgumentSpec) -> String {
    let default = match spec.default {
        ArgumentDefault::Unset => String::new(),
        ArgumentDefault::Always(value) => format!("`{value}`"),
        ArgumentDefault::OnQuorum(value) => format!("`{value}` on a quorum queue"),
    };
    let name = format!("[`{}`]({})", spec.name, spec.page);
    row(&[&name, &describe_targets(spec.on), &describe_kind(spec.kind), &default, &spec.help.replace('|', "\\|")])
}

fn policy_rows(spec: &ArgumentSpec) -> String {
    let mut rows = String::new();
    if let Some(key) = spec.policy_key() {
        let winner = match spec.precedence {
            Precedence::ArgumentWins => "The argument wins",
            Precedence::PolicyOnly => "Only the policy counts",
            Precedence::LowerWins => "The lower value wins",
            Precedence::PolicyWinsOnQuorum => "The policy wins on a quorum queue, and otherwise the argument",
        };
        let note = match spec.matching {
            PolicyMatching::ByQueueType => "",
            PolicyMatching::EveryQueue => "The policy still matches every type of queue",
            PolicyMatching::QuorumInRabbitMq => {
                "The policy matches classic queues only if it applies to `classic_queues`, or has one of Leveret's own keys"
            }
            PolicyMatching::LeveretOnly => "Leveret's own",
        };
        rows += &row(&[&format!("`{key}`"), yes_or_no(spec.policy == PolicyAccess::OperatorToo), winner, note]);
    }
    if !spec.plugin_key_on.is_empty() {
        let note = format!("The deduplication plugin's key, for {}", describe_targets(spec.plugin_key_on));
        rows += &row(&[&format!("`{}`", spec.name), "No", "The policy wins", &note]);
    }
    rows
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "Yes" } else { "No" }
}

fn row(cells: &[&str]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (topic, title) in ArgumentTopic::ALL {
        page +=
            &format!("\n## {title}\n\n| Argument | Taken by | Value | Default | Meaning |\n|---|---|---|---|---|\n");
        page.extend(ALL_ARGUMENTS.iter().filter(|spec| spec.topic == topic).map(|spec| argument_row(spec)));
    }
    page += POLICY_KEYS;
    page.extend(ALL_ARGUMENTS.iter().map(|spec| policy_rows(spec)));
    page += EXCEPTIONS;
    for spec in ALL_ARGUMENTS.iter().filter(|spec| !spec.compared || !spec.unchecked_on.is_empty()) {
        page += &row(&[&format!("`{}`", spec.name), &describe_targets(spec.unchecked_on), yes_or_no(spec.compared)]);
    }
    page
}

#[test]
fn the_reference_page_is_up_to_date() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    for spec in ALL_ARGUMENTS {
        assert!(docs.join(spec.page).exists(), "{} links to {}, which does not exist", spec.name, spec.page);
    }
    let path = docs.join("arguments.md");
    if std::env::var_os("UPDATE_DOCS").is_some_and(|value| value == "1") {
        std::fs::write(&path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|written| written == page());
    assert!(is_current, "docs/arguments.md is stale. Run: UPDATE_DOCS=1 cargo test --lib arguments");
}
