//! The metrics of shovels, federation and a migration.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Detail, Family, Labels};
use crate::bridge::{Bridge, Link, LinkKind, LinkName};
use crate::manage::admin::links::state_name;

/// `bridge` is `None` on a follower.
pub fn families(bridge: Option<&Bridge>, detail: &Detail) -> Vec<Family> {
    let planned = bridge.map(Bridge::links).unwrap_or_default();
    let migration = bridge.and_then(Bridge::migration);
    let mut links: Vec<(&Link, bool)> = planned.iter().map(|each| (&each.link, each.link.status().is_up())).collect();
    links.extend(migration.as_ref().map(|migration| (&migration.link, migration.error().is_none())));

    let by_state = |shovels: bool| {
        let mut counts = BTreeMap::from([("running", 0.0)]);
        for link in planned.iter().map(|each| &each.link).filter(|link| (link.name.kind == LinkKind::Shovel) == shovels)
        {
            *counts.entry(state_name(link.name.kind, &link.status().state)).or_default() += 1.0;
        }
        counts.into_iter().map(|(state, count)| (vec![("status", state.into())], count)).collect()
    };
    let samples = |value: &dyn Fn(&Link, bool) -> u64| match detail {
        Detail::PerObject => {
            links.iter().map(|(link, is_up)| (labels(&link.name), value(link, *is_up) as f64)).collect()
        }
        _ => vec![(Labels::new(), links.iter().map(|(link, is_up)| value(link, *is_up)).sum::<u64>() as f64)],
    };
    let mut families = vec![
        Family::new("rabbitmq_shovel_dynamic", "Shovels, by their state", by_state(true)),
        Family::new("rabbitmq_federation_links", "Federation links, by their state", by_state(false)),
        Family::new("leveret_links_down", "Links that are not connected", samples(&|_, is_up| (!is_up).into())),
        Family::new(
            "leveret_link_backlog_messages",
            "Messages that links have yet to move",
            samples(&|link, _| {
                let status = link.status();
                status.backlog + status.pending
            }),
        ),
    ];
    // A sum would fall when a link is deleted.
    if *detail == Detail::PerObject {
        families.push(Family::new(
            "leveret_link_forwarded_total",
            "Messages that a link has moved",
            samples(&|link, _| link.forwarded()),
        ));
    }
    families
}

fn labels(LinkName { vhost, kind, name, upstream }: &LinkName) -> Labels {
    let (upstream, there) = upstream.clone().unwrap_or_default();
    let texts =
        [("kind", kind.name()), ("vhost", vhost), ("name", name), ("upstream", &upstream), ("upstream_name", &there)];
    texts.into_iter().map(|(label, text)| (label, Arc::from(text))).collect()
}
