//! A minimal client of AMQP 1.0, with one session and one link.

use anyhow::{Context, Result, bail, ensure};

use super::{BrokerRefusal, ClientCodec, ClientNews, ClientOutput, ClientPlan, ClientPurpose};
use crate::message::amqp10::{AmqpReader, AmqpValue, AmqpWriter, Descriptor};

const SASL_HEADER: &[u8] = b"AMQP\x03\x01\x00\x00";
const AMQP_HEADER: &[u8] = b"AMQP\x00\x01\x00\x00";
const FRAME_HEAD: usize = 8;
const MAX_FRAME: u32 = 128 << 10;
/// More than a transfer and the sections before a body take.
const TRANSFER_OVERHEAD: usize = 96;
const SESSION_WINDOW: u32 = 1 << 30;

pub struct Amqp10Client {
    plan: ClientPlan,
    max_frame: usize,
    /// The number of the next transfer frame each way, and the first that the broker's window does not admit.
    next_outgoing: u32,
    next_incoming: u32,
    window_end: u32,
    /// The link's count of deliveries, and the count at which its credit ends.
    deliveries: u32,
    credit_end: u32,
    /// The frames so far of a delivery that has more.
    unfinished: Vec<u8>,
    /// The first and the last delivery that has come since the last acknowledgement.
    unsettled: Option<(u32, u32)>,
    sections: Vec<u8>,
}

fn put_frame(out: &mut Vec<u8>, kind: Descriptor, payload: &[&[u8]], fields: impl FnOnce(&mut AmqpWriter<'_>)) {
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, 0, 2, (kind == Descriptor::SaslInit).into(), 0, 0]);
    AmqpWriter::new(out).composite(kind, fields);
    payload.iter().for_each(|part| out.extend_from_slice(part));
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

fn number(value: AmqpValue<'_>) -> Option<u32> {
    Some(value.as_integer()? as u32)
}

fn fields_of<const N: usize>(value: AmqpValue<'_>) -> Result<[AmqpValue<'_>; N]> {
    let AmqpValue::List(list) = value else { bail!("a composite value is no list") };
    Ok(list.fields())
}

/// Fails if `error` is one.
fn check_error(error: AmqpValue<'_>) -> Result<()> {
    let Some((Descriptor::Error, error)) = error.as_described() else { return Ok(()) };
    let [condition, description] = fields_of(error)?.map(|field| field.as_str().unwrap_or_default());
    bail!(BrokerRefusal(format!("{condition}: {description}")))
}

impl Amqp10Client {
    pub fn new(plan: ClientPlan) -> Self {
        Self {
            plan,
            max_frame: MAX_FRAME as usize,
            next_outgoing: 0,
            next_incoming: 0,
            window_end: 0,
            deliveries: 0,
            credit_end: 0,
            unfinished: Vec::new(),
            unsettled: None,
            sections: Vec::new(),
        }
    }

    fn open(&self, out: &mut Vec<u8>) {
        let ClientPlan { name, vhost, destination, role, qos, .. } = &self.plan;
        out.extend_from_slice(AMQP_HEADER);
        put_frame(out, Descriptor::Open, &[], |open| {
            _ = open.string(name).string(format!("vhost:{vhost}")).uint(MAX_FRAME)
        });
        put_frame(out, Descriptor::Begin, &[], |begin| {
            _ = begin.null().uint(0).uint(SESSION_WINDOW).uint(SESSION_WINDOW)
        });
        if *role == ClientPurpose::Idle {
            return;
        }
        let is_receiver = *role == ClientPurpose::Receiver;
        let address = |is_named: bool| is_named.then(|| format!("/queues/{destination}"));
        put_frame(out, Descriptor::Attach, &[], |attach| {
            attach.string(name).uint(0).bool(is_receiver).value(AmqpValue::Ubyte((*qos == 0).into())).null();
            for (kind, address) in
                [(Descriptor::Source, address(is_receiver)), (Descriptor::Target, address(!is_receiver))]
            {
                attach.composite(kind, |terminus| _ = terminus.optional(address, AmqpWriter::string));
            }
            attach.null().null().optional((!is_receiver).then_some(0), AmqpWriter::uint);
        });
    }

    fn credit(&self) -> u32 {
        if self.plan.prefetch == 0 { u16::MAX } else { self.plan.prefetch }.into()
    }

    fn grant_credit(&mut self, out: &mut Vec<u8>) {
        self.credit_end = self.deliveries.wrapping_add(self.credit());
        put_frame(out, Descriptor::Flow, &[], |flow| {
            flow.uint(self.next_incoming).uint(SESSION_WINDOW).uint(self.next_outgoing).uint(SESSION_WINDOW);
            flow.uint(0).uint(self.deliveries).uint(self.credit());
        });
    }

    fn take_transfer(
        &mut self,
        transfer: AmqpValue<'_>,
        payload: &[u8],
        news: &mut dyn FnMut(ClientNews<'_>),
    ) -> Result<()> {
        let [_, id, _, _, _, more] = fields_of(transfer)?;
        self.next_incoming = self.next_incoming.wrapping_add(1);
        if let Some(id) = number(id).filter(|_| self.plan.qos > 0) {
            self.unsettled = Some((self.unsettled.map_or(id, |(first, _)| first), id));
        }
        let has_more = matches!(more, AmqpValue::Bool(true));
        if has_more || !self.unfinished.is_empty() {
            self.unfinished.extend_from_slice(payload);
        }
        if has_more {
            return Ok(());
        }
        let mut sections = AmqpReader::new(if self.unfinished.is_empty() { payload } else { &self.unfinished });
        let mut redelivered = true;
        loop {
            match (sections.descriptor().context("a message has no data")?, sections.value()?) {
                (Descriptor::Header, header) => {
                    redelivered = !matches!(fields_of(header)?, [_, _, _, AmqpValue::Bool(true)])
                }
                (Descriptor::Data, AmqpValue::Binary(body)) => break news(ClientNews::Delivery { body, redelivered }),
                _ => {}
            }
        }
        self.unfinished.clear();
        self.deliveries = self.deliveries.wrapping_add(1);
        Ok(())
    }

    fn handle(&mut self, frame: &[u8], out: &mut Vec<u8>, news: &mut dyn FnMut(ClientNews<'_>)) -> Result<()> {
        let mut reader = AmqpReader::new(frame);
        let (kind, fields) = (reader.descriptor().context("a frame has no performative")?, reader.value()?);
        match kind {
            Descriptor::Transfer => self.take_transfer(fields, reader.rest(), news)?,
            Descriptor::Disposition => {
                let [_, first, last, _, state] = fields_of(fields)?;
                let count = number(last).zip(number(first)).map_or(0, |(last, first)| last.wrapping_sub(first));
                let is_accepted = matches!(state.as_described(), Some((Descriptor::Accepted, _)));
                news(ClientNews::Answered { count: u64::from(count) + 1, is_accepted });
            }
            Descriptor::Flow => {
                let [next, window, _, _, _, count, credit] = fields_of(fields)?.map(number);
                self.window_end = next.unwrap_or(0).wrapping_add(window.unwrap_or(0));
                if let Some(credit) = credit.filter(|_| self.plan.role == ClientPurpose::Sender) {
                    self.credit_end = count.unwrap_or(0).wrapping_add(credit);
                    news(ClientNews::Ready);
                }
            }
            Descriptor::SaslMechanisms => put_frame(out, Descriptor::SaslInit, &[], |init| {
                init.symbol("PLAIN").binary(format!("\0{}\0{}", self.plan.user, self.plan.password).as_bytes());
            }),
            Descriptor::SaslOutcome => {
                ensure!(fields_of(fields)?.map(number) == [Some(0)], BrokerRefusal("the login is refused".into()));
                self.open(out);
            }
            Descriptor::Open => {
                let [_, _, max_frame] = fields_of(fields)?.map(number);
                self.max_frame = max_frame.map_or(MAX_FRAME, |size| size.min(MAX_FRAME)) as usize;
            }
            Descriptor::Begin => {
                let [_, next, window] = fields_of(fields)?.map(|field| number(field).unwrap_or(0));
                self.next_incoming = next;
                self.window_end = window;
                if self.plan.role == ClientPurpose::Idle {
                    news(ClientNews::Ready);
                }
            }
            Descriptor::Attach if self.plan.role == ClientPurpose::Receiver => {
                let [.., source, _, _, _, first_count] = fields_of::<10>(fields)?;
                if !source.is_null() {
                    self.deliveries = number(first_count).unwrap_or(0);
                    self.grant_credit(out);
                    news(ClientNews::Ready);
                }
            }
            Descriptor::Detach => check_error(fields_of::<3>(fields)?[2])?,
            Descriptor::End => check_error(fields_of::<1>(fields)?[0])?,
            Descriptor::Close => {
                check_error(fields_of::<1>(fields)?[0])?;
                news(ClientNews::Closed);
            }
            _ => {}
        }
        Ok(())
    }

    fn frames_for(&self, size: usize) -> u32 {
        size.div_ceil(self.max_frame - TRANSFER_OVERHEAD).max(1) as u32
    }
}

impl ClientCodec for Amqp10Client {
    fn greet(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(SASL_HEADER);
    }

    fn receive(
        &mut self,
        input: &mut &[u8],
        out: &mut ClientOutput,
        news: &mut dyn FnMut(ClientNews<'_>),
    ) -> Result<()> {
        while let Some(&head) = input.first_chunk::<FRAME_HEAD>() {
            let is_header = head == SASL_HEADER || head == AMQP_HEADER;
            let size =
                if is_header { FRAME_HEAD } else { u32::from_be_bytes([head[0], head[1], head[2], head[3]]) as usize };
            ensure!((FRAME_HEAD..=MAX_FRAME as usize).contains(&size), "the broker does not speak AMQP 1.0");
            let Some(frame) = input.split_off(..size) else { break };
            if size > FRAME_HEAD {
                self.handle(&frame[FRAME_HEAD..], &mut out.frames, news)?;
            }
        }
        if let Some((first, last)) = self.unsettled.take_if(|_| self.unfinished.is_empty()) {
            put_frame(&mut out.acks, Descriptor::Disposition, &[], |disposition| {
                disposition.bool(true).uint(first).uint(last).bool(true).composite(Descriptor::Accepted, |_| {});
            });
        }
        let is_receiving = self.plan.role == ClientPurpose::Receiver && self.credit_end != 0;
        if is_receiving && self.credit_end.wrapping_sub(self.deliveries) <= self.credit() / 2 {
            self.grant_credit(if self.plan.qos > 0 { &mut out.acks } else { &mut out.frames });
        }
        Ok(())
    }

    fn room(&self, size: usize) -> u64 {
        let left = |end: u32, next: u32| (end.wrapping_sub(next) as i32).max(0) as u32;
        left(self.credit_end, self.deliveries)
            .min(left(self.window_end, self.next_outgoing) / self.frames_for(size))
            .into()
    }

    fn send(&mut self, body: &[u8], out: &mut Vec<u8>) {
        self.sections.clear();
        let mut sections = AmqpWriter::new(&mut self.sections);
        sections.composite(Descriptor::Header, |header| _ = header.bool(self.plan.is_persistent));
        sections.described(Descriptor::Data).binary_start(body.len());
        let (id, frames) = (self.deliveries, self.frames_for(body.len()));
        let mut parts = body.chunks(self.max_frame - TRANSFER_OVERHEAD);
        for frame in 1..=frames {
            let start = if frame == 1 { &self.sections[..] } else { &[] };
            put_frame(out, Descriptor::Transfer, &[start, parts.next().unwrap_or_default()], |transfer| {
                transfer
                    .uint(0)
                    .uint(id)
                    .binary(&id.to_be_bytes())
                    .uint(0)
                    .bool(self.plan.qos == 0)
                    .bool(frame < frames);
            });
        }
        self.deliveries = id.wrapping_add(1);
        self.next_outgoing = self.next_outgoing.wrapping_add(frames);
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        put_frame(out, Descriptor::Close, &[], |_| {});
    }
}
