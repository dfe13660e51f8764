//! Operations that found their virtual host just before it was deleted, which tests over a socket seldom hit.

use serde::de::IgnoredAny;

use super::*;
use crate::message::{FieldTable, Value};
use crate::pattern::Pattern;
use crate::services::{Section, Services};
use crate::store::{Disk, Store};

fn queue(name: &str) -> QueueDeclaration {
    QueueDeclaration { name: name.into(), durable: true, auto_delete: false, arguments: FieldTable::new(), owner: None }
}

#[test]
fn an_operation_on_a_deleted_virtual_host_stores_nothing() {
    let disk = Disk::temporary().unwrap();
    let (store, _) = Store::open(disk.clone(), disk.local_log().unwrap()).unwrap();
    let services = Services::start(store, false, &crate::Config::default(), u64::MAX, None).unwrap();
    let registry = Registry::new(&services);
    let gate = services.store.gate();
    let vhost = Vhost::create(&registry, "v", Profile::default());
    drop(gate);
    let (old, _) = vhost.declare_queue(queue("old"), None, |_| Ok(())).unwrap();
    assert!(vhost.delete(|| {}) && !vhost.delete(|| panic!("it was deleted twice")));

    vhost.update_profile(|profile| profile.tracing = true);
    vhost.change_policies(vec![PolicyChange::Put(Policy {
        name: "p".into(),
        operator: false,
        pattern: Pattern::new("").unwrap(),
        apply_to: ApplyTo::All,
        priority: 0,
        definition: FieldTable::new().with("max-length", Value::I64(1)),
    })]);
    let exchange =
        ExchangeDeclaration { name: "x".into(), type_name: "direct".into(), durable: true, ..Default::default() };
    let destination = Endpoint::Queue("old".into());
    let binding = Binding { source: "amq.direct".into(), destination, key: [].into(), arguments: FieldTable::new() };
    for outcome in [
        vhost.declare_queue(queue("new"), None, |_| Ok(())).map(drop),
        vhost.declare_queue(queue("old"), None, |_| Ok(())).map(drop),
        vhost.declare_exchange(exchange, |_| Ok(())).map(drop),
        vhost.bind(&binding).map(drop),
        vhost.purge(&old).map(drop),
    ] {
        assert!(outcome.is_err_and(|error| error.is_not_found()));
    }

    let sections = [Section::Exchanges, Section::Queues, Section::Bindings, Section::Policies];
    let stored =
        sections.map(|section| vhost.definitions(section)).into_iter().chain([services.definitions(Section::Vhosts)]);
    assert_eq!(stored.map(|section| section.load::<IgnoredAny>().unwrap().len()).collect::<Vec<_>>(), [0; 5]);
    assert!(!registry.has_queues());
    services.stop_timers();
}
