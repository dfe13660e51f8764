//! Every AMQP 0-9-1 method, from one table. Each has a struct that borrows its strings and writes
//! itself as a frame; [`Method`] is any of them, decoded.

use super::frame::{self, FrameKind};
use crate::message::Table;
use crate::wire::{Malformed, Reader, put_long, put_short};

/// Consecutive bit fields share a byte, lowest bit first. No method has more than eight in a row.
#[derive(Default)]
struct Bits {
    used: u8,
    byte: u8,
}

impl Bits {
    #[inline(always)]
    fn read(&mut self, reader: &mut Reader<'_>) -> Result<bool, Malformed> {
        if self.used == 0 {
            self.byte = reader.u8()?;
        }
        self.used += 1;
        Ok(self.byte >> (self.used - 1) & 1 == 1)
    }

    #[inline(always)]
    fn write(&mut self, out: &mut Vec<u8>, bit: bool) {
        if self.used == 0 {
            out.push(0);
        }
        let last = out.len() - 1;
        out[last] |= u8::from(bit) << self.used;
        self.used += 1;
    }
}

macro_rules! field {
    (type bit) => { bool };
    (type short) => { &'a [u8] };
    (type long) => { &'a [u8] };
    (type table) => { Table<'a> };
    (type $integer:ident) => { $integer };

    (read bit, $reader:ident, $bits:ident) => { $bits.read($reader)? };
    (read table, $reader:ident, $bits:ident) => { Table::parse($reader.long()?)? };
    (read $kind:ident, $reader:ident, $bits:ident) => { $reader.$kind()? };

    (write bit, $out:ident, $bits:ident, $value:expr) => { $bits.write($out, $value) };
    (write short, $out:ident, $bits:ident, $value:expr) => { put_short($out, $value) };
    (write long, $out:ident, $bits:ident, $value:expr) => { put_long($out, $value) };
    (write table, $out:ident, $bits:ident, $value:expr) => { put_long($out, $value.as_bytes()) };
    (write $integer:ident, $out:ident, $bits:ident, $value:expr) => { $out.extend_from_slice(&$value.to_be_bytes()) };
}

macro_rules! methods {
    ($(($class:literal, $id:literal) $name:ident $(<$life:lifetime>)? { $($field:ident: $kind:ident),* })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default, PartialEq)]
            pub struct $name $(<$life>)? { $(pub $field: field!(type $kind)),* }

            #[allow(unused_variables, unused_mut, reason = "some methods have no fields, and many no bits")]
            impl $(<$life>)? $name $(<$life>)? {
                /// The class and method numbers.
                pub const ID: (u16, u16) = ($class, $id);

                #[inline(always)]
                fn read(reader: &mut Reader<$($life)?>) -> Result<Self, Malformed> {
                    let mut bits = Bits::default();
                    Ok(Self { $($field: field!(read $kind, reader, bits)),* })
                }

                /// Decodes the payload of a method frame that is known to hold this method.
                #[inline(always)]
                #[allow(dead_code, reason = "only the methods of the hot path are decoded by name")]
                pub fn parse(payload: &$($life)? [u8]) -> Result<Self, Malformed> {
                    let reader = &mut Reader::new(payload);
                    reader.u32()?;
                    let method = Self::read(reader)?;
                    reader.finish().map(|()| method)
                }

                /// Appends the method as a whole frame.
                #[inline(always)]
                pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
                    let start = out.len();
                    let mut bits = Bits::default();
                    frame::write_head(out, FrameKind::Method, channel, 0);
                    out.extend_from_slice(&[0, $class, 0, $id]);
                    $(field!(write $kind, out, bits, self.$field);)*
                    let size = (out.len() - start - frame::HEAD_SIZE) as u32;
                    out[start + 3..start + frame::HEAD_SIZE].copy_from_slice(&size.to_be_bytes());
                    out.push(frame::END);
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method<'a> { $($name($name $(<$life>)?)),* }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            #[inline]
            pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
                let reader = &mut Reader::new(payload);
                let method = match (reader.u16()?, reader.u16()?) {
                    $($name::ID => Self::$name($name::read(reader)?),)*
                    (class, id) => return Err(Malformed::UnknownMethod(class, id)),
                };
                reader.finish().map(|()| method)
            }

            /// Appends the method as a whole frame.
            pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
                match self { $(Self::$name(method) => method.write(channel, out)),* }
            }
        }
    };
}

/// The class and method numbers at the start of a method frame's payload, or zeros.
#[inline]
pub fn id_of(payload: &[u8]) -> (u16, u16) {
    let mut reader = Reader::new(payload);
    (reader.u16().unwrap_or(0), reader.u16().unwrap_or(0))
}

methods! {
    (10, 10) ConnectionStart<'a> {
        version_major: u8, version_minor: u8, properties: table, mechanisms: long, locales: long
    }
    (10, 11) ConnectionStartOk<'a> { properties: table, mechanism: short, response: long, locale: short }
    (10, 20) ConnectionSecure<'a> { challenge: long }
    (10, 21) ConnectionSecureOk<'a> { response: long }
    (10, 30) ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 }
    (10, 31) ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
    (10, 40) ConnectionOpen<'a> { vhost: short, reserved: short, insist: bit }
    (10, 41) ConnectionOpenOk<'a> { reserved: short }
    (10, 50) ConnectionClose<'a> { code: u16, text: short, class: u16, method: u16 }
    (10, 51) ConnectionCloseOk {}
    (10, 60) ConnectionBlocked<'a> { reason: short }
    (10, 61) ConnectionUnblocked {}
    (10, 70) ConnectionUpdateSecret<'a> { secret: long, reason: short }
    (10, 71) ConnectionUpdateSecretOk {}
    (20, 10) ChannelOpen<'a> { reserved: short }
    (20, 11) ChannelOpenOk<'a> { reserved: long }
    (20, 20) ChannelFlow { active: bit }
    (20, 21) ChannelFlowOk { active: bit }
    (20, 40) ChannelClose<'a> { code: u16, text: short, class: u16, method: u16 }
    (20, 41) ChannelCloseOk {}
    (30, 10) AccessRequest<'a> { realm: short, flags: u8 }
    (30, 11) AccessRequestOk { ticket: u16 }
    (40, 10) ExchangeDeclare<'a> {
        ticket: u16, exchange: short, kind: short, passive: bit, durable: bit, auto_delete: bit, internal: bit, no_wait: bit, arguments: table
    }
    (40, 11) ExchangeDeclareOk {}
    (40, 20) ExchangeDelete<'a> { ticket: u16, exchange: short, if_unused: bit, no_wait: bit }
    (40, 21) ExchangeDeleteOk {}
    (40, 30) ExchangeBind<'a> {
        ticket: u16, destination: short, source: short, routing_key: short, no_wait: bit, arguments: table
    }
    (40, 31) ExchangeBindOk {}
    (40, 40) ExchangeUnbind<'a> {
        ticket: u16, destination: short, source: short, routing_key: short, no_wait: bit, arguments: table
    }
    (40, 51) ExchangeUnbindOk {}
    (50, 10) QueueDeclare<'a> {
        ticket: u16, queue: short, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, no_wait: bit, arguments: table
    }
    (50, 11) QueueDeclareOk<'a> { queue: short, message_count: u32, consumer_count: u32 }
    (50, 20) QueueBind<'a> {
        ticket: u16, queue: short, exchange: short, routing_key: short, no_wait: bit, arguments: table
    }
    (50, 21) QueueBindOk {}
    (50, 30) QueuePurge<'a> { ticket: u16, queue: short, no_wait: bit }
    (50, 31) QueuePurgeOk { message_count: u32 }
    (50, 40) QueueDelete<'a> { ticket: u16, queue: short, if_unused: bit, if_empty: bit, no_wait: bit }
    (50, 41) QueueDeleteOk { message_count: u32 }
    (50, 50) QueueUnbind<'a> { ticket: u16, queue: short, exchange: short, routing_key: short, arguments: table }
    (50, 51) QueueUnbindOk {}
    (60, 10) BasicQos { prefetch_size: u32, prefetch_count: u16, global: bit }
    (60, 11) BasicQosOk {}
    (60, 20) BasicConsume<'a> {
        ticket: u16, queue: short, consumer_tag: short, no_local: bit, no_ack: bit, exclusive: bit, no_wait: bit, arguments: table
    }
    (60, 21) BasicConsumeOk<'a> { consumer_tag: short }
    (60, 30) BasicCancel<'a> { consumer_tag: short, no_wait: bit }
    (60, 31) BasicCancelOk<'a> { consumer_tag: short }
    (60, 40) BasicPublish<'a> { ticket: u16, exchange: short, routing_key: short, mandatory: bit, immediate: bit }
    (60, 50) BasicReturn<'a> { code: u16, text: short, exchange: short, routing_key: short }
    (60, 60) BasicDeliver<'a> {
        consumer_tag: short, delivery_tag: u64, redelivered: bit, exchange: short, routing_key: short
    }
    (60, 70) BasicGet<'a> { ticket: u16, queue: short, no_ack: bit }
    (60, 71) BasicGetOk<'a> {
        delivery_tag: u64, redelivered: bit, exchange: short, routing_key: short, message_count: u32
    }
    (60, 72) BasicGetEmpty<'a> { reserved: short }
    (60, 80) BasicAck { delivery_tag: u64, multiple: bit }
    (60, 90) BasicReject { delivery_tag: u64, requeue: bit }
    (60, 100) BasicRecoverAsync { requeue: bit }
    (60, 110) BasicRecover { requeue: bit }
    (60, 111) BasicRecoverOk {}
    (60, 120) BasicNack { delivery_tag: u64, multiple: bit, requeue: bit }
    (85, 10) ConfirmSelect { no_wait: bit }
    (85, 11) ConfirmSelectOk {}
    (90, 10) TxSelect {}
    (90, 11) TxSelectOk {}
    (90, 20) TxCommit {}
    (90, 21) TxCommitOk {}
    (90, 30) TxRollback {}
    (90, 31) TxRollbackOk {}
}
