//! `brig network allow`, `deny`, `forget` and `rules`.

use brig_base::json::is_default;
use brig_base::text::printable;
use brig_base::{Context, Failure, Result};
use brig_config::posture::Posture;
use brig_egress::{Question, Subject};
use brig_plan::git_scope::TOKEN;
use brig_sandbox::Sandbox;
use brig_sandbox::network::{MAX_QUESTIONS, Rules, Scope};
use serde::Serialize;

use crate::grammar::{Line, flags};
use crate::{console, request};

#[derive(Serialize)]
struct Listing<'a> {
    sandbox: &'a str,
    internet: String,
    rules: Vec<Row>,
    questions: &'a [Question],
}

#[derive(Serialize)]
struct Row {
    subject: String,
    /// `allow`, `deny` or `ask`.
    verdict: &'static str,
    /// `policy`, `answer`, `known`, `gitScope` or `default`.
    source: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    scope: Option<Scope>,
    reason: String,
}

pub fn allow(context: &Context, line: &Line) -> Result<u8> {
    answer(context, line, true)
}

pub fn deny(context: &Context, line: &Line) -> Result<u8> {
    answer(context, line, false)
}

fn subjects(line: &Line) -> Result<Vec<Subject>> {
    line.operands[1..].iter().map(|text| text.parse().map_err(Failure::usage)).collect()
}

fn for_whom(scope: Scope) -> String {
    if scope == Scope::All { "for all projects".into() } else { format!("for this {scope}") }
}

fn answer(context: &Context, line: &Line, allows: bool) -> Result<u8> {
    let subjects = subjects(line)?;
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let (scope, failures) = sandbox.answer(&subjects, allows, line.has(&flags::ALWAYS))?;
    let verdict = if allows { "allowed" } else { "denied" };
    let lines =
        subjects.iter().map(|subject| format!("{subject} is {verdict} {}", for_whom(scope)));
    conclude(line, &sandbox, lines.collect(), failures)
}

pub fn forget(context: &Context, line: &Line) -> Result<u8> {
    let subjects = subjects(line)?;
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let (forgotten, failures) = sandbox.forget_answers(&subjects)?;
    let lines = forgotten.iter().map(|(scope, answer)| {
        format!(
            "{} is no longer {} {}",
            answer.subject,
            if answer.allows { "allowed" } else { "denied" },
            for_whom(*scope)
        )
    });
    conclude(line, &sandbox, lines.collect(), failures)
}

fn conclude(
    line: &Line,
    sandbox: &Sandbox,
    lines: Vec<String>,
    failures: Vec<Failure>,
) -> Result<u8> {
    match line.has(&flags::JSON) {
        true => show(line, sandbox)?,
        false => lines.into_iter().try_for_each(|text| console::tell(line, text))?,
    }
    Ok(console::errors(failures))
}

pub fn rules(context: &Context, line: &Line) -> Result<u8> {
    show(line, &request::sandbox(context, line, &Default::default())?).map(|()| 0)
}

fn show(line: &Line, sandbox: &Sandbox) -> Result<()> {
    let all = sandbox.network_rules()?;
    let (rules, questions) = (rows(&all), &all.questions);
    if line.has(&flags::JSON) {
        let internet = all.plan.settings.internet.to_string();
        return console::print_report(
            "NetworkRules",
            Listing { sandbox: sandbox.name(), internet, rules, questions },
        );
    }
    let header = ["SUBJECT", "VERDICT", "WHY"].map(String::from).to_vec();
    let cells = rules.into_iter().map(|row| vec![row.subject, row.verdict.into(), row.reason]);
    let mut text = console::table(&Vec::from_iter([header].into_iter().chain(cells)), "  ", &[]);
    if !questions.is_empty() {
        let reference = &sandbox.reference;
        text += &format!(
            "\nOpen questions, which `brig network allow {reference} SUBJECT` and `deny` answer:\n"
        );
        text.extend(questions.iter().map(|question| format!("  {question}\n")));
        let full = format!(
            "The queue is full. `brig network log {reference}` has what else was refused.\n"
        );
        text.extend((questions.len() >= MAX_QUESTIONS).then_some(full));
    }
    console::print(printable(&text))
}

/// The rules in the order in which they decide.
fn rows(Rules { plan, answers, .. }: &Rules) -> Vec<Row> {
    let row = |subject: &dyn ToString, verdict, source, reason: String| Row {
        subject: subject.to_string(),
        verdict,
        source,
        scope: None,
        reason,
    };
    if plan.settings.network == Posture::Offline {
        return vec![row(&"*", "deny", "default", "the sandbox is offline".into())];
    }
    let policy = &plan.filter;
    let also = policy.also.iter().flat_map(|also| &also.allow);
    let of_policy = policy
        .deny
        .iter()
        .map(|rule| (rule, "deny"))
        .chain(policy.allow.iter().chain(also).map(|rule| (rule, "allow")));
    let mut rows = Vec::from_iter(of_policy.map(|(rule, verdict)| {
        row(&rule.pattern, verdict, "policy", format!("the policy {}", rule.policy))
    }));
    let closing = policy.closed_by.iter();
    rows.extend(
        closing
            .map(|name| row(&"*", "deny", "policy", format!("the default of the policy {name}"))),
    );
    let holds =
        |subject: &Subject| plan.may_go_beyond_policy() || matches!(subject, Subject::Token(_));
    rows.extend(answers.iter().rev().filter(|(_, answer)| holds(&answer.subject)).map(
        |(scope, answer)| Row {
            scope: Some(*scope),
            ..row(
                &answer.subject,
                if answer.allows { "allow" } else { "deny" },
                "answer",
                format!("your answer, {}", for_whom(*scope)),
            )
        },
    ));
    rows.extend(
        plan.git_scope
            .iter()
            .map(|own| row(own, "allow", "gitScope", format!("--git-scope, for {TOKEN}"))),
    );
    if plan.may_go_beyond_policy() {
        rows.extend(
            plan.access
                .known
                .iter()
                .map(|known| row(&known.pattern, "allow", "known", known.reason.clone())),
        );
        let mode = format!("--internet {}", plan.settings.internet);
        rows.extend(
            (!plan.asks())
                .then(|| row(&"(local networks)", "ask", "default", "no rule names them".into())),
        );
        rows.push(row(&"*", if plan.asks() { "ask" } else { "allow" }, "default", mode));
    }
    rows
}
