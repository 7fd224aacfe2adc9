//! On a first run, fetches the kernel while the image is pulled.

use std::cell::OnceCell;
use std::thread;

use brig_base::progress::{Progress, Silent};
use brig_base::{Context, Notice, ResultExt};

/// Runs `pull`, and fetches the kernel alongside it. The fetch begins only if `pull` announces a download, so
/// that a refused image still fails quickly. If the fetch fails, the boot tries again and reports why.
pub fn beside<T>(
    context: &Context,
    progress: &dyn Progress,
    pull: impl FnOnce(&dyn Progress) -> T,
) -> T {
    thread::scope(|scope| {
        let fetching = OnceCell::new();
        let begin = || {
            fetching.get_or_init(|| {
                scope.spawn(|| super::obtain(context, &Silent).or_log("fetch the kernel early"))
            });
        };
        let pulled = pull(&Watched { progress, on_announce: &begin });
        if fetching.get().is_some_and(|thread| !thread.is_finished()) {
            progress.stage("fetching the guest kernel");
        }
        pulled
    })
}

struct Watched<'a> {
    progress: &'a dyn Progress,
    on_announce: &'a dyn Fn(),
}

impl Progress for Watched<'_> {
    fn stage(&self, text: &str) {
        self.progress.stage(text);
    }

    fn announce(&self, text: &str) {
        (self.on_announce)();
        self.progress.announce(text);
    }

    fn remark(&self, notice: Notice) {
        self.progress.remark(notice);
    }

    fn detail(&self, text: &str) {
        self.progress.detail(text);
    }

    fn is_cancelled(&self) -> bool {
        self.progress.is_cancelled()
    }

    fn confirm(&self, question: &str) -> Option<bool> {
        self.progress.confirm(question)
    }
}
