//! What this runtime offers beyond the life cycle: ports, its gateway, the guest's files, services,
//! stored images, reviews and checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Failure, Result, ResultExt};
use brig_config::port::Port;
use brig_dependencies::request as dependencies;
use brig_egress::{CredentialUse, Filter, ProxiedRequest, Traffic};
use brig_gateway::Change;
use brig_host_files::Snapshot;
use brig_image::source::Source;
use brig_plan::Plan;
use brig_protocol::{CONNECT, INIT, Input, PACK, SERVICE, SFTP, UNPACK};
use brig_review::Review;
use brig_runtime::checkpoints::Checkpoints;
use brig_runtime::exec::{Author, Command, Event, Exit, Process};
use brig_runtime::files::Files;
use brig_runtime::images::Images;
use brig_runtime::network::{Gateway, Grant, Listening, Ports};
use brig_runtime::review::Reviews;
use brig_runtime::services::{Service, Services};
use brig_runtime::{Runtime, State};
use brig_state::record;
use brig_versions::history::recorder::{Instruction, Refusals};
use jiff::Timestamp;

use crate::booted::{self, Booted};
use crate::builtin::{Builtin, DIRECTORY};
use crate::credential_use;
use crate::request::{GivenAccounts, Request};
use crate::{channel, disk, environment, journal, kernel, network, pin, trust};

/// How long the guest may be silent while it archives its root.
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(300);

impl Ports for Builtin {
    fn publish(&self, sandbox: &str, ports: &[Port], new: &[Port]) -> Result<()> {
        match self.state(sandbox)? {
            State::Running => self.client(sandbox).change_network(vec![network::publish(ports)]),
            _ => network::check_free(new),
        }
    }

    fn listening(&self, sandbox: &str) -> Listening {
        // A sandbox that has stopped gives no answer.
        self.client(sandbox).ask(&Request::Listening).unwrap_or_default()
    }

    fn published(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>> {
        Some(if self.state(sandbox).ok()? == State::Running { ports.to_vec() } else { Vec::new() })
    }
}

impl Gateway for Builtin {
    fn set_policy(&self, sandbox: &str, filter: &Filter) -> Result<()> {
        self.client(sandbox).change_network(vec![Change::Policy(filter.clone())])
    }

    fn reload_answers(&self, sandbox: &str) -> Result<()> {
        self.client(sandbox).change(&Request::ReloadAnswers, "give the sandbox your answers")
    }

    fn traffic(&self, sandbox: &str) -> Result<Vec<Traffic>> {
        // The request fails for a stopped sandbox, whose traffic file is already complete.
        let _ = self.client(sandbox).change_network(vec![Change::SaveTraffic]);
        let directory = network::traffic_directory(&self.directory(sandbox));
        brig_gateway::read_traffic(&directory)
            .or_cannot(format_args!("read the traffic in {}", directory.display()))
    }

    fn lookups(&self, sandbox: &str) -> Result<BTreeMap<String, u64>> {
        let directory = network::traffic_directory(&self.directory(sandbox));
        brig_gateway::read_lookups(&directory)
            .or_cannot(format_args!("read the lookups in {}", directory.display()))
    }

    fn credential_use(&self, sandbox: &str) -> Result<Vec<CredentialUse>> {
        credential_use::hosts(&self.directory(sandbox))
    }

    fn proxied_requests(
        &self,
        sandbox: &str,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, ProxiedRequest)>> {
        journal::read(&self.directory(sandbox).join(credential_use::REQUESTS), since)
    }

    fn record_files(&self) -> Vec<PathBuf> {
        let top = Path::new(DIRECTORY);
        let traffic = network::traffic_directory(top).join(brig_gateway::TRAFFIC_FILE);
        vec![traffic, top.join(credential_use::HOSTS), top.join(credential_use::REQUESTS)]
    }

    fn trusted_certificates(&self) -> String {
        let roots = trust::roots().into_iter().map(|root| trust::pem(&root));
        String::from_iter(BTreeSet::from_iter(roots.chain(trust::certificates(&self.context, &[]))))
    }

    fn grant(&self, sandbox: &str, grants: &[Grant]) -> Result<()> {
        let request = Request::Grant(grants.iter().map(network::grant).collect());
        self.client(sandbox).change(&request, "give the sandbox its credentials")
    }

    fn give_accounts(
        &self,
        sandbox: &str,
        credentials: Vec<brig_accounts::Credential>,
        ports: Vec<u16>,
    ) -> Result<()> {
        let sources = Vec::from_iter(
            credentials
                .iter()
                .filter_map(|own| Some((own.account.placeholder.clone(), own.source.clone()?))),
        );
        let variables = if sources.is_empty() { Vec::new() } else { self.context.variables() };
        let accounts = credentials.into_iter().map(|own| own.account).collect();
        let request = Request::Accounts(GivenAccounts { accounts, sources, variables, ports });
        self.client(sandbox).change(&request, "give the sandbox your accounts")
    }
}

impl Files for Builtin {
    fn pack(&self, plan: &Plan, path: &Path) -> Result<Process> {
        self.spawn(plan, Command::new([INIT.as_ref(), PACK.as_ref(), path]))
    }

    fn unpack(&self, plan: &Plan, path: &Path, name: Option<&OsStr>) -> Result<Process> {
        let words = [INIT.as_ref(), UNPACK.as_ref(), path.as_os_str()];
        self.spawn(
            plan,
            Command { author: Author::Copy, ..Command::new(words.into_iter().chain(name)) },
        )
    }

    fn sftp(&self, plan: &Plan) -> Result<Process> {
        self.spawn(plan, Command { author: Author::Ssh, ..Command::new([INIT, SFTP]) })
    }

    fn connect(&self, plan: &Plan, places: &[String]) -> Result<Process> {
        let words = [INIT, CONNECT].into_iter().chain(places.iter().map(String::as_str));
        self.spawn(plan, Command { author: Author::Ssh, ..Command::new(words) })
    }
}

impl Services for Builtin {
    fn start_service(&self, plan: &Plan, service: Service<'_>) -> Result<Process> {
        let seconds = service.timeout.as_secs().to_string();
        let words =
            [INIT, SERVICE, service.name, service.run, &seconds].into_iter().chain(service.ready);
        self.spawn(plan, Command { env: service.env, ..Command::new(words) })
    }
}

impl Images for Builtin {
    fn has_host_usr(&self, sandbox: &str, image: &Source) -> bool {
        let pin = matches!(image, Source::Saved(_))
            .then(|| pin::load(&self.directory(sandbox), Some(image)));
        self.library.has_host_usr(image, pin.and_then(Result::ok).flatten().as_ref())
    }

    fn host_files(&self) -> Vec<(PathBuf, &'static str)> {
        Snapshot::listing(&self.context)
    }

    fn missing_tool(&self, plan: &Plan) -> Option<PathBuf> {
        let mut paths = booted::tools_of(plan);
        let booted = self.booted(&plan.sandbox).ok()?;
        paths.find(|path| !booted.tools.iter().any(|shared| path.starts_with(shared)))
    }

    fn has_program(&self, plan: &Plan, name: &str) -> Result<bool> {
        // A profile may set its own PATH.
        let own = plan.profile.env.iter().filter(|binding| binding.name == "PATH");
        let booted = self.booted(&plan.sandbox)?;
        let mut variables = environment::of_command(&self.context, plan, &booted, false);
        variables
            .extend(own.filter_map(|binding| Some((binding.name.clone(), binding.value.clone()?))));
        let find = Input::Find(channel::message(&plan.directory, variables, Command::new([name])));
        let mut search = channel::open(self.client(&plan.sandbox), &find)?;
        match search.events.next(self.context.ready_timeout(&plan.profile.name)) {
            Some(Event::Ended(Exit::Status(status))) => Ok(status == 0),
            _ => {
                Err(Failure::general(format!("{} did not say whether it has {name}", plan.sandbox)))
            }
        }
    }

    fn fetch(&self, plan: &Plan, progress: &dyn Progress) -> Result<()> {
        self.image(plan, None, progress)
            .map(|image| *brig_base::sync::locked(&self.fetched) = image)
    }

    fn image_of(&self, sandbox: &str) -> Result<Option<Digest>> {
        Ok(pin::load(&self.directory(sandbox), None)?.map(|pin| pin.id))
    }

    fn save(&self, plan: &Plan, image: &Source, progress: &dyn Progress) -> Result<Digest> {
        let Booted { environment, over_host, .. } = self.booted(&plan.sandbox)?;
        let mut produce = |to: &mut dyn Write| {
            let archiver = channel::open(self.client(&plan.sandbox), &Input::Archive)?;
            archiver.capture(to, ARCHIVE_TIMEOUT).or_cannot("archive the sandbox's root")
        };
        Ok(self.library.save(image, (environment, over_host), &mut produce, progress)?.id)
    }

    fn update_kernel(&self, progress: &dyn Progress) -> Result<String> {
        let in_use = |sandbox: &String| {
            let running = self.state(sandbox).is_ok_and(|state| state == State::Running);
            Booted::load(&self.directory(sandbox)).filter(|_| running).map(|booted| booted.kernel)
        };
        let in_use: Vec<_> = record::sandboxes(&self.context)?.iter().filter_map(in_use).collect();
        kernel::update(&self.context, progress, &in_use).map(|kernel| kernel.version)
    }
}

impl Reviews for Builtin {
    fn discard(&self, sandbox: &str, review: &Review, paths: &[PathBuf]) -> Result<()> {
        let discards = review.discards(paths);
        match self.state(sandbox)? {
            // A running sandbox's file server does the discarding, since it knows which files are open and can
            // tell the guest what has changed.
            State::Running => self.client(sandbox).ask(&Request::Tidy(discards)),
            _ => review.tidy(&discards),
        }
    }

    fn instruct_history(
        &self,
        sandbox: &str,
        instruction: Instruction,
    ) -> Result<Option<Refusals>> {
        match self.state(sandbox)? {
            State::Running => self.client(sandbox).ask(&Request::History(instruction)),
            _ => Ok(None),
        }
    }

    fn ask_about_dependencies(
        &self,
        sandbox: &str,
        request: dependencies::Request,
    ) -> Result<dependencies::News> {
        let answer: dependencies::Answer =
            self.client(sandbox).ask(&Request::Dependencies(request))?;
        answer.or_cannot("change the sandbox's dependency directories")
    }
}

impl Checkpoints for Builtin {
    fn root_files(&self) -> Vec<PathBuf> {
        [disk::FILE, disk::OVERLAY, disk::LOWER, pin::FILE, booted::FILE]
            .map(|name| Path::new(DIRECTORY).join(name))
            .into()
    }

    fn freeze(&self, sandbox: &str) -> Result<OwnedFd> {
        self.client(sandbox).freeze().map(Into::into)
    }

    fn image_in(&self, directory: &Path) -> Result<Option<Digest>> {
        Ok(pin::load(&directory.join(DIRECTORY), None)?.map(|pin| pin.id))
    }
}
