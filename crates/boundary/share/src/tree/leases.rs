//! A lease lets the guest cache a watched file for longer than a change that inotify misses may go unseen.
//!
//! The server checks each leased file in the guest's stead. That costs the server one `stat`, where it would cost
//! the guest's next `git status` or search a whole request.

use std::time::{Duration, Instant};

use brig_protocol::{Action, Edit};
use rustix::io::Result;

use super::Tree;
use super::edits::WATCHED_TIMEOUT;
use crate::nodes::NodeId;

/// How long a lease lasts. It ends so that an idle sandbox comes to cost nothing.
const LEASE: Duration = Duration::from_secs(15 * 60);
/// How many files are checked in one go. The guest's requests wait meanwhile.
const CHECKS_AT_ONCE: usize = 512;
/// How many edits end a round of checks, so that PID 1 has repeated them before the next come.
const EDITS_AT_ONCE: usize = 64;

impl Tree {
    /// Leases a regular file whose changes inotify reports, if there is room. Returns how long the guest may cache it.
    pub(super) fn lease(&mut self, id: NodeId) -> Result<Duration> {
        let node = self.nodes.get_mut(id)?;
        let now = Instant::now();
        let is_new = node.leased_until.is_none();
        // A file that the server could not check gets no lease, so the guest asks for it again itself.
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

    /// Checks some of the leased files that are due at `now`. Returns edits that make the guest look up the changed
    /// ones again.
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
