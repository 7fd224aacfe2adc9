//! Runs one set-up step, in a sandbox that has nothing but what its key covers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files, json};
use brig_config::brigfile::Step;
use brig_config::mount::MountMode;
use brig_config::profile::{Profile, Proxying};
use brig_config::settings::Purpose;
use brig_egress::Question;
use brig_plan::Plan;
use brig_plan::host_tools::HostTools;
use brig_plan::layout::SETUP_PROJECT;
use brig_plan::mount::Mount;
use brig_runtime::Runtime;
use brig_runtime::exec::Command;
use brig_state::answers::Answers;
use brig_unix::tree::Listing;

use crate::host_config::additions;
use crate::output::{Tail, visible_lines};
use crate::{accounts, network, variables};

/// The directories of a home that programs fill and can do without, so that their loss needs no warning.
const CACHES: [&str; 3] = [".cache", ".npm", ".config"];
/// The `PATH` entries that a step does not get. They choose no toolchain, and only some of a user's shells list them.
const NO_TOOLCHAINS: [&str; 6] =
    ["/bin", "/sbin", "/usr/sbin", "/usr/local/sbin", "/usr/games", "/usr/local/games"];
const MAX_NAMED: usize = 5;
/// The settings that have a place of their own in a step's key, or that no step's result depends on.
/// Any other that is on in a step's sandbox is added to the key.
const ACCOUNTED_FOR: [&str; 9] = [
    "image",
    "network",
    "hostPorts",
    "hostTools",
    "guestDirs",
    "docker",
    "mem",
    "cpus",
    "idleStop",
];

/// The plan that all set-up steps of `plan` share. Each step adds only its sandbox's name and directories.
pub fn template(plan: &Plan) -> Plan {
    let tools = plan.host_tools.clone().map(|tools| without_local_parts(tools, plan));
    let mut profile = Profile::named(&plan.profile.name);
    profile.guest_home.clone_from(&plan.profile.guest_home);
    let mut template = Plan {
        profile,
        directory: SETUP_PROJECT.into(),
        ends_with_lock: true,
        host_tools: tools,
        // A step sees nothing that the host has installed, and only `guestDirs` of what it installs is kept.
        dependencies: plan.dependencies.only_places(),
        agent_mounts: Default::default(),
        has_host_agent: false,
        git_directory: None,
        login: None,
        provider: Default::default(),
        managed: Default::default(),
        unsigned: None,
        proxying: Proxying::Never,
        ..plan.for_purpose(Purpose::Setup)
    };
    template.remember_origins(false);
    template
}

/// Drops the `PATH` entries and variables that differ among terminals and checkouts but choose no toolchain,
/// so that those can share cached steps.
fn without_local_parts(mut tools: HostTools, plan: &Plan) -> HostTools {
    let is_in_project = |path: &String| {
        plan.project.iter().any(|project| {
            Path::new(path).starts_with(&project.guest)
                || Path::new(path).starts_with(&project.host)
        })
    };
    tools.path.retain(|entry| !is_in_project(entry) && !NO_TOOLCHAINS.contains(&&**entry));
    tools.variables.retain(|_, value| !is_in_project(value));
    tools
}

/// The variables that a set-up step gets.
pub fn environment(plan: &Plan) -> Vec<(String, String)> {
    // Nobody is there to answer a package's questions.
    [vec![("DEBIAN_FRONTEND".into(), "noninteractive".into())], variables::of_target(plan)].concat()
}

/// Computes a step's cache key. `before` is the key of the step before it, or the image's id. The key covers
/// all that the step can see, so another project with the same key cannot make it behave differently.
pub fn key(
    before: &Digest,
    template: &Plan,
    env: &[(String, String)],
    step: &Step,
    inputs: &Digest,
) -> Digest {
    let tools =
        template.host_tools.as_ref().map(|tools| (&tools.shares, &tools.path, &tools.variables));
    let settings = &template.settings;
    let network = (settings.network, &template.egress, &settings.host_ports);
    let seen = (
        before,
        &step.run,
        inputs,
        env,
        network,
        tools,
        &settings.guest_dirs,
        settings.docker,
        &template.home.guest,
    );
    let further = settings.in_use().filter(|setting| !ACCOUNTED_FOR.contains(&setting.key()));
    let further = further.map(|setting| json::compact(&(setting.key(), setting.value(settings))));
    // These say which registries a step installs from, and hold no login.
    let registries = &template.registries;
    let files = (!registries.files.is_empty() || !registries.system_files.is_empty())
        .then(|| json::compact(&(&registries.files, &registries.system_files)));
    Digest::of(json::compact(&seen) + &String::from_iter(further.chain(files)))
}

/// The sandbox of one step.
pub struct StepSandbox<'a> {
    pub context: &'a Context,
    pub runtime: &'a dyn Runtime,
    pub plan: Plan,
    /// The step's name in messages, such as "set-up step 1 of 2".
    pub title: String,
}

impl StepSandbox<'_> {
    /// Gives the sandbox an empty home and an empty project, and returns the project's path on the host.
    pub fn make_directories(&mut self) -> Result<PathBuf> {
        let top = brig_state::record::directory(self.context, &self.plan.sandbox);
        let mount = |name: &str, guest: &str| {
            let host = top.join(name);
            files::make_private_directory(&host).map(|()| Mount {
                host,
                guest: guest.into(),
                mode: MountMode::ReadWrite,
            })
        };
        let project = mount("project", SETUP_PROJECT)?;
        (self.plan.home, self.plan.project) =
            (mount("home", &self.plan.home.guest)?, Some(project.clone()));
        Ok(project.host)
    }

    /// Boots the sandbox and runs the step. Warns if the step wrote to the home or the project, which are not kept.
    pub fn run(
        &self,
        step: &Step,
        env: &[(String, String)],
        progress: &dyn Progress,
    ) -> Result<()> {
        let plan = &self.plan;
        let mut files = BTreeMap::new();
        additions::add_accounts(&plan.registries, &mut files);
        brig_home::refresh(&plan.home.host, &BTreeMap::new(), &files, &|notice| {
            self.context.warn(notice)
        })?;
        let given = self.names(&|_| true);
        let heading =
            format!("{}: {:.60}", self.title, step.run.trim().lines().next().unwrap_or_default());
        self.runtime.boot(plan, &[], progress)?;
        accounts::give(self.context, self.runtime, plan, false)?;
        progress.announce(&heading);
        let env = env.iter().map(|(name, value)| (name.clone(), Secret::new(&**value))).collect();
        let process = self
            .runtime
            .spawn(plan, Command { env, ..Command::new(["/bin/sh", "-ec", "--", &step.run]) })?;
        let mut tail = Tail::default();
        let ran = tail.follow(process, None, progress, &|text| {
            progress.detail(text);
            visible_lines(text)
                .last()
                .inspect(|line| progress.stage(&format!("{}: {line:.50}", self.title)));
        });
        progress.check_cancelled()?;
        if let Err(cause) = ran {
            let failure = Failure::general(format!("{heading}: {cause}"));
            return Err(self.with_advice(tail.lines().iter().fold(failure, Failure::note)));
        }
        let written = self.names(&|directory| given.contains(directory));
        let lost = Vec::from_iter(
            written.difference(&given).take(MAX_NAMED).map(|path| path.display().to_string()),
        );
        if !lost.is_empty() {
            let notice = Notice::new(format!(
                "{} wrote {}, which no sandbox gets",
                self.title,
                lost.join(", ")
            ));
            self.context.warn(notice.action(
                "list such a directory of the project in guestDirs, or have it written to /opt",
            ));
        }
        Ok(())
    }

    /// Whether the step was refused a host that the user has denied.
    pub fn was_denied(&self) -> Result<bool> {
        let traffic = self
            .runtime
            .gateway()
            .map(|gateway| gateway.traffic(&self.plan.sandbox))
            .transpose()?;
        Ok(traffic
            .iter()
            .flatten()
            .any(|own| !own.allowed && own.rule.starts_with(brig_egress::DENIED_BY_USER)))
    }

    /// Asks the user about the hosts that the step was refused. Returns whether they allowed them, so that it must run
    /// again.
    pub fn is_allowed_more(&self, questions: &[Question], progress: &dyn Progress) -> Result<bool> {
        progress.check_cancelled()?;
        let answers = Answers::of_record(self.context, &self.plan.record);
        let heading = format!("{} was refused these hosts, and can run again", self.title);
        let answer =
            network::first_run::ask(self.context, &answers, &heading, questions, progress)?;
        if answer != Some(true) && !questions.is_empty() {
            let hosts =
                Vec::from_iter(questions.iter().take(MAX_NAMED).map(|own| own.subject.to_string()))
                    .join(", ");
            let notice = Notice::new(format!("{} was refused {hosts}", self.title));
            let reference = self.plan.record.reference();
            let allow = format!(
                "if it needs them, `brig network allow {reference} <host>` and run again with --recreate"
            );
            self.context.warn(notice.action(allow).action("or allow them in the target's policy"));
        }
        Ok(answer == Some(true))
    }

    /// Lists the paths in the step's project and at the top of its home, both of which are thrown away.
    /// `enters` chooses the directories of the project to look inside.
    fn names(&self, enters: &dyn Fn(&Path) -> bool) -> BTreeSet<PathBuf> {
        let in_home = fs::read_dir(&self.plan.home.host)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let kept = in_home.filter(|name| !CACHES.iter().any(|cache| name == cache));
        let mut names = BTreeSet::from_iter(kept.map(|name| Path::new("~").join(name)));
        for project in self.plan.project.iter() {
            let listing = fs::File::open(&project.host).and_then(|top| Listing::all(top, ()));
            let walk = |listing: Listing<()>| {
                listing.walk(|entry, ()| {
                    names.insert(entry.path.to_owned());
                    Ok((entry.kind().is_dir() && enters(entry.path))
                        .then(|| entry.enter(()).ok())
                        .flatten())
                })
            };
            listing.and_then(walk).or_log("list what a step has written");
        }
        names
    }

    fn with_advice(&self, mut failure: Failure) -> Failure {
        let traffic =
            self.runtime.gateway().and_then(|gateway| gateway.traffic(&self.plan.sandbox).ok());
        for refused in traffic.iter().flatten().filter(|traffic| !traffic.allowed).take(MAX_NAMED) {
            failure = failure
                .action(format!("it was refused {} ({})", refused.destination, refused.rule));
        }
        failure.action("a step has no credential but your registries' logins, and sees only its `inputs` of the project. Nothing of this one was cached")
    }
}
