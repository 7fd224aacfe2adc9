//! Tells the supervisor what was done with each credential.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Mutex, OnceLock};

use brig_base::ResultExt;
use brig_base::sync::locked;
use brig_egress::{Host, ProxiedRequest, Question};
use brig_protocol::write_frame;
use hyper::http::request::Parts;
use serde::{Deserialize, Serialize};

use crate::git::Branch;

const MAX_METHOD: usize = 20;
const MAX_PATH: usize = 300;

static SINK: OnceLock<Mutex<File>> = OnceLock::new();

/// What the proxy reports to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// A request carried a placeholder.
    Used(ProxiedRequest),
    /// The full set of branches that the sandbox has created under `--git-scope`, sent when it changes.
    Branches(BTreeSet<Branch>),
    /// A request waits for the user's answer.
    Question(Question),
}

/// Sets the file through which events go to the supervisor.
pub fn write_to(file: File) {
    SINK.get_or_init(|| Mutex::new(file));
}

pub fn send(event: &Event) {
    if let Some(sink) = SINK.get() {
        write_frame(&*locked(sink), event).or_log("note the use of a credential");
    }
}

/// A request that carries a placeholder. It is reported when this is dropped, so a guest that hangs up before the reply
/// does not keep it out of the record.
pub struct Use(pub ProxiedRequest);

impl Use {
    pub fn new(placeholder: &str, host: &Host, head: &Parts) -> Use {
        Use(ProxiedRequest {
            placeholder: placeholder.into(),
            method: format!("{:.MAX_METHOD$}", head.method.as_str()),
            host: host.to_string(),
            path: format!("{:.MAX_PATH$}", head.uri.path()),
            status: None,
            is_refused: false,
        })
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        send(&Event::Used(self.0.clone()));
    }
}
