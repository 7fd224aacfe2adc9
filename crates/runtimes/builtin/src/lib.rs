//! The `builtin` runtime: QEMU under one supervisor per sandbox, with no root and no daemon.
#![cfg(target_os = "linux")]

mod accelerator;
mod attach;
mod booted;
mod cache;
mod checks;
mod client;
mod disk;
mod host_image;
mod kernel;
mod machine;
mod network;
mod pin;
mod process;
mod qemu;
mod qmp;
mod skeleton;
mod supervisor;
mod template;
mod trust;

use std::cell::Cell;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use brig_base::check::Check;
use brig_base::digest::Digest;
use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Attempt, Context, Failure, Notice, Result, files};
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_egress::{Filter, Traffic};
use brig_gateway::{Change, Seat};
use brig_image::source::Source;
use brig_image::{Image, Library, Pin};
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;
use brig_plan::plan::RuntimeInfo;
use brig_plan::resolve::Ground;
use brig_protocol::Input;
use brig_runtime::{Exec, Exit, Grant, Log, LogSource, Runtime, SecretFile, State};
use brig_state::record;

use crate::accelerator::Accelerator;
use crate::booted::Booted;
use crate::client::Client;
use crate::machine::Machine;
pub use crate::process::run_helper;
use crate::template::Template;

pub const KIND: &str = "builtin";

const CONSOLE_LOG: &str = "console.log";
const GATEWAY_LOG: &str = "gateway.log";

pub struct Builtin<'a> {
    context: &'a Context,
    qemu: Result<PathBuf>,
    library: Library<'a>,
    /// For the next boot, which then need not ask the registry, or the user, again.
    fetched: Cell<Option<Image>>,
}

impl<'a> Builtin<'a> {
    /// `named` is a QEMU that the user chose, in place of the one on PATH.
    pub fn new(context: &'a Context, named: Option<PathBuf>) -> Builtin<'a> {
        let qemu = named.map_or_else(|| qemu::find(context), Ok);
        Builtin { context, qemu, library: Library::new(context), fetched: Cell::new(None) }
    }

    fn image(
        &self,
        plan: &Plan,
        pin: Option<Pin>,
        progress: &dyn Progress,
    ) -> Result<Option<Image>> {
        self.library.obtain(
            &plan.image.source,
            plan.image.pull,
            &plan.verify,
            pin.as_ref(),
            progress,
        )
    }

    fn booted(&self, sandbox: &str) -> Result<Booted> {
        Booted::load(&self.directory(sandbox)).ok_or_else(client::has_stopped)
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
        let booted = booted.map(|booted| Ok(booted.footing.posture));
        Ok(Ground { runtime: self.info(), isolation, capabilities, is_running: running, booted })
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

    fn list(&self) -> Result<Vec<(String, String)>> {
        let listed = |sandbox: String| match self.state(&sandbox) {
            Ok(State::Absent) => None,
            state => Some((sandbox, state.map_or("unknown", State::word).to_owned())),
        };
        Ok(record::sandboxes(self.context)?.into_iter().filter_map(listed).collect())
    }

    fn drift(&self, plan: &Plan) -> Result<Option<String>> {
        let booted = Booted::load(&self.directory(&plan.sandbox));
        Ok(match (self.client(&plan.sandbox).ping(), booted) {
            (Some(brig_protocol::VERSION), Some(booted)) => booted.drift(plan),
            (None, _) => Some("it has stopped answering".into()),
            _ => Some("another version of brig started it".into()),
        })
    }

    fn has_host_usr(&self, sandbox: &str, image: &Source) -> bool {
        let pin = matches!(image, Source::Saved(_))
            .then(|| pin::load(&self.directory(sandbox), Some(image)));
        self.library.has_host_usr(image, pin.and_then(Result::ok).flatten().as_ref())
    }

    fn fetch_image(&self, plan: &Plan, progress: &dyn Progress) -> Result<()> {
        self.image(plan, None, progress).map(|image| self.fetched.set(image))
    }

    fn image_of(&self, sandbox: &str) -> Result<Option<Digest>> {
        Ok(pin::load(&self.directory(sandbox), None)?.map(|pin| pin.id))
    }

    fn save_image(&self, plan: &Plan, image: &Source, progress: &dyn Progress) -> Result<Digest> {
        let Booted { environment, over_host, .. } = self.booted(&plan.sandbox)?;
        let mut produce = |to: &mut dyn Write| {
            self.client(&plan.sandbox).capture(&Input::Archive, to, "archive the sandbox's root")
        };
        Ok(self.library.save(image, (environment, over_host), &mut produce, progress)?.id)
    }

    fn boot(&self, plan: &Plan, _: &[(String, Secret)], progress: &dyn Progress) -> Result<()> {
        let (qemu, directory) = (self.qemu.clone()?, self.directory(&plan.sandbox));
        let accelerator = Accelerator::choose(self.context)?;
        let image = match self.fetched.take() {
            None => self.image(plan, pin::load(&directory, Some(&plan.image.source))?, progress)?,
            fetched => fetched,
        };
        let kernel = kernel::obtain(self.context, progress)?;
        if accelerator == Accelerator::Emulation {
            let notice =
                Notice::new("this sandbox runs under emulation, which is much slower than KVM");
            progress.remark(notice.action("`brig doctor` says why"));
        }
        files::make_private_directory(&directory)?;
        image
            .iter()
            .try_for_each(|image| pin::save(&directory, &plan.image.source, image.pin()))?;
        disk::create_if_absent(self.context, &directory)?;
        // From here the pin keeps the image from being removed.
        let image = image.map(|image| image.stored.clone());
        let mut machine = Machine::describe(
            self.context,
            plan,
            &kernel,
            image.as_ref(),
            qemu,
            accelerator,
            directory.clone(),
        )?;
        Booted::of(plan, &machine, &kernel, image).save(&directory)?;
        let is_cold = self.context.switch(&plan.profile.name, "COLD_BOOT", false)?;
        let template =
            if is_cold { Ok(None) } else { Template::obtain(self.context, &machine, progress) };
        progress.stage(&format!("starting {} with {accelerator}", plan.sandbox));
        let client = self.client(&plan.sandbox);
        // Only a cold boot that works shows that the fault was the template's.
        let template = match template {
            Ok(None) => return client.launch(&machine),
            Ok(Some(template)) => template,
            Err(unsaved) => {
                return client.launch(&machine).map(|()| self.context.warn(unsaved.give_up()));
            }
        };
        machine.template = Some(template.path.clone());
        client.launch(&machine).or_else(|_| {
            machine.template = None;
            client.launch(&machine).map(|()| template.discard())
        })
    }

    fn update(&self, plan: &Plan) -> Result<()> {
        match plan.posture {
            Posture::Offline => Ok(()),
            _ => self.client(&plan.sandbox).change_network(network::changes(self.context, plan)?),
        }
    }

    fn check_responsive(&self, plan: &Plan) -> Result<()> {
        let (client, patience) =
            (self.client(&plan.sandbox), self.context.ready_timeout(&plan.profile.name));
        if plan.posture != Posture::Offline {
            self.set_policy(&plan.sandbox, &plan.filter)?;
        }
        if client.lack_of_room().is_none() && client.guest_answers(patience)? {
            return Ok(());
        } else if let Some(notice) = client.lack_of_room() {
            return Err(Failure { kind: Kind::General, notice });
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

    fn set_policy(&self, sandbox: &str, filter: &Filter) -> Result<bool> {
        self.client(sandbox).change_network(vec![Change::Policy(filter.clone())]).map(|()| true)
    }

    fn set_ports(&self, sandbox: &str, ports: &[Port], new: &[Port]) -> Result<()> {
        match self.state(sandbox)? {
            State::Running => self.client(sandbox).change_network(vec![network::publish(ports)]),
            _ => network::check_free(new),
        }
    }

    fn open_ports(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>> {
        Some(if self.state(sandbox).ok()? == State::Running { ports.to_vec() } else { Vec::new() })
    }

    fn grant(&self, sandbox: &str, grants: &[Grant]) -> Result<()> {
        let for_proxy = |Grant { placeholder, value, proxy }: &Grant| brig_proxy::Grant {
            placeholder: placeholder.clone(),
            value: brig_protocol::Sensitive(value.expose().to_vec()),
            hosts: proxy.hosts.clone(),
            header: proxy.header.clone(),
        };
        self.client(sandbox).grant(grants.iter().map(for_proxy).collect())
    }

    fn deliver(&self, sandbox: &str, files: &[SecretFile]) -> Result<()> {
        let for_guest = |file: &SecretFile| brig_protocol::SecretFile {
            path: file.guest_path.clone(),
            mode: file.mode,
            content: brig_protocol::Sensitive(file.content.expose().to_vec()),
        };
        let files = Some(files.iter().map(for_guest).collect());
        let start = Input::Start(Box::new(brig_protocol::Command { files, ..Default::default() }));
        let patience = self.context.ready_timeout("");
        self.client(sandbox).capture_within(
            &start,
            &mut std::io::sink(),
            "give the sandbox its files",
            patience,
        )
    }

    fn traffic(&self, sandbox: &str) -> Result<Vec<Traffic>> {
        // This fails for a stopped sandbox, whose record is complete.
        let _ = self.client(sandbox).change_network(vec![Change::SaveTraffic]);
        let directory = network::traffic_directory(&self.directory(sandbox));
        brig_gateway::read_traffic(&directory)
            .or_cannot(format_args!("read the traffic in {}", directory.display()))
    }

    fn exec(&self, plan: &Plan, exec: Exec) -> Result<Exit> {
        let booted = self.booted(&plan.sandbox)?;
        let mut environment = if booted.has_host_cas { trust::variables() } else { Vec::new() };
        environment.extend(booted.environment);
        attach::run(self.context, &self.client(&plan.sandbox), plan, &environment, exec)
    }

    fn capture(&self, plan: &Plan, argv: Vec<OsString>, to: &mut dyn Write) -> Result<()> {
        let what = format!("run {} in the sandbox", argv[0].display());
        let exec = Exec {
            argv,
            env: vec![("HOME".into(), Secret::new(plan.home.guest.as_str()))],
            ..Exec::default()
        };
        let command = attach::command(
            self.context,
            plan,
            &self.booted(&plan.sandbox)?.environment,
            exec,
            None,
        );
        let start = Input::Start(Box::new(command));
        self.client(&plan.sandbox).capture(&start, to, &what)
    }

    fn tidy_layers(&self, sandbox: &str, discards: &[(PathBuf, Vec<OsString>)]) -> Result<()> {
        self.client(sandbox).ask(&client::Request::Tidy(discards.to_vec()))
    }

    fn stop(&self, sandbox: &str) -> Result<()> {
        if self.client(sandbox).lack_of_room().is_some() {
            let notice = Notice::new(format!("{sandbox} is waiting for room on a full disk"));
            self.context
                .warn(notice.note("unless there is some soon, what it has not synced is lost"));
        }
        let _ = self.client(sandbox).post(Change::SaveTraffic);
        self.client(sandbox).stop()
    }

    fn remove(&self, sandbox: &str) -> Result<()> {
        Seat::give_up(&self.context.dirs.switch, sandbox);
        let directory = self.directory(sandbox);
        files::remove_tree(&directory).or_cannot(format_args!("remove {}", directory.display()))
    }

    fn log(&self, sandbox: &str, log: Log) -> Result<LogSource> {
        Ok(LogSource::File(match log {
            Log::Console { .. } => self.directory(sandbox).join(CONSOLE_LOG),
            Log::Gateway => self.directory(sandbox).join(GATEWAY_LOG),
            Log::SharedGateway => Seat::log(&self.context.dirs.switch),
        }))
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
