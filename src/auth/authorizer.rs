//! What one principal may do in one virtual host, checked as RabbitMQ checks it.
//!
//! No check waits. One that needs a backend's answer fails with [`VhostError::Undecided`], before anything has been
//! done. The request is repeated once [`Authorizer::take_awaited`] has arrived.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Principal;
use super::answers::{Answers, AwaitedAnswer};
use super::backend::{Question, QuestionKind};
use super::principal::Grants;
use super::scopes::VhostScopes;
use crate::arguments::{ALTERNATE_EXCHANGE, DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, TRANSACTION_CHECK_QUEUE};
use crate::broker::Broker;
use crate::broker::access::{Grant, LinkUser, Permission, Tag, User};
use crate::exchange::ExchangeType;
use crate::message::Table;
use crate::resource::ResourceKind;
use crate::services::SystemExchange;
use crate::services::acting_as;
use crate::sys::clock::Instant;
use crate::sys::sync::Mutex;
use crate::time::WallTime;
use crate::vhost::{Binding, ExchangeDeclaration, HostedQueue, QueueDeclaration, Result, Vhost, VhostError};

/// How often a publisher's permission is looked up again among a backend's answers, which expire.
const ANSWER_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A principal's grants in the virtual host.
enum VhostRights {
    None,
    Stored(Arc<Grant>),
    Scopes(VhostScopes),
    Everything,
    /// With the answer that the last undecided check waits for.
    Asked(Arc<Answers>, Mutex<Option<AwaitedAnswer>>),
}

pub struct Authorizer {
    principal: Arc<Principal>,
    name: Arc<str>,
    client_id: Option<Arc<str>>,
    vhost: Arc<Vhost>,
    /// The broker's own user that the principal is, unless that has been deleted.
    user: Option<Arc<User>>,
    rights: VhostRights,
    /// The broker's count of changes to users, when `rights` were worked out.
    access_generation: u64,
    generation: u64,
    expires: Option<Instant>,
    /// When `rights` can change with no change in the broker.
    valid_until: Option<Instant>,
    /// When the request that is being repeated was first made.
    pub request_start: Option<Instant>,
    /// It stands for the owner of the data directory.
    is_unrestricted: bool,
    /// It is for a link, which passes on what others have published.
    forwards: bool,
}

impl Authorizer {
    pub fn new(broker: &Broker, principal: Arc<Principal>, vhost: Arc<Vhost>) -> Self {
        Self::for_client(broker, principal, vhost, None)
    }

    /// Topic permissions can name a `client_id`.
    pub fn for_client(
        broker: &Broker,
        principal: Arc<Principal>,
        vhost: Arc<Vhost>,
        client_id: Option<Arc<str>>,
    ) -> Self {
        let mut authorizer = Self {
            client_id,
            name: principal.name.as_str().into(),
            expires: principal.expires_at.map(|time| Instant::after(time.since(WallTime::now()).to_duration())),
            principal,
            vhost,
            user: None,
            rights: VhostRights::None,
            access_generation: 0,
            generation: 0,
            valid_until: None,
            request_start: None,
            is_unrestricted: false,
            forwards: false,
        };
        authorizer.work_out_rights(broker);
        authorizer
    }

    /// Every permission, for whoever owns the data directory.
    pub fn unrestricted(broker: &Broker, name: &str, vhost: Arc<Vhost>) -> Self {
        Self { is_unrestricted: true, ..Self::new(broker, Principal::unrestricted(name).into(), vhost) }
    }

    /// For the local end of a link. An administrator's link keeps the `user_id` of each message, as an impersonator may.
    pub fn for_link(broker: &Broker, user: &LinkUser, vhost: Arc<Vhost>) -> Self {
        match user {
            LinkUser::Owner => Self::unrestricted(broker, user.name(), vhost),
            LinkUser::Named(name) => Self { forwards: true, ..Self::new(broker, Principal::named(name).into(), vhost) },
        }
    }

    /// What takes this one's place when the client has given a new token.
    pub fn renewed(&self, broker: &Broker, principal: Arc<Principal>) -> Self {
        Self {
            generation: self.generation + 1,
            ..Self::for_client(broker, principal, self.vhost.clone(), self.client_id.clone())
        }
    }

    #[cold]
    fn work_out_rights(&mut self, broker: &Broker) {
        self.access_generation = broker.access_generation();
        self.generation += 1;
        self.valid_until = self.expires;
        if self.expires.is_some_and(|time| time <= Instant::now()) {
            self.valid_until = None;
            self.rights = VhostRights::None;
            return;
        }
        if !self.principal.is_outsider() && !self.principal.is_stored() {
            self.user = broker.access().user(&self.name);
        }
        self.rights = match (&self.principal.grants, &self.principal.answers) {
            (Grants::Stored, _) => {
                let access = broker.access();
                self.user = access.user(&self.name);
                let grant = access.grant(&self.name, &self.vhost.name).filter(|_| self.user.is_some());
                drop(access);
                grant
                    .map_or(VhostRights::None, |grant| VhostRights::Stored(grant.for_client(self.client_id.as_deref())))
            }
            (Grants::Scopes(scopes), _) => {
                VhostScopes::new(scopes, &self.vhost.name).map_or(VhostRights::None, VhostRights::Scopes)
            }
            (Grants::Everything, _) => VhostRights::Everything,
            (Grants::Asked(..), Some(answers)) => {
                self.valid_until = Some(Instant::now() + ANSWER_CHECK_INTERVAL).into_iter().chain(self.expires).min();
                VhostRights::Asked(answers.clone(), Mutex::default())
            }
            (Grants::Asked(..), None) => VhostRights::None,
        };
    }

    pub fn vhost(&self) -> &Arc<Vhost> {
        &self.vhost
    }

    pub fn principal(&self) -> &Arc<Principal> {
        &self.principal
    }

    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// When the principal's token expires.
    #[inline]
    pub fn expires(&self) -> Option<Instant> {
        self.expires
    }

    /// Catches up with any change of access.
    #[inline]
    pub fn refresh(&mut self, broker: &Broker) {
        if broker.access_generation() != self.access_generation
            || self.valid_until.is_some_and(|time| time <= Instant::now())
        {
            self.work_out_rights(broker);
        }
    }

    /// Differs whenever the permissions may.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The broker's own user, who may have limits, if the principal is one.
    pub fn stored_user(&self) -> Option<&User> {
        self.user.as_deref()
    }

    /// Has the events that `work` causes name this user.
    pub fn act<T>(&self, work: impl FnOnce() -> T) -> T {
        acting_as(&self.name, work)
    }

    fn has_tag(&self, tag: Tag) -> bool {
        match self.user.as_ref().filter(|_| self.principal.is_stored()) {
            Some(user) => user.has_tag(tag) || self.principal.outside_tags.iter().any(|name| name == tag.name()),
            None => self.principal.has_tag(tag),
        }
    }

    pub(super) fn may_impersonate(&self) -> bool {
        !matches!(self.rights, VhostRights::None)
            && (self.has_tag(Tag::Impersonator) || (self.forwards && self.has_tag(Tag::Administrator)))
    }

    #[cold]
    fn ask(&self, question: Question) -> Result<bool> {
        let VhostRights::Asked(answers, awaited) = &self.rights else { return Ok(false) };
        answers.check(question, self.request_start.unwrap_or_else(Instant::now)).map_err(|answer| {
            *awaited.lock() = Some(answer);
            VhostError::Undecided.into()
        })
    }

    /// What the last undecided check waits for.
    pub fn take_awaited(&self) -> Option<AwaitedAnswer> {
        if let VhostRights::Asked(_, awaited) = &self.rights { awaited.lock().take() } else { None }
    }

    /// Whether the principal may use the virtual host at all.
    pub fn may_enter(&self, address: Option<IpAddr>) -> Result<bool> {
        match self.rights {
            VhostRights::Asked(..) => self.ask(Question::Vhost { vhost: self.vhost.name.clone(), address }),
            _ => Ok(self.may_stay()),
        }
    }

    /// As [`Self::may_enter`], for a client that has entered. A backend is not asked again.
    pub fn may_stay(&self) -> bool {
        !matches!(self.rights, VhostRights::None)
    }

    /// False if no name at all is allowed.
    pub fn may_allow(&self, permission: Permission) -> bool {
        match &self.rights {
            VhostRights::None => false,
            VhostRights::Stored(grant) => !matches!(grant.permissions().pattern(permission).as_str(), "" | "^$"),
            VhostRights::Scopes(scopes) => scopes.allows_some(permission),
            VhostRights::Everything | VhostRights::Asked(..) => true,
        }
    }

    #[inline]
    pub fn check(&self, permission: Permission, kind: ResourceKind, name: &str) -> Result<()> {
        let name = if name.is_empty() && kind == ResourceKind::Exchange { "amq.default" } else { name };
        let is_allowed = match &self.rights {
            VhostRights::Stored(grant) => grant.allows(permission, name),
            VhostRights::Scopes(scopes) => scopes.allows(permission, name),
            VhostRights::Everything => true,
            VhostRights::None => false,
            VhostRights::Asked(..) => {
                self.ask(Question::Resource { vhost: self.vhost.name.clone(), kind, name: name.into(), permission })?
            }
        };
        if is_allowed { Ok(()) } else { Err(self.refusal(permission, kind, name)) }
    }

    /// As [`Self::check`], for something that has been allowed and goes on, such as a consumer. A backend is not asked
    /// again, so that its outage stops no consumer.
    pub fn check_again(&self, permission: Permission, kind: ResourceKind, name: &str) -> Result<()> {
        if matches!(self.rights, VhostRights::Asked(..)) { Ok(()) } else { self.check(permission, kind, name) }
    }

    #[cold]
    fn refusal(&self, permission: Permission, kind: ResourceKind, name: &str) -> Box<VhostError> {
        let resource = self.vhost.resource(kind, name);
        VhostError::AccessRefused { permission, resource, user: self.name().into() }.into()
    }

    /// Whether `exchange` is a topic exchange on which [`Self::check_key`] can refuse a key.
    #[inline]
    pub fn restricts_keys(&self, permission: Permission, exchange: &str) -> bool {
        let may_refuse = match &self.rights {
            VhostRights::Stored(grant) => grant.restricts_topics(),
            VhostRights::Scopes(scopes) => !scopes.allows_every_topic(permission, exchange),
            VhostRights::Asked(answers, _) => answers.standing_answer(QuestionKind::Topic) != Some(true),
            // Without rights, the exchange itself is refused.
            VhostRights::Everything | VhostRights::None => false,
        };
        may_refuse && self.vhost.exchange(exchange).is_ok_and(|found| found.routing == ExchangeType::Topic)
    }

    /// Checks a routing key for an exchange that [restricts keys](Self::restricts_keys).
    pub fn check_key(&self, permission: Permission, exchange: &str, key: &[u8]) -> Result<()> {
        let is_allowed = match &self.rights {
            VhostRights::Stored(grant) => grant.allows_topic(permission, exchange, key),
            VhostRights::Scopes(scopes) => scopes.allows_topic(permission, exchange, key),
            VhostRights::Everything => true,
            VhostRights::None => false,
            VhostRights::Asked(..) => {
                let (vhost, client_id) = (self.vhost.name.clone(), self.client_id.clone());
                self.ask(Question::Topic { vhost, exchange: exchange.into(), permission, key: key.into(), client_id })?
            }
        };
        if is_allowed {
            return Ok(());
        }
        let key = String::from_utf8_lossy(key).into();
        let exchange = self.vhost.resource(ResourceKind::Exchange, exchange);
        Err(VhostError::TopicRefused { permission, key, exchange, user: self.name().into() }.into())
    }

    /// No client may lead messages of its own to an exchange that speaks for the broker.
    fn check_not_system(&self, exchange: &str) -> Result<()> {
        match SystemExchange::named(exchange) {
            Some(_) => Err(VhostError::InternalExchange(self.vhost.resource(ResourceKind::Exchange, exchange)).into()),
            None => Ok(()),
        }
    }

    /// A queue or an exchange that passes messages on needs what a publisher of them would.
    fn check_forwarding(&self, kind: ResourceKind, name: &str, target: Option<&str>) -> Result<()> {
        let Some(target) = target else { return Ok(()) };
        self.check_not_system(target)?;
        self.check(Permission::Read, kind, name).and(self.check(Permission::Write, ResourceKind::Exchange, target))
    }

    /// Declares a queue as [`Vhost::declare_queue`] does. Only creating one needs the right to use its dead-letter
    /// exchange, so that is checked when nobody else can create or delete it.
    pub fn declare_queue(
        &self,
        declaration: QueueDeclaration,
        generated_name: Option<&str>,
    ) -> Result<(Arc<HostedQueue>, bool)> {
        self.check(Permission::Configure, ResourceKind::Queue, generated_name.unwrap_or(&declaration.name))?;
        let may_create = |declaration: &QueueDeclaration| {
            let target = text(declaration.arguments.view(), DEAD_LETTER_EXCHANGE.name());
            self.check_forwarding(ResourceKind::Queue, generated_name.unwrap_or(&declaration.name), target)
        };
        self.act(|| self.vhost.declare_queue(declaration, generated_name, may_create))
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
        let may_create = |ExchangeDeclaration { name, arguments, .. }: &ExchangeDeclaration| {
            self.check_forwarding(ResourceKind::Exchange, name, text(arguments.view(), ALTERNATE_EXCHANGE.name()))?;
            self.check_forwarding(
                ResourceKind::Exchange,
                name,
                text(arguments.view(), TRANSACTION_CHECK_QUEUE.name()).map(|_| ""),
            )
        };
        self.act(|| self.vhost.declare_exchange(declaration, may_create))
    }

    /// For adding a binding or removing it.
    pub fn check_binding(&self, binding: &Binding) -> Result<()> {
        let Binding { source, destination, key, .. } = binding;
        let events = &self.vhost.services.events;
        let is_log = **source == *SystemExchange::Log.name() && self.vhost.name == events.vhost;
        if is_log && events.log_needs_administrator && !self.is_unrestricted && !self.has_tag(Tag::Administrator) {
            return Err(VhostError::LogRefused.into());
        }
        if destination.kind() == ResourceKind::Exchange {
            self.check_not_system(destination.name())?;
        }
        // All three are made whatever the first gives, so that a backend is asked about them together.
        let to = self.check(Permission::Write, destination.kind(), destination.name());
        let from = self.check(Permission::Read, ResourceKind::Exchange, source);
        let is_restricted = self.restricts_keys(Permission::Read, source);
        to.and(from).and(if is_restricted { self.check_key(Permission::Read, source, key) } else { Ok(()) })
    }
}

fn text<'a>(arguments: Table<'a>, name: &str) -> Option<&'a str> {
    arguments.get(name)?.as_str()
}
