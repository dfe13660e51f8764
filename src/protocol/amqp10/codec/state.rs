//! The state of a delivery, as a client gives it.

use super::fields::{Result, or_default, required};
use crate::message::amqp10::{AmqpDecodeError, AmqpMap, AmqpValue, Descriptor};

#[derive(Clone, Copy, Debug)]
pub enum DeliveryOutcome<'a> {
    Accepted,
    Rejected { description: &'a str },
    Released,
    Modified { has_failed: bool, is_undeliverable: bool, annotations: AmqpMap<'a> },
}

impl<'a> DeliveryOutcome<'a> {
    /// `None` for a state that is not final.
    #[inline]
    fn read(state: AmqpValue<'a>) -> Result<Option<Self>> {
        Ok(Some(match state.as_described() {
            Some((Descriptor::Accepted, _)) => Self::Accepted,
            Some((Descriptor::Released, _)) => Self::Released,
            Some((Descriptor::Rejected, AmqpValue::List(list))) => {
                let [_, description] = match list.fields::<1>()[0].as_described() {
                    Some((Descriptor::Error, AmqpValue::List(error))) => error.fields(),
                    _ => Default::default(),
                };
                Self::Rejected { description: description.as_str().unwrap_or_default() }
            }
            Some((Descriptor::Modified, AmqpValue::List(list))) => {
                let [failed, undeliverable, annotations] = list.fields();
                Self::Modified {
                    has_failed: or_default(failed, "delivery-failed")?,
                    is_undeliverable: or_default(undeliverable, "undeliverable-here")?,
                    annotations: or_default(annotations, "message-annotations")?,
                }
            }
            Some((Descriptor::Received, _)) => return Ok(None),
            _ if state.is_null() => return Ok(None),
            _ => return Err(AmqpDecodeError::Field("state")),
        }))
    }

    pub fn descriptor(self) -> Descriptor {
        match self {
            Self::Accepted => Descriptor::Accepted,
            Self::Rejected { .. } => Descriptor::Rejected,
            Self::Released => Descriptor::Released,
            Self::Modified { .. } => Descriptor::Modified,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StateField<'a> {
    pub transaction: Option<&'a [u8]>,
    pub outcome: Option<DeliveryOutcome<'a>>,
}

impl<'a> StateField<'a> {
    #[inline(always)]
    pub(super) fn read(state: AmqpValue<'a>) -> Result<Self> {
        if state.is_null() { Ok(Self { transaction: None, outcome: None }) } else { Self::read_given(state) }
    }

    fn read_given(state: AmqpValue<'a>) -> Result<Self> {
        if let Some((Descriptor::TransactionalState, AmqpValue::List(list))) = state.as_described() {
            let [id, outcome] = list.fields();
            return Ok(Self { transaction: Some(required(id, "txn-id")?), outcome: DeliveryOutcome::read(outcome)? });
        }
        Ok(Self { transaction: None, outcome: DeliveryOutcome::read(state)? })
    }
}
