//! Lets the guest remember a watched file for longer than a change that inotify misses may go unseen.
//!
//! The server looks at each such file in the guest's stead. That costs it a `stat`, where it would cost the
//! guest's next `git status` or search a request.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use brig_protocol::{Action, Edit};

use super::Tree;
use super::edits::WATCHED_TIMEOUT;
use crate::nodes::NodeId;

/// It ends, so that an idle sandbox comes to cost nothing.
const LEASE: Duration = Duration::from_secs(15 * 60);
/// The guest's requests wait while these are checked.
const CHECKS_AT_ONCE: usize = 512;

#[derive(Default)]
pub struct Leases {
    ends: HashMap<NodeId, Instant>,
    /// Each of those nodes once, by the time of its next check.
    checks: VecDeque<(Instant, NodeId)>,
}

impl Tree {
    /// Returns how long the guest may remember a regular file whose changes inotify reports.
    pub(super) fn lease(&mut self, id: NodeId) -> Duration {
        let (Leases { ends, checks }, now) = (&mut self.leases, Instant::now());
        if ends.len() >= self.quota.leased && !ends.contains_key(&id) {
            return WATCHED_TIMEOUT;
        } else if ends.insert(id, now + LEASE).is_none() {
            checks.push_back((now + WATCHED_TIMEOUT, id));
        }
        LEASE
    }

    /// How long [`Tree::check_leases`] can wait. No lease that is given meanwhile is due sooner.
    pub fn until_next_check(&self) -> Duration {
        let next = self.leases.checks.front();
        next.map_or(WATCHED_TIMEOUT, |(due, _)| due.saturating_duration_since(Instant::now()))
    }

    /// Checks some of the files that are due at `now`, and has the guest ask again for those that have changed.
    pub fn check_leases(&mut self, now: Instant) -> Vec<Edit> {
        let mut edits = Vec::new();
        for _ in 0..CHECKS_AT_ONCE {
            let Some((_, id)) = self.leases.checks.pop_front_if(|(due, _)| *due <= now) else {
                break;
            };
            let Some(node) = self.nodes.get(id).ok().filter(|_| self.leases.ends[&id] > now) else {
                self.leases.ends.remove(&id);
                continue;
            };
            self.leases.checks.push_back((now + WATCHED_TIMEOUT, id));
            if node.reported != self.nodes.pin(id).ok().map(|(_, status)| status.version()) {
                let places = node.places().iter();
                edits
                    .extend(places.flat_map(|(parent, name)| {
                        self.edit_of((*parent, name), Action::Outdated)
                    }));
            }
        }
        edits
    }
}
