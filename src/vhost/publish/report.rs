//! What became of one message in each exchange and queue. An operator's publish fills this in as it is carried out, and
//! the explanation of a route predicts it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::queue::Reception;
use crate::time::Millis;
use crate::vhost::Change;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueOutcome {
    pub name: Arc<str>,
    pub outcome: Reception,
}

/// What an exchange does with a message other than routing it by its bindings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum ExchangeAction {
    Scheduled {
        delay_ms: Millis,
    },
    /// It holds it as a half message.
    Prepared,
    /// The message is an instruction, which commits a half message.
    Committed,
    RolledBack,
    Duplicate,
    /// No binding matches, so the message goes to the alternate exchange.
    Unmatched {
        alternate: Box<str>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeOutcome {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub action: ExchangeAction,
}

#[derive(Clone, Debug, Default)]
pub struct PublishReport {
    pub queues: Vec<QueueOutcome>,
    pub exchanges: Vec<ExchangeOutcome>,
}

impl<'v> Change<'v> {
    /// Has what becomes of a client's message noted in `report`. The change must publish no more than one.
    #[inline]
    pub fn reporting_to(mut self, report: Option<&'v mut PublishReport>) -> Self {
        self.report = report;
        self
    }
}
