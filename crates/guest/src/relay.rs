//! Hands what arrives at a published port to the server, which may listen on loopback only. In the other direction, it
//! carries connections to the user's own servers on the host's loopback.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{
    IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket,
};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use brig_protocol::{CHUNK, Interface, RELAY_PORT};

const STACK: usize = 128 << 10;
const IDLE: Duration = Duration::from_secs(180);

/// The guest's addresses, which are set at the boot. The relay starts before that, so that a template has it running.
pub static INTERFACE: OnceLock<Interface> = OnceLock::new();

/// The ports of the loopback that lead to the host.
static TO_HOST: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// Returns the guest's interface if `from` is the router. Other senders are refused, since another sandbox on
/// the shared network must not reach this one's loopback.
fn interface_for(from: SocketAddr) -> Option<&'static Interface> {
    INTERFACE.get().filter(|interface| from.ip() == interface.router)
}

pub fn start() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, RELAY_PORT))?;
    rustix::net::listen(&listener, 4096)?;
    let socket = Arc::new(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, RELAY_PORT))?);
    spawn(move || {
        loop {
            if let Ok((client, from)) = listener.accept()
                && let Some(interface) = interface_for(from)
            {
                spawn(move || connect(client, interface.address.into()));
            }
        }
    });
    spawn(move || datagrams(&socket));
    Ok(())
}

fn spawn(work: impl FnOnce() -> io::Result<()> + Send + 'static) {
    // If no thread can be started, the connection is dropped, which its client sees.
    let _ = thread::Builder::new().stack_size(STACK).spawn(work);
}

fn connect(mut client: TcpStream, own: IpAddr) -> io::Result<()> {
    let mut port = [0; 2];
    client.read_exact(&mut port)?;
    let places = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), own];
    let server = TcpStream::connect(
        &places.map(|address| SocketAddr::new(address, u16::from_be_bytes(port)))[..],
    )?;
    join(client, server)
}

/// Listens on these ports of the loopback, and carries each connection to the same port of `host`. So a URL with
/// `localhost` works unchanged, in a lock file too.
pub fn lead_to_host(host: Ipv4Addr, ports: Vec<u16>) {
    for port in ports {
        // A port that is taken has been set up before, or has a server of the guest's own.
        let addresses: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        for listener in addresses.into_iter().flat_map(|address| TcpListener::bind((address, port)))
        {
            TO_HOST.lock().expect("panics abort").push(port);
            spawn(move || {
                for client in listener.incoming().flatten() {
                    spawn(move || join(client, TcpStream::connect((host, port))?));
                }
                Ok(())
            });
        }
    }
}

/// Whether PID 1 itself listens on `port`.
pub fn is_own(port: u16) -> bool {
    port == RELAY_PORT || TO_HOST.lock().expect("panics abort").contains(&port)
}

fn join(client: TcpStream, server: TcpStream) -> io::Result<()> {
    let back_from = server.try_clone()?;
    let back_to = client.try_clone()?;
    spawn(move || pump(back_from, back_to));
    pump(client, server)
}

fn pump(from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let copied = io::copy(&mut io::BufReader::with_capacity(CHUNK, &from), &mut to);
    to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both })
}

fn datagrams(relay: &Arc<UdpSocket>) -> io::Result<()> {
    let mut flows = HashMap::<_, Weak<UdpSocket>>::new();
    let mut buffer = vec![0; CHUNK];
    loop {
        let Ok((size, client)) = relay.recv_from(&mut buffer) else { continue };
        let Some((port, payload)) =
            buffer[..size].split_first_chunk().filter(|_| interface_for(client).is_some())
        else {
            continue;
        };
        let key = (client, u16::from_be_bytes(*port));
        let flow =
            flows.get(&key).and_then(Weak::upgrade).map_or_else(|| open_flow(relay, key), Ok);
        if let Ok(flow) = flow {
            // A datagram may be lost.
            let _ = flow.send(payload);
            flows.insert(key, Arc::downgrade(&flow));
        }
    }
}

fn open_flow(
    relay: &Arc<UdpSocket>,
    (client, port): (SocketAddr, u16),
) -> io::Result<Arc<UdpSocket>> {
    let flow = Arc::new(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
    flow.connect((Ipv4Addr::LOCALHOST, port))?;
    flow.set_read_timeout(Some(IDLE))?;
    let replies = Arc::clone(&flow);
    let relay = Arc::clone(relay);
    spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            let size = replies.recv(&mut buffer)?;
            relay.send_to(&buffer[..size], client)?;
        }
    });
    Ok(flow)
}
