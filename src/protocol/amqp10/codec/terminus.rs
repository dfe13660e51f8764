//! The source or the target of a link.

use super::fields::{Result, optional, or_default};
use super::has_symbol;
use crate::message::amqp10::{AmqpDecodeError, AmqpMap, AmqpValue, Descriptor};

#[derive(Clone, Copy, Debug, Default)]
pub struct Terminus<'a> {
    pub address: Option<&'a str>,
    /// 0 is none, 1 its configuration, and 2 its unsettled state too.
    pub durability: u32,
    pub expiry_policy: Option<&'a str>,
    pub is_dynamic: bool,
    pub capabilities: AmqpValue<'a>,
    /// These two are a source's alone.
    pub distribution_mode: Option<&'a str>,
    pub filters: AmqpMap<'a>,
}

impl<'a> Terminus<'a> {
    /// `kind` is that of a source or of a target. `None` if the field is null.
    pub fn read(field: AmqpValue<'a>, kind: Descriptor) -> Result<Option<Self>> {
        let list = match field.as_described() {
            Some((found, AmqpValue::List(list))) if found == kind => list,
            _ if field.is_null() => return Ok(None),
            _ => return Err(AmqpDecodeError::Field(if kind == Descriptor::Source { "source" } else { "target" })),
        };
        let [address, durability, expiry_policy, _, dynamic, _, seventh, filters, _, _, capabilities] = list.fields();
        let shared = Self {
            address: optional(address, "address")?,
            durability: or_default(durability, "durable")?,
            expiry_policy: optional(expiry_policy, "expiry-policy")?,
            is_dynamic: or_default(dynamic, "dynamic")?,
            ..Self::default()
        };
        Ok(Some(if kind == Descriptor::Source {
            let distribution_mode = optional(seventh, "distribution-mode")?;
            Self { distribution_mode, filters: or_default(filters, "filter")?, capabilities, ..shared }
        } else {
            Self { capabilities: seventh, ..shared }
        }))
    }

    pub fn has(&self, capability: &str) -> bool {
        has_symbol(self.capabilities, capability)
    }
}
