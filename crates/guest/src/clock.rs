//! Keeps the guest's clock with the host's, which may have slept.

use std::io;
use std::time::{Duration, Instant, SystemTime};

const TOLERANCE: Duration = Duration::from_millis(400);
const SECOND_OPINION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Clock {
    /// When it was last found ahead, and by how much.
    ahead: Option<(Instant, Duration)>,
}

impl Clock {
    /// A message can be late but never early. So one is enough to step forward, and it takes two
    /// to step back.
    pub fn follow(&mut self, host: Duration) -> io::Result<()> {
        let own = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let lead = own.saturating_sub(host);
        match self.ahead.take() {
            _ if host > own + TOLERANCE => return set(host),
            _ if lead < TOLERANCE => {}
            Some((since, earlier)) if since.elapsed() > SECOND_OPINION => {
                return set(own - lead.min(earlier));
            }
            earlier => {
                self.ahead =
                    Some(earlier.map_or((Instant::now(), lead), |(since, earlier)| {
                        (since, lead.min(earlier))
                    }))
            }
        }
        Ok(())
    }
}

pub fn set(since_epoch: Duration) -> io::Result<()> {
    let now = since_epoch.try_into().map_err(io::Error::other)?;
    Ok(rustix::time::clock_settime(rustix::time::ClockId::Realtime, now)?)
}
