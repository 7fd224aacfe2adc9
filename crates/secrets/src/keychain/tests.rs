//! Against a stand-in for `security`, which keeps its items beside the link that it is run by.

use super::*;

struct Fixture {
    scratch: tempfile::TempDir,
    keychain: Keychain,
}

impl Fixture {
    fn new() -> Fixture {
        let scratch = tempfile::tempdir().unwrap();
        let program = scratch.path().join("security");
        std::os::unix::fs::symlink(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stand-ins/security.py"),
            &program,
        )
        .unwrap();
        Fixture { scratch, keychain: Keychain { program } }
    }

    fn plant(&self, service: &str, account: &str, password: &str) {
        self.keychain
            .run(&["add-generic-password", "-s", service, "-a", account, "-U", "-w", password], "")
            .unwrap();
    }

    fn fault(&self, name: &str) {
        std::fs::write(self.scratch.path().join("fault"), name).unwrap();
    }

    fn value(&self, name: &str) -> Vec<u8> {
        self.keychain.read(name).unwrap().unwrap().value.expose().to_vec()
    }
}

fn item(value: &[u8]) -> Item {
    Item { value: Secret::new(value), provenance: Provenance::default() }
}

#[test]
fn the_largest_value_is_kept_and_neither_it_nor_its_key_is_an_argument() {
    let fixture = Fixture::new();
    let keychain = &fixture.keychain;
    let value: Vec<u8> =
        b"marked\0\xff".iter().copied().cycle().take(crate::value::MAX_SIZE).collect();
    let provenance = Provenance::new("env:A", None);
    keychain.write("big", &Item { provenance: provenance.clone(), ..item(&value) }).unwrap();
    fixture.plant("another service", "other", "theirs");
    assert_eq!(fixture.value("big"), value);
    let [listed] = &keychain.list().unwrap()[..] else { panic!("one secret is ours") };
    assert!(listed.name == "big" && listed.modified.is_some() && listed.provenance == provenance);
    assert_eq!(keychain.password_of("another service").unwrap().unwrap().expose(), b"theirs");

    keychain.write("big", &item(b"new")).unwrap();
    assert_eq!(keychain.read("big").unwrap().unwrap().provenance, Provenance::default());
    let arguments = std::fs::read_to_string(fixture.scratch.path().join("arguments")).unwrap();
    assert!(["marked", "bWFya2Vk", "brigsealed1"].iter().all(|part| !arguments.contains(part)));

    keychain.delete("big").unwrap();
    assert!(!keychain.has("big").unwrap() && keychain.password("big.sealed").unwrap().is_none());
}

#[test]
fn both_of_the_originals_layouts_open() {
    let fixture = Fixture::new();
    // Sealed by Node's crypto module, from the layout's description.
    fixture.plant(SERVICE, "token", "brigsealed1:BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=");
    fixture.plant(
        SERVICE,
        "token.sealed",
        "QlJJR1NFQUwJCQkJCQkJCQkJCQlU4OX425ThBMwRrk+Oj9G6KDJci58jAYRKsW6t3vFC/Q==",
    );
    assert_eq!(fixture.value("token"), b"sealed elsewhere");

    fixture.plant(SERVICE, "old", "b2xk");
    assert_eq!(fixture.value("old"), b"old");
    fixture.keychain.write("old", &item(b"new")).unwrap();
    assert!(fixture.keychain.password("old").unwrap().unwrap().starts_with("brigsealed1:"));
    assert_eq!(fixture.value("old"), b"new");
}

#[test]
fn a_missing_or_foreign_half_is_damage_that_an_update_mends() {
    let fixture = Fixture::new();
    let keychain = &fixture.keychain;
    keychain.write("one", &item(b"1")).unwrap();
    // The same halves under another name.
    fixture.plant(SERVICE, "two", keychain.password("one").unwrap().unwrap().trim());
    assert!(
        keychain.read("two").unwrap_err().to_string().contains("damaged: its sealed half is gone")
    );
    fixture.plant(SERVICE, "two.sealed", keychain.password("one.sealed").unwrap().unwrap().trim());
    assert!(keychain.read("two").unwrap_err().to_string().contains("does not open"));
    keychain.write("two", &item(b"2")).unwrap();
    assert_eq!(fixture.value("two"), b"2");
}

#[test]
fn a_failed_write_leaves_the_old_value_or_nothing() {
    let fixture = Fixture::new();
    fixture.keychain.write("kept", &item(b"old")).unwrap();
    fixture.fault("locked");
    assert!(
        fixture
            .keychain
            .write("kept", &item(b"new"))
            .unwrap_err()
            .to_string()
            .contains("unlock-keychain")
    );
    fixture.fault("truncate");
    assert!(fixture.keychain.write("fresh", &item(b"new")).is_err());
    assert_eq!(fixture.value("kept"), b"old");
    assert_eq!(fixture.keychain.list().unwrap().len(), 1);
}
