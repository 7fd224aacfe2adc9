//! Signatures, made and checked by the real cosign.

use crate::support::images::{ask_registry, reply, serve_http};
use crate::support::{Started, World, asset};

const SIGN: &str = "COSIGN_PASSWORD= cosign sign -y --use-signing-config=false --tlog-upload=false";

/// `localhost:5000/signed` is signed with `team.pub`; `localhost:5000/unsigned` is not.
pub fn with_signed_image(world: &World) -> Started {
    world.link(asset("cosign/bin/cosign"), world.top.join("bin/cosign"));
    let registry = world.registry(5000, "");
    for name in ["signed", "unsigned"] {
        world.small_image(name);
        world.push(name, &format!("localhost:5000/{name}"), "");
    }
    world.shell(&format!(
        "for name in team other; do COSIGN_PASSWORD= cosign generate-key-pair --output-key-prefix $name; done
         {SIGN} --key team.key localhost:5000/signed"
    )).ok();
    registry
}

#[test]
fn each_mode_meets_each_outcome() {
    let mut world = World::new();
    let _registry = with_signed_image(&world);
    world.set("BRIG_VERIFY_KEY", "team.pub");
    world.push("signed", "localhost:5000/old-format", "");
    world
        .run(&format!("{SIGN} --new-bundle-format=false --key team.key localhost:5000/old-format"))
        .ok();
    let pull = |settings: &str, name: &str| {
        world.run(&format!("{settings} brig image pull localhost:5000/{name}"))
    };
    for mode in ["BRIG_VERIFY=warn", "BRIG_VERIFY=require"] {
        pull(mode, "unsigned").fails(5, "did not verify");
        pull(&format!("{mode} BRIG_VERIFY_KEY=other.pub"), "signed").fails(5, "did not verify");
        pull(&format!("{mode} BRIG_VERIFY_KEY=nosuch"), "signed").fails(5, "BRIG_VERIFY_KEY");
    }
    assert_eq!(
        world.shell("find .cache -name '*.squashfs' -o -name '0-*'").ok(),
        "",
        "no layer was fetched"
    );
    for name in ["signed", "old-format"] {
        pull("BRIG_VERIFY=strict", name)
            .succeeds_with(&format!("{name}:latest is verified at sha256:"));
    }
    assert_eq!(world.brig("-q image pull localhost:5000/signed").succeeds_with("").stderr, "");
    world
        .run("BRIG_VERIFY=off brig -q image pull localhost:5000/signed")
        .succeeds_with("is not verified");
    for (setting, why) in [
        ("BRIG_VERIFY_REGISTRY=registry.test/", "outside registry.test/"),
        ("BRIG_COSIGN_BIN=./nosuch", "cosign is not installed"),
    ] {
        pull(setting, "signed").succeeds_with(why);
        pull(&format!("BRIG_VERIFY=require {setting}"), "signed").fails(5, why);
    }
    // A success with another cosign, or another key under the same name, proves nothing.
    pull("BRIG_COSIGN_BIN=/bin/true", "unsigned").ok();
    world.brig("run host --image localhost:5000/unsigned").fails(5, "did not verify");
    let by_variable = |key: &str, verb: &str| {
        world.shell(&format!(
            "K=$(cat {key}) BRIG_VERIFY_KEY=env://K brig {verb} localhost:5000/signed"
        ))
    };
    by_variable("team.pub", "image pull").ok();
    by_variable("other.pub", "run host --image").fails(5, "did not verify");

    let _private = world.registry(443, world.certificates("DNS:registry.test"));
    world.hosts("127.0.0.1 registry.test");
    world.write(".docker/certs.d/registry.test/ca.crt", world.read("ca.crt"));
    world.run("BRIG_VERIFY=require brig image pull registry.test/signed").ok();

    pull("BRIG_VERIFY=require", "nosuch").fails(5, "has no image");
    pull("BRIG_VERIFY=0", "unsigned").succeeds_with("BRIG_VERIFY is off");
    for image in ["host", "oci:img:signed", "local:any"] {
        world
            .run(&format!("BRIG_HOST_VERIFY=require brig run host --image {image}"))
            .fails(5, "nothing vouches for it");
    }

    // Being in the cache is no proof, and a yes counts once.
    for (answer, status) in [("y\n", 0), ("\n", 5)] {
        let mut asked = world.terminal("brig image pull localhost:5000/unsigned");
        assert_eq!(asked.expect("[y/N]").send(answer).process.status(), status);
    }
    world.brig("run host --image localhost:5000/unsigned").fails(5, "did not verify");
    world.shell("cp other.pub team.pub").ok();
    world.brig("run host --image localhost:5000/signed").fails(5, "did not verify");
}

#[test]
fn an_expired_login_does_not_block_a_public_image() {
    let mut world = World::new();
    let _registry = with_signed_image(&world);
    world.set("BRIG_VERIFY_KEY", "team.pub");
    // As ghcr.io does: anyone gets a token, except with a login that has expired.
    serve_http("127.0.0.1:5001", |request| match request.to_lowercase() {
        said if said.starts_with("get /token") && !said.contains("authorization: basic") => {
            reply("200 OK", r#"{"token": "public"}"#)
        }
        said if said.contains(" /token") => {
            reply("403 Forbidden", r#"{"errors": [{"code": "DENIED", "message": "denied"}]}"#)
        }
        said if said.contains("bearer public") && !said.contains("/private/") => {
            ask_registry(5000, request)
        }
        _ => reply(
            "401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"http://localhost:5001/token\",service=\"s\"",
            "",
        ),
    });
    world.write(".docker/config.json", r#"{"auths": {"localhost:5001": {"auth": "bWU6b2xk"}}}"#);
    world
        .run("BRIG_VERIFY=require brig image pull localhost:5001/signed")
        .succeeds_with("localhost:5001 refused your login, so brig went on without it")
        .succeeds_with("brig: pulling localhost:5001/signed");
    world.brig("image pull localhost:5001/private").fails(1, "refused your login for");
}

#[test]
fn doctor_checks_an_agents_image() {
    let mut world = World::new();
    let _registry = with_signed_image(&world);
    world.set("BRIG_VERIFY_KEY", "team.pub");
    for (image, state, finding) in [
        ("localhost:5000/signed", "ok", "is verified at sha256:"),
        ("localhost:5000/unsigned", "!!", "did not verify"),
        ("localhost:5001/signed", "--", "cannot reach"),
        ("host", "--", "nothing vouches"),
    ] {
        let check =
            &world.run(&format!("BRIG_IMAGE={image} brig doctor claude --json")).json()["data"][9];
        assert!(
            check["state"] == state && check["finding"].as_str().unwrap().contains(finding),
            "{check}"
        );
    }
}

/// Sigstore's services cannot be reached, so this shows only that cosign takes the arguments.
#[test]
fn keyless_verification_names_the_identity_the_issuer_and_the_digest() {
    let world = World::new();
    let _registry = with_signed_image(&world);
    world.script("recording", "#!/bin/sh\necho \"$*\" > asked; cosign \"$@\" 2> said\n");
    let settings = "BRIG_COSIGN_BIN=./recording BRIG_VERIFY_REGISTRY=http://LOCALHOST:5000/ BRIG_VERIFY_IDENTITY=^me$";
    world
        .run(&format!("{settings} brig image pull localhost:5000/signed"))
        .fails(5, "did not verify");
    let digest = world
        .run("skopeo inspect --tls-verify=false -f {{.Digest}} docker://localhost:5000/signed")
        .ok();
    let flags = "--certificate-identity-regexp ^me$ --certificate-oidc-issuer https://token.actions.githubusercontent.com";
    assert_eq!(world.read("asked"), format!("verify {flags} localhost:5000/signed@{digest}"));
    assert!(world.read("said").contains("tuf"), "{}", world.read("said"));
}
