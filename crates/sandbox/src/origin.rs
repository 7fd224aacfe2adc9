//! Makes new sessions with the settings and policies of another, under `--snapshot`: forks, and the tasks of
//! a batch. Each is assembled in a draft directory, and comes into being with one rename at the end.

use std::fs;
use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_config::policy::Attachments;
use brig_config::profile::Catalog;
use brig_config::settings::Layer;
use brig_plan::session::Session;
use brig_review::Review;
use brig_runtime::review::DIRECTORY;
use brig_state::record::{self, Discarded, Record};

use crate::checkpoint::copy;
use crate::sandbox::lock;

/// The session that new sessions are modelled on. It need not have a sandbox.
pub struct Origin<'a> {
    context: &'a Context,
    /// The record from which each new session's record is made.
    pub record: Record,
    catalog: Catalog,
    attachments: Attachments,
}

fn drafts(context: &Context) -> PathBuf {
    context.dirs.state.join("forks")
}

/// The sandbox names of the new sessions that have been begun and not finished.
pub(crate) fn under_way(context: &Context) -> Vec<String> {
    let entries = fs::read_dir(drafts(context)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Deletes the draft and the home of a new session that was not finished. The caller holds that sandbox's lock.
pub(crate) fn take_back(context: &Context, sandbox: &str) -> Result<()> {
    let draft = drafts(context).join(sandbox);
    let home = context.dirs.homes().join(sandbox);
    if draft.exists() && !record::directory(context, sandbox).exists() {
        files::remove_tree(&home).or_cannot(format_args!("remove {}", home.display()))?;
    }
    files::remove_tree(&draft).or_cannot(format_args!("remove {}", draft.display()))
}

impl<'a> Origin<'a> {
    pub fn new(context: &'a Context, record: Record) -> Result<Origin<'a>> {
        let catalog = Catalog::load_quietly(context);
        let attachments = Attachments::load(context)?;
        Ok(Origin { context, record, catalog, attachments })
    }

    /// Returns the new session that has this `label`. Nothing is created.
    pub fn session(&self, label: &str) -> Result<Session> {
        Session::beside(self.context, &self.catalog, &self.record, label)
    }

    fn policies(&self, label: Option<&str>) -> &[String] {
        label.map_or(&[], |label| self.attachments.list(&self.record.agent, Some(label)))
    }

    fn home(&self, session: &Session) -> PathBuf {
        self.context.dirs.homes().join(&session.sandbox)
    }

    fn draft(&self, session: &Session) -> PathBuf {
        drafts(self.context).join(&session.sandbox)
    }

    /// Returns why the session cannot be made, if there is a reason, as the end of a sentence such as "exists already".
    pub fn obstacle(&self, session: &Session) -> Result<Option<String>> {
        let context = self.context;
        let home = self.home(session);
        let inherited = self.policies(self.record.label().as_deref());
        Discarded::of(context, &home).sweep(&home)?;
        Ok(match session.record(context)?.map(|record| record.project) {
            Some(Some(other)) if Some(&other) != self.record.project.as_ref() => {
                Some(format!("belongs to the project {}", other.display()))
            }
            found if found.is_some() || record::directory(context, &session.sandbox).exists() => {
                Some("exists already".into())
            }
            _ if home.exists() && !self.draft(session).exists() => {
                Some(format!("has left its home {}", home.display()))
            }
            // A policy that the origin lacks could allow what the inherited ones do not.
            _ => (self
                .policies(session.slug.as_deref())
                .iter()
                .any(|name| !inherited.contains(name)))
            .then(|| "has a policy of its own".into()),
        })
    }

    /// Creates the session, and returns its record. `fill` is called with the draft directory that is to
    /// become the sandbox's, and with the path of its home, which does not exist yet. The caller holds the
    /// new sandbox's lock.
    pub(crate) fn create(
        &self,
        session: &Session,
        fill: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<Record> {
        crate::remove::finish(self.context, &session.sandbox)?;
        if let Some(why) = self.obstacle(session)? {
            return Err(Failure::general(format!("{} {why}", session.reference()))
                .action("choose another label"));
        }
        let context = self.context;
        let home = self.home(session);
        let draft = self.draft(session);
        let record = Record {
            sandbox: session.sandbox.clone(),
            session: session.name.clone(),
            home: home.clone(),
            ephemeral: true,
            earlier_home: None,
            is_fork: true,
            settings: Layer {
                // A host port can lead to only one sandbox.
                publish: None,
                review: Some(true),
                snapshot: Some(true),
                ..self.record.settings.clone()
            },
            target: session.target.as_ref().map(|target| target.record.clone()),
            ..self.record.clone()
        };
        let make = || {
            files::remove_tree(&home).or_cannot(format_args!("remove {}", home.display()))?;
            copy::make_empty(&draft)?;
            fill(&draft, &home)?;
            record.save_in(&draft)?;
            // The attachments are read again, since a batch goes on for hours and they may have changed.
            let now = Attachments::load(context)?;
            let policies = Vec::from_iter(
                self.record
                    .label()
                    .iter()
                    .flat_map(|own| now.list(&record.agent, Some(own)))
                    .cloned(),
            );
            Attachments::update(context, &record.agent, session.slug.as_deref(), |names| {
                *names = policies
            })?;
            let target = record::directory(context, &session.sandbox);
            files::make_private_directory(&context.dirs.sandboxes())?;
            fs::rename(&draft, &target).or_cannot(format_args!("write {}", target.display()))
        };
        make().inspect_err(|_| {
            _ = take_back(context, &session.sandbox).or_log("remove an unfinished session")
        })?;
        Ok(record)
    }

    /// Creates a session that has no root yet, with a copy of the review that is in the directory `snapshot`.
    /// `fill` is called with that copy, the new sandbox's directory and the path of its home.
    pub fn create_on(
        &self,
        session: &Session,
        snapshot: &Path,
        progress: &dyn Progress,
        fill: impl FnOnce(&Review, &Path, &Path) -> Result<()>,
    ) -> Result<Record> {
        let _lock = lock(self.context, &session.sandbox, progress)?;
        self.create(session, |draft, home| {
            copy::replace_tree(snapshot, &draft.join(DIRECTORY), &Review::is_immutable)?;
            let review = Review::load(draft.join(DIRECTORY))?;
            let missing =
                || Failure::general(format!("the snapshot in {} is gone", snapshot.display()));
            fill(&review.ok_or_else(missing)?, draft, home)
        })
    }
}
