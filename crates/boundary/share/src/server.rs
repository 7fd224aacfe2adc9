//! The tree, as the threads of the file server share it.

use std::io::Result;
use std::sync::{Arc, Mutex, MutexGuard};

use fuse_backend_rs::api::filesystem::Context;
use rustix::io::Errno;

use crate::mounting::{Mounting, Queues};
use crate::quota::Quota;
use crate::share::Share;
use crate::tree::{Recording, Tree};

/// A handle to the file server's state. Each thread has a clone.
#[derive(Clone)]
pub struct Server {
    tree: Arc<Mutex<Tree>>,
    pub mounting: Arc<Mounting>,
}

impl Server {
    pub fn new(
        shares: Vec<Share>,
        quota: Quota,
        recording: Option<Recording>,
    ) -> Result<(Server, Queues)> {
        let (mounting, queues) =
            Mounting::new(&quota, recording.as_ref().map(Recording::supervisor));
        let mounting = Arc::new(mounting);
        let tree = Tree::new(shares, quota, recording, Arc::clone(&mounting))?;
        Ok((Server { tree: Arc::new(Mutex::new(tree)), mounting }, queues))
    }

    /// Locks the tree. Requests that need it wait until the guard is dropped.
    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().expect("no holder panics")
    }

    /// Returns `result` as the answer to a request on `node`. If it is ESTALE, notes that the thread will try again.
    pub(crate) fn answer<T>(
        &self,
        context: &Context,
        node: u64,
        result: rustix::io::Result<T>,
    ) -> Result<T> {
        if matches!(result, Err(Errno::STALE)) {
            self.tree().retries.expect(context.pid, node);
        }
        Ok(result?)
    }
}
