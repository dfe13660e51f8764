//! Reads arbitrary bytes as a series of choices, which build input that is nearly right. Bytes taken
//! as they are would seldom get past the first frame.

use crate::message::{FieldTable, Properties, Property, Value};
use crate::protocol::amqp091::codec::frame::{self, HEARTBEAT, PROTOCOL_HEADER};
use crate::protocol::amqp091::codec::method::*;
use crate::wire::Reader;

pub const FRAME_MAX: usize = 4096;

const QUEUES: [&str; 2] = ["a", "b"];
const EXCHANGES: [&str; 4] = ["", "", "amq.topic", "x"];
const KEYS: [&str; 5] = ["a", "a", "b", "#", "*.a"];
const KINDS: [&str; 6] = ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-modulus-hash"];
const FIELDS: [(&str, Value<'_>); 24] = [
    ("x-queue-type", Value::Text(b"quorum")),
    ("x-queue-type", Value::Text(b"stream")),
    ("x-max-length", Value::I8(1)),
    ("x-max-priority", Value::U8(3)),
    ("x-message-ttl", Value::I32(0)),
    ("x-overflow", Value::Text(b"reject-publish")),
    ("x-dead-letter-exchange", Value::Text(b"")),
    ("x-dead-letter-exchange", Value::Text(b"x")),
    ("x-single-active-consumer", Value::Bool(true)),
    ("x-delivery-limit", Value::I64(1)),
    ("x-retry-delays", Value::Text(b"1ms")),
    ("x-message-groups", Value::Bool(true)),
    ("x-group-id", Value::Text(b"g")),
    ("x-message-deduplication", Value::Bool(true)),
    ("x-deduplication-header", Value::Text(b"k")),
    ("x-delayed-exchange", Value::Bool(true)),
    ("x-delay", Value::I64(1)),
    ("x-transaction-check-queue", Value::Text(b"b")),
    ("x-transaction", Value::Text(b"prepare")),
    ("x-transaction-id", Value::Text(b"1")),
    ("x-filter-jms-selector", Value::Text(b"n > 1")),
    ("alternate-exchange", Value::Text(b"x")),
    ("n", Value::I16(2)),
    ("s", Value::Text(b"it's")),
];
const ODD_VALUES: [Value<'_>; 6] = [
    Value::I64(i64::MAX),
    Value::I64(i64::MIN),
    Value::F64(f64::NAN),
    Value::Timestamp(u64::MAX),
    Value::Text(b"\xff"),
    Value::Void,
];
const TERMS: [&str; 10] =
    ["n", "s", "\"x-delay\"", "JMSPriority", "0", "-9223372036854775808", "1e308", "'it''s'", "'2'", "NULL"];
/// `@` stands for a condition, `$` for a term.
const CONDITIONS: [&str; 12] = [
    "TRUE",
    "$ = $",
    "$ < $",
    "$ IS NOT NULL",
    "$ BETWEEN $ AND $",
    "s NOT IN ('a', 'it''s')",
    "s LIKE '%_!%s' ESCAPE '!'",
    "s CONTAINS 't'",
    "NOT @",
    "(@ AND @)",
    "@ OR @",
    "$ $",
];

pub struct Script<'a>(Reader<'a>);

impl<'a> Script<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Reader::new(bytes))
    }

    /// 0 once the bytes have run out.
    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.0.u8().unwrap_or(0)) % limit
    }

    fn one_in(&mut self, cases: usize) -> bool {
        self.below(cases) == cases - 1
    }

    fn pick(&mut self, names: &[&'static str]) -> &'static [u8] {
        names[self.below(names.len())].as_bytes()
    }

    fn table(&mut self) -> FieldTable {
        let count = self.below(4);
        let field = |_| {
            let (name, value) = FIELDS[self.below(FIELDS.len())];
            (name, if self.one_in(16) { ODD_VALUES[self.below(ODD_VALUES.len())] } else { value })
        };
        (0..count).map(field).collect()
    }

    pub fn properties(&mut self) -> Vec<u8> {
        let headers = self.table();
        let mode = [self.below(3) as u8];
        let priority = [self.below(256) as u8];
        Properties::default().with(&[
            (Property::Headers, Some(headers.view().as_bytes())),
            (Property::DeliveryMode, Some(&mode)),
            (Property::Priority, Some(&priority)),
            (Property::Expiration, self.one_in(8).then_some(b"0")),
        ])
    }

    pub fn selector(&mut self, depth: usize) -> String {
        let shape = CONDITIONS[self.below(if depth == 0 { 8 } else { CONDITIONS.len() })];
        let expand = |letter| match letter {
            '@' => self.selector(depth - 1),
            '$' if self.one_in(3) => [self.pick(&TERMS), self.pick(&[" + ", " - ", " * ", " / "]), self.pick(&TERMS)]
                .map(String::from_utf8_lossy)
                .concat(),
            '$' => TERMS[self.below(TERMS.len())].into(),
            letter => letter.into(),
        };
        shape.chars().map(expand).collect()
    }

    /// Now and then, changes one byte from `start` on.
    fn spoil(&mut self, bytes: &mut [u8], start: usize) {
        if self.one_in(32) && start < bytes.len() {
            bytes[start + self.below(bytes.len() - start)] = self.below(256) as u8;
        }
    }

    pub fn handshake(&mut self) -> Vec<u8> {
        let mut out = PROTOCOL_HEADER.to_vec();
        let properties = self.table();
        ConnectionStartOk {
            properties: properties.view(),
            mechanism: b"PLAIN",
            response: b"\0guest\0guest",
            locale: b"",
        }
        .write(0, &mut out);
        ConnectionTuneOk { channel_max: 2, frame_max: FRAME_MAX as u32, heartbeat: self.below(2) as u16 }
            .write(0, &mut out);
        ConnectionOpen { vhost: b"/", ..Default::default() }.write(0, &mut out);
        (1..=2).for_each(|channel| ChannelOpen::default().write(channel, &mut out));
        self.spoil(&mut out, 0);
        self.declare_queue(b"a", 1, &mut out);
        out
    }

    pub fn conversation(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        while !self.0.rest().is_empty() {
            let start = out.len();
            self.request(&mut out);
            self.spoil(&mut out, start);
        }
        out
    }

    fn declare_queue(&mut self, queue: &[u8], channel: u16, out: &mut Vec<u8>) {
        let arguments = self.table();
        let exclusive = self.one_in(6);
        let auto_delete = self.one_in(6);
        QueueDeclare {
            queue,
            durable: true,
            exclusive,
            auto_delete,
            arguments: arguments.view(),
            ..Default::default()
        }
        .write(channel, out);
    }

    fn request(&mut self, out: &mut Vec<u8>) {
        let channel = 1 + u16::from(self.one_in(4));
        let queue = self.pick(&QUEUES[..]);
        let exchange = self.pick(&EXCHANGES);
        let routing_key = self.pick(&KEYS);
        let flag = self.one_in(2);
        let delivery_tag = self.below(4) as u64;
        let table = if self.one_in(3) { self.table() } else { FieldTable::new() };
        let arguments = table.view();
        let ticket = 0;
        let no_wait = false;
        let consumer_tag = queue;
        match self.below(32) {
            0 => self.declare_queue(queue, channel, out),
            1 => {
                let kind = self.pick(&KINDS);
                ExchangeDeclare { exchange: b"x", kind, auto_delete: flag, arguments, ..Default::default() }
                    .write(channel, out);
            }
            2 | 3 => QueueBind { ticket, queue, exchange, routing_key, no_wait, arguments }.write(channel, out),
            4 => QueueUnbind { ticket, queue, exchange, routing_key, arguments }.write(channel, out),
            5 => ExchangeBind { ticket, destination: b"x", source: exchange, routing_key, no_wait, arguments }
                .write(channel, out),
            6 if flag => QueuePurge { ticket, queue, no_wait }.write(channel, out),
            6 => QueueDelete { queue, ..Default::default() }.write(channel, out),
            7 => BasicQos { prefetch_size: 0, prefetch_count: delivery_tag as u16, global: flag }.write(channel, out),
            8 | 9 => {
                BasicConsume { queue, consumer_tag: if flag { queue } else { b"" }, arguments, ..Default::default() }
                    .write(channel, out)
            }
            10 => BasicCancel { consumer_tag, no_wait }.write(channel, out),
            11 | 12 => BasicGet { ticket, queue, no_ack: flag }.write(channel, out),
            13 => BasicAck { delivery_tag, multiple: flag }.write(channel, out),
            14 => BasicNack { delivery_tag: 0, multiple: true, requeue: flag }.write(channel, out),
            15 => BasicRecover { requeue: true }.write(channel, out),
            16 if flag => ConfirmSelect { no_wait }.write(channel, out),
            16 => TxSelect {}.write(channel, out),
            17 if flag => TxCommit {}.write(channel, out),
            17 => TxRollback {}.write(channel, out),
            // This reopens the channel whether or not the broker had closed it.
            18..=21 => {
                ChannelClose::default().write(channel, out);
                ChannelCloseOk {}.write(channel, out);
                ChannelOpen::default().write(channel, out);
            }
            22 if self.one_in(8) => ConnectionClose::default().write(0, out),
            22 => out.extend_from_slice(HEARTBEAT),
            _ => {
                BasicPublish { ticket, exchange, routing_key, mandatory: flag, immediate: false }.write(channel, out);
                let properties = self.properties();
                let size = [0, 1, 10, 5000][self.below(4)];
                frame::write_content(out, channel, &properties, &vec![b'.'; size], FRAME_MAX);
            }
        }
    }
}
