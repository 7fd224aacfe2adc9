//! What the server does for each request of its client. `russh` refuses all that is not here: agent
//! forwarding, `-R`, and a channel for X11.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use brig_base::{Failure, Result};
use brig_runtime::exec::{Control, Process, Terminal, WindowSize};
use russh::server::{Auth, ChannelOpenHandle, Msg, Session};
use russh::{Channel, ChannelId, ChannelOpenFailure, ChannelWriteHalf, Pty, Sig};
use rustix::process::Signal;
use tokio::sync::oneshot;

use super::channel::{Backlog, Joined};
use super::{Job, Jobs};

type Done = Result<(), russh::Error>;

/// The server's state for one SSH connection.
pub struct Handler {
    jobs: Jobs,
    /// The SSH sessions that have started nothing yet, each with the terminal that it has asked for.
    opened: HashMap<ChannelId, (ChannelWriteHalf<Msg>, Option<Terminal>)>,
    joined: HashMap<ChannelId, Joined>,
    backlog: Arc<Backlog>,
}

/// The guest addresses to try for a forwarded connection. Returns `None` unless `host` is a loopback address
/// or `localhost`.
fn loopback(host: &str, port: u32) -> Option<Vec<String>> {
    let addresses = match host.eq_ignore_ascii_case("localhost") {
        true => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        false => vec![host.parse().ok().filter(IpAddr::is_loopback)?],
    };
    let port = port.try_into().ok()?;
    Some(addresses.into_iter().map(|address| SocketAddr::new(address, port).to_string()).collect())
}

fn size(columns: u32, rows: u32) -> WindowSize {
    let side = |length: u32| length.try_into().unwrap_or(u16::MAX);
    WindowSize { rows: side(rows), columns: side(columns) }
}

impl Handler {
    pub fn new(jobs: Jobs) -> Handler {
        Handler { jobs, opened: HashMap::new(), joined: HashMap::new(), backlog: Arc::default() }
    }

    async fn start(&mut self, job: Job) -> Result<Process> {
        let (reply, started) = oneshot::channel();
        // If the send fails, the job's reply channel is dropped with it, and the wait below reports that.
        let _ = self.jobs.send((job, reply));
        started.await.unwrap_or_else(|_| Err(Failure::general("the server is ending")))
    }

    async fn run(
        &mut self,
        id: ChannelId,
        job: impl FnOnce(Option<Terminal>) -> Job,
        session: &mut Session,
    ) -> Done {
        let Some((channel, terminal)) = self.opened.remove(&id) else {
            return session.channel_failure(id);
        };
        session.channel_success(id)?;
        let has_terminal = terminal.is_some();
        match self.start(job(terminal)).await {
            Ok(process) => drop(
                self.joined
                    .insert(id, Joined::new((process, has_terminal), channel, None, &self.backlog)),
            ),
            Err(failure) => {
                session.extended_data(id, 1, format!("brig: {}\n", failure.notice))?;
                session.exit_status_request(id, failure.kind as u32)?;
                session.close(id)?;
            }
        }
        Ok(())
    }

    async fn connect(
        &mut self,
        channel: Channel<Msg>,
        places: Option<Vec<String>>,
        reply: ChannelOpenHandle,
    ) -> Done {
        let Some(places) = places else {
            reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
            return Ok(());
        };
        match self.start(Job::Connect(places)).await {
            Ok(process) => {
                self.joined.retain(|_, joined| !joined.has_ended());
                self.joined.insert(
                    channel.id(),
                    Joined::new((process, false), channel.split().1, Some(reply), &self.backlog),
                );
            }
            Err(_) => reply.reject(ChannelOpenFailure::ConnectFailed).await,
        }
        Ok(())
    }

    fn control(&self, id: ChannelId, control: Control) -> Done {
        self.joined.get(&id).iter().for_each(|joined| joined.control(control));
        Ok(())
    }
}

impl russh::server::Handler for Handler {
    type Error = russh::Error;

    /// Accepts every client, since whoever can run this program can also run `brig sh`.
    async fn auth_none(&mut self, _: &str) -> Result<Auth, russh::Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Done {
        self.joined.retain(|_, joined| !joined.has_ended());
        self.opened.insert(channel.id(), (channel.split().1, None));
        reply.accept().await;
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Done {
        self.connect(channel, loopback(host, port), reply).await
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Done {
        self.connect(channel, path.starts_with('/').then(|| vec![path.into()]), reply).await
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        _: &str,
        columns: u32,
        rows: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Done {
        let Some((_, terminal)) = self.opened.get_mut(&id) else {
            return session.channel_failure(id);
        };
        *terminal = Some(Terminal { size: size(columns, rows), stdout: true, stderr: true });
        session.channel_success(id)
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Done {
        session.channel_failure(id)
    }

    /// Refuses the client's variables. An SSH session has the environment of `brig sh`, and nothing else.
    async fn env_request(
        &mut self,
        id: ChannelId,
        _: &str,
        _: &str,
        session: &mut Session,
    ) -> Done {
        session.channel_failure(id)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Done {
        self.run(id, |terminal| Job::Shell(None, terminal), session).await
    }

    async fn exec_request(&mut self, id: ChannelId, script: &[u8], session: &mut Session) -> Done {
        self.run(id, |terminal| Job::Shell(Some(script.into()), terminal), session).await
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Done {
        match name {
            "sftp" => self.run(id, |_| Job::Sftp, session).await,
            _ => session.channel_failure(id),
        }
    }

    async fn window_change_request(
        &mut self,
        id: ChannelId,
        columns: u32,
        rows: u32,
        _: u32,
        _: u32,
        _: &mut Session,
    ) -> Done {
        self.control(id, Control::Resize(size(columns, rows)))
    }

    async fn signal(&mut self, id: ChannelId, signal: Sig, _: &mut Session) -> Done {
        let signal = match signal {
            Sig::ABRT => Signal::ABORT,
            Sig::ALRM => Signal::ALARM,
            Sig::HUP => Signal::HUP,
            Sig::INT => Signal::INT,
            Sig::KILL => Signal::KILL,
            Sig::QUIT => Signal::QUIT,
            Sig::TERM => Signal::TERM,
            Sig::USR1 => Signal::USR1,
            Sig::Custom(name) if name == "USR2" => Signal::USR2,
            _ => return Ok(()),
        };
        self.control(id, Control::Signal(signal.as_raw()))
    }

    async fn data(&mut self, id: ChannelId, data: &[u8], _: &mut Session) -> Done {
        self.joined.get(&id).iter().for_each(|joined| joined.write(data));
        self.backlog.slow_down().await;
        Ok(())
    }

    async fn channel_eof(&mut self, id: ChannelId, _: &mut Session) -> Done {
        self.joined.get_mut(&id).into_iter().for_each(Joined::end_input);
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Done {
        drop((self.opened.remove(&id), self.joined.remove(&id)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_forward_leads_only_to_the_guests_loopback() {
        assert_eq!(super::loopback("LocalHost", 80).unwrap(), ["127.0.0.1:80", "[::1]:80"]);
        for (host, port) in
            [("192.0.2.1", 80), ("host.brig.internal", 80), ("0.0.0.0", 80), ("::1", 70_000)]
        {
            assert_eq!(super::loopback(host, port), None, "{host}");
        }
    }
}
