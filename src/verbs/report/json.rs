//! A report for programs, with nothing left out.

use brig_base::text::printable;
use brig_review::activity::{Activity, ChangedFile};
use brig_sandbox::Sandbox;
use brig_sandbox::report::Report;
use serde_json::{Value, json};

use super::Next;
use crate::verbs::runs::Summary;

/// The report as the data of `brig report --json`.
pub fn of(sandbox: &Sandbox, report: &Report, next: &[Next]) -> Value {
    let destinations = report.traffic.iter().map(|entry| {
        let mut row = json!(entry.destination);
        row["verdict"] = if entry.allowed { "allowed" } else { "refused" }.into();
        row
    });
    let credentials = report.credentials.iter().map(|(name, credential)| {
        let hosts =
            credential.hosts.iter().map(|(host, last)| json!({"host": host, "lastUsed": last}));
        let requests = credential.requests.iter().map(|(time, request)| {
            json!({
                "time": time,
                "method": request.method,
                "host": request.host,
                "path": printable(&request.path),
                "status": request.status,
                "refused": request.is_refused,
            })
        });
        json!({
            "name": name,
            "exposed": credential.is_exposed,
            "hosts": Vec::from_iter(hosts),
            "requests": Vec::from_iter(requests),
        })
    });
    let file = |ChangedFile { path, status, risk }: &ChangedFile| {
        // JSON escapes the other control characters.
        let path = path.to_string_lossy().replace(|c| matches!(c, '\x7f'..='\u{9f}'), "\u{fffd}");
        json!({"path": path, "status": status, "risk": risk})
    };
    let requests = report.requests.iter().map(|(time, request)| {
        let refusal = request.refusal.as_deref().map(printable);
        json!({"time": time, "kind": request.kind, "subject": request.subject, "refusal": refusal})
    });
    let none = Activity::default();
    let activity = report.activity.as_ref().unwrap_or(&none);
    let commits = activity.commits.iter().map(|commit| {
        json!({"id": commit.id, "subject": printable(&commit.subject), "author": printable(&commit.author)})
    });
    json!({
        "ref": sandbox.session.reference().to_string(),
        "sandbox": sandbox.name(),
        "state": report.state.word(),
        "runs": Vec::from_iter(report.runs.iter().map(Summary::of)),
        "review": report.is_under_review,
        "files": Vec::from_iter(activity.files.iter().map(file)),
        "protectedFiles": Vec::from_iter(report.protected.iter().map(file)),
        "filesComplete": report.activity.is_some() && !activity.may_lack_files,
        "ignoredFiles": activity.ignored,
        "riskyIgnoredFiles": Vec::from_iter(activity.risky_ignored.iter().map(file)),
        "commits": Vec::from_iter(commits),
        "commitsComplete": report.activity.is_some() && !activity.may_lack_files && !activity.may_lack_commits,
        "lookups": report.lookups,
        "destinations": Vec::from_iter(destinations),
        "questions": report.questions,
        "credentials": Vec::from_iter(credentials),
        "requests": Vec::from_iter(requests),
        "next": next,
    })
}
