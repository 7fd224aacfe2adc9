//! Namespaces with no route out. A namespace is the calling thread's, and its children's.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::{fs, thread};

use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;

use super::{Started, World, finish};

/// From the range kept for documentation. They exist only inside a test's own namespaces.
pub const HOST_ADDRESS: &str = "192.0.2.1";
/// Another machine. The host has a route to it, but is not on its network.
pub const REMOTE_ADDRESS: &str = "192.0.2.2";
/// Another address of that machine, behind a router.
pub const DISTANT_ADDRESS: &str = "198.51.100.2";
/// A third address of that machine, on a network that the host is on.
pub const NEIGHBOUR_ADDRESS: &str = "203.0.113.2";

pub fn ip(arguments: &str) {
    finish(Command::new("ip").args(arguments.split(' ')), b"").ok();
}

fn unshare(flags: UnshareFlags) {
    // SAFETY: no descriptor table is unshared, so every descriptor stays valid.
    let result = unsafe { rustix::thread::unshare_unsafe(flags) };
    result.expect("tests make namespaces; run them through `make test`, or as root");
    ip("link set lo up");
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
}

/// Also puts `hosts` and `resolv.conf` of `top` in place of the machine's.
pub fn isolate(top: &Path) {
    unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS | UnshareFlags::NEWUTS);
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .unwrap();
    for (name, content) in
        [("hosts", "127.0.0.1 localhost\n"), ("resolv.conf", "nameserver 127.0.0.1\n")]
    {
        fs::write(top.join(name), content).unwrap();
        rustix::mount::mount_bind(top.join(name), format!("/etc/{name}")).unwrap();
    }
    // As systemd has them, though only with the test's own namespaces.
    rustix::mount::mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)
        .unwrap();
}

impl World {
    /// Runs `set_up` on another machine, at [`REMOTE_ADDRESS`], which lasts as long as its sockets.
    pub fn remote<T: Send>(&self, set_up: impl FnOnce() -> T + Send) -> T {
        let ((tell_id, id), (tell_linked, linked)) = (mpsc::channel(), mpsc::channel());
        thread::scope(|scope| {
            let remote = scope.spawn(move || {
                unshare(UnshareFlags::NEWNET);
                tell_id.send(rustix::thread::gettid().as_raw_nonzero()).unwrap();
                linked.recv().unwrap();
                ip(&format!("address add {REMOTE_ADDRESS}/24 dev far"));
                ip("link set far up");
                ip(&format!("address add {DISTANT_ADDRESS} dev far"));
                ip(&format!("address add {NEIGHBOUR_ADDRESS}/24 dev far"));
                set_up()
            });
            ip(&format!("link add near type veth peer name far netns {}", id.recv().unwrap()));
            ip(&format!("address add {HOST_ADDRESS}/32 dev near"));
            ip("address add 203.0.113.1/24 dev near");
            ip("link set near up");
            ip(&format!("route add 192.0.2.0/24 dev near src {HOST_ADDRESS}"));
            ip(&format!("route add {DISTANT_ADDRESS} via {REMOTE_ADDRESS}"));
            tell_linked.send(()).unwrap();
            remote.join().unwrap()
        })
    }

    /// Serves `~/www` on ports 80 and 443, with HTTP/2, and notes each request in `~/requests`.
    /// `/events` sends one event and stays open; an upgraded connection is echoed.
    pub fn web_server(&self) -> Started {
        let script = self.write("web.js", r#"
            const fs = require('fs');
            const answer = (request, reply) => {
              fs.appendFileSync('requests', `${request.headers.host ?? request.authority} ${request.url}\n`);
              if (request.url == '/events') return reply.write('data: first\n\n');
              fs.readFile('www' + request.url.split('?')[0], (error, bytes) => { reply.statusCode = error ? 404 : 200; reply.end(bytes); });
            };
            const tls = { key: fs.readFileSync('server.key'), cert: fs.readFileSync('server.crt'), allowHTTP1: true };
            require('http').createServer(answer).on('upgrade', (_, socket) => {
              socket.on('error', () => {}).write('HTTP/1.1 101 Switching Protocols\r\n\r\n');
              socket.pipe(socket);
            }).listen(80, () => require('http2').createSecureServer(tls, answer).listen(443, () => console.log()));
        "#);
        self.write("www/page", "page\n");
        let mut server = self.start(&format!("node {}", script.display()));
        server.first_line();
        server
    }

    /// Writes the policy `name`, whose `egress` has these fields.
    pub fn policy(&self, name: &str, egress: &str) {
        let text = format!("apiVersion: brig.sh/v1alpha1\nname: {name}\negress: {{{egress}}}\n");
        self.write(format!(".config/brig/policies/{name}.yaml"), text);
    }

    /// Sets what the host's resolver knows.
    pub fn hosts(&self, lines: &str) {
        fs::write(self.top.join("hosts"), format!("127.0.0.1 localhost\n{lines}\n")).unwrap();
    }
}

/// Gives each connection to `handle`, on a thread of its own.
pub fn serve_tcp(address: &str, handle: impl Fn(TcpStream) + Clone + Send + 'static) {
    let listener = TcpListener::bind(address).unwrap();
    rustix::net::listen(&listener, 4096).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream));
        }
    });
}

pub fn greet(address: &str, greeting: &'static str) {
    serve_tcp(address, move |mut stream| drop(stream.write_all(greeting.as_bytes())));
}

pub fn echo_tcp(address: &str) {
    serve_tcp(address, |stream| drop(io::copy(&mut &stream, &mut &stream)));
}

pub fn echo_udp(address: &str) {
    let socket = UdpSocket::bind(address).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 9000];
        while let Ok((size, from)) = socket.recv_from(&mut buffer) {
            socket.send_to(&buffer[..size], from).unwrap();
        }
    });
}
