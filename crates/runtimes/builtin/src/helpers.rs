//! The entry points of this runtime's helper processes, which are brig itself in another role.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use brig_base::ResultExt;
use brig_confine::{Confinement, Mechanisms};
use brig_protocol::{MAX_GUEST_FRAME, MAX_HOST_FRAME, read_frame, write_frame};

use crate::process::{FILE_SERVER, GATEWAY, LOGIN_STORE, PARSER, PROXY, QEMU, RENEWAL, SUPERVISOR};

/// Runs the helper that `role` names, if it names one. A helper's sockets are its stdin and stdout.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    let run = match role {
        SUPERVISOR => crate::supervisor::main,
        FILE_SERVER => file_server,
        GATEWAY => gateway,
        PROXY => proxy,
        PARSER => parser,
        LOGIN_STORE => crate::login_store::main,
        RENEWAL => crate::renewal::main,
        QEMU => qemu,
        _ => return None,
    };
    let started = brig_base::logging::start_for_helper().map_err(io::Error::other);
    rustix::thread::set_name(c"brig").or_log("name the process");
    Some(match started.and_then(|()| run()) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            tracing::error!("{}: {error}", role.trim_start_matches('_'));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    })
}

/// Runs the file server. Its argument is the descriptor on which the supervisor answers its questions.
fn file_server() -> io::Result<()> {
    let supervisor =
        std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let questions = inherited(2).ok_or(io::ErrorKind::InvalidInput)?.into();
    let (shares, history): (Vec<_>, Option<_>) = read_frame(&supervisor, MAX_HOST_FRAME)?;
    let listener = io::stdout().as_fd().try_clone_to_owned()?.into();
    brig_share::serve(&shares, history.as_ref(), listener, [supervisor, questions])
}

/// Runs the gateway. Its arguments are the descriptors of the log of refusals, of the socket for its questions and, if
/// there is a secret proxy, of the socket to the proxy.
fn gateway() -> io::Result<()> {
    let control = io::stdin().as_fd().try_clone_to_owned()?;
    let link = io::stdout().as_fd().try_clone_to_owned()?;
    let refusals = inherited(2).ok_or(io::ErrorKind::InvalidInput)?;
    let questions = inherited(3).ok_or(io::ErrorKind::InvalidInput)?;
    brig_gateway::serve(
        control.into(),
        link.into(),
        refusals.into(),
        questions.into(),
        inherited(4),
    )
}

/// Runs the secret proxy. Its arguments are four descriptors: the log of refusals, the record of credential
/// use, and the sockets on which it asks for a login to be refreshed, and for an account to be renewed.
fn proxy() -> io::Result<()> {
    let control = io::stdin().as_fd().try_clone_to_owned()?;
    let gateway = io::stdout().as_fd().try_clone_to_owned()?;
    brig_proxy::serve(
        control.into(),
        gateway,
        inherited(2).ok_or(io::ErrorKind::InvalidInput)?.into(),
        inherited(3).ok_or(io::ErrorKind::InvalidInput)?.into(),
        inherited(4).ok_or(io::ErrorKind::InvalidInput)?.into(),
        inherited(5).ok_or(io::ErrorKind::InvalidInput)?.into(),
    )
}

/// Parses one request of the guest's, confined as the proxy is.
fn parser() -> io::Result<()> {
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Confinement::proxy(Mechanisms::of_host())?.apply()?;
    write_frame(output, &brig_requests::parse(&read_frame(io::stdin(), MAX_GUEST_FRAME)?))
}

/// Takes the descriptor whose number is the argument at `position`.
#[allow(unsafe_code)]
fn inherited(position: usize) -> Option<OwnedFd> {
    let number = std::env::args().nth(position)?.parse().ok()?;
    // SAFETY: the supervisor left it open for us, and nothing else here knows of it.
    Some(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Confines this process, and then executes QEMU in it. The arguments are the descriptors that QEMU may only
/// read, `--`, QEMU's path, and QEMU's own arguments.
#[allow(unsafe_code)]
fn qemu() -> io::Result<()> {
    let mut words = std::env::args_os().skip(2);
    let numbers = words.by_ref().map_while(|word| word.to_str()?.parse().ok());
    // SAFETY: the supervisor left them open for us, and nothing here closes them.
    let reopened: Vec<_> =
        numbers.map(|number| unsafe { BorrowedFd::borrow_raw(number) }).collect();
    let program = words.next().unwrap_or_default();
    Confinement::qemu(Mechanisms::of_host(), program.as_ref(), &reopened)?.apply()?;
    Err(Command::new(program).args(words).exec())
}
