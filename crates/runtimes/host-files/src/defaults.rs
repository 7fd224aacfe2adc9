//! brig's replacements for the files that programs need, and that cannot be taken from the host.

const AUTH: &str = "auth required pam_unix.so\n";
const ACCOUNT: &str = "account required pam_unix.so\n";
const PASSWORD: &str = "password required pam_unix.so\n";
const SESSION: &str = "session required pam_unix.so\n";
const UNIX: &str = "auth required pam_unix.so\naccount required pam_unix.so\n\
                    password required pam_unix.so\nsession required pam_unix.so\n";
const SU: &str = "auth sufficient pam_rootok.so\nauth required pam_unix.so\n\
                  account required pam_unix.so\nsession required pam_unix.so\n";
const OPENSSL: &str = include_str!("defaults/openssl.cnf");

pub const NSSWITCH: &str = "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n\
                            networks: files\nprotocols: files\nservices: files\nrpc: files\n";

/// The path, mode and content of each replacement. It is used only if the host has such a file and that was not
/// selected.
pub const FILES: [(&str, u32, &str); 20] = [
    ("/etc/login.defs", 0o644, include_str!("defaults/login.defs")),
    ("/etc/pam.d/common-account", 0o644, ACCOUNT),
    ("/etc/pam.d/common-auth", 0o644, AUTH),
    ("/etc/pam.d/common-password", 0o644, PASSWORD),
    ("/etc/pam.d/common-session", 0o644, SESSION),
    ("/etc/pam.d/common-session-noninteractive", 0o644, SESSION),
    ("/etc/pam.d/common-session-nonlogin", 0o644, SESSION),
    ("/etc/pam.d/password-auth", 0o644, UNIX),
    ("/etc/pam.d/postlogin", 0o644, "session optional pam_permit.so\n"),
    ("/etc/pam.d/runuser", 0o644, SU),
    ("/etc/pam.d/runuser-l", 0o644, SU),
    ("/etc/pam.d/su", 0o644, SU),
    ("/etc/pam.d/su-l", 0o644, SU),
    ("/etc/pam.d/sudo", 0o644, UNIX),
    ("/etc/pam.d/sudo-i", 0o644, UNIX),
    ("/etc/pam.d/system-auth", 0o644, UNIX),
    ("/etc/pam.d/system-login", 0o644, UNIX),
    ("/etc/pki/tls/openssl.cnf", 0o644, OPENSSL),
    ("/etc/ssl/openssl.cnf", 0o644, OPENSSL),
    ("/etc/sudoers", 0o440, include_str!("defaults/sudoers")),
];
