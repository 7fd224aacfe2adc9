//! A credential's `allow` list.

use brig_base::glob;
use brig_protocol::account::Rule;

use crate::target::RequestTarget;

/// Whether a glob matches a path. One that ends in `/**` also matches the path before that.
pub fn covers_path(pattern: &str, path: &str) -> bool {
    [pattern].into_iter().chain(pattern.strip_suffix("/**")).any(|own| glob::matches(own, path))
}

fn covers(rule: &Rule, RequestTarget { method, path }: &RequestTarget) -> bool {
    (rule.methods.is_empty() || rule.methods.contains(method)) && covers_path(&rule.path, path)
}

fn describe(rule: &Rule) -> String {
    format!("{} {}", rule.methods.join("|"), rule.path).trim_start().into()
}

/// Checks a request against the rules of the credential `name`. The error lists the rules, and says why the request is
/// outside them.
pub fn check(
    name: &str,
    rules: &[Rule],
    target: &Result<RequestTarget, &str>,
) -> Result<(), String> {
    let why = match target {
        Ok(target) if rules.iter().any(|rule| covers(rule, target)) => return Ok(()),
        Ok(_) => "this is none of them",
        Err(why) => why,
    };
    let rules = Vec::from_iter(rules.iter().map(describe)).join(", ");
    Err(format!("the profile allows {name} only for {rules}, and {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_its_methods_and_paths_only() {
        let rules = [
            Rule { methods: vec!["GET".into()], path: "/repos/me/app/**".into() },
            Rule { methods: Vec::new(), path: "/items/*".into() },
        ];
        let passes = |line: &str| {
            let (method, path) = line.split_once(' ').unwrap();
            check("T", &rules, &Ok(RequestTarget { method: method.into(), path: path.into() }))
                .is_ok()
        };
        assert!(
            ["GET /repos/me/app", "GET /repos/me/app/a/b", "PUT /items/1"].into_iter().all(passes)
        );
        let others =
            ["PUT /repos/me/app/a", "get /repos/me/app", "GET /repos/me/apps", "GET /items/1/2"];
        assert!(!others.into_iter().any(passes));
    }
}
