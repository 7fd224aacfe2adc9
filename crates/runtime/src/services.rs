//! What a runtime offers if it can keep programs running in the guest with no command attached.

use std::time::Duration;

use brig_base::Result;
use brig_base::secret::Secret;
use brig_plan::Plan;

use crate::exec::Process;

/// A program that a target keeps running in the guest.
pub struct Service<'a> {
    pub name: &'a str,
    /// The script that runs the service.
    pub run: &'a str,
    /// A script that succeeds once the service is ready, if it has one.
    pub ready: Option<&'a str>,
    /// How long the service has to become ready.
    pub timeout: Duration,
    pub env: Vec<(String, Secret)>,
}

/// Starts a target's services in a running guest.
pub trait Services {
    /// Starts the service, unless it is running or has ended successfully. The returned process exits 0 once
    /// the service is ready, and otherwise gives the reason on its stderr. The service's own output goes to
    /// the console.
    fn start_service(&self, plan: &Plan, service: Service<'_>) -> Result<Process>;
}
