//! Fuzz targets for AMQP 1.0.

use super::front_end;
use super::script::Script;
use crate::message::amqp10::{AmqpValue, AmqpWriter, Descriptor, Sections};
use crate::protocol::amqp10::Amqp10FrontEnd;
use crate::protocol::amqp10::codec::{
    AMQP_HEADER, FrameStart, Performative, SASL_HEADER, write_frame, write_sasl_frame,
};

const MAX_FRAME_SIZE: u32 = 512;

const ADDRESSES: [&str; 10] = [
    "a",
    "a",
    "/queues/a",
    "/queue/b",
    "/topic/x",
    "/exchanges/amq.topic/x",
    "/exchange/amq.fanout",
    "/management",
    "/queues/%",
    "/exchanges/missing",
];
const CAPABILITIES: [&str; 6] = ["", "queue", "topic", "shared", "temporary-topic", "rabbitmq:volatile-queue"];
const NAMES: [&str; 10] = [
    "n",
    "x-n",
    "x-cc",
    "x-opt-deaths",
    "x-opt-jms-dest",
    "x-basic-expiration",
    "x-released-count",
    "arguments",
    "durable",
    "source",
];
const FILTERS: [&str; 5] = [
    "apache.org:selector-filter:string",
    "apache.org:no-local-filter:list",
    "amqp:sql-filter",
    "amqp:application-properties-filter",
    "rabbitmq:stream-offset-spec",
];
const PATHS: [&str; 6] = [
    "/queues/a",
    "/queues/a/messages",
    "/exchanges/e",
    "/bindings",
    "/bindings/src=e;dstq=a;key=;args=x",
    "/auth/tokens",
];
const OUTCOMES: [Descriptor; 5] =
    [Descriptor::Accepted, Descriptor::Released, Descriptor::Rejected, Descriptor::Modified, Descriptor::Received];
const COUNTS: [u32; 6] = [100, 0, 1, 2, 1 << 31, u32::MAX];

fn pick<T: Copy>(script: &mut Script<'_>, choices: &[T]) -> T {
    choices[script.below(choices.len())]
}

fn write_value(script: &mut Script<'_>, out: &mut AmqpWriter<'_>, depth: usize) {
    match script.below(if depth == 0 { 9 } else { 13 }) {
        0 => out.string(pick(script, &["n > 1", "a", "first", ""])),
        1 => out.value(AmqpValue::Long(pick(script, &[1, 0, -200, i64::MIN]))),
        2 => out.bool(true),
        3 => out.null(),
        4 => out.uint(pick(script, &COUNTS)),
        5 => out.value(AmqpValue::Timestamp(pick(script, &[-1, 1500, i64::MAX]))),
        6 => out.binary(&[0xff; 300][..pick(script, &[0, 8, 255, 256])]),
        7 => out.value(pick(script, &[AmqpValue::Uuid([7; 16]), AmqpValue::Decimal(&[1; 8]), AmqpValue::Char(65)])),
        8 => out.symbols(&NAMES[..script.below(3)]),
        9 => out.list(|items| (0..script.below(3)).for_each(|_| write_value(script, items, depth - 1))),
        10 => out.maps([1], |entries, count| _ = entries.symbol("count").ulong(count)),
        11 => {
            write_value(script, out.described(Descriptor::Declare), depth - 1);
            out
        }
        _ => {
            write_map(script, out, depth - 1);
            out
        }
    };
}

fn write_map(script: &mut Script<'_>, out: &mut AmqpWriter<'_>, depth: usize) {
    out.map(|entries| {
        for _ in 0..script.below(3) {
            entries.symbol(pick(script, &NAMES));
            write_value(script, entries, depth);
        }
    });
}

fn transaction_id(script: &mut Script<'_>) -> [u8; 8] {
    pick(script, &[1u64, 1, 1, 2]).to_be_bytes()
}

/// What a link that the conversation has attached is for.
#[derive(Clone, Copy, PartialEq)]
enum ScriptedLink {
    Receiving,
    Sending,
    Managing,
    Coordinating,
}

fn message(script: &mut Script<'_>, link: ScriptedLink) -> Vec<u8> {
    let mut bytes = Vec::new();
    let out = &mut AmqpWriter::new(&mut bytes);
    match link {
        ScriptedLink::Coordinating if script.below(3) < 2 => {
            out.described(Descriptor::Value).composite(Descriptor::Declare, |_| {});
        }
        ScriptedLink::Coordinating => {
            out.described(Descriptor::Value).composite(Descriptor::Discharge, |fields| {
                fields.binary(&transaction_id(script)).bool(script.below(2) == 1);
            });
        }
        ScriptedLink::Managing => {
            out.composite(Descriptor::Properties, |fields| {
                fields
                    .null()
                    .null()
                    .string(pick(script, &PATHS))
                    .string(pick(script, &["PUT", "GET", "DELETE", "POST"]));
            });
            write_map(script, out.described(Descriptor::Value), 2);
        }
        ScriptedLink::Sending | ScriptedLink::Receiving => {
            write_map(script, out.described(Descriptor::MessageAnnotations), 2);
            out.composite(Descriptor::Properties, |fields| {
                write_value(script, fields, 0);
                fields.null().string(pick(script, &ADDRESSES));
                (0..script.below(11)).for_each(|_| write_value(script, fields, 0));
            });
            write_map(script, out.described(Descriptor::ApplicationProperties), 1);
            for _ in 0..pick(script, &[1, 1, 2, 3]) {
                out.described(Descriptor::Data).binary(&[1; 600][..pick(script, &[1, 0, 600])]);
            }
        }
    }
    bytes
}

fn write_attach(script: &mut Script<'_>, handle: u32, out: &mut Vec<u8>) -> ScriptedLink {
    let address = pick(script, &ADDRESSES);
    let link = match script.below(8) {
        0..4 => ScriptedLink::Receiving,
        4 => ScriptedLink::Coordinating,
        _ if address == "/management" => ScriptedLink::Managing,
        _ => ScriptedLink::Sending,
    };
    write_frame(out, 0, Descriptor::Attach, |fields| {
        let is_receiver = link == ScriptedLink::Receiving;
        fields.string("link").uint(handle).bool(is_receiver);
        fields.value(AmqpValue::Ubyte(pick(script, &[2, 2, 2, 1]))).null();
        if !is_receiver {
            fields.null();
        }
        let kind = match link {
            ScriptedLink::Receiving => Descriptor::Source,
            ScriptedLink::Coordinating => Descriptor::Coordinator,
            _ => Descriptor::Target,
        };
        fields.composite(kind, |terminus| {
            terminus.optional((script.below(8) < 7).then_some(address), AmqpWriter::string);
            terminus.uint(script.below(2) as u32).symbol("never").null().bool(script.below(8) == 7).null();
            if is_receiver {
                terminus.symbol(pick(script, &["move", "move", "copy"])).map(|filters| {
                    if script.below(4) == 3 {
                        filters.symbol(pick(script, &FILTERS));
                        write_value(script, filters, 1);
                    }
                });
                terminus.null().null();
            }
            terminus.symbols([pick(script, &CAPABILITIES)]);
        });
        if is_receiver {
            fields.null();
        }
        fields.null().null().uint(0).ulong(pick(script, &[0, 0, 0, 700])).null().null();
        fields.map(|properties| _ = properties.symbol("paired").bool(true));
    });
    link
}

fn write_state(script: &mut Script<'_>, out: &mut AmqpWriter<'_>) {
    out.composite(pick(script, &OUTCOMES), |fields| {
        fields.bool(script.below(2) == 1).bool(script.below(4) == 3);
        write_map(script, fields, 1);
    });
}

fn write_transfers(script: &mut Script<'_>, handle: u32, id: u32, payload: &[u8], out: &mut Vec<u8>) {
    let transaction = (script.below(8) == 7).then(|| transaction_id(script));
    let mut parts = payload.chunks(pick(script, &[4096, 4096, 100])).peekable();
    while let Some(part) = parts.next() {
        let start = out.len();
        write_frame(out, 0, Descriptor::Transfer, |fields| {
            fields.uint(handle).uint(id).binary(b"t").uint(0).bool(id % 5 == 4).bool(parts.peek().is_some()).null();
            fields.optional(transaction, |field, id| {
                field.composite(Descriptor::TransactionalState, |state| _ = state.binary(&id))
            });
            fields.null().bool(script.below(64) == 63);
        });
        out.extend_from_slice(part);
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
}

fn write_begin(script: &mut Script<'_>, out: &mut Vec<u8>) {
    write_frame(out, 0, Descriptor::Begin, |fields| _ = fields.null().uint(0).uint(pick(script, &COUNTS)).uint(1));
}

/// Frames that are mostly in order, since some errors end the session.
fn conversation(input: &[u8]) -> Vec<u8> {
    let script = &mut Script::new(input);
    let mut out = SASL_HEADER.to_vec();
    write_sasl_frame(&mut out, Descriptor::SaslInit, |fields| _ = fields.symbol("ANONYMOUS"));
    out.extend_from_slice(AMQP_HEADER);
    write_frame(&mut out, 0, Descriptor::Open, |fields| _ = fields.string("fuzz").null().uint(MAX_FRAME_SIZE));
    write_begin(script, &mut out);
    let mut links = [None; 5];
    for id in 0..input.len() as u32 / 8 {
        let handle = script.below(links.len());
        let (link, handle) = (&mut links[handle], handle as u32);
        match (*link, script.below(32)) {
            (None, _) => *link = Some(write_attach(script, handle, &mut out)),
            (_, 31) => {
                write_frame(&mut out, 0, Descriptor::End, |_| {});
                write_begin(script, &mut out);
                links = [None; 5];
            }
            (_, 28..) => {
                write_frame(&mut out, 0, Descriptor::Detach, |fields| _ = fields.uint(handle).bool(id % 2 == 0));
                *link = None;
            }
            (Some(ScriptedLink::Receiving), 16..) => write_frame(&mut out, 0, Descriptor::Disposition, |fields| {
                fields.bool(true).uint(script.below(4) as u32).uint(pick(script, &COUNTS)).bool(script.below(4) < 3);
                if script.below(8) < 7 {
                    return write_state(script, fields);
                }
                fields.composite(Descriptor::TransactionalState, |state| {
                    state.binary(&transaction_id(script));
                    write_state(script, state);
                });
            }),
            (Some(ScriptedLink::Receiving), _) | (_, 27) => write_frame(&mut out, 0, Descriptor::Flow, |fields| {
                fields.uint(0).uint(pick(script, &COUNTS)).uint(0).uint(1).uint(handle).uint(0);
                fields.uint(pick(script, &COUNTS)).null().bool(script.below(3) == 2).bool(script.below(4) == 3);
            }),
            (Some(link), _) => {
                let payload = message(script, link);
                write_transfers(script, handle, id, &payload, &mut out);
            }
        }
    }
    out
}

/// Whatever passes the check is written back as something that passes too, and that is written alike.
pub fn amqp10_types(input: &[u8]) {
    let mut scripted = Vec::new();
    write_value(&mut Script::new(input), &mut AmqpWriter::new(&mut scripted), 4);
    assert!(AmqpValue::parse(&scripted).is_ok() && AmqpValue::parse(&scripted[..scripted.len() - 1]).is_err());
    let mut damaged = scripted.clone();
    if let [.., place, byte] = *input {
        damaged[usize::from(place) % scripted.len()] = byte;
    }
    let rewritten = |bytes: &[u8]| {
        let mut written = Vec::new();
        AmqpWriter::new(&mut written).value(AmqpValue::parse(bytes).ok()?);
        Some(written)
    };
    for bytes in [input, &scripted, &damaged] {
        if let Some(written) = rewritten(bytes) {
            assert_eq!(rewritten(&written), Some(written));
        }
        Performative::parse(bytes).ok();
        Sections::read(bytes).ok();
    }
}

/// A connection answers in whole frames that decode and that its client takes, and leaves nothing behind.
pub fn amqp10(input: &[u8]) {
    let output = front_end::<Amqp10FrontEnd>(&[&conversation(input), input].concat());
    let (mut rest, mut is_sasl) = (&output[SASL_HEADER.len()..], true);
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix(AMQP_HEADER) {
            (rest, is_sasl) = (after, false);
            continue;
        }
        let Ok(FrameStart::Whole(frame)) = FrameStart::read(rest, is_sasl, u32::MAX) else {
            panic!("the broker sends whole frames");
        };
        let (kind, _) = AmqpValue::parse(frame.body).ok().and_then(AmqpValue::as_described).expect("a frame decodes");
        // An attach repeats the client's own terminus, whatever its size.
        assert!(
            frame.size <= MAX_FRAME_SIZE as usize || kind == Descriptor::Attach,
            "{kind:?} of {} bytes",
            frame.size
        );
        rest = &rest[frame.size..];
    }
}
