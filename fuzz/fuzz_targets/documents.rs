//! A profile or policy that loads means the same once brig has printed it. A batch has plain names.
#![no_main]

use brig_base::json;
use brig_config::batch::BatchFile;
use brig_config::document::{Document, Named};
use brig_config::policy::{self, Policy, Rule};
use brig_config::profile::Profile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let document = Document::new(bytes.into());
    if let Ok(profile) = Profile::load(&document) {
        assert_eq!(Profile::load(&Document::new(json::indented(&profile).into())), Ok(profile));
        document.renamed("other");
    }
    for task in BatchFile::load(&document).into_iter().flat_map(|file| file.tasks) {
        assert_eq!(brig_config::reference::slug(&task.name), task.name);
    }
    brig_config::dependencies::Description::load(&document).ok();
    if let Ok(policy) = Policy::load(&document) {
        assert_eq!(Policy::load(&Document::new(json::indented(&policy).into())), Ok(policy));
        policy::with_allowed(&document, &Rule::for_target("example.com").unwrap());
    }
});
