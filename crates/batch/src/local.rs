//! Runs a batch's tasks on this machine, a few at a time.

use std::fs;
use std::sync::Mutex;
use std::thread;

use brig_base::sync::locked;
use brig_base::{Context, Result, ResultExt};
use brig_plan::Plan;
use brig_sandbox::Origin;

use crate::state::{Batch, Entry};
use crate::status::Observer;
use crate::task::TaskRun;

/// What QEMU and brig's own processes take beside a guest's memory, in MB.
pub(crate) const OVERHEAD: u32 = 256;

/// How many tasks to run at once by default: as many sandboxes as the free memory holds, if each uses all of its own.
pub fn default_jobs(plan: &Plan) -> Result<usize> {
    let available = fs::read_to_string("/proc/meminfo").or_cannot("tell how much memory is free");
    let available = available.map_err(|failure| failure.action("give --jobs"))?;
    // Inside a container, this file has the container's limit on memory.
    let limit = fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    Ok(fitting(&available, &limit, plan.settings.mem))
}

fn fitting(meminfo: &str, limit: &str, mem: u32) -> usize {
    let available = meminfo.lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<u64>().ok()
    });
    let bytes = (available.unwrap_or(0) << 10).min(limit.trim().parse().unwrap_or(u64::MAX));
    ((bytes >> 20) / (u64::from(mem) + u64::from(OVERHEAD))).max(1) as usize
}

/// Runs the tasks of `entries`, up to `jobs` at a time, until all have ended or the batch is stopped.
pub(crate) fn run(
    context: &Context,
    batch: &Batch,
    entries: Vec<&Entry>,
    jobs: usize,
    observer: Observer<'_>,
) -> Result<()> {
    let origin = &Origin::new(context, batch.origin()?)?;
    let mut begun = Vec::new();
    let mut waiting = Vec::new();
    for entry in entries {
        if batch.row(context, entry, false)?.state.is_active() { &mut begun } else { &mut waiting }
            .push(entry);
    }
    // Tasks that outlived an earlier `batch run` come first, since they hold memory already.
    let threads = jobs.min(begun.len() + waiting.len());
    let queue = Mutex::new(begun.into_iter().chain(waiting));
    let next = || locked(&queue).next().filter(|_| !batch.is_stopped());
    let work = || {
        while let Some(entry) = next() {
            // The error is ignored here, since the task's row reports it.
            let _ = TaskRun { context, batch, origin, entry, observer }.run();
        }
    };
    thread::scope(|scope| {
        (0..threads).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, work).map(drop))
    })
    .or_cannot("run so many tasks at once")
}

#[cfg(test)]
mod tests {
    #[test]
    fn as_many_run_as_fit_in_the_free_memory_and_at_least_one() {
        let meminfo = "MemTotal: 33000000 kB\nMemAvailable:   16000000 kB\n";
        let fitting = |limit, mem| super::fitting(meminfo, limit, mem);
        assert_eq!(
            [
                fitting("", 4096),
                fitting("max\n", 1024),
                fitting("4294967296\n", 1024),
                fitting("", 65536)
            ],
            [3, 12, 3, 1]
        );
    }
}
