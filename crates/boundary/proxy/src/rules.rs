//! A credential's `allow` list.

use std::fmt;

use brig_base::glob;
use serde::{Deserialize, Serialize};

use crate::target::RequestTarget;

/// One entry of an `allow` list: the methods and paths of requests that may carry the credential.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rule {
    /// The methods, in upper case. An empty list stands for every method.
    pub methods: Vec<String>,
    /// A glob for the path. One that ends in `/**` also matches the path before that.
    pub path: String,
}

impl Rule {
    fn covers(&self, RequestTarget { method, path }: &RequestTarget) -> bool {
        let patterns = [&*self.path].into_iter().chain(self.path.strip_suffix("/**"));
        (self.methods.is_empty() || self.methods.contains(method))
            && patterns.into_iter().any(|pattern| glob::matches(pattern, path))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.methods.join("|"), self.path).trim_start())
    }
}

/// Checks a request against the rules of the credential `name`. The error lists the rules, and says why the request is
/// outside them.
pub fn check(
    name: &str,
    rules: &[Rule],
    target: &Result<RequestTarget, &str>,
) -> Result<(), String> {
    let why = match target {
        Ok(target) if rules.iter().any(|rule| rule.covers(target)) => return Ok(()),
        Ok(_) => "this is none of them",
        Err(why) => why,
    };
    let rules = Vec::from_iter(rules.iter().map(Rule::to_string)).join(", ");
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
