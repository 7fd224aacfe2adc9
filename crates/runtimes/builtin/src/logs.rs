//! The log files in a sandbox's directory.

/// What the guest printed on its console.
pub const CONSOLE_LOG: &str = "console.log";
/// The connections and requests that were refused.
pub const GATEWAY_LOG: &str = "gateway.log";
/// What the supervisor and its children have logged.
pub const SUPERVISOR_LOG: &str = "supervisor.log";
