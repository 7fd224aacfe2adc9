//! A limit on what a guest can cause in a minute.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RateLimiter {
    admitted: VecDeque<Instant>,
    /// Whether the last attempt was refused.
    pub is_over: bool,
}

impl RateLimiter {
    /// Admits an attempt, and counts it, if fewer than `rate` were admitted in the last minute.
    pub fn admits(&mut self, rate: usize) -> bool {
        while self.admitted.pop_front_if(|time| time.elapsed() > MINUTE).is_some() {}
        self.is_over = self.admitted.len() >= rate;
        self.admitted.extend((!self.is_over).then(Instant::now));
        !self.is_over
    }
}
