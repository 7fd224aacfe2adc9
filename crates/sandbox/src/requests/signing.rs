//! Signs a commit, by running the user's program as git runs it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use brig_base::text::printable;
use brig_base::{Context, Failure, Result, ResultExt, files, tool};
use brig_plan::signer::{Format, Signer, SigningConfig};
use brig_runtime::requests::{ANSWER_TIME, Commit};
use brig_state::record::Record;
use brig_unix::process::detach;
use brig_unix::pty::{self, Pty};
use rustix::process::{Pid, Signal};

use super::Handler;

/// How long a signing program may run before the user is shown it. One that takes longer is most likely
/// waiting for a touch of the key.
const QUIET: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(5);

impl Handler {
    /// Signs a commit with the user's key, and returns the signature. Refuses unless the user is its committer.
    pub(super) fn sign(&self, commit: &Commit, bytes: &[u8]) -> Result<Vec<u8>> {
        let context = &self.context;
        let record = Record::load(context, &self.sandbox)?.unwrap_or_default();
        let known = record
            .signing
            .as_ref()
            .ok_or_else(|| Failure::general("this sandbox has no signer"))?;
        let signer = SigningConfig::read(context, record.project.as_deref()).signer(Some(known))?;
        if !commit.is_by(&signer.name, &signer.email) {
            let Signer { name, email, .. } = signer;
            return Err(Failure::general(format!(
                "the host signs only what {name} <{email}> commits"
            )));
        }
        // The scratch files do not go in the system's temporary directory, which may be shared with a guest
        // as its project.
        files::make_private_directory(&context.dirs.cache)?;
        let scratch = tempfile::Builder::new().prefix("sign-").tempdir_in(&context.dirs.cache);
        let scratch = scratch.or_cannot("make room to sign")?;
        let [input, signature, errors] =
            ["commit", "commit.sig", "errors"].map(|name| scratch.path().join(name));
        let mut command = program(context, &signer.program)?;
        let key = key(context, &signer)?;
        let mut run = || -> io::Result<bool> {
            fs::write(&input, bytes)?;
            let pty = self
                .user
                .as_ref()
                .map(|user| Pty::open(user.terminal_size().rows, user.terminal_size().columns));
            let pty = pty.transpose()?;
            if signer.format == Format::Ssh {
                // ssh-keygen asks on the terminal only if that is its stdin.
                let stdin = pty.as_ref().map(|pty| pty.slave.try_clone()).transpose()?;
                ssh_arguments(context, &mut command, &key, scratch.path())?;
                command
                    .arg(&input)
                    .stdin(stdin.map_or(Stdio::null(), Stdio::from))
                    .stdout(Stdio::null());
            } else {
                command
                    .args(["--status-fd=2", "-bsau", &key])
                    .stdin(File::open(&input)?)
                    .stdout(File::create(&signature)?);
            }
            // The guest can draw on and read the user's own terminal for now, so a PIN must not be asked for there.
            detach(command.stderr(File::create(&errors)?).env_remove("GPG_TTY"));
            if let Some(pty) = &pty {
                pty.control(command.env("GPG_TTY", &pty.path));
            }
            self.wait(command.spawn()?, pty.as_ref(), commit)
        };
        let is_done = run().or_cannot(format_args!("run {} on the host", signer.program))?;
        fs::read(&signature).ok().filter(|signature| is_done && !signature.is_empty()).ok_or_else(
            || {
                let said =
                    printable(&String::from_utf8_lossy(&fs::read(&errors).unwrap_or_default()));
                let last = said
                    .lines()
                    .rfind(|line| !line.trim().is_empty() && !line.starts_with("[GNUPG:]"));
                Failure::general(format!(
                    "{} failed on the host: {}",
                    signer.program,
                    last.unwrap_or("it made no signature")
                ))
            },
        )
    }

    /// Waits for the signing program, and returns whether it succeeded. The user is shown its terminal only
    /// if it writes there or is slow.
    fn wait(&self, mut program: Child, pty: Option<&Pty>, commit: &Commit) -> io::Result<bool> {
        let began = Instant::now();
        let mut is_done =
            || began.elapsed() > ANSWER_TIME || !matches!(program.try_wait(), Ok(None));
        while !is_done() {
            match self.user.as_ref().zip(pty) {
                Some((user, pty))
                    if began.elapsed() > QUIET || pty::has_output(&pty.master, TICK) =>
                {
                    let heading = format!(
                        "{} is signing the commit {:?}.\nTouch or unlock your key if it asks. Ctrl-C refuses.",
                        self.reference, commit.subject
                    );
                    user.attend(&heading, &pty.master, &mut is_done);
                }
                Some(_) => {}
                None => std::thread::sleep(TICK),
            }
        }
        if program.try_wait()?.is_none() {
            rustix::process::kill_process_group(Pid::from_child(&program), Signal::KILL)?;
        }
        Ok(program.wait()?.success())
    }
}

fn program(context: &Context, name: &str) -> Result<Command> {
    let found = context.which(&context.expand_home(name).to_string_lossy()).ok_or_else(|| {
        Failure::general(format!("the host has no {name}, or a sandbox could have written it"))
    })?;
    let mut command = Command::new(found);
    command.current_dir("/").env_clear().envs(context.variables()).env("PATH", context.safe_path());
    Ok(command)
}

fn key(context: &Context, signer: &Signer) -> Result<String> {
    match (&signer.key, signer.format, &signer.key_command) {
        (Some(key), ..) => Ok(key.clone()),
        (None, Format::Ssh, Some(line)) => {
            let words = shlex::split(line).unwrap_or_default();
            let mut command = program(context, words.first().unwrap_or(line))?;
            let keys = tool::run(
                command.args(words.iter().skip(1)),
                "gpg.ssh.defaultKeyCommand",
                b"",
                ANSWER_TIME,
            )?;
            Ok(format!(
                "key::{}",
                keys.lines().next().unwrap_or_default().trim_start_matches("key::")
            ))
        }
        _ => Ok(format!("{} <{}>", signer.name, signer.email)),
    }
}

/// Adds the arguments with which `ssh-keygen` signs. `key` is a file's path, or a public key whose private
/// half is in the SSH agent.
fn ssh_arguments(
    context: &Context,
    command: &mut Command,
    key: &str,
    scratch: &Path,
) -> io::Result<()> {
    command.args(["-Y", "sign", "-n", "git", "-f"]);
    match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(key)) {
        Some(public) => {
            fs::write(scratch.join("key"), public)?;
            command.arg(scratch.join("key")).arg("-U")
        }
        None => command.arg(context.expand_home(key)),
    };
    Ok(())
}
