//! What a virtual host keeps for MQTT beside ordinary queues and bindings.
//!
//! | Module | Job |
//! |---|---|
//! | `retained` | The retained message of each topic |
//! | `queues` | The records that go with a session's queue, and its expiry |
//! | `will` | What becomes of a delayed will when its time has come |

mod queues;
mod retained;
mod will;

pub(super) use retained::RetainedTotals;
pub use retained::{RetainedPage, RetainedQuery};

/// How the names of the queues of MQTT's subscriptions begin.
pub const MQTT_SUBSCRIPTION_PREFIX: &str = "mqtt-subscription-";
pub const MQTT_SHARED_PREFIX: &str = "mqtt-shared-";
/// The same for the queues in which wills wait for their delays.
pub const MQTT_WILL_PREFIX: &str = "mqtt-will-";
