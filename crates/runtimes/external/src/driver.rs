//! What differs between the programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Failure, Result};
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_image::boot_assets::BootAssets;
use brig_image::source::Remote;
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;

use crate::booted::Booted;
use crate::dialect::Dialect;

/// What a boot needs beyond its plan.
pub struct Launch<'a> {
    /// The reference of the image to boot, which is exact if the image was verified.
    pub image: String,
    /// The OCI annotations that name the boot assets, for a profile that uses those.
    pub annotations: Vec<String>,
    pub env: &'a [(String, Secret)],
}

/// The part of an external runtime that differs between hull and the container engines.
pub trait Driver: Send + Sync {
    fn dialect(&self) -> Dialect;
    /// The hypervisor backend that the user or the profile chose, if any.
    fn named_backend(&self) -> Option<String>;
    /// Describes for the user what isolates the guest, such as `microVM (hull, vz backend)`.
    fn isolation(&self) -> String;
    fn capabilities(&self) -> Capabilities;
    /// Fails unless the program and this host can enforce an egress policy.
    fn probe_egress(&self) -> Result<()>;

    fn assets(&self) -> BootAssets<'_>;
    /// The command that downloads the boot assets `reference` into `directory`.
    fn assets_download(&self, reference: &str, directory: &Path) -> Result<Command>;
    /// The verified image to boot, in place of the plan's tag.
    fn verify(&self, plan: &Plan, progress: &dyn Progress) -> Result<Option<Remote>>;

    /// Whether the program is known not to have the image yet.
    fn lacks_image(&self, image: &str) -> bool;

    /// Each sandbox's name and state.
    fn list(&self) -> Result<Vec<(String, String)>>;
    fn is_running(&self, sandbox: &str) -> Result<bool>;
    /// Asks the program which kind of network the sandbox is on.
    fn posture(&self, sandbox: &str) -> Result<Posture>;
    /// Why the running sandbox's network cannot serve the plan.
    fn drift(&self, plan: &Plan, booted: &Booted) -> Option<String>;

    /// Makes the sandbox's network, and returns the command that boots onto it.
    fn prepare_run(&self, plan: &Plan, launch: &Launch<'_>) -> Result<Command>;
    /// Opens the plan's ports on a running sandbox that has not drifted.
    fn open_ports_of(&self, plan: &Plan) -> Result<()>;
    /// Makes a running sandbox publish exactly `ports`. Fails if the program cannot change them.
    fn set_ports(&self, sandbox: &str, ports: &[Port]) -> Result<()>;
    /// Returns those of `ports` that are open, or `None` if that cannot be told. It opens none.
    fn open_ports(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>>;

    /// Stops the network of a sandbox that is known to have stopped.
    fn close_network(&self, sandbox: &str) -> Result<()>;
    /// Deletes the network of a sandbox that has been removed.
    fn free_network(&self, sandbox: &str) -> Result<()>;
    /// Removes the networks and gateways that no sandbox uses.
    fn prune(&self) -> Result<()>;
    /// The log of a sandbox's gateway or, with no sandbox, of the shared one.
    fn gateway_log(&self, sandbox: Option<&str>) -> Result<PathBuf>;
}

/// Returns the mount argument `HOST:GUEST`. Fails if a path holds one of the `separators`, at which the program
/// would split it. Also fails if the host's path holds a symlink, since the program opens it later, by name.
pub fn share(host: &Path, guest: &str, separators: &[char]) -> Result<String> {
    let text = host.to_string_lossy();
    if let Some(mark) =
        separators.iter().find(|mark| text.contains(**mark) || guest.contains(**mark))
    {
        let failure = Failure::general(format!(
            "this runtime cannot mount {text} at {guest}: it would split the path at {mark:?}"
        ));
        return Err(failure.action("rename the directory, or use BRIG_RUNTIME=builtin"));
    } else if !host.canonicalize().is_ok_and(|real| real == host) {
        return Err(Failure::general(format!("{text} has gone, or has become a symlink"))
            .action("look at it, then run again"));
    }
    Ok(format!("{text}:{guest}"))
}

/// The mount arguments for the home, then the project.
pub fn shares(plan: &Plan, separators: &[char]) -> Result<Vec<String>> {
    [&plan.home]
        .into_iter()
        .chain(&plan.project)
        .map(|mount| share(&mount.host, &mount.guest, separators))
        .collect()
}

/// Gives a repeatable flag once for each value.
pub fn each(
    command: &mut Command,
    flag: &str,
    values: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
) {
    for value in values {
        command.arg(flag).arg(value);
    }
}
