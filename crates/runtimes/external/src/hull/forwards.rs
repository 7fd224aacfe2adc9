//! Published ports, through the gateway's HTTP socket.

use std::io::{self, Write};
use std::net::SocketAddrV4;
use std::os::unix::net::UnixStream;

use brig_base::{Failure, Result, ResultExt, files, json};
use brig_config::port::{Port, Protocol};
use serde::{Deserialize, Serialize};

use super::gateway::Gateway;
use crate::program::SHORT_TIMEOUT;

/// The largest reply that is read from the gateway, in bytes.
const MAX_REPLY: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Forward {
    protocol: Protocol,
    local: SocketAddrV4,
    remote: SocketAddrV4,
}

/// The published ports that lead to this sandbox.
pub fn list(gateway: &Gateway) -> Result<Vec<Port>> {
    // A gateway that an older release started has no such socket, and so no ports.
    if !gateway.api().exists() {
        return Ok(Vec::new());
    }
    let body = match request(gateway, "GET /forwards", "")? {
        (200, body) => body,
        (404, _) => return Ok(Vec::new()),
        other => return Err(refused("list its ports", other)),
    };
    let all: Option<Vec<Forward>> =
        serde_json::from_str(&body).or_cannot("read the ports of hull's gateway")?;
    let own =
        all.into_iter().flatten().filter(|forward| *forward.remote.ip() == gateway.guest.addr());
    Ok(own
        .map(|Forward { protocol, local, remote }| Port {
            host: local,
            guest: remote.port(),
            protocol,
        })
        .collect())
}

/// Opens exactly `ports`, or changes nothing.
pub fn set(gateway: &Gateway, ports: &[Port]) -> Result<()> {
    if !ports.is_empty() && !gateway.api().exists() {
        let failure = Failure::general("the gateway that is running is too old to publish ports");
        return Err(failure.action(
            "run with --network isolated; or end it with `brig rm --all`, and upgrade hull",
        ));
    }
    let before = list(gateway)?;
    change(gateway, &before, ports).inspect_err(|_| {
        list(gateway).and_then(|now| change(gateway, &now, &before)).or_log("put the ports back");
    })
}

fn change(gateway: &Gateway, from: &[Port], to: &[Port]) -> Result<()> {
    for port in from.iter().filter(|port| !to.contains(port)) {
        match request(
            gateway,
            &format!("DELETE /forwards?protocol={}&local={}", port.protocol, port.host),
            "",
        )? {
            (200..300 | 404, _) => {}
            other => return Err(refused(&format!("close the port {port}"), other)),
        }
    }
    for port in to.iter().filter(|port| !from.contains(port)) {
        let forward = Forward {
            protocol: port.protocol,
            local: port.host,
            remote: SocketAddrV4::new(gateway.guest.addr(), port.guest),
        };
        match request(gateway, "POST /forwards", &json::compact(&forward))? {
            (200..300, _) => {}
            (404, _) => {
                return Err(
                    Failure::general("this hull is too old to publish ports").action("upgrade it")
                );
            }
            (409, _) => {
                return Err(Failure::general(format!("the host port {} is taken", port.host))
                    .action("free it, or name another host port, as in 8081:80"));
            }
            other => return Err(refused(&format!("publish the port {port}"), other)),
        }
    }
    Ok(())
}

fn refused(what: &str, (status, body): (u16, String)) -> Failure {
    Failure::general(format!("hull's gateway did not {what} (HTTP {status})"))
        .note(body.trim().chars().take(400).collect::<String>())
}

/// Makes a request in HTTP/1.0, so that the reply is not chunked and ends with the connection.
fn request(gateway: &Gateway, line: &str, body: &str) -> Result<(u16, String)> {
    let exchange = || -> io::Result<(u16, String)> {
        let mut stream = UnixStream::connect(gateway.api())?;
        stream.set_read_timeout(Some(SHORT_TIMEOUT))?;
        let head = format!(
            "{line} HTTP/1.0\r\nHost: gateway\r\nContent-Type: application/json\r\nContent-Length: {}",
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let bytes = files::read_limited(stream, MAX_REPLY)?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut reply = httparse::Response::new(&mut headers);
        match (reply.parse(&bytes), reply.code) {
            (Ok(httparse::Status::Complete(size)), Some(code)) => {
                Ok((code, String::from_utf8_lossy(&bytes[size..]).into()))
            }
            _ => Err(io::Error::other("its reply is not HTTP")),
        }
    };
    exchange().or_cannot(format_args!("ask hull's gateway at {}", gateway.api().display()))
}
