//! What a new project session tells its user.

use std::collections::BTreeSet;

use brig_base::Notice;
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;
use brig_screen::input::DETACH_KEYS;

pub fn summary(plan: &Plan, capabilities: &Capabilities) -> Option<Notice> {
    let (root, reference) = (plan.record.project_root.as_ref()?, plan.record.reference());
    let mut notice = Notice::new(format!("{reference} is a new session for {}", root.display()));
    let place = plan
        .project
        .as_ref()
        .filter(|_| !plan.same_path)
        .map_or("the same path", |project| &project.guest);
    notice = notice.note(format!("it has that project, at {place}"));
    let toolchains: BTreeSet<_> = plan
        .host_tools
        .iter()
        .flat_map(|tools| &tools.shares)
        .map(|share| &*share.toolchain)
        .collect();
    let tools: Vec<_> = plan.has_host_usr.then_some("/usr").into_iter().chain(toolchains).collect();
    if !tools.is_empty() {
        notice = notice
            .note(format!("it uses this machine's {}, and cannot change them", tools.join(", ")));
    }
    if plan.host_config.is_some() {
        notice = notice.note(format!(
            "it gets copies of your settings for {} and git, less logins",
            plan.profile.name
        ));
    }
    if plan.proxy_secrets {
        notice =
            notice.note("it gets placeholders for your credentials, which stay on this machine");
    }
    if let Some(signer) = &plan.sign {
        notice = notice.note(format!("this machine signs its commits, as {}", signer.email));
    }
    if capabilities.additions {
        notice = notice
            .note(format!("the agent goes on if this terminal closes; {DETACH_KEYS} detaches"));
    } else {
        notice = notice.note(format!(
            "{} has no --same-path, --host-tools or --host-config, so it starts without them",
            capabilities.subject
        ));
    }
    Some(notice.action(format!("`brig plan {reference}` lists all that it shares")))
}
