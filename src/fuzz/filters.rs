//! Fuzz targets for AMQP 1.0's filters, and for the selectors that RabbitMQ's JMS client compiles.

use super::script::Script;
use crate::message::amqp10::{AmqpProperty, AmqpValue, AmqpWriter, Descriptor};
use crate::message::{FieldTable, Message, NativeFormat, Parts, Properties, Table, Value};
use crate::selector::{APPLICATION_PROPERTIES_FILTER, Filter, FilterError, PROPERTIES_FILTER};

/// In a shape, `@` stands for a condition and `$` for an operand.
struct Shapes {
    conditions: &'static [&'static str],
    operands: &'static [&'static str],
}

const SQL: Shapes = Shapes {
    conditions: &[
        "TRUE",
        "$ = $",
        "$ < $",
        "$ IN ($, $)",
        "$ LIKE '%_!%' ESCAPE '!'",
        "n IS NULL",
        "NOT @",
        "(@ OR @)",
        "$ $",
    ],
    operands: &[
        "n",
        "[s]",
        "p.message_id",
        "p.reply_to",
        "h.priority",
        "0",
        "18446744073709551615",
        "1.0E308",
        "'a'",
        "0xFF",
        "-($)",
        "$ % $",
        "$ * $",
        "$ / $",
    ],
};
const ERLANG: Shapes = Shapes {
    conditions: &[
        "'true'",
        "{'=',$,$}",
        "{'<',$,$}",
        "{between,$,$,$}",
        "{in,$,[<<\"a\">>,1]}",
        "{like,$,<<\"%_!\">>,<<\"!\">>}",
        "{not_null,$}",
        "{'not',@}",
        "{'or',@,@}",
        "{'and',@,@}",
        "{$,$}",
    ],
    operands: &[
        "{ident,<<\"n\">>}",
        "{ident,<<\"s\">>}",
        "0",
        "-9223372036854775808",
        "1.0E308",
        "<<\"\\\"\">>",
        "false",
        "{'-',$}",
        "{'*',$,$}",
        "{'/',$,$}",
    ],
};
const VALUES: [AmqpValue<'_>; 9] = [
    AmqpValue::Null,
    AmqpValue::Ulong(u64::MAX),
    AmqpValue::Long(i64::MIN),
    AmqpValue::Double(f64::NAN),
    AmqpValue::Uuid([7; 16]),
    AmqpValue::String(b"a"),
    AmqpValue::String("&p:é".as_bytes()),
    AmqpValue::String("&&é".as_bytes()),
    AmqpValue::String(b"&\xff"),
];

impl Shapes {
    fn expand(&self, shape: &str, script: &mut Script<'_>, depth: usize) -> String {
        let expand = |letter| {
            let shapes = match letter {
                '@' => self.conditions,
                '$' => self.operands,
                letter => return letter.into(),
            };
            self.expand(
                shapes[if depth == 0 { 0 } else { script.below(shapes.len()) }],
                script,
                depth.saturating_sub(1),
            )
        };
        shape.chars().map(expand).collect()
    }
}

fn value(script: &mut Script<'_>) -> AmqpValue<'static> {
    VALUES[script.below(VALUES.len())]
}

/// One of AMQP 0-9-1, one of AMQP 1.0, and one whose native section is `input`.
fn messages(script: &mut Script<'_>, input: &[u8]) -> [Message; 3] {
    let properties = script.properties();
    let parts = Parts { properties: Properties::trusted(&properties), ..Parts::default() };
    let mut section = Vec::new();
    AmqpWriter::new(&mut section)
        .composite(Descriptor::Properties, |fields| {
            AmqpProperty::ALL.iter().for_each(|_| _ = fields.value(value(script)))
        })
        .described(Descriptor::ApplicationProperties)
        .map(|map| _ = map.string("n").value(value(script)).string("s").value(value(script)));
    let native = |section| Message::with_native(parts, NativeFormat::Amqp10, &[section]);
    [Message::new(b"", b"", parts.properties, b""), native(&section), native(input)]
}

/// The text of `argument` is refused with a cause, or else it never holds together with its negation.
fn check_language(
    input: &[u8],
    shapes: &Shapes,
    argument: &str,
    compile: fn(Table<'_>) -> Result<Option<Filter>, FilterError>,
    [plain, negated]: [&str; 2],
) {
    let mut script = Script::new(input);
    let messages = messages(&mut script, input);
    for text in [String::from_utf8_lossy(input).into_owned(), shapes.expand("@", &mut script, 5)] {
        // A clock would give the two evaluations different times.
        let text = text.replace("UTC", "0");
        let compile =
            |shape: &str| compile(FieldTable::new().with(argument, Value::text(&shape.replace('@', &text))).view());
        match (compile(plain), compile(negated)) {
            (Ok(Some(filter)), Ok(Some(negation))) => {
                assert!(!messages.iter().any(|message| filter.matches(message) && negation.matches(message)), "{text}")
            }
            (Err(error), _) => {
                assert!(["column", "longer"].iter().any(|word| error.to_string().contains(word)), "{error}")
            }
            (Ok(filter), _) => assert!(filter.is_some()),
        }
    }
}

/// An SQL filter is refused with a cause, or else it never holds together with its negation.
pub fn sql_filter(input: &[u8]) {
    check_language(input, &SQL, "x-filter-sql", Filter::from_arguments, ["@", "NOT (@)"]);
}

/// So is a compiled selector.
pub fn erlang_term(input: &[u8]) {
    check_language(input, &ERLANG, "rjms_erlang_selector", Filter::from_jms_topic_arguments, ["@.", "{'not',@}."]);
}

/// A property filter is refused, or else it can be applied to any message.
pub fn property_filter(input: &[u8]) {
    let mut script = Script::new(input);
    let messages = messages(&mut script, input);
    let (mut properties, mut own) = (Vec::new(), Vec::new());
    let (_, name) = AmqpProperty::ALL[script.below(AmqpProperty::ALL.len())];
    AmqpWriter::new(&mut properties).map(|map| _ = map.symbol(name).value(value(&mut script)));
    AmqpWriter::new(&mut own).map(|map| _ = map.string("n").value(value(&mut script)));
    for encoded in [input, &properties, &own] {
        for argument in [PROPERTIES_FILTER, APPLICATION_PROPERTIES_FILTER] {
            if let Ok(filter) = Filter::from_arguments(FieldTable::new().with(argument, Value::Bytes(encoded)).view()) {
                let filter = filter.expect("a map of fields does not accept everything");
                messages.iter().for_each(|message| _ = filter.matches(message));
            }
        }
    }
}
