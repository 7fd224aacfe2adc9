//! Gathers what a sandbox has done, from the records that the host keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brig_base::{Failure, Notice, Result};
use brig_config::size::HistoryLimit;
use brig_egress::{ProxiedRequest, Question, Traffic};
use brig_protocol::PLACEHOLDER_PREFIX;
use brig_review::activity::{Activity, ChangedFile};
use brig_runtime::State;
use brig_runtime::requests::Handled;
use brig_state::runs::Run;
use jiff::Timestamp;

use crate::protected::Pending;
use crate::sandbox::Sandbox;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// How far back a report goes. A run that was going on at the start of the period is included whole.
#[derive(Clone, Copy)]
pub enum Period {
    /// A day, or back to the newest run if that is older.
    Recent,
    /// This long before now.
    Last(Duration),
    All,
}

/// What a sandbox has done in a [`Period`], as `brig report` shows it.
pub struct Report {
    pub state: State,
    /// The runs of the period, the oldest first.
    pub runs: Vec<Run>,
    /// How many runs came before the period.
    pub earlier_runs: usize,
    /// What the sandbox changed in the project. `None` where changes are not recorded, or cannot be read.
    pub activity: Option<Activity>,
    pub is_under_review: bool,
    /// The changes of protected files that wait for `apply`, whenever they were made.
    pub protected: Vec<ChangedFile>,
    /// The destinations that were last reached or refused within the period.
    pub traffic: Vec<Traffic>,
    /// The questions that nobody has answered, whenever they came up.
    pub questions: Vec<Question>,
    /// The host names that the sandbox was allowed to look up.
    pub lookups: BTreeSet<String>,
    /// The use of each credential, by its name.
    pub credentials: BTreeMap<String, Credential>,
    /// What the guest asked of the host, the oldest first.
    pub requests: Vec<(Timestamp, Handled)>,
}

/// What is known of the use of one credential.
#[derive(Default)]
pub struct Credential {
    /// The guest had the value itself, so brig cannot tell where it went.
    pub is_exposed: bool,
    /// The hosts to which the proxy sent the credential, each with the last time.
    pub hosts: BTreeMap<String, Timestamp>,
    /// The requests that carried its placeholder, the oldest first.
    pub requests: Vec<(Timestamp, ProxiedRequest)>,
}

impl Sandbox {
    /// Gathers the report. Fails on a runtime that has no gateway of brig's own.
    pub fn report(&self, period: Period) -> Result<Report> {
        let runtime = self.runtime()?;
        let gateway = runtime.gateway().ok_or_else(|| runtime.cannot("tell what a sandbox did"))?;
        self.check_exists()?;
        let mut runs = Run::all(&self.context, self.name())?;
        let count = runs.len();
        let cutoff = period.start(runs.last());
        runs.retain(|run| {
            run.is_alive || run.end.as_ref().map_or(run.start.began, |end| end.ended) >= cutoff
        });
        let since = runs.first().map_or(cutoff, |first| first.start.began.min(cutoff));

        let time =
            |last: u64| Timestamp::from_millisecond(last as i64).ok().filter(|last| *last >= since);

        let mut traffic = gateway.traffic(self.name())?;
        traffic.retain(|entry| time(entry.last).is_some());
        let lookups = gateway
            .lookups(self.name())?
            .into_iter()
            .filter_map(|(name, last)| time(last).map(|_| name))
            .collect();
        let mut credentials = BTreeMap::<String, Credential>::new();
        for name in runs.iter().flat_map(|run| &run.start.credentials) {
            credentials.entry(name.clone()).or_default().is_exposed = true;
        }
        for used in gateway.credential_use(self.name())? {
            let name = used.placeholder.trim_start_matches(PLACEHOLDER_PREFIX);
            if let Some(last) = time(used.last) {
                credentials.entry(name.into()).or_default().hosts.insert(used.host, last);
            }
        }
        for (time, request) in gateway.proxied_requests(self.name(), since)? {
            let name = request.placeholder.trim_start_matches(PLACEHOLDER_PREFIX);
            credentials.entry(name.into()).or_default().requests.push((time, request));
        }
        let requests = runtime
            .requests()
            .map_or(Ok(Vec::new()), |requests| requests.handled(self.name(), since))?;
        let review = brig_runtime::review::stored(&self.context, self.name())?;
        let activity = match &review {
            Some(review) => review.activity(&self.context, since.as_second()).map(Some),
            None => self.activity_since(since),
        };
        // If the changes cannot be read, as when the project has been moved, the rest of the report is still
        // worth having.
        let activity = activity.unwrap_or_else(|Failure { notice, .. }| {
            self.context
                .warn(Notice::new("the report lacks the files").note(notice.text).essential());
            None
        });
        Ok(Report {
            state: self.state()?,
            earlier_runs: count - runs.len(),
            runs,
            activity,
            is_under_review: review.is_some(),
            protected: Pending::or_warn(&self.context, self.name())
                .map_or(Vec::new(), |pending| ChangedFile::all(&pending.changes)),
            traffic,
            questions: crate::network::open_questions(&self.context, self.name()),
            lookups,
            credentials,
            requests,
        })
    }
}

impl Sandbox {
    fn activity_since(&self, since: Timestamp) -> Result<Option<Activity>> {
        let is_recorded = self
            .record
            .as_ref()
            .is_some_and(|record| record.settings.history != Some(HistoryLimit::Off));
        let source = self.project_history()?.filter(|_| is_recorded);
        source
            .map(|source| {
                source.history.activity(&self.context, self.name(), since.as_microsecond() as u64)
            })
            .transpose()
    }
}

impl Period {
    fn start(self, newest: Option<&Run>) -> Timestamp {
        let ago = |length: Duration| Timestamp::now().saturating_sub(length).unwrap_or_default();
        match (self, newest) {
            (Period::Recent, Some(newest)) => ago(DAY).min(newest.start.began),
            (Period::Last(length), _) => ago(length),
            (Period::Recent, None) | (Period::All, _) => Timestamp::UNIX_EPOCH,
        }
    }
}
