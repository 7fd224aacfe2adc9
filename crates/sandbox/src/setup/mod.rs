//! A target's set-up: each step runs once, and leaves a layer that new roots start from.
//!
//! No agent has run in a step's sandbox, and its layer is never written again, so any project whose
//! step has the same key can use it.

mod cache;
mod inputs;
mod step;

use std::fs::File;
use std::path::PathBuf;

use brig_base::Format;
use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files, json};
use brig_config::brigfile::Step;
use brig_plan::Plan;
use brig_runtime::Runtime;
use brig_runtime::layers::{Layers, Stack};
use brig_state::answers::Answers;
use brig_state::record;
pub use cache::prune;
use serde::{Deserialize, Serialize};

use self::inputs::Project;
use self::step::StepSandbox;
use crate::network;

/// The file in a sandbox's directory that lists the steps by which its root was set up.
pub(crate) const FILE: &str = "setup.json";
const FORMAT: Format = Format { version: 1, advice: "delete that file" };
const KEY_LENGTH: usize = 32;

#[derive(Serialize, Deserialize)]
struct Applied {
    /// For each step, a digest of its command and its inputs.
    steps: Vec<Digest>,
}

/// A set-up whose steps are all in the cache, and stay there while this is held.
pub(crate) struct Setup<'a> {
    layers: &'a dyn Layers,
    stack: Stack,
    inputs: Vec<Digest>,
    _hold: File,
}

impl<'a> Setup<'a> {
    /// Runs the steps that are not in the cache yet. Returns `None` for a plan that has no steps.
    #[tracing::instrument(name = "setup", level = "debug", skip_all)]
    pub fn obtain(
        context: &Context,
        runtime: &'a dyn Runtime,
        plan: &Plan,
        progress: &dyn Progress,
    ) -> Result<Option<Setup<'a>>> {
        let steps = plan.setup();
        if steps.is_empty() {
            return Ok(None);
        }
        let layers = runtime.layers().ok_or_else(|| runtime.cannot("cache a set-up"))?;
        let project = Project::of(context, plan)?;
        let inputs: Vec<_> =
            steps.iter().map(|step| project.read(&step.inputs, None)).collect::<Result<_>>()?;
        let _hold = cache::hold(context, progress)?;
        let mut stack = Stack { base: layers.base(plan, progress)?, layers: Vec::new() };
        let template = step::template(plan);
        let env = step::environment(plan);
        let mut key = stack.base.id.clone();
        let mut directory = cache::directory(context);
        for (index, (step, read)) in steps.iter().zip(&inputs).enumerate() {
            let whole = step::key(&key, &template, &env, step, read);
            // A step that was refused a host may have left something out, so its result lasts only while that may be so.
            let partial = || -> Result<Digest> {
                Ok(Digest::of(json::compact(&(
                    &whole,
                    Answers::of_record(context, &plan.record).load()?,
                ))))
            };
            let place = |key: &Digest| directory.join(&key.hex()[..KEY_LENGTH]);
            let cached = || -> Result<Option<Digest>> {
                let keys = [whole.clone(), partial()?];
                Ok(keys.into_iter().find(|key| place(key).join(cache::DISK).exists()))
            };
            let title = format!("set-up step {} of {}", index + 1, steps.len());
            let name = format!("{}{}", cache::SANDBOX_PREFIX, &whole.hex()[..KEY_LENGTH]);
            let waiting =
                || progress.announce(&format!("waiting for another command to run {title}"));
            let _lock =
                cached()?.is_none().then(|| record::lock(context, &name, waiting)).transpose()?;
            key = loop {
                if let Some(key) = cached()? {
                    break key;
                }
                cache::sweep(context);
                cache::remove_sandbox(context, &name)?;
                let plan = Plan { sandbox: name.clone(), ..template.clone() };
                let mut sandbox = StepSandbox { context, runtime, plan, title: title.clone() };
                let mut build = || {
                    if project.read(&step.inputs, Some(&sandbox.make_directories()?))? != *read {
                        let text = format!("the inputs of {} have just changed", sandbox.title);
                        return Err(Failure::general(text).action("run this again"));
                    }
                    layers.create_root(&sandbox.plan, &stack)?;
                    let ran = sandbox.run(step, &env, progress);
                    let refused = network::open_questions(context, &name);
                    if sandbox.is_allowed_more(&refused, progress)? {
                        return Ok(());
                    }
                    ran?;
                    let is_whole = refused.is_empty() && !sandbox.was_denied()?;
                    let directory = place(&if is_whole { whole.clone() } else { partial()? });
                    files::remove_tree(&directory)
                        .or_cannot(format_args!("remove {}", directory.display()))?;
                    files::make_private_directory(&directory)?;
                    layers.commit(&name, &directory.join(cache::DISK))
                };
                let built = build();
                cache::remove_sandbox(context, &name).or_log("remove a step's sandbox");
                built?;
            };
            directory = place(&key);
            stack.layers.push(directory.join(cache::DISK));
        }
        Ok(Some(Setup { layers, stack, inputs, _hold }))
    }

    /// Gives the plan's sandbox, which has no root yet, a root that starts from this set-up.
    pub fn apply(self, context: &Context, plan: &Plan) -> Result<()> {
        let steps = plan
            .setup()
            .iter()
            .zip(&self.inputs)
            .map(|(step, inputs)| digest(step, inputs))
            .collect();
        FORMAT.write(&applied_path(context, plan), &Applied { steps })?;
        self.layers.create_root(plan, &self.stack)
    }
}

fn digest(step: &Step, inputs: &Digest) -> Digest {
    Digest::of(format!("{inputs}{}", step.run))
}

fn applied_path(context: &Context, plan: &Plan) -> PathBuf {
    record::directory(context, &plan.sandbox).join(FILE)
}

/// Warns if the set-up or its inputs have changed since the root was made. It is no failure, since an agent
/// that adds a dependency changes the lock file, and has installed the dependency too.
pub(crate) fn warn_if_outdated(context: &Context, plan: &Plan) {
    let Some(target) = plan.target.as_ref().filter(|target| !target.setup.is_empty()) else {
        return;
    };
    let applied = FORMAT.read::<Applied>(&applied_path(context, plan));
    let applied = applied.or_log("read what the sandbox was set up from").flatten();
    let applied = applied.map(|applied| applied.steps).unwrap_or_default();
    let project = Project::of(context, plan);
    let now =
        |step: &Step| Some(digest(step, &project.as_ref().ok()?.read(&step.inputs, None).ok()?));
    if let Some(index) =
        (0..target.setup.len()).find(|at| now(&target.setup[*at]).as_ref() != applied.get(*at))
    {
        let text = match applied.is_empty() {
            true => "the set-up has not run in this sandbox".into(),
            false => format!(
                "set-up step {} or its inputs have changed since it ran in this sandbox",
                index + 1
            ),
        };
        let session =
            String::from_iter(target.session.iter().map(|name| format!(" --session {name}")));
        let action = format!(
            "`brig run --target {}{session} --recreate` runs it, for a new root",
            target.name
        );
        context.warn(Notice::new(text).action(action));
    }
}
