//! The supervisor's connections to the gateway and the secret proxy.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use brig_base::ResultExt;
use brig_base::sync::locked;
use brig_egress::{Proxies, Ruleset};
use brig_gateway::{Change, Forward};
use brig_protocol::login::Tokens;
use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};
use brig_proxy::{Control, Grant};
use brig_runtime::requests::CALLBACK_TIME;
use brig_state::answers::Answers;

#[derive(Clone)]
pub struct Gateway {
    line: Arc<Mutex<BufReader<UnixStream>>>,
    secret_proxy: Option<Arc<Mutex<UnixStream>>>,
    settings: Arc<Mutex<Settings>>,
    /// The files of the user's answers. They are locked while they are read and sent, so that older ones never come last.
    answers: Arc<Mutex<Answers>>,
    /// The loopback ports that are open for links to lead back to the guest, each with when it was last opened.
    callbacks: Arc<Mutex<BTreeMap<u16, Instant>>>,
}

/// The supervisor's copy of the gateway's current settings, by which it judges links and ports.
#[derive(Clone, Default)]
pub struct Settings {
    pub rules: Ruleset,
    pub proxies: Proxies,
    pub published: Vec<Forward>,
    /// The ports that `--auto-publish` has opened, which stay open while the guest listens on them.
    pub automatic: Vec<u16>,
}

impl Gateway {
    pub fn new(line: UnixStream, secret_proxy: Option<UnixStream>, answers: Answers) -> Gateway {
        Gateway {
            answers: Arc::new(Mutex::new(answers)),
            line: Arc::new(Mutex::new(BufReader::new(line))),
            secret_proxy: secret_proxy.map(|line| Arc::new(Mutex::new(line))),
            settings: Arc::default(),
            callbacks: Arc::default(),
        }
    }

    pub fn settings(&self) -> Settings {
        locked(&self.settings).clone()
    }

    pub fn grant(&self, grants: Vec<Grant>) -> Result<(), String> {
        self.tell_proxy(&Control::Grant(grants)).map(drop)
    }

    /// Sends `control` to the secret proxy, and only then has the gateway hand it the connections to those
    /// hosts, so that the proxy has the credentials first. Returns the tokens of a login that the proxy has
    /// captured, if any.
    pub fn tell_proxy(&self, control: &Control) -> Result<Option<Tokens>, String> {
        let captured = self.send_to_proxy(control)?;
        self.configure(&[Change::Granted(control.hosts())]).map(|()| captured)
    }

    fn send_to_proxy(&self, control: &Control) -> Result<Option<Tokens>, String> {
        let proxy = locked(self.secret_proxy.as_ref().ok_or("it has no secret proxy")?);
        write_frame(&*proxy, control)
            .and_then(|()| read_frame(&*proxy, MAX_HOST_FRAME))
            .map_err(|error| format!("cannot reach the secret proxy: {error}"))
    }

    /// Reads the user's answers, and puts them in force.
    pub fn reload_answers(&self) -> Result<(), String> {
        let answers = locked(&self.answers);
        self.configure(&[Change::Answers(answers.load().map_err(|failure| failure.notice.text)?)])
    }

    /// Sends `changes` to the gateway, and to the secret proxy those that concern it. Returns once they are in force.
    pub fn configure(&self, changes: &[Change]) -> Result<(), String> {
        for change in changes.iter().filter(|_| self.secret_proxy.is_some()) {
            self.send_to_proxy(&match change {
                Change::Access(access) => Control::Access(access.clone()),
                Change::Answers(answers) => Control::Answers(answers.clone()),
                Change::EndWait { subject, allows } => {
                    Control::EndWait { subject: subject.clone(), allows: *allows }
                }
                _ => continue,
            })?;
        }
        let mut line = locked(&self.line);
        let mut exchange = || -> io::Result<Result<(), String>> {
            line.get_mut().write_all((serde_json::to_string(changes)? + "\n").as_bytes())?;
            let mut reply = String::new();
            line.read_line(&mut reply)?;
            Ok(match reply.as_str() {
                "\n" => Ok(()),
                "" => Err("the gateway has ended".into()),
                cause => Err(cause.trim_end().into()),
            })
        };
        let outcome = exchange().map_err(|error| format!("cannot reach the gateway: {error}"))?;
        let mut settings = locked(&self.settings);
        for change in changes {
            match change {
                Change::Policy(filter) => settings.rules.policy.clone_from(filter),
                Change::Access(access) => settings.rules.access.clone_from(access),
                Change::Answers(answers) => settings.rules.answers.clone_from(answers),
                Change::Proxies(proxies) => settings.proxies.clone_from(proxies),
                Change::Publish(ports) if outcome.is_ok() => settings.published.clone_from(ports),
                _ => {}
            }
        }
        outcome
    }

    pub fn has_callback(&self, port: u16) -> bool {
        locked(&self.callbacks).contains_key(&port)
    }

    /// Forwards a loopback port of the host to the guest, and closes it again after `CALLBACK_TIME`.
    pub fn open_callback(&self, port: u16) -> Result<(), String> {
        self.update_callbacks(CALLBACK_TIME, Some(port))?;
        let gateway = self.clone();
        thread::spawn(move || {
            thread::sleep(CALLBACK_TIME);
            gateway.update_callbacks(CALLBACK_TIME, None).or_log("close a callback")
        });
        Ok(())
    }

    /// Closes the callback ports that were opened at least `age` ago, and opens `new`.
    pub fn update_callbacks(&self, age: Duration, new: Option<u16>) -> Result<(), String> {
        let mut callbacks = locked(&self.callbacks);
        let mut wanted = callbacks.clone();
        wanted.retain(|_, opened| opened.elapsed() < age);
        wanted.extend(new.map(|port| (port, Instant::now())));
        if wanted != *callbacks {
            self.open_on_loopback(&wanted, &self.settings().automatic)?;
        }
        *callbacks = wanted;
        Ok(())
    }

    /// Makes `ports` the ones that `--auto-publish` keeps open.
    pub fn set_automatic(&self, ports: Vec<u16>) -> Result<(), String> {
        let callbacks = locked(&self.callbacks);
        if ports != self.settings().automatic {
            self.open_on_loopback(&callbacks, &ports)?;
            locked(&self.settings).automatic = ports;
        }
        Ok(())
    }

    fn open_on_loopback(
        &self,
        callbacks: &BTreeMap<u16, Instant>,
        automatic: &[u16],
    ) -> Result<(), String> {
        self.configure(&[Change::Temporary(callbacks.keys().chain(automatic).copied().collect())])
    }
}
