//! Chooses how QEMU runs the guest: with KVM where that works, and under emulation otherwise.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};

use brig_base::{Context, Failure, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Kvm,
    Emulation,
}

impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Accelerator::Kvm { "KVM" } else { "emulation" })
    }
}

impl Accelerator {
    /// Returns the accelerator that `BRIG_ACCEL` names or, if it is unset, the fastest one that works.
    pub fn choose(context: &Context) -> Result<Accelerator> {
        match context.var("BRIG_ACCEL").map(|value| value.trim().to_ascii_lowercase()).as_deref() {
            None => Ok(check_kvm().map_or(Accelerator::Emulation, |()| Accelerator::Kvm)),
            Some("tcg") => Ok(Accelerator::Emulation),
            Some("kvm") => check_kvm()
                .map(|()| Accelerator::Kvm)
                .map_err(|failure| failure.action("or unset BRIG_ACCEL, to run under emulation")),
            Some(other) => {
                Err(Failure::runtime(format!("BRIG_ACCEL: {other:?} is not one of kvm, tcg"))
                    .action("correct it, or unset it"))
            }
        }
    }
}

/// Checks that KVM is usable, without booting. Some cloud hosts have a `/dev/kvm` on which a stock
/// kernel cannot start; they are told apart by the CPU's flags.
pub fn check_kvm() -> Result<()> {
    if cfg!(target_arch = "x86_64") && !cpu_can_virtualise() {
        return Err(Failure::runtime("KVM is not usable: the CPU shows neither vmx nor svm")
            .action(
                "turn on virtualisation in the firmware, or nested virtualisation for this VM",
            ));
    }
    let Err(error) = File::options().read(true).write(true).open("/dev/kvm") else { return Ok(()) };
    Err(Failure::runtime(format!("KVM is not usable: /dev/kvm: {error}")).action(
        match error.kind() {
            ErrorKind::PermissionDenied => "run `sudo usermod -aG kvm $USER`, then log in again",
            _ => {
                "load the kernel's KVM module: `sudo modprobe kvm_intel` or `sudo modprobe kvm_amd`"
            }
        },
    ))
}

fn cpu_can_virtualise() -> bool {
    let Ok(info) = File::open("/proc/cpuinfo") else { return false };
    let flags =
        BufReader::new(info).lines().map_while(Result::ok).find(|line| line.starts_with("flags"));
    flags.is_some_and(|flags| flags.split(' ').any(|flag| flag == "vmx" || flag == "svm"))
}
