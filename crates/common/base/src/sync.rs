//! State that threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even after a panic under it, so that one thread's fault does not end the others.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
