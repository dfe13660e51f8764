mod amqp;
mod erlang_term;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::like::LikePattern;
use super::*;
use crate::message::{FieldTable, Property};

const SELECTOR_ARGUMENT: &str = "x-filter-jms-selector";
const TAGS_ARGUMENT: &str = "x-filter-tags";

fn with_headers(headers: &[(&str, Value<'_>)]) -> Vec<u8> {
    let headers: FieldTable = headers.iter().copied().collect();
    Properties::default().with(&[(Property::Headers, Some(headers.view().as_bytes()))])
}

fn input(properties: &[u8]) -> FilterInput<'_> {
    FilterInput { properties: Properties::trusted(properties), ..FilterInput::default() }
}

/// Whether `filter` accepts `message`. It checks that the cache gives the same answer.
fn accepts(filter: &Filter, message: &Message) -> bool {
    let cached = |(condition, dialect): &(Expression, _)| condition.evaluate(FilterInput::of(message), *dialect, 0);
    assert_eq!(filter.conditions.iter().all(|each| cached(each) == Some(true)), filter.matches(message), "{filter:?}");
    filter.matches(message)
}

/// Tells false from unknown by asking for the negation too, and checks that the cache gives the same answer.
fn truth(selector: &str, properties: &[u8]) -> Option<bool> {
    let holds = |text: &str| Filter::from_selector(text).expect(text).accepts(input(properties));
    let truth = if holds(selector) { Some(true) } else { holds(&format!("NOT ({selector})")).then_some(false) };
    let cached = parse::selector(selector, Dialect::Jms).unwrap().evaluate(input(properties), Dialect::Jms, 0);
    assert_eq!(cached, truth, "with no budget: {selector}");
    truth
}

fn refusal(selector: &str) -> String {
    Filter::from_selector(selector).unwrap_err().to_string()
}

#[test]
fn selectors_mean_what_they_do_in_jms() {
    let headers = with_headers(&[
        ("age", Value::U8(11)),
        ("name", Value::text("it's 张三")),
        ("count", Value::text("42")),
        ("x-region", Value::text("eu_1")),
        ("price", Value::Decimal { scale: 2, digits: 314 }),
        ("notable", Value::Bool(true)),
        ("void", Value::Void),
    ]);
    let properties = Properties::trusted(&headers).with(&[
        (Property::Priority, Some(&[7])),
        (Property::Type, Some(b"order")),
        (Property::Timestamp, Some(&5u64.to_be_bytes())),
    ]);
    let cases: [(Option<bool>, &[&str]); 3] = [
        (
            Some(true),
            &[
                "age > 10 aNd name = 'it''s 张三'",
                "age-1*2=9 AND -age = - 11 AND 7/2 = 3 AND 7/2. = 3.5 AND 8 - 2 - 1 = 5",
                "count > 5 AND count = 42.0 AND count IN (1, 42) AND count > '5'",
                "price = 3.14 AND 1e2 = 100L AND .5f = 0.5 AND 0x1F = 31",
                "\"x-region\" LIKE 'eu!__' ESCAPE '!' AND name LIKE '%''s __'",
                "name CONTAINS 's 张' AND name STARTSWITH 'it' AND name NOT ENDSWITH '%'",
                "notable AND notable = TRUE AND void IS NULL AND age IS NOT NULL",
                "missing = 1 OR age BETWEEN 11 AND 12 AND TRUE",
                "TRUE OR TRUE AND FALSE",
                "JMSPriority = 7 AND JMSType = 'order' AND JMSTimestamp = 5000 AND JMSMessageID IS NULL",
                "JMSDeliveryMode = 'NON_PERSISTENT' AND \"JMSType\" IS NULL",
                "9223372036854775807 + 1 > 0 AND 9007199254740993 <> 9007199254740992",
            ],
        ),
        (Some(false), &["missing = 1 AND FALSE", "age NOT IN (-1, 11)", "AGE IS NOT NULL", "NOT age = 11"]),
        (None, &["missing <> 1", "name > 1", "age / 0 = 1", "age = NULL", "age LIKE '1%'", "notable > FALSE", "age"]),
    ];
    for (expected, selectors) in cases {
        selectors.iter().for_each(|selector| assert_eq!(truth(selector, &properties), expected, "{selector}"));
    }
}

#[test]
fn text_compared_with_a_boolean_is_true_only_if_it_says_so() {
    for (text, is_true) in [("true", true), ("TRUE", true), ("false", false), ("yes", false), ("", false)] {
        let properties = with_headers(&[("vip", Value::text(text))]);
        for selector in ["vip = TRUE", "TRUE = vip", "vip <> FALSE", "vip IN (TRUE)"] {
            assert_eq!(truth(selector, &properties), Some(is_true), "{selector} for {text:?}");
        }
        assert_eq!(truth("vip > FALSE", &properties), None);
    }
    assert_eq!(truth("vip = TRUE", &with_headers(&[("vip", Value::U8(1))])), None);
}

#[test]
fn two_texts_are_ordered_as_numbers_if_both_are_numbers_but_equal_only_as_text() {
    for (a, b, holds) in [
        ("10", "9", "a > b AND a >= b AND NOT a < b AND b BETWEEN '8.5' AND a"),
        ("-2", "-1.5", "a < b"),
        ("010", "9", "a > b"),
        ("1.0", "1", "a <> b AND a <= b AND a >= b AND a NOT IN ('1')"),
        ("10", "9a", "a < b"),
        ("2024-02-01", "2024-01-31", "a > b"),
    ] {
        let properties = with_headers(&[("a", Value::text(a)), ("b", Value::text(b))]);
        assert_eq!(truth(holds, &properties), Some(true), "{holds} for {a} and {b}");
    }
}

#[test]
fn an_integer_is_written_as_in_java() {
    for (literal, value) in [
        ("0", 0),
        ("010", 8),
        ("-010L", -8),
        ("+0_17", 15),
        ("0x1f", 31),
        ("+0X1FL", 31),
        ("-0x10", -16),
        ("0b101", 5),
        ("1_000__000l", 1_000_000),
        ("0xFFFFFFFF", 0xFFFF_FFFF),
        ("0xFFFFFFFFFFFFFFFFL", -1),
        ("01777777777777777777777L", -1),
        ("-0x8000000000000000L", i64::MIN),
        ("-9223372036854775808L", i64::MIN),
        // These are in base ten, despite the zero.
        ("09", 9),
        ("0179L", 179),
        ("010.0", 10),
        ("010e1", 100),
        ("010d", 10),
    ] {
        let properties = with_headers(&[("n", Value::I64(value))]);
        assert_eq!(truth(&format!("n = {literal} AND n IN ({literal})"), &properties), Some(true), "{literal}");
    }
    assert!(refusal("n = 0x10000000000000000").contains("a smaller number"));
    for malformed in ["1_", "0x_1", "0b2", "0x"] {
        assert!(refusal(&format!("n = {malformed}")).contains("the end of the number"), "{malformed}");
    }
}

#[test]
fn a_message_without_a_priority_has_priority_4() {
    let unset = with_headers(&[]);
    assert_eq!(truth("JMSPriority = 4 AND JMSPriority IS NOT NULL", &unset), Some(true));
    let lowest = Properties::default().with(&[(Property::Priority, Some(&[0]))]);
    assert_eq!(truth("JMSPriority = 0", &lowest), Some(true));
}

#[test]
fn a_syntax_error_gives_its_column() {
    for (selector, expected) in [
        ("age >", "column 6: expected a value, found the end"),
        ("né = 1 b", "column 8: expected an operator or the end, found `b`"),
        ("a = 'x", "column 7: expected a closing quote"),
        ("(a = 1", "column 7: expected an operator or )"),
        ("a + 1 AND b", "column 7: expected a comparison"),
        ("a IN ()", "column 7: expected a string or a number"),
        ("a NOT 1", "column 7: expected BETWEEN"),
        ("a == 1", "column 4: expected a value"),
        ("a = 12abc", "column 7: expected the end of the number"),
        ("a LIKE 'x' ESCAPE 'ab'", "column 19: expected a string of one character"),
        ("a LIKE 'x!' ESCAPE '!'", "column 8: expected a pattern"),
    ] {
        assert!(refusal(selector).contains(expected), "{selector}: {}", refusal(selector));
    }
}

#[test]
fn length_and_nesting_are_limited_but_chains_are_not() {
    let matches = |text: &str| Filter::from_selector(text).unwrap().accepts(FilterInput::default());
    let nested = |depth| format!("{}TRUE{}", "(".repeat(depth), ")".repeat(depth));
    assert!(matches(&nested(64)));
    for too_deep in [nested(65), "NOT ".repeat(1000), "-".repeat(4000)] {
        assert!(refusal(&too_deep).contains("at most 64 levels"));
    }
    assert!(matches(&format!("{}0=2000", "1+".repeat(2000))));
    assert!(matches(&format!("{}TRUE", "a OR ".repeat(800))));
    assert!(matches(&format!("'{}'>''", "é".repeat(4091))));
    assert!(refusal(&format!("'{}'>''", "é".repeat(4092))).contains("longer than 4096 characters"));
}

#[test]
fn a_pattern_that_would_backtrack_for_ever_finishes() {
    let properties = with_headers(&[("a", Value::text(&"a".repeat(10_000)))]);
    assert_eq!(truth(&format!("a LIKE '{}%b%'", "%a".repeat(1000)), &properties), Some(false));
}

/// Evaluates `start`, as many of `term` as a selector has room for, and `end`.
fn longest_selects([start, term, end]: [&str; 3], properties: &[u8]) -> bool {
    let selector = format!("{start}{}{end}", term.repeat((MAX_LENGTH - start.len() - end.len()) / term.len()));
    Filter::from_selector(&selector).unwrap().accepts(input(properties))
}

// The messages of the next four tests are so large that each would take minutes if every term read all of one.

#[test]
fn a_long_pattern_is_not_tried_at_each_place_in_a_long_header() {
    let properties = with_headers(&[("a", Value::text(&format!("{}bc", "a".repeat(1 << 20))))]);
    assert!(longest_selects(["a LIKE '%", "a_", "b%'"], &properties));
}

#[test]
fn many_patterns_share_one_pass_over_a_long_header() {
    let properties = with_headers(&[("a", Value::text(&format!("{}c", "a".repeat(2 << 20))))]);
    assert!(longest_selects(["", "a LIKE '%a_b%' OR ", "a LIKE '%a_c%'"], &properties));
}

#[test]
fn many_names_share_one_pass_over_many_headers() {
    let mut headers = vec![("b", Value::Void); 1 << 20];
    headers.push(("a", Value::U8(1)));
    assert!(longest_selects(["", "a*", "a = 1"], &with_headers(&headers)));
}

#[test]
fn a_long_number_is_read_once() {
    let properties = with_headers(&[("a", Value::text(&format!("{}1", "0".repeat(32 << 20))))]);
    assert!(longest_selects(["", "a*", "a = 1"], &properties));
    assert!(longest_selects(["a IN (", "2,", "1)"], &properties));
}

#[test]
fn the_first_of_two_headers_with_one_name_counts() {
    let properties = with_headers(&[("a", Value::U8(1)), ("b", Value::Void), ("a", Value::U8(2)), ("b", Value::U8(3))]);
    assert_eq!(truth("a = 1 AND b IS NULL", &properties), Some(true));
}

#[test]
fn each_pattern_is_matched_against_its_own_operand() {
    let headers = with_headers(&[("a", Value::text("one")), ("b", Value::text("two"))]);
    let properties = Properties::trusted(&headers).with(&[(Property::Type, Some(b"three"))]);
    let selector = "a LIKE '%n%' AND b NOT LIKE '%n%' AND (b LIKE '_w_') = (a NOT LIKE '_w_') \
        AND JMSType CONTAINS 'r' AND 'four' NOT LIKE '%e_'";
    assert_eq!(truth(selector, &properties), Some(true));
}

#[test]
fn tags_and_a_selector_must_both_hold() {
    let arguments = FieldTable::new().with(TAGS_ARGUMENT, Value::text("a ||b c"));
    let arguments = arguments.with(SELECTOR_ARGUMENT, Value::text("n = 1"));
    let filter = Filter::from_arguments(arguments.view()).unwrap().unwrap();
    for (tag, n, expected) in [("a", 1, true), ("b c", 1, true), ("a", 2, false), ("A", 1, false), ("b", 1, false)] {
        let properties = with_headers(&[("TAGS", Value::text(tag)), ("n", Value::I32(n))]);
        assert_eq!(filter.accepts(input(&properties)), expected, "{tag} {n}");
    }
}

#[test]
fn arguments_that_accept_everything_make_no_filter_and_wrong_ones_are_named() {
    let compile = |name, value| Filter::from_arguments(FieldTable::new().with(name, value).view());
    assert!(compile(TAGS_ARGUMENT, Value::text("*")).unwrap().is_none());
    assert!(compile(SELECTOR_ARGUMENT, Value::text(" ")).unwrap().is_none());
    for name in [TAGS_ARGUMENT, SELECTOR_ARGUMENT] {
        for value in [Value::I32(1), Value::text("||"), Value::Text(b"\xff")] {
            assert!(compile(name, value).unwrap_err().to_string().contains(name));
        }
    }
}

// The plain evaluator: each generated piece of text comes with its value for the headers below.

const HEADERS: [(&str, Value<'_>); 4] =
    [("i", Value::I16(-3)), ("f", Value::F64(2.5)), ("digits", Value::Text(b"4")), ("word", Value::Text(b"x"))];

/// The text, and its value with whether that is an integer.
type Term = (String, Option<(f64, bool)>);
type Condition = (String, Option<bool>);

fn term() -> impl Strategy<Value = Term> {
    let names = [("i", Some((-3.0, true))), ("f", Some((2.5, false))), ("(digits + 0)", Some((4.0, true)))];
    let names = [&names[..], &[("missing", None), ("(word * 1)", None)]].concat();
    let leaf = prop_oneof![
        select(names).prop_map(|(name, value)| (name.to_string(), value)),
        (-4..5).prop_map(|n: i32| (n.to_string(), Some((n.into(), true)))),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), select(&["+", "-", "*", "/"][..]), inner).prop_map(|(left, sign, right)| {
            let value = left.1.zip(right.1).and_then(|((a, a_whole), (b, b_whole))| {
                let exact: f64 = match sign {
                    "+" => a + b,
                    "-" => a - b,
                    "*" => a * b,
                    _ => a / b,
                };
                let whole = a_whole && b_whole;
                exact.is_finite().then(|| (if whole { exact.trunc() } else { exact }, whole))
            });
            (format!("({} {sign} {})", left.0, right.0), value)
        })
    })
}

fn plain_compare(left: &Term, sign: &str, right: &Term) -> Option<bool> {
    let (a, b) = (left.1?.0, right.1?.0);
    Some(sign.contains('<') && a < b || sign.contains('=') && a == b || sign.contains('>') && a > b)
}

fn plain_and(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    if left == Some(false) || right == Some(false) { Some(false) } else { left.and(right) }
}

fn plain_like(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| plain_like(rest, &text[skipped..])),
        [first, rest @ ..] => text.first().is_some_and(|c| c == first || *first == '_') && plain_like(rest, &text[1..]),
    }
}

fn condition() -> impl Strategy<Value = Condition> {
    let not = |truth: Option<bool>| truth.map(|truth| !truth);
    let leaf = prop_oneof![
        (term(), select(&["=", "<>", "<", "<=", ">", ">="][..]), term())
            .prop_map(|(a, sign, b)| (format!("{} {sign} {}", a.0, b.0), plain_compare(&a, sign, &b))),
        (term(), term(), term()).prop_map(move |(a, least, most)| {
            let within = plain_and(plain_compare(&a, ">=", &least), plain_compare(&a, "<=", &most));
            (format!("{} not between {} and {}", a.0, least.0, most.0), not(within))
        }),
        term().prop_map(|a| (format!("{} IN (-3, 2.5, '0')", a.0), a.1.map(|(a, _)| [-3.0, 2.5, 0.0].contains(&a)))),
        term().prop_map(|a| (format!("{} IS NULL", a.0), Some(a.1.is_none()))),
    ];
    leaf.prop_recursive(4, 16, 2, move |inner| {
        prop_oneof![
            inner.clone().prop_map(move |a| (format!("NOT {}", a.0), not(a.1))),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| (format!("({} AND {})", a.0, b.0), plain_and(a.1, b.1))),
            (inner.clone(), inner.clone(), inner).prop_map(move |(a, b, c)| {
                (format!("({} OR {} AND {})", a.0, b.0, c.0), not(plain_and(not(a.1), not(plain_and(b.1, c.1)))))
            }),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn conditions_agree_with_a_plain_evaluator((selector, expected) in condition()) {
        prop_assert_eq!(truth(&selector, &with_headers(&HEADERS)), expected);
    }

    /// Bindings are stored as text, so one of these that did not compile would stop a broker from starting.
    #[test]
    fn any_run_of_digits_is_a_number(
        number in r"[+-]?0?([0-7]{1,30}|[0-9]{1,30})(\.[0-9]{0,2})?(e-?[0-9])?[lLfFdD]?|-?0[xX][0-9a-fA-F]{1,15}[lL]?",
    ) {
        prop_assert_eq!(truth(&format!("{number} IN ({number})"), &with_headers(&[])), Some(true));
    }

    #[test]
    fn like_agrees_with_a_backtracking_matcher(pattern in "(%|%|_|a|é){0,6}", text in "[aé]{0,6}") {
        let expected = plain_like(&Vec::from_iter(pattern.chars()), &Vec::from_iter(text.chars()));
        let properties = with_headers(&[("a", Value::text(&text))]);
        prop_assert_eq!(truth(&format!("a LIKE '{pattern}'"), &properties), Some(expected));
    }

    /// There are enough patterns for their states to fill several words.
    #[test]
    fn patterns_matched_together_agree_with_a_backtracking_matcher(
        patterns in vec("(%|%|_|a|é|张){0,7}", 1..80),
        text in "[aé张😀]{0,8}",
    ) {
        let characters = Vec::from_iter(text.chars());
        let expected = patterns.iter().map(|pattern| plain_like(&Vec::from_iter(pattern.chars()), &characters));
        let compiled = Vec::from_iter(patterns.iter().map(|pattern| LikePattern::compile(pattern, None).unwrap()));
        prop_assert_eq!(like::match_all(&Vec::from_iter(&compiled), text.as_bytes()), Vec::from_iter(expected));
    }

    #[test]
    fn patterns_match_the_same_together_as_alone_in_text_that_is_not_utf_8(
        patterns in vec("(%|%|_|_|a|é){0,6}", 1..80),
        text in vec(select(&b"aa\xc3\xa9\x80\xe5\xff"[..]), 0..7),
    ) {
        let compiled = Vec::from_iter(patterns.iter().map(|pattern| LikePattern::compile(pattern, None).unwrap()));
        let alone = Vec::from_iter(compiled.iter().map(|pattern| pattern.matches(&text)));
        prop_assert_eq!(like::match_all(&Vec::from_iter(&compiled), &text), alone);
    }

    #[test]
    fn any_text_is_evaluated_or_refused_with_a_column(
        text in r#"( ?(i|word|NOT|AND|IN|LIKE|ESCAPE|BETWEEN|IS|NULL|1e999|0x|[-+*/()<>=,.'"0-9e]|'%_'|\PC)){0,12}"#,
    ) {
        match Filter::from_selector(&text) {
            Ok(filter) => _ = filter.accepts(input(&with_headers(&HEADERS))),
            Err(error) => prop_assert!(error.to_string().contains("at column"), "{error}"),
        }
    }
}
