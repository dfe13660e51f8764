//! The sections of a message from its body on. What a body holds is never read, unless it is for the broker itself.

use std::borrow::Cow;

use crate::message::amqp10::{AmqpDecodeError, AmqpReader, AmqpValue, Descriptor, Sections};
use crate::wire::Reader;

type Result<T> = std::result::Result<T, AmqpDecodeError>;

/// A body as it is stored.
pub(super) struct SplitBody<'a> {
    pub content: Cow<'a, [u8]>,
    /// What the native section keeps: the start of each `data` section, and the footer.
    pub starts: Cow<'a, [u8]>,
    pub footer: &'a [u8],
    /// The content is sections, and not data.
    pub is_encoded: bool,
}

impl<'a> SplitBody<'a> {
    #[inline]
    pub fn of(sections: &'a [u8]) -> Result<Self> {
        let mut body = Self { content: Cow::default(), starts: Cow::default(), footer: &[], is_encoded: false };
        let mut reader = AmqpReader::new(sections);
        while let section @ [_, ..] = reader.rest() {
            let kind = reader.descriptor().ok_or(AmqpDecodeError::Section)?;
            match (kind, reader.value()?) {
                (Descriptor::Data, AmqpValue::Binary(data)) if !body.is_encoded => {
                    append(&mut body.starts, &section[..section.len() - reader.rest().len() - data.len()]);
                    append(&mut body.content, data);
                }
                (Descriptor::Value | Descriptor::Sequence, _) if body.starts.is_empty() => {
                    body.content = sections.into();
                    body.is_encoded = true;
                }
                (Descriptor::Footer, AmqpValue::Map(_) | AmqpValue::Null) if reader.rest().is_empty() => {
                    if !body.is_encoded {
                        body.footer = section;
                    }
                }
                _ => return Err(AmqpDecodeError::Section),
            }
        }
        Ok(body)
    }

    #[inline]
    pub fn is_missing(&self) -> bool {
        !self.is_encoded && self.starts.is_empty()
    }
}

#[inline]
fn append<'a>(joined: &mut Cow<'a, [u8]>, part: &'a [u8]) {
    if joined.is_empty() { *joined = part.into() } else { joined.to_mut().extend_from_slice(part) }
}

/// Undoes [`SplitBody::of`]: `kept` is the starts and the footer. It writes all but the last content and the footer,
/// which it returns, so that the usual body is not copied.
#[inline]
pub(super) fn join_body<'a>(mut kept: &'a [u8], mut content: &'a [u8], out: &mut Vec<u8>) -> [&'a [u8]; 2] {
    let mut previous_length = 0;
    while let Some((length, rest)) = read_data_start(kept) {
        out.extend_from_slice(content.split_off(..previous_length).unwrap_or_default());
        out.extend_from_slice(&kept[..kept.len() - rest.len()]);
        previous_length = length;
        kept = rest;
    }
    [content, kept]
}

#[inline]
fn read_data_start(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let mut section = AmqpReader::new(bytes);
    section.descriptor().filter(|kind| *kind == Descriptor::Data)?;
    let mut binary = Reader::new(section.rest());
    let length = if binary.u8().ok()? == 0xa0 { binary.u8().ok()?.into() } else { binary.u32().ok()? };
    Some((length as usize, binary.rest()))
}

/// The properties and the `amqp-value` of a request to the broker, checked. RabbitMQ's Python client sends an empty
/// body before the properties, so the sections may come in any order.
pub fn read_request(payload: &[u8]) -> Result<(Sections<'_>, AmqpValue<'_>)> {
    let (mut sections, mut body) = (Sections::default(), AmqpValue::Null);
    let mut reader = AmqpReader::new(payload);
    while !reader.rest().is_empty() {
        match (reader.descriptor().ok_or(AmqpDecodeError::Section)?, reader.value()?) {
            (Descriptor::Properties, AmqpValue::List(list)) => sections.properties = list,
            (Descriptor::Value, value) => body = value,
            _ => {}
        }
    }
    AmqpValue::List(sections.properties).check()?;
    body.check().map(|()| (sections, body))
}
