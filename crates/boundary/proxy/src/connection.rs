//! Carries one connection. It is intercepted if the host in its TLS hello, or in its first plain request, has a
//! credential and is one that the guest dialled. Any other is passed on untouched.

use std::io::{self, Cursor};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use brig_egress::{Host, Origin};
use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::accounts::Accounts;
use crate::authority::Authority;
use crate::exchange::{self, Exchange};
use crate::git::GitScope;
use crate::grants::Grants;
use crate::login::Login;
use crate::stream::Outcome;
use crate::upstream::Upstream;

const MAX_HELLO: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const MAX_INTERCEPTED: usize = 512;
const HANDSHAKE: Duration = Duration::from_secs(60);
const H2: &[u8] = b"h2";
const H1: &[u8] = b"http/1.1";

/// What the proxy is told once, as it starts.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub authority: Authority,
    /// The certificates of the host's trust store, against which servers are verified.
    pub roots: Vec<ByteBuf>,
    pub git_scope: Option<GitScope>,
}

/// Where the guest sent a connection.
pub struct Dialled {
    /// The names that the guest looked up for it, and its address, as far as they have credentials.
    pub hosts: Vec<Host>,
    pub port: u16,
}

/// The state that all of the proxy's connections share.
pub struct Proxy {
    pub grants: Arc<Grants>,
    pub login: Arc<Login>,
    pub accounts: Arc<Accounts>,
    authority: Authority,
    verifying: ClientConfig,
    room: Semaphore,
}

impl Proxy {
    pub fn new(
        Setup { authority, roots, git_scope }: Setup,
        login: Login,
        accounts: Accounts,
    ) -> io::Result<Proxy> {
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(roots.into_iter().map(|root| root.into_vec().into()));
        let verifying = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(trusted)
        .with_no_client_auth();
        Ok(Proxy {
            grants: Arc::new(Grants::new(git_scope)),
            login: Arc::new(login),
            accounts: Arc::new(accounts),
            authority,
            verifying,
            room: Semaphore::new(MAX_INTERCEPTED),
        })
    }

    fn intercepts(&self, origin: &Origin) -> bool {
        let Origin { is_tls, host, .. } = origin;
        *is_tls && (self.grants.cover(host) || self.login.endpoint_at(host).is_some())
            || !self.accounts.at(origin).is_empty()
    }

    fn exchange(&self, origin: Origin, upstream: Upstream) -> Exchange {
        Exchange {
            origin,
            upstream,
            grants: Arc::clone(&self.grants),
            login: Arc::clone(&self.login),
            accounts: Arc::clone(&self.accounts),
        }
    }

    /// Carries one connection until it ends. `ends` has the guest's socket and then the server's.
    pub async fn carry(
        &self,
        Dialled { hosts: dialled, port }: Dialled,
        ends: Vec<OwnedFd>,
    ) -> Outcome<()> {
        let [guest, server] = <[OwnedFd; 2]>::try_from(ends).map_err(|_| "out of descriptors")?;
        let mut guest = UnixStream::from_std(guest.into())?;
        let mut server = TcpStream::from_std(server.into())?;
        let mut output = Vec::new();
        let mut first = [0];
        let intercepted = |is_tls: bool, host: &Host| {
            Some(Origin { is_tls, host: host.clone(), port })
                .filter(|own| dialled.contains(host) && self.intercepts(own))
        };
        let opening = async {
            match read_hello(&mut guest, &mut output).await {
                Some((Some(name), protocols)) => {
                    (dialled.contains(&name), intercepted(true, &name), protocols)
                }
                // A hello to an address names no server.
                Some((None, protocols)) => {
                    let mut addresses =
                        dialled.iter().filter(|host| Host::parse(host.as_str()).is_none());
                    (false, addresses.find_map(|address| intercepted(true, address)), protocols)
                }
                None if dialled.iter().any(|host| intercepted(false, host).is_some()) => {
                    let host = read_plain_host(&mut guest, &mut output).await;
                    (false, host.and_then(|host| intercepted(false, &host)), Vec::new())
                }
                None => Default::default(),
            }
        };
        let (is_named, origin, mut protocols) = tokio::select! {
            opening = opening => opening,
            // A server that speaks first speaks neither TLS nor HTTP.
            _ = server.peek(&mut first) => Default::default(),
        };
        let Some(origin) = origin else {
            // A code host answers TLS that names no server too, and its requests could then not be judged.
            if let Some(host) = dialled.iter().find(|host| self.grants.scope_at(host).is_some())
                && !is_named
                && matches!(output.first(), Some(0x14..=0x17))
                && self.grants.permissions.asks()
            {
                crate::refusals::log(host, "its TLS hello does not name that host");
                return Ok(());
            }
            server.write_all(&output).await?;
            return Ok(tokio::io::copy_bidirectional(&mut guest, &mut server).await.map(drop)?);
        };
        let host = origin.host.clone();
        let _place = self
            .room
            .try_acquire()
            .inspect_err(|_| crate::refusals::log(&host, "too many connections are open"))?;
        let (reader, writer) = guest.into_split();
        let guest = tokio::io::join(Cursor::new(output).chain(reader), writer);
        if !origin.is_tls {
            let (upstream, driver) = Upstream::open(Ok(server), false).await;
            return exchange::serve(guest, false, self.exchange(origin, upstream), driver).await;
        }

        // The token host gets only HTTP/1.1. Under HTTP/2, replies that the guest leaves unread would hold up the one
        // with the new tokens.
        protocols.retain(|protocol| protocol != H2 || self.login.endpoint_at(&host).is_none());
        let mut verifying = self.verifying.clone();
        verifying.alpn_protocols.clone_from(&protocols);
        let connecting = TlsConnector::from(Arc::new(verifying))
            .connect(ServerName::try_from(host.to_string())?, server);
        let server = tokio::time::timeout(HANDSHAKE, connecting).await?;
        let is_h2 =
            server.as_ref().is_ok_and(|server| server.get_ref().1.alpn_protocol() == Some(H2));

        let (certificate, key) = self.authority.issue_for(&host)?;
        let mut serving =
            ServerConfig::builder_with_provider(Arc::clone(self.verifying.crypto_provider()))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![certificate], key)?;
        serving.alpn_protocols = vec![if is_h2 { H2 } else { H1 }.into()];
        let accepting = TlsAcceptor::from(Arc::new(serving)).accept(guest);
        let guest = tokio::time::timeout(HANDSHAKE, accepting).await??;
        let (upstream, driver) = Upstream::open(server, is_h2).await;
        exchange::serve(guest, is_h2, self.exchange(origin, upstream), driver).await
    }
}

/// Reads on to the end of the head of a plain HTTP request, and returns its host. The bytes stay in `output`.
async fn read_plain_host(guest: &mut UnixStream, output: &mut Vec<u8>) -> Option<Host> {
    while output.len() < MAX_HELLO {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(output).ok()?.is_complete() {
            let named =
                request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"))?;
            return Host::parse_or_address(
                hyper::http::uri::Authority::try_from(named.value).ok()?.host(),
            );
        }
        guest.read_buf(output).await.ok().filter(|count| *count > 0)?;
    }
    None
}

/// Reads the guest's TLS hello, and returns its server name and the versions of HTTP that it offers. The bytes that
/// were read stay in `output`.
async fn read_hello(
    guest: &mut UnixStream,
    output: &mut Vec<u8>,
) -> Option<(Option<Host>, Vec<Vec<u8>>)> {
    let mut acceptor = Acceptor::default();
    while output.len() < MAX_HELLO {
        let count =
            guest.read_buf(output).await.ok().filter(|count| *count > 0 && output[0] == 0x16)?;
        let mut unread = &output[output.len() - count..];
        while !unread.is_empty() {
            acceptor.read_tls(&mut unread).ok()?;
            if let Some(accepted) = acceptor.accept().ok()? {
                let hello = accepted.client_hello();
                let offered =
                    hello.alpn().into_iter().flatten().filter(|name| [H2, H1].contains(name));
                return Some((
                    hello.server_name().and_then(Host::parse),
                    offered.map(Vec::from).collect(),
                ));
            }
        }
    }
    None
}
