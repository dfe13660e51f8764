//! What stands in for this module in a build without the Cargo feature `auth-backends`.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::backend::Backends;
use crate::config::{BackendKind, Config};

pub fn open(config: &Arc<Config>) -> Result<Backends> {
    let is_wanted =
        [BackendKind::OAuth, BackendKind::Http, BackendKind::Ldap].into_iter().any(|kind| config.uses_backend(kind));
    ensure!(
        !is_wanted,
        "these auth_backends need the Cargo feature `auth-backends`, which this build of Leveret lacks"
    );
    Ok(Backends::default())
}
