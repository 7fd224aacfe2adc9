//! Boot assets, from a real registry through the real oras. Keyless signatures need Sigstore's
//! services, so a script gives cosign's verdicts.

use super::Engine;
use crate::cli::verify::with_signed_image;
use crate::support::{Started, asset};

const KERNEL: &str = if cfg!(target_arch = "aarch64") { "Image" } else { "bzImage" };
const BUNDLE: &str = "ghcr.io/nofireai/hull-assets:now";

fn with_cosign(kind: &str) -> Engine {
    let mut engine = Engine::new(kind);
    engine.agent("box", "kind: shell\ngenericBoot: true\n");
    engine.script("../bin/cosign", r#"#!/bin/sh
        echo cosign "$@" >> "$ROOTLESSKIT_STATE_DIR/calls"
        case $1 in
        triangulate) case $2 in *box*) echo "sha256-$(printf %064d 1).sig" ;; *) oras resolve "$2" ;; esac ;;
        *) ! test -e ~/forged ;;
        esac"#);
    engine.world.set("BRIG_VERIFY_REGISTRY", "registry.test/");
    engine
}

/// In the test's own network, the name is its own registry's.
fn with_bundle(kind: &str) -> (Engine, Started) {
    let mut engine = with_cosign(kind);
    engine.link(asset("oras/bin/oras"), "../bin/oras");
    engine.hosts("127.0.0.1 ghcr.io");
    let registry = engine.registry(443, engine.certificates("DNS:ghcr.io"));
    let ca = engine.path("ca.crt").display().to_string();
    engine.world.set("SSL_CERT_FILE", &ca);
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
        boot(&engine, "BRIG_VERIFY=require").ok();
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
        boot(&engine, &format!("BRIG_BOOT_ASSETS={directory}")).fails(0, "is not the file in");
        boot(&engine, &format!("BRIG_BOOT_ASSETS={directory} BRIG_VERIFY=require"))
            .fails(5, "is not the file in");
        boot(&engine, "BRIG_BOOT_ASSETS=demo").fails(1, "is missing");
        publish(&engine, "second");
        boot(&engine, "").ok();
        assert_eq!(engine.read(format!("{directory}/{KERNEL}")), "second\n");
    });
}

#[test]
fn the_runtime_bundle_is_checked_along_its_chain() {
    let mut engine = with_cosign("nerdctl");
    engine.world.set("BRIG_BOOT_ASSETS", "bundle");
    let sums = format!("cd bundle; sha256sum {KERNEL} container-initrd > SHA256SUMS");
    engine
        .shell(&format!(
            "mkdir bundle; echo x | tee bundle/{KERNEL} > bundle/container-initrd; {sums}"
        ))
        .ok();
    boot(&engine, "").fails(0, "its signature is missing");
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
