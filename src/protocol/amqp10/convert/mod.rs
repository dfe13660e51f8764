//! Messages between their AMQP 1.0 form and the stored one, converted as RabbitMQ converts them.

mod annotations;
mod body;
mod inbound;
mod outbound;
mod values;

pub use annotations::headers_of;
pub use body::read_request;
pub use inbound::{ConversionBuffers, IncomingMessage};
pub use outbound::{DeliveryHistory, StoredMessage};
pub use values::{table_of, write_field};

/// Names the container that has published a message to a topic, for the no-local filter.
pub const ORIGIN_HEADER: &str = "x-jms-origin";
/// How often receivers have returned a message without a failure, and with one. A queue counts only the sum.
pub const RELEASES_HEADER: &str = "x-released-count";
pub const FAILURES_HEADER: &str = "x-failed-count";
