//! brig's helper processes, which are brig itself in another role.

use std::process::ExitCode;

/// Runs the helper that `role` names, if it names one. A program's `main` calls this first, with its
/// first argument.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    #[cfg(target_os = "linux")]
    let of_runtimes = [brig_builtin::run_helper, brig_firewall::run_helper, brig_image::run_helper];
    #[cfg(not(target_os = "linux"))]
    let of_runtimes: [fn(&str) -> Option<ExitCode>; 0] = [];
    of_runtimes.iter().find_map(|run| run(role)).or_else(|| crate::held::run_helper(role))
}
