//! The `builtin` runtime: QEMU under one supervisor per sandbox, with no root and no daemon.
#![cfg(target_os = "linux")]

mod accelerator;
mod attach;
mod booted;
mod checks;
mod client;
mod disk;
mod host_image;
mod kernel;
mod machine;
mod process;
mod qemu;
mod supervisor;

use std::path::PathBuf;

use brig_plan::capabilities::Capabilities;
use brig_plan::plan::RuntimeInfo;
use brig_plan::resolve::Ground;
use brig_plan::{Attempt, Context, Failure, Notice, Plan, Result, files, record};
use brig_runtime::{Check, Exec, Exit, Log, Progress, Runtime, State};

use crate::accelerator::Accelerator;
use crate::booted::Booted;
use crate::client::Client;
use crate::machine::Machine;

pub use crate::process::run_helper;

pub const KIND: &str = "builtin";

const CAPABILITIES: Capabilities = Capabilities {
    display: false,
    egress_policy: false,
    published_ports: false,
    shared_network: false,
    registry_images: false,
};

const CONSOLE_LOG: &str = "console.log";
const GATEWAY_LOG: &str = "gateway.log";

pub struct Builtin<'a> {
    context: &'a Context,
    qemu: Result<PathBuf>,
}

impl<'a> Builtin<'a> {
    /// `named` is a QEMU that the user chose, in place of the one on PATH.
    pub fn new(context: &'a Context, named: Option<PathBuf>) -> Builtin<'a> {
        Builtin { context, qemu: named.map_or_else(|| qemu::find(context), Ok) }
    }

    fn directory(&self, sandbox: &str) -> PathBuf {
        record::directory(self.context, sandbox).join("vm")
    }

    fn client(&self, sandbox: &str) -> Client {
        Client::new(self.directory(sandbox))
    }
}

impl Runtime for Builtin<'_> {
    fn info(&self) -> RuntimeInfo {
        let bin = self.qemu.clone().ok();
        RuntimeInfo { kind: Some(KIND.into()), available: bin.is_some(), bin, backend: None }
    }

    fn ground(&self, sandbox: &str) -> Result<Ground> {
        let running = self.state(sandbox)? == State::Running;
        let booted = running.then(|| Booted::load(&self.directory(sandbox))).flatten();
        let accelerator = match &booted {
            Some(booted) => booted.accelerator,
            None => Accelerator::choose(self.context)?,
        };
        let isolation = match self.qemu {
            Ok(_) => format!("microVM ({KIND}, QEMU with {accelerator})"),
            Err(_) => "unknown (no runtime: QEMU is not installed)".into(),
        };
        let capabilities = self.qemu.is_ok().then_some(CAPABILITIES);
        Ok(Ground {
            runtime: self.info(),
            isolation,
            capabilities,
            running: booted.map(|b| b.posture),
        })
    }

    fn check_usable(&self) -> Result<()> {
        self.qemu.clone().map(drop)
    }

    fn checks(&self) -> Vec<Check> {
        checks::all(self.context, &self.qemu)
    }

    fn state(&self, sandbox: &str) -> Result<State> {
        if !self.directory(sandbox).exists() {
            return Ok(State::Absent);
        }
        Ok(if self.client(sandbox).is_listening()? { State::Running } else { State::Stopped })
    }

    fn drift(&self, plan: &Plan) -> Result<Option<String>> {
        let booted = Booted::load(&self.directory(&plan.sandbox));
        Ok(match (self.client(&plan.sandbox).ping(), booted) {
            (Some(brig_protocol::VERSION), Some(booted)) => booted.drift(plan),
            (None, _) => Some("it has stopped answering".into()),
            _ => Some("another version of brig started it".into()),
        })
    }

    fn boot(&self, plan: &Plan, progress: &dyn Progress) -> Result<()> {
        let qemu = self.qemu.clone()?;
        let accelerator = Accelerator::choose(self.context)?;
        let kernel = kernel::obtain(self.context, progress)?;
        if accelerator == Accelerator::Emulation {
            let notice =
                Notice::new("this sandbox runs under emulation, which is much slower than KVM");
            progress.remark(notice.action("`brig doctor` says why"));
        }
        progress.stage(&format!("starting {} with {accelerator}", plan.sandbox));
        let directory = self.directory(&plan.sandbox);
        files::make_private_directory(&directory)?;
        disk::create_if_absent(self.context, &directory)?;
        let machine =
            Machine::describe(self.context, plan, &kernel, qemu, accelerator, directory.clone())?;
        Booted::of(plan, accelerator, &kernel).save(&directory)?;
        self.client(&plan.sandbox).launch(&machine)
    }

    fn update(&self, plan: &Plan) -> Result<()> {
        let (client, patience) =
            (self.client(&plan.sandbox), machine::patience(self.context, plan));
        machine::network_settings(plan)
            .map_or(Ok(()), |settings| client.configure_network(settings))?;
        if client.guest_answers(patience)? {
            return Ok(());
        }
        // It may only be busy, so ending what runs in it is left to the user.
        Err(Failure::general(format!(
            "{} has not answered in {} s",
            plan.sandbox,
            patience.as_secs()
        ))
        .action(format!(
            "if it has hung, run `brig stop {}` and try again",
            plan.record.reference()
        )))
    }

    fn exec(&self, plan: &Plan, exec: Exec) -> Result<Exit> {
        attach::run(self.context, &self.client(&plan.sandbox), plan, exec)
    }

    fn stop(&self, sandbox: &str) -> Result<()> {
        self.client(sandbox).stop()
    }

    fn remove(&self, sandbox: &str) -> Result<()> {
        let directory = self.directory(sandbox);
        files::remove_tree(&directory).or_cannot(format_args!("remove {}", directory.display()))
    }

    fn log_path(&self, sandbox: &str, log: Log) -> PathBuf {
        self.directory(sandbox).join(match log {
            Log::Console => CONSOLE_LOG,
            Log::Gateway => GATEWAY_LOG,
        })
    }

    fn update_kernel(&self, progress: &dyn Progress) -> Result<String> {
        let in_use = |sandbox: &String| {
            let running = self.state(sandbox).is_ok_and(|state| state == State::Running);
            Booted::load(&self.directory(sandbox)).filter(|_| running).map(|booted| booted.kernel)
        };
        let in_use: Vec<_> = record::sandboxes(self.context)?.iter().filter_map(in_use).collect();
        kernel::update(self.context, progress, &in_use).map(|kernel| kernel.version)
    }
}
