//! The broker's `attach`.

use super::{AttachPlan, PlannedEnd};
use crate::arguments::QueueType;
use crate::message::amqp10::{AmqpValue, AmqpWriter, Descriptor};
use crate::protocol::amqp10::codec::{AttachFields, LinkRole, SenderSettleMode, Terminus, write_detach, write_frame};
use crate::protocol::amqp10::error::AmqpError;
use crate::protocol::amqp10::incoming::IncomingNode;

const OUTCOMES: [&str; 4] = ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
const TRANSACTION_CAPABILITIES: [&str; 3] =
    ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];
const STREAM_CAPABILITIES: [&str; 2] = ["AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"];
/// The broker settles what it receives at once.
const SETTLES_FIRST: u8 = 0;
/// The durability of a terminus that keeps its unsettled state.
const FULLY_DURABLE: u32 = 2;

/// Writes the fields up to the settle modes.
fn write_start(fields: &mut AmqpWriter<'_>, attach: &AttachFields<'_>, sender_mode: SenderSettleMode) {
    let is_receiver = attach.role == LinkRole::Sender;
    let receiver_mode = if is_receiver { SETTLES_FIRST } else { attach.receiver_settle_mode };
    fields.string(attach.name).uint(attach.handle).bool(is_receiver);
    fields.value(AmqpValue::Ubyte(sender_mode as u8)).value(AmqpValue::Ubyte(receiver_mode));
}

/// A link is refused by attaching it without the broker's terminus, and detaching it.
pub(super) fn write_refusal(channel: u16, attach: &AttachFields<'_>, error: &AmqpError, out: &mut Vec<u8>) {
    write_frame(out, channel, Descriptor::Attach, |fields| {
        write_start(fields, attach, attach.sender_settle_mode);
        match attach.role {
            LinkRole::Sender => fields.value(attach.source),
            LinkRole::Receiver => fields.null().value(attach.target).null().null().uint(0),
        };
    });
    write_detach(out, (channel, attach.handle), true, Some(error));
}

pub(super) fn write_acceptance(
    channel: u16,
    attach: &AttachFields<'_>,
    plan: &AttachPlan,
    max_size: usize,
    out: &mut Vec<u8>,
) {
    write_frame(out, channel, Descriptor::Attach, |fields| {
        if let PlannedEnd::Incoming(node) = &plan.end {
            write_start(fields, attach, attach.sender_settle_mode);
            write_target(fields.value(attach.source), attach, plan, node);
            fields.null().null().null().ulong(max_size as u64).null();
        } else {
            let mode = if plan.sends_settled(attach) { SenderSettleMode::Settled } else { SenderSettleMode::Unsettled };
            write_start(fields, attach, mode);
            write_source(fields, attach, plan);
            fields.value(attach.target).null().null().uint(0);
            fields.optional(Some(attach.max_message_size).filter(|size| *size > 0), AmqpWriter::ulong);
            fields.optional((plan.queue_type == QueueType::Stream).then_some(STREAM_CAPABILITIES), AmqpWriter::symbols);
        }
        if matches!(plan.end, PlannedEnd::ManagementResponses | PlannedEnd::Incoming(IncomingNode::Management(_))) {
            fields.null().value(AmqpValue::Map(attach.properties));
        }
    });
}

fn write_target(out: &mut AmqpWriter<'_>, attach: &AttachFields<'_>, plan: &AttachPlan, node: &IncomingNode) {
    match (node, &plan.chosen) {
        (IncomingNode::Coordinator, _) => out.composite(Descriptor::Coordinator, |fields| {
            fields.symbols(TRANSACTION_CAPABILITIES);
        }),
        (_, Some((address, capability))) => out.composite(Descriptor::Target, |fields| {
            write_dynamic_node(fields, address);
            fields.symbols([capability]);
        }),
        (_, None) => out.value(attach.target),
    };
}

fn write_source(out: &mut AmqpWriter<'_>, attach: &AttachFields<'_>, plan: &AttachPlan) {
    let source = Terminus::read(attach.source, Descriptor::Source).ok().flatten();
    out.composite(Descriptor::Source, |fields| {
        match (&plan.chosen, attach.source.as_described()) {
            (Some((address, _)), Some(_)) => {
                write_dynamic_node(fields, address);
                fields.symbol("move");
            }
            (Some((address, _)), None) => {
                fields.string(address).uint(FULLY_DURABLE).symbol("never").null().null().null().symbol("copy");
            }
            (None, described) => {
                let list = if let Some((_, AmqpValue::List(list))) = described { list } else { Default::default() };
                for field in list.fields::<7>() {
                    fields.value(field);
                }
            }
        }
        let source = source.unwrap_or_default();
        plan.filters.write(source.filters, fields);
        fields.composite(Descriptor::Released, |_| {}).symbols(OUTCOMES);
        match &plan.chosen {
            Some((_, capability)) => fields.symbols([capability]),
            None => fields.value(source.capabilities),
        };
    });
}

/// Writes the fields that a dynamic source and a dynamic target share.
fn write_dynamic_node(fields: &mut AmqpWriter<'_>, address: &str) {
    fields.string(address).uint(0).symbol("link-detach").uint(0).bool(true).map(|properties| {
        properties.symbol("lifetime-policy").composite(Descriptor::DeleteOnClose, |_| {});
        properties.symbol("supported-dist-modes").symbols(["move"]);
    });
}
