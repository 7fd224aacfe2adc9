//! The values that the proxy holds, and the hosts that each may go to.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use brig_base::mask::Patterns;
use brig_base::sync::locked;
use brig_egress::Host;
use brig_protocol::Sensitive;
use brig_protocol::account::Rule;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::git::GitScope;
use crate::permissions::Permissions;

/// The most grants that are remembered. Up to this many, values that were replaced go on being masked.
const MAX_REMEMBERED: usize = 64;

/// One credential: its placeholder, its real value, and where that value may be sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub placeholder: String,
    pub value: Sensitive,
    /// The login's refresh token, which is only masked in replies.
    pub refresh: Option<Sensitive>,
    pub hosts: Vec<String>,
    /// The name of the only header in which the placeholder is replaced.
    pub header: String,
    /// The requests that the credential may be added to. An empty list stands for all.
    pub allow: Vec<Rule>,
}

/// All the grants that the proxy holds.
pub struct Grants {
    pub git_scope: Option<GitScope>,
    pub permissions: Permissions,
    /// Every grant, the newest last. One with no hosts is only masked.
    all: Mutex<Vec<Grant>>,
    /// The refresh tokens that the proxy has seen, the newest last. A service may echo one anywhere.
    refresh_tokens: Mutex<Vec<Sensitive>>,
    changed: Notify,
}

impl Grants {
    pub fn new(git_scope: Option<GitScope>) -> Grants {
        let (permissions, all, refresh_tokens, changed) = Default::default();
        Grants { git_scope, permissions, all, refresh_tokens, changed }
    }

    /// Masks a refresh token in every reply from now on.
    pub fn mask(&self, token: &Sensitive) {
        let mut all = locked(&self.refresh_tokens);
        all.retain(|old| old.0 != token.0);
        let surplus = all.len().saturating_sub(MAX_REMEMBERED);
        all.drain(..surplus);
        all.push(token.clone());
    }

    pub fn all(&self) -> MutexGuard<'_, Vec<Grant>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a grant. An older value of the same placeholder loses its hosts, but is still masked.
    pub fn add(&self, mut new: Grant) {
        new.refresh.take().inspect(|token| self.mask(token));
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

    /// The `--git-scope`, if its token is granted for `host`.
    pub fn scope_at(&self, host: &Host) -> Option<&GitScope> {
        self.git_scope
            .as_ref()
            .filter(|scope| self.placeholders_for(host).contains(&scope.placeholder))
    }

    /// Whether any grant is for `host`.
    pub fn cover(&self, host: &Host) -> bool {
        self.all().iter().any(|grant| grant.is_for(host))
    }

    /// Returns the patterns that mask every value in a reply, replaced values included, and `more`.
    pub fn patterns(&self, more: &[Sensitive]) -> Arc<Patterns> {
        let (grants, refresh_tokens) = (self.all(), locked(&self.refresh_tokens));
        let values =
            grants.iter().map(|grant| &grant.value).chain(refresh_tokens.iter()).chain(more);
        Arc::new(Patterns::of(values.map(|value| &value.0[..])))
    }
}

impl Grant {
    pub fn is_for(&self, host: &Host) -> bool {
        self.hosts.iter().any(|granted| Host::parse(granted).as_ref() == Some(host))
    }
}
