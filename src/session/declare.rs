//! Declaring, binding, purging and deleting. Each request returns the ticket that its reply has to wait for.

use std::sync::Arc;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use super::{RecordUpdate, Result, SessionChannel, SessionError};
use crate::broker::RequestOutcome;
use crate::broker::access::Permission;
use crate::message::FieldTable;
use crate::resource::ResourceKind;
use crate::services::acting_as;
use crate::store::Ticket;
use crate::sys::blocking::in_place;
use crate::vhost::{
    Binding, DeleteConditions, Endpoint, ExchangeDeclaration, HostedQueue, QueueDeclaration, check_not_default,
};

const GENERATED_PREFIX: &str = "amq.gen-";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueRequest {
    /// The broker makes one up if this is empty.
    pub name: Arc<str>,
    /// Only look the queue up, and ignore the fields below.
    pub passive: bool,
    pub durable: bool,
    /// Only this session may use the queue, which is deleted when the session ends.
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable,
}

#[derive(Clone, Debug)]
pub struct DeclaredQueue {
    pub name: Arc<str>,
    pub ready_messages: u64,
    pub consumers: u64,
    pub ticket: Ticket,
}

/// The result of purging or deleting a queue.
#[derive(Clone, Copy, Debug)]
pub struct RemovedMessages {
    pub count: u64,
    pub ticket: Ticket,
}

impl SessionChannel<'_> {
    fn ticket_if(&self, is_durable: bool) -> Ticket {
        if is_durable { self.context.vhost.definitions_ticket() } else { Ticket::NONE }
    }

    /// Fails unless the exchange exists. It takes no permission.
    pub fn check_exchange(&self, name: &str) -> Result<()> {
        check_not_default(name)?;
        if name != super::DELIVERY_EXCHANGE {
            self.context.vhost.exchange(name)?;
        }
        Ok(())
    }

    /// Fails unless the user may publish to `exchange`, and both it and any `queue` exist.
    pub fn check_target(&mut self, exchange: &str, queue: Option<&str>) -> Result<()> {
        if exchange == super::DELIVERY_EXCHANGE {
            return Ok(());
        }
        self.context.authorize(Permission::Write, ResourceKind::Exchange, exchange)?;
        let vhost = &self.context.vhost;
        vhost.check_publishable(exchange)?;
        if let Some(name) = queue.filter(|name| vhost.reply_address_exists(name) != Some(true)) {
            vhost.queue(name)?;
        }
        Ok(())
    }

    /// It takes no permission, as a passive declare takes none.
    pub fn queue(&self, name: &str) -> Option<Arc<HostedQueue>> {
        self.context.vhost.queue(name).ok()
    }

    /// It takes a permission to read from or to write to `destination`.
    pub fn bindings_to(&mut self, destination: &Endpoint) -> Result<Vec<Binding>> {
        let mut check = |permission| self.context.authorize(permission, destination.kind(), destination.name());
        check(Permission::Read)
            .or_else(|error| if error.is_undecided() { Err(error) } else { check(Permission::Write) })?;
        Ok(self.context.vhost.bindings_to(destination))
    }

    pub fn alter_queue(&mut self, name: &str, arguments: FieldTable) -> Result<Ticket> {
        if self.is_applied() {
            return Ok(Ticket::NONE);
        }
        self.context.refresh_permissions();
        let super::SessionContext { broker, vhost, authorizer, .. } = &*self.context;
        let queue = vhost.queue_for(name, self.context.connection_id())?;
        authorizer.check_alteration(&queue, arguments.view())?;
        // Planning waits only if it has to read the messages' priorities.
        let planned = vhost.plan_alteration(&queue, arguments).now_or_never();
        let alteration = planned.ok_or(SessionError::AlterationAddsPriorities)??;
        in_place(|| broker.alter_queue::<SessionError>(vhost, &queue, alteration, |_| Ok(())))?;
        Ok(self.latest_ticket())
    }

    pub fn declare_exchange(&mut self, declaration: ExchangeDeclaration) -> Result<Ticket> {
        check_not_default(&declaration.name)?;
        if self.is_applied() {
            return Ok(Ticket::NONE);
        }
        let is_durable = declaration.durable;
        self.context.refresh_permissions();
        self.context.authorizer.declare_exchange(declaration)?;
        Ok(self.ticket_if(is_durable))
    }

    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<Ticket> {
        check_not_default(name)?;
        if !self.is_applied() {
            self.context.authorize(Permission::Configure, ResourceKind::Exchange, name)?;
            if self.context.authorizer.act(|| self.context.vhost.delete_exchange(name, if_unused))? {
                self.context.audit("delete an exchange", ResourceKind::Exchange, name);
            }
            self.store_applied(None);
        }
        Ok(self.context.vhost.definitions_ticket())
    }

    pub fn declare_queue(&mut self, request: QueueRequest) -> Result<DeclaredQueue> {
        let name = request.name.clone();
        let declared = if self.is_applied() {
            // A later request may have deleted it.
            let name = if name.is_empty() { self.generated_name(GENERATED_PREFIX).into() } else { name };
            let found = self.find_queue(QueueRequest { name: name.clone(), passive: true, ..request });
            found.unwrap_or(DeclaredQueue { name, ready_messages: 0, consumers: 0, ticket: Ticket::NONE })
        } else {
            self.find_queue(request)?
        };
        self.context.record(|| RecordUpdate::Declared(self.state.number, declared.name.clone()));
        Ok(declared)
    }

    fn find_queue(&mut self, request: QueueRequest) -> Result<DeclaredQueue> {
        let is_durable = request.durable && !request.passive && !request.exclusive;
        // Clients declare the address of a direct reply to find out whether its consumer is still there.
        if let Some(exists) = self.context.vhost.reply_address_exists(&request.name) {
            if !exists {
                return Err(self.context.vhost.not_found(ResourceKind::Queue, &request.name).into());
            }
            let ticket = self.ticket_if(is_durable);
            return Ok(DeclaredQueue { name: request.name, ready_messages: 0, consumers: 1, ticket });
        }
        let queue = if request.passive {
            self.context.vhost.queue_for(&request.name, self.context.connection_id())?
        } else {
            self.find_or_create_queue(request)?
        };
        let counts = self.context.vhost.change().with(&queue, |queue, turn| {
            queue.touch(turn.now);
            (queue.ready.count, queue.consumer_count() as u64)
        });
        let (ready_messages, consumers) = counts.unwrap_or_default();
        Ok(DeclaredQueue { name: queue.name.clone(), ready_messages, consumers, ticket: self.ticket_if(is_durable) })
    }

    fn find_or_create_queue(&mut self, request: QueueRequest) -> Result<Arc<HostedQueue>> {
        let QueueRequest { name, durable, exclusive, auto_delete, arguments, .. } = request;
        let proposed = self.state.proposed_name.take();
        let generated_name =
            name.is_empty().then(|| proposed.unwrap_or_else(|| self.generated_name(GENERATED_PREFIX).into()));
        // An earlier leader may have made it for this very request.
        if let Some(queue) = generated_name.as_ref().and_then(|name| self.context.vhost.queue(name).ok()) {
            return Ok(queue);
        }
        let owner = self.context.connection_id().filter(|_| exclusive);
        let declaration = QueueDeclaration { name, durable, auto_delete, arguments, owner };
        self.context.refresh_permissions();
        let declared = self.context.authorizer.declare_queue(declaration, generated_name.as_deref());
        self.state.proposed_name =
            generated_name.filter(|_| declared.as_ref().is_err_and(|error| error.is_undecided()));
        let (queue, created) = declared?;
        if created && exclusive {
            self.context.add_exclusive_queue(queue.clone());
        }
        Ok(queue)
    }

    pub fn purge_queue(&mut self, name: &str) -> Result<RemovedMessages> {
        if let Some(removed) = self.removed_earlier() {
            return Ok(removed);
        }
        let queue = self.context.readable_queue(name)?;
        let vhost = self.context.vhost.clone();
        let (count, ticket) = vhost.purge_and(&queue, &mut |count| self.store_removal(count))?;
        self.context.audit("purge a queue", ResourceKind::Queue, name);
        Ok(RemovedMessages { count, ticket })
    }

    fn store_removal(&mut self, count: u64) {
        self.store_applied(Some(RequestOutcome::Removed(count)));
    }

    /// The answer to a purge or a deletion that an earlier leader has carried out.
    fn removed_earlier(&self) -> Option<RemovedMessages> {
        let count = if let Some(&RequestOutcome::Removed(count)) = self.earlier_outcome()? { count } else { 0 };
        Some(RemovedMessages { count, ticket: Ticket::NONE })
    }

    /// Deleting a queue that does not exist succeeds.
    pub fn delete_queue(&mut self, name: &str, conditions: DeleteConditions) -> Result<RemovedMessages> {
        if let Some(removed) = self.removed_earlier() {
            return Ok(removed);
        }
        self.context.authorize(Permission::Configure, ResourceKind::Queue, name)?;
        let vhost = self.context.vhost.clone();
        let count = match vhost.queue_for(name, self.context.connection_id()) {
            Ok(queue) => {
                let user = self.context.authorizer.name().into();
                let delete = || vhost.delete_queue_and(&queue, conditions, &mut |count| self.store_removal(count));
                let count = acting_as(&user, delete)?;
                // A client's own temporary queues come and go all the time.
                if queue.owner.is_none() && !queue.auto_delete {
                    self.context.audit("delete a queue", ResourceKind::Queue, name);
                }
                count
            }
            // If this were repeated for another leader, it could delete a queue that has been declared since.
            Err(error) if error.is_not_found() => {
                self.store_applied(None);
                0
            }
            Err(error) => return Err(error.into()),
        };
        Ok(RemovedMessages { count, ticket: vhost.definitions_ticket() })
    }

    pub fn bind(&mut self, binding: &Binding) -> Result<Ticket> {
        if self.is_applied() {
            return Ok(Ticket::NONE);
        }
        self.authorize_binding(binding)?;
        let queue = self.bound_queue(binding)?;
        self.context.authorizer.act(|| self.context.vhost.bind(binding))?;
        Ok(self.ticket_if(queue.is_none_or(|queue| queue.durable && queue.owner.is_none())))
    }

    /// Removing a binding that does not exist succeeds, even if its exchange or queue does not exist either.
    pub fn unbind(&mut self, binding: &Binding) -> Result<Ticket> {
        if self.is_applied() {
            return Ok(Ticket::NONE);
        }
        self.authorize_binding(binding)?;
        if let Err(error) = self.bound_queue(binding)
            && !error.is_not_found()
        {
            return Err(error.into());
        }
        self.context.authorizer.act(|| self.context.vhost.unbind(binding))?;
        self.store_applied(None);
        // Removing even a transient binding can take a durable auto-delete exchange with it.
        Ok(self.context.vhost.definitions_ticket())
    }

    fn authorize_binding(&mut self, binding: &Binding) -> Result<()> {
        binding.check_ends()?;
        self.context.refresh_permissions();
        Ok(self.context.authorizer.check_binding(binding)?)
    }

    /// The queue that a binding leads to, if it leads to one. A missing exchange is reported before a missing queue.
    fn bound_queue(&self, binding: &Binding) -> crate::vhost::Result<Option<Arc<HostedQueue>>> {
        let Endpoint::Queue(name) = &binding.destination else { return Ok(None) };
        self.context.vhost.exchange(&binding.source)?;
        self.context.vhost.queue_for(name, self.context.connection_id()).map(Some)
    }
}
