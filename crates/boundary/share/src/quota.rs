//! How much of the host one guest may hold. Past `open` or `listed`, it is answered ENFILE.

pub struct Quota {
    /// Directories that are watched for the host's edits.
    pub watches: usize,
    /// Files and directories, each of which takes a descriptor.
    pub open: usize,
    /// Names in the open directories of layers, which are kept whole.
    pub listed: usize,
    /// Files of the host's installs that are held open. Past that, they are copied.
    pub held: usize,
    /// Files that the server checks each minute. Past that, the guest asks for them itself.
    pub leased: usize,
}

impl Quota {
    pub fn of_host() -> Quota {
        let limit =
            std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        // The rest is for the user's editor, and other sandboxes.
        let watches = limit.trim().parse().unwrap_or(8192) / 4;
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        let held = files.unwrap_or(u64::MAX).min(1 << 20) as usize / 2;
        Quota { watches, open: 131_072, listed: 1_000_000, held, leased: 100_000 }
    }
}
