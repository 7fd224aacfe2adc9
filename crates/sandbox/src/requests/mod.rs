//! Carries out the guest's requests while a command runs: opens its links, signs its commits, and asks its
//! questions.

pub(crate) mod browser;
mod images;
mod questions;
mod signing;

use std::fs::File;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use brig_base::{Context, Notice, Result, ResultExt};
use brig_egress::Choice;
use brig_runtime::Runtime;
use brig_runtime::exec::WindowSize;
pub use brig_runtime::requests::{ANSWER_TIME, CALLBACK_TIME, Link};
use brig_runtime::requests::{Listener, Prompt};
use brig_state::answers::Answers;
use brig_state::record::Record;

pub use self::images::{Images, dropped_paths};
pub use self::questions::Asking;
use crate::running::Running;
use crate::sandbox::Sandbox;

/// The person at a command's terminal.
pub trait User: Send + Sync {
    /// Asks the user whether to open `link`, in a place where the guest can neither draw nor answer.
    /// `reference` is the ref of the sandbox that asks.
    fn agrees_to_open(&self, reference: &str, link: &Link) -> bool;

    /// Asks the user some questions in such a place. Returns their choice for each, or `None` if they do not answer.
    fn choose(&self, asking: &Asking<'_>) -> Option<Vec<Choice>>;

    /// Shows the user why what they chose has failed.
    fn tell(&self, notice: &Notice);

    fn terminal_size(&self) -> WindowSize;

    /// Connects the user's terminal to the pseudo-terminal `program`, below `heading`, until `is_done`
    /// returns true. This lets the user answer a signing program.
    fn attend(&self, heading: &str, program: &File, is_done: &mut dyn FnMut() -> bool);
}

/// A thread that serves the guest's requests. Dropping it ends the thread, after any request that has begun.
pub struct Server {
    listener: Arc<dyn Listener>,
    thread: Option<JoinHandle<()>>,
}

struct Handler {
    context: Context,
    reference: String,
    sandbox: String,
    answers: Answers,
    /// The pages that `brig login` is meant to open, for which the user is not asked.
    pages: Vec<String>,
    user: Option<Arc<dyn User>>,
    listener: Arc<dyn Listener>,
}

impl Server {
    fn start(
        context: &Context,
        runtime: &dyn Runtime,
        record: &Record,
        pages: Vec<String>,
        user: Option<Arc<dyn User>>,
    ) -> Result<Option<Server>> {
        let listener =
            runtime.requests().map(|requests| requests.listen(&record.sandbox, user.is_some()));
        let Some(listener) = listener.transpose()?.flatten() else { return Ok(None) };
        let handler = Handler {
            // A warning now would land in the middle of the agent's screen.
            context: context.without_warnings(),
            reference: record.reference().to_string(),
            sandbox: record.sandbox.clone(),
            answers: Answers::of_record(context, record),
            pages,
            user,
            listener: Arc::clone(&listener),
        };
        let thread = thread::spawn(move || {
            handler.listener.serve(&|prompt| {
                let done = match prompt {
                    Prompt::Link(link) => handler.open(&link).map(|()| Vec::new()),
                    Prompt::Signature(commit, bytes) => handler.sign(&commit, &bytes),
                    Prompt::Questions { questions, are_waiting } => {
                        handler.ask(&questions, are_waiting)
                    }
                };
                done.map(Into::into).map_err(|failure| failure.notice.text)
            });
        });
        Ok(Some(Server { listener, thread: Some(thread) }))
    }

    /// Returns the means to give this sandbox pasted images.
    pub fn images(&self, context: &Context) -> Images {
        Images { context: context.without_warnings(), listener: Arc::clone(&self.listener) }
    }

    /// Has the questions in the sandbox's queue put to the user.
    pub fn ask_queued(&self) {
        self.listener.ask_queued();
    }

    /// What to call when the user types, so that requests come to this terminal.
    pub fn on_typing(&self) -> impl Fn() + Send + use<> {
        let listener = Arc::clone(&self.listener);
        move || listener.mark_active()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.listener.close();
        if let Some(thread) = self.thread.take() {
            thread.join().map_err(|_| "it panicked").or_log("take the guest's requests");
        }
    }
}

impl Running {
    /// Starts to serve the guest's requests. With no `user`, those that need an answer are refused. It
    /// listens even if the plan allows no request, since a later command can change the plan.
    pub fn serve_requests(&self, user: Option<Arc<dyn User>>) -> Result<Option<Server>> {
        let login = self.plan.login.iter().filter(|_| self.plan.command.logs_in);
        let pages = login.flat_map(|login| login.pages.clone()).collect();
        Server::start(&self.context, self.selection.runtime()?, &self.plan.record, pages, user)
    }
}

impl Sandbox {
    /// Starts to serve the guest's requests, for a terminal that is attached to a held command.
    pub fn serve_requests(&self, user: Option<Arc<dyn User>>) -> Result<Option<Server>> {
        self.record.as_ref().map_or(Ok(None), |record| {
            Server::start(&self.context, self.runtime()?, record, Vec::new(), user)
        })
    }
}
