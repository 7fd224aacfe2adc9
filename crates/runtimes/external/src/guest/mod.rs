//! The commands that brig runs in the guest for its own ends.

use std::process::Output;
use std::time::{Duration, Instant};

use brig_base::digest::Digest;
use brig_base::{Failure, Result, ResultExt, tool};
use brig_config::profile::{Profile, Volume, VolumeKind};
use brig_plan::Plan;
use brig_runtime::SecretFile;

use crate::driver::Driver;
use crate::program::{Program, SHORT_TIMEOUT};

const POLL: Duration = Duration::from_millis(300);
/// The most that is sent on one command's stdin. hull loses what goes beyond it.
const MAX_INPUT: usize = 2048;
/// Where the home's volumes are bound first, so that they can still be reached after a tmpfs covers their paths.
const STAGING: &str = "/run/brig/persist";
const VOLUMES: &str = include_str!("volumes.sh");
const SECRET_FILE: &str = include_str!("secret_file.sh");
const TAKE_BACK: &str = include_str!("take_back.sh");

/// A sandbox's guest, which is reached through the program's `exec`.
pub struct Guest<'a> {
    pub program: &'a Program,
    pub driver: &'a dyn Driver,
    pub sandbox: &'a str,
}

#[derive(PartialEq)]
enum User {
    OfImage,
    Root,
}

pub fn tmpfs_options(volume: &Volume) -> String {
    format!("size={},mode=0700,nodev,nosuid", volume.size())
}

impl Guest<'_> {
    /// Waits until the guest can run a command. Fails, with the end of its log, if it stops or takes too long.
    pub fn wait(&self, profile: &Profile) -> Result<()> {
        let start = Instant::now();
        let limit = self.program.context.ready_timeout(&profile.name);
        loop {
            let Err(cause) = self.run(User::OfImage, &["/bin/true"], b"") else { return Ok(()) };
            let sandbox = self.sandbox;
            let failure = if start.elapsed() >= limit {
                Failure::general(format!("{sandbox} has not answered in {} s", limit.as_secs()))
                    .note(cause)
                    .action("raise BRIG_READY_TIMEOUT")
            } else if !self
                .driver
                .list()?
                .iter()
                .any(|(name, state)| name == sandbox && is_alive(state))
            {
                Failure::general(format!("{sandbox} stopped as it booted"))
            } else {
                std::thread::sleep(POLL);
                continue;
            };
            let mut logs = self.program.command();
            let logs = tool::output_within(
                logs.args(["logs", "--tail", "12", sandbox]),
                b"",
                SHORT_TIMEOUT,
            );
            return Err(logs.iter().flat_map(tool::last_lines).fold(failure, Failure::note));
        }
    }

    /// Whether the guest's home is the plan's, judged by a marker file that the host writes and the guest reads.
    pub fn has_home_of(&self, plan: &Plan) -> Result<bool> {
        let written = brig_home::mark(&plan.home.host)?;
        let marker = format!("{}/{}", plan.home.guest, brig_home::MARKER);
        let read = self.output(User::OfImage, &["cat", &marker], b"")?;
        if !read.status.success() {
            // If no command runs at all, the failed read says nothing about the home, so that error is returned.
            self.run(User::OfImage, &["/bin/true"], b"")?;
        }
        Ok(read.stdout.trim_ascii() == written.as_bytes())
    }

    pub fn mount_volumes(&self, profile: &Profile) -> Result<()> {
        let mut volumes: Vec<_> = profile.volumes.iter().enumerate().collect();
        volumes.sort_by_key(|(_, volume)| volume.path.matches('/').count());
        let mut first = Vec::new();
        let mut then = Vec::new();
        for (number, volume) in volumes {
            let staging_path = format!("{STAGING}/{number}");
            let target = profile.guest_path(&volume.path);
            match (volume.kind, self.driver.dialect().mounts_volumes) {
                (VolumeKind::Hostmount, true) => {}
                (VolumeKind::Hostmount, false) => {
                    first.push([
                        "bind".into(),
                        format!("{}/{}", profile.guest_home, volume.path),
                        staging_path.clone(),
                    ]);
                    then.push(["bind".into(), staging_path, target]);
                }
                (_, true) => then.push(["own".into(), "-".into(), target]),
                (_, false) => then.push(["tmpfs".into(), tmpfs_options(volume), target]),
            }
        }
        if then.is_empty() {
            return Ok(());
        }
        let owner = self.owner()?;
        let words =
            [&*owner].into_iter().chain(first.iter().chain(&then).flatten().map(String::as_str));
        self.script(VOLUMES, &words.collect::<Vec<_>>(), b"")
            .or_cannot("mount the profile's volumes")
    }

    /// Writes the secret files, and takes back those of `earlier` whose secret has gone. The guest
    /// keeps a checksum of each value beside its file, so that a login which it has refreshed is
    /// neither replaced nor removed.
    pub fn deliver(&self, files: &[SecretFile], earlier: &[String]) -> Result<()> {
        for path in earlier.iter().filter(|path| files.iter().all(|file| file.guest_path != **path))
        {
            self.script(TAKE_BACK, &[path, &checksum_path(path)], b"")?;
        }
        for SecretFile { guest_path: path, mode, content } in files {
            let digest = Digest::of(content.expose());
            let sum_path = checksum_path(path);
            let sum = format!("{} {mode:o}", digest.hex());
            let held = self.output(
                User::Root,
                &["sh", "-c", r#"[ -e "$1" ] && cat "$2""#, "sh", path, &sum_path],
                b"",
            )?;
            if held.stdout.trim_ascii() == sum.as_bytes() {
                continue;
            }
            let owner = self.owner()?;
            let write = |path: &str, mode: u32, bytes: &[u8]| {
                self.script(SECRET_FILE, &[path, &format!("{mode:o}"), &owner], b"")?;
                bytes
                    .chunks(MAX_INPUT)
                    .try_for_each(|piece| self.script(r#"cat >> "$1""#, &[path], piece))
            };
            write(path, *mode, content.expose())
                .and_then(|()| write(&sum_path, 0o600, sum.as_bytes()))
                .inspect_err(|_| {
                    self.run(User::Root, &["rm", "-f", path], b"")
                        .or_log("remove a half-written file");
                })
                .or_cannot(format_args!("deliver {path}"))?;
        }
        Ok(())
    }

    /// The user that commands run as, as `uid:gid`.
    fn owner(&self) -> Result<String> {
        let output = self.run(User::OfImage, &["stat", "-L", "-c", "%u:%g", "/proc/self/"], b"")?;
        let is_sound = output.trim().split(':').all(|id| id.parse::<u32>().is_ok());
        if is_sound {
            Ok(output.trim().into())
        } else {
            Err(self.program.unexpected("exec", &output))
        }
    }

    fn script(&self, script: &str, arguments: &[&str], input: &[u8]) -> Result<()> {
        self.run(User::Root, &[&["sh", "-c", script, "sh"], arguments].concat(), input).map(drop)
    }

    fn run(&self, user: User, argv: &[&str], input: &[u8]) -> Result<String> {
        tool::succeeded(
            &format!("{} exec {}", self.program.kind, argv[0]),
            &self.output(user, argv, input)?,
        )
    }

    fn output(&self, user: User, argv: &[&str], input: &[u8]) -> Result<Output> {
        let mut command = self.program.command();
        let dialect = self.driver.dialect();
        command.args(dialect.exec).args(["-u", dialect.root].iter().filter(|_| user == User::Root));
        command.arg(self.sandbox).args(dialect.before_command).args(argv);
        let limit = if self.program.kind == crate::kinds::HULL {
            SHORT_TIMEOUT
        } else {
            self.program.timeout()
        };
        tool::output_within(&mut command, input, limit)
            .or_cannot(format_args!("run `{} exec {}`", self.program.kind, argv[0]))
    }
}

fn checksum_path(path: &str) -> String {
    let (directory, name) = path.rsplit_once('/').unwrap_or_default();
    format!("{directory}/.brig-sum-{name}")
}

fn is_alive(state: &str) -> bool {
    !["stopped", "exited", "dead"].iter().any(|end| state.to_lowercase().starts_with(end))
}
