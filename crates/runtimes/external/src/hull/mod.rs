//! hull, the runtime of macOS.

mod forwards;
mod gateway;
mod output;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use brig_base::progress::Progress;
use brig_base::{Failure, Notice, Result, ResultExt, tool};
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_config::profile::{Kind, Profile};
use brig_image::boot_assets::BootAssets;
use brig_image::source::Remote;
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;

use self::gateway::Gateway;
use crate::booted::Booted;
use crate::dialect::Dialect;
use crate::driver::{self, Driver, Launch, each};
use crate::program::{self, Program, SHORT_TIMEOUT};

const HVI_NEEDS_MACOS: u32 = 15;
const PROBE: Duration = Duration::from_secs(30);

/// The driver for hull.
pub struct Hull {
    program: Program,
    named_backend: Option<String>,
}

impl Hull {
    pub fn new(program: Program, profile: Option<&Profile>) -> Hull {
        let set = program.context.value(profile.map_or("", |profile| &profile.name), "HYPERVISOR");
        let of_profile = || Some(profile?.hypervisor?.to_string());
        Hull {
            named_backend: set.map(|name| name.trim().to_lowercase()).or_else(of_profile),
            program,
        }
    }

    fn backend(&self) -> &str {
        self.named_backend.as_deref().unwrap_or("vz")
    }

    fn has_gateway(&self, plan: &Plan) -> bool {
        self.backend() == "hvi" && plan.settings.network != Posture::Offline
    }

    /// Returns the failure to report if this macOS is too old for the chosen backend.
    fn check_macos_version(&self) -> Option<Failure> {
        let mut command = Command::new(
            self.program.context.which("sw_vers").filter(|_| self.backend() == "hvi")?,
        );
        let version =
            tool::run(command.arg("-productVersion"), "sw_vers", b"", SHORT_TIMEOUT).ok()?;
        (version.trim().split('.').next()?.parse::<u32>().ok()? < HVI_NEEDS_MACOS).then(|| {
            Failure::general(format!(
                "hull's hvi backend needs macOS {HVI_NEEDS_MACOS}, and this is {}",
                version.trim()
            ))
            .action("set BRIG_HYPERVISOR=vz and BRIG_NETWORK=shared")
        })
    }

    fn instances(&self, output: &str) -> Result<Vec<(String, String)>> {
        output::instances(output).ok_or_else(|| self.program.unexpected("ps", output))
    }
}

impl Driver for Hull {
    fn dialect(&self) -> Dialect {
        Dialect {
            exec: &["exec"],
            directory: "--cwd",
            variable: "--env",
            root: "root",
            before_command: Some("--"),
            mounts_volumes: false,
            // Older releases of hull split at commas, and cannot be told from those that do not.
            splits_at_commas: true,
            logs_status: false,
        }
    }

    fn named_backend(&self) -> Option<String> {
        self.named_backend.clone()
    }

    fn isolation(&self) -> String {
        format!("microVM (hull, {} backend)", self.backend())
    }

    fn capabilities(&self) -> Capabilities {
        let has_gateway = self.backend() == "hvi";
        Capabilities {
            subject: format!("the hull runtime ({} backend)", self.backend()),
            unbootable: self.check_macos_version(),
            display: self.backend() == "vz",
            egress_policy: has_gateway,
            policy_advice: Some("or run with BRIG_HYPERVISOR=hvi, which can"),
            isolated_network: has_gateway,
            published_ports: has_gateway,
            generic_boot: true,
            ..Capabilities::default()
        }
    }

    fn probe_egress(&self) -> Result<()> {
        let what = "hull network-gateway --help";
        let output = tool::output_within(
            self.program.command().args(["network-gateway", "--help"]),
            b"",
            PROBE,
        );
        let output = output.or_cannot(format_args!("run `{what}`"))?;
        match (tool::succeeded(what, &output)? + &String::from_utf8_lossy(&output.stderr))
            .contains("--egress-default")
        {
            true => Ok(()),
            false => {
                Err(Failure::general("its gateway has no --egress-default").action("upgrade hull"))
            }
        }
    }

    fn assets(&self) -> BootAssets<'_> {
        BootAssets::new(&self.program.context, || {
            let output =
                self.program.ask(&["assets", "dir"]).map(|output| PathBuf::from(output.trim()));
            output
                .ok()
                .filter(|path| path.is_absolute())
                .unwrap_or(self.program.context.dirs.home.join(".hull/assets"))
        })
    }

    fn assets_download(&self, reference: &str, directory: &Path) -> Result<Command> {
        let mut command = self.program.command();
        command
            .args(["assets", "pull"])
            .env("HULL_BOOT_ASSETS", directory)
            .env("HULL_BOOT_ASSETS_REF", reference);
        Ok(command)
    }

    fn verify(&self, plan: &Plan, progress: &dyn Progress) -> Result<Option<Remote>> {
        let exact = brig_image::verify(
            &self.program.context,
            &plan.verify,
            &plan.image.source,
            &|| None,
            progress,
        )?;
        let Some(exact) = exact else { return Ok(None) };
        let version = self.program.version().unwrap_or_default();
        if output::boots_by_digest(&version) {
            return Ok(Some(exact));
        }
        let text = format!(
            "hull {version} boots the tag {}, which may not be the image that was verified",
            plan.image.reference
        );
        self.program
            .context
            .warn(Notice::new(text).action("upgrade hull to 0.1.0-rc23 or newer").essential());
        Ok(None)
    }

    fn lacks_image(&self, image: &str) -> bool {
        let output = self.program.ask(&["images", "--json"]).unwrap_or_default();
        output::has_image(&output, image) == Some(false)
    }

    fn list(&self) -> Result<Vec<(String, String)>> {
        let refused = |failure: &Failure| failure.notice.text.contains("exit status");
        let output = self.program.ask(&["ps", "-a"]);
        self.instances(&output.or_else(|failure| {
            if refused(&failure) { self.program.ask(&["ps"]) } else { Err(failure) }
        })?)
    }

    fn is_running(&self, sandbox: &str) -> Result<bool> {
        Ok(self
            .instances(&self.program.ask(&["ps"])?)?
            .iter()
            .any(|(name, state)| name == sandbox && state == "running"))
    }

    fn posture(&self, sandbox: &str) -> Result<Posture> {
        let output = self.program.ask(&["inspect", sandbox])?;
        output::posture(&output).ok_or_else(|| self.program.unexpected("inspect", &output))
    }

    fn drift(&self, plan: &Plan, _: &Booted) -> Option<String> {
        // `self.backend()` is what the next boot would use. The running sandbox may have been booted with a
        // backend that has no gateway.
        let Some(gateway) = Gateway::of(&self.program, &plan.sandbox).ok().flatten() else {
            let needs_one = self.has_gateway(plan)
                && (plan.filter.is_bound() || !plan.settings.publish.is_empty());
            return needs_one.then(|| "it has no gateway".into());
        };
        (plan.settings.network != Posture::Offline && !gateway.is_up())
            .then(|| "its gateway is not running".into())
    }

    fn prepare_run(&self, plan: &Plan, launch: &Launch<'_>) -> Result<Command> {
        // hull splits a repeatable flag's value at commas.
        let shares = driver::shares(plan, &[':', ','])?;
        if let Some(annotation) =
            launch.annotations.iter().find(|annotation| annotation.contains(','))
        {
            let failure = Failure::general(format!("hull may split {annotation} at its comma"));
            return Err(failure.action(
                "keep the boot assets elsewhere, and name that place with BRIG_BOOT_ASSETS",
            ));
        }
        let profile = &plan.profile;
        let mut command = self.program.command();
        let setting = |key: &str| self.program.context.value(&profile.name, key);
        command.args(["run", "--detach", "--name", &plan.sandbox, "--hypervisor", self.backend()]);
        command.args([
            "--net",
            if plan.settings.network == Posture::Offline { "none" } else { "shared" },
        ]);
        command.args(["--pull", &plan.image.pull.to_string()]);
        command.args([
            "--mem",
            &plan.settings.mem.to_string(),
            "--cpus",
            &plan.settings.cpus.to_string(),
        ]);
        each(
            &mut command,
            "--rootfs-type",
            setting("ROOTFS_TYPE").or(profile.rootfs_type.map(|kind| kind.to_string())),
        );
        each(&mut command, "--annotation", &launch.annotations);
        self.close_network(&plan.sandbox)?;
        if self.has_gateway(plan) {
            let gateway = Gateway::start(&self.program, plan)?;
            forwards::set(&gateway, &plan.settings.publish)?;
            command
                .arg("--gateway-sock")
                .arg(&gateway.socket)
                .args(["--gateway-cidr", &gateway.guest.to_string()]);
        } else {
            self.free_network(&plan.sandbox)?;
        }
        each(&mut command, "--shared-dir", shares);
        if profile.kind() == Kind::Gui {
            each(
                command.arg("--gui"),
                "--gui-title",
                setting("TITLE").or(profile.gui_title.clone()),
            );
        }
        program::forward(&mut command, &self.dialect(), plan, launch.env)?;
        command.arg(&launch.image);
        Ok(command)
    }

    fn open_ports_of(&self, plan: &Plan) -> Result<()> {
        if plan.settings.publish.is_empty() {
            Ok(())
        } else {
            self.set_ports(&plan.sandbox, &plan.settings.publish)
        }
    }

    fn set_ports(&self, sandbox: &str, ports: &[Port]) -> Result<()> {
        match Gateway::of(&self.program, sandbox)? {
            Some(gateway) => forwards::set(&gateway, ports),
            None if ports.is_empty() => Ok(()),
            None => Err(Failure::general(format!("{sandbox} was started with no gateway"))
                .action("stop it, and run it with BRIG_HYPERVISOR=hvi")),
        }
    }

    fn open_ports(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>> {
        if !self.is_running(sandbox).ok()? {
            return Some(Vec::new());
        }
        let open = forwards::list(&Gateway::of(&self.program, sandbox).ok()??).ok()?;
        Some(ports.iter().copied().filter(|port| open.contains(port)).collect())
    }

    fn close_network(&self, sandbox: &str) -> Result<()> {
        match Gateway::of(&self.program, sandbox)? {
            Some(gateway) if gateway.is_own => gateway.stop(),
            Some(gateway) if gateway.is_up() => forwards::set(&gateway, &[]),
            _ => Ok(()),
        }
    }

    fn free_network(&self, sandbox: &str) -> Result<()> {
        gateway::free_address(&self.program.context, sandbox)
    }

    fn prune(&self) -> Result<()> {
        gateway::stop_shared_if_idle(&self.program.context)
    }

    fn gateway_log(&self, sandbox: Option<&str>) -> Result<PathBuf> {
        Ok(gateway::socket(&self.program.context, sandbox)?.with_extension("log"))
    }
}
