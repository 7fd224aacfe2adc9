//! The life cycle of a sandbox on another program, whichever it is.

use std::path::PathBuf;

use brig_base::check::Check;
use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result, ResultExt, tool};
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_config::profile::Profile;
use brig_image::anonymous;
use brig_image::source::Pull;
use brig_plan::Plan;
use brig_plan::plan::RuntimeInfo;
use brig_plan::request::RuntimeStatus;
use brig_runtime::exec::{Command, Process};
use brig_runtime::handover::Handover;
use brig_runtime::network::Ports;
use brig_runtime::{Log, LogSource, Runtime, SecretFile, State};

use crate::booted::Booted;
use crate::container::Container;
use crate::driver::{Driver, Launch};
use crate::exec;
use crate::guest::Guest;
use crate::hull::Hull;
use crate::kinds::HULL;
use crate::program::{self, Program};

/// A runtime that drives another program: hull, nerdctl or docker.
pub struct External {
    program: Program,
    driver: Box<dyn Driver>,
}

impl External {
    /// Creates the runtime for the program `kind`, installed at `bin`. `profile` may choose hull's backend.
    pub fn new(context: &Context, kind: &str, bin: PathBuf, profile: Option<&Profile>) -> External {
        let program = Program { context: context.clone(), kind: kind.into(), bin };
        let driver: Box<dyn Driver> = match kind {
            HULL => Box::new(Hull::new(program.clone(), profile)),
            _ => Box::new(Container::new(program.clone())),
        };
        External { program, driver }
    }

    fn guest<'b>(&'b self, sandbox: &'b str) -> Guest<'b> {
        Guest { program: &self.program, driver: &*self.driver, sandbox }
    }

    /// Whether the program has the sandbox, running or stopped.
    fn holds(&self, sandbox: &str) -> Result<bool> {
        Ok(self.driver.list()?.iter().any(|(name, _)| name == sandbox))
    }

    fn start(&self, plan: &Plan, launch: &Launch<'_>, progress: &dyn Progress) -> Result<()> {
        progress.stage(&format!("starting {} with {}", plan.sandbox, self.program.kind));
        let mut command = self.driver.prepare_run(plan, launch)?;
        let pull = plan.image.pull;
        if pull == Pull::Always || pull == Pull::Missing && self.driver.lacks_image(&launch.image) {
            progress.announce(&format!("pulling {}", plan.image.reference));
        }
        self.program.run_long(&mut command, "run", progress)?;
        progress.stage(&format!("waiting for {}", plan.sandbox));
        self.guest(&plan.sandbox).wait(&plan.profile)?;
        self.guest(&plan.sandbox).mount_volumes(&plan.profile)
    }

    /// Warns if a share holds brig's own files. Only `builtin` serves the files itself, and so can
    /// hide some.
    fn warn_of_own_files(&self, plan: &Plan) {
        let context = &self.program.context;
        let shares = || plan.project.iter().chain([&plan.home]);
        let is_shared = |own: &&std::path::Path| shares().any(|share| own.starts_with(&share.host));
        if let Some(own) = context.dirs.own().into_iter().find(is_shared) {
            let text = format!(
                "{} cannot hide {}, so the agent can change brig's own settings",
                self.program.kind,
                own.display()
            );
            context.warn(Notice::new(text).action("name a smaller directory"));
        }
    }
}

impl Runtime for External {
    fn info(&self) -> RuntimeInfo {
        let Program { kind, bin, .. } = self.program.clone();
        RuntimeInfo {
            kind: Some(kind),
            bin: Some(bin),
            available: true,
            backend: self.driver.named_backend(),
        }
    }

    fn status(&self, sandbox: &str) -> Result<RuntimeStatus> {
        let state = self.state(sandbox);
        let posture = || match Booted::load(&self.program, sandbox) {
            Some(booted) => Ok(booted.settings.posture),
            None => self.driver.posture(sandbox).map_err(|cause| {
                Failure::general(format!("cannot tell which network {sandbox} is on"))
                    .note(cause)
                    .action("name one with --network or BRIG_NETWORK")
            }),
        };
        Ok(RuntimeStatus {
            runtime: self.info(),
            isolation: self.driver.isolation(),
            capabilities: Some(self.driver.capabilities()),
            is_running: state == Ok(State::Running),
            booted: state.map_or_else(
                |failure| Some(Err(failure)),
                |state| (state != State::Absent).then(posture),
            ),
        })
    }

    fn check_usable(&self) -> Result<()> {
        Ok(())
    }

    fn check_enforceable(&self, plan: &Plan) -> Result<()> {
        if !plan.filter.is_bound() || plan.settings.network == Posture::Offline {
            return Ok(());
        }
        self.driver.probe_egress().map_err(|cause| {
            let what = format!(
                "confirm that it enforces the egress policy {}",
                plan.filter.policies.join(", ")
            );
            let mut failure = self
                .driver
                .capabilities()
                .cannot(Kind::Unenforceable, &what)
                .note(cause.notice.text);
            failure.notice.hints.extend(cause.notice.hints);
            failure
        })
    }

    fn doctor(&self) -> Vec<Check> {
        let Program { kind, bin, context } = &self.program;
        let runtime = match self.program.version() {
            Ok(version) => Check::ok("runtime", format!("{kind} {version} at {}", bin.display())),
            Err(failure) => Check::from_notice(
                "runtime",
                &failure.action(format!("install {kind} again")).notice,
            ),
        };
        vec![virtualisation(context), runtime, self.driver.assets().check()]
    }

    fn state(&self, sandbox: &str) -> Result<State> {
        Ok(match self.driver.is_running(sandbox)? {
            true => State::Running,
            false if self.holds(sandbox)? => State::Stopped,
            false => State::Absent,
        })
    }

    fn list(&self) -> Result<Vec<(String, String)>> {
        Ok(self.driver.list()?.into_iter().filter(|(name, _)| name.starts_with("brig-")).collect())
    }

    fn was_removed(&self, sandbox: &str) -> bool {
        Booted::load(&self.program, sandbox)
            .is_some_and(|booted| booted.is_ready && booted.engine == self.program.engine())
    }

    fn is_foreign(&self, sandbox: &str) -> Result<bool> {
        Ok(Booted::load(&self.program, sandbox).is_none() && self.state(sandbox)? == State::Running)
    }

    fn drift(&self, plan: &Plan) -> Result<Option<String>> {
        let Some(booted) = Booted::load(&self.program, &plan.sandbox) else {
            return Ok(Some("what it was started with is not known".into()));
        };
        match booted.drift(plan).or_else(|| self.driver.drift(plan, &booted)) {
            None => Ok((!self.guest(&plan.sandbox).has_home_of(plan)?)
                .then(|| "its guest home has changed".into())),
            why => Ok(why),
        }
    }

    fn boot(&self, plan: &Plan, env: &[(String, Secret)], progress: &dyn Progress) -> Result<()> {
        let image = self
            .driver
            .verify(plan, progress)?
            .map_or(plan.image.reference.clone(), |exact| exact.to_string());
        let fetch = |reference: &str, directory: &std::path::Path| {
            progress.announce(&format!("pulling {reference}"));
            let mut command = self.driver.assets_download(reference, directory)?;
            match self.program.run_long(&mut command, "pull", progress) {
                Err(refusal) if anonymous::was_refused(&refusal.to_string()) => {
                    let command = anonymous::without_login(&self.program.context, &mut command)?;
                    self.program.run_long(command, "pull", progress).map_err(|_| refusal)
                }
                pulled => pulled,
            }
        };
        let annotations = plan.profile.generic_boot.then(|| {
            self.driver.assets().obtain(&plan.verify, &plan.profile.name, &fetch, progress)
        });
        let launch =
            Launch { image, annotations: annotations.transpose()?.unwrap_or_default(), env };
        self.warn_of_own_files(plan);
        brig_home::mark(&plan.home.host)?;
        // The boot is first saved as unfinished, so that a sandbox that goes missing from here on is not taken
        // for one that its user removed, and keeps its home.
        let mut booted = Booted::of(&self.program, plan);
        booted.save(&self.program, &plan.sandbox)?;
        if self.holds(&plan.sandbox)? {
            self.program.ask(&["rm", &plan.sandbox])?;
        }
        self.start(plan, &launch, progress).inspect_err(|_| {
            self.stop(&plan.sandbox).or_log("stop the sandbox that did not start");
        })?;
        booted.is_ready = true;
        booted.save(&self.program, &plan.sandbox)
    }

    fn update(&self, plan: &Plan, record: &dyn Fn() -> Result<()>) -> Result<()> {
        record()?;
        self.driver.open_ports_of(plan)?;
        match Booted::load(&self.program, &plan.sandbox) {
            Some(_) => Ok(()),
            None => Booted { is_ready: true, ..Booted::of(&self.program, plan) }
                .save(&self.program, &plan.sandbox),
        }
    }

    fn deliver(&self, sandbox: &str, files: &[SecretFile]) -> Result<()> {
        let mut booted = Booted::load(&self.program, sandbox);
        let earlier = booted.as_ref().map(|booted| booted.files.clone()).unwrap_or_default();
        self.guest(sandbox).deliver(files, &earlier)?;
        let now: Vec<_> = files.iter().map(|file| file.guest_path.clone()).collect();
        match booted.as_mut().filter(|_| now != earlier) {
            Some(booted) => {
                booted.files = now;
                booted.save(&self.program, sandbox)
            }
            None => Ok(()),
        }
    }

    fn spawn(&self, plan: &Plan, command: Command) -> Result<Process> {
        if command.terminal.is_some() {
            return Err((self as &dyn Runtime)
                .cannot("give a command a terminal other than the caller's own"));
        }
        exec::spawn(exec::prepare(&self.program, &self.driver.dialect(), plan, &command, false)?)
    }

    fn handover(
        &self,
        plan: &Plan,
        command: &Command,
        on_terminal: bool,
    ) -> Option<Result<Handover>> {
        Some(exec::prepare(&self.program, &self.driver.dialect(), plan, command, on_terminal))
    }

    fn ports(&self) -> &dyn Ports {
        self
    }

    fn stop(&self, sandbox: &str) -> Result<()> {
        if self.driver.is_running(sandbox)? {
            self.program.ask(&["stop", sandbox])?;
            if self.driver.is_running(sandbox)? {
                let kind = &self.program.kind;
                return Err(Failure::general(format!("{sandbox} still runs after `{kind} stop`"))
                    .action("try again"));
            }
        }
        self.driver.close_network(sandbox)
    }

    fn remove(&self, sandbox: &str) -> Result<()> {
        if self.holds(sandbox)? {
            self.program.ask(&["rm", sandbox])?;
        }
        Booted::forget(&self.program, sandbox)?;
        self.driver.free_network(sandbox)
    }

    fn prune(&self) -> Result<()> {
        self.driver.prune()
    }

    fn log(&self, sandbox: &str, log: Log) -> Result<LogSource> {
        if matches!(log, Log::Supervisor) {
            return Err((self as &dyn Runtime).cannot("show a supervisor's log, as it has none"));
        }
        let Log::Console { follow, tail } = log else {
            return self
                .driver
                .gateway_log(matches!(log, Log::Gateway).then_some(sandbox))
                .map(LogSource::File);
        };
        let mut command = self.program.command();
        command.arg("logs").args(follow.then_some("--follow"));
        command
            .args(tail.iter().flat_map(|lines| ["--tail".to_owned(), lines.to_string()]))
            .arg(sandbox);
        Ok(LogSource::Program(Box::new(command)))
    }
}

impl Ports for External {
    fn publish(&self, sandbox: &str, ports: &[Port], _: &[Port]) -> Result<()> {
        if self.driver.is_running(sandbox)? {
            self.driver.set_ports(sandbox, ports)
        } else {
            Ok(())
        }
    }

    fn published(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>> {
        self.driver.open_ports(sandbox, ports)
    }
}

fn virtualisation(context: &Context) -> Check {
    let is_present = match context.system_tool("sysctl").filter(|_| cfg!(target_os = "macos")) {
        Some(sysctl) => {
            let mut command = std::process::Command::new(sysctl);
            let output = tool::run(
                command.args(["-n", "kern.hv_support"]),
                "sysctl",
                b"",
                program::SHORT_TIMEOUT,
            );
            output.is_ok_and(|output| output.trim() == "1")
        }
        None => std::path::Path::new("/dev/kvm").exists(),
    };
    match is_present {
        true => Check::ok("virtual", "hardware virtualisation is present"),
        false => Check::failed(
            "virtual",
            "no hardware virtualisation",
            "turn it on in the firmware; in a VM, turn on nested virtualisation",
        ),
    }
}
