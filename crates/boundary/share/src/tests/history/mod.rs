//! The history, with no VM. The tests send the file server the requests that a guest's kernel would, and
//! then undo them as `brig undo` does.

mod dependencies;
mod files;
mod git;
mod guest;
mod model;
mod protected;
mod protected_model;
mod room;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use brig_base::Context;
use brig_review::history::{History, Kind, Step};
use brig_review::undo::{ObjectKeeper, Options, Selection, Undo};
use brig_versions::history::recorder::{Instruction, Refusals};
use rustix::mount::{MountFlags, MountPropagationFlags};

use self::guest::Guest;
use crate::mounting::Queues;
use crate::quota::Quota;
use crate::server::Server;
use crate::share::Share;
use crate::spec::{HistorySpec, ShareSpec};
use crate::tree::Recording;

const SANDBOX: &str = "brig-test";
const FORCE: Options<'_> = Options { paths: &[], force: true };

struct Project {
    top: PathBuf,
    state: PathBuf,
    context: Context,
    history: History,
    limit: Option<u64>,
    guest: Guest,
    has_own_disk: bool,
    scratch: tempfile::TempDir,
}

/// Every name outside `.git`, with its mode and its bytes or target.
type Files = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn files_in(top: &Path) -> Files {
    let mut found = Files::new();
    let mut waiting = vec![top.to_owned()];
    while let Some(directory) = waiting.pop() {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            waiting.extend(metadata.is_dir().then(|| path.clone()));
            let target =
                fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
            let bytes = target.or_else(|_| fs::read(&path)).unwrap_or_default();
            found.insert(path.strip_prefix(top).unwrap().into(), (metadata.mode(), bytes));
        }
    }
    found
}

fn boot(top: &Path, state: &Path, limit: Option<u64>) -> Guest {
    boot_with(top, state, limit, None)
}

fn boot_with(top: &Path, state: &Path, limit: Option<u64>, protected: Option<PathBuf>) -> Guest {
    Guest(boot_share(&[share_of(top, protected)], state, limit, Quota::of_host()).0)
}

fn share_of(top: &Path, protected: Option<PathBuf>) -> ShareSpec {
    ShareSpec {
        name: "project".into(),
        path: top.into(),
        guest_path: Some(top.into()),
        writable: true,
        protected,
        history: Some("project".into()),
        ..ShareSpec::default()
    }
}

fn boot_share(
    specs: &[ShareSpec],
    state: &Path,
    limit: Option<u64>,
    quota: Quota,
) -> (Server, Queues) {
    let shares = Vec::from_iter(specs.iter().map(|spec| Share::open(spec).unwrap()));
    let steps = History::steps_directory(state);
    let history = HistorySpec { steps: steps.clone(), sandbox: SANDBOX.into(), limit };
    let recording = Recording::new(
        &history,
        File::open(steps).unwrap().into(),
        &shares,
        UnixStream::pair().unwrap().0,
    );
    Server::new(shares, quota, Some(recording.unwrap())).unwrap()
}

impl Project {
    /// `script` makes the user's files.
    fn new(script: &str) -> Project {
        Project::with(script, None, None)
    }

    /// With a `disk`, the history is on a file system of its own, of that size.
    fn with(script: &str, limit: Option<u64>, disk: Option<&str>) -> Project {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let [top, state] = ["project", "state"].map(|name| home.join(name));
        [&top, &state].into_iter().try_for_each(fs::create_dir).unwrap();
        if let Some(size) = disk {
            #[allow(unsafe_code)]
            // SAFETY: no descriptor table is unshared.
            unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }
                .expect("`make test` lends the right to mount");
            rustix::mount::mount_change(
                "/",
                MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
            )
            .unwrap();
            let options = std::ffi::CString::new(format!("size={size}")).unwrap();
            rustix::mount::mount("tmpfs", &state, "tmpfs", MountFlags::empty(), &*options).unwrap();
        }
        let settings = "[user]\nname = Me\nemail = me@example.test\n[init]\ndefaultBranch = main\n[gc]\nauto = 0\n";
        fs::write(home.join(".gitconfig"), settings).unwrap();
        let variables = [("HOME".into(), home.clone().into()), ("PATH".into(), git::search_path())];
        let context =
            Context::new(variables, home, Box::new(drop), |_| Default::default()).unwrap();
        let history = History::open(state.clone(), &top).unwrap();
        let guest = boot(&top, &state, limit);
        let project = Project {
            top,
            state,
            context,
            history,
            limit,
            guest,
            has_own_disk: disk.is_some(),
            scratch,
        };
        project.host(script);
        project
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-ec", script])
            .current_dir(&self.top)
            .env_clear()
            .envs(self.context.variables());
        command.env("GIT_CONFIG_NOSYSTEM", "1");
        command
    }

    /// Runs a script of the user's, and returns its output.
    #[track_caller]
    fn host(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(output.status.success(), "{script}: {stdout}{stderr}");
        stdout.trim_end().into()
    }

    fn files(&self) -> Files {
        let mut files = files_in(&self.top);
        files.retain(|path, _| !path.iter().any(|name| name == ".git"));
        files
    }

    fn instruct(&self, instruction: Instruction) -> Option<Refusals> {
        self.guest.0.tree().instruct_recorder(instruction)
    }

    /// One step of a run.
    fn turn<T>(&self, work: impl FnOnce(&Guest) -> T) -> T {
        let mut keeper = ObjectKeeper::from(SANDBOX, self.history.next_number().unwrap());
        let outcome = work(&self.guest);
        self.instruct(Instruction::EndSteps);
        let kept = keeper.keep(&self.context, &self.history);
        assert!(kept.is_ok() || self.has_own_disk, "{kept:?}");
        outcome
    }

    /// Ends the file server with no notice, as a crash does, and starts another.
    fn crash(&mut self) {
        self.guest = boot(&self.top, &self.state, self.limit);
    }

    fn last_steps(&self, count: usize, paths: &[PathBuf]) -> Selection {
        Selection::last_steps(self.history.steps().unwrap(), count, paths).unwrap()
    }

    fn plan_with(&self, count: usize, options: Options<'_>) -> Undo {
        Undo::plan(
            &self.context,
            &self.history,
            None,
            &self.last_steps(count, options.paths).steps,
            options,
        )
        .unwrap()
    }

    fn plan(&self, count: usize) -> Undo {
        self.plan_with(count, Options::default())
    }

    #[track_caller]
    fn record(&self, undo: Undo) -> Step {
        undo.refuse_conflicts("undone").unwrap();
        undo.record(&self.history, SANDBOX, Kind::Undo).unwrap()
    }

    #[track_caller]
    fn finish(&self, step: &Step) {
        assert_eq!(step.finish(&self.context, &self.history, None).unwrap(), [] as [PathBuf; 0]);
        ObjectKeeper::from(SANDBOX, step.number).keep(&self.context, &self.history).unwrap();
        step.mark_finished().unwrap();
    }

    #[track_caller]
    fn run(&self, undo: Undo) {
        self.finish(&self.record(undo));
    }

    /// Takes back the last `count` steps, all of which it must be able to.
    #[track_caller]
    fn undo(&self, count: usize) {
        let undo = self.plan(count);
        assert_eq!(Vec::from_iter(undo.lost().chain(undo.without_objects())), [] as [&PathBuf; 0]);
        self.run(undo);
    }

    /// Checks that an undo takes back all of `work`, and that another brings it back.
    #[track_caller]
    fn round_trip(&self, work: impl FnOnce(&Guest)) {
        let before = self.files();
        self.turn(work);
        let after = self.files();
        assert!(after != before, "the guest has changed nothing");
        for expected in [&before, &after, &before] {
            self.undo(1);
            assert_same(&self.files(), expected, "");
        }
    }

    /// The room that the history takes by itself: its copies and its records.
    fn copied_bytes(&self) -> u64 {
        let sizes = self.host("find ../state -type f ! -path '*-links/*' -printf '%b\\n'");
        sizes.lines().map(|blocks| blocks.parse::<u64>().unwrap() * 512).sum()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if self.has_own_disk {
            rustix::mount::unmount(&self.state, rustix::mount::UnmountFlags::DETACH).unwrap();
        }
        brig_base::files::remove_tree(self.scratch.path()).unwrap();
    }
}

#[track_caller]
fn assert_same(found: &Files, expected: &Files, trace: &str) {
    let describe = |files: &Files, path: &Path| {
        files.get(path).map(|(mode, bytes)| {
            format!(
                "{mode:o} {} {:.60?}",
                bytes.len(),
                String::from_utf8_lossy(&bytes[..bytes.len().min(60)])
            )
        })
    };
    let differing =
        found.keys().chain(expected.keys()).filter(|path| found.get(*path) != expected.get(*path));
    let differing = BTreeMap::from_iter(
        differing.map(|path| (path, (describe(found, path), describe(expected, path)))),
    );
    assert!(differing.is_empty(), "found and expected: {differing:#?}\n{trace}");
}
