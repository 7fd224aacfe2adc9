//! `brig network`.

mod log;

use std::net::SocketAddrV4;

use brig_base::{Context, Failure, Result};
use brig_config::port::{Port, Protocol};
use brig_sandbox::Sandbox;
use brig_sandbox::ports::Published;
use serde::Serialize;

pub use self::log::{log, name_refusals};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    show(line, &request::sandbox(context, line, &Default::default())?)
}

pub fn publish(context: &Context, line: &Line) -> Result<u8> {
    let new: Vec<Port> = line.operands[1..]
        .iter()
        .map(|text| text.parse())
        .collect::<Result<_, _>>()
        .map_err(Failure::usage)?;
    let sandbox = request::sandbox(context, line, &Default::default())?;
    sandbox.publish(&new, &Spinner)?;
    show(line, &sandbox)
}

pub fn unpublish(context: &Context, line: &Line) -> Result<u8> {
    let named = &line.operands[1..];
    if named.is_empty() != line.has(&flags::ALL_PORTS) {
        return Err(Failure::usage("network unpublish takes host ports, or --all"));
    }
    let sandbox = request::sandbox(context, line, &Default::default())?;
    sandbox.unpublish(named, &Spinner)?;
    show(line, &sandbox)
}

fn show(line: &Line, sandbox: &Sandbox<'_>) -> Result<u8> {
    #[derive(Serialize)]
    struct Ports<'a> {
        sandbox: &'a str,
        ports: Vec<Shown>,
    }
    #[derive(Serialize)]
    struct Shown {
        host: SocketAddrV4,
        guest: u16,
        protocol: Protocol,
        live: Option<bool>,
    }

    let ports = sandbox.ports()?;
    if line.has(&flags::JSON) {
        let shown = |Published { port, is_open }: &Published| Shown {
            host: port.host,
            guest: port.guest,
            protocol: port.protocol,
            live: *is_open,
        };
        let ports = ports.iter().map(shown);
        console::print_report("Ports", Ports { sandbox: sandbox.name(), ports: ports.collect() })?;
    } else if ports.is_empty() {
        console::print(format!("{} publishes no ports", line.operand(0)))?;
    } else {
        let mut rows = vec![["HOST", "GUEST", "PROTO", "STATE"].map(String::from).to_vec()];
        rows.extend(ports.iter().map(|Published { port, is_open }| {
            vec![
                port.host.to_string(),
                port.guest.to_string(),
                port.protocol.to_string(),
                is_open.map_or("unknown", |live| if live { "open" } else { "pending" }).into(),
            ]
        }));
        console::print(console::table(&rows, " ", &[0, 6, 6]))?;
    }
    Ok(0)
}
