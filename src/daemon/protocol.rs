//! brigd's requests and their answers. docs/brigd.md describes them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

use brig_base::json::{self, is_default};
use brig_base::{Context, Failure, Result};
use brig_config::profile::Catalog;
use brig_plan::session::Session;
use brig_runtime::State;
use brig_sandbox::{RuntimeSelection, Sandbox};
use brig_state::record::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::console::Spinner;
use crate::verbs::version::Build;

const VERSION: u64 = 1;

/// One line from a client. Unknown fields are ignored, so that a newer client can add some.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    v: Option<u64>,
    op: String,
    agent: Option<String>,
    name: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Response {
    v: u64,
    #[serde(skip_serializing_if = "is_default")]
    id: Value,
    ok: bool,
    code: u8,
    #[serde(skip_serializing_if = "is_default")]
    error: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sessions: Vec<Listed>,
    #[serde(flatten)]
    build: serde_json::Map<String, Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    agent: String,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    sandbox: String,
    workspace: PathBuf,
    running: bool,
    #[serde(skip_serializing_if = "is_default")]
    running_error: Option<String>,
}

impl Response {
    fn success() -> Response {
        Response { v: VERSION, ok: true, ..Response::default() }
    }

    /// The response to a request that has failed. Its `code` is the exit code that `brig` would have.
    pub fn refusal(failure: Failure) -> Response {
        Response {
            ok: false,
            code: failure.kind as u8,
            error: Some(failure.to_string()),
            ..Response::success()
        }
    }

    /// The response as it is sent: one line of JSON.
    pub fn line(&self) -> String {
        json::compact(self) + "\n"
    }
}

/// The sandboxes that this process was asked to ensure, and not since to stop.
#[derive(Default)]
pub struct Inventory(Mutex<BTreeMap<String, Record>>);

impl Inventory {
    /// Carries out the request on `line`, and returns its response with any warnings.
    pub fn answer(&self, line: &[u8]) -> Response {
        let malformed =
            |error: serde_json::Error| Failure::usage(format!("the request is malformed: {error}"));
        let object = serde_json::from_slice(line).map(Value::Object).map_err(malformed);
        let id = object.as_ref().map_or(Value::Null, |object| object["id"].clone());
        let (warn, warnings) = mpsc::channel();
        let done = object.and_then(|object| {
            let request = serde_json::from_value(object).map_err(malformed)?;
            self.perform(
                &brig_state::process_context(Box::new(move |notice| {
                    // The receiver is gone only once the request has been answered.
                    drop(warn.send(notice.to_string()))
                }))?,
                &request,
            )
        });
        let mut response = Response { id, ..done.unwrap_or_else(Response::refusal) };
        for warning in warnings.try_iter() {
            response.warnings.extend((!response.warnings.contains(&warning)).then_some(warning));
        }
        response
    }

    fn perform(&self, context: &Context, request: &Request) -> Result<Response> {
        if let Some(other) = request.v.filter(|version| *version != VERSION) {
            return Err(Failure::usage(format!(
                "this brigd speaks version {VERSION}, not {other}"
            )));
        }
        let session = || {
            let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
            let agent = given(&request.agent)
                .ok_or_else(|| Failure::usage(format!("{} needs an agent", request.op)))?;
            Session::find(context, &Catalog::load(context), &agent, given(&request.name).as_deref())
        };
        let mut response = Response::success();
        match &*request.op {
            "ensure" => {
                let record = brig_sandbox::start(
                    context,
                    &session()?,
                    &Default::default(),
                    &Spinner,
                    &|_, _| {},
                )?
                .plan
                .record;
                response.sessions.push(listed(context, &record));
                self.records().insert(record.sandbox.clone(), record);
            }
            "stop" => {
                let sandbox = Sandbox::open(context, session()?, &Default::default())?;
                sandbox.stop(&Spinner)?;
                self.records().remove(sandbox.name());
            }
            "status" => {
                let records = self.records().clone();
                response.sessions.extend(records.values().map(|record| listed(context, record)));
            }
            "version" => {
                let Ok(Value::Object(build)) = serde_json::to_value(Build::current()) else {
                    return Ok(response);
                };
                let is_shown = |(key, _): &(String, Value)| {
                    ["version", "commit", "commitTime", "modified"].contains(&&**key)
                };
                response.build.extend(build.into_iter().filter(is_shown));
            }
            other => {
                return Err(Failure::usage(format!(
                    "{other:?} is not one of ensure, stop, status, version"
                )));
            }
        }
        Ok(response)
    }

    fn records(&self) -> MutexGuard<'_, BTreeMap<String, Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn listed(context: &Context, record: &Record) -> Listed {
    let agent = Catalog::load_quietly(context).find(&record.agent).ok();
    let state =
        RuntimeSelection::make(context, agent.as_ref().map(|agent| &agent.profile), Some(record))
            .and_then(|selection| selection.runtime()?.state(&record.sandbox));
    Listed {
        agent: record.agent.clone(),
        name: record.session.clone(),
        sandbox: record.sandbox.clone(),
        workspace: record.home.clone(),
        running: state == Ok(State::Running),
        running_error: state.err().map(|failure| failure.to_string()),
    }
}
