//! nerdctl and docker, which take the same flags.

#[cfg_attr(not(target_os = "linux"), path = "no_egress.rs")]
mod egress;

use std::path::{Path, PathBuf};
use std::process::Command;

use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Failure, Result};
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_config::profile::VolumeKind;
use brig_image::boot_assets::BootAssets;
use brig_image::source::Remote;
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;
use serde_json::Value;

use crate::booted::Booted;
use crate::dialect::Dialect;
use crate::driver::{self, Driver, Launch, each};
use crate::guest::tmpfs_options;
use crate::kinds::NERDCTL;
use crate::program::{self, Program};

const URUNC: &str = "io.containerd.urunc.v2";
const HYPERVISOR: &str = "com.urunc.unikernel.hypervisor=cloud-hypervisor";

/// The driver for nerdctl and docker.
pub struct Container {
    program: Program,
    /// The containerd shim that runs the sandbox, which decides whether it is a microVM.
    shim: String,
}

impl Container {
    pub fn new(program: Program) -> Container {
        let shim = program
            .context
            .var("BRIG_CONTAINERD_RUNTIME")
            .map_or(URUNC.into(), |shim| shim.trim().into());
        Container { program, shim }
    }

    fn networks(&self) -> Result<Vec<String>> {
        Ok(self
            .program
            .ask(&["network", "ls", "--format", "{{.Name}}"])?
            .lines()
            .map(|name| name.trim().into())
            .collect())
    }

    fn repo_digest(&self, image: &str) -> Result<String> {
        self.program.ask(&["image", "inspect", "--format", "{{index .RepoDigests 0}}", image])
    }

    fn join_network(&self, command: &mut Command, plan: &Plan) -> Result<()> {
        let name = &plan.sandbox;
        match plan.settings.network {
            Posture::Shared => return Ok(()),
            Posture::Offline => command.args(["--network", "none"]),
            Posture::Isolated => match self.program.ask(&["network", "create", name]) {
                Err(failure) if !failure.to_string().contains("already exists") => {
                    return Err(failure);
                }
                _ => command.args(["--network", name]),
            },
        };
        match plan.settings.network == Posture::Isolated && plan.filter.is_bound() {
            true => egress::start(&self.program, plan)
                .map(|resolver| each(command, "--dns", [resolver.to_string()])),
            // A firewall that a killed command left behind would block this boot's network.
            false => egress::stop(&self.program, name),
        }
    }
}

impl Driver for Container {
    fn dialect(&self) -> Dialect {
        Dialect {
            exec: &["exec", "-i"],
            directory: "-w",
            variable: "-e",
            root: "0",
            before_command: None,
            mounts_volumes: true,
            splits_at_commas: false,
            logs_status: self.program.kind == NERDCTL,
        }
    }

    fn named_backend(&self) -> Option<String> {
        None
    }

    fn isolation(&self) -> String {
        let class = match &*self.shim {
            shim if shares_kernel(shim) => "container",
            shim if has_word(shim, "urunc") => "microVM",
            _ => "unknown",
        };
        format!("{class} ({} over containerd, {})", self.program.kind, self.shim)
    }

    fn capabilities(&self) -> Capabilities {
        let is_nerdctl = self.program.kind == NERDCTL;
        let shim = &self.shim;
        Capabilities {
            subject: format!("the {} runtime ({shim})", self.program.kind),
            unbootable: shares_kernel(shim).then(|| {
                Failure::general(format!("BRIG_CONTAINERD_RUNTIME names {shim}, which shares this machine's kernel with the agent"))
                    .action("unset it, or name a microVM shim")
            }),
            egress_policy: is_nerdctl,
            isolated_network: true,
            published_ports: true,
            generic_boot: is_nerdctl,
            ..Capabilities::default()
        }
    }

    fn probe_egress(&self) -> Result<()> {
        egress::probe(&self.program)
    }

    fn assets(&self) -> BootAssets<'_> {
        BootAssets::new(&self.program.context, || self.program.context.dirs.data.join("assets"))
    }

    fn assets_download(&self, reference: &str, directory: &Path) -> Result<Command> {
        let oras = self.program.context.which("oras").ok_or_else(|| {
            Failure::runtime("oras, which fetches the boot assets, is not installed")
                .action("install it, or name the assets with BRIG_BOOT_ASSETS")
        })?;
        let mut command = Command::new(oras);
        command
            .env("PATH", self.program.context.safe_path())
            .args(["pull", reference, "--output"])
            .arg(directory);
        Ok(command)
    }

    fn verify(&self, plan: &Plan, progress: &dyn Progress) -> Result<Option<Remote>> {
        let local = || {
            Digest::try_from(
                self.repo_digest(&plan.image.reference).ok()?.trim().split_once('@')?.1.to_owned(),
            )
            .ok()
        };
        brig_image::verify(
            &self.program.context,
            &plan.verify,
            &plan.image.source,
            &local,
            progress,
        )
    }

    fn lacks_image(&self, image: &str) -> bool {
        self.repo_digest(image)
            .is_err_and(|failure| failure.to_string().to_lowercase().contains("no such"))
    }

    fn list(&self) -> Result<Vec<(String, String)>> {
        let output = self.program.ask(&["ps", "-a", "--format", "{{.Names}}\t{{.Status}}"])?;
        let rows = output.lines().filter(|line| !line.trim().is_empty());
        let rows = rows.map(|row| {
            row.split_once('\t').map(|(name, state)| (name.into(), state.trim().into()))
        });
        rows.collect::<Option<_>>().ok_or_else(|| self.program.unexpected("ps", &output))
    }

    fn is_running(&self, sandbox: &str) -> Result<bool> {
        let output = self.program.ask(&[
            "ps",
            "--filter",
            &format!("name=^{sandbox}$"),
            "--format",
            "{{.Names}}",
        ])?;
        // A dot in the filter matches any character, so other names may come too.
        match output.lines().all(|line| line.trim().is_empty() || line.starts_with("brig-")) {
            true => Ok(output.lines().any(|line| line.trim() == sandbox)),
            false => Err(self.program.unexpected("ps", &output)),
        }
    }

    fn posture(&self, sandbox: &str) -> Result<Posture> {
        let output = self.program.ask(&["inspect", "--format", "{{json .}}", sandbox])?;
        let found: Value = serde_json::from_str(&output)
            .map_err(|_| self.program.unexpected("inspect", &output))?;
        // nerdctl lists every interface, and urunc adds a tap device for its VM.
        let listed = found["NetworkSettings"]["Networks"].as_object().into_iter().flatten();
        let joined = listed.filter(|(name, _)| !name.ends_with("_urunc")).count();
        match found["HostConfig"]["NetworkMode"].as_str().unwrap_or_default() {
            _ if joined > 1 => Err(Failure::general("it is on several networks")),
            "none" => Ok(Posture::Offline),
            "bridge" | "default" => Ok(Posture::Shared),
            own if own == sandbox => Ok(Posture::Isolated),
            other => Err(Failure::general(format!("its network mode is {other:?}"))),
        }
    }

    fn drift(&self, plan: &Plan, booted: &Booted) -> Option<String> {
        if booted.ports != plan.settings.publish {
            return Some("its published ports have changed".into());
        }
        let is_policed = plan.filter.is_bound() && plan.settings.network != Posture::Offline;
        (is_policed && !egress::is_running(&self.program, &plan.sandbox))
            .then(|| "its egress resolver is not running".into())
    }

    fn prepare_run(&self, plan: &Plan, launch: &Launch<'_>) -> Result<Command> {
        let profile = &plan.profile;
        let mut shares = driver::shares(plan, &[':'])?;
        let mut scratch = Vec::new();
        for volume in &profile.volumes {
            let target = profile.guest_path(&volume.path);
            match volume.kind {
                VolumeKind::Hostmount => {
                    shares.push(driver::share(&plan.home.host.join(&volume.path), &target, &[':'])?)
                }
                _ if target.contains(':') => {
                    return Err(Failure::general(format!(
                        "this runtime cannot mount a tmpfs at {target}, which has a colon"
                    )));
                }
                _ => scratch.push(format!("{target}:{}", tmpfs_options(volume))),
            }
        }
        let mut command = self.program.command();
        command.args(["run", "--detach", "--name", &plan.sandbox, "--runtime", &self.shim]);
        command.args([
            "--memory",
            &format!("{}m", plan.settings.mem),
            "--cpus",
            &plan.settings.cpus.to_string(),
        ]);
        command.args(["--pull", &plan.image.pull.to_string()]);
        self.join_network(&mut command, plan)?;
        each(
            &mut command,
            "--publish",
            plan.settings
                .publish
                .iter()
                .map(|port| format!("{}:{}/{}", port.host, port.guest, port.protocol)),
        );
        each(&mut command, "--annotation", &launch.annotations);
        each(&mut command, "--annotation", profile.generic_boot.then_some(HYPERVISOR));
        each(&mut command, "-v", shares);
        each(&mut command, "--tmpfs", scratch);
        program::forward(&mut command, &self.dialect(), plan, launch.env)?;
        command.args([&launch.image, "sleep", "infinity"]);
        Ok(command)
    }

    fn open_ports_of(&self, _: &Plan) -> Result<()> {
        Ok(())
    }

    fn set_ports(&self, sandbox: &str, _: &[Port]) -> Result<()> {
        let failure = Failure::general(format!(
            "{} sets the ports of {sandbox} only when it creates it",
            self.program.kind
        ));
        Err(failure
            .action("remove the sandbox, and run it again with --publish")
            .action("or stop it first, which keeps its home"))
    }

    fn open_ports(&self, _: &str, _: &[Port]) -> Option<Vec<Port>> {
        None
    }

    fn close_network(&self, sandbox: &str) -> Result<()> {
        egress::stop(&self.program, sandbox)
    }

    fn free_network(&self, sandbox: &str) -> Result<()> {
        match self.networks()?.iter().any(|name| name == sandbox) {
            true => self.program.ask(&["network", "rm", sandbox]).map(drop),
            false => Ok(()),
        }
    }

    fn prune(&self) -> Result<()> {
        let held = self.list()?;
        for name in self
            .networks()?
            .iter()
            .filter(|name| name.starts_with("brig-") && held.iter().all(|(own, _)| own != *name))
        {
            // The engine refuses to remove a network that is in use, which must stay.
            let _ = self.program.ask(&["network", "rm", name]);
        }
        Ok(())
    }

    fn gateway_log(&self, sandbox: Option<&str>) -> Result<PathBuf> {
        let none = || {
            Failure::not_found(format!("{} has no gateway", self.program.kind)).note(
                "on nerdctl, a running sandbox with a policy logs the names that it is refused",
            )
        };
        sandbox.and_then(|sandbox| egress::log(&self.program, sandbox)).ok_or_else(none)
    }
}

fn has_word(shim: &str, word: &str) -> bool {
    shim.rsplit('/')
        .next()
        .unwrap_or(shim)
        .split(['.', '-', '_'])
        .any(|part| part.eq_ignore_ascii_case(word))
}

/// Whether `shim` is known to run containers on the host's kernel. An empty name means the engine's default, runc.
fn shares_kernel(shim: &str) -> bool {
    let real = Path::new(shim).canonicalize().unwrap_or_default();
    let is_known = |name: &str| has_word(name, "runc") || has_word(name, "crun");
    ["", "io.containerd.runtime.v1.linux"].contains(&shim)
        || is_known(shim)
        || is_known(&real.to_string_lossy())
}

#[cfg(test)]
mod tests {
    #[test]
    fn runc_and_crun_are_known_under_each_name() {
        for shim in [
            "runc",
            "/opt/bin/crun",
            "io.containerd.runc.v2",
            "any.RUNC.v1",
            "containerd-shim-runc-v2",
            "",
        ] {
            assert!(super::shares_kernel(shim), "{shim}");
        }
        for shim in [super::URUNC, "io.containerd.kata.v2", "runsc", "/runc/urunc"] {
            assert!(!super::shares_kernel(shim), "{shim}");
        }
    }
}
