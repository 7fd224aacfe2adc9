//! Boot assets, from a real registry through the real oras. Keyless signatures need Sigstore's
//! services, so a script gives cosign's verdicts.

use super::{Engine, IMAGE};
use crate::cli::verify::with_signed_image;
use crate::support::{Started, asset};

const KERNEL: &str = if cfg!(target_arch = "aarch64") { "Image" } else { "bzImage" };
const BUNDLE: &str = "ghcr.io/nofireai/hull-assets:now";

/// In the test's own network, both names are its own registry's.
fn with_cosign(kind: &str) -> (Engine, Started) {
    let mut engine = Engine::new(kind);
    engine.agent("box", "kind: shell\ngenericBoot: true\n");
    // As cosign 4, which has no `triangulate`.
    engine.script(
        "../bin/cosign",
        r#"#!/bin/sh
        echo cosign "$@" >> "$ROOTLESSKIT_STATE_DIR/calls"
        case $1 in verify | verify-blob) ! test -e ~/forged ;; *) exit 1 ;; esac"#,
    );
    engine.world.set("BRIG_VERIFY_REGISTRY", "registry.test/");
    engine.hosts("127.0.0.1 ghcr.io registry.test");
    let registry = engine.registry(443, engine.certificates("DNS:ghcr.io,DNS:registry.test"));
    let ca = engine.path("ca.crt").display().to_string();
    engine.world.set("SSL_CERT_FILE", &ca);
    engine.small_image("box");
    engine.push("box", IMAGE, "");
    (engine, registry)
}

fn with_bundle(kind: &str) -> (Engine, Started) {
    let (mut engine, registry) = with_cosign(kind);
    engine.link(asset("oras/bin/oras"), "../bin/oras");
    engine.world.set("BRIG_BOOT_ASSETS_REF", BUNDLE);
    publish(&engine, "first");
    (engine, registry)
}

fn publish(engine: &Engine, content: &str) {
    engine.shell(&format!("echo {content} | tee {KERNEL} > container-initrd; oras push {BUNDLE} {KERNEL}:application/octet-stream container-initrd")).ok();
}

fn boot(engine: &Engine, settings: &str) -> crate::support::Ran {
    engine.brig("stop box").ok();
    engine.run(&format!("{settings} brig run box -d"))
}

#[test]
fn the_boot_bundle_is_fetched_checked_and_renewed() {
    super::on_both(|kind| {
        let directory =
            if kind == "hull" { ".hull/store/assets" } else { ".local/share/brig/assets" };
        let (engine, _registry) = with_bundle(kind);
        engine.write("forged", "");
        boot(&engine, "BRIG_VERIFY_REGISTRY=other/").fails(5, "did not verify");
        engine.shell(&format!("rm forged; ! test -e {directory}")).ok();
        boot(&engine, "BRIG_VERIFY=require")
            .succeeds_with("registry.test/box:1 is verified at sha256:")
            .succeeds_with("pulling registry.test/box:1");
        let run = engine.calls(" run ");
        assert!(
            run.contains(&format!(
                "--annotation com.urunc.unikernel.bootKernel=~/{directory}/{KERNEL} "
            )),
            "{run}"
        );
        assert!(
            run.contains("registry.test/box@sha256:")
                && run.contains("cloud-hypervisor") == (kind == "nerdctl"),
            "{run}"
        );

        engine.write(format!("{directory}/{KERNEL}"), "changed");
        boot(&engine, "").fails(5, "is not the file in");
        boot(&engine, &format!("BRIG_BOOT_ASSETS={directory}")).succeeds_with("is not the file in");
        boot(&engine, &format!("BRIG_BOOT_ASSETS={directory} BRIG_VERIFY=require"))
            .fails(5, "is not the file in");
        boot(&engine, "BRIG_BOOT_ASSETS=demo").fails(1, "is missing");
        publish(&engine, "second");
        assert!(
            !boot(&engine, "")
                .succeeds_with("pulling ghcr.io/")
                .stderr
                .contains("pulling registry")
        );
        assert_eq!(engine.read(format!("{directory}/{KERNEL}")), "second\n");
    });
}

#[test]
fn the_runtime_bundle_is_checked_along_its_chain() {
    let (mut engine, _registry) = with_cosign("nerdctl");
    engine.world.set("BRIG_BOOT_ASSETS", "bundle");
    let sums = format!("cd bundle; sha256sum {KERNEL} container-initrd > SHA256SUMS");
    engine
        .shell(&format!(
            "mkdir bundle; echo x | tee bundle/{KERNEL} > bundle/container-initrd; {sums}"
        ))
        .ok();
    boot(&engine, "").succeeds_with("its signature is missing");
    boot(&engine, "BRIG_VERIFY=require").fails(5, "its signature is missing");
    engine
        .shell("cd bundle; sha256sum SHA256SUMS > checksums.txt; touch checksums.txt.{pem,sig}")
        .ok();
    boot(&engine, "BRIG_VERIFY=require BRIG_VERIFY_RUNTIME_IDENTITY=^fork$").ok();
    assert!(engine.calls("verify-blob").contains("--certificate-identity-regexp ^fork$ "));
    engine.write("forged", "");
    boot(&engine, "BRIG_VERIFY_REGISTRY=other/").fails(5, "verify-blob");
    engine.shell("rm forged; echo y > bundle/container-initrd").ok();
    boot(&engine, "").fails(5, "SHA256SUMS lists");
    engine.shell(&sums).ok();
    boot(&engine, "").fails(5, "checksums.txt lists");
    boot(&engine, "BRIG_VERIFY=off").ok();
}

#[test]
fn an_older_hull_is_given_no_comma_and_is_known_to_boot_the_tag() {
    let (mut engine, _registry) = with_bundle("hull");
    engine.agent("box", "kind: shell\ngenericBoot: true\nforward: [LIST]\n");
    engine.write("../engine/old", "");
    engine.brig("-q run box -d").succeeds_with("hull 0.1.0-rc9 boots the tag registry.test/box:1");
    assert!(engine.calls(" run ").ends_with(" registry.test/box:1\n"));

    engine.world.set("LIST", "a,HOME");
    assert_eq!(engine.inside("box", "echo $LIST").ok(), "a,HOME\n");
    engine.run("BRIG_ENV_ARGV=1 brig sh box true").fails(1, "may split the variable LIST");
    engine.shell("cp -r .hull/store/assets a,b").ok();
    boot(&engine, "BRIG_BOOT_ASSETS=a,b").fails(1, "at its comma");
}

/// With the real cosign.
#[test]
fn the_verified_digest_is_the_one_that_boots() {
    let mut engine = Engine::new("nerdctl");
    let _registry = with_signed_image(&engine);
    engine.world.set("BRIG_VERIFY_KEY", "team.pub");
    boot(&engine, "BRIG_IMAGE=localhost:5000/unsigned").fails(5, "did not verify");
    boot(&engine, "BRIG_IMAGE=localhost:5000/nosuch").fails(5, "is not known");
    boot(&engine, "BRIG_IMAGE=localhost:5000/signed").ok();
    let digest = engine
        .run("skopeo inspect --tls-verify=false -f {{.Digest}} docker://localhost:5000/signed")
        .ok();
    assert!(engine.calls(" run ").contains(&format!(" localhost:5000/signed@{} ", digest.trim())));
    engine.write("../engine/local-image", format!("localhost:5000/signed@sha256:{:064}", 0));
    boot(&engine, "BRIG_IMAGE=localhost:5000/signed").fails(5, "the verified one is");
}
