//! Checks that share a boot. While a thread has a [`World`](super::World), a failed check is noted and the
//! test goes on, so that one failure does not hide the others. The test fails when the world is dropped.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::time::Duration;

/// Only a guard against hanging. No test measures time.
pub const DEADLINE: Duration = Duration::from_secs(480);
/// What a later step waits for may never come once a check has failed.
const DEADLINE_AFTER_FAILURE: Duration = Duration::from_secs(30);

thread_local! {
    static WORLDS: Cell<usize> = const { Cell::new(0) };
    static FAILED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Collects this thread's failed checks for as long as it lives, and then fails the test with them.
pub struct Collector(());

impl Collector {
    pub fn new() -> Collector {
        WORLDS.set(WORLDS.get() + 1);
        Collector(())
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        WORLDS.set(WORLDS.get() - 1);
        let failed = FAILED.take();
        assert!(
            failed.is_empty() || std::thread::panicking(),
            "these checks failed: {}",
            failed.join(", ")
        );
    }
}

/// Runs a check, which fails by panicking. `BRIG_TEST_FAIL_FAST` ends the test at the first that does.
#[track_caller]
pub fn check(assertion: impl FnOnce()) {
    match catch_unwind(AssertUnwindSafe(assertion)) {
        Ok(()) => {}
        Err(panic) if WORLDS.get() == 0 || std::env::var_os("BRIG_TEST_FAIL_FAST").is_some() => {
            resume_unwind(panic)
        }
        Err(_) => {
            let place = Location::caller().to_string();
            FAILED.with_borrow_mut(|failed| failed.push(place));
        }
    }
}

pub fn has_failed() -> bool {
    std::thread::panicking() || FAILED.with_borrow(|failed| !failed.is_empty())
}

/// How long to wait for a process or a condition.
pub fn deadline() -> Duration {
    if has_failed() { DEADLINE_AFTER_FAILURE } else { DEADLINE }
}

#[test]
fn every_failed_check_is_reported_and_fails_the_test() {
    let outcome = catch_unwind(|| {
        let _collector = Collector::new();
        check(|| panic!("first"));
        check(|| ());
        check(|| panic!("second"));
    });
    let message = outcome.unwrap_err().downcast::<String>().unwrap();
    assert_eq!(message.matches("checks.rs:").count(), 2, "{message}");
    assert!(catch_unwind(|| check(|| panic!("with no world"))).is_err());
}
