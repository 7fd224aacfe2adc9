//! From a ref to the sandbox that it names.

use std::path::PathBuf;

use brig_base::{Context, Failure, Notice, Result};
use brig_config::policy::{self, Rules};
use brig_config::profile::{Agent, Catalog, Kind, Profile};
use brig_config::reference::{Ref, slug};
use brig_egress::Filter;
use brig_state::go_records;
use brig_state::record::{Record, TargetRecord};

use crate::target::{PREFIX, SessionTarget, sandbox_name};

/// The longest name of a sandbox. It goes into file names, which hold 255 bytes.
const MAX_SANDBOX_NAME: usize = 240;

/// A session that a ref has been resolved to: its agent, its label and the name of its sandbox.
#[derive(Clone, Debug)]
pub struct Session {
    pub agent: Agent,
    /// The session's name, as typed.
    pub name: Option<String>,
    /// The session's name in the form that goes into refs and the sandbox's name.
    pub slug: Option<String>,
    /// The sandbox's name.
    pub sandbox: String,
    /// The project, if the ref was `<agent>@.` or the session was read from a Brigfile. A session that is named by its
    /// label gets the project from its record.
    pub project: Option<PathBuf>,
    pub target: Option<SessionTarget>,
}

impl Session {
    /// Finds the session of the ref `typed`. `named` is the value of the retired `--name`, which
    /// takes any text.
    pub fn find(
        context: &Context,
        catalog: &Catalog,
        typed: &str,
        named: Option<&str>,
    ) -> Result<Session> {
        if typed.starts_with(PREFIX)
            && named.is_none()
            && !catalog.has(typed)
            && !typed.contains('@')
        {
            return Session::of_target_sandbox(context, typed);
        }
        let reference = Ref::parse(typed)?;
        if reference.label.is_some() && named.is_some() {
            return Err(Failure::usage(format!("{typed} and --name both name a session"))
                .action("drop --name"));
        }
        let agent = catalog.find(&reference.agent)?;
        let profile = &agent.profile.name;
        let name = reference.label.or(named.map(str::to_owned));
        let slug = name.as_deref().map(slug);
        if let (Some(name), Some(slug)) = (&name, &slug) {
            let whole = format!("{profile}-{slug}");
            if slug.is_empty() {
                return Err(Failure::usage(format!(
                    "the session name {name:?} has no letter or digit"
                )));
            } else if catalog.reserved_by(&whole) == Some(&whole) {
                let text =
                    format!("the session {profile}@{slug} would take the sandbox of {whole}");
                return Err(Failure::general(text).action("choose another label"));
            } else if slug != name {
                context.warn(Notice::new(format!("the session {name:?} is {profile}@{slug}")));
            }
        }
        let mut sandbox = base_name(context, profile)?;
        sandbox.extend(slug.iter().map(|slug| format!("-{slug}")));
        if sandbox.len() > MAX_SANDBOX_NAME {
            let text = format!("the sandbox's name would be over {MAX_SANDBOX_NAME} bytes");
            return Err(Failure::general(text).action("choose a shorter label"));
        }
        Ok(Session { agent, name, slug, sandbox, project: None, target: None })
    }

    /// The session that a record belongs to.
    pub fn of_record(context: &Context, catalog: &Catalog, record: &Record) -> Result<Session> {
        match record.target {
            Some(_) => Session::of_target_sandbox(context, &record.sandbox),
            None => Session::find(context, catalog, &record.agent, record.session.as_deref()),
        }
    }

    /// Another session, with the label `label`, of the record's agent or target.
    pub fn beside(
        context: &Context,
        catalog: &Catalog,
        record: &Record,
        label: &str,
    ) -> Result<Session> {
        let Some(target) = &record.target else {
            return Session::find(context, catalog, &format!("{}@{label}", record.agent), None);
        };
        let target = TargetRecord { session: Some(label.into()), ..target.clone() };
        Session::of_target_record(
            &target,
            &sandbox_name(context, &target.file, &target.name, Some(label))?,
        )
    }

    /// The profile of a recorded sandbox, whatever the variables say of its name.
    pub fn profile_of(context: &Context, catalog: &Catalog, record: &Record) -> Result<Profile> {
        match record.target {
            Some(_) => Session::of_target_sandbox(context, &record.sandbox)?.agent,
            None => catalog.find(&record.agent)?,
        }
        .usable_profile()
    }

    /// Merges the policies that bind the session. Returns the rules to show, if there are any, and the filter to
    /// enforce.
    pub fn policies(&self, context: &Context) -> Result<(Option<Rules>, Filter)> {
        let of_target = self.target.as_ref().map_or(&[][..], |own| &own.target.policies);
        let users = self.users_profile(context)?;
        policy::bound(context, (self.profile(), self.slug.as_deref()), users.as_ref(), of_target)
    }

    /// The user's own profile of the agent that a target runs, whose restrictions hold for the target too. It is `None`
    /// for a session that is not a target's. A profile that does not load is a failure, since the target would run
    /// without those restrictions.
    pub fn users_profile(&self, context: &Context) -> Result<Option<Profile>> {
        let Some(own) = self.target.as_ref().map(|own| &own.target.profile) else {
            return Ok(None);
        };
        let catalog = Catalog::load_quietly(context);
        let has_its_program = |name: &&str| {
            Catalog::built_in(name).is_some_and(|agent| {
                agent.profile.kind() == Kind::Agent && agent.profile.binary == own.binary
            })
        };
        let named =
            [own.catalog_name(), own.declared_name()].into_iter().find(|name| catalog.has(name));
        let name = named.or_else(|| Catalog::built_in_names().into_iter().find(has_its_program));
        name.map(|name| catalog.find(name)?.usable_profile()).transpose()
    }

    pub fn profile(&self) -> &Profile {
        &self.agent.profile
    }

    /// The ref that names this session. A target's session is named by its sandbox.
    pub fn reference(&self) -> Ref {
        match self.target {
            Some(_) => Ref { agent: self.sandbox.clone(), label: None },
            None => Ref { agent: self.profile().name.clone(), label: self.slug.clone() },
        }
    }

    /// Loads the sandbox's record, or else makes one from what the Go brig kept. The record may be another session's,
    /// which [`Session::check_owner`] detects.
    pub fn record(&self, context: &Context) -> Result<Option<Record>> {
        match Record::load(context, &self.sandbox)? {
            None => go_records::record(
                context,
                &self.profile().name,
                self.slug.as_deref(),
                &self.sandbox,
            ),
            own => Ok(own),
        }
    }

    /// Refuses a sandbox that another session used first: this one would get its home and
    /// credentials.
    pub fn check_owner(&self, record: Option<&Record>) -> Result<()> {
        let foreign = record.filter(|record| match (&record.target, &self.target) {
            (None, None) => record.agent != self.profile().name || record.session != self.name,
            (Some(one), Some(other)) => one.file.parent() != other.record.file.parent(),
            _ => true,
        });
        let Some(record) = foreign else { return Ok(()) };
        let owner = match &record.session {
            Some(name) => format!("the session {name:?} of {}", record.agent),
            None => record.agent.clone(),
        };
        Err(Failure::general(format!("the sandbox {} belongs to {owner}", self.sandbox)).action(
            format!("choose another name, or remove it with `brig rm {}`", record.reference()),
        ))
    }
}

fn base_name(context: &Context, profile: &str) -> Result<String> {
    let Some(setting) = context.setting(profile, "NAME") else {
        return Ok(format!("brig-{profile}"));
    };
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if setting.value.starts_with("brig-") && setting.value.chars().all(plain) {
        return Ok(setting.value);
    }
    Err(Failure::general(format!("{}={:?} is not a sandbox's name", setting.name, setting.value))
        .action("begin it with brig-, and use letters, digits, dot, dash and underscore"))
}
