//! Lets the guest remember a watched file for longer than a change that inotify misses may go unseen.
//!
//! The server looks at each such file in the guest's stead. That costs it a `stat`, where it would cost the
//! guest's next `git status` or search a request.

use std::time::{Duration, Instant};

use brig_protocol::{Action, Edit};
use rustix::io::Result;

use super::Tree;
use super::edits::WATCHED_TIMEOUT;
use crate::nodes::NodeId;

/// It ends, so that an idle sandbox comes to cost nothing.
const LEASE: Duration = Duration::from_secs(15 * 60);
/// The guest's requests wait while these are checked.
const CHECKS_AT_ONCE: usize = 512;
/// PID 1 has repeated this many before the next come.
const EDITS_AT_ONCE: usize = 64;

impl Tree {
    /// Returns how long the guest may remember a regular file whose changes inotify reports.
    pub(super) fn lease(&mut self, id: NodeId) -> Result<Duration> {
        let node = self.nodes.get_mut(id)?;
        let now = Instant::now();
        let is_new = node.leased_until.is_none();
        // What could not be checked here is left to the guest.
        if is_new && self.checks.len() >= self.quota.leased || !node.has_room_for_former_place() {
            return Ok(WATCHED_TIMEOUT);
        } else if is_new {
            self.checks.push_back((now + WATCHED_TIMEOUT, id));
        }
        node.leased_until = Some(now + LEASE);
        Ok(LEASE)
    }

    /// How long [`Tree::check_leases`] can wait. No lease that is given meanwhile is due sooner.
    pub fn until_next_check(&self) -> Duration {
        let next = self.checks.front();
        next.map_or(WATCHED_TIMEOUT, |(due, _)| due.saturating_duration_since(Instant::now()))
    }

    /// Checks some of the files that are due at `now`, and has the guest look those up again that have changed.
    pub fn check_leases(&mut self, now: Instant) -> Vec<Edit> {
        let mut edits = Vec::new();
        for _ in 0..CHECKS_AT_ONCE {
            let has_room = edits.len() < EDITS_AT_ONCE;
            let Some((_, id)) = self.checks.pop_front_if(|(due, _)| has_room && *due <= now) else {
                break;
            };
            let version = self.nodes.open_path(id).ok().map(|(_, status)| status.version());
            let Ok(node) = self.nodes.get_mut(id) else { continue };
            let mut places = std::mem::take(&mut node.former_places);
            places.extend(node.places().iter().filter(|_| node.reported != version).cloned());
            if node.leased_until.take_if(|end| *end <= now).is_none() {
                self.checks.push_back((now + WATCHED_TIMEOUT, id));
            }
            let outdated = places
                .iter()
                .flat_map(|(parent, name)| self.edit_of((*parent, name), Action::Outdated));
            // PID 1 cannot open a longer path.
            edits.extend(outdated.filter(|edit| edit.directory.len() < libc::PATH_MAX as usize));
        }
        edits
    }
}
