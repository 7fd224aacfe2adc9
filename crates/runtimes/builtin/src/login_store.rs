//! The helper process that locks a login in the secret store for one refresh. It outlives a supervisor that is
//! killed, so that new tokens which have reached it are still stored.

use std::io;
use std::os::unix::net::UnixStream;

use brig_protocol::login::{FromStore, ToStore};
use brig_protocol::{MAX_HOST_FRAME, Sensitive, read_frame, write_frame};
use brig_secrets::Vault;
use brig_secrets::login::{self, Login, Refreshed};

/// Runs the helper. Its arguments are the names of the login's secret and of its agent, and its stdin is a
/// socket to the supervisor.
pub fn main() -> io::Result<()> {
    brig_unix::process::forbid_core_dumps()?;
    let line = UnixStream::from(brig_unix::process::take_standard_streams()?.0);
    let [secret, agent] = [2, 3].map(|position| std::env::args().nth(position).unwrap_or_default());
    let ToStore::Refresh { rejected } = read_frame(&line, MAX_HOST_FRAME)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let spend = |login: &Login| {
        let refresh = Sensitive(login.refresh_token.as_bytes().into());
        match write_frame(&line, &FromStore::Spend { refresh, client_id: login.client_id.clone() })
        {
            Ok(()) => read_frame(&line, MAX_HOST_FRAME).unwrap_or(ToStore::Unanswered),
            Err(_) => ToStore::Unspent,
        }
    };
    let refreshed = brig_state::process_context(Box::new(|notice| tracing::warn!("{notice}")))
        .and_then(|context| {
            login::refresh(
                &Vault::new(&context),
                &secret,
                rejected.as_ref().map(|token| &token.0[..]),
                spend,
            )
        });
    let failed = |is_final: bool, why: &str| FromStore::Failed {
        is_final,
        cause: format!("{why}, run `brig login {agent}` on the host"),
    };
    let answer = match refreshed {
        Ok(Refreshed::Fresh(login)) => FromStore::Fresh {
            access: Sensitive(login.access_token.as_bytes().into()),
            reply: login.reply(),
        },
        Ok(Refreshed::Ended) => failed(true, "brig's login has ended. To go on"),
        Ok(Refreshed::Failed) => failed(false, "the service gave no new token. If that lasts"),
        Err(failure) => {
            tracing::warn!("cannot refresh the login: {}", failure.notice.text);
            failed(false, "brig cannot use its secret store. If that lasts")
        }
    };
    write_frame(&line, &answer)
}
