//! The terms in the first test are what version 3.9.0 of RabbitMQ's JMS client compiles.

use super::*;

fn compile(term: &str) -> Result<Filter, String> {
    let arguments = FieldTable::new().with(COMPILED_SELECTOR, Value::text(term));
    Filter::from_jms_topic_arguments(arguments.view()).map(Option::unwrap).map_err(|error| error.to_string())
}

fn selects(term: &str) -> bool {
    let properties = with_headers(&[
        ("color", Value::text("red")),
        ("n", Value::I32(7)),
        ("digits", Value::text("7")),
        ("flag", Value::Bool(true)),
        ("odd", Value::text(r#"50% "it's" \"#)),
        ("town", Value::text("Zürich")),
        ("JMSPriority", Value::I32(4)),
        ("JMSType", Value::text("order")),
    ]);
    accepts(&compile(term).expect(term), &Message::new(b"", b"", Properties::trusted(&properties), b""))
}

#[test]
fn a_term_means_what_its_selector_does() {
    for term in [
        r#"{'and',{'=',{'ident',<<"color">>},<<"red">>},{'and',{'>',{'ident',<<"n">>},6},{'<=',{'ident',<<"n">>},7}}}."#,
        r#"{'not_between',{'ident',<<"n">>},1,6.5}."#,
        r#"{'or',{'in',{'ident',<<"color">>},[<<"blue">>,<<"red">>]},{'or',{'=',{'ident',<<"missing">>},1},{'ident',<<"flag">>}}}."#,
        r#"{'and',{'like',{'ident',<<"odd">>},<<"50!%%">>,<<"!">>},{'not_like',{'ident',<<"town">>},<<"Z_rich_">>,'no_escape'}}."#,
        r#"{'=',{'ident',<<"odd">>},<<"50% \"it's\" \\">>}."#,
        r#"{'and',{'is_null',{'ident',<<"missing">>}},{'not_null',{'ident',<<"color">>}}}."#,
        r#"{'and',{'=',{'/',{'ident',<<"n">>},2},3.5},{'and',{'<',{'ident',<<"n">>},1.0E10},{'=',{'ident',<<"flag">>},'true'}}}."#,
        r#"{'and',{'=',{'ident',<<"JMSPriority">>},4},{'<>',{'ident',<<"JMSType">>},<<"">>}}."#,
        "'true'.",
    ] {
        assert!(selects(term), "{term}");
    }
    for term in
        [r#"{'not_in',{'ident',<<"color">>},[<<"blue">>,<<"red">>]}."#, r#"{'not',{'=',{'ident',<<"missing">>},1}}."#]
    {
        assert!(!selects(term), "{term}");
    }
}

#[test]
fn types_are_not_converted_and_are_in_the_order_that_rabbitmq_gives_them() {
    assert!(!selects(r#"{'=',{'ident',<<"digits">>},7}."#));
    assert!(selects(r#"{'<>',{'ident',<<"digits">>},7}."#));
    assert!(selects(r#"{'>',{'ident',<<"color">>},5}."#));
}

#[test]
fn the_other_forms_that_rabbitmq_reads_are_read() {
    for term in [
        r#"{ between, {ident, <<"n">>}, {range, -1, {'+', 7}} } . "#,
        r#"{'=', {'-', {'*', {ident, <<"n">>}, 2}}, {'-', 0, 14}}."#,
        r#"{'and', {like, <<"a!">>, <<"_!">>, <<"!">>}, {not_in, <<>>, []}}."#,
    ] {
        assert!(selects(term), "{term}");
    }
    assert!(!selects("1."));
}

#[test]
fn a_term_that_is_no_selector_is_refused_with_its_column() {
    for (term, expected) in [
        ("true", "column 5: expected ."),
        ("true. true.", "column 7: expected the end"),
        ("{'xor',true,true}.", "column 2: expected an operator of JMS"),
        ("{'and',true}.", "column 12: expected ,"),
        (r#"{'ident',<<"n>>}."#, "expected a closing quote"),
        (r#"{like,<<"a">>,<<"a">>,<<"ab">>}."#, "expected one character or no_escape"),
    ] {
        assert!(compile(term).unwrap_err().contains(expected), "{term}: {:?}", compile(term));
    }
}

#[test]
fn size_nesting_and_patterns_are_limited_but_chains_are_not() {
    let nested = |start: &str, count| format!("{}true{}.", start.repeat(count), "}".repeat(count));
    assert!(selects(&nested("{'or',false,", 4000)));
    assert!(selects(&nested("{'not',", 64)));
    assert!(compile(&nested("{'not',", 65)).unwrap_err().contains("at most 64 levels"));
    assert!(compile(&nested("{'or',false,", 6000)).unwrap_err().contains("longer than 65536 bytes"));
    let like = format!(r#"{{'or',{{like,{{ident,<<"n">>}},<<"{}">>,no_escape}},"#, "_%".repeat(512));
    assert!(selects(&nested(&like, 4)));
    assert!(compile(&nested(&like, 5)).unwrap_err().contains("patterns are longer"));
}
