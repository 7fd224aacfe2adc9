//! The tree, as the threads of the file server share it.

use std::io::Result;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::io::Errno;
use virtiofsd::filesystem::Context;

use crate::mounting::{Mounting, Queues};
use crate::quota::Quota;
use crate::share::Share;
use crate::tree::{Recording, Tree};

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

    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.tree.lock().expect("no holder panics")
    }

    /// Passes on an answer, after which the guest's kernel may try again.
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
