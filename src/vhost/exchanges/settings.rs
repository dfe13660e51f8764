//! An exchange's arguments and policy, turned once into typed values.

use std::sync::Arc;

use super::declare::{DELAYED_EXCHANGE_TYPE, ExchangeDeclaration};
use super::half::CheckBack;
use crate::arguments::{self, Sources};
use crate::queue::dedup;
use crate::services::SystemExchange;
use crate::vhost::Applied;

/// An exchange's arguments and policy, as typed values.
#[derive(Debug, Default)]
pub struct ExchangeSettings {
    pub alternate: Option<Box<str>>,
    pub delays: bool,
    pub dedup: Option<dedup::Rule>,
    /// Keys are checked when a message is routed rather than when it arrives, as RabbitMQ's two plugins do together.
    pub deduplicates_when_due: bool,
    pub check_back: Option<CheckBack>,
    /// Whether it delays, deduplicates or checks back, which takes its messages off the plain path.
    pub intercepts: bool,
}

impl ExchangeSettings {
    pub fn new(declaration: &ExchangeDeclaration, applied: &Applied) -> Arc<Self> {
        // A policy could otherwise lead the log to queues that may not bind to it, or hold events back.
        if SystemExchange::named(&declaration.name).is_some() {
            return Arc::default();
        }
        let policy = applied.definition();
        let sources = Sources { arguments: declaration.arguments.view(), policy: policy.view(), kind: None };
        let has_delayed_type = &*declaration.type_name == DELAYED_EXCHANGE_TYPE;
        let delays = has_delayed_type || sources.get_or_default(arguments::DELAYED_EXCHANGE);
        // A policy can ask for deduplication with no bound on the keys, which an exchange cannot do.
        let rule = dedup::Rule::new(sources);
        let dedup = (declaration.deduplicates(sources) && !rule.follows_message()).then_some(rule);
        let check_back = CheckBack::new(sources);
        let intercepts = delays || dedup.is_some() || check_back.is_some();
        Arc::new(Self {
            alternate: sources.get(arguments::ALTERNATE_EXCHANGE).filter(|name| !name.is_empty()),
            delays,
            dedup,
            deduplicates_when_due: has_delayed_type && declaration.has_deduplicating_type(),
            check_back,
            intercepts,
        })
    }
}
