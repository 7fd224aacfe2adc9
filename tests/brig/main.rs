//! Tests of the real `brig` binary, run as a user who is not root. `make test` prepares them.

mod support;

// In the tests below, a failed assertion lets the others that share its boot still run. See `support::checks`.
macro_rules! assert {
    ($($words:tt)*) => { $crate::support::check(|| std::assert!($($words)*)) };
}
macro_rules! assert_eq {
    ($($words:tt)*) => { $crate::support::check(|| std::assert_eq!($($words)*)) };
}
macro_rules! assert_ne {
    ($($words:tt)*) => { $crate::support::check(|| std::assert_ne!($($words)*)) };
}

mod cli;
mod runtimes;
mod vm;
