//! A Brigfile that loads has profiles that name nothing on the host. A zero byte parts it from the
//! text of the one file that it may name.
#![no_main]

use brig_config::brigfile::{Brigfile, Documents, NAME};
use brig_config::profile::ValueRef;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (first, named) = text.split_once('\0').unwrap_or((text, ""));
    let documents = Documents::from([(NAME.into(), first.into()), ("f".into(), named.into())]);
    let Ok(file) = Brigfile::from_documents("/p/Brigfile".as_ref(), &documents) else { return };
    assert_eq!(
        Brigfile::from_documents(&file.path, &file.documents).unwrap().targets,
        file.targets
    );
    for target in file.targets.values() {
        let profile = target.anchored(file.project()).session_profile();
        let mut links = profile.env.iter().flat_map(|binding| binding.chain());
        let forwards = links.any(|link| matches!(link, ValueRef::Env(_)));
        let is_own = profile.is_from_repository() && profile.extends.is_none();
        assert!(profile.runtime_bin.is_none());
        assert!(!is_own || !forwards && profile.login.is_none() && profile.config_files.is_empty());
    }
});
