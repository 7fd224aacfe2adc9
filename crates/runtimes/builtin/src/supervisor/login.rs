//! The supervisor's side of a login: it tells the secret proxy, has the agent's file written, and relays
//! refreshes to the secret store.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use brig_base::sync::locked;
use brig_base::text::printable;
use brig_protocol::login::{FromStore, ToStore, Tokens};
use brig_protocol::{Input, LoginFile, MAX_HOST_FRAME, Output, read_frame, write_frame};
use brig_proxy::{Control, Endpoint};
use brig_runtime::logins::Outcome;
use brig_unix::process::{detach, helper};

use super::gateway::Gateway;
use super::rate_limiter::RateLimiter;
use super::router::Router;
use crate::process;
use crate::request::{LoginChange, LoginSource};

const FILE_TIMEOUT: Duration = Duration::from_secs(30);
/// The most refreshes that a sandbox may ask for in a minute. Each takes a lock that all sandboxes share.
const MAX_REFRESHES: usize = 30;

/// The state of a sandbox's login.
#[derive(Default)]
pub struct Login {
    held: Mutex<Held>,
    /// A lock that is held from when the refresh token goes out until the reply is stored.
    spending: Mutex<()>,
    /// Whether the user has been told that the guest has a login of its own.
    has_told: AtomicBool,
}

#[derive(Default)]
enum Held {
    #[default]
    Nothing,
    /// The sandbox has been given a login. This says where it is stored, and which guest file has its placeholder.
    Delivered(LoginSource, LoginFile),
    /// The sandbox is that of `brig login`, and the proxy waits to capture a new login.
    Awaited,
}

impl Login {
    /// Answers the proxy's refreshes, which come on `proxy`.
    pub fn serve(self: &Arc<Self>, proxy: UnixStream) {
        let login = Arc::clone(self);
        let mut limiter = RateLimiter::default();
        thread::spawn(move || -> io::Result<()> {
            loop {
                let asked = read_frame(&proxy, MAX_HOST_FRAME)?;
                let failed = |cause: String| FromStore::Failed { is_final: false, cause };
                let answer = match limiter.admits(MAX_REFRESHES) {
                    true => login.refresh(&proxy, &asked).unwrap_or_else(|error| {
                        failed(format!("the refresh was cut off ({error}). If that lasts, run `brig login` on the host"))
                    }),
                    false => failed(format!("it is over the limit of {MAX_REFRESHES} refreshes a minute")),
                };
                write_frame(&proxy, &answer)?;
            }
        });
    }

    fn refresh(&self, proxy: &UnixStream, asked: &ToStore) -> io::Result<FromStore> {
        let mut command = helper(process::LOGIN_STORE);
        match &*locked(&self.held) {
            Held::Delivered(source, _) => {
                command.args([&source.secret, &source.agent]).envs(source.variables.clone())
            }
            _ => return Err(io::Error::other("the login is withdrawn")),
        };
        let (store, theirs) = UnixStream::pair()?;
        let mut child =
            detach(command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null())).spawn()?;
        drop(command);
        thread::spawn(move || child.wait());
        let ask = |message: &ToStore| {
            write_frame(&store, message).and_then(|()| read_frame(&store, MAX_HOST_FRAME))
        };
        let answer = ask(asked)?;
        if !matches!(answer, FromStore::Spend { .. }) {
            return Ok(answer);
        }
        let _spending = locked(&self.spending);
        write_frame(proxy, &answer)?;
        ask(&read_frame(proxy, MAX_HOST_FRAME)?)
    }

    /// Waits for a refresh that is under way, and lets no other begin.
    pub fn settle(&self) -> MutexGuard<'_, ()> {
        locked(&self.spending)
    }

    /// Gives or withdraws the login: first in the secret proxy, and then in the agent's file in the guest.
    pub fn change(
        &self,
        change: LoginChange,
        gateway: Option<&Gateway>,
        router: &Router,
    ) -> Result<Outcome, String> {
        let tell =
            |endpoint| gateway.ok_or("it has no network")?.tell_proxy(&Control::Login(endpoint));
        let mut held = locked(&self.held);
        let (file, outcome) = match (change, &*held) {
            (_, Held::Awaited) => return Ok(Outcome::Unchanged),
            (LoginChange::Give(endpoint, source, file), _) => {
                *held = Held::Delivered(source, LoginFile { content: None, ..file.clone() });
                tell(Some(endpoint))?;
                (file, Outcome::Changed)
            }
            (LoginChange::Withdraw { store, file: Some(_) }, Held::Delivered(source, _))
                if source.store != store =>
            {
                return Ok(Outcome::Unchanged);
            }
            (LoginChange::Withdraw { .. }, Held::Delivered(_, file)) => {
                let file = file.clone();
                tell(None)?;
                *held = Held::Nothing;
                (file, Outcome::Changed)
            }
            // A file on the sandbox's disk may be left from before it stopped.
            (LoginChange::Withdraw { file: Some(file), .. }, Held::Nothing) => {
                (file, Outcome::Unchanged)
            }
            (LoginChange::Withdraw { file: None, .. }, Held::Nothing) => {
                return Ok(Outcome::Unchanged);
            }
        };
        drop(held);
        // The guest's file is changed only after the proxy has been told, since a hostile guest can hold this step up.
        Ok(match router.ask(Input::Login(file.into()), FILE_TIMEOUT) {
            Some(Output::Exited(0)) => outcome,
            Some(Output::Exited(_)) if self.has_told.swap(true, Ordering::Relaxed) => {
                Outcome::Unchanged
            }
            Some(Output::Exited(_)) => Outcome::HasOwnLogin,
            Some(Output::Failed { cause, .. }) => Outcome::Unwritten(printable(&cause)),
            _ => Outcome::Unwritten("the guest did not answer".into()),
        })
    }

    /// Has the secret proxy capture a new login at `endpoint`. Returns its tokens, if the proxy has them yet.
    pub fn capture(
        &self,
        endpoint: Endpoint,
        gateway: Option<&Gateway>,
    ) -> Result<Option<Tokens>, String> {
        *locked(&self.held) = Held::Awaited;
        gateway.ok_or("it has no network")?.tell_proxy(&Control::Login(Some(endpoint)))
    }
}
