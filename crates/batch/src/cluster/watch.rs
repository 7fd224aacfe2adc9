//! Keeps a [`View`] up to date, with one list and one watch for each kind, however many Jobs there are.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use brig_base::sync::locked;
use brig_base::{Failure, Result, ResultExt};
use serde::Deserialize;
use url::form_urlencoded::Serializer;

use super::kubectl::{Kubectl, read_errors};
use super::manifests::{LABEL, Names};
use super::view::{Metadata, Object, Resource, View};

const RESOURCES: [Resource; 3] = [Resource::Jobs, Resource::Pods, Resource::Warnings];
const PAGE: &str = "250";
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// The means to list and watch one submission's objects on its cluster.
#[derive(Clone)]
pub struct Source {
    pub kubectl: Kubectl,
    pub names: Names,
}

enum Message {
    Listed(Resource, Vec<Object>),
    Changed(Resource, Box<Object>, bool),
    Lost(Failure),
}

/// What [`Watch::next`] has changed in the view.
pub enum Change {
    /// No message came in time.
    Nothing,
    /// The Job of this name, or one of its pods or warnings, has changed.
    Job(String),
    /// One kind of object was listed anew, so any Job may have changed.
    Everything,
    /// A stream from the API server has failed. The watch goes on trying.
    Lost(Failure),
}

/// The `kubectl` processes that are watching. It holds `None` once the watch has been dropped.
type Children = Arc<Mutex<Option<Vec<Child>>>>;

/// A [`View`] with the streams that keep it up to date. Dropping it ends their `kubectl` processes.
pub struct Watch {
    pub view: View,
    messages: Receiver<Message>,
    children: Children,
}

impl Source {
    fn url(&self, resource: Resource, more: &[(&str, &str)]) -> String {
        let of_batch = ("labelSelector", format!("{LABEL}={}", self.names.id));
        let (api, plural, (key, selector)) = match resource {
            Resource::Jobs => ("apis/batch/v1", "jobs", of_batch),
            Resource::Pods => ("api/v1", "pods", of_batch),
            // An event has no labels, so all warnings are fetched, and `is_own` picks the batch's.
            Resource::Warnings => ("api/v1", "events", ("fieldSelector", "type=Warning".into())),
        };
        let query =
            Serializer::new(String::new()).append_pair(key, &selector).extend_pairs(more).finish();
        format!("{}?{query}", self.kubectl.path(api, plural))
    }

    fn is_own(&self, resource: Resource, object: &Object) -> bool {
        object.job(resource).starts_with(&self.names.prefix)
    }

    /// Lists the submission's objects of one kind. Also returns the resource version to watch from.
    fn list(&self, resource: Resource) -> Result<(Vec<Object>, String)> {
        #[derive(Deserialize)]
        struct Page {
            metadata: Metadata,
            items: Vec<Object>,
        }
        let mut all = Vec::new();
        let mut next = String::new();
        loop {
            let url = self.url(resource, &[("limit", PAGE), ("continue", &next)]);
            let Page { metadata, items } =
                self.kubectl.json(&["get", "--raw", &url], b"", "read the batch's state")?;
            all.extend(items.into_iter().filter(|object| self.is_own(resource, object)));
            next = metadata.next_page;
            if next.is_empty() {
                return Ok((all, metadata.resource_version));
            }
        }
    }

    /// Lists all three kinds into a view. Also returns the resource version of each kind.
    fn list_all(&self) -> Result<(View, Vec<String>)> {
        let mut view = View::default();
        let mut versions = Vec::new();
        for resource in RESOURCES {
            let (objects, version) = self.list(resource)?;
            objects.into_iter().for_each(|object| view.apply(resource, object, true));
            versions.push(version);
        }
        Ok((view, versions))
    }

    /// Reads the current state once.
    pub fn look(&self) -> Result<View> {
        self.list_all().map(|(view, _)| view)
    }

    /// Reads the current state, and starts to watch for changes.
    pub fn watch(&self) -> Result<Watch> {
        let (view, versions) = self.list_all()?;
        let (to, messages) = mpsc::sync_channel(1024);
        let children = Arc::new(Mutex::new(Some(Vec::new())));
        for (resource, version) in RESOURCES.into_iter().zip(versions) {
            let stream = Stream {
                source: self.clone(),
                resource,
                to: to.clone(),
                children: Arc::clone(&children),
            };
            thread::Builder::new()
                .spawn(move || stream.run(Some(version)))
                .or_cannot("watch the batch")?;
        }
        Ok(Watch { view, messages, children })
    }
}

struct Stream {
    source: Source,
    resource: Resource,
    to: SyncSender<Message>,
    children: Children,
}

impl Stream {
    fn run(&self, mut version: Option<String>) {
        let mut pause = Duration::from_secs(1);
        while locked(&self.children).is_some() {
            let from = version.take().map_or_else(|| self.relist(), Ok);
            match from.and_then(|from| self.follow(from)) {
                Ok(reached) => (version, pause) = (reached, Duration::from_secs(1)),
                Err(failure) => {
                    self.send(Message::Lost(failure));
                    pause = MAX_PAUSE.min(pause * 2);
                }
            }
            thread::sleep(pause);
        }
    }

    fn send(&self, message: Message) {
        // The send fails once the watch has been dropped, which ends this stream too.
        let _ = self.to.send(message);
    }

    fn relist(&self) -> Result<String> {
        let (objects, version) = self.source.list(self.resource)?;
        self.send(Message::Listed(self.resource, objects));
        Ok(version)
    }

    /// Passes on the changes after `version` until `kubectl` ends. Returns the version that it has reached,
    /// or `None` if the server has forgotten that version and a new list is needed.
    fn follow(&self, mut version: String) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Event {
            r#type: String,
            object: Object,
        }
        let what = "watch the batch";
        let kubectl = &self.source.kubectl;
        // With a time limit, a kubectl whose brig was killed ends by itself.
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", "600"),
            ("resourceVersion", &version),
        ];
        let mut command =
            kubectl.command(&["get", "--raw", &self.source.url(self.resource, &query)]);
        let (id, output, errors) = {
            let mut children = locked(&self.children);
            let Some(children) = children.as_mut() else { return Ok(None) };
            let mut child = command
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .or_cannot(what)?;
            let streams = (child.id(), child.stdout.take(), child.stderr.take());
            children.push(child);
            streams
        };
        let errors = thread::spawn(|| errors.map(read_errors));
        let mut is_forgotten = false;
        for line in output
            .into_iter()
            .flat_map(|output| BufReader::new(output).lines().map_while(Result::ok))
        {
            match serde_json::from_str::<Event>(&line) {
                Ok(Event { r#type, object }) if r#type != "ERROR" => {
                    version.clone_from(&object.metadata.resource_version);
                    if self.source.is_own(self.resource, &object) {
                        self.send(Message::Changed(
                            self.resource,
                            object.into(),
                            r#type != "DELETED",
                        ));
                    }
                }
                _ => is_forgotten = true,
            }
        }
        let own = locked(&self.children)
            .as_mut()
            .and_then(|all| all.extract_if(.., |child| child.id() == id).next());
        match own.map(|mut child| child.wait()).transpose().or_cannot(what)? {
            Some(status) if !status.success() => {
                Err(kubectl.failure(what, &errors.join().ok().flatten().unwrap_or_default()))
            }
            _ => Ok((!is_forgotten).then_some(version)),
        }
    }
}

impl Watch {
    /// Waits up to `patience` for the next change, and applies it to the view.
    pub fn next(&mut self, patience: Duration) -> Change {
        match self.messages.recv_timeout(patience) {
            Ok(Message::Listed(resource, objects)) => {
                self.view.clear(resource);
                objects.into_iter().for_each(|object| self.view.apply(resource, object, true));
                Change::Everything
            }
            Ok(Message::Changed(resource, object, exists)) => {
                let job = object.job(resource).to_owned();
                self.view.apply(resource, *object, exists);
                Change::Job(job)
            }
            Ok(Message::Lost(failure)) => Change::Lost(failure),
            Err(_) => Change::Nothing,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for mut child in locked(&self.children).take().unwrap_or_default() {
            child.kill().and_then(|()| child.wait()).or_log("end a watch");
        }
    }
}
