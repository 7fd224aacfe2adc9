//! Reaches a destination, directly or through the host's proxy, without blocking.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_egress::Proxy;
use mio::net::TcpStream;
use mio::{Interest, Token};
use rustix::net::sockopt;

use crate::gate::Admitted;
use crate::inspect::Relayed;
use crate::poll::{Watcher, ready};

/// How long a dial may take. By then the guest's kernel has given up.
const DIAL_TIMEOUT: Duration = Duration::from_secs(130);
/// The host socket's keep-alive time. The guest's own probes end at the gateway, and a NAT on the way would forget a
/// silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const PROXY_TTL: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Direct,
    Tunnel,
    /// CONNECT has been sent to the proxy, and its reply is awaited.
    Asked,
    Relayed,
}

/// A connection attempt in progress. It tries each address or proxy in turn.
pub struct Dial {
    pub stream: TcpStream,
    pub deadline: Instant,
    way: Route,
    plan: Attempts,
}

struct Attempts {
    ways: VecDeque<(Route, SocketAddr)>,
    /// What to try if the proxy will not tunnel to this port, as many allow only 443.
    after_refusal: VecDeque<(Route, SocketAddr)>,
    proxy: Option<Relayed>,
}

/// The addresses of the proxies. Only the first lookup of each blocks; later ones run beside the
/// loop, and the last good answer stands meanwhile.
#[derive(Default)]
pub struct ProxyAddresses(HashMap<String, (Instant, Known)>);

type Known = Arc<Mutex<Vec<SocketAddr>>>;

impl ProxyAddresses {
    fn of(&mut self, proxy: &Proxy) -> io::Result<Vec<SocketAddr>> {
        let look_up = |name: &str| name.to_socket_addrs().map(Vec::from_iter);
        let name = format!("{proxy:?}");
        let first = || (Instant::now(), Arc::new(Mutex::new(look_up(&name).unwrap_or_default())));
        let (asked, known) = self.0.entry(name.clone()).or_insert_with(first);
        let found = known.lock().map(|known| known.clone()).unwrap_or_default();
        if asked.elapsed() > PROXY_TTL {
            *asked = Instant::now();
            let known = Arc::clone(known);
            std::thread::Builder::new().spawn(move || {
                if let (Ok(fresh), Ok(mut known)) = (look_up(&name), known.lock()) {
                    *known = fresh;
                }
            })?;
        }
        Some(found)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| io::Error::other(format!("the proxy {proxy:?} has no address")))
    }
}

/// How far a [`Dial`] has come.
pub enum Progress {
    Waiting,
    /// That attempt failed, and the next one uses another socket, which has this token.
    Moved(Token),
    /// The socket is connected. With a [`Relayed`], it leads to a proxy that needs each request readdressed.
    Connected(Option<Relayed>),
}

impl Dial {
    pub fn start(
        admitted: &Admitted,
        proxy: Option<(Proxy, String)>,
        proxies: &mut ProxyAddresses,
        watcher: &mut Watcher,
    ) -> io::Result<(Token, Dial)> {
        let direct = admitted.targets().map(|address| (Route::Direct, address)).collect();
        let mut plan = Attempts { ways: direct, after_refusal: VecDeque::new(), proxy: None };
        if let Some((proxy, authority)) = proxy {
            let addresses = proxies.of(&proxy)?;
            let each = |way: Route| addresses.iter().map(|address| (way, *address)).collect();
            let direct = std::mem::replace(&mut plan.ways, each(Route::Tunnel));
            plan.after_refusal = match admitted.port() {
                80 => each(Route::Relayed),
                443 => VecDeque::new(),
                _ => direct,
            };
            let pair =
                proxy.login.map(|(user, password)| STANDARD.encode(format!("{user}:{password}")));
            let login = pair
                .map(|pair| format!("Proxy-Authorization: Basic {pair}\r\n"))
                .unwrap_or_default();
            plan.proxy = Some(Relayed { authority, login });
        }
        let (token, way, stream) =
            plan.next(watcher, io::Error::other("the name has no address"))?;
        Ok((token, Dial { stream, deadline: Instant::now() + DIAL_TIMEOUT, way, plan }))
    }

    pub fn advance(&mut self, watcher: &mut Watcher) -> io::Result<Progress> {
        match self.step() {
            Ok(false) => Ok(Progress::Waiting),
            Ok(true) => Ok(Progress::Connected(
                self.plan.proxy.take().filter(|_| self.way == Route::Relayed),
            )),
            Err(error) => {
                let by_proxy = if self.way == Route::Direct { "" } else { "the proxy: " };
                let token;
                (token, self.way, self.stream) =
                    self.plan.next(watcher, io::Error::other(format!("{by_proxy}{error}")))?;
                Ok(Progress::Moved(token))
            }
        }
    }

    fn step(&mut self) -> io::Result<bool> {
        self.stream.take_error()?.map_or(Ok(()), Err)?;
        match (self.way, &self.plan.proxy) {
            (Route::Asked, _) => self.read_reply(),
            _ if self.stream.peer_addr().is_err() => Ok(false),
            (Route::Tunnel, Some(Relayed { authority, login })) => {
                let request =
                    format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n");
                self.way = Route::Asked;
                self.stream.write_all(request.as_bytes()).map(|()| false)
            }
            _ => Ok(true),
        }
    }

    /// Reads the proxy's reply and no more: what follows it is the destination's.
    fn read_reply(&mut self) -> io::Result<bool> {
        let mut buffer = vec![0; MAX_REPLY];
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let Some(count) = ready(self.stream.peek(&mut buffer))? else { return Ok(false) };
        let mut reply = httparse::Response::new(&mut headers);
        match (reply.parse(&buffer[..count]), reply.code) {
            (Ok(httparse::Status::Complete(size)), Some(200..300)) => {
                self.stream.read_exact(&mut buffer[..size]).map(|()| true)
            }
            (_, Some(code @ 300..)) => {
                self.plan.ways = std::mem::take(&mut self.plan.after_refusal);
                Err(io::Error::other(format!("it answered {code}")))
            }
            (Ok(httparse::Status::Partial), _) if (1..MAX_REPLY).contains(&count) => Ok(false),
            _ => Err(io::Error::other("it gave no HTTP answer")),
        }
    }
}

impl Attempts {
    fn next(
        &mut self,
        watcher: &mut Watcher,
        mut failure: io::Error,
    ) -> io::Result<(Token, Route, TcpStream)> {
        while let Some((way, address)) = self.ways.pop_front() {
            match TcpStream::connect(address)
                .and_then(|mut stream| Ok((watch(&mut stream, watcher)?, way, stream)))
            {
                Err(error) => failure = error,
                connecting => return connecting,
            }
        }
        Err(failure)
    }
}

/// Sets a host socket's TCP options, and registers it with the event loop.
pub fn watch(stream: &mut TcpStream, watcher: &mut Watcher) -> io::Result<Token> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&*stream, true)?;
    sockopt::set_tcp_keepidle(&*stream, KEEP_ALIVE)?;
    watcher.add(stream, Interest::READABLE | Interest::WRITABLE)
}
