//! What one user may do in one virtual host, checked as RabbitMQ checks it.

use std::sync::Arc;

use crate::arguments::{ALTERNATE_EXCHANGE, DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, TRANSACTION_CHECK_QUEUE};
use crate::broker::Broker;
use crate::broker::access::{Grant, LinkUser, Permission, Permissions, Tag, User};
use crate::exchange::ExchangeType;
use crate::message::Table;
use crate::resource::ResourceKind;
use crate::vhost::{Binding, ExchangeDeclaration, HostedQueue, QueueDeclaration, Result, Vhost, VhostError};

pub struct Authorizer {
    name: String,
    vhost: Arc<Vhost>,
    /// Either is missing once it has been deleted.
    user: Option<Arc<User>>,
    grant: Option<Arc<Grant>>,
    generation: u64,
    /// It stands for the owner of the data directory, whose permissions never change.
    is_unrestricted: bool,
    /// It is for a link, which passes on what others have published.
    forwards: bool,
}

impl Authorizer {
    pub fn new(broker: &Broker, user: &str, vhost: Arc<Vhost>) -> Self {
        let generation = broker.access_generation();
        let access = broker.access();
        Self {
            name: user.into(),
            user: access.user(user),
            grant: access.grant(user, &vhost.name),
            vhost,
            generation,
            is_unrestricted: false,
            forwards: false,
        }
    }

    /// Every permission, for whoever owns the data directory.
    pub fn unrestricted(name: &str, vhost: Arc<Vhost>) -> Self {
        let user = User { name: name.into(), tags: vec![Tag::Impersonator.name().into()], ..User::default() };
        let grant = Grant::new(Permissions::full(name, &vhost.name), [].iter());
        Self {
            name: name.into(),
            user: Some(user.into()),
            grant: Some(grant.into()),
            vhost,
            generation: 0,
            is_unrestricted: true,
            forwards: false,
        }
    }

    /// For the local end of a link. An administrator's link keeps the `user_id` of each message, as an impersonator may.
    pub fn for_link(broker: &Broker, user: &LinkUser, vhost: Arc<Vhost>) -> Self {
        match user {
            LinkUser::Owner => Self::unrestricted(user.name(), vhost),
            LinkUser::Named(name) => Self { forwards: true, ..Self::new(broker, name, vhost) },
        }
    }

    pub fn vhost(&self) -> &Arc<Vhost> {
        &self.vhost
    }

    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Catches up with any change of access.
    #[inline]
    pub fn refresh(&mut self, broker: &Broker) {
        if broker.access_generation() != self.generation && !self.is_unrestricted {
            *self = Self { forwards: self.forwards, ..Self::new(broker, &self.name, self.vhost.clone()) };
        }
    }

    /// Differs whenever the permissions may.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The user, if there is one with any permissions here.
    pub fn user(&self) -> Option<&User> {
        self.user.as_deref().filter(|_| self.grant.is_some())
    }

    pub(super) fn may_impersonate(&self) -> bool {
        self.user()
            .is_some_and(|user| user.has_tag(Tag::Impersonator) || (self.forwards && user.has_tag(Tag::Administrator)))
    }

    #[inline]
    pub fn check(&self, permission: Permission, kind: ResourceKind, name: &str) -> Result<()> {
        let name = if name.is_empty() && kind == ResourceKind::Exchange { "amq.default" } else { name };
        if self.grant.as_ref().is_some_and(|grant| grant.allows(permission, name)) {
            return Ok(());
        }
        Err(self.refusal(permission, kind, name))
    }

    #[cold]
    fn refusal(&self, permission: Permission, kind: ResourceKind, name: &str) -> Box<VhostError> {
        let resource = self.vhost.resource(kind, name);
        VhostError::AccessRefused { permission, resource, user: self.name.clone() }.into()
    }

    /// Checks a routing key, if `exchange` is a topic exchange.
    #[inline(always)]
    pub fn check_topic(&self, permission: Permission, exchange: &str, key: &[u8]) -> Result<()> {
        match &self.grant {
            Some(grant) if grant.restricts_topics() => self.check_restricted_topic(grant, permission, exchange, key),
            _ => Ok(()),
        }
    }

    fn check_restricted_topic(&self, grant: &Grant, permission: Permission, exchange: &str, key: &[u8]) -> Result<()> {
        if grant.allows_topic(permission, exchange, key)
            || !self.vhost.exchange(exchange).is_ok_and(|found| found.routing == ExchangeType::Topic)
        {
            return Ok(());
        }
        let key = String::from_utf8_lossy(key).into();
        let exchange = self.vhost.resource(ResourceKind::Exchange, exchange);
        Err(VhostError::TopicRefused { permission, key, exchange, user: self.name.clone() }.into())
    }

    /// A queue or an exchange that passes messages on needs what a publisher of them would.
    fn check_forwarding(&self, kind: ResourceKind, name: &str, target: Option<&str>) -> Result<()> {
        let Some(target) = target else { return Ok(()) };
        self.check(Permission::Read, kind, name)?;
        self.check(Permission::Write, ResourceKind::Exchange, target)
    }

    /// Declares a queue as [`Vhost::declare_queue`] does. Only creating one needs the right to use its dead-letter
    /// exchange, so that is checked when nobody else can create or delete it.
    pub fn declare_queue(
        &self,
        declaration: QueueDeclaration,
        generated_name: Option<&str>,
    ) -> Result<(Arc<HostedQueue>, bool)> {
        self.check(Permission::Configure, ResourceKind::Queue, generated_name.unwrap_or(&declaration.name))?;
        self.vhost.declare_queue(declaration, generated_name, |declaration| {
            let target = text(declaration.arguments.view(), DEAD_LETTER_EXCHANGE.name());
            self.check_forwarding(ResourceKind::Queue, generated_name.unwrap_or(&declaration.name), target)
        })
    }

    /// For giving a queue that exists other `arguments`. As for a declaration, a dead-letter exchange that the queue
    /// has already takes no permission.
    pub fn check_alteration(&self, queue: &HostedQueue, arguments: Table<'_>) -> Result<()> {
        self.check(Permission::Configure, ResourceKind::Queue, &queue.name)?;
        let current = queue.arguments();
        let is_kept = |name| arguments.get(name) == current.get(name);
        let is_same_route = is_kept(DEAD_LETTER_EXCHANGE.name()) && is_kept(DEAD_LETTER_ROUTING_KEY.name());
        let target = text(arguments, DEAD_LETTER_EXCHANGE.name()).filter(|_| !is_same_route);
        self.check_forwarding(ResourceKind::Queue, &queue.name, target)
    }

    /// Declares an exchange as [`Vhost::declare_exchange`] does.
    pub fn declare_exchange(&self, declaration: ExchangeDeclaration) -> Result<bool> {
        self.check(Permission::Configure, ResourceKind::Exchange, &declaration.name)?;
        self.vhost.declare_exchange(declaration, |ExchangeDeclaration { name, arguments, .. }| {
            self.check_forwarding(ResourceKind::Exchange, name, text(arguments.view(), ALTERNATE_EXCHANGE.name()))?;
            self.check_forwarding(
                ResourceKind::Exchange,
                name,
                text(arguments.view(), TRANSACTION_CHECK_QUEUE.name()).map(|_| ""),
            )
        })
    }

    /// For adding a binding or removing it.
    pub fn check_binding(&self, binding: &Binding) -> Result<()> {
        self.check(Permission::Write, binding.destination.kind(), binding.destination.name())?;
        self.check(Permission::Read, ResourceKind::Exchange, &binding.source)?;
        self.check_topic(Permission::Read, &binding.source, &binding.key)
    }
}

fn text<'a>(arguments: Table<'a>, name: &str) -> Option<&'a str> {
    arguments.get(name)?.as_str()
}
