//! A follower's copy of the users, with which it checks logins for the requests that it answers itself.

use std::sync::Arc;
use std::time::Duration;

use crate::broker::access::Access;
use crate::manage::admin::node::PublishedState;
use crate::services::Section;
use crate::store::{OwnerId, Replica, blocking};
use crate::sys::clock::sleep;

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

pub struct StoredUsers {
    replica: Replica,
    state: Arc<PublishedState>,
    /// The records that `published` was made from.
    records: Vec<Vec<u8>>,
    published: Arc<Access>,
}

impl StoredUsers {
    pub fn new(replica: Replica, state: Arc<PublishedState>) -> Self {
        Self { replica, state, records: Vec::new(), published: Arc::default() }
    }

    /// This never returns.
    pub async fn keep_refreshing(mut self) {
        loop {
            self.refresh().await;
            sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Publishes the users in the tables, unless a broker serves here or they are published already.
    pub async fn refresh(&mut self) {
        if self.state.snapshot().state.serving_broker().is_some() {
            return;
        }
        let replica = self.replica.clone();
        let Ok(records) = blocking(move || replica.records(Section::Access.of(OwnerId::BROKER))).await else { return };
        // A broker that closes publishes its own users, with changes that may never have been committed.
        let is_published = records == self.records && Arc::ptr_eq(&self.state.snapshot().known_users, &self.published);
        if records.is_empty() || is_published {
            return;
        }
        let mut users = Access::default();
        for record in &records {
            users.restore(record).ok();
        }
        self.records = records;
        self.published = Arc::new(users);
        self.state.update(|node| node.known_users = self.published.clone());
    }
}
