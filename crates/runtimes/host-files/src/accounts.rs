//! The system's users and groups, less people's accounts, passwords and full names.

/// Whether an id is outside the range that distributions give to people. The system's ids above that range are
/// `nobody` and those that Debian reserves.
fn is_system(id: u32) -> bool {
    id < 1000 || (64000..=65534).contains(&id)
}

/// The host's system accounts, as the guest gets them.
#[derive(Default)]
pub struct Accounts {
    /// Each user's name and id.
    pub users: Vec<(String, u32)>,
    pub groups: Vec<(String, u32)>,
    /// The text of the guest's `/etc/passwd`. The next two fields hold `/etc/group` and `/etc/shadow`.
    pub passwd: String,
    pub group: String,
    pub shadow: String,
}

impl Accounts {
    /// Picks the system accounts from the text of the host's `passwd` and `group` files. `own` is the uid of
    /// the person who runs brig, who is left out even if, as on an old system, it is a low one.
    pub fn of(passwd: &str, group: &str, own: u32) -> Accounts {
        let mut accounts = Accounts::default();
        let passwd = format!(
            "root:x:0:0::/root:/bin/bash\n{passwd}\nnobody:x:65534:65534::/nonexistent:/bin/false"
        );
        let mut people = Vec::new();
        for line in passwd.lines() {
            let [name, _, uid, gid, _, home, shell] = line.split(':').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let (Ok(uid), Ok(gid)) = (uid.parse(), gid.parse::<u32>()) else { continue };
            // A home in `/home` marks a person only together with a login shell, since Ubuntu's `syslog` has one too.
            let logs_in = !shell.ends_with("nologin") && !shell.ends_with("false");
            if !is_system(uid) || uid == own && uid != 0 || logs_in && home.starts_with("/home/") {
                people.push(name);
            } else if is_new(&accounts.users, name, uid) {
                accounts.passwd += &format!("{name}:x:{uid}:{gid}:{name}:{home}:{shell}\n");
                accounts.shadow += &format!("{name}:*:::::::\n");
                accounts.users.push((name.into(), uid));
            }
        }
        for line in format!("root:x:0:\n{group}\ntty:x:5:\nnogroup:x:65534:").lines() {
            let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else { continue };
            let Ok(gid) = gid.parse() else { continue };
            if is_system(gid) && !people.contains(&name) && is_new(&accounts.groups, name, gid) {
                let members: Vec<_> =
                    members.split(',').filter(|name| accounts.has_user(name)).collect();
                accounts.group += &format!("{name}:x:{gid}:{}\n", members.join(","));
                accounts.groups.push((name.into(), gid));
            }
        }
        accounts
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.users.iter().any(|user| user.0 == name)
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.groups.iter().any(|group| group.0 == name)
    }
}

/// Whether neither the name nor the id is known yet. A second name for one id is left out, since it is most
/// often a person's own root account.
fn is_new(known: &[(String, u32)], name: &str, id: u32) -> bool {
    known.iter().all(|known| known.0 != name && known.1 != id)
}
