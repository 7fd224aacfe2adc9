//! Decides whether a link may be shown to the user. It must pass the policy, and must not lead to the host or
//! its local network, except to a port that the sandbox has published.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, ToSocketAddrs};

use brig_egress::{Host, Refusal, Target, Verdict, address};
use brig_gateway::{Forward, own_networks};
use brig_requests::{Link, Site};

use super::gateway::{Gateway, Settings};

/// Returns the link in the form that the host's browser needs, or the reason for refusing it.
pub fn judge(link: Link, gateway: Option<&Gateway>) -> Result<Link, String> {
    let gateway = gateway.ok_or("the sandbox is offline")?;
    let mut settings = gateway.settings();
    settings.published.extend(settings.automatic.iter().copied().map(Forward::loopback));
    if let Some(port) = link.callback {
        let is_ours =
            gateway.has_callback(port) || settings.published.iter().any(|own| own.takes(port));
        // The callback's port must be free or ours, or the browser would hand the login to whatever has that port.
        if is_taken_on_ipv6(port) || !is_ours && Forward::loopback(port).check().is_err() {
            return Err(format!(
                "it leads back to port {port} of the host, which is in use or closed"
            ));
        }
    }
    match link.site.is_loopback() {
        true => to_published(link, &settings.published),
        false => check_remote(&link, &settings, false).map(|()| link),
    }
}

/// Whether a program has this port on `::1`, which a browser tries first for `localhost`.
pub fn is_taken_on_ipv6(port: u16) -> bool {
    TcpListener::bind((Ipv6Addr::LOCALHOST, port))
        .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
}

/// Rewrites a loopback link to lead to a published port. The link names a port of the guest's, which may have
/// another number on the host.
fn to_published(link: Link, published: &[Forward]) -> Result<Link, String> {
    let tcp = || published.iter().filter(|port| !port.is_udp);
    let found =
        tcp().find(|port| port.guest == link.port).or(tcp().find(|port| port.takes(link.port)));
    let forward = found.ok_or_else(|| {
        format!("it leads to the host, where this sandbox has not published port {}; `brig network publish` does that", link.port)
    })?;
    let port = forward.host.port();
    let site = match link.site {
        _ if !forward.takes(port) => Site::Address((*forward.host.ip()).into()),
        Site::Name(name) if !is_taken_on_ipv6(port) => Site::Name(name),
        _ => Site::Address(Ipv4Addr::LOCALHOST.into()),
    };
    Ok(Link { site, port, ..link })
}

/// Checks a link that the user has agreed to, whose name may now be looked up.
pub fn check_agreed(link: &Link, gateway: Option<&Gateway>) -> Result<(), String> {
    match gateway.filter(|_| !link.site.is_loopback()).map(Gateway::settings) {
        // A link that was rewritten may lead to a port that is published on one of the host's own addresses.
        Some(settings)
            if !settings.published.iter().any(|own| {
                link.site == Site::Address((*own.host.ip()).into()) && own.host.port() == link.port
            }) =>
        {
            check_remote(link, &settings, true)
        }
        _ => Ok(()),
    }
}

fn check_remote(
    link: &Link,
    Settings { rules, proxies, .. }: &Settings,
    is_agreed: bool,
) -> Result<(), String> {
    // The user's yes to the link stands for an answer about its host.
    let passes = |verdict: Verdict| match verdict {
        Verdict { allowed: true, .. } | Verdict { refusal: Refusal::Unanswered, .. } => {
            Ok(verdict.allowed)
        }
        Verdict { refusal: Refusal::ByUser, rule, .. } => Err(rule),
        Verdict { rule, .. } => Err(format!("the policy refuses {} ({rule})", link.site)),
    };
    let port = Some(link.port);
    let (name, addresses) = match &link.site {
        Site::Address(address) => (None, vec![*address]),
        Site::Name(text) => {
            let name = Host::parse(text).ok_or("its host is not a plain name")?;
            // The name is judged before it is looked up, since a lookup sends it out to a name server.
            if !passes(rules.judge(Target { port, ..Target::lookup(&name) }))? && !is_agreed {
                return Ok(());
            }
            let is_proxied = proxies.route(text, link.port, !link.is_https).is_some();
            let addresses = match (&**text, link.port).to_socket_addrs() {
                Ok(found) => found.map(|address| address.ip()).collect(),
                // Behind a proxy the host's resolver may know only the local names.
                Err(_) if is_proxied && text.contains('.') => Vec::new(),
                Err(_) => return Err(format!("the host cannot resolve {text}")),
            };
            (Some(name), addresses)
        }
    };
    let own =
        own_networks().map_err(|error| format!("cannot list the host's addresses: {error}"))?;
    addresses.into_iter().try_for_each(|to: IpAddr| {
        address::closed(to, &own)
            .or(address::is_local(to, &own).then_some("it is on a local network"))
            .map_or(Ok(()), |why| Err(format!("{} is closed to links: {why}", link.site)))?;
        passes(rules.judge(Target {
            name: name.as_ref(),
            address: Some(to),
            port,
            is_local: false,
        }))
        .map(drop)
    })
}
