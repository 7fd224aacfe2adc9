//! The server that answers the tasks, and the directory in which it keeps the project and their results.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use brig_base::sync::locked;
use brig_base::{ResultExt, files};
use brig_protocol::{read_frame, write_frame};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::keys::Keys;
use crate::wire::{self, MAX_FRAME, MAX_RESULT, Reply, Request, SILENCE};

/// How many connections are served at once. Further ones wait. A task may have only one transfer at a time.
const THREADS: usize = 64;
const PROJECT: &str = "project";
const DRAFTS: &str = "drafts";
const RESULT: &str = ".result";

/// The store's directory, which holds the project and one result for each task.
pub struct Store(pub PathBuf);

impl Store {
    /// Keeps the project, which `from` has in the form that [`wire::send`] writes.
    pub fn put_project(&self, from: impl Read) -> io::Result<()> {
        self.keep(from, u64::MAX, &self.0.join(PROJECT))
    }

    /// Sends the result of `task` to `to`. Fails with `NotFound` if there is none, or if it has been freed.
    pub fn get_result(&self, task: &str, to: impl Write) -> io::Result<()> {
        let file = File::open(self.result(task))?;
        if file.metadata()?.len() == 0 {
            Err(io::ErrorKind::NotFound.into())
        } else {
            wire::send(&file, to)
        }
    }

    /// Frees the space of a task's result. An empty file stays, which keeps the task from running again.
    pub fn free_result(&self, task: &str) -> io::Result<()> {
        File::create(self.result(task)).map(drop)
    }

    /// The tasks that have delivered.
    pub fn results(&self) -> io::Result<Vec<String>> {
        let names =
            fs::read_dir(&self.0)?.flatten().flat_map(|entry| entry.file_name().into_string());
        Ok(names.filter_map(|name| Some(name.strip_suffix(RESULT)?.into())).collect())
    }

    fn result(&self, task: &str) -> PathBuf {
        self.0.join(format!("{task}{RESULT}"))
    }

    /// Receives a file, and puts it at `path` once it is whole and on disk. If a file is there already, that one stays.
    fn keep(&self, from: impl Read, limit: u64, path: &Path) -> io::Result<()> {
        fs::create_dir_all(self.0.join(DRAFTS))?;
        let draft = tempfile::NamedTempFile::new_in(self.0.join(DRAFTS))?;
        wire::receive(from, limit, draft.as_file())?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(path) {
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
            _ => File::open(&self.0)?.sync_all(),
        }
    }

    /// Serves the tasks on the listener that `bind` makes. It returns only if it cannot start.
    pub fn serve(
        &self,
        keys: &Keys,
        bind: impl FnOnce() -> io::Result<TcpListener>,
    ) -> io::Result<()> {
        let private_key = PrivateKeyDer::Pkcs8(keys.private_key.clone().into());
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config
                    .with_no_client_auth()
                    .with_single_cert(vec![keys.certificate.clone().into()], private_key)
            });
        // Old drafts are removed, since an earlier pod may have been killed in the middle of a file.
        files::remove_tree(&self.0.join(DRAFTS))?;
        let config = Arc::new(config.map_err(io::Error::other)?);
        let listener = bind()?;
        let connected = Mutex::default();
        let serve = || {
            for socket in listener.incoming() {
                socket
                    .and_then(|socket| self.answer(socket, &config, keys, &connected))
                    .or_log("serve a task");
            }
        };
        thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(serve))));
        Ok(())
    }

    fn answer(
        &self,
        socket: TcpStream,
        config: &Arc<ServerConfig>,
        keys: &Keys,
        connected: &Mutex<HashSet<String>>,
    ) -> io::Result<()> {
        socket.set_read_timeout(Some(SILENCE)).and(socket.set_write_timeout(Some(SILENCE)))?;
        let mut stream = StreamOwned::new(
            ServerConnection::new(Arc::clone(config)).map_err(io::Error::other)?,
            socket,
        );
        let Request { task, token, delivers } = read_frame(&mut stream, MAX_FRAME)?;
        if !keys.admits(&task, &token) {
            return reply(&mut stream, Reply::Refused);
        } else if self.result(&task).exists() {
            return reply(&mut stream, Reply::Done);
        } else if !locked(connected).insert(task.clone()) {
            return reply(&mut stream, Reply::Busy);
        }
        let served = reply(&mut stream, Reply::Go).and_then(|()| match delivers {
            true => self
                .keep(&mut stream, MAX_RESULT, &self.result(&task))
                .and_then(|()| reply(&mut stream, Reply::Done)),
            false => wire::send(&File::open(self.0.join(PROJECT))?, &mut stream),
        });
        locked(connected).remove(&task);
        served
    }
}

fn reply(mut to: impl Write, reply: Reply) -> io::Result<()> {
    write_frame(&mut to, &reply).and_then(|()| to.flush())
}
