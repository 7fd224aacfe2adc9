//! Renews the credentials of accounts for the secret proxy. A helper does each, with the variables of the user's command.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use brig_accounts::Source;
use brig_base::sync::locked;
use brig_base::tool;
use brig_protocol::account::{Issued, Renewal};
use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};
use brig_unix::process::helper;

use crate::process::RENEWAL;
use crate::supervisor::RateLimiter;

/// The most renewals that a sandbox may ask for in a minute. Pulling an image from a new repository takes one.
const MAX_RENEWALS: usize = 60;
/// How long a renewal may take. It is longer than the user's own helper may.
const TIMEOUT: Duration = Duration::from_secs(90);

pub type Variables = Vec<(OsString, OsString)>;

/// The sources of a sandbox's accounts by their placeholders, each with the variables of the command that gave it.
#[derive(Default)]
pub struct Sources(Mutex<HashMap<String, (Source, Arc<Variables>)>>);

impl Sources {
    pub fn add(&self, sources: Vec<(String, Source)>, variables: Variables) {
        let variables = Arc::new(variables);
        let with_variables =
            |(placeholder, source)| (placeholder, (source, Arc::clone(&variables)));
        locked(&self.0).extend(sources.into_iter().map(with_variables));
    }

    /// Answers the proxy's renewals, which come on `proxy`.
    pub fn serve(self: &Arc<Self>, proxy: UnixStream) {
        let sources = Arc::clone(self);
        let mut limiter = RateLimiter::default();
        thread::spawn(move || -> io::Result<()> {
            loop {
                let renewal: Renewal = read_frame(&proxy, MAX_HOST_FRAME)?;
                let answer = match limiter.admits(MAX_RENEWALS) {
                    true => sources.renew(&renewal).unwrap_or_else(|error| {
                        Err(format!("cannot renew the credential: {error}"))
                    }),
                    false => {
                        Err(format!("it is over the limit of {MAX_RENEWALS} renewals a minute"))
                    }
                };
                write_frame(&proxy, &answer)?;
            }
        });
    }

    fn renew(&self, renewal: &Renewal) -> io::Result<Result<Issued, String>> {
        let (source, variables) =
            locked(&self.0).get(&renewal.placeholder).cloned().ok_or(io::ErrorKind::NotFound)?;
        let mut input = Vec::new();
        write_frame(&mut input, &(source, renewal))?;
        let output =
            tool::output_within(helper(RENEWAL).envs(variables.iter().cloned()), &input, TIMEOUT)?;
        read_frame(&output.stdout[..], MAX_HOST_FRAME)
    }
}

/// Runs the helper, which reads one source and its renewal on stdin, and writes the answer to stdout.
pub fn main() -> io::Result<()> {
    brig_unix::process::forbid_core_dumps()?;
    let (source, renewal): (Source, Renewal) = read_frame(io::stdin(), MAX_HOST_FRAME)?;
    let issued = brig_state::process_context(Box::new(drop))
        .and_then(|context| source.issue(&context, &renewal));
    // The guest reads this, so it has none of the notes, which quote what the user's program printed.
    write_frame(io::stdout(), &issued.map_err(|failure| failure.notice.text))?;
    io::Write::flush(&mut io::stdout())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewals_are_bounded_and_only_for_known_accounts() {
        let (proxy, ours) = UnixStream::pair().unwrap();
        Arc::new(Sources::default()).serve(ours);
        let ask = |_| {
            write_frame(&proxy, &Renewal::default()).unwrap();
            read_frame::<Result<Issued, String>>(&proxy, MAX_HOST_FRAME).unwrap().unwrap_err()
        };
        let answers = Vec::from_iter((0..=MAX_RENEWALS).map(ask));
        assert!(answers[MAX_RENEWALS - 1].contains("not found"), "{answers:?}");
        assert!(answers[MAX_RENEWALS].contains("over the limit"), "{answers:?}");
    }
}
