//! This runtime's lines of `brig doctor`.

use std::path::PathBuf;

use brig_base::check::Check;
use brig_base::{Context, Result};
use brig_confine::Mechanisms;

use crate::accelerator::{Accelerator, check_kvm};
use crate::builtin::KIND;
use crate::{disk, kernel, qemu};

const SECONDS_A_DAY: u64 = 24 * 60 * 60;

/// Checks the accelerator, QEMU, the guest's kernel and confinement, in that order.
pub fn all(context: &Context, qemu: &Result<PathBuf>) -> Vec<Check> {
    let version = qemu.clone().and_then(|bin| Ok((qemu::version(&bin)?, bin)));
    let runtime = match version.and_then(|found| disk::formatter(context).map(|_| found)) {
        Ok((version, bin)) => {
            Check::ok("runtime", format!("{KIND} {version} at {}", bin.display()))
        }
        Err(failure) => Check::from_notice("runtime", &failure.notice),
    };
    let boot = if qemu.is_ok() { boot(context) } else { Check::skipped("boot", "not reached") };
    vec![acceleration(context), runtime, boot, confinement(context)]
}

fn acceleration(context: &Context) -> Check {
    match (Accelerator::choose(context), check_kvm()) {
        (Ok(Accelerator::Kvm), _) => Check::ok("virtual", "KVM, through /dev/kvm"),
        (Ok(_), Ok(())) => Check::failed(
            "virtual",
            "BRIG_ACCEL chooses emulation, though KVM works",
            "unset BRIG_ACCEL",
        ),
        (Ok(_), Err(mut failure)) => {
            failure.notice.text += "; sandboxes run under emulation, slowly";
            Check::from_notice("virtual", &failure.notice)
        }
        (Err(failure), _) => Check::from_notice("virtual", &failure.notice),
    }
}

fn boot(context: &Context) -> Check {
    let can_fetch = kernel::can_be_fetched(context);
    let found = kernel::installed(context)
        .map(|found| found.or_else(|| kernel::of_host().filter(|_| !can_fetch)));
    match found
        .and_then(|found| found.map(|kernel| kernel.check(context).map(|()| kernel)).transpose())
    {
        Ok(Some(kernel)) => {
            let built = kernel.image.metadata().and_then(|metadata| metadata.modified()).ok();
            let days = built.and_then(|built| built.elapsed().ok()).unwrap_or_default().as_secs()
                / SECONDS_A_DAY;
            let top = kernel.top.display();
            let version = kernel.version;
            Check::ok("boot", format!("assets present at {top} (Linux {version}, {days} days old)"))
        }
        Ok(None) if !can_fetch => Check::failed(
            "boot",
            "there is no guest kernel, and no apt to fetch one with",
            kernel::how_to_get_one(context),
        ),
        Ok(None) => {
            let fix = "run `brig kernel update`, or leave it to the first `brig run`";
            Check::failed("boot", "no guest kernel has been fetched", fix)
        }
        Err(failure) => Check::from_notice("boot", &failure.notice),
    }
}

fn confinement(context: &Context) -> Check {
    let holding =
        |mechanisms: &str| format!("{mechanisms} on QEMU, the file server, gateway and proxy");
    let mechanisms = Mechanisms::of_host();
    if let Err(cause) = mechanisms.self_test() {
        return Check::failed(
            "confine",
            format!("a process cannot be confined, so no sandbox starts: {cause}"),
            "run brig outside any other sandbox",
        );
    }
    match mechanisms {
        // The directory of guest homes stands in for a sandbox's shares here, since every sandbox shares a home.
        mechanisms if mechanisms.skips_new_root(&[&context.dirs.homes()]) => Check::ok(
            "confine",
            holding("seccomp, Landlock and namespaces")
                + "; mounts are private here, so only Landlock limits the file server's files",
        ),
        Mechanisms { landlock: true, namespaces: true } => {
            Check::ok("confine", holding("seccomp, Landlock and namespaces"))
        }
        Mechanisms { landlock: true, .. } => Check::ok(
            "confine",
            holding("seccomp and Landlock") + "; this host grants no namespaces",
        ),
        Mechanisms { namespaces: true, .. } => Check::ok(
            "confine",
            holding("seccomp and namespaces") + "; this kernel has no Landlock",
        ),
        _ => Check::failed(
            "confine",
            holding("only seccomp") + ", so nothing limits their files",
            "use Linux 5.19 or newer, with landlock in its lsm= list; or allow user namespaces",
        ),
    }
}
