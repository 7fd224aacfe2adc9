//! Limits on how much of the host one guest may hold. Past `open` or `listed`, a request fails with ENFILE.

pub struct Quota {
    /// How many directories may be watched for the host's edits.
    pub watches: usize,
    /// How many files and directories the guest may have open. Each takes a descriptor.
    pub open: usize,
    /// How many names may be kept for the open directories of layers, whose listings are held whole in memory.
    pub listed: usize,
    /// How many files of the host's installs may be held open. Past that, they are copied.
    pub held: usize,
    /// How many files may have a lease, which the server checks each minute. Past that, the guest asks for them itself.
    pub leased: usize,
}

impl Quota {
    /// The quota that fits this host's limits on inotify watches and open files.
    pub fn of_host() -> Quota {
        let limit =
            std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        // The other three quarters are left for the user's editor, and for other sandboxes.
        let watches = limit.trim().parse().unwrap_or(8192) / 4;
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        let held = files.unwrap_or(u64::MAX).min(1 << 20) as usize / 2;
        Quota { watches, open: 131_072, listed: 1_000_000, held, leased: 100_000 }
    }
}
