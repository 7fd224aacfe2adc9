//! Keeps the guest's clock in step with the host's, since the guest falls behind while the host sleeps.

use std::io;
use std::time::{Duration, Instant, SystemTime};

const TOLERANCE: Duration = Duration::from_millis(400);
const CONFIRM_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Clock {
    /// Since when the guest's clock has been found ahead, and the smallest lead seen in that time.
    ahead: Option<(Instant, Duration)>,
}

impl Clock {
    /// Corrects the clock by the host's time.
    pub fn follow(&mut self, host: Duration) -> io::Result<()> {
        let own = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.correction(own, host, Instant::now()).map_or(Ok(()), set)
    }

    /// Returns the time to set the clock to, if it needs setting. A message from the host can be late but never
    /// early. So one message is enough to step forward, but stepping back takes a lead that lasts for
    /// [`CONFIRM_AFTER`].
    fn correction(&mut self, own: Duration, host: Duration, now: Instant) -> Option<Duration> {
        let lead = own.saturating_sub(host);
        let earlier = self.ahead.take();
        if lead < TOLERANCE {
            return (host > own + TOLERANCE).then_some(host);
        }
        let (since, least) = earlier.map_or((now, lead), |(since, least)| (since, lead.min(least)));
        if now - since > CONFIRM_AFTER {
            return Some(own - least);
        }
        self.ahead = Some((since, least));
        None
    }
}

pub fn set(since_epoch: Duration) -> io::Result<()> {
    let now = since_epoch.try_into().map_err(io::Error::other)?;
    Ok(rustix::time::clock_settime(rustix::time::ClockId::Realtime, now)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is the guest's time and the host's, in milliseconds. They come 700 ms apart.
    fn corrections<const N: usize>(readings: [(u64, u64); N]) -> [Option<u128>; N] {
        let mut clock = Clock::default();
        let mut now = Instant::now();
        readings.map(|(own, host)| {
            now += Duration::from_millis(700);
            let step =
                clock.correction(Duration::from_millis(own), Duration::from_millis(host), now);
            step.map(|time| time.as_millis())
        })
    }

    #[test]
    fn a_clock_that_is_behind_steps_at_once() {
        assert_eq!(corrections([(1000, 1300), (1700, 9000)]), [None, Some(9000)]);
    }

    #[test]
    fn late_messages_do_not_set_it_back() {
        assert_eq!(corrections([(5000, 1000), (5700, 5700), (6400, 2000)]), [None; 3]);
    }

    #[test]
    fn a_clock_that_stays_ahead_steps_back_by_its_least_lead() {
        assert_eq!(
            corrections([(5000, 1000), (5700, 2700), (6400, 2400)]),
            [None, None, Some(3400)]
        );
    }
}
