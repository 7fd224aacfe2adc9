//! Context for errors, and retries.

use std::fmt::Display;
use std::io;
use std::time::Duration;

/// Adds what was being attempted to an error, for the message that reaches the user.
pub trait ResultExt<T> {
    fn or_cannot(self, what: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> ResultExt<T> for Result<T, E> {
    fn or_cannot(self, what: impl Display) -> io::Result<T> {
        self.map_err(Into::into)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot {what}: {error}")))
    }
}

/// Retries while a device is not found: devices appear a moment after their driver loads.
pub fn retry_until_present<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..6000 {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
    attempt()
}
