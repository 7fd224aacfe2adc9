//! New sessions with the settings and policies of another, under `--snapshot`: forks, and the tasks of
//! a batch. Each is put together aside, and exists from the one rename at the end.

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

/// The session that others are made after. It need have no sandbox.
pub struct Origin<'a> {
    context: &'a Context,
    pub record: Record,
    catalog: Catalog,
    attachments: Attachments,
}

fn drafts(context: &Context) -> PathBuf {
    context.dirs.state.join("forks")
}

/// The sessions that have been begun and not finished.
pub(crate) fn under_way(context: &Context) -> Vec<String> {
    let entries = fs::read_dir(drafts(context)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Deletes what there is of a session that was not finished. The caller holds its lock.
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

    /// Why the session cannot be made, as in "exists already".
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
            // A second policy could allow what the first does not.
            _ => (self
                .policies(session.slug.as_deref())
                .iter()
                .any(|name| !inherited.contains(name)))
            .then(|| "has a policy of its own".into()),
        })
    }

    /// `fill` gets the directory that is to become the sandbox's, and its home, which does not exist.
    /// The caller holds the session's lock.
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
            // Read again, since a batch goes on for hours.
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

    /// Makes a session that has no root yet, and a copy of the review in the directory `snapshot`.
    /// `fill` gets that copy, its sandbox's directory and its home.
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
