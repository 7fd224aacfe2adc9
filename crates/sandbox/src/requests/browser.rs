//! Opens a link in the user's browser.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt};
use brig_runtime::requests::Link;
use brig_unix::process::detach;

use super::Handler;

/// How long to wait for the opener to fail. A program that is still running after this long is taken to be
/// the browser itself.
const STARTING: Duration = Duration::from_secs(1);

/// Finds the program that opens links: the first usable entry of `$BROWSER`, or else `xdg-open` if there is a
/// display. Returns `None` if there is neither, as on a server.
pub(crate) fn find(context: &Context) -> Option<Command> {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| context.raw(name).is_some());
    let listed = context.var("BROWSER").unwrap_or_default();
    let mut candidates = listed.split(':').chain(has_display.then_some("xdg-open"));
    candidates.find_map(|entry| {
        // The whole entry is tried as a path before it is split, since a path with a space in it is seldom quoted.
        let words = context
            .which(entry)
            .map_or_else(|| shlex::split(entry), |_| Some(vec![entry.into()]))?;
        let mut command = Command::new(context.which(words.first()?)?);
        // `%s` marks the link's place, but the link is always passed as the last argument. An entry that has
        // `%s` inside another word is skipped.
        command.args(words[1..].iter().filter(|word| *word != "%s"));
        (!command.get_args().any(|word| word.to_string_lossy().contains("%s"))).then_some(command)
    })
}

impl Handler {
    /// Opens `link` in the host's browser. The user is asked first, unless it is one of the pages of `brig login`.
    pub(super) fn open(&self, link: &Link) -> Result<()> {
        let context = &self.context;
        let mut browser = find(context).ok_or_else(|| {
            Failure::general("the host has no browser: it has no display, and no $BROWSER")
        })?;
        if !self.pages.contains(&link.without_query()) {
            let user = self.user.as_ref();
            let user = user.ok_or_else(|| {
                Failure::general("no terminal is attached, so the user cannot be asked")
            })?;
            if !user.agrees_to_open(&self.reference, link) {
                return Err(Failure::general("the user did not agree"));
            }
        }
        self.listener.check_link(link)?;
        link.callback.map_or(Ok(()), |port| self.listener.open_callback(port))?;
        browser.arg(link.to_string()).current_dir("/");
        browser.env_clear().envs(context.variables()).env("PATH", context.safe_path());
        browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut started = detach(&mut browser).spawn().or_cannot("start the host's browser")?;
        let (ended, status) = mpsc::channel();
        thread::spawn(move || ended.send(started.wait()));
        match status.recv_timeout(STARTING) {
            Ok(Ok(status)) if !status.success() => {
                Err(Failure::general(format!("the host's browser failed ({status})")))
            }
            _ => Ok(()),
        }
    }
}
