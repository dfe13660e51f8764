//! The performatives that a client sends, with the fields that the broker reads.

use super::StateField;
use super::fields::{Result, optional, or_default, required};
use crate::message::amqp10::{AmqpDecodeError, AmqpList, AmqpMap, AmqpReader, AmqpValue, Descriptor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRole {
    Sender,
    Receiver,
}

impl LinkRole {
    fn read(value: AmqpValue<'_>) -> Result<Self> {
        Ok(if required(value, "role")? { Self::Receiver } else { Self::Sender })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderSettleMode {
    Unsettled,
    Settled,
    Mixed,
}

#[derive(Clone, Copy, Debug)]
pub enum Performative<'a> {
    SaslInit { mechanism: &'a str, response: Option<&'a [u8]> },
    SaslResponse(&'a [u8]),
    Open(OpenFields<'a>),
    Begin(BeginFields),
    Attach(AttachFields<'a>),
    Flow(FlowFields),
    Transfer(TransferFields<'a>),
    Disposition(DispositionFields<'a>),
    Detach { handle: u32, is_closed: bool },
    End,
    Close,
}

impl<'a> Performative<'a> {
    #[inline]
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        const UNKNOWN: AmqpDecodeError = AmqpDecodeError::Field("performative");
        let mut reader = AmqpReader::new(body);
        let kind = reader.descriptor().ok_or(UNKNOWN)?;
        let value @ AmqpValue::List(list) = reader.value()? else { return Err(UNKNOWN) };
        value.check()?;
        Ok(match kind {
            Descriptor::Transfer => Self::Transfer(TransferFields::read(list, reader.rest())?),
            Descriptor::Disposition => Self::Disposition(DispositionFields::read(list)?),
            Descriptor::Flow => Self::Flow(FlowFields::read(list)?),
            Descriptor::Attach => Self::Attach(AttachFields::read(list)?),
            Descriptor::Begin => Self::Begin(BeginFields::read(list)?),
            Descriptor::Open => Self::Open(OpenFields::read(list)?),
            Descriptor::Detach => {
                let [handle, closed] = list.fields();
                Self::Detach { handle: required(handle, "handle")?, is_closed: or_default(closed, "closed")? }
            }
            Descriptor::End => Self::End,
            Descriptor::Close => Self::Close,
            Descriptor::SaslInit => {
                let [mechanism, response] = list.fields();
                let response = optional(response, "initial-response")?;
                Self::SaslInit { mechanism: required(mechanism, "mechanism")?, response }
            }
            Descriptor::SaslResponse => Self::SaslResponse(required(list.fields::<1>()[0], "response")?),
            _ => return Err(UNKNOWN),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct OpenFields<'a> {
    pub container_id: &'a str,
    pub hostname: &'a str,
    pub max_frame_size: u32,
    pub channel_max: u16,
    /// Milliseconds; 0 for none.
    pub idle_timeout: u32,
    pub desired_capabilities: AmqpValue<'a>,
    pub properties: AmqpMap<'a>,
}

impl<'a> OpenFields<'a> {
    fn read(list: AmqpList<'a>) -> Result<Self> {
        let [container_id, hostname, max_frame_size, channel_max, idle_timeout, .., desired_capabilities, properties] =
            list.fields::<10>();
        Ok(Self {
            container_id: or_default(container_id, "container-id")?,
            hostname: or_default(hostname, "hostname")?,
            max_frame_size: optional(max_frame_size, "max-frame-size")?.unwrap_or(u32::MAX),
            channel_max: optional(channel_max, "channel-max")?.unwrap_or(u16::MAX),
            idle_timeout: or_default(idle_timeout, "idle-time-out")?,
            desired_capabilities,
            properties: or_default(properties, "properties")?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct BeginFields {
    pub remote_channel: Option<u16>,
    pub next_outgoing_id: u32,
    pub incoming_window: u32,
    pub handle_max: u32,
}

impl BeginFields {
    fn read(list: AmqpList<'_>) -> Result<Self> {
        let [remote_channel, next_outgoing_id, incoming_window, _, handle_max] = list.fields();
        Ok(Self {
            remote_channel: optional(remote_channel, "remote-channel")?,
            next_outgoing_id: required(next_outgoing_id, "next-outgoing-id")?,
            incoming_window: required(incoming_window, "incoming-window")?,
            handle_max: optional(handle_max, "handle-max")?.unwrap_or(u32::MAX),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct AttachFields<'a> {
    pub name: &'a str,
    pub handle: u32,
    /// The client's.
    pub role: LinkRole,
    pub sender_settle_mode: SenderSettleMode,
    pub receiver_settle_mode: u8,
    pub source: AmqpValue<'a>,
    pub target: AmqpValue<'a>,
    /// It names deliveries that an earlier link has left unsettled.
    pub resumes_deliveries: bool,
    pub initial_delivery_count: u32,
    /// 0 for no limit.
    pub max_message_size: u64,
    pub desired_capabilities: AmqpValue<'a>,
    pub properties: AmqpMap<'a>,
}

impl<'a> AttachFields<'a> {
    fn read(list: AmqpList<'a>) -> Result<Self> {
        let [name, handle, role, sender_mode, receiver_mode, source, target, rest @ ..] = list.fields::<14>();
        let [unsettled, incomplete, delivery_count, max_message_size, _, desired_capabilities, properties] = rest;
        Ok(Self {
            name: required(name, "name")?,
            handle: required(handle, "handle")?,
            role: LinkRole::read(role)?,
            sender_settle_mode: match optional::<u8>(sender_mode, "snd-settle-mode")? {
                Some(0) => SenderSettleMode::Unsettled,
                Some(1) => SenderSettleMode::Settled,
                Some(2) | None => SenderSettleMode::Mixed,
                Some(_) => return Err(AmqpDecodeError::Field("snd-settle-mode")),
            },
            receiver_settle_mode: or_default(receiver_mode, "rcv-settle-mode")?,
            source,
            target,
            resumes_deliveries: !or_default::<AmqpMap<'_>>(unsettled, "unsettled")?.is_empty()
                || or_default(incomplete, "incomplete-unsettled")?,
            initial_delivery_count: or_default(delivery_count, "initial-delivery-count")?,
            max_message_size: or_default(max_message_size, "max-message-size")?,
            desired_capabilities,
            properties: or_default(properties, "properties")?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FlowFields {
    /// If the client leaves it out, it is the broker's first id, which is 0.
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub handle: Option<u32>,
    pub delivery_count: Option<u32>,
    pub link_credit: Option<u32>,
    pub drain: bool,
    pub echo: bool,
}

impl FlowFields {
    #[inline]
    fn read(list: AmqpList<'_>) -> Result<Self> {
        let [next_incoming_id, incoming_window, _, _, handle, delivery_count, link_credit, _, drain, echo] =
            list.fields();
        Ok(Self {
            next_incoming_id: or_default(next_incoming_id, "next-incoming-id")?,
            incoming_window: required(incoming_window, "incoming-window")?,
            handle: optional(handle, "handle")?,
            delivery_count: optional(delivery_count, "delivery-count")?,
            link_credit: optional(link_credit, "link-credit")?,
            drain: or_default(drain, "drain")?,
            echo: or_default(echo, "echo")?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TransferFields<'a> {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub tag: &'a [u8],
    pub is_settled: bool,
    pub has_more: bool,
    pub transaction: Option<&'a [u8]>,
    pub is_aborted: bool,
    pub payload: &'a [u8],
}

impl<'a> TransferFields<'a> {
    #[inline(always)]
    fn read(list: AmqpList<'a>, payload: &'a [u8]) -> Result<Self> {
        let [handle, delivery_id, tag, _, settled, more, _, state, _, aborted] = list.fields();
        Ok(Self {
            handle: required(handle, "handle")?,
            delivery_id: optional(delivery_id, "delivery-id")?,
            tag: or_default(tag, "delivery-tag")?,
            is_settled: or_default(settled, "settled")?,
            has_more: or_default(more, "more")?,
            transaction: StateField::read(state)?.transaction,
            is_aborted: or_default(aborted, "aborted")?,
            payload,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DispositionFields<'a> {
    /// The client's.
    pub role: LinkRole,
    pub first: u32,
    pub last: u32,
    pub is_settled: bool,
    pub state: StateField<'a>,
}

impl<'a> DispositionFields<'a> {
    #[inline]
    fn read(list: AmqpList<'a>) -> Result<Self> {
        let [role, first, last, settled, state] = list.fields();
        let first = required(first, "first")?;
        Ok(Self {
            role: LinkRole::read(role)?,
            first,
            last: optional(last, "last")?.unwrap_or(first),
            is_settled: or_default(settled, "settled")?,
            state: StateField::read(state)?,
        })
    }
}
