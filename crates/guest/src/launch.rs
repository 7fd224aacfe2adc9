//! Turns a [`Command`] into a process and the descriptors that lead to it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use brig_protocol::{Command, Stream, WindowSize};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use crate::errors::ResultExt;

/// The exit status for a program that cannot be executed, as in a shell.
pub const CANNOT_EXECUTE: u8 = 126;
/// The exit status for a program that does not exist, as in a shell.
pub const NOT_FOUND: u8 = 127;

/// A process that is ready to spawn, with PID 1's ends of its standard streams.
pub struct Launch {
    pub process: process::Command,
    pub stdin: File,
    pub outputs: Vec<(Stream, File)>,
}

/// Finds the command's program, and sets up its pipes or terminal. `command.argv` must not be empty.
pub fn prepare(command: &Command) -> io::Result<Launch> {
    let mut argv: Vec<&OsStr> = command.argv.iter().map(|word| OsStr::from_bytes(word)).collect();
    let mut program = find(command, argv[0]);
    // The fallback also replaces a program that comes from the host, since that may lack its libraries in this image.
    if let Some(fallback) = &command.fallback
        && program.as_ref().is_none_or(|program| program.starts_with(brig_protocol::HOST_PROGRAMS))
    {
        argv[0] = fallback.as_ref();
        program = find(command, argv[0]);
    }
    let program = program.ok_or_else(|| {
        let cause = format!("{}: command not found in the sandbox", argv[0].display());
        io::Error::new(io::ErrorKind::NotFound, cause)
    })?;

    let mut outputs = Vec::new();
    let mut pipe_for = |stream: Stream| -> io::Result<Stdio> {
        let (reader, writer) = io::pipe()?;
        outputs.push((stream, nonblocking(reader.into())?));
        Ok(writer.into())
    };
    let (mut process, stdin);
    if let Some(terminal) = command.terminal {
        let (master, slave) = open_terminal(terminal.size).or_cannot("open a terminal")?;
        let mut output = |stream: Stream, on_terminal: bool| match on_terminal {
            true => slave.try_clone().map(Stdio::from),
            false => pipe_for(stream),
        };
        process = process::Command::new("/proc/self/exe");
        process.arg0("brig-job").arg(program).args(argv);
        process.stdout(output(Stream::Stdout, terminal.stdout)?);
        process.stderr(output(Stream::Stderr, terminal.stderr)?).stdin(slave);
        stdin = nonblocking(master)?;
        outputs.push((Stream::Terminal, stdin.try_clone()?));
    } else {
        let (reader, writer) = io::pipe()?;
        process = process::Command::new(program);
        process.arg0(argv[0]).args(&argv[1..]).stdin(reader).process_group(0);
        process.stdout(pipe_for(Stream::Stdout)?).stderr(pipe_for(Stream::Stderr)?);
        stdin = nonblocking(writer.into())?;
    }
    crate::author::mark(&mut process, command.author);
    process.current_dir(&command.directory).env_clear();
    process.envs(command.env.iter().map(|(name, value)| (name, OsStr::from_bytes(&value.0))));
    Ok(Launch { process, stdin, outputs })
}

pub fn resize(terminal: impl std::os::fd::AsFd, size: WindowSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(rustix::termios::tcsetwinsize(terminal, size)?)
}

pub fn has_program(command: &Command) -> bool {
    command.argv.first().is_some_and(|name| find(command, OsStr::from_bytes(name)).is_some())
}

fn find(command: &Command, name: &OsStr) -> Option<PathBuf> {
    let start = Path::new(&command.directory);
    if name.as_bytes().contains(&b'/') {
        return Some(start.join(name)).filter(|path| path.exists());
    }
    let (_, path) = command.env.iter().rfind(|(variable, _)| variable == "PATH")?;
    on_path(OsStr::from_bytes(&path.0), start, name)
}

/// Finds the file `name` in the directories of `path`, a value of `PATH`. Relative directories begin at `start`.
pub fn on_path(path: &OsStr, start: &Path, name: &OsStr) -> Option<PathBuf> {
    std::env::split_paths(path)
        .map(|directory| start.join(directory).join(name))
        .find(|candidate| candidate.is_file())
}

fn open_terminal(size: WindowSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    resize(&master, size)?;
    let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    let mut modes = rustix::termios::tcgetattr(&slave)?;
    modes.input_modes |= rustix::termios::InputModes::IUTF8;
    rustix::termios::tcsetattr(&slave, rustix::termios::OptionalActions::Now, &modes)?;
    Ok((master, slave))
}

fn nonblocking(descriptor: OwnedFd) -> io::Result<File> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    Ok(descriptor.into())
}

#[cfg(test)]
mod tests {
    use brig_protocol::Sensitive;

    use super::*;

    fn command(directory: &Path, name: &str) -> Command {
        let path = |value: &str| ("PATH".into(), Sensitive(value.into()));
        Command {
            argv: vec![name.as_bytes().to_vec().into()],
            env: vec![path("/overridden"), path("first:second")],
            directory: directory.display().to_string(),
            ..Command::default()
        }
    }

    #[test]
    fn a_program_is_looked_for_on_the_commands_own_path() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path();
        std::fs::create_dir_all(top.join("first/tool")).unwrap();
        std::fs::create_dir(top.join("second")).unwrap();
        std::fs::write(top.join("second/tool"), "").unwrap();
        let program = |command: Command| {
            prepare(&command).map(|launch| PathBuf::from(launch.process.get_program()))
        };

        assert_eq!(program(command(top, "tool")).unwrap(), top.join("second/tool"));
        assert_eq!(program(command(top, "second/tool")).unwrap(), top.join("second/tool"));
        let with_fallback = Command { fallback: Some("tool".into()), ..command(top, "bash") };
        assert_eq!(program(with_fallback).unwrap(), top.join("second/tool"));
        let missing = program(command(top, "./tool")).unwrap_err();
        assert_eq!(missing.kind(), io::ErrorKind::NotFound);
        assert_eq!(missing.to_string(), "./tool: command not found in the sandbox");
    }
}
