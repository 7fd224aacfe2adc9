//! The life cycle of a sandbox, and its commands.

use brig_base::check::Check;

use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Failure, Notice, Result, ResultExt, files};
use brig_config::posture::Posture;
use brig_gateway::{Change, SwitchPort};
use brig_host_files::Snapshot;
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;
use brig_plan::plan::RuntimeInfo;
use brig_plan::request::RuntimeStatus;
use brig_protocol::Input;
use brig_runtime::checkpoints::Checkpoints;
use brig_runtime::exec::{Command, Process};
use brig_runtime::files::Files;
use brig_runtime::handover::Handover;
use brig_runtime::images::Images;
use brig_runtime::layers::Layers;
use brig_runtime::logins::Logins;
use brig_runtime::network::{Gateway, Ports};
use brig_runtime::requests::Requests;
use brig_runtime::review::Reviews;
use brig_runtime::services::Services;
use brig_runtime::{Log, LogSource, Runtime, SecretFile, State};
use brig_state::record;

use crate::accelerator::Accelerator;
use crate::booted::Booted;
use crate::builtin::{Builtin, KIND};
use crate::logs::{CONSOLE_LOG, GATEWAY_LOG, SUPERVISOR_LOG};
use crate::request::{Allowed, Request};
use crate::{channel, checks, environment, host_image, network};

impl Runtime for Builtin {
    fn info(&self) -> RuntimeInfo {
        let bin = self.qemu.clone().ok();
        RuntimeInfo { kind: Some(KIND.into()), available: bin.is_some(), bin, backend: None }
    }

    fn status(&self, sandbox: &str) -> Result<RuntimeStatus> {
        let running = self.state(sandbox)? == State::Running;
        let booted = running.then(|| Booted::load(&self.directory(sandbox))).flatten();
        let accelerator = match &booted {
            Some(booted) => booted.accelerator,
            None => Accelerator::choose(&self.context)?,
        };
        let isolation = match self.qemu {
            Ok(_) => format!("microVM ({KIND}, QEMU with {accelerator})"),
            Err(_) => "unknown (no runtime: QEMU is not installed)".into(),
        };
        let capabilities = self.qemu.is_ok().then(|| Capabilities {
            subject: format!("the {KIND} runtime"),
            unbootable: None,
            display: false,
            egress_policy: true,
            policy_advice: None,
            isolated_network: true,
            published_ports: true,
            generic_boot: true,
            additions: true,
            keeps_root: true,
        });
        let booted = booted.map(|booted| Ok(booted.settings.posture));
        Ok(RuntimeStatus {
            runtime: self.info(),
            isolation,
            capabilities,
            is_running: running,
            booted,
        })
    }

    fn check_usable(&self) -> Result<()> {
        self.qemu.clone().map(drop)
    }

    fn doctor(&self) -> Vec<Check> {
        checks::all(&self.context, &self.qemu)
    }

    fn state(&self, sandbox: &str) -> Result<State> {
        if !self.directory(sandbox).exists() {
            return Ok(State::Absent);
        }
        Ok(if self.client(sandbox).is_listening()? { State::Running } else { State::Stopped })
    }

    fn list(&self) -> Result<Vec<(String, String)>> {
        let listed = |sandbox: String| match self.state(&sandbox) {
            Ok(State::Absent) => None,
            state => Some((sandbox, state.map_or("unknown", State::word).to_owned())),
        };
        Ok(record::sandboxes(&self.context)?.into_iter().filter_map(listed).collect())
    }

    fn is_foreign(&self, sandbox: &str) -> Result<bool> {
        Ok(Booted::is_foreign(&self.directory(sandbox)) && self.state(sandbox)? == State::Running)
    }

    fn drift(&self, plan: &Plan) -> Result<Option<String>> {
        let booted = self
            .client(&plan.sandbox)
            .ping()
            .and_then(|_| Booted::load(&self.directory(&plan.sandbox)));
        Ok(booted.map_or(Some("it has stopped answering".into()), |booted| booted.drift(plan)))
    }

    fn stop(&self, sandbox: &str) -> Result<()> {
        if self.client(sandbox).full_disk_notice().is_some() {
            let notice = Notice::new(format!("{sandbox} is waiting for room on a full disk"));
            self.context
                .warn(notice.note("unless there is some soon, what it has not synced is lost"));
        }
        // This fails for a sandbox that has stopped already, which is no fault here.
        let _ = self.client(sandbox).post(Change::SaveTraffic);
        self.client(sandbox).stop()
    }

    fn remove(&self, sandbox: &str) -> Result<()> {
        SwitchPort::release(&self.context.dirs.switch, sandbox);
        let directory = self.directory(sandbox);
        files::remove_tree(&directory).or_cannot(format_args!("remove {}", directory.display()))
    }

    fn log(&self, sandbox: &str, log: Log) -> Result<LogSource> {
        Ok(LogSource::File(match log {
            Log::Console { .. } => self.directory(sandbox).join(CONSOLE_LOG),
            Log::Gateway => self.directory(sandbox).join(GATEWAY_LOG),
            Log::Supervisor => self.directory(sandbox).join(SUPERVISOR_LOG),
            Log::SharedGateway => SwitchPort::log(&self.context.dirs.switch),
        }))
    }

    fn check_enforceable(&self, _: &Plan) -> Result<()> {
        // There is nothing to check ahead: a process that cannot enforce its part of the plan fails the boot.
        Ok(())
    }

    fn was_removed(&self, _: &str) -> bool {
        // Only brig removes this runtime's sandboxes, and it removes their records with them.
        false
    }

    fn boot(&self, plan: &Plan, _: &[(String, Secret)], progress: &dyn Progress) -> Result<()> {
        self.start(plan, progress)
    }

    fn update(&self, plan: &Plan, record: &dyn Fn() -> Result<()>) -> Result<()> {
        if let Some(booted_with) =
            Booted::load(&self.directory(&plan.sandbox)).and_then(|booted| booted.packages)
            && Snapshot::obtain(&self.context)
                .or_log("look at the host's packages")
                .is_some_and(|now| now.packages != booted_with)
        {
            self.context.warn(host_image::changed_while_running(plan));
        }
        self.client(&plan.sandbox).open(&Request::IdleStop(plan.settings.idle_stop.0))?;
        self.client(&plan.sandbox)
            .change::<()>(&Request::Allow(Allowed::of(plan)), "set what the sandbox may ask for")?;
        if plan.settings.network == Posture::Offline {
            return self.check_responsive(plan).and_then(|()| record());
        }
        // The rules are set before the guest is pinged, so that they hold even for a guest that has hung.
        let rules = vec![Change::Access(plan.access.clone()), Change::Policy(plan.filter.clone())];
        self.client(&plan.sandbox).change_network(rules)?;
        self.check_responsive(plan)?;
        record()?;
        self.client(&plan.sandbox).change_network(network::changes(&self.context, plan)?)
    }

    fn deliver(&self, sandbox: &str, files: &[SecretFile]) -> Result<()> {
        let for_guest = |file: &SecretFile| brig_protocol::SecretFile {
            path: file.guest_path.clone(),
            mode: file.mode,
            content: brig_protocol::Sensitive(file.content.expose().to_vec()),
        };
        let files = Some(files.iter().map(for_guest).collect());
        let start = Input::Start(Box::new(brig_protocol::Command { files, ..Default::default() }));
        let timeout = self.context.ready_timeout("");
        let delivery = channel::open(self.client(sandbox), &start)?;
        delivery.capture(&mut std::io::sink(), timeout).or_cannot("give the sandbox its files")
    }

    fn spawn(&self, plan: &Plan, command: Command) -> Result<Process> {
        let booted = self.booted(&plan.sandbox)?;
        let defaults =
            environment::of_command(&self.context, plan, &booted, command.terminal.is_some());
        let timeout = command.timeout;
        let message = channel::message(&plan.directory, defaults, command);
        let start = match timeout {
            Some(limit) => Input::StartFor(limit, message),
            None => Input::Start(message),
        };
        channel::open(self.client(&plan.sandbox), &start)
    }

    fn handover(&self, _: &Plan, _: &Command, _: bool) -> Option<Result<Handover>> {
        None
    }

    fn prune(&self) -> Result<()> {
        // Each sandbox's network ends with it.
        Ok(())
    }

    fn ports(&self) -> &dyn Ports {
        self
    }

    fn gateway(&self) -> Option<&dyn Gateway> {
        Some(self)
    }

    fn logins(&self) -> Option<&dyn Logins> {
        Some(self)
    }

    fn requests(&self) -> Option<&dyn Requests> {
        Some(self)
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(self)
    }

    fn files(&self) -> Option<&dyn Files> {
        Some(self)
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }

    fn layers(&self) -> Option<&dyn Layers> {
        Some(self)
    }

    fn services(&self) -> Option<&dyn Services> {
        Some(self)
    }

    fn reviews(&self) -> Option<&dyn Reviews> {
        Some(self)
    }
}

impl Builtin {
    fn check_responsive(&self, plan: &Plan) -> Result<()> {
        let client = self.client(&plan.sandbox);
        let timeout = self.context.ready_timeout(&plan.profile.name);
        if client.full_disk_notice().is_none() && client.guest_answers(timeout)? {
            return Ok(());
        } else if let Some(notice) = client.full_disk_notice() {
            return Err(notice.into());
        }
        // The guest may only be busy, so the decision to stop it is left to the user.
        Err(Failure::general(format!(
            "{} has not answered in {} s",
            plan.sandbox,
            timeout.as_secs()
        ))
        .action(format!(
            "if it has hung, run `brig stop {}` and try again",
            plan.record.reference()
        )))
    }
}
