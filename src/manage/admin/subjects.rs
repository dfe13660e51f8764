//! The subjects of management. Each type has the operations on one, as in `admin.queues().list(None)`.

use super::Admin;
use super::attention::AttentionAdmin;
use super::bindings::BindingAdmin;
use super::channels::ChannelAdmin;
use super::connections::ConnectionAdmin;
use super::consumers::ConsumerAdmin;
use super::definitions::DefinitionsAdmin;
use super::effective::EffectiveSettingsAdmin;
use super::exchanges::ExchangeAdmin;
use super::held::HeldMessageAdmin;
use super::links::LinkAdmin;
use super::memory::MemoryAdmin;
use super::messages::MessageAdmin;
use super::migration::MigrationAdmin;
use super::parameters::ParameterAdmin;
use super::permissions::PermissionAdmin;
use super::policies::PolicyAdmin;
use super::queues::QueueAdmin;
use super::topology::TopologyAdmin;
use super::users::UserAdmin;
use super::vhosts::VhostAdmin;

impl Admin {
    pub fn attention(&self) -> AttentionAdmin<'_> {
        AttentionAdmin { admin: self }
    }

    pub fn bindings(&self) -> BindingAdmin<'_> {
        BindingAdmin { admin: self }
    }

    pub fn channels(&self) -> ChannelAdmin<'_> {
        ChannelAdmin { admin: self }
    }

    pub fn connections(&self) -> ConnectionAdmin<'_> {
        ConnectionAdmin { admin: self }
    }

    pub fn consumers(&self) -> ConsumerAdmin<'_> {
        ConsumerAdmin { admin: self }
    }

    pub fn definitions(&self) -> DefinitionsAdmin<'_> {
        DefinitionsAdmin { admin: self }
    }

    pub fn effective_settings(&self) -> EffectiveSettingsAdmin<'_> {
        EffectiveSettingsAdmin { admin: self }
    }

    pub fn exchanges(&self) -> ExchangeAdmin<'_> {
        ExchangeAdmin { admin: self }
    }

    pub fn held_messages(&self) -> HeldMessageAdmin<'_> {
        HeldMessageAdmin { admin: self }
    }

    pub fn links(&self) -> LinkAdmin<'_> {
        LinkAdmin { admin: self }
    }

    pub fn migration(&self) -> MigrationAdmin<'_> {
        MigrationAdmin { admin: self }
    }

    pub fn memory(&self) -> MemoryAdmin<'_> {
        MemoryAdmin { admin: self }
    }

    pub fn messages(&self) -> MessageAdmin<'_> {
        MessageAdmin { admin: self }
    }

    pub fn parameters(&self) -> ParameterAdmin<'_> {
        ParameterAdmin { admin: self }
    }

    pub fn permissions(&self) -> PermissionAdmin<'_> {
        PermissionAdmin { admin: self }
    }

    pub fn policies(&self) -> PolicyAdmin<'_> {
        PolicyAdmin { admin: self }
    }

    pub fn queues(&self) -> QueueAdmin<'_> {
        QueueAdmin { admin: self }
    }

    pub fn topology(&self) -> TopologyAdmin<'_> {
        TopologyAdmin { admin: self }
    }

    pub fn users(&self) -> UserAdmin<'_> {
        UserAdmin { admin: self }
    }

    pub fn vhosts(&self) -> VhostAdmin<'_> {
        VhostAdmin { admin: self }
    }
}
