//! AMQP 1.0's types, and what a message keeps of its AMQP 1.0 form.
//!
//! A message from an AMQP 1.0 client is stored in AMQP 0-9-1's form, with a native section. That section is the
//! sender's own bytes, less what the rest of the message holds already:
//!
//! | In order | As sent, except that |
//! |---|---|
//! | The message annotations, the properties and the application properties | any of them may be absent |
//! | Each `data` section | its content is left out. The message's body is those contents, joined |
//! | The footer, after `data` sections | it may be absent |
//!
//! A body of `amqp-value` or `amqp-sequence` sections is the message's body as it was sent, footer included, and the
//! native section then ends before it. The header is not kept: the delivery mode, the priority and the expiration stand
//! for it. [`Sections::read`] reads a native section, as it does the start of a whole message.

mod converted;
mod descriptor;
mod sections;
mod types;
mod writer;

pub use converted::{
    CORRELATION_DATA, ENCODED_BODY_TYPE, MESSAGE_ID, RESPONSE_TOPIC, exchange_address, queue_address, quote,
    uuid_of_urn,
};
pub use descriptor::Descriptor;
pub use sections::{AmqpProperty, Sections};
pub use types::{AmqpDecodeError, AmqpList, AmqpMap, AmqpReader, AmqpValue};
pub use writer::AmqpWriter;
