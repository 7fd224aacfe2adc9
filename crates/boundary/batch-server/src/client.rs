//! The client with which a task's pod fetches the project from the store, and delivers its result.

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use brig_protocol::{read_frame, write_frame};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::{Deserialize, Serialize};

use crate::wire::{self, MAX_FRAME, NAME, Reply, Request, SILENCE};

type Stream = StreamOwned<ClientConnection, TcpStream>;

/// One task's credentials for the store: its name, its token and the store's certificate. Of the errors that its
/// methods return, `PermissionDenied` is final, and any other may be temporary.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub(crate) task: String,
    #[serde(with = "hex")]
    pub(crate) token: Vec<u8>,
    #[serde(with = "hex")]
    pub(crate) certificate: Vec<u8>,
}

impl Access {
    /// Downloads the project into the file `project`. Returns false, and downloads nothing, if the task has a result
    /// already.
    pub fn fetch(&self, address: SocketAddr, project: &File) -> io::Result<bool> {
        let Some(stream) = self.connect(address, false)? else { return Ok(false) };
        wire::receive(stream, u64::MAX, project).map(|()| true)
    }

    /// Uploads `result`. Returns once the store has a result of this task on its disk: this one, or an earlier one.
    pub fn deliver(&self, address: SocketAddr, result: &File) -> io::Result<()> {
        let Some(mut stream) = self.connect(address, true)? else { return Ok(()) };
        wire::send(result, &mut stream)?;
        read_frame::<Reply>(stream, MAX_FRAME).map(drop)
    }

    /// Connects to the store, and sends the request. Returns `None` if the task has a result already.
    pub(crate) fn connect(
        &self,
        address: SocketAddr,
        delivers: bool,
    ) -> io::Result<Option<Stream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone().into()).map_err(io::Error::other)?;
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions();
        let config =
            config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
        let name = NAME.try_into().map_err(io::Error::other)?;
        let socket = TcpStream::connect_timeout(&address, SILENCE)?;
        socket.set_read_timeout(Some(SILENCE)).and(socket.set_write_timeout(Some(SILENCE)))?;
        let mut stream = StreamOwned::new(
            ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?,
            socket,
        );
        write_frame(
            &mut stream,
            &Request { task: self.task.clone(), token: self.token.clone(), delivers },
        )?;
        stream.flush()?;
        match read_frame(&mut stream, MAX_FRAME)? {
            Reply::Go => Ok(Some(stream)),
            Reply::Done => Ok(None),
            Reply::Busy => Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                "another pod of this task is connected",
            )),
            Reply::Refused => {
                Err(io::Error::new(io::ErrorKind::PermissionDenied, "it refused this task's token"))
            }
        }
    }
}
