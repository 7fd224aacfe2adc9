//! Downloads the distribution's kernel with apt, which checks it against the signed package lists.

use std::process::Command;
use std::{fs, io};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, files};

use super::{Kernel, initramfs, store, unpacked_in};
use crate::process::output_of;

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// The name prefixes of the packages that hold the kernel or its modules.
const PARTS: [&str; 4] = ["linux-image-", "linux-modules-", "linux-binary-", "linux-base-"];
/// The advice for a user whose host cannot fetch a kernel.
pub const UNPACK_ONE: &str =
    "unpack a kernel package into a directory, and set BRIG_KERNEL_DIR to it";

pub fn is_possible(context: &Context) -> bool {
    context.which("apt-get").is_some()
}

/// Downloads and unpacks the distribution's current kernel. The caller must hold the lock on the directory of kernels.
pub fn from_apt(context: &Context, progress: &dyn Progress) -> Result<Kernel> {
    if !is_possible(context) {
        return Err(Failure::runtime("there is no apt here to fetch a guest kernel with")
            .action(UNPACK_ONE));
    }
    fetch(context, progress).map_err(|error| {
        Failure::runtime(format!("there is no guest kernel, and none could be fetched: {error}"))
            .action("run `sudo apt-get update`, then `brig kernel update`")
            .action(format!("or {UNPACK_ONE}"))
    })
}

fn fetch(context: &Context, progress: &dyn Progress) -> io::Result<Kernel> {
    progress.stage("looking for a guest kernel");
    // Debian's kernel for virtual machines is tried first, then Ubuntu's.
    let candidates = [format!("linux-image-cloud-{ARCHITECTURE}"), "linux-image-virtual".into()];
    let packages = candidates
        .into_iter()
        .map(|metapackage| parts_of(context, metapackage))
        .find(|parts| !matches!(parts.as_deref(), Ok([] | [_])));
    let packages = packages.ok_or_else(|| io::Error::other("apt knows no kernel package"))??;

    let draft = store(context).join(".draft");
    files::remove_tree(&draft)?;
    let unpacked = draft.join("unpacked");
    fs::create_dir_all(&unpacked)?;
    progress.announce(&format!("downloading the guest kernel, {}", packages[0]));
    output_of(tool(context, "apt-get").arg("download").args(&packages[1..]).current_dir(&draft))?;
    progress.stage("unpacking the guest kernel");
    for archive in fs::read_dir(&draft)?.flatten().filter(|entry| entry.path().is_file()) {
        output_of(tool(context, "dpkg-deb").arg("-x").arg(archive.path()).arg(&unpacked))?;
    }
    let no_kernel = || io::Error::other(format!("{} holds no kernel", packages[0]));
    let kernel = unpacked_in(&unpacked).pop().ok_or_else(no_kernel)?;
    initramfs::modules(&kernel)?;
    let version = kernel.version;
    if !unpacked.join("lib").exists() {
        std::os::unix::fs::symlink("usr/lib", unpacked.join("lib"))?;
    }
    // The guest's kmod needs this index. Without it, the guest uses brig's own `modprobe`.
    if let Some(depmod) = context.system_tool("depmod") {
        output_of(Command::new(depmod).arg("-b").arg(&unpacked).arg(&version))?;
    }
    let top = store(context).join(&version);
    if !unpacked_in(&top).iter().any(Kernel::is_complete) {
        files::remove_tree(&top)?;
        rustix::fs::syncfs(fs::File::open(&unpacked)?)?;
        fs::rename(&unpacked, &top)?;
    }
    files::remove_tree(&draft)?;
    unpacked_in(&top).pop().ok_or_else(no_kernel)
}

/// Returns `metapackage`, followed by the kernel packages that it depends on, directly or indirectly.
fn parts_of(context: &Context, metapackage: String) -> io::Result<Vec<String>> {
    let mut parts = vec![metapackage];
    let mut next = 0;
    while let Some(package) = parts.get(next) {
        let listing =
            match output_of(tool(context, "apt-cache").args(["depends", "--important", package])) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(error),
                listing => listing.unwrap_or_default(),
            };
        for name in listing
            .lines()
            .filter_map(|line| line.trim_start_matches([' ', '|']).strip_prefix("Depends: "))
        {
            if PARTS.iter().any(|prefix| name.starts_with(prefix))
                && !parts.iter().any(|part| part == name)
            {
                parts.push(name.to_owned());
            }
        }
        next += 1;
    }
    Ok(parts)
}

fn tool(context: &Context, name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", context.safe_path());
    command
}
