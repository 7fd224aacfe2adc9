//! The values that the proxy holds, and the hosts that each may go to.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use brig_base::mask::Patterns;
use brig_egress::Host;
use brig_protocol::Sensitive;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::git::GitScope;
use crate::rules::Rule;

/// The most grants that are remembered. Up to this many, values that were replaced go on being masked.
const MAX_REMEMBERED: usize = 64;

/// One credential: its placeholder, its real value, and where that value may be sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub placeholder: String,
    pub value: Sensitive,
    pub hosts: Vec<String>,
    /// The name of the only header in which the placeholder is replaced.
    pub header: String,
    /// The requests that the credential may be added to. An empty list stands for all.
    pub allow: Vec<Rule>,
}

/// All the grants that the proxy holds.
pub struct Grants {
    pub git_scope: Option<GitScope>,
    /// Every grant, the newest last. One with no hosts is only masked.
    all: Mutex<Vec<Grant>>,
    changed: Notify,
}

impl Grants {
    pub fn new(git_scope: Option<GitScope>) -> Grants {
        Grants { git_scope, all: Mutex::default(), changed: Notify::new() }
    }

    pub fn all(&self) -> MutexGuard<'_, Vec<Grant>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a grant. An older value of the same placeholder loses its hosts, but is still masked.
    pub fn add(&self, new: Grant) {
        let mut all = self.all();
        all.retain(|old| old.placeholder != new.placeholder || old.value.0 != new.value.0);
        all.iter_mut()
            .filter(|old| old.placeholder == new.placeholder)
            .for_each(|old| old.hosts.clear());
        if let Some(oldest) =
            all.iter().position(|old| old.hosts.is_empty()).filter(|_| all.len() >= MAX_REMEMBERED)
        {
            all.remove(oldest);
        }
        all.push(new);
        self.changed.notify_waiters();
    }

    pub fn placeholders_for(&self, host: &Host) -> Vec<String> {
        self.all()
            .iter()
            .filter(|grant| grant.is_for(host))
            .map(|grant| grant.placeholder.clone())
            .collect()
    }

    /// Returns once one of `placeholders` is no longer granted for `host`.
    pub async fn revoked(&self, host: &Host, placeholders: &[String]) {
        loop {
            let changed = self.changed.notified();
            let granted = self.placeholders_for(host);
            if !placeholders.iter().all(|placeholder| granted.contains(placeholder)) {
                return;
            }
            changed.await;
        }
    }

    /// Whether any grant is for `host`.
    pub fn cover(&self, host: &Host) -> bool {
        self.all().iter().any(|grant| grant.is_for(host))
    }

    /// Returns the patterns that mask every value in a reply, replaced values included.
    pub fn patterns(&self) -> Arc<Patterns> {
        Arc::new(Patterns::of(self.all().iter().map(|grant| &grant.value.0[..])))
    }
}

impl Grant {
    pub fn is_for(&self, host: &Host) -> bool {
        self.hosts.iter().any(|granted| Host::parse(granted).as_ref() == Some(host))
    }
}
